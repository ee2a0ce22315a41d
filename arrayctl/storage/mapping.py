"""Maps files into memory, and reads from any number of mappings in one vectorised call.

numpy can gather from one array only, so the functions here treat the address space as that array. The caller
must pass only addresses in memory that it keeps alive.
"""

import mmap
import sys
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from arrayctl.storage.files import FileSource

# numpy rejects a null pointer, so the array starts at the second page.
_FIRST_ADDRESS = 4096
_ADDRESS_SPACE = np.asarray(
    SimpleNamespace(
        __array_interface__={
            "data": (_FIRST_ADDRESS, True),
            "shape": (1 << 48,),
            "typestr": "|u1",
            "version": 3,
        }
    )
)
# For larger elements, the nominal size of a view of the address space would overflow.
_MAX_VECTORISED_BYTES = 1 << 14


def map_file(file: FileSource) -> NDArray[np.uint8]:
    """Return the read-only bytes of `file`. On POSIX, the mapping does not use a file descriptor."""
    with file.descriptor as fd:
        if sys.platform == "win32":
            mapping = mmap.mmap(fd, 0, access=mmap.ACCESS_READ)
        else:
            mapping = mmap.mmap(fd, 0, access=mmap.ACCESS_READ, trackfd=False)
    return np.frombuffer(mapping, np.uint8)


def gather_bytes(addresses: NDArray[np.int64], byte_count: int) -> NDArray[np.uint8]:
    """Return a new array with one row for the `byte_count` bytes at each of `addresses`."""
    positions = addresses - _FIRST_ADDRESS
    if 0 < byte_count <= _MAX_VECTORISED_BYTES:
        elements: Any = np.ndarray(
            len(_ADDRESS_SPACE) - byte_count, f"V{byte_count}", _ADDRESS_SPACE, 0, (1,)
        )
        rows: NDArray[np.uint8] = elements[positions].view(np.uint8).reshape(-1, byte_count)
        return rows
    rows = np.empty((len(positions), byte_count), np.uint8)
    for row, position in zip(rows, positions.tolist(), strict=True):
        row[:] = _ADDRESS_SPACE[position : position + byte_count]
    return rows


def view_address_space(addresses: NDArray[np.int64], itemsize: int) -> tuple[NDArray[Any], NDArray[np.int64]]:
    """Return the address space as an array, and the indexes of `addresses` in it.

    Its elements have the largest size that divides `itemsize`, 8 and every address.
    """
    bits = int(np.bitwise_or.reduce(addresses)) | itemsize | 8
    unit = bits & -bits
    return _ADDRESS_SPACE.view(f"u{unit}"), (addresses - _FIRST_ADDRESS) // unit

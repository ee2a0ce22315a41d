"""The header of a .npy file, which is also each member of a .npz file.

    \\x93NUMPY, a major and a minor version byte, the length of what follows (2 bytes in version 1, else 4),
    and a Python dict literal with `descr`, `fortran_order` and `shape` (Latin-1; UTF-8 in version 3).

The elements follow immediately, or a pickle if the dtype contains objects.
"""

import ast
import math
import re
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.format import descr_to_dtype

from arrayctl.errors import ArrayctlError, translate_parse_errors
from arrayctl.model.arrays import Shape, validate_shape
from arrayctl.storage.files import ByteSource

MAGIC = b"\x93NUMPY"
MAX_HEADER_BYTES = 512 << 10


class Header(NamedTuple):
    dtype: np.dtype[Any]
    shape: Shape
    fortran_order: bool
    # In bytes, including the magic bytes and the padding.
    size: int

    @property
    def data_bytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


def read_header(source: ByteSource, offset: int) -> Header:
    prefix = source.read(offset, 12)
    if len(prefix) < 12:
        raise ArrayctlError(f"{source.label}: truncated inside the .npy header")
    version = prefix[6]
    if version not in (1, 2, 3):
        raise ArrayctlError(f"{source.label}: expected .npy version 1 to 3, found {version}.{prefix[7]}")
    start = 10 if version == 1 else 12
    size = start + int.from_bytes(prefix[8:start], "little")
    if size > MAX_HEADER_BYTES:
        raise ArrayctlError(
            f"{source.label}: the .npy header declares {size:,} bytes; the limit is {MAX_HEADER_BYTES:,}"
        )
    text = source.read(offset + start, size - start)
    if start + len(text) < size:
        raise ArrayctlError(
            f"{source.label}: truncated inside the .npy header: "
            f"expected {size} bytes, found {start + len(text)}"
        )
    with translate_parse_errors(source.label, "the .npy header"):
        return Header(*_parse_header(text.decode("utf-8" if version == 3 else "latin-1")), size)


@lru_cache(maxsize=512)
def _parse_header(text: str) -> tuple[np.dtype[Any], Shape, bool]:
    # Python 2 wrote long integers as 2L. Strings are matched too, so that they are not modified.
    text = re.sub(r"""('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")|(?<=\d)L""", r"\1", text.strip("\0 \t\r\n"))
    fields = ast.literal_eval(text)
    if missing := {"descr", "fortran_order", "shape"} - set(fields):
        raise ValueError(f"the key {min(missing)} is missing")
    if fields["fortran_order"] not in (True, False):
        raise ValueError("fortran_order is neither True nor False")
    # ml_dtypes saves float8_e5m2 as "<f1", and numpy 1 saved objects with a size.
    descr = fields["descr"]
    if descr in ("<f1", "|O4", "|O8"):
        descr = "V1" if descr == "<f1" else "O"
    return descr_to_dtype(descr), validate_shape(fields["shape"]), bool(fields["fortran_order"])


def encode_header(dtype: np.dtype[Any], shape: Shape) -> bytes:
    text = f"{{'descr': '{dtype.str}', 'fortran_order': False, 'shape': {shape}, }}"
    text += " " * (-(len(text) + 11) % 64) + "\n"
    return MAGIC + b"\1\0" + len(text).to_bytes(2, "little") + text.encode()

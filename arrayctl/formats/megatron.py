"""Megatron's indexed dataset: X.bin has all tokens, and X.idx divides them into sequences.

The index is little-endian and unaligned: the magic bytes, uint64 version 1, uint8 dtype code, uint64
sequence count S, uint64 D (the document count plus one), int32[S] lengths, int64[S] byte offsets in the .bin
file, int64[D] first sequences of the documents, and in a multimodal dataset int8[S] modes.
"""

import os
import struct
from functools import partial

import numpy as np

from arrayctl.errors import ArrayctlError, translate_os_errors
from arrayctl.formats.base import ReadContext
from arrayctl.model.arrays import Array, ContiguousArray
from arrayctl.model.buffers import Block
from arrayctl.model.dataset import DeferredItem, Entry, Hints, Listing
from arrayctl.model.dtypes import BY_NAME, INT64, DType
from arrayctl.model.views import ElementwiseArray
from arrayctl.storage.files import ByteSource, FileSource

_HEADER = struct.Struct("<9xQBQQ")
# Megatron's forks disagree on which of the codes 6 and 7 is float32, so the size of the .bin file decides.
_DTYPES_BY_CODE = {
    1: ("uint8",),
    2: ("int8",),
    3: ("int16",),
    4: ("int32",),
    5: ("int64",),
    6: ("float64", "float32"),
    7: ("float32", "float64"),
    8: ("uint16",),
}
_REMEDY = "get an intact copy of both files"


def read(source: ByteSource, context: ReadContext) -> Listing:
    if not isinstance(source, FileSource):
        raise ArrayctlError(
            f"{source.label} is a Megatron index, which needs its .bin file; name the .idx file"
        )
    code, sequence_count, bound_count = _read_header(source)
    offsets_position = _HEADER.size + 4 * sequence_count
    bounds_position = offsets_position + 8 * sequence_count
    modes_position = bounds_position + 8 * bound_count
    if source.size not in (modes_position, modes_position + sequence_count):
        raise ArrayctlError(
            f"{source.label}: truncated or corrupt: expected {modes_position:,} bytes for "
            f"{sequence_count:,} sequences, found {source.size:,}; {_REMEDY}"
        )
    lengths = _Int64Array(ContiguousArray(BY_NAME["int32"], (sequence_count,), source, _HEADER.size), INT64)
    offsets = ContiguousArray(INT64, (sequence_count,), source, offsets_position)
    values = _open_values(source, code, lengths, offsets, context)
    verify = partial(_validate_offsets, lengths, offsets, values.dtype, source.label)
    auxiliary = Hints(is_auxiliary=True)
    entries = {"values": Entry(values, verify=verify), "lengths": Entry(lengths, "", auxiliary, None, verify)}
    if bound_count > 1 and bound_count != sequence_count + 1:
        bounds = ContiguousArray(INT64, (bound_count,), source, bounds_position)
        load = partial(_DocumentIndexArray, bounds, sequence_count)
        note = "each row is a sequence, and this column has the index of its document"
        entries["document"] = Entry(DeferredItem("int64", (sequence_count,), load), note, auxiliary)
    if source.size > modes_position:
        modes = ContiguousArray(BY_NAME["int8"], (sequence_count,), source, modes_position)
        entries["mode"] = Entry(modes, hints=auxiliary)
    return Listing(entries)


def _read_header(source: FileSource) -> tuple[int, int, int]:
    """Return the dtype code, S and D."""
    if source.size < _HEADER.size:
        raise ArrayctlError(f"{source.label}: truncated after {source.size} bytes; {_REMEDY}")
    version, code, sequence_count, bound_count = _HEADER.unpack(source.read(0, _HEADER.size))
    if version != 1 or code not in _DTYPES_BY_CODE:
        raise ArrayctlError(
            f"{source.label}: expected a Megatron index of version 1 with a dtype code from 1 to 8, "
            f"found version {version} and code {code}"
        )
    return code, sequence_count, bound_count


def _open_values(index: FileSource, code: int, lengths: Array, offsets: Array, context: ReadContext) -> Array:
    path, label = (f"{os.path.splitext(name)[0]}.bin" for name in (index.path, index.label))
    with translate_os_errors(f"{index.label}: cannot read {label}, which has the tokens of this index"):
        file = context.open_file(path, label)
    last_offset, last_length = (
        int(array.read(array.size - 1, array.size)[0]) if array.size else 0 for array in (offsets, lengths)
    )
    dtypes = [BY_NAME[name] for name in _DTYPES_BY_CODE[code]]
    # If the last sequence is empty, only the total length shows the item size.
    if len(dtypes) > 1 and not last_length:
        token_count = sum(int(lengths.read(*bounds).sum()) for bounds in lengths.iter_block_ranges())
        dtypes.sort(key=lambda dtype: token_count * dtype.itemsize != file.size)
    for dtype in dtypes:
        if last_offset + last_length * dtype.itemsize == file.size:
            return ContiguousArray(dtype, (file.size // dtype.itemsize,), file, 0)
    expected_size = last_offset + last_length * dtypes[0].itemsize
    raise ArrayctlError(
        f"{label}: {'truncated' if file.size < expected_size else 'inconsistent'}: {index.label} describes "
        f"{expected_size:,} bytes, found {file.size:,}; {_REMEDY}"
    )


def _validate_offsets(lengths: Array, offsets: Array, dtype: DType, label: str) -> None:
    """Raise unless each sequence begins where the previous one ends."""
    position = 0
    for start, stop in lengths.iter_block_ranges():
        sizes = lengths.read(start, stop) * dtype.itemsize
        ends = position + sizes.cumsum()
        is_invalid = (sizes < 0) | (offsets.read(start, stop) != ends - sizes)
        if is_invalid.any():
            raise ArrayctlError(
                f"{label}: corrupt: the length or offset of sequence {start + int(is_invalid.argmax()):,} "
                f"does not follow from the preceding sequences; {_REMEDY}"
            )
        position = int(ends[-1])


class _Int64Array(ElementwiseArray):
    def read_into(self, start: int, out: Block) -> None:
        out[:] = self.source.read(start, start + len(out))


class _DocumentIndexArray(Array):
    """For each sequence, the index of its document. `bounds` has the first sequence of each document."""

    def __init__(self, bounds: Array, sequence_count: int) -> None:
        super().__init__(INT64, (sequence_count,))
        self._bounds = bounds.read_all()
        if self._bounds[0] or self._bounds[-1] > sequence_count or (np.diff(self._bounds) < 0).any():
            raise ValueError(f"expected document bounds that ascend from 0 to {sequence_count:,}")

    def read_into(self, start: int, out: Block) -> None:
        out[:] = self._bounds.searchsorted(np.arange(start, start + len(out)), "right") - 1

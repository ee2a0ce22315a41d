"""Writes through HDF5 the elements that refer to its heap: strings and rows of variable length."""

from typing import Any

import h5py
import numpy as np
from h5py import h5s, h5t

from arrayctl.errors import ArrayctlError
from arrayctl.formats.hdf5.files import LOCK
from arrayctl.formats.hdf5.records import Member, VariableRows
from arrayctl.model.buffers import Block
from arrayctl.model.dataset import Text

# h5py needs a Python object for each row.
_MAX_ROWS_PER_WRITE = 4096


def write_strings(dataset_id: Any, member: Member) -> None:
    assert isinstance(member.content, Text)
    if member.content.values.size:
        # h5py encodes only if the dtype declares UTF-8, whereas the stored character set may be ASCII.
        values = member.content.values.astype(h5py.string_dtype(), order="C")
        with LOCK:
            dataset_id.write(h5s.ALL, h5s.ALL, values, _nest_datatype(h5t.py_create(values.dtype), member))


def write_member(dataset_id: Any, member: Member, start: int, values: Block) -> None:
    """Write `values` as `member` of the elements from `start` on. The other members keep their values."""
    space = dataset_id.get_space()
    if len(space.shape) == 1:
        space.select_hyperslab((start,), (len(values),))
    elif space.shape:
        space.select_elements(
            np.stack(np.unravel_index(np.arange(start, start + len(values)), space.shape), 1)
        )
    with LOCK:
        datatype = h5t.py_create(values.dtype) if values.dtype.hasobject else member.datatype
        dataset_id.write(h5s.create_simple((len(values),)), space, values, _nest_datatype(datatype, member))


class RowWriter:
    """Receives all lengths of `member`, then blocks of values, and writes each row once it is complete."""

    def __init__(self, member: Member, label: str) -> None:
        assert isinstance(member.content, VariableRows)
        self._member, self._rows, self._label = member, member.content, label
        self._dtype = member.datatype.get_super().dtype
        self._offsets = np.zeros(1, np.int64)
        self._pending: list[Block] = []
        self._row_index = 0

    def add_lengths(self, dataset_id: Any, start: int, data: bytes) -> None:
        if not start:
            self._offsets = np.zeros(self._rows.lengths.size + 1, np.int64)
        lengths = np.frombuffer(data, self._rows.lengths.dtype.storage).astype(np.int64)
        stop = start + len(lengths)
        self._offsets[start + 1 : stop + 1] = self._offsets[start] + lengths.cumsum()
        if lengths.min() < 0 or (
            stop == self._rows.lengths.size and self._offsets[-1] != self._rows.values.size
        ):
            raise ArrayctlError(
                f"{self._label}: expected non-negative lengths that sum to its {self._rows.values.size:,} "
                "values; write .pt, or --exclude it"
            )

    def add_values(self, dataset_id: Any, start: int, data: bytes) -> None:
        self._pending.append(np.frombuffer(data, np.uint8))
        value_stop = start + len(data) // self._dtype.itemsize
        row_stop = int(self._offsets.searchsorted(value_stop, "right")) - 1
        if row_stop == self._row_index:
            return
        values, base = np.concatenate(self._pending).view(self._dtype), self._offsets[self._row_index]
        for row_start in range(self._row_index, row_stop, _MAX_ROWS_PER_WRITE):
            offsets = (self._offsets[row_start : row_stop + 1][: _MAX_ROWS_PER_WRITE + 1] - base).tolist()
            rows = np.empty(len(offsets) - 1, h5py.vlen_dtype(self._dtype))
            for index in range(len(rows)):
                rows[index] = values[offsets[index] : offsets[index + 1]]
            write_member(dataset_id, self._member, row_start, rows)
        self._pending = [values[self._offsets[row_stop] - base :].copy().view(np.uint8)]
        self._row_index = row_stop
        if row_stop == self._rows.lengths.size:
            self._offsets = np.zeros(1, np.int64)


def _nest_datatype(datatype: Any, member: Member) -> Any:
    """Return a compound that has only `member`, in `datatype`. HDF5 matches members by name."""
    for name in reversed(member.path):
        compound = h5t.create(h5t.COMPOUND, datatype.get_size())
        compound.insert(name, 0, datatype)
        datatype = compound
    return datatype

"""Elements that HDF5 stores on its heap: strings and rows of variable length."""

import io
import math
from collections.abc import Iterator
from functools import cache, partial
from typing import Any

import h5py
import numpy as np

from arrayctl.formats.base import ReadContext
from arrayctl.formats.elements import NumpyDType, create_entries, get_storage_dtype
from arrayctl.formats.hdf5.hyperslab import DatasetHandle
from arrayctl.formats.strings import decode_strings
from arrayctl.limits import LIMITS
from arrayctl.model import boxes
from arrayctl.model.arrays import Array, ContiguousArray, InMemoryArray, Shape
from arrayctl.model.buffers import Block, view_bytes
from arrayctl.model.dataset import DeferredItem, Entry, Hints, Item, SkippedItem, UnreadableItem, join_keys
from arrayctl.model.dtypes import INT64

_MAX_ROWS_PER_READ = 4096


class HeapField:
    """One member of a dataset's elements. `fields` is its path in `memory_dtype`, which has no other."""

    def __init__(
        self, source: DatasetHandle, shape: Shape, memory_dtype: NumpyDType, fields: tuple[str, ...]
    ) -> None:
        self._source, self._dataset_shape, self._memory_dtype, self._fields = (
            source,
            shape,
            memory_dtype,
            fields,
        )
        sample = self._select_member(np.empty(0, memory_dtype))
        self.shape = shape + sample.shape[1:]
        self.dtype = sample.dtype

    def _select_member(self, values: Block) -> Block:
        for field in self._fields:
            values = values[field]
        return values

    def read(self, start: int, max_count: int) -> tuple[Block, int]:
        """Return the member of up to `max_count` elements from `start` on, and the element count."""
        corner = boxes.unravel_index(start, self._dataset_shape)
        remaining_shape = tuple(size - index for size, index in zip(self._dataset_shape, corner, strict=True))
        # The box may extend along an axis only if it starts at zero on all the later ones.
        first_axis = max((axis for axis, index in enumerate(corner) if index), default=0)
        shape = boxes.expand_box(
            (1,) * len(remaining_shape),
            remaining_shape,
            max_count,
            reversed(range(first_axis, len(remaining_shape))),
        )
        values = np.zeros(shape, self._memory_dtype)
        self._source.read(corner, shape, values, self._memory_dtype)
        return self._select_member(values).reshape(-1), math.prod(shape)

    def iter_batches(self) -> Iterator[Block]:
        """Sizes are unknown until read, so each batch is sized by the previous one."""
        start, max_count = 0, 1
        while start < math.prod(self._dataset_shape):
            batch, element_count = self.read(start, max_count)
            yield batch
            byte_count = sum(getattr(element, "nbytes", 0) for element in batch)
            max_count = max(
                1,
                min(
                    2 * max_count,
                    _MAX_ROWS_PER_READ,
                    element_count * 2 * LIMITS.block_bytes // max(1, byte_count),
                ),
            )
            start += element_count


def create_heap_entries(name: str, field: HeapField, context: ReadContext) -> dict[str, Entry]:
    if h5py.check_string_dtype(field.dtype):

        def load_text() -> Item:
            strings = [string or b"" for batch in field.iter_batches() for string in batch.tolist()]
            return decode_strings(strings, field.shape)

        return {name: Entry(DeferredItem("str", field.shape, load_text))}
    base = h5py.check_vlen_dtype(field.dtype)
    if base is None or h5py.check_ref_dtype(base):
        return {name: Entry(SkippedItem("it contains references, which are valid only in their file", True))}
    if base.hasobject:
        return {name: Entry(UnreadableItem("its variable-length rows contain strings or nested rows"))}

    @cache
    def read_entries() -> dict[str, Entry]:
        values, lengths = _stage_rows(field, base, context)
        return create_entries(join_keys(name, "values"), base, values, context) | {
            join_keys(name, "lengths"): Entry(lengths)
        }

    def load_item(key: str) -> Item:
        content = read_entries()[key].content
        assert isinstance(content, Array | DeferredItem)
        return content.load() if isinstance(content, DeferredItem) else content

    entries = create_entries(
        join_keys(name, "values"),
        base,
        InMemoryArray(get_storage_dtype(base), np.empty(0, f"V{base.itemsize}")),
        context,
    )
    for key, entry in entries.items():
        if isinstance(entry.content, Array | DeferredItem):
            entries[key] = entry._replace(
                content=DeferredItem(str(entry.content.dtype), None, partial(load_item, key))
            )
    key = join_keys(name, "lengths")
    return entries | {
        key: Entry(
            DeferredItem("int64", field.shape, partial(load_item, key)), hints=Hints(is_auxiliary=True)
        )
    }


def _stage_rows(field: HeapField, base: NumpyDType, context: ReadContext) -> tuple[Array, Array]:
    """Copy the rows' values and lengths to scratch, because HDF5 reveals a length only by a read."""
    scratch = context.scratch.common_file
    lengths_offset = position = scratch.allocate(8 * math.prod(field.shape))
    values_offset = scratch.size
    for batch in field.iter_batches():
        rows: list[Any] = [() if row is None else row for row in batch]
        scratch.write(position, view_bytes(np.fromiter(map(len, rows), np.int64, len(rows))))
        position += 8 * len(rows)
        if rows := [row for row in rows if len(row)]:
            values = np.concatenate(rows, dtype=rows[0].dtype)
            if not (base.kind in "iufc" and not base.isnative and _returns_rows_unswapped()):
                values = values.astype(base.base, copy=False)
            scratch.append(view_bytes(values.reshape(-1)))
    value_count = (scratch.size - values_offset) // base.itemsize
    return ContiguousArray(get_storage_dtype(base), (value_count,), scratch, values_offset), ContiguousArray(
        INT64, field.shape, scratch, lengths_offset
    )


@cache
def _returns_rows_unswapped() -> bool:
    """h5py 3.16 returns big-endian rows as they are stored, under a native dtype."""
    with h5py.File(io.BytesIO(), "w") as file:
        probe = file.create_dataset("probe", (1,), h5py.vlen_dtype(np.dtype(">i4")))
        probe[0] = np.array([1, 1], ">i4")
        return bool(probe[0][0] != 1)

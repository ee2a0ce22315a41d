"""Ragged rows as a dense array."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from arrayctl.limits import LIMITS
from arrayctl.model.access import Access
from arrayctl.model.arrays import Array
from arrayctl.model.buffers import Block
from arrayctl.model.gather import pad_segments
from arrayctl.model.segments import StoredIndex


class PaddedArray(Array):
    """Each segment of `values`, padded to `row_length`, which none exceeds. It reads `values` once, in order.

    `pad_value` is a scalar of the storage dtype.
    """

    def __init__(self, values: Array, index: StoredIndex, row_length: int, pad_value: Any) -> None:
        super().__init__(values.dtype, (index.segment_count, row_length, *values.shape[1:]))
        self.sources = (values, index.offsets)
        self.own_working_bytes = min(self.nbytes, 2 * LIMITS.block_bytes)
        self._values, self._index, self._pad_value = values, index, pad_value
        self._value_size, self._width = values.row_size, self.row_size

    @property
    def elements_per_read(self) -> int:
        element_count = super().elements_per_read
        return element_count - element_count % max(1, self._width) or element_count

    def iter_block_boundaries(self, start: int, stop: int) -> Iterator[int]:
        if self.access.mode is not Access.WINDOWED:
            yield from super().iter_block_boundaries(start, stop)
            return
        value_start, value_stop = self._count_values(start), self._count_values(stop)
        for boundary in self._values.iter_block_boundaries(value_start, value_stop):
            if value_start < boundary < value_stop:
                row = self._index.find_segment(boundary // self._value_size)
                yield row * self._width + boundary - self._index.get_offset(row) * self._value_size
        yield stop

    def _count_values(self, position: int) -> int:
        """Return how many elements before `position` are not padding."""
        row, column = divmod(position, self._width)
        row_stop = self._index.get_offset(row + bool(column)) * self._value_size
        return min(self._index.get_offset(row) * self._value_size + column, row_stop)

    def read_into(self, start: int, out: Block) -> None:
        width = self._width
        max_row_count = min(self.elements_per_read // width, LIMITS.max_gather_indexes)
        while len(out):
            row, column = divmod(start, width)
            row_count = 0 if column else min(len(out) // width, max_row_count)
            block = out[: row_count * width or width - column]
            offsets = self._index.offsets.read(row, row + max(1, row_count) + 1) * self._value_size
            value_start = int(offsets[0]) + column
            value_count = min(max(0, int(offsets[-1]) - value_start), len(block))
            if row_count > 1 and 0 < value_count < len(block):
                with self._values.borrow_block(value_start, value_start + value_count) as values:
                    pad_segments(values, np.diff(offsets), self._pad_value, block.reshape(-1, width))
            else:
                if value_count:
                    self._values.read_into(value_start, block[:value_count])
                block[value_count:] = self._pad_value
            start, out = start + len(block), out[len(block) :]

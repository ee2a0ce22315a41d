"""--separator: makes a 1-D array of tokens a ragged column, in which a row ends after each separator."""

from bisect import bisect_right
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, NamedTuple, Self

import numpy as np

from arrayctl.errors import ArrayctlError, UsageError
from arrayctl.limits import LIMITS
from arrayctl.messages import format_array_label, format_names
from arrayctl.model.access import Access
from arrayctl.model.arrays import Array, WindowedArray
from arrayctl.model.buffers import Block
from arrayctl.model.columns import DenseColumn
from arrayctl.model.dtypes import INT64
from arrayctl.model.ragged import RaggedColumn
from arrayctl.model.scanner import Scanner
from arrayctl.model.segments import ScannedIndex
from arrayctl.model.table import Table
from arrayctl.ops.transform import Transform, TransformContext


@dataclass(frozen=True)
class SplitAtSeparator(Transform):
    separator: int

    sees_hidden_columns = True
    creates_ragged_columns = True

    @classmethod
    def from_options(cls, options: Mapping[str, Any]) -> Self | None:
        if (separator := options.get("separator")) is None:
            return None
        if not isinstance(separator, int | np.integer):
            raise UsageError(f"--separator must be an integer, found {separator!r}")
        return cls(int(separator))

    def apply(self, table: Table, context: TransformContext) -> Table:
        columns = {
            key: column
            for key, column in table.columns.items()
            if isinstance(column, DenseColumn) and key not in context.hidden_keys
            if column.array.dtype.kind == "integer" and len(column.array.shape) == 1
        }
        if len(columns) != 1:
            found = f"{format_names(columns)}; select one with --key" if columns else "none"
            raise ArrayctlError(
                f"{table.label}: --separator expects one 1-D array of integers, found {found}"
            )
        ((key, column),) = columns.items()
        label, limits = format_array_label(table.label, key), np.iinfo(column.array.dtype.storage)
        if not limits.min <= self.separator <= limits.max:
            raise ArrayctlError(
                f"{label}: expected --separator from {limits.min} to {limits.max} for {column.array.dtype}, "
                f"found {self.separator}"
            )
        lengths = _RowLengthsArray(column.array, self.separator, context.scanner)
        if lengths.size == 1:
            context.add_note(f"{label}: no --separator {self.separator} precedes its end, so it is one row")
        ragged = RaggedColumn({"": column}, ScannedIndex(lengths, context.scanner, label))
        return table.with_columns(dict(table.columns) | {key: ragged})


class _TokenBlock(NamedTuple):
    """The tokens `[start, stop)`, in which `row_count` rows end, the last of them at `last_end`."""

    start: int
    stop: int
    row_count: int
    last_end: int
    # None if they were not kept in memory.
    ends: Block | None


class _RowLengthsArray(WindowedArray):
    """Construction scans `tokens`. Row ends beyond `LIMITS.window_bytes` are searched again when read."""

    source_access = Access.RANDOM

    def __init__(self, tokens: Array, separator: int, scanner: Scanner) -> None:
        self.sources, self._separator = (tokens,), separator
        self._cached_bytes = 0
        step = max(1, LIMITS.block_bytes // max(2, tokens.dtype.itemsize))
        ranges = ((start, min(start + step, tokens.size)) for start in range(0, tokens.size, step))
        blocks = scanner.scan([tokens], ranges, self._scan_block, Access.RANDOM)
        self._blocks = [block for block in blocks if block.row_count]
        self._first_rows = [0, *accumulate(block.row_count for block in self._blocks)]
        self.own_working_bytes = 3 * step * INT64.itemsize
        super().__init__(INT64, (self._first_rows[-1],))

    def _find_ends(self, start: int, stop: int) -> Block:
        with self.sources[0].borrow_block(start, stop) as tokens:
            is_end = tokens == self._separator
        is_end[-1] |= stop == self.sources[0].size
        ends = np.flatnonzero(is_end)
        ends += start + 1
        return ends

    def _scan_block(self, start: int, stop: int) -> _TokenBlock:
        ends = self._find_ends(start, stop)
        self._cached_bytes += ends.nbytes
        cached_ends = ends if self._cached_bytes <= LIMITS.window_bytes else None
        return _TokenBlock(start, stop, len(ends), int(ends[-1]) if len(ends) else 0, cached_ends)

    def get_window_range(self, position: int) -> tuple[int, int]:
        index = bisect_right(self._first_rows, position)
        return self._first_rows[index - 1], self._first_rows[index]

    def read_window(self, start: int, out: Block) -> None:
        index = bisect_right(self._first_rows, start) - 1
        block = self._blocks[index]
        ends = self._find_ends(block.start, block.stop) if block.ends is None else block.ends
        out[0] = ends[0] - (self._blocks[index - 1].last_end if index else 0)
        np.subtract(ends[1:], ends[:-1], out=out[1:])

"""--bin-pack: packs complete ragged rows into rows of one length, by best-fit decreasing."""

from bisect import bisect_left, insort
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from arrayctl.model.buffers import Block
from arrayctl.model.columns import DenseColumn
from arrayctl.model.dtypes import INT64
from arrayctl.model.ragged import RaggedColumn
from arrayctl.model.reorder import RowSelection, SegmentSelection, get_index_dtype
from arrayctl.model.scanner import Scanner, load_array
from arrayctl.model.segments import SegmentIndex, StoredIndex
from arrayctl.model.stored import IndexArray, store_array
from arrayctl.model.table import Table
from arrayctl.ops.column_lookup import find_ragged_columns
from arrayctl.ops.column_values import ColumnValues, parse_row_length
from arrayctl.ops.padding import pad_columns, parse_pad_values
from arrayctl.ops.row_lengths import validate_packable, validate_row_lengths
from arrayctl.ops.transform import Transform, TransformContext


@dataclass(frozen=True)
class PackRows(Transform):
    capacity: int
    pad_values: ColumnValues[str]

    @classmethod
    def from_options(cls, options: Mapping[str, Any]) -> Self | None:
        if options.get("bin_pack") is None:
            return None
        return cls(parse_row_length("--bin-pack", options["bin_pack"]), parse_pad_values(options))

    @property
    def changes_rows(self) -> bool:
        return True

    def apply(self, table: Table, context: TransformContext) -> Table:
        scanner, columns = context.scanner, find_ragged_columns(table, "--bin-pack")
        table, _ = table.align_rows()
        validate_packable(table, columns, "--bin-pack", scanner)
        first_key, first = next(iter(columns.items()))
        validate_row_lengths(table, first_key, "--bin-pack", self.capacity, scanner)
        selection, segments, bin_index = self._pack_rows(table, first.index, scanner)
        packed_columns = {
            key: (RaggedColumn(column.take_segments(selection).values, bin_index), self.capacity)
            for key, column in columns.items()
        }
        table = replace(table, row_selections=())
        return pad_columns(table, packed_columns, self.pad_values, context, segments)

    def _pack_rows(
        self, table: Table, index: SegmentIndex, scanner: Scanner
    ) -> tuple[SegmentSelection, RaggedColumn, StoredIndex]:
        """Return the values in the order of their bins, the `segments` column, and the bins' index."""
        length_dtype = np.min_scalar_type(self.capacity)
        order, bin_offsets = assign_bins(
            load_array(index.lengths, scanner).astype(length_dtype), self.capacity
        )
        source_rows = store_array(IndexArray(table.get_source_rows(order)), scanner)
        selection = RowSelection(order, scanner).select_segments(index)
        assert selection.segments.index
        offsets = selection.segments.index.offsets
        fields = {"row": source_rows, "length": StoredIndex(offsets, INT64, scanner).lengths}
        segments = RaggedColumn(
            {name: DenseColumn(array) for name, array in fields.items()},
            StoredIndex(IndexArray(bin_offsets), INT64, scanner),
        )
        value_offsets = RowSelection(bin_offsets, scanner).take_rows(offsets)
        return selection, segments, StoredIndex(value_offsets, INT64, scanner)


def assign_bins(lengths: Block, capacity: int) -> tuple[Block, Block]:
    """Return the rows in the order of their bins, and the int64 offsets of the bins in that order.

    `lengths` are unsigned, and at most `capacity`, which their dtype can represent.
    """
    if not len(lengths):
        return np.empty(0, np.int64), np.zeros(1, np.int64)
    dtype = get_index_dtype(len(lengths))
    rows = (capacity - lengths).argsort(kind="stable").astype(dtype)
    distinct_lengths, counts = np.unique_counts(lengths)
    histogram = sorted(zip(distinct_lengths.tolist(), counts.tolist(), strict=True), reverse=True)
    bins, position = np.empty(len(lengths), dtype), 0
    for bin_range, rows_per_bin in _iter_assignments(histogram, capacity):
        block = bins[position : (position := position + len(bin_range) * rows_per_bin)]
        block.reshape(-1, rows_per_bin)[:] = np.arange(bin_range.start, bin_range.stop, dtype=dtype)[:, None]
    rows = rows[bins.argsort(kind="stable")]
    offsets = np.zeros(int(bins.max()) + 2, np.int64)
    np.add.at(offsets[1:], bins, 1)
    return rows, np.cumsum(offsets, out=offsets)


def _iter_assignments(histogram: list[tuple[int, int]], capacity: int) -> Iterator[tuple[range, int]]:
    """Yield bins, and how many rows each takes next, for the descending (length, row count) of `histogram`.

    The best fit for a row remains the best for further rows of its length, for as long as they fit. So bins
    with equal free space are filled alike, and are handled as ranges: the cost is independent of the counts.
    """
    ranges_by_space: dict[int, list[range]] = {}
    # The keys of `ranges_by_space`, in ascending order.
    spaces: list[int] = []
    bin_count = 0

    def add_bins(space: int, bins: range) -> None:
        if bins:
            if space not in ranges_by_space:
                insort(spaces, space)
            ranges_by_space.setdefault(space, []).append(bins)

    for length, row_count in histogram:
        while row_count:
            if (position := bisect_left(spaces, length)) < len(spaces):
                space = spaces[position]
                bins = ranges_by_space[space].pop()
                if not ranges_by_space[space]:
                    del ranges_by_space[space], spaces[position]
            else:
                space, bins = capacity, range(bin_count, bin_count + row_count)
            rows_per_bin = min(space // length, row_count) if length else row_count
            used_bins = bins[: row_count // rows_per_bin]
            if bins.start < bin_count:
                add_bins(space, bins[len(used_bins) :])
            add_bins(space - rows_per_bin * length, used_bins)
            bin_count = max(bin_count, used_bins.stop)
            row_count -= len(used_bins) * rows_per_bin
            yield used_bins, rows_per_bin

"""Selects rows or segments in any order, with long reads where one pass would need a seek for each.

This is an external merge sort by position in the result. The first pass sorts each run of the source, so
that a window of the result is one range from each run. If those ranges would be too short, intermediate
passes merge the runs in groups. The engine stages every pass but the last.
"""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from arrayctl.limits import LIMITS
from arrayctl.model.access import Access
from arrayctl.model.arrays import Array, InMemoryArray
from arrayctl.model.buffers import Block
from arrayctl.model.dtypes import INT64, from_numpy
from arrayctl.model.scanner import Scanner
from arrayctl.model.segments import ScannedIndex, SegmentIndex, StoredIndex, store_index
from arrayctl.model.selected import SEGMENT_BYTES, GatheredArray, Segments, SelectedArray, Windows
from arrayctl.model.stored import IndexArray, store_array
from arrayctl.model.views import ElementwiseArray, slice_rows

# The sort plan has a count for each run in each chunk of segments.
_MAX_CHUNK_COUNT = 256
# If at most one in this many rows is selected, only they are decoded and staged.
_MIN_SPARSE_RATIO = 8


def get_index_dtype(row_count: int) -> type[np.int32 | np.int64]:
    """Return the type for indexes up to `row_count`, inclusive."""
    return np.int32 if row_count < 1 << 31 else np.int64


def create_permutation(seed: int, row_count: int) -> Block:
    """Return `RandomState(seed).permutation(row_count)`, which numpy guarantees never to change."""
    order = np.arange(row_count, dtype=get_index_dtype(row_count))
    np.random.RandomState(seed).shuffle(order)
    return order


class _SortPlan(NamedTuple):
    # The segments in the order of their runs, and within a run in the order of the result.
    sorted_segments: Segments
    # The row of that sorted array at which each run ends.
    run_stops: list[int]
    # The segments of the sorted array that make the result, and the run of each.
    merged_segments: Segments
    runs: Array


class SegmentSelection:
    """Takes `segments` from arrays of one row count. Arrays of similar row sizes share a sort plan.

    `direction` is 1 if the segments' starts never decrease, -1 if they never increase, and otherwise 0.
    """

    def __init__(self, segments: Segments, direction: int, scanner: Scanner) -> None:
        self.segments, self.direction, self.scanner = segments, direction, scanner
        self._plans: dict[tuple[Array, int], _SortPlan] = {}

    def take_rows(self, array: Array) -> Array:
        segments, rows = self.segments, range(self.segments.row_count)
        if not (rows and array.size):
            return InMemoryArray(array.dtype, np.empty((len(rows), *array.shape[1:]), array.dtype.storage))
        row_bytes, segment_count = array.row_size * array.dtype.itemsize, segments.starts.size
        max_bytes = max(array.shape[0], len(rows)) * row_bytes
        if self.direction or max(max_bytes // segment_count, row_bytes) >= LIMITS.min_read_bytes:
            return SelectedArray(array, segments, rows, self.direction > 0)

        # The last pass reads window_bytes ** 2 / max_bytes at a time. Smaller windows allow more threads.
        window_bytes = 2 * math.isqrt((max_bytes + segment_count * SEGMENT_BYTES) * LIMITS.min_read_bytes)
        window_bytes = min(max(window_bytes, LIMITS.window_bytes // 4), 2 * LIMITS.window_bytes)
        bytes_per_row = row_bytes + -(-min(segment_count, len(rows)) * SEGMENT_BYTES // len(rows))
        max_row_count = max(2, window_bytes // bytes_per_row)
        windows = Windows(max_row_count, window_bytes // SEGMENT_BYTES, [])
        if array.shape[0] <= max_row_count:
            return GatheredArray(array, segments, rows, windows)
        # A margin lets a window include the segment that crosses the end of its run.
        run_length = 1 << (max_row_count * 15 // 16).bit_length() - 1
        while True:
            if not (plan := self._plans.get(key := (segments.starts, run_length))):
                plan = self._plans[key] = _create_sort_plan(
                    segments, array.shape[0], run_length, self.scanner
                )
            array = GatheredArray(
                array, plan.sorted_segments, rows, windows._replace(boundaries=plan.run_stops)
            )
            segments, run_count = plan.merged_segments, len(plan.run_stops)
            if run_count <= LIMITS.max_merged_runs:
                return GatheredArray(array, segments, rows, windows._replace(runs=plan.runs))
            run_length = -(-len(rows) // run_count) * min(math.isqrt(run_count) + 1, LIMITS.max_merged_runs)


class RowSelection(SegmentSelection):
    """Takes the rows at `indexes`, which are non-negative and in range, from the columns of one table."""

    def __init__(self, indexes: Block, scanner: Scanner) -> None:
        super().__init__(Segments(IndexArray(indexes)), _get_direction(indexes), scanner)
        self.indexes = indexes
        self._segment_selections: dict[SegmentIndex, SegmentSelection] = {}

    def take_rows(self, array: Array) -> Array:
        is_sparse = len(self.indexes) * _MIN_SPARSE_RATIO <= array.shape[0]
        if is_sparse and self.direction <= 0 and array.access.mode is Access.WINDOWED:
            subset, order = self._subset_and_order
            return order.take_rows(subset.take_rows(array))
        return super().take_rows(array)

    @cached_property
    def _subset_and_order(self) -> tuple[RowSelection, RowSelection]:
        subset, order = np.unique(self.indexes, return_inverse=True)
        return RowSelection(subset, self.scanner), RowSelection(order, self.scanner)

    def select_segments(self, index: SegmentIndex) -> SegmentSelection:
        """Return the selection of values that takes these rows of a ragged column with `index`."""
        if index not in self._segment_selections:
            starts = self.take_rows(slice_rows(index.create_offsets(), 0, index.segment_count))
            lengths = store_array(self.take_rows(index.lengths), self.scanner)
            new_index = store_index(ScannedIndex(lengths, self.scanner, "the selected rows"), self.scanner)
            segments = Segments(store_array(starts, self.scanner), new_index)
            self._segment_selections[index] = SegmentSelection(segments, self.direction, self.scanner)
        return self._segment_selections[index]


def _get_direction(indexes: Block) -> int:
    # A shuffle is recognized by its first elements.
    for direction, compare in ((1, np.greater_equal), (-1, np.less_equal)):
        if all(compare(part[1:], part[:-1]).all() for part in (indexes[:64], indexes)):
            return direction
    return 0


class _RunIndexArray(ElementwiseArray):
    def __init__(self, starts: Array, run_length: int, run_count: int) -> None:
        super().__init__(starts, from_numpy(np.min_scalar_type(run_count)))
        self._run_length = run_length

    def read_into(self, start: int, out: Block) -> None:
        out[:] = self.source.read(start, start + len(out)) // self._run_length


def _create_sort_plan(segments: Segments, row_count: int, run_length: int, scanner: Scanner) -> _SortPlan:
    """Sort the `segments` of an array of `row_count` rows by run, with a parallel counting sort."""
    starts, index = segments.starts, segments.index
    # An empty segment may start at `row_count`.
    run_count = row_count // run_length + 1
    runs = store_array(_RunIndexArray(starts, run_length, run_count), scanner)
    chunk_size = max(LIMITS.max_gather_indexes, starts.size // _MAX_CHUNK_COUNT)
    ranges = [(start, min(start + chunk_size, starts.size)) for start in range(0, starts.size, chunk_size)]
    counts = np.array(
        scanner.scan([runs], ranges, lambda *bounds: np.bincount(runs.read(*bounds), minlength=run_count))
    )
    # By chunk and run: the end of those segments in the sorted order.
    stops = counts.T.cumsum().reshape(run_count, -1).T
    dtype = get_index_dtype(max(row_count, segments.row_count, starts.size))
    sorted_starts, positions = np.empty(starts.size, dtype), np.empty(starts.size, dtype)
    sorted_offsets = np.zeros(starts.size + 1 if index else 0, np.int64)

    def sort_chunk(start: int, stop: int) -> None:
        chunk, chunk_starts = start // chunk_size, starts.read(start, stop)
        # A stable sort of integers of up to 16 bits is a radix sort.
        order = runs.read(start, stop).argsort(kind="stable")
        slots = (stops[chunk] - counts[chunk].cumsum()).repeat(counts[chunk]) + np.arange(stop - start)
        sorted_starts[slots], positions[start:stop][order] = chunk_starts[order], slots
        if index:
            sorted_offsets[1:][slots] = index.lengths.read(start, stop)[order]

    def look_up_offsets(start: int, stop: int) -> None:
        positions[start:stop] = sorted_offsets[positions[start:stop]]

    scanner.scan([starts], ranges, sort_chunk)
    sorted_index, run_stops = None, stops[-1]
    if index:
        # In chunks, because an in-place cumsum copies its input.
        for start, stop in ranges:
            np.cumsum(sorted_offsets[start : stop + 1], out=sorted_offsets[start : stop + 1])
        scanner.scan([starts], ranges, look_up_offsets)
        sorted_index = StoredIndex(IndexArray(sorted_offsets), INT64, scanner)
        run_stops = sorted_offsets[run_stops]
    return _SortPlan(
        Segments(store_array(IndexArray(sorted_starts), scanner), sorted_index),
        run_stops.tolist(),
        Segments(store_array(IndexArray(positions), scanner), index),
        runs,
    )

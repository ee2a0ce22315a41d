"""Arrays whose rows are a sequence of segments of another array."""

from abc import abstractmethod
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from arrayctl.limits import LIMITS
from arrayctl.model.access import Access
from arrayctl.model.arrays import Array
from arrayctl.model.buffers import Block, load_cached_window
from arrayctl.model.gather import clip_segments, read_ranges, read_segments, take_segments
from arrayctl.model.segments import StoredIndex
from arrayctl.model.views import slice_rows

# The temporaries that a window needs for each of its segments.
SEGMENT_BYTES = 32
# A job over a windowed source covers this many of its windows, because both ends are decoded twice.
_SOURCE_WINDOWS_PER_JOB = 8


@dataclass(frozen=True, slots=True)
class Segments:
    """Segment i of a result begins at the row `starts[i]` of a source. `starts` is random-access."""

    starts: Array
    # The segments' rows in the result. If it is None, each segment is one row.
    index: StoredIndex | None = None

    @property
    def row_count(self) -> int:
        return self.index.value_count if self.index else self.starts.size

    @property
    def arrays(self) -> tuple[Array, ...]:
        return (self.starts, self.index.offsets) if self.index else (self.starts,)

    def limit_range(self, start: int, stop: int, max_segment_count: int) -> int:
        """Return the largest row up to `stop` that is within `max_segment_count` segments of `start`."""
        if not self.index:
            return min(stop, start + max_segment_count)
        segment = min(self.index.find_segment(start) + max_segment_count, self.index.segment_count)
        return min(stop, self.index.get_offset(segment))

    def read_range(self, start: int, stop: int, *others: Array) -> tuple[Block, Block | None, list[Block]]:
        """Return the starts and lengths of the non-empty segments, clipped to the rows `[start, stop)`.

        The third result has those segments' elements of each of `others`.
        """
        if not self.index:
            starts = self.starts.read(start, stop).astype(np.int64, copy=False)
            return starts, None, [array.read(start, stop) for array in others]
        first, last = self.index.find_segment(start), self.index.find_segment(stop - 1) + 1
        starts = self.starts.read(first, last).astype(np.int64)
        offsets = self.index.offsets.read(first, last + 1)
        starts[0] += start - offsets[0]
        lengths = np.diff(offsets.clip(start, stop))
        kept = slice(None) if lengths.all() else lengths > 0
        return starts[kept], lengths[kept], [array.read(first, last)[kept] for array in others]

    def list_source_rows(self) -> Block:
        """Return the source row of every row of the result."""
        if not self.row_count:
            return np.empty(0, np.int64)
        starts, lengths, _ = self.read_range(0, self.row_count)
        if lengths is None:
            return starts
        rows: Block = (starts + lengths - lengths.cumsum()).repeat(lengths) + np.arange(self.row_count)
        return rows


class _SegmentsArray(Array):
    """The `rows` of the concatenation of the `segments` of `source`."""

    def __init__(self, source: Array, segments: Segments, rows: range) -> None:
        super().__init__(source.dtype, (len(rows), *source.shape[1:]))
        self.source, self.sources = source, (source, *segments.arrays)
        self._segments, self._rows, self._width = segments, rows, source.row_size

    @property
    def elements_per_read(self) -> int:
        element_count = super().elements_per_read
        return element_count - element_count % self._width or element_count

    def read_into(self, start: int, out: Block) -> None:
        while len(out):
            row, skipped_count = divmod(start, self._width)
            if skipped_count or len(out) < self._width:
                size = min(self._width - skipped_count, len(out))
                self._read_partial_row(self._rows.start + row, skipped_count, out[:size])
            else:
                rows = out[: len(out) - len(out) % self._width].reshape(-1, self._width)
                size = self._read_rows(self._rows.start + row, rows) * self._width
            start, out = start + size, out[size:]

    @abstractmethod
    def _read_rows(self, start: int, out: Block) -> int:
        """Fill one or more leading rows of `out` with the rows from `start` on, and return their count."""

    @abstractmethod
    def _read_partial_row(self, row: int, start: int, out: Block) -> None:
        """Fill `out` with the elements of `row` from `start` on."""


class SelectedArray(_SegmentsArray):
    """Reads each block directly, which is efficient if the segments are monotonic, long or far apart."""

    def __init__(self, source: Array, segments: Segments, rows: range, is_ascending: bool) -> None:
        super().__init__(source, segments, rows)
        self.source_access = Access.WINDOWED if is_ascending else Access.RANDOM
        segment_count = min(segments.starts.size, LIMITS.max_gather_indexes)
        self.own_working_bytes = min(source.nbytes, 2 * LIMITS.block_bytes) + segment_count * SEGMENT_BYTES

    def create_row_slice(self, start: int, stop: int) -> Array | None:
        if self._segments.index or self.access.mode is not Access.RANDOM:
            return None
        segments = Segments(slice_rows(self._segments.starts, start, stop))
        return SelectedArray(self.source, segments, range(stop - start), self.source_access > Access.RANDOM)

    def iter_block_boundaries(self, start: int, stop: int) -> Iterator[int]:
        step = self.elements_per_read
        if self.access.mode is Access.WINDOWED:
            window_size = next(self.source.iter_block_boundaries(0, self.source.size))
            size = _SOURCE_WINDOWS_PER_JOB * window_size * self.size // self.source.size
            step = max(size - size % self._width, min(step, self._width))
        yield from range(start + step, stop, step)
        yield stop

    def _read_rows(self, start: int, out: Block) -> int:
        stop = start + min(len(out), max(1, self.elements_per_read // self._width))
        stop = self._segments.limit_range(start, stop, LIMITS.max_gather_indexes)
        starts, lengths, _ = self._segments.read_range(start, stop)
        read_segments(self.source, starts, lengths, out[: stop - start])
        return stop - start

    def _read_partial_row(self, row: int, start: int, out: Block) -> None:
        starts, _, _ = self._segments.read_range(row, row + 1)
        self.source.read_into(int(starts[0]) * self._width + start, out)


class Windows(NamedTuple):
    """How a `GatheredArray` is divided. Rows are shorter than `LIMITS.min_read_bytes`."""

    max_row_count: int
    max_segment_count: int
    # Ascending rows of the result at which a window must end.
    boundaries: list[int]
    # For each segment, its run: a range of the source whose segments are adjacent and in the result's order.
    runs: Array | None = None


class GatheredArray(_SegmentsArray):
    """Loads the source rows of a window in a few long reads, and then takes each block from them."""

    own_access = Access.WINDOWED
    source_access = Access.RANDOM

    def __init__(self, source: Array, segments: Segments, rows: range, windows: Windows) -> None:
        super().__init__(source, segments, rows)
        self.sources += (windows.runs,) if windows.runs else ()
        self._windows = windows
        window_bytes = min(windows.max_row_count, source.shape[0]) * self._width * source.dtype.itemsize
        segment_count = min(windows.max_segment_count, windows.max_row_count, segments.starts.size)
        self.own_working_bytes = window_bytes + segment_count * SEGMENT_BYTES

    def create_row_slice(self, start: int, stop: int) -> Array | None:
        """Without runs, each slice would read all of a window's source rows again."""
        if not self._windows.runs:
            return None
        return GatheredArray(self.source, self._segments, self._rows[start:stop], self._windows)

    @cached_property
    def _window_starts(self) -> list[int]:
        """Ends with the stop of the last window."""
        max_row_count, max_segment_count, boundaries, _ = self._windows
        starts = [self._rows.start]
        for boundary in (*boundaries, self._rows.stop):
            while (start := starts[-1]) < boundary:
                stop = min(start + max_row_count, boundary)
                starts.append(self._segments.limit_range(start, stop, max_segment_count))
        return starts

    def iter_block_boundaries(self, start: int, stop: int) -> Iterator[int]:
        while start < stop:
            window = bisect_right(self._window_starts, self._rows.start + start // self._width)
            start = min((self._window_starts[window] - self._rows.start) * self._width, stop)
            yield start

    def _read_rows(self, start: int, out: Block) -> int:
        window = bisect_right(self._window_starts, start)
        window_start, window_stop = self._window_starts[window - 1 : window + 1]
        rows, starts, ends = load_cached_window(
            self, window, lambda: self._load_window(window_start, window_stop)
        )
        out, start = out[: window_stop - start], start - window_start
        if starts is None:
            out[:] = rows[start : start + len(out)]
        elif ends is None:
            # With mode="raise", numpy writes to a temporary buffer first.
            rows.take(starts[start : start + len(out)], axis=0, out=out, mode="clip")
        else:
            starts, lengths = clip_segments(starts, ends, start, start + len(out))
            take_segments(rows, starts, lengths, lengths.cumsum(), out)
        return len(out)

    def _read_partial_row(self, row: int, start: int, out: Block) -> None:
        rows = np.empty((1, self._width), out.dtype)
        self._read_rows(row, rows)
        out[:] = rows[0, start : start + len(out)]

    def _load_window(self, start: int, stop: int) -> tuple[Block, Block | None, Block | None]:
        """Return source rows, each segment's start in them, and each segment's end in the window.

        The starts are None if the rows are in the result's order. The ends are None without an index.
        """
        run_arrays = [self._windows.runs] if self._windows.runs else []
        starts, lengths, runs = self._segments.read_range(start, stop, *run_arrays)
        ends = None if lengths is None else lengths.cumsum()
        if runs:
            run_indexes = runs[0].astype(np.intp)
            run_lengths = np.bincount(run_indexes, lengths).astype(np.int64)
            run_starts = np.full(len(run_lengths), self.source.shape[0])
            np.minimum.at(run_starts, run_indexes, starts)
            starts = starts - (run_starts + run_lengths - run_lengths.cumsum()).take(run_indexes)
            rows = np.empty((stop - start, self._width), self.dtype.storage)
            read_ranges(self.source, run_starts[run_lengths > 0], run_lengths[run_lengths > 0], rows)
            return rows, starts, ends
        first, last = int(starts.min()), int((starts + (1 if lengths is None else lengths)).max())
        max_gap_rows = len(starts) * LIMITS.max_gap_bytes // (self._width * self.dtype.itemsize)
        if last - first <= min(self._windows.max_row_count, stop - start + max_gap_rows):
            rows = self.source.read(first * self._width, last * self._width).reshape(-1, self._width)
            return rows, starts - first, ends
        rows = np.empty((stop - start, self._width), self.dtype.storage)
        read_segments(self.source, starts, lengths, rows)
        return rows, None, None

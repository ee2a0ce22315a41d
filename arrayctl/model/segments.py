"""The index of a ragged column: the lengths of its segments, and their offsets in the values."""

from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import accumulate

import numpy as np

from arrayctl.errors import ArrayctlError
from arrayctl.limits import LIMITS
from arrayctl.model.access import Access
from arrayctl.model.arrays import Array
from arrayctl.model.buffers import Block
from arrayctl.model.dtypes import INT64, DType
from arrayctl.model.scanner import Scanner
from arrayctl.model.stored import store_array
from arrayctl.model.views import slice_rows

_SAMPLES_PER_INTERVAL = 32


class InvalidLengthsError(ArrayctlError):
    """An array was read successfully, but is not valid as lengths or offsets."""


class SegmentIndex(ABC):
    """`lengths` is a random-access 1-D array of non-negative integers, whose sum is `value_count`."""

    def __init__(self, lengths: Array, value_count: int) -> None:
        self.lengths = lengths
        self.segment_count = lengths.size
        self.value_count = value_count

    @abstractmethod
    def get_offset(self, segment: int) -> int:
        """Return `sum(lengths[:segment])`, for 0 <= segment <= segment_count."""

    def create_offsets(self) -> Array:
        """Return the `segment_count + 1` offsets, as int64."""
        return _OffsetsArray(self)

    def slice_segments(self, start: int, stop: int) -> SegmentIndex:
        return _SlicedIndex(self, start, stop)


def iter_interval_ranges(segment_count: int) -> Iterator[tuple[int, int]]:
    interval = LIMITS.prefix_sum_interval
    return ((start, min(start + interval, segment_count)) for start in range(0, segment_count, interval))


class _SampledIndex(SegmentIndex):
    """Has the `offsets` of some `segments`, which ascend from 0, and sums `lengths` for the others."""

    def __init__(self, lengths: Array, value_count: int, segments: Sequence[int], offsets: list[int]) -> None:
        super().__init__(lengths, value_count)
        self._segments, self._offsets = segments, offsets

    def get_offset(self, segment: int) -> int:
        index = bisect_right(self._segments, segment) - 1
        return self._offsets[index] + _sum_lengths(self.lengths, self._segments[index], segment)

    def slice_segments(self, start: int, stop: int) -> SegmentIndex:
        # It has no reference to this index, so a task that is sent to a cluster pickles only its own lengths.
        base_offset = self.get_offset(start)
        samples = slice(bisect_right(self._segments, start), bisect_right(self._segments, stop))
        return _SampledIndex(
            slice_rows(self.lengths, start, stop),
            self.get_offset(stop) - base_offset,
            [0, *(segment - start for segment in self._segments[samples])],
            [0, *(offset - base_offset for offset in self._offsets[samples])],
        )


class ScannedIndex(_SampledIndex):
    """Reads `lengths` once, and stores a prefix sum for each `LIMITS.prefix_sum_interval` segments."""

    def __init__(self, lengths: Array, scanner: Scanner, label: str) -> None:
        ranges = iter_interval_ranges(lengths.size)
        offsets = [
            0,
            *accumulate(scanner.scan([lengths], ranges, partial(_sum_lengths, lengths), Access.RANDOM)),
        ]
        if offsets[-1] >= 1 << 63:
            raise InvalidLengthsError(f"{label}: the lengths sum to {offsets[-1]:,}, which exceeds int64")
        super().__init__(
            lengths, offsets[-1], range(0, lengths.size + 1, LIMITS.prefix_sum_interval), offsets
        )


def _sum_lengths(array: Array, start: int, stop: int) -> int:
    lengths = array.read(start, stop)
    if len(lengths) and int(lengths.max()) * len(lengths) >= 1 << 63:
        return int(sum(lengths.tolist()))
    return int(lengths.sum(dtype=np.int64))


class _SlicedIndex(SegmentIndex):
    def __init__(self, parent: SegmentIndex, start: int, stop: int) -> None:
        self._parent, self._start, self._base_offset = parent, start, parent.get_offset(start)
        super().__init__(slice_rows(parent.lengths, start, stop), parent.get_offset(stop) - self._base_offset)

    def get_offset(self, segment: int) -> int:
        return self._parent.get_offset(self._start + segment) - self._base_offset


class StoredIndex(SegmentIndex):
    """Stores `offsets`, so that any segment or value is found with one read. `dtype` is that of `lengths`."""

    def __init__(self, offsets: Array, dtype: DType, scanner: Scanner) -> None:
        self.offsets = store_array(offsets, scanner)
        super().__init__(_StoredLengthsArray(self.offsets, dtype), self.get_offset(offsets.size - 1))
        self._interval = max(1, LIMITS.prefix_sum_interval // _SAMPLES_PER_INTERVAL)
        step = self._interval * _SAMPLES_PER_INTERVAL * 4
        ranges = (
            (start, min(start + step, self.offsets.size)) for start in range(0, self.offsets.size, step)
        )
        self._samples = np.concatenate(scanner.scan([self.offsets], ranges, self._read_samples))

    def _read_samples(self, start: int, stop: int) -> Block:
        return self.offsets.read(start, stop)[:: self._interval].copy()

    def get_offset(self, segment: int) -> int:
        return int(self.offsets.read(segment, segment + 1)[0])

    def find_segment(self, value_index: int) -> int:
        """Return the segment that contains `value_index`; `segment_count` for `value_count`."""
        start = (int(self._samples.searchsorted(value_index, "right")) - 1) * self._interval
        offsets = self.offsets.read(start, min(start + self._interval, self.offsets.size))
        return start + int(offsets.searchsorted(value_index, "right")) - 1


def store_index(index: SegmentIndex, scanner: Scanner) -> StoredIndex:
    if isinstance(index, StoredIndex):
        return index
    return StoredIndex(index.create_offsets(), index.lengths.dtype, scanner)


class _StoredLengthsArray(Array):
    source_access = Access.RANDOM

    def __init__(self, offsets: Array, dtype: DType) -> None:
        super().__init__(dtype, (offsets.size - 1,))
        self.sources = (offsets,)

    def read_into(self, start: int, out: Block) -> None:
        out[:] = np.diff(self.sources[0].read(start, start + len(out) + 1))


class _OffsetsArray(Array):
    source_access = Access.RANDOM

    def __init__(self, index: SegmentIndex) -> None:
        super().__init__(INT64, (index.segment_count + 1,))
        self.sources = (index.lengths,)
        self._index = index

    def read_into(self, start: int, out: Block) -> None:
        out[0] = self._index.get_offset(start)
        out[1:] = self._index.lengths.read(start, start + len(out) - 1)
        np.cumsum(out, out=out)

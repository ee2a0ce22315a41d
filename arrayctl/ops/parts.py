"""The N parts of a ragged column: part j contains piece j of every segment.

Segments are processed in groups of about one block of values. One read of a group serves all parts.
"""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from arrayctl.limits import LIMITS
from arrayctl.model.access import Access, SharedRead
from arrayctl.model.arrays import Array, Shape
from arrayctl.model.buffers import Block, load_cached_window
from arrayctl.model.columns import DenseColumn, TextColumn
from arrayctl.model.dtypes import INT64, DType
from arrayctl.model.gather import take_segments
from arrayctl.model.item_names import INDEX_NAMES
from arrayctl.model.ragged import RaggedColumn
from arrayctl.model.scanner import Scanner, load_array
from arrayctl.model.segments import SegmentIndex, iter_interval_ranges
from arrayctl.ops.split import compute_quotient_and_remainder


def split_into_parts(column: RaggedColumn, part_count: int, scanner: Scanner) -> list[RaggedColumn]:
    arrays = [field.array for field in column.values.values() if isinstance(field, DenseColumn)]
    partition = _Partition(arrays, column.index, part_count, scanner)
    fields: dict[str, Sequence[DenseColumn | TextColumn]] = {
        name: [DenseColumn(_PartValues(partition, part, field.array)) for part in range(part_count)]
        if isinstance(field, DenseColumn)
        else _split_text(field.strings, load_array(column.index.lengths, scanner), part_count)
        for name, field in column.values.items()
    }
    return [
        RaggedColumn(
            {name: parts[part] for name, parts in fields.items()},
            _PartIndex(partition, part),
            {name: column.index_converters.get(name) for name in INDEX_NAMES},
        )
        for part in range(part_count)
    ]


def _split_text(strings: Block, lengths: Block, part_count: int) -> list[TextColumn]:
    lengths = lengths.astype(np.int64)
    quotient, remainder = compute_quotient_and_remainder(lengths, part_count)
    starts, parts = lengths.cumsum() - lengths, []
    for part in range(part_count):
        sizes = quotient + (remainder > part)
        rows = np.repeat(starts - (sizes.cumsum() - sizes), sizes) + np.arange(sizes.sum())
        parts.append(TextColumn(strings[rows]))
        starts = starts + sizes
    return parts


class _Partition:
    """The boundaries of the groups."""

    def __init__(self, values: list[Array], index: SegmentIndex, part_count: int, scanner: Scanner) -> None:
        self.lengths = index.lengths
        self.part_count = part_count
        row_bytes = max((array.row_size * array.dtype.itemsize for array in values), default=0)
        # Many parts need large groups, or each part's writes would be very small.
        self.group_bytes = min(max(part_count // 4, 1), 4) * LIMITS.block_bytes
        self.rows_per_group = max(1, self.group_bytes // max(4, row_bytes))
        self.index_read = SharedRead(object(), sum(array.nbytes for array in (self.lengths, *values[:1])))
        # Each further field is read in a separate pass, so that a thread caches the rows of only one.
        self.value_reads = {array: SharedRead(object(), array.nbytes) for array in values}
        self.value_reads |= dict.fromkeys(values[:1], self.index_read)
        sizes = scanner.scan([self.lengths], iter_interval_ranges(index.segment_count), self._measure_groups)
        # The start of each group in the lengths, in the values, and in the values of each part.
        starts = np.concatenate([np.zeros((1, 2 + part_count), np.int64), *sizes]).cumsum(axis=0).T.copy()
        self.segment_starts, self.row_starts, self.part_starts = starts[0], starts[1], starts[2:]

    def _measure_groups(self, start: int, stop: int) -> Block:
        """Return the segment, row and per-part row counts of each group in the segments `[start, stop)`."""
        lengths = self.lengths.read(start, stop).astype(np.int64, copy=False)
        group_starts = np.zeros(1, np.int64)
        if lengths.sum() > self.rows_per_group:
            crossings = np.flatnonzero(np.diff(lengths.cumsum() // self.rows_per_group, prepend=0))
            # A segment that is longer than a group forms a group by itself.
            long_segments = crossings[lengths[crossings] > self.rows_per_group]
            group_starts = np.unique(np.concatenate((group_starts, crossings + 1, long_segments)))
            group_starts = group_starts[group_starts < len(lengths)]
        quotient, remainder = compute_quotient_and_remainder(lengths, self.part_count)
        base_sizes = np.add.reduceat(quotient, group_starts)
        part_sizes = [
            base_sizes + np.add.reduceat(remainder > part, group_starts, dtype=np.int64)
            for part in range(self.part_count)
        ]
        return np.stack([np.diff(group_starts, append=len(lengths)), sum(part_sizes), *part_sizes], axis=1)

    def load_group(self, group_index: int) -> _Group:
        return load_cached_window(self, group_index, lambda: _Group(self, group_index))


class _Group:
    def __init__(self, partition: _Partition, group_index: int) -> None:
        start, stop = partition.segment_starts[group_index : group_index + 2].tolist()
        self._lengths = partition.lengths.read(start, stop).astype(np.int64, copy=False)
        self._quotient, self._remainder = compute_quotient_and_remainder(self._lengths, partition.part_count)
        self.row_start, self._row_stop = partition.row_starts[group_index : group_index + 2].tolist()
        self._cached_rows: tuple[Array, Block] | None = None
        self._cached_pieces: tuple[int, Block, Block] | None = None

    def get_piece_lengths(self, part: int) -> tuple[Block, Block]:
        """Return the length of each segment's piece in `part`, and their cumulative sum."""
        if not self._cached_pieces or self._cached_pieces[0] != part:
            lengths = self._quotient + (self._remainder > part)
            self._cached_pieces = (part, lengths, lengths.cumsum())
        return self._cached_pieces[1:]

    @cached_property
    def _segment_offsets(self) -> Block:
        offsets: Block = self._lengths.cumsum() - self._lengths
        return offsets

    def get_piece_starts(self, part: int) -> Block:
        offsets = self._segment_offsets
        return offsets + part * self._quotient + np.minimum(self._remainder, part) if part else offsets

    def load_rows(self, values: Array) -> Block:
        width = values.row_size
        if not self._cached_rows or self._cached_rows[0] is not values:
            self._cached_rows = (values, values.read(self.row_start * width, self._row_stop * width))
        return self._cached_rows[1].reshape(-1, width)


class _PartArray(Array):
    """An array of one part. `group_starts` has the position in it at which each group begins."""

    own_access = Access.WINDOWED
    source_access = Access.RANDOM

    def __init__(
        self, partition: _Partition, part: int, dtype: DType, shape: Shape, group_starts: Block
    ) -> None:
        super().__init__(dtype, shape)
        self.sources = (partition.lengths,)
        self.own_shared_read = partition.index_read
        self.own_working_bytes = 5 * partition.group_bytes
        self._partition, self._part, self._group_starts = partition, part, group_starts

    def iter_block_boundaries(self, start: int, stop: int) -> Iterator[int]:
        partition = self._partition
        for group_index, row_count in enumerate(np.diff(partition.row_starts).tolist()):
            group_start, group_stop = self._group_starts[group_index : group_index + 2].tolist()
            # A very long segment takes several jobs, equally many in each array, so the blocks correspond.
            job_count = max(1, row_count // (2 * partition.rows_per_group))
            for job in range(1, job_count + 1):
                yield min(max(group_start + (group_stop - group_start) * job // job_count, start), stop)
        if not partition.lengths.size:
            yield stop

    def read_into(self, start: int, out: Block) -> None:
        while len(out):
            group_index = int(self._group_starts.searchsorted(start, "right")) - 1
            group_start, group_stop = self._group_starts[group_index : group_index + 2].tolist()
            size = min(group_stop - start, len(out))
            self.read_group(group_index, start - group_start, group_stop - group_start, out[:size])
            start, out = start + size, out[size:]

    @abstractmethod
    def read_group(self, group_index: int, start: int, size: int, out: Block) -> None:
        """Fill `out` from element `start` of the `size` elements that this array has in the group."""


class _PartLengths(_PartArray):
    def __init__(self, partition: _Partition, part: int) -> None:
        super().__init__(
            partition, part, partition.lengths.dtype, partition.lengths.shape, partition.segment_starts
        )

    def read_group(self, group_index: int, start: int, size: int, out: Block) -> None:
        out[:] = self._partition.load_group(group_index).get_piece_lengths(self._part)[0][start:][: len(out)]


class _PartOffsets(_PartArray):
    def __init__(self, partition: _Partition, part: int) -> None:
        # Each group contributes the ends of its segments, after the leading zero.
        super().__init__(partition, part, INT64, (partition.lengths.size + 1,), partition.segment_starts + 1)

    def read_into(self, start: int, out: Block) -> None:
        if not start:
            out[0], start, out = 0, 1, out[1:]
        super().read_into(start, out)

    def read_group(self, group_index: int, start: int, size: int, out: Block) -> None:
        ends = self._partition.load_group(group_index).get_piece_lengths(self._part)[1]
        np.add(ends[start:][: len(out)], self._partition.part_starts[self._part][group_index], out=out)


class _PartValues(_PartArray):
    def __init__(self, partition: _Partition, part: int, values: Array) -> None:
        row_starts = partition.part_starts[part]
        shape = (int(row_starts[-1]), *values.shape[1:])
        super().__init__(partition, part, values.dtype, shape, row_starts * values.row_size)
        self._values = values
        self.sources += (values,)
        self.own_shared_read = partition.value_reads[values]

    def read_group(self, group_index: int, start: int, size: int, out: Block) -> None:
        group, width = self._partition.load_group(group_index), self._values.row_size
        piece_starts = group.get_piece_starts(self._part)
        if len(piece_starts) == 1:
            self._values.read_into((group.row_start + int(piece_starts[0])) * width + start, out)
            return
        buffer = out if len(out) == size else np.empty(size, out.dtype)
        lengths, ends = group.get_piece_lengths(self._part)
        take_segments(group.load_rows(self._values), piece_starts, lengths, ends, buffer.reshape(-1, width))
        if buffer is not out:
            out[:] = buffer[start : start + len(out)]


class _PartIndex(SegmentIndex):
    def __init__(self, partition: _Partition, part: int) -> None:
        super().__init__(_PartLengths(partition, part), int(partition.part_starts[part][-1]))
        self._offsets = _PartOffsets(partition, part)

    def get_offset(self, segment: int) -> int:
        return int(self._offsets.read(segment, segment + 1)[0])

    def create_offsets(self) -> Array:
        return self._offsets

"""Vectorised copies of segments: between blocks, from an array into a block, and into padded rows.

A block of rows is 2-D and contiguous. `starts` and `lengths` are int64, and count rows.
"""

from functools import cache
from itertools import pairwise

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from arrayctl.limits import LIMITS
from arrayctl.model.arrays import Array
from arrayctl.model.buffers import Block, PooledBuffer

# A range of up to this many blocks is read at once, if its gaps are short on average.
_MAX_SPAN_BLOCKS = 4

_get_index_range = cache(np.arange)


def clip_segments(starts: Block, ends: Block, row_start: int, row_stop: int) -> tuple[Block, Block]:
    """Return the source starts and the lengths of the segments that make result rows `[row_start, row_stop)`.

    `starts` are positions in the source, and `ends` are positions in the result.
    """
    start, stop = int(ends.searchsorted(row_start, "right")), int(ends.searchsorted(row_stop)) + 1
    starts, lengths = starts[start:stop].copy(), np.empty(stop - start, np.int64)
    np.subtract(ends[start + 1 : stop], ends[start : stop - 1], out=lengths[1:])
    lengths[0] = ends[start] - row_start
    starts[0] += row_start - (ends[start - 1] if start else 0)
    lengths[-1] -= ends[stop - 1] - row_stop
    return starts, lengths


def take_segments(rows: Block, starts: Block, lengths: Block, ends: Block, out: Block) -> None:
    """Concatenate `rows[start : start + length]` of each segment into `out`. `ends` is `lengths.cumsum()`."""
    row_bytes = rows.shape[1] * rows.itemsize
    run_length = LIMITS.gather_run_bytes // row_bytes
    uses_runs = run_length >= 4 and len(out) >= 2 * run_length * len(lengths) and len(rows) >= run_length
    max_row_count = LIMITS.block_bytes // row_bytes if uses_runs else LIMITS.max_gather_indexes
    if len(out) > max_row_count:
        for start in range(0, len(out), max_row_count):
            block = out[start : start + max_row_count]
            block_starts, block_lengths = clip_segments(starts, ends, start, start + len(block))
            take_segments(rows, block_starts, block_lengths, block_lengths.cumsum(), block)
    elif uses_runs:
        for length, mask in (
            (run_length, lengths >= run_length),
            (1, (lengths > 0) & (lengths < run_length)),
        ):
            _copy_runs(rows, starts[mask], lengths[mask], ends[mask], out, length)
    else:
        shifts = starts - ends
        shifts += lengths
        indexes = shifts.repeat(lengths)
        indexes += _get_index_range(max_row_count)[: len(indexes)]
        # With mode="raise", numpy writes to a temporary buffer first.
        rows.take(indexes, axis=0, out=out, mode="clip")


def _copy_runs(rows: Block, starts: Block, lengths: Block, ends: Block, out: Block, run_length: int) -> None:
    """Copy segments as runs of `run_length` rows. The last run of a segment overlaps the previous one."""
    run_counts = -(-lengths // run_length)
    first_runs = run_counts.cumsum() - run_counts
    out_indexes = (ends - lengths - first_runs * run_length).repeat(run_counts)
    out_indexes += run_length * np.arange(run_counts.sum())
    out_indexes[first_runs + run_counts - 1] = ends - run_length
    source_runs, out_runs = (
        np.ndarray(
            len(block) - run_length + 1, f"V{run_length * block.strides[0]}", block, 0, block.strides[:1]
        )
        for block in (rows, out)
    )
    out_runs[out_indexes] = source_runs[out_indexes + (starts + lengths - ends).repeat(run_counts)]


def take_block_rows(rows: Block, starts: Block, lengths: Block | None, out: Block) -> None:
    """Like `take_segments`. If `lengths` is None, each segment is one row."""
    if lengths is None:
        rows.take(starts, axis=0, out=out, mode="clip")
    else:
        take_segments(rows, starts, lengths, lengths.cumsum(), out)


def read_ranges(source: Array, starts: Block, lengths: Block, out: Block) -> None:
    """Concatenate non-empty ranges of rows of `source` into `out`. Adjacent ranges take one read."""
    width, out_starts = out.shape[1], lengths.cumsum() - lengths
    shifts = starts - out_starts
    first_ranges = np.flatnonzero(np.concatenate(([True], shifts[1:] != shifts[:-1])))
    boundaries = [*(out_starts[first_ranges] * width).tolist(), out.size]
    read_into, flat_out = source.read_into, out.reshape(-1)
    for index, start in enumerate((starts[first_ranges] * width).tolist()):
        read_into(start, flat_out[boundaries[index] : boundaries[index + 1]])


def read_segments(source: Array, starts: Block, lengths: Block | None, out: Block) -> None:
    """Concatenate non-empty segments of `source` into `out`. If `lengths` is None, each is one row.

    Short segments are read in ascending order, and those that are close together take one read.
    """
    width, row_bytes = out.shape[1], out.strides[0]
    counts = np.broadcast_to(np.int64(1), len(starts)) if lengths is None else lengths
    if out.nbytes >= len(starts) * LIMITS.min_read_bytes:
        read_ranges(source, starts, counts, out)
        return
    start, stop = int(starts.min()), int(starts.max() + 1 if lengths is None else (starts + lengths).max())
    max_span_bytes = min(len(starts) * LIMITS.max_gap_bytes, _MAX_SPAN_BLOCKS * LIMITS.block_bytes)
    if (stop - start) * row_bytes <= out.nbytes + max_span_bytes:
        with source.borrow_block(start * width, stop * width) as block:
            take_block_rows(block.reshape(-1, width), starts - start, lengths, out)
    elif (starts[1:] >= starts[:-1]).all():
        _read_ascending_segments(source, starts, counts, out)
    else:
        order = starts.argsort()
        positions, sorted_counts = np.empty_like(order), counts[order]
        positions[order] = sorted_counts.cumsum() - sorted_counts
        with PooledBuffer(out.size, out.dtype) as buffer:
            _read_ascending_segments(source, starts[order], sorted_counts, buffer.reshape(out.shape))
            take_block_rows(buffer.reshape(out.shape), positions, lengths, out)


def _read_ascending_segments(source: Array, starts: Block, lengths: Block, out: Block) -> None:
    """Read the segments and the short gaps between them, about a block at a time, and drop the gaps."""
    width, row_bytes = out.shape[1], out.strides[0]
    stops, ends = np.maximum.accumulate(starts + lengths), lengths.cumsum()
    skipped_counts = starts - np.concatenate(([0], stops[:-1]))
    skipped_counts[1:] *= skipped_counts[1:] > LIMITS.max_gap_bytes // row_bytes
    # Where each segment would start if all that is read were concatenated.
    positions = starts - skipped_counts.cumsum()
    if np.array_equal(positions + lengths, ends):
        read_ranges(source, starts, lengths, out)
        return
    block_starts = np.arange(0, positions[-1] + 1, max(1, LIMITS.block_bytes // row_bytes))
    for first, last in pairwise(dict.fromkeys([*positions.searchsorted(block_starts).tolist(), len(starts)])):
        breaks = first + 1 + np.flatnonzero(skipped_counts[first + 1 : last])
        range_starts = starts[np.concatenate(([first], breaks))]
        range_lengths = stops[np.concatenate((breaks, [last])) - 1] - range_starts
        with PooledBuffer(int(range_lengths.sum()) * width, out.dtype) as buffer:
            rows = buffer.reshape(-1, width)
            read_ranges(source, range_starts, range_lengths, rows)
            take_block_rows(
                rows,
                positions[first:last] - positions[first],
                None if len(starts) == len(out) else lengths[first:last],
                out[ends[first] - lengths[first] : ends[last - 1]],
            )


def pad_segments(values: Block, lengths: Block, pad_value: object, out: Block) -> None:
    """Copy the consecutive segments of `values` to the starts of the rows of `out`, and pad the rest.

    `out` is contiguous, with the shape `(len(lengths), N, *values.shape[1:])`, and no length exceeds N.
    """
    if not out.size:
        return
    row_size = out[0].size
    # Each row of the mask is a copy of a slice of this pattern, which is faster than a comparison.
    pattern = np.zeros(2 * row_size, bool)
    pattern[:row_size] = True
    shifts = row_size - lengths.astype(np.intp) * (row_size // out.shape[1])
    out[...] = pad_value
    out.reshape(-1)[sliding_window_view(pattern, row_size)[shifts].reshape(-1)] = values.reshape(-1)

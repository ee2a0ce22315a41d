"""Writes layouts to sinks."""

import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain, groupby
from operator import attrgetter

from isal.isal_zlib import crc32

from arrayctl.engine.context import TaskContext
from arrayctl.engine.jobs import Transfer, create_copy_jobs, get_shared_read_key
from arrayctl.engine.progress import Progress
from arrayctl.engine.sinks import FileSink, Sink, StreamSink
from arrayctl.engine.thread_pool import Job, OrderingBarrier, skip_barrier
from arrayctl.formats.layout import AnyLayout, ChunkedLayout, Layout
from arrayctl.limits import LIMITS
from arrayctl.model.access import Access
from arrayctl.model.arrays import Array, ContiguousArray
from arrayctl.model.buffers import Block, view_bytes
from arrayctl.model.dtypes import UINT8
from arrayctl.storage.checksums import Checksum

_MAX_CHUNKS_PER_JOB = 16


def write_layouts(
    outputs: Sequence[tuple[AnyLayout, Sink]], context: TaskContext, verify: Callable[[], None] | None = None
) -> list[int]:
    """Write `outputs` in one pass over their staged arrays, and return their sizes in bytes.

    `verify` is called before any trailer is written, so that a stream from a corrupt input stays incomplete.
    """
    # A format may have combined arrays, as HDF5 does the fields of a record, and need them staged.
    context.stage_arrays(
        [a for layout, _ in outputs for a in layout.arrays if a.source_access is Access.RANDOM]
    )
    writers, sizes = [], []
    for layout, sink in outputs:
        if isinstance(sink, StreamSink) and _needs_seeks(layout):
            sizes.append(_write_through_scratch(layout, sink, context, verify))
        elif isinstance(layout, ChunkedLayout):
            sizes.append(_write_chunks(layout, sink, context))
        else:
            writers.append(_LayoutWriter(layout, sink, context.progress))
            sizes.append(layout.size)
    shared_transfers: list[Transfer] = []
    jobs = [writer.create_jobs(shared_transfers) for writer in writers]
    arrays = [array for layout, _ in outputs for array in layout.arrays]
    context.run_jobs(chain(*jobs, create_copy_jobs(shared_transfers, context.progress)), arrays)
    if verify:
        verify()
    for writer in writers:
        writer.finish()
    return sizes


def _needs_seeks(layout: AnyLayout) -> bool:
    if isinstance(layout, ChunkedLayout):
        return True
    key_counts = Counter(filter(None, (get_shared_read_key(array.access) for array in layout.arrays)))
    return max(key_counts.values(), default=0) > 1 or any(
        segment.build_header_patch and segment.array and _needs_own_jobs(segment.array)
        for segment in layout.segments
    )


def _needs_own_jobs(array: Array) -> bool:
    """Whether `array` is written block by block, after its header, rather than in a batch of segments."""
    return array.nbytes > LIMITS.small_array_bytes or get_shared_read_key(array.access) is not None


def _write_through_scratch(
    layout: AnyLayout, sink: StreamSink, context: TaskContext, verify: Callable[[], None] | None
) -> int:
    file = context.scratch.create_file()
    (size,) = write_layouts([(layout, FileSink(file.descriptor))], context, verify)
    contents = ContiguousArray(UINT8, (size,), file, 0)
    context.run_jobs(create_copy_jobs([(contents, sink.write)], context.progress), [contents])
    return size


def _write_chunks(layout: ChunkedLayout, sink: Sink, context: TaskContext) -> int:
    def encode_chunks(array_index: int, ranges: list[tuple[int, int]], barrier: OrderingBarrier) -> None:
        array, _, encode = layout.chunked_arrays[array_index]
        chunks = [encode(array.read(start, stop)) for start, stop in ranges]
        # The order of the writes determines the file's bytes.
        barrier()
        for (start, stop), chunk in zip(ranges, chunks, strict=True):
            write_chunk(array_index, start, chunk)
            context.progress.done_bytes += (stop - start) * array.dtype.itemsize

    def create_jobs() -> Iterator[Job]:
        for array_index, (array, iter_chunk_ranges, _) in enumerate(layout.chunked_arrays):
            # A job takes the chunks of a complete block, because the source may decode it at once.
            boundaries, boundary = array.iter_block_boundaries(0, array.size), 0
            ranges: list[tuple[int, int]] = []
            for start, stop in iter_chunk_ranges():
                while boundary <= start and not ranges:
                    boundary = next(boundaries)
                ranges.append((start, stop))
                if stop >= boundary or len(ranges) >= _MAX_CHUNKS_PER_JOB:
                    yield partial(encode_chunks, array_index, ranges)
                    ranges = []

    with layout.open_writer(sink.descriptor) as write_chunk:
        context.run_jobs(create_jobs(), layout.arrays)
    with sink.descriptor as fd:
        return os.fstat(fd).st_size


def _read_small_arrays(arrays: list[Array]) -> Iterator[Block]:
    for _, group in groupby(arrays, attrgetter("batch_key")):
        batch = list(group)
        yield from batch[0].read_batch(batch)


class _LayoutWriter:
    def __init__(self, layout: Layout, sink: Sink, progress: Progress) -> None:
        self._layout, self._sink, self._progress = layout, sink, progress
        self._crcs = [0] * len(layout.segments)
        # The arguments of `_write_crc` for each segment whose blocks may be written in any order.
        self._pending_crcs: list[tuple[int, int, Checksum]] = []
        if isinstance(sink, FileSink) and layout.size > LIMITS.block_bytes:
            sink.descriptor.preallocate(layout.size)

    def create_jobs(self, shared_transfers: list[Transfer]) -> Iterator[Job]:
        """Yield this file's jobs. An array with a shared read is appended to `shared_transfers` instead."""
        segments, is_stream = self._layout.segments, isinstance(self._sink, StreamSink)
        # The index and the offset of the first small segment that has no job yet.
        batch_start = batch_offset = offset = 0
        for index, segment in enumerate(segments):
            array = segment.array
            if array is not None and _needs_own_jobs(array):
                yield partial(self._write_segments, batch_start, index, batch_offset, segment.header)
                checksum, data_offset = Checksum(), offset + len(segment.header)
                consumer = partial(self._write_block, data_offset, checksum if segment.needs_crc else None)
                if get_shared_read_key(array.access) is not None and not is_stream:
                    shared_transfers.append((array, consumer))
                else:
                    yield from create_copy_jobs([(array, consumer)], self._progress)
                if is_stream:
                    yield partial(self._write_crc, index, offset, checksum)
                else:
                    self._pending_crcs.append((index, offset, checksum))
                batch_start, batch_offset = index + 1, offset + segment.size
            offset += segment.size
            if offset - batch_offset >= LIMITS.block_bytes or index == len(segments) - 1:
                yield partial(self._write_segments, batch_start, index + 1, batch_offset, b"")
                batch_start, batch_offset = index + 1, offset

    def _write_segments(
        self, start: int, stop: int, offset: int, suffix: bytes, barrier: OrderingBarrier
    ) -> None:
        """Write the small segments `[start, stop)` and then `suffix` at `offset`, in one system call."""
        buffers: list[bytes | memoryview] = []
        segments = self._layout.segments[start:stop]
        blocks = _read_small_arrays([segment.array for segment in segments if segment.array])
        for index, (header, array, build_footer, _, build_header_patch) in enumerate(segments, start):
            data = view_bytes(next(blocks)) if array else b""
            self._progress.done_bytes += len(data)
            if build_footer or build_header_patch:
                self._crcs[index] = crc32(data)
            if build_header_patch:
                patch = build_header_patch(self._crcs[index])
                header = patch + header[len(patch) :]
            buffers += (header, data, build_footer(self._crcs[index]) if build_footer else b"")
        self._sink.write(offset, memoryview(b"".join([*buffers, suffix])), barrier)

    def _write_block(
        self, base: int, checksum: Checksum | None, offset: int, data: memoryview, barrier: OrderingBarrier
    ) -> None:
        if checksum:
            checksum.add_block(offset, data)
        self._sink.write(base + offset, data, barrier)

    def _write_crc(self, index: int, offset: int, checksum: Checksum, barrier: OrderingBarrier) -> None:
        """Write the bytes that depend on the CRC of the segment `index`, which starts at `offset`."""
        segment = self._layout.segments[index]
        if segment.needs_crc:
            barrier()
            self._crcs[index] = checksum.value
        if segment.build_header_patch:
            self._sink.write(offset, memoryview(segment.build_header_patch(checksum.value)), barrier)
        if segment.build_footer:
            footer_offset = offset + segment.size - segment.footer_size
            self._sink.write(footer_offset, memoryview(segment.build_footer(checksum.value)), barrier)

    def finish(self) -> None:
        for arguments in self._pending_crcs:
            self._write_crc(*arguments, skip_barrier)
        if build_trailer := self._layout.build_trailer:
            self._sink.write(self._layout.trailer_offset, memoryview(build_trailer(self._crcs)), skip_barrier)

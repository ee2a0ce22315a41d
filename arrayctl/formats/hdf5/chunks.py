"""Reads and decodes chunks in the worker threads, outside h5py's lock. HDF5 only locates them."""

import math
from operator import add, floordiv, mul

import numpy as np

from arrayctl.formats.hdf5.chunk_index import (
    ChunkRecords,
    count_chunks,
    create_chunk_index,
    read_chunk_records,
)
from arrayctl.formats.hdf5.files import LOCK
from arrayctl.formats.hdf5.filters import DECODE_ERRORS, decode_chunks
from arrayctl.formats.hdf5.hyperslab import DatasetHandle, HyperslabArray
from arrayctl.limits import LIMITS
from arrayctl.model import boxes
from arrayctl.model.arrays import Shape
from arrayctl.model.buffers import Block, PooledBuffer
from arrayctl.model.dtypes import DType

_MAX_CHUNKS_PER_BATCH = 8192


class ChunkArray(HyperslabArray):
    """A dataset whose filters are decodable. HDF5 supplies the fill value for unwritten chunks."""

    def __init__(
        self,
        handle: DatasetHandle,
        dtype: DType,
        shape: Shape,
        chunk_shape: Shape,
        records: ChunkRecords | None,
    ) -> None:
        """If `records` is None, they are read on first use."""
        super().__init__(handle, dtype, shape, chunk_shape, None)
        self._chunk_shape = chunk_shape
        self._chunk_bytes = math.prod(chunk_shape) * dtype.itemsize
        self._records = records
        self._index: Block | None = None
        self.own_working_bytes += self._chunk_bytes

    def read_box(self, corner: Shape, out: Block) -> None:
        max_count = max(1, min(LIMITS.block_bytes // self._chunk_bytes, _MAX_CHUNKS_PER_BATCH))
        chunk_counts = count_chunks(out.shape, self._chunk_shape)
        if math.prod(chunk_counts) <= max_count:
            self._read_batch(corner, out)
            return
        batch_counts = boxes.expand_box((1,) * out.ndim, chunk_counts, max_count)
        batch_shape = tuple(map(mul, batch_counts, self._chunk_shape, strict=True))
        for index, shape in boxes.iter_tiles(corner, out.shape, batch_shape):
            self._read_batch(index, out[boxes.create_slices(index, shape, corner)])

    def _read_batch(self, corner: Shape, out: Block) -> None:
        chunk_counts = count_chunks(out.shape, self._chunk_shape)
        padded_shape = tuple(map(mul, chunk_counts, self._chunk_shape, strict=True))
        chunks, masks = self._read_stored_chunks(corner, chunk_counts)
        sizes = list(map(len, chunks))
        # A dataset may store its partial edge chunks unfiltered, and h5py does not expose that option.
        has_filtered_edges = padded_shape != out.shape and self._handle.filters
        if not any(sizes) or (
            has_filtered_edges and (self._chunk_bytes, 0) in zip(sizes, masks, strict=True)
        ):
            with PooledBuffer(out.size, out.dtype) as buffer:
                super().read_box(corner, buffer.reshape(out.shape))
                out[...] = buffer.reshape(out.shape)
            return
        is_row_major = (
            padded_shape == out.shape
            and out.flags.c_contiguous
            and boxes.get_slab_shape(self._chunk_shape, padded_shape) == self._chunk_shape
        )
        with PooledBuffer(0 if is_row_major else math.prod(padded_shape), out.dtype) as buffer:
            values = (out if is_row_major else buffer).reshape(len(chunks), -1)
            try:
                decode_chunks(self._handle.filters, chunks, masks, values)
            except DECODE_ERRORS as error:
                raise self._handle.create_read_error(f"invalid chunk: {error}") from error
            if 0 in sizes:
                grid_index = boxes.unravel_index(sizes.index(0), chunk_counts)
                fill_value = np.empty((1,) * out.ndim, out.dtype)
                super().read_box(tuple(np.multiply(grid_index, self._chunk_shape) + corner), fill_value)
                values[np.equal(sizes, 0)] = fill_value.reshape(1)
            if not is_row_major:
                _copy_chunks(values.reshape(chunk_counts + self._chunk_shape), padded_shape, out)

    def _read_stored_chunks(self, corner: Shape, chunk_counts: Shape) -> tuple[list[memoryview], list[int]]:
        """Return the bytes and the filter masks of a box of chunks. Those that HDF5 must read are empty."""
        if self._index is None:
            with LOCK:
                self._index = self._read_index() if self._index is None else self._index
        grid_corner = tuple(map(floordiv, corner, self._chunk_shape, strict=True))
        records = self._index[boxes.create_slices(grid_corner, chunk_counts)].reshape(-1, 3)
        if records[0, 1] < 0:
            return self._read_direct_chunks(grid_corner, chunk_counts)
        offsets, sizes, masks = records.T.tolist()
        file, stored_bytes = self._handle.file.source, sum(sizes)
        start, stop = min(offsets), max(map(add, offsets, sizes, strict=True))
        if min(start, *sizes) < 0 or stop > file.size:
            raise self._handle.create_read_error("a chunk is stored past the end of the file")
        if stop - start > 2 * stored_bytes:
            chunks = [np.empty(size, np.uint8).data for size in sizes]
            for offset, chunk in zip(offsets, chunks, strict=True):
                file.read_into(offset, chunk)
            return chunks, masks
        data = np.empty(stop - start, np.uint8).data
        file.read_into(start, data)
        pairs = zip(offsets, sizes, strict=True)
        return [data[offset - start : offset - start + size] for offset, size in pairs], masks

    def _read_index(self) -> Block:
        """Return the value for `_index`. All sizes are -1 if only `read_direct_chunk` can locate chunks."""
        records, self._records = self._records, None
        if records is None:
            with self._handle.open_locked() as dataset:
                if (records := read_chunk_records(self._handle.file, dataset, dataset.get_space())) is None:
                    # For an unwritten chunk, `read_direct_chunk` allocates a buffer of an undefined size.
                    grid_shape = count_chunks(self.shape, self._chunk_shape)
                    is_fully_written = dataset.get_num_chunks() == math.prod(grid_shape)
                    return np.broadcast_to(np.array([0, -is_fully_written, 0]), (*grid_shape, 3))
        return create_chunk_index(records, self.shape, self._chunk_shape)

    def _read_direct_chunks(
        self, grid_corner: Shape, chunk_counts: Shape
    ) -> tuple[list[memoryview], list[int]]:
        corners = ((np.argwhere(np.ones(chunk_counts, bool)) + grid_corner) * self._chunk_shape).tolist()
        with self._handle.open_locked() as dataset:
            masks, chunks = zip(
                *(dataset.read_direct_chunk(tuple(corner)) for corner in corners), strict=True
            )
        return [memoryview(chunk) for chunk in chunks], list(masks)


def _copy_chunks(chunks: Block, padded_shape: Shape, out: Block) -> None:
    """`chunks` has the axes of the grid, then those of a chunk."""
    rank = out.ndim
    if chunks.size == math.prod(chunks.shape[rank:]):
        out[...] = chunks.reshape(padded_shape)[boxes.create_slices((0,) * rank, out.shape)]
        return
    interleaved = chunks.transpose([axis + offset for axis in range(rank) for offset in (0, rank)])
    if padded_shape == out.shape:
        boxes.copy_transposed(out.reshape(interleaved.shape).squeeze(), interleaved.squeeze())
    else:
        out[...] = interleaved.reshape(padded_shape)[boxes.create_slices((0,) * rank, out.shape)]

"""Arrays with arbitrary strides: column-major data, transposes and torch views. Strides count elements."""

import math

import numpy as np

from arrayctl.limits import LIMITS
from arrayctl.model import boxes
from arrayctl.model.arrays import Array, Shape
from arrayctl.model.buffers import Block, PooledBuffer
from arrayctl.model.tiles import TiledArray, ensure_row_major
from arrayctl.model.views import ReinterpretedArray, SlicedArray

_CACHE_LINE_BYTES = 64


def create_strided_view(source: Array, offset: int, shape: Shape, strides: Shape) -> Array:
    """Return the array whose element at `index` is element `offset + dot(index, strides)` of `source`."""
    if 0 not in shape and not _is_contiguous(shape, strides):
        return ensure_row_major(_StridedArray(source, offset, shape, strides))
    if not offset and math.prod(shape) == source.size:
        return ReinterpretedArray(source, source.dtype, shape)
    return SlicedArray(source, offset, shape)


def reverse_axes(source: Array) -> Array:
    strides = boxes.compute_row_major_strides(source.shape)
    return create_strided_view(source, 0, source.shape[::-1], strides[::-1])


def compute_span(shape: Shape, strides: Shape) -> int:
    """Return the number of source elements from the first element of a view to its last, inclusive."""
    return 0 if 0 in shape else 1 + sum((size - 1) * step for size, step in zip(shape, strides, strict=True))


def _is_contiguous(shape: Shape, strides: Shape) -> bool:
    expected_stride = 1
    for size, stride in zip(reversed(shape), reversed(strides), strict=True):
        if size > 1 and stride != expected_stride:
            return False
        expected_stride *= size
    return True


class _StridedArray(TiledArray):
    def __init__(self, source: Array, offset: int, shape: Shape, strides: Shape) -> None:
        self._offset, self._strides = offset, strides
        stored_axes = sorted(range(len(shape)), key=lambda axis: (shape[axis] > 1, -strides[axis]))
        itemsize, min_bytes = source.dtype.itemsize, LIMITS.min_read_bytes
        # Prefer long reads, then shorter reads that avoid a second pass, then two passes with long reads.
        for read_bytes in (min_bytes, min_bytes // 2, min_bytes // 4, 2 * min_bytes):
            tile = boxes.expand_box((1,) * len(shape), shape, read_bytes // itemsize, stored_axes[::-1])
            if math.prod(boxes.get_slab_shape(tile, shape)) * itemsize <= LIMITS.window_bytes:
                break
        super().__init__(source.dtype, shape, tile, 2 * LIMITS.block_bytes)
        self.own_working_bytes *= 2
        self.sources, self.stored_axes = (source,), stored_axes

    def read_box(self, corner: Shape, out: Block) -> None:
        offset = self._offset + math.sumprod(corner, self._strides)
        shape = tuple(out.shape[axis] for axis in self.stored_axes)
        row_size = math.prod(shape[1:])
        # Rows that are a power of two apart would map to the same cache set during the transpose.
        is_long_row = row_size * out.itemsize >= LIMITS.min_read_bytes // 4
        padding = _CACHE_LINE_BYTES // out.itemsize if is_long_row else 0
        with PooledBuffer(shape[0] * (row_size + padding), out.dtype) as buffer:
            box = buffer.reshape(shape[0], -1)[:, :row_size].reshape(shape)
            self._read_source_box(int(offset), box, tuple(self._strides[axis] for axis in self.stored_axes))
            boxes.copy_transposed(out, box.transpose(np.argsort(self.stored_axes).tolist()))

    def _read_source_box(self, offset: int, out: Block, strides: Shape) -> None:
        """Fill `out`, whose axes are in the source's memory order, from the element `offset` on."""
        read_into, itemsize = self.sources[0].read_into, out.itemsize
        if out.flags.c_contiguous and _is_contiguous(out.shape, strides):
            read_into(offset, out.reshape(-1))
            return
        stride, row_span = strides[0], compute_span(out.shape[1:], strides[1:])
        has_contiguous_rows = _is_contiguous(out.shape[1:], strides[1:])
        saved_size = max(stride - row_span, row_span if has_contiguous_rows else 0)
        reads_rows_separately = saved_size * itemsize >= LIMITS.max_gap_bytes
        if reads_rows_separately and has_contiguous_rows:
            for index, row in enumerate(out.reshape(len(out), -1)):
                read_into(offset + index * stride, row)
        elif reads_rows_separately or row_span * itemsize > LIMITS.block_bytes:
            for index in range(len(out)):
                self._read_source_box(offset + index * stride, out[index, ...], strides[1:])
        else:
            rows_per_read = max(1, LIMITS.block_bytes // itemsize // max(1, stride))
            byte_strides = [step * itemsize for step in strides]
            for index in range(0, len(out), rows_per_read):
                rows = out[index : index + rows_per_read]
                with PooledBuffer(compute_span(rows.shape, strides), out.dtype) as buffer:
                    read_into(offset + index * stride, buffer)
                    rows[...] = np.ndarray(rows.shape, out.dtype, buffer, 0, byte_strides)

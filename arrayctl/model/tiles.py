"""Row-major access to arrays that are stored in tiles, such as HDF5 chunks or column-major runs."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from operator import sub

from arrayctl.limits import LIMITS
from arrayctl.model import boxes
from arrayctl.model.access import Access
from arrayctl.model.arrays import Array, Shape, WindowedArray
from arrayctl.model.buffers import Block, PooledBuffer
from arrayctl.model.dtypes import DType


class TiledArray(WindowedArray):
    """An array with at least one axis and one element, whose windows are slabs of complete tiles.

    A slab grows to `window_bytes`, by default one block, unless the tiles require a larger one.
    """

    source_access = Access.RANDOM

    def __init__(self, dtype: DType, shape: Shape, tile: Shape, window_bytes: int | None = None) -> None:
        super().__init__(dtype, shape)
        self.tile = tuple(map(min, tile, shape, strict=True))
        # From the slowest to the fastest in the file. Visiting tiles in this order reads it sequentially.
        self.stored_axes: Sequence[int] = range(len(shape))
        max_size = (window_bytes or LIMITS.block_bytes) // dtype.itemsize
        self.slab_shape = boxes.expand_box(boxes.get_slab_shape(self.tile, shape), shape, max_size)
        self.own_working_bytes = math.prod(self.slab_shape) * dtype.itemsize
        self._axis = next((axis for axis, size in enumerate(self.slab_shape) if size > 1), len(shape) - 1)

    @abstractmethod
    def read_box(self, corner: Shape, out: Block) -> None:
        """Fill the contiguous `out` with the box at `corner`: complete tiles, clipped to the array."""

    def get_window_range(self, position: int) -> tuple[int, int]:
        period, size = math.prod(self.shape[self._axis :]), math.prod(self.slab_shape)
        start = position - position % period % size
        return start, min(start + size, position - position % period + period)

    def read_window(self, start: int, out: Block) -> None:
        shape = (*self.slab_shape[: self._axis], -1, *self.slab_shape[self._axis + 1 :])
        self.read_box(boxes.unravel_index(start, self.shape), out.reshape(shape))


def ensure_row_major(array: TiledArray) -> Array:
    """Return `array`, read in two passes through scratch if one slab exceeds the window size."""
    slab_bytes = math.prod(array.slab_shape) * array.dtype.itemsize
    if slab_bytes <= LIMITS.window_bytes or array.slab_shape == array.tile:
        return array
    return _ReassembledArray(_TileMajorArray(array))


class _TileLayout:
    """The positions of tiles that are stored consecutively, with those at the edges clipped to `shape`.

    The grid of tiles is traversed along `axes`, from the slowest to the fastest. Each tile is row-major.
    """

    def __init__(self, shape: Shape, tile: Shape, axes: Sequence[int]) -> None:
        self.shape = shape
        self.tile = tile
        self._axes = axes

    def locate_index(self, index: Shape) -> tuple[int, Shape, Shape]:
        """Return the start position, corner and shape of the tile that contains the array's `index`."""
        corner = tuple(start - start % step for start, step in zip(index, self.tile, strict=True))
        axes = zip(corner, self.tile, self.shape, strict=True)
        shape = tuple(min(step, size - start) for start, step, size in axes)
        position, size = 0, math.prod(self.shape)
        for axis in self._axes:
            stride = size // self.shape[axis]
            position, size = position + corner[axis] * stride, shape[axis] * stride
        return position, corner, shape

    def locate_position(self, position: int) -> tuple[int, Shape, Shape]:
        """Like `locate_index`, for a `position` in tile-major order."""
        index, size = [0] * len(self.shape), math.prod(self.shape)
        for axis in self._axes:
            step, stride = self.tile[axis], size // self.shape[axis]
            tile_index, position = divmod(position, step * stride)
            index[axis] = tile_index * step
            size = min(step, self.shape[axis] - index[axis]) * stride
        return self.locate_index(tuple(index))


class _TileMajorArray(WindowedArray):
    """The first pass: `source` as a sequence of large tiles, each of which is decoded once."""

    source_access = Access.RANDOM

    def __init__(self, source: TiledArray) -> None:
        super().__init__(source.dtype, source.shape)
        self._read_box = source.read_box
        self.sources = source.sources
        tile = boxes.expand_box(source.tile, source.shape, LIMITS.window_bytes // 2 // source.dtype.itemsize)
        self.layout = _TileLayout(source.shape, tile, source.stored_axes)
        self.own_working_bytes = 3 * math.prod(tile) * self.dtype.itemsize

    def get_window_range(self, position: int) -> tuple[int, int]:
        start, _, shape = self.layout.locate_position(position)
        return start, start + math.prod(shape)

    def read_window(self, start: int, out: Block) -> None:
        _, corner, shape = self.layout.locate_position(start)
        self._read_box(corner, out.reshape(shape))


class _ReassembledArray(TiledArray):
    """The second pass: a row-major range is one contiguous read from each tile that it intersects."""

    def __init__(self, tiles: _TileMajorArray) -> None:
        self._layout, shape, tile = tiles.layout, tiles.shape, tiles.layout.tile
        tiles_per_slab = math.prod(boxes.get_slab_shape(tile, shape)) // math.prod(tile)
        window_bytes = max(8 * tiles_per_slab * LIMITS.min_read_bytes, LIMITS.block_bytes)
        super().__init__(tiles.dtype, shape, (1,) * len(shape), min(window_bytes, LIMITS.window_bytes))
        self.own_working_bytes *= 2
        self.sources = (tiles,)

    def read_box(self, corner: Shape, out: Block) -> None:
        for index, shape in boxes.iter_tiles(corner, out.shape, self._layout.tile):
            start, tile_corner, tile_shape = self._layout.locate_index(index)
            start += boxes.ravel_index(map(sub, index, tile_corner, strict=True), tile_shape)
            with PooledBuffer(math.prod(shape), out.dtype) as buffer:
                self.sources[0].read_into(start, buffer)
                out[boxes.create_slices(index, shape, corner)] = buffer.reshape(shape)

"""Arithmetic on boxes: rectangular regions of an array, each given by a corner index and a shape."""

import math
from collections.abc import Iterable, Iterator
from itertools import product

from arrayctl.model.arrays import Shape
from arrayctl.model.buffers import Block


def expand_box(box: Shape, shape: Shape, max_size: int, axes: Iterable[int] | None = None) -> Shape:
    """Return the largest multiple of `box` within `shape` that has at most `max_size` elements.

    It grows along each of `axes` in turn, by default from the last to the first.
    """
    sizes = list(box)
    for axis in reversed(range(len(shape))) if axes is None else axes:
        sizes[axis] = min(shape[axis], sizes[axis] * max(1, max_size // math.prod(sizes)))
        if sizes[axis] < shape[axis]:
            break
    return tuple(sizes)


def get_slab_shape(tile: Shape, shape: Shape) -> Shape:
    """Return the smallest box of complete tiles that is contiguous in a row-major array of `shape`."""
    axis = next((axis for axis, size in enumerate(tile) if size > 1), len(tile) - 1)
    return tile[: axis + 1] + shape[axis + 1 :]


def iter_tiles(corner: Shape, shape: Shape, tile: Shape) -> Iterator[tuple[Shape, Shape]]:
    """Yield the corner and shape of each intersection of a box with a grid of `tile`, in row-major order."""
    intervals = [
        [(max(edge, start), min(edge + step, start + size) - max(edge, start)) for edge in edges]
        for start, size, step in zip(corner, shape, tile, strict=True)
        for edges in [range(start - start % step, start + size, step)]
    ]
    for box in product(*intervals):
        yield tuple(start for start, _ in box), tuple(size for _, size in box)


def create_slices(corner: Shape, shape: Shape, origin: Shape | None = None) -> tuple[slice, ...]:
    """Return the index of a box in a buffer whose first element has the index `origin`."""
    axes = zip(corner, shape, origin or (0,) * len(shape), strict=True)
    return tuple(slice(start - base, start - base + size) for start, size, base in axes)


# numpy's functions of these names are several times slower for a single index, and reject scalar shapes.
def unravel_index(position: int, shape: Shape) -> Shape:
    index = []
    for size in reversed(shape):
        position, coordinate = divmod(position, size)
        index.append(coordinate)
    return tuple(reversed(index))


def ravel_index(index: Iterable[int], shape: Shape) -> int:
    position = 0
    for coordinate, size in zip(index, shape, strict=True):
        position = position * size + coordinate
    return position


def compute_row_major_strides(shape: Shape) -> Shape:
    """Return the strides in elements. As in torch, an empty axis counts as size 1."""
    return tuple(math.prod(max(1, size) for size in shape[axis + 1 :]) for axis in range(len(shape)))


def copy_transposed(out: Block, source: Block) -> None:
    """Do `out[...] = source` for different memory orders, in boxes that use complete cache lines."""
    if out.size <= 1 << 14:
        out[...] = source
        return
    unit_box = (1,) * out.ndim
    source_axes = sorted(range(out.ndim), key=lambda axis: abs(source.strides[axis]))
    source_box, out_box = (expand_box(unit_box, out.shape, 256, axes) for axes in (source_axes, None))
    box = expand_box(tuple(map(max, source_box, out_box, strict=True)), out.shape, 1 << 16, source_axes)
    for corner, shape in iter_tiles((0,) * out.ndim, out.shape, box):
        region = create_slices(corner, shape)
        if shape[-1] <= 4:
            # numpy's inner loop runs along the last axis, and is fast only if it is long.
            for column in range(shape[-1]):
                out[region][..., column] = source[region][..., column]
        else:
            out[region] = source[region]

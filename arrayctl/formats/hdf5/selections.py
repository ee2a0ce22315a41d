"""HDF5 dataspace selections, as strided regions of row-major positions."""

import math
from typing import Any, NamedTuple

import numpy as np
from h5py import h5s

from arrayctl.formats.hdf5.files import UnreadableDatasetError
from arrayctl.model import boxes
from arrayctl.model.arrays import Shape
from arrayctl.model.strided import compute_span

_MAX_IRREGULAR_RUNS = 1 << 18


class Region(NamedTuple):
    """The positions `offset + dot(index, strides)`, which ascend in the row-major order of `index`."""

    offset: int
    shape: Shape
    strides: Shape

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def stop(self) -> int:
        return self.offset + compute_span(self.shape, self.strides)

    def count_before(self, position: int) -> int:
        """Return the number of this region's positions that are less than `position`."""
        element_count, distance = 0, max(0, position - self.offset)
        for axis, (size, stride) in enumerate(zip(self.shape, self.strides, strict=True)):
            index = min(distance // stride, size)
            element_count += index * math.prod(self.shape[axis + 1 :])
            if index == size:
                return element_count
            distance -= index * stride
        return element_count + (distance > 0)


class AxisRange(NamedTuple):
    """`block_count` blocks of `block_size` coordinates. Either may be `h5s.UNLIMITED`."""

    start: int
    stride: int
    block_count: int
    block_size: int

    @property
    def stop(self) -> int:
        return self.start + (self.block_count - 1) * self.stride + self.block_size

    def count_before(self, coordinate: int) -> int:
        """For an unlimited range, return the number of coordinates that are less than `coordinate`."""
        distance = max(0, coordinate - self.start)
        if self.block_size == h5s.UNLIMITED:
            return distance
        return distance // self.stride * self.block_size + min(distance % self.stride, self.block_size)

    def take_first(self, coordinate_count: int) -> list[AxisRange]:
        """Return the first `coordinate_count` coordinates of an unlimited range, as non-empty ranges."""
        if self.block_size in (h5s.UNLIMITED, self.stride):
            return [AxisRange(self.start, 1, 1, coordinate_count)] if coordinate_count else []
        block_count, remainder = divmod(coordinate_count, self.block_size)
        partial_block = AxisRange(self.start + block_count * self.stride, 1, 1, remainder)
        ranges = [self._replace(block_count=block_count), partial_block]
        return [item for item in ranges if item.block_count and item.block_size]


type Hyperslab = tuple[AxisRange, ...]
# A union of disjoint hyperslabs, or None for all elements.
type Selection = list[Hyperslab] | None


def read_selection(space: Any) -> Selection:
    if (selection_type := space.get_select_type()) != h5s.SEL_HYPERSLABS:
        return None if selection_type == h5s.SEL_ALL else []
    if space.is_regular_hyperslab():
        return [tuple(map(AxisRange, *space.get_regular_hyperslab(), strict=True))]
    return [
        tuple(AxisRange(start, 1, 1, last + 1 - start) for start, last in zip(*block, strict=True))
        for block in space.get_select_hyper_blocklist().tolist()
    ]


def find_unlimited_axis(selection: Selection) -> int | None:
    ranges = selection[0] if selection else ()
    return next((axis for axis, axis_range in enumerate(ranges) if h5s.UNLIMITED in axis_range[2:]), None)


def replace_axis(hyperslab: Hyperslab, axis: int, ranges: list[AxisRange]) -> list[Hyperslab]:
    return [(*hyperslab[:axis], axis_range, *hyperslab[axis + 1 :]) for axis_range in ranges]


def is_within(selection: Selection, shape: Shape) -> bool:
    return all(
        len(hyperslab) == len(shape)
        and all(item.stop <= size for item, size in zip(hyperslab, shape, strict=True))
        for hyperslab in selection or ()
    )


def create_regions(selection: Selection, shape: Shape) -> list[Region]:
    """Return regions whose concatenation is `selection` of an array of `shape`, in row-major order."""
    if selection is None:
        return [Region(0, (math.prod(shape),), (1,))]
    regions = [_create_region(hyperslab, shape) for hyperslab in selection]
    if len(regions) <= 1:
        return regions
    # The rows of different hyperslabs may alternate.
    if sum(region.size // region.shape[-1] for region in regions) > _MAX_IRREGULAR_RUNS:
        raise UnreadableDatasetError(
            f"it maps an irregular selection of more than {_MAX_IRREGULAR_RUNS:,} runs of elements"
        )
    return sorted(
        Region(region.offset + int(math.sumprod(index, region.strides[:-1])), region.shape[-1:], (1,))
        for region in regions
        for index in np.ndindex(region.shape[:-1])
    )


def _create_region(hyperslab: Hyperslab, shape: Shape) -> Region:
    """Return a region with the fewest axes, of which the last has the stride 1."""
    offset, sizes, strides = 0, [1], [1]
    for item, step in zip(hyperslab[::-1], boxes.compute_row_major_strides(shape)[::-1], strict=True):
        offset += item.start * step
        for size, stride in ((item.block_size, step), (item.block_count, item.stride * step)):
            if stride == sizes[0] * strides[0]:
                sizes[0] *= size
            elif size != 1:
                sizes.insert(0, size)
                strides.insert(0, stride)
    return Region(offset, tuple(sizes), tuple(strides))

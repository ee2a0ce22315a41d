"""Assembles the elements of a virtual dataset from the arrays of its sources."""

import math
from collections.abc import Iterable
from itertools import pairwise

import numpy as np

from arrayctl.formats.hdf5.files import H5File
from arrayctl.formats.hdf5.hyperslab import DatasetHandle, MemoryType
from arrayctl.formats.hdf5.mappings import Mapping
from arrayctl.formats.hdf5.selections import Region
from arrayctl.model import boxes
from arrayctl.model.access import Access
from arrayctl.model.arrays import Array, Shape
from arrayctl.model.buffers import Block, PooledBuffer
from arrayctl.model.dtypes import INT64, DType
from arrayctl.model.strided import create_strided_view
from arrayctl.model.views import ConcatenatedArray, ReinterpretedArray, SlicedArray


def create_virtual_array(
    dtype: DType, shape: Shape, mappings: Iterable[Mapping[Array]], fill_value: Block
) -> Array:
    """`fill_value` is one element, for the positions that are not mapped."""
    parts: list[tuple[Region, Array]] = []
    for source, source_regions, virtual_regions in mappings:
        views = [create_strided_view(source, *region) for region in source_regions]
        views = [ReinterpretedArray(view, dtype, (view.size,)) for view in views]
        start, values = 0, views[0] if len(views) == 1 else ConcatenatedArray(views) if views else source
        for region in virtual_regions:
            if region.size:
                parts.append((region, SlicedArray(values, start, (region.size,))))
            start += region.size

    sorted_parts = sorted(parts, key=lambda part: part[0].offset)
    regions = [region for region, _ in sorted_parts]
    if any(len(region.shape) > 1 for region in regions) or any(
        previous.stop > region.offset for previous, region in pairwise(regions)
    ):
        return _ScatteredArray(dtype, shape, parts, fill_value)
    # Sources that follow each other are read in their own windows, with no pass through scratch.
    arrays: list[Array] = []
    position = 0
    for region, values in sorted_parts:
        arrays += [_ScatteredArray(dtype, (region.offset - position,), [], fill_value), values]
        position = region.stop
    arrays.append(_ScatteredArray(dtype, (math.prod(shape) - position,), [], fill_value))
    return ReinterpretedArray(ConcatenatedArray([array for array in arrays if array.size]), dtype, shape)


class _ScatteredArray(Array):
    """`fill_value`, overwritten by each of `parts` in turn: a region, and a flat array of its elements."""

    source_access = Access.RANDOM

    def __init__(
        self, dtype: DType, shape: Shape, parts: list[tuple[Region, Array]], fill_value: Block
    ) -> None:
        super().__init__(dtype, shape)
        self.sources = tuple(values for _, values in parts)
        self._regions = [region for region, _ in parts]
        self._bounds = np.array([(region.offset, region.stop) for region in self._regions]).reshape(-1, 2)
        self._fill_value = fill_value

    def read_into(self, start: int, out: Block) -> None:
        out[:] = self._fill_value
        stop = start + len(out)
        for index in np.flatnonzero((self._bounds[:, 0] < stop) & (self._bounds[:, 1] > start)):
            region = self._regions[index]
            ordinal, stop_ordinal = region.count_before(start), region.count_before(stop)
            if ordinal < stop_ordinal:
                with PooledBuffer(stop_ordinal - ordinal, out.dtype) as values:
                    self.sources[index].read_into(ordinal, values)
                    _scatter_values(values, region._replace(offset=region.offset - start), ordinal, out)


def _scatter_values(values: Block, region: Region, ordinal: int, out: Block) -> None:
    """Store `values` in `out`, at the positions of `region` from its `ordinal`-th on."""
    rank, byte_strides = len(region.shape), [stride * out.itemsize for stride in region.strides]
    while len(values):
        corner = boxes.unravel_index(ordinal, region.shape)
        remaining_shape = tuple(size - index for size, index in zip(region.shape, corner, strict=True))
        first_axis = max((axis for axis, index in enumerate(corner) if index), default=0)
        shape = boxes.expand_box((1,) * rank, remaining_shape, len(values), reversed(range(first_axis, rank)))
        offset, size = region.offset + int(math.sumprod(corner, region.strides)), math.prod(shape)
        np.ndarray(shape, out.dtype, out, offset * out.itemsize, byte_strides)[...] = values[:size].reshape(
            shape
        )
        ordinal, values = ordinal + size, values[size:]


class _CountingArray(Array):
    """Consecutive integers from `first_value`."""

    def __init__(self, shape: Shape, first_value: int) -> None:
        super().__init__(INT64, shape)
        self._first_value = first_value

    def read_into(self, start: int, out: Block) -> None:
        out[:] = np.arange(len(out)) + (self._first_value + start)


class VirtualHeapHandle(DatasetHandle):
    """Reads a virtual dataset of variable-length elements, which no `Array` can contain.

    Each source element and fill value has a number, and `numbers` is the virtual dataset of those.
    """

    numbers: Array

    def __init__(self, file: H5File, path: bytes, label: str) -> None:
        super().__init__(file, path, label, ())
        self._sources: list[DatasetHandle | Block] = []
        self._first_numbers = [0]

    def add_source(self, source: DatasetHandle | Block, shape: Shape) -> Array:
        """Return the numbers of the elements of `source`, which is a dataset or one fill value."""
        numbers = _CountingArray(shape, self._first_numbers[-1])
        self._sources.append(source)
        self._first_numbers.append(self._first_numbers[-1] + numbers.size)
        return numbers

    def read(
        self, corner: Shape, shape: Shape, out: Block, memory_type: MemoryType, out_corner: Shape = ()
    ) -> None:
        """The box must be contiguous in row-major order, and fill `out`."""
        start = boxes.ravel_index(corner, self.numbers.shape)
        numbers = self.numbers.read(start, start + math.prod(shape))
        elements = out.reshape(len(numbers), *out.shape[len(shape) :])
        source_indexes = np.searchsorted(self._first_numbers, numbers, "right") - 1
        for index in np.unique(source_indexes):
            is_selected, source = source_indexes == index, self._sources[index]
            values = np.empty_like(elements[is_selected])
            if isinstance(source, DatasetHandle):
                source.read_elements(numbers[is_selected] - self._first_numbers[index], values, memory_type)
            else:
                values[...] = source
            elements[is_selected] = values

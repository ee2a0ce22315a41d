"""The mappings of a virtual dataset: which elements of which source datasets it contains.

HDF5 keeps every source open, and substitutes fill values for any that it cannot open, for any reason. So
sources are opened and validated here, and HDF5 neither reads a virtual dataset nor computes its shape.
"""

import math
from collections.abc import Callable, Iterator
from itertools import count
from typing import Any, NamedTuple, Protocol

from h5py import h5d

from arrayctl.formats.hdf5 import selections
from arrayctl.formats.hdf5.files import H5File, ObjectLocation, UnreadableDatasetError
from arrayctl.formats.hdf5.links import DanglingLinkError, LinkFollower
from arrayctl.formats.hdf5.resolver import FileResolver, MissingFileError
from arrayctl.formats.hdf5.selections import Region, Selection
from arrayctl.messages import escape_control_characters
from arrayctl.model.arrays import Shape


class _Shaped(Protocol):
    shape: Shape


class Mapping[T](NamedTuple):
    """The n-th element of `source_regions` in `source` is the n-th element of `virtual_regions`."""

    source: T
    source_regions: list[Region]
    virtual_regions: list[Region]


def read_mappings[T: _Shaped](
    resolver: FileResolver, owner: H5File, properties: Any, open_source: Callable[[ObjectLocation], T]
) -> tuple[Shape, list[Mapping[T]]]:
    """Return the shape and mappings of a virtual dataset that has at least one mapping.

    The result of `open_source` must not keep the source's file open.
    """
    sizes = list(properties.get_virtual_vspace(0).shape)
    unlimited_axes: set[int] = set()
    parts: list[tuple[str, T, Selection, Selection]] = []
    for index in range(properties.get_virtual_count()):
        if (virtual := selections.read_selection(properties.get_virtual_vspace(index))) == []:
            continue
        selected = selections.read_selection(properties.get_virtual_srcspace(index))
        axis, source_axis = map(selections.find_unlimited_axis, (virtual, selected))
        patterns = properties.get_virtual_filename(index), properties.get_virtual_dsetname(index)
        is_numbered = axis is not None and source_axis is None
        for number, (name, location) in enumerate(_iter_sources(resolver, owner, patterns, is_numbered)):
            try:
                source = open_source(location)
            except UnreadableDatasetError as error:
                raise UnreadableDatasetError(f"in its virtual source {name}, {error}") from error
            if axis is None:
                parts.append((name, source, selected, virtual))
            else:
                unlimited_axes.add(axis)
                parts.append((name, source, *_limit_selections(selected, virtual, source.shape, number)))
    for axis in unlimited_axes:
        stops = (hyperslab[axis].stop for *_, virtual in parts for hyperslab in virtual or ())
        sizes[axis] = max(stops, default=0)
    return tuple(sizes), [_create_mapping(*part, tuple(sizes)) for part in parts]


def _iter_sources(
    resolver: FileResolver, owner: H5File, patterns: tuple[str, str], is_numbered: bool
) -> Iterator[tuple[str, ObjectLocation]]:
    """Yield the name and dataset of a source; if it `is_numbered`, for consecutive values of %b from 0."""
    for number in count() if is_numbered else [0]:
        file_name, path = (
            "%".join(part.replace("%b", str(number)) for part in pattern.split("%%")) for pattern in patterns
        )
        name = escape_control_characters(f"{file_name}:{path}")
        try:
            file = (
                owner if file_name == "." else resolver.open_linked_file(owner, file_name, "HDF5_VDS_PREFIX")
            )
            location = LinkFollower(resolver).resolve_path(file.open_root(), path.encode())
            if not isinstance(location.id, h5d.DatasetID):
                raise DanglingLinkError
        except (MissingFileError, DanglingLinkError) as error:
            if number:
                return
            if isinstance(error, MissingFileError):
                raise
            raise UnreadableDatasetError(f"its virtual source, {name}, is missing from that file") from None
        yield name, location


def _limit_selections(
    selected: Selection, virtual: Selection, source_shape: Shape, number: int
) -> tuple[Selection, Selection]:
    """Limit the unlimited `virtual` to what its source contains, or to the block `number` if it has many."""
    axis, source_axis = map(selections.find_unlimited_axis, (virtual, selected))
    assert virtual and axis is not None
    axis_range = virtual[0][axis]
    if not selected or source_axis is None or source_axis >= len(source_shape):
        ranges = [axis_range._replace(start=axis_range.start + number * axis_range.stride, block_count=1)]
    else:
        source_range = selected[0][source_axis]
        coordinate_count = source_range.count_before(source_shape[source_axis])
        selected = selections.replace_axis(
            selected[0], source_axis, source_range.take_first(coordinate_count)
        )
        ranges = axis_range.take_first(coordinate_count)
    return selected, selections.replace_axis(virtual[0], axis, ranges)


def _create_mapping[T: _Shaped](
    name: str, source: T, selected: Selection, virtual: Selection, shape: Shape
) -> Mapping[T]:
    if not selections.is_within(virtual, shape):
        raise UnreadableDatasetError(f"it maps its virtual source, {name}, outside its own shape {shape}")
    virtual_regions = selections.create_regions(virtual, shape)
    element_count = sum(region.size for region in virtual_regions)
    if selections.is_within(selected, source.shape):
        source_regions = selections.create_regions(selected, source.shape)
        extra_count = sum(region.size for region in source_regions) - element_count
        # A source that is mapped completely may have had rows appended since.
        has_extra_rows = (
            selected is None and extra_count > 0 and not extra_count % math.prod(source.shape[1:])
        )
        if not extra_count or has_extra_rows:
            return Mapping(source, source_regions, virtual_regions)
    raise UnreadableDatasetError(
        f"its virtual source, {name}, has the shape {source.shape}, "
        "which is smaller than the selection that is mapped, or does not match it"
    )

"""Finds the dimension scales of datasets, and tells netCDF variables from other datasets."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import h5py
from h5py import h5a, h5d, h5g, h5l, h5o, h5r

from arrayctl.formats.cf import PACKING_NAMES, get_numbers
from arrayctl.formats.hdf5.attributes import READ_ERRORS, ObjectAttributes
from arrayctl.formats.hdf5.files import H5File, ObjectLocation
from arrayctl.formats.hdf5.links import decode_name
from arrayctl.formats.hdf5.storage import Dimension
from arrayctl.formats.hdf5.types import get_max_shape, get_shape

# The NAME of a scale that defines a netCDF dimension without a coordinate variable.
PLACEHOLDER_NAME = "This is a netCDF dimension but not a netCDF variable."
# netCDF prefixes it to a variable that has the name of a dimension, but is not its coordinate.
NON_COORDINATE_PREFIX = "_nc4_non_coord_"
DIMENSION_ID, DIMENSION_IDS = "_Netcdf4Dimid", "_Netcdf4Coordinates"
_NETCDF_GROUP_ATTRIBUTES = (b"_NCProperties", b"_nc3_strict", b"Conventions")


def is_scale(attributes: ObjectAttributes) -> bool:
    return attributes.get_text("CLASS") == "DIMENSION_SCALE"


def is_placeholder(attributes: ObjectAttributes) -> bool:
    return attributes.get_text("NAME").startswith(PLACEHOLDER_NAME)


class DimensionIndex:
    """The dimensions of one input. Results do not depend on which of its datasets are listed."""

    def __init__(self) -> None:
        self._netcdf_groups: dict[tuple[H5File, bytes], bool] = {}
        self._scales_by_group: dict[tuple[H5File, bytes], list[tuple[Dimension, bool]]] = {}
        self._scales_by_hash: dict[tuple[H5File, int], Dimension] = {}

    def is_netcdf(self, location: ObjectLocation, attributes: ObjectAttributes) -> bool:
        if DIMENSION_ID in attributes or DIMENSION_IDS in attributes:
            return True
        if self._has_netcdf_attributes(location.file, location.path.rpartition(b"/")[0]):
            return True
        # Listing a group's scales opens all of its datasets, so it is done only where the result matters.
        if attributes.names.isdisjoint(("DIMENSION_LIST", "REFERENCE_LIST", *PACKING_NAMES)):
            return False
        return any(is_marked for _, is_marked in self._iter_visible_scales(location))

    def get_own_dimension(self, location: ObjectLocation, is_netcdf: bool) -> Dimension:
        """Return the dimension that the scale at `location` defines."""
        return self._find_dimension(location, location.id, is_netcdf)

    def get_dimensions(
        self, location: ObjectLocation, attributes: ObjectAttributes, is_netcdf: bool
    ) -> tuple[tuple[Dimension, ...], ...]:
        """Return the scales of each axis, or () if the dataset has none."""
        ndim = len(get_shape(location.id) or ())
        if ndim and is_scale(attributes):
            # A scale cannot have scales, so netCDF lists the other dimensions of a coordinate by their ids.
            inner_ids = get_numbers(attributes, DIMENSION_IDS)[1:].tolist()
            inner_ids = inner_ids if len(inner_ids) == ndim - 1 else [None] * (ndim - 1)
            scales = self._iter_visible_scales(location) if is_netcdf and inner_ids else ()
            by_id = {scale.netcdf_id: (scale,) for scale, is_marked in scales if is_marked}
            return (self.get_own_dimension(location, is_netcdf),), *(by_id.get(i, ()) for i in inner_ids)
        with suppress(*READ_ERRORS):
            if (references := attributes.get("DIMENSION_LIST")) is not None and len(references) == ndim:
                return tuple(
                    tuple(
                        self._find_dimension(location, scale_id, is_netcdf)
                        for scale_id in _open_datasets(axis_references, location.id)
                    )
                    for axis_references in references
                )
        return ()

    def _find_dimension(self, user: ObjectLocation, scale_id: Any, is_netcdf: bool) -> Dimension:
        if (dimension := self._scales_by_hash.get((user.file, hash(scale_id)))) is None:
            dimension = self._describe_scale(user.file, scale_id, "")
        if not is_netcdf:
            return dimension._replace(size=(get_shape(scale_id) or (0,))[0], netcdf_id=None)
        visible = (scale for scale, _ in self._iter_visible_scales(user))
        return next((scale for scale in visible if scale.identity == dimension.identity), dimension)

    def _describe_scale(self, file: H5File, scale_id: Any, name: str) -> Dimension:
        if known := self._scales_by_hash.get((file, hash(scale_id))):
            return known._replace(name=name or known.name)
        attributes = ObjectAttributes(scale_id)
        size = (get_shape(scale_id) or (0,))[0]
        is_unlimited = None in get_max_shape(scale_id)[:1]
        if is_unlimited and (users := attributes.get("REFERENCE_LIST")) is not None:
            # The size of an unlimited dimension is that of its longest variable.
            sizes = [0 if is_placeholder(attributes) else size]
            for reference, axis in users.tolist():
                for user_id in _open_datasets([reference], scale_id):
                    sizes += (get_shape(user_id) or ())[axis : axis + 1]
            size = max(sizes)
        address = h5o.get_info(scale_id).addr
        netcdf_id = int(next(iter(get_numbers(attributes, DIMENSION_ID)), 0))
        dimension = Dimension((file.source.path, address), f"dim_{address}", size, is_unlimited, netcdf_id)
        self._scales_by_hash[file, hash(scale_id)] = dimension
        return dimension._replace(name=name or dimension.name)

    def _has_netcdf_attributes(self, file: H5File, path: bytes) -> bool:
        if (file, path) not in self._netcdf_groups:
            group_id = h5g.open(file.h5.id, path or b"/")
            self._netcdf_groups[file, path] = any(
                h5a.exists(group_id, name) for name in _NETCDF_GROUP_ATTRIBUTES
            ) or (bool(path) and self._has_netcdf_attributes(file, path.rpartition(b"/")[0]))
        return self._netcdf_groups[file, path]

    def _iter_visible_scales(self, user: ObjectLocation) -> Iterator[tuple[Dimension, bool]]:
        """Yield each scale in the groups above `user`, and whether it is marked as a netCDF dimension."""
        file, path = user.file, user.path
        for parent_count in range(path.count(b"/")):
            path = path.rpartition(b"/")[0]
            if (file, path) not in self._scales_by_group:
                self._scales_by_group[file, path] = list(self._iter_group_scales(file, path))
            for dimension, is_marked in self._scales_by_group[file, path]:
                yield dimension._replace(parent_count=parent_count), is_marked

    def _iter_group_scales(self, file: H5File, path: bytes) -> Iterator[tuple[Dimension, bool]]:
        group_id = h5g.open(file.h5.id, path or b"/")
        for link, link_type, _ in list_links(group_id):
            with suppress(*READ_ERRORS):
                if link_type == h5l.TYPE_HARD and h5a.exists(group_id, b"CLASS", obj_name=link):
                    object_id = h5o.open(group_id, link)
                    attributes = ObjectAttributes(object_id)
                    if isinstance(object_id, h5d.DatasetID) and is_scale(attributes):
                        is_marked = DIMENSION_ID in attributes or is_placeholder(attributes)
                        yield self._describe_scale(file, object_id, decode_name(link)), is_marked


def list_links(group_id: Any, index_type: int = h5py.h5.INDEX_NAME) -> list[tuple[bytes, int, int]]:
    """Return the name and type of each link, and for a hard link the address of its object."""
    links: list[tuple[bytes, int, int]] = []
    group_id.links.iterate(
        lambda link, info: links.append((link, info.type, info.u)), info=True, idx_type=index_type
    )
    return links


def _open_datasets(references: Any, object_id: Any) -> Iterator[Any]:
    """Yield the datasets that `references` point to. Deleting one leaves dangling references behind."""
    for reference in references:
        with suppress(*READ_ERRORS):
            if isinstance(target_id := h5r.dereference(reference, object_id), h5d.DatasetID):
                yield target_id

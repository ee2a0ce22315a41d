"""Reads the attributes of listed objects, and how they are stored, once an output needs them."""

from typing import Any, NamedTuple

import h5py
from h5py import h5d, h5l, h5o, h5p, h5t

from arrayctl.formats.base import ReadContext
from arrayctl.formats.hdf5.attributes import NO_VALUE, READ_ERRORS, read_attributes, tracks_attribute_order
from arrayctl.formats.hdf5.dimensions import DIMENSION_ID, DIMENSION_IDS, list_links
from arrayctl.formats.hdf5.files import H5File
from arrayctl.formats.hdf5.links import decode_name
from arrayctl.formats.hdf5.netcdf import Decoding
from arrayctl.formats.hdf5.storage import StoredAttribute, StoredDataset, StoredGroup
from arrayctl.formats.hdf5.types import get_max_shape, get_shape, read_fill_value
from arrayctl.messages import format_names
from arrayctl.model.dataset import STORAGE_ATTRIBUTE, Attributes, join_keys

# The writer creates them from the dimensions.
_DIMENSION_NAMES = frozenset(("DIMENSION_LIST", "REFERENCE_LIST", DIMENSION_ID, DIMENSION_IDS))


class ListedObject(NamedTuple):
    file: H5File
    path: bytes
    decoding: Decoding = Decoding()
    # What the listing has determined about a dataset. None for a group.
    stored: StoredDataset | None = None


def read_metadata(objects: dict[str, ListedObject], context: ReadContext) -> Attributes:
    """Return the attributes of `objects` by key, with a STORAGE_ATTRIBUTE for all but ordinary datasets."""
    all_attributes: Attributes = {}
    skipped_names = []
    for key, (file, path, decoding, stored) in objects.items():
        object_id = h5o.open(file.h5.id, path or b"/")
        properties = object_id.get_create_plist()
        is_ordered = tracks_attribute_order(properties)
        attributes: dict[str, StoredAttribute] = {}
        values: dict[str, Any] = {}
        for name, attribute in read_attributes(object_id, is_ordered).items():
            if (
                name in decoding.consumed_names
                or name in _DIMENSION_NAMES
                or (stored and stored.is_placeholder)
            ):
                continue
            if attribute:
                attributes[name] = attribute
                values |= {} if attribute.value is NO_VALUE else {name: attribute.value}
            else:
                skipped_names.append(join_keys(key, name))
        values |= decoding.replacements
        storage: StoredGroup | StoredDataset | None
        if stored:
            stored = stored._replace(attributes=attributes, tracks_attribute_order=is_ordered)
            storage = _describe_dataset(object_id, properties, stored)
        else:
            storage = _describe_group(object_id, properties, key, objects)._replace(attributes=attributes)
        if storage or values:
            all_attributes[key] = values | ({STORAGE_ATTRIBUTE: storage} if storage else {})
    if skipped_names:
        context.add_note(
            f"{context.label}: skipped reference or unreadable attributes: {format_names(skipped_names)}"
        )
    return all_attributes


def _describe_group(
    group_id: Any, properties: Any, key: str, objects: dict[str, ListedObject]
) -> StoredGroup:
    is_ordered = properties.get_link_creation_order() & h5p.CRT_ORDER_TRACKED
    links = list_links(group_id, h5py.h5.INDEX_CRT_ORDER if is_ordered else h5py.h5.INDEX_NAME)
    named_datatypes = {}
    for link, link_type, _ in links:
        if link_type == h5l.TYPE_HARD and join_keys(key, decode_name(link)) not in objects:
            try:
                if isinstance(object_id := h5o.open(group_id, link), h5t.TypeID):
                    named_datatypes[decode_name(link)] = object_id.copy().encode()
            except READ_ERRORS:
                # The listing reports this link.
                continue
    link_order = [decode_name(link) for link, _, _ in links] if is_ordered else None
    return StoredGroup({}, tracks_attribute_order(properties), link_order, named_datatypes)


def _describe_dataset(dataset_id: Any, properties: Any, stored: StoredDataset) -> StoredDataset | None:
    """Complete `stored`. Return None if the array and its attributes' values say everything."""
    if stored.datatype is None:
        return stored
    datatype = dataset_id.get_type()
    stored = stored._replace(shape=stored.shape or get_shape(dataset_id))
    has_fill = properties.fill_value_defined() == h5d.FILL_VALUE_USER_DEFINED
    is_number = datatype.get_class() in (h5t.INTEGER, h5t.FLOAT) and stored.shape is not None
    if is_number and not (has_fill or stored.attributes or stored.is_masked or stored.dimensions):
        return None
    stored = stored._replace(
        datatype=datatype.copy().encode(),
        has_enum=datatype.detect_class(h5t.ENUM),
        fill_value=read_fill_value(dataset_id),
    )
    # HDF5's table and array classes find rows by chunk, and netCDF defines a dimension as unlimited so.
    has_class = "CLASS" in stored.attributes and not stored.own_dimension
    is_netcdf = any(scale.netcdf_id is not None for scales in stored.dimensions for scale in scales)
    if (has_class or is_netcdf) and None in (max_shape := get_max_shape(dataset_id)):
        stored = stored._replace(
            max_shape=max_shape, chunk_shape=properties.get_chunk() if has_class else None
        )
    return stored

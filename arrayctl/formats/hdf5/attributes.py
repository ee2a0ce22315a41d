"""Reads attributes as values, and copies them with their exact datatypes."""

from collections.abc import Iterator, Mapping
from typing import Any

import h5py
import numpy as np
from h5py import h5a, h5p, h5s, h5t

from arrayctl.errors import ArrayctlError
from arrayctl.formats.cf import get_text
from arrayctl.formats.hdf5.links import decode_name
from arrayctl.formats.hdf5.storage import StoredAttribute

READ_ERRORS = (OSError, KeyError, RuntimeError, TypeError, ValueError)
# The value of an attribute for whose datatype h5py has no conversion.
NO_VALUE = ...


class ObjectAttributes(Mapping[str, Any]):
    """The attributes of one object, read on demand. The value of an empty or unreadable one is None."""

    def __init__(self, object_id: Any) -> None:
        self._id = object_id
        self.names: set[str] = set()
        if h5a.get_num_attrs(object_id):
            h5a.iterate(object_id, lambda name: self.names.add(decode_name(name)))

    def __getitem__(self, name: str) -> Any:
        if name not in self.names:
            raise KeyError(name)
        value = _read_value(self._id, name.encode())
        return None if value is NO_VALUE or isinstance(value, h5py.Empty) else value

    def __contains__(self, name: object) -> bool:
        return name in self.names

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def __len__(self) -> int:
        return len(self.names)

    def get_text(self, name: str) -> str:
        return get_text(self, name)


def tracks_attribute_order(properties: Any) -> bool:
    return bool(properties.get_attr_creation_order() & h5p.CRT_ORDER_TRACKED)


def read_attributes(object_id: Any, is_ordered: bool) -> dict[str, StoredAttribute | None]:
    """Return the attributes, in creation order if `is_ordered`. A reference or a corrupt one is None."""
    names: list[bytes] = []
    if h5a.get_num_attrs(object_id):
        index_type = h5py.h5.INDEX_CRT_ORDER if is_ordered else h5py.h5.INDEX_NAME
        h5a.iterate(object_id, names.append, index_type=index_type)
    return {decode_name(name): _read_attribute(object_id, name) for name in names}


def write_attributes(object_id: Any, attributes: Mapping[str, Any], label: str) -> None:
    """Write each StoredAttribute as it was stored, and other values in the datatypes that h5py chooses."""
    for name, value in attributes.items():
        try:
            if isinstance(value, StoredAttribute):
                _write_stored_attribute(object_id, value)
            else:
                # h5py reads bytes that are not UTF-8 as surrogates, but cannot write those.
                has_escapes = isinstance(value, str) and any("\udc80" <= char <= "\udcff" for char in value)
                value = value.encode(errors="surrogateescape") if has_escapes else value
                h5py.AttributeManager(h5py.HLObject(object_id))[name] = value
        except READ_ERRORS as error:
            raise ArrayctlError(f"{label}: HDF5 cannot store the attribute {name!r} ({error})") from error


def _write_stored_attribute(object_id: Any, attribute: StoredAttribute) -> None:
    datatype, data = h5t.decode(attribute.datatype), attribute.data
    space = h5s.create(h5s.NULL) if attribute.shape is None else h5s.create_simple(attribute.shape)
    attribute_id = h5a.create(object_id, attribute.name, datatype, space)
    if data is not None and data.size:
        attribute_id.write(data, h5t.py_create(datatype.dtype) if data.dtype.hasobject else datatype)


def _read_attribute(object_id: Any, name: bytes) -> StoredAttribute | None:
    try:
        attribute_id = h5a.open(object_id, name)
        datatype, shape, data = attribute_id.get_type().copy(), attribute_id.shape, None
        if datatype.detect_class(h5t.REFERENCE):
            return None
        if shape is not None:
            is_variable = _has_variable_length(datatype)
            data = np.zeros(shape, datatype.dtype if is_variable else f"V{datatype.get_size()}")
            if data.size:
                attribute_id.read(data, h5t.py_create(datatype.dtype) if is_variable else datatype)
    except READ_ERRORS:
        return None
    return StoredAttribute(name, datatype.encode(), shape, data, _read_value(object_id, name))


def _read_value(object_id: Any, name: bytes) -> Any:
    try:
        return h5py.AttributeManager(h5py.HLObject(object_id))[name]
    except READ_ERRORS:
        return NO_VALUE


def _has_variable_length(datatype: Any) -> bool:
    type_class = datatype.get_class()
    if type_class == h5t.COMPOUND:
        return any(_has_variable_length(datatype.get_member_type(i)) for i in range(datatype.get_nmembers()))
    if type_class == h5t.ARRAY:
        return _has_variable_length(datatype.get_super())
    return bool(type_class == h5t.VLEN or (type_class == h5t.STRING and datatype.is_variable_str()))

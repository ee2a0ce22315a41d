"""Converts between HDF5's datatypes and numpy's dtypes, and reads the shape and fill value of a dataset."""

from functools import cache, lru_cache
from typing import Any

import h5py
import numpy as np
from h5py import h5d, h5t

from arrayctl.formats.elements import NumpyDType
from arrayctl.formats.flat import create_unsupported_dtype_error
from arrayctl.formats.hdf5.files import LOCK
from arrayctl.formats.hdf5.links import decode_name
from arrayctl.model.arrays import Shape
from arrayctl.model.dtypes import DType

_PADDINGS = {h5t.STR_NULLTERM: "terminator", h5t.STR_SPACEPAD: "spaces"}


@cache
def get_bfloat16_datatype(order: int = h5t.ORDER_LE) -> Any:
    datatype = h5t.IEEE_F32LE.copy()
    datatype.set_fields(15, 7, 8, 0, 7)
    datatype.set_precision(16)
    datatype.set_size(2)
    datatype.set_order(order)
    return datatype


def get_stored_dtype(datatype: Any) -> NumpyDType | None:
    """Return the dtype of the stored bytes, or None if HDF5 must convert them."""
    return _convert_encoded_datatype(datatype.encode())


@lru_cache(maxsize=256)
def _convert_encoded_datatype(encoded: bytes) -> NumpyDType | None:
    with LOCK:
        return _convert_datatype(h5t.decode(encoded))


def _convert_datatype(datatype: Any) -> NumpyDType | None:
    type_class, size = datatype.get_class(), datatype.get_size()
    if type_class == h5t.COMPOUND:
        members = range(datatype.get_nmembers())
        formats = [_convert_datatype(datatype.get_member_type(member)) for member in members]
        if any(member_dtype is None for member_dtype in formats):
            return None
        fields: Any = {
            "names": [decode_name(datatype.get_member_name(member)) for member in members],
            "formats": formats,
            "offsets": [datatype.get_member_offset(member) for member in members],
            "itemsize": size,
        }
        record: NumpyDType = np.dtype(fields)
        return record
    if type_class == h5t.ARRAY:
        base = _convert_datatype(datatype.get_super())
        return None if base is None else np.dtype((base, datatype.get_array_dims()))
    if type_class == h5t.STRING and not datatype.is_variable_str():
        return np.dtype(f"S{size}", metadata={"padding": _PADDINGS.get(datatype.get_strpad())})
    if type_class in (h5t.STRING, h5t.VLEN, h5t.REFERENCE, h5t.TIME):
        return None
    if type_class == h5t.ENUM:
        base = _convert_datatype(datatype.get_super())
        if base is None or (size == 1 and datatype.dtype == bool):
            return None if base is None else np.dtype(bool)
        pairs = sorted(
            (datatype.get_member_value(index), datatype.get_member_name(index))
            for index in range(datatype.get_nmembers())
        )
        encoding = ", ".join(f"{name.decode(errors='replace')}={value}" for value, name in pairs)
        return np.dtype(base.str, metadata={"encoding": f"enum {encoding}"})
    if type_class == h5t.FLOAT and datatype == get_bfloat16_datatype(datatype.get_order()):
        order = "<" if datatype.get_order() == h5t.ORDER_LE else ">"
        return np.dtype(f"{order}u2", metadata={"dtype": "bfloat16"})
    dtype: NumpyDType = datatype.dtype
    if type_class == h5t.OPAQUE:
        # h5py stores dates as opaque values, with their dtype as the tag.
        return dtype if dtype.kind in "Mm" and size == 8 else np.dtype(f"V{size}")
    if dtype.itemsize != size:
        return None
    if type_class == h5t.INTEGER:
        return dtype if datatype.get_precision() == 8 * size else None
    return (
        dtype if type_class != h5t.FLOAT or _have_same_float_format(datatype, h5t.py_create(dtype)) else None
    )


def _have_same_float_format(left: Any, right: Any) -> bool:
    getters = ("get_fields", "get_ebias", "get_norm", "get_order", "get_offset")
    return all(getattr(left, getter)() == getattr(right, getter)() for getter in getters)


def get_shape(dataset_id: Any) -> Shape | None:
    """Return the stored shape, for which HDF5 would open the sources of a virtual dataset unchecked."""
    properties = dataset_id.get_create_plist()
    is_virtual = properties.get_layout() == h5d.VIRTUAL and properties.get_virtual_count()
    shape: Shape | None = (properties.get_virtual_vspace(0) if is_virtual else dataset_id).shape
    return shape


def get_max_shape(dataset_id: Any) -> tuple[int | None, ...]:
    """Return the limit of each axis of a chunked dataset, with None for unlimited, and otherwise ()."""
    is_chunked = dataset_id.get_create_plist().get_layout() == h5d.CHUNKED
    return h5py.Dataset(dataset_id).maxshape if is_chunked else ()


def read_fill_value(dataset_id: Any) -> Any:
    """Return the fill value that the dataset's writer set, or None if it has none that h5py can convert."""
    if dataset_id.get_create_plist().fill_value_defined() != h5d.FILL_VALUE_USER_DEFINED:
        return None
    try:
        is_supported = h5py.check_string_dtype(dataset_id.dtype) or not dataset_id.dtype.hasobject
        return h5py.Dataset(dataset_id).fillvalue if is_supported else None
    except OSError, RuntimeError, TypeError, ValueError:
        return None


def create_datatype(dtype: DType, label: str) -> Any:
    """Return the datatype in which an array of `dtype` is written. `label` names the array in errors."""
    if dtype.name == "bfloat16":
        return get_bfloat16_datatype()
    if not dtype.is_numpy_native:
        raise create_unsupported_dtype_error(label, "HDF5", dtype.name)
    with LOCK:
        return h5t.py_create(dtype.storage, logical=True)

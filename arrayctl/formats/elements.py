"""Decodes stored elements of any numpy dtype into the arrays and strings of a dataset.

In a dtype's metadata, "dtype" names a float that numpy lacks, "padding" how strings are padded, and
"encoding" what integers denote.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from arrayctl.formats.base import ReadContext
from arrayctl.formats.records import FieldAxes, RecordReader
from arrayctl.formats.records import convert_to_native_byte_order as convert_to_native_byte_order
from arrayctl.formats.strings import read_fixed_length_strings
from arrayctl.model import dtypes
from arrayctl.model.arrays import Array
from arrayctl.model.boxes import compute_row_major_strides
from arrayctl.model.dataset import (
    NO_HINTS,
    DeferredItem,
    Entry,
    Hints,
    SkippedItem,
    UnreadableItem,
    join_keys,
)
from arrayctl.model.dtypes import DType
from arrayctl.model.strided import reverse_axes

type NumpyDType = np.dtype[Any]

# The field names under which h5py and MATLAB store complex numbers.
_COMPLEX_FIELDS = (("r", "i"), ("real", "imag"))
_EMPTY_ELEMENTS = Entry(SkippedItem("its item size is 0"))


class _Field(NamedTuple):
    """A field without subfields. `offset` is in bytes from the start of the outermost record."""

    key: str
    dtype: NumpyDType
    offset: int = 0
    axes: FieldAxes = ()


def get_storage_dtype(dtype: NumpyDType) -> DType:
    """Return the DType with which to read elements of `dtype`, before `create_entries` decodes them."""
    if dtype.metadata and (name := dtype.metadata.get("dtype")):
        return dtypes.BY_NAME[name]
    return dtypes.from_numpy(dtype) if dtype.kind in "biufc" else dtypes.create_raw_dtype(dtype.itemsize)


def create_entries(
    name: str,
    dtype: NumpyDType,
    stored: Array,
    context: ReadContext,
    *,
    is_transposed: bool = False,
    merges_complex: bool = True,
) -> dict[str, Entry]:
    """Return an entry for each field of `stored`, which has the dtype `get_storage_dtype(dtype)`.

    If `is_transposed`, the axes of `stored` are reversed. `merges_complex` is for a format without complex
    types, in which a pair of fields in `_COMPLEX_FIELDS` is one complex number.
    """
    if dtype.kind in "biufc":
        stored = reverse_axes(stored) if is_transposed else stored
        return {
            name: Entry(convert_to_native_byte_order(stored, not dtype.isnative), hints=_create_hints(dtype))
        }
    if not dtype.itemsize:
        return {name: _EMPTY_ELEMENTS}
    fields = list(_iter_fields(_Field(name, dtype), merges_complex))
    reader = RecordReader(stored, len(fields), is_transposed)
    return {field.key: _create_field_entry(reader, field, context) for field in fields}


def _iter_fields(parent: _Field, merges_complex: bool) -> Iterator[_Field]:
    key, dtype, offset, axes = parent
    if dtype.subdtype:
        base, shape = dtype.subdtype
        strides = (step * base.itemsize for step in compute_row_major_strides(shape))
        axes += tuple(zip(shape, strides, strict=True))
        yield from _iter_fields(_Field(key, base, offset, axes), merges_complex)
    elif not dtype.names or not dtype.fields:
        yield parent
    else:
        fields = [
            _Field(join_keys(key, name), dtype[name], offset + dtype.fields[name][1], axes)
            for name in dtype.names
        ]
        if merges_complex and dtype.names in _COMPLEX_FIELDS and _is_complex_pair(*fields):
            real = fields[0].dtype
            fields = [fields[0]._replace(key=key, dtype=np.dtype(f"{real.byteorder}c{2 * real.itemsize}"))]
        for field in fields:
            yield from _iter_fields(field, merges_complex)


def _is_complex_pair(real: _Field, imaginary: _Field) -> bool:
    dtype = real.dtype
    is_adjacent = imaginary.offset - real.offset == dtype.itemsize
    return dtype == imaginary.dtype and dtype.kind == "f" and dtype.itemsize >= 4 and is_adjacent


def _create_field_entry(reader: RecordReader, field: _Field, context: ReadContext) -> Entry:
    _, dtype, offset, axes = field
    if not dtype.itemsize:
        return _EMPTY_ELEMENTS
    if dtype.kind in "biufc":
        array = reader.create_field_array(get_storage_dtype(dtype), offset, axes, not dtype.isnative)
        return Entry(array, hints=_create_hints(dtype))
    if dtype.kind in "Mm":
        array = reader.create_field_array(dtypes.INT64, offset, axes, not dtype.isnative)
        since = " since 1970" if dtype.kind == "M" else ""
        return Entry(
            array,
            f"{dtype.name} is read as int64 counts of that unit{since}; NaT is -2**63",
            _create_hints(dtype),
        )
    if dtype.kind == "V" or (dtype.kind == "S" and context.reinterpret == dtypes.UINT8):
        return _create_bytes_entry(reader, field, context.reinterpret)
    if dtype.kind in "SU":
        array = reader.create_field_array(dtypes.create_raw_dtype(dtype.itemsize), offset, axes)
        load = partial(read_fixed_length_strings, array, dtype, context)
        return Entry(DeferredItem("str", array.shape, load))
    return Entry(UnreadableItem(f"its dtype, {dtype}, is not supported"))


def _create_hints(dtype: NumpyDType) -> Hints:
    encoding = dtype.metadata.get("encoding") if dtype.metadata else None
    encoding = get_time_encoding(dtype.name) if dtype.kind in "Mm" else encoding
    return Hints(encoding=encoding) if encoding else NO_HINTS


def get_time_encoding(type_name: str) -> str:
    """Return the same text for numpy and Arrow types with equal units, as in "timestamp[ms, tz=UTC]"."""
    unit = type_name.partition("[")[2].rstrip("]").partition(",")[0]
    return f"time unit {'D' if unit == 'day' else unit}" if unit else ""


def _create_bytes_entry(reader: RecordReader, field: _Field, target: DType | None) -> Entry:
    """Read `field` as the dtype `target` of --as. Uint8 fits any item size, with one more axis."""
    _, dtype, offset, axes = field
    if target and target.itemsize == dtype.itemsize and dtype.kind == "V":
        return Entry(reader.create_field_array(target, offset, axes))
    if target not in (None, dtypes.UINT8):
        reason = f"--as {target} expects an item size of {target.itemsize}, found {dtype.itemsize}"
        return Entry(UnreadableItem(reason))
    array = reader.create_field_array(dtypes.UINT8, offset, (*axes, (dtype.itemsize, 1)))
    if target:
        return Entry(array)
    example = {1: "float8_e4m3fn", 2: "bfloat16"}.get(dtype.itemsize, "DTYPE")
    note = f"anonymous bytes are read as uint8 with one more axis; `--as {example}` reads numbers"
    return Entry(array, note, Hints(is_opaque=True))

"""The CF conventions for packed, masked and unsigned values, decoded as xarray does, in any format."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from arrayctl.model import dtypes
from arrayctl.model.arrays import Array, InMemoryArray
from arrayctl.model.buffers import Block
from arrayctl.model.dataset import Entry, UnreadableItem
from arrayctl.model.masking import MaskedArray
from arrayctl.model.views import ReinterpretedArray

PACKING_NAMES = ("scale_factor", "add_offset")
MASKING_NAMES = ("_FillValue", "missing_value")
RANGE_NAMES = ("valid_range", "valid_min", "valid_max")


class DecodedVariable(NamedTuple):
    entry: Entry
    # The attributes that describe only the stored values, and would be wrong for the decoded ones.
    consumed_names: frozenset[str] = frozenset()


def decode_variable(entry: Entry, attributes: Mapping[str, Any], default_fill: Any = None) -> DecodedVariable:
    """Apply `attributes`, whose values are numpy or Python values, to `entry` if it is a numeric array.

    `default_fill` is the stored value that marks a missing element if there is no `_FillValue`.
    Integers that are not packed stay integers, and their fill values become a hint for casts.
    """
    array = entry.content
    if not isinstance(array, Array) or array.dtype.kind not in ("integer", "float"):
        return DecodedVariable(entry)
    if not array.dtype.is_numpy_native:
        return DecodedVariable(entry)
    stored_dtype = array.dtype.storage
    numbers = {name: get_numbers(attributes, name) for name in PACKING_NAMES + MASKING_NAMES}
    for name in PACKING_NAMES:
        if name in attributes and numbers[name].size != 1:
            reason = f"expected one number as its {name}; pass --raw to read the stored values"
            return DecodedVariable(Entry(UnreadableItem(reason)))
    numbers = {name: values for name, values in numbers.items() if values.size}
    scale, offset = (numbers[name][0] if name in numbers else None for name in PACKING_NAMES)
    fill_values = [value for name in MASKING_NAMES for value in numbers.get(name, ()) if value == value]

    consumed_names: set[str] = set()
    signedness = (stored_dtype.kind, get_text(attributes, "_Unsigned").lower())
    if kind := {("i", "true"): "u", ("u", "false"): "i"}.get(signedness):
        array = ReinterpretedArray(array, dtypes.from_numpy(np.dtype(f"{kind}{stored_dtype.itemsize}")))
        consumed_names.update(("_Unsigned", *MASKING_NAMES, *RANGE_NAMES))
    elif default_fill is not None and "_FillValue" not in numbers:
        fill_values.append(default_fill)
    fill_values = _convert_fill_values(fill_values, stored_dtype, array.dtype.storage)

    is_packed = scale is not None or offset is not None
    if not is_packed and array.dtype.kind == "integer":
        entry = entry._replace(hints=entry.hints._replace(fill_values=tuple(fill_values)))
    else:
        consumed_names.update(numbers, RANGE_NAMES if is_packed else ())
        if is_packed or fill_values:
            float_dtype = dtypes.from_numpy(_choose_float_dtype(stored_dtype, scale, offset))
            array = MaskedArray(array, float_dtype, fill_values, scale, offset)
        if numbers and isinstance(array, MaskedArray):
            note = f"decoded by its {', '.join(numbers)}; --raw gives the stored values"
            entry = entry._replace(note=note)
    return DecodedVariable(entry._replace(content=array), frozenset(consumed_names.intersection(attributes)))


def decode_attributes(attributes: Mapping[str, Any], stored_dtype: np.dtype[Any]) -> dict[str, Block]:
    """Return the fill values and valid limits of a packed or `_Unsigned` variable, in its decoded units.

    As in netCDF4, a value that `stored_dtype` cannot represent has no effect, so it is omitted.
    """
    encoding = {name: attributes[name] for name in (*PACKING_NAMES, "_Unsigned") if name in attributes}
    is_packed = any(name in encoding for name in PACKING_NAMES)
    decoded: dict[str, Block] = {}
    for name in RANGE_NAMES if is_packed else RANGE_NAMES + MASKING_NAMES:
        values = get_numbers(attributes, name)
        with np.errstate(all="ignore"):
            stored = values.astype(stored_dtype)
        is_exact = stored == values
        if "_Unsigned" in encoding and stored_dtype.kind in "iu":
            is_exact |= stored.view(f"{'i' if stored_dtype.kind == 'u' else 'u'}{stored.itemsize}") == values
        if values.size and is_exact.all():
            entry = Entry(InMemoryArray(dtypes.from_numpy(stored_dtype), stored))
            array = decode_variable(entry, encoding).entry.content
            assert isinstance(array, Array)
            decoded[name] = array.read(0, array.size)
    if (get_numbers(attributes, "scale_factor") < 0).any():
        opposites = {"valid_min": "valid_max", "valid_max": "valid_min"}
        return {opposites.get(name, name): values[::-1].copy() for name, values in decoded.items()}
    return decoded


def get_text(attributes: Mapping[str, Any], name: str) -> str:
    """Return the attribute `name` if it is one string, and otherwise ""."""
    value = attributes.get(name)
    value = value.item() if isinstance(value, np.ndarray) and value.size == 1 else value
    value = value.decode(errors="replace") if isinstance(value, bytes) else value
    return value if isinstance(value, str) else ""


def get_numbers(attributes: Mapping[str, Any], name: str) -> Block:
    """Return the attribute `name` as a flat array, which is empty unless the attribute is numeric."""
    values = np.ravel(attributes.get(name, ()))
    return values.astype(values.dtype.newbyteorder("=")) if values.dtype.kind in "iuf" else np.empty(0)


def _convert_fill_values(values: list[Any], stored_dtype: np.dtype[Any], dtype: np.dtype[Any]) -> list[Any]:
    """Return the elements of `dtype` that `values` denote. It differs from `stored_dtype` in signedness."""
    converted = []
    with np.errstate(all="ignore"):
        for value in values:
            if dtype.kind == "f":
                # A float32 attribute of -999.9 also denotes the float64 -999.9.
                candidates = np.array([value, float(str(value))], dtype)
                converted += list(candidates[np.isfinite(candidates) == np.isfinite(value)])
            elif value in (value.astype(stored_dtype), value.astype(dtype)):
                is_stored = value == value.astype(stored_dtype)
                converted.append(value.astype(stored_dtype if is_stored else dtype).view(dtype))
    return list(dict.fromkeys(converted))


def _choose_float_dtype(stored_dtype: np.dtype[Any], scale: Any, offset: Any) -> np.dtype[Any]:
    if scale is None and offset is None:
        return stored_dtype
    is_float32 = scale is not None and scale.dtype == np.float32
    if offset is not None:
        has_32_bit_integers = stored_dtype.kind in "iu" and stored_dtype.itemsize == 4
        is_float32 = is_float32 and offset.dtype == np.float32 and not has_32_bit_integers
    return np.dtype(np.float32 if is_float32 else np.float64)

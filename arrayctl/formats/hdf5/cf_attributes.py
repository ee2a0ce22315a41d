"""Converts fill values, valid limits and other attributes that denote elements to another dtype."""

from typing import Any

import numpy as np

from arrayctl.formats import cf
from arrayctl.formats.hdf5.storage import StoredDataset
from arrayctl.model.dtypes import DType

# CF requires them to have the variable's dtype.
_EXACT_NAMES = (*cf.MASKING_NAMES, "flag_values", "flag_masks")


def convert_cf_attributes(values: dict[str, Any], dtype: DType, stored: StoredDataset) -> dict[str, Any]:
    """Return `values` such that the fill values and valid limits denote the same elements in `dtype`."""
    assert stored.dtype
    values = dict(values)
    if dtype != stored.dtype:
        values.pop("_Unsigned", None)
        if stored.default_fill is not None and stored.dtype.kind == dtype.kind == "integer":
            values["_FillValue"] = stored.default_fill
        for name in (*_EXACT_NAMES, *cf.RANGE_NAMES):
            if not (numbers := cf.get_numbers(values, name)).size:
                continue
            if dtype.kind == "float" and dtype.is_numpy_native:
                with np.errstate(over="ignore"):
                    values[name] = numbers.astype(dtype.storage)
            elif (converted := convert_exactly(numbers, dtype)).size and (
                stored.dtype.kind == "integer" or name in _EXACT_NAMES
            ):
                values[name] = converted
            elif dtype.is_numpy_native:
                del values[name]
    if stored.is_masked and dtype.kind == "float":
        values.pop("missing_value", None)
        values["_FillValue"] = np.full(1, np.nan, dtype.storage if dtype.is_numpy_native else np.float32)
    return values


def convert_exactly(numbers: Any, dtype: DType) -> Any:
    """Return `numbers` in `dtype`, or an empty array if that changes any of them."""
    if numbers.dtype.kind not in "iuf" or not dtype.is_numpy_native:
        return np.empty(0)
    with np.errstate(all="ignore"):
        converted = numbers.astype(dtype.storage)
    return converted if np.array_equal(converted, numbers, equal_nan=True) else np.empty(0)

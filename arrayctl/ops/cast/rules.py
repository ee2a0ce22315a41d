"""The options of a cast, and the exact ranges and special values of each dtype."""

import math
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from arrayctl.choices import Overflow, Rounding, Underflow
from arrayctl.model.dtypes import FLOAT32, UINT8, DType


class Rules(NamedTuple):
    """The flags of the same names. A `round` of None truncates, and leaves the underflow check on."""

    round: Rounding | None = None
    overflow: Overflow = "error"
    nan: int | None = None
    exact: bool = False
    underflow: Underflow = "error"


class FloatFormat(NamedTuple):
    max_value: int
    # Halfway from `max_value` to the next multiple of its spacing: rounding overflows from here on.
    overflow_threshold: int
    fraction_bit_count: int
    # The smallest subnormal is 2 ** min_exponent.
    min_exponent: int
    max_value_bits: int
    infinity_bits: int | None
    nan_bits: int


def _create_ieee_format(exponent_bit_count: int, fraction_bit_count: int) -> FloatFormat:
    max_exponent = 1 << (exponent_bit_count - 1)
    spacing = 1 << (max_exponent - fraction_bit_count - 1)
    infinity_bits = ((1 << exponent_bit_count) - 1) << fraction_bit_count
    return FloatFormat(
        max_value=(1 << max_exponent) - spacing,
        overflow_threshold=(1 << max_exponent) - spacing // 2,
        fraction_bit_count=fraction_bit_count,
        min_exponent=2 - max_exponent - fraction_bit_count,
        max_value_bits=infinity_bits - 1,
        infinity_bits=infinity_bits,
        nan_bits=infinity_bits | 1 << (fraction_bit_count - 1),
    )


FLOAT_FORMATS = {
    "float16": _create_ieee_format(5, 10),
    "bfloat16": _create_ieee_format(8, 7),
    "float32": _create_ieee_format(8, 23),
    "float64": _create_ieee_format(11, 52),
    "float8_e5m2": _create_ieee_format(5, 2),
    "float8_e4m3fn": FloatFormat(448, 464, 3, -9, 0x7E, None, 0x7F),
}


def get_real_dtype(dtype: DType) -> DType:
    """Return the dtype of a component of `dtype` if it is complex, else `dtype`."""
    return dtype.component_dtype if dtype.kind == "complex" else dtype


def get_compute_dtype(dtype: DType) -> DType:
    """Return the numpy dtype in which values of the real `dtype` are compared and rounded, losslessly."""
    return FLOAT32 if dtype.is_low_precision_float else UINT8 if dtype.kind == "bool" else dtype


@cache
def get_value_range(dtype: DType) -> tuple[int, int]:
    """Return the minimum and maximum finite values of the real `dtype`."""
    if dtype.kind == "float":
        return -FLOAT_FORMATS[dtype.name].max_value, FLOAT_FORMATS[dtype.name].max_value
    if dtype.kind == "bool":
        return 0, 1
    return int(np.iinfo(dtype.storage).min), int(np.iinfo(dtype.storage).max)


@cache
def compute_bounds(source: DType, target: DType) -> tuple[Any, Any]:
    """Return the minimum and maximum values of `source`, a compute dtype, that convert to `target`."""
    if source.kind == "integer":
        source_min, source_max = get_value_range(source)
        if target.kind == "bool":
            return source_min, source_max
        low, high = get_value_range(target)
        if target.kind == "float":
            high = FLOAT_FORMATS[target.name].overflow_threshold - (not _threshold_rounds_down(target))
            low = -high
        return max(low, source_min), min(high, source_max)

    scalar_type = source.storage.type
    if target.kind == "bool":
        return -math.inf, math.inf
    if target.kind == "float":
        if target.itemsize >= source.itemsize:
            return -math.inf, math.inf
        # ldexp, because not every platform can convert so large an integer to a long double.
        threshold = FLOAT_FORMATS[target.name].overflow_threshold
        exponent = (threshold & -threshold).bit_length() - 1
        bound = np.ldexp(scalar_type(threshold >> exponent), exponent)
        bound = bound if _threshold_rounds_down(target) else np.nextafter(bound, scalar_type(0))
        return -bound.item(), bound.item()

    # The conversion truncates, so every value in the open interval (low - 1, high + 1) is in range.
    low, high = get_value_range(target)
    below = scalar_type(low) - scalar_type(1)
    minimum = np.nextafter(below, scalar_type(0)) if below < scalar_type(low) else scalar_type(low)
    return minimum.item(), np.nextafter(scalar_type(float(high + 1)), scalar_type(0)).item()


def _threshold_rounds_down(target: DType) -> bool:
    """Ties round to the even neighbor."""
    return FLOAT_FORMATS[target.name].max_value_bits % 2 == 0


def requires_underflow_check(source: DType, target: DType, rules: Rules) -> bool:
    """Return whether the cast fails if most non-zero values become zero. `exact` permits not even one."""
    source, target = get_real_dtype(source), get_real_dtype(target)
    if rules.underflow == "zero" or rules.exact or source.kind != "float":
        return False
    if target.kind == "float":
        # A long double has no entry.
        source_format = FLOAT_FORMATS.get(source.name)
        return not source_format or source_format.min_exponent < FLOAT_FORMATS[target.name].min_exponent
    return target.kind == "integer" and target.itemsize == 1 and rules.round is None


def format_cast_error(value: Any, overflows: bool, source: DType, target: DType, rules: Rules) -> str:
    """Return why `value` is invalid, and a remedy. `overflows`: it is outside the range of `target`."""
    if source.kind == "complex" and target.kind != "complex" and value.imag != 0:
        return f"has an imaginary part, which {target} would lose; cast to a complex dtype"
    if value != value and target.kind in ("integer", "bool"):
        remedy = "--exact allows no replacement" if rules.exact else "pass --nan VALUE to replace it"
        return f"has no value in {target}; {remedy}"
    if not overflows:
        return f"would change in {target}, and the cast must be exact; use a wider dtype"
    low, high = get_value_range(get_real_dtype(target))
    value_range = f"{low} to {high}" if high < 1 << 64 else f"{low:.6g} to {high:.6g}"
    remedy = "" if rules.exact else ", or pass --overflow clamp"
    if remedy and source.kind == target.kind == "integer":
        remedy += " or wrap"
    elif remedy and rules.overflow == "wrap":
        remedy += " (wrap is only between integers)"
    return f"is outside the range of {target} ({value_range}); use a wider dtype{remedy}"

"""Reference implementation of the cast rules in exact arithmetic, independent of arrayctl's code."""

import math
from fractions import Fraction
from functools import cache

import numpy as np

from tests.support import get_numpy_dtype

# Precision in bits, minimum normal exponent, and maximum finite value.
FLOAT_FORMATS = {
    "float8_e4m3fn": (4, -6, 448),
    "float8_e5m2": (3, -14, 57344),
    "float16": (11, -14, 65504),
    "bfloat16": (8, -126, 2**128 - 2**120),
    "float32": (24, -126, 2**128 - 2**104),
    "float64": (53, -1022, 2**1024 - 2**971),
}
COMPONENT_DTYPES = {"complex64": "float32", "complex128": "float64"}
ROUNDINGS = {"trunc": math.trunc, "nearest": round, "floor": math.floor, "ceil": math.ceil}
INVALID = object()


def get_integer_range(dtype):
    bit_count = int(dtype.partition("int")[2])
    return (
        (0, 2**bit_count - 1)
        if dtype.startswith("u")
        else (-(2 ** (bit_count - 1)), 2 ** (bit_count - 1) - 1)
    )


@cache
def _round_to_nearest(magnitude, dtype):
    precision, min_exponent, _ = FLOAT_FORMATS[dtype]
    magnitude = Fraction(magnitude)
    exponent = magnitude.numerator.bit_length() - magnitude.denominator.bit_length()
    if magnitude < Fraction(2) ** exponent:
        exponent -= 1
    ulp = Fraction(2) ** (max(exponent, min_exponent) - precision + 1)
    return round(magnitude / ulp) * ulp


def _cast_to_float(value, dtype, overflow):
    if value != value or (abs(value) == math.inf and dtype != "float8_e4m3fn"):
        return value
    magnitude, max_value = (
        math.inf if abs(value) == math.inf else _round_to_nearest(abs(value), dtype),
        FLOAT_FORMATS[dtype][2],
    )
    if magnitude > max_value:
        if overflow != "clamp":
            return INVALID
        magnitude = max_value
    return math.copysign(float(magnitude), value)


def _cast_to_integer(value, dtype, rounding, overflow, nan):
    if value != value:
        return INVALID if nan is None else nan
    if dtype == "bool":
        return value != 0
    min_value, max_value = get_integer_range(dtype)
    rounded = value if abs(value) == math.inf else ROUNDINGS[rounding](value)
    if min_value <= rounded <= max_value:
        return rounded
    if overflow == "wrap" and isinstance(value, int):
        return (rounded - min_value) % (max_value - min_value + 1) + min_value
    return min(max(rounded, min_value), max_value) if overflow == "clamp" else INVALID


def cast_scalar(value, dtype, round="trunc", overflow="error", nan=None, exact=False):
    """Return the Python scalar `value` cast to `dtype`, or INVALID if the cast must raise."""
    if dtype in COMPONENT_DTYPES:
        components = [
            cast_scalar(component, COMPONENT_DTYPES[dtype], round, overflow, nan, exact)
            for component in (value.real, value.imag)
        ]
        return INVALID if INVALID in components else complex(*components)
    if isinstance(value, complex):
        if dtype == "bool" and not exact:
            value = math.nan if value != value else int(value != 0)
        elif value.imag != 0:
            return INVALID
        else:
            value = value.real
    result = (
        _cast_to_float(value, dtype, overflow)
        if dtype in FLOAT_FORMATS
        else _cast_to_integer(value, dtype, round, overflow, nan)
    )
    is_exact = result is not INVALID and (result == value or (result != result and value != value))
    return INVALID if exact and not is_exact else result


def convert_to_scalars(values):
    """Return the elements of the array `values` as Python scalars."""
    with np.errstate(invalid="ignore"):
        return (values.astype(np.float64) if values.dtype.name in FLOAT_FORMATS else values).tolist()


def encode_scalars(scalars, dtype):
    """Return `scalars`, which `dtype` represents exactly, as an array. Each NaN is the positive quiet NaN."""
    if dtype in COMPONENT_DTYPES:
        return encode_scalars(
            [component for scalar in scalars for component in (scalar.real, scalar.imag)],
            COMPONENT_DTYPES[dtype],
        ).view(dtype)
    if dtype not in FLOAT_FORMATS:
        return np.array(scalars, dtype)
    values = np.array(scalars, np.float64)
    values[np.isnan(values)] = np.nan
    return values.astype(get_numpy_dtype(dtype))

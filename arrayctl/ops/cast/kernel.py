"""The checked cast of one block, written once against a device's primitives.

It checks the inputs, never the outputs: the result of converting an out-of-range value depends on the
processor. Such values are found by comparison, and then reported or overwritten with fixed bits.
"""

import math
from functools import cache
from typing import Any

import numpy as np

from arrayctl.devices.primitives import NUMPY, Primitives
from arrayctl.devices.protocols import CastResult
from arrayctl.model.buffers import Block
from arrayctl.model.dtypes import FLOAT32, FLOAT64, INT64, UINT8, DType, get_signed_dtype
from arrayctl.ops.cast.rules import (
    FLOAT_FORMATS,
    Rules,
    compute_bounds,
    get_compute_dtype,
    get_value_range,
    requires_underflow_check,
)
from arrayctl.ops.cast.underflow import count_underflow


class CastKernel:
    def __init__(self, source: DType, target: DType, rules: Rules) -> None:
        self.source = source
        self.target = target
        self.rules = rules
        self.checks_underflow = requires_underflow_check(source, target, rules)

    @np.errstate(all="ignore")
    def run(self, ops: Primitives, values: Any, out: Any) -> CastResult:
        """Cast `values`, which are stored as `source`, into `out`."""
        source, target, rules = self.source, self.target, self.rules
        if source.kind == "complex":
            component = source.component_dtype
            components = ops.view(values, component)
            if target.kind == "complex":
                out = ops.view(out, target.component_dtype)
                result = _cast_real(component, target.component_dtype, rules, ops, components, out)
                return result if result.invalid_index is None else CastResult(result.invalid_index // 2)
            real, imaginary = (_convert_values(ops, components[i::2], component, component) for i in (0, 1))
            if target.kind == "bool" and not rules.exact:
                return _cast_real(component, target, rules, ops, abs(real) + abs(imaginary), out)
            result = _cast_real(component, target, rules, ops, real, out)
            index = _min_index(result.invalid_index, ops.find_first_true(imaginary != 0))
            return result._replace(invalid_index=index)
        if target.kind == "complex":
            real = ops.empty(len(values), target.component_dtype)
            result = _cast_real(source, target.component_dtype, rules, ops, values, real)
            ops.convert_into(real, target.component_dtype, out, target)
            return result
        return _cast_real(source, target, rules, ops, values, out)

    def __reduce__(self) -> tuple[Any, ...]:
        return get_kernel, (self.source, self.target, self.rules)


@cache
def get_kernel(source: DType, target: DType, rules: Rules) -> CastKernel:
    return CastKernel(source, target, rules)


def is_valid_cast(values: Block, source: DType, target: DType, rules: Rules) -> bool:
    """Return whether `rules` permit the cast of every one of `values`, which are stored as `source`."""
    out = np.empty(len(values), target.storage)
    return get_kernel(source, target, rules).run(NUMPY, values, out).invalid_index is None


def promote_on_device(ops: Primitives, values: Any, dtype: DType) -> Any:
    """Return `values`, which are stored as `dtype`, in `get_compute_dtype(dtype)`."""
    if dtype.is_low_precision_float:
        return _convert_values(ops, values, dtype, FLOAT32)
    return ops.view(values, UINT8) if dtype.kind == "bool" else values


def _cast_real(
    source: DType, target: DType, rules: Rules, ops: Primitives, values: Any, out: Any
) -> CastResult:
    checks_underflow = requires_underflow_check(source, target, rules)
    unrounded = values = promote_on_device(ops, values, source)
    source = get_compute_dtype(source)
    if source.kind == "float" and target.kind == "integer" and rules.round and rules.round != "trunc":
        values = ops.round_values(values, rules.round)

    low, high = compute_bounds(source, target)
    wraps = rules.overflow == "wrap" and not rules.exact and source.kind == target.kind == "integer"
    is_in_range = wraps or (source.kind == "integer" and (low, high) == get_value_range(source))
    minimum, maximum = (
        (low, high) if is_in_range and not target.is_low_precision_float else ops.compute_min_max(values)
    )

    if target.is_low_precision_float:
        float32_values = _round_to_odd(ops, values, source, max(-minimum, maximum))
        ops.convert_into(float32_values, FLOAT32, out, target)
    else:
        ops.convert_into(values, source, out, target)

    index = None
    # NaN fails every comparison, so a block that contains one is searched at both bounds.
    if not minimum >= low:
        index = _handle_overflow(source, target, rules, ops, values, out, -1)
    if not maximum <= high:
        index = _min_index(index, _handle_overflow(source, target, rules, ops, values, out, 1))
    if minimum != minimum:
        index = _min_index(index, _handle_nan(ops, values != values, out, target, rules))
    if rules.exact and not source.kind == target.kind == "integer":
        index = _min_index(
            index, ops.find_first_true(_compute_changed_mask(ops, unrounded, source, out, target))
        )
    if index is None and checks_underflow:
        return CastResult(None, *count_underflow(ops, values, out, target, has_nan=minimum != minimum))
    return CastResult(index)


def _handle_overflow(
    source: DType, target: DType, rules: Rules, ops: Primitives, values: Any, out: Any, sign: int
) -> int | None:
    """Clamp the values beyond the bound with `sign` (1 or -1), or return the index of the first."""
    low, high = compute_bounds(source, target)
    overflows = ops.greater(values, high) if sign > 0 else ops.less(values, low)
    if ops.find_first_true(overflows) is None:
        return None
    if target.kind == "float":
        float_format = FLOAT_FORMATS[target.name]
        sign_bit = (sign < 0) << (8 * target.itemsize - 1)
        clamped_bits = sign_bit | float_format.max_value_bits
        if float_format.infinity_bits is not None and source.kind == "float":
            is_infinite = values == sign * math.inf
            _put_bits(ops, out, target, is_infinite, sign_bit | float_format.infinity_bits)
            overflows = overflows & ~is_infinite
    else:
        clamped_bits = get_value_range(target)[sign > 0]
    if rules.overflow != "clamp" or rules.exact:
        return ops.find_first_true(overflows)
    _put_bits(ops, out, target, overflows, clamped_bits)
    return None


def _handle_nan(ops: Primitives, is_nan: Any, out: Any, target: DType, rules: Rules) -> int | None:
    if target.kind == "float":
        _put_bits(ops, out, target, is_nan, FLOAT_FORMATS[target.name].nan_bits)
    elif rules.nan is None or rules.exact:
        return ops.find_first_true(is_nan)
    else:
        _put_bits(ops, out, target, is_nan, rules.nan)
    return None


def _compute_changed_mask(ops: Primitives, values: Any, source: DType, out: Any, target: DType) -> Any:
    result, result_dtype = promote_on_device(ops, out, target), get_compute_dtype(target)
    round_trip = _convert_values(ops, result, result_dtype, source)
    if source.kind == "float":
        return (round_trip != values) & (values == values)
    bits = get_signed_dtype(source.itemsize)
    is_changed = ops.view(round_trip, bits) != ops.view(values, bits)
    # The largest integers round up to a float that is out of range for the conversion back.
    return (
        is_changed | ops.greater(result, compute_bounds(result_dtype, source)[1])
        if result_dtype.kind == "float"
        else is_changed
    )


def _round_to_odd(ops: Primitives, values: Any, source: DType, max_magnitude: Any) -> Any:
    """Return float32 values that round to each low-precision float as `values` would.

    Rounding to nearest could produce a tie that the value was only close to. Instead, bits are truncated,
    and the last remaining bit is set if any was lost, so the result is never a false tie.
    """
    if source == FLOAT32:
        return values
    if source.kind == "integer":
        if max_magnitude <= 1 << 24:
            return _convert_values(ops, values, source, FLOAT32)
        if max_magnitude > 1 << 53:
            bits = ops.view(values, INT64)
            is_large = ops.greater(values, 1 << 53)
            if get_value_range(source)[0]:
                is_large |= ops.less(values, -(1 << 53))
            values = ops.view(bits + (_truncate_to_odd(bits, 11) - bits) * is_large, source)
        values = _convert_values(ops, values, source, FLOAT64)
    elif source != FLOAT64:
        values = _round_long_double_to_odd(values)
    # 13 significant bits remain: two more than float16 has.
    return _convert_values(
        ops, ops.view(_truncate_to_odd(ops.view(values, INT64), 40), FLOAT64), FLOAT64, FLOAT32
    )


def _truncate_to_odd(bits: Any, bit_count: int) -> Any:
    mask = (1 << bit_count) - 1
    result = bits & mask
    result += mask
    result |= bits
    result &= ~mask
    return result


def _round_long_double_to_odd(values: Any) -> Any:
    """Only numpy has long doubles."""
    nearest = values.astype(np.float64)
    is_even_and_inexact = (nearest != values) & (nearest.view(np.int64) & 1 == 0)
    return np.where(
        is_even_and_inexact, np.nextafter(nearest, np.where(values > nearest, np.inf, -np.inf)), nearest
    )


def _convert_values(ops: Primitives, values: Any, source: DType, target: DType) -> Any:
    out = ops.empty(len(values), target)
    ops.convert_into(values, source, out, target)
    return out


def _put_bits(ops: Primitives, out: Any, target: DType, mask: Any, bits: int) -> None:
    half_range = 1 << (8 * target.itemsize - 1)
    ops.put_masked(
        ops.view(out, get_signed_dtype(target.itemsize)),
        mask,
        (bits + half_range) % (2 * half_range) - half_range,
    )


def _min_index(left: int | None, right: int | None) -> int | None:
    return right if left is None else left if right is None else min(left, right)

"""Counts the non-zero values that a cast turns into zero. NaN is left out of both counts."""

from typing import Any

from arrayctl.devices.primitives import Primitives
from arrayctl.model.dtypes import DType, get_signed_dtype


def count_underflow(ops: Primitives, values: Any, out: Any, target: DType, has_nan: bool) -> tuple[int, int]:
    """Return how many of the float `values` are non-zero, and how many of those are zero in `out`."""
    if not has_nan and not ops.contains_zero(out, target):
        return len(values), 0
    is_nonzero = values != 0
    if has_nan:
        is_nonzero &= values == values
    if target.kind == "float":
        magnitude_mask = (1 << (8 * target.itemsize - 1)) - 1
        is_underflow = ops.view(out, get_signed_dtype(target.itemsize)) & magnitude_mask == 0
    else:
        # An integer may also be zero because of --overflow clamp or --nan 0.
        is_underflow = (values > -1) & (values < 1)
    is_underflow &= is_nonzero
    return ops.count_true(is_nonzero), ops.count_true(is_underflow)

"""Finds the differences between two arrays of one shape and any dtypes."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from arrayctl.limits import LIMITS
from arrayctl.model.access import Access
from arrayctl.model.arrays import Array
from arrayctl.model.buffers import Block
from arrayctl.model.scanner import Scanner
from arrayctl.ops.cast.conversions import promote_values


class Difference(NamedTuple):
    position: int
    a: Any
    b: Any
    # Infinite if only one value is NaN.
    magnitude: float


class DifferenceSummary(NamedTuple):
    difference_count: int
    first: Difference
    largest: Difference


def compare_arrays(
    a: Array, b: Array, atol: float, rtol: float, scanner: Scanner
) -> DifferenceSummary | None:
    """Return None if each pair of values is NaN twice, or has |a - b| <= atol + rtol * |b|."""
    ranges = (a if a.access.mode is Access.WINDOWED else b).iter_block_ranges()
    compare_range = partial(_compare_range, a, b, atol, rtol)
    return _merge_summaries(scanner.scan([a, b], ranges, compare_range, Access.SEQUENTIAL))


def _merge_summaries(results: list[DifferenceSummary | None]) -> DifferenceSummary | None:
    if not (summaries := list(filter(None, results))):
        return None
    largest = max((summary.largest for summary in summaries), key=lambda difference: difference.magnitude)
    return DifferenceSummary(
        sum(summary.difference_count for summary in summaries), summaries[0].first, largest
    )


def _compare_range(
    a: Array, b: Array, atol: float, rtol: float, start: int, stop: int
) -> DifferenceSummary | None:
    # The temporaries are float64.
    results, step = [], LIMITS.block_bytes // 8
    for position in range(start, stop, step):
        left, right = (array.read(position, min(position + step, stop)) for array in (a, b))
        if "raw" in (a.dtype.kind, b.dtype.kind):
            results.append(_compare_bytes(left, right, a.dtype == b.dtype, position))
            continue
        with np.errstate(all="ignore"):
            if a.dtype != b.dtype or (left.view(np.uint8) != right.view(np.uint8)).any():
                left, right = promote_values(left, a.dtype), promote_values(right, b.dtype)
                results.append(_compare_values(left, right, atol, rtol, position))
    return _merge_summaries(results)


def _compare_bytes(a: Block, b: Block, have_same_dtype: bool, start: int) -> DifferenceSummary | None:
    """Compare elements that cannot be decoded. They are reported as hexadecimal bytes."""
    is_different = a != b if have_same_dtype else np.ones(len(a), bool)
    if not (difference_count := int(np.count_nonzero(is_different))):
        return None
    index = int(is_different.argmax())
    first = Difference(
        start + index, f"0x{a[index].tobytes().hex()}", f"0x{b[index].tobytes().hex()}", np.inf
    )
    return DifferenceSummary(difference_count, first, first)


def _compare_values(a: Block, b: Block, atol: float, rtol: float, start: int) -> DifferenceSummary | None:
    (a_high, a_low), (b_high, b_low) = _split_into_floats(a), _split_into_floats(b)
    deltas = a_high - b_high
    if a_low is not None or b_low is not None:
        deltas += (0 if a_low is None else a_low) - (0 if b_low is None else b_low)
    magnitudes = np.abs(deltas)
    is_different = magnitudes > (atol + rtol * np.abs(b_high) if rtol else atol)
    if not np.isfinite(magnitudes.max()):
        is_non_finite = ~np.isfinite(magnitudes)
        is_different[is_non_finite] = ((a != b) & ((a == a) | (b == b)))[is_non_finite]
        magnitudes[is_non_finite] = np.inf
    if not (difference_count := int(np.count_nonzero(is_different))):
        return None
    magnitudes[(~is_different).nonzero()] = 0

    def get_difference(index: Any) -> Difference:
        return Difference(start + int(index), a[index].item(), b[index].item(), float(magnitudes[index]))

    return DifferenceSummary(
        difference_count, get_difference(is_different.argmax()), get_difference(magnitudes.argmax())
    )


def _split_into_floats(values: Block) -> tuple[Block, Block | None]:
    """Return floats whose sum is exactly `values`. One float64 cannot distinguish large integers."""
    if values.dtype.kind in "iu" and values.itemsize == 8:
        low = values & 2047
        return (values - low).astype(np.float64), low.astype(np.float64)
    return values.astype(np.promote_types(values.dtype, np.float64), copy=False), None

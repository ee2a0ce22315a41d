"""Statistics of an array's values. There are two passes, because the histogram needs the range first."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from arrayctl.limits import LIMITS
from arrayctl.model.arrays import Array
from arrayctl.model.buffers import Block
from arrayctl.model.dtypes import BY_NAME, DType
from arrayctl.model.scanner import Scanner
from arrayctl.ops.cast.conversions import compute_min_max, promote_values
from arrayctl.ops.cast.kernel import is_valid_cast
from arrayctl.ops.cast.rules import Rules, get_value_range

_BIN_COUNT = 16
_EXACT_RULES = Rules(exact=True)
# Among dtypes of equal size, the earlier one is preferred.
_INTEGER_DTYPES = [
    BY_NAME[name] for name in ("bool", "uint8", "int8", "int16", "uint16", "int32", "uint32", "int64")
]
_FLOAT_DTYPES = [dtype for dtype in BY_NAME.values() if dtype.kind in ("float", "complex")]


class _PartialStatistics(NamedTuple):
    finite_count: int
    nan_count: int
    minimum: Any
    maximum: Any
    mean: float


def compute_statistics(array: Array, scanner: Scanner) -> dict[str, Any]:
    """The minimum, maximum and mean are of the finite values, or of the magnitudes of complex ones."""
    collector = _StatisticsCollector(array)
    total = _merge_statistics(scanner.scan([array], array.iter_block_ranges(), collector.measure_range))
    statistics: dict[str, Any] = {
        "min": _convert_to_json(total.minimum) if total.finite_count else None,
        "max": _convert_to_json(total.maximum) if total.finite_count else None,
        "mean": _convert_to_json(total.mean) if total.finite_count else None,
        "nan": total.nan_count,
        "inf": array.size - total.finite_count - total.nan_count,
        "narrowest": collector.find_narrowest_dtype(total).name,
        "histogram": [],
    }
    if total.finite_count:
        histograms = scanner.scan(
            [array], array.iter_block_ranges(), partial(collector.compute_histogram, total)
        )
        statistics["histogram"] = np.sum(histograms, axis=0).tolist()
    return statistics


def _convert_to_json(number: Any) -> Any:
    """JSON has no infinity, and a long double may exceed the range of float64."""
    return number if isinstance(number, int) else float(number) if math.isfinite(number) else None


def _merge_statistics(parts: list[_PartialStatistics]) -> _PartialStatistics:
    finite_count = sum(part.finite_count for part in parts)
    return _PartialStatistics(
        finite_count,
        sum(part.nan_count for part in parts),
        min((part.minimum for part in parts), default=math.inf),
        max((part.maximum for part in parts), default=-math.inf),
        sum(part.mean * (part.finite_count / finite_count) for part in parts if part.finite_count),
    )


class _StatisticsCollector:
    def __init__(self, array: Array) -> None:
        self._array = array
        dtype = array.dtype
        # Each is removed at the first value that it cannot represent.
        self._float_candidates = {
            other
            for other in _FLOAT_DTYPES
            if other.itemsize < dtype.itemsize and dtype.kind in ("complex", other.kind)
        }
        self._are_integers = dtype.kind != "complex"

    def _iter_blocks(self, start: int, stop: int) -> Iterator[Block]:
        # The temporaries are float64.
        step = LIMITS.block_bytes // 8
        return (
            self._array.read(position, min(position + step, stop)) for position in range(start, stop, step)
        )

    def _convert_to_reals(self, block: Block) -> Block:
        dtype = self._array.dtype
        values: Block = np.abs(block) if dtype.kind == "complex" else promote_values(block, dtype)
        return values

    def measure_range(self, start: int, stop: int) -> _PartialStatistics:
        with np.errstate(all="ignore"):
            return _merge_statistics(list(map(self._measure_block, self._iter_blocks(start, stop))))

    def _measure_block(self, block: Block) -> _PartialStatistics:
        for target in tuple(self._float_candidates):
            if not is_valid_cast(block, self._array.dtype, target, _EXACT_RULES):
                self._float_candidates.discard(target)
        values, nan_count = self._convert_to_reals(block), 0
        minimum, maximum = compute_min_max(values)
        if not -math.inf < minimum <= maximum < math.inf:
            self._are_integers = False
            nan_count, values = int(np.count_nonzero(values != values)), values[np.isfinite(values)]
            if not len(values):
                return _PartialStatistics(0, nan_count, math.inf, -math.inf, 0)
            minimum, maximum = compute_min_max(values)
        if self._are_integers and values.dtype.kind == "f" and (np.rint(values) != values).any():
            self._are_integers = False
        mean = float(values.sum(dtype=np.float64)) / len(values)
        if not math.isfinite(mean):
            mean = float((values / len(values)).sum())
        return _PartialStatistics(len(values), nan_count, minimum, maximum, mean)

    def find_narrowest_dtype(self, total: _PartialStatistics) -> DType:
        dtype = self._array.dtype
        candidates = [other for other in _FLOAT_DTYPES if other in self._float_candidates]
        for other in reversed(_INTEGER_DTYPES) if self._are_integers else ():
            low, high = get_value_range(other)
            is_narrower = other.itemsize < dtype.itemsize or other.kind == "bool"
            if is_narrower and low <= total.minimum and total.maximum <= high:
                candidates.insert(0, other)
        return min(candidates, key=lambda other: other.itemsize) if candidates and self._array.size else dtype

    def compute_histogram(self, total: _PartialStatistics, start: int, stop: int) -> Block:
        """Return counts for equal bins from the minimum to the maximum, or for each of a few integers."""
        low, high = total.minimum, total.maximum
        bin_count = (
            min(_BIN_COUNT, high - low + 1) if isinstance(low, int) else _BIN_COUNT if high > low else 1
        )
        counts = np.zeros(bin_count, np.int64)
        for values in map(self._convert_to_reals, self._iter_blocks(start, stop)):
            if total.finite_count < self._array.size:
                values = values[np.isfinite(values)]
            if isinstance(low, int):
                # As an unsigned integer, the difference cannot overflow.
                distances = (values - values.dtype.type(low)).view(f"u{values.itemsize}")
                bin_indexes = distances * (bin_count / (high - low + 1))
            else:
                # After halving, the difference cannot overflow.
                bin_indexes = np.multiply(values, 0.5, dtype=np.promote_types(values.dtype, np.float64))
                bin_indexes -= low / 2
                bin_indexes /= (high / 2 - low / 2) / bin_count or 1
            counts += np.bincount(bin_indexes.astype(np.intp).clip(0, bin_count - 1), minlength=bin_count)
        return counts

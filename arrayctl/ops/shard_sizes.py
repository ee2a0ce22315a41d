"""The row count of each shard."""

import re
from collections.abc import Callable, Mapping
from fractions import Fraction

from arrayctl.errors import ArrayctlError, UsageError

_RATIO_EXAMPLE = "as in train=8,val=1,test=1"


def parse_size(size: int | str) -> int:
    """Return `size` in bytes. 500MB is decimal and 2GiB is binary."""
    match = re.fullmatch(r"([0-9]*\.?[0-9]+) *(?:([kmgtp])(i?))?b?", str(size).strip().lower())
    if match:
        unit = (1024 if match[3] else 1000) ** ("kmgtp".index(match[2]) + 1) if match[2] else 1
        if byte_count := int(Fraction(match[1]) * unit):
            return byte_count
    raise UsageError(f"invalid --max-size {size!r}: expected a size such as 500MB or 2GiB, or a byte count")


def parse_ratio(ratio: str | Mapping[str, float]) -> dict[str, Fraction]:
    pairs = (
        [part.partition("=")[::2] for part in ratio.split(",")] if isinstance(ratio, str) else ratio.items()
    )
    weights: dict[str, Fraction] = {}
    for name, weight in pairs:
        # It becomes a file name, possibly on a case-insensitive file system.
        name = name.strip()
        if not re.fullmatch(r"\w[\w.-]*", name) or name.lower() in ("index.json", *map(str.lower, weights)):
            raise UsageError(f"--ratio: {name!r} must be a plain name that occurs once, {_RATIO_EXAMPLE}")
        try:
            weights[name] = Fraction(str(weight))
        except ValueError, ZeroDivisionError:
            weights[name] = Fraction(0)
        if weights[name] <= 0:
            raise UsageError(f"--ratio: the share of {name} must be a number above 0, {_RATIO_EXAMPLE}")
    if not weights:
        raise UsageError(f"--ratio is empty; expected named shares, {_RATIO_EXAMPLE}")
    return weights


def compute_even_row_counts(row_count: int, shard_count: int) -> list[int]:
    quotient, remainder = divmod(row_count, shard_count)
    return [quotient + (index < remainder) for index in range(shard_count)]


def divide_by_largest_remainder(total: int, weights: list[Fraction]) -> list[int]:
    """Return integers that sum to `total`, in proportion to `weights`. Ties go to the earlier one."""
    quotas = [weight * total / sum(weights) for weight in weights]
    counts = [int(quota) for quota in quotas]
    indexes = sorted(range(len(quotas)), key=lambda index: counts[index] - quotas[index])
    for index in indexes[: total - sum(counts)]:
        counts[index] += 1
    return counts


def divide_shard_count(shard_count: int, weights: list[Fraction]) -> list[int]:
    """Return the shard count of each set, which is at least one. The largest sets give up those shards."""
    counts = divide_by_largest_remainder(shard_count, weights)
    while 0 in counts:
        counts[counts.index(max(counts))] -= 1
        counts[counts.index(0)] = 1
    return counts


def compute_row_counts_by_ratio(row_count: int, weights: dict[str, Fraction], label: str) -> list[int]:
    row_counts = divide_by_largest_remainder(row_count, list(weights.values()))
    if 0 in row_counts:
        name = list(weights)[row_counts.index(0)]
        raise ArrayctlError(
            f"{label}: {name} would get none of the {row_count:,} rows; give it a larger share"
        )
    return row_counts


def compute_row_counts_by_size(
    row_count: int, max_bytes: int, get_file_size: Callable[[int, int], int], label: str
) -> list[int]:
    """Give each shard as many rows as keep `get_file_size(start, stop)` within `max_bytes`."""
    row_counts: list[int] = []
    start, estimate = 0, 1

    def is_within_limit(shard_row_count: int) -> bool:
        return get_file_size(start, start + shard_row_count) <= max_bytes

    while start < row_count or not row_counts:
        estimate = find_largest(is_within_limit, estimate, row_count - start)
        if not estimate and (size := get_file_size(start, min(start + 1, row_count))) > max_bytes:
            raise ArrayctlError(
                f"{label}: row {start} alone makes a file of {size:,} bytes, above --max-size "
                f"({max_bytes:,}); give a larger size"
            )
        row_counts.append(estimate)
        start += estimate
    return row_counts


def find_largest(predicate: Callable[[int], bool], estimate: int, limit: int) -> int:
    """Return the largest n <= `limit` with `predicate(n)`, or 0, by exponential search from `estimate`."""
    low, high, step, probe = 0, limit + 1, 1, min(estimate, limit)
    while high - low > 1:
        if not low < probe < high:
            probe, step = (low + high) // 2, limit
        if predicate(probe):
            low, probe = probe, probe + step
        else:
            high, probe = probe, probe - step
        step *= 2
    return low

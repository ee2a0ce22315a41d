"""--stratify and --group: the set of --ratio to which each row belongs."""

from collections.abc import Iterator
from fractions import Fraction

import numpy as np

from arrayctl.errors import ArrayctlError
from arrayctl.limits import LIMITS
from arrayctl.model.buffers import Block
from arrayctl.model.columns import DenseColumn, TextColumn
from arrayctl.model.reorder import get_index_dtype
from arrayctl.model.scanner import Scanner, load_array
from arrayctl.ops.shard_sizes import divide_by_largest_remainder


def encode_values(column: DenseColumn | TextColumn, scanner: Scanner) -> Block:
    """Number the distinct values from 0, and return the code of each row. NaNs are equal."""
    if isinstance(column, TextColumn):
        codes_by_string = {string: code for code, string in enumerate(dict.fromkeys(column.strings))}
        return np.fromiter(
            map(codes_by_string.get, column.strings),
            np.min_scalar_type(len(codes_by_string)),
            column.row_count,
        )
    # The column is read twice, so that only one copy of it is in memory.
    array, distinct = column.array, _sort_and_deduplicate(load_array(column.array, scanner))
    codes = np.empty(array.size, np.min_scalar_type(len(distinct)))

    def encode_range(start: int, stop: int) -> None:
        codes[start:stop] = distinct.searchsorted(array.read(start, stop))

    scanner.scan([array], array.iter_block_ranges(), encode_range)
    return codes


def _sort_and_deduplicate(values: Block) -> Block:
    """Like `np.unique`, but in place. NaNs are all kept, at the end."""
    values.sort()
    is_first = np.ones(len(values), bool)
    np.not_equal(values[1:], values[:-1], out=is_first[1:])
    count = 0
    for block in _iter_slices(values):
        distinct = values[block][is_first[block]]
        values[count : count + len(distinct)] = distinct
        count += len(distinct)
    return values[:count]


def assign_strata(codes: Block, weights: dict[str, Fraction], label: str) -> Block:
    """Return the set index of each row, such that each code is divided by `weights` to within one row.

    The earlier rows of a code go to the earlier sets. `codes` are renumbered in place.
    """
    # So that the shuffle and not the value decides which codes are rounded up.
    _renumber_by_first_row(codes)
    size_indexes = _count_codes(codes)
    distinct_sizes = _sort_and_deduplicate(size_indexes.copy()).copy()
    for block in _iter_slices(size_indexes):
        size_indexes[block] = distinct_sizes.searchsorted(size_indexes[block])
    size_indexes = size_indexes.astype(np.min_scalar_type(len(distinct_sizes)))
    floors, is_rounded_up = _divide_strata(distinct_sizes, size_indexes, list(weights.values()))
    set_indexes = np.zeros(len(codes), np.min_scalar_type(len(weights)))
    seen_counts = np.zeros(len(size_indexes), np.min_scalar_type(distinct_sizes.max(initial=0)))
    for block in _iter_slices(codes):
        order = codes[block].argsort(kind="stable")
        strata, starts, counts = np.unique(codes[block][order], return_index=True, return_counts=True)
        ranks = np.arange(len(order)) - (starts - seen_counts[strata]).repeat(counts)
        seen_counts[strata] += counts.astype(seen_counts.dtype)
        sorted_indexes = np.zeros(len(order), set_indexes.dtype)
        for index in range(len(weights) - 1):
            ranks -= (floors[index][size_indexes[strata]] + is_rounded_up[index][strata]).repeat(counts)
            sorted_indexes += ranks >= 0
        set_indexes[block][order] = sorted_indexes
    for index, name in enumerate(weights):
        if index not in set_indexes:
            raise ArrayctlError(
                f"{label}: {name} would get none of the {len(codes):,} rows; give it a larger share"
            )
    return set_indexes


def _renumber_by_first_row(codes: Block) -> None:
    # Each new code plus one, or 0 until its first row.
    mapping, code_count = np.zeros(int(codes.max(initial=0)) + 1, np.min_scalar_type(len(codes))), 0
    for block in _iter_slices(codes):
        # As an argument of `np.unique`, this expression takes mypy a minute.
        unmapped: Block = codes[block][mapping[codes[block]] == 0]
        new_codes, first_rows = np.unique(unmapped, return_index=True)
        mapping[new_codes[first_rows.argsort()]] = code_count + 1 + np.arange(len(new_codes))
        code_count += len(new_codes)
        codes[block] = mapping[codes[block]] - 1


def _divide_strata(
    distinct_sizes: Block, size_indexes: Block, weights: list[Fraction]
) -> tuple[Block, Block]:
    """Round the quotas of the strata, whose sizes are `distinct_sizes[size_indexes]`, to the sets' totals.

    Return the floor of the quota by set and distinct size, and whether it is rounded up by set and stratum.
    There may be a stratum for each row, so arrays by stratum have the narrowest dtype.
    """
    quotas = [[size * weight / sum(weights) for size in distinct_sizes.tolist()] for weight in weights]
    floors = np.array([[int(quota) for quota in row] for row in quotas], np.int64)
    fractions = np.array([[quota % 1 for quota in row] for row in quotas], np.float64)
    count_dtype = np.min_scalar_type(len(weights))
    spare_counts = (distinct_sizes - floors.sum(axis=0)).astype(count_dtype)[size_indexes]
    # The number of sets that can still round each stratum up.
    open_counts = (fractions > 0).sum(axis=0).astype(count_dtype)[size_indexes]
    stratum_counts = _count_codes(size_indexes).astype(np.int64)
    totals = divide_by_largest_remainder(int(stratum_counts @ distinct_sizes), weights)
    is_rounded_up = np.zeros((len(weights), len(size_indexes)), bool)
    for index in sorted(range(len(weights)), key=weights.__getitem__):
        is_open = (fractions[index] > 0)[size_indexes]
        is_chosen = is_open & (spare_counts == open_counts)
        is_candidate = is_open & ~is_chosen & (spare_counts > 0)
        missing_count = totals[index] - int(stratum_counts @ floors[index]) - int(np.count_nonzero(is_chosen))
        # The largest fraction has rank 0.
        ranks = np.unique(-fractions[index], return_inverse=True)[1].astype(size_indexes.dtype)
        is_chosen[is_candidate] = _mask_smallest(ranks[size_indexes[is_candidate]], missing_count)
        is_rounded_up[index] = is_chosen
        spare_counts -= is_chosen
        open_counts -= is_open
    return floors, is_rounded_up


def _mask_smallest(ranks: Block, count: int) -> Block:
    """Return a mask of the `count` smallest `ranks`. Of equal ones, the first are selected."""
    threshold = int(_count_codes(ranks).cumsum().searchsorted(count))
    mask: Block = ranks < threshold
    count -= int(np.count_nonzero(mask))
    for block in _iter_slices(ranks):
        ties = np.flatnonzero(ranks[block] == threshold)[: max(0, count)]
        mask[block][ties] = True
        count -= len(ties)
    return mask


def assign_groups(codes: Block, weights: dict[str, Fraction], seed: int | None, label: str) -> Block:
    """Return the set index of each row, such that equal codes share a set and no set is empty.

    `codes` may be renumbered in place.
    """
    if seed is None:
        _renumber_by_first_row(codes)
    sizes = _count_codes(codes)
    if len(sizes) < len(weights):
        raise ArrayctlError(
            f"{label}: --group finds {len(sizes)} distinct values, but --ratio has {len(weights)} sets; "
            "expected at least one group for each set"
        )
    remaining = np.arange(len(sizes), dtype=sizes.dtype)
    if seed is not None:
        # Not the order of the shuffled rows, in which large groups tend to appear first.
        np.random.RandomState(seed).shuffle(remaining)
    targets = divide_by_largest_remainder(len(codes), list(weights.values()))
    largest = targets.index(max(targets))
    group_sets = np.full(len(sizes), largest, np.min_scalar_type(len(weights)))
    # The largest set gets what remains, which includes every group that is too large for the others.
    indexes = [*range(largest), *range(len(weights) - 1, largest, -1)]
    for position, index in enumerate(indexes):
        ordered = remaining if index < largest else remaining[::-1]
        max_count = len(remaining) - (len(indexes) - position)
        group_sets[_select_groups(ordered, sizes, targets[index])[:max_count]] = index
        remaining = remaining[group_sets[remaining] == largest]
    set_indexes = np.empty(len(codes), group_sets.dtype)
    for block in _iter_slices(codes):
        set_indexes[block] = group_sets[codes[block]]
    return set_indexes


def _select_groups(groups: Block, sizes: Block, target: int) -> Block:
    """Return the first of `groups` whose sizes sum to nearest `target`, skipping any above twice that."""
    candidates = groups[sizes[groups] < 2 * target]
    if not len(candidates):
        return groups[[sizes[groups].argmin()]]
    differences = sizes[candidates]
    np.cumsum(differences, dtype=sizes.dtype, out=differences)
    differences -= target
    return candidates[: np.abs(differences, out=differences).argmin() + 1]


def sort_by_set(rows: Block, set_indexes: Block, set_count: int) -> list[int]:
    """Sort `rows` in place, stably, by their `set_indexes`. Return the row count of each set."""
    parts = [rows[set_indexes == index] for index in range(set_count)]
    np.concatenate(parts, out=rows)
    return list(map(len, parts))


def _count_codes(codes: Block) -> Block:
    """Like `np.bincount`, which would copy `codes` as int64."""
    counts = np.zeros(int(codes.max()) + 1 if len(codes) else 0, get_index_dtype(len(codes)))
    for block in _iter_slices(codes):
        np.add.at(counts, codes[block], counts.dtype.type(1))
    return counts


def _iter_slices(values: Block) -> Iterator[slice]:
    """Temporaries of all rows would exceed the memory limit."""
    step = LIMITS.max_gather_indexes
    return (slice(start, min(start + step, len(values))) for start in range(0, len(values), step))

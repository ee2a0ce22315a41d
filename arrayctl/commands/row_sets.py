"""Divides a table into the sets of --ratio, around the transforms that follow the selection of rows."""

from collections.abc import Iterable
from fractions import Fraction
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from arrayctl.commands.table_loader import TableLoader
from arrayctl.model.buffers import Block
from arrayctl.model.reorder import create_permutation, get_index_dtype
from arrayctl.model.scanner import Scanner
from arrayctl.model.table import Table
from arrayctl.ops import set_assignment
from arrayctl.ops.column_lookup import find_scalar_column
from arrayctl.ops.combine.concat import concatenate_tables
from arrayctl.ops.shard_sizes import compute_row_counts_by_ratio


class SetConfig(NamedTuple):
    # Without --ratio there is one set, whose name is empty.
    weights: dict[str, Fraction]
    seed: int | None
    stratify_key: str | None
    group_key: str | None


def divide_into_sets(table: Table, config: SetConfig, loader: TableLoader) -> tuple[Table, list[int]]:
    """Apply `loader.output_steps`. Return the rows of all sets in their final order, and each set's count."""
    steps, scanner = loader.output_steps, loader.context
    reshape_count = max((index + 1 for index, step in enumerate(steps) if step.changes_rows), default=0)
    has_key = config.stratify_key is not None or config.group_key is not None
    # The elements of a plain 1-D array are tokens and not documents, so its chunks are divided instead.
    if not has_key and not (reshape_count and table.ragged_columns and len(config.weights) > 1):
        table, row_count = loader.apply_steps(loader.remove_hidden_columns(table), steps).align_rows()
        rows, row_counts = _assign_rows(table, row_count, config, scanner)
        return table if rows is None else table.take_rows(rows, scanner), row_counts

    table, row_count = table.align_rows()
    rows, row_counts = _assign_rows(table, row_count, config, scanner)
    table = loader.remove_hidden_columns(table)
    if reshape_count:
        parts = []
        for start, stop in get_ranges(row_counts):
            # Ascending rows are read without a pass through scratch.
            part = (
                table.slice_rows(start, stop)
                if rows is None
                else table.take_rows(np.sort(rows[start:stop]), scanner)
            )
            parts.append(loader.apply_steps(part, steps[:reshape_count]).align_rows())
        table, row_counts = (
            concatenate_tables([part for part, _ in parts], scanner),
            [count for _, count in parts],
        )
        rows = None if config.seed is None else _shuffle_each_set(row_counts, config.seed)
    # A cast sees all sets together, so that its checks and scales are those of the whole dataset.
    table = loader.apply_steps(table, steps[reshape_count:]).align_rows()[0]
    return table if rows is None else table.take_rows(rows, scanner), row_counts


def get_ranges(counts: Iterable[int], start: int = 0) -> list[tuple[int, int]]:
    return list(pairwise(accumulate(counts, initial=start)))


def _shuffle_each_set(row_counts: list[int], seed: int) -> Block:
    return np.concatenate(
        [create_permutation(seed, stop - start) + np.int64(start) for start, stop in get_ranges(row_counts)]
    )


def _assign_rows(
    table: Table, row_count: int, config: SetConfig, scanner: Scanner
) -> tuple[Block | None, list[int]]:
    """Return the rows of one set after another, or None if that is their order, and each set's count."""
    weights, seed, stratify_key, group_key = config
    if (key := group_key if stratify_key is None else stratify_key) is None:
        row_counts = (
            compute_row_counts_by_ratio(row_count, weights, table.label) if "" not in weights else [row_count]
        )
        return None if seed is None else create_permutation(seed, row_count), row_counts
    column = find_scalar_column(table, key, "--group" if stratify_key is None else "--stratify")
    codes = set_assignment.encode_values(column, scanner)
    if seed is None:
        rows: Block = np.arange(row_count, dtype=get_index_dtype(row_count))
    else:
        rows = create_permutation(seed, row_count)
        codes = codes[rows]
    if stratify_key is None:
        set_indexes = set_assignment.assign_groups(codes, weights, seed, table.label)
    else:
        set_indexes = set_assignment.assign_strata(codes, weights, table.label)
    del codes
    return rows, set_assignment.sort_by_set(rows, set_indexes, len(weights))

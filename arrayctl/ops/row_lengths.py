"""Checks that ragged rows fit the length of --pad or --bin-pack, and that columns can be regrouped."""

from collections.abc import Mapping

import numpy as np

from arrayctl.errors import ArrayctlError
from arrayctl.messages import format_array_label, format_names
from arrayctl.model.item_names import VALUES
from arrayctl.model.ragged import RaggedColumn
from arrayctl.model.scanner import Scanner
from arrayctl.model.segments import SegmentIndex, iter_interval_ranges
from arrayctl.model.table import Table


def find_longest_row(index: SegmentIndex, scanner: Scanner) -> tuple[int, int]:
    """Return the greatest length, and the first row that has it; zeros if there are no rows."""

    def find_in_range(start: int, stop: int) -> tuple[int, int]:
        lengths = index.lengths.read(start, stop)
        return int(lengths.max()), start + int(lengths.argmax())

    results = scanner.scan([index.lengths], iter_interval_ranges(index.segment_count), find_in_range)
    return max(results, key=lambda result: result[0], default=(0, 0))


def validate_row_lengths(table: Table, key: str, option: str, max_length: int, scanner: Scanner) -> None:
    """Raise if a row of the ragged column `key` exceeds `max_length`, the value of the flag `option`."""
    column = table.columns[key]
    assert isinstance(column, RaggedColumn)
    length, row = find_longest_row(column.index, scanner)
    if length > max_length:
        raise ArrayctlError(
            f"{format_array_label(table.label, key)}: row {table.get_source_rows(np.array([row]))[0]} has "
            f"{length:,} values, more than {option} {max_length}; "
            f"pass {option} {length}, or drop the excess with --truncate {max_length}"
        )


def validate_packable(
    table: Table, columns: Mapping[str, RaggedColumn], option: str, scanner: Scanner
) -> None:
    """Raise unless `columns` are all that have rows, and have equal lengths. `option` regroups them."""
    (first_key, first), *others = columns.items()
    other_keys = [key for key, c in table.columns.items() if key not in columns and c.row_count is not None]
    if other_keys:
        raise ArrayctlError(
            f"{table.label}: {option} changes the rows, so it cannot keep {format_names(other_keys)}; "
            "omit each with --exclude NAME"
        )
    for key, column in others:
        if difference := _describe_length_difference(first.index, column.index, table, scanner):
            raise ArrayctlError(
                f"{table.label}: {option} needs equal lengths in all columns, "
                f"but {format_names([first_key or VALUES])} and {format_names([key])} have {difference}; "
                "omit one with --exclude NAME"
            )


def _describe_length_difference(
    left: SegmentIndex, right: SegmentIndex, table: Table, scanner: Scanner
) -> str:
    def compare_range(start: int, stop: int) -> str:
        left_lengths, right_lengths = left.lengths.read(start, stop), right.lengths.read(start, stop)
        if not len(rows := np.flatnonzero(left_lengths != right_lengths)[:1]):
            return ""
        row = table.get_source_rows(start + rows)[0]
        return f"{left_lengths[rows[0]]:,} and {right_lengths[rows[0]]:,} values in row {row}"

    if left.segment_count != right.segment_count:
        return f"{left.segment_count:,} and {right.segment_count:,} rows"
    ranges = () if left is right else iter_interval_ranges(left.segment_count)
    return next(filter(None, scanner.scan([left.lengths, right.lengths], ranges, compare_range)), "")

"""--concat: each member is some rows."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from arrayctl.errors import ArrayctlError
from arrayctl.messages import format_names
from arrayctl.model.columns import Column, ListColumn, ReplicatedColumn, TextColumn, create_column
from arrayctl.model.dataset import STORAGE_ATTRIBUTE, Attributes, Dataset
from arrayctl.model.ragged import RaggedColumn
from arrayctl.model.scanner import Scanner
from arrayctl.model.table import Table
from arrayctl.ops.column_detection import detect_columns
from arrayctl.ops.combine.members import (
    CombineContext,
    Member,
    format_item_label,
    get_common_item,
    unify_members,
)


def concatenate_members(
    members: Sequence[Member], label: str, context: CombineContext, validates_alignment: bool = False
) -> Table:
    """Append the rows of `members`. The nesting and the hints are those of the first."""
    datasets = unify_members(members, context)
    # A reader may mark an item in only some members.
    replicated_keys = {
        key for dataset in datasets for key, hints in dataset.hints.items() if hints.is_replicated
    }
    tables = [detect_columns(dataset, context.scanner, replicated_keys) for dataset in datasets]
    ragged_errors = {key: error for table in reversed(tables) for key, error in table.ragged_errors.items()}
    tables = [_ungroup_columns(table, ragged_errors) for table in tables]
    list_keys = {key for table in tables for key in _find_replicated_lists(table)}
    tables = [_replicate_columns(table, list_keys) for table in tables]
    table = concatenate_tables(tables, context.scanner)
    if validates_alignment:
        _validate_alignment(table, tables)
    attributes = _find_common_attributes(datasets, label, context)
    return Table(table.columns, replace(datasets[0], label=label, attributes=attributes))


def concatenate_tables(tables: Sequence[Table], scanner: Scanner) -> Table:
    """Append the rows of `tables`, which store the same keys."""
    columns: dict[str, Column] = {}
    for key in tables[0].columns:
        labels = [format_item_label(table.source, key) for table in tables]
        parts = _restore_empty_text([table.columns.get(key) for table in tables])
        first_column = parts[0] or tables[0].columns[key]
        for part, label in zip(parts, labels, strict=True):
            if not part or (type(part), part.row_type) != (type(first_column), first_column.row_type):
                raise _create_mismatch_error(key, label, part, labels[0], first_column)
        same_parts = list(filter(None, parts))
        if isinstance(first_column, ReplicatedColumn):
            get_common_item([part.flatten(key)[key] for part in same_parts], labels, key, scanner)
        columns[key] = first_column.concatenate(same_parts, labels, scanner)
    return tables[0].with_columns(columns)


def _validate_alignment(result: Table, tables: Sequence[Table]) -> None:
    """Raise if the columns of `result` have one row count only because the mismatches of `tables` cancel."""
    keys = [key for key, column in result.columns.items() if column.row_count is not None]
    if len({result.columns[key].row_count for key in keys}) > 1:
        return
    for table in tables:
        keys_by_count = {table.columns[key].row_count: key for key in keys}
        if len(keys_by_count) > 1:
            counts = format_names(f"{key} ({row_count:,})" for row_count, key in keys_by_count.items())
            raise ArrayctlError(
                f"{table.label}: the first axes differ: {counts}, so the concatenated columns would pair "
                "different rows; correct that member, or --exclude one of the keys"
            )


def _restore_empty_text(parts: list[Column | None]) -> list[Column | None]:
    """A .pt file stores text as a list, which has no row shape if a ragged column has no values."""
    ragged_parts = [part for part in parts if isinstance(part, RaggedColumn)]
    template = next((part for part in ragged_parts if part.index.value_count), None)

    def restore_part(part: Column | None) -> Column | None:
        if not template or not isinstance(part, RaggedColumn) or part.index.value_count:
            return part
        values = {
            name: template.values.get(name, field).slice_rows(0, 0)
            if isinstance(field, TextColumn)
            else field
            for name, field in part.values.items()
        }
        return replace(part, values=values)

    return list(map(restore_part, parts))


def _create_mismatch_error(
    key: str, label: str, column: Column | None, expected_label: str, expected: Column
) -> ArrayctlError:
    dtypes, shapes = [], []
    for part in filter(None, (column, expected)):
        arrays = Dataset("", part.flatten(key)).arrays.values()
        dtypes.append([array.dtype for array in arrays])
        shapes.append([array.shape[1:] for array in arrays])
    is_castable = type(column) is type(expected) and shapes[0] == shapes[1] and dtypes[0] != dtypes[1]
    target = f"'{key}=DTYPE'" if key else "DTYPE"
    return ArrayctlError(
        f"{label} has {column.row_type if column else 'separate arrays'}, but {expected_label} has "
        f"{expected.row_type}; "
        + (f"select one dtype with --to {target}" if is_castable else "expected the same dtype and row shape")
    )


def _ungroup_columns(table: Table, ragged_errors: dict[str, ArrayctlError]) -> Table:
    """Treat the arrays under each key of `ragged_errors` as ordinary columns, or raise its error.

    In a short member, ordinary arrays that are named like a ragged column can be consistent by coincidence.
    """
    columns = dict(table.columns)
    for key, error in ragged_errors.items():
        if key in columns:
            columns |= {
                name: create_column(table.source.items[name]) for name in columns.pop(key).flatten(key)
            }
        prefix = f"{key}/" if key else ""
        names = (f"{prefix}values", f"{prefix}lengths", f"{prefix}offsets")
        # Otherwise the result would be a corrupt ragged column.
        if len({columns[name].row_count for name in names if name in columns} - {None}) > 1:
            raise error
    return table.with_columns(columns)


def _find_replicated_lists(table: Table) -> list[str]:
    """Return the keys of the Python lists that are not as long as any array of `table`."""
    lists = {key: column for key, column in table.columns.items() if isinstance(column, ListColumn)}
    row_counts = {column.row_count for key, column in table.columns.items() if key not in lists} - {None}
    return [key for key, column in lists.items() if row_counts and column.row_count not in row_counts]


def _replicate_columns(table: Table, keys: set[str]) -> Table:
    return table.with_columns(
        {**table.columns, **{key: ReplicatedColumn(table.source.items[key]) for key in keys}}
    )


def _find_common_attributes(datasets: Sequence[Dataset], label: str, context: CombineContext) -> Attributes:
    """Return the attributes that are equal in all `datasets`. Any other would misdescribe some rows."""
    common: Attributes = {}
    dropped_names = []
    for key, attributes in datasets[0].attributes.items():
        common[key] = {}
        for name, value in attributes.items():
            others: list[Any] = [dataset.attributes.get(key, {}).get(name) for dataset in datasets[1:]]
            if name == STORAGE_ATTRIBUTE:
                common[key] |= {name: value} if all(map(value.is_compatible, others)) else {}
            elif all(np.array_equal(value, other) or repr(value) == repr(other) for other in others):
                common[key][name] = value
            else:
                dropped_names.append(f"{key}.{name}" if key else name)
    if dropped_names:
        context.add_note(f"{label}: attributes that differ are dropped: {format_names(dropped_names)}")
    return common

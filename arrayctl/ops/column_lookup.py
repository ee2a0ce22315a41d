"""Finds the columns that an option names."""

import numpy as np

from arrayctl.errors import ArrayctlError
from arrayctl.messages import format_array_label
from arrayctl.model.arrays import InMemoryArray
from arrayctl.model.columns import DenseColumn, ListColumn, TextColumn
from arrayctl.model.dataset import Value, join_keys
from arrayctl.model.dtypes import INT64
from arrayctl.model.item_names import LENGTHS
from arrayctl.model.ragged import RaggedColumn
from arrayctl.model.table import Table
from arrayctl.ops.column_detection import create_row_column
from arrayctl.ops.column_names import convert_list
from arrayctl.ops.patterns import format_key_suggestions


def find_scalar_column(table: Table, key: str, option: str) -> DenseColumn | TextColumn:
    """Return the 1-D column `key`, or the lengths of a ragged column, for the flag `option`.

    `lengths` alone also names those of the only ragged column, and `data` names an unnamed array.
    """
    columns: dict[str, DenseColumn | TextColumn] = {}
    key = key.strip("/")
    for name, column in table.columns.items():
        # A .pt file often stores text and labels as Python lists.
        if name == key and isinstance(column, ListColumn) and (item := convert_list(Value(column.elements))):
            column = create_row_column(item)
        if isinstance(column, ListColumn) and key == join_keys(name, LENGTHS):
            if all(isinstance(row, list | tuple) for row in column.elements):
                lengths = np.fromiter(map(len, column.elements), np.int64, column.row_count)
                columns[key] = DenseColumn(InMemoryArray(INT64, lengths))
        elif isinstance(column, RaggedColumn):
            columns.setdefault(join_keys(name, LENGTHS), DenseColumn(column.index.lengths))
        elif (isinstance(column, DenseColumn) and len(column.array.shape) == 1) or (
            isinstance(column, TextColumn) and column.strings.ndim == 1
        ):
            columns[name or table.source.default_key] = column
    ragged_keys = list(table.ragged_columns)
    if key == LENGTHS and key not in table.columns and len(ragged_keys) == 1:
        key = join_keys(ragged_keys[0], LENGTHS)
    if key in columns:
        return columns[key]
    if key in table.columns:
        remedy = f"; its lengths are {join_keys(key, LENGTHS)}" if key in ragged_keys else ""
        raise ArrayctlError(
            f"{format_array_label(table.label, key)}: {option} needs a 1-D column, "
            f"found {table.columns[key].row_type}{remedy}"
        )
    suggestions = format_key_suggestions(key, columns) if columns else "it has no 1-D or ragged column"
    raise ArrayctlError(f"{table.label}: {option} found no 1-D column named {key!r}; {suggestions}")


def find_ragged_columns(table: Table, option: str) -> dict[str, RaggedColumn]:
    """Return the ragged columns by key. Raise an error that names the flag `option` if there is none."""
    if not (columns := table.ragged_columns):
        causes = "".join(f"; {error}" for error in list(table.ragged_errors.values())[:3])
        raise ArrayctlError(
            f"{table.label}: {option} needs a ragged column, found none{causes}; "
            "--lengths LENGTHS divides an array into ragged rows"
        )
    return columns

"""--pad: makes ragged columns dense."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from arrayctl.model.dataset import join_keys
from arrayctl.model.item_names import VALUES
from arrayctl.model.table import Table
from arrayctl.ops.column_lookup import find_ragged_columns
from arrayctl.ops.column_values import ColumnValues, parse_row_length, split_arguments
from arrayctl.ops.padding import pad_columns, parse_pad_values
from arrayctl.ops.row_lengths import find_longest_row, validate_row_lengths
from arrayctl.ops.transform import Transform, TransformContext


@dataclass(frozen=True)
class PadRows(Transform):
    # None stands for `max`.
    row_lengths: ColumnValues[int | None]
    pad_values: ColumnValues[str]

    @classmethod
    def from_options(cls, options: Mapping[str, Any]) -> Self | None:
        pad_values = parse_pad_values(options)
        arguments = tuple(
            (glob, None if value == "max" else parse_row_length("--pad", value, ", or max"))
            for glob, value in split_arguments("--pad", options.get("pad"))
        )
        return cls(ColumnValues("--pad", arguments), pad_values) if arguments else None

    def apply(self, table: Table, context: TransformContext) -> Table:
        ragged_columns, columns = find_ragged_columns(table, "--pad"), {}
        keys = {join_keys(key, VALUES): key for key in ragged_columns}
        for values_key, row_length in self.row_lengths.resolve_keys(keys, table.label).items():
            key = keys[values_key]
            if row_length is None:
                row_length, _ = find_longest_row(ragged_columns[key].index, context.scanner)
            else:
                validate_row_lengths(table, key, "--pad", row_length, context.scanner)
            columns[key] = ragged_columns[key], row_length
        return pad_columns(table, columns, self.pad_values, context)

"""--chunk: joins all values, and divides them into rows of one length."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from arrayctl.errors import ArrayctlError
from arrayctl.model.arrays import Array
from arrayctl.model.buffers import Block
from arrayctl.model.columns import DenseColumn
from arrayctl.model.dtypes import INT64
from arrayctl.model.ragged import RaggedColumn
from arrayctl.model.scanner import Scanner
from arrayctl.model.segments import StoredIndex
from arrayctl.model.table import Table
from arrayctl.ops.column_lookup import find_ragged_columns
from arrayctl.ops.column_values import ColumnValues, parse_row_length
from arrayctl.ops.padding import pad_columns, parse_pad_values
from arrayctl.ops.row_lengths import validate_packable
from arrayctl.ops.transform import Transform, TransformContext


@dataclass(frozen=True)
class ChunkValues(Transform):
    row_length: int
    drops_last: bool
    pad_values: ColumnValues[str]

    @classmethod
    def from_options(cls, options: Mapping[str, Any]) -> Self | None:
        if options.get("chunk") is None:
            return None
        row_length = parse_row_length("--chunk", options["chunk"])
        return cls(row_length, bool(options.get("drop_last")), parse_pad_values(options))

    @property
    def changes_rows(self) -> bool:
        return True

    def apply(self, table: Table, context: TransformContext) -> Table:
        columns = self._find_columns(table, context.scanner)
        table, _ = table.align_rows()
        validate_packable(table, columns, "--chunk", context.scanner)
        value_count = next(iter(columns.values())).index.value_count
        kept_count = value_count - value_count % self.row_length if self.drops_last else value_count
        if value_count and not kept_count:
            raise ArrayctlError(
                f"{table.label}: --drop-last leaves no rows, because the {value_count:,} values are fewer "
                f"than --chunk {self.row_length}; omit --drop-last, or pass a smaller --chunk"
            )
        index = _create_even_index(kept_count, self.row_length, context.scanner)
        chunked_columns = {}
        for key, column in columns.items():
            values = {name: field.slice_rows(0, kept_count) for name, field in column.values.items()}
            chunked_columns[key] = RaggedColumn(values, index), self.row_length
        return pad_columns(replace(table, row_selections=()), chunked_columns, self.pad_values, context)

    def _find_columns(self, table: Table, scanner: Scanner) -> dict[str, RaggedColumn]:
        """Return the ragged columns. If there is none, each 1-D array is a column of one row."""
        columns = {
            key: RaggedColumn(
                {"": column}, _create_even_index(column.row_count, column.row_count or 1, scanner)
            )
            for key, column in table.columns.items()
            if isinstance(column, DenseColumn) and len(column.array.shape) == 1
        }
        has_ragged = table.ragged_errors or table.ragged_columns
        return columns if columns and not has_ragged else find_ragged_columns(table, "--chunk")


def _create_even_index(value_count: int, row_length: int, scanner: Scanner) -> StoredIndex:
    return StoredIndex(_EvenOffsetsArray(value_count, row_length), INT64, scanner)


class _EvenOffsetsArray(Array):
    """The multiples of `row_length` that are below `value_count`, and then `value_count`."""

    def __init__(self, value_count: int, row_length: int) -> None:
        super().__init__(INT64, (-(-value_count // row_length) + 1,))
        self._value_count, self._row_length = value_count, row_length

    def read_into(self, start: int, out: Block) -> None:
        np.minimum(np.arange(start, start + len(out)) * self._row_length, self._value_count, out=out)

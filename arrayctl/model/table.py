"""A dataset as columns. Transforms work on tables; readers and writers work on flat datasets."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np

from arrayctl.errors import ArrayctlError
from arrayctl.messages import format_names
from arrayctl.model.buffers import Block
from arrayctl.model.columns import Column, Converter, ListColumn, ReplicatedColumn, create_column
from arrayctl.model.dataset import Dataset, Item, Value
from arrayctl.model.scanner import Scanner

if TYPE_CHECKING:
    from arrayctl.model.ragged import RaggedColumn


@dataclass(frozen=True)
class Table:
    columns: Mapping[str, Column]
    # Supplies the label, nesting, attributes, hints and key order. Its items are not read.
    source: Dataset
    # Why the arrays under a key, which are named like a ragged column, are not one.
    ragged_errors: Mapping[str, ArrayctlError] = field(default_factory=dict)
    # The `start` of each `slice_rows` and the `indexes` of each `take_rows` that produced these rows.
    row_selections: tuple[int | Block, ...] = ()

    @property
    def label(self) -> str:
        return self.source.label

    @property
    def ragged_columns(self) -> dict[str, RaggedColumn]:
        from arrayctl.model.ragged import RaggedColumn

        return {key: column for key, column in self.columns.items() if isinstance(column, RaggedColumn)}

    def with_columns(self, columns: Mapping[str, Column]) -> Table:
        return replace(self, columns=columns)

    def flatten(self) -> Dataset:
        items: dict[str, Item] = {}
        for key, column in self.columns.items():
            items |= column.flatten(key)
        # The source may store other items between those of a ragged column.
        if len(items) > len(self.columns) and items.keys() == self.source.items.keys():
            items = {key: items[key] for key in self.source.items}
        return self.source.with_items(items)

    def convert_arrays(self, converters: Mapping[str, Converter]) -> Table:
        """Apply `converters`, whose keys are those of `flatten()`."""
        return self.with_columns({key: c.convert_arrays(key, converters) for key, c in self.columns.items()})

    def align_rows(self) -> tuple[Table, int]:
        """Return the table with one row count for all columns that have rows, and that count.

        A Python list of another length is replicated. Any other mismatch is an error.
        """
        row_counts = {
            key: column.row_count
            for key, column in self.columns.items()
            if column.row_count is not None and not isinstance(column, ListColumn)
        }
        if not row_counts:
            raise ArrayctlError(f"{self.label}: expected an array with a first axis, found none")
        if len(set(row_counts.values())) > 1:
            raise self._create_row_count_error(row_counts)
        row_count = next(iter(row_counts.values()))
        replicated_lists = {
            key: ReplicatedColumn(Value(column.elements))
            for key, column in self.columns.items()
            if isinstance(column, ListColumn) and column.row_count != row_count
        }
        return self.with_columns({**self.columns, **replicated_lists}), row_count

    def slice_rows(self, start: int, stop: int) -> Table:
        """Return the rows `[start, stop)` of a table whose rows are aligned."""
        columns = {key: column.slice_rows(start, stop) for key, column in self.columns.items()}
        return replace(self, columns=columns, row_selections=(*self.row_selections, start))

    def take_rows(self, indexes: Block, scanner: Scanner) -> Table:
        """Return the rows at `indexes` of a table whose rows are aligned. Indexes may repeat."""
        from arrayctl.model.reorder import RowSelection

        selection = RowSelection(indexes, scanner)
        columns = {key: column.take_rows(selection) for key, column in self.columns.items()}
        return replace(self, columns=columns, row_selections=(*self.row_selections, indexes))

    def get_source_rows(self, rows: Block) -> Block:
        """Return the indexes that `rows` had before every `slice_rows` and `take_rows`, as int64."""
        for selection in reversed(self.row_selections):
            rows = selection[rows] if isinstance(selection, np.ndarray) else rows + np.int64(selection)
        return rows.astype(np.int64, copy=False)

    def _create_row_count_error(self, row_counts: dict[str, int]) -> ArrayctlError:
        # One key for each distinct count comes first, so that a shortened list still shows the mismatch.
        example_keys = {row_count: key for key, row_count in reversed(row_counts.items())}.values()
        keys = dict.fromkeys([*reversed(example_keys), *row_counts])
        summary = format_names(map(self._describe_row_count, keys), 12)
        # An invalid ragged column is the likely cause, so it comes first.
        causes = "".join(f"{error}; " for error in list(self.ragged_errors.values())[:3])
        return ArrayctlError(
            f"{causes}{self.label}: the first axes differ: {summary}; "
            "replicate an array with --whole NAME, give it --lengths, or --exclude it"
        )

    def _describe_row_count(self, key: str) -> str:
        column = self.columns[key]
        unit = " ragged rows" if column.row_type.startswith("ragged") else ""
        return f"{key or 'values'} ({column.row_count:,}{unit})"


def create_plain_table(dataset: Dataset) -> Table:
    """Return a table with one column for each item. Nothing is read."""
    return Table({key: create_column(item) for key, item in dataset.items.items()}, dataset)

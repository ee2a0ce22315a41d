"""--truncate: keeps the first values of each ragged row."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any, Self

import numpy as np

from arrayctl.model.arrays import Array
from arrayctl.model.buffers import Block
from arrayctl.model.dataset import join_keys
from arrayctl.model.item_names import VALUES
from arrayctl.model.reorder import SegmentSelection
from arrayctl.model.segments import ScannedIndex, SegmentIndex, store_index
from arrayctl.model.selected import Segments
from arrayctl.model.table import Table
from arrayctl.model.views import ElementwiseArray, slice_rows
from arrayctl.ops.column_lookup import find_ragged_columns
from arrayctl.ops.column_values import ColumnValues, parse_row_length, split_arguments
from arrayctl.ops.transform import Transform, TransformContext


@dataclass(frozen=True)
class TruncateRows(Transform):
    max_lengths: ColumnValues[int]

    @classmethod
    def from_options(cls, options: Mapping[str, Any]) -> Self | None:
        arguments = tuple(
            (glob, parse_row_length("--truncate", value))
            for glob, value in split_arguments("--truncate", options.get("truncate"))
        )
        return cls(ColumnValues("--truncate", arguments)) if arguments else None

    def apply(self, table: Table, context: TransformContext) -> Table:
        scanner = context.scanner

        @cache
        def select_prefixes(index: SegmentIndex, max_length: int) -> SegmentSelection | None:
            truncated = ScannedIndex(_ClippedLengthsArray(index.lengths, max_length), scanner, table.label)
            if truncated.value_count == index.value_count:
                return None
            starts = slice_rows(store_index(index, scanner).offsets, 0, index.segment_count)
            return SegmentSelection(Segments(starts, store_index(truncated, scanner)), 1, scanner)

        ragged_columns, columns = find_ragged_columns(table, "--truncate"), dict(table.columns)
        keys = {join_keys(key, VALUES): key for key in ragged_columns}
        for values_key, max_length in self.max_lengths.resolve_keys(keys, table.label).items():
            column = ragged_columns[keys[values_key]]
            if selection := select_prefixes(column.index, max_length):
                columns[keys[values_key]] = column.take_segments(selection)
        return table.with_columns(columns)


class _ClippedLengthsArray(ElementwiseArray):
    def __init__(self, lengths: Array, max_length: int) -> None:
        super().__init__(lengths, lengths.dtype)
        self._max_length = min(max_length, np.iinfo(lengths.dtype.storage).max)

    def read_into(self, start: int, out: Block) -> None:
        self.source.read_into(start, out)
        np.minimum(out, self._max_length, out=out)

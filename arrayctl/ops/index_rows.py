"""--index: selects rows by their indexes, or by a boolean mask."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from arrayctl.errors import ArrayctlError
from arrayctl.messages import format_array_label, format_names
from arrayctl.model.arrays import Array
from arrayctl.model.buffers import Block
from arrayctl.model.reorder import get_index_dtype
from arrayctl.model.scanner import Scanner, load_array
from arrayctl.model.table import Table
from arrayctl.ops.column_names import convert_list
from arrayctl.ops.transform import Transform, TransformContext
from arrayctl.storage.input_spec import InputSpec, parse_single_input


@dataclass(frozen=True)
class IndexRows(Transform):
    index_input: InputSpec

    sees_hidden_columns = True

    @classmethod
    def from_options(cls, options: Mapping[str, Any]) -> Self | None:
        return None if options.get("index") is None else cls(parse_single_input(options["index"]))

    @property
    def extra_inputs(self) -> list[InputSpec]:
        return [self.index_input]

    def apply(self, table: Table, context: TransformContext) -> Table:
        table, row_count = table.align_rows()
        dataset = context.load_input(self.index_input)
        if len(dataset.items) != 1:
            raise ArrayctlError(
                f"{dataset.label}: --index needs one array, "
                f"found {format_names(dataset.items) or 'none'}; select it with FILE:KEY"
            )
        ((key, item),) = dataset.items.items()
        label = format_array_label(dataset.label, key)
        if not isinstance(array := convert_list(item), Array):
            raise ArrayctlError(f"{label}: --index needs 1-D integers or booleans, found no numbers")
        if len(array.shape) != 1 or (array.size and array.dtype.kind not in ("integer", "bool")):
            raise ArrayctlError(
                f"{label}: --index needs 1-D integers or booleans, found {array.dtype} of shape {array.shape}"
            )
        if array.dtype.kind != "bool":
            indexes = _load_indexes(array, label, table.label, row_count, context.scanner)
        elif array.size == row_count:
            indexes = np.flatnonzero(load_array(array, context.scanner)).astype(get_index_dtype(row_count))
        else:
            raise ArrayctlError(
                f"{label}: the --index mask has {array.size:,} elements, "
                f"but {table.label} has {row_count:,} rows"
            )
        if not len(indexes):
            raise ArrayctlError(f"{table.label}: --index {label} selects none of the {row_count:,} rows")
        return table.take_rows(indexes, context.scanner)


def _load_indexes(array: Array, label: str, table_label: str, row_count: int, scanner: Scanner) -> Block:
    indexes = np.empty(array.size, get_index_dtype(row_count))

    def load_range(start: int, stop: int) -> None:
        block = array.read(start, stop)
        # A negative index is rejected, because -1 often stands for a missing row.
        if (is_invalid := (block < 0) | (block >= row_count)).any():
            position = int(is_invalid.argmax())
            raise ArrayctlError(
                f"{label}: the row index {block[position]} at position {start + position} is out of range; "
                f"{table_label} has {row_count:,} rows, so expected 0 <= index < {row_count:,}"
            )
        indexes[start:stop] = block

    scanner.scan([array], array.iter_block_ranges(), load_range)
    return indexes

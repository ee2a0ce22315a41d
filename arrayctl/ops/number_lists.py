"""Converts Python lists of number lists, such as tokenized documents, to columns where a job needs arrays."""

import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from itertools import chain
from posixpath import dirname
from typing import Any, Self

import numpy as np

from arrayctl.format_specs import OUTPUT_SUFFIXES, get_suffix
from arrayctl.model.arrays import InMemoryArray
from arrayctl.model.buffers import Block
from arrayctl.model.columns import Column, DenseColumn, ListColumn
from arrayctl.model.dataset import Item, Value, join_keys
from arrayctl.model.dtypes import BOOL, FLOAT64, INT64, DType
from arrayctl.model.item_names import LENGTHS, VALUES
from arrayctl.model.table import Table
from arrayctl.ops.cast.targets import Targets, parse_targets
from arrayctl.ops.patterns import match_keys
from arrayctl.ops.transform import Transform, TransformContext

_DTYPES_BY_TYPE = {int: INT64, float: FLOAT64, bool: BOOL}
_RAGGED_OPTIONS = ("truncate", "pad", "chunk", "bin_pack", "piece_count")
_ROW_OPTIONS = ("rows", "index", "where", "needs_rows")


@dataclass(frozen=True)
class ExpandNumberLists(Transform):
    """A list that nothing needs as an array stays a list, as a checkpoint's configuration must."""

    targets: Targets
    needs_ragged_columns: bool
    # The output format cannot store a list.
    needs_arrays: bool
    selects_rows: bool
    where_conditions: str

    needs_rows = False
    sees_hidden_columns = True

    @classmethod
    def from_options(cls, options: Mapping[str, Any]) -> Self | None:
        def is_given(name: str) -> bool:
            return options.get(name) not in (None, False, (), [])

        suffix = get_suffix(os.fspath(options.get("output") or ""))
        needs_arrays = (options.get("format") or OUTPUT_SUFFIXES.get(suffix, "pt")) != "pt"
        flags = any(map(is_given, _RAGGED_OPTIONS)), needs_arrays, any(map(is_given, _ROW_OPTIONS))
        if not any(flags) and not is_given("to"):
            return None
        return cls(parse_targets(options.get("to")), *flags, str(options.get("where")))

    def apply(self, table: Table, context: TransformContext) -> Table:
        lists = {
            key: column.elements
            for key, column in table.columns.items()
            if isinstance(column, ListColumn) and _is_list_of_lists(column.elements)
        }
        if not lists:
            return table
        row_counts = {
            key: column.row_count
            for key, column in table.columns.items()
            if column.row_count is not None and not isinstance(column, ListColumn)
        }
        columns = dict(table.columns)
        for key, rows in lists.items():
            is_key_used = any(join_keys(key, name) in columns for name in (VALUES, LENGTHS))
            if not is_key_used and (dtype := _get_common_dtype(rows)):
                columns[key] = self._convert_list(key, rows, dtype, row_counts, context) or columns[key]
        return table.with_columns(columns)

    def _is_cast(self, key: str, dtype: DType, array_keys: Collection[str], is_data: bool) -> bool:
        """Return whether --to selects the list. Unless it `is_data`, a glob must match it and no array."""
        target = self.targets.default_dtype
        is_cast = bool(target and is_data and (target.kind == dtype.kind or not array_keys))
        for glob, target in self.targets.dtypes_by_pattern:
            if match_keys(glob, [key, join_keys(key, VALUES)]):
                is_cast = bool(target) and (is_cast or is_data or not match_keys(glob, array_keys))
        return is_cast

    def _convert_list(
        self, key: str, rows: Any, dtype: DType, row_counts: Mapping[str, int], context: TransformContext
    ) -> Column | None:
        """`row_counts` are those of the arrays. A list with another length is not one of their columns."""
        lengths = np.fromiter(map(len, rows), np.int64, len(rows))
        is_rectangular, is_column = bool((lengths == lengths[0]).all()), {*row_counts.values()} <= {len(rows)}
        is_ragged_required = is_column and (
            self.needs_ragged_columns or join_keys(key, LENGTHS) in self.where_conditions
        )
        # A checkpoint's hyperparameters can match the length of its tensors by coincidence.
        is_tokens = dtype == INT64 and not is_rectangular
        has_sibling_array = any(dirname(array_key) == dirname(key) for array_key in row_counts)
        is_data = is_column and (not row_counts or self.selects_rows or (is_tokens and has_sibling_array))
        if not (
            is_ragged_required
            or (self.needs_arrays and not is_rectangular)
            or (not row_counts and self.selects_rows)
            or self._is_cast(key, dtype, row_counts, is_data)
        ):
            return None
        if (values := _join_rows(rows, dtype)) is None:
            return None
        if is_rectangular and not is_ragged_required:
            return DenseColumn(InMemoryArray(dtype, values.reshape(len(rows), lengths[0])))
        from arrayctl.model.ragged import RaggedColumn
        from arrayctl.model.segments import ScannedIndex

        index = ScannedIndex(InMemoryArray(INT64, lengths), context.scanner, key)
        return RaggedColumn({"": DenseColumn(InMemoryArray(dtype, values))}, index, {LENGTHS: None})


def flatten_number_lists(items: Mapping[str, Item], ragged_keys: Collection[str]) -> dict[str, Item]:
    """Return `items` with a list of number lists as values and lengths, if `ragged_keys` has those keys."""
    flat_items: dict[str, Item] = {}
    for key, item in items.items():
        rows = item.value if isinstance(item, Value) and isinstance(item.value, list | tuple) else ()
        names = {join_keys(key, VALUES), join_keys(key, LENGTHS)} if rows else set()
        is_ragged = all(name in ragged_keys and name not in items for name in names) and _is_list_of_lists(
            rows
        )
        dtype = _get_common_dtype(rows) if is_ragged else None
        if dtype and (values := _join_rows(rows, dtype)) is not None:
            flat_items[join_keys(key, VALUES)] = InMemoryArray(dtype, values)
            flat_items[join_keys(key, LENGTHS)] = InMemoryArray(INT64, np.fromiter(map(len, rows), np.int64))
        else:
            flat_items[key] = item
    return flat_items


def _join_rows(rows: Any, dtype: DType) -> Block | None:
    """Return the elements of `rows` end to end, or None if one exceeds the range of `dtype`."""
    try:
        return np.fromiter(chain.from_iterable(rows), dtype.storage, sum(map(len, rows)))
    except OverflowError:
        return None


def _is_list_of_lists(elements: Any) -> bool:
    return bool(elements) and set(map(type, elements)) <= {list, tuple}


def _get_common_dtype(rows: Any) -> DType | None:
    """Return the dtype that stores every element of `rows` exactly, if there is one."""
    types = set(map(type, chain.from_iterable(rows))) or {int}
    if types == {int, float}:
        is_exact = all(abs(number) <= 1 << 53 for number in chain.from_iterable(rows) if type(number) is int)
        return FLOAT64 if is_exact else None
    return _DTYPES_BY_TYPE.get(types.pop()) if len(types) == 1 else None

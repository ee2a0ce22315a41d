"""--stack: each member is one row. --pack is a ragged stack in which each array is a member."""

from collections.abc import Sequence

import numpy as np

from arrayctl.errors import ArrayctlError
from arrayctl.model.arrays import Array, InMemoryArray
from arrayctl.model.columns import (
    Column,
    DenseColumn,
    ListColumn,
    ReplicatedColumn,
    TextColumn,
    create_column,
)
from arrayctl.model.dataset import Dataset, Hints, Item, Text, Value, join_keys
from arrayctl.model.dtypes import INT64
from arrayctl.model.item_names import VALUES
from arrayctl.model.ragged import RaggedColumn
from arrayctl.model.scanner import Scanner, load_array
from arrayctl.model.segments import ScannedIndex
from arrayctl.model.table import Table
from arrayctl.model.views import ConcatenatedArray, ReinterpretedArray, SlicedArray
from arrayctl.ops.combine.members import (
    CombineContext,
    Member,
    format_item_label,
    get_common_item,
    sort_keys,
    unify_members,
)


def stack_members(
    members: Sequence[Member],
    label: str,
    context: CombineContext,
    is_ragged: bool,
    bare_key: str,
    replicated_keys: set[str],
) -> Table:
    """Return a table with one row for each of `members`. Unnamed arrays become the column `bare_key`."""
    datasets = unify_members(members, context)
    columns: dict[str, Column] = {}
    hints: dict[str, Hints] = {}
    for key in datasets[0].items:
        items = [dataset.items[key] for dataset in datasets]
        labels = [format_item_label(dataset, key) for dataset in datasets]
        column_key = key or bare_key
        if key in replicated_keys:
            columns[column_key] = ReplicatedColumn(get_common_item(items, labels, key, context.scanner))
        else:
            columns[column_key] = _stack_items(items, labels, column_key, is_ragged, context)
        if key_hints := next((dataset.hints[key] for dataset in datasets if key in dataset.hints), None):
            item_key = join_keys(column_key, VALUES * isinstance(columns[column_key], RaggedColumn))
            # These two describe the axes of one member.
            hints[item_key] = key_hints._replace(is_replicated=False, format_details=None)
    return Table(columns, Dataset(label, {}, hints=hints))


def stack_ragged_rows(column: RaggedColumn, is_ragged: bool, scanner: Scanner) -> Column:
    """Return the stack of the rows of `column`, which a reader has joined already."""
    values = column.values.get("")
    if is_ragged or not values or len(lengths := np.unique(load_array(column.index.lengths, scanner))) != 1:
        return RaggedColumn(column.values, column.index)
    leading_shape = (column.row_count, int(lengths[0]))
    if isinstance(values, TextColumn):
        return TextColumn(values.strings.reshape(*leading_shape, *values.strings.shape[1:]))
    return DenseColumn(_ReshapedArray(values.array, 0, (*leading_shape, *values.array.shape[1:])))


def split_into_arrays(members: Sequence[Member]) -> list[Member]:
    """Return each array of `members` as a member, for --pack."""
    _validate_not_interleaved(members)
    arrays = []
    for name, dataset in members:
        for key in sort_keys(dataset):
            item, label = dataset.items[key], format_item_label(dataset, key)
            if not isinstance(item, Array) or not item.shape:
                raise ArrayctlError(
                    f"{label}: expected a numeric array with a first axis; skip it with --exclude"
                )
            hints = {"": dataset.hints[key]} if key in dataset.hints else {}
            arrays.append(Member(join_keys(name, key), Dataset(label, {"": item}, hints=hints)))
    return arrays


def _validate_not_interleaved(members: Sequence[Member]) -> None:
    labels_by_key: dict[str, str] = {}
    for _, dataset in members:
        # The numbered arrays of a group, such as the clips of one speaker, are rows and not columns.
        keys = [key for key in dataset.items if dataset.format or not key.isdigit()]
        for key in keys if len(keys) > 1 else ():
            if key in labels_by_key:
                other_key = next(other for other in keys if other != key)
                raise ArrayctlError(
                    f"{labels_by_key[key]} and {dataset.label} each contain several arrays, so --pack would "
                    f"interleave {key!r} and {other_key!r}; pass --stack instead, for one column per key"
                )
        labels_by_key |= dict.fromkeys(keys, dataset.label)


def _stack_items(
    items: list[Item], labels: list[str], key: str, is_ragged: bool, context: CombineContext
) -> Column:
    if all(isinstance(item, Value) for item in items):
        values = [item.value for item in items if isinstance(item, Value)]
        return stack_values(values, labels, is_ragged, context)
    stackable = [item for item in map(context.convert_value, items) if not isinstance(item, Value)]
    if len(stackable) < len(items):
        index = next(i for i, item in enumerate(items) if isinstance(context.convert_value(item), Value))
        array_label = next(
            label for label, item in zip(labels, items, strict=True) if not isinstance(item, Value)
        )
        raise ArrayctlError(f"{labels[index]} is a Python value, but {array_label} is an array")
    first = stackable[0]
    for item, label in zip(stackable, labels, strict=True):
        _validate_same_row_type(item, label, first, labels[0], key)
    is_dense = not first.shape or (not is_ragged and all(item.shape == first.shape for item in stackable))
    texts = [item.values for item in stackable if isinstance(item, Text)]
    arrays = [item for item in stackable if isinstance(item, Array)]
    if not is_dense:
        joined = (
            TextColumn(np.concatenate(texts)) if texts else DenseColumn(ConcatenatedArray(arrays, labels))
        )
        return _create_ragged_column(joined, [item.shape[0] for item in stackable], labels[0], context)
    if texts:
        return TextColumn(np.stack(texts))
    if not first.shape:
        arrays = [ReinterpretedArray(array, array.dtype, (1,)) for array in arrays]
    return DenseColumn(_ReshapedArray(ConcatenatedArray(arrays, labels), 0, (len(arrays), *first.shape)))


def stack_values(values: list[object], labels: list[str], is_ragged: bool, context: CombineContext) -> Column:
    """Convert all Python `values` together, so that 1 and 2.5, or [] and [1], get one dtype."""
    sequences = [value for value in values if isinstance(value, list | tuple)]
    lengths = list(map(len, sequences))
    if len(sequences) < len(values) or not (is_ragged or len(set(lengths)) > 1):
        return create_column(context.convert_value(Value(values)))
    joined = create_column(context.convert_value(Value([element for row in sequences for element in row])))
    if isinstance(joined, DenseColumn | TextColumn):
        return _create_ragged_column(joined, lengths, labels[0], context)
    return ListColumn(values)


def _create_ragged_column(
    values: DenseColumn | TextColumn, lengths: list[int], label: str, context: CombineContext
) -> RaggedColumn:
    index = ScannedIndex(InMemoryArray(INT64, np.array(lengths, np.int64)), context.scanner, label)
    return RaggedColumn({"": values}, index)


def _validate_same_row_type(
    item: Array | Text, label: str, expected: Array | Text, expected_label: str, key: str
) -> None:
    if len(item.shape) != len(expected.shape) or item.shape[1:] != expected.shape[1:]:
        raise ArrayctlError(
            f"{label} has shape {item.shape} and {expected_label} has {expected.shape}; "
            "only the first axis may differ between members"
        )
    dtypes = [part.dtype if isinstance(part, Array) else "str" for part in (item, expected)]
    if dtypes[0] != dtypes[1]:
        target = f"'{key}=DTYPE'" if key else "DTYPE"
        remedy = "expected one dtype" if "str" in dtypes else f"select one dtype with --to {target}"
        raise ArrayctlError(f"{label} is {dtypes[0]} and {expected_label} is {dtypes[1]}; {remedy}")


class _ReshapedArray(SlicedArray):
    """All of `source`, whose errors still name the member."""

    def locate_element(self, position: int) -> tuple[str, Array, int] | None:
        return self.source.locate_element(position)

"""Turns a flat dataset into a table. `values` beside consistent `lengths` or `offsets` is a ragged column."""

from collections.abc import Collection
from dataclasses import replace
from functools import partial

from arrayctl.devices.cpu import CPU
from arrayctl.errors import ArrayctlError
from arrayctl.messages import format_array_label
from arrayctl.model.access import Access
from arrayctl.model.arrays import Array
from arrayctl.model.columns import Column, Converter, DenseColumn, ReplicatedColumn, TextColumn, create_column
from arrayctl.model.dataset import NO_HINTS, Dataset, Text, join_keys
from arrayctl.model.item_names import LENGTHS, OFFSETS, VALUES
from arrayctl.model.ragged import RaggedColumn
from arrayctl.model.scanner import Scanner
from arrayctl.model.segments import InvalidLengthsError, ScannedIndex, SegmentIndex, iter_interval_ranges
from arrayctl.model.table import Table
from arrayctl.ops.cast.array import cast_array
from arrayctl.ops.cast.rules import Rules
from arrayctl.ops.column_names import RaggedCandidate, find_ragged_candidates
from arrayctl.ops.lengths import create_lengths, create_value_count_error
from arrayctl.ops.row_dimension import find_keys_without_rows
from arrayctl.ops.sparse_detection import (
    detect_sparse_columns,
    find_sparse_replicated_keys,
    protect_pairwise_columns,
)


def mark_replicated(dataset: Dataset, keys: Collection[str]) -> Dataset:
    """Return `dataset` with hints by which `detect_columns` gives `keys` no rows."""
    if not keys:
        return dataset
    hints = {key: dataset.hints.get(key, NO_HINTS)._replace(is_replicated=True) for key in keys}
    return replace(dataset, hints={**dataset.hints, **hints})


def flatten_with_hints(table: Table) -> Dataset:
    """Return the dataset from which `detect_columns` restores `table`, also its replicated columns."""
    keys = [
        key
        for key, column in table.columns.items()
        if isinstance(column, ReplicatedColumn) and create_column(column.item).row_count is not None
    ]
    return mark_replicated(table.flatten(), keys)


def create_row_column(values: Array | Text) -> DenseColumn | TextColumn:
    return TextColumn(values.values) if isinstance(values, Text) else DenseColumn(values)


def detect_columns(dataset: Dataset, scanner: Scanner, replicated_keys: Collection[str] = ()) -> Table:
    """Return `dataset` as a table. The lengths and offsets of each possible ragged column are read."""
    replicated_keys = {
        *replicated_keys,
        *find_sparse_replicated_keys(dataset.items),
        *(key for key, hints in dataset.hints.items() if hints.is_replicated),
    }
    replicated_keys |= find_keys_without_rows(dataset, replicated_keys)
    row_items = {key: item for key, item in dataset.items.items() if key not in replicated_keys}
    # By the key of each of their items, with the column's own key.
    grouped_columns: dict[str, tuple[str, Column]] = {
        **detect_sparse_columns(row_items, dataset.label, scanner)
    }
    ragged_errors: dict[str, ArrayctlError] = {}
    for candidate in find_ragged_candidates(row_items):
        try:
            column = _create_ragged_column(candidate, dataset.label, scanner)
        except InvalidLengthsError as error:
            # Ordinary arrays may have these names too.
            ragged_errors[candidate.key] = error
        else:
            index_keys = (join_keys(candidate.key, name) for name in column.index_converters)
            grouped_columns |= dict.fromkeys([*candidate.values, *index_keys], (candidate.key, column))
    columns: dict[str, Column] = {}
    for key, item in dataset.items.items():
        if key in grouped_columns:
            columns.setdefault(*grouped_columns[key])
        elif key in replicated_keys or key.startswith("__attrs__/"):
            columns[key] = ReplicatedColumn(item)
        else:
            columns[key] = create_column(item)
    return Table(protect_pairwise_columns(columns, dataset.label), dataset, ragged_errors)


def _create_ragged_column(candidate: RaggedCandidate, dataset_label: str, scanner: Scanner) -> RaggedColumn:
    """Use each index array that is consistent with the values. Raise if there is none."""
    indexes: list[SegmentIndex] = []
    converters: dict[str, Converter | None] = {}
    errors = []
    for key, array in sorted(candidate.indexes.items()):
        label, name = format_array_label(dataset_label, key), key.rpartition("/")[2]
        try:
            index = ScannedIndex(create_lengths(array, label, name == OFFSETS), scanner, label)
            for values_key, values in candidate.values.items():
                if values.shape[0] != index.value_count:
                    values_label = format_array_label(dataset_label, values_key)
                    raise create_value_count_error(values.shape, values_label, index, label)
        except InvalidLengthsError as error:
            errors.append(error)
            continue
        if not indexes or _have_equal_lengths(index, indexes[0], scanner):
            if name == LENGTHS and array.dtype.kind == "integer" and array.access.mode is Access.RANDOM:
                # The scan has validated them, and a slice of the stored array may refer to fewer sources.
                index.lengths = array
            indexes.append(index)
            keeps_dtype = name == LENGTHS or array.dtype.kind == "integer"
            rules, hint = Rules(exact=True), f" with --to '{key}=int64'"
            convert = partial(cast_array, target=array.dtype, rules=rules, device=CPU, label=label, hint=hint)
            converters[name] = convert if keeps_dtype else None
    if not indexes:
        raise errors[0]
    prefix_length = len(join_keys(candidate.key, VALUES)) + 1
    value_columns = {key[prefix_length:]: create_row_column(item) for key, item in candidate.values.items()}
    return RaggedColumn(value_columns, indexes[0], converters)


def _have_equal_lengths(left: SegmentIndex, right: SegmentIndex, scanner: Scanner) -> bool:
    def compare_range(start: int, stop: int) -> bool:
        return bool((left.lengths.read(start, stop) == right.lengths.read(start, stop)).all())

    if left.segment_count != right.segment_count:
        return False
    ranges = iter_interval_ranges(left.segment_count)
    return all(scanner.scan([left.lengths, right.lengths], ranges, compare_range))

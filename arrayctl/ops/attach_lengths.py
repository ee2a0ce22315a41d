"""--lengths: makes dense and text columns the values of ragged columns."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from arrayctl.errors import ArrayctlError
from arrayctl.messages import format_array_label
from arrayctl.model.columns import DenseColumn, ListColumn, TextColumn
from arrayctl.model.dataset import Dataset, Item
from arrayctl.model.ragged import RaggedColumn
from arrayctl.model.segments import ScannedIndex, SegmentIndex
from arrayctl.model.table import Table
from arrayctl.ops.column_detection import create_row_column
from arrayctl.ops.column_names import convert_list
from arrayctl.ops.lengths import create_value_count_error, extract_lengths
from arrayctl.ops.patterns import format_key_suggestions, match_required_keys
from arrayctl.ops.transform import Transform, TransformContext
from arrayctl.storage.input_spec import STDIO, InputSpec, Path, parse_input, parse_single_input


class _Lengths(NamedTuple):
    # None stands for all columns that have a row for each value.
    glob: str | None
    # An input, or a key of the table.
    source: InputSpec | str


@dataclass(frozen=True)
class AttachLengths(Transform):
    arguments: tuple[_Lengths, ...]

    sees_hidden_columns = True
    creates_ragged_columns = True

    @classmethod
    def from_options(cls, options: Mapping[str, Any]) -> Self | None:
        if not (lengths := options.get("lengths")):
            return None
        if isinstance(lengths, Mapping):
            return cls(tuple(_Lengths(glob, _parse_source(source)) for glob, source in lengths.items()))
        return cls(
            tuple(map(_parse_argument, [lengths] if isinstance(lengths, str | os.PathLike) else lengths))
        )

    @property
    def extra_inputs(self) -> list[InputSpec]:
        return [source for _, source in self.arguments if isinstance(source, InputSpec)]

    @property
    def referenced_keys(self) -> tuple[str, ...]:
        return tuple(source for _, source in self.arguments if isinstance(source, str))

    def apply(self, table: Table, context: TransformContext) -> Table:
        columns = dict(table.columns)
        for glob, source in self.arguments:
            dataset = _select_key(table, source) if isinstance(source, str) else context.load_input(source)
            index = ScannedIndex(extract_lengths(dataset), context.scanner, dataset.label)
            row_counts = {
                key: column.row_count
                for key, column in columns.items()
                if isinstance(column, DenseColumn | TextColumn | ListColumn)
                and key not in self.referenced_keys
            }
            if glob is None:
                keys = _find_value_keys(table, row_counts, index, context)
            else:
                keys = match_required_keys("--lengths", glob, row_counts, table.label)
            for key in keys:
                item, label = columns[key].flatten(key)[key], format_array_label(table.label, key)
                columns[key] = RaggedColumn(
                    {"": create_values_column(item, label, index, dataset.label)}, index
                )
        return table.with_columns(columns)


def create_values_column(
    item: Item, label: str, index: SegmentIndex, index_label: str
) -> DenseColumn | TextColumn:
    """Return `item` as a column, or raise unless it has one row for each value of `index`."""
    if (values := convert_list(item)) is None:
        raise ArrayctlError(f"{label}: values must be numbers or text; skip it with --exclude")
    if values.shape[:1] != (index.value_count,):
        raise create_value_count_error(values.shape, label, index, index_label)
    return create_row_column(values)


def _find_value_keys(
    table: Table, row_counts: dict[str, int], index: SegmentIndex, context: TransformContext
) -> list[str]:
    """Return the keys that --lengths without a glob applies to. The caller validates their row counts."""
    keys = [key for key in row_counts if key not in context.hidden_keys]
    if not any(row_counts[key] == index.value_count for key in keys):
        if not keys:
            raise ArrayctlError(f"{table.label}: --lengths finds no array that is not ragged already")
        return keys
    # Labels have a row for each length, and a Python list of any other length is replicated.
    return [
        key
        for key in keys
        if row_counts[key] == index.value_count
        or not (row_counts[key] == index.segment_count or isinstance(table.columns[key], ListColumn))
    ]


def _select_key(table: Table, key: str) -> Dataset:
    items = table.flatten().items
    if key not in items:
        raise ArrayctlError(
            f"--lengths {key!r} is neither a file nor a key of {table.label}; "
            f"{format_key_suggestions(key, items)}"
        )
    item = convert_list(items[key]) or items[key]
    return Dataset(format_array_label(table.label, key), {"": item}, format=table.source.format)


def _is_input(argument: Path) -> bool:
    return os.fspath(argument) == STDIO or os.path.exists(parse_input(argument).path)


def _parse_source(argument: Path) -> InputSpec | str:
    # A directory cannot be the lengths, and may have the name of a key by coincidence.
    if isinstance(argument, str) and (not _is_input(argument) or parse_input(argument).is_batch_directory):
        return argument
    return parse_single_input(argument)


def _parse_argument(argument: Path) -> _Lengths:
    glob, separator, source = os.fspath(argument).partition("=")
    # A path may contain "=", as split=train/lengths.npy does.
    if not separator or _is_input(argument):
        return _Lengths(None, _parse_source(argument))
    return _Lengths(glob, _parse_source(source))

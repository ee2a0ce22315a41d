"""What --pad, --chunk and --bin-pack share: the pad value, and the padded columns."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from arrayctl.devices.cpu import CPU
from arrayctl.errors import ArrayctlError, CastError, UsageError
from arrayctl.messages import format_array_label, format_names
from arrayctl.model.arrays import InMemoryArray
from arrayctl.model.columns import Column, DenseColumn, TextColumn
from arrayctl.model.dataset import NO_HINTS, Dataset, Hints, join_keys
from arrayctl.model.dtypes import DType, from_numpy
from arrayctl.model.gather import pad_segments
from arrayctl.model.item_names import LENGTHS, VALUES
from arrayctl.model.padded import PaddedArray
from arrayctl.model.ragged import RaggedColumn
from arrayctl.model.scanner import Scanner
from arrayctl.model.segments import StoredIndex, store_index
from arrayctl.model.strings import is_binary
from arrayctl.model.table import Table
from arrayctl.model.tree_spec import TreeSpec, flatten_tree
from arrayctl.ops.cast.array import cast_array
from arrayctl.ops.cast.rules import Rules
from arrayctl.ops.cast.selection import select_arrays
from arrayctl.ops.cast.transform import CastColumns
from arrayctl.ops.column_values import ColumnValues, parse_number, split_arguments
from arrayctl.ops.early_cast import cast_early, find_cast
from arrayctl.ops.transform import TransformContext

PADDED, SEGMENTS = "padded", "segments"


def parse_pad_values(options: Mapping[str, Any]) -> ColumnValues[str]:
    """Return --pad-value, and validate that the flags that pad are combined correctly."""
    flags = ["--pad"] if split_arguments("--pad", options.get("pad")) else []
    flags += [
        f"--{name}" for name in ("chunk", "bin-pack") if options.get(name.replace("-", "_")) is not None
    ]
    arguments = split_arguments("--pad-value", options.get("pad_value"))
    if len(flags) > 1:
        raise UsageError(f"expected one of --pad, --chunk and --bin-pack, found {' and '.join(flags)}")
    if arguments and not flags:
        raise UsageError("--pad-value needs --pad, --chunk or --bin-pack")
    if options.get("drop_last") and flags != ["--chunk"]:
        raise UsageError("--drop-last needs --chunk")
    return ColumnValues("--pad-value", tuple((glob, str(value)) for glob, value in arguments))


def pad_columns(
    table: Table,
    columns: Mapping[str, tuple[RaggedColumn, int]],
    pad_values: ColumnValues[str],
    context: TransformContext,
    segments: Column | None = None,
) -> Table:
    """Replace each key of `columns` by `padded`, `lengths` and any `segments`, for its column and length."""
    values_keys = [join_keys(key, VALUES, name) for key, (c, _) in columns.items() for name in c.values]
    texts = pad_values.resolve_keys(values_keys, table.label)
    columns = {
        key: (replace(column, index=store_index(column.index, context.scanner)), row_length)
        for key, (column, row_length) in columns.items()
    }
    if texts and (cast := find_cast(context)):
        # The keys and dtypes of the result determine the targets.
        result = _replace_columns(table, columns, {}, context.scanner, segments).flatten()
        columns = {
            key: (_cast_for_pad_values(column, key, texts, result, cast, context), row_length)
            for key, (column, row_length) in columns.items()
        }
    return _replace_columns(table, columns, texts, context.scanner, segments)


def _cast_for_pad_values(
    column: RaggedColumn,
    key: str,
    texts: Mapping[str, str],
    result: Dataset,
    cast: CastColumns,
    context: TransformContext,
) -> RaggedColumn:
    """Apply `cast` early to the values whose dtype cannot represent their pad value, like uint16 and -100."""
    values = dict(column.values)
    selections = {
        selection.key: selection for selection in select_arrays(result, cast.targets, lambda _: None)
    }
    for name, field in column.values.items():
        text, padded_key = texts.get(join_keys(key, VALUES, name)), join_keys(key, PADDED, name)
        selection = selections.get(padded_key)
        if selection and isinstance(field, DenseColumn) and parse_pad_value(text, field.array.dtype) is None:
            rules = cast.rules._replace(exact=cast.rules.exact or selection.must_be_exact)
            label, hints = format_array_label(result.label, key), result.hints[padded_key]
            values[name] = DenseColumn(
                cast_early(replace(cast, rules=rules), selection.target, field.array, label, hints, context)
            )
    return replace(column, values=values)


def _replace_columns(
    table: Table,
    columns: Mapping[str, tuple[RaggedColumn, int]],
    texts: Mapping[str, str],
    scanner: Scanner,
    segments: Column | None,
) -> Table:
    hints, attributes = dict(table.source.hints), dict(table.source.attributes)
    result: dict[str, Column] = {}
    for key, old_column in table.columns.items():
        if key not in columns:
            result[key] = old_column
            continue
        column, row_length = columns[key]
        index, label = store_index(column.index, scanner), format_array_label(table.label, key)
        new_columns: dict[str, Column] = {}
        for name, values in column.values.items():
            old_key, new_key = join_keys(key, VALUES, name), join_keys(key, PADDED, name)
            new_columns[new_key] = _pad_values(values, index, row_length, texts.get(old_key), label, new_key)
            hints[new_key] = hints.pop(old_key, hints.get(key, NO_HINTS))._replace(format_details=None)
            if old_key in attributes:
                attributes[new_key] = attributes.pop(old_key)
        index_columns = {join_keys(key, LENGTHS): DenseColumn(index.lengths)}
        new_columns |= index_columns | ({join_keys(key, SEGMENTS): segments} if segments else {})
        auxiliary_keys = [*index_columns, *(segments.flatten(join_keys(key, SEGMENTS)) if segments else ())]
        hints |= dict.fromkeys(auxiliary_keys, Hints(is_auxiliary=True))
        if existing_keys := sorted(new_columns.keys() & table.columns.keys()):
            raise ArrayctlError(
                f"{table.label}: the padded rows need the key {format_names(existing_keys)}, which exists; "
                "change it with --rename OLD=NEW"
            )
        result |= new_columns
    table = replace(table, columns=result, source=replace(table.source, hints=hints, attributes=attributes))
    return replace(table, source=replace(table.source, tree_spec=_update_tree_spec(table.flatten(), columns)))


def _pad_values(
    values: DenseColumn | TextColumn,
    index: StoredIndex,
    row_length: int,
    text: str | None,
    label: str,
    padded_key: str,
) -> Column:
    if isinstance(values, DenseColumn):
        if (pad_value := parse_pad_value(text, values.array.dtype)) is None:
            raise ArrayctlError(
                f"{label}: {values.array.dtype} cannot represent --pad-value {str(text)[:80]} exactly; "
                f"pass another value, or select a dtype that can with --to '{padded_key}=DTYPE'"
            )
        return DenseColumn(PaddedArray(values.array, index, row_length, pad_value))
    strings, text = values.strings, text or ""
    # The pad value may exceed the stored width, which the dtype's metadata has.
    padded = np.empty(
        (index.segment_count, row_length, *strings.shape[1:]), object if text else strings.dtype
    )
    pad_value = text.encode() if is_binary(strings) else text
    pad_segments(strings, index.lengths.read(0, len(padded)), pad_value, padded)
    return TextColumn(padded)


def parse_pad_value(text: str | None, dtype: DType) -> Any:
    """Return the scalar of `dtype.storage` that equals `text` exactly, or None. The default has zero bits."""
    if text is None:
        return np.zeros((), dtype.storage)[()]
    number = parse_number(text)
    # An integer beyond 64 bits gives an object array.
    if number is not None and dtype.kind != "raw" and (block := np.array([number])).dtype != object:
        source = InMemoryArray(from_numpy(block.dtype), block)
        with suppress(CastError):
            return cast_array(source, dtype, Rules(exact=True), CPU, "").read(0, 1)[0]
    return None


def _update_tree_spec(dataset: Dataset, padded_keys: Mapping[str, object]) -> TreeSpec | None:
    """Return a nesting that has all keys of `dataset`. A leaf may expand, but a container has fixed keys."""
    spec = dataset.tree_spec
    if not spec or padded_keys.keys() <= spec.leaf_keys:
        return spec
    if not any(spec.get_subtree(key) for key in padded_keys if key):
        return None
    tree: dict[str, Any] = {}
    for key in dataset.items:
        *groups, name = key.split("/")
        container = tree
        for group in groups:
            if not isinstance(container := container.setdefault(group, {}), dict):
                return None
        if name in container:
            return None
        container[name] = key
    return flatten_tree(tree, lambda value: True, dataset.label)[1]

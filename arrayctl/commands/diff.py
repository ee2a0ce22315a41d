"""`diff`: compare the contents of two files."""

import math
import reprlib
from typing import Any, Unpack

import numpy as np

from arrayctl.commands.config import (
    ReadOptions,
    create_run_context,
    parse_read_config,
    parse_temp_dir,
    validate_options,
)
from arrayctl.commands.input_reader import InputReader
from arrayctl.commands.inputs import validate_stdin_count
from arrayctl.engine.context import TaskContext
from arrayctl.engine.reports import DiffReport
from arrayctl.errors import ArrayctlError, UsageError, translate_os_errors
from arrayctl.formats.flat import convert_value_to_array
from arrayctl.model.arrays import Array, Shape
from arrayctl.model.boxes import unravel_index
from arrayctl.model.dataset import Item, SkippedItem, Text, Value
from arrayctl.model.dtypes import BY_NAME
from arrayctl.model.views import ReinterpretedArray
from arrayctl.ops.compare import Difference, DifferenceSummary, compare_arrays
from arrayctl.ops.number_lists import flatten_number_lists
from arrayctl.storage.input_spec import Path, parse_single_input


def diff(
    a: Path, b: Path, *, atol: float = 0.0, rtol: float = 0.0, **options: Unpack[ReadOptions]
) -> DiffReport:
    """Compare keys, shapes and values. Values are equal if both are NaN, or |a - b| <= atol + rtol * |b|."""
    validate_options(options, ReadOptions)
    if not (0 <= atol < math.inf and 0 <= rtol < math.inf):
        raise UsageError(f"--atol and --rtol must be finite and not negative, found {atol} and {rtol}")
    specs = [parse_single_input(a), parse_single_input(b)]
    validate_stdin_count(specs)
    with (
        TaskContext(create_run_context(options), parse_temp_dir(options)) as context,
        translate_os_errors("cannot compare"),
    ):
        readers = [InputReader(spec, parse_read_config(options), context) for spec in specs]
        left, right = map(_load_all_items, readers)
        left, right = flatten_number_lists(left, right), flatten_number_lists(right, left)
        if len(left) == len(right) == 1 and "" in (*left, *right):
            # An unnamed array matches any key.
            key = max(*left, *right)
            left, right = ({key: next(iter(items.values()))} for items in (left, right))
        common_keys = [key for key in left if key in right]
        common_items = [items[key] for items in (left, right) for key in common_keys]
        context.stage_arrays(
            [item for item in common_items if isinstance(item, Array)], are_read_separately=True
        )
        rows = [
            {"key": key} | _compare_items(left[key], right[key], atol, rtol, context) for key in common_keys
        ]
        for reader in readers:
            reader.verify()
    only_in_a, only_in_b = (
        [key for key in left if key not in right],
        [key for key in right if key not in left],
    )
    is_equal = not only_in_a and not only_in_b and all(row["equal"] for row in rows)
    return {
        "equal": is_equal,
        "arrays": rows,
        "only_in_a": only_in_a,
        "only_in_b": only_in_b,
        "notes": context.notes,
    }


def _load_all_items(reader: InputReader) -> dict[str, Item]:
    """Raise for data that other commands skip with a note, because the inputs could differ in it."""
    for key, entry in reader.entries.items():
        if isinstance(entry.content, SkippedItem) and entry.content.contains_data:
            remedy = f"; to compare the rest, pass --exclude {key!r}" if len(reader.entries) > 1 else ""
            raise ArrayctlError(f"cannot compare {reader.format_label(key)}: {entry.content.reason}{remedy}")
    return reader.load_dataset().items


def _compare_items(a: Item, b: Item, atol: float, rtol: float, context: TaskContext) -> dict[str, Any]:
    a, b = convert_value_to_array(a), convert_value_to_array(b)
    shapes = [() if isinstance(item, Value) else item.shape for item in (a, b)]
    row: dict[str, Any] = {
        "dtypes": [_get_dtype_name(a), _get_dtype_name(b)],
        "shapes": list(map(list, shapes)),
    }
    summary = None
    is_comparable = type(a) is type(b)
    if isinstance(a, Array) and isinstance(b, Array):
        is_comparable = a.dtype == b.dtype or "raw" not in (a.dtype.kind, b.dtype.kind)
        if is_comparable and a.dtype.kind == "raw":
            # Such values cannot be decoded, so their bit patterns are compared exactly.
            unsigned = BY_NAME[f"uint{8 * a.dtype.itemsize}"]
            a, b, atol, rtol = ReinterpretedArray(a, unsigned), ReinterpretedArray(b, unsigned), 0, 0
    if shapes[0] != shapes[1] or not is_comparable:
        # An empty list has no element type.
        return row | {"equal": shapes[0] == shapes[1] and 0 in shapes[0], "differences": None}
    if isinstance(a, Array) and isinstance(b, Array):
        summary = compare_arrays(a, b, atol, rtol, context)
    elif isinstance(a, Text) and isinstance(b, Text):
        if (positions := np.flatnonzero(a.values != b.values)).size:
            position = int(positions[0])
            first = Difference(position, a.values.flat[position], b.values.flat[position], math.inf)
            summary = DifferenceSummary(positions.size, first, first)
    elif isinstance(a, Value) and isinstance(b, Value) and a != b and repr(a) != repr(b):
        first = Difference(0, reprlib.repr(a.value), reprlib.repr(b.value), math.inf)
        summary = DifferenceSummary(1, first, first)
    if not summary:
        return row | {"equal": True, "differences": 0}
    return row | {
        "equal": False,
        "differences": summary.difference_count,
        "first": _describe_difference(summary.first, shapes[0]),
        "largest": _describe_difference(summary.largest, shapes[0]),
    }


def _get_dtype_name(item: Item) -> str:
    if isinstance(item, Value):
        return type(item.value).__name__
    return item.dtype.name if isinstance(item, Array) else "str"


def _describe_difference(difference: Difference, shape: Shape) -> dict[str, Any]:
    values = {"a": difference.a, "b": difference.b, "difference": difference.magnitude}
    index = list(unravel_index(difference.position, shape))
    return {"index": index} | {name: _convert_to_json(value) for name, value in values.items()}


def _convert_to_json(value: Any) -> Any:
    """JSON has no NaN, infinity or complex numbers, so they become strings."""
    is_json = isinstance(value, int | str) or (isinstance(value, float) and math.isfinite(value))
    return value if is_json else str(value)

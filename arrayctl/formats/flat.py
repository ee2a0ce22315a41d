"""Converts a dataset's items for the formats that store only named arrays."""

from typing import Any

import numpy as np

from arrayctl.errors import ArrayctlError
from arrayctl.formats.base import WriteContext
from arrayctl.formats.elements import get_storage_dtype
from arrayctl.formats.strings import encode_fixed_length_strings
from arrayctl.messages import format_array_label, format_names
from arrayctl.model.arrays import Array, InMemoryArray
from arrayctl.model.buffers import Block
from arrayctl.model.dataset import Dataset, Item, Text, Value
from arrayctl.model.dtypes import BY_NAME


def flatten_items(dataset: Dataset, context: WriteContext) -> dict[str, Array | Text]:
    """Return the items of `dataset`. Python values become arrays; None and empty containers are skipped."""
    items: dict[str, Array | Text] = {}
    empty_keys = []
    for name, item in dataset.items.items():
        if isinstance(item, Value) and item.value in (None, [], (), {}):
            empty_keys.append(name)
            continue
        if isinstance(item := convert_value_to_array(item), Value):
            raise ArrayctlError(
                f"{format_array_label(dataset.label, name)}: only .pt can store this Python value "
                f"({type(item.value).__name__}); write .pt, or --exclude it"
            )
        items[name if name or len(dataset.items) > 1 else dataset.default_key] = item
    if empty_keys:
        context.add_note(
            f"{dataset.label}: skipped because they are None or empty: {format_names(empty_keys)}"
        )
    return items


def convert_value_to_array(item: Item) -> Item:
    """Return a `Value` as an array or as text if that is lossless, and any other `item` unchanged."""
    if not isinstance(item, Value) or (values := convert_to_array_losslessly(item.value)) is None:
        return item
    return Text(values) if values.dtype == object else InMemoryArray(get_storage_dtype(values.dtype), values)


def convert_to_array_losslessly(value: Any) -> Block | None:
    """Return nested lists of numbers or of strings as an array, or None if a value would change."""
    try:
        objects = np.array(value, dtype=object)
        elements = objects.reshape(-1).tolist()
        types = set(map(type, elements))
        if types in ({str}, {bytes}):
            return objects
        if not types <= {bool, int, float, complex}:
            return None
        numbers = np.array(elements)
    except ValueError, OverflowError:
        return None
    is_exact = len(types) == 1 and int not in types
    is_exact = is_exact or all(a == b or a != a for a, b in zip(numbers.tolist(), elements, strict=True))
    return numbers.reshape(objects.shape) if is_exact and numbers.dtype != object else None


def convert_to_numpy_payload(item: Array | Text, label: str, suffix: str) -> tuple[np.dtype[Any], Array]:
    """Return the dtype and the elements with which a .npy file stores `item`."""
    if isinstance(item, Text):
        return encode_fixed_length_strings(item, label)
    if not item.dtype.is_numpy_native:
        raise create_unsupported_dtype_error(label, suffix, item.dtype.name)
    return item.dtype.storage, item


def create_unsupported_dtype_error(label: str, suffix: str, dtype: str) -> ArrayctlError:
    remedy = f"cast it with --to {'complex64' if dtype == 'complex128' else 'float32'}"
    return ArrayctlError(
        f"{label}: {suffix} cannot store {'strings' if dtype == 'str' else dtype}; "
        f"write {'.safetensors' if dtype.startswith('float6_') else '.pt'}, "
        f"or {remedy if dtype in BY_NAME else '--exclude it'}"
    )

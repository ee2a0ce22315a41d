"""netCDF-4 variables: which datasets the CF conventions apply to, default fill values, and padding."""

from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from arrayctl.formats import cf
from arrayctl.formats.hdf5.attributes import ObjectAttributes
from arrayctl.formats.hdf5.types import read_fill_value
from arrayctl.model.arrays import Array, Shape
from arrayctl.model.buffers import Block
from arrayctl.model.dataset import DeferredItem, Entry, Item, Text
from arrayctl.model.item_names import VALUES

# What netCDF stores for a missing element of a variable without `_FillValue`, by kind and item size.
_DEFAULT_FILLS = {
    "i1": -127,
    "u1": 255,
    "i2": -32767,
    "u2": 65535,
    "i4": -2147483647,
    "u4": 4294967295,
    "i8": -9223372036854775806,
    "u8": 18446744073709551614,
    "f4": 9.969209968386869e36,
    "f8": 9.969209968386869e36,
}


class Decoding(NamedTuple):
    """The effect of decoding a variable on its attributes."""

    consumed_names: frozenset[str] = frozenset()
    # The values of those consumed attributes that remain meaningful in decoded units.
    replacements: Mapping[str, Any] = {}
    is_masked: bool = False
    default_fill: Any = None


def decode_variable(
    entry: Entry, dataset_id: Any, attributes: ObjectAttributes, is_netcdf: bool
) -> tuple[Entry, Decoding]:
    array = entry.content
    if not isinstance(array, Array):
        return entry, Decoding()
    has_fill = not attributes.names.isdisjoint(cf.MASKING_NAMES)
    # Other software uses the names of the packing attributes with other meanings.
    names = attributes.names if is_netcdf or has_fill else attributes.names - set(cf.PACKING_NAMES)
    relevant_names = (*cf.PACKING_NAMES, *cf.MASKING_NAMES, *cf.RANGE_NAMES, "_Unsigned")
    values = {name: attributes[name] for name in relevant_names if name in names}
    default_fill = _get_default_fill(array) if is_netcdf and "_FillValue" not in values else None
    # An integer can use its complete range: a byte always, and any other if netCDF does not prefill it.
    if default_fill is not None and array.dtype.kind == "integer":
        is_reserved = array.dtype.itemsize > 1 and read_fill_value(dataset_id) == default_fill
        default_fill = default_fill if is_reserved else None
    if not values and default_fill is None:
        return entry, Decoding()
    entry, consumed_names = cf.decode_variable(entry, values, default_fill)
    replacements = {}
    if not consumed_names.isdisjoint((*cf.PACKING_NAMES, "_Unsigned")):
        replacements = cf.decode_attributes(values, array.dtype.storage)
    return entry, Decoding(consumed_names, replacements, has_fill or default_fill is not None, default_fill)


def pad_entries(
    entries: dict[str, Entry], key: str, dataset_id: Any, shape: Shape, attributes: ObjectAttributes
) -> dict[str, Entry]:
    """Extend the `entries` of the variable `key` to `shape`, as netCDF does on unlimited dimensions."""
    fill_value = read_fill_value(dataset_id)
    if fill_value is None:
        fill_value = next(iter(cf.get_numbers(attributes, "_FillValue")), None)
    padded_entries = {}
    for item_key, entry in entries.items():
        content, item_fill = entry.content, fill_value if item_key == key else 0
        if isinstance(content, Array):
            entry = entry._replace(content=_pad_item(content, shape, item_fill))
        elif isinstance(content, DeferredItem) and content.shape and item_key != f"{key}/{VALUES}":
            load = partial(lambda item, fill: _pad_item(item.load(), shape, fill), content, item_fill)
            padded_shape = shape + content.shape[len(shape) :]
            entry = entry._replace(content=DeferredItem(content.dtype, padded_shape, load))
        padded_entries[item_key] = entry
    return padded_entries


def _get_default_fill(array: Array) -> Any:
    storage = array.dtype.storage
    value = _DEFAULT_FILLS.get(f"{storage.kind}{storage.itemsize}") if array.dtype.is_numpy_native else None
    return None if value is None else storage.type(value)


def _pad_item(item: Item, outer_shape: Shape, fill_value: Any) -> Item:
    assert isinstance(item, Array | Text)
    shape = (*map(max, outer_shape, item.shape, strict=False), *item.shape[len(outer_shape) :])
    if isinstance(item, Array):
        fill_value = _get_default_fill(item) if fill_value is None else fill_value
        return _PaddedArray(item, shape, fill_value if isinstance(fill_value, np.number) else 0)
    fill_bytes = fill_value if isinstance(fill_value, bytes) else b""
    is_binary = item.values.size and isinstance(item.values.flat[0], bytes)
    strings = np.empty(shape, item.values.dtype)
    strings.fill(fill_bytes if is_binary else fill_bytes.decode(errors="replace"))
    strings[tuple(map(slice, item.shape))] = item.values
    return Text(strings)


class _PaddedArray(Array):
    """`source` in the leading corner of `shape`, and `fill_value` elsewhere."""

    def __init__(self, source: Array, shape: Shape, fill_value: Any) -> None:
        super().__init__(source.dtype, shape)
        self.sources = (source,)
        self._fill_value = fill_value
        self.own_working_bytes = (
            0 if source.shape[1:] == shape[1:] else 8 * len(shape) * self.elements_per_read
        )

    def read_into(self, start: int, out: Block) -> None:
        (source,) = self.sources
        if source.shape[1:] == self.shape[1:]:
            stored_count = min(max(0, source.size - start), len(out))
            out[stored_count:] = self._fill_value
            if stored_count:
                source.read_into(start, out[:stored_count])
            return
        out[:] = self._fill_value
        indexes = np.unravel_index(np.arange(start, start + len(out)), self.shape)
        is_stored = np.all([index < size for index, size in zip(indexes, source.shape, strict=True)], axis=0)
        if stored_count := int(is_stored.sum()):
            # The stored elements of a range are consecutive in the source.
            first = is_stored.argmax()
            source_start = int(np.ravel_multi_index([index[first] for index in indexes], source.shape))
            out[is_stored] = source.read(source_start, source_start + stored_count)

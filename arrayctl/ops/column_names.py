"""Recognizes the items of ragged, padded and sparse columns by their names and shapes. Nothing is read."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from arrayctl.model.arrays import Array, InMemoryArray
from arrayctl.model.buffers import Block
from arrayctl.model.dataset import Item, Text, Value, join_keys
from arrayctl.model.dtypes import from_numpy
from arrayctl.model.item_names import (
    INDEX_NAMES,
    IS_ARRAY,
    LENGTHS,
    MATLAB_NAMES,
    SCIPY_NAMES,
    SHAPE,
    TORCH_NAMES,
    VALUES,
    SparseNames,
)

_SPARSE_NAMES = (SCIPY_NAMES, MATLAB_NAMES, *TORCH_NAMES.values())
# The integer arrays that describe a matrix, including those of scipy's COO and DIA formats.
_SCIPY_INDEX_NAMES = ("indices", "indptr", "row", "col", "coords", "offsets", SHAPE)


class RaggedCandidate(NamedTuple):
    """Items under `key` whose names are those of a ragged column. Both mappings have complete keys."""

    key: str
    values: dict[str, Array | Text]
    indexes: dict[str, Array]


def find_index_keys(items: Mapping[str, Item]) -> set[str]:
    """Return the keys that describe ragged, padded or sparse values."""
    keys = {key for candidate in find_ragged_candidates(items) for key in candidate.indexes}
    padded_groups = {f"/{key}/".rpartition("/padded/")[0][1:] for key in items if "/padded/" in f"/{key}/"}
    for group in padded_groups:
        if (lengths_key := join_keys(group, LENGTHS)) in items:
            prefix = join_keys(group, "segments/")
            keys.update([lengths_key], (key for key in items if key.startswith(prefix)))
    return keys | find_sparse_index_keys(items)


def find_ragged_candidates(items: Mapping[str, Item]) -> list[RaggedCandidate]:
    indexes: dict[str, dict[str, Array]] = {}
    for key, item in items.items():
        if key.endswith(INDEX_NAMES) and isinstance(item, Array) and item.dtype.kind in ("integer", "float"):
            group, _, name = key.rpartition("/")
            if name in INDEX_NAMES:
                indexes.setdefault(group, {})[key] = item
    values: dict[str, dict[str, Array | Text]] = {}
    for key, item in items.items() if indexes else ():
        group, separator, _ = f"/{key}/".rpartition(f"/{VALUES}/")
        if separator and group[1:] in indexes and (array := convert_list(item)) and array.shape:
            values.setdefault(group[1:], {})[key] = array
    # The column takes the key of its group, so no item may have that key.
    return [RaggedCandidate(key, values[key], indexes[key]) for key in values if key not in items]


def convert_list(item: Item) -> Array | Text | None:
    """Return `item` as an array or as text, or None if it is no list of strings or numbers of one type.

    A .pt file stores text as such a list.
    """
    if not isinstance(item, Value):
        return item
    if not isinstance(item.value, list | tuple):
        return None
    with suppress(ValueError, OverflowError):
        objects = np.array(item.value, object)
        types = set(map(type, objects.flat))
        if types <= {str, bytes}:
            return Text(objects)
        if types in ({bool}, {int}, {float}):
            values: Block = objects.astype(types.pop())
            return InMemoryArray(from_numpy(values.dtype), values)
    return None


def find_sparse_index_keys(items: Mapping[str, Item]) -> set[str]:
    """Return the keys of the indices, offsets and shapes of sparse matrices."""
    keys = set()
    for group in iter_groups_with_shape(items):
        if names := find_sparse_names(items, group):
            keys |= {join_keys(group, name) for name in (names.indices, names.offsets, SHAPE, IS_ARRAY)}
        elif is_scipy_matrix(items, group):
            keys |= {join_keys(group, name) for name in (*_SCIPY_INDEX_NAMES, IS_ARRAY)}
    return keys & items.keys()


def iter_groups_with_shape(items: Mapping[str, Item]) -> Iterator[str]:
    for key, item in items.items():
        if key.endswith(SHAPE) and _is_integer_vector(item):
            group, _, name = key.rpartition("/")
            # The column takes the key of its group, so no item may have that key.
            if name == SHAPE and group not in items:
                yield group


def _is_integer_vector(item: Item | None) -> bool:
    return isinstance(item, Array) and len(item.shape) == 1 and item.dtype.kind == "integer"


def find_sparse_names(items: Mapping[str, Item], group: str) -> SparseNames | None:
    for names in _SPARSE_NAMES:
        values, indices, offsets, shape = (items.get(join_keys(group, name)) for name in (*names[:3], SHAPE))
        if _is_integer_vector(indices) and _is_integer_vector(offsets):
            assert isinstance(shape, Array)
            if isinstance(values, Array) and len(values.shape) == 1 and shape.size == 2:
                return names
    return None


def is_scipy_matrix(items: Mapping[str, Item], group: str) -> bool:
    names = {name for name in ("data", *_SCIPY_INDEX_NAMES) if join_keys(group, name) in items}
    has_coordinates = names >= {"row", "col"} or "coords" in names or names >= {"indices", "indptr"}
    return "data" in names and (has_coordinates or "offsets" in names)

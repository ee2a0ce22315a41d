"""The sparse matrices of anndata and MATLAB 7.3, whose shape is an attribute of their group.

In a dataset, the shape is the item `KEY/shape` and the compressed axis is `KEY/format`, as in scipy's .npz.
So both survive a format without attributes, and follow a selection of rows.
"""

from collections.abc import Callable, Container, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from arrayctl.model.arrays import Array, InMemoryArray, validate_shape
from arrayctl.model.dataset import Dataset, Entry, Text, join_keys
from arrayctl.model.dtypes import FLOAT64, INT64, UINT8
from arrayctl.model.strings import create_string_array

# Returns the attribute of one group with the given name, or None.
type AttributeGetter = Callable[[str], Any]

ATTRIBUTE_NAMES = frozenset({"encoding-type", "h5sparse_format", "MATLAB_sparse"})
_FORMATS = {"csr_matrix": "csr", "csc_matrix": "csc", "csr": "csr", "csc": "csc"}
# The parts of an AnnData object whose first axis is not the observations.
_REPLICATED_GROUPS = ("var", "varm", "varp", "uns", "raw/var", "raw/varm")


def add_sparse_entries(entries: dict[str, Entry], groups: Mapping[str, AttributeGetter]) -> None:
    """Add each matrix's shape and format to `entries`, and mark the parts of AnnData without rows."""
    replicated_keys = []
    for key, get_attribute in groups.items():
        encoding = _get_text(get_attribute, "encoding-type")
        if matrix_format := _get_matrix_format(get_attribute):
            shape = get_attribute(_get_shape_attribute_name(get_attribute))
            if shape is not None and join_keys(key, "indptr") in entries:
                entries.setdefault(join_keys(key, "shape"), _create_shape_entry(np.ravel(shape).tolist()))
                entries.setdefault(join_keys(key, "format"), create_format_entry(matrix_format))
        elif (row_count := get_attribute("MATLAB_sparse")) is not None:
            is_logical = _get_text(get_attribute, "MATLAB_class") == "logical"
            _add_matlab_entries(entries, key, np.asarray(row_count).item(), is_logical)
        elif encoding == "categorical":
            replicated_keys.append(join_keys(key, "categories"))
            if codes := entries.get(codes_key := join_keys(key, "codes")):
                entries[codes_key] = codes._replace(hints=codes.hints._replace(is_auxiliary=True))
        elif encoding == "dataframe":
            # Before anndata 0.8, categories are in this group, and the root has no attribute.
            replicated_keys.append(join_keys(key, "__categories"))
            root, _, name = key.rpartition("/")
            replicated_keys += [join_keys(root, group) for group in _REPLICATED_GROUPS if name == "obs"]
    prefixes = tuple(f"{key}/" for key in replicated_keys)
    for key, entry in entries.items() if prefixes else ():
        if f"{key}/".startswith(prefixes):
            entries[key] = entry._replace(hints=entry.hints._replace(is_replicated=True))


def _add_matlab_entries(entries: dict[str, Entry], key: str, row_count: Any, is_logical: bool) -> None:
    offsets = entries.get(join_keys(key, "jc"))
    if not offsets or not isinstance(offsets.content, Array):
        return
    # A matrix of zeros has neither values nor row indexes.
    if join_keys(key, "data") not in entries and join_keys(key, "ir") not in entries:
        for name, dtype in (("data", UINT8 if is_logical else FLOAT64), ("ir", offsets.content.dtype)):
            entries[join_keys(key, name)] = Entry(InMemoryArray(dtype, np.empty(0, dtype.storage)))
    entries.setdefault(join_keys(key, "shape"), _create_shape_entry([row_count, offsets.content.size - 1]))


def _create_shape_entry(sizes: list[Any]) -> Entry:
    return Entry(InMemoryArray(INT64, np.array(validate_shape(sizes), np.int64)))


def move_shapes_to_attributes(dataset: Dataset) -> Dataset:
    """Return `dataset` as anndata stores it: the inverse of `add_sparse_entries`."""
    items, attributes = dict(dataset.items), dict(dataset.attributes)
    for key, values in dataset.attributes.items():
        shape = items.get(join_keys(key, "shape"))
        if _get_matrix_format(values.get) and isinstance(shape, Array) and shape.shape == (2,):
            attributes[key] = values | {_get_shape_attribute_name(values.get): shape.read_all()}
            del items[join_keys(key, "shape")]
            items.pop(join_keys(key, "format"), None)
    return replace(dataset, items=items, attributes=attributes)


def is_format_item(key: str, value: Any, keys: Container[str]) -> bool:
    """Return whether `key`, with the string `value`, is the format of a CSR or CSC matrix in `keys`."""
    parent, _, name = key.rpartition("/")
    return name == "format" and value in ("csr", "csc") and join_keys(parent, "indptr") in keys


def create_format_entry(matrix_format: str) -> Entry:
    return Entry(Text(create_string_array([matrix_format], (), len(matrix_format))))


def _get_matrix_format(get_attribute: AttributeGetter) -> str | None:
    encoding = _get_text(get_attribute, "encoding-type") or _get_text(get_attribute, "h5sparse_format")
    return _FORMATS.get(encoding)


def _get_shape_attribute_name(get_attribute: AttributeGetter) -> str:
    return "shape" if get_attribute("h5sparse_shape") is None else "h5sparse_shape"


def _get_text(get_attribute: AttributeGetter, name: str) -> str:
    value = get_attribute(name)
    return value.decode("latin-1") if isinstance(value, bytes) else value if isinstance(value, str) else ""

"""Decides which datasets and groups an HDF5 output has, with which datatypes and attributes."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, NamedTuple

import h5py
import numpy as np
from h5py import h5t

from arrayctl.formats import cf
from arrayctl.formats.base import WriteContext
from arrayctl.formats.flat import flatten_items
from arrayctl.formats.hdf5.attributes import NO_VALUE
from arrayctl.formats.hdf5.cf_attributes import convert_cf_attributes, convert_exactly
from arrayctl.formats.hdf5.files import LOCK
from arrayctl.formats.hdf5.records import Elements, Items, Member, assemble_elements
from arrayctl.formats.hdf5.storage import StoredAttribute, StoredDataset, StoredGroup
from arrayctl.formats.hdf5.types import create_datatype
from arrayctl.formats.strings import encode_byte_strings
from arrayctl.messages import format_array_label
from arrayctl.model.arrays import Array, Shape
from arrayctl.model.dataset import NO_HINTS, STORAGE_ATTRIBUTE, Dataset, Text
from arrayctl.model.masking import MaskedArray

# By name: a StoredAttribute, or a value that h5py chooses a datatype for.
type OutputAttributes = dict[str, Any]

_SCALE_NAMES = ("CLASS", "NAME")


@dataclass(eq=False)
class OutputDataset:
    key: str
    label: str
    datatype: Any
    # None for a null dataspace.
    shape: Shape | None
    members: list[Member]
    attributes: OutputAttributes
    stored: StoredDataset | None = None
    fill_value: Any = None
    # Set for a resizable dataset.
    max_shape: tuple[int | None, ...] | None = None

    @property
    def array(self) -> Array | None:
        """The elements as they are stored, if their datatype has a fixed length."""
        content = self.members[0].content if self.members and not self.members[0].path else None
        return content if isinstance(content, Array) else None


class OutputGroup(NamedTuple):
    attributes: Mapping[str, Any] = MappingProxyType({})
    stored: StoredGroup | None = None


class Outputs(NamedTuple):
    label: str
    datasets: list[OutputDataset]
    # Without those that only contain other objects.
    groups: dict[str, OutputGroup]
    # The netCDF dimensions without a coordinate variable, by key.
    placeholders: dict[str, StoredDataset]


def plan_outputs(dataset: Dataset, context: WriteContext) -> Outputs:
    items = flatten_items(dataset, context)
    stored_datasets = {
        key: stored
        for key, values in dataset.attributes.items()
        if isinstance(stored := values.get(STORAGE_ATTRIBUTE), StoredDataset)
    }
    # The fields of a record and the parts of variable-length rows are items under their dataset's key.
    items_by_owner: dict[str, dict[str, Array | Text]] = defaultdict(dict)
    for key, item in items.items():
        owner = key
        while stored_datasets and owner and owner not in stored_datasets:
            owner = owner.rpartition("/")[0]
        items_by_owner[owner or key][key] = item

    outputs = Outputs(dataset.label, [], {}, {})
    for owner, owned_items in items_by_owner.items():
        if output := _restore_dataset(dataset, owner, owned_items, stored_datasets.get(owner)):
            outputs.datasets.append(output)
        else:
            outputs.datasets.extend(_plan_dataset(dataset, key, item) for key, item in owned_items.items())

    dataset_keys = {output.key for output in outputs.datasets}
    parent_keys = _get_ancestor_keys(dataset_keys) if dataset.attributes else set()
    for key, values in dataset.attributes.items():
        stored, parent = values.get(STORAGE_ATTRIBUTE), key.rpartition("/")[0]
        if key in dataset_keys:
            continue
        if key in parent_keys or stored is None:
            outputs.groups[key] = _plan_group(values)
        elif parent not in parent_keys and parent not in outputs.groups:
            continue
        elif isinstance(stored, StoredGroup):
            outputs.groups[key] = _plan_group(values)
        elif stored.is_placeholder:
            outputs.placeholders[key] = stored
        elif stored.shape is None and stored.datatype:
            label, datatype = format_array_label(dataset.label, key), h5t.decode(stored.datatype)
            attributes = _select_attributes(values)
            outputs.datasets.append(OutputDataset(key, label, datatype, None, [], attributes, stored))
    return outputs


def _get_ancestor_keys(keys: set[str]) -> set[str]:
    ancestors = {""}
    for key in keys:
        while (key := key.rpartition("/")[0]) not in ancestors:
            ancestors.add(key)
    return ancestors


def _format_label(dataset: Dataset, key: str) -> str:
    is_unnamed = "" in dataset.items and len(dataset.items) == 1
    return format_array_label(dataset.label, "" if is_unnamed else key)


def _plan_group(values: Mapping[str, Any]) -> OutputGroup:
    attributes, stored = _select_attributes(values), values.get(STORAGE_ATTRIBUTE)
    if isinstance(stored, StoredDataset):
        # Its fields have become separate datasets, and a group cannot be of a dataset's class.
        return OutputGroup({name: value for name, value in attributes.items() if name != "CLASS"})
    return OutputGroup(attributes, stored)


def _plan_dataset(dataset: Dataset, key: str, item: Array | Text) -> OutputDataset:
    """Return a dataset whose datatype follows from `item` alone."""
    label = _format_label(dataset, key)
    if isinstance(item, Array):
        datatype = create_datatype(item.dtype, label)
    else:
        item = encode_byte_strings(item, label) or item
        dtype = h5py.string_dtype() if isinstance(item, Text) else np.dtype(f"S{item.dtype.itemsize}")
        with LOCK:
            datatype = h5t.py_create(dtype, logical=True)
    attributes = _select_attributes(dataset.attributes.get(key, {}))
    return OutputDataset(key, label, datatype, item.shape, [Member((), datatype, item)], attributes)


def _restore_dataset(
    dataset: Dataset, key: str, items: Items, stored: StoredDataset | None
) -> OutputDataset | None:
    """Return `items` as the one dataset that they were read from, if they still fit it."""
    if stored is None or not stored.datatype or stored.shape is None:
        return None
    item, datatype = items.get(key), h5t.decode(stored.datatype)
    values = dict(dataset.attributes[key])
    if dataset.is_shard:
        if item is None and not _must_stay_assembled(dataset, items, stored):
            return None
        if any(scale.netcdf_id is not None for scales in stored.dimensions for scale in scales):
            # With NaN as their fill value, floats need no decoding, and without chunks they can be mapped.
            stored = stored._replace(is_masked=True, max_shape=None)
    elif isinstance(item, MaskedArray) and item.only_masks(stored.default_fill):
        # The stored values need no attribute to have the same meaning.
        item, stored = item.source, stored._replace(is_masked=False)
    if item is not None and datatype.get_class() in (h5t.INTEGER, h5t.FLOAT):
        elements = None
    else:
        elements = assemble_elements(datatype, key, items, _format_label(dataset, key))
    if elements is None:
        if item is None or len(items) > 1:
            return None
        plain = _plan_dataset(dataset, key, item)
        elements = Elements(plain.datatype, item.shape, plain.members)

    fill_value = stored.fill_value
    if isinstance(item, Array) and stored.dtype:
        is_retyped = item.dtype != stored.dtype
        values = convert_cf_attributes(values, item.dtype, stored)
        if "_FillValue" in values and values["_FillValue"] is not dataset.attributes[key].get("_FillValue"):
            fill_value = values["_FillValue"][0]
        elif is_retyped or elements.datatype.dtype.kind != datatype.dtype.kind:
            # Decoding changes the kind of number, and the meaning of each.
            declared = convert_exactly(cf.get_numbers(values, "_FillValue"), item.dtype)
            candidates = declared if declared.size else convert_exactly(np.ravel(fill_value), item.dtype)
            fill_value = next(iter(candidates), None)
    elif elements.datatype != datatype:
        fill_value = None
    has_same_shape = elements.shape == stored.shape
    if "NROWS" in values and not has_same_shape and cf.get_text(values, "CLASS") == "TABLE":
        values["NROWS"] = np.int64(elements.shape[0])
    attributes = _select_attributes(values)
    if len(elements.shape) != len(stored.shape or ()):
        stale_names = ("DIMENSION_LABELS", *(_SCALE_NAMES if stored.own_dimension else ()))
        attributes = {name: value for name, value in attributes.items() if name not in stale_names}
        stored = stored._replace(dimensions=(), own_dimension=None)
    return OutputDataset(
        key,
        _format_label(dataset, key),
        *elements,
        attributes,
        stored,
        fill_value,
        stored.max_shape if has_same_shape else None,
    )


def _must_stay_assembled(dataset: Dataset, items: Items, stored: StoredDataset) -> bool:
    """Return whether a shard keeps records or variable-length rows, although they cannot be mapped."""
    is_replicated = all(dataset.hints.get(key, NO_HINTS).is_replicated for key in items)
    return is_replicated or "CLASS" in stored.attributes or bool(stored.dimensions)


def _select_attributes(values: Mapping[str, Any]) -> OutputAttributes:
    """Return `values` in their stored order, with the StoredAttribute for each one that is unchanged."""
    stored: Mapping[str, StoredAttribute] = getattr(values.get(STORAGE_ATTRIBUTE), "attributes", {})
    attributes: OutputAttributes = {}
    for name, attribute in stored.items():
        if name in values or attribute.value is NO_VALUE:
            value = values.get(name, NO_VALUE)
            attributes[name] = attribute if value is attribute.value else value
    return attributes | {
        name: value for name, value in values.items() if name not in stored and name != STORAGE_ATTRIBUTE
    }

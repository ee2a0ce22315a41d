"""Creates the entries of one HDF5 dataset."""

from collections.abc import Iterator

import numpy as np

from arrayctl.formats.base import ReadContext
from arrayctl.formats.elements import NumpyDType, create_entries, get_storage_dtype
from arrayctl.formats.hdf5.files import ObjectLocation, UnreadableDatasetError
from arrayctl.formats.hdf5.layouts import DatasetLayout, NullDatasetError
from arrayctl.formats.hdf5.resolver import FileResolver
from arrayctl.formats.hdf5.types import get_stored_dtype
from arrayctl.formats.hdf5.vlen import HeapField, create_heap_entries
from arrayctl.messages import format_array_label
from arrayctl.model.dataset import Entry, SkippedItem, join_keys


def create_dataset_entries(
    name: str, location: ObjectLocation, resolver: FileResolver, context: ReadContext
) -> dict[str, Entry]:
    datatype = location.id.get_type()
    try:
        stored_dtype = get_stored_dtype(datatype)
        dtype = datatype.dtype if stored_dtype is None else stored_dtype
    except (TypeError, ValueError) as error:
        raise UnreadableDatasetError(f"numpy has no dtype for its elements ({error})") from error
    try:
        layout = DatasetLayout(location, datatype, resolver, format_array_label(context.label, name))
    except NullDatasetError as error:
        return {name: Entry(SkippedItem(str(error)))}
    except (OSError, KeyError, RuntimeError, ValueError) as error:
        raise UnreadableDatasetError(f"its layout is corrupt or cannot be read ({error})") from error

    if stored_dtype is not None:
        entries = create_entries(name, dtype, layout.create_array(get_storage_dtype(dtype), None), context)
    else:
        entries = {}
        for fields, memory_dtype in _iter_members(dtype):
            if memory_dtype.hasobject:
                field = HeapField(layout.create_handle(), layout.shape, memory_dtype, fields)
                entries |= create_heap_entries(join_keys(name, *fields), field, context)
            else:
                array = layout.create_array(get_storage_dtype(memory_dtype), memory_dtype)
                entries |= create_entries(name, memory_dtype, array, context)
    if not layout.description:
        return entries
    return {key: entry._replace(storage=layout.description) for key, entry in entries.items()}


def _iter_members(dtype: NumpyDType) -> Iterator[tuple[tuple[str, ...], NumpyDType]]:
    """Split a compound with vlen members. Yield each member's path, and a dtype that reads only it."""
    if not (dtype.base.names and dtype.hasobject):
        yield (), dtype
        return
    for name in dtype.base.names:
        for fields, member_dtype in _iter_members(dtype.base[name]):
            yield (name, *fields), np.dtype(([(name, member_dtype)], dtype.shape))

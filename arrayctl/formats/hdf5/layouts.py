"""How a dataset is stored, and the fastest array that reads it."""

import math
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np
from h5py import h5d, h5t

from arrayctl.formats.hdf5.chunk_index import ChunkRecords, count_chunks, read_chunk_records
from arrayctl.formats.hdf5.chunks import ChunkArray
from arrayctl.formats.hdf5.external import open_external_storage
from arrayctl.formats.hdf5.files import LOCK, H5File, ObjectLocation, UnreadableDatasetError
from arrayctl.formats.hdf5.filters import Filters, format_filters, is_decodable, read_filters
from arrayctl.formats.hdf5.hyperslab import DatasetHandle, HyperslabArray, MemoryType, create_datatype
from arrayctl.formats.hdf5.mappings import Mapping, read_mappings
from arrayctl.formats.hdf5.resolver import FileResolver
from arrayctl.formats.hdf5.virtual import VirtualHeapHandle, create_virtual_array
from arrayctl.model.arrays import Array, ContiguousArray, InMemoryArray, Shape
from arrayctl.model.buffers import Block
from arrayctl.model.dtypes import INT64, DType
from arrayctl.model.tiles import ensure_row_major
from arrayctl.model.views import ReinterpretedArray
from arrayctl.storage.files import ByteSource

_MAX_VIRTUAL_DEPTH = 8
_MAX_EAGER_CHUNK_COUNT = 16


class NullDatasetError(UnreadableDatasetError):
    pass


class DatasetLayout:
    """The layout of one dataset. It keeps no file open, so a virtual dataset may have any number of them.

    `depth` counts the virtual datasets above this one, which share the cache `source_layouts`.
    """

    def __init__(
        self,
        location: ObjectLocation,
        datatype: Any,
        resolver: FileResolver,
        label: str,
        depth: int = 0,
        source_layouts: dict[tuple[H5File, bytes], DatasetLayout] | None = None,
    ) -> None:
        dataset = location.id
        self._file, self._path, self._label, self._datatype = location.file, location.path, label, datatype
        # For `info`.
        self.description: dict[str, Any] = {}
        self._extent: tuple[ByteSource, int] | None = None
        self._chunk_shape: Shape | None = None
        self._mappings: list[Mapping[DatasetLayout]] = []
        self._chunk_records: ChunkRecords | None = None
        self._filters: Filters = ()

        # In a file with a user block, an unallocated dataset also has an offset.
        if (offset := dataset.get_offset()) is not None:
            self.shape = _get_shape(dataset.get_space())
            if dataset.get_storage_size() == math.prod(self.shape) * datatype.get_size():
                self._extent = location.file.source, offset
            return
        properties = dataset.get_create_plist()
        layout_class = properties.get_layout()
        if layout_class == h5d.VIRTUAL and properties.get_virtual_count():
            self._read_mappings(properties, resolver, depth, {} if source_layouts is None else source_layouts)
            self._fill_value = _read_fill_value(properties, datatype)
            return
        self.shape = _get_shape(space := dataset.get_space())
        if layout_class == h5d.CHUNKED:
            self._chunk_shape = self.description["chunks"] = properties.get_chunk()
            if filters := read_filters(dataset, properties):
                self._filters, self.description["compression"] = filters, format_filters(filters)
            # Reading a small index now saves reopening the dataset, and its file if that has been evicted.
            if math.prod(count_chunks(self.shape, self._chunk_shape)) <= _MAX_EAGER_CHUNK_COUNT:
                # An error is reported if the dataset is read.
                with suppress(OSError, RuntimeError, ValueError, OverflowError), LOCK:
                    self._chunk_records = read_chunk_records(location.file, dataset, space)
        elif properties.get_external_count():
            self.description["layout"] = "external"
            byte_count = math.prod(self.shape) * datatype.get_size()
            self._extent = open_external_storage(resolver, location.file, properties, byte_count, label), 0

    def _read_mappings(
        self,
        properties: Any,
        resolver: FileResolver,
        depth: int,
        layouts: dict[tuple[H5File, bytes], DatasetLayout],
    ) -> None:
        if depth > _MAX_VIRTUAL_DEPTH:
            raise UnreadableDatasetError("it is its own source")

        def open_source(source: ObjectLocation) -> DatasetLayout:
            if (key := (source.file, source.path)) not in layouts:
                label = f"{self._label} (source {source.file.source.label})"
                # The copy does not keep the file open, as a committed datatype would.
                datatype = source.id.get_type().copy()
                layouts[key] = DatasetLayout(source, datatype, resolver, label, depth + 1, layouts)
            return layouts[key]

        self.description["layout"] = "virtual"
        self.shape, self._mappings = read_mappings(resolver, self._file, properties, open_source)

    def create_array(self, dtype: DType, memory_type: MemoryType) -> Array:
        """Return the elements, converted to `memory_type`, as an array of `dtype`."""
        shape = self.shape
        if 0 in shape or not dtype.itemsize:
            return InMemoryArray(dtype, np.empty(shape, dtype.storage))
        if isinstance(memory_type, bytes) and create_datatype(memory_type) == self._datatype:
            memory_type = None
        if self._mappings:
            memory_type = self._datatype.encode() if memory_type is None else memory_type
            create_source = cache(lambda source: source.create_array(dtype, memory_type))
            mappings = [Mapping(create_source(source), *regions) for source, *regions in self._mappings]
            return create_virtual_array(dtype, shape, mappings, self._convert_fill_value(dtype, memory_type))
        if self._extent and memory_type is None:
            return ContiguousArray(dtype, shape, *self._extent)
        handle = self.create_handle()
        if not shape:
            return ReinterpretedArray(HyperslabArray(handle, dtype, (1,), None, memory_type), dtype, ())
        if self._chunk_shape and memory_type is None and is_decodable(self._filters):
            return ensure_row_major(ChunkArray(handle, dtype, shape, self._chunk_shape, self._chunk_records))
        return ensure_row_major(HyperslabArray(handle, dtype, shape, self._chunk_shape, memory_type))

    def create_handle(self) -> DatasetHandle:
        """Return a handle through which HDF5 reads and converts the elements."""
        if self.description.get("layout") == "external":
            raise UnreadableDatasetError("it has external storage of a type that only HDF5 can convert")
        if not self._mappings or 0 in self.shape:
            return DatasetHandle(self._file, self._path, self._label, self._filters)
        handle = VirtualHeapHandle(self._file, self._path, self._label)
        handle.numbers = self._number_elements(handle)
        return handle

    def _number_elements(self, handle: VirtualHeapHandle) -> Array:
        if not self._mappings or 0 in self.shape:
            return handle.add_source(self.create_handle(), self.shape)
        mappings = [Mapping(source._number_elements(handle), *regions) for source, *regions in self._mappings]
        fill_value = np.array([None]) if self._fill_value is None else self._fill_value
        return create_virtual_array(INT64, self.shape, mappings, handle.add_source(fill_value, ()).read(0, 1))

    def _convert_fill_value(self, dtype: DType, memory_type: MemoryType) -> Block:
        if (value := self._fill_value) is None or memory_type is None:
            return np.zeros(1, dtype.storage)
        buffer = np.zeros(max(value.nbytes, dtype.itemsize), np.uint8)
        buffer[: value.nbytes] = value.reshape(-1).view(np.uint8)
        value_type = create_datatype(np.dtype((value.dtype, value.shape[1:])))
        with LOCK:
            h5t.convert(value_type, create_datatype(memory_type), 1, buffer, np.zeros_like(buffer))
        return buffer[: dtype.itemsize].view(dtype.storage)


def _get_shape(space: Any) -> Shape:
    shape: Shape | None = space.get_simple_extent_dims()
    if shape is None:
        raise NullDatasetError("it is a null dataset, with no shape and no data")
    return shape


def _read_fill_value(properties: Any, datatype: Any) -> Block | None:
    """Return an array of one element, or None for HDF5's default, in which all bytes are zero."""
    if properties.fill_value_defined() != h5d.FILL_VALUE_USER_DEFINED:
        return None
    value = np.zeros(1, datatype.dtype)
    if value.dtype.names and value.dtype.hasobject:
        raise UnreadableDatasetError("it is virtual, and has a fill value with variable-length members")
    properties.get_fill_value(value)
    return value

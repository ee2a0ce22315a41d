"""Reads datasets through the HDF5 library, which supports every filter and conversion, in one thread."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from operator import sub
from typing import Any

import numpy as np
from h5py import h5s, h5t

from arrayctl.errors import ArrayctlError
from arrayctl.formats.elements import NumpyDType
from arrayctl.formats.hdf5.files import LOCK, H5File
from arrayctl.formats.hdf5.filters import Filters, load_plugin
from arrayctl.limits import LIMITS
from arrayctl.model import boxes
from arrayctl.model.arrays import Shape
from arrayctl.model.buffers import Block
from arrayctl.model.dtypes import DType
from arrayctl.model.tiles import TiledArray

# What HDF5 converts elements to: a numpy dtype, an encoded HDF5 datatype, or None for the stored datatype.
type MemoryType = NumpyDType | bytes | None


class DatasetHandle:
    """A picklable reference to a dataset, whose chunks may require the plugins of `filters`."""

    def __init__(self, file: H5File, path: bytes, label: str, filters: Filters) -> None:
        self.file = file
        self.label = label
        self.filters = filters
        self._path = path

    def create_read_error(self, cause: object) -> ArrayctlError:
        return ArrayctlError(
            f"{self.label}: cannot read its data, which may be corrupt ({cause}); "
            "restore the file, or skip the array with --exclude"
        )

    @contextmanager
    def open_locked(self) -> Iterator[Any]:
        try:
            with LOCK:
                yield self.file.open_dataset(self._path)
        except (OSError, KeyError, RuntimeError, TypeError, ValueError, OverflowError) as error:
            raise self.create_read_error(error) from error

    def read(
        self, corner: Shape, shape: Shape, out: Block, memory_type: MemoryType, out_corner: Shape = ()
    ) -> None:
        """Read the box at `corner` into `out`. If `out` is larger, the box is stored at `out_corner`."""
        with self.open_locked() as dataset:
            space, memory_space = dataset.get_space(), h5s.ALL
            if space.shape:
                space.select_hyperslab(corner, shape)
                memory_space = h5s.create_simple(out.shape if out_corner else shape)
                if out_corner:
                    memory_space.select_hyperslab(out_corner, shape)
            self._read_selection(dataset, memory_space, space, out, memory_type)

    def read_elements(self, positions: Block, out: Block, memory_type: MemoryType) -> None:
        """Read the elements at the row-major `positions` into `out`."""
        with self.open_locked() as dataset:
            space = dataset.get_space()
            if space.shape:
                space.select_elements(np.column_stack(np.unravel_index(positions, space.shape)))
            self._read_selection(dataset, h5s.create_simple(positions.shape), space, out, memory_type)

    def _read_selection(
        self, dataset: Any, memory_space: Any, space: Any, out: Block, memory_type: MemoryType
    ) -> None:
        for code, _ in self.filters:
            load_plugin(code)
        datatype = dataset.get_type() if memory_type is None else create_datatype(memory_type)
        dataset.read(memory_space, space, out, datatype)


def create_datatype(memory_type: NumpyDType | bytes) -> Any:
    with LOCK:
        return h5t.decode(memory_type) if isinstance(memory_type, bytes) else h5t.py_create(memory_type)


class HyperslabArray(TiledArray):
    def __init__(
        self,
        handle: DatasetHandle,
        dtype: DType,
        shape: Shape,
        chunk_shape: Shape | None,
        memory_type: MemoryType,
    ) -> None:
        super().__init__(dtype, shape, chunk_shape or (1,) * len(shape))
        self._handle = handle
        self._memory_type = memory_type
        self._max_read_size = LIMITS.max_chunks_per_read * math.prod(chunk_shape or shape)
        self.own_working_bytes += 2 * math.prod(self.tile) * dtype.itemsize

    def read_box(self, corner: Shape, out: Block) -> None:
        # HDF5 does not modify the buffer for unwritten chunks if the fill time is "never".
        out.view(np.uint8).fill(0)
        max_shape = boxes.expand_box(self.tile, self.shape, self._max_read_size)
        for index, shape in boxes.iter_tiles(corner, out.shape, max_shape):
            self._handle.read(
                index, shape, out, self._memory_type, tuple(map(sub, index, corner, strict=True))
            )

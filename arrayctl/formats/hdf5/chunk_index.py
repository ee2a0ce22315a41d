"""The locations of a dataset's stored chunks."""

from array import array
from typing import Any

import numpy as np
from h5py import h5s

from arrayctl.formats.hdf5.files import H5File
from arrayctl.model.arrays import Shape
from arrayctl.model.buffers import Block

# For each stored chunk: its offset, size in bytes, mask of skipped filters, and corner.
type ChunkRecords = array[int]


def count_chunks(shape: Shape, chunk_shape: Shape) -> Shape:
    return tuple([-(-size // step) for size, step in zip(shape, chunk_shape, strict=True)])


def read_chunk_records(file: H5File, dataset: Any, space: Any) -> ChunkRecords | None:
    """Return None where `chunk_iter` is unreliable. `space` is the dataspace of `dataset`."""
    max_shape = space.get_simple_extent_dims(True)
    # It returns wrong coordinates if the one unlimited axis is not axis 0, and its offsets include a user
    # block in some versions of HDF5 only.
    if max_shape.count(h5s.UNLIMITED) == 1 and max_shape[0] != h5s.UNLIMITED:
        return None
    if file.get_open_file().has_user_block:
        return None
    records = array("q")
    dataset.chunk_iter(lambda chunk: records.extend((chunk[2], chunk[3], chunk[1], *chunk[0])))
    return records


def create_chunk_index(records: ChunkRecords, shape: Shape, chunk_shape: Shape) -> Block:
    """Return the grid of chunks, with a last axis of offset, size and mask. Unwritten chunks have size 0."""
    table = np.frombuffer(records, np.int64).reshape(-1, 3 + len(shape))
    table = table[(table[:, 3:] < shape).all(axis=1)]
    index = np.zeros((*count_chunks(shape, chunk_shape), 3), np.int64)
    index[tuple((table[:, 3:] // chunk_shape).T)] = table[:, :3]
    return index

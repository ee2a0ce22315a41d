"""Writes HDF5. h5py assigns the offsets; the engine writes the arrays, or encodes their chunks."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from h5py import h5d

from arrayctl.formats.base import WriteContext
from arrayctl.formats.hdf5.file_objects import DeferredErrorFile, SparseMemoryFile
from arrayctl.formats.hdf5.files import LOCK
from arrayctl.formats.hdf5.member_writer import RowWriter, write_member
from arrayctl.formats.hdf5.outputs import OutputDataset, Outputs, plan_outputs
from arrayctl.formats.hdf5.records import Member, VariableRows
from arrayctl.formats.hdf5.scales import OutputScale, plan_scales
from arrayctl.formats.hdf5.structure import choose_chunk_shape, create_file, create_objects
from arrayctl.formats.layout import ChunkedArray, ChunkedLayout, ChunkWriter, FileSegment, Layout
from arrayctl.formats.sparse import move_shapes_to_attributes
from arrayctl.model import boxes
from arrayctl.model.arrays import Array, Shape
from arrayctl.model.buffers import Block
from arrayctl.model.dataset import Dataset
from arrayctl.storage.descriptors import Descriptor

# Upper bounds on what HDF5 adds to the data of a dataset, of each of its chunks, and of each row in the heap.
_DATASET_OVERHEAD_BYTES = 8192
_CHUNK_OVERHEAD_BYTES = 96
_ROW_OVERHEAD_BYTES = 64


class _Transfer(NamedTuple):
    """An array that is written after the objects are created."""

    output: OutputDataset
    chunked: ChunkedArray
    # Receives the dataset, a start position and the encoded bytes. None for a contiguous dataset.
    write: Callable[[Any, int, bytes], None] | None = None
    # An upper bound on what writing it adds to the file.
    byte_count: int = 0


def build_layout(dataset: Dataset, context: WriteContext) -> Layout | ChunkedLayout:
    outputs = plan_outputs(move_shapes_to_attributes(dataset), context)
    scales = plan_scales(outputs)
    metadata_file = SparseMemoryFile()
    with create_file(metadata_file, outputs) as file:
        offsets = create_objects(file, outputs, scales, context.compress)
    transfers = [
        transfer
        for output in outputs.datasets
        if context.compress or output not in offsets
        for transfer in _plan_transfers(output, context.compress)
    ]
    if context.compress or transfers:
        if not context.compress:
            transfers += [transfer for output in offsets for transfer in _plan_transfers(output, False)]
        return ChunkedLayout(
            [transfer.chunked for transfer in transfers],
            partial(_open_writer, outputs, scales, transfers, context.compress),
            metadata_file.size + sum(transfer.byte_count for transfer in transfers),
        )
    segments, position = [], 0
    for output, offset in sorted(offsets.items(), key=lambda item: item[1]):
        segments.append(FileSegment(metadata_file.read_at(position, offset - position), output.array))
        position += segments[-1].size
    return Layout([*segments, FileSegment(metadata_file.read_at(position, metadata_file.size - position))])


def _plan_transfers(output: OutputDataset, compress: bool) -> Iterator[_Transfer]:
    if not (array := output.array):
        for member in output.members:
            yield from (t for t in _plan_member_transfers(output, member) if t.chunked.array.size)
    elif array.size and (chunk_shape := choose_chunk_shape(output, compress)):
        chunk_size = math.prod(chunk_shape)
        chunk_count = math.prod(-(-size // step) for size, step in zip(array.shape, chunk_shape, strict=True))
        encode = partial(_compress_chunk if compress else _pad_chunk, chunk_size)
        chunked = ChunkedArray(array, partial(_iter_chunk_ranges, array.shape, chunk_shape), encode)
        # Data that does not compress grows by less than an eighth.
        data_bytes = array.nbytes * 9 // 8 if compress else chunk_count * chunk_size * array.dtype.itemsize
        byte_count = _DATASET_OVERHEAD_BYTES + chunk_count * _CHUNK_OVERHEAD_BYTES + data_bytes
        yield _Transfer(output, chunked, partial(_write_chunk, array.shape), byte_count)
    elif array.size:
        yield _Transfer(output, _divide_into_blocks(array))


def _plan_member_transfers(output: OutputDataset, member: Member) -> Iterator[_Transfer]:
    content = member.content
    if isinstance(content, Array):

        def write_block(dataset_id: Any, start: int, data: bytes) -> None:
            write_member(dataset_id, member, start, np.frombuffer(data, f"V{content.dtype.itemsize}"))

        yield _Transfer(output, _divide_into_blocks(content), write_block, content.nbytes)
    elif isinstance(content, VariableRows):
        writer = RowWriter(member, output.label)
        row_bytes = _DATASET_OVERHEAD_BYTES + content.lengths.size * _ROW_OVERHEAD_BYTES
        yield _Transfer(output, _divide_into_blocks(content.lengths), writer.add_lengths, row_bytes)
        # A heap collection can be half empty.
        yield _Transfer(
            output, _divide_into_blocks(content.values), writer.add_values, 2 * content.values.nbytes
        )


def _divide_into_blocks(array: Array) -> ChunkedArray:
    # Staging replaces the array's class, so the method is looked up when it is called.
    return ChunkedArray(array, lambda: array.iter_block_ranges(), np.ndarray.tobytes)


def _iter_chunk_ranges(shape: Shape, chunk_shape: Shape) -> Iterator[tuple[int, int]]:
    for corner, box in boxes.iter_tiles((0,) * len(shape), shape, chunk_shape):
        start = boxes.ravel_index(corner, shape)
        yield start, start + math.prod(box)


def _pad_chunk(chunk_size: int, values: Block) -> bytes:
    return values.tobytes().ljust(chunk_size * values.itemsize, b"\0")


def _compress_chunk(chunk_size: int, values: Block) -> bytes:
    import imagecodecs

    planes = np.zeros((values.itemsize, chunk_size), np.uint8)
    planes[:, : len(values)] = values.view(np.uint8).reshape(len(values), -1).T
    # isal is faster, but its bytes vary from run to run.
    return bytes(imagecodecs.deflate_encode(planes.data, 1))


def _write_chunk(shape: Shape, dataset_id: Any, start: int, data: bytes) -> None:
    with LOCK:
        dataset_id.write_direct_chunk(boxes.unravel_index(start, shape), data)


@contextmanager
def _open_writer(
    outputs: Outputs,
    scales: list[OutputScale],
    transfers: list[_Transfer],
    compress: bool,
    descriptor: Descriptor,
) -> Iterator[ChunkWriter]:
    stream = DeferredErrorFile(descriptor)
    with create_file(stream, outputs) as file:
        offsets = create_objects(file, outputs, scales, compress)

        def write_chunk(index: int, start: int, data: bytes) -> None:
            output, chunked, write, _ = transfers[index]
            if write:
                write(h5d.open(file.id, output.key.encode()), start, data)
            else:
                stream.write_at(offsets[output] + start * chunked.array.dtype.itemsize, memoryview(data))
            stream.raise_deferred_error()

        yield write_chunk
    stream.finish()

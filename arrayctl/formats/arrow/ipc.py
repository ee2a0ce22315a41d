"""Arrow IPC files and streams, and the directories of streams that Hugging Face's `save_to_disk` writes.

A file is memory-mapped, so that pyarrow touches only the selected column, and only a part of a large batch.
"""

import json
import mmap
import os
import sys
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
from pyarrow import ipc

from arrayctl.errors import ArrayctlError, translate_os_errors, translate_parse_errors
from arrayctl.format_specs import ARROW_CONTINUATION, ARROW_FILE_MAGIC
from arrayctl.formats.arrow.leaves import Leaf
from arrayctl.formats.arrow.listing import create_listing
from arrayctl.formats.base import ReadContext
from arrayctl.limits import LIMITS
from arrayctl.model.dataset import Listing
from arrayctl.storage.files import ByteSource, FileSource

_END_OF_STREAM = ARROW_CONTINUATION + bytes(4)


def read(source: ByteSource, context: ReadContext) -> Listing:
    assert isinstance(source, FileSource)
    fragment = _IpcFragment(source)
    return create_listing(fragment.scan(), [fragment], context, decodes_once=False)


def read_directory(path: str, context: ReadContext) -> Listing:
    def open_file(name: str) -> FileSource:
        label = os.path.join(context.label, name)
        with translate_os_errors(f"cannot read {label}"):
            return context.open_file(os.path.join(path, name), label)

    state = open_file("state.json")
    with translate_parse_errors(state.label, "the list of data files"):
        names = [entry["filename"] for entry in json.loads(state.read(0, state.size))["_data_files"]]
        if not names or any(name != os.path.basename(name) for name in names):
            raise ValueError(f"expected the names of files in the same directory, found {names}")
    fragments = [_IpcFragment(open_file(name)) for name in names]
    schema = fragments[0].scan()
    for fragment in fragments[1:]:
        if not fragment.scan().equals(schema):
            raise ArrayctlError(f"{fragment.source.label}: its columns differ from those of {names[0]}")
    return create_listing(schema, fragments, context, decodes_once=False)


class _Mapping:
    def __init__(self, source: FileSource) -> None:
        source.validate_unchanged()
        with source.descriptor as fd:
            self._memory = mmap.mmap(fd, source.size, access=mmap.ACCESS_READ)
        self.buffer = pa.py_buffer(self._memory)
        self._resident_bytes = 0

    def contains_batch(self, batch: pa.RecordBatch) -> bool:
        """Return whether `batch` is a view of the file, as it is unless it had to be decompressed."""
        addresses = range(self.buffer.address, self.buffer.address + self.buffer.size)
        return all(
            buffer.address in addresses for column in batch.columns for buffer in column.buffers() if buffer
        )

    def record_read(self, byte_count: int) -> None:
        """Unmap the resident pages after every few blocks, because they count as the process's memory."""
        self._resident_bytes += byte_count
        if self._resident_bytes > 4 * LIMITS.block_bytes and sys.platform != "win32":
            self._memory.madvise(mmap.MADV_DONTNEED)
            self._resident_bytes = 0


class _MessageFile:
    """A stream of selected messages, as a file object that returns slices of `buffer` without copying."""

    closed = False

    def __init__(self, buffer: pa.Buffer, byte_ranges: list[range]) -> None:
        self._buffer, self._remaining_ranges = buffer, byte_ranges[::-1]

    def read(self, byte_count: int) -> Any:
        if not self._remaining_ranges:
            return b""
        byte_range = self._remaining_ranges.pop()
        if remainder := byte_range[byte_count:]:
            self._remaining_ranges.append(remainder)
        return self._buffer.slice(byte_range.start, len(byte_range[:byte_count]))

    def close(self) -> None:
        self.closed = True


class _IpcFragment:
    def __init__(self, source: FileSource) -> None:
        self.source = source
        self.row_counts: list[int] = []
        # For a stream: the bytes of its schema and dictionaries, and the end of its schema and of each batch.
        self._header_ranges: list[range] = []
        self._batch_ends: list[int] = []
        self._is_compressed_file = False

    def scan(self) -> pa.Schema:
        """Find the batches and their row counts, and return the schema."""
        with translate_parse_errors(self.source.label, "the Arrow data"):
            mapping = _Mapping(self.source)
            if self.source.read(0, len(ARROW_FILE_MAGIC)) == ARROW_FILE_MAGIC:
                reader = ipc.open_file(mapping.buffer)
                schema, batch_count = reader.schema, reader.num_record_batches
                self._is_compressed_file = batch_count and not mapping.contains_batch(reader.get_batch(0))
            else:
                self._scan_messages(mapping)
                schema, batch_count = ipc.open_stream(mapping.buffer).schema, len(self._batch_ends) - 1
            if len(schema):
                # Counting rows decompresses a column, so prefer one that is small.
                field_index = max(range(len(schema)), key=lambda i: pa.types.is_primitive(schema[i].type))
                for column in self._iter_columns(mapping, field_index, range(batch_count)):
                    column.validate()
                    self.row_counts.append(len(column))
                    mapping.record_read(max(column.get_total_buffer_size(), LIMITS.block_bytes // 4))
        return schema

    def _scan_messages(self, mapping: _Mapping) -> None:
        stream, position = pa.BufferReader(mapping.buffer), 0
        for message in ipc.MessageReader.open_stream(stream):
            if message.type != "record batch":
                self._header_ranges.append(range(position, stream.tell()))
            position = stream.tell()
            if message.type != "dictionary":
                self._batch_ends.append(position)
            mapping.record_read(LIMITS.block_bytes // 4)
        # pyarrow would accept a stream that is truncated between two batches, or followed by another stream.
        if self.source.read(position, len(_END_OF_STREAM) + 1) != _END_OF_STREAM:
            raise ValueError(
                f"expected only the end-of-stream marker after byte {position:,}, "
                f"found {self.source.size - position:,} bytes"
            )

    def _iter_columns(self, mapping: _Mapping, field_index: int, batches: range) -> Iterator[pa.Array]:
        options = ipc.IpcReadOptions(use_threads=False, included_fields=[field_index])
        if not self._batch_ends:
            # In a file, selecting a column copies it, which pays off only if the others are compressed.
            reader = ipc.open_file(mapping.buffer, options=options if self._is_compressed_file else None)
            column_index = 0 if self._is_compressed_file else field_index
            return (reader.get_batch(index).column(column_index) for index in batches)
        start, stop = self._batch_ends[batches.start], self._batch_ends[batches.stop]
        byte_ranges = [*(r for r in self._header_ranges if r.start < start), range(start, stop)]
        file = pa.PythonFile(_MessageFile(mapping.buffer, byte_ranges), "r")
        return (batch.column(0) for batch in ipc.open_stream(file, options=options))

    def iter_batches(self, leaf: Leaf, row_groups: range) -> Iterator[pa.Array]:
        mapping = _Mapping(self.source)
        for column in self._iter_columns(mapping, leaf.field_index, row_groups):
            # pyarrow trusts offsets and dictionary indexes, and would read out of bounds.
            column.validate(full=True)
            row_bytes = column.get_total_buffer_size() // max(1, len(column)) + 1
            row_count = max(1, LIMITS.block_bytes // max(row_bytes, 8))
            for start in range(0, len(column), row_count):
                yield (rows := column.slice(start, row_count))
                mapping.record_read(len(rows) * row_bytes)

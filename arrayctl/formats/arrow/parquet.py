"""Parquet. Each column of each row group is decoded on its own, in batches, with its checksums verified."""

from collections.abc import Iterator
from functools import partial
from itertools import islice

import pyarrow as pa
from pyarrow.parquet import FileMetaData, ParquetFile, RowGroupMetaData

from arrayctl.errors import ArrayctlError, translate_os_errors, translate_parse_errors
from arrayctl.formats.arrow.leaves import Leaf
from arrayctl.formats.arrow.listing import create_listing
from arrayctl.formats.base import ReadContext
from arrayctl.limits import LIMITS
from arrayctl.model.dataset import Listing
from arrayctl.storage.files import ByteSource, FileSource
from arrayctl.storage.handles import Handle

# A decoded value, with its repetition and definition levels, takes about this much.
_DECODED_VALUE_BYTES = 8
# The magic bytes at both ends, and the size of the footer.
_FRAMING_BYTES = 12


def read(source: ByteSource, context: ReadContext) -> Listing:
    assert isinstance(source, FileSource)
    handle = Handle(partial(_OpenFile, source), _OpenFile.release)
    context.cleanup.callback(handle.close)
    with translate_parse_errors(source.label, "the Parquet footer"), handle as file:
        schema, metadata = file.idle_readers[0].schema_arrow, file.metadata
        if len(schema) and metadata.num_rows and source.size <= metadata.serialized_size + _FRAMING_BYTES:
            raise ArrayctlError(f"{source.label} has only the metadata of other Parquet files; name those")
        row_counts = [metadata.row_group(index).num_rows for index in range(metadata.num_row_groups)]
        if sum(row_counts) != metadata.num_rows or min(row_counts, default=0) < 0:
            raise ValueError(
                f"expected {metadata.num_rows:,} rows, found {sum(row_counts):,} in its row groups"
            )
    return create_listing(schema, [_ParquetFragment(source, row_counts, handle)], context, decodes_once=True)


class _OpenFile:
    """One descriptor and one footer, which all decoders share. They are freed with the last reference."""

    def __init__(self, source: FileSource) -> None:
        source.validate_unchanged()
        with translate_os_errors(f"cannot read {source.label}"):
            self._file = pa.OSFile(source.path)
        self.metadata: FileMetaData = None
        # Each has one batch size, so it serves one decoder at a time. Creating one visits all columns.
        self.idle_readers = [self.create_reader()]
        self.metadata = self.idle_readers[0].metadata

    def create_reader(self) -> ParquetFile:
        # By default, pyarrow reads complete column chunks and ignores their checksums.
        return ParquetFile(
            self._file,
            metadata=self.metadata,
            buffer_size=LIMITS.min_read_bytes,
            pre_buffer=False,
            page_checksum_verification=True,
        )

    def release(self) -> None:
        self.idle_readers.clear()


class _ParquetFragment:
    def __init__(self, source: FileSource, row_counts: list[int], handle: Handle[_OpenFile]) -> None:
        self.source, self.row_counts, self._handle = source, row_counts, handle

    def iter_batches(self, leaf: Leaf, row_groups: range) -> Iterator[pa.Array]:
        with self._handle as file:
            try:
                reader = file.idle_readers.pop()
            except IndexError:
                reader = file.create_reader()
        for index in filter(self.row_counts.__getitem__, row_groups):
            # `ParquetFile.iter_batches` takes dotted names, which are ambiguous.
            batches = reader.reader.iter_batches(1, [index], leaf.column_indexes, use_threads=False)
            # Decoding one row raises if the column's metadata is corrupt, where `column` aborts the process.
            for batch in islice(batches, 1):
                reader.reader.set_batch_size(_choose_batch_size(file.metadata.row_group(index), leaf))
                yield batch.column(0)
            yield from (batch.column(0) for batch in batches)
        file.idle_readers.append(reader)


def _choose_batch_size(row_group: RowGroupMetaData, leaf: Leaf) -> int:
    """Return the number of rows of `leaf` that take about two blocks while they are decoded."""
    columns = map(row_group.column, leaf.column_indexes)
    byte_count = sum(max(c.total_uncompressed_size, c.num_values * _DECODED_VALUE_BYTES) for c in columns)
    row_count: int = row_group.num_rows
    return max(1, min(row_count, row_count * 2 * LIMITS.block_bytes // max(1, byte_count)))

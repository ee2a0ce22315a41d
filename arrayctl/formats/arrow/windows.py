"""Divides a table into windows of row groups, each of which is decoded from its start by one thread."""

from collections.abc import Generator, Iterator, Sequence
from typing import NamedTuple, Protocol

import pyarrow as pa

from arrayctl.errors import ArrayctlError, translate_parse_errors
from arrayctl.formats.arrow.decoding import InvalidRowError, decode_rows
from arrayctl.formats.arrow.leaves import Leaf
from arrayctl.messages import format_array_label
from arrayctl.model.buffers import Block
from arrayctl.storage.files import FileSource

# The memory of one decoder, in blocks: its read buffer, a page, a batch, and the batch's temporaries.
DECODER_BLOCK_COUNT = 12


class Fragment(Protocol):
    """One picklable file of a table. The row groups of an IPC file are its record batches."""

    source: FileSource
    # For each row group.
    row_counts: list[int]

    def iter_batches(self, leaf: Leaf, row_groups: range) -> Iterator[pa.Array]:
        """Yield the column of `leaf` in arrays of about one block. They may lack other leaves."""


class Window(NamedTuple):
    fragment: Fragment
    row_groups: range
    # The rows of the table.
    start: int
    stop: int


def split_into_windows(fragments: Sequence[Fragment], min_row_count: int) -> list[Window]:
    """Only the last window of a fragment has fewer than `min_row_count` rows, and none is empty."""
    windows: list[Window] = []
    start = stop = 0
    for fragment in fragments:
        first_group = 0
        for group, row_count in enumerate(fragment.row_counts, 1):
            stop += row_count
            if stop > start and (stop - start >= min_row_count or group == len(fragment.row_counts)):
                windows.append(Window(fragment, range(first_group, group), start, stop))
                first_group, start = group, stop
    return windows


def decode_window(window: Window, leaf: Leaf, label: str) -> Generator[tuple[Block, Block | None]]:
    """Yield `decode_rows` for each batch of `window`. `label` names the table in errors."""
    row, key = window.start, leaf.key if leaf.ragged_path is None else leaf.ragged_key
    with translate_parse_errors(format_array_label(window.fragment.source.label, key), "its data"):
        for column in window.fragment.iter_batches(leaf, window.row_groups):
            try:
                decoded = decode_rows(column, leaf)
            except InvalidRowError as error:
                raise ArrayctlError(
                    f"{format_array_label(label, key)}: row {row + error.index:,} {error.reason}; "
                    f"to continue without this column, pass --exclude {key!r}"
                ) from None
            if (row := row + len(column)) > window.stop:
                break
            yield decoded
        if row != window.stop:
            raise ValueError(f"expected {window.stop - window.start:,} rows, found {row - window.start:,}")

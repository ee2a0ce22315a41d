"""Lists the leaves of a table. The size of a ragged leaf is known only after a pass over its column."""

import math
import threading
from collections.abc import Callable, Sequence
from functools import cache, partial
from itertools import groupby

import numpy as np
import pyarrow as pa

from arrayctl.errors import translate_parse_errors
from arrayctl.formats.arrow.arrays import LeafArray, discard_cursors
from arrayctl.formats.arrow.decoding import find_list_length
from arrayctl.formats.arrow.leaves import Axes, Leaf, list_leaves
from arrayctl.formats.arrow.windows import (
    DECODER_BLOCK_COUNT,
    Fragment,
    Window,
    decode_window,
    split_into_windows,
)
from arrayctl.formats.base import ReadContext
from arrayctl.limits import LIMITS
from arrayctl.model.arrays import Array, ContiguousArray, InMemoryArray, Shape
from arrayctl.model.buffers import Block, view_bytes
from arrayctl.model.dataset import DeferredItem, Entry, Hints, Item, Listing, Text, add_entries, join_keys
from arrayctl.model.dtypes import INT64, DType, create_raw_dtype
from arrayctl.model.item_names import LENGTHS
from arrayctl.model.tree_spec import validate_array_count
from arrayctl.model.views import ConcatenatedArray

# Smaller row groups are joined, so that starting a decoder costs little in comparison.
_MIN_WINDOW_BLOCK_COUNT = 4

_allocation_lock = threading.Lock()


def create_listing(
    schema: pa.Schema, fragments: Sequence[Fragment], context: ReadContext, decodes_once: bool
) -> Listing:
    """With `decodes_once`, a ragged leaf is decoded to scratch. Otherwise it is measured, then read again."""
    context.cleanup.callback(discard_cursors, set(fragments))
    table = _Table(fragments, context, decodes_once)
    entries: dict[str, Entry] = {}
    with translate_parse_errors(context.label, "the schema"):
        leaves = list_leaves(schema, context.raw)
        validate_array_count(len(leaves), context.label)
        for (_, ragged_path), group in groupby(leaves, lambda leaf: (leaf.field_index, leaf.ragged_path)):
            siblings = list(group)
            for leaf in siblings:
                add_entries(entries, {leaf.key: table.create_entry(leaf)})
            if ragged_path is not None and not all(leaf.problem for leaf in siblings):
                key = join_keys(siblings[0].ragged_key, LENGTHS)
                leaf = siblings[0]._replace(key=key, steps=None, dtype=INT64, note="", problem=None)
                add_entries(entries, {key: table.create_entry(leaf)._replace(hints=Hints(is_auxiliary=True))})
    return Listing(entries)


class _Table:
    def __init__(self, fragments: Sequence[Fragment], context: ReadContext, decodes_once: bool) -> None:
        self._fragments, self._context, self._decodes_once = fragments, context, decodes_once
        self._row_count = sum(sum(fragment.row_counts) for fragment in fragments)
        file_bytes = sum(fragment.source.size for fragment in fragments)
        self._stored_row_bytes = max(1, file_bytes // max(1, self._row_count))
        self._split = cache(partial(split_into_windows, fragments))
        # By field index and ragged path: the lengths that were decoded together with a leaf's values.
        self._lengths: dict[object, Array] = {}

    def _get_windows(self, row_bytes: int) -> list[Window]:
        return self._split(_MIN_WINDOW_BLOCK_COUNT * LIMITS.block_bytes // max(1, row_bytes))

    def create_entry(self, leaf: Leaf) -> Entry:
        if leaf.problem:
            return Entry(leaf.problem)
        has_table_rows = leaf.ragged_path is None or leaf.steps is None
        shape = (self._row_count, *leaf.row_shape) if has_table_rows and leaf.row_shape is not None else None
        hints = Hints(encoding=leaf.encoding)
        if leaf.dtype and shape and (leaf.ragged_path is None or not self._decodes_once):
            return Entry(self._create_dense_array(leaf), leaf.note, hints)
        return Entry(
            DeferredItem(str(leaf.dtype or "str"), shape, partial(self._load_leaf, leaf)), leaf.note, hints
        )

    def _create_dense_array(self, leaf: Leaf) -> Array:
        assert leaf.dtype and leaf.row_shape is not None
        windows = self._get_windows(math.prod(leaf.row_shape) * leaf.dtype.itemsize)
        return LeafArray(leaf, windows, [w.stop - w.start for w in windows], self._context.label)

    def _load_leaf(self, leaf: Leaf) -> Item:
        leaf, label = self._resolve_axes(leaf), self._context.label
        row_shape, windows = leaf.row_shape, self._get_windows(self._stored_row_bytes)
        assert row_shape is not None
        if not leaf.dtype:
            batches = [values for window in windows for values, _ in decode_window(window, leaf, label)]
            return Text(np.concatenate([np.empty((0, *row_shape), object), *batches]))
        if leaf.steps is None:
            return self._lengths.get((leaf.field_index, leaf.ragged_path)) or self._create_dense_array(leaf)
        if leaf.ragged_path is None:
            return self._create_dense_array(leaf)
        if not self._decodes_once:
            value_counts = self._map_windows(partial(self._count_values, leaf._replace(steps=None)), windows)
            return LeafArray(leaf, windows, value_counts, label)
        extents = self._map_windows(partial(self._decode_to_scratch, leaf), windows)
        values, lengths = ([pair[index] for pairs in extents for pair in pairs] for index in (0, 1))
        self._lengths[leaf.field_index, leaf.ragged_path] = _join_extents(lengths, INT64, ())
        return _join_extents(values, leaf.dtype, row_shape)

    def _resolve_axes(self, leaf: Leaf) -> Leaf:
        """Return `leaf` with the length of the first list in each nested level that has none in its type."""
        for index, step in enumerate(leaf.steps or ()):
            if step == Axes(None):
                lengths = (
                    find_list_length(column, leaf, index)
                    for fragment in self._fragments
                    for column in fragment.iter_batches(leaf, range(len(fragment.row_counts)))
                )
                steps = list(leaf.steps or ())
                steps[index] = Axes((next((length for length in lengths if length is not None), 0),))
                leaf = leaf._replace(steps=tuple(steps))
        return leaf

    def _map_windows[T](self, function: Callable[[Window], T], windows: list[Window]) -> list[T]:
        """Call `function` on each of `windows` in parallel."""
        # The scanner takes its thread count and its progress from this array, which is never read.
        row_dtype = create_raw_dtype(min(self._stored_row_bytes, 1 << 30))
        rows = ContiguousArray(row_dtype, (self._row_count,), self._fragments[0].source, 0)
        rows.own_working_bytes = min(DECODER_BLOCK_COUNT * LIMITS.block_bytes, rows.nbytes)
        windows_by_start = {window.start: window for window in windows}
        ranges = ((window.start, window.stop) for window in windows)
        return self._context.scanner.scan([rows], ranges, lambda start, _: function(windows_by_start[start]))

    def _count_values(self, leaf: Leaf, window: Window) -> int:
        return sum(int(lengths.sum()) for lengths, _ in decode_window(window, leaf, self._context.label))

    def _decode_to_scratch(self, leaf: Leaf, window: Window) -> list[tuple[Array, Array]]:
        """Return the values and the lengths of each batch."""
        return [
            (self._write_extent(values, leaf.dtype), self._write_extent(lengths, INT64))
            for values, lengths in decode_window(window, leaf, self._context.label)
        ]

    def _write_extent(self, values: Block | None, dtype: DType | None) -> Array:
        assert values is not None and dtype
        with _allocation_lock:
            file = self._context.scratch.common_file
            offset = file.allocate(values.nbytes)
        file.write(offset, view_bytes(values.ravel()))
        return ContiguousArray(dtype, values.shape, file, offset)


def _join_extents(extents: list[Array], dtype: DType, row_shape: Shape) -> Array:
    if not extents:
        return InMemoryArray(dtype, np.empty((0, *row_shape), dtype.storage))
    return ConcatenatedArray(extents)

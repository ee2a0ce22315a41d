"""A leaf as a lazy array. A row group is never in memory: a cursor decodes it one batch at a time."""

import threading
from bisect import bisect_right
from collections.abc import Collection, Iterator, Sequence
from itertools import accumulate

import numpy as np

from arrayctl.errors import ArrayctlError
from arrayctl.formats.arrow.leaves import Leaf
from arrayctl.formats.arrow.windows import DECODER_BLOCK_COUNT, Fragment, Window, decode_window
from arrayctl.limits import LIMITS
from arrayctl.model.access import Access
from arrayctl.model.arrays import Array
from arrayctl.model.buffers import Block

# Two for each of the threads that the memory budget allows, because `diff` reads two arrays in turn.
_MAX_IDLE_CURSORS = 16

_lock = threading.Lock()
# From the least to the most recently used.
_idle_cursors: list[_Cursor] = []


class LeafArray(Array):
    """`row_counts` has the number of indexes of the first axis in each of `windows`."""

    own_access = Access.WINDOWED

    def __init__(self, leaf: Leaf, windows: Sequence[Window], row_counts: Sequence[int], label: str) -> None:
        assert leaf.dtype and leaf.row_shape is not None
        super().__init__(leaf.dtype, (sum(row_counts), *leaf.row_shape))
        self.leaf, self.windows, self.label = leaf, windows, label
        self.own_working_bytes = min(DECODER_BLOCK_COUNT * LIMITS.block_bytes, self.nbytes)
        self.starts = [0, *accumulate(row_count * self.row_size for row_count in row_counts)]

    def iter_block_boundaries(self, start: int, stop: int) -> Iterator[int]:
        while start < stop:
            start = min(self.starts[bisect_right(self.starts, start)], stop)
            yield start

    def read_into(self, start: int, out: Block) -> None:
        while len(out):
            cursor = _acquire_cursor(self, start)
            element_count = min(len(out), cursor.stop - start)
            cursor.read_into(start, out[:element_count])
            _release_cursor(cursor)
            start, out = start + element_count, out[element_count:]


class _Cursor:
    """Decodes one window of `array`. `position` is the next element that it can return."""

    def __init__(self, array: LeafArray, index: int) -> None:
        self.array, self.window = array, array.windows[index]
        self.position, self.stop = array.starts[index : index + 2]
        self._batches = decode_window(self.window, array.leaf, array.label)
        self._pending: Block = np.empty(0)

    def read_into(self, start: int, out: Block) -> None:
        while self.position < start + len(out):
            if not len(self._pending):
                if (batch := next(self._batches, None)) is None:
                    raise self._create_size_error()
                self._pending = batch[0].reshape(-1)
            values = self._pending[: start + len(out) - self.position]
            if (stop := self.position + len(values)) > start:
                out[max(0, self.position - start) : stop - start] = values[max(0, start - self.position) :]
            self.position, self._pending = stop, self._pending[len(values) :]
        # Exhausting the decoder also runs its final checks.
        if self.position == self.stop and (len(self._pending) or any(b[0].size for b in self._batches)):
            raise self._create_size_error()

    def _create_size_error(self) -> ArrayctlError:
        return ArrayctlError(
            f"{self.window.fragment.source.label}: the size of {self.array.leaf.key!r} changed while it was "
            "read; run again once the file is complete"
        )


def _acquire_cursor(array: LeafArray, position: int) -> _Cursor:
    """Return the idle cursor that is nearest before `position`, or else a new one."""
    with _lock:
        cursors = [c for c in _idle_cursors if c.array is array and c.position <= position < c.stop]
        if cursors:
            _idle_cursors.remove(cursor := max(cursors, key=lambda cursor: cursor.position))
            return cursor
    return _Cursor(array, bisect_right(array.starts, position) - 1)


def _release_cursor(cursor: _Cursor) -> None:
    if cursor.position < cursor.stop:
        with _lock:
            _idle_cursors.append(cursor)
            del _idle_cursors[:-_MAX_IDLE_CURSORS]


def discard_cursors(fragments: Collection[Fragment]) -> None:
    with _lock:
        _idle_cursors[:] = [cursor for cursor in _idle_cursors if cursor.window.fragment not in fragments]

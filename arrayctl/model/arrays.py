"""The lazy array: a dtype, a shape, and a method that reads a range of elements into a buffer.

Readers create arrays, transforms wrap them, and the engine reads them. Positions count elements in
row-major order. Arrays are picklable, so that they can be sent to other processes.
"""

import math
from abc import abstractmethod
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from typing import Any

import numpy as np

from arrayctl.limits import LIMITS
from arrayctl.model.access import CONTIGUOUS_ACCESS, Access, AccessPattern, SharedRead
from arrayctl.model.buffers import Block, PooledBuffer, clear_window_cache, load_cached_window, view_bytes
from arrayctl.model.dtypes import UINT8, DType
from arrayctl.storage.files import ByteSource, FileSource

type Shape = tuple[int, ...]
MAX_NDIM = 32


# No ABC, whose `isinstance` is several times slower. mypy still checks the abstract methods.
class Array:
    """A subclass implements `read_into`, and declares its own costs. `access` adds those of `sources`."""

    # Every array that `read_into` reads.
    sources: tuple[Array, ...] = ()
    # The most restrictive mode that `read_into` accepts from a source. The engine stages other sources.
    source_access = Access.SEQUENTIAL
    own_access = Access.RANDOM
    own_shared_read: SharedRead | None = None
    own_working_bytes = 0
    # Small arrays with equal keys are read faster by one `read_batch` than separately.
    batch_key: Hashable = None

    def __init__(self, dtype: DType, shape: Shape) -> None:
        self.dtype = dtype
        self.shape = shape
        self.size = math.prod(shape)
        self.nbytes = self.size * dtype.itemsize

    @abstractmethod
    def read_into(self, start: int, out: Block) -> None:
        """Fill the flat buffer `out` with the elements from `start` on. It must be thread-safe."""

    @property
    def row_size(self) -> int:
        """The number of elements for each index of the first axis."""
        return math.prod(self.shape[1:])

    @cached_property
    def access(self) -> AccessPattern:
        return self.derive_access([source.access for source in self.sources])

    def derive_access(self, source_patterns: list[AccessPattern]) -> AccessPattern:
        """Return this array's pattern, given one for each source, as it is after the required staging."""
        mode, working_bytes, shared_reads = self.own_access, 0, []
        for pattern in source_patterns:
            pattern = pattern if pattern.mode <= self.source_access else CONTIGUOUS_ACCESS
            mode, working_bytes = max(mode, pattern.mode), max(working_bytes, pattern.working_bytes)
            shared_reads.append(pattern.shared_read)
        shared_read = self.own_shared_read
        if shared_read is None and shared_reads and all(shared_reads):
            shared_read = self.derive_shared_read(list(filter(None, shared_reads)))
        return AccessPattern(mode, shared_read, self.own_working_bytes + working_bytes)

    def derive_shared_read(self, source_reads: list[SharedRead]) -> SharedRead | None:
        """Return None unless this array's block boundaries are those of its sources."""
        return None

    def get_source_read_size(self, source: Array) -> int:
        """Return how many elements of `source` are read when all of this array is read."""
        return source.size

    def replace_with(self, copy: Array) -> None:
        """Turn this object into `copy`, so that all references read the copy and the sources are freed."""
        self.__class__, self.__dict__ = copy.__class__, copy.__dict__

    @property
    def elements_per_read(self) -> int:
        """The preferred length of `out` in `read_into`."""
        return max(1, LIMITS.block_bytes // self.dtype.itemsize)

    def iter_block_boundaries(self, start: int, stop: int) -> Iterator[int]:
        """Yield the end of each block of `[start, stop)`, the last being `stop`. A block is one job."""
        step = self.elements_per_read
        yield from range(start + step, stop, step)
        yield stop

    def iter_block_ranges(self) -> Iterator[tuple[int, int]]:
        start = 0
        for stop in self.iter_block_boundaries(0, self.size) if self.size else ():
            yield start, stop
            start = stop

    def create_row_slice(self, start: int, stop: int) -> Array | None:
        """Return the rows `[start, stop)`, if that is possible more cheaply than with a `SlicedArray`."""
        return None

    def locate_element(self, position: int) -> tuple[str, Array, int] | None:
        """Return the label, array and position by which an error should name the element at `position`."""
        return None

    def locate_bytes(self) -> tuple[FileSource, int] | None:
        """Return the file and the byte offset at which exactly these elements are stored, if there is one."""
        return None

    def read(self, start: int, stop: int) -> Block:
        """Return the elements `[start, stop)`. The caller must not modify them."""
        out = np.empty(stop - start, self.dtype.storage)
        if start < stop:
            self.read_into(start, out)
        return out

    def read_batch(self, arrays: Sequence[Array]) -> list[Block]:
        """Return the elements of each of `arrays`, which are small and have this array's `batch_key`."""
        return [array.read(0, array.size) for array in arrays]

    def borrow_block(self, start: int, stop: int) -> AbstractContextManager[Block]:
        """Return a context manager that yields the elements `[start, stop)`.

        They are in a pooled buffer or a cached window, so they are invalid after the context exits.
        """
        buffer = PooledBuffer(stop - start, self.dtype.storage)
        self.read_into(start, buffer.block)
        return buffer

    def read_all(self) -> Block:
        out = np.empty(self.size, self.dtype.storage)
        for start, stop in self.iter_block_ranges():
            self.read_into(start, out[start:stop])
        clear_window_cache()
        return out.reshape(self.shape)


def sort_topologically(arrays: Iterable[Array]) -> list[Array]:
    """Return `arrays` and their transitive sources, once each, with every array after its sources."""
    visited: dict[Array, None] = {}
    _visit_sources_first(arrays, visited)
    return list(visited)


def _visit_sources_first(arrays: Iterable[Array], visited: dict[Array, None]) -> None:
    # Not a closure, whose reference cycle would keep the sources of staged arrays in memory.
    for array in arrays:
        if array not in visited:
            _visit_sources_first(array.sources, visited)
            visited[array] = None


class ContiguousArray(Array):
    """Elements that are stored in row-major order in `byte_source`, from the byte `offset` on."""

    def __init__(self, dtype: DType, shape: Shape, byte_source: ByteSource, offset: int) -> None:
        super().__init__(dtype, shape)
        self.byte_source = byte_source
        self.offset = offset
        if byte_source.is_sequential:
            self.own_access = Access.SEQUENTIAL
            # A thread that is ahead buffers the blocks of the threads behind it.
            self.own_working_bytes = min(self.nbytes, 12 * LIMITS.block_bytes)

    def read_into(self, start: int, out: Block) -> None:
        self.byte_source.read_into(self.offset + start * out.itemsize, view_bytes(out))

    def locate_bytes(self) -> tuple[FileSource, int] | None:
        return self.byte_source.locate_in_file(self.offset)

    def view_bytes(self) -> ContiguousArray:
        return ContiguousArray(UINT8, (self.nbytes,), self.byte_source, self.offset)


class InMemoryArray(Array):
    def __init__(self, dtype: DType, values: Block) -> None:
        super().__init__(dtype, values.shape)
        self._values = values.ravel().view(dtype.storage)

    def read_into(self, start: int, out: Block) -> None:
        out[:] = self._values[start : start + len(out)]


class WindowedArray(Array):
    """An array that is decoded one window at a time. A thread caches its window until its job ends."""

    own_access = Access.WINDOWED

    @abstractmethod
    def get_window_range(self, position: int) -> tuple[int, int]:
        """Return the start and stop of the window that contains `position`."""

    @abstractmethod
    def read_window(self, start: int, out: Block) -> None:
        """Fill `out` with the complete window that begins at `start`."""

    def iter_block_boundaries(self, start: int, stop: int) -> Iterator[int]:
        while start < stop:
            start = min(self.get_window_range(start)[1], stop)
            yield start

    def read_into(self, start: int, out: Block) -> None:
        while len(out):
            window_start, window_stop = self.get_window_range(start)
            element_count = min(window_stop - start, len(out))
            if element_count == window_stop - window_start:
                self.read_window(window_start, out[:element_count])
            else:
                window = self._load_window(window_start, window_stop)
                out[:element_count] = window[start - window_start :][:element_count]
            start, out = start + element_count, out[element_count:]

    def read(self, start: int, stop: int) -> Block:
        if start < stop:
            window_start, window_stop = self.get_window_range(start)
            if stop <= window_stop:
                return self._load_window(window_start, window_stop)[
                    start - window_start : stop - window_start
                ]
        return super().read(start, stop)

    def borrow_block(self, start: int, stop: int) -> AbstractContextManager[Block]:
        is_in_one_window = stop <= self.get_window_range(start)[1]
        return nullcontext(self.read(start, stop)) if is_in_one_window else super().borrow_block(start, stop)

    def _load_window(self, start: int, stop: int) -> Block:
        def decode_window() -> Block:
            window = np.empty(stop - start, self.dtype.storage)
            self.read_window(start, window)
            return window

        return load_cached_window(self, start, decode_window)


def validate_shape(sizes: Iterable[object]) -> Shape:
    """Return `sizes`, which come from a file, as a shape, or raise ValueError."""
    shape: tuple[Any, ...] = tuple(sizes)
    for size in shape:
        if type(size) is not int or size < 0:
            break
    else:
        if len(shape) <= MAX_NDIM and math.prod(filter(None, shape)) < 1 << 62:
            return shape
    raise ValueError(
        f"invalid shape {str(shape)[:80]}: "
        f"expected at most {MAX_NDIM} non-negative integers with a product below 2**62"
    )

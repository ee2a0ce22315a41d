"""Arrays that present other arrays in the same order: converted, sliced, concatenated or buffered."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate

from arrayctl.model.access import Access, SharedRead
from arrayctl.model.arrays import Array, Shape, WindowedArray
from arrayctl.model.buffers import Block
from arrayctl.model.dtypes import DType
from arrayctl.storage.files import FileSource


class ElementwiseArray(Array):
    """Each element of `source` determines `expansion` adjacent elements of this array."""

    def __init__(self, source: Array, dtype: DType, shape: Shape | None = None) -> None:
        super().__init__(dtype, source.shape if shape is None else shape)
        self.source = source
        self.sources = (source,)
        self.expansion = self.size // source.size if self.size else 1

    def derive_shared_read(self, source_reads: list[SharedRead]) -> SharedRead | None:
        return source_reads[0]

    @property
    def elements_per_read(self) -> int:
        element_count = super().elements_per_read
        if self.access.mode is not Access.WINDOWED:
            element_count = min(element_count, self.source.elements_per_read * self.expansion)
        return element_count - element_count % self.expansion or element_count

    def iter_block_boundaries(self, start: int, stop: int) -> Iterator[int]:
        if self.access.mode is not Access.WINDOWED:
            return super().iter_block_boundaries(start, stop)
        expansion = self.expansion
        boundaries = self.source.iter_block_boundaries(start // expansion, -(-stop // expansion))
        return (min(boundary * expansion, stop) for boundary in boundaries)


class ReinterpretedArray(ElementwiseArray):
    """The bytes of `source`, with another dtype of the same item size or another shape."""

    def read_into(self, start: int, out: Block) -> None:
        self.source.read_into(start, out.view(self.source.dtype.storage))

    def locate_bytes(self) -> tuple[FileSource, int] | None:
        return self.source.locate_bytes()


class SlicedArray(Array):
    """The elements of `source` from `start` on, as many as `shape` has."""

    def __init__(self, source: Array, start: int, shape: Shape) -> None:
        super().__init__(source.dtype, shape)
        self.source = source
        self.sources = (source,)
        self.start = start
        if start:
            # A sequential source would buffer all that is skipped.
            self.source_access = Access.WINDOWED

    def derive_shared_read(self, source_reads: list[SharedRead]) -> SharedRead | None:
        ((key, byte_count),) = source_reads
        return SharedRead((key, self.start / max(1, self.source.size)), byte_count)

    def get_source_read_size(self, source: Array) -> int:
        return self.size

    def read_into(self, start: int, out: Block) -> None:
        self.source.read_into(self.start + start, out)

    def locate_bytes(self) -> tuple[FileSource, int] | None:
        location = self.source.locate_bytes()
        return location and (location[0], location[1] + self.start * self.dtype.itemsize)

    @property
    def elements_per_read(self) -> int:
        return self.source.elements_per_read

    def iter_block_boundaries(self, start: int, stop: int) -> Iterator[int]:
        boundaries = self.source.iter_block_boundaries(self.start + start, self.start + stop)
        return (boundary - self.start for boundary in boundaries)


def slice_rows(array: Array, start: int, stop: int) -> Array:
    """Return `array[start:stop]`, where 0 <= start <= stop <= len(array)."""
    shape = (stop - start, *array.shape[1:])
    return array.create_row_slice(start, stop) or SlicedArray(array, start * array.row_size, shape)


class ConcatenatedArray(Array):
    """`arrays`, of one dtype and row shape, joined along the first axis. `labels` name them in errors."""

    def __init__(self, arrays: Sequence[Array], labels: Sequence[str] = ()) -> None:
        super().__init__(arrays[0].dtype, (sum(array.shape[0] for array in arrays), *arrays[0].shape[1:]))
        self.sources = tuple(arrays)
        self._labels = labels
        self._starts = [0, *accumulate(array.size for array in arrays)]

    def derive_shared_read(self, source_reads: list[SharedRead]) -> SharedRead | None:
        keys = tuple(key for key, _ in source_reads)
        # Sources that share a read with each other are in different blocks, so no job can read them together.
        if len(set(keys)) < len(keys):
            return None
        return SharedRead(keys, sum(byte_count for _, byte_count in source_reads))

    def locate_element(self, position: int) -> tuple[str, Array, int] | None:
        index = bisect_right(self._starts, position) - 1
        if not self._labels:
            return None
        return self._labels[index], self.sources[index], position - self._starts[index]

    def create_row_slice(self, start: int, stop: int) -> Array | None:
        """Refer only to the overlapped sources, so that a task that is sent to a cluster pickles no other."""
        # Other modes are staged more cheaply as one array.
        if self.access.mode is not Access.RANDOM or start == stop or not (row_size := self.row_size):
            return None
        arrays = [
            slice_rows(source, (overlap_start - base) // row_size, (overlap_stop - base) // row_size)
            for source, base, overlap_start, overlap_stop in self._iter_overlaps(
                start * row_size, stop * row_size
            )
        ]
        return arrays[0] if len(arrays) == 1 else ConcatenatedArray(arrays)

    def _iter_overlaps(self, start: int, stop: int) -> Iterator[tuple[Array, int, int, int]]:
        """Yield each source that overlaps `[start, stop)`, its position, and the range of the overlap."""
        while start < stop:
            index = bisect_right(self._starts, start) - 1
            overlap_stop = min(self._starts[index + 1], stop)
            yield self.sources[index], self._starts[index], start, overlap_stop
            start = overlap_stop

    def read_into(self, start: int, out: Block) -> None:
        for source, base, overlap_start, overlap_stop in self._iter_overlaps(start, start + len(out)):
            source.read_into(overlap_start - base, out[overlap_start - start : overlap_stop - start])

    def iter_block_boundaries(self, start: int, stop: int) -> Iterator[int]:
        # Small sources share a job, unless the blocks must correspond to those of other arrays.
        min_size = 0 if self.access.shared_read else self.elements_per_read // 2
        for source, base, overlap_start, overlap_stop in self._iter_overlaps(start, stop):
            for boundary in source.iter_block_boundaries(overlap_start - base, overlap_stop - base):
                if base + boundary - start >= min_size or base + boundary == stop:
                    start = base + boundary
                    yield start


class _BufferedArray(WindowedArray):
    """`source`, read in windows of `window_size` elements."""

    # Its consumers may be read in separate passes.
    source_access = Access.WINDOWED

    def __init__(self, source: Array, window_size: int) -> None:
        super().__init__(source.dtype, source.shape)
        self.sources = (source,)
        # Twice, because the allocator often cannot reuse the previous window's memory.
        self.own_working_bytes = min(2 * window_size * source.dtype.itemsize, self.nbytes)
        self._window_size = window_size

    def get_window_range(self, position: int) -> tuple[int, int]:
        start = position - position % self._window_size
        return start, min(start + self._window_size, self.size)

    def read_window(self, start: int, out: Block) -> None:
        self.sources[0].read_into(start, out)


def share_reads(array: Array, window_size: int) -> Array:
    """Return `array` such that one read serves all elementwise arrays that are built on the result.

    If `array` has no windows of its own, it gets windows of `window_size` elements.
    """
    if array.access.mode is not Access.WINDOWED:
        array = _BufferedArray(array, window_size)
    array.own_shared_read = SharedRead(object(), array.nbytes)
    array.access = array.derive_access([source.access for source in array.sources])
    return array

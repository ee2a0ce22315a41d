"""What a writer returns: the description of a file, which the engine then writes."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from typing import NamedTuple

from arrayctl.model.arrays import Array
from arrayctl.model.buffers import Block
from arrayctl.storage.descriptors import Descriptor


class FileSegment(NamedTuple):
    """`header`, the elements of `array`, and `footer_size` bytes that depend on the elements' CRC-32."""

    header: bytes
    array: Array | None = None
    build_footer: Callable[[int], bytes] | None = None
    footer_size: int = 0
    # Returns the bytes that replace the start of `header`, given the CRC-32.
    build_header_patch: Callable[[int], bytes] | None = None

    @property
    def needs_crc(self) -> bool:
        return bool(self.build_footer or self.build_header_patch)

    @property
    def size(self) -> int:
        return len(self.header) + (self.array.nbytes if self.array else 0) + self.footer_size


class Layout:
    """A file of consecutive `segments`, followed by `trailer_size` bytes that depend on all their CRCs."""

    def __init__(
        self,
        segments: list[FileSegment],
        build_trailer: Callable[[list[int]], bytes] | None = None,
        trailer_size: int = 0,
    ) -> None:
        self.segments = segments
        self.build_trailer = build_trailer
        self.trailer_offset = sum(segment.size for segment in segments)
        self.size = self.trailer_offset + trailer_size
        self.arrays = [segment.array for segment in segments if segment.array]


class ChunkedArray(NamedTuple):
    array: Array
    iter_chunk_ranges: Callable[[], Iterable[tuple[int, int]]]
    encode: Callable[[Block], bytes]


# Receives an array's index, a chunk's start position and its encoded bytes, in ascending order.
type ChunkWriter = Callable[[int, int, bytes], None]


class ChunkedLayout(NamedTuple):
    """A file whose offsets depend on how its data compresses, so a library must assign them."""

    chunked_arrays: list[ChunkedArray]
    open_writer: Callable[[Descriptor], AbstractContextManager[ChunkWriter]]
    # An upper bound, in bytes.
    size: int

    @property
    def arrays(self) -> list[Array]:
        return [chunked.array for chunked in self.chunked_arrays]


type AnyLayout = Layout | ChunkedLayout

"""Sequential sources of bytes: pipes and compressed zip members."""

import os
import threading
from collections.abc import Callable
from typing import Protocol

from arrayctl.errors import ArrayctlError
from arrayctl.storage.descriptors import Descriptor
from arrayctl.storage.files import ByteSource
from arrayctl.storage.system import increase_pipe_capacity

BUFFER_BYTES = 1 << 20


class Readable(Protocol):
    def readinto(self, buffer: memoryview, /) -> int: ...


class StreamSource(ByteSource):
    """Returns each byte once. If threads read out of order, the bytes in between are buffered for them."""

    is_sequential = True

    def __init__(self, label: str, open_stream: Callable[[], Readable], size: int = 1 << 62) -> None:
        self.label = label
        self.size = size
        # The size that a header declares, where the actual size is unknown.
        self.expected_size = size
        self._open_stream = open_stream
        self._stream: Readable | None = None
        self._position = 0
        self._buffered_ranges: dict[int, memoryview] = {}
        self._lock = threading.Lock()

    def read(self, offset: int, byte_count: int) -> bytes:
        """Return bytes without consuming them, as header parsers need."""
        start, stop = self._position, min(offset + byte_count, self.size)
        if start < stop:
            buffer = memoryview(bytearray(stop - start))
            if read_count := self._read_next(buffer):
                self._buffered_ranges[start] = buffer[:read_count]
        ranges = sorted(self._buffered_ranges.items())
        return b"".join(data[max(0, offset - base) : max(0, stop - base)] for base, data in ranges)

    def skip_to(self, offset: int) -> None:
        buffer = memoryview(bytearray(min(BUFFER_BYTES, max(0, offset - self._position))))
        while self._position < offset:
            self._read_exactly(buffer[: offset - self._position])

    def rewind(self) -> None:
        """Release the open stream. The next read reopens it."""
        self._stream, self._position, self._buffered_ranges = None, 0, {}

    def read_into(self, offset: int, buffer: memoryview) -> None:
        with self._lock:
            while offset > self._position:
                # Separate buffers, so that each is freed as soon as a thread consumes it.
                start, gap = self._position, memoryview(bytearray(min(offset - self._position, BUFFER_BYTES)))
                self._read_exactly(gap)
                self._buffered_ranges[start] = gap
            while buffer and offset < self._position:
                byte_count = self._consume_buffered(offset, buffer)
                buffer, offset = buffer[byte_count:], offset + byte_count
            self._read_exactly(buffer)

    def copy_remaining_bytes(self, write: Callable[[memoryview], object]) -> None:
        """Pass all bytes that are not consumed yet to `write`, in order."""
        for data in self._buffered_ranges.values():
            write(data)
        self._buffered_ranges.clear()
        buffer = memoryview(bytearray(BUFFER_BYTES))
        while byte_count := self._read_next(buffer):
            write(buffer[:byte_count])

    def _consume_buffered(self, offset: int, buffer: memoryview) -> int:
        start = max(start for start in self._buffered_ranges if start <= offset)
        data = self._buffered_ranges.pop(start)
        consumed = data[offset - start :][: len(buffer)]
        assert consumed, f"the bytes at offset {offset} of a sequential source were read twice"
        buffer[: len(consumed)] = consumed
        if offset > start:
            self._buffered_ranges[start] = data[: offset - start]
        if remainder := data[offset - start + len(consumed) :]:
            self._buffered_ranges[offset + len(consumed)] = remainder
        return len(consumed)

    def _read_exactly(self, buffer: memoryview) -> None:
        if self._read_next(buffer) < len(buffer):
            raise ArrayctlError(
                f"{self.label}: truncated: expected {self.expected_size:,} bytes, found {self._position:,}"
            )

    def _read_next(self, buffer: memoryview) -> int:
        """Fill `buffer` unless the stream ends first, and return the byte count."""
        total = 0
        while total < len(buffer):
            self._stream = self._stream or self._open_stream()
            if not (byte_count := self._stream.readinto(buffer[total:])):
                break
            total += byte_count
        self._position += total
        if self._position == self.size:
            self._stream = None
        return total


class PipeSource(StreamSource):
    """A pipe or a device. It takes ownership of `fd`, and the owner must `close` it."""

    def __init__(self, fd: int, label: str) -> None:
        super().__init__(label, lambda: self)
        self._descriptor = Descriptor.from_fd(fd)
        increase_pipe_capacity(fd)

    def readinto(self, buffer: memoryview) -> int:
        with self._descriptor as fd:
            try:
                return os.readinto(fd, buffer)
            except BlockingIOError:
                message = f"{self.label} is a non-blocking pipe; put `cat |` before arrayctl"
                raise ArrayctlError(message) from None

    def close(self) -> None:
        self._descriptor.close()

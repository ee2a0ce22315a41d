"""Sources of bytes that any thread can read by offset."""

import io
import os
from abc import ABC, abstractmethod
from functools import partial
from typing import Any

from arrayctl.errors import ArrayctlError, translate_os_errors
from arrayctl.storage.descriptors import Descriptor, open_fd

_READ_AHEAD_BYTES = 2048


class ByteSource(ABC):
    # Names the source in errors.
    label: str
    size: int
    # Each byte can be read only once, in approximately ascending order.
    is_sequential = False

    @abstractmethod
    def read_into(self, offset: int, buffer: memoryview) -> None:
        """Fill all of `buffer` with the bytes from `offset` on, or raise."""

    def read(self, offset: int, byte_count: int) -> bytes:
        """Return `byte_count` bytes from `offset` on; fewer only at the end of the source."""
        buffer = bytearray(max(0, min(byte_count, self.size - offset)))
        self.read_into(offset, memoryview(buffer))
        return bytes(buffer)

    def locate_in_file(self, offset: int) -> tuple[FileSource, int] | None:
        """Return the file and the offset in it at which the bytes from `offset` on are stored verbatim."""
        return None

    def open_reader(self, offset: int = 0) -> io.BufferedReader:
        """Return a seekable file object that is positioned at `offset`."""
        return io.BufferedReader(_SourceReader(self, offset))


class _SourceReader(io.RawIOBase):
    def __init__(self, source: ByteSource, position: int) -> None:
        self._source = source
        self._position = position

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        position = offset + (0, self._position, self._source.size)[whence]
        if position < 0:
            raise OSError("seek before the start of the file")
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        view = memoryview(buffer)[: max(0, self._source.size - self._position)]
        self._source.read_into(self._position, view)
        self._position += len(view)
        return len(view)


class FileSource(ByteSource):
    """A picklable input file that detects modification after its construction. The owner must `close` it."""

    def __init__(self, path: str, label: str | None = None) -> None:
        self.path = os.path.abspath(path)
        self.label = label or path
        self.stat = os.stat(path)
        self.size = self.stat.st_size
        self.descriptor = Descriptor(partial(_open_if_unchanged, self.path, self.label, self.stat))
        self._read_ahead = 0, b""

    def read(self, offset: int, byte_count: int) -> bytes:
        # Parsers read headers a few bytes at a time.
        start, data = self._read_ahead
        if not start <= offset <= start + len(data) - byte_count:
            if byte_count > _READ_AHEAD_BYTES:
                return super().read(offset, byte_count)
            start, data = self._read_ahead = offset, super().read(offset, _READ_AHEAD_BYTES)
        return data[offset - start : offset - start + byte_count]

    def read_into(self, offset: int, buffer: memoryview) -> None:
        self.descriptor.read_into(offset, buffer, self.label)

    def locate_in_file(self, offset: int) -> tuple[FileSource, int] | None:
        return self, offset

    def validate_unchanged(self) -> None:
        with translate_os_errors(f"cannot read {self.label}"):
            _validate_same_version(self.label, self.stat, os.stat(self.path))

    def close(self) -> None:
        self.descriptor.close()


def _open_if_unchanged(path: str, label: str, expected: os.stat_result) -> int:
    with translate_os_errors(f"cannot read {label}"):
        fd = open_fd(path)
    try:
        _validate_same_version(label, expected, os.fstat(fd))
    except BaseException:
        os.close(fd)
        raise
    return fd


def _validate_same_version(label: str, expected: os.stat_result, actual: os.stat_result) -> None:
    if (expected.st_size, expected.st_mtime_ns) != (actual.st_size, actual.st_mtime_ns):
        raise ArrayctlError(f"{label}: the file changed while it was read; run again once it is complete")


class ConcatenatedSource(ByteSource):
    """The concatenation of `ranges`, each of which is (source, offset, size)."""

    def __init__(self, label: str, ranges: list[tuple[ByteSource, int, int]]) -> None:
        self.label = label
        self.size = sum(size for _, _, size in ranges)
        self._ranges = ranges

    def locate_in_file(self, offset: int) -> tuple[FileSource, int] | None:
        if len(self._ranges) != 1:
            return None
        ((source, start, _),) = self._ranges
        return source.locate_in_file(start + offset)

    def read_into(self, offset: int, buffer: memoryview) -> None:
        for source, start, size in self._ranges:
            if offset < size and buffer:
                source.read_into(start + offset, buffer[: size - offset])
                buffer = buffer[size - offset :]
            offset = max(0, offset - size)

"""CRC-32 of data whose blocks arrive in any order."""

import threading
from typing import Any

from isal.isal_zlib import crc32, crc32_combine

from arrayctl.errors import ArrayctlError
from arrayctl.storage.files import ByteSource, FileSource
from arrayctl.storage.streams import BUFFER_BYTES, StreamSource

_MAX_PENDING_BLOCKS = 4096

_lock = threading.Lock()


class Checksum:
    """`value` is the CRC of the first `byte_count` bytes. A later block is pending until they reach it."""

    __slots__ = ("_pending_blocks", "byte_count", "value")

    def __init__(self) -> None:
        self.value = self.byte_count = 0
        self._pending_blocks: dict[int, tuple[int, int]] = {}

    @property
    def pending_count(self) -> int:
        return len(self._pending_blocks)

    def add_block(self, offset: int, data: memoryview) -> None:
        block_crc = crc32(data)
        with _lock:
            self._pending_blocks[offset] = (len(data), block_crc)
            while block := self._pending_blocks.pop(self.byte_count, None):
                size, crc = block
                self.value = crc32_combine(self.value, crc, size) if self.byte_count else crc
                self.byte_count += size


class CrcCheckedSource(ByteSource):
    """`size` bytes of `source` from `offset` on, whose CRC is computed as they are read."""

    def __init__(self, label: str, source: ByteSource, offset: int, size: int, expected_crc: int) -> None:
        self.label = label
        self.size = size
        self.is_sequential = source.is_sequential
        self._source = source
        self._offset = offset
        self._expected_crc = expected_crc
        self._checksum = Checksum()

    def read(self, offset: int, byte_count: int) -> bytes:
        return self._source.read(self._offset + offset, max(0, min(byte_count, self.size - offset)))

    def locate_in_file(self, offset: int) -> tuple[FileSource, int] | None:
        return self._source.locate_in_file(self._offset + offset)

    def consume_header(self, size: int) -> None:
        """Add the first `size` bytes, which no array reads, to the CRC, and release any decompressor."""
        self._checksum.add_block(0, memoryview(self.read(0, size)))
        if isinstance(self._source, StreamSource):
            self._source.rewind()

    def read_all(self) -> bytearray:
        data = bytearray(self.size)
        self.read_into(0, memoryview(data))
        self.verify()
        return data

    def read_into(self, offset: int, buffer: memoryview) -> None:
        self._source.read_into(self._offset + offset, buffer)
        # Scattered reads would accumulate without bound. `verify` rereads whatever is skipped here.
        overlap = max(0, self._checksum.byte_count - offset)
        can_add = self.is_sequential or self._checksum.pending_count < _MAX_PENDING_BLOCKS
        if overlap < len(buffer) and can_add:
            self._checksum.add_block(offset + overlap, buffer[overlap:])

    def verify(self) -> None:
        """Read the bytes that the CRC does not cover yet, and raise if it is not the expected one."""
        while (start := self._checksum.byte_count) < self.size:
            buffer = memoryview(bytearray(min(BUFFER_BYTES, self.size - start)))
            self._source.read_into(self._offset + start, buffer)
            self._checksum.add_block(start, buffer)
        # torch writes zero when its CRCs are disabled.
        if self._expected_crc not in (0, self._checksum.value):
            raise ArrayctlError(
                f"{self.label}: the data is corrupt (expected CRC {self._expected_crc:08x}, found "
                f"{self._checksum.value:08x}); get an intact copy of the file"
            )

    def __reduce__(self) -> tuple[Any, ...]:
        # Each cluster worker reads only a part, so the client verifies the CRC.
        return CrcCheckedSource, (self.label, self._source, self._offset, self.size, 0)

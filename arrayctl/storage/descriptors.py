"""File descriptors with positional reads and writes that any thread may call."""

import os
from collections.abc import Callable
from functools import partial

from arrayctl.errors import ArrayctlError
from arrayctl.storage.handles import Handle
from arrayctl.storage.system import BINARY_FLAG, preallocate, read_at, write_at


def open_fd(path: str, flags: int = os.O_RDONLY, mode: int = 0o666) -> int:
    return os.open(path, flags | BINARY_FLAG, mode)


class Descriptor(Handle[int]):
    def __init__(self, open_resource: Callable[[], int]) -> None:
        super().__init__(open_resource, os.close)

    @classmethod
    def from_path(cls, path: str, flags: int = os.O_RDONLY) -> Descriptor:
        """Return a descriptor that opens `path` with `flags` on demand, and may be evicted."""
        return cls(partial(open_fd, path, flags))

    @classmethod
    def from_fd(cls, fd: int, path: str = "") -> Descriptor:
        """Take ownership of `fd`, which is never evicted. An unpickled copy opens `path` for reading."""
        descriptor = cls.from_path(path)
        descriptor.resource = fd
        return descriptor

    def read_into(self, offset: int, buffer: memoryview, label: str) -> None:
        """Fill `buffer` with the bytes from `offset` on. `label` names the file in errors."""
        with self as fd:
            while buffer:
                try:
                    byte_count = read_at(fd, buffer, offset)
                except OSError as error:
                    raise ArrayctlError(f"cannot read {label}: {error.strerror}") from error
                if not byte_count:
                    raise ArrayctlError(
                        f"{label}: the file ends before byte {offset + len(buffer):,}: "
                        "it is truncated, or shrank while it was read"
                    )
                buffer, offset = buffer[byte_count:], offset + byte_count

    def write(self, offset: int, data: memoryview) -> None:
        with self as fd:
            while data:
                byte_count = write_at(fd, data, offset)
                data, offset = data[byte_count:], offset + byte_count

    def preallocate(self, size: int) -> None:
        with self as fd:
            preallocate(fd, size)

    def sync(self) -> None:
        with self as fd:
            os.fsync(fd)

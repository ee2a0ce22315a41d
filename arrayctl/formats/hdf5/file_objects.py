"""File objects for h5py to write through, so that no I/O error is raised inside HDF5."""

import io
from typing import Any

from arrayctl.storage.descriptors import Descriptor

_PAGE_BYTES = 4096


class _SeekableFile(io.RawIOBase):
    size = 0
    _position = 0

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = offset + (0, self._position, self.size)[whence]
        return self._position

    def truncate(self, size: int | None = None) -> int:
        self.size = self._position if size is None else size
        return self.size

    def write(self, data: Any) -> int:
        view = memoryview(data).cast("B")
        self.write_at(self._position, view)
        self._position += len(view)
        self.size = max(self.size, self._position)
        return len(view)

    def readinto(self, buffer: Any) -> int:
        view = memoryview(buffer).cast("B")
        view[:] = self.read_at(self._position, len(view))
        self._position += len(view)
        return len(view)

    def write_at(self, offset: int, data: memoryview) -> None:
        raise NotImplementedError

    def read_at(self, offset: int, size: int) -> bytes:
        raise NotImplementedError


class SparseMemoryFile(_SeekableFile):
    """An in-memory file that allocates only the pages that are written: the metadata, not the arrays."""

    def __init__(self) -> None:
        self._pages: dict[int, bytearray] = {}

    def write_at(self, offset: int, data: memoryview) -> None:
        while data:
            page, page_offset = divmod(offset, _PAGE_BYTES)
            part, data = data[: _PAGE_BYTES - page_offset], data[_PAGE_BYTES - page_offset :]
            if page not in self._pages:
                self._pages[page] = bytearray(_PAGE_BYTES)
            self._pages[page][page_offset : page_offset + len(part)] = part
            offset += len(part)

    def read_at(self, offset: int, size: int) -> bytes:
        pages = range(offset // _PAGE_BYTES, (offset + size + _PAGE_BYTES - 1) // _PAGE_BYTES)
        return b"".join(self._pages.get(page) or bytes(_PAGE_BYTES) for page in pages)[
            offset % _PAGE_BYTES :
        ][:size]


class DeferredErrorFile(_SeekableFile):
    """A file on disk that defers its first error, because HDF5 cannot close a file after a failed write."""

    def __init__(self, descriptor: Descriptor) -> None:
        self._descriptor = descriptor
        self._written_size = 0
        self._error: OSError | None = None

    def write_at(self, offset: int, data: memoryview) -> None:
        try:
            self._descriptor.write(offset, data)
            self._written_size = max(self._written_size, offset + len(data))
        except OSError as error:
            self._error = self._error or error

    def read_at(self, offset: int, size: int) -> bytes:
        data = bytearray(size)
        self._descriptor.read_into(
            offset, memoryview(data)[: max(0, self._written_size - offset)], "the output"
        )
        return bytes(data)

    def raise_deferred_error(self) -> None:
        if self._error:
            raise self._error

    def finish(self) -> None:
        """Extend the file to the size that HDF5 set, and raise any deferred error."""
        if self._written_size < self.size:
            self.write_at(self.size - 1, memoryview(b"\0"))
        self.raise_deferred_error()

"""The files of a Zarr hierarchy, by paths that are relative to its root and joined by "/"."""

import os
import stat
from abc import ABC, abstractmethod
from collections import defaultdict
from contextlib import closing

import numpy as np

from arrayctl.errors import ArrayctlError, translate_os_errors
from arrayctl.formats.zip.reader import open_member, read_central_directory
from arrayctl.model.buffers import Block, load_cached_window
from arrayctl.storage.files import ByteSource, FileSource

ALL_BYTES = slice(None)


class Store(ABC):
    label: str
    # Whether reading a part of a file costs less than reading all of it.
    supports_ranges = True
    # A chunk that has been read as the fill value, until a note reports it.
    missing_chunk_path = ""

    @abstractmethod
    def read_file(self, path: str, byte_range: slice = ALL_BYTES) -> Block | None:
        """Return None if there is no such file. Raise if `byte_range` exceeds it."""

    @abstractmethod
    def list_subdirectories(self, path: str) -> list[str]: ...

    @abstractmethod
    def verify(self) -> None:
        """Raise if the store has checksums, and a file of which only ranges were read is corrupt."""


def _resolve_range(byte_range: slice, size: int) -> tuple[int, int]:
    if (required_size := max(abs(byte_range.start or 0), byte_range.stop or 0)) > size:
        raise ValueError(f"expected at least {required_size:,} bytes, found {size:,}")
    return byte_range.indices(size)[:2]


def _read_range(source: ByteSource, byte_range: slice) -> Block:
    start, stop = _resolve_range(byte_range, source.size)
    data = np.empty(stop - start, np.uint8)
    source.read_into(start, data.data)
    return data


class DirectoryStore(Store):
    def __init__(self, root: str, label: str) -> None:
        self._root, self.label = root, label

    def read_file(self, path: str, byte_range: slice = ALL_BYTES) -> Block | None:
        label, path = f"{self.label}/{path}", os.path.join(self._root, path)
        with translate_os_errors(f"cannot read {label}"):
            try:
                file = FileSource(path, label)
            except FileNotFoundError:
                # A dangling link, as git-annex leaves, is data that is absent, and not a fill value.
                if os.path.islink(path):
                    raise
                return None
        with closing(file):
            if not stat.S_ISREG(file.stat.st_mode):
                raise ArrayctlError(f"{label}: expected a regular file")
            return _read_range(file, byte_range)

    def list_subdirectories(self, path: str) -> list[str]:
        directory = os.path.realpath(os.path.join(self._root, path))
        parts = path.split("/")
        ancestors = {os.path.realpath(os.path.join(self._root, *parts[:n])) for n in range(len(parts) + 1)}
        with translate_os_errors(f"cannot read {self.label}/{path}"), os.scandir(directory) as entries:
            return [e.name for e in entries if e.is_dir() and os.path.realpath(e.path) not in ancestors]

    def verify(self) -> None:
        pass


class ZipStore(Store):
    def __init__(self, source: ByteSource) -> None:
        self._source, self.label = source, source.label
        # zarr appends a member to replace an earlier one.
        self._members = {member.filename: member for member in read_central_directory(source)}
        self.supports_ranges = not any(member.compress_type for member in self._members.values())
        self._unverified_paths: set[str] = set()
        self._subdirectories: dict[str, set[str]] = defaultdict(set)
        for directory in {path.rpartition("/")[0] for path in self._members}:
            while directory and not directory.startswith("__MACOSX"):
                directory, _, name = directory.rpartition("/")
                self._subdirectories[directory].add(name)

    def read_file(self, path: str, byte_range: slice = ALL_BYTES) -> Block | None:
        if path not in self._members:
            return None
        member = open_member(self._source, self._members[path], f"{self.label}/{path}")
        if byte_range == ALL_BYTES:
            return np.frombuffer(member.read_all(), np.uint8)
        if self.supports_ranges:
            self._unverified_paths.add(path)
            return _read_range(member, byte_range)
        data = load_cached_window(self, path, member.read_all)
        return np.frombuffer(data, np.uint8)[slice(*_resolve_range(byte_range, len(data)))]

    def list_subdirectories(self, path: str) -> list[str]:
        return [name for name in self._subdirectories.get(path, ()) if name]

    def verify(self) -> None:
        while self._unverified_paths:
            path = self._unverified_paths.pop()
            open_member(self._source, self._members[path], f"{self.label}/{path}").verify()

"""Opens HDF5 files for reading, in a mode that is compatible with their other readers and writers."""

import os
import sys
from functools import cache, cached_property, partial
from itertools import product
from typing import Any, NamedTuple

import h5py
import h5py._objects
from h5py import h5d, h5f, h5p

from arrayctl.errors import ArrayctlError, translate_parse_errors
from arrayctl.storage.files import FileSource
from arrayctl.storage.handles import Handle

# HDF5 is not thread-safe. h5py takes this lock in most calls, but not in `h5t.py_create`, nor in all
# versions of the direct chunk calls.
LOCK = h5py._objects.phil

if sys.platform != "win32":
    # Threads take the handle pool's lock while they hold LOCK. The last hook to be registered runs first,
    # so this one makes a fork take both in that order, whenever h5py registered its own.
    os.register_at_fork(before=LOCK.acquire, after_in_parent=LOCK.release, after_in_child=LOCK.release)

_MAX_OPEN_DATASETS = 16
_MIN_CACHE_BYTES = 1 << 20
_MAX_CACHE_BYTES = 128 << 20


class UnreadableDatasetError(Exception):
    """The message is the reason why a dataset or link cannot be read."""


def _is_locked_by_writer(source: FileSource) -> bool:
    """Test for the exclusive lock that HDF5 holds while it writes. On Windows it makes reads fail."""
    if sys.platform != "win32":
        import fcntl

        with source.descriptor as fd:
            try:
                fcntl.flock(fd, fcntl.LOCK_SH | fcntl.LOCK_NB)
                fcntl.flock(fd, fcntl.LOCK_UN)
            except OSError as error:
                # Any other error means that the file system does not support locks.
                return isinstance(error, BlockingIOError)
    return False


@cache
def _create_access_properties(is_locking: int, ignores_disabled_locks: int) -> Any:
    properties = h5p.create(h5p.FILE_ACCESS)
    properties.set_file_locking(is_locking, ignores_disabled_locks)
    _set_metadata_cache_size(properties, _MIN_CACHE_BYTES)
    return properties


def _set_metadata_cache_size(file_or_properties: Any, byte_count: int) -> None:
    config = file_or_properties.get_mdc_config()
    config.set_initial_size = True
    config.min_size = config.initial_size = config.max_size = byte_count
    file_or_properties.set_mdc_config(config)


def _open_read_only(path: str) -> Any:
    """Open `path`, if possible without a lock, which a forked child would inherit.

    HDF5 requires SWMR mode for a file that has an SWMR writer, and the locking and SWMR flags of any
    handle that this process already has for the file.
    """
    errors: list[OSError] = []
    for locking, flags in product(((0, 0), (1, 1), (1, 0), (0, 1)), (0, h5f.ACC_SWMR_READ)):
        try:
            return h5f.open(os.fsencode(path), h5f.ACC_RDONLY | flags, _create_access_properties(*locking))
        except OSError as error:
            # In SWMR mode, HDF5 retries each corrupt block for about a minute, and accepts truncated files.
            if not any(cause in str(error) for cause in ("already open", "file locking")):
                raise (errors[0] if errors else error) from None
            errors.append(error)
    raise errors[0]


class _OpenFile:
    def __init__(self, source: FileSource) -> None:
        is_locked = _is_locked_by_writer(source)
        with translate_parse_errors(source.label, "the HDF5 file"):
            try:
                self.file = h5py.File(_open_read_only(source.path))
            except OSError as error:
                if error.errno and not is_locked:
                    raise ArrayctlError(f"cannot read {source.label}: {os.strerror(error.errno)}") from error
                if is_locked or "already open for write" in str(error):
                    raise _create_writer_error(source.label, is_locked) from error
                raise
        # HDF5 shares one open file among the handles of a process, so this is the caller's mode.
        self.is_writable = bool(self.file.id.get_intent() & h5f.ACC_RDWR)
        if is_locked and not self.is_writable:
            self.file.close()
            raise _create_writer_error(source.label, is_locked)
        self.datasets: dict[bytes, Any] = {}
        self._cache_bytes = _MIN_CACHE_BYTES

    @cached_property
    def has_user_block(self) -> bool:
        return bool(self.file.userblock_size)

    def resize_metadata_cache(self, name_bytes: int) -> None:
        """Fix the cache at a size that contains a group's link names, which total `name_bytes`.

        By default it grows to 32 MiB of stored metadata, which is many times that in memory. If it is
        smaller than the names, HDF5 rereads all of them for each lookup.
        """
        size = min(3 * name_bytes, _MAX_CACHE_BYTES)
        if size > self._cache_bytes:
            self._cache_bytes = size
            _set_metadata_cache_size(self.file.id, size)


def _create_writer_error(label: str, is_locked: bool) -> ArrayctlError:
    alternative = "" if is_locked else "; if the writer has exited, run `h5clear -s` on the file"
    return ArrayctlError(
        f"{label}: another program has the file open for writing, so its data may be incomplete; "
        f"run again after the writer closes it{alternative}"
    )


def _release_file(open_file: _OpenFile) -> None:
    """Do nothing: h5py closes an evicted file when the last object that was opened in it is freed."""


class H5File:
    """A picklable HDF5 file, which is reopened after it is evicted or unpickled."""

    def __init__(self, source: FileSource) -> None:
        self.source = source
        self.handle = Handle(partial(_OpenFile, source), _release_file)

    def get_open_file(self) -> _OpenFile:
        with self.handle as open_file:
            return open_file

    @property
    def h5(self) -> Any:
        return self.get_open_file().file

    def open_root(self) -> ObjectLocation:
        return ObjectLocation(self, b"", h5py.h5g.open(self.h5.id, b"/"))

    def open_dataset(self, path: bytes) -> Any:
        open_file = self.get_open_file()
        if (dataset := open_file.datasets.get(path)) is None:
            if len(open_file.datasets) >= _MAX_OPEN_DATASETS:
                open_file.datasets = {}
            dataset = open_file.datasets[path] = h5d.open(open_file.file.id, path)
        return dataset

    def close(self) -> None:
        open_file = self.handle.resource
        self.handle.close()
        if open_file:
            open_file.file.close()


class ObjectLocation(NamedTuple):
    """An open object `id`, and its `path` of hard links in `file`."""

    file: H5File
    path: bytes
    id: Any

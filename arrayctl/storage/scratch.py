"""Temporary disk space for one task."""

import os
from contextlib import ExitStack, suppress
from functools import partial

from arrayctl.errors import ArrayctlError, translate_os_errors
from arrayctl.messages import format_byte_count
from arrayctl.storage.cleanup import register_cleanup
from arrayctl.storage.descriptors import Descriptor
from arrayctl.storage.files import ByteSource

TEMP_DIR_HINT = "(--temp-dir selects another directory)"


def find_existing_ancestor(path: str) -> str:
    """Return `path` if it is a directory, and otherwise its nearest ancestor that is one."""
    path = os.path.abspath(path)
    while not os.path.isdir(path):
        if path == (path := os.path.dirname(path)):
            raise ArrayctlError(f"the drive or root directory {path} does not exist")
    return path


def validate_free_space(directory: str, required_bytes: int, purpose: str) -> None:
    import shutil

    usage = shutil.disk_usage(directory)
    # Some network file systems report a total size of zero.
    if usage.total and required_bytes > usage.free:
        raise ArrayctlError(
            f"not enough space in {directory} for {purpose}: "
            f"{format_byte_count(required_bytes)} needed, {format_byte_count(usage.free)} free"
        )


def _remove_file(path: str) -> None:
    with suppress(FileNotFoundError):
        os.unlink(path)


class ScratchFile(ByteSource):
    """A file that grows through `allocate`. `path` is empty unless a library or process must open it."""

    def __init__(self, fd: int, directory: str, path: str) -> None:
        self.label = f"a scratch file in {directory}"
        self.path = path
        self.size = 0
        self.descriptor = Descriptor.from_fd(fd, path)

    def allocate(self, byte_count: int) -> int:
        """Extend the file by `byte_count` bytes, and return their offset."""
        self.size += byte_count
        return self.size - byte_count

    def write(self, offset: int, data: memoryview) -> None:
        with translate_os_errors(f"cannot write {self.label} {TEMP_DIR_HINT}"):
            self.descriptor.write(offset, data)

    def append(self, data: memoryview) -> None:
        self.write(self.allocate(len(data)), data)

    def read_into(self, offset: int, buffer: memoryview) -> None:
        self.descriptor.read_into(offset, buffer, self.label)


class ScratchSpace:
    """Creates files in `directory` that `cleanup` removes. If `is_shared`, other machines can open them."""

    def __init__(self, directory: str | None, cleanup: ExitStack, is_shared: bool = False) -> None:
        self._directory = directory
        self._cleanup = cleanup
        self._is_shared = is_shared
        self._common_file: ScratchFile | None = None

    @property
    def directory(self) -> str:
        import tempfile

        return find_existing_ancestor(self._directory or tempfile.gettempdir())

    @property
    def common_file(self) -> ScratchFile:
        """One file for all callers that allocate a known size, or finish appending before they return."""
        self._common_file = self._common_file or self.create_file()
        return self._common_file

    def create_file(self, is_named: bool = False) -> ScratchFile:
        import tempfile

        directory = self.directory
        with translate_os_errors(f"cannot create a scratch file in {directory} {TEMP_DIR_HINT}"):
            if is_named or self._is_shared:
                fd, path = tempfile.mkstemp(".tmp", ".arrayctl-", directory)
                self._cleanup.enter_context(register_cleanup(partial(_remove_file, path)))
            else:
                with tempfile.TemporaryFile(dir=directory, prefix=".arrayctl-") as unnamed_file:
                    fd, path = os.dup(unnamed_file.fileno()), ""
        file = ScratchFile(fd, directory, path)
        self._cleanup.callback(file.descriptor.close)
        return file

"""The hidden files and directories of one call."""

import os
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing, suppress
from typing import Any, Self

from arrayctl.engine.context import TaskContext
from arrayctl.engine.layout_writer import write_layouts
from arrayctl.engine.sinks import FileSink, sync_files_in_background
from arrayctl.engine.thread_pool import CancelledError
from arrayctl.errors import ArrayctlError, translate_os_errors
from arrayctl.formats.layout import AnyLayout
from arrayctl.storage.cleanup import register_cleanup
from arrayctl.storage.descriptors import Descriptor, open_fd
from arrayctl.storage.scratch import find_existing_ancestor
from arrayctl.storage.system import sync_directory

TEMPORARY_PREFIX = ".arrayctl-"


def _remove_path(path: str) -> None:
    import shutil

    shutil.rmtree(path, ignore_errors=True) if os.path.isdir(path) else os.unlink(path)


class TemporarySpace(ExitStack):
    """Every attempt of a task gets new names. On exit, all uncommitted paths are removed, from any process.

    If `uses_subdirectory`, each directory's files share a hidden subdirectory, so SIGKILL leaves only that.
    """

    def __init__(self, uses_subdirectory: bool = False, prefix: str = "") -> None:
        super().__init__()
        self._prefix = prefix or f"{TEMPORARY_PREFIX}{os.urandom(6).hex()}-"
        self._uses_subdirectory = uses_subdirectory
        self._has_subdirectories = False
        self._created_subdirectories: set[str] = set()
        # By the directory of an output.
        self._parent_directories: dict[str, str] = {}
        self._modified_directories: set[str] = set()
        self._is_closed = False
        self._lock = threading.RLock()

    def __enter__(self) -> Self:
        self.enter_context(register_cleanup(self._remove_uncommitted))
        return self

    def _remove_uncommitted(self) -> None:
        with self._lock:
            self._is_closed = True
        for directory in set(self._parent_directories.values()):
            with suppress(OSError):
                for name in os.listdir(directory):
                    if name.startswith(self._prefix):
                        # After the rename, a worker that is still running cannot add a file.
                        os.rename(os.path.join(directory, name), path := self.generate_path(directory))
                        _remove_path(path)
        for directory in self._modified_directories:
            sync_directory(directory)

    def __reduce__(self) -> tuple[Any, ...]:
        state = {"_has_subdirectories": self._has_subdirectories}
        return TemporarySpace, (self._uses_subdirectory, self._prefix), state

    def create_subdirectories(self) -> None:
        """Create each hidden subdirectory now. Cluster workers may outlive this call, and must not do it."""
        self._uses_subdirectory = self._has_subdirectories = True
        for directory in set(self._parent_directories.values()):
            with translate_os_errors(f"cannot write to {directory}"):
                os.mkdir(self._get_subdirectory(directory))

    def _get_subdirectory(self, directory: str) -> str:
        return os.path.join(directory, f"{self._prefix}files.tmp")

    def register_directory(self, path: str) -> str:
        """Return the directory for temporary files of outputs in `path`: its nearest existing ancestor."""
        if path not in self._parent_directories:
            self._parent_directories[path] = find_existing_ancestor(path)
        return self._parent_directories[path]

    def generate_path(self, directory: str) -> str:
        return os.path.join(directory, f"{self._prefix}{os.urandom(6).hex()}.tmp")

    def create_directories(self, directory: str, existing_ancestor: str) -> None:
        """Create `directory` and its parents below `existing_ancestor`. All of them are synced on exit."""
        if directory != existing_ancestor and directory not in self._modified_directories:
            os.makedirs(directory, exist_ok=True)
        self._modified_directories.add(existing_ancestor)
        while len(directory) > len(existing_ancestor):
            self._modified_directories.add(directory)
            directory = os.path.dirname(directory)

    def write_files(
        self,
        layouts: Sequence[AnyLayout],
        directory: str,
        label: str,
        context: TaskContext,
        verify: Callable[[], None] | None = None,
        is_private: bool = False,
    ) -> tuple[list[str], list[int]]:
        """Write `layouts` to closed, unsynced files in `directory`. Return their paths and their sizes.

        If `is_private`, only the owner can access them.
        """
        paths: list[str] = []
        try:
            with translate_os_errors(f"cannot write {label}"), ExitStack() as stack:
                paths.extend(self._create_file(directory, 0o600 if is_private else 0o666) for _ in layouts)
                descriptors = (closing(Descriptor.from_path(path, os.O_RDWR)) for path in paths)
                sinks = [FileSink(stack.enter_context(descriptor)) for descriptor in descriptors]
                with sync_files_in_background(sinks, sum(layout.size for layout in layouts)):
                    return paths, write_layouts(list(zip(layouts, sinks, strict=True)), context, verify)
        except ArrayctlError:
            # Immediately, because the rest of a batch may need the space.
            for path in paths:
                with suppress(OSError):
                    os.unlink(path)
            raise

    def _create_file(self, directory: str, mode: int) -> str:
        with self._lock:
            if self._is_closed:
                raise CancelledError
            if self._uses_subdirectory:
                directory = self._get_subdirectory(directory)
                if not self._has_subdirectories and directory not in self._created_subdirectories:
                    with suppress(FileExistsError):
                        os.mkdir(directory)
                    self._created_subdirectories.add(directory)
            path = self.generate_path(directory)
            os.close(open_fd(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode))
            return path

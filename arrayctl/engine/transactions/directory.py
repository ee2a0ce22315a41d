"""An output that is a directory of files with an index."""

import operator
import os
import posixpath
from collections.abc import Sequence
from functools import cached_property, partial
from itertools import batched
from pathlib import PurePosixPath
from typing import NamedTuple

from arrayctl.engine.context import RunContext, TaskContext
from arrayctl.engine.destination import (
    create_exists_error,
    get_file_identity,
    validate_output_is_not_input,
)
from arrayctl.engine.directory_index import INDEX_FILENAME, encode_index, read_index
from arrayctl.engine.executors import create_executor
from arrayctl.engine.output_content import OutputContent, OutputFile, build_layout
from arrayctl.engine.sinks import sync_files
from arrayctl.engine.transactions.base import PendingOutput, Transaction
from arrayctl.engine.transactions.directory_commit import (
    list_visible_names,
    must_keep_directory,
    swap_contents,
    swap_directory,
)
from arrayctl.errors import ArrayctlError, UsageError, translate_os_errors
from arrayctl.formats.layout import AnyLayout, FileSegment, Layout
from arrayctl.messages import format_names
from arrayctl.model.dataset import Text
from arrayctl.storage.cleanup import COMMIT_LOCK
from arrayctl.storage.permissions import copy_permissions
from arrayctl.storage.system import sync_directory

MAX_FILE_COUNT = 100_000
# This many files share one pass over the source.
_MAX_FILES_PER_TASK = 64
# A task holds the layouts of all its files, which take about a kilobyte for each item or 16 strings.
_MAX_ITEMS_PER_TASK = 1 << 13


def validate_file_count(file_count: int) -> None:
    if file_count > MAX_FILE_COUNT:
        raise UsageError(f"the output would have {file_count:,} files; the limit is {MAX_FILE_COUNT:,}")


def format_numbered_name(prefix: str, index: int, file_count: int) -> str:
    return f"{prefix}-{index:05}-of-{file_count:05}"


def _list_leaves(directory: str, name: str) -> list[str]:
    """Return the files, links and empty directories at or under `name` in `directory`."""
    path = os.path.join(directory, name)
    children = os.listdir(path) if os.path.isdir(path) and not os.path.islink(path) else []
    return [leaf for child in children for leaf in _list_leaves(directory, f"{name}/{child}")] or [name]


def _get_files_per_task(file: OutputFile) -> int:
    items = file.dataset.items.values()
    item_count = len(items) + sum(item.values.size // 16 for item in items if isinstance(item, Text))
    return max(1, min(_MAX_FILES_PER_TASK, _MAX_ITEMS_PER_TASK // max(1, item_count)))


class _WrittenFiles(NamedTuple):
    paths: list[str]
    sizes: list[int]
    counter_increments: list[list[int]]


class DirectoryTransaction(Transaction):
    distributes_files = True
    parent_directory: str

    @cached_property
    def _keeps_directory(self) -> bool:
        return must_keep_directory(self.destination.real_path)

    def get_parent(self) -> str:
        return self.destination.real_path if self._keeps_directory else super().get_parent()

    def _list_existing_files(self) -> list[str]:
        """Return the paths under the destination, relative to it."""
        real_path, paths = self.destination.real_path, []
        for name in list_visible_names(real_path) if os.path.isdir(real_path) else ():
            paths += _list_leaves(real_path, name)
        return paths

    def validate_destination(self) -> None:
        path, real_path = self.destination
        if os.path.lexists(real_path) and not os.path.isdir(real_path):
            raise ArrayctlError(
                f"output path {path} exists and is not a directory; pass a different --output"
            )
        if names := self._list_existing_files():
            self.validate_existing_files(names)

    def validate_existing_files(self, names: list[str]) -> None:
        """Accept the files `names` in the destination only with --force, and if its index lists them all."""
        path, real_path = self.destination
        index = read_index(real_path)
        indexed_names = {entry["name"] for entry in index["files"]} if index else set()
        if index:
            indexed_names |= {
                posixpath.join(posixpath.dirname(name), INDEX_FILENAME) for name in ("", *indexed_names)
            }
        if untracked_names := sorted(
            name
            for name in names
            if name not in indexed_names or os.path.isdir(os.path.join(real_path, name))
        ):
            raise ArrayctlError(
                f"{path} exists already, with files that no {INDEX_FILENAME} of arrayctl's lists: "
                f"{format_names(untracked_names)}; --force does not replace those, "
                "so move them, or pass a different --output"
            )
        if not self.config.force:
            raise create_exists_error(path)

    def validate_content(self, content: OutputContent) -> None:
        path, real_path = self.destination
        for name in self._list_existing_files():
            identity = get_file_identity(os.path.join(real_path, name))
            validate_output_is_not_input(os.path.join(path, name), identity, content.input_identities)

    def write(self, content: OutputContent, first_layout: AnyLayout, context: TaskContext) -> PendingOutput:
        directory = self._create_directory(self.space.generate_path(self.parent_directory), "")
        paths = (
            PurePosixPath(name) for name in (*(file.name for file in content.files), *content.extra_files)
        )
        for name in sorted({str(parent) for path in paths for parent in path.parents[:-1]}):
            self._create_directory(os.path.join(directory, name), name)
        scheduler = self.config.scheduler
        groups = list(
            batched(content.files, 1 if scheduler else _get_files_per_task(content.files[0]), strict=False)
        )
        # A cluster may run a task twice, and the surplus file must not end up in the output.
        task_directory = self._create_directory(directory + ".tasks", "") if scheduler else directory
        # Local tasks increment the original counters themselves.
        counters = content.counters if scheduler else ()
        # The caller syncs after it has closed the scratch files, which the disk would otherwise write too.
        defers_sync = len(groups) == 1 and not scheduler
        sizes: dict[str, int] = {}

        def collect_files(index: int, result: _WrittenFiles | ArrayctlError) -> None:
            if isinstance(result, ArrayctlError):
                raise result
            for counter, increments in zip(counters, result.counter_increments, strict=True):
                counter[:] = map(operator.add, counter, increments, strict=True)
            for file, path, size in zip(groups[index], result.paths, result.sizes, strict=True):
                os.rename(path, os.path.join(directory, file.name))
                sizes[file.name] = size
                context.progress.done_files += 1

        context.progress.total_files += len(content.files)
        tasks = [partial(self._write_files, files, task_directory, counters, defers_sync) for files in groups]
        create_executor(context.run, scheduler).run_tasks(tasks, collect_files)
        unsynced_paths = [os.path.join(directory, name) for name in sizes] if defers_sync else []
        for name, layout in self.build_extra_files(content, sizes).items():
            (path,), _ = self.space.write_files(
                [layout], directory, self.destination.path, context, None, self._replaces_files
            )
            unsynced_paths.append(os.path.join(directory, name))
            os.rename(path, unsynced_paths[-1])
        content.verify_inputs()
        return PendingOutput([sizes[file.name] for file in content.files], directory, tuple(unsynced_paths))

    def build_extra_files(self, content: OutputContent, sizes: dict[str, int]) -> dict[str, Layout]:
        """Return the files that are not datasets, by name. `sizes` are those of the datasets' files."""
        layouts = {}
        for name, metadata in {"": content.index_metadata or {}, **content.subdirectory_metadata}.items():
            prefix = f"{name}/" if name else ""
            entries = [
                {"name": file.name.removeprefix(prefix), "rows": file.row_count, "bytes": sizes[file.name]}
                for file in content.files
                if file.name.startswith(prefix)
            ]
            layouts[prefix + INDEX_FILENAME] = Layout([FileSegment(encode_index(metadata, entries))])
        return layouts

    @cached_property
    def _replaces_files(self) -> bool:
        return bool(self._list_existing_files())

    def _create_directory(self, path: str, name: str) -> str:
        """Create `path` with the permissions of the destination's subdirectory `name`, if that exists."""
        os.mkdir(path)
        if os.path.isdir(existing_path := os.path.join(self.destination.real_path, name)):
            copy_permissions(existing_path, path)
        return path

    def _copy_file_permissions(self, temporary_path: str) -> None:
        """Give each file the permissions of the one that it replaces, or else of the first old data file."""
        real_path = self.destination.real_path
        old_names = sorted(
            self._list_existing_files(), key=lambda name: (name.endswith(INDEX_FILENAME), name)
        )
        for directory, _, names in os.walk(temporary_path) if old_names else ():
            for path in (os.path.join(directory, name) for name in names):
                old_path = os.path.join(real_path, os.path.relpath(path, temporary_path))
                copy_permissions(
                    old_path if os.path.exists(old_path) else os.path.join(real_path, old_names[0]), path
                )

    def _write_files(
        self,
        files: tuple[OutputFile, ...],
        directory: str,
        counters: Sequence[list[int]],
        defers_sync: bool,
        run: RunContext,
    ) -> _WrittenFiles:
        label, initial_counts = self.destination.path, list(map(list, counters))
        with TaskContext(run, self.config.temp_dir or directory) as context:
            layouts = [build_layout(file.dataset, self.config) for file in files]
            paths, sizes = self.space.write_files(
                layouts, directory, label, context, None, self._replaces_files
            )
        if not defers_sync:
            with translate_os_errors(f"cannot write {label}"):
                sync_files(paths)
        pairs = zip(counters, initial_counts, strict=True)
        return _WrittenFiles(paths, sizes, [list(map(operator.sub, *pair, strict=True)) for pair in pairs])

    def commit(self, temporary_path: str) -> None:
        real_path = self.destination.real_path
        self.validate_destination()
        self._copy_file_permissions(temporary_path)
        for directory, _, _ in os.walk(temporary_path):
            sync_directory(directory)
        self.space.create_directories(self.get_parent(), self.parent_directory)
        backup_path = self.space.generate_path(self.parent_directory) + ".old"
        try:
            with COMMIT_LOCK:
                if self._keeps_directory:
                    swap_contents(temporary_path, real_path, backup_path)
                else:
                    swap_directory(temporary_path, real_path, backup_path, self.config.force)
        except OSError:
            # A concurrent run may have created the output.
            self.validate_destination()
            raise

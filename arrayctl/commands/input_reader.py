"""Opens one input, and selects keys from it."""

import os
import stat
from collections.abc import Container, Iterable
from contextlib import closing

from arrayctl import formats
from arrayctl.commands.config import ReadConfig
from arrayctl.commands.key_selection import select_keys
from arrayctl.engine.context import TaskContext
from arrayctl.engine.destination import FileIdentity
from arrayctl.errors import ArrayctlError, UsageError, translate_os_errors, translate_parse_errors
from arrayctl.format_specs import FormatSpec, detect_directory_format
from arrayctl.formats.base import ReadContext
from arrayctl.messages import format_array_label, format_names
from arrayctl.model.dataset import (
    NO_HINTS,
    Attributes,
    Dataset,
    DeferredItem,
    Entry,
    Item,
    Listing,
    SkippedItem,
    UnreadableItem,
    join_keys,
)
from arrayctl.ops.patterns import format_key_suggestions, match_keys
from arrayctl.storage.descriptors import open_fd
from arrayctl.storage.files import ByteSource, FileSource
from arrayctl.storage.input_spec import STDIO, InputSpec
from arrayctl.storage.streams import PipeSource


class InputReader:
    """Construction reads only headers. `entries` are the selected ones, with keys relative to `spec.key`."""

    def __init__(self, spec: InputSpec, config: ReadConfig, context: TaskContext) -> None:
        self.spec = spec
        self._config = config
        self._context = context
        self._read_context = self._create_read_context(spec.key)
        with translate_os_errors(f"cannot read {spec.file_label}"):
            # None for a directory.
            self.source = self._open_source()
            self.format, self._listing = self._read_listing(self._read_context)
        self.entries = self._apply_globs(self._select_key(self._listing.entries))

    def _create_read_context(self, key: str) -> ReadContext:
        context, config = self._context, self._config
        return ReadContext(
            self.spec.file_label,
            context.scratch,
            context,
            context.add_note,
            context.stage_arrays,
            key,
            config.raw,
            config.follow_outside,
            config.reinterpret,
            binary=config.binary,
            scanner=context,
        )

    def _open_source(self) -> ByteSource | None:
        path, label = self.spec.absolute_path, self.spec.file_label
        if self.spec.path == STDIO and os.isatty(0):
            raise UsageError("stdin is a terminal; pipe a file in, or name one")
        if self.spec.is_stream:
            fd = os.dup(0) if self.spec.path == STDIO else open_fd(path)
            return self._context.enter_context(closing(PipeSource(fd, label)))
        return None if os.path.isdir(path) else self._read_context.open_file(path, label)

    def _read_listing(self, context: ReadContext) -> tuple[FormatSpec, Listing]:
        if self.source:
            return formats.read_listing(self.source, context)
        if not (spec := detect_directory_format(self.spec.absolute_path)):
            raise ArrayctlError(f"{self.spec.path} is a directory; expected a file")
        return spec, formats.read_directory_listing(spec, self.spec.absolute_path, context)

    @property
    def is_pipe(self) -> bool:
        return bool(self.source and self.source.is_sequential)

    def _select_key(self, entries: dict[str, Entry]) -> dict[str, Entry]:
        if not (key := self.spec.key):
            return entries
        if selected := _make_relative(entries, key):
            return selected
        if not self.is_pipe:
            # The reader may have listed only the ancestors of the key.
            entries = self._read_listing(self._create_read_context(""))[1].entries
        raise ArrayctlError(
            f"{self.spec.file_label} has no array {key!r}; {format_key_suggestions(key, entries)}"
        )

    def _apply_globs(self, entries: dict[str, Entry]) -> dict[str, Entry]:
        if not self._config.key_globs and not self._config.exclude_globs:
            return entries
        keys = select_keys(entries, self._config, self.spec.label, self._context.add_note)
        return {key: entry for key, entry in entries.items() if key in keys}

    @property
    def has_attributes(self) -> bool:
        return bool(self._listing.read_attributes and self._listing.has_attributes)

    def discard_entries(self, keys: Iterable[str]) -> None:
        """Forget `keys`, so that they are neither verified nor kept in memory."""
        for key in keys:
            self.entries.pop(key, None)
            self._listing.entries.pop(join_keys(self.spec.key, key), None)

    def open_related_file(self, path: str, label: str) -> FileSource:
        """Open a file that is verified and protected with this input."""
        return self._read_context.open_file(path, label)

    def format_label(self, key: str) -> str:
        return format_array_label(self.spec.file_label, join_keys(self.spec.key, key))

    def load_item(self, key: str) -> Item:
        content = self.entries[key].content
        if isinstance(content, UnreadableItem | SkippedItem):
            remedy = f"; to continue without it, pass --exclude {key!r}" if len(self.entries) > 1 else ""
            raise ArrayctlError(f"{self.format_label(key)}: {content.reason}{remedy}")
        if not isinstance(content, DeferredItem):
            return content
        with translate_parse_errors(self.format_label(key), "its data"):
            return content.load()

    def load_dataset(
        self, keeps_attributes: bool | None = None, keys: Container[str] | None = None
    ) -> Dataset:
        """Load `keys`, by default all of `entries`.

        If `keeps_attributes` is False, a note says that attributes are dropped; if None, no note does.
        """
        entries = self.entries if keys is None else {k: e for k, e in self.entries.items() if k in keys}
        items: dict[str, Item] = {}
        keys_by_note: dict[str, list[str]] = {}
        for key, entry in entries.items():
            if isinstance(entry.content, SkippedItem) and key:
                self._context.add_note(f"{self.format_label(key)} is skipped: {entry.content.reason}")
                continue
            items[key] = self.load_item(key)
            if entry.note:
                keys_by_note.setdefault(entry.note, []).append(key)
        for note, keys in keys_by_note.items():
            label = (
                self.format_label(keys[0]) if len(keys) == 1 else f"{self.spec.label}: {format_names(keys)}"
            )
            self._context.add_note(f"{label}: {note}")
        if self.has_attributes and keeps_attributes is False:
            self._context.add_note(
                f"{self.spec.label}: attributes are dropped; --attrs keeps them in a .pt file"
            )

        root_key, tree_spec = self.spec.key, self._listing.tree_spec
        default_key = root_key.rpartition("/")[2] or "data"
        return Dataset(
            self.spec.label,
            items,
            tree_spec.get_subtree(root_key) if tree_spec and root_key else tree_spec,
            self._load_attributes(entries, default_key) if keeps_attributes else {},
            {key: entry.hints for key, entry in entries.items() if entry.hints is not NO_HINTS},
            default_key,
            self.format.name,
        )

    def load_variable_attributes(self) -> Attributes:
        """Return the attributes by key if the input has named dimensions, as netCDF and xarray's Zarr do."""
        if not self._listing.read_attributes or not any(e.hints.dimensions for e in self.entries.values()):
            return {}
        with translate_parse_errors(self.spec.file_label, "an attribute"):
            return _make_relative(self._listing.read_attributes(), self.spec.key)

    def _load_attributes(self, entries: dict[str, Entry], default_key: str) -> Attributes:
        """Return the attributes of `entries` and of the groups that contain them."""
        if not self._listing.read_attributes:
            return {}
        with translate_parse_errors(self.spec.file_label, "an attribute"):
            attributes = _make_relative(self._listing.read_attributes(), self.spec.key)
        if self.spec.key and list(entries) == [""]:
            return {default_key: attributes[""]} if attributes else {}
        all_keys = _add_ancestors(_make_relative(self._listing.entries, self.spec.key))
        # A group without entries is selected by its own key.
        empty_keys = attributes.keys() - all_keys - {""}
        selected_keys = set() if self._config.key_globs else set(empty_keys)
        selected_keys.update(*(match_keys(glob, empty_keys) for glob in self._config.key_globs))
        selected_keys.difference_update(
            *(match_keys(glob, empty_keys) for glob in self._config.exclude_globs)
        )
        dropped_keys = (all_keys | empty_keys) - _add_ancestors([*entries, *selected_keys])
        return {key: values for key, values in attributes.items() if key not in dropped_keys}

    def verify(self) -> None:
        """Raise if the data is corrupt or was modified. This may read parts that have not been read yet."""
        for verify in dict.fromkeys(entry.verify for entry in self.entries.values()):
            if verify:
                verify()
        for file in self._read_context.files:
            file.validate_unchanged()

    def get_identities(self) -> set[FileIdentity]:
        """Return the identities of the regular files and the directories that the data comes from."""
        statuses = [file.stat for file in self._read_context.files]
        statuses += [os.fstat(0)] if self.spec.path == STDIO else []
        statuses = [status for status in statuses if stat.S_ISREG(status.st_mode)]
        statuses += map(os.stat, self._read_context.directories)
        return {(status.st_dev, status.st_ino) for status in statuses}


def _make_relative[T](values: dict[str, T], root_key: str) -> dict[str, T]:
    """Return the `values` at or under `root_key`, with that prefix removed from their keys."""
    if not root_key:
        return values
    prefix = f"{root_key}/"
    return {key[len(prefix) :]: value for key, value in values.items() if f"{key}/".startswith(prefix)}


def _add_ancestors(keys: Iterable[str]) -> set[str]:
    return {
        "/".join(parts[:depth])
        for key in keys
        for parts in [key.split("/")]
        for depth in range(len(parts) + 1)
    }

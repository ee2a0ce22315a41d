"""The flat forms of a file's contents: a reader's `Listing`, and the `Dataset` that a writer stores.

Keys are paths joined by "/". A file with one unnamed array has it under the key "".
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from arrayctl.model.arrays import Array, Shape
from arrayctl.model.buffers import Block
from arrayctl.model.tree_spec import TreeSpec, make_unique_name

# By the key of the array or group that has them. The file's own attributes are under "".
type Attributes = dict[str, dict[str, Any]]
# The attribute under which the HDF5 reader describes an object to the HDF5 writer. No file can use this name.
STORAGE_ATTRIBUTE = "\0storage"


class Text(NamedTuple):
    """An in-memory array of `str` objects, or of `bytes` objects (see `model/strings.py`)."""

    values: Block

    @property
    def shape(self) -> Shape:
        return self.values.shape


class Value(NamedTuple):
    """A Python value that is stored beside the tensors of a checkpoint."""

    value: Any


type Item = Array | Text | Value


class DeferredItem(NamedTuple):
    """An item that headers do not describe completely. `load` is called only if it is selected."""

    dtype: str
    shape: Shape | None
    load: Callable[[], Item]


class UnreadableItem(NamedTuple):
    """Data that exists but cannot be read. Selecting it is an error."""

    reason: str


class SkippedItem(NamedTuple):
    """An object that contains no array. Selecting it causes a note."""

    reason: str
    # Two such objects can differ, so `diff` does not skip them.
    contains_data: bool = False


class Hints(NamedTuple):
    """What a reader knows about an item besides its values."""

    # It describes other arrays, so a bare `--to` does not cast it.
    is_auxiliary: bool = False
    # It has no row axis, so every shard gets all of it.
    is_replicated: bool = False
    # Picklable information for the writer of the reader's own format, which recognizes it by its type.
    format_details: Any = None
    # Its last axis is the bytes of values whose type the file does not name, so it cannot be cast.
    is_opaque: bool = False
    # The integers that mark a missing element. A cast to a float turns them into NaN.
    fill_values: tuple[Any, ...] = ()
    # The name of each axis, or "" for an unnamed one. They determine which arrays have rows.
    dimensions: tuple[str, ...] = ()
    # Its first dimension is unlimited.
    is_appendable: bool = False
    # What its numbers denote, such as a time unit or an enum's members. Combined arrays must agree in it.
    encoding: str = ""


NO_HINTS = Hints()


class Entry(NamedTuple):
    content: Item | DeferredItem | UnreadableItem | SkippedItem
    note: str = ""
    hints: Hints = NO_HINTS
    # How it is stored, for `info`.
    storage: dict[str, Any] | None = None
    # Called after the data is read. It raises if the data is corrupt.
    verify: Callable[[], None] | None = None


@dataclass
class Listing:
    entries: dict[str, Entry]
    tree_spec: TreeSpec | None = None
    read_attributes: Callable[[], Attributes] | None = None
    # False if `read_attributes` returns only STORAGE_ATTRIBUTE.
    has_attributes: bool = True


@dataclass
class Dataset:
    # Names the source in errors and reports.
    label: str
    items: dict[str, Item]
    tree_spec: TreeSpec | None = None
    attributes: Attributes = field(default_factory=dict)
    # Only for the keys that have any.
    hints: Mapping[str, Hints] = field(default_factory=dict)
    # The key for an unnamed array in a format that requires one.
    default_key: str = "data"
    # The name of the format that it was read from, if it was read from one file.
    format: str = ""
    # It is written as a shard, whose columns `ShardDataset` must be able to map.
    is_shard: bool = False

    @property
    def arrays(self) -> dict[str, Array]:
        return {key: item for key, item in self.items.items() if isinstance(item, Array)}

    def with_items(self, items: dict[str, Item]) -> Dataset:
        # `dataclasses.replace` is several times slower, which adds up over thousands of files.
        fields: dict[str, Any] = vars(self) | {"items": items}
        return Dataset(**fields)

    def drop_storage_attributes(self) -> Dataset:
        if not self.attributes:
            return self
        attributes = {
            key: {name: value for name, value in values.items() if name != STORAGE_ATTRIBUTE}
            for key, values in self.attributes.items()
            if values.keys() != {STORAGE_ATTRIBUTE}
        }
        return replace(self, attributes=attributes)

    def rename_keys(self, rename: Callable[[str], str]) -> Dataset:
        """Return a dataset without nesting, in which `rename` is applied to each item and group key."""
        attributes = self.attributes
        if list(self.items) == [""] and self.default_key in attributes:
            attributes = {"": attributes[self.default_key]}
        return replace(
            self,
            items={rename(key): item for key, item in self.items.items()},
            tree_spec=None,
            attributes={rename(key): values for key, values in attributes.items()},
            hints={rename(key): hints for key, hints in self.hints.items()},
        )

    def to_python(self, convert: Callable[[Item], Any]) -> Any:
        """Return `convert(item)` as a .pt file nests it: alone, in a flat dict, or in the source's tree."""
        values = {key: convert(item) for key, item in self.items.items()}
        if self.tree_spec:
            return self.tree_spec.unflatten_leaves(values)
        return values[""] if list(values) == [""] else values


def join_keys(*keys: str) -> str:
    return "/".join(filter(None, keys))


def add_entries(entries: dict[str, Entry], new_entries: dict[str, Entry]) -> None:
    """Add `new_entries` to `entries`, with a suffix on each key that is in use."""
    for key, entry in new_entries.items():
        entries[make_unique_name(key, entries)] = entry

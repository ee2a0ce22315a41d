"""Column types. Each implements the row operations, and its mapping to the flat items of a dataset."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

from arrayctl.model.arrays import Array
from arrayctl.model.buffers import Block
from arrayctl.model.dataset import Item, Text, Value
from arrayctl.model.scanner import Scanner
from arrayctl.model.strings import concatenate_strings
from arrayctl.model.views import ConcatenatedArray, slice_rows

if TYPE_CHECKING:
    from arrayctl.model.reorder import RowSelection, SegmentSelection

# Maps an array to one of the same shape, as a cast does.
type Converter = Callable[[Array], Array]


class Column(ABC):
    """An immutable, lazy sequence of rows."""

    __slots__ = ()

    @property
    @abstractmethod
    def row_count(self) -> int | None:
        """None if the column has no row axis."""

    @property
    @abstractmethod
    def row_type(self) -> str:
        """A description of one row. Columns of one class can be concatenated if theirs are equal."""

    @abstractmethod
    def flatten(self, key: str) -> dict[str, Item]:
        """Return the items that store this column under `key`."""

    @abstractmethod
    def slice_rows(self, start: int, stop: int) -> Self: ...

    @abstractmethod
    def take_rows(self, selection: RowSelection) -> Self:
        """Return the rows at `selection.indexes`."""

    @classmethod
    @abstractmethod
    def concatenate(cls, columns: Sequence[Self], labels: Sequence[str], scanner: Scanner) -> Self:
        """Join `columns`, which have the same `row_type`. `labels` name them in errors."""

    def convert_arrays(self, key: str, converters: Mapping[str, Converter]) -> Self:
        """Apply `converters`, whose keys are those of `flatten(key)`."""
        return self


@dataclass(frozen=True, slots=True)
class DenseColumn(Column):
    """An array whose first axis is the rows."""

    array: Array

    @property
    def row_count(self) -> int:
        return self.array.shape[0]

    @property
    def row_type(self) -> str:
        return f"{self.array.dtype} rows of shape {self.array.shape[1:]}"

    def flatten(self, key: str) -> dict[str, Item]:
        return {key: self.array}

    def slice_rows(self, start: int, stop: int) -> DenseColumn:
        return DenseColumn(slice_rows(self.array, start, stop))

    def take_rows(self, selection: RowSelection) -> DenseColumn:
        return DenseColumn(selection.take_rows(self.array))

    def take_segments(self, selection: SegmentSelection) -> DenseColumn:
        return DenseColumn(selection.take_rows(self.array))

    @classmethod
    def concatenate(cls, columns: Sequence[Self], labels: Sequence[str], scanner: Scanner) -> Self:
        return cls(ConcatenatedArray([column.array for column in columns], labels))

    def convert_arrays(self, key: str, converters: Mapping[str, Converter]) -> DenseColumn:
        return DenseColumn(converters[key](self.array)) if key in converters else self


@dataclass(frozen=True, slots=True)
class TextColumn(Column):
    """An in-memory array of `str` objects whose first axis is the rows."""

    strings: Block

    @property
    def row_count(self) -> int:
        return len(self.strings)

    @property
    def row_type(self) -> str:
        return f"str rows of shape {self.strings.shape[1:]}"

    def flatten(self, key: str) -> dict[str, Item]:
        return {key: Text(self.strings)}

    def slice_rows(self, start: int, stop: int) -> TextColumn:
        return TextColumn(self.strings[start:stop])

    def take_rows(self, selection: RowSelection) -> TextColumn:
        return TextColumn(self.strings[selection.indexes])

    def take_segments(self, selection: SegmentSelection) -> TextColumn:
        return TextColumn(self.strings[selection.segments.list_source_rows()])

    @classmethod
    def concatenate(cls, columns: Sequence[Self], labels: Sequence[str], scanner: Scanner) -> Self:
        return cls(concatenate_strings([column.strings for column in columns]))


@dataclass(frozen=True, slots=True)
class ListColumn(Column):
    """A Python list or tuple with one element for each row."""

    elements: list[Any] | tuple[Any, ...]

    @property
    def row_count(self) -> int:
        return len(self.elements)

    @property
    def row_type(self) -> str:
        return "Python values"

    def flatten(self, key: str) -> dict[str, Item]:
        return {key: Value(self.elements)}

    def slice_rows(self, start: int, stop: int) -> ListColumn:
        return ListColumn(self.elements[start:stop])

    def take_rows(self, selection: RowSelection) -> ListColumn:
        return ListColumn(type(self.elements)(map(self.elements.__getitem__, selection.indexes.tolist())))

    @classmethod
    def concatenate(cls, columns: Sequence[Self], labels: Sequence[str], scanner: Scanner) -> Self:
        return cls([element for column in columns for element in column.elements])


@dataclass(frozen=True, slots=True)
class ReplicatedColumn(Column):
    """An item without a row axis. Every selection of rows contains all of it."""

    item: Item

    @property
    def row_count(self) -> None:
        return None

    @property
    def row_type(self) -> str:
        return "no rows"

    def flatten(self, key: str) -> dict[str, Item]:
        return {key: self.item}

    def slice_rows(self, start: int, stop: int) -> Self:
        return self

    def take_rows(self, selection: RowSelection) -> Self:
        return self

    @classmethod
    def concatenate(cls, columns: Sequence[Self], labels: Sequence[str], scanner: Scanner) -> Self:
        return columns[0]

    def convert_arrays(self, key: str, converters: Mapping[str, Converter]) -> ReplicatedColumn:
        if key in converters and isinstance(self.item, Array):
            return ReplicatedColumn(converters[key](self.item))
        return self


def create_column(item: Item) -> Column:
    """Return the column for an item that is stored under one key."""
    if isinstance(item, Value):
        return ListColumn(item.value) if isinstance(item.value, list | tuple) else ReplicatedColumn(item)
    if not item.shape:
        return ReplicatedColumn(item)
    return TextColumn(item.values) if isinstance(item, Text) else DenseColumn(item)

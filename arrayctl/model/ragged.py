"""The ragged column, which is stored as `KEY/values` with `KEY/lengths`, `KEY/offsets` or both."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

from arrayctl.model.arrays import Array
from arrayctl.model.buffers import Block
from arrayctl.model.columns import Column, Converter, DenseColumn, TextColumn
from arrayctl.model.dataset import Item, join_keys
from arrayctl.model.dtypes import INT64
from arrayctl.model.item_names import INDEX_NAMES, LENGTHS, VALUES
from arrayctl.model.reorder import RowSelection, SegmentSelection
from arrayctl.model.scanner import Scanner
from arrayctl.model.segments import ScannedIndex, SegmentIndex
from arrayctl.model.views import ConcatenatedArray, ElementwiseArray


@dataclass(frozen=True, slots=True)
class RaggedColumn(Column):
    """Row i is the segment of `values` from `index.get_offset(i)` to `index.get_offset(i + 1)`."""

    # By field for records, and otherwise under "". Each has `index.value_count` rows.
    values: Mapping[str, DenseColumn | TextColumn]
    index: SegmentIndex
    # The index arrays that are stored. They are recomputed for each selection of rows, and then converted.
    index_converters: Mapping[str, Converter | None] = field(
        default_factory=lambda: dict.fromkeys(INDEX_NAMES)
    )

    @property
    def row_count(self) -> int:
        return self.index.segment_count

    @property
    def row_type(self) -> str:
        fields = (f"{name} {column.row_type}".lstrip() for name, column in self.values.items())
        return f"ragged {', '.join(fields)}"

    def flatten(self, key: str) -> dict[str, Item]:
        items: dict[str, Item] = {}
        for name, column in self.values.items():
            items |= column.flatten(join_keys(key, VALUES, name))
        for name, convert in self.index_converters.items():
            array = self.index.lengths if name == LENGTHS else self.index.create_offsets()
            items[join_keys(key, name)] = convert(array) if convert else array
        return items

    def slice_rows(self, start: int, stop: int) -> Self:
        index, value_start = self.index.slice_segments(start, stop), self.index.get_offset(start)
        value_stop = value_start + index.value_count
        values = {name: column.slice_rows(value_start, value_stop) for name, column in self.values.items()}
        return replace(self, values=values, index=index)

    def take_rows(self, selection: RowSelection) -> Self:
        return self.take_segments(selection.select_segments(self.index))

    def take_segments(self, selection: SegmentSelection) -> Self:
        """Return the column whose rows are the segments of `selection`, which has an index."""
        assert selection.segments.index
        values = {name: column.take_segments(selection) for name, column in self.values.items()}
        return replace(self, values=values, index=selection.segments.index)

    @classmethod
    def concatenate(cls, columns: Sequence[Self], labels: Sequence[str], scanner: Scanner) -> Self:
        first = columns[0]
        values = {
            name: column.concatenate([other.values[name] for other in columns], labels, scanner)  # type: ignore[misc]
            for name, column in first.values.items()
        }
        lengths = [column.index.lengths for column in columns]
        if len({array.dtype for array in lengths}) > 1:
            lengths = [_Int64Array(array) for array in lengths]
        return replace(
            first, values=values, index=ScannedIndex(ConcatenatedArray(lengths), scanner, labels[0])
        )

    def convert_arrays(self, key: str, converters: Mapping[str, Converter]) -> Self:
        values = {
            name: column.convert_arrays(join_keys(key, VALUES, name), converters)
            for name, column in self.values.items()
        }
        index_converters = {
            name: converters.get(join_keys(key, name), convert)
            for name, convert in self.index_converters.items()
        }
        return replace(self, values=values, index_converters=index_converters)


class _Int64Array(ElementwiseArray):
    def __init__(self, lengths: Array) -> None:
        super().__init__(lengths, INT64)

    def read_into(self, start: int, out: Block) -> None:
        out[:] = self.source.read(start, start + len(out))

"""The sparse column: a CSR or CSC matrix, under the key names of the library that wrote it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NoReturn, Self

import numpy as np

from arrayctl.errors import ArrayctlError
from arrayctl.model.arrays import Array, InMemoryArray
from arrayctl.model.buffers import Block
from arrayctl.model.columns import Column, Converter, DenseColumn
from arrayctl.model.dataset import Item, join_keys
from arrayctl.model.dtypes import INT64, DType
from arrayctl.model.item_names import SHAPE, SparseNames
from arrayctl.model.ragged import RaggedColumn
from arrayctl.model.reorder import RowSelection
from arrayctl.model.scanner import Scanner
from arrayctl.model.views import ElementwiseArray


@dataclass(frozen=True, slots=True)
class SparseColumn(Column):
    """Each of `segments` is one row (CSR) or column (CSC) of `segment_size` elements."""

    label: str
    # Its `format` is set.
    names: SparseNames
    # Its fields are `names.values` and `names.indices`.
    segments: RaggedColumn
    segment_size: int
    offsets_dtype: DType
    shape_dtype: DType
    # 10x stores cells as the columns of a CSC matrix, which are the rows of its CSR transpose.
    is_shape_reversed: bool = False
    # Scalars that describe the matrix, by name.
    metadata: Mapping[str, Item] = field(default_factory=dict)
    # By name, for the arrays that are recomputed for each selection of rows.
    converters: Mapping[str, Converter] = field(default_factory=dict)

    @property
    def shape(self) -> tuple[int, int]:
        segment_count, size = self.segments.row_count, self.segment_size
        return (segment_count, size) if self.names.format == "csr" else (size, segment_count)

    @property
    def row_count(self) -> int:
        return self.shape[0]

    @property
    def row_type(self) -> str:
        dtype = self.get_array(self.names.values).dtype
        return f"sparse ({self.names.format}) {dtype} rows of shape {self.shape[1:]}"

    def get_array(self, name: str) -> Array:
        """Return the array for `names.values` or `names.indices`."""
        column = self.segments.values[name]
        assert isinstance(column, DenseColumn)
        return column.array

    def flatten(self, key: str) -> dict[str, Item]:
        # Concatenated or repeated rows may have more values than the stored dtype can count.
        is_overflow = self.segments.index.value_count > np.iinfo(self.offsets_dtype.storage).max
        column = self._widen_indexes() if is_overflow else self
        shape = self.shape[::-1] if self.is_shape_reversed else self.shape
        shape_dtype = self.shape_dtype if max(shape) <= np.iinfo(self.shape_dtype.storage).max else INT64
        arrays = {name: column.get_array(name) for name in self.segments.values} | {
            self.names.offsets: _convert_integers(self.segments.index.create_offsets(), column.offsets_dtype),
            SHAPE: InMemoryArray(shape_dtype, np.array(shape, shape_dtype.storage)),
        }
        arrays |= {name: convert(arrays[name]) for name, convert in self.converters.items()}
        return {join_keys(key, name): item for name, item in {**arrays, **self.metadata}.items()}

    def slice_rows(self, start: int, stop: int) -> Self:
        if (start, stop) == (0, self.row_count):
            return self
        self._require_csr()
        return replace(self, segments=self.segments.slice_rows(start, stop))

    def take_rows(self, selection: RowSelection) -> Self:
        self._require_csr()
        return replace(self, segments=self.segments.take_rows(selection))

    @classmethod
    def concatenate(cls, columns: Sequence[Self], labels: Sequence[str], scanner: Scanner) -> Self:
        if len(columns) == 1:
            return columns[0]
        columns[0]._require_csr()
        if len({column.get_array(column.names.indices).dtype for column in columns}) > 1:
            columns = [column._widen_indexes() for column in columns]
        segments = RaggedColumn.concatenate([column.segments for column in columns], labels, scanner)
        return replace(columns[0], segments=segments)

    def convert_arrays(self, key: str, converters: Mapping[str, Converter]) -> Self:
        fields = {
            name: column.convert_arrays(join_keys(key, name), converters)
            for name, column in self.segments.values.items()
        }
        own_converters = dict(self.converters)
        for name in (self.names.offsets, SHAPE):
            if convert := converters.get(join_keys(key, name)):
                own_converters[name] = convert
        return replace(self, segments=replace(self.segments, values=fields), converters=own_converters)

    def _widen_indexes(self) -> Self:
        """Widen the indices and the offsets together, because torch requires one dtype for both."""
        indices = DenseColumn(_convert_integers(self.get_array(self.names.indices), INT64))
        segments = replace(self.segments, values={**self.segments.values, self.names.indices: indices})
        return replace(self, segments=segments, offsets_dtype=INT64)

    def _require_csr(self) -> None:
        if self.names.format != "csr":
            raise ArrayctlError(
                f"{self.label}: row operations expect a CSR matrix, found CSC; expand it with --dense"
            )


@dataclass(frozen=True, slots=True)
class IndivisibleColumn(Column):
    """`column`, whose rows cannot be selected or appended to. An attempt raises with `message`."""

    column: Column
    message: str

    @property
    def row_count(self) -> int | None:
        return self.column.row_count

    @property
    def row_type(self) -> str:
        return "indivisible rows"

    def flatten(self, key: str) -> dict[str, Item]:
        return self.column.flatten(key)

    def slice_rows(self, start: int, stop: int) -> Self:
        return self if (start, stop) == (0, self.row_count) else self._reject()

    def take_rows(self, selection: RowSelection) -> Self:
        self._reject()

    @classmethod
    def concatenate(cls, columns: Sequence[Self], labels: Sequence[str], scanner: Scanner) -> Self:
        return columns[0] if len(columns) == 1 else columns[0]._reject()

    def convert_arrays(self, key: str, converters: Mapping[str, Converter]) -> Self:
        return replace(self, column=self.column.convert_arrays(key, converters))

    def _reject(self) -> NoReturn:
        raise ArrayctlError(self.message)


def _convert_integers(array: Array, dtype: DType) -> Array:
    return array if array.dtype == dtype else _IntegerArray(array, dtype)


class _IntegerArray(ElementwiseArray):
    """`source`, whose values are known to fit `dtype`."""

    def read_into(self, start: int, out: Block) -> None:
        with self.source.borrow_block(start, start + len(out)) as block:
            np.copyto(out, block, casting="unsafe")

"""--dense: expands each sparse matrix, one block at a time."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from arrayctl.errors import ArrayctlError, translate_parse_errors
from arrayctl.limits import LIMITS
from arrayctl.model.access import Access
from arrayctl.model.arrays import Array, validate_shape
from arrayctl.model.buffers import Block
from arrayctl.model.columns import Column, DenseColumn, ReplicatedColumn
from arrayctl.model.dataset import Attributes, join_keys
from arrayctl.model.item_names import SHAPE
from arrayctl.model.scanner import Scanner
from arrayctl.model.segments import store_index
from arrayctl.model.sparse import IndivisibleColumn, SparseColumn
from arrayctl.model.strided import reverse_axes
from arrayctl.model.table import Table
from arrayctl.ops.sparse_detection import detect_sparse_columns
from arrayctl.ops.transform import Transform, TransformContext

_SPARSE_ATTRIBUTE_PREFIXES = ("encoding-", "h5sparse_", "MATLAB_", "shape")
_DENSE_ENCODING = {"encoding-type": "array", "encoding-version": "0.2.0"}


@dataclass(frozen=True)
class Densify(Transform):
    sees_hidden_columns = True

    @classmethod
    def from_options(cls, options: Mapping[str, Any]) -> Self | None:
        return cls() if options.get("dense") else None

    def apply(self, table: Table, context: TransformContext) -> Table:
        # The arrays of a replicated matrix have not been grouped into a column.
        items = {key: c.item for key, c in table.columns.items() if isinstance(c, ReplicatedColumn)}
        replicated = detect_sparse_columns(items, table.label, context.scanner)
        grouped = dict(replicated.get(key, (key, column)) for key, column in table.columns.items())
        replicated_keys = {key for key, _ in replicated.values()}
        columns: dict[str, Column] = {}
        attributes, tree_spec, has_matrix = dict(table.source.attributes), table.source.tree_spec, False
        for key, column in grouped.items():
            matrix = column.column if isinstance(column, IndivisibleColumn) else column
            if not isinstance(matrix, SparseColumn):
                columns[key] = column
                continue
            has_matrix, array = True, _expand_matrix(matrix, context.scanner)
            dense = ReplicatedColumn(array) if key in replicated_keys else DenseColumn(array)
            # An array cannot also be a group, as that of a 10x matrix must remain.
            is_group = any(other != key and other.startswith(key and f"{key}/") for other in grouped)
            columns[join_keys(key, matrix.names.values) if is_group else key] = (
                replace(column, column=dense) if isinstance(column, IndivisibleColumn) else dense
            )
            if tree_spec and tree_spec.prefix + join_keys(key, SHAPE) in tree_spec.leaf_keys:
                # The nesting has a container for the matrix's arrays, and no leaf for the result.
                tree_spec = None
            _update_attributes(attributes, key, is_dataset=bool(key) and not is_group)
        if not has_matrix:
            context.add_note(f"{table.label}: --dense has no effect, because there is no sparse matrix")
        source = replace(table.source, attributes=attributes, tree_spec=tree_spec)
        return replace(table, columns=columns, source=source)


def _update_attributes(attributes: Attributes, key: str, is_dataset: bool) -> None:
    """Remove the attributes of `key` that declare a sparse matrix."""
    stored = attributes.pop(key, {})
    values = {name: stored[name] for name in stored if not name.startswith(_SPARSE_ATTRIBUTE_PREFIXES)}
    if is_dataset and "encoding-type" in stored:
        values |= _DENSE_ENCODING
    if values:
        attributes[key] = values


def _expand_matrix(matrix: SparseColumn, scanner: Scanner) -> Array:
    if matrix.segments.index.value_count and not matrix.segment_size:
        raise ArrayctlError(f"{matrix.label}: the sparse matrix of shape {matrix.shape} has values")
    with translate_parse_errors(matrix.label, "the sparse matrix"):
        validate_shape(matrix.shape)
    array = _ExpandedArray(matrix, store_index(matrix.segments.index, scanner).offsets)
    return array if matrix.names.format == "csr" else reverse_axes(array)


class _ExpandedArray(Array):
    """One dense row for each segment of `matrix`. Its indices may be unsorted and repeated."""

    # A block needs few values, so a compressed chunk of them would be decoded for many blocks.
    source_access = Access.RANDOM

    def __init__(self, matrix: SparseColumn, offsets: Array) -> None:
        values, indices = matrix.get_array(matrix.names.values), matrix.get_array(matrix.names.indices)
        super().__init__(values.dtype, (offsets.size - 1, matrix.segment_size))
        self.sources = (values, indices, offsets)
        self._label, self._names = matrix.label, matrix.names
        row_bytes = matrix.segment_size * self.dtype.itemsize
        # Reading any part of a row reads all of its indices, and a transpose reads many short parts.
        if matrix.names.format == "csc" or row_bytes > LIMITS.block_bytes:
            self.own_access = Access.WINDOWED
        self._block_bytes = min(max(row_bytes, LIMITS.block_bytes), LIMITS.window_bytes)
        self.own_working_bytes = min(self.nbytes, self._block_bytes)

    @property
    def elements_per_read(self) -> int:
        max_size = LIMITS.max_gather_indexes * max(1, self.shape[1])
        return max(1, min(self._block_bytes // self.dtype.itemsize, max_size))

    def read_into(self, start: int, out: Block) -> None:
        values, indices, offsets = self.sources
        width = self.shape[1]
        start_row, stop_row = start // width, -(-(start + len(out)) // width)
        bounds = offsets.read(start_row, stop_row + 1)
        row_positions = np.arange(start_row, stop_row) * width - start
        out.view(np.uint8).fill(0)
        for value_start in range(bounds[0], bounds[-1], LIMITS.max_gather_indexes):
            value_stop = min(value_start + LIMITS.max_gather_indexes, int(bounds[-1]))
            positions = row_positions.repeat(np.diff(bounds.clip(value_start, value_stop)))
            block = self._validate_indices(indices.read(value_start, value_stop), value_start)
            np.add(positions, block, out=positions, dtype=np.int64, casting="unsafe")
            is_inside = (positions >= 0) & (positions < len(out))
            self._add_values(out, positions[is_inside], values.read(value_start, value_stop)[is_inside])

    def _validate_indices(self, indices: Block, start: int) -> Block:
        if int(indices.min()) < 0 or int(indices.max()) >= self.shape[1]:
            position = int(((indices < 0) | (indices >= self.shape[1])).argmax())
            raise ArrayctlError(
                f"{self._label}: the sparse matrix is corrupt: expected {self._names.indices} from 0 to "
                f"{self.shape[1] - 1:,}, found {indices[position]} at index {start + position:,}"
            )
        return indices

    def _add_values(self, out: Block, positions: Block, values: Block) -> None:
        if self.dtype.is_numpy_native:
            with np.errstate(all="ignore"):
                np.add.at(out, positions, values)
        elif out[positions].any() or len(np.unique(positions)) < len(positions):
            raise ArrayctlError(
                f"{self._label}: repeated indices cannot be summed in {self.dtype}; "
                "cast the matrix with --to float32 first, in a separate run"
            )
        else:
            out[positions] = values

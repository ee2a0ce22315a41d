"""One shard, mapped into memory."""

import math
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from arrayctl.commands.config import ReadConfig
from arrayctl.commands.input_reader import InputReader
from arrayctl.engine.context import RunContext, TaskContext
from arrayctl.errors import ArrayctlError, translate_os_errors
from arrayctl.model.arrays import Array, Shape
from arrayctl.model.buffers import Block
from arrayctl.model.dataset import Dataset, Hints, Item, Text, Value, join_keys
from arrayctl.model.dtypes import INT64, DType
from arrayctl.model.item_names import LENGTHS, OFFSETS
from arrayctl.model.segments import InvalidLengthsError
from arrayctl.model.views import ElementwiseArray
from arrayctl.ops.column_names import find_ragged_candidates, find_sparse_index_keys
from arrayctl.ops.lengths import create_lengths
from arrayctl.storage.input_spec import InputSpec
from arrayctl.storage.mapping import map_file


class ShardSpec(NamedTuple):
    input: InputSpec
    # These are from the index, and None for a single file.
    row_count: int | None
    byte_count: int | None


class Field(NamedTuple):
    """A stored item that has rows."""

    key: str
    # None for strings and Python values.
    dtype: DType | None
    row_shape: Shape
    # The key of the ragged column whose values it contains; None if it has one row for each of the shard's.
    ragged_key: str | None
    hints: Hints

    @property
    def row_bytes(self) -> int:
        return math.prod(self.row_shape) * self.dtype.itemsize if self.dtype else 0


class MappedShard:
    """Construction reads only headers, unless a ragged column lacks int64 offsets. No file stays open."""

    def __init__(self, spec: ShardSpec, config: ReadConfig, replicated_keys: Collection[str]) -> None:
        self.label = spec.input.label
        self.fields: list[Field] = []
        # By the key of a field: its bytes, or its Python objects.
        self.data: dict[str, Block] = {}
        self.objects: dict[str, Sequence[Any]] = {}
        # By the key of a ragged column: the bytes of its int64 offsets, and the row count of its values.
        self.offsets: dict[str, Block] = {}
        self.value_counts: dict[str, int] = {}
        self._mappings: dict[str, Block] = {}
        with translate_os_errors(f"cannot read {self.label}"), TaskContext(RunContext(1), None) as context:
            self._reader = InputReader(spec.input, config, context)
            size = self._reader.source.size if self._reader.source else None
            if spec.byte_count not in (None, size):
                raise ArrayctlError(
                    f"{self.label}: truncated or replaced: the index lists {spec.byte_count:,} bytes, "
                    f"found {size or 0:,}; write the shards again"
                )
            dataset = self._reader.load_dataset()
            items = {
                key: item
                for key, item in dataset.items.items()
                if key not in replicated_keys and not dataset.hints.get(key, Hints()).is_replicated
            }
            self.row_count = self._add_fields(dataset.with_items(items), spec.row_count, context)
        del self._reader

    def _add_fields(self, dataset: Dataset, row_count: int | None, context: TaskContext) -> int:
        """Map the items of `dataset` that have rows, and return their count, which must be `row_count`."""
        items, ragged_keys, row_counts = dict(dataset.items), dict[str, str](), dict[str, int]()
        if sparse_keys := find_sparse_index_keys(items):
            raise ArrayctlError(
                f"{self._reader.format_label(min(sparse_keys))}: a sparse matrix cannot be batched; write "
                "the shards with --dense, or select other columns with key= or exclude="
            )
        for key, values, indexes in find_ragged_candidates(items):
            value_counts = {item.shape[0] for item in values.values()}
            offsets = self._load_offsets(key, indexes, context)
            if offsets is not None and not offsets[0] and value_counts == {offsets[-1]}:
                self.offsets[key], self.value_counts[key] = offsets, int(offsets[-1])
                row_counts[key] = len(offsets) - 1
                ragged_keys |= dict.fromkeys(values, key)
                items = {item_key: item for item_key, item in items.items() if item_key not in indexes}
        shaped_items = {
            key: item for key, item in items.items() if not isinstance(item, Value) and item.shape
        }
        row_counts |= {key: item.shape[0] for key, item in shaped_items.items() if key not in ragged_keys}
        if not row_counts:
            raise ArrayctlError(f"{self.label}: expected an array with a first axis, found none")
        row_count = next(iter(row_counts.values())) if row_count is None else row_count
        for key, actual_count in row_counts.items():
            if actual_count != row_count:
                raise ArrayctlError(
                    f"{self._reader.format_label(key)}: expected {row_count:,} rows, found {actual_count:,}; "
                    "select the columns with key= or exclude="
                )
        for key, item in items.items():
            is_list = isinstance(item, Value) and isinstance(item.value, list | tuple)
            if key in shaped_items or (isinstance(item, Value) and is_list and len(item.value) == row_count):
                self._add_field(key, item, ragged_keys.get(key), dataset.hints.get(key, Hints()))
        return row_count

    def _add_field(self, key: str, item: Item, ragged_key: str | None, hints: Hints) -> None:
        hints = Hints(hints.is_auxiliary, is_opaque=hints.is_opaque, fill_values=hints.fill_values)
        if isinstance(item, Array):
            self.data[key] = self._map_array(key, item)
            self.fields.append(Field(key, item.dtype, item.shape[1:], ragged_key, hints))
        else:
            self.objects[key] = item.values.tolist() if isinstance(item, Text) else item.value
            self.fields.append(Field(key, None, (), ragged_key, hints))

    def _load_offsets(self, key: str, indexes: dict[str, Array], context: TaskContext) -> Block | None:
        """Return int64 offsets, or None if `indexes` are ordinary arrays. Stored ones are checked on use."""
        offsets_key, lengths_key = join_keys(key, OFFSETS), join_keys(key, LENGTHS)
        offsets = indexes.get(offsets_key)
        if offsets and offsets.dtype == INT64 and len(offsets.shape) == 1 and offsets.size:
            return self._map_array(offsets_key, offsets).view(np.int64)
        try:
            lengths = create_lengths(offsets or indexes[lengths_key], self.label, offsets is not None)
            context.stage_arrays([lengths])
            return np.cumulative_sum(lengths.read_all(), dtype=np.int64, include_initial=True)
        except InvalidLengthsError:
            return None

    def _map_array(self, key: str, array: Array) -> Block:
        if not array.size:
            return np.empty(0, np.uint8)
        # A reader wraps bools to normalize their bytes, which `RowReader` does itself.
        if isinstance(array, ElementwiseArray) and array.dtype.kind == array.source.dtype.kind == "bool":
            array = array.source
        if not (location := array.locate_bytes()) or not array.dtype.is_torch_compatible:
            raise ArrayctlError(
                f"{self._reader.format_label(key)}: expected uncompressed row-major data, which can be "
                "mapped; write it with `arrayctl shard` or `arrayctl convert`, without --compress"
            )
        file, offset = location
        if file.path not in self._mappings:
            self._mappings[file.path] = map_file(file)
        data = self._mappings[file.path][offset : offset + array.nbytes]
        if len(data) < array.nbytes:
            raise ArrayctlError(f"{self.label}: truncated: expected {offset + array.nbytes:,} bytes")
        return data

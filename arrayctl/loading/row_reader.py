"""Reads any rows of a list of shards, which are mapped on first use."""

from collections.abc import Collection
from functools import cached_property
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from arrayctl.commands.config import ReadConfig
from arrayctl.errors import ArrayctlError
from arrayctl.loading.shard import Field, MappedShard, ShardSpec
from arrayctl.messages import format_array_label
from arrayctl.model.buffers import Block
from arrayctl.model.dtypes import DType
from arrayctl.model.gather import take_segments
from arrayctl.storage.mapping import gather_bytes, view_address_space

# Linux allows a process 65,530 mappings by default.
_MAX_MAPPED_SHARDS = 20_000


class Rows(NamedTuple):
    # By the key of each field: its rows in a new array or list. Ragged rows are concatenated.
    values: dict[str, Block | list[Any]]
    # By the key of each ragged column, as int64.
    lengths: dict[str, Block]


class _AddressTable:
    """Keeps shards mapped, and has the address of each of their arrays by shard index."""

    def __init__(self, shard_count: int, first: MappedShard) -> None:
        self.shards: dict[int, MappedShard] = {}
        self.is_mapped = np.zeros(shard_count, bool)
        self.data, self.offsets, self.value_counts = (
            {key: np.zeros(shard_count, np.int64) for key in keys}
            for keys in (first.data, first.offsets, first.value_counts)
        )

    def add_shard(self, index: int, shard: MappedShard) -> None:
        # If two threads map a shard, both must record the addresses of the mapping that is kept.
        shard = self.shards.setdefault(index, shard)
        for key, data in shard.data.items():
            self.data[key][index] = data.ctypes.data
        for key, offsets in shard.offsets.items():
            self.offsets[key][index] = offsets.ctypes.data
            self.value_counts[key][index] = shard.value_counts[key]
        self.is_mapped[index] = True


class RowReader:
    """It is thread-safe without locks, so it also survives a fork. It is pickled without its mappings."""

    def __init__(self, specs: list[ShardSpec], config: ReadConfig, replicated_keys: Collection[str]) -> None:
        self._specs, self._config, self._replicated_keys = specs, config, replicated_keys
        self._first_index = next((index for index, spec in enumerate(specs) if spec.row_count), 0)
        row_counts = (self._first_shard.row_count if s.row_count is None else s.row_count for s in specs)
        self._starts = np.array([0, *accumulate(row_counts)], np.int64)
        self.row_count = int(self._starts[-1])

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("_first_shard", "_table")}

    @cached_property
    def _first_shard(self) -> MappedShard:
        return MappedShard(self._specs[self._first_index], self._config, self._replicated_keys)

    @cached_property
    def _table(self) -> _AddressTable:
        table = _AddressTable(len(self._specs), self._first_shard)
        table.add_shard(self._first_index, self._first_shard)
        return table

    @property
    def fields(self) -> list[Field]:
        return self._first_shard.fields

    def estimate_row_bytes(self) -> int:
        return sum(map(len, self._first_shard.data.values())) // max(1, self._first_shard.row_count)

    def read_rows(self, indexes: Block) -> Rows:
        """Return the rows at the int64 `indexes`, which must be in `range(row_count)`."""
        shard_indexes = self._starts[1:].searchsorted(indexes, "right")
        local_indexes = indexes - self._starts.take(shard_indexes)
        # This reference keeps the mappings alive, even if another thread replaces the table.
        table = self._map_shards(shard_indexes)
        segments = {
            key: self._read_segments(table, key, shard_indexes, local_indexes) for key in table.offsets
        }
        values: dict[str, Block | list[Any]] = {}
        for field in self.fields:
            starts, lengths = (
                (local_indexes, None) if field.ragged_key is None else segments[field.ragged_key]
            )
            if field.dtype:
                addresses = table.data[field.key].take(shard_indexes) + starts * field.row_bytes
                values[field.key] = _gather_field(field, field.dtype, addresses, lengths)
                continue
            sequences = [table.shards[index].objects[field.key] for index in shard_indexes.tolist()]
            selectors = (
                starts.tolist() if lengths is None else map(slice, starts, starts + lengths, strict=True)
            )
            values[field.key] = [sequence[s] for sequence, s in zip(sequences, selectors, strict=True)]
        return Rows(values, {key: lengths for key, (_, lengths) in segments.items()})

    def _map_shards(self, shard_indexes: Block) -> _AddressTable:
        if len(self._table.shards) > _MAX_MAPPED_SHARDS:
            vars(self).pop("_table", None)
        table, first = self._table, self._first_shard
        if not (is_mapped := table.is_mapped.take(shard_indexes)).all():
            for index in dict.fromkeys(shard_indexes[~is_mapped].tolist()):
                if table.is_mapped[index]:
                    continue
                shard = MappedShard(self._specs[index], self._config, self._replicated_keys)
                if shard.fields != first.fields:
                    raise ArrayctlError(
                        f"{shard.label} has other keys, dtypes or row shapes than {first.label}; "
                        "write the shards again"
                    )
                table.add_shard(index, shard)
        return table

    def _read_segments(
        self, table: _AddressTable, key: str, shard_indexes: Block, local_indexes: Block
    ) -> tuple[Block, Block]:
        """Return the starts and lengths of the rows of the ragged column `key`, in its values."""
        addresses = table.offsets[key].take(shard_indexes) + 8 * local_indexes
        starts, stops = gather_bytes(addresses, 16).view(np.int64).T
        # Addresses are computed from these, so this check is what keeps a corrupt file from being read past.
        is_valid = (starts >= 0) & (starts <= stops) & (stops <= table.value_counts[key].take(shard_indexes))
        if not is_valid.all():
            index = is_valid.argmin()
            raise ArrayctlError(
                f"{format_array_label(table.shards[shard_indexes[index]].label, key)}: corrupt offsets: row "
                f"{local_indexes[index]} is from {starts[index]} to {stops[index]}; write the shards again"
            )
        return starts, stops - starts


def _gather_field(field: Field, dtype: DType, addresses: Block, lengths: Block | None) -> Block:
    """Return the rows of `field` at `addresses`: one at each, or `lengths` many."""
    row_count = len(addresses) if lengths is None else int(lengths.sum())
    if lengths is None:
        data = gather_bytes(addresses, field.row_bytes)
    elif (data := np.empty(row_count * field.row_bytes, np.uint8)).size:
        memory, starts = view_address_space(addresses, dtype.itemsize)
        counts = lengths * (field.row_bytes // memory.itemsize)
        take_segments(memory[:, None], starts, counts, counts.cumsum(), data.view(memory.dtype)[:, None])
    data = data.reshape(-1)
    # torch misreads a bool whose byte is neither 0 nor 1.
    values: Block = data != 0 if dtype.kind == "bool" else data.view(dtype.storage)
    return values.reshape(row_count, *field.row_shape)

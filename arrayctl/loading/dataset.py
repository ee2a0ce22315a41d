"""`ShardDataset`: random access to the rows of a directory of shards."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch.utils.data

from arrayctl.commands.config import parse_read_config
from arrayctl.commands.shard_directory import list_shards
from arrayctl.engine.directory_index import INDEX_FILENAME, read_index
from arrayctl.errors import UsageError
from arrayctl.loading.row_reader import RowReader
from arrayctl.loading.shard import ShardSpec
from arrayctl.loading.tensors import wrap_block
from arrayctl.model.dataset import join_keys
from arrayctl.model.item_names import VALUES
from arrayctl.ops.patterns import Globs
from arrayctl.storage.input_spec import Path, parse_input


class ShardDataset(torch.utils.data.Dataset[Any]):
    """The rows of `path`: a directory that `shard` wrote, or one uncompressed file.

    A row is a dict of tensors by column, or a tensor if there is only an unnamed column. `key` and `exclude`
    select columns, and `concat` accepts the sets of a --ratio output as one dataset. Files are mapped on
    first use, in each process.
    """

    def __init__(self, path: Path, key: Globs = (), exclude: Globs = (), *, concat: bool = False) -> None:
        spec = parse_input(path)
        self.label = spec.label
        specs, replicated_keys = [ShardSpec(spec, None, None)], list[str]()
        if spec.is_stream:
            raise UsageError(f"{spec.label} is a pipe or a device; expected a file or a directory of shards")
        if spec.is_batch_directory:
            if not (shards := list_shards(spec, concat)) or not (index := read_index(spec.absolute_path)):
                raise UsageError(
                    f"{spec.path} has no {INDEX_FILENAME} of shards; write it with `arrayctl shard`, "
                    "or name one file"
                )
            replicated_keys, byte_counts = (
                shards.replicated_keys,
                (entry.get("bytes") for entry in index["files"]),
            )
            specs = list(map(ShardSpec, shards.specs, shards.row_counts, byte_counts, strict=True))
        self.reader = RowReader(specs, parse_read_config({"key": key, "exclude": exclude}), replicated_keys)

    def __len__(self) -> int:
        return self.reader.row_count

    def __getitem__(self, index: int) -> Any:
        return self.__getitems__([operator.index(index)])[0]

    def __getitems__(self, indexes: Sequence[int]) -> list[Any]:
        """Return the rows at `indexes`, of which negative ones count from the end."""
        if not len(indexes):
            return []
        positions = np.asarray(indexes).astype(np.int64, casting="same_kind")
        if (is_outside := (positions < -len(self)) | (positions >= len(self))).any():
            raise IndexError(f"index {positions[is_outside][0]} is out of range for {len(self):,} rows")
        rows = self.reader.read_rows(positions % len(self))
        columns: dict[str, Sequence[Any]] = {}
        for field in self.reader.fields:
            key, values = field.key, rows.values[field.key]
            # A ragged row is named after its column, without "values".
            if field.ragged_key is not None:
                key = join_keys(field.ragged_key, key[len(join_keys(field.ragged_key, VALUES)) + 1 :])
            if isinstance(values, list) or not field.dtype:
                columns[key] = list(values)
            elif field.ragged_key is None:
                columns[key] = wrap_block(values, field.dtype).unbind()
            else:
                columns[key] = wrap_block(values, field.dtype).split_with_sizes(
                    rows.lengths[field.ragged_key].tolist()
                )
        if list(columns) == [""]:
            return list(columns[""])
        keys = [key or VALUES for key in columns]
        return [dict(zip(keys, row, strict=True)) for row in zip(*columns.values(), strict=True)]

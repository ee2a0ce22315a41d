"""Turns the rows of several consecutive batches into tensors, with one cast and one upload for each field."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import torch

from arrayctl.devices import open_device
from arrayctl.devices.cpu import CPU
from arrayctl.devices.protocols import Device
from arrayctl.errors import CastError, UsageError
from arrayctl.loading.dataset import ShardDataset
from arrayctl.loading.shard import Field
from arrayctl.loading.tensors import wrap_block
from arrayctl.messages import format_array_label
from arrayctl.model.arrays import Array, InMemoryArray
from arrayctl.model.buffers import Block
from arrayctl.model.dataset import Dataset, Hints, Item, join_keys
from arrayctl.model.dtypes import INT64, DType
from arrayctl.model.gather import pad_segments
from arrayctl.model.item_names import LENGTHS, OFFSETS, VALUES
from arrayctl.model.masking import mask_integers
from arrayctl.ops.cast.array import cast_array
from arrayctl.ops.cast.rules import Rules
from arrayctl.ops.cast.selection import select_arrays
from arrayctl.ops.cast.transform import CastColumns
from arrayctl.ops.on_device import read_tensors
from arrayctl.ops.padding import PADDED, parse_pad_value


class BatchBuilder:
    """`cast_options` are those of `load`. Ragged rows are padded with `pad_value` unless it is None."""

    def __init__(
        self,
        dataset: ShardDataset,
        device_name: str,
        pin_memory: bool | None,
        pad_value: float | None,
        cast_options: Mapping[str, Any],
    ) -> None:
        self._dataset, self._pad_value = dataset, pad_value
        self._device = open_device(device_name, pin_memory)
        self._copies_tensors = self._device.has_own_memory or bool(pin_memory)
        self._torch_device = torch.empty(0, device=device_name).device
        # Tensors are allocated on a separate stream, so that an upload does not wait for training kernels.
        self._stream = torch.Stream(self._torch_device) if self._torch_device.type == "cuda" else None
        self._casts: dict[str, tuple[DType, Rules]] = {}
        self._fill_values = {f.key: f.hints.fill_values for f in dataset.reader.fields if f.hints.fill_values}
        # A batch says nothing about the rest of its array, so underflow is not checked.
        if cast := CastColumns.from_options({**cast_options, "underflow": "zero"}):
            for key, target, must_be_exact in select_arrays(
                self._describe_batch(), cast.targets, lambda _: None
            ):
                self._casts[key] = target, cast.rules._replace(exact=cast.rules.exact or must_be_exact)

    def _describe_batch(self) -> Dataset:
        """Return a batch without rows, with the stored keys."""
        items: dict[str, Item] = {}
        hints = {}
        for field in self._dataset.reader.fields:
            if field.dtype:
                items[field.key] = InMemoryArray(
                    field.dtype, np.empty((0, *field.row_shape), field.dtype.storage)
                )
                hints[field.key] = field.hints
            if field.ragged_key is not None:
                index_key = self._get_index_key(field.ragged_key)
                items[index_key], hints[index_key] = InMemoryArray(INT64, np.empty(0, np.int64)), Hints(True)
        return Dataset(self._dataset.label, items, hints=hints)

    def _get_index_key(self, ragged_key: str) -> str:
        return join_keys(ragged_key, OFFSETS if self._pad_value is None else LENGTHS)

    def build_batches(self, indexes: Block, batch_sizes: list[int]) -> list[dict[str, Any]]:
        """Return the rows at `indexes`, as batches of `batch_sizes` rows. No batch's memory is reused."""
        rows = self._dataset.reader.read_rows(indexes)
        bounds = list(pairwise([0, *accumulate(batch_sizes)]))
        columns: dict[str, Sequence[Any]] = {}
        stream_context: AbstractContextManager[Any] = self._stream or nullcontext()
        with stream_context:
            for field in self._dataset.reader.fields:
                values = rows.values[field.key]
                lengths = None if field.ragged_key is None else rows.lengths[field.ragged_key]
                if isinstance(values, list) or not field.dtype:
                    columns[field.key] = [values[start:stop] for start, stop in bounds]
                    continue
                try:
                    columns |= self._split_field(field, field.dtype, values, lengths, bounds)
                except CastError as error:
                    self._raise_for_row(field.key, field.dtype, values, lengths, indexes, error.index[0])
                    raise
            for key, lengths in rows.lengths.items():
                parts = [lengths[start:stop] for start, stop in bounds]
                if self._pad_value is None:
                    parts = [np.cumulative_sum(part, include_initial=True) for part in parts]
                index_key = self._get_index_key(key)
                tensor = self._create_tensor(index_key, INT64, np.concatenate(parts))
                columns[index_key] = tensor.split_with_sizes(list(map(len, parts)))
        return [dict(zip(columns, batch, strict=True)) for batch in zip(*columns.values(), strict=True)]

    def _split_field(
        self, field: Field, dtype: DType, values: Block, lengths: Block | None, bounds: list[tuple[int, int]]
    ) -> dict[str, Sequence[torch.Tensor]]:
        """Return the output key of `field`, with a tensor for the rows in each of `bounds`."""
        if lengths is None or field.ragged_key is None:
            sizes = [stop - start for start, stop in bounds]
            return {field.key: self._create_tensor(field.key, dtype, values).split_with_sizes(sizes)}
        sizes = np.add.reduceat(lengths, [start for start, _ in bounds]).tolist()
        if self._pad_value is None:
            return {field.key: self._create_tensor(field.key, dtype, values).split_with_sizes(sizes)}
        # The cast comes first, because the pad value may fit only the target, like -100 for uint16 tokens.
        if field.key in self._casts:
            array = self._cast_block(field.key, dtype, values, CPU)
            dtype, values = array.dtype, array.read(0, array.size).reshape(array.shape)
        if (pad_value := parse_pad_value(str(self._pad_value), dtype)) is None:
            label = format_array_label(self._dataset.label, field.key)
            raise UsageError(
                f"{label}: {dtype} cannot represent pad_value={self._pad_value} exactly; "
                "pass another value, or a wider dtype as to="
            )
        shapes = [(stop - start, int(lengths[start:stop].max())) for start, stop in bounds]
        padded_sizes = [row_count * width for row_count, width in shapes]
        padded = np.empty((sum(padded_sizes), *field.row_shape), dtype.storage)
        value_start = padded_start = 0
        for (start, stop), shape, size, padded_size in zip(bounds, shapes, sizes, padded_sizes, strict=True):
            out = padded[padded_start : padded_start + padded_size].reshape(shape + field.row_shape)
            pad_segments(values[value_start : value_start + size], lengths[start:stop], pad_value, out)
            value_start, padded_start = value_start + size, padded_start + padded_size
        tensors = self._create_tensor(None, dtype, padded).split_with_sizes(padded_sizes)
        name = field.key[len(join_keys(field.ragged_key, VALUES)) + 1 :]
        views = [tensor.view(shape + field.row_shape) for tensor, shape in zip(tensors, shapes, strict=True)]
        return {join_keys(field.ragged_key, PADDED, name): views}

    def _cast_block(self, key: str, dtype: DType, values: Block, device: Device, suffix: str = "") -> Array:
        target, rules = self._casts[key]
        label = format_array_label(self._dataset.label, key) + suffix
        source: Array = InMemoryArray(dtype, values)
        if key in self._fill_values and target.kind in ("float", "complex"):
            source = mask_integers(source, self._fill_values[key])
        return cast_array(source, target, rules, device, label)

    def _create_tensor(self, key: str | None, dtype: DType, values: Block) -> torch.Tensor:
        """Return `values` on the device, after the cast for `key`, if there is one."""
        if key is not None and key in self._casts:
            return read_tensors([self._cast_block(key, dtype, values, self._device)], self._device)[0]
        if self._copies_tensors:
            return read_tensors([InMemoryArray(dtype, values)], self._device)[0]
        return wrap_block(values, dtype)

    def _raise_for_row(
        self, key: str, dtype: DType, values: Block, lengths: Block | None, indexes: Block, position: int
    ) -> None:
        """Cast the row that contains `values[position]` alone, so that the error names its dataset index."""
        row, row_values = position, values[position, ...]
        if lengths is not None:
            ends = lengths.cumsum()
            row = int(ends.searchsorted(position, "right"))
            row_values = values[ends[row] - lengths[row] : ends[row]]
        self._cast_block(key, dtype, row_values, CPU, f", row {indexes[row]}").read_all()

    def deliver_batch(self, batch: dict[str, Any]) -> Any:
        """Return `batch` as the caller gets it. It must be called in the caller's thread."""
        if self._stream:
            # Otherwise the allocator could reuse the memory while the caller's kernels are still queued.
            stream = torch.cuda.current_stream(self._torch_device)
            for value in batch.values():
                if isinstance(value, torch.Tensor):
                    value.record_stream(stream)
        return batch[""] if len(batch) == 1 and "" in batch else batch

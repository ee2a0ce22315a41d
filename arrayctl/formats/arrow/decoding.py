"""Converts the rows of an Arrow column to the numpy values of one of its leaves."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import types

from arrayctl.formats.arrow.leaves import Axes, Leaf, Step, get_entry_type, is_binary
from arrayctl.model.buffers import Block
from arrayctl.model.dtypes import DType

_VALIDITY_BUFFER, _DATA_BUFFER = 0, 1
_NULL_REASON = "has a null, which only a float can represent (as NaN)"


class InvalidRowError(Exception):
    """The row `index` of the Arrow array that was passed in cannot be represented."""

    def __init__(self, index: int, reason: str) -> None:
        self.index = index
        self.reason = reason


def decode_rows(column: pa.Array, leaf: Leaf) -> tuple[Block, Block | None]:
    """Return the values of `leaf`, whose `row_shape` must be known, and its lengths if it is ragged."""
    if leaf.ragged_path is None:
        return _decode_values(column, leaf.steps or (), leaf.dtype), None
    lists = _descend(column, leaf.ragged_path)
    if lists.null_count:
        raise InvalidRowError(_find_first_null(lists), "has a null in place of a list")
    lengths = _view_integers(lists.value_lengths()).astype(np.int64)
    if leaf.steps is None:
        return lengths, lengths
    with _map_invalid_index(lambda index: lengths.cumsum().searchsorted(index, "right")):
        return _decode_values(lists.flatten(), leaf.steps, leaf.dtype), lengths


def find_list_length(column: pa.Array, leaf: Leaf, step_index: int) -> int | None:
    """Return the length of the first list at `leaf.steps[step_index]`, or None if `column` has none."""
    outer_steps: Sequence[Step] = () if leaf.ragged_path is None else (*leaf.ragged_path, Axes(None))
    lists = _descend(column, [*outer_steps, *list(leaf.steps or ())[:step_index]])
    lengths = _view_integers(lists.value_lengths().drop_null())
    return int(lengths[0]) if len(lengths) else None


def _descend(array: Any, steps: Sequence[Step]) -> Any:
    array = _normalize_array(array)
    for step in steps:
        # `flatten` also applies a struct's nulls to its fields, and a slice's offset to a list's values.
        children = array.flatten()
        array = _normalize_array(
            children[array.type.get_field_index(step)] if isinstance(step, str) else children
        )
    return array


def _normalize_array(array: Any) -> Any:
    """Return `array` as a struct, a list or plain values."""
    data_type = array.type
    if isinstance(data_type, pa.BaseExtensionType):
        return _normalize_array(array.storage)
    if types.is_dictionary(data_type):
        return _normalize_array(array.dictionary_decode())
    if types.is_run_end_encoded(data_type):
        from pyarrow.compute import run_end_decode

        return _normalize_array(run_end_decode(array))
    if types.is_map(data_type):
        return array.view(pa.list_(get_entry_type(data_type)))
    if not is_binary(data_type):
        return array
    array = array if types.is_binary(data_type) else array.cast(pa.large_binary())
    validity, offsets, data = array.buffers()
    children = [pa.Array.from_buffers(pa.uint8(), data.size if data else 0, [None, data])]
    list_type = (pa.list_ if types.is_binary(data_type) else pa.large_list)(pa.uint8())
    return pa.Array.from_buffers(list_type, len(array), [validity, offsets], -1, array.offset, children)


def _decode_values(array: Any, steps: Sequence[Step], dtype: DType | None) -> Block:
    array = _normalize_array(array)
    if steps and isinstance(steps[0], str):
        return _decode_values(_descend(array, steps[:1]), steps[1:], dtype)
    if array.null_count and (dtype is None or dtype.kind != "float"):
        raise InvalidRowError(_find_first_null(array), _NULL_REASON)
    if steps and isinstance(steps[0], Axes):
        return _decode_lists(array, steps[0], steps[1:], dtype)
    if dtype is None:
        return np.array(array.to_pylist(), object)
    if types.is_boolean(array.type):
        return _unpack_bits(array, _DATA_BUFFER)
    if dtype.kind != "float":
        return _view_integers(array).astype(dtype.storage, copy=False)
    values = _view_integers(array).view(dtype.storage)
    return np.where(_unpack_bits(array, _VALIDITY_BUFFER), values, np.nan) if array.null_count else values


def _decode_lists(array: Any, axes: Axes, steps: Sequence[Step], dtype: DType | None) -> Block:
    assert axes.shape is not None
    size = math.prod(axes.shape)
    rows = np.arange(len(array))
    if array.null_count:
        rows = rows[_unpack_bits(array, _VALIDITY_BUFFER)]
    if not types.is_fixed_size_list(array.type):
        lengths = _view_integers(array.value_lengths())[rows]
        if len(indexes := np.flatnonzero(lengths != size)):
            reason = (
                f"has a nested list of {lengths[indexes[0]]:,} elements, expected {size:,}: "
                "only the outermost list of a column can vary in length"
            )
            raise InvalidRowError(int(rows[indexes[0]]), reason)
    with _map_invalid_index(lambda index: rows[index // size]):
        values = _decode_values(array.flatten(), steps, dtype)
    values = values.reshape(len(rows), *axes.shape, *values.shape[1:])
    if axes.permutation:
        values = np.moveaxis(values, np.add(axes.permutation, 1).tolist(), range(1, len(axes.shape) + 1))
    if not array.null_count:
        return values
    filled = np.full((len(array), *values.shape[1:]), np.nan, values.dtype)
    filled[rows] = values
    return filled


def _find_first_null(array: Any) -> int:
    return int(_unpack_bits(array, _VALIDITY_BUFFER).argmin())


# `Array.to_numpy` imports pandas if it is installed, which takes longer than reading most files.
def _view_integers(array: Any) -> Block:
    """Return the fixed-width values of `array` as integers. Those of nulls are undefined."""
    dtype = np.dtype(f"{'u' if types.is_unsigned_integer(array.type) else 'i'}{array.type.byte_width}")
    if not len(array):
        return np.empty(0, dtype)
    return np.frombuffer(array.buffers()[_DATA_BUFFER], dtype, len(array), array.offset * dtype.itemsize)


def _unpack_bits(array: Any, buffer_index: int) -> Block:
    first_byte, first_bit = divmod(array.offset, 8)
    data = np.frombuffer(array.buffers()[buffer_index] or b"", np.uint8)[first_byte:]
    return np.unpackbits(data[: len(array) // 8 + 2], bitorder="little")[first_bit:][: len(array)].view(bool)


@contextmanager
def _map_invalid_index(get_parent_index: Callable[[int], Any]) -> Iterator[None]:
    try:
        yield
    except InvalidRowError as error:
        error.index = int(get_parent_index(error.index))
        raise

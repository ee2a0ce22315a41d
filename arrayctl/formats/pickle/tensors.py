"""Creates lazy arrays for the tensor stubs of one pickle."""

from collections.abc import Callable, Hashable
from functools import lru_cache
from itertools import pairwise
from typing import Any

import numpy as np

from arrayctl.errors import ArrayctlError
from arrayctl.formats.base import ReadContext
from arrayctl.formats.pickle.torch_names import TensorDetails
from arrayctl.formats.pickle.torch_stubs import JaggedTensor, NestedTensor, Tensor
from arrayctl.formats.records import convert_to_native_byte_order
from arrayctl.messages import format_array_label
from arrayctl.model.arrays import Array, ContiguousArray, InMemoryArray, Shape, validate_shape
from arrayctl.model.boxes import compute_row_major_strides
from arrayctl.model.buffers import Block
from arrayctl.model.dataset import NO_HINTS, Entry, Hints, UnreadableItem, join_keys
from arrayctl.model.dtypes import INT64, TORCH_DTYPES
from arrayctl.model.strided import compute_span, create_strided_view
from arrayctl.model.views import ConcatenatedArray, ElementwiseArray, ReinterpretedArray, slice_rows
from arrayctl.storage.checksums import CrcCheckedSource
from arrayctl.storage.files import ByteSource

# Returns the bytes of the storage with a key. The second argument is the label for errors.
type StorageOpener = Callable[[str, str], ByteSource]


def _raise_missing_storage(key: str, label: str) -> ByteSource:
    raise ArrayctlError(f"{label}: its storage is outside this pickle; pass the complete .pt file instead")


@lru_cache(maxsize=4096)
def _measure_view(shape: Shape, strides: Shape) -> tuple[int, bool]:
    """Return the span of a view in elements, and whether its strides are row-major."""
    return compute_span(shape, strides), strides == tuple(compute_row_major_strides(shape))


class TensorReader:
    """Tensors that are the same view of one storage get the same `Array`."""

    def __init__(
        self,
        context: ReadContext,
        open_storage: StorageOpener = _raise_missing_storage,
        is_big_endian: bool = False,
    ) -> None:
        self._context = context
        self._open_storage = open_storage
        self._is_big_endian = is_big_endian
        self._entries_by_view: dict[Hashable, Entry] = {}

    def create_entry(self, name: str, tensor: Tensor) -> Entry:
        storage = tensor.storage
        view = (
            storage.key if storage.payload is None else storage,
            tensor.dtype,
            tensor.offset,
            tensor.shape,
            tensor.strides,
            tensor.is_conjugate,
            tensor.is_negative,
        )
        if not (is_tied := (entry := self._entries_by_view.get(view)) is not None):
            entry = self._entries_by_view[view] = self._open_view(name, tensor)
        assert entry is not None
        if not (is_tied or tensor.requires_grad or tensor.is_parameter or tensor.note):
            return entry
        details = TensorDetails(tensor.is_parameter, tensor.requires_grad, is_tied)
        return entry._replace(note=tensor.note, hints=Hints(format_details=details))

    def _open_view(self, name: str, tensor: Tensor) -> Entry:
        has_sign_flags = tensor.is_conjugate or tensor.is_negative
        dtype = TORCH_DTYPES.get(tensor.dtype)
        if not dtype:
            return Entry(UnreadableItem(f"its dtype, {tensor.dtype[:100]!r}, is not supported"))
        if dtype.kind == "raw" and (has_sign_flags or (self._is_big_endian and dtype.itemsize > 1)):
            return Entry(UnreadableItem(f"it is a conjugated, negated or big-endian {dtype} tensor"))
        label = format_array_label(self._context.label, name)
        payload, verify = tensor.storage.payload, None
        span, is_row_major = _measure_view(tensor.shape, tensor.strides)
        array: Array
        if payload is None:
            data = self._open_storage(tensor.storage.key, label)
            verify = data.verify if isinstance(data, CrcCheckedSource) else None
            element_count = data.size // dtype.itemsize
            is_complete = is_row_major and span == element_count and not tensor.offset
            array = ContiguousArray(dtype, tensor.shape if is_complete else (element_count,), data, 0)
        else:
            is_complete, element_count = False, len(payload) // dtype.itemsize
            array = InMemoryArray(dtype, np.frombuffer(payload, dtype.storage, element_count))
        if span and tensor.offset + span > element_count:
            raise ArrayctlError(f"{label}: the file is corrupt: this tensor reaches beyond its storage")
        if not is_complete:
            array = create_strided_view(array, tensor.offset, tensor.shape, tensor.strides)
        array = convert_to_native_byte_order(array, self._is_big_endian and dtype.kind != "raw")
        if has_sign_flags:
            array = _SignFlippedArray(array, tensor.is_conjugate, tensor.is_negative)
        return Entry(array, "", NO_HINTS, None, verify)

    def create_ragged_entries(self, name: str, tensor: JaggedTensor | NestedTensor) -> dict[str, Entry]:
        """Return the `values` and `lengths` of a nested tensor."""
        entry = self._open_view(name, tensor.values if isinstance(tensor, JaggedTensor) else tensor.buffer)
        if not isinstance(values := entry.content, Array):
            return {name: entry}
        offsets = self._read_indexes(name, tensor.offsets)
        if isinstance(tensor, JaggedTensor):
            lengths = self._read_indexes(name, tensor.lengths) if tensor.lengths else np.diff(offsets)
            values = _concatenate_ranges(values, offsets[: len(lengths)], lengths)
        else:
            shapes, strides = (self._read_indexes(name, part) for part in (tensor.shapes, tensor.strides))
            if (row_shape := _get_common_row_shape(shapes, strides)) is None:
                reason = "it is a nested tensor that is ragged or strided beyond its first axis"
                return {name: Entry(UnreadableItem(f"{reason}; save it after .unbind()"))}
            lengths = shapes[:, 0]
            values = _concatenate_ranges(values, offsets, shapes.prod(axis=1))
            shape = validate_shape((sum(lengths.tolist()), *row_shape))
            if np.prod(shape) != values.size:
                raise ValueError("a nested tensor's sizes overflow")
            values = ReinterpretedArray(values, values.dtype, shape)
        note = "a nested tensor is read as values and lengths"
        return {
            join_keys(name, "values"): entry._replace(content=values, note=note),
            join_keys(name, "lengths"): Entry(InMemoryArray(INT64, lengths)),
        }

    def _read_indexes(self, name: str, tensor: Tensor) -> Block:
        entry = self._open_view(name, tensor)
        array, span = entry.content, compute_span(tensor.shape, tensor.strides)
        # A stride of 0 can declare any size.
        if not isinstance(array, Array) or array.dtype.kind != "integer" or array.size > span:
            raise ValueError("a nested tensor's offsets or sizes are not an integer array")
        indexes = self._context.read_all(array).astype(np.int64)
        if entry.verify:
            entry.verify()
        return indexes


def _get_common_row_shape(shapes: Block, strides: Block) -> Shape | None:
    """Return the shape after the first axis, if all rows have the same one and are row-major."""
    if shapes.ndim != 2 or not shapes.size or (shapes[:, 1:] != shapes[0, 1:]).any():
        return None
    shape = validate_shape(shapes[0].tolist())
    is_row_major = (strides == compute_row_major_strides(shape)) | (shapes <= 1)
    return shape[1:] if is_row_major.all() else None


def _concatenate_ranges(array: Array, starts: Block, lengths: Block) -> Array:
    """Return `array[start : start + length]` for each range, concatenated."""
    stops: Any = starts + lengths
    if starts.ndim != 1 or (starts < 0).any() or (stops < starts).any() or (stops > array.shape[0]).any():
        raise ValueError("a nested tensor's offsets are outside its values")
    if not len(starts):
        return slice_rows(array, 0, 0)
    run_bounds = [0, *(np.flatnonzero(starts[1:] != stops[:-1]) + 1).tolist(), len(starts)]
    runs = [slice_rows(array, int(starts[i]), int(stops[j - 1])) for i, j in pairwise(run_bounds)]
    return runs[0] if len(runs) == 1 else ConcatenatedArray(runs)


class _SignFlippedArray(ElementwiseArray):
    """torch stores a conjugate or a negation as a flag on the view."""

    def __init__(self, source: Array, is_conjugate: bool, is_negative: bool) -> None:
        super().__init__(source, source.dtype)
        self._is_conjugate = is_conjugate and source.dtype.kind == "complex"
        self._is_negative = is_negative and source.dtype.kind != "bool"

    def read_into(self, start: int, out: Block) -> None:
        self.source.read_into(start, out)
        if self._is_conjugate:
            np.conjugate(out, out=out)
        if self._is_negative and self.dtype.is_numpy_native:
            np.negative(out, out=out)
        elif self._is_negative:
            out ^= 1 << (8 * out.itemsize - 1)

"""Validates arrays as the lengths or offsets of segments."""

import numpy as np

from arrayctl.errors import ArrayctlError
from arrayctl.format_specs import FORMAT_SPECS
from arrayctl.messages import format_array_label, format_names
from arrayctl.model.access import Access
from arrayctl.model.arrays import Array
from arrayctl.model.buffers import Block
from arrayctl.model.dataset import Dataset
from arrayctl.model.dtypes import INT64
from arrayctl.model.segments import InvalidLengthsError, SegmentIndex
from arrayctl.model.views import ElementwiseArray, ReinterpretedArray
from arrayctl.ops.cast.conversions import promote_values


def create_lengths(array: Array, label: str, is_offsets: bool = False) -> Array:
    """Return the integer lengths that `array` stores. Reading them raises if they are invalid."""
    noun = "offset" if is_offsets else "length"
    if len(array.shape) != 1:
        raise InvalidLengthsError(f"{label}: {noun}s must be 1-D, found shape {array.shape}")
    if array.dtype.kind not in ("integer", "float"):
        raise InvalidLengthsError(f"{label}: {noun}s must be integers, found {array.dtype}")
    if is_offsets and not array.size:
        raise InvalidLengthsError(
            f"{label}: offsets array is empty; expected segment_count + 1 elements, starting with 0"
        )
    integers = _NonNegativeIntegerArray(array, label, noun)
    return _DifferenceArray(integers, label) if is_offsets else integers


def extract_lengths(dataset: Dataset, is_offsets: bool = False) -> Array:
    """Like `create_lengths`, for the only item of `dataset`."""
    if len(dataset.items) != 1 or not dataset.arrays:
        raise create_array_count_error(dataset)
    ((key, array),) = dataset.arrays.items()
    spec = FORMAT_SPECS.get(dataset.format)
    if spec and spec.stores_vectors_as_matrices and len(array.shape) == 2 and 1 in array.shape:
        array = ReinterpretedArray(array, array.dtype, (array.size,))
    return create_lengths(array, format_array_label(dataset.label, key), is_offsets)


def create_array_count_error(dataset: Dataset) -> ArrayctlError:
    return ArrayctlError(
        f"{dataset.label} contains {format_names(dataset.items) or 'no numeric array'}; "
        "select the lengths, or one ragged array, with FILE:KEY"
    )


def create_value_count_error(
    shape: tuple[int, ...], label: str, index: SegmentIndex, index_label: str
) -> InvalidLengthsError:
    actual = f"{shape[0]:,} rows" if shape else "no first axis"
    return InvalidLengthsError(
        f"the lengths in {index_label} sum to {index.value_count:,}, but {label} has {actual}"
    )


class _NonNegativeIntegerArray(ElementwiseArray):
    """`source`, validated. Floats become int64. `noun` names an element in errors."""

    def __init__(self, source: Array, label: str, noun: str) -> None:
        super().__init__(source, source.dtype if source.dtype.kind == "integer" else INT64)
        self._label, self._noun = label, noun

    def read_into(self, start: int, out: Block) -> None:
        if self.source.dtype.kind == "integer":
            self.source.read_into(start, out)
            if out.dtype.kind == "i" and out.min() < 0:
                raise self._create_error(start, out, out < 0)
            return
        with self.source.borrow_block(start, start + len(out)) as block, np.errstate(all="ignore"):
            values = promote_values(block, self.source.dtype)
            np.copyto(out, values, casting="unsafe")
            is_invalid = (out != values) | (values < 0) | (values >= 2.0**63)
            if is_invalid.any():
                raise self._create_error(start, values, is_invalid)

    def _create_error(self, start: int, values: Block, is_invalid: Block) -> InvalidLengthsError:
        index = int(is_invalid.argmax())
        value = values[index]
        reason = "negative" if value < 0 else "too large" if value >= 2.0**63 else "not an integer"
        return InvalidLengthsError(
            f"{self._label}: the {self._noun} {value!s} at index {start + index} is {reason}"
        )


class _DifferenceArray(Array):
    """The differences of adjacent `offsets`, which must start at 0 and never decrease."""

    source_access = Access.RANDOM

    def __init__(self, offsets: Array, label: str) -> None:
        super().__init__(offsets.dtype, (offsets.size - 1,))
        self.sources = (offsets,)
        self._label = label

    def read_into(self, start: int, out: Block) -> None:
        offsets = self.sources[0].read(start, start + len(out) + 1)
        if not start and offsets[0]:
            raise InvalidLengthsError(
                f"{self._label}: offsets must start at 0, found {offsets[0]} at index 0"
            )
        if (is_decrease := offsets[1:] < offsets[:-1]).any():
            index = int(is_decrease.argmax())
            raise InvalidLengthsError(
                f"{self._label}: the offsets decrease from {offsets[index]} to {offsets[index + 1]} "
                f"at index {start + index + 1}"
            )
        np.subtract(offsets[1:], offsets[:-1], out=out)

"""Arrays that extract one field from records, in one shared read or, for large records, by strides."""

import numpy as np

from arrayctl.limits import LIMITS
from arrayctl.model import dtypes
from arrayctl.model.access import Access
from arrayctl.model.arrays import Array, ContiguousArray, Shape
from arrayctl.model.boxes import compute_row_major_strides
from arrayctl.model.buffers import Block
from arrayctl.model.dtypes import DType
from arrayctl.model.strided import create_strided_view, reverse_axes
from arrayctl.model.views import ElementwiseArray, share_reads

# The axes inside one record, each with its stride in bytes.
type FieldAxes = tuple[tuple[int, int], ...]


def convert_to_native_byte_order(stored: Array, swapped: bool = False) -> Array:
    """Reverse the bytes of `stored` if `swapped`. Bools become 0 or 1: torch misreads any other byte."""
    if swapped or stored.dtype.kind == "bool":
        return _FieldArray(stored, stored.dtype, swapped, 0, ())
    return stored


class RecordReader:
    """Creates arrays for `field_count` fields of `records`, whose axes are reversed if `is_transposed`."""

    def __init__(self, records: Array, field_count: int, is_transposed: bool) -> None:
        itemsize = records.dtype.itemsize
        self._bytes: Array | None = None
        if itemsize > LIMITS.window_bytes and isinstance(records, ContiguousArray):
            # All fields have this one source, so that a sequential input is staged once.
            self._bytes = records.view_bytes()
            step = -1 if is_transposed else 1
            strides = (stride * itemsize for stride in compute_row_major_strides(records.shape))
            self._record_axes = tuple(zip(records.shape, strides, strict=True))[::step]
            return
        self._records = reverse_axes(records) if is_transposed else records
        if field_count > 1 and (itemsize <= LIMITS.window_bytes or records.access.mode is not Access.RANDOM):
            # Many fields need a large window, or each one's write would be tiny. Two threads that each
            # compare two such windows still stay within the memory limit.
            window_bytes = min(max(field_count // 4, 1) * LIMITS.block_bytes, 2 * LIMITS.window_bytes)
            self._records = share_reads(self._records, max(1, window_bytes // itemsize))

    def create_field_array(self, dtype: DType, offset: int, axes: FieldAxes, swapped: bool = False) -> Array:
        """Return the values of `dtype` that are at the byte `offset` in each record."""
        if not self._bytes:
            return _FieldArray(self._records, dtype, swapped, offset, axes)
        shape, strides = zip(*self._record_axes, *axes, (dtype.itemsize, 1), strict=True)
        field_bytes = create_strided_view(self._bytes, offset, shape, strides)
        return convert_to_native_byte_order(_ByteViewArray(field_bytes, dtype, shape[:-1]), swapped)


class _ByteViewArray(Array):
    """The uint8 array `source`, as elements of `dtype`."""

    def __init__(self, source: Array, dtype: DType, shape: Shape) -> None:
        super().__init__(dtype, shape)
        self.sources = (source,)

    def read_into(self, start: int, out: Block) -> None:
        self.sources[0].read_into(start * out.itemsize, out.view(np.uint8))


class _FieldArray(ElementwiseArray):
    """The values at the byte `offset` in each of `records`, with their bytes reversed if `swapped`."""

    def __init__(self, records: Array, dtype: DType, swapped: bool, offset: int, axes: FieldAxes) -> None:
        self._field_shape: Shape = tuple(size for size, _ in axes)
        super().__init__(records, dtype, records.shape + self._field_shape)
        storage = dtypes.UINT8.storage if dtype.kind == "bool" else dtype.storage
        self._stored = storage.newbyteorder() if swapped else storage
        self._offset = offset
        if axes:
            # A block may end inside a record, which the next block then reads again.
            self.source_access = Access.WINDOWED
        self._strides = (records.dtype.itemsize, *(stride for _, stride in axes))

    def read_into(self, start: int, out: Block) -> None:
        record_start, skip_count = divmod(start, self.expansion)
        # Read in the source's block size, because a record may be far larger than its field.
        for record_stop in self.source.iter_block_boundaries(
            record_start, -(-(start + len(out)) // self.expansion)
        ):
            element_count = (record_stop - record_start) * self.expansion - skip_count
            with self.source.borrow_block(record_start, record_stop) as records:
                self._extract_field(records, skip_count, out[:element_count])
            record_start, skip_count, out = record_stop, 0, out[element_count:]

    def _extract_field(self, records: Block, skip_count: int, out: Block) -> None:
        values: Block = np.ndarray(
            (len(records), *self._field_shape), self._stored, records, self._offset, self._strides
        )
        if values.size > len(out):
            values = values.reshape(-1)[skip_count : skip_count + len(out)]
        np.copyto(out.reshape(values.shape), values, casting="unsafe")

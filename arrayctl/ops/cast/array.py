"""A lazy array in another dtype."""

import threading
from collections.abc import Hashable, Sequence
from contextlib import suppress
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from arrayctl.devices.cpu import CPU
from arrayctl.devices.protocols import Buffer, CastResult, Device
from arrayctl.errors import CastError
from arrayctl.limits import LIMITS
from arrayctl.model.access import Access
from arrayctl.model.arrays import Array, InMemoryArray
from arrayctl.model.boxes import unravel_index
from arrayctl.model.buffers import Block
from arrayctl.model.dtypes import DType
from arrayctl.ops.cast.conversions import promote_values
from arrayctl.ops.cast.kernel import get_kernel, is_valid_cast
from arrayctl.ops.cast.rules import Rules, format_cast_error
from arrayctl.ops.on_device import DeviceArray

# Far more than the blocks that threads finish out of order. Only a shuffle reaches it.
_MAX_PENDING_RANGES = 1024

_lock = threading.Lock()


def cast_array(
    source: Array, target: DType, rules: Rules, device: Device, label: str, hint: str = ""
) -> Array:
    return source if source.dtype == target else CastArray(source, target, rules, device, label, hint)


class CastArray(DeviceArray):
    """`source` as `target`. In any read order, a CastError names the first invalid value of the array.

    Its message starts with `label` and ends with `hint`. Underflow is only counted here: `counters` has the
    totals of elements, non-zero values and underflows over all reads, if the kernel checks for underflow.
    """

    def __init__(
        self, source: Array, target: DType, rules: Rules, device: Device, label: str, hint: str = ""
    ) -> None:
        max_itemsize = max(source.dtype.itemsize, target.itemsize, 4)
        # No GPU has long doubles.
        super().__init__(source, target, device if source.dtype.is_torch_compatible else CPU, max_itemsize)
        self.own_working_bytes = min(self.nbytes, 4 * LIMITS.block_bytes)
        self.kernel = get_kernel(source.dtype, target, rules)
        self.label = label
        self.counters = [0, 0, 0]
        self._hint = hint
        # All elements before `_valid_stop` are valid, and so are those in the pending ranges.
        self._valid_stop = 0
        self._pending_stops: dict[int, int] = {}

    @property
    def underflow_count(self) -> int:
        return self.counters[2]

    def read_into(self, start: int, out: Block | Buffer) -> None:
        step = self.elements_per_read
        for offset in range(0, len(out), step):
            block = out[offset : offset + step]
            result = self.device.cast(self.kernel, self.source, start + offset, block)
            if result.invalid_index is not None:
                self._validate_prefix(start + offset)
                raise self._create_error(start + offset + result.invalid_index, result.invalid_element)
            self._record_block(start + offset, len(block), result)

    def _record_block(self, start: int, element_count: int, result: CastResult) -> None:
        with _lock:
            if self.kernel.checks_underflow:
                self.counters[0] += element_count
                self.counters[1] += result.nonzero_count
                self.counters[2] += result.underflow_count
            if start <= self._valid_stop:
                self._valid_stop = max(self._valid_stop, start + element_count)
            elif len(self._pending_stops) < _MAX_PENDING_RANGES:
                self._pending_stops[start] = start + element_count
            while self._valid_stop in self._pending_stops:
                self._valid_stop = self._pending_stops.pop(self._valid_stop)

    def _validate_prefix(self, stop: int) -> None:
        """Raise for the first invalid element before `stop`. A sequential source is read in order anyway."""
        while self.access.mode is not Access.SEQUENTIAL and (start := self._valid_stop) < stop:
            self.read(start, min(start + self.elements_per_read, stop))

    @property
    def batch_key(self) -> Hashable:  # type: ignore[override]
        return self.kernel, id(self.device)

    def read_batch(self, arrays: Sequence[Any]) -> list[Block]:
        """Cast all `arrays` in one call, whose fixed cost is that of thousands of elements."""
        if len(arrays) == 1 or sum(array.source.nbytes for array in arrays) > 4 * LIMITS.block_bytes:
            return super().read_batch(arrays)
        sources = [array.source.read(0, array.size) for array in arrays]
        combined = self._cast_values(np.concatenate(sources))
        with suppress(CastError):
            values = combined.read(0, combined.size)
            if not combined.underflow_count:
                return [values[start:stop] for start, stop in pairwise([0, *accumulate(map(len, sources))])]
        # Errors and underflow counts belong to single arrays.
        return [array._read_again(source) for array, source in zip(arrays, sources, strict=True)]

    def _read_again(self, source_values: Block) -> Block:
        """Return all elements. A sequential source cannot be read again, so `source_values` replaces it."""
        array = self
        if self.access.mode is Access.SEQUENTIAL:
            array = self._cast_values(source_values.reshape(self.shape))
            array.counters = self.counters
        return array.read(0, self.size)

    def _cast_values(self, values: Block) -> CastArray:
        source = InMemoryArray(self.source.dtype, values)
        return CastArray(source, self.dtype, self.kernel.rules, self.device, self.label, self._hint)

    def _create_error(self, position: int, element: Any) -> CastError:
        source, target, rules = self.source.dtype, self.dtype, self.kernel.rules
        overflows = not is_valid_cast(element, source, target, Rules(rules.round, nan=0))
        value = promote_values(element, source)[0]
        label, array, position = self.source.locate_element(position) or (self.label, self, position)
        index = unravel_index(position, array.shape)
        location = f" at index {index[0] if len(index) == 1 else index}" if index else ""
        reason = format_cast_error(value, overflows, source, target, rules)
        # The shortest representation of a large float32 omits the digits that put it out of range.
        shown = value.item() if source.kind == "float" and 1 << 19 <= abs(value) < 1 << 65 else value
        return CastError(f"{label}: {shown!s}{location} {reason}{self._hint}", index, value.item())

"""Floats in which NaN replaces the stored values that mark missing elements."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from arrayctl.model import dtypes
from arrayctl.model.arrays import Array
from arrayctl.model.buffers import Block
from arrayctl.model.dtypes import DType
from arrayctl.model.views import ElementwiseArray, slice_rows


class MaskedArray(ElementwiseArray):
    """`source * scale + offset` in the float `dtype`, with NaN where `source` is one of `fill_values`."""

    def __init__(
        self, source: Array, dtype: DType, fill_values: Sequence[Any], scale: Any = None, offset: Any = None
    ) -> None:
        super().__init__(source, dtype)
        self._fill_values, self._scale, self._offset = fill_values, scale, offset

    def only_masks(self, fill_value: Any) -> bool:
        """Return whether this array equals `source` wherever that is not `fill_value`."""
        is_packed = self._scale is not None or self._offset is not None
        return not is_packed and self.dtype == self.source.dtype and list(self._fill_values) == [fill_value]

    def create_row_slice(self, start: int, stop: int) -> Array:
        rows = slice_rows(self.source, start, stop)
        return MaskedArray(rows, self.dtype, self._fill_values, self._scale, self._offset)

    def locate_element(self, position: int) -> tuple[str, Array, int] | None:
        return self.source.locate_element(position)

    def read_into(self, start: int, out: Block) -> None:
        with self.source.borrow_block(start, start + len(out)) as stored, np.errstate(all="ignore"):
            np.copyto(out, stored, casting="unsafe")
            if self._scale is not None:
                out *= self._scale
            if self._offset is not None:
                out += self._offset
            for fill_value in self._fill_values:
                out[(stored == fill_value).nonzero()] = np.nan


def mask_integers(array: Array, fill_values: Sequence[Any]) -> Array:
    """Return the integers of `array` as the narrowest floats that represent them, with NaN for fills."""
    float_type = {1: np.float32, 2: np.float32, 4: np.float64}.get(array.dtype.itemsize, np.longdouble)
    return MaskedArray(array, dtypes.from_numpy(np.dtype(float_type)), fill_values)

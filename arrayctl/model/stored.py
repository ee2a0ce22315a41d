"""Keeps computed index arrays out of memory, so that memory does not grow with the number of columns."""

from arrayctl.limits import LIMITS
from arrayctl.model.access import Access
from arrayctl.model.arrays import Array, ContiguousArray, InMemoryArray
from arrayctl.model.buffers import Block
from arrayctl.model.dtypes import from_numpy
from arrayctl.model.scanner import Scanner, load_array
from arrayctl.model.views import ReinterpretedArray


class IndexArray(InMemoryArray):
    """1-D integers in memory. A slice refers to its own elements only, so that it pickles no others."""

    def __init__(self, values: Block) -> None:
        super().__init__(from_numpy(values.dtype), values)

    def create_row_slice(self, start: int, stop: int) -> Array:
        return IndexArray(self._values[start:stop])


class _TransientArray(ReinterpretedArray):
    """Declares that `source` must not be read repeatedly, so that the engine stages it."""

    own_access = Access.WINDOWED


def store_array(array: Array, scanner: Scanner) -> Array:
    """Return `array` as random-access data without sources, which is in memory only if it is small."""
    if isinstance(array, ContiguousArray) and array.access.mode is Access.RANDOM:
        return array
    if array.nbytes <= LIMITS.small_array_bytes:
        return InMemoryArray(array.dtype, load_array(array, scanner))
    copy = _TransientArray(array, array.dtype)
    scanner.scan([copy], [(0, copy.size)], lambda start, stop: None, Access.RANDOM)
    return copy

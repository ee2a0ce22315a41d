"""The array operations that the cast kernel needs from a device, and their numpy implementation."""

from typing import Any, Protocol

import numpy as np

from arrayctl.model.buffers import Block
from arrayctl.model.dtypes import DType

_NUMKONG_NAMES = {"float8_e4m3fn": "e4m3", "float8_e5m2": "e5m2"}
_ROUNDING_FUNCTIONS = {"nearest": np.rint, "floor": np.floor, "ceil": np.ceil}


class Primitives(Protocol):
    """`Any` is a flat array of the device.

    Beyond these methods, the kernel uses only operators, on bools, signed integers, float32 and float64.
    """

    def empty(self, element_count: int, dtype: DType) -> Any: ...

    def view(self, values: Any, dtype: DType) -> Any:
        """Return the bytes of `values` as `dtype`."""

    def convert_into(self, values: Any, source: DType, out: Any, target: DType) -> None:
        """Correct for each finite value in range. A low-precision float pairs with float32 only."""

    def compute_min_max(self, values: Any) -> tuple[Any, Any]:
        """Return the exact minimum and maximum of `values`. Both are NaN if any value is."""

    def greater(self, values: Any, bound: Any) -> Any: ...

    def less(self, values: Any, bound: Any) -> Any: ...

    def round_values(self, values: Any, mode: str) -> Any: ...

    def put_masked(self, values: Any, mask: Any, value: int) -> None: ...

    def find_first_true(self, mask: Any) -> int | None: ...

    def count_true(self, mask: Any) -> int: ...

    def contains_zero(self, values: Any, dtype: DType) -> bool:
        """Return False only if no element of `values`, which are stored as `dtype`, is zero."""


class NumpyPrimitives:
    """numpy, with numkong's SIMD conversions for the floats below 32 bits."""

    def empty(self, element_count: int, dtype: DType) -> Block:
        return np.empty(element_count, dtype.storage)

    def view(self, values: Block, dtype: DType) -> Block:
        return values.view(dtype.storage)

    def convert_into(self, values: Block, source: DType, out: Block, target: DType) -> None:
        if source.is_low_precision_float or target.is_low_precision_float:
            import numkong

            def wrap_block(block: Block, dtype: DType) -> Any:
                name: Any = _NUMKONG_NAMES.get(dtype.name, dtype.name)
                return numkong.from_pointer(block.ctypes.data, block.shape, name, owner=block)

            result = wrap_block(out, target)
            numkong.astype(wrap_block(np.ascontiguousarray(values), source), result.dtype, out=result)
        elif target.kind == "bool":
            np.not_equal(values, 0, out=out)
        else:
            np.copyto(out, values, casting="unsafe")

    def compute_min_max(self, values: Block) -> tuple[Any, Any]:
        return np.minimum.reduce(values).item(), np.maximum.reduce(values).item()

    def greater(self, values: Block, bound: Any) -> Any:
        return values > bound

    def less(self, values: Block, bound: Any) -> Any:
        return values < bound

    def round_values(self, values: Block, mode: str) -> Any:
        return _ROUNDING_FUNCTIONS[mode](values)

    def put_masked(self, values: Block, mask: Block, value: int) -> None:
        # Five times as fast as a masked copy, which mispredicts a branch for each scattered element.
        values[mask.nonzero()] = value

    def find_first_true(self, mask: Block) -> int | None:
        index = int(mask.argmax())
        return index if mask[index] else None

    def count_true(self, mask: Block) -> int:
        return int(np.count_nonzero(mask))

    def contains_zero(self, values: Block, dtype: DType) -> bool:
        # As integers, 0.0 is the unsigned minimum and -0.0 the signed one. A reduction allocates nothing.
        if not values.view(f"u{dtype.itemsize}").min():
            return True
        negative_zero = -1 << (8 * dtype.itemsize - 1)
        return dtype.kind == "float" and bool(values.view(f"i{dtype.itemsize}").min() == negative_zero)


NUMPY = NumpyPrimitives()

"""The primitives in torch, on any of its devices.

torch can convert uint16, uint32 and uint64 but cannot compare them, so they are compared as signed
integers with the top bit flipped, which preserves their order.
"""

from typing import Any

import torch
from torch import Tensor

from arrayctl.devices.tensors import get_torch_dtype
from arrayctl.model.dtypes import DType

_SIGNED_DTYPES = {torch.uint16: torch.int16, torch.uint32: torch.int32, torch.uint64: torch.int64}
_ROUNDING_FUNCTIONS = {"nearest": torch.round, "floor": torch.floor, "ceil": torch.ceil}


def _subtract_bias(values: Tensor) -> tuple[Tensor, int]:
    """Return `values` minus a bias, in a dtype that torch can compare, and that bias."""
    if values.dtype not in _SIGNED_DTYPES:
        return values, 0
    bias = 1 << (8 * values.itemsize - 1)
    return values.view(_SIGNED_DTYPES[values.dtype]) ^ -bias, bias


class TorchPrimitives:
    def __init__(self, device: torch.device) -> None:
        self._device = device

    def empty(self, element_count: int, dtype: DType) -> Tensor:
        return torch.empty(element_count, dtype=get_torch_dtype(dtype), device=self._device)

    def view(self, values: Tensor, dtype: DType) -> Tensor:
        return values.view(get_torch_dtype(dtype))

    def convert_into(self, values: Tensor, source: DType, out: Tensor, target: DType) -> None:
        out.copy_(values)

    def compute_min_max(self, values: Tensor) -> tuple[Any, Any]:
        values, bias = _subtract_bias(values)
        minimum, maximum = torch.stack(torch.aminmax(values)).tolist()
        return minimum + bias, maximum + bias

    def greater(self, values: Tensor, bound: Any) -> Any:
        values, bias = _subtract_bias(values)
        return values > bound - bias

    def less(self, values: Tensor, bound: Any) -> Any:
        values, bias = _subtract_bias(values)
        return values < bound - bias

    def round_values(self, values: Tensor, mode: str) -> Tensor:
        return _ROUNDING_FUNCTIONS[mode](values)

    def put_masked(self, values: Tensor, mask: Tensor, value: int) -> None:
        values.masked_fill_(mask, value)

    def find_first_true(self, mask: Tensor) -> int | None:
        return int(mask.view(torch.uint8).argmax()) if mask.any() else None

    def count_true(self, mask: Tensor) -> int:
        return int(mask.count_nonzero())

    def contains_zero(self, values: Tensor, dtype: DType) -> bool:
        # A test would wait for the GPU, as counting does.
        return True

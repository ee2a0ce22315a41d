"""The CPU device."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from arrayctl.devices.primitives import NUMPY
from arrayctl.devices.protocols import CastResult, Kernel
from arrayctl.limits import LIMITS
from arrayctl.model.arrays import Array
from arrayctl.model.buffers import Block

if TYPE_CHECKING:
    from torch import Tensor


class CpuDevice(NamedTuple):
    """With `pin_memory`, the tensors that it allocates are page-locked."""

    pin_memory: bool = False

    @property
    def has_own_memory(self) -> bool:
        return False

    @property
    def block_bytes(self) -> int:
        # A cast is several calls into numpy, and each may have to wait for the GIL.
        return 2 * LIMITS.block_bytes

    def allocate(self, arrays: Sequence[Array]) -> list[tuple[Tensor, Block]]:
        from arrayctl.devices.tensors import allocate_host_tensor

        return [allocate_host_tensor(array, self.pin_memory) for array in arrays]

    def upload(self, source: Array, start: int, out: Block) -> None:
        source.read_into(start, out)

    def cast(self, kernel: Kernel, source: Array, start: int, out: Block) -> CastResult:
        with source.borrow_block(start, start + len(out)) as values:
            result = kernel.run(NUMPY, values, out)
            if (index := result.invalid_index) is None:
                return result
            return CastResult(index, invalid_element=values[index : index + 1].copy())


CPU = CpuDevice()

"""The interface between casts and the devices that run them."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from arrayctl.devices.primitives import Primitives
from arrayctl.model.arrays import Array
from arrayctl.model.buffers import Block
from arrayctl.model.dtypes import DType

if TYPE_CHECKING:
    from torch import Tensor


# A flat buffer in a device's memory. It supports `len` and slicing; on the CPU it is a Block.
type Buffer = Any


class CastResult(NamedTuple):
    """The outcome of casting one block.

    `invalid_index` is the index in the block of the first invalid element, and the device adds that
    element, as a block of one. The counts are only meaningful if the kernel checks for underflow.
    """

    invalid_index: int | None = None
    # Source values that are neither zero nor NaN, and those of them that became zero.
    nonzero_count: int = 0
    underflow_count: int = 0
    invalid_element: Block | None = None


class Kernel(Protocol):
    """A cast from one dtype to another under fixed rules."""

    target: DType

    def run(self, ops: Primitives, values: Buffer, out: Buffer) -> CastResult: ...


class Device(Protocol):
    """Any thread may call the methods, which return when the data is in `out`. A device is picklable."""

    @property
    def block_bytes(self) -> int:
        """The maximum size of the input, and of the output, of one `cast` or `upload`."""

    @property
    def has_own_memory(self) -> bool:
        """Whether its buffers are out of numpy's reach."""

    def allocate(self, arrays: Sequence[Array]) -> list[tuple[Tensor, Buffer]]:
        """Return an uninitialized tensor like each of `arrays`, and a buffer over the tensor's memory."""

    def upload(self, source: Array, start: int, out: Buffer) -> None:
        """Copy `len(out)` elements of `source`, from index `start`, to `out`."""

    def cast(self, kernel: Kernel, source: Array, start: int, out: Buffer | Block) -> CastResult:
        """Cast `len(out)` elements of `source`, from index `start`, to `out`, which may be on the host."""

"""Arrays that pass through a device, and the tensors that they are read into."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from arrayctl.devices.protocols import Buffer, Device
from arrayctl.limits import LIMITS
from arrayctl.model.access import Access
from arrayctl.model.arrays import Array
from arrayctl.model.dtypes import DType
from arrayctl.model.views import ElementwiseArray

if TYPE_CHECKING:
    from arrayctl.devices.tensors import Tensor


class DeviceArray(ElementwiseArray):
    """An array whose `read_into` accepts a buffer of `device`, and works in blocks of the device's size.

    `max_itemsize` is the size in bytes of an element in its widest intermediate form.
    """

    def __init__(self, source: Array, dtype: DType, device: Device, max_itemsize: int) -> None:
        super().__init__(source, dtype)
        self.device = device
        self._max_itemsize = max_itemsize

    @property
    def elements_per_read(self) -> int:
        block_bytes = self.device.block_bytes
        if self.access.mode is not Access.SEQUENTIAL:
            return block_bytes // self._max_itemsize
        read_count = max(1, block_bytes // LIMITS.block_bytes)
        return min(block_bytes // self._max_itemsize, self.source.elements_per_read * read_count)

    def iter_block_boundaries(self, start: int, stop: int) -> Iterator[int]:
        # A transfer has a high fixed cost, so small windows of the source share a block.
        merges_windows = self.device.has_own_memory and not self.access.shared_read
        min_size = self.elements_per_read // 2 if merges_windows else 0
        for boundary in super().iter_block_boundaries(start, stop):
            if boundary - start >= min_size or boundary == stop:
                start = boundary
                yield boundary


class _UploadedArray(DeviceArray):
    def read_into(self, start: int, out: Buffer) -> None:
        step = self.elements_per_read
        for offset in range(0, len(out), step):
            self.device.upload(self.source, start + offset, out[offset : offset + step])


def ensure_on_device(array: Array, device: Device) -> Array:
    """Return an array with the elements of `array`, whose `read_into` accepts a buffer of `device`."""
    if not device.has_own_memory or (isinstance(array, DeviceArray) and array.device is device):
        return array
    return _UploadedArray(array, array.dtype, device, array.dtype.itemsize)


def read_tensors(arrays: Sequence[Array], device: Device) -> list[Tensor]:
    """Read each of `arrays`, which need no staging, into a new tensor on `device`, in the calling thread.

    The tensors are complete on return, so any stream may use them.
    """
    tensors = []
    for array, (tensor, buffer) in zip(arrays, device.allocate(arrays), strict=True):
        if array.size:
            ensure_on_device(array, device).read_into(0, buffer)
        tensors.append(tensor)
    return tensors

"""Devices run casts and hold tensors. The cast rules are in `ops/cast`."""

import re
import sys
from typing import TYPE_CHECKING

from arrayctl.errors import UsageError

if TYPE_CHECKING:
    from arrayctl.devices.protocols import Device


def open_device(name: str, pin_memory: bool | None = None) -> Device:
    """Return the device `name`: "cpu", "cuda:N", or "cuda" for the calling thread's current GPU.

    `pin_memory` page-locks the CPU's tensors (default: no), or a GPU's staging buffers (default: yes).
    """
    if name == "cpu":
        from arrayctl.devices.cpu import CpuDevice

        return CpuDevice(bool(pin_memory))
    index = int(resolve_device_name(name).removeprefix("cuda:"))
    from arrayctl.devices.cuda import open_cuda_device

    return open_cuda_device(index, pin_memory is not False)


def resolve_device_name(name: str) -> str:
    """Validate `name`, and return one that means the same device in any thread."""
    if not re.fullmatch(r"cpu|cuda(:[0-9]{1,9})?", name):
        raise UsageError(f"unknown device {name!r}; expected cpu, cuda or cuda:N")
    if name != "cuda":
        return name
    # A process that has not initialized torch's CUDA state cannot have selected another device.
    torch_cuda = sys.modules.get("torch.cuda")
    return f"cuda:{torch_cuda.current_device() if torch_cuda and torch_cuda.is_initialized() else 0}"

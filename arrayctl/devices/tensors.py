"""Allocates torch tensors for the devices to fill. Only calls that return tensors import this module."""

import numpy as np
import torch
from torch import Tensor as Tensor

from arrayctl.errors import ArrayctlError
from arrayctl.limits import LIMITS
from arrayctl.model.arrays import Array
from arrayctl.model.buffers import Block
from arrayctl.model.dtypes import DType


def get_torch_dtype(dtype: DType) -> torch.dtype:
    torch_dtype: torch.dtype = getattr(torch, dtype.name)
    return torch_dtype


def allocate_host_tensor(array: Array, pin_memory: bool) -> tuple[Tensor, Block]:
    """Return a CPU tensor with the shape and dtype of `array`, and a flat numpy view of its memory."""
    dtype, storage = get_torch_dtype(array.dtype), array.dtype.storage
    if pin_memory and not torch.cuda.is_available():
        raise ArrayctlError("pin_memory=True needs CUDA, but torch finds no GPU; omit pin_memory")
    if pin_memory or array.nbytes < LIMITS.window_bytes:
        tensor = torch.empty(array.shape, dtype=dtype, device="cpu", pin_memory=pin_memory)
        if not array.size:
            return tensor, np.empty(0, storage)
        return tensor, tensor.view(-1).view(torch.uint8).numpy().view(storage)
    # numpy requests huge pages, which are filled several times as fast as torch's small pages.
    memory = np.empty(array.nbytes, np.uint8)
    return torch.from_numpy(memory).view(dtype).view(array.shape), memory.view(storage)

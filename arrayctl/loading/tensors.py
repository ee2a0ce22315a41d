"""Tensors that share the memory of numpy arrays."""

import numpy as np
import torch

from arrayctl.devices.tensors import get_torch_dtype
from arrayctl.model.buffers import Block
from arrayctl.model.dtypes import DType


def wrap_block(values: Block, dtype: DType) -> torch.Tensor:
    """Return a tensor over `values`, which are contiguous and have the storage type of `dtype`."""
    if not values.size:
        return torch.empty(values.shape, dtype=get_torch_dtype(dtype), device="cpu")
    return torch.from_numpy(values.reshape(-1).view(np.uint8)).view(get_torch_dtype(dtype)).view(values.shape)

"""Unchecked conversions of numpy blocks, for the operations that compute on values."""

from typing import Any

from arrayctl.devices.primitives import NUMPY
from arrayctl.model.buffers import Block
from arrayctl.model.dtypes import DType
from arrayctl.ops.cast.kernel import promote_on_device


def promote_values(values: Block, dtype: DType) -> Block:
    """Return `values`, which are stored as `dtype`, in `get_compute_dtype(dtype)`."""
    promoted: Block = promote_on_device(NUMPY, values, dtype)
    return promoted


def compute_min_max(values: Block) -> tuple[Any, Any]:
    """Return the exact minimum and maximum of `values`. Both are NaN if any value is."""
    return NUMPY.compute_min_max(values)

"""Seeded data for the inputs of several families. Each input is written by a fork, so `rng` starts anew."""

import math

import numpy as np
import torch

from tests.bench.harness import scale_count

# One GiB at BENCH_SCALE=1.
INPUT_BYTES = scale_count(1 << 30)
_BLOCK_SIZE = 1 << 22
rng = np.random.default_rng(0)


def create_normal(*shape, dtype=np.float32):
    values = rng.standard_normal(shape, dtype)
    values *= 50
    return values


def create_quantized(*shape):
    """Return float32 in steps of 1/16, like sensor data, which compresses to under half its size."""
    return np.round(create_normal(*shape) * 16) / 16


def create_lengths(total, mean):
    """Return uniformly distributed lengths that average `mean` and sum to `total`."""
    lengths = rng.integers(0, 2 * mean + 1, int(total / mean * 1.01) + 1000)
    ends = np.minimum(lengths.cumsum(), total)
    return np.diff(ends[: ends.searchsorted(total) + 1], prepend=0)


def create_ragged_rows(row_count, mean_length):
    """Return an object array of 1-D float32 arrays."""
    rows = np.empty(row_count, object)
    rows[:] = [create_normal(length) for length in rng.integers(1, 2 * mean_length, row_count)]
    return rows


def create_weights():
    return {f"layers.{index}.weight": create_normal(scale_count(2048), 2048) for index in range(64)}


def create_tiny_arrays():
    return {f"a{index}": row for index, row in enumerate(create_normal(scale_count(100_000), 16))}


def convert_to_tensors(arrays):
    return {name: torch.from_numpy(values) for name, values in arrays.items()}


def write_normal_npy(path, *shape, dtype="<f4", fortran_order=False):
    """Write `create_normal` values to a .npy file in blocks, so that the file may exceed memory."""
    size, native_dtype = math.prod(shape), np.dtype(dtype).newbyteorder("=").type
    with open(path, "wb") as file:
        header = {"descr": dtype, "fortran_order": fortran_order, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)
        for start in range(0, size, _BLOCK_SIZE):
            file.write(create_normal(min(_BLOCK_SIZE, size - start), dtype=native_dtype).astype(dtype))

"""Running the CLI, creating inputs, and comparing outputs with those of each format's own library."""

import itertools
import os
import subprocess
import sys
import time
from pathlib import Path

import h5py
import ml_dtypes
import numpy as np
import pytest
import safetensors.torch
import torch

import arrayctl

CLI_COMMAND = [sys.executable, "-m", "arrayctl"]
ROOT = Path(__file__).parents[1]
NUMPY_DTYPES = ["bool", "float16", "float32", "float64", "complex64", "complex128"]
NUMPY_DTYPES += [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
DTYPES = [*NUMPY_DTYPES, "bfloat16", "float8_e4m3fn", "float8_e5m2"]

_filename_counter = itertools.count()


def create_unique_filename(suffix=""):
    """Return an unused filename. All examples of a property test share one directory."""
    return f"file{next(_filename_counter)}{suffix}"


def run_cli(command, exit_code=0, **popen_options):
    """Run `command`, a list or a space-separated string of arguments, and assert its `exit_code`."""
    arguments = command.split() if isinstance(command, str) else command
    popen_options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "timeout": 120} | popen_options
    result = subprocess.run([*CLI_COMMAND, *arguments], check=False, **popen_options)
    result.stderr = result.stderr.decode()
    assert result.returncode == exit_code, (result.returncode, result.stderr)
    assert "Traceback" not in result.stderr, result.stderr
    return result


def wait_until(condition):
    """Poll `condition` until it returns a true value. Fail after 60 seconds."""
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


def get_numpy_dtype(name):
    return np.dtype(getattr(ml_dtypes, name, name))


def as_numpy(tensor):
    dtype = get_numpy_dtype(str(tensor.dtype).removeprefix("torch."))
    if not tensor.numel():
        return np.empty(tensor.shape, dtype)
    flat = (
        tensor.detach()
        .cpu()
        .resolve_conj()
        .resolve_neg()
        .reshape(-1)
        .clone(memory_format=torch.contiguous_format)
    )
    return flat.as_strided(flat.shape, (1,)).view(torch.uint8).numpy().view(dtype).reshape(tensor.shape)


def as_tensor(values):
    dtype = getattr(torch, values.dtype.name)
    if not values.size:
        return torch.empty(values.shape, dtype=dtype)
    return torch.from_numpy(values.reshape(-1).view(np.uint8).copy()).view(dtype).reshape(values.shape)


def create_random_array(dtype, shape, seed=0):
    """Return an array of random bit patterns, including NaNs."""
    dtype, rng = get_numpy_dtype(dtype) if isinstance(dtype, str) else dtype, np.random.default_rng(seed)
    byte_count = int(np.prod(shape)) * dtype.itemsize
    return rng.integers(0, 2 if dtype.kind == "b" else 256, byte_count, np.uint8).view(dtype).reshape(shape)


def create_sparse_npy(path, dtype, shape, fortran=False):
    """Write an array of zeros to `path` as a sparse file, which allocates no data blocks."""
    with open(path, "wb") as file:
        header = {
            "descr": np.lib.format.dtype_to_descr(np.dtype(dtype)),
            "fortran_order": fortran,
            "shape": shape,
        }
        np.lib.format.write_array_header_2_0(file, header)
    os.truncate(path, os.path.getsize(path) + int(np.prod(shape)) * np.dtype(dtype).itemsize)


def assert_bitwise_equal(actual, expected):
    """Assert that `actual` has the nesting, dtypes, shapes and bits of `expected`."""
    if isinstance(expected, torch.Tensor):
        expected = as_numpy(expected)
    if isinstance(expected, np.ndarray | np.generic):
        actual = as_numpy(actual) if isinstance(actual, torch.Tensor) else actual
        expected = np.asarray(expected)
        if not expected.dtype.isnative:
            expected = expected.byteswap().view(expected.dtype.newbyteorder())
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        if actual.tobytes() != expected.tobytes():
            np.testing.assert_array_equal(actual, expected)
            pytest.fail("the values are equal, but their bit patterns differ")
    elif isinstance(expected, dict):
        assert set(actual) == set(expected)
        for name in expected:
            assert_bitwise_equal(actual[name], expected[name])
    elif isinstance(expected, list | tuple):
        assert type(actual) is type(expected) and len(actual) == len(expected)
        for pair in zip(actual, expected, strict=True):
            assert_bitwise_equal(*pair)
    else:
        assert type(actual) is type(expected) and actual == expected


def load_with_torch(path):
    """Return `torch.load(path)`, after asserting that it equals the result with `mmap=True`."""
    loaded = torch.load(path)
    assert_bitwise_equal(torch.load(path, mmap=True), loaded)
    return loaded


def _load_hdf5(path):
    arrays = {}
    with h5py.File(path) as file:
        file.visititems(lambda name, x: arrays.update({name: x[()]}) if isinstance(x, h5py.Dataset) else None)
    return arrays


def _load_npz(path):
    with np.load(path) as file:
        return dict(file)


def load_with_library(path):
    """Load `path` with the library of the format that its suffix names."""
    loaders = {".pt": load_with_torch, ".npy": np.load, ".npz": _load_npz, ".h5": _load_hdf5}
    return loaders.get(Path(path).suffix, safetensors.torch.load_file)(path)


def convert_and_load(source, **options):
    """Convert `source` to .pt. Return the result of `torch.load`, and the notes joined by newlines."""
    output = create_unique_filename(".pt")
    report = arrayctl.convert(source, output=output, **{"threads": 3} | options)
    return load_with_torch(output), "\n".join(report["notes"])


def get_output_paths(report):
    return [output["path"] for output in report["outputs"]]


def snapshot_directory():
    """Return the contents of each path under the working directory; False for a directory."""
    return {str(path): path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def assert_raises_without_side_effects(function, *arguments, match, error=arrayctl.ArrayctlError, **options):
    """Assert that `function` raises `error` and changes no file, and return the exception.

    `match` is a non-empty string, or a list of them, that the message must contain.
    """
    fragments = [match] if isinstance(match, str) else match
    assert fragments and all(fragments), "an empty `match` accepts any message"
    before = snapshot_directory()
    with pytest.raises(error) as exception_info:
        function(*arguments, **options)
    for fragment in fragments:
        assert fragment in str(exception_info.value)
    assert snapshot_directory() == before
    return exception_info.value


def record_read_sizes(monkeypatch, label):
    """Return a list that receives the size in bytes of each later read of the input file `label`."""
    from arrayctl.storage.files import FileSource

    read_sizes, original_read_into = [], FileSource.read_into

    def read_into(file, offset, buffer):
        if file.label == label:
            read_sizes.append(len(buffer))
        return original_read_into(file, offset, buffer)

    monkeypatch.setattr(FileSource, "read_into", read_into)
    return read_sizes

"""Compares outputs, each read by its format's own library."""

import h5py
import numpy as np
import safetensors.torch
import torch

LOADERS_BY_SUFFIX = {
    ".pt": lambda path: torch.load(path, mmap=True),
    ".npy": lambda path: torch.from_numpy(np.load(path)),
    ".npz": lambda path: {name: torch.from_numpy(values) for name, values in np.load(path).items()},
    ".h5": lambda path: {name: torch.from_numpy(values[:]) for name, values in h5py.File(path).items()},
    ".safetensors": safetensors.torch.load_file,
}


def assert_bitwise_equal(actual, expected):
    """Compare tensors, other values, or nested dicts of them."""
    if isinstance(expected, dict):
        assert actual.keys() == expected.keys()
        for name in expected:
            assert_bitwise_equal(actual[name], expected[name])
    elif not isinstance(expected, torch.Tensor):
        assert actual == expected
    else:
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape) and actual.is_contiguous()
        assert torch.equal(actual.view(-1).view(torch.uint8), expected.reshape(-1).view(torch.uint8))


def assert_directories_equal(actual_directory, expected_directory):
    """Compare file names and arrays. Only `actual_directory` may have an index.json."""
    actual_names = {path.name for path in actual_directory.iterdir()} - {"index.json"}
    assert actual_names == {path.name for path in expected_directory.iterdir()}
    for path in expected_directory.iterdir():
        load = LOADERS_BY_SUFFIX[path.suffix]
        assert_bitwise_equal(load(actual_directory / path.name), load(path))

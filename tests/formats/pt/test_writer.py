""".pt output that needs ZIP64, with `torch.load` as the oracle."""

import os
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch

import arrayctl
from tests.support import create_sparse_npy

MMAP_MODES = [True, pytest.param(False, marks=pytest.mark.exhaustive)]


@pytest.mark.parametrize("use_mmap", MMAP_MODES)
def test_tensor_above_4_gib_followed_by_small_tensor(use_mmap):
    size = (1 << 32) + 100
    create_sparse_npy("in.npy", "u1", (size,))
    with open("in.npy", "r+b") as file:
        file.seek(-1, os.SEEK_END)
        file.write(b"\7")
        np.save(file, np.arange(3))
    try:
        arrayctl.convert("in.npy", output="out.pt")
        large, small = torch.load("out.pt", mmap=use_mmap).values()
        assert large.shape == (size,) and large[-2:].tolist() == [0, 7] and small.tolist() == [0, 1, 2]
        del large, small
        with zipfile.ZipFile("out.pt") as archive:
            assert archive.testzip() is None
        assert arrayctl.load("out.pt:arr_1").tolist() == [0, 1, 2]
    finally:
        for path in Path().iterdir():
            path.unlink()


@pytest.mark.parametrize("use_mmap", MMAP_MODES)
def test_more_than_65535_tensors(use_mmap):
    with open("in.npy", "wb") as file:
        for index in range(66_000):
            np.save(file, np.int32(index))
    arrayctl.convert("in.npy", output="out.pt")
    assert [int(tensor) for tensor in torch.load("out.pt", mmap=use_mmap).values()] == list(range(66_000))

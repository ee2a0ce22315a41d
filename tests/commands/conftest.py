"""Input files for the command tests."""

import os
from pathlib import Path

import numpy as np
import pytest


@pytest.fixture
def npz_container():
    """Create data.npz, with the keys train/x, train/y and test/x."""
    np.savez("data.npz", **{"train/x": np.ones(2), "train/y": np.arange(2), "test/x": np.zeros(2)})


@pytest.fixture
def input_directory():
    """Create the directory `in`, with four arrays, a text file and a hidden file."""
    os.makedirs("in/sub")
    for index in (10, 2, 1):
        np.save(f"in/{index}.npy", np.full((index, 2), index, np.float32))
    with open("in/sub/no-suffix", "wb") as file:
        np.save(file, np.zeros((0, 2), np.float32))
    Path("in/readme.txt").write_text("hello")
    Path("in/.hidden.npy").write_text("x")

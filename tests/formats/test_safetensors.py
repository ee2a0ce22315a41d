"""safetensors behavior that the format contract does not cover."""

import json
from pathlib import Path

import pytest
import safetensors.torch
import scipy.sparse
import torch

import arrayctl


def test_metadata_is_preserved():
    safetensors.torch.save_file({"x": torch.ones(2)}, "in.safetensors", {"format": "pt"})
    arrayctl.cast("in.safetensors", "half", output="out.safetensors")
    with safetensors.safe_open("out.safetensors", "pt") as file:
        assert file.metadata() == {"format": "pt"}


def write_safetensors(path, code, shape, data):
    header = json.dumps({"x": {"dtype": code, "shape": shape, "data_offsets": [0, len(data)]}}).encode()
    Path(path).write_bytes(len(header).to_bytes(8, "little") + header + data)


@pytest.mark.parametrize("name", ["float4_e2m1fn_x2", "float8_e4m3fnuz", "float8_e5m2fnuz", "float8_e8m0fnu"])
def test_copy_only_dtype_matches_torch(name):
    data = torch.arange(256, dtype=torch.uint8).reshape(8, 32)
    safetensors.torch.save_file({"x": data.view(getattr(torch, name))}, "in.safetensors")
    arrayctl.convert("in.safetensors", output="out.pt")
    actual = torch.load("out.pt")["x"]
    assert actual.dtype == getattr(torch, name) and torch.equal(actual.view(torch.uint8), data)
    arrayctl.convert("out.pt", output="out.safetensors")
    assert Path("out.safetensors").read_bytes() == Path("in.safetensors").read_bytes()


@pytest.mark.parametrize(
    ("code", "shape", "size"), [("F4", [2, 3], 3), ("F6_E2M3", [2, 8], 12), ("F6_E3M2", [4, 3], 9)]
)
def test_packed_values_that_torch_lacks(code, shape, size):
    write_safetensors("in.safetensors", code, shape, bytes(range(size)))
    arrayctl.convert("in.safetensors", output="out.safetensors")
    actual, expected = (safetensors.deserialize(Path(f"{n}.safetensors").read_bytes()) for n in ("out", "in"))
    assert actual == expected


def test_float6_needs_safetensors_output():
    write_safetensors("in.safetensors", "F6_E2M3", [4], b"abc")
    for output in ("out.pt", "out.npz"):
        with pytest.raises(arrayctl.ArrayctlError, match=r"write \.safetensors"):
            arrayctl.convert("in.safetensors", output=output)


@pytest.mark.parametrize("matrix_format", ["csr", "csc"])
def test_square_sparse_matrix_keeps_its_format(matrix_format):
    matrix = scipy.sparse.random_array((4, 4), density=0.5, format=matrix_format, rng=0)
    scipy.sparse.save_npz("in.npz", matrix)
    arrayctl.convert("in.npz", output="out.safetensors")
    arrayctl.convert("out.safetensors", output="out.npz")
    assert (scipy.sparse.load_npz("out.npz") != matrix).nnz == 0

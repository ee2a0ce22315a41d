"""`load` and `to_device` on every device."""

from collections import OrderedDict, defaultdict, namedtuple
from pathlib import Path

import h5py
import ml_dtypes
import numpy as np
import pytest
import torch

import arrayctl
from tests.devices.emulator import install_emulator
from tests.support import (
    DTYPES,
    as_tensor,
    assert_bitwise_equal,
    assert_raises_without_side_effects,
    create_random_array,
)


@pytest.fixture(params=["cpu", "cuda-on-cpu", "cuda"])
def device(request, monkeypatch):
    if request.param == "cuda-on-cpu":
        install_emulator(monkeypatch)
        return "cuda"
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("no GPU")
    return request.param


def test_load_matches_torch_load(device, request):
    tensors = {name: as_tensor(create_random_array(name, (50, 70))) for name in DTYPES}
    tree = {
        "all": tensors,
        "rest": [torch.zeros(0, 3), torch.tensor(2), "a"],
        "size": torch.Size([1]),
        "t": torch.int8,
    }
    torch.save(tree, "x.pt")
    actual = arrayctl.load("x.pt", device=device, threads=3)
    assert_bitwise_equal(actual, tree)
    assert actual["all"]["int8"].is_cuda == (request.node.callspec.params["device"] == "cuda")


def test_load_casts_and_rejects_overflow(device):
    values = np.random.default_rng(0).normal(0, 99, (2100, 2100))
    np.save("x.npy", np.asfortranarray(values))
    assert_bitwise_equal(arrayctl.load(Path("x.npy"), "float32", device), values.astype(np.float32))
    error = assert_raises_without_side_effects(
        arrayctl.load, "x.npy", "int8", device, match="outside the range of int8", error=arrayctl.CastError
    )
    assert error.index == tuple(np.argwhere((values >= 128) | (values <= -129))[0])
    assert_bitwise_equal(
        arrayctl.load("x.npy", "int8", device, overflow="clamp"), values.clip(-128, 127).astype(np.int8)
    )


def test_load_without_cast_reads_every_source_type(device):
    values = create_random_array("float32", (1500, 1500))
    records = np.rec.fromarrays([values.ravel(), values.ravel().view("i4")], names="a,b")
    np.savez_compressed("x.npz", x=values[:300], fortran=values[:300].T)
    np.save("records.npy", records)
    with h5py.File("x.h5", "w") as file:
        file.create_dataset("x", data=values, chunks=(70, 300), shuffle=True)
    assert_bitwise_equal(
        arrayctl.load("x.npz", device=device), {"x": values[:300], "fortran": values[:300].T}
    )
    assert_bitwise_equal(arrayctl.load("records.npy", device=device), {"a": records.a, "b": records.b})
    assert_bitwise_equal(arrayctl.load("x.h5:x", device=device), values)


def test_output_is_identical_on_every_device(device):
    with h5py.File("x.h5", "w") as file:
        file.create_dataset(
            "x", data=create_random_array("float64", (300, 100)), chunks=(7, 30), compression="gzip"
        )
    options = {"to": "bfloat16", "overflow": "clamp", "threads": 12}
    for name, device_name in (("expected", "cpu"), ("actual", device)):
        arrayctl.convert("x.h5", output=f"{name}.pt", device=device_name, **options)
        arrayctl.shard("x.h5", 2, shuffle=1, output=name, device=device_name, **options)
    for name in (".pt", "/shard-00001-of-00002.pt"):
        assert Path("expected" + name).read_bytes() == Path("actual" + name).read_bytes()


def test_to_device_preserves_nesting_and_non_array_values(device):
    Pair, opaque_object = namedtuple("Pair", "left right"), object()
    x, ids, strings = np.arange(12.0).reshape(3, 4), np.arange(3), np.array(["a"])
    bfloat16_values = np.ones(2, ml_dtypes.bfloat16)
    container = OrderedDict(
        a=[x.T, (x[::-1].astype(">f4"), None)],
        b=Pair(ids, opaque_object),
        c=defaultdict(list, {1: strings, "1": bfloat16_values}),
        d={},
    )
    actual = arrayctl.to_device(container, device, to="float16")
    assert_bitwise_equal(actual["a"], [x.T.astype(np.float16), (x[::-1].astype(np.float16), None)])
    assert_bitwise_equal(actual["b"].left, ids)
    assert_bitwise_equal(actual["c"]["1"], np.ones(2, np.float16))
    assert type(actual) is OrderedDict and actual["c"].default_factory is list and actual["d"] == {}
    assert (
        actual["b"].right is opaque_object
        and actual["c"][1] is strings
        and container["a"][0].dtype == np.float64
    )
    assert_bitwise_equal(arrayctl.to_device(x, device), x)
    assert_raises_without_side_effects(
        arrayctl.to_device, {"k": [x * 99]}, device, "int8", match=["k/0", "(0, 2)"]
    )


def test_load_warns_about_skipped_items():
    with h5py.File("x.h5", "w") as file:
        file["x"], file["dangling"] = [1], h5py.SoftLink("/nowhere")
    with pytest.warns(UserWarning, match="dangling is skipped"):
        assert list(arrayctl.load("x.h5")) == ["x"]


def test_load_warns_about_decoding_but_not_about_what_was_requested():
    with h5py.File("x.h5", "w") as file:
        file.attrs["Conventions"] = "CF-1.8"
        file["x"], file["y"], file["z"] = np.array([1, 2], "i2"), np.ones(2), np.arange(2)
        file["x"].attrs["scale_factor"] = 0.5
    with pytest.warns(UserWarning, match="x.h5:x"):
        assert arrayctl.load("x.h5")["x"].tolist() == [0.5, 1]
    # The suite turns any other warning into an error.
    assert list(arrayctl.load("x.h5", "float16", exclude="x")) == ["y", "z"]


def test_underflow_is_an_error_for_tensors(device):
    values = np.repeat(np.float32([1, 1e-9]), [2000, 2001])
    np.save("x.npy", values)
    message = "2,001 of 4,001 non-zero values"
    assert_raises_without_side_effects(arrayctl.load, "x.npy", "float16", device, match=message)
    assert_raises_without_side_effects(arrayctl.to_device, values, device, "float16", match=message)
    assert_bitwise_equal(arrayctl.load("x.npy", "float16", device, underflow="zero"), values.astype("f2"))


@pytest.mark.parametrize("to", [None, "bfloat16", torch.int16, "*=float64"])
def test_bare_array_gives_the_same_tensor_as_a_nested_one(device, to):
    values = np.arange(-600, 600, dtype=np.float32).reshape(40, 30) / 7
    for array in (values, values.T[::-2], values[:0], values[0, 0, ...], values.astype(">f8"), values > 0):
        actual = arrayctl.to_device(array, device, to)
        assert_bitwise_equal(actual, arrayctl.to_device([array], device, to)[0])
        assert not array.size or actual.data_ptr() != array.ctypes.data
    assert_raises_without_side_effects(arrayctl.to_device, values * 9, device, "int8", match="index (0, 0)")

"""--scale, against symmetric quantization in torch."""

from collections import OrderedDict

import h5py
import numpy as np
import pytest
import torch

import arrayctl
from arrayctl import UsageError
from tests.support import (
    assert_bitwise_equal,
    assert_raises_without_side_effects,
    convert_and_load,
    get_output_paths,
    run_cli,
)

MAX_VALUES = {"int8": 127, "float8_e4m3fn": 448, "float8_e5m2": 57344}


def quantize(values, target, mode, key="data"):
    values = torch.as_tensor(values)
    values = values if values.dtype == torch.float64 else values.float()
    if mode == "row":
        magnitudes = values.abs().reshape(len(values), -1).amax(1).reshape(-1, *[1] * (values.ndim - 1))
    else:
        magnitudes = values.abs().max()
    scales = torch.where(magnitudes == 0, 1, magnitudes / MAX_VALUES[target]).float()
    quotients = values / scales
    result = (quotients.round() if target == "int8" else quotients).to(getattr(torch, target))
    return {key: result, f"{key}_scale": scales}


def create_weights(shape, dtype=torch.float32):
    generator = torch.Generator().manual_seed(0)
    weights = torch.randn(shape, generator=generator) * 1e-3
    weights[1] = 0
    return weights.to(dtype)


@pytest.mark.parametrize("target", MAX_VALUES)
@pytest.mark.parametrize("mode", ["tensor", "row"])
@pytest.mark.parametrize("shape", [(300,), (70, 7), (5, 3, 101)])
def test_matches_torch(tiny_blocks, target, mode, shape):
    for dtype in (torch.float32, torch.bfloat16, torch.float16):
        torch.save(weights := create_weights(shape, dtype), "x.pt")
        assert_bitwise_equal(
            convert_and_load("x.pt", to=target, scale=mode)[0], quantize(weights, target, mode)
        )


@pytest.mark.parametrize("mode", ["tensor", "row"])
def test_pipes_and_chunked_inputs_are_read_twice_through_scratch(mode):
    weights = create_weights((900, 700), torch.float64).numpy()
    np.save("x.npy", weights)
    with open("x.npy", "rb") as file:
        run_cli(f"cast - --to int8 --scale {mode} -o pipe.pt", input=file.read())
    assert_bitwise_equal(torch.load("pipe.pt"), quantize(weights, "int8", mode))
    with h5py.File("x.h5", "w") as file:
        file.create_dataset("x", data=weights, chunks=(100, 100), compression="gzip")
    assert_bitwise_equal(arrayctl.load("x.h5", "int8", scale=mode), quantize(weights, "int8", mode, "x"))


def test_checkpoint_keeps_its_nesting_labels_and_scalars():
    weights, others = create_weights((4, 3)), {"ids": torch.tensor([70000, 1]), "step": torch.tensor(12345.0)}
    torch.save({"model": OrderedDict(w=weights, **others), "epoch": 3}, "x.pt")
    actual, _ = convert_and_load("x.pt", to="int8", scale="row")
    assert_bitwise_equal(actual, {"model": quantize(weights, "int8", "row", "w") | others, "epoch": 3})
    assert list(actual["model"]) == ["w", "w_scale", "ids", "step"]
    assert_bitwise_equal(convert_and_load("x.pt:model", to="int8", scale="row")[0], actual["model"])


def test_list_becomes_a_dict():
    weights = create_weights((4, 3))
    actual = arrayctl.to_device([weights.numpy(), "name"], "cpu", "int8", scale="tensor")
    assert_bitwise_equal(actual, quantize(weights, "int8", "tensor", "0") | {"1": "name"})


@pytest.mark.parametrize("mode", ["tensor", "row"])
def test_shuffled_shards_have_matching_scales(tiny_blocks, mode):
    np.savez("x.npz", x=(weights := create_weights((90, 20)).numpy()), y=np.arange(90))
    expected = quantize(weights, "int8", mode, "x")
    for path in get_output_paths(arrayctl.shard("x.npz", 4, shuffle=0, to="int8", scale=mode)):
        shard = torch.load(path)
        rows = shard.pop("y")
        assert_bitwise_equal(shard, {key: x[rows] if x.ndim else x for key, x in expected.items()})


def test_packed_arrays_share_one_scale():
    weights = create_weights((9, 2))
    np.savez("x.npz", a=weights[:4], b=weights[4:])
    actual, _ = convert_and_load("x.npz", pack=True, to="int8", scale="tensor")
    expected = quantize(weights, "int8", "tensor", "values")
    assert_bitwise_equal({key: actual[key] for key in expected}, expected)
    assert_raises_without_side_effects(
        arrayctl.convert, "x.npz", pack=True, to="int8", scale="row", match="--scale tensor"
    )


def test_non_finite_values_follow_the_cast_rules():
    values = np.float32([[np.nan, -2, 1], [np.inf, 4, 1]])
    assert_raises_without_side_effects(
        arrayctl.to_device, values, "cpu", "int8", scale="row", match="nan at index (0, 0)"
    )
    actual = arrayctl.to_device(values, "cpu", "int8", scale="row", nan=0, overflow="clamp")
    assert actual["data"].tolist() == [[0, -127, 64], [127, 127, 32]]


@pytest.mark.parametrize("mode", ["tensor", "row"])
def test_extreme_inputs(mode):
    def scale_values(values):
        return arrayctl.to_device(values, "cpu", "int8", scale=mode)

    assert scale_values(np.int16([[-32768, 16384]]))["data"].tolist() == [[-127, 64]]
    assert scale_values(np.float32([[3.4e38, -1.0]]))["data"].tolist() == [[127, 0]]
    assert scale_values(np.float32([[1e-37, 0]]))["data"].tolist() == [[9, 0]]
    assert scale_values(np.zeros((2, 0)))["data_scale"].shape == ((2, 1) if mode == "row" else ())
    for magnitude in (1e300, 1e-300):
        assert_raises_without_side_effects(scale_values, np.array([[magnitude]]), match="range of float32")


def test_existing_scale_is_not_overwritten():
    np.savez("x.npz", w=np.ones(2), w_scale=np.ones(2), v=np.ones(2))
    assert_raises_without_side_effects(arrayctl.cast, "x.npz", "int8", scale="row", match="--to 'w=keep'")
    assert "v_scale" in convert_and_load("x.npz", to=["int8", "w=keep"], scale="row")[0]


@pytest.mark.parametrize(
    "options", [{}, {"to": "float16"}, {"to": "int8", "exact": True}, {"to": "int8", "round": "floor"}]
)
def test_invalid_options(options):
    assert_raises_without_side_effects(
        arrayctl.convert, "x.npy", scale="row", match="--scale", error=UsageError, **options
    )


def test_members_of_different_dtypes_are_scaled_after_concatenation():
    weights = create_weights((9, 2), torch.float16)
    np.save("a.npy", weights[:4].numpy())
    np.save("b.npy", weights[4:].float().numpy())
    actual = arrayctl.load(["a.npy", "b.npy"], "int8", concat=True, scale="tensor")
    assert_bitwise_equal(actual, quantize(weights.double(), "int8", "tensor"))

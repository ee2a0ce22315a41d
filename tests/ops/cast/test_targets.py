"""Parsing of `--to`: dtype aliases, and the arrays that each target applies to."""

import os

import numpy as np
import pytest
import torch

import arrayctl
from arrayctl import UsageError
from tests.support import assert_bitwise_equal, assert_raises_without_side_effects, convert_and_load


@pytest.mark.parametrize(
    ("alias", "dtype"),
    [
        ("FP16", torch.float16),
        ("half", torch.float16),
        ("bf16", torch.bfloat16),
        ("long", torch.int64),
        ("torch.int32", torch.int32),
        ("np.float32", torch.float32),
        (torch.uint16, torch.uint16),
        (np.int8, torch.int8),
        (np.dtype("c8"), torch.complex64),
    ],
)
def test_dtype_aliases(alias, dtype):
    np.save("x.npy", np.ones(2))
    assert convert_and_load("x.npy", to=alias)[0].dtype == dtype


@pytest.mark.parametrize(
    ("to", "fragment"),
    [("float", "float32 (as in torch) or float64"), (int, "int32"), ("flaot32", "float32")],
)
def test_ambiguous_or_unknown_dtype_is_rejected(to, fragment):
    assert_raises_without_side_effects(arrayctl.cast, "x.npy", to, match=fragment, error=UsageError)


def convert_and_get_dtypes(to, **arrays):
    np.savez("x.npz", **arrays)
    actual, notes = convert_and_load("x.npz", to=to)
    return {name: str(tensor.dtype).removeprefix("torch.") for name, tensor in actual.items()}, notes


def test_default_dtype_applies_to_same_kind_with_note():
    actual, notes = convert_and_get_dtypes(
        "float16", x=np.ones(2), ids=np.array([70001, 5]), rate=np.float64(1e-9)
    )
    assert actual == {"x": "float16", "ids": "int64", "rate": "float64"}
    assert "ids (int64)" in notes and "rate (float64)" in notes


def test_default_dtype_without_same_kind_requires_exact_integers():
    assert convert_and_get_dtypes("float16", a=np.arange(3), b=np.arange(3))[0] == {
        "a": "float16",
        "b": "float16",
    }
    np.savez("x.npz", a=np.arange(3), b=np.array([2049]))
    assert_raises_without_side_effects(arrayctl.cast, "x.npz", "float16", match=["2049", "b=float16"])
    assert convert_and_load("x.npz", to="*=float16")[0]["b"].tolist() == [2048]
    assert convert_and_load("x.npz:b", to="float16")[0].tolist() == [2048]


def test_ragged_lengths_are_cast_only_when_named():
    ragged_arrays = {"r/values": np.arange(3), "r/lengths": np.array([1, 2])}
    for to in ("int8", "r=int8", "*=int8"):
        assert convert_and_get_dtypes(to, **ragged_arrays)[0] == {"r/values": "int8", "r/lengths": "int64"}
    assert convert_and_get_dtypes("r/lengths=int8", **ragged_arrays)[0] == {
        "r/values": "int64",
        "r/lengths": "int8",
    }


def test_last_matching_glob_takes_precedence():
    arrays = {name: np.ones(2) for name in ("a/x", "a/y", "b", "c")}
    actual, _ = convert_and_get_dtypes(["float32", "a=half", "*y=keep", "b=int8"], **arrays)
    assert actual == {"a/x": "float16", "a/y": "float64", "b": "int8", "c": "float32"}
    assert_raises_without_side_effects(
        arrayctl.cast, "x.npz", {"a/z": "int8"}, match=["matches nothing", "a/x"]
    )


@pytest.mark.parametrize("glob", ["optimizer", "optimizer/*", "*/0", "*"])
def test_glob_over_group_skips_scalars(glob):
    state = {"step": torch.tensor(12345.0), "exp_avg": torch.ones(2)}
    torch.save({"optimizer": {0: state}}, "x.pt")
    actual, notes = convert_and_load("x.pt", to=f"{glob}=bf16")
    assert_bitwise_equal(actual["optimizer"][0], state | {"exp_avg": torch.ones(2, dtype=torch.bfloat16)})
    assert "optimizer/0/step (float32)" in notes


@pytest.mark.parametrize("glob", ["optimizer/step", "*step", "*/st?p"])
def test_glob_that_names_scalar_casts_it(glob):
    arrays = {"optimizer/step": np.float32(3), "optimizer/exp_avg": np.ones(2)}
    actual, _ = convert_and_get_dtypes(f"{glob}=int64", **arrays)
    assert actual == {"optimizer/step": "int64", "optimizer/exp_avg": "float64"}


@pytest.mark.parametrize("to", ["e4m3", "bfloat16", "*=bfloat16"])
@pytest.mark.parametrize("weight_dtype", [torch.float8_e4m3fn, torch.int8])
def test_scales_beside_8_bit_weights_are_not_cast(to, weight_dtype):
    scales = {key: torch.full((2, 1), 4e-5) for key in ("l.weight_scale", "l.weight_scale_inv")}
    others = {
        "l.weight": torch.ones(2, 3).to(weight_dtype),
        "norm": torch.ones(2),
        "norm_scale": torch.ones(2),
    }
    torch.save(scales | others, "x.pt")
    actual, _ = convert_and_load("x.pt", to=to)
    assert_bitwise_equal({key: actual[key] for key in scales}, scales)
    assert actual["norm_scale"].dtype == actual["norm"].dtype != torch.float32
    assert convert_and_load("x.pt", to="l.weight_scale=float64")[0]["l.weight_scale"].dtype == torch.float64


@pytest.mark.parametrize("label_name", ["a", "y"])
def test_batch_copies_integer_files_beside_float_files(label_name):
    os.mkdir("in")
    np.save("in/x.npy", np.float32([1.5]))
    np.save(f"in/{label_name}.npy", labels := np.array([257, 999, 50257]))
    report = arrayctl.cast("in", "bfloat16", output="out/")
    assert_bitwise_equal(torch.load(f"out/{label_name}.bfloat16.pt"), labels)
    assert torch.load("out/x.bfloat16.pt").dtype == torch.bfloat16
    assert any(f"{label_name}.npy: copied without a cast" in note for note in report["notes"])
    arrayctl.cast("in", "*=bfloat16", output="all/")
    assert torch.load(f"all/{label_name}.cast.pt").tolist() == [256, 1000, 50176]


def test_batch_of_integer_files_is_cast_only_exactly():
    np.save("a.npy", [1, 256])
    np.save("b.npy", [257])
    with pytest.raises(arrayctl.BatchError, match=r"b.npy: 257 at index 0 .*--to '\*=bfloat16'"):
        arrayctl.cast(["a.npy", "b.npy"], "bfloat16", output="out/")
    assert os.listdir("out") == ["a.bfloat16.pt"]
    assert torch.load("out/a.bfloat16.pt").dtype == torch.bfloat16

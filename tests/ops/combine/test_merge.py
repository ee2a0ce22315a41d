"""--merge and NAME=INPUT."""

import os
from pathlib import Path

import numpy as np
import pytest
import torch

import arrayctl
from arrayctl import UsageError
from tests.support import assert_bitwise_equal, assert_raises_without_side_effects, convert_and_load, run_cli


@pytest.fixture
def columns():
    np.save("x.npy", x := np.arange(6.0).reshape(3, 2))
    np.save("y.npy", y := np.arange(3))
    return {"x": x, "y": y}


def test_inputs_are_named_by_stem_or_explicitly(columns):
    run_cli("convert x.npy label=- --merge", input=Path("y.npy").read_bytes())
    assert_bitwise_equal(torch.load("x.merged.pt"), {"x": columns["x"], "label": columns["y"]})
    assert_bitwise_equal(convert_and_load({"a": "x.npy"})[0], {"a": columns["x"]})
    assert_raises_without_side_effects(
        arrayctl.convert, ["a=x.npy", "y.npy"], match="--merge", error=UsageError
    )


def test_path_with_equals_sign_is_not_a_name(columns):
    np.save("split=y.npy", [7])
    assert convert_and_load(["x.npy", "split=y.npy"], merge=True)[0]["split=y"].tolist() == [7]


def test_equal_names_and_their_remedy(columns):
    os.mkdir("other")
    np.save("other/x.npy", [4, 5, 6])
    assert_raises_without_side_effects(arrayctl.shard, ["x.npy", "other/x.npy"], 1, match="x_2=other/x.npy")
    (output,) = arrayctl.shard(["x.npy", "x_2=other/x.npy"], 1)["outputs"]
    assert_bitwise_equal(torch.load(output["path"]), {"x": columns["x"], "x_2": np.array([4, 5, 6])})


def test_globs_match_keys_before_names(columns):
    np.savez("data.npz", depth=[1], y=[2])
    inputs = ["data.npz", "x.npy", "y.npy"]
    assert list(convert_and_load(inputs, merge=True, exclude="d*")[0]) == ["data/y", "x", "y"]
    assert list(convert_and_load(inputs, merge=True, exclude=["x", "data/y"])[0]) == ["data/depth", "y"]


@pytest.mark.parametrize(("names", "fragment"), [(["a", "c", "b"], "row 1"), (["a", "b"], "row 2")])
def test_names_that_differ(names, fragment):
    np.savez("audio.npz", x=np.ones(3), names=["a", "b", "c"])
    torch.save({"y": torch.ones(3), "names": names}, "text.pt")
    inputs = ["audio.npz", "text.pt"]
    fragments = [fragment, "audio.npz", "text.pt", "--exclude names"]
    assert_raises_without_side_effects(arrayctl.shard, inputs, 2, match=fragments)
    assert_raises_without_side_effects(arrayctl.convert, inputs, merge=True, match=fragments)
    assert list(convert_and_load(inputs, merge=True, exclude="names")[0]) == ["audio/x", "text/y"]
    torch.save({"y": torch.ones(3), "names": ["a", "b", "c"]}, "text.pt")
    assert convert_and_load(inputs, merge=True)[0]["text/names"] == ["a", "b", "c"]

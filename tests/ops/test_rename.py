"""--rename."""

import h5py
import numpy as np
import pytest
import torch

import arrayctl
from tests.support import assert_bitwise_equal, assert_raises_without_side_effects, convert_and_load, run_cli


def test_state_dict_loads_into_its_model():
    model = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.BatchNorm1d(2))
    torch.save(torch.nn.ModuleDict({"_orig_mod": model}).state_dict(), "x.pt")
    run_cli("convert x.pt --rename _orig_mod.= -o out.pt")
    assert_bitwise_equal(torch.load("out.pt"), model.state_dict())
    model.load_state_dict(torch.load("out.pt"))


def test_nesting_is_kept_unless_items_change_containers():
    a, b = torch.ones(1), torch.zeros(1)
    torch.save({"model": {"module.w": a}, "state": {0: [b, a]}, "epoch": 3}, "x.pt")
    assert_bitwise_equal(
        convert_and_load("x.pt", rename=["model/module.=model/", "state=optimizer"])[0],
        {"model": {"w": a}, "optimizer": {0: [b, a]}, "epoch": 3},
    )
    assert_bitwise_equal(
        convert_and_load("x.pt", rename={"model/module.": ""})[0],
        {"w": a, "state/0/0": b, "state/0/1": a, "epoch": 3},
    )


def test_longest_prefix_applies_once():
    np.savez("x.npz", a=[1], ab=[2], b=[3])
    assert_bitwise_equal(
        convert_and_load("x.npz", rename=["a=b", "b=a", "ab=c"])[0],
        {"b": np.array([1]), "c": np.array([2]), "a": np.array([3])},
    )


def test_later_options_use_the_new_keys():
    np.savez("x.npz", tokens=np.arange(5), sizes=[2, 3], classes=np.arange(3.0))
    rename = ["tokens=text/values", "sizes=text/lengths", "classes=labels"]
    report = arrayctl.shard("x.npz", 2, rename=rename, whole="labels", to="labels=half")
    expected = {
        "text/values": np.array([2, 3, 4]),
        "text/lengths": np.array([3]),
        "labels": np.float16([0, 1, 2]),
    }
    assert_bitwise_equal(torch.load(report["outputs"][1]["path"]), expected)


def test_attributes_follow_their_keys():
    with h5py.File("x.h5", "w") as file:
        file.create_dataset("old/x", data=[1]).attrs["units"] = "m"
        file["old"].attrs["a"], file.attrs["b"] = 1, 2
    arrayctl.convert("x.h5", rename="old=new", output="out.h5")
    with h5py.File("out.h5") as file:
        assert list(file) == ["new"]
        assert (file["new/x"].attrs["units"], file["new"].attrs["a"], file.attrs["b"]) == ("m", 1, 2)


@pytest.mark.parametrize(
    ("rename", "fragments"),
    [
        ("wieght=w", ["no key starts with 'wieght'", "weight"]),
        ("bias=weight", ["'weight' and 'bias'"]),
        ("bias=", ["'bias' without a name"]),
        (["bias=a", "bias=b"], ["only once"]),
    ],
)
def test_invalid_renames(rename, fragments):
    np.savez("x.npz", weight=[1], bias=[2])
    assert_raises_without_side_effects(arrayctl.convert, "x.npz", rename=rename, match=fragments)

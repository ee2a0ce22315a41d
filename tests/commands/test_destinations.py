"""Output paths: defaults, overwriting and collisions."""

import os
from pathlib import Path

import numpy as np

import arrayctl
from arrayctl import UsageError
from tests.support import assert_raises_without_side_effects, get_output_paths, load_with_torch


def test_default_output_paths(npz_container):
    os.mkdir("in")
    np.save("in/a.b.npy", [3])
    assert get_output_paths(arrayctl.cast("in/a.b.npy", "long")) == ["in/a.b.int64.pt"]
    assert get_output_paths(arrayctl.convert("in/a.b.npy", format="h5")) == ["in/a.b.h5"]
    assert get_output_paths(arrayctl.split("in/a.b.npy", 3)) == ["in/a.b.split3.pt"]
    assert get_output_paths(arrayctl.cast("data.npz", "train=half")) == ["data.cast.pt"]
    assert get_output_paths(arrayctl.convert("data.npz:/train/x")) == ["data.train.x.pt"]
    assert get_output_paths(arrayctl.convert("data.npz", output="in")) == ["in/data.pt"]
    assert get_output_paths(arrayctl.convert("data.npz", output="new/deep/")) == ["new/deep/data.pt"]
    assert all(map(os.path.isfile, ["data.train.x.pt", "new/deep/data.pt"]))


def test_key_cannot_change_output_directory():
    np.savez("x.npz", **{"../../up": [1]})
    assert get_output_paths(arrayctl.convert("x.npz:../../up")) == ["x.......up.pt"]


def test_output_requires_force_and_must_not_be_an_input(npz_container):
    Path("out.pt").write_text("old")
    assert_raises_without_side_effects(arrayctl.convert, "data.npz", output="out.pt", match="--force")
    os.symlink("out.pt", "link.pt")
    arrayctl.convert("data.npz", output="link.pt", force=True)
    assert os.path.islink("link.pt") and len(load_with_torch("out.pt")) == 3
    os.link("out.pt", "hard.pt")
    for output in (None, "link.pt", "hard.pt"):
        assert_raises_without_side_effects(
            arrayctl.convert, "out.pt", output=output, force=True, match="both an output and an input"
        )


def test_output_collisions_are_rejected_before_writing(input_directory):
    np.savez("in/1.npz", a=[1])
    assert_raises_without_side_effects(
        arrayctl.convert, "in", output="out/", match=["in/1.npy", "in/1.npz"], error=UsageError
    )
    assert_raises_without_side_effects(
        arrayctl.convert, ["in/1.npy", "in/2.npy"], output="all.pt", match="--concat", error=UsageError
    )

"""Input paths, directories and key selection."""

import os

import numpy as np
import pytest
import torch

import arrayctl
from tests.support import assert_raises_without_side_effects, convert_and_load, get_output_paths, run_cli


def test_existing_path_takes_precedence_over_key_syntax(npz_container):
    with open("data.npz:train", "wb") as file:
        np.save(file, [7])
    assert convert_and_load("data.npz:train")[0].tolist() == [7]
    assert list(convert_and_load("data.npz:test")[0]) == ["x"]


def test_key_selection(npz_container):
    actual, notes = convert_and_load("data.npz", key=["train", "*/x"], exclude="train/y")
    assert list(actual) == ["train/x", "test/x"] and "train/y" in notes
    assert_raises_without_side_effects(
        arrayctl.convert, "data.npz", key="trian/x", match=["matches nothing", "train/x"]
    )
    assert_raises_without_side_effects(
        arrayctl.convert, "data.npz:trian/x", match=["has no array", "train/x"]
    )
    assert_raises_without_side_effects(arrayctl.convert, "data.npz", exclude="*", match="leaves nothing")
    assert_raises_without_side_effects(
        arrayctl.convert, "none.npy", output="new/out.pt", match=["none.npy", "No such file"]
    )


def test_directory_is_mirrored_in_natural_order(input_directory):
    report = arrayctl.convert("in", output="out")
    assert get_output_paths(report) == ["out/1.pt", "out/2.pt", "out/10.pt", "out/sub/no-suffix.pt"]
    assert "readme.txt" in report["notes"][0] and torch.load("out/10.pt").shape == (10, 2)


def test_nested_output_directory_is_not_an_input(input_directory):
    for _ in range(2):
        assert len(get_output_paths(arrayctl.convert("in", output="in/out/", force=True))) == 4


def test_input_count_above_open_file_limit():
    resource = pytest.importorskip("resource")
    os.mkdir("in")
    for index in range(400):
        np.savez_compressed(f"in/{index}.npz", x=[index])
    popen_options = {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (200, 200))}
    run_cli("convert in --pack", **popen_options)
    run_cli("convert in -o out", **popen_options)
    assert torch.load("in.packed.pt")["values"].tolist() == list(range(400)) and len(os.listdir("out")) == 400

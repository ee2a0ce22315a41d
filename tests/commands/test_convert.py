"""The `convert` command: options, batches and `--pack`."""

from pathlib import Path

import numpy as np
import pytest
import torch

import arrayctl
from arrayctl import BatchError, UsageError
from tests.support import (
    assert_bitwise_equal,
    assert_raises_without_side_effects,
    convert_and_load,
    get_output_paths,
    load_with_torch,
    run_cli,
    snapshot_directory,
)


@pytest.mark.parametrize(
    ("options", "fragments"),
    [
        ({"output": "x.bin"}, ["suffix of x.bin", "--format"]),
        ({"compress": "gzip"}, ["--compress", "HDF5"]),
        ({"format": "csv"}, ["--format", "'csv'", "safetensors"]),
        ({"threads": 0}, ["--threads", "at least 1"]),
        ({"temp_dir": "nonexistent"}, ["--temp-dir", "nonexistent"]),
        ({"attrs": True, "format": "npz"}, [".npz", "attributes"]),
        ({"force": True, "skip_existing": True}, ["--force", "--skip-existing"]),
    ],
)
def test_invalid_options(npz_container, options, fragments):
    assert_raises_without_side_effects(
        arrayctl.convert, "data.npz", match=fragments, error=UsageError, **options
    )


def test_unknown_keyword_is_rejected(npz_container):
    assert_raises_without_side_effects(
        arrayctl.convert, "data.npz", ouptut="x.pt", match="ouptut", error=TypeError
    )


def test_dry_run_reports_outputs_without_writing(npz_container):
    before = snapshot_directory()
    plans = [arrayctl.cast("data.npz", "half", dry_run=True), arrayctl.shard("data.npz", 2, dry_run=True)]
    assert snapshot_directory() == before
    assert [plan["outputs"] for plan in plans] == [
        arrayctl.cast("data.npz", "half")["outputs"],
        arrayctl.shard("data.npz", 2)["outputs"],
    ]


def test_batch_continues_after_invalid_file_and_resumes(input_directory):
    Path("in/3.npy").write_text("<html>")
    result = run_cli("cast in --to int8", 1)
    assert (
        len(result.stdout.split()) == 4
        and "1 of 5 inputs failed" in result.stderr
        and "in/3.npy" in result.stderr
    )
    with pytest.raises(BatchError) as exception_info:
        arrayctl.cast("in", "int8", skip_existing=True)
    assert [failure["input"] for failure in exception_info.value.report["failed"]] == ["in/3.npy"]
    np.save("in/3.npy", [1])
    report = arrayctl.cast("in", "int8", skip_existing=True)
    assert get_output_paths(report) == ["in/3.int8.pt"] and len(report["skipped"]) == 4


def test_pack_directory(input_directory):
    arrayctl.convert("in/", pack=True, to="int8")
    values = np.repeat([1, 2, 10], [2, 4, 20]).reshape(-1, 2).astype(np.int8)
    expected = {"values": values, "lengths": np.array([1, 2, 10, 0]), "offsets": np.array([0, 1, 3, 13, 13])}
    assert_bitwise_equal(
        load_with_torch("in.packed.pt"), expected | {"names": ["1", "2", "10", "sub/no-suffix"]}
    )
    assert torch.load(get_output_paths(arrayctl.shard("in.packed.pt", 2))[1])["names"] == [
        "10",
        "sub/no-suffix",
    ]
    arrayctl.convert("in", pack=True, output="all.safetensors", exclude="names")
    np.save("in/5.npy", np.zeros((1, 2)))
    assert_raises_without_side_effects(
        arrayctl.convert, "in", pack=True, output="o.pt", match=["in/5.npy is float64", "--to"]
    )
    np.save("in/5.npy", np.zeros((1, 3), np.float32))
    assert_raises_without_side_effects(
        arrayctl.convert, "in", pack=True, output="o.pt", match=["in/5.npy", "(1, 3)"]
    )


def test_pack_container(npz_container):
    assert convert_and_load("data.npz", pack=True, key="*/x")[0]["names"] == ["train/x", "test/x"]

"""Stdout, stderr, exit codes and shell completion."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import arrayctl
from tests.support import run_cli


@pytest.fixture(autouse=True)
def _create_input():
    np.savez("x.npz", a=[1.5], ids=[1])


def test_results_go_to_stdout_and_notes_to_stderr():
    result = run_cli("cast x.npz --to half")
    assert result.stdout == b"x.float16.pt\n" and result.stderr.startswith(
        "note: x.npz: copied without a cast"
    )
    assert run_cli("cast x.npz --to half -fq").stderr == ""
    assert json.loads(run_cli("cast x.npz --to half -f --json").stdout) == arrayctl.cast(
        "x.npz", "half", force=True
    )
    assert "x.npz -> x.pt" in run_cli("convert x.npz --dry-run").stdout.decode() and not os.path.exists(
        "x.pt"
    )


def test_inputs_share_one_note():
    for index in range(50):
        shutil.copy("x.npz", f"{index}.npz")
    result = run_cli("cast . --to half -o out --json")
    (note,) = json.loads(result.stdout)["notes"]
    assert "and 48 more: copied without a cast: ids" in note and result.stderr.count("note:") == 1


@pytest.mark.parametrize("command", ["convert", "info", "shard -n 2"])
def test_json_reports_failure_of_single_input(command):
    result = run_cli(f"{command} missing.npy --json", 1)
    (failure,) = json.loads(result.stdout)["failed"]
    assert failure["input"] == "missing.npy" and failure["error"] in result.stderr


def test_redirected_stdout_gets_data_or_note():
    with open("out.pt", "wb") as stream:
        assert "-o -" in run_cli("convert x.npz", stdout=stream).stderr
    for command, name in (("convert x.npz -f", "log.txt"), ("shard x.npz -n 1", "out.pt")):
        with open(name, "wb") as stream:
            assert run_cli(command, stdout=stream).stderr == ""
    for command in ("convert -", "convert x.npz -o /dev/stdout", "convert x.npz -o -"):
        with open("out.pt", "wb") as stream:
            assert run_cli(command, stdout=stream, input=Path("x.npz").read_bytes()).stderr == ""
        assert Path("out.pt").read_bytes() == Path("x.pt").read_bytes()
    assert torch.load("out.pt")["a"].tolist() == [1.5]


@pytest.mark.parametrize(
    ("command", "exit_code"),
    [
        ("convert missing.npy", 1),
        ("cast x.npz", 2),
        ("cast x.npz --to int33", 2),
        ("split x.npz:ids -n 0", 2),
        ("convert x.npz -o - --json", 2),
        ("frobnicate", 2),
    ],
)
def test_exit_codes(command, exit_code):
    result = run_cli(command, exit_code)
    assert result.stdout == b"" and "error:" in result.stderr.lower() and os.listdir() == ["x.npz"]


def test_info_preserves_file_order_and_sorts_numbered_keys():
    np.savez("order.npz", **{name: [1] for name in ("z", "1.w", "1.b", "10.w", "10.b", "2.w", "2.b", "a")})
    names = [line.split()[1] for line in run_cli("info order.npz").stdout.decode().splitlines()[1:]]
    assert names == ["z", "1.w", "1.b", "2.w", "2.b", "10.w", "10.b", "a"]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("ca", ["cast"]),
        ("cast x --ov", ["--overflow"]),
        ("cast x --to bf", ["bfloat16"]),
        ("cast x --to a=ke", ["a=keep"]),
    ],
)
def test_completion(line, expected):
    environment = {
        "_ARRAYCTL_COMPLETE": "bash_complete",
        "COMP_WORDS": f"arrayctl {line}",
        "COMP_CWORD": str(len(line.split())),
    }
    assert run_cli("", env=os.environ | environment).stdout.decode().split() == [
        f"plain,{completion}" for completion in expected
    ]

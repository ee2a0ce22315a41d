"""The `diff` command."""

import json
import zipfile

import numpy as np
import pytest
import torch

import arrayctl
from tests.support import run_cli


def test_diff_across_formats():
    values = np.arange(600_000, dtype=np.float32).reshape(-1, 100)
    values[0, :2] = np.nan, np.inf
    np.savez("a.npz", x=values, words=["a"], step=3)
    torch.save({"x": torch.from_numpy(values).double(), "words": ["a"], "step": 3}, "b.pt")
    assert "float32 and float64" in run_cli("diff a.npz b.pt").stdout.decode()
    values[[7, 5000], 3] += [1, 8]
    np.savez("c.npz", x=values, words=["b"], step=[3], new=1)
    report = json.loads(run_cli("diff a.npz c.npz --json", 1).stdout)
    x, strings, step = report["arrays"]
    assert x["differences"] == 2 and x["first"] == {"index": [7, 3], "a": 703, "b": 704, "difference": 1}
    assert x["largest"]["index"] == [5000, 3] and strings["differences"] == 1 and step["shapes"] == [[], [1]]
    assert report["only_in_b"] == ["new"]
    assert "2 of 600,000 values differ" in run_cli("diff a.npz c.npz", 1).stdout.decode()
    assert arrayctl.diff("a.npz:x", "c.npz:x", atol=1)["arrays"][0]["differences"] == 1
    assert arrayctl.diff("a.npz:x", "c.npz", key="*", atol=1, rtol=1e-4)["equal"] is False
    assert arrayctl.diff("a.npz:x", "c.npz:x", atol=1, rtol=1e-4)["equal"]
    run_cli("diff a.npz missing.npy", 2)


@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [
        (np.int64(2**53 + 1), np.float64(2**53), False),
        (np.int64(2**62 + 1), np.int64(2**62), False),
        (np.uint64(2**64 - 1), np.int64(-1), False),
        (np.int64(-(2**62) - 1024), np.float64(-(2**62) - 1024), True),
        (np.uint64(2**63 - 1), np.int64(2**63 - 1), True),
        (np.float32(0.1), np.float64(0.1), False),
        (np.float32(0), np.float32(-0.0), True),
        (np.nan, 1.0, False),
        (np.inf, -np.inf, False),
        (1 + 0j, True, True),
    ],
)
def test_diff_is_exact(a, b, expected):
    np.save("a.npy", a)
    np.save("b.npy", b)
    assert arrayctl.diff("a.npy", "b.npy")["equal"] is arrayctl.diff("b.npy", "a.npy")["equal"] is expected


def test_skipped_data_is_never_equal():
    for path in ("a.npz", "b.npz"):
        np.savez(path, x=np.arange(3))
        with zipfile.ZipFile(path, "a") as archive:
            archive.writestr("labels.csv", path)
            archive.writestr("__MACOSX/._x.npy", path)
    assert "pass --exclude 'labels.csv'" in run_cli("diff a.npz b.npz", 2).stderr
    assert arrayctl.diff("a.npz", "b.npz", exclude="labels.csv")["equal"]


def test_undecodable_dtypes_are_compared_by_bits():
    for name, last_byte in (("a", 3), ("b", 4)):
        values = torch.tensor([1, 2, last_byte], dtype=torch.uint8)
        torch.save({"x": values.view(torch.float8_e8m0fnu), "y": values}, f"{name}.pt")
    assert arrayctl.diff("a.pt", "a.pt")["equal"]
    assert arrayctl.diff("a.pt:x", "b.pt:x", atol=1)["arrays"][0]["differences"] == 1
    assert not arrayctl.diff("a.pt:x", "a.pt:y")["equal"]
    assert ["stats" in row for row in arrayctl.info("a.pt", stats=True)["arrays"]] == [False, True]

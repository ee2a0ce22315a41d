"""The `info` command."""

import json

import h5py
import numpy as np
import pytest

import arrayctl
from tests.support import create_sparse_npy, record_read_sizes, run_cli


def compute_stats(values):
    np.save("x.npy", values)
    return arrayctl.info("x.npy", stats=True)["arrays"][0]["stats"]


def test_info_reads_only_headers(monkeypatch):
    create_sparse_npy("x.npy", "f4", (25_000_000, 1000))
    read_sizes = record_read_sizes(monkeypatch, "x.npy")
    expected = {"file": "x.npy", "key": "", "dtype": "float32", "shape": [25_000_000, 1000], "bytes": 10**11}
    assert arrayctl.info("x.npy")["arrays"] == [expected] and 0 < sum(read_sizes) <= 4096


def test_tree_output():
    with h5py.File("x.h5", "w") as file:
        file.create_dataset("train/x", (1000, 8), "f4", chunks=(10, 8), compression="gzip", shuffle=True)
        file["step"], file["gone"] = 3, h5py.SoftLink("/no")
    assert run_cli("info x.h5").stdout.decode().replace("×", "x").splitlines()[1:] == [  # noqa: RUF001
        "├─ step    int64    scalar         8 B",
        "├─ train/",
        "│  └─ x    float32  1000 x 8  31.2 KiB  chunks 10 x 8, shuffle+gzip",
        "└─ gone    left out: it is a link to /no, which does not exist",
    ]
    assert json.loads(run_cli("info x.h5 --json").stdout) == arrayctl.info("x.h5")


def test_stats_match_numpy():
    values = np.random.default_rng(0).normal(5, 2, 1_000_000)
    finite = values[5:].copy()
    values[:5] = [np.nan, np.inf, -np.inf, np.nan, np.nan]
    assert compute_stats(values) == {
        "min": finite.min(),
        "max": finite.max(),
        "mean": pytest.approx(finite.mean(), rel=1e-12),
        "nan": 3,
        "inf": 2,
        "narrowest": "float64",
        "histogram": np.histogram(finite, 16)[0].tolist(),
    }


@pytest.mark.parametrize(
    ("values", "narrowest"),
    [
        ([0, 1], "bool"),
        ([0, 255], "uint8"),
        ([-1, 128], "int16"),
        ([-(2**63), 2**63 - 1], "int64"),
        ([0.0, 40_001.0], "uint16"),
        ([0.5, np.nan], "float8_e4m3fn"),
        ([0.5, np.inf], "float8_e5m2"),
        ([1 + 2**-10], "float16"),
        ([0.5, 2.0**100], "bfloat16"),
        ([1 + 2**-10, 2.0**100], "float32"),
        ([-1.7e308, 1.7e308, 1.7e308], "float64"),
        ([1j], "complex64"),
        (np.zeros(0), "float64"),
    ],
)
def test_narrowest_exact_dtype(values, narrowest):
    actual = compute_stats(values)
    assert actual["narrowest"] == narrowest and sum(actual["histogram"]) == np.isfinite(values).sum()
    json.dumps(actual, allow_nan=False)
    arrayctl.cast("x.npy", narrowest, exact=True)

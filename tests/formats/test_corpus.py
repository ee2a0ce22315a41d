"""Third-party files against numpy, h5py and torch. The variable CORPUS names their directory."""

import os
import re
import warnings
import zipfile
from pathlib import Path

import h5py
import hdf5plugin  # noqa: F401
import numpy as np
import pytest
import safetensors.torch
import torch

import arrayctl
from tests.support import (
    ROOT,
    as_numpy,
    assert_bitwise_equal,
    convert_and_load,
)

CORPUS = Path(os.environ.get("CORPUS", ROOT.parent / "shared" / "corpus"))
FILES = sorted(path for path in CORPUS.rglob("*.*") if path.suffix not in (".tsv", ".data"))


def convert_with_suggested_options(path):
    options = {"raw": True, "exclude": []}
    while True:
        try:
            return (*convert_and_load(path, **options), options)
        except arrayctl.ArrayctlError as error:
            if match := re.search(r"--exclude '(.*)'$", str(error)):
                options["exclude"].append(match[1])
            else:
                assert "cast --to float64" in str(error) and "to" not in options
                options["to"] = "float64"


def iter_leaves(name, values):
    """Yield the (key, array) pairs that the docs specify for the array `values` stored under `name`."""
    join_key = lambda field: f"{name}/{field}".lstrip("/")  # noqa: E731
    if values.dtype.names == ("real", "imag"):
        yield name, values["real"] + 1j * values["imag"]
    elif values.dtype.names:
        for field in values.dtype.names:
            yield from iter_leaves(join_key(field), values[field])
    elif values.dtype == object and values.size and isinstance(values.flat[0], np.ndarray | list):
        yield join_key("values"), np.concatenate(values.ravel())
        yield join_key("lengths"), np.vectorize(len)(values)
    else:
        yield name, values


def iter_hdf5_arrays(group, prefix, is_skipped):
    for link in group:
        name = prefix + (link if isinstance(link, str) else link.decode("latin-1"))
        if is_skipped(name):
            continue
        if isinstance(node := group[link], h5py.Group):
            yield from iter_hdf5_arrays(node, name + "/", is_skipped)
        elif isinstance(node, h5py.Dataset):
            yield from iter_leaves(name, np.asarray(node[()]))


def load_numpy_arrays(path, is_skipped):
    loaded = np.load(path, allow_pickle=path.suffix == ".npy")
    if path.suffix == ".npy":
        return dict(iter_leaves("", loaded))
    with loaded:
        return {
            key: leaf
            for name in loaded
            if not is_skipped(name)
            for key, leaf in iter_leaves(name, loaded[name])
        }


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.name)
def test_corpus_file_matches_library(path, monkeypatch):
    arrayctl.info(path, stats=True)
    if path.name == "numpy__py2-objarr.npz":
        assert convert_and_load(path)[0]["x"][:3] == [None, "builtins.xrange", "優良"]
        return
    actual, notes, options = convert_with_suggested_options(path)
    if not options["exclude"] and "to" not in options:
        arrayctl.convert(path, output="decoded.pt", attrs=True)
        references = re.findall(r":(\S+) is skipped: it contains references", notes)
        # Without --raw, MATLAB's references are cells.
        references = [] if path.suffix == ".mat" else references
        assert arrayctl.diff(path, "decoded.pt", exclude=["__attrs__", *references])["equal"]
        arrayctl.convert(path, output="decoded.h5")
        report = arrayctl.diff(path, "decoded.h5", exclude=references)
        assert report["equal"] if h5py.is_hdf5(path) else report["only_in_b"] == []

    def is_skipped(name):
        return name in options["exclude"] or f":{name} is skipped" in notes

    with warnings.catch_warnings(action="ignore"):
        if path.suffix in (".pt", ".pth"):
            assert_bitwise_equal(actual, torch.load(path, map_location="cpu", weights_only=False))
            return
        if path.suffix == ".safetensors":
            assert_bitwise_equal(actual, safetensors.torch.load_file(path))
            return
        if path.suffix == ".npy" or zipfile.is_zipfile(path):
            expected = load_numpy_arrays(path, is_skipped)
        else:
            monkeypatch.chdir(path.parent)
            with h5py.File(path) as file:
                expected = dict(iter_hdf5_arrays(file, "", is_skipped))
    actual = actual if isinstance(actual, dict) else {"": actual}
    assert set(actual) == set(expected)
    for name, values in expected.items():
        if values.dtype.kind in "SUO":
            decode = np.vectorize(lambda text: text.decode() if isinstance(text, bytes) else text, [object])
            assert actual[name] == decode(values).tolist()
        elif values.dtype.kind == "M":
            assert_bitwise_equal(actual[name], values.view(np.int64))
        elif actual[name].dtype == torch.bfloat16:
            assert_bitwise_equal(actual[name].float(), values)
        else:
            is_promoted = "to" in options and values.dtype.kind == "f"
            assert_bitwise_equal(as_numpy(actual[name]), values.astype(np.float64) if is_promoted else values)

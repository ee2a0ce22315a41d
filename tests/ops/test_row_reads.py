"""How many bytes a selection or a shuffle reads, and in how many calls."""

import numpy as np
import pytest

import arrayctl
from arrayctl.storage.scratch import ScratchFile
from tests.support import assert_bitwise_equal, create_random_array, create_sparse_npy, record_read_sizes


@pytest.mark.parametrize("selection", [{"rows": ":1000"}, {"rows": "::-100000"}, {"index": "index.npy"}])
def test_selection_reads_only_its_rows(monkeypatch, selection):
    create_sparse_npy("x.npy", "float32", (100 << 20, 256))
    np.save("index.npy", np.random.default_rng(0).integers(100 << 20, size=1000))
    read_sizes = record_read_sizes(monkeypatch, "x.npy")
    tensor = arrayctl.load("x.npy", **selection)
    assert len(tensor) >= 1000
    assert sum(read_sizes) < tensor.nbytes + 100_000


@pytest.mark.parametrize("row_count", [20_000, 55_000, 60_000, 200_000])
def test_shuffle_has_few_reads_at_any_size(monkeypatch, row_count):
    array = create_random_array("int32", (row_count, 10))
    np.savez("x.npz", a=array, b=array)
    read_sizes, read_into = record_read_sizes(monkeypatch, "x.npz"), ScratchFile.read_into

    def read_scratch(file, offset, buffer):
        read_sizes.append(len(buffer))
        read_into(file, offset, buffer)

    monkeypatch.setattr(ScratchFile, "read_into", read_scratch)
    report = arrayctl.shard("x.npz", 16, shuffle=5, format="npz")
    assert len(read_sizes) < 500
    assert sum(read_sizes) < 3 * 2 * array.nbytes
    shards = [dict(np.load(output["path"])) for output in report["outputs"]]
    expected = array[np.random.RandomState(5).permutation(row_count)]
    assert_bitwise_equal(np.concatenate([shard["b"] for shard in shards]), expected)

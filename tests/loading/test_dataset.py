import os
import pickle
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
import scipy.sparse
import torch
from torch.utils.data import DataLoader

import arrayctl
from arrayctl import ArrayctlError, ShardDataset
from tests.support import DTYPES, as_tensor, assert_bitwise_equal, create_random_array


def assert_rows_equal(dataset, table):
    indexes = [*np.random.default_rng(0).permutation(103).tolist(), 5, 5, -1]
    expected = [{key: column[index] for key, column in table.items()} for index in indexes]
    assert len(dataset) == 103
    assert_bitwise_equal(dataset.__getitems__(indexes), expected)
    assert_bitwise_equal(dataset[-1], expected[-1])


@pytest.mark.parametrize("format_name", ["pt", "safetensors", "npz", "h5"])
@pytest.mark.parametrize("index_key", ["tokens/lengths", "tokens/offsets"])
def test_shards_and_single_files_of_every_format(table, format_name, index_key):
    arrayctl.shard("table.npz", 120, whole="classes", exclude=index_key, format=format_name, output="many")
    assert_rows_equal(ShardDataset("many"), table)
    arrayctl.convert("table.npz", exclude=index_key, output=f"one.{format_name}")
    assert_rows_equal(ShardDataset(f"one.{format_name}", exclude="classes"), table)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("row_shape", [(), (0,), (3,), (20_000,)])
def test_unnamed_array_of_every_dtype(dtype, row_shape):
    torch.save(as_tensor(values := create_random_array(dtype, (5, *row_shape))), "x.pt")
    assert_bitwise_equal(ShardDataset("x.pt").__getitems__([4, 0]), [values[4], values[0]])


def test_unaligned_ragged_values_with_trailing_axes():
    values = create_random_array("float64", (50, 3))
    with h5py.File("x.h5", "w") as file:
        file["a"], file["values"], file["offsets"] = np.zeros(3, "u1"), values, np.array([0, 9, 9, 50], "i4")
        assert file["values"].id.get_offset() % 8
    assert_bitwise_equal([row["values"] for row in ShardDataset("x.h5")], np.split(values, [9, 9]))


def test_text_and_lists_are_columns():
    torch.save({"x": torch.arange(4), "names": list("abcd"), "step": 7}, "x.pt")
    arrayctl.shard("x.pt", 2, output="shards")
    assert_bitwise_equal(ShardDataset("shards")[3], {"x": torch.tensor(3), "names": "d"})


def test_pickles_as_paths(table):
    dataset = ShardDataset("shards", key=["id", "x", "flag", "tokens"])
    assert_rows_equal(dataset, table)
    data = pickle.dumps(dataset)
    assert len(data) < 2000
    assert_rows_equal(pickle.loads(data), table)


def test_default_collate(table):
    (batch,) = DataLoader(ShardDataset("shards", key="x"), batch_size=103)
    assert_bitwise_equal(batch, {"x": table["x"]})


def test_mappings_are_bounded(table, monkeypatch):
    monkeypatch.setattr("arrayctl.loading.row_reader._MAX_MAPPED_SHARDS", 2)
    dataset = ShardDataset("shards", key="id")
    assert [row["id"].item() for row in dataset] == list(range(103))
    assert Path("/proc/self/maps").read_text().count(os.path.abspath("shards")) <= 3


@pytest.mark.parametrize("damage", [os.unlink, lambda path: os.truncate(path, 500)])
def test_missing_or_truncated_shard_is_named_on_first_use(table, damage):
    damage("shards/shard-00003-of-00005.pt")
    dataset = ShardDataset("shards")
    assert dataset[0]["id"] == 0
    with pytest.raises(ArrayctlError, match=r"shard-00003-of-00005\.pt"):
        dataset[70]


@pytest.mark.parametrize("offset", [-1, 1 << 40])
def test_corrupt_offsets_are_rejected(offset):
    np.savez("x.npz", values=np.arange(5), offsets=[0, offset, 5])
    with pytest.raises(ArrayctlError, match=f"corrupt offsets: row 0 is from 0 to {offset}"):
        ShardDataset("x.npz")[0]


def test_unsuitable_inputs_and_their_remedies(table):
    with pytest.raises(ArrayctlError, match=r"expected 103 rows, found 7.*exclude="):
        ShardDataset("table.npz")[0]
    arrayctl.convert("table.npz", exclude="classes", compress="gzip", output="x.h5")
    with pytest.raises(ArrayctlError, match="expected uncompressed"):
        ShardDataset("x.h5")[0]
    arrayctl.convert("x.h5")
    assert_rows_equal(ShardDataset("x.pt"), table)
    with pytest.raises(arrayctl.UsageError, match=r"no index\.json"):
        ShardDataset(".")
    with pytest.raises(IndexError, match="index 103 is out of range"):
        ShardDataset("shards")[103]


def test_sparse_matrix_needs_dense():
    scipy.sparse.save_npz("m.npz", scipy.sparse.csr_array(np.eye(4)))
    arrayctl.shard("m.npz", 2, output="sparse")
    with pytest.raises(ArrayctlError, match="--dense"):
        ShardDataset("sparse")[0]
    arrayctl.shard("m.npz", 2, dense=True, output="dense")
    assert ShardDataset("dense")[3].tolist() == [0, 0, 0, 1]


def test_sets_are_mixed_only_on_request():
    np.save("x.npy", np.arange(10))
    arrayctl.shard("x.npy", 3, ratio="train=8,val=2", output="sets")
    with pytest.raises(ArrayctlError, match="sets/train, sets/val"):
        ShardDataset("sets")
    assert [row.item() for row in ShardDataset("sets/val")] == [8, 9]
    assert [row.item() for row in ShardDataset("sets", concat=True)] == list(range(10))


DATA_LOADER_SCRIPT = """
import os, resource, arrayctl, torch

def get_shared_bytes():
    paths = (f"/proc/self/fd/{name}" for name in os.listdir("/proc/self/fd"))
    return sum(os.stat(path).st_size for path in paths if os.path.realpath(path).startswith("/dev/shm/"))

if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
    dataset = arrayctl.ShardDataset("shards")
    seen, shared_bytes = [], 0
    for batch in torch.utils.data.DataLoader(dataset, batch_size=32, shuffle=True, num_workers=2):
        assert (batch == batch[:, :1]).all()
        seen += batch[:, 0].tolist()
        shared_bytes = max(shared_bytes, get_shared_bytes())
    assert sorted(seen) == list(range(4000))
    assert 0 < shared_bytes < 4000 * 1024 // 10, shared_bytes
"""


@pytest.mark.skipif(sys.platform != "linux", reason="inspects /proc")
def test_data_loader_workers_over_2000_shards():
    np.save("x.npy", np.arange(4000, dtype="i4")[:, None].repeat(256, axis=1))
    arrayctl.shard("x.npy", 2000, output="shards")
    Path("train.py").write_text(DATA_LOADER_SCRIPT)
    assert subprocess.run([sys.executable, "train.py"], timeout=300).returncode == 0

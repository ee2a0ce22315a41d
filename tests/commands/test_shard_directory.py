"""A directory of shards as an input, and --skip-existing."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch

import arrayctl
from arrayctl.commands.table_loader import TableLoader
from arrayctl.model.arrays import Array
from tests.commands.ragged import create_ragged_dict
from tests.support import (
    assert_bitwise_equal,
    assert_raises_without_side_effects,
    create_unique_filename,
    get_output_paths,
    run_cli,
)


def shard_and_load(source, shard_count, **options):
    report = arrayctl.shard(source, shard_count, output=create_unique_filename(), **options)
    return [torch.load(path) for path in get_output_paths(report)]


@pytest.fixture
def dataset():
    values = np.arange(20)
    arrays = create_ragged_dict(np.split(values, [1, 1, 7, 12]), values) | {"classes": np.arange(2)}
    np.savez("x.npz", **arrays)
    arrayctl.shard("x.npz", 3, whole="classes")
    return arrays


def test_every_command_reads_it_as_one_dataset(dataset):
    run_cli("convert x.shards -o all.pt")
    assert_bitwise_equal(torch.load("all.pt"), dataset)
    arrayctl.cast("x.shards/", "values=int8", concat=True)
    assert_bitwise_equal(torch.load("x.concat.pt"), dataset | {"values": dataset["values"].astype("i1")})
    arrayctl.split("x.shards", 2, output="split.pt")
    assert torch.load("split.pt")["lengths"].tolist() == [1, 0, 0, 0, 3, 3, 3, 2, 4, 4]
    arrayctl.convert(["x.shards", "x.shards"], concat=True, output="twice.pt")
    assert [len(torch.load("twice.pt")[key]) for key in ("values", "offsets", "classes")] == [40, 11, 2]
    np.save("y.npy", np.arange(5))
    last = shard_and_load(["x.shards", "y.npy"], 5)[4]
    assert (last["x/values"].tolist(), last["y"].tolist()) == (list(range(12, 20)), [4])
    assert len(arrayctl.convert("x.shards", output="batch/")["outputs"]) == 3


def test_load(dataset):
    assert_bitwise_equal(arrayctl.load("x.shards"), dataset)
    assert_bitwise_equal(arrayctl.load("x.shards:classes"), dataset["classes"])
    assert arrayctl.load(["x.npz", "x.npz"], concat=True, whole="classes")["offsets"][-1] == 40
    assert_raises_without_side_effects(arrayctl.load, ["x.npz", "y=x.shards"], match="concat=True")
    arrayctl.shard("x.shards", ratio="a=1,b=1", output="sets")
    assert_raises_without_side_effects(arrayctl.load, "sets", match=["sets/a.pt", "sets/b.pt"])
    assert_bitwise_equal(arrayctl.load("sets", concat=True), dataset)


RESHARDED_ARRAYS = {
    "ragged text": {"values": list("abcdefghij"), "lengths": [1, 0, 5, 4]},
    "ragged text matrix": {"values": [["a", "b"]] * 3, "lengths": [3, 0, 0, 0]},
    "int32 offsets": {"values": np.arange(10.0), "offsets": np.int32([0, 1, 1, 6, 10])},
    "ordinary columns": {"values": np.arange(4.0), "offsets": np.float32([0, 2, 5, 1])},
    "ordinary lengths": {"values": np.arange(4.0), "lengths": [1, 1, 5, 1]},
}


@pytest.mark.parametrize("arrays", RESHARDED_ARRAYS.values(), ids=RESHARDED_ARRAYS)
@pytest.mark.parametrize("format", ["pt", "npz", "h5"])
@pytest.mark.parametrize("shard_count", [2, 5])
def test_resharding_restores_the_rows(arrays, format, shard_count):
    np.savez("x.npz", **arrays)
    arrayctl.shard("x.npz", shard_count, format=format)
    expected = {key: np.asarray(values) for key, values in arrays.items()}
    expected = {key: v.tolist() if v.dtype.kind == "U" else v for key, v in expected.items()}
    assert_bitwise_equal(shard_and_load("x.shards", 1), [expected])
    assert_bitwise_equal(shard_and_load("x.shards", 2, shuffle=1), shard_and_load("x.npz", 2, shuffle=1))


def test_resharding_is_linear(monkeypatch):
    np.save("x.npy", np.arange(600))
    visit_counts = []

    def count_visits(array):
        visit_counts[-1] += 1
        return id(array)

    monkeypatch.setattr(Array, "__hash__", count_visits, raising=False)
    for shard_count in (100, 400):
        visit_counts.append(0)
        arrayctl.shard("x.npy", shard_count, format="npy", output=str(shard_count))
        visit_counts[-1] = 0
        arrayctl.shard(str(shard_count), shard_count, format="npy")
    assert 0 < visit_counts[1] < 4.5 * visit_counts[0]


@pytest.mark.parametrize(
    ("changes", "fragments"),
    [
        ({"n": 3}, ["written with -n 2", "has -n 3"]),
        ({"shuffle": 1}, ["--shuffle 0", "--shuffle 1"]),
        ({"shuffle": None}, ["--shuffle 0", "no --shuffle"]),
        ({"format": "npz"}, ["--format pt", "--format npz"]),
        ({"ratio": "a=1,b=1"}, ["--ratio"]),
    ],
)
@pytest.mark.parametrize("is_version_1", [False, True])
def test_skip_existing_with_other_options(changes, fragments, is_version_1):
    np.save("x.npy", np.arange(10))
    options = {"n": 2, "shuffle": 0}
    arrayctl.shard("x.npy", **options)
    if is_version_1:
        index = json.loads(Path("x.shards/index.json").read_text())
        del index["options"]
        Path("x.shards/index.json").write_text(json.dumps(index))
    assert arrayctl.shard("./x.npy", skip_existing=True, threads=1, **options)["skipped"] == ["./x.shards"]
    assert_raises_without_side_effects(
        arrayctl.shard, "x.npy", skip_existing=True, match=[*fragments, "--force"], **options | changes
    )
    assert arrayctl.shard("x.npy", force=True, **options | changes)["outputs"]


def test_command_line_and_python_record_the_same_options():
    np.save("l.npy", [1, 2])
    np.save("v.npy", [1, 2, 3])
    run_cli("split l.npy -n 2 --values v.npy --parts --to int8 -o out")
    options = {"values": Path("v.npy"), "parts": True, "output": "out", "skip_existing": True}
    assert arrayctl.split("l.npy", 2, to="int8", **options)["skipped"] == ["out"]
    assert_raises_without_side_effects(arrayctl.split, "l.npy", 2, to="int16", match="--to int8", **options)
    assert_raises_without_side_effects(arrayctl.split, "v.npy", 2, to="int8", match="l.npy", **options)


def test_merging_directories_with_different_shuffles():
    np.save("x.npy", np.arange(8))
    for name, seed in (("a", 0), ("b", 0), ("c", None)):
        arrayctl.shard("x.npy", 2, shuffle=seed, output=name)
    match = ["a with --shuffle 0 and c with no --shuffle", "--merge"]
    assert_raises_without_side_effects(arrayctl.shard, ["a", "c"], 1, output="out", match=match)
    assert_raises_without_side_effects(arrayctl.shard, ["a", "x.npy"], 1, output="out", match="x.npy with no")
    arrayctl.shard(["a", "c"], 1, output="merged", merge=True)
    assert arrayctl.load("merged")["c"].tolist() == list(range(8))
    arrayctl.shard(["a", "b"], 1, output="out")
    assert arrayctl.load("out")["a"].tolist() == arrayctl.load("out")["b"].tolist()


def test_pickled_shard_refers_only_to_its_own_sources(monkeypatch):
    np.savez("x.npz", values=np.arange(200), lengths=np.full(100, 2), label=np.arange(100))
    pickled_sizes, create_content = [], TableLoader.create_content

    def record_size(loader, files, *arguments):
        pickled_sizes.append(len(pickle.dumps(files[1])))
        return create_content(loader, files, *arguments)

    for shard_count in (5, 50):
        arrayctl.shard("x.npz", shard_count, output=f"in{shard_count}")
    monkeypatch.setattr(TableLoader, "create_content", record_size)
    for shard_count in (5, 50):
        arrayctl.shard(f"in{shard_count}", shard_count, output=f"out{shard_count}")
    assert pickled_sizes[1] < 1.5 * pickled_sizes[0]

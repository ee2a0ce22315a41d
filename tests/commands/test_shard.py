"""The `shard` command."""

import json
import os
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import arrayctl
from arrayctl import UsageError
from tests.commands.ragged import SEGMENT_LENGTHS, create_ragged_dict
from tests.support import (
    assert_bitwise_equal,
    assert_raises_without_side_effects,
    create_random_array,
    create_unique_filename,
    load_with_library,
    run_cli,
)

SEEDS = st.sampled_from([None, 0, 5])
# A released format: never update this text. The placeholders are the file sizes.
VERSION_1_INDEX = """{
  "arrayctl": 1,
  "kind": "shards",
  "rows": 5,
  "shuffle": null,
  "whole": [
    "classes",
    "step"
  ],
  "files": [
    {
      "name": "shard-00000-of-00002.pt",
      "rows": 3,
      "bytes": %d
    },
    {
      "name": "shard-00001-of-00002.pt",
      "rows": 2,
      "bytes": %d
    }
  ]
}
"""


def shard_and_load(*arguments, **options):
    report = arrayctl.shard(*arguments, **{"output": create_unique_filename(), "threads": 3} | options)
    return [load_with_library(output["path"]) for output in report["outputs"]]


def compute_shard_indexes(row_count, shard_count, seed):
    return np.array_split(
        np.arange(row_count) if seed is None else np.random.RandomState(seed).permutation(row_count),
        shard_count,
    )


@settings(max_examples=150)
@given(
    st.sampled_from([0, 1, 3, 11, 200]),
    st.sampled_from([(), (3,), (5, 4), (900,), (0,)]),
    st.integers(1, 5),
    SEEDS,
    st.sampled_from(["npy", "fortran", "npz", "h5", "record"]),
)
def test_dense_rows(tiny_blocks, row_count, row_shape, shard_count, seed, input_type):
    x, name = create_random_array("int32", (row_count, *row_shape)), create_unique_filename()
    with open(name, "w+b") as file:
        if input_type == "npz":
            np.savez_compressed(file, x=x)
        elif input_type == "h5":
            with h5py.File(file, "w") as container:
                container.create_dataset(
                    "x", data=x, chunks=tuple(min(size, 7) for size in x.shape) if x.size else None
                )
        elif input_type == "record" and x.size:
            records = np.zeros(row_count, [("y", "u1"), ("x", "i4", row_shape)])
            records["x"] = x
            np.save(file, records)
        else:
            np.save(file, np.asfortranarray(x) if input_type == "fortran" else x)
    actual = [
        shard["x"] if isinstance(shard, dict) else shard
        for shard in shard_and_load(name, shard_count, shuffle=seed)
    ]
    assert_bitwise_equal(
        actual, [x[row_indexes] for row_indexes in compute_shard_indexes(row_count, shard_count, seed)]
    )


@settings(max_examples=150)
@given(
    SEGMENT_LENGTHS,
    st.sampled_from([(), (3,), (700,)]),
    st.sampled_from([1, 2, 9]),
    SEEDS,
    st.sampled_from([["lengths"], ["offsets"], ["lengths", "offsets"]]),
)
def test_ragged_rows_are_not_divided(tiny_blocks, lengths, row_shape, shard_count, seed, index_keys):
    lengths = [min(length, 5) for length in lengths] if row_shape == (700,) else lengths
    values = create_random_array("int16", (sum(lengths), *row_shape))
    segments = np.split(values, np.cumsum(lengths, dtype=int))[:-1]

    def create_dataset(row_indexes):
        ragged_arrays = create_ragged_dict([segments[row] for row in row_indexes], values)
        return {f"r/{name}": ragged_arrays[name] for name in ["values", *index_keys]} | {"y": row_indexes}

    np.savez(name := create_unique_filename(".npz"), **create_dataset(np.arange(len(lengths))))
    assert_bitwise_equal(
        shard_and_load(name, shard_count, shuffle=seed),
        [
            create_dataset(row_indexes)
            for row_indexes in compute_shard_indexes(len(lengths), shard_count, seed)
        ],
    )


@pytest.mark.parametrize("shape", [(300_000, 25), (600, 20_000), (3, 3_000_000)])
def test_shuffle_at_default_block_sizes(shape):
    np.save("x.npy", x := create_random_array("int32", shape))
    assert_bitwise_equal(
        shard_and_load("x.npy", 2, shuffle=1),
        [x[row_indexes] for row_indexes in compute_shard_indexes(len(x), 2, 1)],
    )


def test_filenames_row_counts_and_sizes_match_index():
    np.save("x.npy", np.zeros((11, 1000), np.float32))
    output_paths = run_cli("shard x.npy -n 5").stdout.decode().split()
    assert output_paths == [f"x.shards/shard-0000{index}-of-00005.pt" for index in range(5)]
    files = json.loads(Path("x.shards/index.json").read_text())["files"]
    assert [file["rows"] for file in files] == [3, 2, 2, 2, 2]
    assert [(file["name"], file["bytes"]) for file in files] == [
        (Path(path).name, os.path.getsize(path)) for path in output_paths
    ]
    assert files[1]["bytes"] < 9000 and sorted(os.listdir()) == ["x.npy", "x.shards"]


def test_multiple_inputs_with_scalars_strings_and_replicated_arrays():
    np.save("x.npy", x := np.arange(10.0).reshape(5, 2))
    np.savez("more.npz", words=list("abcde"), step=np.int64(7), classes=np.arange(3))
    torch.save({"labels": [0, 1, 2, 3, 4], "note": "hi"}, "y.pt")
    inputs = ["x.npy", "more.npz", "y.pt"]
    assert_raises_without_side_effects(
        arrayctl.shard, inputs, 2, match=["x (5)", "more/classes (3)", "--whole"]
    )
    replicated = {"more/step": np.int64(7), "more/classes": np.arange(3), "y/note": "hi"}
    expected = [
        {
            "x": x[row_indexes].astype("f2"),
            "more/words": ["abcde"[row] for row in row_indexes],
            "y/labels": row_indexes.tolist(),
        }
        | replicated
        for row_indexes in compute_shard_indexes(5, 2, 3)
    ]
    assert_bitwise_equal(shard_and_load(inputs, 2, whole="*classes", shuffle=3, to="half"), expected)
    assert_raises_without_side_effects(arrayctl.shard, ["x.npy", "./x.npy"], 2, match="both be named 'x'")


def test_lengths_option_makes_values_ragged():
    np.save("tokens.npy", tokens := np.arange(6))
    np.save("l.npy", [1, 3, 2])
    np.save("y.npy", [7, 8, 9])
    first_shard, last_shard = (
        create_ragged_dict([tokens[:1], tokens[1:4]], tokens),
        create_ragged_dict([tokens[4:]], tokens),
    )
    assert_bitwise_equal(shard_and_load("tokens.npy", 2, lengths="l.npy"), [first_shard, last_shard])
    actual = shard_and_load(["tokens.npy", "y.npy"], 2, lengths="tok*=l.npy")[1]
    assert_bitwise_equal(
        actual, {f"tokens/{name}": values for name, values in last_shard.items()} | {"y": np.array([9])}
    )
    assert_raises_without_side_effects(
        arrayctl.shard, "y.npy", 2, lengths="l.npy", match=["sum to 6", "3 rows"]
    )


def test_python_list_has_one_dtype_in_all_shards():
    torch.save({"x": torch.ones(2), "y": [1, 1.5]}, "x.pt")
    actual = [shard["y"] for shard in shard_and_load("x.pt", 3, format="npz")]
    assert_bitwise_equal(actual, np.array_split(np.array([1, 1.5]), 3))


def test_row_count_error_has_its_cause_and_remedies_that_work():
    np.savez("x.npz", **{"t/values": np.arange(4), "t/lengths": [3, 1], "y": [1, 2, 3]})
    np.save("l.npy", [2, 1])
    assert_raises_without_side_effects(arrayctl.shard, "x.npz", 2, match=["t (2", "y (3)"])
    for remedy in ({"whole": "y"}, {"exclude": "y"}, {"lengths": "l.npy"}):
        assert shard_and_load("x.npz", 2, **remedy)[1]["t/values"].tolist() == [3]
    np.savez("negative.npz", values=np.arange(4), lengths=[5, -1])
    assert_raises_without_side_effects(arrayctl.shard, "negative.npz", 2, match="-1 at index 1 is negative")
    np.savez("wide.npz", values=np.arange(300), lengths=[299, 1])
    for to, fragment in (("lengths=int8", "299 at index 0"), ("values=int8", "128 at index 128")):
        error = assert_raises_without_side_effects(
            arrayctl.shard, "wide.npz", 2, to=to, shuffle=1, match=fragment
        )
        assert "first axes" not in str(error)


def test_padded_values_with_lengths_are_dense():
    np.savez("x.npz", values=np.ones((2, 4)), lengths=[4, 2])
    assert_bitwise_equal(shard_and_load("x.npz", 2)[1], {"values": np.ones((1, 4)), "lengths": np.array([2])})


@pytest.mark.parametrize(
    "options",
    [{"format": name} for name in ("pt", "npz", "safetensors", "h5")]
    + [{"format": "h5", "compress": "gzip"}],
)
@pytest.mark.parametrize("seed", [None, 1])
def test_max_size_bounds_each_file(options, seed):
    lengths = np.random.default_rng(0).integers(0, 900, 300)
    np.savez("x.npz", values=(values := create_random_array("int64", lengths.sum())), lengths=lengths)
    actual = shard_and_load("x.npz", max_size="0.1MB", shuffle=seed, output="out", **options)
    sizes = [path.stat().st_size for path in sorted(Path("out").glob("shard*"))]
    assert max(sizes) <= 100_000 and min(sizes[:-1]) > (60_000 if "compress" in options else 92_000)
    assert_bitwise_equal(
        np.sort(np.concatenate([np.asarray(shard["values"]) for shard in actual])), np.sort(values)
    )
    assert_raises_without_side_effects(
        arrayctl.shard, "x.npz", max_size="4KiB", match=["row 0", "4,096"], **options
    )


def test_ratio():
    np.save("x.npy", np.arange(17))
    report = arrayctl.shard("x.npy", ratio="train=0.8,val=0.1,test=0.1")
    assert [len(torch.load(f"x.shards/{name}.pt")) for name in ("train", "val", "test")] == [13, 2, 2]
    assert "--shuffle" in report["notes"][0]
    assert [len(shard) for shard in shard_and_load("x.npy", ratio={"a": 1, "b": 1})] == [9, 8]
    assert_raises_without_side_effects(
        arrayctl.shard, "x.npy", ratio="a=99,b=1", output="o", match="b would get none"
    )


@pytest.mark.parametrize(
    ("options", "fragments"),
    [
        ({}, ["-n, --max-size or --ratio"]),
        ({"n": 0}, ["-n", "at least 1"]),
        ({"n": 2, "max_size": 9}, ["-n and --max-size", "exclusive"]),
        ({"n": 1, "ratio": "a=1,b=1"}, ["-n", "at least 2", "found 1"]),
        ({"n": 2, "stratify": "y"}, ["--stratify", "--ratio"]),
        ({"ratio": "a=1", "stratify": "y", "group": "y"}, ["--stratify and --group", "exclusive"]),
        ({"n": 2, "stack": True, "concat": True}, ["--concat and --stack", "exclusive"]),
        ({"n": 2, "ragged": True}, ["--ragged needs --stack"]),
        ({"n": 2, "rename": "x"}, ["--rename", "OLD=NEW"]),
        ({"max_size": "big"}, ["--max-size", "'big'", "500MB"]),
        ({"ratio": "../a=1"}, ["--ratio", "'../a'"]),
        ({"ratio": "a=1,a=2"}, ["--ratio", "'a'", "once"]),
        ({"ratio": "a=0"}, ["--ratio", "above 0"]),
        ({"n": 2, "shuffle": -1}, ["--shuffle", "0 to 4294967295", "-1"]),
        ({"n": 2, "output": "-"}, ["stdout", "-o"]),
    ],
)
def test_invalid_options(options, fragments):
    np.save("x.npy", np.arange(4))
    assert_raises_without_side_effects(arrayctl.shard, "x.npy", match=fragments, error=UsageError, **options)


@pytest.mark.parametrize("format", ["pt", "h5"])
def test_shard_directory_is_resharded(format):
    values = np.arange(20)
    np.savez(
        "x.npz",
        **create_ragged_dict(np.split(values, [1, 1, 7, 12, 13]), values),
        names=list("abcdef"),
        classes=[1, 2],
        step=3,
    )
    arrayctl.shard("x.npz", 4, whole="classes", format=format)
    assert_bitwise_equal(
        shard_and_load("x.shards", 3, shuffle=2), shard_and_load("x.npz", 3, shuffle=2, whole="classes")
    )


@pytest.mark.parametrize("seed", [None, 4])
def test_version_1_index_opens_and_reshards(seed):
    """The directory is built without arrayctl's writer, in the layout that 0.1.0 writes."""
    x, tokens = np.arange(10, dtype=np.float32).reshape(5, 2), np.arange(6, dtype=np.int16)
    segments = np.split(tokens, [1, 1, 3, 6])

    def create_dataset(row_indexes):
        ragged_arrays = create_ragged_dict([segments[row] for row in row_indexes], tokens)
        arrays = {"x": x[row_indexes]} | {f"tokens/{name}": values for name, values in ragged_arrays.items()}
        return arrays | {"classes": np.array([7, 8]), "step": np.array(3)}

    os.mkdir("old")
    shard_rows = {"old/shard-00000-of-00002.pt": [0, 1, 2], "old/shard-00001-of-00002.pt": [3, 4]}
    for path, row_indexes in shard_rows.items():
        torch.save(
            {name: torch.from_numpy(values) for name, values in create_dataset(row_indexes).items()}, path
        )
    Path("old/index.json").write_text(VERSION_1_INDEX % tuple(map(os.path.getsize, shard_rows)))

    for path, row_indexes in shard_rows.items():
        assert_bitwise_equal(arrayctl.load(path), create_dataset(row_indexes))
    assert_bitwise_equal(
        shard_and_load("old", 3, shuffle=seed),
        [create_dataset(row_indexes) for row_indexes in compute_shard_indexes(5, 3, seed)],
    )


def test_force_replaces_only_directory_without_untracked_files():
    np.save("x.npy", np.arange(200))
    os.mkdir("x.shards")
    arrayctl.shard("x.npy", 3)
    assert_raises_without_side_effects(arrayctl.shard, "x.npy", 2, match="--force")
    assert arrayctl.shard("x.npy", 3, skip_existing=True)["skipped"] == ["x.shards"]
    assert_raises_without_side_effects(
        arrayctl.shard, "x.npy", 2, force=True, to="int8", match="128 at index 128"
    )
    assert_raises_without_side_effects(
        arrayctl.shard, "x.shards", 2, force=True, output="x.shards", match="both an output and an input"
    )
    arrayctl.shard("x.npy", 1, force=True)
    assert sorted(os.listdir("x.shards")) == ["index.json", "shard-00000-of-00001.pt"]
    Path("x.shards/untracked.txt").write_text("keep")
    assert_raises_without_side_effects(arrayctl.shard, "x.npy", 2, force=True, match="untracked.txt")


def test_input_from_pipe():
    np.save("x.npy", x := create_random_array("int64", (5000, 100)))
    run_cli("shard - -n 2 -o out", input=Path("x.npy").read_bytes())
    assert_bitwise_equal(torch.load("out/shard-00001-of-00002.pt"), x[2500:])

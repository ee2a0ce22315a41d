"""`shard --ratio` with -n, --max-size, --stratify and --group, and its output as an input."""

import json
import os
import tracemalloc
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import arrayctl
from arrayctl.limits import LIMITS
from arrayctl.ops import set_assignment
from tests.support import (
    assert_bitwise_equal,
    assert_raises_without_side_effects,
    create_unique_filename,
    get_output_paths,
    run_cli,
)

SEEDS = st.sampled_from([None, 0, 1])
WEIGHTS = st.lists(st.sampled_from([1, 2, 3, 8]), min_size=1, max_size=4)
CLASS_SIZES = st.lists(st.sampled_from([1, 1, 2, 5, 10, 33]), min_size=6, max_size=20)


def load_sets(inputs, ratio, **options):
    report = arrayctl.shard(inputs, ratio=ratio, output=create_unique_filename(), **options)
    return [torch.load(path) for path in get_output_paths(report)]


def divide_labeled_rows(class_sizes, weights, dtype, **options):
    """Return each row's class, and the rows of each set."""
    classes = np.random.default_rng(0).permutation(np.arange(len(class_sizes)).repeat(class_sizes))
    np.savez(path := create_unique_filename(".npz"), row=np.arange(len(classes)), y=classes.astype(dtype))
    ratio = {f"set{index}": weight for index, weight in enumerate(weights)}
    sets = load_sets(path, ratio, exclude="y", **options)
    assert all(list(arrays) == ["row"] for arrays in sets)
    rows = [arrays["row"].numpy() for arrays in sets]
    assert sorted(np.concatenate(rows)) == list(range(len(classes)))
    return classes, rows


@settings(max_examples=25)
@given(CLASS_SIZES, WEIGHTS, st.sampled_from(["i8", "f4", "U"]), SEEDS)
def test_each_stratum_is_divided_to_within_one_row(tiny_blocks, class_sizes, weights, dtype, seed):
    assume(sum(class_sizes) >= 2 * sum(weights))
    classes, sets = divide_labeled_rows(class_sizes, weights, dtype, stratify="y", shuffle=seed)
    for rows, weight in zip(sets, weights, strict=True):
        quotas = np.array(class_sizes) * weight / sum(weights)
        assert (np.abs(np.bincount(classes[rows], minlength=len(quotas)) - quotas) < 1).all()
        assert abs(len(rows) - quotas.sum()) < max(1, len(weights) - 1)


@settings(max_examples=25)
@given(CLASS_SIZES, WEIGHTS, st.sampled_from(["i8", "f4", "U"]), SEEDS)
def test_no_group_is_in_two_sets(tiny_blocks, class_sizes, weights, dtype, seed):
    classes, sets = divide_labeled_rows(class_sizes, weights, dtype, group="y", shuffle=seed)
    assert sum(len(set(classes[rows])) for rows in sets) == len(class_sizes) and all(map(len, sets))


@pytest.mark.parametrize("seed", range(4))
def test_groups_follow_the_ratio_despite_one_giant_group(seed):
    _, sets = divide_labeled_rows([700] + [3] * 100, [8, 1, 1], "i8", group="y", shuffle=seed)
    assert [len(rows) for rows in sets] == [802, 99, 99]


def test_seed_determines_the_sets():
    for option in ("stratify", "group"):
        first, second, again = (
            divide_labeled_rows([2] * 50, [4, 1], "i8", shuffle=seed, **{option: "y"}) for seed in (0, 1, 0)
        )
        assert_bitwise_equal(again, first)
        assert set(first[0][first[1][1]]) != set(second[0][second[1][1]])


def test_key_is_read_before_the_cast_and_after_the_selection():
    np.save("x.npy", np.arange(40))
    np.save("y.npy", 4096.0 + np.arange(40) % 4)
    sets = load_sets(["x.npy", "y.npy"], "a=1,b=1", group="y", to="bfloat16", where="x>=21")
    assert [arrays["x"].remainder(4).unique().tolist() for arrays in sets] == [[1, 2], [0, 3]]
    sets = load_sets(["x.npy", "y.npy"], "a=1,b=1", stratify="y", exclude="y", rows="8:16")
    assert_bitwise_equal(sets, [{"x": np.arange(8, 12)}, {"x": np.arange(12, 16)}])


def test_nan_is_one_group_also_from_a_pipe():
    np.save("y.npy", [np.nan, 1, np.nan, -0.0, 0.0, 1])
    run_cli("shard y=- --ratio a=1,b=1,c=1 --group y -o out", input=Path("y.npy").read_bytes())
    actual = [torch.load(f"out/{name}.pt")["y"] for name in "abc"]
    assert_bitwise_equal(actual, [np.full(2, np.nan), np.ones(2), np.array([-0.0, 0.0])])


def test_invalid_keys():
    np.savez("x.npz", x=np.ones((4, 2)), y=np.ones(4))
    for options, fragments in (
        ({"group": "y"}, ["1 distinct", "2 sets"]),
        ({"stratify": "x"}, ["--stratify", "1-D"]),
        ({"group": "z"}, ["--group", "'z'"]),
        ({"stratify": "y", "ratio": "a=99,b=1"}, ["b would get none"]),
    ):
        assert_raises_without_side_effects(
            arrayctl.shard, "x.npz", match=fragments, **{"ratio": "a=1,b=1"} | options
        )


@pytest.mark.parametrize("options", [{"chunk": 8}, {"bin_pack": 8}])
@pytest.mark.parametrize("division", [{}, {"shuffle": 0}, {"shuffle": 0, "group": "author"}])
def test_no_document_is_in_two_sets(tiny_blocks, options, division):
    lengths = np.random.default_rng(0).integers(1, 9, 60)
    documents = np.arange(1, 61).repeat(lengths)
    np.savez("x.npz", values=documents, lengths=lengths, author=np.arange(1, 61) % 10)
    sets = load_sets("x.npz", "train=4,val=1", exclude="author", to="int16", **options, **division)
    tokens = [arrays["padded"][arrays["padded"] > 0].numpy() for arrays in sets]
    assert_bitwise_equal(np.sort(np.concatenate(tokens)), documents.astype("i2"))
    assert [len(set(values)) for values in tokens] == [48, 12]
    assert "group" not in division or [len(set(values % 10)) for values in tokens] == [8, 2]


def test_ratio_with_shard_count():
    np.save("x.npy", np.arange(1000))
    run_cli("shard x.npy --ratio train=98,val=1,test=1 -n 6 --shuffle 0 -o out")
    order = np.random.RandomState(0).permutation(1000)
    for name, rows, shard_count in (
        ("train", order[:980], 4),
        ("val", order[980:990], 1),
        ("test", order[990:], 1),
    ):
        files = json.loads(Path(f"out/{name}/index.json").read_text())["files"]
        assert [file["name"] for file in files] == [
            f"shard-0000{i}-of-0000{shard_count}.pt" for i in range(shard_count)
        ]
        assert_bitwise_equal(
            [torch.load(f"out/{name}/{f['name']}") for f in files], np.array_split(rows, shard_count)
        )
    arrayctl.shard("x.npy", ratio="a=1,b=1", max_size="3KB", output="out", force=True)
    assert sorted(os.listdir("out")) == ["a", "b", "index.json"]
    paths = sorted(Path("out").glob("*/*.pt"))
    assert len(paths) > 2 and max(path.stat().st_size for path in paths) <= 3000
    assert torch.cat([torch.load(path) for path in paths]).tolist() == list(range(1000))


@pytest.mark.parametrize("options", [{}, {"n": 3}, {"is_version_1": True}])
def test_sets_are_mixed_only_by_concat(options):
    np.save("x.npy", np.arange(10))
    arrayctl.shard("x.npy", options.get("n"), ratio="train=8,val=2", output="sets")
    if "is_version_1" in options:
        files = [{"name": "train.pt", "rows": 8, "bytes": 1}, {"name": "val.pt", "rows": 2, "bytes": 1}]
        index = {"arrayctl": 1, "kind": "shards", "rows": 10, "shuffle": None, "whole": [], "files": files}
        Path("sets/index.json").write_text(json.dumps(index))
    train = "sets/train" if "n" in options else "sets/train.pt"
    fragments = [f"such as {train},", "sets/val", "--concat"]
    for extra in ({}, {"merge": True}, {"stack": True}):
        assert_raises_without_side_effects(arrayctl.shard, "sets", 2, match=fragments, **extra)
    assert_raises_without_side_effects(arrayctl.convert, "sets", output="all.pt", match=fragments)
    for source, extra, row_count in ((train, {}, 8), ("sets", {"concat": True}, 10)):
        (path,) = get_output_paths(arrayctl.shard(source, 1, output=create_unique_filename(), **extra))
        assert torch.load(path).tolist() == list(range(row_count))
    assert len(arrayctl.cast("sets", "int8", output="cast/")["outputs"]) == options.get("n", 2)


@pytest.mark.parametrize("option", ["stratify", "group"])
def test_memory_with_a_distinct_value_in_every_row(option, monkeypatch):
    monkeypatch.setattr(LIMITS, "max_gather_indexes", 1000)
    codes, weights = np.arange(200_000, dtype=np.uint32), {"a": Fraction(9), "b": Fraction(1)}
    tracemalloc.start()
    if option == "stratify":
        set_indexes = set_assignment.assign_strata(codes, weights, "x")
    else:
        set_indexes = set_assignment.assign_groups(codes, weights, 0, "x")
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert np.bincount(set_indexes).tolist() == [180_000, 20_000]
    assert peak_bytes < 20 * len(codes)


def test_group_by_the_lengths_of_a_list_of_lists():
    torch.save({"ids": [[1], [2, 3], [4], [5, 6]], "y": torch.arange(4)}, "x.pt")
    arrayctl.shard("x.pt", ratio="a=1,b=1", group="ids/lengths", output="out")
    assert [torch.load(f"out/{name}.pt")["y"].tolist() for name in "ab"] == [[0, 2], [1, 3]]

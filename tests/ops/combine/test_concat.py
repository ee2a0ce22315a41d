"""--concat, against `np.concatenate`."""

import os
from pathlib import Path

import h5py
import netCDF4
import numpy as np
import pytest
import scipy.sparse
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import arrayctl
from tests.commands.ragged import SEGMENT_LENGTHS, create_ragged_dict
from tests.support import (
    assert_bitwise_equal,
    assert_raises_without_side_effects,
    convert_and_load,
    create_random_array,
    create_unique_filename,
    load_with_library,
    record_read_sizes,
    run_cli,
)


def save_arrays(arrays, format_name):
    path = create_unique_filename(".npz")
    (np.savez_compressed if format_name == "deflated" else np.savez)(path, **arrays)
    return path


@settings(max_examples=40)
@given(
    st.lists(st.tuples(SEGMENT_LENGTHS, st.sampled_from(["npz", "deflated"])), min_size=2, max_size=4),
    st.sampled_from([(), (3,), (0,)]),
)
def test_dense_ragged_and_text_columns(tiny_blocks, members, row_shape):
    lengths = [length for member_lengths, _ in members for length in member_lengths]
    values, x = (create_random_array("int16", (n, *row_shape)) for n in (sum(lengths), len(lengths)))
    segments = np.split(values, np.cumsum(lengths, dtype=int))[:-1]
    words = np.array([f"w{row}" for row in range(len(x))], str)

    def create_dataset(rows):
        ragged = {f"r/{k}": v for k, v in create_ragged_dict(segments[rows], values).items()}
        return ragged | {
            "x": x[rows],
            "words": words[rows],
            "rate": np.array(np.nan),
            "classes": np.arange(3),
        }

    paths, start = [], 0
    for member_lengths, format_name in members:
        paths.append(
            save_arrays(create_dataset(slice(start, start := start + len(member_lengths))), format_name)
        )
    actual, _ = convert_and_load(paths, concat=True, whole="classes")
    assert_bitwise_equal(actual, create_dataset(slice(None)) | {"words": words.tolist()})


def test_directory_in_natural_order_gives_bare_tensor():
    os.mkdir("in")
    for index in (10, 2, 1):
        np.save(f"in/{index}.npy", np.full((index, 2), index, np.float32))
    run_cli("convert in --concat")
    expected = np.repeat([1, 2, 10], [2, 4, 20]).reshape(-1, 2).astype(np.float32)
    assert_bitwise_equal(torch.load("in.concat.pt"), expected)


def test_children_of_one_input():
    with h5py.File("x.h5", "w") as file:
        file.update(
            {f"data/{i}/x": np.full(2, i) for i in range(12)} | {f"data/{i}/y": [i] for i in range(12)}
        )
    assert_bitwise_equal(
        convert_and_load("x.h5:data", concat=True)[0], {"x": np.arange(12).repeat(2), "y": np.arange(12)}
    )
    torch.save([(torch.full((2,), i), torch.tensor([-i])) for i in range(12)], "pairs.pt")
    assert_bitwise_equal(
        convert_and_load("pairs.pt", concat=True)[0], {"0": np.arange(12).repeat(2), "1": -np.arange(12)}
    )
    np.save("rows.npy", np.array([np.arange(2), np.arange(3)], object))
    assert_bitwise_equal(convert_and_load("rows.npy", concat=True)[0], np.array([0, 1, 0, 1, 2]))


def test_pipe_among_members_and_dry_run():
    np.save("a.npy", a := create_random_array("float32", (3000, 100)))
    np.save("b.npy", b := create_random_array("float32", (5, 100), 1))
    (plan,) = arrayctl.convert(["b.npy", "a.npy"], concat=True, output="out.npy", dry_run=True)["outputs"]
    assert plan["arrays"][0]["shape"] == [3005, 100] and not os.path.exists("out.npy")
    run_cli("convert b.npy - b.npy --concat -o out.npy", input=Path("a.npy").read_bytes())
    assert_bitwise_equal(np.load("out.npy"), np.concatenate([b, a, b]))


@pytest.mark.parametrize("options", [{}, {"to": "float16"}])
def test_each_byte_of_record_files_is_read_once(monkeypatch, options):
    dtype = np.dtype([(f"f{index}", "f4") for index in range(32)])
    records = np.random.default_rng(0).uniform(1, 2, (170_000, 32)).astype("f4").view(dtype)[:, 0]
    np.save("a.npy", records[:100_000])
    np.save("b.npy", records[100_000:])
    read_sizes = {path: record_read_sizes(monkeypatch, path) for path in ("a.npy", "b.npy")}
    actual, _ = convert_and_load(["a.npy", "b.npy"], concat=True, **options)
    assert_bitwise_equal(
        actual, {name: records[name].astype(options.get("to", "f4")) for name in dtype.names}
    )
    for path, sizes in read_sizes.items():
        assert 0.999 < sum(sizes) / os.path.getsize(path) < 1.01


def test_to_unifies_only_the_dtypes_that_it_selects():
    np.savez("a.npz", x=np.float32([0.1]), y=np.int32([50257]))
    np.savez("b.npz", x=np.float64([0.1]), y=np.int64([257]))
    inputs, options = ["a.npz", "b.npz"], {"concat": True, "output": "out.pt"}
    assert_raises_without_side_effects(
        arrayctl.convert, inputs, match=["b.npz:x", "float64", "a.npz:x", "--to 'x=DTYPE'"], **options
    )
    assert_raises_without_side_effects(arrayctl.cast, inputs, "float16", match="--to 'y=DTYPE'", **options)
    assert_raises_without_side_effects(
        arrayctl.cast, inputs, ["x=half", "y=int16"], match="a.npz:y: 50257 at index 0", **options
    )
    arrayctl.cast(inputs, ["float16", "y=int64"], **options)
    assert_bitwise_equal(torch.load("out.pt"), {"x": np.float16([0.1, 0.1]), "y": np.array([50257, 257])})


@pytest.mark.parametrize(
    ("changes", "fragments", "remedy"),
    [
        ({"z": [1]}, ["b.npz has the key 'z'", "a.npz", "--exclude 'z'"], {"exclude": "z"}),
        ({"x": np.ones((2, 4))}, ["b.npz:x", "(4,)", "a.npz:x", "(3,)"], {"exclude": "x"}),
        ({"rate": 8}, ["a.npz:rate and b.npz:rate differ", "--exclude 'rate'"], {"exclude": "rate"}),
        (
            {"classes": [1, 0]},
            ["a.npz:classes and b.npz:classes differ"],
            {"exclude": "classes", "whole": ()},
        ),
        ({"r/lengths": [1, 1]}, ["b.npz:r/lengths sum to 2", "3 rows"], {"exclude": "r"}),
    ],
)
def test_members_that_disagree(changes, fragments, remedy):
    arrays = {"x": np.ones((2, 3)), "y": [1, 2], "rate": 16, "classes": [0, 1]}
    arrays |= {"r/values": [1, 2, 3], "r/lengths": [1, 2]}
    np.savez("a.npz", **arrays)
    np.savez("b.npz", **arrays | changes)
    options = {"concat": True, "whole": "classes"}
    assert_raises_without_side_effects(
        arrayctl.convert, ["a.npz", "b.npz"], concat=True, whole="classes", match=fragments
    )
    assert convert_and_load(["a.npz", "b.npz"], **options | remedy)[0]["y"].tolist() == [1, 2, 1, 2]


def test_python_lists_are_appended_only_if_they_have_a_value_for_each_row():
    for name, labels in (("a.pt", ["p", "q"]), ("b.pt", ["r"])):
        torch.save({"data": {"x": torch.ones(len(labels)), "labels": labels}, "classes": ["p", "q"]}, name)
    assert_bitwise_equal(
        convert_and_load(["a.pt", "b.pt"], concat=True)[0],
        {"data": {"x": torch.ones(3), "labels": ["p", "q", "r"]}, "classes": ["p", "q"]},
    )


def test_attributes_that_differ_are_dropped():
    for name in ("a", "b"):
        with h5py.File(f"{name}.h5", "w") as file:
            file.create_dataset("x", data=[1.0]).attrs.update(units="m", source=name)
    report = arrayctl.convert(["a.h5", "b.h5"], concat=True, output="out.h5")
    with h5py.File("out.h5") as file:
        assert dict(file["x"].attrs) == {"units": "m"} and "x.source" in report["notes"][0]


def test_sparse_matrices():
    blocks = [scipy.sparse.random_array((n, 5), density=0.4, rng=n, format="csr") for n in (3, 6)]
    expected, paths = scipy.sparse.vstack(blocks).toarray(), ["a.npz", "b.npz"]
    for path, block in zip(paths, blocks, strict=True):
        scipy.sparse.save_npz(path, block)
    arrayctl.convert(paths, concat=True, output="out.npz")
    assert_bitwise_equal(scipy.sparse.load_npz("out.npz").toarray(), expected)
    assert_raises_without_side_effects(arrayctl.convert, paths, stack=True, match=["sparse", "--concat"])
    scipy.sparse.save_npz("b.npz", blocks[1].tocsc())
    arrayctl.convert(paths, concat=True, dense=True, output="dense.npy")
    assert_bitwise_equal(load_with_library("dense.npy"), expected)


def write_netcdf(path, units, fill_value=-1, **attributes):
    with netCDF4.Dataset(path, "w") as file:
        file.createDimension("time", 2)
        file.createVariable("time", "f8", "time").setncatts({"units": units, "bounds": "edges", **attributes})
        file["time"][:] = file.createVariable("edges", "f8", "time")[:] = [0, 1]
        file.createVariable("count", "i2", "time", fill_value=fill_value)[:] = [7, fill_value]


@pytest.mark.parametrize("mode", ["concat", "stack"])
def test_members_whose_values_have_different_meanings(mode):
    write_netcdf("a.nc", "days since 2020-01-01")
    write_netcdf("b.nc", "days since 2021-01-01")
    write_netcdf("c.nc", "days since 2020-01-01", calendar="noleap")
    write_netcdf("d.nc", "days since 2020-01-01", -2, calendar="gregorian")
    for path, exclude, match in (
        ("b.nc", (), ["b.nc:", "2021-01-01", "a.nc:", "2020-01-01", "--raw"]),
        ("b.nc", "time", "--exclude 'edges'"),
        ("c.nc", (), "calendar 'noleap'"),
        ("d.nc", (), "marks missing elements with [-2]"),
    ):
        options = {mode: True, "output": "out.pt", "exclude": exclude}
        assert_raises_without_side_effects(arrayctl.convert, ["a.nc", path], match=match, **options)
    for options in ({"raw": True}, {"exclude": ["time", "edges"]}):
        actual, _ = convert_and_load(["a.nc", "b.nc"], **{mode: True} | options)
        assert actual["count"].flatten().tolist() == [7, -1, 7, -1]


def test_row_count_mismatches_that_cancel():
    np.savez("a.npz", x=np.arange(3), y=np.arange(4))
    np.savez("b.npz", x=np.arange(4), y=np.arange(3))
    inputs, match = ["a.npz", "b.npz"], ["a.npz: the first axes differ: x (3), y (4)", "--exclude"]
    assert_raises_without_side_effects(arrayctl.shard, inputs, 2, concat=True, match=match)
    assert arrayctl.load(inputs, concat=True, exclude="y")["x"].tolist() == [0, 1, 2, 0, 1, 2, 3]

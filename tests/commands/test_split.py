"""The `split` command."""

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
from tests.commands.ragged import SEGMENT_LENGTHS, create_ragged_dict
from tests.support import (
    assert_bitwise_equal,
    assert_raises_without_side_effects,
    create_random_array,
    create_unique_filename,
    load_with_library,
    load_with_torch,
    record_read_sizes,
    run_cli,
)


def compute_split_lengths(lengths, part_count):
    return [len(piece) for length in lengths for piece in np.array_split(np.empty(length), part_count)]


def split_and_load(lengths, part_count, **options):
    np.save(name := create_unique_filename(".npy"), lengths)
    return [
        load_with_torch(output["path"])
        for output in arrayctl.split(name, part_count, threads=3, **options)["outputs"]
    ]


@pytest.mark.parametrize(
    ("lengths", "part_count", "expected"),
    [
        ([5], 3, [2, 2, 1]),
        ([2], 3, [1, 1, 0]),
        ([9, 4, 5], 3, [3, 3, 3, 2, 1, 1, 2, 2, 1]),
        ([3, 4, 5], 5, [1, 1, 1, 0, 0, 1, 1, 1, 1, 0, 1, 1, 1, 1, 1]),
        ([2**63 - 1], 2, [2**62, 2**62 - 1]),
    ],
)
def test_known_splits(lengths, part_count, expected):
    assert split_and_load(np.array(lengths), part_count)[0].tolist() == expected


@given(
    st.lists(st.integers(0, 127), max_size=80),
    st.sampled_from([1, 2, 3, 13, 33, 300]),
    st.sampled_from(["i1", "u1", ">i4", "i8", "u8", "f2", "f8"]),
)
def test_lengths_match_array_split(tiny_blocks, lengths, part_count, dtype):
    expected_dtype = "i8" if "f" in dtype else dtype
    assert_bitwise_equal(
        split_and_load(np.array(lengths, dtype), part_count)[0],
        np.array(compute_split_lengths(lengths, part_count), expected_dtype),
    )


@settings(max_examples=150)
@given(
    SEGMENT_LENGTHS,
    st.sampled_from([1, 2, 3, 7]),
    st.sampled_from([(), (3,), (2, 50), (0,)]),
    st.booleans(),
    st.booleans(),
)
def test_values_and_parts(tiny_blocks, lengths, part_count, row_shape, use_offsets, is_compressed):
    values = create_random_array("int16", (sum(lengths), *row_shape))
    (np.savez_compressed if is_compressed else np.savez)(name := create_unique_filename(".npz"), v=values)
    input_array = np.array([0, *np.cumsum(lengths)] if use_offsets else lengths, np.int32)
    options = {"values": f"{name}:v", "offsets": use_offsets, "to": "int32"}
    segments = np.split(values.astype(np.int32), np.cumsum(lengths, dtype=int))[:-1]
    split_segments, template = (
        [np.array_split(segment, part_count) for segment in segments],
        values.astype(np.int32),
    )
    assert_bitwise_equal(
        split_and_load(input_array, part_count, **options),
        [create_ragged_dict([piece for row in split_segments for piece in row], template, np.int32)],
    )
    assert_bitwise_equal(
        split_and_load(input_array, part_count, parts=True, **options),
        [
            create_ragged_dict([row[part_index] for row in split_segments], template, np.int32)
            for part_index in range(part_count)
        ],
    )


def test_parts_read_values_once_and_write_index(monkeypatch):
    lengths = np.random.default_rng(0).integers(0, 40, 100_000)
    np.save("l.npy", lengths)
    np.save("v.npy", values := np.arange(lengths.sum()))
    read_sizes = record_read_sizes(monkeypatch, "v.npy")
    arrayctl.split("l.npy", 8, values="v.npy", parts=True)
    assert values.nbytes <= sum(read_sizes) < values.nbytes * 1.01
    files = json.loads(Path("l.split8/index.json").read_text())["files"]
    assert files[7] == {
        "name": "part-00007-of-00008.pt",
        "rows": 100_000,
        "bytes": os.path.getsize("l.split8/part-00007-of-00008.pt"),
    }
    concatenated = np.concatenate(
        [torch.load(f"l.split8/{file['name']}")["values"].numpy() for file in files]
    )
    assert_bitwise_equal(np.sort(concatenated), values)


def test_part_count_above_open_file_limit():
    np.save("v.npy", np.arange(150))
    assert [part["values"].tolist() for part in split_and_load([150], 150, values="v.npy", parts=True)] == [
        [index] for index in range(150)
    ]


@pytest.mark.parametrize("format", ["pt", "npz", "h5", "safetensors"])
def test_output_can_be_split_again(format):
    np.save("l.npy", [8, 3])
    np.save("v.npy", np.arange(11.0))
    arrayctl.split("l.npy", 2, values="v.npy", format=format)
    arrayctl.split(f"l.split2.{format}", 2, output="again.npz")
    expected = {"values": np.arange(11.0), "lengths": np.array([2, 2, 2, 2, 1, 1, 1, 0])}
    assert_bitwise_equal(
        load_with_library("again.npz"), expected | {"offsets": np.array([0, 2, 4, 6, 8, 9, 10, 11, 11])}
    )


def test_ragged_input_includes_its_values():
    with h5py.File("x.h5", "w") as file:
        rows = file.create_dataset("rows", (2,), h5py.vlen_dtype("f4"))
        rows[0], rows[1] = [1, 2, 3], [4, 5]
    run_cli("split x.h5:rows -n 2 --parts --to half --to lengths=int32")
    expected = {"values": np.array([3, 5], "f2"), "lengths": np.array([1, 1], "i4"), "offsets": np.arange(3)}
    assert_bitwise_equal(load_with_torch("x.rows.split2/part-00001-of-00002.pt"), expected)


def test_output_loads_as_nested_tensor():
    np.save("v.npy", values := np.random.default_rng(0).normal(size=(14, 4)).astype("f4"))
    (result,) = split_and_load([9, 5], 2, values="v.npy")
    layer = torch.nn.Linear(4, 3)
    rows = layer(torch.nested.nested_tensor_from_jagged(result["values"], result["offsets"])).unbind()
    assert [len(row) for row in rows] == [5, 4, 3, 2]
    torch.testing.assert_close(torch.cat(rows), layer(torch.from_numpy(values)))


def test_offsets_are_summed_in_int64():
    with h5py.File("v.h5", "w") as file:
        file.create_dataset("v", (2**31, 0), "u1")
    (result,) = split_and_load(np.array([2**31 - 1, 1], np.int32), 1, values="v.h5:v")
    assert result["offsets"].tolist() == [0, 2**31 - 1, 2**31] and result["lengths"].dtype == torch.int32


def test_lengths_from_pipe():
    np.save("l.npy", lengths := np.arange(400_000))
    Path("out.pt").write_bytes(run_cli("split - -n 3 --threads 4", input=Path("l.npy").read_bytes()).stdout)
    assert_bitwise_equal(torch.load("out.pt").view(-1, 3).sum(1), lengths)


@pytest.mark.parametrize("parts", [False, True])
@pytest.mark.parametrize(
    ("lengths", "options", "fragment"),
    [
        ([2, -1], {}, "-1 at index 1 is negative"),
        ([2, 2.5], {}, "2.5 at index 1 is not an integer"),
        ([np.nan], {}, "nan at index 0"),
        ([1e30], {}, "too large"),
        ([[2, 3]], {}, "shape (1, 2)"),
        ([True], {}, "bool"),
        ([2, 2], {}, "sum to 4, but v.npy has 5 rows"),
        ([2**62] * 4 + [5], {}, "exceeds int64"),
        ([0, 4, 3, 5], {"offsets": True}, "from 4 to 3 at index 2"),
        ([1, 5], {"offsets": True}, "start at 0"),
        ([2, 3], {"to": "int8"}, "v.npy:values: 200 at index 2"),
    ],
)
def test_invalid_lengths_or_values(lengths, options, fragment, parts):
    np.save("l.npy", lengths)
    np.save("v.npy", np.arange(5) * 100)
    assert_raises_without_side_effects(
        arrayctl.split, "l.npy", 2, values="v.npy", parts=parts, match=fragment, **options
    )


def test_invalid_arguments():
    np.save("l.npy", [2, -1])
    np.savez("x.npz", a=[1], b=[2])
    np.savez("r.npz", values=[1, 2, 3], lengths=[2])
    assert_raises_without_side_effects(arrayctl.split, "l.npy", 3, match="index 1")
    assert_raises_without_side_effects(
        arrayctl.split, "l.npy", 0, match="at least 1", error=arrayctl.UsageError
    )
    assert_raises_without_side_effects(arrayctl.split, "l.npy", 2, parts=True, match="--values")
    assert_raises_without_side_effects(arrayctl.split, "x.npz", 2, match=["a, b", "FILE:KEY"])
    assert_raises_without_side_effects(arrayctl.split, "r.npz", 2, match=["sum to 2", "3 rows"])


@pytest.mark.parametrize("parts", [False, True])
def test_repeated_values(parts):
    np.save("l.npy", [3, 2])
    np.save("a.npy", a := np.arange(5))
    np.save("b.npy", np.array(list("vwxyz")))
    result = run_cli(f"split l.npy -n 2 --values a.npy --values words=b.npy{' --parts' * parts}")
    rows, lengths = ([2, 4], [1, 1]) if parts else (range(5), [2, 1, 1, 1])
    expected = {
        "values/a": a[rows],
        "values/words": ["vwxyz"[row] for row in rows],
        "lengths": np.array(lengths),
    }
    assert_bitwise_equal(
        torch.load(result.stdout.split()[-1].decode()), expected | {"offsets": np.cumsum([0, *lengths])}
    )


@settings(max_examples=25)
@given(SEGMENT_LENGTHS, st.sampled_from([1, 3]), st.booleans())
def test_several_ragged_columns(tiny_blocks, lengths, part_count, parts):
    values = {
        key: create_random_array("int16", (sum(lengths), *shape)) for key, shape in (("a", ()), ("b", (2,)))
    }
    segments = {
        key: np.split(values[key], np.cumsum(sizes, dtype=int))[:-1]
        for key, sizes in (("a", lengths), ("b", lengths[::-1]))
    }

    def create_dataset(select_pieces):
        arrays = {"y": np.arange(len(lengths))}
        for key, rows in segments.items():
            pieces = [piece for row in rows for piece in select_pieces(row)]
            arrays |= {f"{key}/{k}": v for k, v in create_ragged_dict(pieces, values[key]).items()}
        return arrays

    np.savez(name := create_unique_filename(".npz"), **create_dataset(lambda row: [row]))
    selections = [slice(part, part + 1) for part in range(part_count)] if parts else [slice(None)]
    assert_bitwise_equal(
        [
            load_with_torch(output["path"])
            for output in arrayctl.split(name, part_count, parts=parts)["outputs"]
        ],
        [create_dataset(lambda row, s=s: np.array_split(row, part_count)[s]) for s in selections],
    )


def test_concatenated_lengths_and_the_lengths_keyword():
    np.save("a.npy", [3])
    np.save("b.npy", [2])
    np.save("v.npy", np.arange(5))
    arrayctl.split(["a.npy", "b.npy"], 2, concat=True, values="v.npy", rename="=text/", output="out.pt")
    assert torch.load("out.pt")["text/lengths"].tolist() == [2, 1, 1, 1]
    arrayctl.split(lengths="a.npy", n=2)
    assert torch.load("a.split2.pt").tolist() == [2, 1]


def test_rows_are_selected_by_an_excluded_key():
    np.savez("x.npz", sizes=[3, 4, 5], y=[1, 0, 1])
    arrayctl.split("x.npz", 2, key="sizes", where="y==1", output="out.pt")
    assert torch.load("out.pt").tolist() == [2, 1, 3, 2]


@pytest.mark.parametrize("lengths", [[1], [1, 2, 3]])
def test_piece_count_beyond_any_file(lengths):
    np.save("l.npy", lengths)
    assert "is too large" in run_cli("split l.npy -n 4611686018427387903", 2).stderr

"""Headerless files, --separator, llm.c and Megatron."""

import gzip
import os
import struct
from pathlib import Path

import numpy as np
import pytest

import arrayctl
from tests.support import (
    assert_bitwise_equal,
    assert_raises_without_side_effects,
    convert_and_load,
    create_random_array,
    load_with_library,
    run_cli,
)

ROWS = [[1, 2], [], [3, 4, 5], [6]]


def save_megatron(prefix, dtype="u2", code=8, rows=ROWS, bounds=None, modes=b""):
    lengths = np.array(list(map(len, rows)), "<i4")
    offsets = (lengths.cumsum(dtype="<i8") - lengths) * np.dtype(dtype).itemsize
    bounds = np.array(range(len(rows) + 1) if bounds is None else bounds, "<i8")
    header = b"MMIDIDX\0\0" + struct.pack("<QBQQ", 1, code, len(rows), len(bounds))
    Path(f"{prefix}.idx").write_bytes(b"".join([header, lengths, offsets, bounds, modes]))
    values = np.array([value for row in rows for value in row], dtype)
    values.tofile(f"{prefix}.bin")
    return {"values": values, "lengths": lengths.astype(np.int64)}


def save_llmc(path, tokens):
    magic_and_version = (20240520, 1) if tokens.itemsize == 2 else (20240801, 7)
    Path(path).write_bytes(struct.pack("<3i1012x", *magic_and_version, len(tokens)) + tokens.tobytes())


@pytest.mark.parametrize(
    ("argument", "shape"), [("uint16", (24,)), ("bfloat16,3", (8, 3)), ("float32,2,3", (4, 2, 3))]
)
def test_headerless_file(argument, shape):
    dtype = argument.split(",")[0]
    Path("x.bin").write_bytes((values := create_random_array(dtype, shape)).tobytes())
    assert_raises_without_side_effects(arrayctl.convert, "x.bin", match="--binary")
    assert_bitwise_equal(convert_and_load("x.bin", binary=argument)[0], values)


@pytest.mark.parametrize(
    "prefix", [b"\x80\x02", b"\x1f\x8b", b"\x10\0\0\0\0\0\0\0{\0", b"\xff\xff\xff\xff\x08\0\0\0"]
)
def test_tokens_that_resemble_a_header(prefix):
    Path("x.bin").write_bytes(data := prefix + bytes(30))
    assert_bitwise_equal(convert_and_load("x.bin", binary="uint16")[0], np.frombuffer(data, np.uint16))


def test_binary_applies_only_to_headerless_files():
    os.mkdir("in")
    np.arange(3, dtype=np.uint16).tofile("in/x.bin")
    np.save("in/y.npy", np.arange(3.0))
    Path("in/prepare.py").write_text("pass")
    arrayctl.convert("in", binary="uint16", output="out")
    actual = {name: load_with_library(f"out/{name}") for name in os.listdir("out")}
    assert_bitwise_equal(actual, {"x.pt": np.arange(3, dtype=np.uint16), "y.pt": np.arange(3.0)})


def test_compressed_tokens_are_piped_in():
    Path("x.bin.gz").write_bytes(gzip.compress(data := np.arange(9, dtype=np.uint8).tobytes()))
    assert_raises_without_side_effects(arrayctl.convert, "x.bin.gz", binary="uint8", match="gunzip -c")
    run_cli("convert - --binary uint8 -o out.npy", input=data)
    assert_bitwise_equal(np.load("out.npy"), np.arange(9, dtype=np.uint8))


@pytest.mark.parametrize(
    ("argument", "fragment"),
    [("uint16,4", "multiple of 8 bytes"), ("uint16,0", "positive"), ("uint16,x", "positive"), ("u", "dtype")],
)
def test_invalid_row_type_is_rejected(argument, fragment):
    Path("x.bin").write_bytes(bytes(12))
    assert_raises_without_side_effects(arrayctl.convert, "x.bin", binary=argument, match=fragment)


@pytest.mark.parametrize(("vocabulary_size", "last_token"), [(1, 0), (3, 1), (400, 0), (400, 1)])
def test_separator(vocabulary_size, last_token, tiny_blocks):
    tokens = np.random.default_rng(0).integers(0, vocabulary_size, 3000, np.uint16)
    tokens[-1] = last_token
    tokens.tofile("x.bin")
    lengths = np.array([len(row) for row in np.split(tokens, np.flatnonzero(tokens[:-1] == 0) + 1)])
    expected = {"values": tokens, "lengths": lengths, "offsets": np.append(0, lengths.cumsum())}
    assert_bitwise_equal(convert_and_load("x.bin", binary="uint16", separator=0)[0], expected)


def test_separator_requires_one_array_of_tokens():
    np.savez("x.npz", a=np.array([1, 0, 2], np.uint8), b=[1, 2])
    assert_raises_without_side_effects(arrayctl.convert, "x.npz", separator=0, match="select one with --key")
    assert_raises_without_side_effects(arrayctl.convert, "x.npz:a", separator=256, match="from 0 to 255")
    assert convert_and_load("x.npz", separator=0, key="a")[0]["a/lengths"].tolist() == [2, 1]


@pytest.mark.parametrize("dtype", ["uint16", "uint32"])
def test_llmc(dtype):
    save_llmc("x.bin", tokens := create_random_array(dtype, 50))
    assert_bitwise_equal(convert_and_load("x.bin", binary="uint8")[0], tokens)
    run_cli("convert - -o out.npy", input=(data := Path("x.bin").read_bytes()))
    assert_bitwise_equal(np.load("out.npy"), tokens)
    for content, fragment in [(data[:6], "truncated"), (data[:-1], "truncated"), (data * 2, "inconsistent")]:
        Path("x.bin").write_bytes(content)
        assert_raises_without_side_effects(arrayctl.convert, "x.bin", match=["x.bin", fragment])


@pytest.mark.parametrize(
    ("dtype", "code"), [("u2", 8), ("i4", 4), ("f8", 6), ("f4", 6), ("f4", 7), ("f8", 7)]
)
@pytest.mark.parametrize("rows", [ROWS, [[1], []]])
def test_megatron(dtype, code, rows):
    expected = save_megatron("x", dtype, code, rows)
    assert_bitwise_equal(convert_and_load("x.idx")[0], expected)


def test_megatron_documents_and_modes():
    expected = save_megatron("x", bounds=[0, 3, 4], modes=bytes([0, 1, 1, 0]))
    expected |= {"document": np.array([0, 0, 0, 1]), "mode": np.array([0, 1, 1, 0], np.int8)}
    assert_bitwise_equal(convert_and_load("x.idx")[0], expected)


def test_megatron_files_are_one_input():
    os.mkdir("in")
    save_megatron("in/x")
    report = arrayctl.shard("in", 2, output="shards")
    assert [load_with_library(output["path"])["values"].tolist() for output in report["outputs"]] == [
        [1, 2],
        [3, 4, 5, 6],
    ]
    assert not report["notes"]
    assert_raises_without_side_effects(arrayctl.convert, "in/x.bin", match="name its index, in/x.idx")
    options = {"output": "in/x.bin", "format": "pt", "force": True}
    assert_raises_without_side_effects(arrayctl.convert, "in/x.idx", match="an input", **options)
    assert "name the .idx file" in run_cli("info -", 1, input=Path("in/x.idx").read_bytes()).stderr


def test_inconsistent_megatron_files_are_rejected():
    save_megatron("x")
    index = Path("x.idx").read_bytes()
    for size in range(1, len(index)):
        Path("x.idx").write_bytes(index[:size])
        assert_raises_without_side_effects(arrayctl.convert, "x.idx", match=["x.idx", "truncated"])
    Path("x.idx").write_bytes(index[:34] + struct.pack("<2i", 1, 1) + index[42:])
    assert_raises_without_side_effects(arrayctl.convert, "x.idx", match="offset of sequence 1")
    Path("x.idx").write_bytes(index)
    os.truncate("x.bin", 10)
    assert_raises_without_side_effects(
        arrayctl.convert, "x.idx", match=["x.bin: truncated", "12 bytes, found 10"]
    )
    os.remove("x.bin")
    assert_raises_without_side_effects(arrayctl.convert, "x.idx", match="cannot read x.bin")

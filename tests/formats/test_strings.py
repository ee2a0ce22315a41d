"""Text and byte strings."""

import h5py
import numpy as np
import pytest
import torch

import arrayctl
from tests.support import (
    assert_bitwise_equal,
    assert_raises_without_side_effects,
    convert_and_load,
    get_output_paths,
    load_with_library,
)

JPEG_BUFFERS = np.array([b"\xff\xd8\xff\xe0\0\x10JFIF\0\xff\xd9", b"\xff\xd8\0\0\xff\xd9", b"", b"ab"], "S16")


def test_text():
    values = np.array([["é", ""], ["a\0b", "c"]], ">U3")
    np.savez("x.npz", u=values, one=np.array("x"), utf8=np.array(["°C".encode()]))
    assert convert_and_load("x.npz")[0] == {"u": values.tolist(), "one": "x", "utf8": ["°C"]}


@pytest.mark.parametrize("values", [JPEG_BUFFERS, np.array([b"\xb0C"]), np.array([[b"a\0b"]])])
def test_binary_strings_stay_bytes_in_pt(tiny_blocks, values):
    np.save("x.npy", values)
    assert convert_and_load("x.npy")[0] == values.tolist()


@pytest.mark.parametrize("suffix", [".npy", ".npz"])
@pytest.mark.parametrize("values", [JPEG_BUFFERS, np.array(["é".encode(), b""] * 99, "S5"), np.array(b"csr")])
def test_fixed_length_bytes_keep_their_dtype(tiny_blocks, values, suffix):
    np.savez_compressed("x.npz", data=values)
    arrayctl.convert("x.npz", output=f"y{suffix}")
    assert_bitwise_equal(load_with_library(f"y{suffix}"), values if suffix == ".npy" else {"data": values})


def test_as_uint8_reads_every_byte():
    np.savez("x.npz", jpeg=JPEG_BUFFERS, void=JPEG_BUFFERS.view("V16"), text=["a"])
    expected = JPEG_BUFFERS.view(np.uint8).reshape(4, 16)
    actual = convert_and_load("x.npz", reinterpret="uint8")[0]
    assert_bitwise_equal(actual, {"jpeg": expected, "void": expected, "text": ["a"]})


def test_shuffled_shards_keep_the_stored_width():
    np.savez("x.npz", jpeg=JPEG_BUFFERS, y=np.arange(4))
    paths = get_output_paths(arrayctl.shard("x.npz", 4, shuffle=1, format="npz", output="a"))
    for shard in map(load_with_library, paths):
        assert_bitwise_equal(shard["jpeg"], JPEG_BUFFERS[shard["y"]])


def test_list_of_bytes_becomes_fixed_length():
    torch.save({"jpeg": JPEG_BUFFERS.tolist()}, "x.pt")
    arrayctl.convert("x.pt", output="x.npy")
    assert_bitwise_equal(np.load("x.npy"), np.array(JPEG_BUFFERS.tolist()))


@pytest.mark.parametrize("strings", [[b"\xff", b"\xff\0"], ["a", "b\0"]])
def test_trailing_nul_is_never_dropped(strings):
    np.save("x.npy", np.array(strings, object))
    fragments = ["string 1 ends in NUL", "write .pt"]
    assert_raises_without_side_effects(arrayctl.convert, "x.npy", output="y.npz", match=fragments)
    assert convert_and_load("x.npy")[0] == strings


@pytest.mark.filterwarnings("ignore:Custom dtypes are saved as python objects")
@pytest.mark.parametrize("options", [{}, {"coerce": False}, {"na_object": None}, {"na_object": np.nan}])
def test_string_dtype(options):
    values = np.array([["é", ""], ["x" * 300, "a\0"]], np.dtypes.StringDType(**options))
    np.save("x.npy", values)
    np.savez_compressed("x.npz", x=values.T)
    assert convert_and_load("x.npy")[0] == values.tolist()
    assert convert_and_load("x.npz")[0] == {"x": values.T.tolist()}


def test_object_array_of_bytes():
    buffers = [b"\xff\xd8\0", b"", b"a"]
    np.save("x.npy", np.array(buffers, object))
    assert convert_and_load("x.npy")[0] == buffers
    actual = convert_and_load("x.npy", reinterpret="uint8")[0]
    assert [bytes(row.tolist()) for row in actual["values"].split(actual["lengths"].tolist())] == buffers


@pytest.mark.parametrize("compress", [None, "gzip"])
def test_binary_strings_in_hdf5(compress):
    with h5py.File("x.h5", "w") as file:
        file["jpeg"] = JPEG_BUFFERS
    np.savez("x.npz", jpeg=JPEG_BUFFERS)
    for source in ("x.h5", "x.npz"):
        arrayctl.convert(source, output="y.h5", compress=compress, force=True)
        assert_bitwise_equal(load_with_library("y.h5"), {"jpeg": JPEG_BUFFERS})
    assert convert_and_load("x.h5")[0] == {"jpeg": JPEG_BUFFERS.tolist()}


@pytest.mark.parametrize("shard_format", ["npz", "h5", "pt"])
def test_resharding_keeps_binary_strings(shard_format):
    np.savez("x.npz", jpeg=JPEG_BUFFERS, y=np.arange(4))
    # The last two shards contain only valid UTF-8.
    arrayctl.shard("x.npz", 4, format=shard_format, output="a")
    (path,) = get_output_paths(arrayctl.shard("a", 1, format="npz", output="b"))
    assert load_with_library(path)["jpeg"].tolist() == JPEG_BUFFERS.tolist()

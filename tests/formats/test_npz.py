""".npz archives."""

import contextlib
import pickle
import struct
import tracemalloc
import zipfile
import zlib
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import arrayctl
from arrayctl.commands.config import create_run_context, parse_read_config
from arrayctl.commands.input_reader import InputReader
from arrayctl.engine.context import TaskContext
from arrayctl.storage.input_spec import parse_single_input
from tests.formats.npy_files import serialize_npy
from tests.support import (
    assert_bitwise_equal,
    assert_raises_without_side_effects,
    convert_and_load,
    create_random_array,
    create_unique_filename,
    load_with_library,
    run_cli,
)


@given(
    st.lists(st.sampled_from([1, 2, 3, 17, 40]), min_size=1, max_size=3),
    st.sampled_from([">f4", "u1", "<c16", ">i8"]),
    st.booleans(),
)
def test_fortran_order_and_byte_order(tiny_blocks, shape, dtype, is_compressed):
    values = np.asfortranarray(create_random_array(dtype, shape))
    (np.savez_compressed if is_compressed else np.savez)(name := create_unique_filename(".npz"), x=values)
    assert_bitwise_equal(convert_and_load(f"{name}:x")[0], values)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_flipped_bit_is_detected(save):
    save("x.npz", x=create_random_array("uint8", 3_000_000))
    data = bytearray(Path("x.npz").read_bytes())
    data[2_000_000] ^= 4
    Path("x.npz").write_bytes(data)
    assert_raises_without_side_effects(arrayctl.convert, "x.npz", match=["x.npz:x", "corrupt"])
    assert_raises_without_side_effects(arrayctl.shard, "x.npz", 2, match="corrupt")
    assert_raises_without_side_effects(arrayctl.info, "x.npz", stats=True, match="corrupt")
    assert_raises_without_side_effects(arrayctl.diff, "x.npz", "x.npz", match="corrupt")
    assert_raises_without_side_effects(arrayctl.load, "x.npz", match="corrupt")


def test_non_array_members_are_skipped():
    with zipfile.ZipFile("x.npz", "w") as archive:
        archive.writestr("readme.txt", "hello")
    assert_raises_without_side_effects(
        arrayctl.convert, "x.npz", match=["neither .npz nor .pt", "readme.txt"]
    )
    with zipfile.ZipFile("x.npz", "a") as archive:
        archive.writestr("a.npy", serialize_npy(np.ones(1)))
    actual, notes = convert_and_load("x.npz")
    assert list(actual) == ["a"] and "readme.txt is skipped" in notes


def test_last_member_of_a_name_is_read():
    with zipfile.ZipFile("x.npz", "w") as archive:
        archive.writestr("x.npy", serialize_npy(np.zeros(2, [("field", "u1")])))
        archive.writestr("y.npy", serialize_npy(np.ones(1)))
        with pytest.warns(UserWarning, match="Duplicate name"):
            archive.writestr("x.npy", serialize_npy(np.arange(3)))
    actual, notes = convert_and_load("x.npz")
    assert_bitwise_equal(actual, load_with_library("x.npz"))
    assert "stored more than once" in notes


def test_no_flipped_bit_in_the_directory_changes_the_arrays():
    # The names differ in one bit, and the size of the second entry is a power of two.
    expected = {"ax": np.arange(3), "a" * 14: np.ones(2), "ay": np.zeros(1)}
    np.savez("x.npz", **expected)
    data = Path("x.npz").read_bytes()
    rejected_count = 0
    for bit_index in range(8 * data.index(b"PK\1\2"), 8 * data.index(b"PK\5\6")):
        corrupt = bytearray(data)
        corrupt[bit_index // 8] ^= 1 << bit_index % 8
        Path("x.npz").write_bytes(corrupt)
        rejected_count += 1
        with contextlib.suppress(arrayctl.ArrayctlError):
            assert_bitwise_equal(dict(arrayctl.load("x.npz", threads=1)), expected)
            rejected_count -= 1
    assert rejected_count >= 8 * sum(len(f"{name}.npy") for name in expected)


def test_local_headers_have_sizes_and_crc():
    arrays = {"small": np.arange(3), "large": create_random_array("uint8", 3_000_000), "é": np.ones((0, 2))}
    np.savez_compressed("x.npz", **arrays)
    arrayctl.convert("x.npz", output="y.npz", threads=3)
    data, offset = Path("y.npz").read_bytes(), 0
    # Read as a streaming unzipper does, without the central directory.
    for name, values in arrays.items():
        magic, flags, crc, stored_size, size, *sizes = struct.unpack_from("<4s2xH6x3I2H", data, offset)
        assert (magic, flags & 8, stored_size) == (b"PK\3\4", 0, size)
        assert data[offset + 30 :].startswith(f"{name}.npy".encode())
        offset += 30 + sum(sizes) + size
        assert data[offset - size : offset] == serialize_npy(values)
        assert crc == zlib.crc32(serialize_npy(values))
    assert data[offset:].startswith(b"PK\1\2")
    assert run_cli("convert x.npz -o - --format npz --threads 3").stdout == data


def test_empty_deflated_array_can_be_sent_to_a_worker():
    np.savez_compressed("x.npz", x=np.ones((4, 0), ">f4"))
    with TaskContext(create_run_context({}), None) as context:
        dataset = InputReader(parse_single_input("x.npz"), parse_read_config({}), context).load_dataset()
        array = pickle.loads(pickle.dumps(dataset)).arrays["x"]
        assert_bitwise_equal(array.read_all(), np.ones((4, 0), "f4"))


def create_large_record():
    return np.zeros(1, [("a", "f4", 6_000_000), ("b", "i8", 3_000_000)])


def create_uneven_strings():
    return np.array([*map(str, range(6000)), "x" * 2000])


@pytest.mark.parametrize("create_array", [create_large_record, create_uneven_strings])
def test_large_element_is_never_multiplied_in_memory(create_array):
    np.savez_compressed("x.npz", x=(values := create_array()))
    arrayctl.info("x.npz")
    tracemalloc.start()
    try:
        arrayctl.convert("x.npz", output="y.npz", threads=1)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < values.nbytes / 3
    expected = {f"x/{name}": values[name] for name in values.dtype.names or ()} or {"x": values}
    assert_bitwise_equal(load_with_library("y.npz"), expected)

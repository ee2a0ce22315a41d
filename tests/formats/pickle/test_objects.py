"""Pickled numpy arrays and tensors, in .npy, .npz, .pt and plain pickle files."""

import pickle
from pathlib import Path

import ml_dtypes
import numpy as np
import pandas as pd
import pytest
import torch

import arrayctl
from tests.formats.npy_files import serialize_npy
from tests.support import (
    assert_bitwise_equal,
    assert_raises_without_side_effects,
    convert_and_load,
)


def create_object_array(*elements):
    values = np.empty(len(elements), object)
    for index, element in enumerate(elements):
        values[index] = element
    return values


@pytest.mark.parametrize(
    ("saved", "expected"),
    [
        (
            {"a": np.arange(6).reshape(2, 3).T, "in": {"b": np.ones(2, ">f4"), "n": np.float32(2), "s": "x"}},
            {"a": np.arange(6).reshape(2, 3).T, "in/b": np.ones(2, "f4"), "in/n": np.float32(2), "in/s": "x"},
        ),
        (
            create_object_array(np.arange(2), np.array([]), np.arange(1)),
            {"values": np.array([0, 1, 0]), "lengths": np.array([2, 0, 1])},
        ),
        (create_object_array([1, 2], [3]), {"values": np.array([1, 2, 3]), "lengths": np.array([2, 1])}),
        (
            create_object_array(np.ones((2, 3)), np.ones((1, 3))),
            {"values": np.ones((3, 3)), "lengths": np.array([2, 1])},
        ),
        (create_object_array(np.ones((1, 2)), np.ones((1, 3))), {"0": np.ones((1, 2)), "1": np.ones((1, 3))}),
        (
            create_object_array(np.array([2**60 + 1]), np.ones(2)),
            {"0": np.array([2**60 + 1]), "1": np.ones(2)},
        ),
        (create_object_array("a", "bc"), ["a", "bc"]),
        (create_object_array(np.str_(""), np.str_("a")), ["", "a"]),
        (create_object_array(np.float16(1), np.float16(2)), np.array([1, 2], "f2")),
        (
            create_object_array([np.int32(1), np.int32(2)], [np.int32(3)]),
            {"values": np.array([1, 2, 3], "i4"), "lengths": np.array([2, 1])},
        ),
        (
            create_object_array(torch.ones(2, 3).bfloat16(), torch.ones(3, 1).bfloat16().T),
            {"values": torch.ones(3, 3).bfloat16(), "lengths": np.array([2, 1])},
        ),
        (
            create_object_array(np.ones(2, ml_dtypes.bfloat16), np.ones(1, ml_dtypes.bfloat16)),
            {"values": torch.ones(3).bfloat16(), "lengths": np.array([2, 1])},
        ),
        (
            {"a": torch.arange(6).reshape(2, 3)[:, 1:], "b": torch.tensor([7], dtype=torch.uint16)},
            {"a": np.array([[1, 2], [4, 5]]), "b": np.array([7], "u2")},
        ),
        (
            pd.DataFrame({"n": [0.5, 2.0], "s": ["x", ""]}).to_records(),
            {"index": np.arange(2), "n": np.array([0.5, 2]), "s": ["x", ""]},
        ),
        (
            np.array([([1, 2], "a")], [("n", "i2", 2), ("s", "O")]),
            {"n": np.array([[1, 2]], "i2"), "s": ["a"]},
        ),
        (create_object_array(np.float32(0.1), 2.5), np.array([np.float32(0.1), 2.5], "f8")),
        ({"history": [0, np.float32(0.5), None]}, {"history": [0, 0.5, None]}),
        (create_object_array(1, 2.5), np.array([1, 2.5])),
        (create_object_array(2**60 + 1, 0.5), [2**60 + 1, 0.5]),
        (np.array([(1, "a")], [("n", "i2"), ("s", "O")]), {"n": np.array([1], "i2"), "s": ["a"]}),
        (
            {"t": np.array([5], "m8[ms]"), "r": np.ones(1, "u1,f4")},
            {"t": np.array([5]), "r/f0": np.ones(1, "u1"), "r/f1": np.ones(1, "f4")},
        ),
    ],
)
def test_object_arrays(saved, expected):
    np.save("x.npy", saved)
    np.savez_compressed("x.npz", x=saved)
    assert_bitwise_equal(convert_and_load("x.npy")[0], expected)
    assert_bitwise_equal(convert_and_load("x.npz:x")[0], expected)


@pytest.mark.parametrize("protocol", range(6))
def test_every_pickle_protocol(protocol):
    saved = np.array({"a": np.arange(6.0).reshape(2, 3).T, "b": np.arange(2)})
    Path("x.npy").write_bytes(serialize_npy(saved)[:128] + pickle.dumps(saved, protocol))
    assert_bitwise_equal(convert_and_load("x.npy")[0], saved.item())


def dump_pickle(value, protocol=4):
    Path("x.pkl").write_bytes(pickle.dumps(value, protocol))
    return "x.pkl"


@pytest.mark.parametrize("dtype", ["f2", "f4", "c8", "i1", "i4", "u1", "u8", ml_dtypes.bfloat16])
def test_numpy_scalars_keep_their_dtype(dtype):
    matrix = np.arange(6).reshape(2, 3).astype(dtype)
    saved = {"scalar": matrix[1, 1], "pair": (matrix[0, 1], "text"), "rows": [list(row) for row in matrix]}
    torch.save(saved, "in.pt")
    assert_bitwise_equal(convert_and_load("in.pt")[0], saved | {"rows": matrix})


@pytest.mark.parametrize("dtype", ["M8[ns]", "M8[us]", "M8[D]", "m8[us]", "m8[s]"])
def test_records_with_text_and_times(dtype):
    times = np.array([19_000, -5, -(2**63)]).view(dtype)
    np.save("x.npy", np.rec.fromarrays([times, np.array(["a", "b", ""], object)], names="t,s"))
    assert_bitwise_equal(convert_and_load("x.npy")[0], {"t": times.view("i8"), "s": ["a", "b", ""]})


def test_numpy_scalar_keys_become_python_values():
    torch.save({np.int32(3): torch.ones(1), np.str_("a"): {np.float32(0.5)}}, "in.pt")
    assert_bitwise_equal(convert_and_load("in.pt")[0], {3: torch.ones(1), "a": {0.5}})


@pytest.mark.filterwarnings("ignore:Custom dtypes")
def test_string_dtype():
    np.save("x.npy", np.array([["", "é"], ["a" * 40, "b"]], np.dtypes.StringDType()).T)
    assert convert_and_load("x.npy")[0] == np.load("x.npy", allow_pickle=True).tolist()
    np.savez("x.npz", s=np.array(["a", None], np.dtypes.StringDType(na_object=None)))
    assert convert_and_load("x.npz")[0] == {"s": ["a", None]}


@pytest.mark.parametrize("transpose", [np.ma.asarray, np.ma.transpose])
def test_masked_array(transpose):
    masked = transpose(np.ma.masked_greater(np.arange(6, dtype="f4").reshape(2, 3), 3))
    np.save("x.npy", {"m": masked, "none": np.ma.ones(2)})
    expected = {"m/data": masked.data, "m/mask": masked.mask}
    expected |= {"none/data": np.ones(2), "none/mask": np.zeros(2, bool)}
    assert_bitwise_equal(convert_and_load("x.npy")[0], expected)


def test_array_of_unknown_dtype_can_be_excluded():
    source = dump_pickle({"odd": np.ones(2, ml_dtypes.int4), "x": np.ones(1)})
    assert_raises_without_side_effects(arrayctl.convert, source, match=["int4", "--exclude 'odd'"])
    assert list(convert_and_load(source, exclude="odd")[0]) == ["x"]


@pytest.mark.parametrize("protocol", range(6))
def test_plain_pickle(protocol):
    images = np.arange(12, dtype="u1").reshape(4, 3)
    source = dump_pickle({b"data": images, b"labels": [3, 1, 300, 70000], "t": torch.ones(2)}, protocol)
    expected = {"data": images, "labels": [3, 1, 300, 70000], "t": torch.ones(2)}
    assert_bitwise_equal(convert_and_load(source)[0], expected)
    assert_bitwise_equal(convert_and_load(dump_pickle(images.T, protocol))[0], images.T)


def test_python_2_pickle():
    array = b"cnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\0\x85U\1b\x87R"
    dtype = b"cnumpy\ndtype\nU\2u1K\0K\1\x87R(K\3U\1|NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\0tb"
    data = b"\x80\2}U\4data" + array + b"(K\1K\2\x85" + dtype + b"\x89U\2\xff\x80tbs."
    Path("batch").write_bytes(data)
    assert_bitwise_equal(convert_and_load("batch")[0], {"data": np.array([255, 128], "u1")})


def test_consecutive_pickles_are_all_read():
    Path("x.pkl").write_bytes(pickle.dumps(np.ones(2)) + pickle.dumps({"a": np.arange(3)}))
    actual, notes = convert_and_load("x.pkl")
    assert_bitwise_equal(actual, {"0": np.ones(2), "1/a": np.arange(3)})
    assert "2 consecutive pickles" in notes


@pytest.mark.parametrize("protocol", [2, 4])
def test_every_truncation_is_reported(protocol):
    data = pickle.dumps({"a": [np.ones(2), np.ones(3)], "n": list(range(300, 310)), "p": Path("a")}, protocol)
    for size in range(2, len(data)):
        Path("x.pkl").write_bytes(data[:size])
        with pytest.raises(arrayctl.ArrayctlError, match=r"x\.pkl: truncated"):
            arrayctl.info("x.pkl")

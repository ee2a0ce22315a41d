"""The `cast` command: values, options and errors."""

import numpy as np
import pytest
import torch

import arrayctl
from arrayctl import CastError, UsageError
from tests.support import assert_bitwise_equal, assert_raises_without_side_effects, convert_and_load, run_cli


@pytest.mark.parametrize(
    ("dtype", "values", "to", "expected"),
    [
        ("f4", [-0.9, 255.9], "uint8", [0, 255]),
        ("f8", [1 + 2**-11 + 2**-40], "float16", [1.0009765625]),
        ("f8", [1 + 2**-8 + 2**-40], "bfloat16", [1.0078125]),
        ("i8", [2**24 + 2**16 + 1], "bfloat16", [2**24 + 2**17]),
        ("f4", [65519], "float16", [65504]),
        ("f4", [464], "float8_e4m3fn", [448]),
        (">f4", [1.5, -2.5], "int16", [1, -2]),
    ],
)
def test_known_values(dtype, values, to, expected):
    np.save("x.npy", np.array(values, dtype))
    actual, _ = convert_and_load("x.npy", to=to)
    assert actual.dtype == getattr(torch, to) and actual.double().tolist() == expected


@pytest.mark.parametrize(
    ("dtype", "value", "to", "fragments"),
    [
        ("f4", np.nan, "int32", ["nan at index (1, 2)", "--nan"]),
        ("f4", np.inf, "int32", ["inf at index (1, 2)", "-2147483648 to 2147483647", "--overflow clamp"]),
        ("f4", 3e9, "int32", ["3000000000.0 at index (1, 2)"]),
        ("f4", 2147483648.0, "int32", ["2147483648.0 at index (1, 2)"]),
        ("i8", 70000, "uint16", ["70000 at index (1, 2)", "0 to 65535", "wrap"]),
        ("f4", 65520, "float16", ["65520.0", "-65504 to 65504"]),
        ("f4", 465, "float8_e4m3fn", ["465.0", "-448 to 448"]),
        ("c8", 1j, "float32", ["imaginary"]),
    ],
)
def test_error_names_array_index_value_and_remedy(dtype, value, to, fragments):
    values = np.zeros((2, 3), dtype)
    values[1, 2] = value
    np.savez("x.npz", a=values)
    assert_raises_without_side_effects(
        arrayctl.cast, "x.npz", to, match=["x.npz:a", *fragments], error=CastError
    )


@pytest.mark.parametrize("threads", [1, 2, 7])
def test_first_invalid_index_is_reported_for_any_thread_count(tiny_blocks, threads):
    values = np.zeros(50_000, np.float32)
    values[20_031:] = np.nan
    np.save("x.npy", values)
    for _ in range(5):
        assert assert_raises_without_side_effects(
            arrayctl.cast, "x.npy", "int8", threads=threads, match="nan at index 20031"
        ).index == (20_031,)


def test_cli_options_set_cast_rules():
    np.save("x.npy", np.array([2.5, np.nan, 1e9]))
    run_cli("cast x.npy --to int8 --round ceil --nan -1 --overflow clamp")
    assert torch.load("x.int8.pt").tolist() == [3, -1, 127]
    assert "2.5 at index 0 would change" in run_cli("cast x.npy --to int64 --exact", 1).stderr
    assert_raises_without_side_effects(
        arrayctl.cast, "x.npy", "uint8", nan=-1, match="0 to 255", error=UsageError
    )


@pytest.mark.skipif(np.finfo(np.longdouble).nmant < 63, reason="long double is float64 here")
def test_long_double_requires_cast_and_is_rounded_once():
    one = np.longdouble(1)
    np.save("x.npy", np.array([one + 2.0**-11 + 2.0**-60, one + 2.0**-11, -np.inf]))
    assert_raises_without_side_effects(arrayctl.convert, "x.npy", match="cast --to float64")
    assert convert_and_load("x.npy", to="float16")[0].tolist() == [1 + 2**-10, 1, -np.inf]
    np.save("x.npy", np.array([one * 2**63 - 1, -one * 2**63], np.clongdouble))
    assert convert_and_load("x.npy", to="int64")[0].tolist() == [2**63 - 1, -(2**63)]
    np.save("x.npy", np.array([one * 1e300 * 1e300]))
    assert_raises_without_side_effects(arrayctl.cast, "x.npy", "float64", match="outside the range")


def test_batched_small_arrays_keep_their_values_and_errors():
    arrays = {f"a{index}": np.full((index % 3, 2), index, "f4") for index in range(300)}
    np.savez_compressed("x.npz", **arrays)
    assert_bitwise_equal(
        convert_and_load("x.npz", to="int16")[0], {name: x.astype("i2") for name, x in arrays.items()}
    )
    arrays["a200"][1, 0] = arrays["a290"][0, 0] = 1e9
    np.savez_compressed("x.npz", **arrays)
    assert_raises_without_side_effects(
        arrayctl.cast, "x.npz", "int16", match="x.npz:a200: 1000000000.0 at index (1, 0)"
    )


@pytest.mark.parametrize("nan", [10**400, -(10**5000), 0.5, float("inf")], ids=["400", "5000", "half", "inf"])
def test_invalid_nan_replacement_is_a_usage_error(nan):
    assert_raises_without_side_effects(
        arrayctl.cast, "x.npy", "int64", nan=nan, match="--nan", error=UsageError
    )


@pytest.mark.parametrize("row_size", [1, 8, 300])
def test_first_invalid_index_is_reported_under_shuffle(tiny_blocks, row_size):
    values = np.zeros((200, row_size), np.float32)
    values[37:, -1] = np.nan
    np.save("x.npy", values)
    for seed in range(3):
        error = assert_raises_without_side_effects(
            arrayctl.shard, "x.npy", 3, shuffle=seed, to="int32", threads=2, match="nan at index"
        )
        assert error.index == (37, row_size - 1)

"""The underflow rule, against counts from numpy."""

import h5py
import numpy as np
import pytest
import torch

import arrayctl
from arrayctl import CastError
from tests.support import (
    assert_bitwise_equal,
    assert_raises_without_side_effects,
    convert_and_load,
    get_numpy_dtype,
    run_cli,
)


def create_values(underflow_count, surviving_count, zero_count=0):
    """Return float32 values of both signs, in which those that underflow float16 come last."""
    values = np.repeat(np.float32([3, 0, 1e-9]), [surviving_count, zero_count, underflow_count])
    values[::3] *= -1
    return values


def test_more_than_half_is_an_error_and_half_is_not(tiny_blocks):
    np.save("x.npy", create_values(501, 500, 3000))
    match = ["x.npy: 501 of 1,001 non-zero values would become zero in float16", "--underflow zero"]
    assert_raises_without_side_effects(arrayctl.cast, "x.npy", "float16", match=match, error=CastError)
    np.save("x.npy", values := create_values(500, 500, 3000))
    assert_bitwise_equal(convert_and_load("x.npy", to="float16")[0], values.astype(np.float16))


@pytest.mark.parametrize(
    ("source", "value", "target"),
    [
        ("float64", 1e-60, "float32"),
        ("float64", -1e-60, "bfloat16"),
        ("bfloat16", 1e-9, "float16"),
        ("float16", 1e-4, "float8_e4m3fn"),
        ("float8_e5m2", 1e-4, "float8_e4m3fn"),
        ("complex128", 1e-60j, "complex64"),
        ("float32", -0.9, "int8"),
        ("float32", 0.9, "uint8"),
    ],
)
def test_checked_pairs(source, value, target):
    values = np.full(5, value, get_numpy_dtype(source))
    assert_raises_without_side_effects(arrayctl.to_device, values, "cpu", target, match="5 of 5 non-zero")
    assert not arrayctl.to_device(values, "cpu", target, underflow="zero").to(torch.complex64).any()


@pytest.mark.parametrize(
    ("values", "target", "options"),
    [
        ([0.1, 0.2], "int16", {}),
        ([0.1, 0.2], "int8", {"round": "trunc"}),
        ([0.1, 0.2], "uint8", {"round": "nearest"}),
        ([np.nan, np.nan], "int8", {"nan": 0}),
        ([-5.0, -6.0], "uint8", {"overflow": "clamp"}),
        ([0.0, -0.0], "float16", {}),
    ],
)
def test_requested_zeros_are_no_underflow(values, target, options):
    assert arrayctl.to_device(np.array(values), "cpu", target, **options).tolist() == [0, 0]


def test_nan_does_not_hide_underflow():
    values = np.float32([np.nan] * 9 + [1e-9])
    assert_raises_without_side_effects(arrayctl.to_device, values, "cpu", "float16", match="1 of 1 non-zero")


def test_error_names_each_small_array_and_its_remedies_work():
    arrays = {"weight": create_values(1, 9), "exp_avg_sq": create_values(9, 1), "other": create_values(2, 1)}
    np.savez_compressed("x.npz", **arrays)
    match = ["x.npz:exp_avg_sq: 9 of 10", "most values of other;", "--to 'exp_avg_sq=keep'"]
    assert_raises_without_side_effects(arrayctl.cast, "x.npz", "float16", match=match)
    run_cli("cast x.npz --to float16 --underflow zero -o zero.pt")
    assert_bitwise_equal(torch.load("zero.pt"), {key: x.astype(np.float16) for key, x in arrays.items()})
    actual, _ = convert_and_load("x.npz", to=["float16", "exp_avg_sq=keep", "other=bfloat16"])
    assert_bitwise_equal(actual["exp_avg_sq"], arrays["exp_avg_sq"])
    assert actual["other"].all()


@pytest.mark.parametrize("shuffle", [None, 0])
@pytest.mark.parametrize("row_size", [1, 10, 50])
def test_counts_span_all_shards(tiny_blocks, shuffle, row_size):
    options = {"to": "float16", "shuffle": shuffle, "threads": 3}
    for name, underflow_count in (("valid", 1000), ("invalid", 1050)):
        with h5py.File(f"{name}.h5", "w") as file:
            values = create_values(underflow_count, 1000).reshape(-1, row_size)
            file.create_dataset("x", data=values, chunks=(7, row_size), compression="gzip")
    # The last shards contain nothing but underflow.
    assert len(arrayctl.shard("valid.h5", 5, **options)["outputs"]) == 5
    assert_raises_without_side_effects(arrayctl.shard, "invalid.h5", 5, match="1,050 of 2,050", **options)


def test_replicated_array_is_counted_once():
    np.savez("x.npz", x=np.ones(8, np.float32), table=create_values(6, 4))
    assert_raises_without_side_effects(
        arrayctl.shard, "x.npz", 4, whole="table", to="float16", match="table: 6 of 10 "
    )


def test_pipe_gets_no_complete_file():
    np.save("x.npy", create_values(9, 1))
    with open("x.npy", "rb") as file:
        result = run_cli("cast - --to float16 -o -", 1, input=file.read())
    assert "9 of 10" in result.stderr and b"PK\x05\x06" not in result.stdout

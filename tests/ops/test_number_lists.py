"""Lists of number lists become arrays only where a flag or the output format needs them."""

from pathlib import Path

import numpy as np
import pytest
import torch

import arrayctl
from tests.support import assert_bitwise_equal, convert_and_load, load_with_library

TOKENS = [[5, 6, 7], [], [50256], [1, 2]]
VALUES, LENGTHS = np.array([5, 6, 7, 50256, 1, 2]), np.array([3, 0, 1, 2])


@pytest.mark.parametrize("to", [None, "bfloat16"])
def test_lists_stay_lists_in_pt_output(to):
    saved = {"weight": torch.ones(4).bfloat16(), "tokens": TOKENS, "config": [[0.5], [1.0, 2.0]]}
    torch.save(saved, "in.pt")
    assert_bitwise_equal(convert_and_load("in.pt", to=to)[0], saved)


@pytest.mark.parametrize("output", ["out.npz", "out.safetensors", "out.h5"])
def test_output_format_needs_arrays(output):
    torch.save({"tokens": TOKENS, "pairs": [[1, 2], [3, 4]], "scores": [[1], [0.5, 2]]}, "in.pt")
    arrayctl.convert("in.pt", output=output)
    expected = {"tokens/values": VALUES, "tokens/lengths": LENGTHS, "pairs": np.array([[1, 2], [3, 4]])}
    expected |= {"scores/values": np.array([1, 0.5, 2]), "scores/lengths": np.array([1, 2])}
    assert_bitwise_equal(load_with_library(output), expected)


@pytest.mark.parametrize("rows", [[[2**64], []], [[2**60 + 1], [0.5, 1]], [[1, "a"], []], [[1, None], []]])
def test_lists_without_exact_dtype_are_not_converted(rows):
    torch.save({"x": rows}, "in.pt")
    with pytest.raises(arrayctl.ArrayctlError, match=r"only \.pt can store"):
        arrayctl.convert("in.pt", output="out.npz")


@pytest.mark.parametrize("to", ["uint16", "tokens=uint16", "tokens/values=uint16"])
def test_cast(to):
    torch.save({"tokens": TOKENS, "weights": torch.ones(4)}, "in.pt")
    expected = {"values": VALUES.astype("u2"), "lengths": LENGTHS}
    assert_bitwise_equal(convert_and_load("in.pt", to=to)[0]["tokens"], expected)


@pytest.mark.parametrize("rows", [TOKENS, [[1, 2], [3, 4]]])
def test_pad(rows):
    torch.save(rows, "in.pt")
    expected = {"padded": np.array([row + [0] * (3 - len(row)) for row in rows])}
    expected["lengths"] = np.array(list(map(len, rows)))
    assert_bitwise_equal(convert_and_load("in.pt", pad=3)[0], expected)
    assert_bitwise_equal(arrayctl.load("in.pt", pad=3), expected)


def test_where_lengths():
    torch.save({"tokens": TOKENS, "y": torch.arange(4)}, "in.pt")
    actual = convert_and_load("in.pt", where="tokens/lengths>=2")[0]
    assert actual["tokens"]["values"].tolist() == [5, 6, 7, 1, 2] and actual["y"].tolist() == [0, 3]


@pytest.mark.parametrize("suffix", ["pt", "npz"])
def test_shard(suffix):
    torch.save([[1, 2], [3, 4], [5], []], "in.pt")
    arrayctl.shard("in.pt", 2, output="out", format=suffix)
    shards = [load_with_library(path) for path in sorted(Path("out").glob(f"*.{suffix}"))]
    assert [shard["values"].tolist() for shard in shards] == [[1, 2, 3, 4], [5]]
    assert [shard["lengths"].tolist() for shard in shards] == [[2, 2], [1, 0]]


@pytest.mark.parametrize("to", ["bfloat16", "int8", "*=bfloat16", "*=int8"])
def test_cast_skips_hyperparameters_with_as_many_rows_as_the_tensors(to):
    values = {
        "betas": [[0.9, 0.999], [0.8]],
        "kernels": [[3, 3], [5, 5]],
        "config": {"stages": [[1], [2, 3]]},
    }
    torch.save({"weight": torch.ones(2, 3), **values}, "in.pt")
    actual = convert_and_load("in.pt", to=to)[0]
    assert actual.pop("weight").dtype == getattr(torch, to.removeprefix("*="))
    assert actual == values


@pytest.mark.parametrize("to", [["int32", "tokens=keep"], ["*=int32", "tokens=keep"]])
def test_keep(to):
    torch.save({"tokens": TOKENS, "y": torch.arange(4)}, "in.pt")
    actual = convert_and_load("in.pt", to=to)[0]
    assert actual["tokens"] == TOKENS and actual["y"].dtype == torch.int32

"""How --where compares a value with each dtype."""

import numpy as np
import pytest
import torch

import arrayctl


@pytest.mark.parametrize(
    ("dtype", "values", "condition", "expected_rows"),
    [
        (torch.float32, [0.1, 0.2], "x == 0.1", [0]),
        (torch.bfloat16, [0.1, 0.2, -1], "x > 0.1", [1]),
        (torch.float16, [0, 65504, np.inf], "x < 1e6", [0, 1]),
        (torch.float32, [0, 1], "x < 1e-60", [0]),
        (torch.float32, [0, np.nan, 1], "x != nan", [0, 2]),
        (torch.float32, [0, np.nan, 1], "x == NaN", [1]),
        (torch.float32, [0, np.nan, 1], "x >= -inf", [0, 2]),
        (torch.int64, [2**60, 2**60 + 1], f"x == {2**60 + 1}", [1]),
        (torch.int64, [10**18, 10**18 + 1], "x <= 1e18", [0]),
        (torch.uint8, [0, 255], "x > -1", [0, 1]),
        (torch.uint8, [0, 255], f"x != {10**400}", [0, 1]),
        (torch.int8, [2, 3], "x >= 2.5", [1]),
        (torch.bool, [True, False], "x == true", [0]),
        (torch.bool, [True, False], "x < 1", [1]),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_numbers(dtype, values, condition, expected_rows):
    torch.save({"x": torch.tensor(values, dtype=dtype), "row": torch.arange(len(values))}, "x.pt")
    assert arrayctl.load("x.pt", where=condition)["row"].tolist() == expected_rows


@pytest.mark.parametrize("dtype", ["U", "S"])
@pytest.mark.parametrize(
    ("condition", "expected_rows"),
    [("x==a", [0]), ("x == 'b c'", [1]), ('x != ""', [0, 1, 3]), ("x==1", [3]), ("x >= a", [0, 1])],
)
def test_text(dtype, condition, expected_rows):
    np.savez("x.npz", x=np.array(["a", "b c", "", "1"], dtype), row=np.arange(4))
    assert arrayctl.load("x.npz", where=condition)["row"].tolist() == expected_rows


def test_short_keys():
    np.save("x.npy", np.arange(4))
    assert arrayctl.load("x.npy", where="data>1").tolist() == [2, 3]
    np.savez("x.npz", **{"text/values": np.arange(3), "text/offsets": [0, 1, 3]})
    assert arrayctl.load("x.npz", where="lengths>1")["text/values"].tolist() == [1, 2]

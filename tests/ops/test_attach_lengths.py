"""--lengths, as a file and as a key."""

import numpy as np
import pytest
import torch

import arrayctl
from tests.commands.ragged import create_ragged_dict
from tests.support import assert_bitwise_equal, assert_raises_without_side_effects, convert_and_load, run_cli

TOKENS = np.arange(6)
RAGGED = {f"tokens/{k}": v for k, v in create_ragged_dict(np.split(TOKENS, [1, 1]), TOKENS).items()}
LABELS = np.array([7, 8, 9])


@pytest.fixture(autouse=True)
def _create_inputs():
    np.savez("x.npz", tokens=TOKENS, sizes=[1, 0, 5], y=LABELS)
    np.save("sizes.npy", [1, 0, 5])


@pytest.mark.parametrize("lengths", ["sizes", "tokens=sizes", {"tok*": "sizes"}, "sizes.npy", "x.npz:sizes"])
@pytest.mark.parametrize("options", [{"exclude": "sizes"}, {"key": ["tokens", "y"]}])
def test_lengths_from_excluded_key_or_file(lengths, options):
    assert_bitwise_equal(convert_and_load("x.npz", lengths=lengths, **options)[0], RAGGED | {"y": LABELS})


def test_every_command_takes_lengths():
    assert_bitwise_equal(
        arrayctl.load("x.npz", lengths="sizes"), RAGGED | {"y": LABELS, "sizes": np.array([1, 0, 5])}
    )
    run_cli("cast x.npz --lengths sizes --key tokens --to int16 -o cast.pt")
    assert_bitwise_equal(torch.load("cast.pt"), RAGGED | {"tokens/values": TOKENS.astype("i2")})
    run_cli("split x.npz:tokens --lengths sizes.npy -n 2 -o split.pt")
    assert torch.load("split.pt")["lengths"].tolist() == [1, 0, 0, 0, 3, 2]


def test_excluded_key_is_found_after_concat_and_rename():
    actual, _ = convert_and_load(["x.npz", "x.npz"], concat=True, key="tokens", rename="sizes=n", lengths="n")
    assert list(actual) == list(RAGGED) and actual["tokens/offsets"].tolist() == [0, 1, 1, 6, 7, 7, 12]


def test_text_values():
    torch.save({"words": list("abcdef"), "sizes": [1, 0, 5]}, "x.pt")
    actual = convert_and_load("x.pt", lengths="sizes", exclude="sizes")[0]["words"]
    assert actual["values"] == list("abcdef") and actual["offsets"].tolist() == [0, 1, 1, 6]


@pytest.mark.parametrize(
    ("lengths", "fragments"),
    [
        ("size", ["'size' is neither a file nor a key of x.npz", "sizes"]),
        ("y", ["x.npz:y sum to 24", "x.npz:tokens has 6 rows"]),
        ("y=sizes", ["sum to 6", "x.npz:y has 3 rows"]),
    ],
)
def test_invalid_lengths(lengths, fragments):
    assert_raises_without_side_effects(arrayctl.convert, "x.npz", lengths=lengths, match=fragments)

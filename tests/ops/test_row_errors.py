"""Invalid row options leave no output, and the remedies in their messages succeed."""

import numpy as np
import pytest
import torch

import arrayctl
from arrayctl.errors import UsageError
from tests.support import assert_raises_without_side_effects

ONLY_TEXT = {"exclude": ["label", "x", "other"]}


@pytest.fixture(autouse=True)
def _write_inputs(_change_to_temporary_directory):
    ragged = {"text/values": np.arange(9, dtype=np.uint8), "text/lengths": [2, 0, 6, 1]}
    other = {"other/values": np.arange(9, dtype=np.float32), "other/lengths": [2, 1, 5, 1]}
    np.savez("in.npz", label=np.arange(4), x=np.ones((4, 2)), **ragged, **other)
    np.savez("index.npz", high=[0, 4], negative=[-1], real=[1.0], mask=[True], none=[False] * 4, valid=[3, 3])
    np.save("lengths.npy", [1, 3])


@pytest.mark.parametrize(
    ("options", "fragments"),
    [
        *(({"rows": text}, ["--rows", repr(text)]) for text in ("5", "a:b", "::0", "1:2:3:4", "")),
        *(
            ({"where": text}, ["'KEY OP VALUE'", repr(text)])
            for text in ("label", "label=1", ">1", "label>", "label>1 and x<2", "0<label<3", "label=>1")
        ),
        ({"truncate": 0}, ["--truncate", "from 1", "'0'"]),
        ({"pad": "longest"}, ["--pad", "or max", "'longest'"]),
        ({"pad": [2, 3]}, ["--pad", "2 and 3", "GLOB=VALUE"]),
        ({"chunk": 2.5}, ["--chunk", "'2.5'"]),
        ({"bin_pack": -1}, ["--bin-pack", "'-1'"]),
        ({"pad": 4, "chunk": 4}, ["found --pad and --chunk"]),
        ({"pad_value": 0}, ["--pad-value needs --pad"]),
        ({"drop_last": True, "pad": 9}, ["--drop-last needs --chunk"]),
    ],
)
def test_usage_errors(options, fragments):
    assert_raises_without_side_effects(
        arrayctl.convert, "in.npz", match=fragments, error=UsageError, **options
    )


@pytest.mark.parametrize(
    ("options", "fragments", "remedies"),
    [
        ({"rows": "4:"}, ["--rows 4: selects none of the 4 rows"], []),
        ({"index": "index.npz:high"}, ["index.npz:high", "index 4 at position 1", "has 4 rows"], []),
        ({"index": "index.npz:negative"}, ["index -1 at position 0"], []),
        ({"index": "index.npz:real"}, ["integers or booleans, found float64"], []),
        ({"index": "index.npz:mask"}, ["mask has 1 elements", "has 4 rows"], []),
        ({"index": "index.npz:none"}, ["selects none of the 4 rows"], []),
        ({"index": "index.npz"}, ["high, negative", "FILE:KEY"], [{"index": "index.npz:valid"}]),
        ({"where": ["label>1", "label<2"]}, ["--where 'label>1' --where 'label<2' selects none"], []),
        ({"where": "lable>1"}, ["'lable'", "similar names: label"], [{"where": "label>1"}]),
        ({"where": "x>1"}, ["in.npz:x", "1-D", "shape (2,)"], []),
        ({"where": "text>1"}, ["its lengths are text/lengths"], [{"where": "text/lengths>1"}]),
        ({"where": "label>__import__(os)"}, ["needs a number", "int64"], []),
        ({"where": "label>nan"}, ["== or !="], [{"where": "label!=nan"}]),
        (
            {"rows": "1:", "pad": 5},
            ["in.npz:text: row 2 has 6 values", "pass --pad 6", "--truncate 5"],
            [{"pad": 6}, {"truncate": 5}],
        ),
        (
            {"bin_pack": 5, **ONLY_TEXT},
            ["row 2 has 6 values", "pass --bin-pack 6", "--truncate 5"],
            [{"bin_pack": 6}, {"truncate": 5}],
        ),
        ({"pad": "label=9"}, ["--pad 'label' matches nothing"], []),
        (
            {"pad": 9, "pad_value": -100},
            ["in.npz:text: uint8", "--pad-value -100"],
            [{"pad_value": 255}, {"to": "int64"}],
        ),
        ({"pad": 9, "pad_value": "other=0.1"}, ["float32", "0.1 exactly"], [{"pad_value": "other=0.5"}]),
        (
            {"pad": 9, "pad_value": "text=nan"},
            ["uint8", "nan", "--to 'text/padded=DTYPE'"],
            [{"to": "text/padded=float32"}],
        ),
        ({"pad": 9, "pad_value": "eos"}, ["uint8", "eos"], []),
        ({"pad": 9, "pad_value": 10**30}, ["uint8", str(10**30)], []),
        ({"chunk": 4}, ["--chunk", "label, x", "--exclude"], [ONLY_TEXT]),
        ({"bin_pack": 9}, ["--bin-pack", "label, x", "--exclude"], [ONLY_TEXT]),
        (
            {"chunk": 4, "exclude": ["label", "x"]},
            ["text and other have 0 and 1 values in row 1", "--exclude"],
            [ONLY_TEXT],
        ),
        (
            {"chunk": 10, "drop_last": True, **ONLY_TEXT},
            ["the 9 values", "--chunk 10"],
            [{"drop_last": False}, {"chunk": 9}],
        ),
        ({"key": "x", "pad": 3}, ["needs a ragged column", "--lengths"], [{"lengths": "lengths.npy"}]),
        ({"key": "x", "chunk": 3}, ["needs a ragged column", "--lengths"], [{"lengths": "lengths.npy"}]),
    ],
)
def test_input_errors(options, fragments, remedies):
    assert_raises_without_side_effects(arrayctl.convert, "in.npz", match=fragments, **options)
    for remedy in remedies:
        arrayctl.convert("in.npz", output="in.pt", force=True, **options | remedy)
        assert torch.load("in.pt")


@pytest.mark.parametrize("options", [{"pad": 4}, {"chunk": 4}, {"bin_pack": 4}])
@pytest.mark.parametrize(("to", "pad_value"), [("int64", -100), ("text=int32", -1), ("text=float32", np.nan)])
def test_pad_value_that_only_the_target_represents(options, to, pad_value):
    np.savez("x.npz", **{"text/values": np.array([65535, 1, 2, 3, 4, 5], "u2"), "text/lengths": [4, 2]})
    actual = arrayctl.load("x.npz", to=to, pad_value=pad_value, **options)
    expected = np.array([[65535, 1, 2, 3], [4, 5, pad_value, pad_value]], to.removeprefix("text="))
    np.testing.assert_array_equal(actual["text/padded"].numpy(), expected, strict=True)
    assert actual["text/lengths"].tolist() == [4, 2]


def test_early_cast_for_a_pad_value_is_checked():
    np.savez("x.npz", values=np.array([65535, 1], "u2"), lengths=[2])
    options = {"pad": 3, "pad_value": -100}
    assert_raises_without_side_effects(arrayctl.cast, "x.npz", "int16", match="65535", **options)
    assert_raises_without_side_effects(arrayctl.cast, "x.npz", "uint32", match="uint32 cannot", **options)


def test_padded_key_exists():
    np.savez("x.npz", values=np.arange(3), lengths=[1, 2], padded=[0, 1])
    assert_raises_without_side_effects(arrayctl.convert, "x.npz", pad=2, match=["key padded", "--rename"])
    assert arrayctl.load("x.npz", pad=2, rename="padded=flag")["padded"].tolist() == [[0, 0], [1, 2]]


def test_index_file_is_not_overwritten():
    np.save("index.npy", [1, 0])
    options = {"index": "index.npy", "output": "index.npy", "force": True}
    assert_raises_without_side_effects(arrayctl.convert, "lengths.npy", match="index.npy", **options)


@pytest.mark.parametrize("name", ["index", "lengths"])
@pytest.mark.parametrize("value", [np.array([0, 1]), torch.tensor([0, 1]), [0, 1], range(2)])
def test_array_instead_of_a_path(name, value):
    assert_raises_without_side_effects(arrayctl.load, "in.npz", match=[name, "np.save"], **{name: value})


@pytest.mark.parametrize("name", ["pad", "chunk", "bin_pack"])
def test_split_of_rows_that_are_no_longer_ragged(name):
    options = {"key": "text", name: 9}
    assert_raises_without_side_effects(arrayctl.split, "in.npz", 2, match="arrayctl convert", **options)
    arrayctl.split("in.npz", 2, key="text", output="split.pt")
    assert arrayctl.load("split.pt", **{name: 9})["lengths"].sum() == 9

"""The fast paths give what `pickle.loads` and `torch.load` give, with few opcode dispatches."""

import io
import pickle
import pickletools
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch

import arrayctl
from arrayctl.formats.pickle import unpickler
from tests.support import assert_bitwise_equal, convert_and_load, create_random_array


def count_dispatches(data, monkeypatch):
    opcodes = []

    class RecordingDict(dict):
        def __getitem__(self, opcode):
            opcodes.append(opcode)
            return super().__getitem__(opcode)

    monkeypatch.setattr(unpickler._Unpickler, "dispatch", RecordingDict(unpickler._Unpickler.dispatch))
    unpickler.load_pickle(io.BytesIO(data), len(data), "x")
    return len(opcodes)


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
@pytest.mark.parametrize("rewrite", [bytes, pickletools.optimize])
def test_many_arrays(protocol, rewrite):
    rng, arrays = np.random.default_rng(0), []
    for index in range(400):
        shape = rng.choice([0, 1, 1, 2, 3, 7], rng.integers(6)).tolist()
        array = create_random_array(np.dtype(rng.choice(["u1", "f4", "i8"])), shape, index)
        arrays.append(arrays[rng.integers(index)] if index % 10 == 9 else array.T if index % 7 else array)
    expected = {f"a{index}": array for index, array in enumerate([*arrays, np.ones(70_000, "u1")])}
    Path("x.pkl").write_bytes(rewrite(pickle.dumps(expected, protocol)))
    assert_bitwise_equal(convert_and_load("x.pkl")[0], expected)


def test_skipped_memo_entry_is_requested():
    class PrebuiltArray:
        def __init__(self, reduction):
            self.reduction = reduction

        def __reduce__(self):
            return self.reduction

    reduction = np.arange(3).__reduce__()
    saved = {"a": np.arange(2), "b": PrebuiltArray(reduction), "shape": reduction[2][1], "c": np.arange(4)}
    Path("x.pkl").write_bytes(data := pickle.dumps(saved, 4))
    assert_bitwise_equal(convert_and_load("x.pkl")[0], pickle.loads(data))


@pytest.mark.parametrize("use_zip", [True, False])
def test_many_tensors(use_zip):
    base = torch.arange(70_000, dtype=torch.int32)
    tensors = [torch.rand([2] * (index % 6), requires_grad=index % 5 == 0) for index in range(60)]
    tensors += [base[index * 7000 :: 300] for index in range(10)] + tensors[::7]
    expected = {"padding": [str(index) for index in range(300)], "tensors": tensors}
    torch.save(expected, "in.pt", _use_new_zipfile_serialization=use_zip)
    arrayctl.convert("in.pt", output="copy.pt")
    for actual in (torch.load("copy.pt"), convert_and_load("copy.pt")[0]):
        assert_bitwise_equal(actual, expected)
        assert [tensor.requires_grad for tensor in actual["tensors"]] == [t.requires_grad for t in tensors]


def test_number_lists():
    numbers = [0, 255, 256, 65536, -1, 2**31, 2**70, 0.5, True, None]
    expected = [[number] * 1100 for number in numbers] + [numbers * 3, [*range(9), "a", *range(9)]]
    torch.save(expected, "in.pt")
    assert_bitwise_equal(convert_and_load("in.pt")[0], expected)


@pytest.mark.parametrize("protocol", [3, 4])
def test_dispatch_count_of_short_rows(protocol, monkeypatch):
    rows = [np.ones(1 + index % 99, "f4") for index in range(1000)]
    assert count_dispatches(pickle.dumps(rows, protocol), monkeypatch) < 1.2 * len(rows)


def test_dispatch_count_of_tiny_tensors(monkeypatch):
    torch.save({f"a{index}": torch.ones(4) for index in range(1000)}, "archive.pt")
    arrayctl.convert("archive.pt", output="copy.pt")
    for path in ("archive.pt", "copy.pt"):
        with zipfile.ZipFile(path) as archive:
            assert count_dispatches(archive.read("archive/data.pkl"), monkeypatch) < 3200

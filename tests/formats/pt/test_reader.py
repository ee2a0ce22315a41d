"""Reading the files that `torch.save` writes."""

import pickle
import zipfile
from collections import Counter, OrderedDict
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import arrayctl
from tests.support import (
    assert_bitwise_equal,
    assert_raises_without_side_effects,
    convert_and_load,
    create_unique_filename,
    run_cli,
)

parametrize_zip_and_legacy = pytest.mark.parametrize("use_zip", [True, False])


def rewrite_zip(path, transform=lambda name, data: data, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, data in members.items():
            archive.writestr(name, transform(name, data))


@parametrize_zip_and_legacy
def test_nesting_and_python_values_are_preserved(use_zip):
    python_values = [
        None,
        True,
        -1,
        300,
        2**70,
        -(2**40),
        0.5,
        1j,
        "é",
        b"\0\xff",
        {1, 2},
        (),
        [],
        {},
        Counter("aab"),
    ]
    tree = {
        "plain": python_values,
        "torch": [torch.Size([2, 3]), torch.float16, torch.device("cuda", 1)],
        7: (torch.ones(2), [{"deep": torch.nn.Parameter(torch.zeros(1))}, 4]),
        "7": OrderedDict({("a", 1): torch.tensor(3), "a/b": torch.ones(1), "a": {"b": torch.zeros(1)}}),
    }
    torch.save(tree, "in.pt", _use_new_zipfile_serialization=use_zip)
    actual = convert_and_load("in.pt")[0]
    assert_bitwise_equal(actual, tree)
    assert type(actual["7"]) is OrderedDict and list(actual) == list(tree)


def test_state_dict_round_trip():
    model = torch.nn.Sequential(torch.nn.Linear(3, 2), torch.nn.BatchNorm1d(2))
    torch.save({"model": model.state_dict(), "epoch": 3}, "in.pt")
    for actual in (
        convert_and_load("in.pt", to="half")[0]["model"],
        convert_and_load("in.pt:model", to="half")[0],
    ):
        assert actual._metadata == model.state_dict()._metadata
        assert actual["0.weight"].dtype == torch.half and actual["1.num_batches_tracked"].dtype == torch.int64
        model.load_state_dict(actual)


def test_unselected_list_element_becomes_none():
    torch.save({"a": [torch.ones(1), torch.zeros(1)], "b": {"c": torch.ones(1)}}, "in.pt")
    assert_bitwise_equal(convert_and_load("in.pt", key="a/1")[0], {"a": [None, torch.zeros(1)]})


def test_numpy_values_in_checkpoint():
    torch.save({"a": np.arange(3), "in": {"loss": np.float64(0.5), "r": np.ones(1, "u1,f4")}}, "in.pt")
    record = {"f0": np.ones(1, "u1"), "f1": np.ones(1, "f4")}
    assert_bitwise_equal(convert_and_load("in.pt")[0], {"a": np.arange(3), "in": {"loss": 0.5, "r": record}})


@given(
    st.lists(st.tuples(st.sampled_from([1, 2, 5, 30]), st.sampled_from([0, 1, 2, 7, 30, 400])), max_size=3),
    st.integers(0, 9),
)
def test_views_with_arbitrary_strides(tiny_blocks, axes, offset):
    storage = torch.arange(40_000, dtype=torch.int32)
    view = storage.as_strided([size for size, _ in axes], [stride for _, stride in axes], offset)
    torch.save({"view": view, "other": storage[5:9]}, name := create_unique_filename(".pt"))
    actual = convert_and_load(name)[0]
    assert_bitwise_equal(actual, {"view": view, "other": storage[5:9]})
    assert actual["view"].untyped_storage().nbytes() == view.numel() * 4


@parametrize_zip_and_legacy
def test_conjugate_and_negative_bits(use_zip):
    values = torch.tensor([1 + 2j, -3j])
    tree = {
        "conj": values.conj(),
        "neg": values.clone().conj().imag,
        "narrow": torch.ones(2).bfloat16()._neg_view(),
    }
    torch.save(tree, "in.pt", _use_new_zipfile_serialization=use_zip)
    assert_bitwise_equal(convert_and_load("in.pt")[0], tree)


def test_cuda_location_big_endian_and_deflated_members():
    def convert_member(name, data):
        if name.endswith("data.pkl"):
            return data.replace(b"\3\0\0\0cpu", b"\6\0\0\0cuda:1")
        if name.endswith("byteorder"):
            return b"big"
        return np.frombuffer(data, "<f4").astype(">f4").tobytes() if "/data/" in name else data

    values = torch.arange(12.0).reshape(3, 4)
    torch.save(tree := [values, values.T, values[1]], "in.pt")
    rewrite_zip("in.pt", convert_member, zipfile.ZIP_DEFLATED)
    assert_bitwise_equal(convert_and_load("in.pt")[0], tree)


@pytest.mark.parametrize("create_view", [lambda x: x, lambda x: x.T, lambda x: x[1:]])
def test_flipped_bit_is_detected(create_view):
    torch.save(create_view(torch.zeros(1000, 1000)), "in.pt")
    data = bytearray(Path("in.pt").read_bytes())
    data[3_000_000] ^= 1
    Path("in.pt").write_bytes(data)
    assert_raises_without_side_effects(arrayctl.convert, "in.pt", output="out.pt", match="CRC")
    with pytest.raises(zipfile.BadZipFile):
        Path("piped.pt").write_bytes(run_cli("convert in.pt -o -", 1).stdout)
        zipfile.ZipFile("piped.pt")


def test_saved_without_crcs():
    torch.serialization.set_crc32_options(False)
    try:
        torch.save(torch.ones(5), "in.pt")
    finally:
        torch.serialization.set_crc32_options(True)
    assert_bitwise_equal(convert_and_load("in.pt")[0], torch.ones(5))


def test_tensor_exceeding_storage_is_rejected():
    torch.save(torch.ones(5), "in.pt")
    rewrite_zip("in.pt", lambda name, data: data[:-4] if "/data/" in name else data)
    assert_raises_without_side_effects(arrayctl.convert, "in.pt", output="out.pt", match="beyond its storage")


@parametrize_zip_and_legacy
def test_sparse_tensor_can_be_excluded(use_zip):
    torch.save(
        {"s": torch.eye(2).to_sparse(), "x": torch.ones(1)}, "in.pt", _use_new_zipfile_serialization=use_zip
    )
    assert_raises_without_side_effects(
        arrayctl.convert, "in.pt", output="out.pt", match=["sparse", "--exclude 's'"]
    )
    assert list(convert_and_load("in.pt", exclude="s")[0]) == ["x"]


@parametrize_zip_and_legacy
def test_highest_pickle_protocol(use_zip):
    torch.save(
        {"x": torch.ones(2)},
        "in.pt",
        pickle_protocol=pickle.HIGHEST_PROTOCOL,
        _use_new_zipfile_serialization=use_zip,
    )
    assert_bitwise_equal(convert_and_load("in.pt")[0], {"x": torch.ones(2)})


def test_extracted_pickle_needs_complete_file():
    torch.save(torch.ones(5), "in.pt")
    with zipfile.ZipFile("in.pt") as archive:
        Path("data.pkl").write_bytes(archive.read("in/data.pkl"))
    assert_raises_without_side_effects(arrayctl.convert, "data.pkl", match="complete .pt file")
    assert_bitwise_equal(convert_and_load("in.pt")[0], torch.ones(5))


def test_torchscript_program_is_named():
    torch.save({}, "in.pt")
    with zipfile.ZipFile("in.pt", "a") as archive:
        archive.writestr("in/constants.pkl", pickle.dumps((), 2))
    assert_raises_without_side_effects(arrayctl.info, "in.pt", match="TorchScript")


def test_unknown_storage_type_in_legacy_file_is_named():
    torch.save(torch.ones(5), "in.pt", _use_new_zipfile_serialization=False)
    Path("in.pt").write_bytes(Path("in.pt").read_bytes().replace(b"FloatStorage", b"NewStorage"))
    assert_raises_without_side_effects(arrayctl.info, "in.pt", match=["NewStorage", "torch.save"])

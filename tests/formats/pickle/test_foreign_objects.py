"""Objects of unknown classes become inert data that plain `torch.load` opens."""

import argparse
import collections
import copyreg
import dataclasses
import enum
import os
import pickle
import sys
from pathlib import Path, PurePosixPath

import joblib
import numpy as np
import pytest
import torch
from torch import nn

import arrayctl
from tests.support import assert_bitwise_equal, assert_raises_without_side_effects, convert_and_load

Point = collections.namedtuple("Point", "x y")


class Mode(enum.Enum):
    TRAIN = "train"


class AttributeDict(dict):
    pass


class TaggedList(list):
    pass


class KeywordsOnly:
    def __getnewargs_ex__(self):
        return (), {"size": 3}

    def __new__(cls, size=0):
        return super().__new__(cls)


class Image(torch.Tensor):
    pass


@dataclasses.dataclass(slots=True)
class Slotted:
    weight: torch.Tensor


class Call:
    def __init__(self, function, *arguments):
        self.reduction = function, arguments

    def __reduce__(self):
        return self.reduction


@pytest.fixture(autouse=True)
def _make_module_picklable(monkeypatch, request):
    monkeypatch.setitem(sys.modules, __name__, request.module)


@pytest.mark.parametrize("protocol", range(6))
def test_nothing_is_imported_or_called(protocol, monkeypatch):
    Path("trap.py").write_text("open('imported', 'w')")
    monkeypatch.syspath_prepend(".")
    calls = [Call(open, "opened", "w"), Call(os.mkdir, "created"), Call(eval, "open('evaluated', 'w')")]
    saved = {"calls": calls, "x": np.ones(1)}
    torch.save(saved, "x.pt", pickle_protocol=max(2, protocol))
    np.save("x.npy", saved)
    np.savez("x.npz", **saved)
    Path("x.pkl").write_bytes(pickle.dumps(saved, protocol))
    for name in ("x.pt", "x.npy", "x.npz", "x.pkl"):
        actual, notes = convert_and_load(name)
        assert actual["calls"] == [("opened", "w"), "created", "open('evaluated', 'w')"] and "mkdir" in notes
    # GLOBAL with REDUCE, INST, OBJ and NEWOBJ.
    for call in (b"ctrap\nf\nK\1\x85R", b"(K\1itrap\nf\n", b"(ctrap\nf\nK\1o", b"ctrap\nf\nK\1\x85\x81"):
        Path("x.pkl").write_bytes(b"\x80\2" + call + b".")
        assert convert_and_load("x.pkl")[0] == 1
    assert not {"imported", "opened", "created", "evaluated"} & set(os.listdir())


def test_extension_cache_is_not_used():
    copyreg.add_extension(os.mkdir.__module__, "mkdir", 240)
    try:
        pickle.loads(pickle.dumps(os.mkdir, 2))
        Path("x.pkl").write_bytes(pickle.dumps(Call(os.mkdir, "created"), 2))
        assert convert_and_load("x.pkl")[0] == "created" and not os.path.exists("created")
    finally:
        copyreg.remove_extension(os.mkdir.__module__, "mkdir", 240)


@pytest.mark.parametrize("options", [{}, {"_use_new_zipfile_serialization": False}, {"pickle_protocol": 5}])
def test_objects_become_their_state_or_arguments(options):
    x, attribute_dict, tagged_list = torch.arange(3), AttributeDict(lr=0.1), TaggedList([1, 2])
    attribute_dict.lr, attribute_dict.extra, tagged_list.tag = 0.1, 2, "a"
    pairs = {
        "args": (argparse.Namespace(lr=0.1, x=x), {"lr": 0.1, "x": x}),
        "path": (PurePosixPath("/runs", "a"), "/runs/a"),
        "dataset": (torch.utils.data.TensorDataset(x, x + 1), {"tensors": (x, x + 1)}),
        "classes": (
            [nn.ReLU, set, torch.Tensor],
            ["torch.nn.modules.activation.ReLU", "builtins.set", "torch.Tensor"],
        ),
        "enum": ({Mode.TRAIN: Mode.TRAIN}, {"train": "train"}),
        "point": (Point(1, x), (1, x)),
        "slots": (Slotted(x), {"weight": x}),
        "dict": (attribute_dict, {"lr": 0.1, "extra": 2}),
        "list": (tagged_list, {"tag": "a", "__elements__": [1, 2]}),
        "default": (collections.defaultdict(list, {x: [1]}), {0: [1]}),
        "deque": (collections.deque([1, 2]), [1, 2]),
        "empty": (object(), {}),
        "subclass": (x.as_subclass(Image), x),
    }
    torch.save({key: saved for key, (saved, _) in pairs.items()}, "in.pt", **options)
    actual, notes = convert_and_load("in.pt")
    assert_bitwise_equal(actual, {key: expected for key, (_, expected) in pairs.items()})
    assert "argparse.Namespace" in notes and "ReLU" in notes and "Image" in notes
    assert_bitwise_equal(convert_and_load("in.pt:args/x")[0], x)
    assert "args" not in convert_and_load("in.pt", exclude="args")[0]
    assert "dataset/tensors/1" in [row["key"] for row in arrayctl.info("in.pt")["arrays"]]


def test_attributes_of_ordered_dict():
    saved = collections.OrderedDict(a=1)
    saved._metadata, saved.clear = {"version": 2}, 3
    torch.save(saved, "in.pt")
    actual = convert_and_load("in.pt")[0]
    assert actual == {"a": 1, "__state__": {"clear": 3}} and vars(actual) == {"_metadata": {"version": 2}}


def test_keyword_arguments():
    torch.save(KeywordsOnly(), "in.pt", pickle_protocol=4)
    assert convert_and_load("in.pt")[0] == {"size": 3}


def test_reference_to_parent_becomes_none():
    root = argparse.Namespace(content={}, parent=None)
    root.content["child"] = argparse.Namespace(value=1, parent=root, siblings=root.content)
    torch.save(root, "in.pt")
    child = {"value": 1, "parent": None, "siblings": None}
    assert convert_and_load("in.pt")[0] == {"content": {"child": child}, "parent": None}


def test_parent_is_complete_after_its_child_was_read():
    parent = argparse.Namespace(child=argparse.Namespace(x=torch.ones(1)))
    parent.child.parent = parent
    torch.save({"child": parent.child, "parent": parent}, "in.pt")
    assert_bitwise_equal(convert_and_load("in.pt:parent/child")[0], {"x": torch.ones(1), "parent": None})


def test_omegaconf_node_omits_its_parent():
    node = b"comegaconf.nodes\nAnyNode\n)\x81}(X\4\0\0\0_valK\7X\7\0\0\0_parent]K\1aub"
    Path("x.pkl").write_bytes(b"\x80\2" + node + b".")
    assert convert_and_load("x.pkl")[0] == {"_val": 7, "_parent": None}


def test_integer_that_torch_cannot_load_can_be_excluded():
    torch.save({"n": 2**3000, "x": torch.ones(1)}, "in.pt")
    assert_raises_without_side_effects(arrayctl.convert, "in.pt", output="out.pt", match="--exclude")
    assert list(convert_and_load("in.pt", exclude="n")[0]) == ["x"]


@pytest.mark.parametrize("use_zip", [True, False])
def test_module_gives_its_state_dict(use_zip):
    linear = nn.Linear(3, 3, bias=False)
    model = nn.Sequential(linear, nn.BatchNorm1d(3), nn.ReLU(), linear, nn.LSTM(3, 2))
    model.register_buffer("cache", torch.ones(1), persistent=False)
    model.scales = nn.ParameterList([torch.ones(2)])
    model.constant = torch.ones(4)
    torch.save({"model": model, "epoch": 1}, "in.pt", _use_new_zipfile_serialization=use_zip)
    actual, notes = convert_and_load("in.pt:model")
    assert list(actual) == list(model.state_dict()) and "Sequential" in notes
    assert_bitwise_equal(actual, model.state_dict())
    assert {type(tensor) for tensor in actual.values()} == {torch.Tensor}
    assert actual["0.weight"].data_ptr() == actual["3.weight"].data_ptr()
    model.load_state_dict(actual)


def test_joblib_file_is_named_and_its_remedy_succeeds():
    joblib.dump({"x": np.arange(5)}, "x.pkl")
    assert_raises_without_side_effects(arrayctl.info, "x.pkl", match=["joblib.load", "pickle.dump"])
    Path("plain.pkl").write_bytes(pickle.dumps(joblib.load("x.pkl")))
    assert convert_and_load("plain.pkl")[0]["x"].tolist() == [0, 1, 2, 3, 4]

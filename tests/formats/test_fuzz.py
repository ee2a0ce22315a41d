"""A corrupt file converts or raises ArrayctlError. FUZZ_RUNS sets the number of mutations per seed."""

import argparse
import io
import json
import os
import pickle
import random
import resource
import struct
import warnings
import zipfile
from collections import OrderedDict, defaultdict, deque
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch

import arrayctl
from tests.support import run_cli

RUN_COUNT = int(os.environ.get("FUZZ_RUNS", 300))
NUMBERS = [b"\0", b"\xff" * 8, b"\xff\xff\xff\x7f", b"-1", b"9" * 20, b"1e9"]
LITERALS = b"( [ () None 'O' null {}".split()
OPCODES = b"\x85 t R b 2 0 N h\1 h\5 } ] K\0 Q \x81 a s".split()
TOKENS = NUMBERS + LITERALS + OPCODES
# A tensor as arrayctl writes it.
UNMEMOIZED_PICKLE = (
    b"\x80\2ctorch._utils\n_rebuild_tensor_v2\n((X\7\0\0\0storagectorch\nFloatStorage\nX\1\0\0\0\x30"
    b"X\3\0\0\0cpuK\2tQK\0(K\2t(K\1t\x89ccollections\nOrderedDict\n)RtR."
)
TOKEN_DATA = np.arange(5, dtype="<u2").tobytes()


def serialize_with(save):
    save(stream := io.BytesIO())
    return stream.getvalue()


def serialize_zip(members):
    with zipfile.ZipFile(stream := io.BytesIO(), "w") as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return stream.getvalue()


def create_pickle_seed(tree):
    """Return the pickle of `torch.save(tree)`, and a function that zips it with a valid CRC."""
    with zipfile.ZipFile(io.BytesIO(serialize_with(lambda stream: torch.save(tree, stream)))) as zip_file:
        members = {name: zip_file.read(name) for name in zip_file.namelist()}
    return members["archive/data.pkl"], lambda data: serialize_zip(members | {"archive/data.pkl": data})


def create_object_seeds():
    namespace = argparse.Namespace(path=Path("a"), cls=int, queue=deque([1]), table=defaultdict(list, a=[1]))
    namespace.parent, module = namespace, torch.nn.Module()
    for name in [name for name in vars(module) if "hook" in name]:
        delattr(module, name)
    module.weight, module.child = torch.nn.Parameter(torch.ones(2)), torch.nn.Module.__new__(torch.nn.Module)
    arrays = {
        "rows": [np.ones(2, "f4"), np.ones((2, 2), "f4"), np.ones(3, "f4")],
        "numbers": [[1, 300, 70000, 0.5], [2], [np.int8(1), np.int8(2)]],
        "masked": np.ma.ones(2),
        "records": np.rec.fromarrays([np.zeros(1, "M8[s]"), np.array(["a"], object)]),
        "text": np.array(["a"], "T"),
    }
    with warnings.catch_warnings(action="ignore"):
        nested = torch.nested.nested_tensor([torch.ones(2, 2), torch.ones(1, 2)])
    jagged = torch.nested.nested_tensor_from_jagged(torch.ones(3), torch.tensor([0, 2, 3]))
    return {
        "objects": create_pickle_seed([namespace, module]),
        "nested": create_pickle_seed([nested, jagged]),
        "protocol 0": (pickle.dumps({"n": namespace, "x": np.ones(1)}, 0), bytes),
        "protocol 4": (pickle.dumps(arrays, 4), bytes),
        "protocol 5": (pickle.dumps([np.ones(2), torch.ones(2), {frozenset([1])}], 5), bytes),
    }


def create_token_seeds():
    llm_c = np.array([20240520, 1, 5] + [0] * 253, "<i4").tobytes() + TOKEN_DATA
    megatron = b"MMIDIDX\0\0" + struct.pack("<QBQQ3i3q3q", 1, 8, 3, 3, 2, 0, 3, 0, 4, 4, 0, 2, 3)
    # Only the first 12 bytes of an llm.c header have a meaning.
    return {"llm.c": (llm_c[:16], lambda data: data + llm_c[16:]), "megatron": (megatron, bytes)}


@cache
def create_seed_inputs():
    """Return, by name, the bytes to mutate and a function that builds a file from them."""
    tensors = {
        "a": torch.ones(2, 3).T,
        "b": torch.zeros(2, dtype=torch.uint16),
        "c": torch.tensor([1j]).conj(),
    }
    tree = [OrderedDict(tensors), {"n": (1, "x", b"y", {2}), 3: np.ones(2), "s": torch.Size([1])}]
    record = np.zeros((2, 2), [("a", ">f4", (2,)), ("b", [("c", "U2"), ("d", "M8[s]")]), ("v", "V2")]).T
    pickled = {"r": np.array([np.ones(2), np.ones(1)], object), "t": record, "s": np.float32(1)}
    archive = serialize_with(lambda stream: torch.save(tree, stream))
    seed_files = {
        "npy": serialize_with(lambda stream: np.save(stream, np.ones((2, 3), "f4"))),
        "record": serialize_with(lambda stream: np.save(stream, record)),
        "pickled": serialize_with(lambda stream: np.save(stream, pickled)),
        "npz": serialize_with(lambda stream: np.savez(stream, a=[1.0], b=record)),
        "deflated": serialize_with(lambda stream: np.savez_compressed(stream, a=np.arange(99), b=pickled)),
        "pt": archive,
        "legacy": serialize_with(
            lambda stream: torch.save(tree, stream, _use_new_zipfile_serialization=False)
        ),
        "safetensors": safetensors.torch.save({"a": torch.ones(2, 3), "b": torch.ones(1).bool()}, {"k": "v"}),
    }
    # These are zipped after mutation, so that the CRC is valid and the parser is reached.
    return {name: (data, bytes) for name, data in seed_files.items()} | {
        "pt pickle": create_pickle_seed(tree),
        "unmemoized": (
            UNMEMOIZED_PICKLE,
            lambda data: serialize_zip({"a/data.pkl": data, "a/data/0": bytes(8)}),
        ),
        **create_object_seeds(),
        **create_token_seeds(),
        "npz member": (seed_files["record"], lambda data: serialize_zip({"a.npy": data})),
    }


def mutate_bytes(data, rng):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 1, 2, 4])):
        offset, start, token = rng.randrange(len(data)), rng.randrange(len(data)), rng.choice(TOKENS)
        width, replacement = rng.choice(
            [
                (1, bytes([data[offset] ^ 1 << rng.randrange(8)])),
                (1, bytes([rng.randrange(256)])),
                (len(token), token),
                (0, token),
                (rng.randrange(9), b""),
                (6, data[start : start + 6]),
            ]
        )
        data[offset : offset + width] = replacement
    return bytes(data)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", create_seed_inputs())
def test_mutated_file_converts_or_raises_arrayctl_error(name):
    data, build_file = create_seed_inputs()[name]
    rng, success_count = random.Random(name), 0
    Path("x.bin").write_bytes(TOKEN_DATA)
    path = "x.idx" if name == "megatron" else "x"
    for _ in range(RUN_COUNT):
        Path(path).write_bytes(build_file(mutate_bytes(data, rng)))
        with suppress(arrayctl.ArrayctlError):
            # A view with a stride of 0 can declare any size.
            if sum(row["bytes"] or 0 for row in arrayctl.info(path)["arrays"]) < 1 << 24:
                arrayctl.convert(
                    path, output=os.devnull, format=rng.choice(["pt", "pt", "npz", "safetensors"])
                )
                success_count += 1
    assert 0 < success_count < RUN_COUNT


def limit_memory():
    resource.setrlimit(resource.RLIMIT_DATA, (400 << 20, 400 << 20))


def build_npy(header, body=b""):
    return b"\x93NUMPY\2\0" + len(header).to_bytes(4, "little") + header + body


def wrap_in_npy(pickled):
    return build_npy(b"{'descr': '|O', 'fortran_order': False, 'shape': ()}", b"\x80\2" + pickled + b".")


def wrap_in_safetensors(header):
    return len(header).to_bytes(8, "little") + header


def pickle_binary_tree(create_node, depth=60):
    """Return the opcodes of a tree in which both children of each node are the same object."""
    tree = 1
    for _ in range(depth):
        tree = create_node(tree)
    return pickle.dumps(tree, 2)[2:-1]


def create_module(child):
    children = dict.fromkeys("ab", child) if child != 1 else {}
    return argparse.Namespace(_parameters={"w": None}, _buffers={}, _modules=children)


SHARED_LISTS = pickle_binary_tree(lambda child: [child, child])
LONG_TEXT = b"X" + (500_000).to_bytes(4, "little") + b"a" * 500_000
HUGE_RECORD_DTYPE = pickle.dumps(np.dtype([("a", "O"), ("b", "u1", 60_000)]), 2)[2:-1]


@pytest.mark.parametrize(
    ("data", "fragment"),
    [
        (b"\x93NUMPY\2\0\xff\xff\xff\xff{", "limit"),
        (build_npy(b"[" * 100_000), "corrupt"),
        (build_npy(b"-" * 400_000 + b"1"), "corrupt"),
        (build_npy(b"{'descr': 'f4', 'fortran_order': False, 'shape': (%d, %d)}" % (2**40, 2**40)), "shape"),
        (wrap_in_npy(b"]" * 100_000 + b"a" * 99_999), "nested"),
        (wrap_in_npy(b"]q\0h\0a"), "contains itself"),
        (wrap_in_npy(b"}N" + b"\x85" * 500_000 + b"Ns"), "key"),
        (wrap_in_npy(SHARED_LISTS), "repeats"),
        (wrap_in_npy(pickle_binary_tree(lambda child: {"a": child, "b": child}, 21)), "repeats"),
        (wrap_in_npy(pickle_binary_tree(lambda child: argparse.Namespace(a=child, b=child), 40)), "repeats"),
        (wrap_in_npy(pickle_binary_tree(create_module)), "repeats"),
        (wrap_in_npy(b"ctorch\nSize\n" + SHARED_LISTS + b"\x85R"), "repeats"),
        (wrap_in_npy(b"ctorch\nSize\nN" + b"\x85" * 500_000 + b"R"), "nested"),
        (wrap_in_npy(b"c_codecs\nencode\nq\0" + LONG_TEXT + b"\x85q\1" + b"h\0h\1R" * 5000), "repeats"),
        (
            wrap_in_npy(
                b"cnumpy.core.multiarray\n_reconstruct\n)R(M\0\x40\x85"
                + (HUGE_RECORD_DTYPE + b"\x89](NK\1\x86" + b"2" * 0x3FFF + b"etb")
            ),
            "repeats",
        ),
        (b"MMIDIDX\0\0" + struct.pack("<QBQQ", 1, 8, 1 << 60, 1 << 60), "truncated"),
        (np.array([20240520, 1, 2**31 - 1] + [0] * 253, "<i4").tobytes(), "truncated"),
        (wrap_in_npy(b"r\xff\xff\xff\x7f"), "corrupt"),
        (wrap_in_npy(b"\x8e" + (1 << 40).to_bytes(8, "little")), "corrupt"),
        (wrap_in_npy(b"cbuiltins\nbytearray\nJ\xff\xff\xff\x7f\x85R"), "corrupt"),
        (b"\xff\xff\xff\xff\0\0\0\0{", "limit"),
        (wrap_in_safetensors(b'{"a":' + b"[" * 100_000), "corrupt"),
        (
            wrap_in_safetensors(
                json.dumps({"a": {"dtype": "U8", "shape": [2**40], "data_offsets": [0, 2**40]}}).encode()
            ),
            "truncated",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_input_above_limit_is_rejected_within_time_and_memory_bounds(data, fragment):
    Path("x").write_bytes(data)
    assert fragment in run_cli("convert x", 1, preexec_fn=limit_memory, timeout=20).stderr


def test_densely_cyclic_objects_are_rejected_quickly():
    nodes = [argparse.Namespace() for _ in range(30)]
    for node in nodes:
        node.neighbors = list(nodes)
    Path("x").write_bytes(pickle.dumps(nodes))
    assert "repeats" in run_cli("convert x", 1, preexec_fn=limit_memory, timeout=20).stderr


def test_array_count_above_limit_is_rejected(monkeypatch):
    monkeypatch.setattr("arrayctl.model.tree_spec.MAX_ARRAY_COUNT", 2)
    tensors = {name: torch.ones(1) for name in "abc"}
    np.savez("x.npz", **{name: [1] for name in tensors})
    torch.save(tensors, "x.pt", _use_new_zipfile_serialization=False)
    safetensors.torch.save_file(tensors, "x.safetensors")
    for name in os.listdir():
        with pytest.raises(arrayctl.ArrayctlError, match="more than 2 arrays"):
            arrayctl.info(name)

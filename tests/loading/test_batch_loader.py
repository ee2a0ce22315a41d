import json
import os
import signal
import subprocess
import sys
import threading
from itertools import islice
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from torch.nn.utils.rnn import pad_sequence

import arrayctl
from arrayctl import ArrayctlError, BatchLoader, ShardDataset
from tests.support import assert_bitwise_equal, create_sparse_npy

DEVICES = [
    "cpu",
    pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")),
]


def collect_ids(batches):
    return [batch["id"].tolist() for batch in batches]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("shuffle", [None, 0])
def test_batches_equal_the_source_rows(table, shuffle, device):
    loader = BatchLoader(ShardDataset("shards"), 10, shuffle, device=device)
    # All are held at once, so a reused buffer would show.
    batches = list(loader)
    ids = np.concatenate(collect_ids(batches)).tolist()
    assert len(loader) == len(batches) == 11 and sorted(ids) == list(range(103))
    assert (ids == sorted(ids)) == (shuffle is None)
    for batch, indexes in zip(batches, collect_ids(batches), strict=True):
        rows = [table["tokens"][index] for index in indexes]
        expected = {key: table[key][indexes] for key in ("id", "x", "flag")}
        expected["tokens/values"] = np.concatenate(rows)
        expected["tokens/offsets"] = np.cumsum([0, *map(len, rows)])
        assert_bitwise_equal(batch, expected)
        assert {tensor.device.type for tensor in batch.values()} == {device}


@pytest.mark.parametrize("device", DEVICES)
def test_padding_follows_the_cast(table, device):
    to = {"tokens": "int64", "x": "bfloat16"}
    for batch in BatchLoader(ShardDataset("shards"), 8, 1, device=device, to=to, pad=True, pad_value=-100):
        indexes = batch["id"].tolist()
        rows = [torch.from_numpy(table["tokens"][index].astype("i8")) for index in indexes]
        assert_bitwise_equal(batch["tokens/padded"], pad_sequence(rows, batch_first=True, padding_value=-100))
        assert_bitwise_equal(batch["tokens/lengths"], np.array(list(map(len, rows))))
        assert_bitwise_equal(batch["x"], torch.from_numpy(table["x"][indexes]).bfloat16())
    with pytest.raises(ArrayctlError, match="uint16"):
        next(iter(BatchLoader(ShardDataset("shards"), 8, pad=True, pad_value=-100)))


def test_bare_cast_keeps_labels_and_an_error_names_the_row(table):
    batch = next(iter(BatchLoader(ShardDataset("shards"), 4, to="float16")))
    assert (batch["x"].dtype, batch["id"].dtype) == (torch.float16, torch.int64)
    values = np.full((50, 3), 1e-20, "f4")
    values[37, 2] = 1e9
    np.save("x.npy", values)
    with pytest.raises(arrayctl.CastError, match=r"x\.npy, row 37: 1000000000\.0 at index 2"):
        list(BatchLoader(ShardDataset("x.npy"), 4, 0, to="float16"))
    (batch,) = BatchLoader(ShardDataset("x.npy"), 50, to="float16", overflow="clamp")
    assert batch.count_nonzero() == 1 and batch[37, 2] == 65504


def test_epochs_and_resume(table):
    def create_loader(batch_size=8, **options):
        return BatchLoader(ShardDataset("shards", key="id"), batch_size, **{"shuffle": 5} | options)

    loader = create_loader()
    first_epoch = collect_ids(loader)
    assert collect_ids(loader) == first_epoch
    loader.set_epoch(2)
    expected = collect_ids(loader)
    assert expected != first_epoch
    for batch_count in (1, 5, 13):
        assert collect_ids(islice(loader, batch_count)) == expected[:batch_count]
        resumed = create_loader()
        resumed.load_state_dict(json.loads(json.dumps(loader.state_dict())))
        resumed.set_epoch(2)
        assert collect_ids(resumed) == expected[batch_count:] and collect_ids(resumed) == expected
    assert len(collect_ids(create_loader(drop_last=True))) == 12
    with pytest.raises(ArrayctlError, match="seed=5, but this loader has seed=6"):
        create_loader(shuffle=6).load_state_dict(loader.state_dict())


def test_resume_in_a_billion_rows_opens_only_what_it_reads():
    os.mkdir("shards")
    files, names = [], [f"shard-{index}-of-4.npy" for index in range(4)]
    for index in range(4):
        create_sparse_npy(f"shards/{names[index]}", "u1", (250_000_000, 4))
        files.append(
            {"name": names[index], "rows": 250_000_000, "bytes": os.path.getsize(f"shards/{names[index]}")}
        )
    Path("shards/index.json").write_text(json.dumps({"arrayctl": 1, "kind": "shards", "files": files}))
    os.unlink(f"shards/{names[1]}")
    loader = BatchLoader(ShardDataset("shards"), 16)
    loader.load_state_dict(loader.state_dict() | {"position": 10**9 - 20})
    assert [tuple(batch.shape) for batch in loader] == [(16, 4), (4, 4)] and len(loader) == 10**9 // 16


def test_threads_end_after_break_and_after_error(table):
    thread_count = threading.active_count()
    for _ in BatchLoader(ShardDataset("shards"), 2):
        assert threading.active_count() > thread_count
        break
    assert threading.active_count() == thread_count
    os.unlink("shards/shard-00004-of-00005.pt")
    with pytest.raises(ArrayctlError, match="shard-00004"):
        list(BatchLoader(ShardDataset("shards"), 2))
    assert threading.active_count() == thread_count


@pytest.mark.parametrize("options", [{"batch_size": 0}, {"shuffle": True}, {"rank": 2, "world_size": 2}])
def test_invalid_arguments(table, options):
    with pytest.raises(arrayctl.UsageError, match=f"{next(iter(options))} must be"):
        BatchLoader(ShardDataset("shards"), **{"batch_size": 1} | options)


ENDLESS_SCRIPT = """
import signal, arrayctl
signal.signal(signal.SIGINT, signal.default_int_handler)
loader = arrayctl.BatchLoader(arrayctl.ShardDataset("shards"), 1, 0)
held_iterator = iter(loader)
print(len(next(held_iterator)), flush=True)
while True:
    list(loader)
"""


def test_ctrl_c_ends_the_process(table):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", ENDLESS_SCRIPT], **pipes) as process:
        assert process.stdout.readline()
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=60)[1].endswith(b"KeyboardInterrupt\n")


# The ranks are forked, so that torch is imported once.
DISTRIBUTED_SCRIPT = """
import itertools, json, multiprocessing, os, arrayctl, torch.distributed

def train(name, rank, world_size, max_step_count):
    store = f"file://{os.path.abspath(name)}.store"
    torch.distributed.init_process_group("gloo", init_method=store, rank=rank, world_size=world_size)
    loader = arrayctl.BatchLoader(arrayctl.ShardDataset("shards", key="id"), 8 // world_size, shuffle=3)
    if max_step_count is None:
        loader.load_state_dict(json.load(open("first.0.json"))["state"])
    loader.set_epoch(1)
    batches = []
    for batch in itertools.islice(loader, max_step_count):
        # This would block if the ranks had different step counts.
        torch.distributed.barrier()
        batches.append(batch["id"].tolist())
    with open(f"{name}.{rank}.json", "w") as file:
        json.dump({"batches": batches, "state": loader.state_dict()}, file)
    torch.distributed.destroy_process_group()

os.environ["GLOO_SOCKET_IFNAME"] = "lo"
arrayctl.BatchLoader
for name, world_size, max_step_count in [("first", 2, 5), ("one", 1, None), ("four", 4, None)]:
    arguments = [(name, rank, world_size, max_step_count) for rank in range(world_size)]
    processes = [multiprocessing.get_context("fork").Process(target=train, args=args) for args in arguments]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="uses fork and the interface lo")
def test_two_ranks_resume_as_one_and_as_four(table):
    subprocess.run([sys.executable, "-c", DISTRIBUTED_SCRIPT], check=True, timeout=300)

    def read_steps(name, world_size):
        results = [json.loads(Path(f"{name}.{rank}.json").read_text()) for rank in range(world_size)]
        assert all(result["state"] == results[0]["state"] for result in results)
        return [np.concatenate(step).tolist() for step in zip(*(r["batches"] for r in results), strict=True)]

    first_steps, remaining_steps = read_steps("first", 2), read_steps("one", 1)
    assert len(first_steps) == 5 and read_steps("four", 4) == remaining_steps
    assert sorted(np.concatenate(first_steps + remaining_steps)) == list(range(103))


def test_cast_turns_integer_fill_values_into_nan():
    with h5py.File("x.h5", "w") as file:
        file["x"] = np.array([1, -9999, 3], "i2")
        file["x"].attrs["_FillValue"] = np.int16(-9999)
    (batch,) = BatchLoader(ShardDataset("x.h5"), 3, shuffle=None, to="float32")
    np.testing.assert_array_equal(batch["x"].numpy(), np.array([1, np.nan, 3], "f4"), strict=True)

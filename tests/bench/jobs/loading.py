"""One shuffled epoch of `BatchLoader`, against other ways to get the same batches."""

import json
import os
import time
from statistics import median

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence

import arrayctl
from tests.bench.generators import create_normal, rng
from tests.bench.harness import RUN_COUNT, prepare_page_cache, scale_count
from tests.bench.job import CustomJob, find_missing
from tests.bench.registry import require_inputs

BATCH_SIZE = 256


def write_shards(path, shard_count, **arrays):
    np.savez(source := path.with_suffix(".npz"), **arrays)
    arrayctl.shard(source, shard_count, output=path)


def write_dense_shards(path, shard_count, row_count, row_size):
    write_shards(path, shard_count, x=create_normal(row_count, row_size), y=np.arange(row_count))


def write_ragged_shards(path):
    offsets = np.cumulative_sum(rng.integers(1, 256, scale_count(1_000_000)), include_initial=True)
    write_shards(path, 16, values=rng.integers(0, 50_000, offsets[-1], np.int32), offsets=offsets)


def write_sparse_shards(path):
    """Write a billion rows of 128 float32 zeros, which use no disk space."""
    path.mkdir()
    files = [{"name": f"shard-{index}-of-100.npy", "rows": 10**7} for index in range(100)]
    for file in files:
        np.lib.format.open_memmap(path / file["name"], "w+", np.float32, (file["rows"], 128))
        file["bytes"] = os.path.getsize(path / file["name"])
    (path / "index.json").write_text(json.dumps({"arrayctl": 1, "kind": "shards", "files": files}))


INPUTS = {
    "loader-16": lambda path: write_dense_shards(path, 16, scale_count(1_000_000), 128),
    "loader-2000": lambda path: write_dense_shards(path, 2000, scale_count(1_000_000), 128),
    "loader-wide": lambda path: write_dense_shards(path, 16, scale_count(7000), 37_500),
    "loader-ragged": write_ragged_shards,
    "loader-billion": write_sparse_shards,
}


def iter_indexes(row_count):
    return torch.randperm(row_count).split(BATCH_SIZE)


def create_loader(path, **options):
    return arrayctl.BatchLoader(arrayctl.ShardDataset(path), BATCH_SIZE, 0, **options)


def print_rows_per_second(name, row_count, count_rows, epochs):
    """Run each of `epochs`, which are functions that return batches, in turns. The first is arrayctl's."""
    samples = {label: [] for label in epochs}
    for _ in range(RUN_COUNT):
        for label, create_epoch in epochs.items():
            start = time.perf_counter()
            assert sum(map(count_rows, create_epoch())) == row_count
            samples[label].append(time.perf_counter() - start)
    seconds = {label: median(times) for label, times in samples.items()}
    for label, value in seconds.items():
        ratio = "" if label.startswith("BatchLoader") else f"{value / next(iter(seconds.values())):.1f}x"
        print(f"| {name} | {label} | {row_count / value:,.0f} | {ratio} |")


def compare_dense_loaders(name, path):
    tensors, loader = arrayctl.load(path, concat=True), create_loader(path)
    row_count, batch = len(tensors["y"]), next(iter(loader))
    assert torch.equal(batch["x"], tensors["x"][batch["y"]])
    epochs = {
        "BatchLoader": lambda: loader,
        "BatchLoader, opening the shards": lambda: create_loader(path),
        "tensors in memory": lambda: ({k: v[i] for k, v in tensors.items()} for i in iter_indexes(row_count)),
    }
    if not find_missing(["tensordict"]):
        from tensordict import TensorDict

        mapped = TensorDict(tensors, [row_count]).memmap(f"{path}.tensordict", existsok=True)
        epochs["tensordict memmap"] = lambda: (mapped[indexes] for indexes in iter_indexes(row_count))
    print_rows_per_second(name, row_count, lambda batch: len(batch["y"]), epochs)


def print_loader_table():
    dense, many, wide, ragged, billion = require_inputs(list(INPUTS))
    print("| Data | Loader | Rows a second | arrayctl's speed-up |\n|---|---|--:|--:|")
    prepare_page_cache([dense], is_cold=True)
    start = time.perf_counter()
    row_count = sum(len(batch["y"]) for batch in create_loader(dense))
    print(f"| 16 shards | BatchLoader, cold cache | {row_count / (time.perf_counter() - start):,.0f} | |")
    for name, path in (("16 shards", dense), ("2,000 shards", many), ("150 KB rows", wide)):
        compare_dense_loaders(name, path)

    tensors, loader = arrayctl.load(ragged, concat=True), create_loader(ragged, pad=True)
    rows = tensors["values"].split(tensors["offsets"].diff().tolist())
    epochs = {
        "BatchLoader": lambda: (batch["padded"] for batch in loader),
        "`pad_sequence` in memory": lambda: (
            pad_sequence([rows[index] for index in indexes.tolist()], batch_first=True)
            for indexes in iter_indexes(len(rows))
        ),
    }
    print_rows_per_second("padded ragged rows", len(rows), len, epochs)

    for name, position in (("first batch", 0), ("resume", 900_000_000)):
        prepare_page_cache([billion], is_cold=True)
        start = time.perf_counter()
        loader = create_loader(billion)
        loader.load_state_dict(loader.state_dict() | {"position": position})
        batches = iter(loader)
        assert next(batches).shape == (BATCH_SIZE, 128)
        print(f"\nA billion rows, {name}: {time.perf_counter() - start:.2f} s")
        batches.close()


JOBS = [CustomJob("loading", print_loader_table)]

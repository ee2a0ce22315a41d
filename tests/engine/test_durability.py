"""Every output file is flushed, at its full size, before it gets its final path."""

import os
from pathlib import Path

import numpy as np
import pytest

import arrayctl

CALLS = {
    "file": lambda: arrayctl.convert("x.npy", output="out/x.pt"),
    "shards": lambda: arrayctl.shard("x.npy", 3, shuffle=0, output="out"),
    "shards in several tasks": lambda: arrayctl.shard("x.npy", 70, output="out"),
    "sets": lambda: arrayctl.shard("x.npy", 4, ratio="a=1,b=1", output="out"),
}


@pytest.mark.parametrize("name", CALLS)
def test_files_are_synced_before_the_commit(name, monkeypatch):
    np.save("x.npy", np.arange(1000))
    synced_sizes = {}

    def record_sync(fd):
        if not Path("out").exists():
            status = os.fstat(fd)
            synced_sizes[status.st_ino] = status.st_size

    monkeypatch.setattr(os, "fsync", record_sync)
    CALLS[name]()
    sizes = {path.stat().st_ino: path.stat().st_size for path in Path("out").rglob("*") if path.is_file()}
    assert sizes and sizes.items() <= synced_sizes.items()

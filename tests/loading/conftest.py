import numpy as np
import pytest

import arrayctl


@pytest.fixture
def table():
    """Write `shards`, and return the expected rows of each column. Column `id` is the row index."""
    rng = np.random.default_rng(0)
    lengths = rng.integers(0, 200, 103) * (rng.random(103) < 0.8)
    arrays = {
        "id": np.arange(103),
        "x": rng.normal(size=(103, 2, 3)).astype("f4"),
        "flag": rng.random(103) < 0.5,
        "tokens/values": rng.integers(0, 60_000, lengths.sum()).astype("u2"),
        "tokens/lengths": lengths,
        "tokens/offsets": np.cumulative_sum(lengths, include_initial=True),
        "classes": np.arange(7),
    }
    np.savez("table.npz", **arrays)
    arrayctl.shard("table.npz", 5, whole="classes", output="shards")
    tokens = np.split(arrays["tokens/values"], lengths.cumsum()[:-1])
    return {key: arrays[key] for key in ("id", "x", "flag")} | {"tokens": tokens}

"""Data is freed by reference counting. The garbage collector counts objects, not bytes, so it may not run."""

import gc
import pickle
import tracemalloc
import weakref
from pathlib import Path

import numpy as np
import pytest
import torch

import arrayctl

INPUT_BYTES = 4 << 20


@pytest.fixture(autouse=True)
def disable_garbage_collector():
    gc.disable()
    yield
    gc.enable()


def write_pickle(path, value=1.0):
    """Write a file whose arrays are held in memory while it is read."""
    x = np.full((INPUT_BYTES // 1024, 256), value, "f4")
    Path(path).write_bytes(pickle.dumps({"x": x, "y": np.arange(len(x)) % 3}))


def measure_traced_bytes(function):
    """Return the bytes that the second call of `function` leaves allocated, and its peak."""
    function()
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()


def test_load_keeps_no_reference_to_its_result():
    torch.save({"model": {"x": torch.ones(3)}}, "in.pt")
    reference = weakref.ref(arrayctl.load("in.pt", "float16")["model"]["x"])
    assert reference() is None


def test_to_device_keeps_no_reference_to_its_argument_or_result():
    values = np.ones(3)
    references = [
        weakref.ref(values),
        weakref.ref(arrayctl.to_device({"x": [values]}, "cpu", "half")["x"][0]),
    ]
    del values
    assert all(reference() is None for reference in references)


CALLS = {
    "cast": lambda: arrayctl.cast("in.pkl", "float16", output="out.pt", force=True),
    "hdf5": lambda: arrayctl.convert("in.pkl", output="out.h5", force=True),
    "where": lambda: arrayctl.convert("in.pkl", where="y>0", output="out.npz", force=True),
    "stack": lambda: arrayctl.convert(["in.pkl", "other.pkl"], stack=True, output="out.pt", force=True),
    "shard": lambda: arrayctl.shard("in.pkl", 2, shuffle=0, force=True),
    "load": lambda: arrayctl.load("in.pkl", "int8", scale="row"),
    "info": lambda: arrayctl.info("in.pkl", stats=True),
    "diff": lambda: arrayctl.diff("in.pkl", "other.pkl"),
}


@pytest.mark.parametrize("name", CALLS)
def test_a_call_frees_its_input(name):
    write_pickle("in.pkl")
    write_pickle("other.pkl")
    remaining_bytes, _ = measure_traced_bytes(CALLS[name])
    assert remaining_bytes < INPUT_BYTES // 4


def test_scaling_a_nested_checkpoint_frees_its_input():
    torch.save({"model": {"x": np.ones((INPUT_BYTES // 4, 1), "f4")}}, "in.pt", pickle_protocol=4)
    remaining_bytes, _ = measure_traced_bytes(lambda: arrayctl.load("in.pt", "int8", scale="row"))
    assert remaining_bytes < INPUT_BYTES // 4


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize(("value", "failure_count"), [(1.0, 0), (1e9, 20)])
def test_a_batch_frees_each_input_before_the_next(value, failure_count, threads):
    Path("in").mkdir()
    for index in range(20):
        write_pickle(f"in/{index}.pkl", value)

    def cast_batch():
        try:
            report = arrayctl.cast("in", "float16", output="out/", force=True, threads=threads)
        except arrayctl.BatchError as error:
            report = error.report
        assert len(report["failed"]) == failure_count

    _, peak_bytes = measure_traced_bytes(cast_batch)
    assert peak_bytes < 5 * threads * INPUT_BYTES

"""`shard` does not cut inside samples unless --merge asks for it."""

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest
import torch

import arrayctl
from tests.support import assert_raises_without_side_effects, create_unique_filename

SAMPLES = [np.full((10, 2), index) for index in range(10)]
TENSORS = list(map(torch.from_numpy, SAMPLES))


def save_torch(tree):
    torch.save(tree, "x.pt")
    return "x.pt"


def save_npy(array):
    np.save("x.npy", array)
    return "x.npy"


def save_npz(arrays):
    np.savez("x.npz", **arrays)
    return "x.npz"


def save_hdf5(arrays):
    with h5py.File("x.h5", "w") as file:
        file.update(arrays)
    return "x.h5"


def save_files(contents):
    for name, content in contents.items():
        np.savez(name, **content) if name.endswith(".npz") else np.save(name, content)
    return list(contents)


def save_parquet():
    point = pa.array([{"x": 1.0, "y": 2.0}] * 10)
    pyarrow.parquet.write_table(pa.table({"start": point, "end": point}), "x.parquet")
    return "x.parquet"


def load_sets(inputs, **options):
    report = arrayctl.shard(inputs, ratio="train=8,val=2", output=create_unique_filename(), **options)
    return [torch.load(output["path"]) for output in report["outputs"]]


SAMPLE_WRITERS = {
    "list of pairs": lambda: save_torch([(x, x[:, 0]) for x in TENSORS]),
    "list of arrays": lambda: save_torch(TENSORS),
    "list of views": lambda: save_torch(list(torch.stack(TENSORS))),
    "object array of dicts": lambda: save_npy(np.array([{"x": x} for x in SAMPLES])),
    "numbered datasets": lambda: save_hdf5({f"clip{i}": x for i, x in enumerate(SAMPLES)}),
    "named groups": lambda: save_hdf5(
        {f"{name}/x": x for name, x in zip("abcdefghij", SAMPLES, strict=True)}
    ),
    "numbered files": lambda: save_files({f"{i}.npy": x for i, x in enumerate(SAMPLES)}),
    "named files": lambda: save_files(
        {f"{n}.npz": {"x": x} for n, x in zip("abcdefghij", SAMPLES, strict=True)}
    ),
}


@pytest.mark.parametrize("save", SAMPLE_WRITERS.values(), ids=SAMPLE_WRITERS)
def test_samples_are_an_error_whose_remedies_work(save):
    inputs = save()
    assert_raises_without_side_effects(
        arrayctl.shard, inputs, ratio="train=8,val=2", match=["samples", "--stack", "--concat", "--merge"]
    )
    for mode, expected in (("stack", [8, 9]), ("concat", [8, 9]), ("merge", [0])):
        rows = load_sets(inputs, **{mode: True})[1]
        while not isinstance(rows, torch.Tensor):
            rows = next(iter(rows.values() if isinstance(rows, dict) else rows))
        assert rows.unique().tolist() == expected


def test_nested_samples_name_the_input_to_use():
    save_hdf5({f"data/demo_{index}/obs/x": x for index, x in enumerate(SAMPLES)})
    assert_raises_without_side_effects(
        arrayctl.shard, "x.h5", 2, match=["data/demo_0, data/demo_1", "--stack with x.h5:data as the input"]
    )
    assert load_sets("x.h5:data", stack=True)[1]["names"] == ["demo_8", "demo_9"]


POINT = [("x", "f4"), ("y", "f4")]
RAGGED = {"values": np.arange(20), "lengths": np.full(10, 2)}
COLUMN_WRITERS = {
    "tuple": lambda: save_torch(tuple(TENSORS)),
    "list of two": lambda: save_torch(TENSORS[:2]),
    "named files": lambda: save_files({f"{name}.npy": SAMPLES[0] for name in "xyz"}),
    "numbered keys": lambda: save_npz({f"C{index}": x for index, x in enumerate(SAMPLES)}),
    "arr_N": lambda: save_hdf5({f"arr_{index}": x for index, x in enumerate(SAMPLES)}),
    "ragged columns": lambda: save_npz({f"{c}/{k}": v for c in "abc" for k, v in RAGGED.items()}),
    "ragged files": lambda: save_files({"source.npz": RAGGED, "target.npz": RAGGED}),
    "nested fields": lambda: save_npy(np.zeros(10, [("start", POINT), ("end", POINT)])),
    "numbered fields": lambda: save_hdf5({"t": np.zeros(10, "f4,f4,f4")}),
    "different groups": lambda: save_hdf5({"a/x": SAMPLES[0], "b/x": SAMPLES[0][:, :1]}),
    "table": save_parquet,
}


@pytest.mark.parametrize("save", COLUMN_WRITERS.values(), ids=COLUMN_WRITERS)
def test_columns_are_exempt(save):
    report = arrayctl.shard(save(), 2, dry_run=True)
    arrays = [array for output in report["outputs"] for array in output["arrays"]]
    assert {array["shape"][0] for array in arrays if not array["key"].endswith("values")} == {5}

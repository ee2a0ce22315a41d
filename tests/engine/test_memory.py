"""Peak memory and output of the CLI, on inputs far above the memory limit.

Each input is zero except for a few distinct marker values, so it is quick to create and to verify.
"""

import io
import json
import math
import subprocess
import sys
import zipfile
import zlib
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch

from tests.support import CLI_COMMAND, create_sparse_npy

pytest.importorskip("resource")
MAX_PEAK_MIB = 200
ELEMENT_COUNT = 1 << 27
# A child's peak RSS starts at its parent's, so a small intermediate process starts the command.
MEASURE_SCRIPT = """
import resource, subprocess, sys
exit_code = subprocess.call(sys.argv[1:])
peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
print(peak >> (20 if sys.platform == "darwin" else 10), file=sys.stderr)
sys.exit(exit_code)
"""


@pytest.fixture(autouse=True)
def _delete_large_files():
    yield
    for path in Path().rglob("*.*"):
        if path.is_file():
            path.unlink()


def run_within_memory_limit(command, exit_code=0):
    """Run `command`, assert that its peak RSS is below MAX_PEAK_MIB, and return its stdout."""
    arguments = [sys.executable, "-c", MEASURE_SCRIPT, *CLI_COMMAND, *command.split()]
    result = subprocess.run(arguments, capture_output=True, timeout=300)
    assert result.returncode == exit_code, result.stderr
    assert int(result.stderr.split()[-1]) < MAX_PEAK_MIB
    return result.stdout


def write_markers(array, seed=0):
    """Set the first, last and 30 random elements of `array` to 1, 2, ... Return {index: value}."""
    size = math.prod(array.shape)
    flat_indexes = np.unique([0, size - 1, *np.random.default_rng(seed).integers(size, size=30)])
    indexes = zip(*(axis.tolist() for axis in np.unravel_index(flat_indexes, array.shape)), strict=True)
    markers = {index: value for value, index in enumerate(indexes, 1)}
    for index, value in markers.items():
        array[index] = value
    return markers


def create_input(dtype, shape, fortran=False):
    """Write x.npy and return its markers, by field name if `dtype` is structured."""
    create_sparse_npy("x.npy", dtype, shape, fortran)
    array = np.load("x.npy", mmap_mode="r+")
    if array.dtype.names:
        return {name: write_markers(array[name], seed) for seed, name in enumerate(array.dtype.names)}
    return write_markers(array)


def load_outputs(pattern):
    return [torch.load(path, mmap=True) for path in sorted(Path().glob(pattern))]


def assert_only_markers(tensors, dtype, shape, markers, get_input_row=int):
    """Assert that the concatenation of `tensors` has `dtype` and `shape`, and is zero except for `markers`.

    `get_input_row` maps a row index of the concatenation to the row index in the input.
    """
    actual, row_offset = {}, 0
    for tensor in tensors:
        assert (tensor.dtype, tensor.shape[1:]) == (dtype, shape[1:])
        flat_indexes = np.flatnonzero(tensor.bool().numpy())
        assert len(flat_indexes) <= len(markers)
        for flat_index in flat_indexes:
            row, *columns = map(int, np.unravel_index(flat_index, tensor.shape))
            actual[get_input_row(row_offset + row), *columns] = tensor[row, *columns].item()
        row_offset += len(tensor)
    assert row_offset == shape[0] and actual == markers


def create_part_row_mapper(row_count, length):
    """Return the `get_input_row` for two parts of `row_count` rows in segments of even `length`."""

    def get_input_row(row):
        part_index, part_row = divmod(row, row_count // 2)
        segment_index, offset = divmod(part_row, length // 2)
        return segment_index * length + part_index * length // 2 + offset

    return get_input_row


@pytest.mark.parametrize(
    ("dtype", "shape", "fortran", "command", "expected_dtype"),
    [
        ("f4", (ELEMENT_COUNT,), False, "cast x.npy --to int32 --threads 64", torch.int32),
        ("u1", (ELEMENT_COUNT // 4,), False, "cast x.npy --to complex128", torch.complex128),
        ("f4", (1 << 13, 1 << 14), True, "convert x.npy --threads 64", torch.float32),
        ("f4", (2, ELEMENT_COUNT // 2), True, "convert x.npy", torch.float32),
        ("f4", (1 << 17, 1 << 10), True, "convert x.npy --threads 64", torch.float32),
    ],
)
def test_npy_input(dtype, shape, fortran, command, expected_dtype):
    markers = create_input(dtype, shape, fortran)
    run_within_memory_limit(command)
    assert_only_markers(load_outputs("*.pt"), expected_dtype, shape, markers)


def test_output_to_pipe():
    markers = create_input("f8", shape := (1, ELEMENT_COUNT))
    stdout = run_within_memory_limit("cast x.npy --to bfloat16 --threads 64 -o -")
    assert_only_markers([torch.load(io.BytesIO(stdout))], torch.bfloat16, shape, markers)


def test_large_records():
    markers = create_input([("a", "f4", (ELEMENT_COUNT // 2,)), ("b", "u1")], (2,))
    run_within_memory_limit("convert x.npy")
    (output,) = load_outputs("x.pt")
    assert_only_markers([output["a"]], torch.float32, (2, ELEMENT_COUNT // 2), markers["a"])
    assert_only_markers([output["b"]], torch.uint8, (2,), markers["b"])


def test_convert_many_fields():
    markers = create_input([(f"f{index}", "f4") for index in range(64)], shape := (ELEMENT_COUNT // 64,))
    run_within_memory_limit("convert x.npy --threads 64")
    (output,) = load_outputs("x.pt")
    for name in markers:
        assert_only_markers([output[name]], torch.float32, shape, markers[name])


def test_split_into_many_lengths():
    part_count = ELEMENT_COUNT // 4
    np.save("x.npy", [3, 1])
    run_within_memory_limit(f"split x.npy -n {part_count}")
    markers = {(0,): 1, (1,): 1, (2,): 1, (part_count,): 1}
    assert_only_markers(load_outputs("*.pt"), torch.int64, (2 * part_count,), markers)


@pytest.mark.parametrize(
    ("shape", "options"),
    [((ELEMENT_COUNT // 512, 512), "-n 4 --threads 64"), ((2, ELEMENT_COUNT // 2), "-n 2")],
)
def test_shuffle(shape, options):
    markers = create_input("f4", shape)
    run_within_memory_limit(f"shard x.npy --shuffle 0 {options}")
    permutation = np.random.RandomState(0).permutation(shape[0])
    assert_only_markers(load_outputs("x.shards/*.pt"), torch.float32, shape, markers, permutation.item)


def test_compressed_hdf5_output():
    markers = create_input("f4", shape := (ELEMENT_COUNT,))
    run_within_memory_limit("convert x.npy -o x.h5 --compress gzip --threads 64")
    with h5py.File("x.h5") as file:
        assert_only_markers([torch.from_numpy(file["data"][:])], torch.float32, shape, markers)


def test_stats():
    values = create_input("f4", (ELEMENT_COUNT,)).values()
    stats = json.loads(run_within_memory_limit("info x.npy --stats --threads 64 --json"))["arrays"][0][
        "stats"
    ]
    assert (stats["min"], stats["max"], sum(stats["histogram"])) == (0, max(values), ELEMENT_COUNT)
    assert stats["mean"] == pytest.approx(sum(values) / ELEMENT_COUNT)


def test_diff():
    markers = create_input("f4", (ELEMENT_COUNT,))
    create_sparse_npy("zeros.npy", "f4", (ELEMENT_COUNT,))
    report = json.loads(run_within_memory_limit("diff x.npy zeros.npy --threads 64 --json", 1))["arrays"][0]
    assert report["differences"] == len(markers) and report["largest"]["index"] == [ELEMENT_COUNT - 1]


@pytest.mark.parametrize(("length", "row_count"), [(4, ELEMENT_COUNT // 4), (ELEMENT_COUNT, ELEMENT_COUNT)])
def test_ragged(length, row_count):
    markers = create_input("f4", shape := (row_count,))
    np.save("l.npy", lengths := np.full(row_count // length, length))

    run_within_memory_limit("split l.npy -n 2 --values x.npy --parts --threads 64")
    parts, get_input_row = load_outputs("l.split2/*.pt"), create_part_row_mapper(row_count, length)
    assert_only_markers([part["values"] for part in parts], torch.float32, shape, markers, get_input_row)
    assert all(np.array_equal(part["lengths"].numpy(), lengths // 2) for part in parts)

    run_within_memory_limit("shard x.npy --lengths l.npy -n 2 --threads 64")
    shards = load_outputs("x.shards/*.pt")
    assert_only_markers([shard["values"] for shard in shards], torch.float32, shape, markers)
    assert np.array_equal(torch.cat([shard["lengths"] for shard in shards]).numpy(), lengths)


@pytest.mark.parametrize(
    ("field_count", "row_count"),
    [(256, ELEMENT_COUNT // 512), pytest.param(64, ELEMENT_COUNT // 64, marks=pytest.mark.exhaustive)],
)
def test_split_and_shuffle_many_fields(field_count, row_count):
    markers = create_input([(f"f{index}", "f4") for index in range(field_count)], shape := (row_count,))
    np.save("l.npy", np.full(row_count // 64, 64))

    run_within_memory_limit("split l.npy -n 2 --values x.npy --parts --threads 64")
    parts, get_input_row = load_outputs("l.split2/*.pt"), create_part_row_mapper(row_count, 64)
    for name in markers:
        tensors = [part[f"values/{name}"] for part in parts]
        assert_only_markers(tensors, torch.float32, shape, markers[name], get_input_row)

    run_within_memory_limit("shard x.npy -n 2 --shuffle 0 --threads 64")
    shards, permutation = load_outputs("x.shards/*.pt"), np.random.RandomState(0).permutation(row_count)
    for name in markers:
        tensors = [shard[name] for shard in shards]
        assert_only_markers(tensors, torch.float32, shape, markers[name], permutation.item)


@pytest.mark.parametrize("chunks", [(16, 8192), (256, 256), (16384, 4)])
def test_hdf5_input(chunks):
    shape, compressed_zeros = (16384, 8192), zlib.compress(bytes(chunks[0] * chunks[1] * 4))
    with h5py.File("x.h5", "w") as file:
        dataset = file.create_dataset("x", shape, "f4", chunks=chunks, compression="gzip", shuffle=True)
        for selection in dataset.iter_chunks():
            dataset.id.write_direct_chunk([axis.start for axis in selection], compressed_zeros)
        markers = write_markers(dataset)
    run_within_memory_limit("cast x.h5 --to float16 --threads 64")
    assert_only_markers([output["x"] for output in load_outputs("*.pt")], torch.float16, shape, markers)


def test_compressed_npz_input():
    markers = create_input("f4", shape := (ELEMENT_COUNT,))
    with zipfile.ZipFile("x.npz", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.write("x.npy")
    run_within_memory_limit("cast x.npz --to float16 --threads 64")
    assert_only_markers([output["x"] for output in load_outputs("*.pt")], torch.float16, shape, markers)


@pytest.mark.parametrize("path", ["x.parquet", "x.arrow"])
def test_table_with_one_row_group(path):
    import pyarrow as pa

    from tests.formats.tables import create_arrow_array, save_table

    markers = write_markers(values := np.zeros(shape := (1 << 16, 512), np.int64))
    rows = pa.ListArray.from_arrays(np.arange(0, values.size + 1, shape[1]), values.reshape(-1))
    save_table(path, pa.table({"dense": create_arrow_array(values), "ragged": rows}))
    run_within_memory_limit(f"cast {path} --to int8 --threads 64")
    (output,) = load_outputs("*.pt")
    for tensor in (output["dense"], output["ragged/values"].reshape(shape)):
        assert_only_markers([tensor], torch.int8, shape, markers)


def test_zarr_with_one_shard():
    import zarr

    markers = write_markers(values := np.zeros(shape := (8192, 8192), np.float32))
    zarr.create_array("x.zarr", data=values, chunks=(64, 8192), shards=shape)
    run_within_memory_limit("cast x.zarr --to float16 --threads 64")
    assert_only_markers(load_outputs("*.pt"), torch.float16, shape, markers)


@pytest.mark.parametrize(
    ("format", "shard_count"), [pytest.param("npz", 200, marks=pytest.mark.exhaustive), ("pt", 70)]
)
def test_replicated_text_in_many_shards(format, shard_count):
    words = [f"token{index}" for index in range(50_000)]
    np.savez("x.npz", x=np.arange(200), words=words)
    run_within_memory_limit(f"shard x.npz -n {shard_count} --whole words --format {format}")
    run_within_memory_limit("convert x.shards -o out.pt")
    assert torch.load("out.pt")["words"] == words


def test_many_keys_in_many_shards():
    np.savez("x.npz", **{f"k{index}": np.arange(200) + index for index in range(1000)})
    run_within_memory_limit("shard x.npz -n 200")
    assert torch.load("x.shards/shard-00199-of-00200.pt")["k999"].tolist() == [1198]

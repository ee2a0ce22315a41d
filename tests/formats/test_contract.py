"""Every reader and writer against its format's own library."""

import os
import tarfile
import zipfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import safetensors.torch
import torch
import zarr
from scipy.io import savemat

import arrayctl
from tests.formats.tables import create_arrow_array, save_ipc
from tests.support import (
    DTYPES,
    NUMPY_DTYPES,
    as_tensor,
    assert_bitwise_equal,
    assert_raises_without_side_effects,
    convert_and_load,
    create_random_array,
    load_with_library,
    run_cli,
)

SHAPES = [(), (0, 3), (1,), (37, 5, 3)]


def convert_to_tensors(arrays):
    return {name: as_tensor(values) for name, values in arrays.items()}


def save_hdf5(path, arrays, **dataset_options):
    with h5py.File(path, "w") as file:
        for name, values in arrays.items():
            file.create_dataset(name, data=values, **(dataset_options if values.ndim and values.size else {}))


def nest_arrays(arrays):
    groups = {}
    for key, values in arrays.items():
        group, _, name = key.partition("/")
        groups.setdefault(group, {})[name] = values
    return groups


def create_table(arrays):
    """Return an Arrow table with one struct column for each group of `arrays`."""
    columns = {
        group: pa.StructArray.from_arrays(list(map(create_arrow_array, fields.values())), list(fields))
        for group, fields in nest_arrays(arrays).items()
    }
    return pa.table(columns)


def save_zarr(store, arrays, zarr_format):
    # Comparing a chunk with the fill value would warn about signalling NaNs.
    config = {"write_empty_chunks": True}
    group = zarr.open_group(store, mode="w", zarr_format=zarr_format)
    for name, fields in nest_arrays(arrays).items():
        subgroup = group.create_group(name)
        for name, values in fields.items():
            subgroup.create_array(name, data=values, chunks=(20, 3, 3)[: values.ndim], config=config)


def save_zarr_zip(path, arrays, zarr_format):
    with zarr.storage.ZipStore(path, mode="w") as store:
        save_zarr(store, arrays, zarr_format)


class Reader(NamedTuple):
    # Saves a dict of arrays with the format's own library.
    save: Callable
    dtypes: list[str]
    shapes: list[tuple[int, ...]] = SHAPES
    name_prefix: str = "é"


TABLE_DTYPES = [name for name in NUMPY_DTYPES if "complex" not in name]
TABLE_SHAPES = [(37,), (37, 1), (37, 4), (37, 5, 3)]
MATLAB_DTYPES = [name for name in NUMPY_DTYPES if name != "float16"]
MATLAB_SHAPES = [(1, 1), (0, 3), (1, 4), (36, 5, 3)]
# By filename.
READERS = {
    "stored.npz": (lambda path, arrays: np.savez(path, **arrays), NUMPY_DTYPES),
    "deflated.npz": (lambda path, arrays: np.savez_compressed(path, **arrays), NUMPY_DTYPES),
    "plain.h5": (save_hdf5, NUMPY_DTYPES),
    "gzip.h5": (lambda path, arrays: save_hdf5(path, arrays, compression="gzip", shuffle=True), NUMPY_DTYPES),
    "lzf.h5": (lambda path, arrays: save_hdf5(path, arrays, compression="lzf"), NUMPY_DTYPES),
    "zip.pt": (lambda path, arrays: torch.save(convert_to_tensors(arrays), path), DTYPES),
    "legacy.pt": (
        lambda path, arrays: torch.save(
            convert_to_tensors(arrays), path, _use_new_zipfile_serialization=False
        ),
        DTYPES,
    ),
    "x.safetensors": (
        lambda path, arrays: safetensors.torch.save_file(convert_to_tensors(arrays), path),
        [name for name in DTYPES if name != "complex128"],
    ),
    "2.zarr.zip": (partial(save_zarr_zip, zarr_format=2), NUMPY_DTYPES),
    "3.zarr.zip": (partial(save_zarr_zip, zarr_format=3), NUMPY_DTYPES),
    "x.parquet": (
        lambda path, arrays: pq.write_table(create_table(arrays), path, 16, use_dictionary=False),
        TABLE_DTYPES,
        TABLE_SHAPES,
    ),
    "x.arrow": (lambda path, arrays: save_ipc(path, create_table(arrays), 16), TABLE_DTYPES, TABLE_SHAPES),
    "x.arrows": (lambda path, arrays: save_ipc(path, create_table(arrays), 16), TABLE_DTYPES, TABLE_SHAPES),
    "x.mat": (lambda path, arrays: savemat(path, nest_arrays(arrays)), MATLAB_DTYPES, MATLAB_SHAPES, "x"),
}
READERS = {name: Reader(*fields) for name, fields in READERS.items()}
DIRECTORY_READERS = {"x.zarr": Reader(partial(save_zarr, zarr_format=3), NUMPY_DTYPES)}
WRITERS = {
    "pt": ({"format": "pt"}, DTYPES),
    "npz": ({"format": "npz"}, NUMPY_DTYPES),
    "h5": ({"format": "h5"}, NUMPY_DTYPES),
    "gzip.h5": ({"format": "h5", "compress": "gzip"}, NUMPY_DTYPES),
    "safetensors": ({"format": "safetensors"}, READERS["x.safetensors"][1]),
}


def create_test_arrays(dtypes, shapes=SHAPES, name_prefix="é"):
    return {
        f"{dtype}/{name_prefix}{index}": create_random_array(dtype, shape, index)
        for dtype in dtypes
        for index, shape in enumerate(shapes)
    }


@pytest.fixture(params=["default-blocks", "tiny-blocks"])
def _block_sizes(request):
    if request.param == "tiny-blocks":
        request.getfixturevalue("tiny_blocks")


@pytest.mark.parametrize("name", READERS | DIRECTORY_READERS)
def test_readers(name, _block_sizes):
    save, dtypes, shapes, name_prefix = (READERS | DIRECTORY_READERS)[name]
    save(name, arrays := create_test_arrays(dtypes, shapes, name_prefix))
    os.rename(name, "no-suffix")
    assert_bitwise_equal(convert_and_load("no-suffix")[0], arrays)
    assert_bitwise_equal(
        convert_and_load(f"no-suffix:int16/{name_prefix}3")[0], arrays[f"int16/{name_prefix}3"]
    )
    assert_bitwise_equal(arrayctl.load("no-suffix", threads=3), arrays)
    actual_metadata = {
        row["key"]: (row["dtype"], tuple(row["shape"])) for row in arrayctl.info("no-suffix")["arrays"]
    }
    assert actual_metadata == {key: (values.dtype.name, values.shape) for key, values in arrays.items()}


@pytest.mark.parametrize("name", READERS)
def test_readers_from_pipe(name):
    READERS[name].save(name, arrays := create_test_arrays(["float32"], *READERS[name][2:]))
    run_cli("convert - -o out.pt", input=Path(name).read_bytes())
    assert_bitwise_equal(load_with_library("out.pt"), arrays)
    assert sorted(os.listdir()) == sorted([name, "out.pt"])


@pytest.mark.parametrize("name", READERS)
def test_file_truncated_at_any_offset_is_rejected(name):
    READERS[name].save(name, create_test_arrays(["float32"], *READERS[name][2:]))
    data = Path(name).read_bytes()
    for size in [*range(0, len(data), len(data) // 40), len(data) - 1]:
        Path("input").write_bytes(data[:size])
        message = str(assert_raises_without_side_effects(arrayctl.convert, "input", match="input"))
        assert ("truncated" if size else "is empty") in message


@pytest.mark.parametrize("suffix", WRITERS)
def test_writers(suffix, _block_sizes):
    options, dtypes = WRITERS[suffix]
    torch.save(convert_to_tensors(arrays := create_test_arrays(dtypes)), "in.pt")
    report = arrayctl.convert("in.pt", output=f"out.{suffix}", threads=3, **options)
    assert_bitwise_equal(load_with_library(f"out.{suffix}"), arrays)
    assert_bitwise_equal(convert_and_load(f"out.{suffix}")[0], arrays)
    assert report["outputs"][0]["bytes"] == os.path.getsize(f"out.{suffix}")
    if suffix in ("pt", "npz"):
        with zipfile.ZipFile(f"out.{suffix}") as archive:
            assert archive.testzip() is None


@pytest.mark.parametrize("suffix", WRITERS)
def test_output_bytes_are_independent_of_path_threads_and_pipe(suffix):
    options = WRITERS[suffix][0]
    records = create_random_array(np.dtype("u1,f4"), 600_000)
    np.savez(
        "in.npz",
        small=create_random_array("int8", 5),
        large=create_random_array("float32", (900, 1000)),
        records=records,
    )
    arrayctl.convert("in.npz", output="one", threads=1, **options)
    arrayctl.convert("in.npz", output="many", threads=5, **options)
    flags = " ".join(f"--{name} {value}" for name, value in options.items())
    Path("appended").write_bytes(b"before")
    with open("appended", "ab") as stream:
        run_cli(f"convert in.npz -o - {flags}", stdout=stream)
    piped_bytes = run_cli(f"convert in.npz -o - --threads 4 {flags}").stdout
    assert (
        Path("one").read_bytes()
        == Path("many").read_bytes()
        == piped_bytes
        == Path("appended").read_bytes()[6:]
    )


@pytest.mark.parametrize("dtype", NUMPY_DTYPES)
def test_npy_round_trip(dtype, _block_sizes):
    for shape in SHAPES:
        np.save("in.npy", values := create_random_array(dtype, shape))
        arrayctl.convert("in.npy", output="out.npy", force=True)
        assert_bitwise_equal(np.load("out.npy"), values)
        actual = convert_and_load("in.npy")[0]
        assert_bitwise_equal(actual, values)
        assert actual.is_contiguous() and actual.untyped_storage().nbytes() == values.nbytes


@pytest.mark.parametrize(
    ("suffix", "value", "fragment"),
    [
        ("npy", torch.ones(1).bfloat16(), "--to float32"),
        ("npz", torch.ones(1).bfloat16(), "--to float32"),
        ("h5", torch.ones(1).to(torch.float8_e5m2), "--to float32"),
        ("safetensors", torch.ones(1, dtype=torch.complex128), "--to complex64"),
        ("safetensors", ["a"], "--exclude"),
        ("npz", [1, "a"], "--exclude"),
        ("npz", ["a\0"], "write .pt"),
        ("h5", ["a\0b"], "write .pt"),
    ],
)
def test_unsupported_value_is_rejected(suffix, value, fragment):
    torch.save({"item": value}, "in.pt")
    assert_raises_without_side_effects(
        arrayctl.convert, "in.pt", output=f"out.{suffix}", match=["in.pt:item", fragment]
    )


@pytest.mark.parametrize(
    ("suffix", "names"),
    [("npz", ["../x"]), ("h5", ["a", "a/b"]), ("h5", ["a//b"]), ("safetensors", ["__metadata__"])],
)
def test_unsupported_key_is_rejected(suffix, names):
    torch.save({name: torch.ones(1) for name in names}, "in.pt")
    assert_raises_without_side_effects(
        arrayctl.convert, "in.pt", output=f"out.{suffix}", match=[names[-1], "--exclude"]
    )


def test_npy_output_requires_single_array():
    np.savez("in.npz", a=[1], b=[2])
    assert_raises_without_side_effects(
        arrayctl.convert, "in.npz", output="out.npy", match=["a, b", "FILE:KEY"]
    )


def test_strings_and_python_values_in_flat_formats():
    torch.save(
        {"words": [["a", "é"], ["", "dd"]], "config": {"step": 7, "betas": (0.5, 1), "none": None}}, "in.pt"
    )
    for name in ("out.npz", "out.h5"):
        assert "config/none" in arrayctl.convert("in.pt", output=name)["notes"][0]
        actual = load_with_library(name)
        assert actual["config/step"] == 7 and actual["config/betas"].tolist() == [0.5, 1]
        assert convert_and_load(name)[0]["words"] == [["a", "é"], ["", "dd"]]


def create_tar(member_name):
    member = tarfile.TarInfo(member_name)
    # A fractional time requires a PAX header, as torch's files have.
    member.mtime = 1.5
    return member.tobuf(tarfile.PAX_FORMAT)


@pytest.mark.parametrize(
    ("data", "fragment"),
    [
        (b"", "is empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "git lfs pull"),
        (b"\n<!DOCTYPE html><html></html>", "HTML"),
        (b"\x1f\x8b\x08\0\0\0\0\0", "gzip"),
        (b"1,2,3\n4,5,6\n", "text"),
        (create_tar("sys_info"), "torch's legacy tar format"),
        (create_tar("x.npy"), "tar -xf"),
        (b"CDF\x01", "nccopy"),
        (b"\x01\x02\x03\xff" * 9, "unknown format"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unsupported_file_type_is_identified(data, fragment):
    Path("x.npy").write_bytes(data)
    assert_raises_without_side_effects(arrayctl.convert, "x.npy", match=["x.npy", fragment])
    assert fragment in run_cli("convert - -o out.pt", 1, input=data).stderr and os.listdir() == ["x.npy"]


def test_path_on_pipe_names_the_missing_flag():
    np.save("x.npy", values := np.arange(3.0))
    path = run_cli("cast x.npy --to float16").stdout
    assert "pass `-o -` to that command" in run_cli("convert - -o out.npy", 1, input=path).stderr
    run_cli("convert - -o out.npy", input=run_cli("cast x.npy --to float16 -o -").stdout)
    assert_bitwise_equal(np.load("out.npy"), values.astype(np.float16))


def test_directory_stands_for_pickles_only_without_other_inputs():
    os.mkdir("in")
    for name in ("a.pkl", "b"):
        np.arange(3).dump(f"in/{name}")
    assert [file["file"] for file in arrayctl.info("in")["files"]] == ["in/a.pkl", "in/b"]
    np.save("in/x.npy", [1])
    report = arrayctl.info("in")
    assert [file["file"] for file in report["files"]] == ["in/x.npy"] and "a.pkl, b" in report["notes"][0]

"""Zarr, against zarr and xarray."""

import json
import os
import pickle
import shutil
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest
import scipy.sparse
import xarray as xr
import zarr
from zarr.codecs import BloscCodec, BytesCodec, ShardingCodec, TransposeCodec

import arrayctl
from tests.support import (
    assert_bitwise_equal,
    assert_raises_without_side_effects,
    convert_and_load,
    create_random_array,
    load_with_library,
    record_read_sizes,
)

LAYOUTS = {
    "zstd": {"chunks": (7, 9)},
    "uncompressed": {"chunks": (7, 9), "compressors": None},
    "columns": {"chunks": (50, 2), "compressors": BloscCodec()},
    "transposed": {"chunks": (7, 9), "filters": TransposeCodec(order=(1, 0))},
    "big-endian": {"chunks": (7, 9), "serializer": BytesCodec(endian="big")},
    "sharded": {"chunks": (4, 5), "shards": (16, 15)},
    "index-first": {
        "chunks": (16, 15),
        "serializer": ShardingCodec(chunk_shape=(4, 5), index_location="start"),
        "compressors": None,
    },
    "version-2": {"chunks": (7, 9), "zarr_format": 2, "order": "F"},
}
VALUES = create_random_array("int32", (50, 23))


def create_zip(directory, compression):
    with zipfile.ZipFile("x.zip", "w", compression) as archive:
        for path in Path(directory).rglob("*"):
            archive.write(path)
    return "x.zip"


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts(layout, tiny_blocks):
    array = zarr.create_array("x.zarr", shape=VALUES.shape, dtype="i4", fill_value=-7, **LAYOUTS[layout])
    array[17:, :20] = VALUES[17:, :20]
    assert_bitwise_equal(convert_and_load("x.zarr")[0], array[:])
    for compression in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        assert_bitwise_equal(convert_and_load(create_zip("x.zarr", compression))[0], array[:])


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("fraction", [0, 0.5, 0.95])
def test_truncated_chunk_is_rejected(layout, fraction, request):
    zarr.create_array("x.zarr", data=VALUES, **LAYOUTS[layout])
    path = "x.zarr/0.0" if layout == "version-2" else "x.zarr/c/0/0"
    os.truncate(path, int(os.path.getsize(path) * fraction))
    assert_raises_without_side_effects(arrayctl.convert, "x.zarr", match=[path, "corrupt or truncated"])
    # With small blocks, only parts of a shard are read.
    request.getfixturevalue("tiny_blocks")
    assert_raises_without_side_effects(arrayctl.convert, "x.zarr", match=[path, "corrupt or truncated"])


@pytest.mark.parametrize("layout", ["uncompressed", "index-first"])
def test_zip_checksum_is_verified(layout, tiny_blocks):
    zarr.create_array("x.zarr", data=VALUES, **LAYOUTS[layout])
    path = Path(create_zip("x.zarr", zipfile.ZIP_STORED))
    path.write_bytes(path.read_bytes().replace(VALUES[0, :2].tobytes(), bytes(8)))
    assert_raises_without_side_effects(arrayctl.convert, path, match=["c/0/0", "CRC"])


def test_missing_chunk_is_the_fill_value_but_a_dangling_link_is_not():
    zarr.create_array("x.zarr", data=np.arange(4), chunks=(2,), fill_value=9)
    os.remove("x.zarr/c/1")
    actual, notes = convert_and_load("x.zarr")
    assert actual.tolist() == [0, 1, 9, 9] and "such as c/1, are read as the fill value" in notes
    os.symlink("absent", "x.zarr/c/1")
    assert_raises_without_side_effects(arrayctl.convert, "x.zarr", match="cannot read x.zarr/c/1")


def test_part_of_a_shard_is_read(monkeypatch):
    values = create_random_array("uint8", (64, 1 << 16))
    zarr.create_array("x.zarr", data=values, chunks=(4, 1 << 16), shards=values.shape)
    read_sizes = record_read_sizes(monkeypatch, "x.zarr/c/0/0")
    assert_bitwise_equal(convert_and_load("x.zarr")[0], values)
    assert max(read_sizes) < 1 << 20 and sum(read_sizes) < 1.01 * values.nbytes


@pytest.mark.filterwarnings("ignore::zarr.errors.UnstableSpecificationWarning")
@pytest.mark.parametrize("zarr_format", [2, 3])
def test_element_types(zarr_format):
    group = zarr.open_group("x.zarr", mode="w", zarr_format=zarr_format, attributes={"title": "é"})
    records = np.array([(1, 2.5), (3, 4.5)], [("r", "i2"), ("i", "f8")])
    arrays = {"records": records, "time": np.array([1, 2], "M8[s]"), "fixed": np.array(["a", "éé"])}
    for name, values in (arrays | {"swapped": np.array([1, 2], ">f4")}).items():
        group.create_array(name, data=values)
    group.create_array("text", shape=(3,), chunks=(2,), dtype=str)[:2] = ["a", "é"]
    group.create_array("scalar_text", shape=(), dtype=str)[()] = "b"
    expected = {"records/r": records["r"], "records/i": records["i"], "time": np.array([1, 2])}
    expected |= {"fixed": ["a", "éé"], "text": ["a", "é", ""], "scalar_text": "b"}
    assert_bitwise_equal(convert_and_load("x.zarr")[0], expected | {"swapped": np.array([1, 2], "f4")})
    assert convert_and_load("x.zarr", attrs=True)[0]["__attrs__"]["/"] == {"title": "é"}


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_xarray_conventions(zarr_format):
    values = np.array([[1.5, np.nan, 0], [2.25, 3, np.nan]])
    variables = dict.fromkeys(("packed", "masked", "plain"), (("time", "x"), values))
    variables |= {"flag": ("time", [True, False]), "count": ("time", [0, 1]), "scalar": ((), np.nan)}
    encoding = {
        "packed": {"dtype": "int16", "scale_factor": 0.25, "add_offset": 1.0, "_FillValue": -99},
        "masked": {"dtype": "float32", "_FillValue": -9999.9},
        "scalar": {"_FillValue": -1.0},
    }
    dataset = xr.Dataset(variables, {"x": [0.1, 0.2, 0.3]})
    dataset.to_zarr("x.zarr", zarr_format=zarr_format, encoding=encoding, consolidated=False)
    decoded = xr.open_zarr("x.zarr", consolidated=False, chunks=None)
    expected = {name: variable.values for name, variable in decoded.variables.items()}
    assert_bitwise_equal(convert_and_load("x.zarr")[0], expected)
    assert_bitwise_equal(convert_and_load("x.zarr:packed", raw=True)[0], zarr.open("x.zarr")["packed"][:])
    arrayctl.cast("x.zarr", "float16", output="out.npz")
    assert_bitwise_equal(load_with_library("out.npz")["x"], expected["x"])


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_anndata_sparse_matrix(zarr_format):
    matrix = scipy.sparse.random_array((6, 4), density=0.4, format="csr", rng=0)
    attributes = {"encoding-type": "csr_matrix", "shape": matrix.shape}
    group = zarr.open_group("x.zarr", mode="w", zarr_format=zarr_format).create_group(
        "X", attributes=attributes
    )
    for name in ("data", "indices", "indptr"):
        group.create_array(name, data=getattr(matrix, name))
    actual, _ = convert_and_load("x.zarr:X")
    assert (actual["shape"].tolist(), actual["format"]) == ([6, 4], "csr")
    assert_bitwise_equal(actual["data"], matrix.data)


def test_fill_value_of_a_plain_array_is_not_masked():
    zarr.create_array("x.zarr", data=np.array([0.0, 1.0]), zarr_format=2, fill_value=0.0)
    assert convert_and_load("x.zarr")[0].tolist() == [0, 1]


def test_pickle_codec_is_refused_even_if_zarr_allows_it():
    group = zarr.open_group("x.zarr", mode="w", zarr_format=2)
    for name in "xy":
        group.create_array(name, data=np.arange(2), compressors=None)
    path = Path("x.zarr/x/.zarray")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"filters": [{"id": "pickle"}]}))
    Path("x.zarr/x/0").write_bytes(pickle.dumps(np.arange(2)))
    with zarr.config.set({"array.allow_unsafe_pickle_decode": True}):
        assert_raises_without_side_effects(
            arrayctl.convert, "x.zarr", match=["pickle codec", "--exclude 'x'"]
        )
    assert_bitwise_equal(convert_and_load("x.zarr", exclude="x")[0], {"y": np.arange(2)})


def test_invalid_metadata_is_named():
    zarr.open_group("x.zarr", mode="w").create_array("x", data=VALUES)
    path = Path("x.zarr/x/zarr.json")
    path.write_text(path.read_text().replace("zstd", "unknown"))
    assert_raises_without_side_effects(arrayctl.convert, "x.zarr", match=["x.zarr:x", "unknown"])
    os.truncate(path, 50)
    assert_raises_without_side_effects(arrayctl.convert, "x.zarr", match=[str(path), "corrupt or truncated"])


def test_store_is_one_input_and_is_never_overwritten():
    zarr.create_array("in/x.zarr", data=VALUES)
    shutil.copytree("in/x.zarr", "in/y.zarr")
    arrayctl.convert("in", output="out/")
    assert_bitwise_equal([load_with_library(f"out/{name}.pt") for name in "xy"], [VALUES] * 2)
    options = {"output": "in/x.zarr/c/0/0", "format": "pt", "force": True}
    assert_raises_without_side_effects(arrayctl.convert, "in/x.zarr", match="an input", **options)
    assert_raises_without_side_effects(
        arrayctl.shard, "in/x.zarr", 2, output="in/x.zarr", force=True, match="exists"
    )


def test_json_attributes_in_hdf5_output():
    nested = {"config": {"sizes": [1, None]}, "mixed": [1, "a"], "rows": [[1], [2, 3]], "none": None}
    group = zarr.open_group("in.zarr", mode="w", attributes={**nested, "names": ["a", "b"], "size": 2})
    group.create_array("x", data=np.arange(3))
    arrayctl.convert("in.zarr", output="out.h5")
    with h5py.File("out.h5") as file:
        assert {name: json.loads(file.attrs[name]) for name in nested} == nested
        assert list(file.attrs["names"]) == ["a", "b"] and file.attrs["size"] == 2

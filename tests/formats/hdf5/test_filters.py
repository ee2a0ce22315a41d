"""HDF5 filter pipelines, with h5py and hdf5plugin as the oracle."""

import os

import h5py
import hdf5plugin
import numpy as np
import pytest

import arrayctl
from arrayctl.formats.hdf5.hyperslab import DatasetHandle
from tests.support import assert_bitwise_equal, assert_raises_without_side_effects, convert_and_load, run_cli

FILTERS = {
    "gzip": {"compression": "gzip"},
    "lzf": {"compression": "lzf"},
    "szip": {"compression": "szip"},
    "fletcher32": {"fletcher32": True},
    "bzip2": hdf5plugin.BZip2(),
    "zstd": hdf5plugin.Zstd(),
    "lz4": hdf5plugin.LZ4(nbytes=1000),
    "blosc": hdf5plugin.Blosc(),
    "blosc-snappy": hdf5plugin.Blosc("snappy", shuffle=hdf5plugin.Blosc.BITSHUFFLE),
    "blosc2": hdf5plugin.Blosc2(),
    "blosc2-zstd": hdf5plugin.Blosc2("zstd", filters=hdf5plugin.Blosc2.BITSHUFFLE),
    "bitshuffle": hdf5plugin.Bitshuffle(cname="none"),
    "bitshuffle-lz4": hdf5plugin.Bitshuffle(nelems=64),
    "bitshuffle-zstd": hdf5plugin.Bitshuffle(cname="zstd"),
}


def create_values(shape, dtype="i4"):
    return np.random.default_rng(0).integers(0, 9, shape).astype(dtype)


@pytest.mark.parametrize("name", FILTERS)
def test_common_filters_are_decoded_without_hdf5(name, monkeypatch):
    monkeypatch.delattr(DatasetHandle, "read")
    incompressible = np.frombuffer(np.random.default_rng(0).bytes(4000), "u2")
    arrays = {
        "matrix": (create_values((34, 62), ">f8"), (17, 31)),
        "vector": (create_values(6003, "u1"), (2001,)),
        "mixed": (np.concatenate([incompressible, incompressible * 0, incompressible % 3]), (1000,)),
    }
    expected = {}
    with h5py.File("x.h5", "w") as file:
        for key, (values, chunks) in arrays.items():
            file.create_dataset(key, data=values, chunks=chunks, **FILTERS[name])
            expected[key] = values
            if not name.startswith("blosc2"):
                options = {"shuffle": True, "fletcher32": name != "szip"} | dict(FILTERS[name])
                file.create_dataset(f"{key}-shuffled", data=values, chunks=chunks, **options)
                expected[f"{key}-shuffled"] = values
    assert_bitwise_equal(convert_and_load("x.h5")[0], expected)


@pytest.mark.parametrize("dtype", ["u1", "i4", "f8"])
@pytest.mark.parametrize(
    "order",
    ["fletcher32 shuffle deflate", "deflate shuffle", "shuffle fletcher32 deflate", "fletcher32 shuffle"],
)
def test_filters_in_any_order(order, dtype, monkeypatch):
    monkeypatch.delattr(DatasetHandle, "read")
    properties = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    properties.set_chunk((7, 9))
    for name in order.split():
        getattr(properties, f"set_{name}")()
    values = create_values((20, 30), dtype)
    with h5py.File("x.h5", "w") as file:
        space, datatype = h5py.h5s.create_simple(values.shape), h5py.h5t.py_create(values.dtype)
        h5py.Dataset(h5py.h5d.create(file.id, b"x", datatype, space, properties))[:] = values
    assert_bitwise_equal(convert_and_load("x.h5:x")[0], values)


@pytest.mark.parametrize("name", FILTERS)
@pytest.mark.parametrize("shape", [(600,), (3, 200)])
def test_truncated_or_wrongly_sized_chunk_is_an_error(name, shape):
    with h5py.File("x.h5", "w") as file:

        def encode_chunk(extra_size):
            values = create_values((*shape[:-1], shape[-1] + extra_size))
            dataset = file.create_dataset(None, data=values, chunks=values.shape, **FILTERS[name])
            return dataset.id.read_direct_chunk((0,) * len(shape))[1]

        chunk = encode_chunk(0)
        corrupt_chunks = [
            chunk[:1],
            chunk[:17],
            chunk[: len(chunk) // 2],
            chunk[:-3],
            *map(encode_chunk, (-8, 8)),
        ]
        file["valid"] = [1]
        for index, data in enumerate(corrupt_chunks):
            dataset = file.create_dataset(f"corrupt{index}", shape, "i4", chunks=shape, **FILTERS[name])
            dataset.id.write_direct_chunk((0,) * len(shape), data)
    for index in range(len(corrupt_chunks)):
        match = [f"x.h5:corrupt{index}", "may be corrupt", "--exclude"]
        assert_raises_without_side_effects(arrayctl.load, f"x.h5:corrupt{index}", match=match)
    assert list(convert_and_load("x.h5", exclude="corrupt*")[0]) == ["valid"]


@pytest.mark.parametrize("name", ["gzip", "bzip2", "fletcher32"])
def test_checksums_detect_flipped_bits(name):
    with h5py.File("x.h5", "w") as file:
        chunk = file.create_dataset("x", data=create_values(999), chunks=(999,), **FILTERS[name]).id
        data = bytearray(chunk.read_direct_chunk((0,))[1])
        data[len(data) // 2] ^= 4
        chunk.write_direct_chunk((0,), data)
    assert_raises_without_side_effects(arrayctl.convert, "x.h5", match="corrupt")


def test_plugins_are_imported_only_for_other_filters():
    values = create_values((50, 100))
    with h5py.File("x.h5", "w") as file:
        file.create_dataset("blosc", data=values, chunks=(16, 30), **hdf5plugin.Blosc())
        file.create_dataset("zfp", data=values, chunks=(16, 30), **hdf5plugin.Zfp(reversible=True))
        file.create_dataset("scaled", data=values, scaleoffset=0, compression="gzip")
    run_cli("convert x.h5")
    assert_bitwise_equal(arrayctl.load("x.pt"), dict.fromkeys(["blosc", "zfp", "scaled"], values))
    imports = run_cli("convert x.h5:blosc -o y.pt", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    assert "imagecodecs" in imports and "hdf5plugin" not in imports


def test_missing_filter_is_an_error_only_if_a_chunk_uses_it():
    values, options = np.arange(10, dtype="u1"), {"compression": 40000, "allow_unknown_filter": True}
    with h5py.File("x.h5", "w") as file:
        file.create_dataset("skipped", data=values, chunks=(4,), shuffle=True, **options)
        file.create_dataset("unwritten", (4,), "u1", chunks=(4,), fillvalue=3, **options)
        file.create_dataset("used", data=values, chunks=(4,), **options).id.write_direct_chunk((4,), b"12345")
    with h5py.File("x.h5") as file:
        expected = {name: file[name][:] for name in ("skipped", "unwritten")}
    assert_raises_without_side_effects(
        arrayctl.convert, "x.h5", match=["x.h5:used", "40000", "--exclude 'used'"]
    )
    assert_bitwise_equal(convert_and_load("x.h5", exclude="used")[0], expected)


def test_plugin_path_supplies_a_missing_filter():
    values = create_values((8, 8))
    with h5py.File("x.h5", "w") as file:
        file.create_dataset("x", data=values, **hdf5plugin.Zfp(reversible=True))
    # An empty module hides hdf5plugin, and so its filters, from the command.
    os.makedirs("modules/hdf5plugin")
    open("modules/hdf5plugin/__init__.py", "w").close()
    env = os.environ | {"PYTHONPATH": os.pathsep.join(["modules", os.environ.get("PYTHONPATH", "")])}
    assert "HDF5_PLUGIN_PATH" in run_cli("convert x.h5:x -o x.npy", 1, env=env).stderr
    run_cli("convert x.h5:x -o x.npy", env=env | {"HDF5_PLUGIN_PATH": hdf5plugin.PLUGIN_PATH})
    assert_bitwise_equal(np.load("x.npy"), values)


def test_unfiltered_edge_chunks():
    """h5py cannot set the option that stores them, so the test calls HDF5 directly."""
    ctypes = pytest.importorskip("ctypes")
    properties = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    properties.set_chunk((8,))
    properties.set_shuffle()
    properties.set_deflate()
    assert ctypes.CDLL(h5py.h5p.__file__).H5Pset_chunk_opts(ctypes.c_int64(properties.id), 2) == 0
    values = np.arange(20)
    with h5py.File("x.h5", "w", libver="latest") as file:
        space = h5py.h5s.create_simple(values.shape)
        h5py.Dataset(h5py.h5d.create(file.id, b"x", h5py.h5t.STD_I64LE, space, properties))[:] = values
    assert_bitwise_equal(convert_and_load("x.h5:x")[0], values)

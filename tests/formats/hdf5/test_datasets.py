"""HDF5 datatypes and layouts, with h5py as the oracle."""

import zlib

import h5py
import hdf5plugin
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import arrayctl
from arrayctl.formats.hdf5 import chunks as chunks_module
from tests.support import (
    assert_bitwise_equal,
    assert_raises_without_side_effects,
    convert_and_load,
    create_random_array,
    create_unique_filename,
    get_output_paths,
    load_with_torch,
    run_cli,
)


@st.composite
def draw_dataset_options(draw):
    shape = draw(st.lists(st.sampled_from([1, 2, 7, 16, 45]), min_size=1, max_size=3))
    resizable_axes = [draw(st.booleans()) for _ in shape]
    return {
        "shape": tuple(shape),
        "maxshape": tuple(
            None if is_resizable else size for size, is_resizable in zip(shape, resizable_axes, strict=True)
        ),
        "chunks": tuple(
            draw(st.integers(1, size + 3 * is_resizable))
            for size, is_resizable in zip(shape, resizable_axes, strict=True)
        ),
        "dtype": draw(st.sampled_from(["u1", "<i2", ">f4", "<f4", "<i8", "<c16"])),
        "compression": draw(st.sampled_from([None, "gzip", "gzip", "lzf", hdf5plugin.Zstd()])),
        "shuffle": draw(st.booleans()),
        "fletcher32": draw(st.sampled_from([False, False, False, True])),
        "fillvalue": draw(st.sampled_from([None, 7])),
    }


@settings(max_examples=400)
@given(
    draw_dataset_options(),
    st.sampled_from([1, 1, 0.5, 0]),
    st.sampled_from(["earliest", "latest"]),
    st.sampled_from([0, 0, 512]),
)
def test_chunks_of_any_shape_filter_and_fill(tiny_blocks, options, written_fraction, libver, user_block_size):
    with h5py.File(
        name := create_unique_filename(".h5"), "w", libver=libver, userblock_size=user_block_size
    ) as file:
        selection = tuple(slice(int(size * written_fraction)) for size in options["shape"])
        values = create_random_array(options["dtype"], options["shape"])
        fill_value = options["fillvalue"] and np.array(7, options["dtype"])
        file.create_dataset("x", **options | {"fillvalue": fill_value})[selection] = values[selection]
        expected = file["x"][()]
    assert_bitwise_equal(convert_and_load(f"{name}:x")[0], expected)


@pytest.mark.parametrize("chunks", [(10, 2600), (128, 128), (2500, 1), (2500, 2600), (1, 100)])
@pytest.mark.parametrize("command", ["convert", "shard"])
def test_each_chunk_is_decoded_once_without_h5py(chunks, command, monkeypatch):
    # All values are distinct, so a chunk at the wrong offset changes the output.
    values = np.arange(2500 * 2600, dtype="f4").reshape(2500, 2600)
    with h5py.File("x.h5", "w") as file:
        dataset = file.create_dataset("x", data=values, chunks=chunks, compression=1, shuffle=True)
        chunk_count = dataset.id.get_num_chunks()
    decoded_counts, decode_chunks = [], chunks_module.decode_chunks

    def record_decoded_count(filters, stored_chunks, *arguments):
        decoded_counts.append(len(stored_chunks))
        decode_chunks(filters, stored_chunks, *arguments)

    monkeypatch.setattr(chunks_module, "decode_chunks", record_decoded_count)
    if command == "convert":
        report, expected = arrayctl.convert("x.h5"), [values]
    else:
        report = arrayctl.shard("x.h5", 5, shuffle=0)
        expected = np.split(values[np.random.RandomState(0).permutation(len(values))], 5)
    assert sum(decoded_counts) == chunk_count
    assert_bitwise_equal([load_with_torch(path)["x"] for path in get_output_paths(report)], expected)


def test_skipped_filters_and_unwritten_chunks():
    with h5py.File("x.h5", "w") as file:
        skipped = file.create_dataset("skipped", (8,), "i4", chunks=(4,), compression="gzip", shuffle=True)
        skipped.id.write_direct_chunk((0,), np.arange(4, dtype="i4").tobytes(), filter_mask=3)
        skipped.id.write_direct_chunk(
            (4,), zlib.compress(np.arange(4, 8, dtype="i4").tobytes()), filter_mask=1
        )
        file.create_dataset("a", data=np.full(1000, 9.0))
        file.create_dataset("never", (1000,), "f8", chunks=(10,), fill_time="never", fillvalue=3)[:5] = 1
        expected = {name: file[name][:] for name in file}
    assert expected["skipped"].tolist() == list(range(8))
    assert_bitwise_equal(convert_and_load("x.h5", threads=1)[0], expected)


@pytest.mark.parametrize("size", [512, 1024, 1 << 16])
def test_user_blocks(size):
    with h5py.File("x.h5", "w", userblock_size=size) as file:
        file["x"] = np.arange(5)
        file.create_dataset("unwritten", (3,), "i8", fillvalue=4)
    assert_bitwise_equal(convert_and_load("x.h5")[0], {"x": np.arange(5), "unwritten": np.full(3, 4)})


@pytest.mark.parametrize("dataset_options", [{}, {"chunks": (7,), "compression": "gzip", "shuffle": True}])
def test_compounds(tiny_blocks, dataset_options):
    record_dtype = np.dtype(
        [("a", ">i2"), ("in", [("m", "f4", (2, 2)), ("z", [("real", "f8"), ("imag", "f8")])]), ("s", "S4")],
        align=True,
    )
    values = create_random_array(record_dtype, 50)
    values["s"] = b"ab"
    vlen_records = np.zeros(
        3, [("n", ">i4"), ("in", [("s", h5py.string_dtype()), ("r", h5py.vlen_dtype("i2"))], (2,))]
    )
    vlen_records["n"], vlen_records["in"]["s"] = [1, 2, 3], "é"
    for index in np.ndindex(3, 2):
        vlen_records["in"]["r"][index] = np.arange(sum(index) + 1, dtype="i2")
    with h5py.File("x.h5", "w") as file:
        file.create_dataset("t", data=values, **dataset_options)
        file["h"] = vlen_records
    expected = {
        "t/a": values["a"],
        "t/in/m": values["in"]["m"],
        "t/in/z": values["in"]["z"].copy().view("c16"),
    }
    expected |= {"t/s": ["ab"] * 50, "h/n": vlen_records["n"], "h/in/s": [["é", "é"]] * 3}
    expected |= {
        "h/in/r/values": np.concatenate(vlen_records["in"]["r"].ravel()),
        "h/in/r/lengths": np.array([[1, 2], [2, 3], [3, 4]]),
    }
    assert_bitwise_equal(convert_and_load("x.h5")[0], expected)


@pytest.mark.parametrize("dtype", ["<i4", ">i4", ">f8", "u1"])
def test_variable_length_rows(dtype):
    rows = [np.arange(length % 9).astype(dtype) for length in range(300)]
    with h5py.File("x.h5", "w") as file:
        dataset = file.create_dataset("r", (301,), h5py.vlen_dtype(np.dtype(dtype)))
        for index, row in enumerate(rows):
            dataset[index] = row
    expected = {"values": np.concatenate(rows), "lengths": np.array([*map(len, rows), 0])}
    assert_bitwise_equal(convert_and_load("x.h5:r")[0], expected)
    assert [row["shape"] for row in arrayctl.info("x.h5")["arrays"]] == [None, [301]]


def test_other_datatypes():
    with h5py.File("x.h5", "w") as file:
        file.create_dataset("enum", data=[2, 0], dtype=h5py.enum_dtype({"a": 0, "b": 2}, ">i2"))
        file["bool"], file["complex"], file["opaque"] = [True, False], np.array([1j], ">c8"), np.void(b"\1\2")
        file["date"] = np.array([5], "M8[D]").astype(h5py.opaque_dtype("M8[D]"))
        file["text"], file["texts"] = "é", np.array([["a", "bb"]], h5py.string_dtype())
        file["null"], file["reference"] = h5py.Empty("f4"), np.array([file.ref], h5py.ref_dtype)
        file["type"] = np.dtype("f4")

        def create_dataset(name, datatype, data):
            created = h5py.h5d.create(file.id, name, datatype, h5py.h5s.create_simple(data.shape))
            created.write(h5py.h5s.ALL, h5py.h5s.ALL, data, datatype)

        create_dataset(b"bits", h5py.h5t.STD_B8LE, np.array([5], "u1"))
        space_padded = h5py.h5t.FORTRAN_S1.copy()
        space_padded.set_size(4)
        create_dataset(b"spaced", space_padded, np.array([b"a b "]))
        int12 = h5py.h5t.STD_I16LE.copy()
        int12.set_precision(12)
        create_dataset(b"twelve", int12, np.array([0xFFF], "i2"))
    actual, notes = convert_and_load("x.h5")
    expected = {
        "enum": np.array([2, 0], "i2"),
        "bool": np.array([True, False]),
        "complex": np.array([1j], "c8"),
    }
    expected |= {"opaque": np.array([1, 2], "u1"), "date": np.array([5]), "text": "é", "texts": [["a", "bb"]]}
    assert_bitwise_equal(
        actual, expected | {"bits": np.array([5], "u1"), "spaced": ["a b"], "twelve": np.array([-1], "i2")}
    )
    assert "null is skipped" in notes and "reference is skipped" in notes and "datetime64[D]" in notes


def test_special_characters_in_names_are_escaped():
    names = [b"\xb0C", b"\x1b[31mred\n", b"[bold]x"]
    with h5py.File("x.h5", "w") as file:
        for name in names:
            file[name] = [np.nan]
    assert set(convert_and_load("x.h5")[0]) == {name.decode("latin-1") for name in names}
    output = run_cli("info x.h5").stdout.decode()
    assert "\\x1b[31mred\\n" in output and "[bold]x" in output and "°C" in output
    assert "\\x1b[31mred" in run_cli("cast x.h5 --to int8", 1).stderr
    assert len(arrayctl.convert("x.h5", key="[bold]x")["outputs"][0]["arrays"]) == 1


def test_shape_larger_than_disk_is_rejected():
    with h5py.File("x.h5", "w") as file:
        file.create_dataset("x", (1 << 24, 1 << 24), "f4", chunks=(64, 64), compression="gzip")
    assert arrayctl.info("x.h5")["arrays"][0]["chunks"] == [64, 64]
    assert_raises_without_side_effects(arrayctl.convert, "x.h5", match="not enough space")
    assert_raises_without_side_effects(arrayctl.shard, "x.h5", 4, match="not enough space")

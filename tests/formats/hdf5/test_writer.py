"""HDF5 output, with h5py as the oracle."""

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import torch

import arrayctl
from tests.support import (
    assert_bitwise_equal,
    assert_raises_without_side_effects,
    convert_and_load,
    get_output_paths,
    load_with_library,
)


def test_bfloat16_round_trip():
    values = torch.tensor([1.5, -3e38, 1e-40]).bfloat16()
    torch.save(values, "in.pt")
    arrayctl.convert("in.pt", output="out.h5")
    assert_bitwise_equal(load_with_library("out.h5"), {"data": values.float()})
    assert_bitwise_equal(convert_and_load("out.h5:data")[0], values)


@pytest.mark.parametrize("compress", [None, "gzip"])
def test_attributes_round_trip(compress):
    with h5py.File("x.h5", "w", libver="latest") as file:
        file["g/x"], file["g/y"] = [1.0], [2.0]
        file.attrs["title"], file["g"].attrs["big"] = "é", np.arange(20_000)
        file["g/x"].attrs.update(units=np.bytes_("m"), scale=np.float32(2), link=file.ref)
        file["g/y"].attrs["excluded"] = 1
    assert "--attrs" in convert_and_load("x.h5")[1]
    actual, notes = convert_and_load("x.h5", attrs=True, exclude="g/y")
    assert actual["__attrs__"] == {
        "/": {"title": "é"},
        "g": {"big": list(range(20_000))},
        "g/x": {"units": "m", "scale": 2.0},
    }
    assert "g/x/link" in notes
    arrayctl.cast("x.h5", "half", output="out.h5", compress=compress)
    with h5py.File("out.h5") as file:
        assert file.attrs["title"] == "é" and file["g"].attrs["big"][-1] == 19_999
        assert_bitwise_equal(dict(file["g/x"].attrs)["scale"], np.float32(2))
        assert file["g/x"].compression == compress


ENUM = h5py.enum_dtype({"z": 1, "a": 300}, ">i2")
RECORD = np.dtype(
    [("b", ">f8"), ("e", ENUM), ("s", "S3"), ("n", [("v", "i2", (2, 3)), ("t", "?")], 2), ("c", "c8")],
    align=True,
)


def create_rows(rows, dtype):
    values = np.empty(len(rows), h5py.vlen_dtype(dtype))
    for index, row in enumerate(rows):
        values[index] = np.array(row, dtype)
    return values


def create_typed_arrays(row_count):
    indexes = np.arange(row_count)
    records = np.zeros(row_count, RECORD)
    records["b"], records["e"], records["s"], records["c"] = indexes, 300, b"ab", indexes * 1j
    records["n"]["v"] = np.arange(row_count * 12).reshape(-1, 2, 2, 3)
    rows = create_rows([range(index % 5 * 30) for index in indexes], "f4")
    mixed = np.zeros(
        row_count, [("id", "i4"), ("name", h5py.string_dtype()), ("row", rows.dtype), ("s", "S2")]
    )
    mixed["id"], mixed["name"], mixed["row"], mixed["s"] = indexes, [f"é{i}" for i in indexes], rows, b"x"
    jpeg = [b"\xff\xd8\xff\xe0\x00\x10JFIF\x00" + bytes([index % 255 + 1]) * (index % 4) for index in indexes]
    return {
        "enum": np.where(indexes % 2, 1, 300).astype(ENUM),
        "records": records,
        "mixed": mixed,
        "rows": rows,
        "empty_rows": create_rows([[]] * row_count, "i8"),
        "record_rows": create_rows(
            [[(i, 0.5)] * (i % 3) for i in indexes], np.dtype([("i", "i4"), ("f", "f4")])
        ),
        "jpeg": np.array(jpeg, "S20"),
        "fixed_utf8": np.array(["é".encode()] * row_count, h5py.string_dtype(length=5)),
        "ascii": np.array([b"a%d" % index for index in indexes], h5py.string_dtype("ascii")),
        "latin1": np.array([b"\xe9"] * row_count, h5py.string_dtype("ascii")),
        "opaque": np.arange(row_count * 3, dtype="u1").view("V3"),
        "dates": indexes.astype("M8[s]").astype(h5py.opaque_dtype("M8[s]")),
    }


def to_builtin(values):
    values = values.tolist() if isinstance(values, np.ndarray | np.generic) else values
    return list(map(to_builtin, values)) if isinstance(values, list | tuple) else values


@pytest.mark.parametrize("compress", [None, "gzip"])
@pytest.mark.parametrize("row_count", [0, 50])
def test_datatypes_round_trip(compress, row_count, tiny_blocks):
    with h5py.File("x.h5", "w") as file:
        for name, values in create_typed_arrays(50).items():
            file.create_dataset(name, data=values[:row_count], compression="gzip" if row_count else None)
        file["scalar"] = create_typed_arrays(2)["records"][1]
        file.create_dataset("array", (3,), np.dtype(("i2", (2, 2))))[...] = np.arange(12).reshape(3, 2, 2)
        file["matrix_of_rows"] = create_rows([range(i) for i in range(6)], "i2").reshape(2, 3)
    arrayctl.convert("x.h5", output="out.h5", compress=compress, threads=2)
    with h5py.File("x.h5") as expected, h5py.File("out.h5") as actual:
        assert list(actual) == list(expected)
        for name in expected:
            assert actual[name].id.get_type() == expected[name].id.get_type(), name
            assert repr(actual[name].dtype.metadata) == repr(expected[name].dtype.metadata)
            assert to_builtin(actual[name][()]) == to_builtin(expected[name][()]), name


def test_datatypes_survive_a_selection_of_rows(tiny_blocks):
    with h5py.File("x.h5", "w") as file:
        file.update(create_typed_arrays(30))
    order = np.random.default_rng(0).integers(0, 30, 40)
    np.save("order.npy", order)
    arrayctl.convert("x.h5", index="order.npy", output="out.h5")
    with h5py.File("x.h5") as expected, h5py.File("out.h5") as actual:
        for name in expected:
            assert actual[name].id.get_type() == expected[name].id.get_type(), name
            assert to_builtin(actual[name][:]) == to_builtin(expected[name][:][order]), name


def test_shards_of_records_and_rows_can_be_mapped():
    arrays = create_typed_arrays(6)
    with h5py.File("x.h5", "w") as file:
        file.update(records=arrays["records"], rows=arrays["rows"], classes=arrays["records"][:2])
    path = get_output_paths(arrayctl.shard("x.h5", 2, output="shards", format="h5", whole="classes"))[0]
    row = arrayctl.ShardDataset("shards", key=["records/b", "rows"])[4]
    assert row["records/b"] == 4 and row["rows"].tolist() == list(range(120))
    with h5py.File(path) as file:
        assert file["classes"].dtype == RECORD


@pytest.mark.filterwarnings("ignore:.*pickl")
def test_pandas_reads_shards_of_a_table():
    frame = pd.DataFrame({"x": np.arange(6.0), "text": list("abcdef")})
    frame.to_hdf("x.h5", key="frame", format="table", index=False)
    paths = get_output_paths(arrayctl.shard("x.h5", 2, shuffle=0, output="shards", format="h5"))
    pd.testing.assert_frame_equal(pd.concat(map(pd.read_hdf, paths)).sort_index(), frame)


def test_cast_and_excluded_members_change_the_datatype():
    arrays = create_typed_arrays(5)
    with h5py.File("x.h5", "w") as file:
        file.update(arrays)
    targets = {"records/b": "float16", "rows": "float64", "enum": "int32"}
    arrayctl.cast("x.h5", targets, output="out.h5", exclude=["records/n", "mixed/row/lengths"])
    with h5py.File("out.h5") as file:
        assert file["records"].dtype == [("b", "f2"), ("e", ENUM), ("s", "S3"), ("c", "c8")]
        assert file["records"][:].tolist() == arrays["records"][["b", "e", "s", "c"]].tolist()
        assert h5py.check_vlen_dtype(file["rows"].dtype) == np.float64
        assert to_builtin(file["rows"][:]) == to_builtin(arrays["rows"])
        assert file["enum"].dtype == np.int32 and not h5py.check_enum_dtype(file["enum"].dtype)
        assert_bitwise_equal(file["mixed/row/values"][:], np.concatenate(arrays["rows"]))


def test_byte_strings_of_other_formats_keep_their_width():
    values = create_typed_arrays(4)["jpeg"]
    np.save("x.npy", values)
    arrayctl.convert("x.npy", output="out.h5")
    assert_bitwise_equal(load_with_library("out.h5"), {"data": values})


def test_structure_round_trips():
    with h5py.File("x.h5", "w", track_order=True) as file:
        group = file.create_group("z", track_order=True)
        group.create_group("y/empty")
        group.create_dataset("x", (4,), "i2", fillvalue=-7)[:2] = 1
        group.create_dataset("a", (4,), "S3", fillvalue=b"no")
        file["null"], file["named"] = h5py.Empty("f4"), np.dtype("i2")
        group.attrs["z"], group.attrs["a"] = h5py.Empty("S1"), np.array(1, ENUM)
        group.attrs.create("ascii", b"a", dtype=h5py.string_dtype("ascii"))
        group.attrs["rows"], group.attrs["none"] = create_rows([[1], [2, 3]], "i4"), np.empty((0, 2), ">f4")
    assert "attributes are dropped" in convert_and_load("x.h5")[1]
    arrayctl.convert("x.h5", output="out.h5")
    with h5py.File("x.h5") as expected, h5py.File("out.h5") as actual:
        assert list(actual) == ["z", "null", "named"] and list(actual["z"]) == ["y", "x", "a"]
        assert not len(actual["z/y/empty"]) and actual["null"][()] == h5py.Empty("f4")
        assert (actual["z/x"].fillvalue, actual["z/a"].fillvalue) == (-7, b"no")
        assert actual["z/x"][:].tolist() == [1, 1, -7, -7]
        assert repr(dict(actual["z"].attrs)) == repr(dict(expected["z"].attrs))
        for name in expected["z"].attrs:
            assert actual["z"].attrs.get_id(name).get_type() == expected["z"].attrs.get_id(name).get_type()
    arrayctl.cast("x.h5", "float32", output="selected.h5", key="z/x")
    with h5py.File("selected.h5") as file:
        assert list(file) == ["z", "named"] and list(file["z"]) == ["x"] and file["z/x"].fillvalue == -7


def test_dimension_scales_follow_their_axes():
    with h5py.File("x.h5", "w") as file:
        file.update({"x": np.eye(4), "ids": np.arange(4), "names": list("abcd"), "axes/edges": np.arange(5)})
        for name, axis in {"ids": 0, "names": 0, "axes/edges": 1}.items():
            file[name].make_scale(name.upper())
            file["x"].dims[axis].attach_scale(file[name])
        file["x"].dims[1].label = "energy"
    path = get_output_paths(arrayctl.shard("x.h5", 2, output="shards", format="h5"))[1]
    with h5py.File(path) as file:
        assert [{name: scale[:].tolist() for name, scale in axis.items()} for axis in file["x"].dims] == [
            {"IDS": [2, 3], "NAMES": [b"c", b"d"]},
            {"AXES/EDGES": [0, 1, 2, 3, 4]},
        ]
        assert file["x"].dims[1].label == "energy"


@pytest.mark.filterwarnings("ignore:.*pickl")
@pytest.mark.parametrize(("table_format", "row_count"), [("fixed", 5), ("table", 5), ("table", 300_000)])
def test_pandas_reads_the_output(table_format, row_count):
    indexes = np.arange(row_count)
    frame = pd.DataFrame({"x": indexes / 2, "n": indexes[::-1], "flag": indexes % 2 == 0})
    if row_count < 100:
        frame = frame.assign(text=list("aébcd"), date=pd.date_range("2020", periods=5, tz="UTC"))
        frame.index = pd.Index(list("vwxyz"), name="key")
    frame.to_hdf(
        "x.h5", key="frame", format=table_format, data_columns=["n"] if table_format == "table" else None
    )
    arrayctl.convert("x.h5", output="out.h5")
    pd.testing.assert_frame_equal(pd.read_hdf("out.h5", "frame"), pd.read_hdf("x.h5", "frame"))
    if table_format == "table":
        expected = frame[frame["n"] % row_count < 3]
        pd.testing.assert_frame_equal(pd.read_hdf("out.h5", "frame", where="n < 3"), expected)
        frame[:2].to_hdf("out.h5", key="frame", format="table", append=True)
        assert len(pd.read_hdf("out.h5", "frame")) == row_count + 2


def test_anndata_reads_the_output():
    observations = pd.DataFrame(
        {"kind": pd.Categorical(list("aab")), "count": pd.array([1, None, 3], "Int64")}, list("xyz")
    )
    expected = anndata.AnnData(scipy.sparse.csr_matrix(np.eye(3, 2, dtype="f4")), observations)
    expected.uns.update(
        none=None, empty={}, text="é", records=np.array([(1, 2.0)], [("a", "i4"), ("b", "f4")])
    )
    expected.write_h5ad("x.h5ad")
    arrayctl.convert("x.h5ad", output="out.h5")
    actual = anndata.read_h5ad("out.h5")
    pd.testing.assert_frame_equal(actual.obs, anndata.read_h5ad("x.h5ad").obs)
    assert repr(actual.uns) == repr(anndata.read_h5ad("x.h5ad").uns)
    assert_bitwise_equal(actual.X.toarray(), expected.X.toarray())


def test_invalid_key_and_its_remedies():
    np.savez("x.npz", **{"a//b": [1], "c": [2]})
    fragments = ["not a valid HDF5 path", "write .pt, or --exclude it"]
    assert_raises_without_side_effects(arrayctl.convert, "x.npz", output="out.h5", match=fragments)
    assert list(convert_and_load("x.npz")[0]) == ["a//b", "c"]
    arrayctl.convert("x.npz", output="out.h5", exclude="a//b")
    assert list(load_with_library("out.h5")) == ["c"]


def test_structure_alone_causes_no_note_and_no_attributes():
    with h5py.File("x.h5", "w", track_order=True) as file:
        file.create_dataset("g/x", (2,), "f4", fillvalue=1)
    assert convert_and_load("x.h5")[1] == ""
    assert list(convert_and_load("x.h5", attrs=True)[0]) == ["g/x"]


def test_raw_concatenated_enums_with_different_names_become_integers():
    for path, name in {"a.h5": "cat", "b.h5": "cat", "c.h5": "dog"}.items():
        with h5py.File(path, "w") as file:
            file["x"] = np.zeros(1, h5py.enum_dtype({name: 0}))
    for other, expected in {"b.h5": {"cat": 0}, "c.h5": None}.items():
        arrayctl.convert(["a.h5", other], concat=True, raw=other == "c.h5", output=f"out-{other}")
        assert h5py.check_enum_dtype(load_with_library(f"out-{other}")["x"].dtype) == expected


def test_inconsistent_variable_length_rows_are_rejected_and_the_remedies_succeed():
    with h5py.File("in.h5", "w") as file:
        file["label"] = np.arange(2)
        rows = file.create_dataset("rows", (2,), h5py.vlen_dtype(np.float32))
        rows[0], rows[1] = np.ones(200), np.ones(3)
    options = {"to": "rows/lengths=int8", "overflow": "clamp"}
    assert_raises_without_side_effects(
        arrayctl.cast, "in.h5", output="out.h5", match=["203 values", "write .pt", "--exclude"], **options
    )
    arrayctl.cast("in.h5", output="out.pt", **options)
    assert arrayctl.load("out.pt:rows/lengths").tolist() == [127, 3]
    arrayctl.convert("in.h5", output="out.h5", exclude=["rows"])
    with h5py.File("out.h5") as file:
        assert list(file) == ["label"]

"""netCDF-4 input and output, with netCDF4 and xarray as the oracles."""

import os

import h5netcdf
import h5py
import netCDF4
import numpy as np
import pytest
import xarray

import arrayctl
from tests.support import (
    assert_bitwise_equal,
    assert_raises_without_side_effects,
    convert_and_load,
    get_output_paths,
)

f4, f8 = np.float32, np.float64


def save_variable(stored, fill_value=None, **attributes):
    with netCDF4.Dataset("x.nc", "w") as file:
        file.createDimension("n", len(stored))
        variable = file.createVariable("v", stored.dtype, ("n",), fill_value=fill_value)
        variable[:] = stored
        for name, value in attributes.items():
            variable.setncattr(name, value)


def load_masked(path, name="v"):
    """Return what netCDF4 decodes as float64, with NaN for each masked element."""
    with netCDF4.Dataset(path) as file:
        return np.ma.asarray(file[name][:]).astype(f8).filled(np.nan)


def read_rows(variable):
    """netCDF misplaces the rows of a variable that is short on an inner axis if it reads several at once."""
    return [row.tolist() for row in variable] if variable.ndim > 1 else variable[...].tolist()


def describe_group(group):
    """Return everything that netCDF4 reports about `group`, in its order."""
    describe_attributes = lambda owner: [(k, repr(v)) for k, v in vars(owner).items()]  # noqa: E731
    return {
        "dimensions": [(d.name, d.size, d.isunlimited()) for d in group.dimensions.values()],
        "variables": [
            (v.name, v.dimensions, repr(v.datatype), sorted(describe_attributes(v)), repr(read_rows(v)))
            for v in group.variables.values()
        ],
        "attributes": describe_attributes(group),
        "groups": [(name, describe_group(child)) for name, child in group.groups.items()],
    }


@pytest.fixture
def grid():
    """Write x.nc, whose dimensions all have the size 4, and return its contents."""
    dataset = xarray.Dataset(
        {
            "u": (("time", "lat"), np.arange(16.0).reshape(4, 4), {"units": "m"}),
            "label": ("time", ["a", "é", "c", "d"]),
            "mask": (("lat", "lon"), np.eye(4, dtype="i2")),
            "height": 2.0,
        },
        {"time": np.arange(4).astype("M8[D]").astype("M8[ns]"), "lat": [10.0, 20, 30, 40]},
        {"title": "grid"},
    )
    dataset.to_netcdf("x.nc", engine="netcdf4")
    return dataset


@pytest.mark.filterwarnings("ignore:variable .* has multiple fill values")
@pytest.mark.parametrize(
    ("dtype", "fill_value", "attributes"),
    [
        ("i2", -3, {"scale_factor": f4(0.1), "add_offset": f4(273.15)}),
        (">i2", None, {"scale_factor": f8(0.01)}),
        ("i4", 5, {"scale_factor": f4(0.1), "add_offset": f4(1)}),
        ("u1", 5, {"add_offset": f4(0.3)}),
        ("i2", 5, {"scale_factor": f4(0.1), "add_offset": f8(1), "missing_value": np.int16([1, 2])}),
        ("i1", -3, {"scale_factor": f4(0.5), "_Unsigned": "true"}),
        ("f4", 5, {"missing_value": f4(7)}),
        ("f8", np.nan, {}),
    ],
)
def test_packed_and_masked_values(dtype, fill_value, attributes):
    stored = np.arange(-20, 100).astype(dtype)
    with h5netcdf.File("x.nc", "w") as file:
        file.dimensions = {"n": len(stored)}
        variable = file.create_variable("v", ("n",), data=stored, fillvalue=fill_value)
        variable.attrs.update(attributes | {"units": "K"})
    expected = xarray.load_dataset("x.nc", engine="h5netcdf")["v"].values
    actual, notes = convert_and_load("x.nc", attrs=True)
    assert_bitwise_equal(actual["v"], expected)
    assert "is skipped" in notes
    assert actual["__attrs__"]["v"] == {"units": "K"}
    assert_bitwise_equal(convert_and_load("x.nc:v", raw=True)[0], stored)
    for raw in (False, True):
        arrayctl.convert("x.nc", output=f"{raw}.h5", raw=raw)
        assert_bitwise_equal(xarray.load_dataset(f"{raw}.h5", engine="h5netcdf")["v"].values, expected)


def test_unpacked_integers_and_coordinates_are_unchanged():
    with h5netcdf.File("x.nc", "w") as file:
        file.dimensions = {"time": 2}
        file.create_variable("time", ("time",), data=np.array([1e9, 1e9 + 1]))
        file.create_variable("ids", ("time",), data=np.array([1, -1]), fillvalue=-1)
        file.create_variable("v", ("time",), data=np.ones(2))
    expected = {"time": np.array([1e9, 1e9 + 1]), "ids": np.array([1, -1]), "v": np.ones(2, np.float16)}
    assert_bitwise_equal(convert_and_load("x.nc", to="float16")[0], expected)


@pytest.mark.parametrize("attributes", [{"scale_factor": 4}, {"add_offset": 1.5}, {"scale_factor": "2x"}])
def test_packing_attributes_in_plain_hdf5_are_not_applied(attributes):
    with h5py.File("x.h5", "w") as file:
        file["g/x"], file["g/scale"] = np.uint8([10, 200]), [0, 1]
        file["g/x"].attrs.update(attributes)
        file["g/x"].dims[0].attach_scale(file["g/scale"])
    arrayctl.convert("x.h5", output="copy.h5")
    for path in ("x.h5", "copy.h5"):
        assert_bitwise_equal(convert_and_load(f"{path}:g/x")[0], np.uint8([10, 200]))
    with h5py.File("copy.h5") as file:
        assert {name: file["g/x"].attrs[name] for name in attributes} == attributes


@pytest.mark.parametrize("evidence", ["Conventions", "_NCProperties", "dimension", "_FillValue"])
def test_packing_attributes_are_applied_with_evidence_of_netcdf(evidence):
    with h5py.File("x.h5", "w") as file:
        file["g/x"], file["n"] = np.uint8([10, 200]), [0, 1]
        file["g/x"].attrs["scale_factor"] = 4.0
        if evidence == "dimension":
            file["n"].make_scale()
            file["n"].attrs["_Netcdf4Dimid"] = 0
        elif evidence == "_FillValue":
            file["g/x"].attrs[evidence] = np.uint8(0)
        else:
            file.attrs[evidence] = "CF-1.8"
    assert convert_and_load("x.h5:g/x")[0].tolist() == [40, 800]


def test_invalid_packing_suggests_raw():
    save_variable(np.int16([1, 2]), scale_factor=[1.0, 2.0])
    assert_raises_without_side_effects(arrayctl.convert, "x.nc:v", output="out.pt", match="--raw")
    assert arrayctl.load("x.nc:v", raw=True).tolist() == [1, 2]


@pytest.mark.parametrize(
    ("dtype", "missing_value"), [(f4, f8(-999.9)), (f8, f4(-999.9)), (f4, f8([1e40, -999.9]))]
)
def test_missing_value_of_another_precision(dtype, missing_value):
    with h5py.File("x.h5", "w") as file:
        file["v"] = np.array([1, -999.9, np.inf], dtype)
        file["v"].attrs["missing_value"] = missing_value
    assert_bitwise_equal(convert_and_load("x.h5:v")[0], np.array([1, np.nan, np.inf], dtype))


@pytest.mark.parametrize("dtype", ["f4", "f8", "i2", "u2", "i4", "u4", "i8", "u8"])
@pytest.mark.parametrize("fill_value", [None, 7])
def test_masked_elements_are_nan_under_a_cast_to_a_float(dtype, fill_value):
    save_variable(np.ma.array([1, 2, 3], dtype, mask=[0, 1, 0]), fill_value)
    expected = load_masked("x.nc")
    assert np.isnan(expected[1])
    for target in ("float16", "float32", "float64"):
        np.testing.assert_array_equal(convert_and_load("x.nc:v", to=target)[0], expected)
    for index, options in enumerate([{}, {"to": "float32"}, {"to": "float64"}]):
        arrayctl.convert("x.nc", output=f"{index}.h5", **options)
        with netCDF4.Dataset(f"{index}.h5") as file:
            assert file["v"][:].tolist() == [1, None, 3]


def test_default_fill_of_integers_survives_packing_and_widening():
    save_variable(np.ma.array([1, 2], "i2", mask=[0, 1]))
    arrayctl.cast("x.nc", "int32", output="wide.h5")
    np.testing.assert_array_equal(load_masked("wide.h5"), [1, np.nan])
    save_variable(np.ma.array([1, 2], "i2", mask=[0, 1]), scale_factor=0.5)
    np.testing.assert_array_equal(convert_and_load("x.nc:v")[0], load_masked("x.nc"))
    save_variable(np.uint8([0, 255]))
    assert convert_and_load("x.nc:v", to="float32")[0].tolist() == [0, 255]


@pytest.mark.parametrize("to", [None, "float32", "float64"])
@pytest.mark.parametrize(
    ("stored", "fill_value", "attributes"),
    [
        (
            np.int16([-5, 0, 7, 100, 101]),
            7,
            {"scale_factor": 0.5, "add_offset": 273.0, "valid_range": np.int16([0, 100])},
        ),
        (np.int16([-5, 0, 100]), None, {"scale_factor": f4(-0.1), "valid_min": np.int16(0)}),
        (np.int8([1, -1, -2, -3]), -1, {"_Unsigned": "true", "valid_range": np.int8([0, -3])}),
        (np.int8([1, -1, -3]), -1, {"_Unsigned": "true", "scale_factor": 2.0}),
        (np.array([0.1, 0.2, 0.3, -9]), -9, {"valid_max": 0.2}),
        (np.int32([1, 5, -9999]), None, {"missing_value": np.int32(-9999), "valid_min": np.int32(2)}),
    ],
)
def test_hdf5_output_decodes_as_the_input_does(stored, fill_value, attributes, to):
    save_variable(stored, fill_value, **attributes)
    arrayctl.convert("x.nc", output="out.h5", to=to)
    np.testing.assert_allclose(load_masked("out.h5"), load_masked("x.nc"), 1e-7)


@pytest.mark.parametrize("options", [{}, {"compress": "gzip"}, {"raw": True}])
def test_every_netcdf_feature_round_trips(options, tiny_blocks):
    with netCDF4.Dataset("x.nc", "w") as file:
        for name, size in {"t": None, "c": 2, "s": 3, "unused": 7, "inner": None}.items():
            file.createDimension(name, size)
        file.setncatts({"z": "é", "a": np.int16([1, 2]), "strings": ["x", "y"], "empty": ""})
        file.createVariable("long", "f4", ("t",))[:100] = np.arange(100)
        file.createVariable("short", "i2", ("t", "c"))[:3] = 1
        file.createVariable("c", "i2", ("t",), fill_value=-3)[:2] = 1
        file.createVariable("s", "S1", ("s", "c"))[:] = "a"
        file.createVariable("text", str, ("t",))[0] = "é"
        file.createVariable("wide", "i4", ("c", "inner"))[:, :90] = 1
        file.createVariable("narrow", "i4", ("c", "inner"))[:, :70] = np.arange(140).reshape(2, 70)
        file.createVariable("e", file.createEnumType("u1", "cloud", {"b": 1, "a": 0}), ("c",), fill_value=1)[
            0
        ] = 0
        file.createVariable("rows", file.createVLType("i4", "row"), ("t",))[1] = np.int32([1, 2, 3])
        record = file.createCompoundType(np.dtype([("y", "i2"), ("x", "f8", 2)]), "record")
        file.createVariable("records", record, ("c",))[:] = np.ones(2, record.dtype)
        file.createVariable("scalar", "f8")[...] = 2
        file.createGroup("g").createVariable("x", "f8", ("t",))[:1] = 2
        file.createGroup("empty_group")
    arrayctl.convert("x.nc", output="out.h5", **options)
    with netCDF4.Dataset("x.nc") as expected, netCDF4.Dataset("out.h5") as actual:
        assert describe_group(actual) == describe_group(expected)
        expected.set_auto_mask(False)
        loaded = convert_and_load("x.nc")[0]
        for name in ("short", "c", "narrow"):
            assert (
                loaded[name].tolist() == arrayctl.load(f"x.nc:{name}").tolist() == read_rows(expected[name])
            )
        assert loaded["text"] == expected["text"][:].tolist()
        assert loaded["rows/lengths"].tolist() == list(map(len, expected["rows"][:]))
    np.testing.assert_array_equal(loaded["g/x"], load_masked("x.nc", "g/x"))


@pytest.mark.parametrize("engine", ["netcdf4", "h5netcdf"])
def test_xarray_reads_the_output(grid, engine):
    grid.to_netcdf("in.nc", engine=engine, unlimited_dims=["time"])
    arrayctl.convert("in.nc", output="all.h5")
    arrayctl.convert("in.nc", output="selected.h5", key=["u", "lat"], to="float32")
    arrayctl.convert("in.nc:u", output="bare.h5")
    load = lambda path: xarray.load_dataset(path, engine=engine)  # noqa: E731
    xarray.testing.assert_identical(load("all.h5"), grid)
    xarray.testing.assert_identical(load("selected.h5"), grid[["u"]].drop_vars("time"))
    xarray.testing.assert_identical(load("bare.h5")["u"], grid["u"].drop_vars(["time", "lat"]))


def test_shards_replicate_variables_without_the_row_dimension(grid):
    paths = get_output_paths(arrayctl.shard("x.nc", 2, output="shards", format="h5"))
    for path, rows in zip(paths, [slice(2), slice(2, 4)], strict=True):
        xarray.testing.assert_identical(xarray.load_dataset(path, engine="netcdf4"), grid.isel(time=rows))
    (path,) = get_output_paths(arrayctl.shard("shards", 1, output="joined", format="h5"))
    xarray.testing.assert_identical(xarray.load_dataset(path, engine="netcdf4"), grid)


def test_shards_of_masked_variables_can_be_mapped():
    save_variable(np.ma.array([1, 2], "f4", mask=[0, 1]))
    path = get_output_paths(arrayctl.shard("x.nc", 1, output="shards", format="h5"))[0]
    assert arrayctl.ShardDataset("shards", key="v")[1]["v"].isnan()
    with netCDF4.Dataset(path) as file:
        assert file["v"][:].tolist() == [1, None]


def test_row_dimension_depends_on_the_selected_keys(grid):
    path = get_output_paths(arrayctl.shard("x.nc", 2, output="shards", format="h5", key=["mask", "lat"]))[1]
    xarray.testing.assert_identical(
        xarray.load_dataset(path, engine="netcdf4"), grid[["mask"]].isel(lat=[2, 3])
    )


def test_row_dimension_on_an_inner_axis_is_an_error(grid):
    grid.assign(w=grid["u"].T).to_netcdf("x.nc")
    assert_raises_without_side_effects(
        arrayctl.shard, "x.nc", 2, match=["'time'", "--whole 'w'", "--exclude 'w'"]
    )
    arrayctl.shard("x.nc", 2, output="excluded", exclude="w")
    path = get_output_paths(arrayctl.shard("x.nc", 2, output="replicated", whole="w", format="h5"))[0]
    actual = xarray.load_dataset(path, engine="netcdf4")
    xarray.testing.assert_identical(actual["u"], grid["u"][:2])
    assert actual["w"].dims == ("lat", "time_4") and (actual["w"].values == grid["u"].values.T).all()


def test_merged_files_keep_their_own_dimensions(grid):
    grid.isel(lat=[0]).to_netcdf("y.nc")
    path = get_output_paths(arrayctl.shard(["x.nc", "y.nc"], 2, output="shards", format="h5", merge=True))[0]
    for group, expected in {"x": grid, "y": grid.isel(lat=[0])}.items():
        actual = xarray.load_dataset(path, engine="netcdf4", group=group)
        xarray.testing.assert_identical(actual, expected.isel(time=[0, 1]))


def test_concatenation_extends_the_row_dimension(grid):
    for path, rows in {"first.nc": [0], "rest.nc": [1, 2, 3]}.items():
        grid.isel(time=rows).to_netcdf(path, encoding={"time": {"units": "days since 1970-01-01"}})
    arrayctl.convert(["first.nc", "rest.nc"], concat=True, output="out.h5")
    xarray.testing.assert_identical(xarray.load_dataset("out.h5", engine="netcdf4"), grid)


def test_concatenating_different_fill_values_is_an_error():
    save_variable(np.int16([1, -1]), -1)
    os.rename("x.nc", "y.nc")
    save_variable(np.int16([-1, -9]), -9)
    options = {"concat": True, "output": "out.pt"}
    assert_raises_without_side_effects(arrayctl.convert, ["x.nc", "y.nc"], **options, match=["[-9]", "--raw"])
    assert convert_and_load(["x.nc:v", "y.nc:v"], concat=True, raw=True)[0].tolist() == [-1, -9, 1, -1]


def test_selected_rows_and_renamed_variables(grid):
    arrayctl.convert("x.nc", output="out.h5", rows="::2", rename=["u=wind", "lat=y"])
    expected = grid.isel(time=[0, 2]).rename(u="wind", lat="y")
    xarray.testing.assert_identical(xarray.load_dataset("out.h5", engine="netcdf4"), expected)

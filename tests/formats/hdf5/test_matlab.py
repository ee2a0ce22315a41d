"""MATLAB 7.3, in files that have the layout of MATLAB's own."""

import h5py
import numpy as np
import pytest

import arrayctl
from tests.support import assert_bitwise_equal, assert_raises_without_side_effects, convert_and_load


@pytest.fixture
def mat_file():
    h5py.File("x.mat", "w", userblock_size=512).close()
    with open("x.mat", "r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file")
    with h5py.File("x.mat", "r+") as file:
        yield file


def save_variable(file, name, values, matlab_class="double", **attributes):
    """Store `values`, or a group if they are None, and return a reference to it."""
    if values is None:
        node = file.create_group(name)
    else:
        values = np.asarray(values)
        dtype = h5py.ref_dtype if values.dtype == object else None
        node = file.create_dataset(name, data=values.T, dtype=dtype, compression="gzip")
    node.attrs.update(attributes | ({"MATLAB_class": np.bytes_(matlab_class)} if matlab_class else {}))
    return node.ref


def test_arrays(mat_file, tiny_blocks):
    matrix = np.arange(2400.0).reshape(20, 30, 4)
    save_variable(mat_file, "matrix", matrix)
    save_variable(mat_file, "s", None, "struct")
    save_variable(mat_file, "s/flags", np.array([[1, 0, 1]], "u1"), "logical")
    save_variable(mat_file, "empty", np.array([0, 3], "u8"), "single", MATLAB_empty=1)
    save_variable(mat_file, "name", np.array([[104, 233]], "u2"), "char")
    save_variable(mat_file, "z", np.array([[1 + 2j, 3j]]).view([("real", "f8"), ("imag", "f8")]))
    save_variable(mat_file, "lengths", [[5.0, 2.0]])
    mat_file.close()
    expected = {"matrix": matrix, "s/flags": np.array([[True, False, True]]), "empty": np.empty((0, 3), "f4")}
    expected |= {"name": "hé", "z": np.array([[1 + 2j, 3j]]), "lengths": np.array([[5.0, 2.0]])}
    assert_bitwise_equal(convert_and_load("x.mat")[0], expected)
    arrayctl.convert("x.mat", output="out.h5")
    assert_bitwise_equal(convert_and_load("out.h5")[0], expected)
    assert_bitwise_equal(convert_and_load("x.mat:matrix", raw=True)[0], matrix.T)
    assert arrayctl.load(arrayctl.split("x.mat:lengths", 2)["outputs"][0]["path"]).tolist() == [3, 2, 1, 1]


def test_cells_and_struct_arrays(mat_file):
    empty = save_variable(mat_file, "#refs#/a", np.uint64([0, 0]), "canonical empty", MATLAB_empty=1)
    numbers = [save_variable(mat_file, f"#refs#/n{99 - i}", [[i, 0.0]]) for i in range(12)]
    text = save_variable(mat_file, "#refs#/t", np.uint16([[104, 105]]), "char")
    inner = save_variable(mat_file, "#refs#/c", [[text, empty]], "cell")
    struct = save_variable(mat_file, "#refs#/s", None, "struct")
    save_variable(mat_file, "#refs#/s/cell", [[text]], "cell")
    save_variable(mat_file, "C", np.array(numbers).reshape(3, 4, order="F"), "cell")
    save_variable(mat_file, "N", [[inner, struct]], "cell")
    save_variable(mat_file, "S", None, "struct")
    save_variable(mat_file, "S/x", [numbers[:2]], None)
    save_variable(mat_file, "S/y", [[text, empty]], None)
    mat_file.close()
    cells = {f"C/{i}": np.array([[i, 0.0]]) for i in range(12)}
    expected = cells | {"N/0/0": "hi", "N/0/1": np.empty((0, 0)), "N/1/cell/0": "hi"}
    expected |= {"S/0/x": cells["C/0"], "S/0/y": "hi", "S/1/x": cells["C/1"], "S/1/y": np.empty((0, 0))}
    actual, notes = convert_and_load("x.mat")
    assert list(actual) == list(expected) and not notes
    assert_bitwise_equal(actual, expected)
    assert_bitwise_equal(arrayctl.load("x.mat:S/1/x"), cells["C/1"])
    assert "#refs#/t" in convert_and_load("x.mat", raw=True)[0]


@pytest.mark.parametrize("matlab_class", ["string", "datetime", "table", "function_handle"])
def test_selecting_an_object_is_an_error(mat_file, matlab_class):
    handle = None if matlab_class == "function_handle" else np.uint32([[0xDD000000, 2, 1, 1, 1, 1]])
    save_variable(mat_file, "#subsystem#/MCOS", np.uint8([[1]]), "FileWrapper__", MATLAB_object_decode=3)
    save_variable(mat_file, "o", handle, matlab_class, MATLAB_object_decode=3)
    save_variable(mat_file, "x", [[1.0]])
    mat_file.close()
    fragments = [f"{matlab_class!r} object", "--exclude 'o'"]
    assert_raises_without_side_effects(arrayctl.convert, "x.mat", output="out.pt", match=fragments)
    assert_bitwise_equal(convert_and_load("x.mat", exclude="o")[0], {"x": np.array([[1.0]])})


def test_cyclic_and_dangling_cells_are_errors(mat_file):
    outside = save_variable(mat_file, "x", [[1.0]])
    cell = save_variable(mat_file, "#refs#/c", [[outside]], "cell")
    mat_file["#refs#/c"][0, 0] = cell
    save_variable(mat_file, "cyclic", [[cell]], "cell")
    save_variable(mat_file, "dangling", [[outside]], "cell")
    mat_file.close()
    assert_raises_without_side_effects(arrayctl.load, "x.mat:cyclic", match="contains itself")
    assert_raises_without_side_effects(arrayctl.load, "x.mat:dangling", match="not in #refs#")


def test_field_that_is_a_link_suggests_raw(mat_file):
    save_variable(mat_file, "x", [[1.0]])
    save_variable(mat_file, "s", None, "struct")
    mat_file["s/field"] = h5py.SoftLink("/x")
    mat_file.close()
    assert_raises_without_side_effects(arrayctl.load, "x.mat:s", match="pass --raw")
    assert convert_and_load("x.mat:s/field", raw=True)[0].tolist() == [[1]]

"""MATLAB 5 to 7, against scipy, whose package also has files that MATLAB wrote."""

from pathlib import Path

import numpy as np
import pytest
import scipy.io
import scipy.sparse

import arrayctl
from tests.support import assert_bitwise_equal, assert_raises_without_side_effects, convert_and_load

SAMPLES = Path(scipy.io.matlab.__file__).parent / "tests/data"


@pytest.mark.parametrize("is_compressed", [False, True])
def test_cells_structs_and_text(is_compressed):
    variables = {
        "C": np.array([["a", 1.5], [np.eye(2), ""]], object),
        "S": np.array([(1.0, "p"), (2.0, "q")], [("x", object), ("y", object)]),
        "one": {"z": 1 + 2j, "flags": np.array([True, False])},
        "rows": np.array(["ab", "cd"]),
    }
    scipy.io.savemat("x.mat", variables, do_compression=is_compressed)
    expected = {"C/0": "a", "C/1": np.eye(2), "C/2": np.array([[1.5]]), "C/3": "", "rows": ["ab", "cd"]}
    expected |= {"S/0/x": np.array([[1.0]]), "S/0/y": "p", "S/1/x": np.array([[2.0]]), "S/1/y": "q"}
    expected |= {"one/z": np.array([[1 + 2j]]), "one/flags": np.array([[True, False]])}
    actual, _ = convert_and_load("x.mat")
    assert_bitwise_equal(actual, expected)
    assert [key for key in actual if key.startswith("C")] == ["C/0", "C/1", "C/2", "C/3"]


def test_sparse_matrix():
    matrix = scipy.sparse.random_array((5, 7), density=0.3, format="csc", rng=0)
    scipy.io.savemat("x.mat", {"m": matrix})
    expected = {"data": matrix.data, "ir": matrix.indices, "jc": matrix.indptr, "shape": np.array([5, 7])}
    assert_bitwise_equal(convert_and_load("x.mat:m")[0], expected)


@pytest.mark.parametrize("suffix", ["6.1_SOL2", "7.4_GLNX86"])
def test_doubles_that_matlab_stored_as_integers(suffix):
    actual, _ = convert_and_load(SAMPLES / f"test3dmatrix_{suffix}.mat")
    assert_bitwise_equal(actual, {"test3dmatrix": np.arange(1.0, 25).reshape((2, 3, 4), order="F")})


def test_corrupt_variable_is_rejected():
    path = SAMPLES / "corrupted_zlib_checksum.mat"
    assert_raises_without_side_effects(arrayctl.convert, path, output="out.pt", match=[path.name, "corrupt"])


@pytest.mark.parametrize("type_code", [0, 8, 2**16 - 1])
def test_corrupt_type_code_does_not_crash(type_code):
    scipy.io.savemat("valid.mat", {"x": np.eye(2)})
    data = bytearray(Path("valid.mat").read_bytes())
    # The tag of the values precedes their 32 bytes.
    assert data[-40:-36] == (9).to_bytes(4, "little")
    data[-40:-36] = type_code.to_bytes(4, "little")
    Path("x.mat").write_bytes(data)
    assert_raises_without_side_effects(arrayctl.convert, "x.mat", output="x.pt", match=["x.mat", "corrupt"])
    assert_bitwise_equal(convert_and_load("valid.mat")[0], {"x": np.eye(2)})

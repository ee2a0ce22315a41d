"""--dense, against scipy's `toarray`."""

import numpy as np
import pytest
import scipy.io
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st

import arrayctl
from tests.sparse_matrices import create_sparse_matrix
from tests.support import (
    assert_bitwise_equal,
    assert_raises_without_side_effects,
    convert_and_load,
    create_unique_filename,
    get_output_paths,
    load_with_library,
)


@settings(max_examples=60)
@given(
    st.tuples(st.sampled_from([0, 1, 7, 60]), st.sampled_from([0, 1, 3, 40, 900])),
    st.sampled_from(["float32", "float64", "int8", "bool", "complex64"]),
    st.booleans(),
    st.booleans(),
)
def test_dense_equals_scipy(tiny_blocks, shape, dtype, is_transposed, is_compressed):
    matrix = create_sparse_matrix(shape, dtype)
    matrix = matrix.T if is_transposed else matrix
    scipy.sparse.save_npz(path := create_unique_filename(".npz"), matrix, is_compressed)
    assert_bitwise_equal(convert_and_load(path, dense=True)[0], matrix.toarray())


def test_dense_csc_is_cast_shuffled_and_sharded(tiny_blocks):
    scipy.sparse.save_npz("x.npz", matrix := create_sparse_matrix().T)
    assert_raises_without_side_effects(arrayctl.shard, "x.npz", 2, match=["found CSC", "--dense"])
    paths = get_output_paths(arrayctl.shard("x.npz", 2, shuffle=4, dense=True, to="float16", format="npy"))
    expected = matrix.toarray().astype(np.float16)[np.random.RandomState(4).permutation(17)]
    assert_bitwise_equal(np.concatenate([load_with_library(path) for path in paths]), expected)


def test_replicated_matrix_is_expanded():
    scipy.sparse.save_npz("m.npz", matrix := create_sparse_matrix())
    np.save("y.npy", np.arange(4))
    for path in get_output_paths(arrayctl.shard(["m.npz", "y.npy"], 2, whole="m", dense=True)):
        assert_bitwise_equal(load_with_library(path)["m"], matrix.toarray())


def test_matlab_5():
    matrix = create_sparse_matrix(dtype="float64").tocsc()
    matrix.sum_duplicates()
    scipy.io.savemat("x.mat", {"m": matrix})
    assert_bitwise_equal(convert_and_load("x.mat", dense=True)[0], {"m": matrix.toarray()})


@pytest.mark.parametrize(
    ("changes", "fragments"),
    [
        ({"indices": [0, 3, 1]}, ["expected indices from 0 to 2", "found 3 at index 1"]),
        ({"indices": [0, 1, -1]}, ["found -1 at index 2"]),
        ({"indices": np.array([0, 2**64 - 1, 1], np.uint64)}, ["found 18446744073709551615"]),
        ({"indptr": [0, 4, 3]}, ["indptr", "decrease"]),
        ({"indptr": [1, 2, 3]}, ["must start at 0"]),
        ({"indptr": [0, 2, 4]}, ["indptr ends at 4", "data has 3"]),
        ({"indptr": [0, 3]}, ["expected 3 elements in indptr"]),
        ({"shape": [2, 0]}, ["shape (2, 0) has values"]),
        ({"shape": [2, -3]}, ["corrupt"]),
        ({"shape": [2, 2**62]}, ["2**62"]),
    ],
)
def test_corrupt_matrix_is_rejected(changes, fragments):
    arrays = {"data": [1.0, 2, 3], "indices": [0, 2, 1], "indptr": [0, 2, 3], "shape": [2, 3]}
    np.savez("x.npz", format=b"csr", **arrays | changes)
    assert_raises_without_side_effects(arrayctl.convert, "x.npz", dense=True, match=fragments)


def test_unused_capacity_is_ignored():
    np.savez("x.npz", data=[1.0, 2, 9], indices=[2, 0, 7], indptr=[0, 1, 2], shape=[2, 3], format="csr")
    assert convert_and_load("x.npz", dense=True)[0].tolist() == [[0, 0, 1], [2, 0, 0]]


@pytest.mark.parametrize("matrix_format", ["coo", "bsr", "dia"])
def test_other_scipy_formats_name_tocsr(matrix_format):
    scipy.sparse.save_npz("x.npz", matrix := create_sparse_matrix((6, 4)).asformat(matrix_format))
    assert_raises_without_side_effects(
        arrayctl.convert, "x.npz", dense=True, match=[matrix_format, ".tocsr()"]
    )
    scipy.sparse.save_npz("x.npz", matrix.tocsr())
    assert_bitwise_equal(convert_and_load("x.npz", dense=True)[0], matrix.tocsr().toarray())


@pytest.mark.parametrize("shape", [(5, 3), (3, 5), (4, 4)])
@pytest.mark.parametrize("matrix_format", ["csr", "csc"])
def test_matrix_without_format_key(shape, matrix_format):
    matrix = create_sparse_matrix(shape).asformat(matrix_format)
    np.savez("x.npz", data=matrix.data, indices=matrix.indices, indptr=matrix.indptr, shape=shape)
    if shape == (4, 4):
        assert_raises_without_side_effects(
            arrayctl.convert, "x.npz", dense=True, match=["square", "save_npz"]
        )
        scipy.sparse.save_npz("x.npz", matrix)
    assert_bitwise_equal(convert_and_load("x.npz", dense=True)[0], matrix.toarray())


def test_dense_input_gets_a_note():
    np.save("x.npy", np.arange(3))
    assert "no sparse matrix" in convert_and_load("x.npy", dense=True)[1]

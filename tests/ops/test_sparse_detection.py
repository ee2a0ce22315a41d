"""Row operations and casts on sparse matrices, whose outputs scipy reads."""

import h5py
import numpy as np
import pytest
import scipy.sparse

import arrayctl
from tests.sparse_matrices import assert_same_matrix, create_sparse_matrix
from tests.support import (
    assert_bitwise_equal,
    assert_raises_without_side_effects,
    convert_and_load,
    get_output_paths,
    load_with_library,
)


def assert_shards_equal(report, expected):
    paths = get_output_paths(report)
    for path, rows in zip(paths, np.array_split(np.arange(expected.shape[0]), len(paths)), strict=True):
        assert_same_matrix(scipy.sparse.load_npz(path), expected[rows])


@pytest.mark.parametrize("is_compressed", [False, True])
@pytest.mark.parametrize("intermediate_format", ["npz", "pt", "h5"])
def test_shuffle_and_reshard(tiny_blocks, is_compressed, intermediate_format):
    scipy.sparse.save_npz("x.npz", matrix := create_sparse_matrix((200, 17)), is_compressed)
    arrayctl.shard("x.npz", 3, shuffle=1, format=intermediate_format, output="a")
    report = arrayctl.shard("a", 7, format="npz", output="b")
    assert_shards_equal(report, matrix[np.random.RandomState(1).permutation(200)])
    shard, source = load_with_library(get_output_paths(report)[0]), load_with_library("x.npz")
    assert {key: shard[key].dtype for key in shard if key != "format"} == {
        key: source[key].dtype for key in source if key != "format"
    }


@pytest.mark.parametrize("to", ["float32", "int16", "*=int16"])
@pytest.mark.parametrize("matrix_format", ["csr", "csc", "coo"])
def test_cast_changes_only_the_values(to, matrix_format):
    scipy.sparse.save_npz("x.npz", create_sparse_matrix(dtype="int64").asformat(matrix_format))
    arrayctl.cast("x.npz", to, output="y.npz")
    expected = load_with_library("x.npz")
    expected["data"] = expected["data"].astype(to.removeprefix("*="))
    assert_bitwise_equal(load_with_library("y.npz"), expected)


def test_named_index_arrays_are_cast_in_shards():
    scipy.sparse.save_npz("x.npz", matrix := create_sparse_matrix())
    report = arrayctl.shard("x.npz", 2, to=["indices=int64", "indptr=int64"], format="npz")
    assert_shards_equal(report, matrix)
    shard = load_with_library(get_output_paths(report)[1])
    assert shard["indices"].dtype == shard["indptr"].dtype == np.int64


@pytest.mark.parametrize("feature_key", ["matrix/features/id", "matrix/genes"])
def test_10x_rows_are_cells(feature_key):
    # As many genes as cells, so that only the format tells the axes apart.
    cells, barcodes = create_sparse_matrix((12, 12), "int32"), np.arange(12).astype("S4")
    with h5py.File("x.h5", "w") as file:
        file.update({f"matrix/{name}": getattr(cells, name) for name in ("data", "indices", "indptr")})
        file.update({"matrix/shape": np.int32([12, 12]), "matrix/barcodes": barcodes, feature_key: barcodes})
    for index, path in enumerate(get_output_paths(arrayctl.shard("x.h5", 3, format="npz"))):
        shard, rows = load_with_library(path), slice(4 * index, 4 * index + 4)
        arrays = tuple(shard[f"matrix/{name}"] for name in ("data", "indices", "indptr"))
        assert_same_matrix(scipy.sparse.csc_array(arrays, shard["matrix/shape"]), cells[rows].T)
        assert_bitwise_equal([shard["matrix/barcodes"], shard[feature_key]], [barcodes[rows], barcodes])
    assert_bitwise_equal(convert_and_load("x.h5", dense=True)[0]["matrix/data"], cells.toarray())


@pytest.mark.parametrize(
    ("options", "rows"),
    [
        ({"rows": "5:40:3"}, np.arange(5, 40, 3)),
        ({"rows": "::-1"}, np.arange(50)[::-1]),
        ({"index": "index.npy"}, np.array([4, 49, 4, 0])),
    ],
)
def test_rows_are_selected(tiny_blocks, options, rows):
    scipy.sparse.save_npz("x.npz", matrix := create_sparse_matrix())
    np.save("index.npy", rows)
    arrayctl.convert("x.npz", output="y.npz", **options)
    assert_same_matrix(scipy.sparse.load_npz("y.npz"), matrix[rows])
    assert_bitwise_equal(convert_and_load("x.npz", dense=True, **options)[0], matrix[rows].toarray())


def test_offsets_are_widened_when_they_overflow():
    matrix = scipy.sparse.csr_array(np.ones((10, 10)))
    indexes = {name: getattr(matrix, name).astype(np.int8) for name in ("indices", "indptr")}
    np.savez("x.npz", data=matrix.data, shape=np.int8([10, 10]), format="csr", **indexes)
    np.save("index.npy", rows := np.arange(200) % 10)
    arrayctl.convert("x.npz", index="index.npy", output="y.npz")
    assert_same_matrix(scipy.sparse.load_npz("y.npz"), matrix[rows])


def test_matrices_are_concatenated():
    matrices = [create_sparse_matrix((20, 5)), create_sparse_matrix((3, 5), seed=1)]
    matrices[1].indices, matrices[1].indptr = np.int64(matrices[1].indices), np.int64(matrices[1].indptr)
    for path, matrix in zip(paths := ["a.npz", "b.npz"], matrices, strict=True):
        scipy.sparse.save_npz(path, matrix)
    expected = scipy.sparse.vstack(matrices, "csr")
    arrayctl.convert(paths, concat=True, output="all.npz")
    assert_same_matrix(scipy.sparse.load_npz("all.npz"), expected)

    scipy.sparse.save_npz("b.npz", matrices[1].astype(np.float64))
    arrayctl.cast(paths, "float32", concat=True, output="cast.npz")
    assert_same_matrix(scipy.sparse.load_npz("cast.npz"), expected)

    scipy.sparse.save_npz("b.npz", create_sparse_matrix((3, 6)))
    options = {"concat": True, "output": "y.npz"}
    assert_raises_without_side_effects(arrayctl.convert, paths, match=["a.npz", "b.npz", "(6,)"], **options)

    for path, matrix in zip(paths, matrices, strict=True):
        scipy.sparse.save_npz(path, matrix.tocsc())
    assert_raises_without_side_effects(arrayctl.convert, paths, match=["CSC", "--dense"], **options)
    assert_bitwise_equal(convert_and_load(paths, concat=True, dense=True)[0], expected.toarray())

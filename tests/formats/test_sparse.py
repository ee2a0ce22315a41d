"""The sparse matrices of anndata, torch and MATLAB 7.3. Each library reads the outputs."""

import pickle
from pathlib import Path

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import torch

import arrayctl
from tests.sparse_matrices import assert_same_matrix, create_sparse_matrix
from tests.support import (
    assert_bitwise_equal,
    assert_raises_without_side_effects,
    convert_and_load,
    get_output_paths,
)

pytestmark = pytest.mark.filterwarnings("ignore:Sparse CS. tensor support", "ignore:Validating sparse tensor")


def write_h5ad(path, shape=(12, 12), seed=0, has_graph=False, **options):
    """By default as many variables as observations, so that no array's length reveals its axis."""
    row_count, column_count = shape
    categories = pd.Categorical.from_codes(np.arange(row_count) % 3 - 1, ["a", "b"])
    data = anndata.AnnData(
        create_sparse_matrix(shape, seed=seed),
        obs=pd.DataFrame(
            {"kind": categories, "batch": categories}, [f"c{seed}-{i}" for i in range(row_count)]
        ),
        var=pd.DataFrame({"mean": np.arange(column_count) / 2}, [f"g{i}" for i in range(column_count)]),
        uns={"colors": np.arange(row_count), "name": "test"},
        obsm={"pca": np.arange(2.0 * row_count).reshape(-1, 2)},
        varm={"loadings": create_sparse_matrix((column_count, 2))},
        layers={name: create_sparse_matrix(shape, "int32", seed + ord(name)) for name in "ab"},
        obsp={"graph": create_sparse_matrix((row_count, row_count))} if has_graph else None,
    )
    data.raw = data
    data.write_h5ad(path, **options)
    return anndata.read_h5ad(path)


def assert_same_rows(path, source, rows):
    actual = anndata.read_h5ad(path)
    for matrix, expected in (
        (actual.X, source.X),
        (actual.raw.X, source.raw.X),
        (actual.layers["b"], source.layers["b"]),
    ):
        assert_same_matrix(matrix, expected[rows])
    pd.testing.assert_frame_equal(actual.obs, source.obs.iloc[rows])
    pd.testing.assert_frame_equal(actual.var, source.var)
    assert_same_matrix(actual.varm["loadings"], source.varm["loadings"])
    assert_bitwise_equal([actual.obsm["pca"], dict(actual.uns)], [source.obsm["pca"][rows], dict(source.uns)])


@pytest.mark.parametrize(("shape", "compression"), [((12, 12), None), ((30, 7), "gzip")])
def test_h5ad_is_shuffled_and_resharded(shape, compression):
    source = write_h5ad("x.h5ad", shape, compression=compression)
    order = np.random.RandomState(2).permutation(shape[0])
    reports = [
        arrayctl.shard("x.h5ad", 3, shuffle=2, format="h5", output="a"),
        arrayctl.shard("a", 2, format="h5", output="b"),
    ]
    for paths in map(get_output_paths, reports):
        for path, rows in zip(paths, np.split(order, len(paths)), strict=True):
            assert_same_rows(path, source, rows)


def test_h5ad_matrix_becomes_scipy_npz():
    source = write_h5ad("x.h5ad", (9, 4))
    arrayctl.cast("x.h5ad:layers/a", "int16", output="x.npz")
    assert_same_matrix(scipy.sparse.load_npz("x.npz"), source.layers["a"].astype(np.int16))
    assert_bitwise_equal(convert_and_load("x.h5ad:X", dense=True)[0], source.X.toarray())


@pytest.mark.parametrize("matrix_format", ["csr", "csc"])
def test_h5ad_is_expanded(matrix_format):
    source = write_h5ad("x.h5ad", has_graph=True)
    source.X = source.X.asformat(matrix_format)
    source.write_h5ad("x.h5ad")
    arrayctl.convert("x.h5ad", dense=True, output="y.h5ad")
    actual = anndata.read_h5ad("y.h5ad")
    assert_bitwise_equal(
        [actual.X, actual.varm["loadings"], actual.obsp["graph"]],
        [matrix.toarray() for matrix in (source.X, source.varm["loadings"], source.obsp["graph"])],
    )


@pytest.mark.parametrize("dense", [False, True])
def test_h5ad_graph_is_never_cut(dense):
    source = write_h5ad("x.h5ad", has_graph=True)
    assert_raises_without_side_effects(arrayctl.shard, "x.h5ad", 2, dense=dense, match="--exclude 'obsp'")
    paths = get_output_paths(arrayctl.shard("x.h5ad", 2, exclude="obsp", format="h5"))
    assert_same_rows(paths[1], source, np.arange(6, 12))


def test_matlab_7_3():
    matrix = create_sparse_matrix((5, 3), "float64").tocsc()
    with h5py.File("x.mat", "w") as file:
        file.update(
            {"m/data": matrix.data, "m/ir": np.uint64(matrix.indices), "m/jc": np.uint64(matrix.indptr)}
        )
        file["zeros/jc"] = np.zeros(3, np.uint64)
        for name in file:
            file[name].attrs.update(MATLAB_class=np.bytes_("double"), MATLAB_sparse=np.uint64(5))
    assert convert_and_load("x.mat")[0]["m/shape"].tolist() == [5, 3]
    assert_bitwise_equal(
        convert_and_load("x.mat", dense=True)[0], {"m": matrix.toarray(), "zeros": np.zeros((5, 2))}
    )


def create_tensor(dtype=torch.float32):
    return torch.from_numpy(create_sparse_matrix((10, 6)).toarray()).to(dtype)


@pytest.mark.parametrize("layout", [torch.sparse_csr, torch.sparse_csc])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_torch_tensor_is_cast_or_expanded(layout, dtype):
    dense = create_tensor(dtype)
    torch.save([{"m": dense.to_sparse(layout=layout)}, 3], "x.pt")
    arrayctl.cast("x.pt", "float64", output="y.pt")
    actual = torch.load("y.pt")[0]["m"]
    assert actual.layout == layout
    assert_bitwise_equal(actual.to_dense(), dense.double())
    assert_bitwise_equal(convert_and_load("x.pt", dense=True)[0], [{"m": dense}, 3])


@pytest.mark.parametrize("is_nested", [False, True])
def test_torch_tensor_is_sharded(is_nested):
    sparse = create_tensor().to_sparse_csr()
    torch.save({"x": sparse, "y": torch.arange(10)} if is_nested else sparse, "x.pt")
    arrayctl.shard("x.pt", 3, shuffle=1, format="safetensors", output="a")
    shards = [torch.load(path) for path in get_output_paths(arrayctl.shard("a", 2, format="pt", output="b"))]
    actual = torch.cat([(shard["x"] if is_nested else shard).to_dense() for shard in shards])
    assert_bitwise_equal(actual, create_tensor()[np.random.RandomState(1).permutation(10)])


def test_dict_with_the_same_keys_stays_a_dict():
    sparse = create_tensor().to_sparse_csr()
    arrays = {name: getattr(sparse, name)() for name in ("crow_indices", "col_indices", "values")}
    torch.save(expected := arrays | {"shape": torch.tensor([10, 6])}, "x.pt")
    assert_bitwise_equal(convert_and_load("x.pt")[0], expected)
    torch.save({"m": expected, "step": 1}, "x.pt")
    assert_bitwise_equal(convert_and_load("x.pt", dense=True)[0], {"m": create_tensor(), "step": 1})


@pytest.mark.parametrize("matrix_type", [scipy.sparse.csr_matrix, scipy.sparse.csc_array])
@pytest.mark.parametrize("protocol", [0, 2, 5])
def test_pickled_scipy_matrix(matrix_type, protocol):
    matrix = matrix_type(create_sparse_matrix((6, 6)))
    Path("x.pkl").write_bytes(pickle.dumps({"m": matrix}, protocol))
    assert_bitwise_equal(convert_and_load("x.pkl", dense=True)[0], {"m": matrix.toarray()})
    arrayctl.convert("x.pkl:m", output="x.npz")
    assert_same_matrix(scipy.sparse.load_npz("x.npz"), matrix)


def test_torch_coo_tensor_names_to_sparse_csr():
    torch.save(sparse := create_tensor().to_sparse(), "x.pt")
    assert_raises_without_side_effects(arrayctl.convert, "x.pt", output="y.pt", match=".to_sparse_csr()")
    torch.save(sparse.to_sparse_csr(), "x.pt")
    assert_bitwise_equal(convert_and_load("x.pt", dense=True)[0], create_tensor())

"""Sparse matrices for the tests of each format."""

import numpy as np
import scipy.sparse


def create_sparse_matrix(shape=(50, 17), dtype="float32", seed=0):
    """Return a CSR array with empty rows, unsorted indices and duplicates."""
    rng = np.random.default_rng(seed)
    lengths = rng.integers(0, 9, shape[0]) * rng.integers(0, 2, shape[0]) * bool(shape[1])
    offsets = np.concatenate([[0], lengths.cumsum()]).astype(np.int32)
    indices = rng.integers(0, max(1, shape[1]), offsets[-1], np.int32)
    return scipy.sparse.csr_array(((rng.random(offsets[-1]) * 120).astype(dtype), indices, offsets), shape)


def assert_same_matrix(actual, expected):
    assert (actual.format, actual.shape, actual.dtype) == (expected.format, expected.shape, expected.dtype)
    np.testing.assert_array_equal(actual.toarray(), expected.toarray())

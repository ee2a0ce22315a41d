"""A CSR matrix with 5% of its elements stored: expanded, and shuffled into shards."""

import numpy as np

from tests.bench.generators import create_lengths, create_normal, rng
from tests.bench.harness import scale_count
from tests.bench.job import Job

_LOAD = "import scipy.sparse as sp; matrix = sp.load_npz('../{}')\n"


def write_matrix(path, row_count):
    import scipy.sparse

    offsets = np.concatenate([[0], create_lengths(row_count * 200, 200).cumsum()]).astype(np.int32)
    arrays = (create_normal(offsets[-1]), rng.integers(0, 4096, offsets[-1], np.int32), offsets)
    scipy.sparse.save_npz(path, scipy.sparse.csr_array(arrays, (len(offsets) - 1, 4096)), compressed=False)


def assert_matrices_equal(actual_directory, expected_directory):
    for path in expected_directory.iterdir():
        with np.load(actual_directory / path.name) as actual, np.load(path) as expected:
            assert set(actual) == set(expected)
            assert all(np.array_equal(actual[key], expected[key]) for key in expected)


INPUTS = {
    # One GiB when it is dense, and one GiB as it is stored.
    "csr-small.npz": lambda path: write_matrix(path, scale_count(1 << 16)),
    "csr.npz": lambda path: write_matrix(path, scale_count(5 << 17)),
}

JOBS = [
    Job(
        "sparse-dense",
        "convert ../csr-small.npz --dense -o out.pt",
        _LOAD.format("csr-small.npz") + "torch.save(T(matrix.toarray()), 'out.pt')",
        copies_output=True,
    ),
    Job(
        "sparse-shuffle",
        "shard ../csr.npz -n 8 --shuffle 0 --format npz -o ../out",
        _LOAD.format("csr.npz") + "order = np.random.RandomState(0).permutation(matrix.shape[0])\n"
        "for i, rows in enumerate(np.array_split(order, 8)):\n"
        "    sp.save_npz(f'shard-{i:05}-of-00008.npz', matrix[rows], compressed=False)",
        check=assert_matrices_equal,
    ),
]

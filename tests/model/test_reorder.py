"""`Table.take_rows` against numpy indexing."""

import pickle
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from arrayctl.engine.context import RunContext, TaskContext
from arrayctl.engine.staging import plan_staging
from arrayctl.model.arrays import InMemoryArray
from arrayctl.model.dataset import Dataset
from arrayctl.model.dtypes import from_numpy
from arrayctl.ops.column_detection import detect_columns
from tests.support import assert_bitwise_equal, create_random_array

INDEX_GENERATORS = {
    "permutation": lambda rng, count: rng.permutation(count),
    "subset": lambda rng, count: rng.permutation(count)[: rng.integers(count + 1)],
    "repeats": lambda rng, count: rng.integers(count, size=3 * count),
    "skewed": lambda rng, count: rng.geometric(0.2, size=2 * count) % count,
    "ascending": lambda rng, count: np.flatnonzero(rng.random(count) < rng.random() ** 2),
    "ascending repeats": lambda rng, count: np.sort(rng.integers(count, size=count)),
    "clusters": lambda rng, count: np.flatnonzero(np.arange(count) // 7 % 9 == 0),
    "descending": lambda rng, count: np.arange(count)[:: -rng.integers(1, 9)].copy(),
}


def create_table(arrays, context):
    items = {key: InMemoryArray(from_numpy(array.dtype), array) for key, array in arrays.items()}
    return detect_columns(Dataset("input", items), context)


def read_in_pieces(array, rng):
    """Read `array` with boundaries at arbitrary elements."""
    out = np.empty(array.size, array.dtype.storage)
    boundaries = np.unique([0, array.size, *rng.integers(array.size + 1, size=4)]).tolist()
    for start, stop in pairwise(boundaries):
        array.read_into(start, out[start:stop])
    return out.reshape(array.shape)


@pytest.mark.parametrize("kind", INDEX_GENERATORS)
@settings(max_examples=15)
@given(
    row_count=st.sampled_from([1, 2, 30, 150, 700]),
    row_shape=st.sampled_from([(), (0,), (3,), (2, 5), (300,)]),
    length_choices=st.sampled_from([[0], [0] * 9 + [1], [0, 1, 2, 9], [1] * 50 + [900], [40, 70]]),
    seed=st.integers(0, 99),
)
def test_take_rows(tiny_blocks, kind, row_count, row_shape, length_choices, seed):
    rng = np.random.default_rng(seed)
    lengths, indexes = rng.choice(length_choices, row_count), INDEX_GENERATORS[kind](rng, row_count)
    dense = create_random_array("int16", (row_count, *row_shape), seed)
    values = create_random_array("uint8", (lengths.sum(), *row_shape[:1][: len(row_shape) - 1]), seed)
    rows = np.split(values, lengths.cumsum()[:-1])
    with TaskContext(RunContext(2), ".") as context:
        table = create_table({"x": dense, "r/values": values, "r/lengths": lengths}, context)
        table = table.take_rows(indexes, context)
        for start, stop in [(0, len(indexes)), sorted(rng.integers(len(indexes) + 1, size=2).tolist())]:
            arrays, selected = table.slice_rows(start, stop).flatten().arrays, indexes[start:stop]
            context.stage_arrays(list(arrays.values()))
            expected = {
                "x": dense[selected],
                "r/values": np.concatenate([values[:0], *(rows[index] for index in selected)]),
                "r/lengths": lengths[selected],
            }
            assert_bitwise_equal({key: array.read_all() for key, array in arrays.items()}, expected)
            assert_bitwise_equal({key: read_in_pieces(a, rng) for key, a in arrays.items()}, expected)


@pytest.mark.parametrize("step", [3, -3])
def test_monotonic_selection_needs_no_scratch(tiny_blocks, step):
    with TaskContext(RunContext(1), ".") as context:
        table = create_table({"x": np.zeros((3000, 3), np.int8)}, context)
        array = table.take_rows(np.arange(3000)[::step], context).flatten().arrays["x"]
        assert not plan_staging([array])
        assert context.scratch.common_file.size == 0


def test_columns_share_a_sort_plan(tiny_blocks):
    def measure_plan_bytes(column_count):
        with TaskContext(RunContext(1), ".") as context:
            table = create_table(
                {f"x{i}": np.zeros((3000, 3), np.int8) for i in range(column_count)}, context
            )
            table.take_rows(np.random.default_rng(0).permutation(3000), context)
            return context.scratch.common_file.size

    assert measure_plan_bytes(20) == measure_plan_bytes(1) > 0


@pytest.mark.parametrize("is_shuffled", [False, True])
def test_slice_does_not_pickle_all_indexes(tiny_blocks, is_shuffled):
    indexes = np.random.default_rng(0).permutation(5000) if is_shuffled else np.arange(5000)
    with TaskContext(RunContext(1), ".", is_scratch_shared=True) as context:
        table = create_table({"x": np.zeros(5000, np.int8)}, context).take_rows(indexes, context)
        array = table.slice_rows(100, 200).flatten().arrays["x"]
        context.stage_arrays([array])
        assert len(pickle.dumps(array)) < indexes.nbytes // 4

"""The assignment of rows to bins, against best-fit decreasing with one step for each row."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from arrayctl.ops.bin_pack import assign_bins


def compute_reference_loads(lengths, capacity):
    loads = []
    for length in sorted(lengths, reverse=True):
        if fitting_loads := [load for load in loads if load + length <= capacity]:
            loads[loads.index(max(fitting_loads))] += length
        else:
            loads.append(length)
    return sorted(loads)


@given(
    capacity=st.sampled_from([1, 7, 255, 256, 70_000]),
    row_count=st.integers(1, 300),
    skew=st.sampled_from([0.5, 1, 4]),
    seed=st.integers(0, 99),
)
def test_bins_equal_best_fit_decreasing(capacity, row_count, skew, seed):
    lengths = (np.random.default_rng(seed).random(row_count) ** skew * (capacity + 1)).astype(np.int64)
    rows, offsets = assign_bins(lengths.astype(np.min_scalar_type(capacity)), capacity)
    assert sorted(rows) == list(range(row_count))
    assert offsets[0] == 0 and offsets[-1] == row_count and np.diff(offsets).min() > 0
    loads = np.add.reduceat(lengths[rows], offsets[:-1])
    assert sorted(loads) == compute_reference_loads(lengths.tolist(), capacity)

from collections import Counter

import numpy as np
import pytest
from scipy.stats import chisquare

from arrayctl.loading.permutation import KeyedPermutation

MIN_P_VALUE = 1e-4


@pytest.mark.parametrize("size", [0, 1, 2, 1000, 65_536, 65_537, 131_071, 131_072, 1_000_003])
def test_is_a_permutation_that_depends_on_seed_and_epoch(size):
    orders = [KeyedPermutation(size, *key).apply(np.arange(size)) for key in [(0, 0), (0, 1), (1, 0), (0, 0)]]
    assert all(np.array_equal(np.sort(order), np.arange(size)) for order in orders)
    assert np.array_equal(orders[0], orders[3])
    assert size < 1000 or len({order.tobytes() for order in orders}) == 3


def test_order_is_fixed():
    """A saved position is valid only while the order stays the same."""
    assert KeyedPermutation(10**9, 7, 3).apply(np.arange(3)).tolist() == [184409121, 55042043, 794641921]


@pytest.mark.parametrize(("size", "order_count"), [(2, 2), (3, 6), (4, 24), (5, 120)])
def test_all_orders_of_few_rows_are_equally_likely(size, order_count):
    counts = Counter(tuple(KeyedPermutation(size, 0, epoch).apply(np.arange(size))) for epoch in range(2400))
    assert len(counts) == order_count and chisquare(list(counts.values())).pvalue > MIN_P_VALUE


@pytest.mark.parametrize("size", [65_537, 100_000])
def test_pairs_of_positions_are_uniform_over_epochs(size):
    positions = np.array([0, 1, 256, size - 1])
    images = np.array([KeyedPermutation(size, 0, epoch).apply(positions) for epoch in range(1500)])
    for digits in (images * 8 // size, images % 8):
        for other in (1, 2, 3):
            assert (
                chisquare(np.bincount(digits[:, 0] * 8 + digits[:, other], minlength=64)).pvalue > MIN_P_VALUE
            )


@pytest.mark.parametrize("size", [1000, 65_537, 10**6, 10**9])
def test_neighbours_are_independent_within_an_epoch(size):
    images = KeyedPermutation(size, 1, 2).apply(np.arange(min(size, 200_000)))
    for digits in (images * 10 // size, images % 10):
        for distance in (1, 256):
            counts = np.bincount(digits[:-distance] * 10 + digits[distance:], minlength=100)
            assert chisquare(counts).pvalue > MIN_P_VALUE

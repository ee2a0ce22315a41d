"""A keyed permutation that is evaluated at any positions, without an array of its size."""

import numpy as np

from arrayctl.model.buffers import Block

# A Feistel network is measurably biased on small domains, where a complete table is cheap.
_MAX_TABLE_SIZE = 1 << 16
_DOUBLE_ROUND_COUNT = 4


class KeyedPermutation:
    """A pseudorandom permutation of `range(size)` that depends only on `seed` and `epoch`.

    A position is split into a high and a low digit. Each round of a Feistel network adds a random function of
    one digit to the other. The functions are tables of about `sqrt(size)` entries from `RandomState`, whose
    stream numpy guarantees never to change.
    """

    def __init__(self, size: int, seed: int, epoch: int) -> None:
        generator = np.random.RandomState([seed, epoch])
        self._size = size
        self._table = generator.permutation(size) if size <= _MAX_TABLE_SIZE else None
        self._low_bits = size.bit_length() // 2
        low_count = 1 << self._low_bits
        self._high_count = high_count = -(-size // low_count)
        self._rounds = [
            (
                generator.randint(low_count, size=high_count, dtype=np.int64),
                generator.randint(high_count, size=low_count, dtype=np.int64),
            )
            for _ in range(_DOUBLE_ROUND_COUNT if self._table is None else 0)
        ]

    def apply(self, positions: Block) -> Block:
        """Return the image of each of the int64 `positions`."""
        if self._table is not None:
            return self._table.take(positions)
        high, low = positions >> self._low_bits, positions & ((1 << self._low_bits) - 1)
        unsigned_high = high.view(np.uint64)
        for low_offsets, high_offsets in self._rounds:
            low ^= low_offsets.take(high)
            high += high_offsets.take(low)
            # The sum modulo the count: a difference below zero wraps around, and is not the minimum.
            np.minimum(unsigned_high, unsigned_high - self._high_count, out=unsigned_high)
        result: Block = high << self._low_bits | low
        # The network's domain is slightly larger than `size`. Following the cycle leads back into the range.
        if len(outside := np.flatnonzero(result >= self._size)):
            result[outside] = self.apply(result[outside])
        return result

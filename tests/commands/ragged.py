"""Ragged arrays for the tests of `split` and `shard`."""

import numpy as np
from hypothesis import strategies as st

# Mostly empty and short segments, with an occasional long one.
SEGMENT_LENGTHS = st.lists(st.sampled_from([0, 0, 1, 2, 3, 5, 11, 40, 700]), max_size=60)


def create_ragged_dict(segments, template, dtype=np.int64):
    """Return values, lengths (of `dtype`) and offsets. `template` sets the values' dtype and row shape."""
    lengths = np.array([len(segment) for segment in segments], dtype)
    offsets = np.concatenate(([0], lengths.cumsum(dtype=np.int64)))
    return {"values": np.concatenate([template[:0], *segments]), "lengths": lengths, "offsets": offsets}

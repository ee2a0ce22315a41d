"""Numbers that denote different things in different files are never combined."""

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import arrayctl
from tests.support import assert_raises_without_side_effects


def write_enum(path, variant):
    dtype = h5py.enum_dtype({"cat": variant, "dog": 1 - variant}, "u1")
    with h5py.File(path, "w") as file:
        file.create_dataset("t", data=[0, 1], dtype=dtype)


UNITS = ("ms", "us")
WRITERS = {
    "npz": lambda path, variant: np.savez(path, t=np.array([0, 1], f"M8[{UNITS[variant]}]")),
    "parquet": lambda path, variant: pq.write_table(
        pa.table({"t": pa.array([0, 1], pa.timestamp(UNITS[variant]))}), path
    ),
    "h5": write_enum,
}


@pytest.mark.parametrize("mode", ["concat", "stack"])
@pytest.mark.parametrize("suffix", WRITERS)
def test_different_encodings_are_rejected(suffix, mode):
    first, same, different = paths = [f"{name}.{suffix}" for name in "abc"]
    for path, variant in zip(paths, (0, 0, 1), strict=True):
        WRITERS[suffix](path, variant)
    assert_raises_without_side_effects(
        arrayctl.convert,
        [first, different],
        output="out.npz",
        match=[f"{different}:t", "--raw"],
        **{mode: True},
    )
    for second, is_raw in ((same, False), (different, True)):
        arrayctl.convert([first, second], output="out.npz", raw=is_raw, key="t", force=True, **{mode: True})
        with np.load("out.npz") as output:
            assert output["t"].ravel().tolist() == [0, 1, 0, 1]

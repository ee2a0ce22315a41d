"""The commands that write no file: `info --stats` and `diff`."""

import arrayctl
from tests.bench.job import Job

STATS_SCRIPT = """
x = mapped('../values.npy')
print(x.min(), x.max(), x.mean(dtype=np.float64), np.isnan(x).sum(), np.isinf(x).sum(), np.histogram(x, 16))
"""
DIFF_SCRIPT = """
a, b = mapped('../values.npy'), mapped('../values.npy')
assert np.array_equal(a, b, equal_nan=True)
"""

JOBS = [
    Job(
        "stats",
        "info ../values.npy --stats",
        STATS_SCRIPT,
        function=lambda: arrayctl.info("../values.npy", stats=True),
    ),
    Job(
        "diff",
        "diff ../values.npy ../values.npy",
        DIFF_SCRIPT,
        function=lambda: arrayctl.diff("../values.npy", "../values.npy"),
    ),
]

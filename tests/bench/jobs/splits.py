"""`split`, of lengths alone and into parts."""

import numpy as np

import arrayctl
from tests.bench.generators import INPUT_BYTES, create_lengths, rng
from tests.bench.harness import scale_count
from tests.bench.job import Job

INPUTS = {
    "lengths.npy": lambda path: np.save(path, rng.integers(0, 1000, scale_count(50_000_000))),
    # Both sum to the size of values.npy.
    "lengths-500.npy": lambda path: np.save(path, create_lengths(INPUT_BYTES // 4, 500)),
    "lengths-5.npy": lambda path: np.save(path, create_lengths(INPUT_BYTES // 4, 5)),
}

SPLIT_SCRIPT = """
lengths = mapped('../{}')
out = np.empty((len(lengths), 3), np.int64)
for j in range(3):
    out[:, j] = (lengths + (2 - j)) // 3
"""
PARTS_SCRIPT = (
    SPLIT_SCRIPT
    + """
values = mapped('../values.npy')
part_index = np.repeat(np.tile(np.arange(3, dtype=np.uint8), len(lengths)), out.ravel())
for j in range(3):
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(out[:, j], out=offsets[1:])
    part = dict(values=T(values[part_index == j]), lengths=T(out[:, j].copy()), offsets=T(offsets))
    torch.save(part, f'part-{{j:05}}-of-00003.pt')
"""
)

JOBS = [
    Job(
        "split",
        "split ../lengths.npy -n 3 -o out.pt",
        SPLIT_SCRIPT.format("lengths.npy") + "torch.save(T(out.ravel()), 'out.pt')",
        function=lambda: arrayctl.split("../lengths.npy", 3, output="out.pt"),
    ),
    *(
        Job(
            f"parts-{mean_length}",
            f"split ../lengths-{mean_length}.npy -n 3 --values ../values.npy --parts -o ../out",
            PARTS_SCRIPT.format(f"lengths-{mean_length}.npy"),
        )
        for mean_length in (500, 5)
    ),
]

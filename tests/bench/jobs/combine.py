"""--concat, --stack and a stratified split."""

import numpy as np
import torch

from tests.bench.generators import INPUT_BYTES, create_normal, rng
from tests.bench.harness import scale_count
from tests.bench.job import Job

ROW_SIZE = 256
ROW_COUNT = INPUT_BYTES // (4 * ROW_SIZE)


def write_days(path):
    path.mkdir()
    for index in range(40):
        np.save(path / f"{index:02}.npy", create_normal(ROW_COUNT // 40, ROW_SIZE))


def write_episodes(path):
    """Write 5,000 .npz files, whose lengths vary around the mean that gives one GiB."""
    path.mkdir()
    episode_count = max(2, scale_count(5000))
    mean_length = ROW_COUNT // episode_count
    for index, length in enumerate(rng.integers(mean_length // 2, 3 * mean_length // 2 + 1, episode_count)):
        arrays = {"obs": create_normal(length, ROW_SIZE - 8), "action": create_normal(length, 8)}
        np.savez(path / f"{index:04}.npz", **arrays)


def assert_same_strata(actual_directory, expected_directory):
    """Compare the class counts and the rows' checksums, because the programs choose different rows."""
    checksums, class_counts = [], []
    for directory in (actual_directory, expected_directory):
        sets = [torch.load(directory / f"{name}.pt", mmap=True) for name in ("train", "val")]
        sums = [
            arrays["features"].numpy().view(np.uint32).sum(axis=1, dtype=np.int64) * 100
            + arrays["classes"].numpy()
            for arrays in sets
        ]
        checksums.append(np.sort(np.concatenate(sums)))
        class_counts.append(np.bincount(sets[1]["classes"].numpy(), minlength=100))
    assert np.array_equal(*checksums) and np.abs(np.subtract(*class_counts)).max() <= 1


INPUTS = {
    "days": write_days,
    "episodes": write_episodes,
    "features.npy": lambda path: np.save(path, create_normal(ROW_COUNT, ROW_SIZE)),
    "classes.npy": lambda path: np.save(path, rng.integers(0, 100, ROW_COUNT)),
}

CONCAT_SCRIPT = """
torch.save(T(np.concatenate([mapped(f'../days/{name}') for name in sorted(os.listdir('../days'))])), 'out.pt')
"""
STACK_SCRIPT = """
names, columns, result = sorted(os.listdir('../episodes')), dict(obs=[], action=[]), {}
for name in names:
    with np.load(f'../episodes/{name}') as file:
        for key, rows in columns.items():
            rows.append(file[key])
for key, rows in columns.items():
    lengths = np.array([len(row) for row in rows])
    result[f'{key}/values'], result[f'{key}/lengths'] = T(np.concatenate(rows)), T(lengths)
    result[f'{key}/offsets'] = T(np.concatenate(([0], lengths.cumsum())))
torch.save(result | dict(names=[name[:-4] for name in names]), 'out.pt')
"""
STRATIFY_SCRIPT = """
x, y = mapped('../features.npy'), np.load('../classes.npy')
order = np.random.RandomState(0).permutation(len(y))
by_class, counts = y[order].argsort(kind='stable'), np.bincount(y)
is_train = np.empty(len(y), bool)
is_train[by_class] = np.arange(len(y)) < (counts.cumsum() - counts + np.round(counts * 0.9)).repeat(counts)
for name, rows in dict(train=order[is_train], val=order[~is_train]).items():
    torch.save(dict(features=T(x.take(rows, axis=0)), classes=T(y[rows])), f'{name}.pt')
"""

JOBS = [
    Job("concat", "convert ../days --concat -o out.pt", CONCAT_SCRIPT, copies_output=True),
    Job("stack", "convert ../episodes --stack -o out.pt", STACK_SCRIPT, copies_output=True),
    Job(
        "stratify",
        "shard ../features.npy ../classes.npy --ratio train=9,val=1 --stratify classes --shuffle 0 -o ../out",
        STRATIFY_SCRIPT,
        check=assert_same_strata,
    ),
]

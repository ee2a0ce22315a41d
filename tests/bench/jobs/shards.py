"""`shard`, in order and shuffled."""

import numpy as np
import torch

import arrayctl
from tests.bench.generators import INPUT_BYTES, write_normal_npy
from tests.bench.job import Job, Peer, format_script_command
from tests.bench.registry import require_inputs


def write_hugging_face_dataset(path):
    """Write the rows of large.npy as a Hugging Face dataset with one fixed-size list column."""
    (source,) = require_inputs(["large.npy"])

    import datasets
    import pyarrow as pa

    rows = np.load(source, mmap_mode="r")
    column = pa.FixedSizeListArray.from_arrays(rows.reshape(-1), rows.shape[1])
    datasets.disable_progress_bars()
    # Without a fingerprint, the constructor would hash a copy of the table.
    datasets.Dataset(pa.table({"x": column}), fingerprint="large").save_to_disk(path)


def assert_same_shuffled_rows(arrayctl_directory, dataset_directory):
    """Compare the row multisets by checksum, because the two programs use different permutations."""
    import datasets

    dataset = datasets.load_from_disk(dataset_directory)
    blocks = (chunk.flatten().to_numpy().reshape(len(chunk), -1) for chunk in dataset.data["x"].chunks)
    shards = (torch.load(path, mmap=True).numpy() for path in arrayctl_directory.glob("*.pt"))
    actual, expected = (
        np.sort(np.concatenate([rows.view(np.uint32).sum(axis=1) for rows in arrays]))
        for arrays in (shards, blocks)
    )
    assert np.array_equal(actual, expected)


INPUTS = {
    "narrow.npy": lambda path: write_normal_npy(path, INPUT_BYTES // 100, 25),
    "large.hf": write_hugging_face_dataset,
}

SHARD_SCRIPT = """
x = mapped('../{}')
for j, rows in enumerate(np.array_split({}, 16)):
    torch.save(T({}), f'shard-{{j:05}}-of-00016.pt')
"""
SHUFFLE_EXPRESSIONS = ("np.random.RandomState(0).permutation(len(x))", "x.take(rows, axis=0)")
SHUFFLE_RAGGED_SCRIPT = """
x, lengths = np.asarray(mapped('../values.npy')), np.load('../lengths-500.npy')
starts = lengths.cumsum() - lengths
for j, rows in enumerate(np.array_split(np.random.RandomState(0).permutation(len(lengths)), 16)):
    offsets = np.concatenate(([0], lengths[rows].cumsum()))
    values = np.concatenate([x[a : a + n] for a, n in zip(starts[rows].tolist(), lengths[rows].tolist())])
    shard = dict(values=T(values), lengths=T(lengths[rows]), offsets=T(offsets))
    torch.save(shard, f'shard-{j:05}-of-00016.pt')
"""
# keep_in_memory stops the first run from caching its permutation for the later ones.
HUGGING_FACE_SCRIPT = """
import datasets
datasets.disable_progress_bars()
datasets.load_from_disk('../large.hf').shuffle(seed=0, keep_in_memory=True).save_to_disk('.', num_shards=16)
"""

JOBS = [
    Job(
        "shard",
        "shard ../large.npy -n 16 -o ../out",
        SHARD_SCRIPT.format("large.npy", "x", "rows"),
        function=lambda: arrayctl.shard("../large.npy", 16, output="shards"),
    ),
    Job(
        "shuffle",
        "shard ../large.npy -n 16 --shuffle 0 -o ../out",
        SHARD_SCRIPT.format("large.npy", *SHUFFLE_EXPRESSIONS),
        function=lambda: arrayctl.shard("../large.npy", 16, shuffle=0, output="shards"),
        peers=(
            Peer(
                "Hugging Face datasets",
                format_script_command(HUGGING_FACE_SCRIPT),
                requires=("datasets",),
                check=assert_same_shuffled_rows,
            ),
        ),
    ),
    Job(
        "shuffle-narrow",
        "shard ../narrow.npy -n 16 --shuffle 0 -o ../out",
        SHARD_SCRIPT.format("narrow.npy", *SHUFFLE_EXPRESSIONS),
    ),
    Job(
        "shuffle-ragged",
        "shard ../values.npy --lengths ../lengths-500.npy -n 16 --shuffle 0 -o ../out",
        SHUFFLE_RAGGED_SCRIPT,
    ),
]

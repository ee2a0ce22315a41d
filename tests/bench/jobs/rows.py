"""Selecting, padding and packing rows, and shuffles of many columns or many rows."""

from statistics import median

import numpy as np
import torch

from tests.bench import harness
from tests.bench.generators import INPUT_BYTES, create_lengths, rng, write_normal_npy
from tests.bench.harness import ARRAYCTL, RUN_COUNT, measure_command, scale_count
from tests.bench.job import CustomJob, Job, Peer, format_script_command
from tests.bench.registry import require_inputs

COLUMN_COUNT = 20
# At BENCH_SCALE=1, a million documents with a mean of 268 int32 tokens are 1 GiB.
DOCUMENT_COUNT = scale_count(1_000_000)


def write_document_lengths(path):
    np.save(path, rng.lognormal(5.2, 0.9, DOCUMENT_COUNT).astype(np.int64).clip(1, 2048))


def write_tokens(path, lengths_name):
    (lengths_path,) = require_inputs([lengths_name])
    np.save(path, rng.integers(1, 50_000, np.load(lengths_path).sum(), np.int32))


def write_document_dataset(path):
    """Write the documents as a Hugging Face dataset, which is what TRL packs."""
    tokens_path, lengths_path = require_inputs(["document-tokens.npy", "document-lengths.npy"])

    import datasets
    import pyarrow as pa

    offsets = np.concatenate(([0], np.load(lengths_path).cumsum())).astype(np.int32)
    table = pa.table({"input_ids": pa.ListArray.from_arrays(offsets, np.load(tokens_path))})
    datasets.disable_progress_bars()
    datasets.Dataset(table, fingerprint="documents").save_to_disk(path)


def write_columns(path, row_count):
    path.mkdir()
    for letter in "abcdefghijklmnopqrstuvwxyz"[:COLUMN_COUNT]:
        write_normal_npy(path / f"{letter}.npy", scale_count(row_count, 16), 10)


def count_tokens(tokens):
    """Return the histogram of `tokens`, without the pad value."""
    blocks = np.array_split(np.asarray(tokens).reshape(-1), 64)
    return sum(np.bincount(block, minlength=50_000) for block in blocks)[1:]


def assert_same_tokens_in_no_more_bins(arrayctl_directory, script_directory):
    actual, expected = (torch.load(d / "out.pt", mmap=True) for d in (arrayctl_directory, script_directory))
    assert len(actual["padded"]) <= len(expected["padded"])
    assert np.array_equal(count_tokens(actual["padded"]), count_tokens(expected["padded"]))


def assert_no_more_bins_than_trl(arrayctl_directory, dataset_directory):
    import datasets

    padded = torch.load(arrayctl_directory / "out.pt", mmap=True)["padded"]
    dataset = datasets.load_from_disk(dataset_directory)
    assert len(padded) <= len(dataset)
    counts = sum(count_tokens(chunk.flatten()) for chunk in dataset.data["input_ids"].chunks)
    assert np.array_equal(count_tokens(padded), counts)


def print_sparse_table():
    """Time the first rows of a sparse file of 100 GiB, and `info`, which reads only its header."""
    path = harness.BENCH_DIRECTORY / "sparse-rows.npy"
    with open(path, "wb") as file:
        header = {"descr": "<f4", "fortran_order": False, "shape": (100 << 20, 256)}
        np.lib.format.write_array_header_1_0(file, header)
        file.truncate(file.tell() + (100 << 30))
    print("| Command | Seconds | MiB |\n|---|--:|--:|")
    for arguments in ("info {}", "convert {} --rows :1000 -o out.pt -q"):
        command = f"{ARRAYCTL} {arguments.format(f'../{path.name}')}"
        seconds, peak_mib = map(
            median, zip(*(measure_command(command) for _ in range(RUN_COUNT)), strict=True)
        )
        print(f"| {arguments.format('100GiB.npy')} | {seconds:.3f} | {peak_mib:.0f} |")
    path.unlink()


INPUTS = {
    "document-lengths.npy": write_document_lengths,
    "document-tokens.npy": lambda path: write_tokens(path, "document-lengths.npy"),
    "documents.hf": write_document_dataset,
    "short-lengths.npy": lambda path: np.save(path, create_lengths(scale_count(50_000_000), 5)),
    "short-tokens.npy": lambda path: write_tokens(path, "short-lengths.npy"),
    "row-labels.npy": lambda path: np.save(path, rng.integers(10, size=INPUT_BYTES // 512)),
    "row-features.npy": lambda path: write_normal_npy(path, INPUT_BYTES // 512, 128),
    "columns-200k": lambda path: write_columns(path, 200_000),
    "columns-2m": lambda path: write_columns(path, 2_000_000),
}

DOCUMENTS = "../document-tokens.npy --lengths ../document-lengths.npy"
LOAD_DOCUMENTS = "x, lengths = mapped('../document-tokens.npy'), np.load('../document-lengths.npy')"
PAD_SCRIPT = """
x, lengths = mapped('../values.npy'), np.load('../lengths-500.npy')
padded = np.zeros((len(lengths), 1000), x.dtype)
padded[np.arange(1000, dtype=np.int16) < lengths.astype(np.int16)[:, None]] = x
torch.save(dict(padded=T(padded), lengths=T(lengths)), 'out.pt')
"""
WHERE_SCRIPT = """
x, y = mapped('../row-features.npy'), np.load('../row-labels.npy')
rows = np.flatnonzero(y >= 5)
torch.save(dict(x=T(x.take(rows, axis=0)), y=T(y[rows])), 'out.pt')
"""
WHERE_RAGGED_SCRIPT = f"""
{LOAD_DOCUMENTS}
mask = lengths >= 128
values, lengths = x[mask.repeat(lengths)], lengths[mask]
offsets = np.concatenate(([0], lengths.cumsum()))
torch.save(dict(values=T(values), lengths=T(lengths), offsets=T(offsets)), 'out.pt')
"""
CHUNK_SCRIPT = f"""
{LOAD_DOCUMENTS}
padded = x[: len(x) // 2048 * 2048].reshape(-1, 2048)
torch.save(dict(padded=T(padded), lengths=torch.full((len(padded),), 2048)), 'out.pt')
"""
BIN_PACK_SCRIPT = f"""
from bisect import bisect_left, insort
{LOAD_DOCUMENTS}
x, padded = np.asarray(x), np.zeros((len(lengths), 2048), x.dtype)
order, spaces, bins_by_space, bin_count = np.argsort(-lengths), [], [[] for _ in range(2049)], 0
for start, length in zip((lengths.cumsum() - lengths)[order].tolist(), lengths[order].tolist()):
    if (position := bisect_left(spaces, length)) == len(spaces):
        space, row, bin_count = 2048, bin_count, bin_count + 1
    else:
        row = bins_by_space[space := spaces[position]].pop()
        if not bins_by_space[space]:
            del spaces[position]
    padded[row, 2048 - space : 2048 - space + length] = x[start : start + length]
    if not bins_by_space[space - length]:
        insort(spaces, space - length)
    bins_by_space[space - length].append(row)
torch.save(dict(padded=T(padded[:bin_count])), 'out.pt')
"""
# keep_in_memory stops the first run from caching its result for the later ones.
TRL_SCRIPT = """
import datasets
from trl import pack_dataset
datasets.disable_progress_bars()
dataset = datasets.load_from_disk('../documents.hf')
pack_dataset(dataset, 2048, map_kwargs=dict(keep_in_memory=True)).save_to_disk('.')
"""
SHUFFLE_COLUMNS_SCRIPT = """
columns = {{name[:-4]: mapped('../{0}/' + name) for name in os.listdir('../{0}')}}
for j, rows in enumerate(np.array_split(np.random.RandomState(0).permutation(len(columns['a'])), 16)):
    torch.save({{k: T(x.take(rows, axis=0)) for k, x in columns.items()}}, f'shard-{{j:05}}-of-00016.pt')
"""
SHUFFLE_SHORT_ROWS_SCRIPT = """
x, lengths = mapped('../short-tokens.npy'), np.load('../short-lengths.npy')
starts = lengths.cumsum() - lengths
for j, rows in enumerate(np.array_split(np.random.RandomState(0).permutation(len(lengths)), 16)):
    counts = lengths[rows]
    offsets = np.concatenate(([0], counts.cumsum()))
    values = x.take((starts[rows] - offsets[:-1]).repeat(counts) + np.arange(offsets[-1]))
    torch.save(dict(values=T(values), lengths=T(counts), offsets=T(offsets)), f'shard-{j:05}-of-00016.pt')
"""

JOBS = [
    Job(
        "pad",
        "convert ../values.npy --lengths ../lengths-500.npy --pad 1000 -o out.pt",
        PAD_SCRIPT,
        copies_output=True,
    ),
    Job(
        "where",
        "convert x=../row-features.npy y=../row-labels.npy --merge --where 'y>=5' -o out.pt",
        WHERE_SCRIPT,
        copies_output=True,
    ),
    Job(
        "where-ragged",
        f"convert {DOCUMENTS} --where 'lengths>=128' -o out.pt",
        WHERE_RAGGED_SCRIPT,
        copies_output=True,
    ),
    Job("chunk", f"convert {DOCUMENTS} --chunk 2048 --drop-last -o out.pt", CHUNK_SCRIPT, copies_output=True),
    Job(
        "bin-pack",
        f"convert {DOCUMENTS} --bin-pack 2048 -o out.pt",
        BIN_PACK_SCRIPT,
        check=assert_same_tokens_in_no_more_bins,
        peers=(
            Peer(
                "trl.pack_dataset",
                format_script_command(TRL_SCRIPT),
                requires=("trl", "transformers", "datasets"),
                check=assert_no_more_bins_than_trl,
            ),
        ),
        copies_output=True,
    ),
    *(
        Job(
            f"shuffle-{name}",
            f"shard ../{name} --merge -n 16 --shuffle 0 -o ../out",
            SHUFFLE_COLUMNS_SCRIPT.format(name),
        )
        for name in ("columns-200k", "columns-2m")
    ),
    Job(
        "shuffle-short-rows",
        "shard ../short-tokens.npy --lengths ../short-lengths.npy -n 16 --shuffle 0 -o ../out",
        SHUFFLE_SHORT_ROWS_SCRIPT,
    ),
    CustomJob("rows-of-sparse-file", print_sparse_table),
]

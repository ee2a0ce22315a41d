"""Parquet, Zarr and token files to .pt, against scripts on each format's own library."""

import struct

import numpy as np

from tests.bench.generators import INPUT_BYTES, create_lengths, create_normal, create_quantized, rng
from tests.bench.job import Job

# The generators keep one such part in memory. It is also the size of a Parquet row group.
PART_BYTES = min(INPUT_BYTES // 8, 128 << 20)
PART_COUNT = INPUT_BYTES // PART_BYTES
END_OF_TEXT = 50256


def write_parquet(path, create_columns):
    import pyarrow as pa
    import pyarrow.parquet as pq

    table = pa.table(create_columns(pa))
    with pq.ParquetWriter(path, table.schema) as writer:
        for index in range(PART_COUNT):
            writer.write_table(pa.table(create_columns(pa)) if index else table)


def create_embedding_columns(pa):
    row_count = PART_BYTES // 512
    embeddings = pa.FixedSizeListArray.from_arrays(create_normal(row_count * 128), 128)
    return {"x": embeddings, "y": rng.integers(0, 1000, row_count)}


def create_token_columns(pa):
    tokens = rng.integers(0, END_OF_TEXT, PART_BYTES // 4, np.int32)
    offsets = np.append(0, create_lengths(len(tokens), 500).cumsum())
    return {"tokens": pa.ListArray.from_arrays(offsets, tokens)}


def write_zarr(path):
    import zarr

    row_count = max(1, PART_BYTES // 4096)
    # The default compressor is zstd.
    array = zarr.create_array(path, shape=(PART_COUNT * row_count, 1024), chunks=(256, 1024), dtype="float32")
    for start in range(0, array.shape[0], row_count):
        array[start : start + row_count] = create_quantized(row_count, 1024)


def write_tokens(path):
    """Write uint16 documents that end in END_OF_TEXT, and return their lengths."""
    lengths = []
    with open(path, "wb") as file:
        for _ in range(PART_COUNT):
            tokens = rng.integers(0, END_OF_TEXT, PART_BYTES // 2, np.uint16)
            part_lengths = create_lengths(len(tokens), 500)
            lengths.append(part_lengths[part_lengths > 0])
            tokens[lengths[-1].cumsum() - 1] = END_OF_TEXT
            file.write(tokens)
    return np.concatenate(lengths)


def write_megatron(directory):
    directory.mkdir()
    lengths = write_tokens(directory / "x.bin")
    header = b"MMIDIDX\0\0" + struct.pack("<QBQQ", 1, 8, len(lengths), len(lengths) + 1)
    sections = [lengths.astype("<i4"), 2 * (lengths.cumsum() - lengths), np.arange(len(lengths) + 1)]
    (directory / "x.idx").write_bytes(b"".join([header, *sections]))


INPUTS = {
    "embeddings.parquet": lambda path: write_parquet(path, create_embedding_columns),
    "tokens.parquet": lambda path: write_parquet(path, create_token_columns),
    "zstd.zarr": write_zarr,
    "tokens.bin": write_tokens,
    "megatron": write_megatron,
}

# Row groups are decoded in parallel, and joined with one copy.
PARQUET_SCRIPT = """
import pyarrow.parquet as pq
table = pq.read_table('../{}', memory_map=True)
def join(arrays): return T(np.concatenate([np.from_dlpack(array) for array in arrays]))
"""
EMBEDDINGS_SCRIPT = """
x = join(chunk.flatten() for chunk in table['x'].chunks).view(-1, 128)
torch.save(dict(x=x, y=join(table['y'].chunks)), 'out.pt')
"""
TOKEN_LISTS_SCRIPT = """
values = join(chunk.flatten() for chunk in table['tokens'].chunks)
lengths = join(chunk.value_lengths() for chunk in table['tokens'].chunks).long()
torch.save({'tokens/values': values, 'tokens/lengths': lengths}, 'out.pt')
"""
ZARR_SCRIPT = """
import zarr
zarr.config.set({'codec_pipeline.path': 'zarr.core.codec_pipeline.FusedCodecPipeline'})
torch.save(T(zarr.open_array('../zstd.zarr', mode='r')[:]), 'out.pt')
"""
SEPARATOR_SCRIPT = f"""
tokens = np.memmap('../tokens.bin', np.uint16, 'c')
offsets = np.append(0, np.flatnonzero(tokens == {END_OF_TEXT}) + 1)
torch.save(dict(values=T(tokens), lengths=T(np.diff(offsets)), offsets=T(offsets)), 'out.pt')
"""
MEGATRON_SCRIPT = """
count = int(np.fromfile('../megatron/x.idx', '<u8', 1, offset=18)[0])
lengths = np.fromfile('../megatron/x.idx', '<i4', count, offset=34).astype(np.int64)
torch.save(dict(values=T(np.memmap('../megatron/x.bin', np.uint16, 'c')), lengths=T(lengths)), 'out.pt')
"""

JOBS = [
    Job(
        "read-parquet",
        "convert ../embeddings.parquet -o out.pt",
        PARQUET_SCRIPT.format("embeddings.parquet") + EMBEDDINGS_SCRIPT,
    ),
    Job(
        "read-parquet-lists",
        "convert ../tokens.parquet -o out.pt",
        PARQUET_SCRIPT.format("tokens.parquet") + TOKEN_LISTS_SCRIPT,
        copies_output=True,
    ),
    Job("read-zarr", "convert ../zstd.zarr -o out.pt", ZARR_SCRIPT, copies_output=True),
    Job(
        "read-tokens",
        "convert ../tokens.bin --binary uint16 -o out.pt",
        "torch.save(T(np.memmap('../tokens.bin', np.uint16, 'c')), 'out.pt')",
    ),
    Job(
        "read-tokens-separator",
        f"convert ../tokens.bin --binary uint16 --separator {END_OF_TEXT} -o out.pt",
        SEPARATOR_SCRIPT,
    ),
    Job("read-megatron", "convert ../megatron/x.idx -o out.pt", MEGATRON_SCRIPT, copies_output=True),
]

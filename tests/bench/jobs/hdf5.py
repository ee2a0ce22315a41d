"""HDF5 inputs: chunk shapes, filters, variable-length rows and many datasets."""

from dataclasses import replace

import h5py
import hdf5plugin
import numpy as np

import arrayctl
from tests.bench.generators import create_normal, create_quantized, create_ragged_rows, create_tiny_arrays
from tests.bench.harness import scale_count
from tests.bench.templates import create_cast_job, create_dict_cast_job, create_ragged_job

GZIP = {"compression": "gzip", "shuffle": True}
LZF = {"compression": "lzf", "shuffle": True}


def write_datasets(path, arrays, **options):
    with h5py.File(path, "w") as file:
        for name, values in arrays.items():
            file.create_dataset(name, data=values, **options)


def write_chunked(path, filters, shape=(1 << 16, 4096), chunk_shape=(64, 4096)):
    """Write the dataset `x`. `shape` is that at BENCH_SCALE=1, and `filters` are options of h5py."""
    values = create_quantized(scale_count(shape[0]), shape[1])
    chunks = tuple(map(min, chunk_shape, values.shape, strict=True))
    write_datasets(path, {"x": values}, chunks=chunks, **filters)


INPUTS = {
    "rows.h5": lambda path: write_chunked(path, GZIP),
    "tiles.h5": lambda path: write_chunked(path, GZIP, (16384, 16384), (256, 256)),
    "columns.h5": lambda path: write_chunked(path, GZIP, (1 << 18, 1024), (scale_count(1 << 18), 1)),
    "tiny-chunks.h5": lambda path: write_chunked(path, GZIP, (1 << 18, 256), (1, 256)),
    "huge-chunks.h5": lambda path: write_chunked(path, GZIP, chunk_shape=(4096, 4096)),
    "zstd.h5": lambda path: write_chunked(path, hdf5plugin.Zstd()),
    "blosc.h5": lambda path: write_chunked(path, hdf5plugin.Blosc()),
    "lzf.h5": lambda path: write_chunked(path, LZF),
    "plain.h5": lambda path: write_datasets(path, {"x": create_normal(scale_count(1 << 16), 4096)}),
    "rows-vlen.h5": lambda path: write_datasets(
        path, {"x": create_ragged_rows(scale_count(200_000, 2), 500)}, dtype=h5py.vlen_dtype(np.float32)
    ),
    "tiny.h5": lambda path: write_datasets(path, create_tiny_arrays()),
}


def create_hdf5_job(name, source, needs_plugin=False, **options):
    job = create_cast_job(name, f"{source}:x", "float16", f"T(h5py.File('../{source}')['x'][:])", **options)
    return replace(job, script=f"import hdf5plugin\n{job.script}") if needs_plugin else job


JOBS = [
    create_hdf5_job(
        "hdf5-gzip-rows",
        "rows.h5",
        function=lambda: arrayctl.cast("../rows.h5:x", "float16", output="out.pt"),
    ),
    create_hdf5_job("hdf5-gzip-tiles", "tiles.h5"),
    create_hdf5_job("hdf5-gzip-columns", "columns.h5"),
    create_hdf5_job("hdf5-tiny-chunks", "tiny-chunks.h5"),
    create_hdf5_job("hdf5-huge-chunks", "huge-chunks.h5"),
    create_hdf5_job("hdf5-zstd", "zstd.h5", needs_plugin=True),
    create_hdf5_job("hdf5-blosc", "blosc.h5", needs_plugin=True),
    create_hdf5_job("hdf5-lzf", "lzf.h5"),
    create_hdf5_job("hdf5-contiguous", "plain.h5"),
    create_ragged_job("hdf5-vlen", "rows-vlen.h5:x", "h5py.File('../rows-vlen.h5')['x'][:]"),
    create_dict_cast_job("tiny-hdf5", "tiny.h5", "{k: T(v[:]) for k, v in h5py.File('../tiny.h5').items()}"),
]

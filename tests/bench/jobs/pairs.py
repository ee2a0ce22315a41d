"""Every pair of dtypes in memory, against `Tensor.to`; then the slowest pairs as whole processes."""

import ctypes
import shlex
import timeit
import warnings
from functools import partial
from statistics import median

import ml_dtypes
import numpy as np
import torch

import arrayctl
from tests.bench.harness import ARRAYCTL, BENCH_DIRECTORY, PYTHON, RUN_COUNT, measure_command, scale_count
from tests.bench.job import CustomJob

DTYPES = ["bool", "float16", "bfloat16", "float32", "float64", "float8_e4m3fn", "float8_e5m2"]
DTYPES += ["complex64", "complex128", *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))]
VALUE_COUNT = scale_count(1 << 24)
# The larger of a whole process's input and output has this many bytes per VALUE_COUNT: 1 GiB in all.
PROCESS_BYTES_PER_VALUE = 64
TABLE_ROW_COUNT = 6
M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4


def create_tensor(dtype, has_nans):
    """Return values in the range of every dtype. With `has_nans`, 1% are NaN."""
    rng = np.random.default_rng(0)
    values = rng.uniform(0, 100, VALUE_COUNT)
    values[rng.random(VALUE_COUNT) < 0.01 * has_nans] = np.nan
    return torch.from_numpy(values).to(getattr(torch, dtype))


def get_repeat_count(source, target):
    """Return how many times VALUE_COUNT values the input of a whole process contains."""
    return PROCESS_BYTES_PER_VALUE // max(getattr(torch, dtype).itemsize for dtype in (source, target))


def measure_min_seconds(function, *arguments, **options):
    return min(timeit.repeat(partial(function, *arguments, **options), number=1, repeat=3))


def measure_pairs_in_memory():
    """Yield (extra seconds in a whole process, source, target, has_nans, seconds, torch's seconds)."""
    for source in DTYPES:
        for has_nans in [False, True] if "float" in source or "complex" in source else [False]:
            tensor = create_tensor(source, has_nans)
            array = tensor.view(torch.uint8).numpy().view(getattr(ml_dtypes, source, source))
            for target in sorted(set(DTYPES) - {source}):
                seconds = measure_min_seconds(arrayctl.to_device, array, "cpu", target, nan=0)
                torch_seconds = measure_min_seconds(tensor.to, getattr(torch, target))
                extra_seconds = (seconds - torch_seconds) * get_repeat_count(source, target)
                yield extra_seconds, source, target, has_nans, seconds, torch_seconds


def measure_process_speedup(source, target, has_nans):
    tensor, path = create_tensor(source, has_nans), BENCH_DIRECTORY / "pair.pt"
    torch.save(tensor.view(torch.uint8).repeat(get_repeat_count(source, target)).view(tensor.dtype), path)
    script = f"import torch; torch.save(torch.load('../pair.pt', mmap=True).to(torch.{target}), 'out.pt')"
    commands = (
        f"{ARRAYCTL} cast ../pair.pt --to {target} --nan 0 -o out.pt",
        f"{PYTHON} -W ignore -c {shlex.quote(script)}",
    )
    samples = [[measure_command(command, [path])[0] for command in commands] for _ in range(RUN_COUNT)]
    path.unlink()
    seconds, script_seconds = map(median, zip(*samples, strict=True))
    return script_seconds / seconds


def print_pair_table():
    warnings.filterwarnings("ignore", "Casting complex values to real")
    # Results reuse a prefaulted heap; otherwise page faults would dominate both timings.
    ctypes.CDLL(None).mallopt(M_MMAP_MAX, 0)
    ctypes.CDLL(None).mallopt(M_TRIM_THRESHOLD, -1)
    np.ones(256 * VALUE_COUNT, np.uint8)
    results = sorted(measure_pairs_in_memory(), reverse=True)
    rate, torch_rate = (median(VALUE_COUNT / result[index] / 1e9 for result in results) for index in (4, 5))
    print(f"{len(results)} cases; median {rate:.1f} G values/s, and {torch_rate:.1f} for Tensor.to\n")
    print("| Worst pairs | arrayctl, G/s | Tensor.to, G/s | Whole job, speed-up |\n|---|--:|--:|--:|")
    for _, source, target, has_nans, seconds, torch_seconds in results[:TABLE_ROW_COUNT]:
        rates = f"{VALUE_COUNT / seconds / 1e9:.1f} | {VALUE_COUNT / torch_seconds / 1e9:.1f}"
        name = f"{source} to {target}" + ", with NaNs" * has_nans
        print(f"| {name} | {rates} | {measure_process_speedup(source, target, has_nans):.1f}x |")


JOBS = [CustomJob("pairs", print_pair_table)]

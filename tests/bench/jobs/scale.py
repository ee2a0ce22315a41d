"""Time and memory by input size, each measured once from a cold cache. It needs 45 GB of disk."""

import math
import os
from pathlib import Path

import numpy as np

from tests.bench import harness
from tests.bench.harness import ARRAYCTL, SCALE, measure_command
from tests.bench.job import CustomJob

# Sizes are in GiB at BENCH_SCALE=1.
MAX_COPY_GIB = 10
ARGUMENTS_BY_NAME = {
    "cast": "cast ../scale.npy --to float16 -o out.pt",
    "fortran": "cast ../scale.npy --to float16 -o out.pt",
    "shard": "shard ../scale.npy -n 16 -o ../out",
    "shuffle": "shard ../scale.npy -n 16 --shuffle 0 -o ../out",
}
INPUT_PATH = harness.BENCH_DIRECTORY / "scale.npy"


def write_input(gib, fortran_order=False):
    """Write `gib` GiB of float32 to INPUT_PATH, repeating one random block."""
    size = int(gib * 2**28)
    shape = (math.isqrt(size),) * 2 if fortran_order else (size // 512, 512)
    block = np.random.default_rng(0).standard_normal(1 << 22, np.float32)
    with open(INPUT_PATH, "wb") as file:
        header = {"descr": "<f4", "fortran_order": fortran_order, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)
        byte_count = file.tell() + 4 * math.prod(shape)
        while file.tell() < byte_count:
            file.write(block)
        file.truncate(byte_count)


def read_disk_gib():
    """Return the GiB that this Linux system has read from and written to all its disks."""
    counters = dict(line.split() for line in Path("/proc/vmstat").read_text().splitlines())
    return np.array([int(counters["pgpgin"]), int(counters["pgpgout"])]) / 2**20


def print_row(name, gib):
    harness.reset_output_directory()
    write_input(gib, fortran_order=name == "fortran")
    os.sync()
    initial_gib = read_disk_gib()
    seconds, peak_mib = measure_command(
        f"{ARRAYCTL} {ARGUMENTS_BY_NAME[name]} -q", [INPUT_PATH], is_cold=True
    )
    read_gib, written_gib = read_disk_gib() - initial_gib
    # Copying only a prefix of the largest input saves disk space.
    max_copy_mib = harness.scale_count(MAX_COPY_GIB << 10)
    copy_command = f"{harness.format_copy_command(INPUT_PATH)} count={max_copy_mib}"
    copy_seconds, _ = measure_command(copy_command, [INPUT_PATH], is_cold=True)
    ratio = seconds / gib / (copy_seconds / min(gib, max_copy_mib / 1024))
    cells = f"{seconds / gib:.2f} | {ratio:.2f} | {read_gib:.1f} | {written_gib:.1f} | {peak_mib:.0f}"
    print(f"| {name} | {gib:g} | {cells} |")


def print_scale_table():
    print("| Job | GiB | Seconds per GiB | Time ÷ copy | GiB read | GiB written | MiB |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for name in ARGUMENTS_BY_NAME:
        for gib in (1, MAX_COPY_GIB):
            print_row(name, gib * SCALE)
    memory_gib = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") >> 30
    print_row("cast", (memory_gib + 3) * SCALE)
    INPUT_PATH.unlink()


JOBS = [CustomJob("scale", print_scale_table)]

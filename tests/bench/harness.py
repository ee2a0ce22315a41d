"""Runs and times processes under equal conditions, in an empty directory next to the inputs."""

import multiprocessing
import os
import shlex
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).parents[2]
RUN_COUNT = int(os.environ.get("BENCH_RUNS", 5))
SCALE = float(os.environ.get("BENCH_SCALE", 1))
# Inputs are cached by name, so each scale has its own directory.
BENCH_DIRECTORY = Path(os.environ.get("BENCH_DIR", ".bench"), "" if SCALE == 1 else f"x{SCALE:g}").absolute()
OUTPUT_DIRECTORY = BENCH_DIRECTORY / "out"
TRASH_DIRECTORY = BENCH_DIRECTORY / "trash"
PYTHON = shlex.quote(sys.executable)
ARRAYCTL = shlex.quote(str(Path(sys.executable).with_name("arrayctl")))

_MAX_PREFAULT_BYTES = 5 << 30
# The bytes to prefault for each input byte. Most scripts and outputs need fewer.
_PREFAULT_RATIO = 8
_PREFAULT_SCRIPT = """
import mmap, sys
page_count = (int(sys.argv[1]) >> 12) + 1
memory = mmap.mmap(-1, page_count << 12, mmap.MAP_PRIVATE)
memory.madvise(mmap.MADV_HUGEPAGE)
memory[:: 1 << 12] = bytes(page_count)
"""
# A child's peak memory starts from its parent's, so a minimal interpreter is the parent.
_LAUNCH_SCRIPT = """
import os, sys, time
discard_stdout = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
start = time.perf_counter()
pid = os.posix_spawnp("bash", sys.argv[1:], os.environ, file_actions=discard_stdout)
_, status, usage = os.wait4(pid, 0)
print(status, time.perf_counter() - start, usage.ru_maxrss / 1024)
"""


def scale_count(count, minimum=1):
    """Return `count` times BENCH_SCALE, as an integer of at least `minimum`."""
    return max(minimum, int(count * SCALE))


def run_in_child(function, *arguments):
    """Call `function` in a forked process, which isolates its memory, threads and random state."""
    sys.stdout.flush()
    process = multiprocessing.get_context("fork").Process(target=function, args=arguments)
    process.start()
    process.join()
    assert process.exitcode == 0, f"{function} exited with {process.exitcode} for {arguments}"


def list_files(path):
    """Return the files under the directory `path`, or `[path]` if it is a file."""
    return list(filter(Path.is_file, path.rglob("*"))) if path.is_dir() else [path]


def prepare_page_cache(paths, is_cold=False):
    """Read `paths` into the page cache, or evict them if `is_cold`."""
    files = [file for path in paths for file in list_files(path)]
    for file in files:
        with open(file, "rb", buffering=0) as stream:
            if is_cold:
                os.posix_fadvise(stream.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            while not is_cold and stream.read(1 << 20):
                pass
    # A virtual machine may return free pages to its host, and faulting them back in takes seconds.
    byte_count = min(_MAX_PREFAULT_BYTES, _PREFAULT_RATIO * sum(file.stat().st_size for file in files))
    subprocess.run([sys.executable, "-S", "-c", _PREFAULT_SCRIPT, str(byte_count)], check=True)


def format_copy_command(path):
    """Return the shell command for a durable copy of `path`, the reference of every "time ÷ copy"."""
    if path.is_dir():
        return f"cp -r {shlex.quote(str(path))}/. . && sync -f ."
    return f"dd if={shlex.quote(str(path))} of=copy bs=1M conv=fsync status=none"


def discard_directory(directory):
    """Free the disk space of `directory`, if it exists, and move it to TRASH_DIRECTORY."""
    TRASH_DIRECTORY.mkdir(parents=True, exist_ok=True)
    if directory.exists():
        # Truncated, not deleted: ext4 without a journal is slow to create files after many deletions.
        for path in list_files(directory):
            os.truncate(path, 0)
        directory.rename(TRASH_DIRECTORY / str(time.time_ns()))


def reset_output_directory():
    discard_directory(OUTPUT_DIRECTORY)
    OUTPUT_DIRECTORY.mkdir()
    os.sync()


def save_output(name, directory=OUTPUT_DIRECTORY):
    """Rename `directory` to `name` in BENCH_DIRECTORY, so that it outlives the next run. Return its path."""
    discard_directory(BENCH_DIRECTORY / name)
    return directory.rename(BENCH_DIRECTORY / name)


def measure_command(command, input_paths=None, is_cold=False):
    """Return the seconds and peak MiB of the shell `command`, run in an empty OUTPUT_DIRECTORY."""
    reset_output_directory()
    if input_paths is not None:
        prepare_page_cache(input_paths, is_cold)
    launcher = [sys.executable, "-IS", "-c", _LAUNCH_SCRIPT, "bash", "-o", "pipefail", "-c", command]
    status, seconds, peak_mib = map(float, subprocess.check_output(launcher, cwd=OUTPUT_DIRECTORY).split())
    assert status == 0, f"command failed: {command}"
    return seconds, peak_mib


def measure_call(function, input_paths=()):
    """Return the seconds and result of `function()`, called in an empty OUTPUT_DIRECTORY."""
    reset_output_directory()
    os.chdir(OUTPUT_DIRECTORY)
    prepare_page_cache(input_paths)
    start = time.perf_counter()
    result = function()
    return time.perf_counter() - start, result

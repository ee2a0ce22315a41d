"""Table rows that compare the Python API with a script, in an interpreter that has imported torch."""

import os
import time
from statistics import median

from tests.bench import harness
from tests.bench.checks import assert_bitwise_equal
from tests.bench.harness import OUTPUT_DIRECTORY, RUN_COUNT, measure_call
from tests.bench.job import add_prelude
from tests.bench.registry import require_inputs

TABLE_HEADER = """| Function | arrayctl, ms | Script, ms | Speed-up | Script with fsync, ms | Speed-up |
|---|--:|--:|--:|--:|--:|"""


def _print_row(name, samples):
    """`samples` has one tuple of seconds per run: arrayctl's, the script's, and optionally with fsync."""
    seconds, *script_times = map(median, zip(*samples, strict=True))
    cells = [f"{script * 1000:.1f} | {script / seconds:.1f}x" for script in script_times]
    print(f"| {name} | {seconds * 1000:.1f} | {' | '.join(cells)} |" + " | |" * (len(cells) == 1))


def measure_fsync(directory):
    """Return the seconds that it takes to flush `directory` and its files."""
    paths = [*harness.list_files(directory), directory]
    start = time.perf_counter()
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY)
        os.fsync(descriptor)
        os.close(descriptor)
    return time.perf_counter() - start


def print_job_row(job):
    """Time `job.function` and `job.script`, the latter also with an fsync of its files and directory."""
    input_paths, script, samples = require_inputs(job.input_names), add_prelude(job.script), []
    for _ in range(RUN_COUNT):
        seconds, _ = measure_call(job.function, input_paths)
        # A function cannot replace its working directory, so it writes shards to a subdirectory.
        shards = OUTPUT_DIRECTORY / "shards"
        output = harness.save_output("arrayctl-output", shards if shards.exists() else OUTPUT_DIRECTORY)
        script_seconds, _ = measure_call(lambda: exec(script, {"print": lambda *_: None}), input_paths)
        samples.append((seconds, script_seconds))
        if harness.list_files(OUTPUT_DIRECTORY):
            samples[-1] += (script_seconds + measure_fsync(OUTPUT_DIRECTORY),)
    job.check(output, OUTPUT_DIRECTORY)
    harness.discard_directory(output)
    _print_row(job.name, samples)


def print_call_row(name, function, reference_function, input_names=()):
    """Time two functions, which must return equal tensors."""
    input_paths, samples = require_inputs(input_names), []
    for _ in range(RUN_COUNT):
        seconds, actual = measure_call(function, input_paths)
        reference_seconds, expected = measure_call(reference_function, input_paths)
        assert_bitwise_equal(actual, expected)
        samples.append((seconds, reference_seconds))
        del actual, expected
    _print_row(name, samples)

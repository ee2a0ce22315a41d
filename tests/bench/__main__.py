"""`python -m tests.bench [GLOB...]`: run the matching jobs, and print Markdown tables of medians.

BENCH_DIR is the directory for inputs and outputs, BENCH_RUNS the number of runs of each program, and
BENCH_SCALE a factor on input sizes. BENCH_PEERS=0 skips scripts and peers, and so the output checks.
"""

import compileall
import os
import shutil
import sys
from collections import defaultdict
from fnmatch import fnmatch
from statistics import median

from tests.bench import harness
from tests.bench.job import CustomJob, Job, Peer, find_input_names, find_missing, format_script_command
from tests.bench.registry import discover_jobs, require_inputs

TABLE_HEADER = """| Job | arrayctl, s | Script, s | Speed-up | Copy, s | Time ÷ copy | MiB | Script, MiB |
|---|--:|--:|--:|--:|--:|--:|--:|"""


def filter_installed(candidates):
    """Yield the jobs or peers whose requirements are installed, and report the others on stderr."""
    for candidate in candidates:
        if missing := find_missing(candidate.requires):
            print(f"skipped {candidate.name}: {', '.join(missing)} not installed", file=sys.stderr)
        else:
            yield candidate


def select_jobs(globs):
    jobs = discover_jobs()
    for glob in globs:
        if not any(fnmatch(job.name, glob) for job in jobs):
            sys.exit(f"no job matches {glob!r}; expected one of: {' '.join(job.name for job in jobs)}")
    matches = [job for job in jobs if (any(fnmatch(job.name, g) for g in globs) if globs else job.is_default)]
    names = {name for job in matches for name in (job.name, *job.companions)}
    return list(filter_installed(job for job in jobs if job.name in names))


def measure_job(job, peers):
    """Return the median seconds and maximum MiB by name, for "arrayctl", "copy" and each of `peers`."""
    input_paths, samples = require_inputs(job.input_names), defaultdict(list)
    for run_index in range(harness.RUN_COUNT):
        command = job.pipeline.format(f"{harness.ARRAYCTL} {job.arguments} -q")
        samples["arrayctl"].append(harness.measure_command(command, input_paths, job.is_cold))
        output = harness.save_output("arrayctl-output")
        for peer in peers:
            command = job.pipeline.format(peer.command)
            peer_paths = require_inputs(find_input_names(command))
            samples[peer.name].append(harness.measure_command(command, peer_paths, job.is_cold))
            if run_index == harness.RUN_COUNT - 1:
                harness.run_in_child(peer.check or job.check, output, harness.OUTPUT_DIRECTORY)
        if job.copies_output:
            files = harness.list_files(output)
            source = files[0] if len(files) == 1 else output
        else:
            source = max(
                input_paths, key=lambda path: sum(f.stat().st_size for f in harness.list_files(path))
            )
        samples["copy"].append(
            harness.measure_command(harness.format_copy_command(source), [source], job.is_cold)
        )
        harness.discard_directory(output)
    return {
        name: (median(seconds for seconds, _ in runs), max(peak_mib for _, peak_mib in runs))
        for name, runs in samples.items()
    }


def print_job_rows(job):
    """Print one row for the script of `job`, and one for each peer."""
    peers = [Peer("script", format_script_command(job.script)), *job.peers]
    results = measure_job(job, [] if os.environ.get("BENCH_PEERS") == "0" else list(filter_installed(peers)))
    (seconds, peak_mib), (copy_seconds, _) = results.pop("arrayctl"), results.pop("copy")
    copy_cells = f"{copy_seconds:.2f} | {seconds / copy_seconds:.2f} | {peak_mib:.0f}"
    if not results:
        print(f"| {job.name} | {seconds:.2f} | | | {copy_cells} | |")
    for name, (peer_seconds, peer_mib) in results.items():
        label = job.name if name == "script" else f"{job.name}, against {name}"
        time_cells = f"{seconds:.2f} | {peer_seconds:.2f} | {peer_seconds / seconds:.1f}x"
        print(f"| {label} | {time_cells} | {copy_cells} | {peer_mib:.0f} |")


def main(globs):
    sys.stdout.reconfigure(line_buffering=True)
    jobs = select_jobs(globs)
    harness.reset_output_directory()
    # An installed package is byte-compiled.
    compileall.compile_dir(harness.ROOT / "arrayctl", quiet=1)
    if process_jobs := [job for job in jobs if isinstance(job, Job)]:
        print(TABLE_HEADER)
        for job in process_jobs:
            print_job_rows(job)
    for job in jobs:
        if isinstance(job, CustomJob):
            print()
            harness.run_in_child(job.run)
    harness.reset_output_directory()
    shutil.rmtree(harness.TRASH_DIRECTORY)


if __name__ == "__main__":
    main(sys.argv[1:])

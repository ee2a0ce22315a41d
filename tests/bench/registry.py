"""Discovers the modules of tests/bench/jobs, and generates their inputs on demand."""

import pkgutil
from collections import Counter
from importlib import import_module

from tests.bench import jobs
from tests.bench.harness import BENCH_DIRECTORY, discard_directory, run_in_child


def _import_families():
    return [import_module(f"{jobs.__name__}.{module.name}") for module in pkgutil.iter_modules(jobs.__path__)]


def _validate_unique(names, kind):
    duplicates = [name for name, count in Counter(names).items() if count > 1]
    assert not duplicates, f"expected unique {kind} names in tests/bench/jobs; rename {duplicates}"


def discover_jobs():
    """Return the `JOBS` of all families, in the order of their module names."""
    all_jobs = [job for family in _import_families() for job in family.JOBS]
    _validate_unique([job.name for job in all_jobs], "job")
    return all_jobs


def require_inputs(names):
    """Return the paths of the inputs `names`. Missing ones are generated from any family's `INPUTS`."""
    writers = [item for family in _import_families() for item in getattr(family, "INPUTS", {}).items()]
    _validate_unique([name for name, _ in writers], "input")
    for name in names:
        if not (BENCH_DIRECTORY / name).exists():
            # The rename keeps an interrupted writer's file from being reused.
            partial_directory = BENCH_DIRECTORY / f"partial-{name}"
            discard_directory(partial_directory)
            partial_directory.mkdir()
            run_in_child(dict(writers)[name], partial_directory / name)
            (partial_directory / name).rename(BENCH_DIRECTORY / name)
            discard_directory(partial_directory)
    return [BENCH_DIRECTORY / name for name in names]

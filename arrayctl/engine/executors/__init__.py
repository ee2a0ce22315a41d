"""Executors run tasks, each of which writes complete files: in threads, in processes, or on a cluster."""

from arrayctl.engine.context import RunContext
from arrayctl.engine.executors.base import Executor
from arrayctl.engine.executors.threads import ThreadExecutor


def create_executor(run: RunContext, scheduler: str | None, is_gil_bound: bool = False) -> Executor:
    """Return the executor for the Dask `scheduler`, if any, or else for this machine."""
    if scheduler:
        from arrayctl.engine.executors.cluster import ClusterExecutor

        return ClusterExecutor(run, scheduler)
    if is_gil_bound and run.thread_count > 1:
        from arrayctl.engine.executors.processes import ProcessExecutor

        return ProcessExecutor(run)
    return ThreadExecutor(run)

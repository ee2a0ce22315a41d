"""Runs tasks that are bound by the GIL in this process and in a few others."""

from collections import deque
from collections.abc import Sequence
from contextlib import ExitStack, closing
from functools import partial

from arrayctl.engine.context import RunContext
from arrayctl.engine.executors.base import (
    ResultCallback,
    Task,
    merge_remote_progress,
    run_task,
    run_task_remotely,
)
from arrayctl.engine.thread_pool import OrderingBarrier, run_jobs
from arrayctl.storage.worker_process import WorkerProcess

# Each process needs over 30 MiB.
_MAX_PROCESS_COUNT = 3


class ProcessExecutor:
    def __init__(self, run: RunContext) -> None:
        self._run = run

    def run_tasks[T](self, tasks: Sequence[Task[T]], on_result: ResultCallback[T]) -> None:
        def run_job(index: int, barrier: OrderingBarrier) -> None:
            worker, result = idle_workers.popleft(), None
            if worker and (response := worker.call(partial(run_task_remotely, tasks[index]))):
                result = merge_remote_progress(response, self._run)
            # If the worker exited, the task is retried in this process, so that its exception is reported.
            result = run_task(tasks[index], self._run) if result is None else result
            idle_workers.append(worker)
            on_result(index, result)

        with ExitStack() as stack:
            # With this process, there is one more than there are CPUs, because each also waits for the disk.
            process_count = min(self._run.thread_count, _MAX_PROCESS_COUNT)
            workers = [stack.enter_context(closing(WorkerProcess())) for _ in range(process_count)]
            idle_workers = deque([*workers, None])
            jobs = (partial(run_job, index) for index in range(len(tasks)))
            run_jobs(jobs, len(idle_workers), self._run.cancel_event)

"""Runs tasks in threads of this process."""

from collections.abc import Sequence
from functools import partial

from arrayctl.engine.context import RunContext
from arrayctl.engine.executors.base import ResultCallback, Task, run_task
from arrayctl.engine.thread_pool import OrderingBarrier, run_jobs

_MAX_CONCURRENT_TASKS = 8


class ThreadExecutor:
    def __init__(self, run: RunContext) -> None:
        self._run = run

    def run_tasks[T](self, tasks: Sequence[Task[T]], on_result: ResultCallback[T]) -> None:
        def run_job(index: int, barrier: OrderingBarrier) -> None:
            on_result(index, run_task(tasks[index], self._run))

        jobs = (partial(run_job, index) for index in range(len(tasks)))
        run_jobs(jobs, min(self._run.thread_count, _MAX_CONCURRENT_TASKS), self._run.cancel_event)

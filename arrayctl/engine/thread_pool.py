"""Threads that start jobs in order.

Unlike `ThreadPoolExecutor`, the pool consumes its jobs lazily, reports the same error for any thread count,
and does not wait forever for a thread that is blocked on a pipe.
"""

import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain, islice

from arrayctl.model.buffers import clear_window_cache

# Blocks until all earlier jobs have finished.
type OrderingBarrier = Callable[[], None]
type Job = Callable[[OrderingBarrier], None]

# Timeout for joining worker threads. A daemon thread that is blocked in a pipe read cannot be interrupted.
_JOIN_TIMEOUT_SECONDS = 1.0


class CancelledError(BaseException):
    """Ends a job because its run failed or was interrupted in another thread."""


def skip_barrier() -> None:
    """The `OrderingBarrier` of a job whose predecessors have finished."""


def run_jobs(jobs: Iterable[Job], thread_count: int, cancel_event: threading.Event) -> None:
    """Run `jobs`. If some fail, all jobs before the earliest of them finish, and its error is raised."""
    remaining_jobs = iter(jobs)
    first_jobs = list(islice(remaining_jobs, thread_count))
    if len(first_jobs) > 1:
        _ThreadPool(chain(first_jobs, remaining_jobs), cancel_event).run(len(first_jobs))
        return
    for job in chain(first_jobs, remaining_jobs):
        if cancel_event.is_set():
            raise CancelledError
        try:
            job(skip_barrier)
        finally:
            clear_window_cache()


class _ThreadPool:
    def __init__(self, jobs: Iterator[Job], cancel_event: threading.Event) -> None:
        self._jobs = jobs
        self._cancel_event = cancel_event
        self._condition = threading.Condition(threading.Lock())
        self._next_index = 0
        self._running_indexes: set[int] = set()
        # The error of the earliest job that has failed, and that job's index.
        self._error: BaseException | None = None
        self._error_index = sys.maxsize

    def run(self, thread_count: int) -> None:
        threads = [threading.Thread(target=self._run_worker, daemon=True) for _ in range(thread_count)]
        try:
            for thread in threads:
                thread.start()
            for thread in threads:
                # With a timeout, so that Ctrl-C is delivered on every platform.
                while thread.is_alive() and not self._is_first_error_final():
                    thread.join(0.1)
        except BaseException:
            self._cancel_event.set()
            raise
        finally:
            deadline = time.monotonic() + _JOIN_TIMEOUT_SECONDS
            for thread in filter(threading.Thread.is_alive, threads):
                thread.join(max(0, deadline - time.monotonic()))
        if self._error:
            raise self._error
        if self._cancel_event.is_set():
            raise CancelledError

    def _is_first_error_final(self) -> bool:
        with self._condition:
            return self._error_index < min(self._running_indexes, default=self._next_index)

    def _run_worker(self) -> None:
        job_index = -1
        while True:
            try:
                with self._condition:
                    self._running_indexes.discard(job_index)
                    self._condition.notify_all()
                    if self._error or self._cancel_event.is_set():
                        return
                    job_index, self._next_index = self._next_index, self._next_index + 1
                    if (job := next(self._jobs, None)) is None:
                        return
                    self._running_indexes.add(job_index)
                job(partial(self._wait_for_predecessors, job_index))
            except BaseException as error:
                with self._condition:
                    if job_index <= self._error_index:
                        self._error, self._error_index = error, job_index
            clear_window_cache()

    def _wait_for_predecessors(self, job_index: int) -> None:
        with self._condition:
            self._condition.wait_for(lambda: min(self._running_indexes) == job_index)
            if self._cancel_event.is_set() or self._error_index < job_index:
                raise CancelledError

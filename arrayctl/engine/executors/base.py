"""The executor protocol, and running one task in this process or in another."""

from collections.abc import Callable, Sequence
from typing import Protocol

from arrayctl.engine.context import RunContext
from arrayctl.engine.progress import Progress
from arrayctl.errors import ArrayctlError
from arrayctl.storage.handles import evict_idle_handles

# A task is picklable, and may be run more than once.
type Task[T] = Callable[[RunContext], T]
# Receives a task's index and its result. If it raises, no further task starts.
type ResultCallback[T] = Callable[[int, T | ArrayctlError], None]


class Executor(Protocol):
    def run_tasks[T](self, tasks: Sequence[Task[T]], on_result: ResultCallback[T]) -> None:
        """Run `tasks`, and call `on_result` once for each, in this process and in any order."""


def run_task[T](task: Task[T], run: RunContext) -> T | ArrayctlError:
    try:
        return task(run)
    except ArrayctlError as error:
        return error


class RemoteProgress(Progress):
    def __init__(self) -> None:
        super().__init__()
        self.notes: list[str] = []

    def add_note(self, text: str) -> None:
        self.notes.append(text)


def run_task_remotely[T](task: Task[T]) -> tuple[T | ArrayctlError, RemoteProgress]:
    """Run `task` in a worker process, where each task has one CPU."""
    progress = RemoteProgress()
    try:
        return run_task(task, RunContext(1, progress)), progress
    finally:
        evict_idle_handles()


def merge_remote_progress[T](response: tuple[T, RemoteProgress], run: RunContext) -> T:
    """Add the progress in a `response` of `run_task_remotely` to `run`, and return the task's result."""
    result, progress = response
    run.progress.total_bytes += progress.total_bytes
    run.progress.done_bytes += progress.done_bytes
    for text in progress.notes:
        run.progress.add_note(text)
    return result

"""Runs tasks on a Dask cluster, whose workers must see the same files under the same paths."""

from collections.abc import Sequence
from functools import partial

from arrayctl.engine.context import RunContext
from arrayctl.engine.executors.base import ResultCallback, Task, merge_remote_progress, run_task_remotely
from arrayctl.errors import ArrayctlError


class ClusterExecutor:
    def __init__(self, run: RunContext, address: str) -> None:
        self._run = run
        self._address = address

    def run_tasks[T](self, tasks: Sequence[Task[T]], on_result: ResultCallback[T]) -> None:
        try:
            from distributed import Client, as_completed
        except ImportError as error:
            raise ArrayctlError(
                "--scheduler needs Dask, which is the `cluster` extra: run `pip install distributed`"
            ) from error
        try:
            client = Client(self._address, set_as_default=False)
        except (OSError, ValueError) as error:
            raise ArrayctlError(f"cannot reach a Dask scheduler at {self._address}: {error}") from error
        with client:
            # A partial is opaque to Dask, which would otherwise search the task for keys and collections.
            indexes = {
                client.submit(partial(run_task_remotely, task), pure=False): index
                for index, task in enumerate(tasks)
            }
            for future in as_completed(list(indexes), loop=client.loop):
                try:
                    result = merge_remote_progress(future.result(), self._run)
                except Exception as error:
                    result = ArrayctlError(
                        f"a task failed on the cluster ({type(error).__name__}: {error}); "
                        "each worker needs this version of arrayctl, and the same files under the same paths"
                    )
                # Otherwise the cluster would repeat the task if its worker were lost later.
                future.release()
                on_result(indexes.pop(future), result)

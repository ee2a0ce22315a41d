"""The state that the tasks of one call share, and the resources of one task."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial

from arrayctl.engine.jobs import create_copy_jobs
from arrayctl.engine.progress import Progress
from arrayctl.engine.staging import plan_staging
from arrayctl.engine.thread_pool import Job, OrderingBarrier, run_jobs
from arrayctl.errors import UsageError
from arrayctl.limits import LIMITS
from arrayctl.model.access import Access
from arrayctl.model.arrays import Array, ContiguousArray, sort_topologically
from arrayctl.model.buffers import clear_buffer_pool, clear_window_cache
from arrayctl.storage.scratch import TEMP_DIR_HINT, ScratchFile, ScratchSpace, validate_free_space

# The memory of any thread: a block before and after a cast, and the cast's temporaries.
_BLOCKS_PER_THREAD = 6


class RunContext:
    """The thread count, progress and cancellation state of one call.

    Tasks up to `LIMITS.small_task_bytes` run concurrently. A larger task acquires `memory_lock`, and may then
    use `thread_count` threads and all of `LIMITS.budget_bytes`.
    """

    def __init__(self, thread_count: int | None = None, progress: Progress | None = None) -> None:
        if thread_count is not None and thread_count < 1:
            raise UsageError(f"--threads must be at least 1, found {thread_count}")
        self.thread_count = thread_count or os.process_cpu_count() or 1
        self.progress = progress or Progress()
        self.cancel_event = threading.Event()
        self.memory_lock = threading.RLock()
        # The notes that belong to no task.
        self.notes: list[str] = []

    def add_note(self, text: str) -> None:
        self.notes.append(text)
        self.progress.add_note(text)


class TaskContext(ExitStack):
    """A task's notes, scratch space and open files, which are released when the context exits.

    If `is_scratch_shared`, other machines can read the scratch files.
    """

    def __init__(
        self, run: RunContext, scratch_directory: str | None, is_scratch_shared: bool = False
    ) -> None:
        super().__init__()
        self.run = run
        self.progress = run.progress
        self.scratch = ScratchSpace(scratch_directory, self, is_scratch_shared)
        self.notes: list[str] = []
        self.callback(clear_window_cache)
        self.callback(clear_buffer_pool)

    def add_note(self, text: str) -> None:
        self.notes.append(text)
        self.run.progress.add_note(text)

    @contextmanager
    def suspend_progress(self) -> Iterator[None]:
        """Do not count the reads of planning, which would complete a total that then grows."""
        self.progress = Progress()
        try:
            yield
        finally:
            self.progress = self.run.progress

    def run_jobs(self, jobs: Iterable[Job], arrays: list[Array]) -> None:
        """Run `jobs`, which read the staged `arrays`, on as many threads as the memory budget allows."""
        thread_count = 1
        working_bytes = max((array.access.working_bytes for array in arrays), default=0)
        is_large = working_bytes + sum(array.nbytes for array in arrays) > LIMITS.small_task_bytes
        # Tiny arrays are bound by the interpreter, so threads would only contend for the GIL.
        if is_large and max(working_bytes, *(array.nbytes for array in arrays)) > LIMITS.block_bytes // 16:
            thread_bytes = working_bytes + _BLOCKS_PER_THREAD * LIMITS.block_bytes
            thread_count = min(self.run.thread_count, max(2, LIMITS.budget_bytes // thread_bytes))
        with self.run.memory_lock if is_large else nullcontext():
            run_jobs(jobs, thread_count, self.run.cancel_event)

    def scan[T](
        self,
        arrays: Iterable[Array],
        ranges: Iterable[tuple[int, int]],
        visit: Callable[[int, int], T],
        access: Access = Access.WINDOWED,
    ) -> list[T]:
        """Implements `Scanner`. Progress counts `ranges` as elements of the first array."""
        arrays = list(arrays)
        self.stage_arrays(arrays, access)
        results: dict[int, T] = {}
        itemsize = arrays[0].dtype.itemsize
        self.progress.total_bytes += arrays[0].nbytes

        def visit_range(index: int, start: int, stop: int, barrier: OrderingBarrier) -> None:
            results[index] = visit(start, stop)
            self.progress.done_bytes += (stop - start) * itemsize

        self.run_jobs((partial(visit_range, index, *bounds) for index, bounds in enumerate(ranges)), arrays)
        return [results[index] for index in range(len(results))]

    def stage_arrays(
        self, roots: list[Array], access: Access = Access.SEQUENTIAL, are_read_separately: bool = False
    ) -> None:
        """Copy the arrays that `plan_staging` selects to scratch, and replace each with its copy."""
        if not (passes := plan_staging(roots, access, are_read_separately)):
            return
        byte_count = sum(array.nbytes for arrays in passes for array in arrays)
        validate_free_space(self.scratch.directory, byte_count, f"scratch data {TEMP_DIR_HINT}")
        self.progress.total_bytes += byte_count
        file = self.scratch.common_file
        for arrays in passes:
            _refresh_access(arrays)
            offsets = [file.allocate(array.nbytes) for array in arrays]
            file.descriptor.preallocate(file.size)
            consumers = [partial(_write_scratch, file, offset) for offset in offsets]
            self.run_jobs(create_copy_jobs(zip(arrays, consumers, strict=True), self.progress), arrays)
            for array, offset in zip(arrays, offsets, strict=True):
                array.replace_with(ContiguousArray(array.dtype, array.shape, file, offset))
        _refresh_access(roots)


def _refresh_access(roots: list[Array]) -> None:
    for array in sort_topologically(roots):
        array.access = array.derive_access([source.access for source in array.sources])


def _write_scratch(
    file: ScratchFile, base: int, offset: int, data: memoryview, barrier: OrderingBarrier
) -> None:
    file.write(base + offset, data)

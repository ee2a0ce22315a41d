"""The sizes that bound memory and divide work into jobs."""

from dataclasses import dataclass


@dataclass(slots=True)
class MemoryLimits:
    """Read each field from `LIMITS` when it is used, never at import time, so that tests can replace it."""

    # The unit that is read, cast and written at once. It fits in the CPU cache.
    block_bytes: int = 1 << 20
    # The largest window that a source decodes at once. A source that needs more is staged.
    window_bytes: int = 16 << 20
    # The total for all worker threads.
    budget_bytes: int = 112 << 20
    # Below this size, the cost of a read is dominated by the system call.
    min_read_bytes: int = 32 << 10
    # Reading and discarding a gap of this size costs about as much as one more system call.
    max_gap_bytes: int = 8 << 10
    # A task up to this size runs in one thread, concurrently with other tasks.
    small_task_bytes: int = 4 << 20
    # Arrays up to this size are read and written in batches.
    small_array_bytes: int = 256 << 10
    # The number of segments between two stored prefix sums of lengths.
    prefix_sum_interval: int = 1 << 15
    # The number of row indexes in one vectorised gather.
    max_gather_indexes: int = 1 << 17
    # Long segments are gathered in runs of this size: an index per element costs more than its copy.
    gather_run_bytes: int = 256
    # The number of sorted runs that one pass of a shuffle merges.
    max_merged_runs: int = 4096
    # HDF5 allocates kilobytes for each chunk that one read touches.
    max_chunks_per_read: int = 1024


LIMITS = MemoryLimits()

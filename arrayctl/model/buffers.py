"""Per-thread memory: a pool of reusable buffers, and a cache of decoded windows."""

import threading
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from arrayctl.limits import LIMITS

type Block = NDArray[Any]

_MAX_CACHED_WINDOWS = 4


class _ThreadState(threading.local):
    def __init__(self) -> None:
        self.free_buffers: list[Block] = []
        self.cached_windows: dict[Hashable, tuple[Hashable, Any]] = {}


_thread_state = _ThreadState()

# Freeing one large allocation raises glibc's mmap threshold. Otherwise each numpy temporary is mapped and
# page-faulted again, which costs more than the arithmetic on it.
np.empty(LIMITS.window_bytes + LIMITS.block_bytes, np.uint8)


class PooledBuffer:
    """A context manager that yields an uninitialized block, and returns it to the thread's pool on exit."""

    __slots__ = ("_memory", "block")

    def __init__(self, element_count: int, dtype: np.dtype[Any]) -> None:
        byte_count = element_count * dtype.itemsize
        free_buffers = _thread_state.free_buffers
        memory = free_buffers.pop() if free_buffers else None
        if memory is None or len(memory) < byte_count:
            memory = np.empty(byte_count, np.uint8)
        self._memory = memory
        self.block = memory[:byte_count].view(dtype)

    def __enter__(self) -> Block:
        return self.block

    def __exit__(self, *exception: object) -> None:
        if len(self._memory) <= LIMITS.window_bytes + LIMITS.block_bytes:
            _thread_state.free_buffers.append(self._memory)


def load_cached_window[T](owner: Hashable, key: Hashable, load: Callable[[], T]) -> T:
    """Return `load()`, cached in this thread under `owner` and `key`.

    Each `owner` has one entry. The cache keeps the `_MAX_CACHED_WINDOWS` most recently used entries, and
    is cleared after each job.
    """
    cache = _thread_state.cached_windows
    if owner in cache and cache[owner][0] == key:
        cache[owner] = cache.pop(owner)
    else:
        cache.pop(owner, None)
        if len(cache) >= _MAX_CACHED_WINDOWS:
            del cache[next(iter(cache))]
        cache[owner] = (key, load())
    window: T = cache[owner][1]
    return window


def clear_window_cache() -> None:
    _thread_state.cached_windows.clear()


def clear_buffer_pool() -> None:
    _thread_state.free_buffers.clear()


def view_bytes(block: Block) -> memoryview:
    """Return the memory of `block`, which must be flat and contiguous."""
    return block.view(np.uint8).data

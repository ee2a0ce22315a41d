"""Removal of temporary paths: when their owner exits, or earlier if the process must end."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

# Held while an output exists only under a temporary name that must not be removed.
COMMIT_LOCK = threading.RLock()

_pending_cleanups: set[Callable[[], None]] = set()


@contextmanager
def register_cleanup(cleanup: Callable[[], None]) -> Iterator[None]:
    """Call `cleanup` on exit. It must tolerate an earlier or concurrent call by `run_pending_cleanups`."""
    _pending_cleanups.add(cleanup)
    try:
        yield
    finally:
        cleanup()
        _pending_cleanups.discard(cleanup)


def run_pending_cleanups() -> None:
    """Remove all temporary paths, and block further commits. The process must exit afterwards."""
    COMMIT_LOCK.acquire()
    for cleanup in list(_pending_cleanups):
        with suppress(OSError):
            cleanup()

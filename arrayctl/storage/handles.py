"""A bounded pool of open files, so that a plan may refer to more files than a process may have open."""

import os
import sys
import threading
from collections.abc import Callable
from typing import Any

from arrayctl.errors import ArrayctlError

MAX_OPEN_HANDLES = 96

_lock = threading.Lock()
# The open handles that can be reopened, in the order in which they were opened.
_evictable_handles: dict[Handle[Any], None] = {}

if sys.platform != "win32":
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


class Handle[T]:
    """A resource that is opened on first use, and again after it is evicted or unpickled.

    `with handle as resource` pins the resource, so that it is never closed while a thread uses it.
    The owner of the handle must call `close`.
    """

    def __init__(self, open_resource: Callable[[], T], close_resource: Callable[[T], None]) -> None:
        self.resource: T | None = None
        self._open_resource = open_resource
        self._close_resource = close_resource
        self._pin_count = 0
        self._is_closed = False

    def __enter__(self) -> T:
        with _lock:
            if self.resource is not None:
                self._pin_count += 1
                return self.resource
        return self._open_and_pin()

    def __exit__(self, *exception: object) -> None:
        with _lock:
            self._pin_count -= 1
        if self._is_closed:
            self.evict()

    def _open_and_pin(self) -> T:
        if self._is_closed:
            raise ArrayctlError("a file was used after its task had ended")
        resource = self._open_resource()
        with _lock:
            if self.resource is None:
                self.resource, _evictable_handles[self] = resource, None
            pinned_resource = self.resource
            self._pin_count += 1
            excess_count = len(_evictable_handles) - MAX_OPEN_HANDLES
            oldest_handles = list(_evictable_handles)[:excess_count] if excess_count > 0 else []
        if pinned_resource is not resource:
            # Another thread opened it first.
            self._close_resource(resource)
        for handle in oldest_handles:
            handle.evict()
        return pinned_resource

    def evict(self) -> None:
        """Close the resource unless it is pinned."""
        with _lock:
            if self._pin_count or self.resource is None:
                return
            resource, self.resource = self.resource, None
            _evictable_handles.pop(self, None)
        self._close_resource(resource)

    def close(self) -> None:
        """Close the resource permanently: now, or when the last thread unpins it."""
        self._is_closed = True
        self.evict()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"resource": None, "_pin_count": 0}


def evict_idle_handles() -> None:
    """Close all reopenable resources that are not in use. Unpickled handles have no owner to close them."""
    with _lock:
        handles = list(_evictable_handles)
    for handle in handles:
        handle.evict()

"""Destinations of bytes: a file, which accepts any order, or a stream, which requires ascending order."""

import os
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial

from arrayctl.engine.thread_pool import OrderingBarrier, run_jobs
from arrayctl.errors import ArrayctlError
from arrayctl.storage.descriptors import Descriptor

_MIN_BACKGROUND_SYNC_BYTES = 16 << 20
_SYNC_INTERVAL_SECONDS = 0.01
_MAX_CONCURRENT_SYNCS = 8


class FileSink:
    def __init__(self, descriptor: Descriptor) -> None:
        self.descriptor = descriptor
        self.is_dirty = False

    def write(self, offset: int, data: memoryview, barrier: OrderingBarrier) -> None:
        self.descriptor.write(offset, data)
        self.is_dirty = True


class StreamSink:
    """A pipe or a device. Also stdout if it is a file, because under `>>` a write ignores its offset."""

    def __init__(self, descriptor: Descriptor) -> None:
        self.descriptor = descriptor

    def write(self, offset: int, data: memoryview, barrier: OrderingBarrier) -> None:
        barrier()
        with self.descriptor as fd:
            while data:
                data = data[os.write(fd, data) :]


type Sink = FileSink | StreamSink


@contextmanager
def sync_files_in_background(sinks: list[FileSink], byte_count: int) -> Iterator[None]:
    """If `byte_count` is large, fsync `sinks` repeatedly while they are written. The caller syncs last."""
    if byte_count < _MIN_BACKGROUND_SYNC_BYTES:
        yield
        return
    stop_event = threading.Event()
    # The kernel reports a failed write-back only once.
    errors: list[Exception] = []

    def sync_until_stopped() -> None:
        try:
            while not stop_event.wait(_SYNC_INTERVAL_SECONDS):
                for sink in sinks:
                    if sink.is_dirty and not stop_event.is_set():
                        sink.is_dirty = False
                        sink.descriptor.sync()
        except (OSError, ArrayctlError) as error:
            errors.append(error)

    thread = threading.Thread(target=sync_until_stopped, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop_event.set()
    thread.join()
    if errors:
        raise errors[0]


def sync_files(paths: list[str]) -> None:
    """Fsync `paths` concurrently, so that their disk latencies overlap."""
    run_jobs((partial(_sync_file, path) for path in paths), _MAX_CONCURRENT_SYNCS, threading.Event())


def _sync_file(path: str, barrier: OrderingBarrier) -> None:
    with closing(Descriptor.from_path(path, os.O_RDWR)) as descriptor:
        descriptor.sync()

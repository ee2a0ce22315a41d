"""MATLAB 5 to 7, through scipy, which loads each variable into memory.

scipy does not validate type codes, and a corrupt one crashes it, so it runs in a worker process.
"""

import atexit
import os
from collections import defaultdict
from contextlib import closing
from functools import partial
from typing import Any

import numpy as np

from arrayctl.errors import ArrayctlError, translate_parse_errors
from arrayctl.formats.base import ReadContext
from arrayctl.formats.elements import create_entries, get_storage_dtype
from arrayctl.model.arrays import InMemoryArray
from arrayctl.model.dataset import Entry, Listing, Text, add_entries
from arrayctl.storage.files import ByteSource, FileSource
from arrayctl.storage.worker_process import WorkerProcess

_HEADER_BYTES = 128

# Workers are reused, because importing scipy takes longer than parsing a small file. A fork needs its own.
_idle_workers_by_pid: defaultdict[int, list[WorkerProcess]] = defaultdict(list)


def read(source: ByteSource, context: ReadContext) -> Listing:
    assert isinstance(source, FileSource)
    if source.size <= _HEADER_BYTES:
        raise ArrayctlError(f"{source.label}: truncated after {source.size} bytes, before its first variable")
    leaves = _parse_in_worker(source, context.key)
    entries: dict[str, Entry] = {}
    with translate_parse_errors(source.label, "the MATLAB file"):
        while leaves:
            # Each array is released as soon as it has a row-major copy.
            add_entries(entries, _create_leaf_entries(*leaves.pop(), context))
    return Listing(dict(reversed(entries.items())))


def _parse_in_worker(source: FileSource, key: str) -> list[tuple[str, Any]]:
    idle_workers = _idle_workers_by_pid[os.getpid()]
    try:
        worker = idle_workers.pop()
    except IndexError:
        worker = WorkerProcess()
    result = None
    try:
        result = worker.call(partial(_parse_or_return_error, source, key))
    finally:
        # A corrupt file may have corrupted the worker's memory without crashing it.
        if isinstance(result, list):
            idle_workers.append(worker)
        else:
            worker.close()
    if isinstance(result, list):
        return result
    raise result or ArrayctlError(
        f"{source.label}: the MATLAB file is corrupt or too large for memory (scipy's parser crashed)"
    )


def _parse_or_return_error(source: FileSource, key: str) -> list[tuple[str, Any]] | ArrayctlError:
    from arrayctl.formats.matlab5.parser import parse_leaves

    try:
        with closing(source):
            return parse_leaves(source, key)
    except ArrayctlError as error:
        return error


@atexit.register
def _close_idle_workers() -> None:
    for worker in _idle_workers_by_pid.pop(os.getpid(), ()):
        worker.close()


def _create_leaf_entries(key: str, value: Any, context: ReadContext) -> dict[str, Entry]:
    if not isinstance(value, np.ndarray):
        return {key: Entry(value)}
    if value.dtype.kind == "U":
        strings = value.astype(object) if value.size else np.array([""], object)
        return {key: Entry(Text(strings.reshape(()) if strings.size == 1 else strings))}
    return create_entries(key, value.dtype, InMemoryArray(get_storage_dtype(value.dtype), value), context)

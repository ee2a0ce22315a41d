"""The system calls that differ between operating systems."""

import os
import sys
from contextlib import suppress
from functools import cache
from typing import Any

if sys.platform == "win32":
    import threading

    BINARY_FLAG = os.O_BINARY
    _seek_lock = threading.Lock()

    def read_at(fd: int, buffer: memoryview, offset: int) -> int:
        with _seek_lock:
            os.lseek(fd, offset, os.SEEK_SET)
            return os.readinto(fd, buffer)

    def write_at(fd: int, data: memoryview, offset: int) -> int:
        with _seek_lock:
            os.lseek(fd, offset, os.SEEK_SET)
            return os.write(fd, data)

    def sync_directory(path: str) -> None:
        """Do nothing: Windows cannot open a directory, and NTFS journals renames."""

else:
    BINARY_FLAG = 0
    write_at = os.pwrite

    def read_at(fd: int, buffer: memoryview, offset: int) -> int:
        return os.preadv(fd, [buffer], offset)

    def sync_directory(path: str) -> None:
        # Some network file systems, and directories without read permission, do not support this.
        with suppress(OSError):
            fd = os.open(path, os.O_RDONLY)
            try:
                os.fsync(fd)
            finally:
                os.close(fd)


@cache
def _load_libc() -> Any:
    import ctypes

    libc = ctypes.CDLL(None)
    libc.fallocate.argtypes = (ctypes.c_int, ctypes.c_int, ctypes.c_int64, ctypes.c_int64)
    return libc


def preallocate(fd: int, size: int) -> None:
    """Allocate the first `size` bytes of `fd` at once, which makes out-of-order writes faster."""
    if sys.platform == "linux":
        # `os.posix_fallocate` would write to every block where the file system lacks this call. A failure is
        # ignored, because a full disk is reported by the first write.
        _load_libc().fallocate(fd, 0, 0, size)


def increase_pipe_capacity(fd: int) -> None:
    """Let the pipe `fd` buffer a complete block. With the default 64 KiB, each takes 16 context switches."""
    if sys.platform == "linux":
        import fcntl

        with suppress(OSError):
            fcntl.fcntl(fd, fcntl.F_SETPIPE_SZ, 1 << 20)

"""Moves a complete temporary directory to its destination."""

import errno
import os
from contextlib import suppress

from arrayctl.engine.directory_index import INDEX_FILENAME
from arrayctl.engine.transactions.temporary import TEMPORARY_PREFIX
from arrayctl.storage.system import sync_directory


def list_visible_names(directory: str) -> list[str]:
    """Return the names in `directory`, except the temporary ones of this or an interrupted run."""
    return [name for name in os.listdir(directory) if not name.startswith(TEMPORARY_PREFIX)]


def must_keep_directory(path: str) -> bool:
    """Return whether `path` is a directory that cannot be renamed, or is in use as the working directory."""
    if not os.path.isdir(path):
        return False
    parent, probe = os.path.dirname(path), TEMPORARY_PREFIX + os.urandom(6).hex()
    if os.path.samefile(path, os.curdir) or os.path.ismount(path) or not os.access(parent, os.W_OK):
        return True
    try:
        # `ismount` misses a bind mount, for which this fails with EXDEV instead of ENOENT.
        os.rename(os.path.join(path, probe), os.path.join(parent, probe))
    except OSError as error:
        return error.errno == errno.EXDEV
    return False


def swap_directory(temporary_path: str, path: str, backup_path: str, replace: bool) -> None:
    """Rename `temporary_path` to `path`. With `replace`, what is at `path` goes to `backup_path` first."""
    try:
        if replace and os.path.exists(path):
            os.rename(path, backup_path)
        else:
            with suppress(FileNotFoundError):
                os.rmdir(path)
        os.rename(temporary_path, path)
    except BaseException:
        if os.path.exists(backup_path) and not os.path.exists(path):
            os.rename(backup_path, path)
        raise


def swap_contents(temporary_path: str, path: str, backup_path: str) -> None:
    """Move the contents of `path` to `backup_path`, and then those of `temporary_path` to `path`.

    The index is removed first and added last, so it exists only beside a complete set of files.
    """
    os.mkdir(backup_path, 0o700)
    old_names = sorted(list_visible_names(path), key=lambda name: name != INDEX_FILENAME)
    new_names = sorted(os.listdir(temporary_path), key=lambda name: name == INDEX_FILENAME)
    moves = [(os.path.join(path, name), os.path.join(backup_path, name)) for name in old_names]
    moves += [(os.path.join(temporary_path, name), os.path.join(path, name)) for name in new_names]
    started_moves = []
    try:
        for source, target in moves:
            if target == os.path.join(path, INDEX_FILENAME):
                sync_directory(path)
            started_moves.append((source, target))
            os.rename(source, target)
    except BaseException:
        for source, target in reversed(started_moves):
            if not os.path.lexists(source):
                os.rename(target, source)
        raise

"""Gives a new file or directory the access rights of the one that it replaces."""

import os
import stat
import sys
from contextlib import suppress


def copy_permissions(source: str, target: str) -> None:
    """Copy the mode, the ACL and, as far as this process may, the owner and group of `source` to `target`."""
    import shutil

    status = os.stat(source)
    if sys.platform != "win32":
        for owner, group in ((-1, status.st_gid), (status.st_uid, -1)):
            with suppress(OSError):
                os.chown(target, owner, group)
    # Some file systems have no permissions to set.
    with suppress(OSError):
        shutil.copystat(source, target)
        os.utime(target)
        if os.stat(target).st_gid != status.st_gid:
            # Another group must not gain the rights of the original one.
            os.chmod(target, stat.S_IMODE(status.st_mode) & ~stat.S_IRWXG)

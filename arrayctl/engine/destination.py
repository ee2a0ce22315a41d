"""The path of one output."""

import os
import re
from collections.abc import Collection
from typing import NamedTuple

from arrayctl.errors import ArrayctlError
from arrayctl.storage.input_spec import STDIO, is_stream

# The device and inode numbers.
type FileIdentity = tuple[int, int]

_FD_PATH = re.compile(r"/dev/stdout|(?:/dev|/proc/self)/fd/([0-9]+)")


class Destination(NamedTuple):
    # As the user would type it.
    path: str
    # With symbolic links resolved, so that a link is written through and not replaced. Empty for a stream.
    real_path: str

    @classmethod
    def from_path(cls, path: str) -> Destination:
        stream = cls(path, "")
        return stream if stream.fd is not None or is_stream(path) else cls(path, os.path.realpath(path))

    @property
    def fd(self) -> int | None:
        """The open file descriptor that `path` refers to, if any."""
        match = _FD_PATH.fullmatch(self.path)
        return 1 if self.path == STDIO else int(match[1] or 1) if match else None

    @property
    def label(self) -> str:
        return "stdout" if self.path == STDIO else self.path

    def get_identity(self) -> FileIdentity | None:
        return get_file_identity(self.real_path or (self.path if self.fd is None else self.fd))


def get_file_identity(file: str | int) -> FileIdentity | None:
    """Return None if the path or descriptor `file` does not exist."""
    try:
        status = os.stat(file)
    except OSError:
        return None
    return status.st_dev, status.st_ino


def validate_output_is_not_input(
    label: str, identity: FileIdentity | None, input_identities: Collection[FileIdentity | None]
) -> None:
    if identity and identity in input_identities:
        raise ArrayctlError(f"{label} is both an output and an input; pass a different --output")


def create_exists_error(label: str) -> ArrayctlError:
    return ArrayctlError(f"{label} exists already; replace it with --force, or pass a different --output")

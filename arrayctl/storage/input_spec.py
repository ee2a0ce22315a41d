"""The name of one input: FILE, FILE:KEY, a directory, or "-" for stdin."""

import os
import re
import stat
from typing import NamedTuple

from arrayctl.errors import UsageError
from arrayctl.format_specs import detect_directory_format
from arrayctl.messages import format_array_label

STDIO = "-"

type Path = str | os.PathLike[str]


class InputSpec(NamedTuple):
    # As the user would type it.
    path: str
    absolute_path: str
    key: str = ""
    # Its directory, relative to the directory that the user named; None if the user named this input itself.
    subdirectory: str | None = None

    @property
    def file_label(self) -> str:
        return "stdin" if self.path == STDIO else self.path

    @property
    def label(self) -> str:
        return format_array_label(self.file_label, self.key)

    @property
    def stem(self) -> str:
        """The file name without its suffix, followed by the key. It contains no path separator."""
        stem = os.path.splitext(os.path.basename(self.file_label))[0]
        return ".".join([stem, *filter(None, re.split(r"[/\\:]", self.key))])

    @property
    def relative_stem(self) -> str:
        """`subdirectory` and `stem`, joined by "/"."""
        return "/".join(filter(None, [*(self.subdirectory or "").split(os.sep), self.stem]))

    @property
    def is_stream(self) -> bool:
        return self.subdirectory is None and (self.path == STDIO or is_stream(self.absolute_path))

    @property
    def is_batch_directory(self) -> bool:
        """Whether it is a directory that stands for its files, because no format claims it."""
        return self.path != STDIO and os.path.isdir(self.path) and not detect_directory_format(self.path)

    def is_smaller_than(self, byte_count: int) -> bool:
        """Return whether it is a regular file of less than `byte_count` bytes."""
        try:
            status = os.stat(self.absolute_path)
        except OSError, ValueError:
            return False
        return self.path != STDIO and stat.S_ISREG(status.st_mode) and status.st_size < byte_count


def is_stream(path: str) -> bool:
    """Return whether `path` is a pipe or a device."""
    try:
        mode = os.stat(path).st_mode
    except OSError, ValueError:
        return False
    return not stat.S_ISREG(mode) and not stat.S_ISDIR(mode)


def parse_input(name: Path) -> InputSpec:
    """Split `name` into a key and the longest existing path that ends at a colon or at the end of `name`."""
    path = text = os.fspath(name)
    while path and path != STDIO and not os.path.exists(path):
        path = path.rpartition(":")[0]
    if not path:
        return InputSpec(text, os.path.abspath(text))
    key = text[len(path) + 1 :].strip("/")
    return InputSpec(path.rstrip("/" + os.sep) or path, os.path.abspath(path), key)


def parse_single_input(name: Path) -> InputSpec:
    """Like `parse_input`, but raise if `name` is a directory of inputs."""
    spec = parse_input(name)
    if spec.is_batch_directory:
        raise UsageError(f"{spec.path} is a directory; expected one file")
    return spec

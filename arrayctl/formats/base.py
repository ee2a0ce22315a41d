"""The contexts in which readers and writers run."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import NamedTuple

from arrayctl.model.arrays import Array
from arrayctl.model.buffers import Block
from arrayctl.model.dtypes import DType
from arrayctl.model.scanner import Scanner
from arrayctl.storage.files import ByteSource, FileSource
from arrayctl.storage.scratch import ScratchSpace
from arrayctl.storage.streams import StreamSource


@dataclass
class ReadContext:
    # Names the input in errors and notes.
    label: str
    scratch: ScratchSpace
    # Its callbacks run when the task ends.
    cleanup: ExitStack
    add_note: Callable[[str], None]
    stage_arrays: Callable[[list[Array]], None]
    # Only this array or group is requested, so a reader may omit the others.
    key: str = ""
    raw: bool = False
    follow_outside: bool = False
    reinterpret: DType | None = None
    # The argument of --binary.
    binary: str | None = None
    # Runs the parallel passes of a reader that must decode data to learn its shape.
    scanner: Scanner = field(kw_only=True)
    # Every file that the data comes from. None of them may change, or be overwritten by an output.
    files: list[FileSource] = field(default_factory=list)
    # Directories with too many files to list in `files`. No output may replace a file under them.
    directories: list[str] = field(default_factory=list)

    def open_file(self, path: str, label: str | None = None) -> FileSource:
        file = FileSource(path, label)
        self.cleanup.callback(file.close)
        self.files.append(file)
        return file

    def spool_stream(self, stream: ByteSource) -> FileSource:
        """Copy the unread bytes of `stream` to a scratch file, for a reader that must seek."""
        assert isinstance(stream, StreamSource)
        file = self.scratch.create_file(is_named=True)
        stream.copy_remaining_bytes(file.append)
        return self.open_file(file.path, self.label)

    def read_all(self, array: Array) -> Block:
        """Load `array` into memory. If it is sequential, it cannot be read again."""
        self.stage_arrays([array])
        return array.read_all()


class WriteContext(NamedTuple):
    add_note: Callable[[str], None]
    compress: bool = False

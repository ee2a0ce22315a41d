"""The steps by which one output is written and committed."""

import os
from abc import ABC, abstractmethod
from typing import NamedTuple

from arrayctl.engine.context import TaskContext
from arrayctl.engine.destination import Destination
from arrayctl.engine.output_content import OutputConfig, OutputContent
from arrayctl.engine.transactions.temporary import TemporarySpace
from arrayctl.formats.layout import AnyLayout


class PendingOutput(NamedTuple):
    # The size of each file, in bytes.
    sizes: list[int]
    # Empty if there is nothing to commit.
    temporary_path: str = ""
    # Files that the caller must fsync before the commit, so that those of many outputs can overlap.
    unsynced_paths: tuple[str, ...] = ()


class Transaction(ABC):
    """A picklable output. `write` may run in another process, and more than once; `commit` runs once."""

    # Whether `write` itself sends tasks to the cluster, and counts its files in the progress.
    distributes_files = False

    def __init__(self, destination: Destination, config: OutputConfig, space: TemporarySpace) -> None:
        self.destination = destination
        self.config = config
        self.space = space
        # The existing directory that receives the temporary files; None for a stream.
        self.parent_directory = space.register_directory(self.get_parent()) if destination.real_path else None

    def get_parent(self) -> str:
        return os.path.dirname(self.destination.real_path)

    @abstractmethod
    def validate_destination(self) -> None:
        """Raise if the output cannot or must not replace what is at the destination."""

    @abstractmethod
    def validate_content(self, content: OutputContent) -> None:
        """Raise if writing `content` would overwrite one of its inputs."""

    @abstractmethod
    def write(self, content: OutputContent, first_layout: AnyLayout, context: TaskContext) -> PendingOutput:
        """Write `content`, whose arrays are staged, and verify its inputs."""

    @abstractmethod
    def commit(self, temporary_path: str) -> None: ...

"""An output that is one regular file."""

import os

from arrayctl.engine.context import TaskContext
from arrayctl.engine.destination import (
    create_exists_error,
    get_file_identity,
    validate_output_is_not_input,
)
from arrayctl.engine.output_content import OutputContent
from arrayctl.engine.transactions.base import PendingOutput, Transaction
from arrayctl.errors import ArrayctlError
from arrayctl.formats.layout import AnyLayout
from arrayctl.storage.permissions import copy_permissions


class FileTransaction(Transaction):
    parent_directory: str

    def validate_destination(self) -> None:
        path, real_path = self.destination
        if os.path.exists(real_path):
            if os.path.isdir(real_path):
                raise ArrayctlError(f"output path {path} is a directory; pass a different --output")
            if not self.config.force:
                raise create_exists_error(path)

    def validate_content(self, content: OutputContent) -> None:
        path, real_path = self.destination
        if self.config.force and (identity := self.destination.get_identity()):
            validate_output_is_not_input(path, identity, content.input_identities)
            # An input that is a directory, such as a Zarr store, includes every file under it.
            while real_path != (real_path := os.path.dirname(real_path)):
                validate_output_is_not_input(path, get_file_identity(real_path), content.input_identities)

    def write(self, content: OutputContent, first_layout: AnyLayout, context: TaskContext) -> PendingOutput:
        # Until the commit gives it the permissions of the file that it replaces.
        is_private = self.config.force and os.path.exists(self.destination.real_path)
        (path,), sizes = self.space.write_files(
            [first_layout],
            self.parent_directory,
            self.destination.path,
            context,
            content.verify_inputs,
            is_private,
        )
        return PendingOutput(sizes, path, (path,))

    def commit(self, temporary_path: str) -> None:
        path, real_path = self.destination
        self.space.create_directories(self.get_parent(), self.parent_directory)
        if not self.config.force:
            try:
                # Unlike a rename, this fails if a concurrent run has created the output.
                os.link(temporary_path, real_path)
            except OSError:
                # Some file systems have no hard links.
                if os.path.lexists(real_path):
                    raise create_exists_error(path) from None
            else:
                os.unlink(temporary_path)
                return
        elif os.path.exists(real_path):
            copy_permissions(real_path, temporary_path)
        os.replace(temporary_path, real_path)

"""An output that is stdout, a pipe or a device. A failure leaves it without its trailer."""

import os
from contextlib import closing

from arrayctl.engine.context import TaskContext
from arrayctl.engine.destination import validate_output_is_not_input
from arrayctl.engine.layout_writer import write_layouts
from arrayctl.engine.output_content import OutputContent
from arrayctl.engine.sinks import StreamSink
from arrayctl.engine.transactions.base import PendingOutput, Transaction
from arrayctl.errors import UsageError, translate_os_errors
from arrayctl.formats.layout import AnyLayout
from arrayctl.storage.descriptors import Descriptor, open_fd
from arrayctl.storage.system import increase_pipe_capacity


class StreamTransaction(Transaction):
    def validate_destination(self) -> None:
        """Do nothing: a stream replaces no file."""

    def validate_content(self, content: OutputContent) -> None:
        validate_output_is_not_input(
            self.destination.label, self.destination.get_identity(), content.input_identities
        )

    def write(self, content: OutputContent, first_layout: AnyLayout, context: TaskContext) -> PendingOutput:
        destination = self.destination
        with translate_os_errors(f"cannot write to {destination.label}"):
            fd = open_fd(destination.path, os.O_WRONLY) if destination.fd is None else os.dup(destination.fd)
            with closing(Descriptor.from_fd(fd)) as descriptor:
                if os.isatty(fd):
                    raise UsageError(
                        f"{destination.label} is a terminal, and the output is binary; "
                        "redirect it, or pass -o FILE"
                    )
                increase_pipe_capacity(fd)
                outputs = [(first_layout, StreamSink(descriptor))]
                return PendingOutput(write_layouts(outputs, context, content.verify_inputs))

    def commit(self, temporary_path: str) -> None:
        """Do nothing: `write` has delivered the bytes."""

"""The options that say which arrays have rows."""

from collections.abc import Callable
from typing import Any

import click

from arrayctl.cli.options import PATH, SharedOption


def add_table_options[F: Callable[..., Any]](command: F) -> F:
    """Apply this before `add_write_command_options`, which determines the order of the sections."""
    for add_option in (
        click.option(
            "--whole",
            cls=SharedOption,
            section="Combining",
            multiple=True,
            metavar="GLOB",
            help="These arrays have no rows: keep one copy of them in every output. Repeatable.",
        ),
        click.option(
            "--lengths",
            cls=SharedOption,
            section="Combining",
            multiple=True,
            type=PATH,
            metavar="[GLOB=]LENGTHS",
            help="Make arrays the values of ragged rows. LENGTHS is a file or a key. Repeatable.",
        ),
    ):
        command = add_option(command)
    return command

"""The `info` command."""

import sys
from typing import Any

import click

from arrayctl.cli import options
from arrayctl.cli.options import PATH, Command
from arrayctl.cli.runner import run_command


@click.command(cls=Command)
@click.argument("inputs", nargs=-1, required=True, type=PATH, metavar="INPUT...")
@click.option(
    "--stats", is_flag=True, help="Read the values too: range, mean, NaNs, narrowest dtype, histogram."
)
@click.option(
    "--all", "show_all", is_flag=True, help="On a terminal, do not collapse long runs of similar arrays."
)
@options.add_read_options
@options.add_run_options
def info(show_all: bool, **arguments: Any) -> None:
    """Show the contents of files, from their headers.

    \b
      arrayctl info data.h5
      arrayctl info data.h5:train --stats
    """
    import shutil

    from arrayctl.cli.info_tree import format_info_report, wrap_lines

    is_terminal = sys.stdout.isatty()

    def print_report(report: dict[str, Any]) -> None:
        lines = format_info_report(report, is_terminal and not show_all)
        if is_terminal:
            lines = wrap_lines(lines, shutil.get_terminal_size().columns)
        click.echo("\n".join(lines))

    run_command("info", arguments, print_report)

"""The `split` command."""

from typing import Any

import click

from arrayctl.cli import options
from arrayctl.cli.options import PATH, Command
from arrayctl.cli.table_options import add_table_options
from arrayctl.cli.write_runner import run_write_command


@click.command(cls=Command)
@click.argument("inputs", nargs=-1, required=True, type=PATH, metavar="LENGTHS...")
@click.option("-n", type=int, required=True, metavar="N", help="The number of pieces for each length.")
@click.option(
    "--values",
    multiple=True,
    type=PATH,
    help="The values that the lengths describe. Writes values, lengths and offsets. Repeatable.",
)
@click.option(
    "--parts", is_flag=True, help="Write a directory of N files; file j contains piece j of every segment."
)
@click.option("--offsets", is_flag=True, help="The input contains offsets, not lengths.")
@options.add_write_command_options
@add_table_options
def split(**arguments: Any) -> None:
    """Split each length into N that sum to it.

    The pieces are as even as possible, larger first: with -n 3, 9 4 5 becomes 3 3 3 2 1 1 2 2 1.
    A dataset with ragged columns as LENGTHS supplies its own values.

    \b
      arrayctl split lengths.npy -n 3
      arrayctl split lengths.npy -n 4 --values tokens.npy --parts
    """
    run_write_command("split", arguments)

"""The `cast` command."""

from typing import Any

import click

from arrayctl.cli import options
from arrayctl.cli.options import PATH, Command
from arrayctl.cli.table_options import add_table_options
from arrayctl.cli.write_runner import run_write_command


@click.command(cls=Command)
@click.argument("inputs", nargs=-1, required=True, type=PATH, metavar="INPUT...")
@options.add_write_command_options
@add_table_options
def cast(**arguments: Any) -> None:
    """Change dtypes, with every value checked.

    A value that does not fit is an error with its index, and leaves no output. Floats are rounded once,
    to nearest. Without -o, in.npy becomes in.DTYPE.pt.

    \b
      arrayctl cast in.npy --to int32
      arrayctl cast data.h5 --to float16 --to 'labels=uint8' -o data.pt
      cat in.npy | arrayctl cast - --to bfloat16 > out.pt
    """
    run_write_command("cast", arguments)

"""The `convert` command."""

from typing import Any

import click

from arrayctl.cli import options
from arrayctl.cli.options import PATH, Command
from arrayctl.cli.table_options import add_table_options
from arrayctl.cli.write_runner import run_write_command


@click.command(cls=Command)
@click.argument("inputs", nargs=-1, required=True, type=PATH, metavar="INPUT...")
@click.option(
    "--pack", is_flag=True, help="Join all arrays into one file of values, lengths, offsets and names."
)
@options.add_write_command_options
@add_table_options
def convert(**arguments: Any) -> None:
    """Change the format.

    Without -o, in.npy becomes in.pt. With several inputs, one that fails does not stop the rest.

    \b
      arrayctl convert data.h5:train/x
      arrayctl convert model.pt -o model.safetensors
      arrayctl convert days/ --concat -o all.pt
      arrayctl convert utterances/ --pack -o all.pt
    """
    run_write_command("convert", arguments)

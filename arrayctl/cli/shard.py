"""The `shard` command."""

from typing import Any

import click

from arrayctl.cli import options
from arrayctl.cli.options import PATH, Command
from arrayctl.cli.table_options import add_table_options
from arrayctl.cli.write_runner import run_write_command


@click.command(cls=Command)
@click.argument("inputs", nargs=-1, required=True, type=PATH, metavar="INPUT...")
@click.option("-n", type=int, metavar="N", help="Write exactly N shards, in all sets together.")
@click.option("--max-size", metavar="SIZE", help="Keep each file within SIZE, such as 500MB or 2GiB.")
@click.option("--ratio", metavar="NAME=SHARE,...", help="Write named sets, such as train=8,val=1,test=1.")
@click.option("--shuffle", type=int, metavar="SEED", help="Permute the rows first.")
@click.option("--stratify", metavar="KEY", help="Divide each value of KEY by --ratio.")
@click.option("--group", metavar="KEY", help="Keep the rows that share a value of KEY in one set.")
@click.option("--by-key", is_flag=True, help="Divide complete tensors by --max-size, into a model directory.")
@options.add_write_command_options
@add_table_options
def shard(**arguments: Any) -> None:
    """Divide a dataset along its first axis, into a directory of files.

    Several inputs are the columns of one dataset, unless --concat or --stack is given. With -n or
    --max-size, each set of --ratio is a directory. Without -o, in.npy becomes in.shards/.

    \b
      arrayctl shard x.npy y.npy -n 16 --shuffle 0
      arrayctl shard data.h5 --ratio train=8,val=1,test=1 --whole classes
      arrayctl shard robot.h5:data --stack --ratio train=9,val=1 -n 10 --shuffle 0
    """
    run_write_command("shard", arguments)

"""The `arrayctl` command: its subcommands, signals and exit codes."""

import gc
import os
import sys
from contextlib import suppress
from typing import NoReturn

import click

from arrayctl.cli.cast import cast
from arrayctl.cli.convert import convert
from arrayctl.cli.diff import diff
from arrayctl.cli.info import info
from arrayctl.cli.shard import shard
from arrayctl.cli.signals import StopSignalHandler
from arrayctl.cli.split import split


class _UnsortedGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)


@click.group(
    cls=_UnsortedGroup,
    commands=[cast, convert, split, shard, info, diff],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="arrayctl")
def arrayctl() -> None:
    """Convert, cast, split and shard array datasets: exact, in flat memory, at the speed of a copy.

    Writes .pt, .npy, .npz, .safetensors and HDF5, and also reads Parquet, Arrow, Zarr, MATLAB, pickles,
    token files and model directories. An input is FILE, FILE:KEY for one array or group in it, a
    directory, or - for stdin.

    \b
    The writing commands run one pipeline, in this order:
      select keys, combine, rename, attach lengths, select rows,
      reshape rows, cast, split or shard, write

    \b
      arrayctl info data.h5
      arrayctl cast data.h5 --to bfloat16 -o data.pt
      arrayctl shard x.npy y.npy -n 16 --shuffle 0
    """


def main() -> NoReturn:
    # numpy would start a BLAS thread for each CPU, and none is ever used.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Imports and header parsing allocate many objects and no garbage.
    gc.set_threshold(100_000, 100)
    stop_handler = StopSignalHandler()
    exit_code = 0
    try:
        arrayctl(prog_name="arrayctl")
    except SystemExit as request:
        exit_code = int(request.code or 0)
    with suppress(OSError):
        sys.stderr.flush()
        sys.stdout.flush()
    # All output is on disk. Finalizing the interpreter would only take time, or wait for a blocked thread.
    os._exit(stop_handler.exit_code or exit_code)

"""The options that commands share, and a help page that shows them in sections."""

from collections.abc import Callable
from typing import Any, get_args

import click
from click.shell_completion import CompletionItem

from arrayctl.choices import DTYPES, Compression, Overflow, Rounding, Scaling, Underflow
from arrayctl.format_specs import OUTPUT_FORMATS


class SharedOption(click.Option):
    def __init__(self, *args: Any, section: str, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.section = section


class Command(click.Command):
    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections: dict[str, list[tuple[str, str]]] = {}
        for param in self.get_params(ctx):
            if isinstance(param, click.Option) and (record := param.get_help_record(ctx)):
                title = "Running" if "--help" in param.opts else getattr(param, "section", "Options")
                sections.setdefault(title, []).append(record)
        for title, records in sections.items():
            with formatter.section(title):
                formatter.write_dl(records, col_max=24)


def _create_section[F: Callable[..., Any]](
    title: str, *options: tuple[list[str], dict[str, Any]]
) -> Callable[[F], F]:
    def decorate(command: F) -> F:
        for names, settings in reversed(options):
            command = click.option(*names, cls=SharedOption, section=title, **settings)(command)
        return command

    return decorate


def _define_option(names: str, help: str, **settings: Any) -> tuple[list[str], dict[str, Any]]:
    return names.split(), {"help": help, **settings}


def _define_flag(names: str, help: str) -> tuple[list[str], dict[str, Any]]:
    return _define_option(names, help, is_flag=True)


def _complete_dtype(ctx: click.Context, param: click.Parameter, incomplete: str) -> list[CompletionItem]:
    glob, separator, prefix = incomplete.rpartition("=")
    names = [*DTYPES, "keep"] if separator else DTYPES
    return [CompletionItem(glob + separator + name) for name in names if name.startswith(prefix)]


# Not validated here, because it may be FILE:KEY. The type enables completion.
PATH = click.Path(readable=False)

add_combine_options = _create_section(
    "Combining",
    _define_flag("--merge", "Join the inputs side by side, as columns. NAME=INPUT names one."),
    _define_flag("--concat", "Append the inputs' rows."),
    _define_flag("--stack", "Make each input, or each child of a single input, one row."),
    _define_flag("--ragged", "With --stack, make every column ragged, even if the lengths are equal."),
    _define_option("--rename", "Replace the key prefix OLD. Repeatable.", multiple=True, metavar="OLD=NEW"),
)

add_selection_options = _create_section(
    "Selecting rows",
    _define_option("--separator", "End a ragged row after each token ID.", type=int, metavar="ID"),
    _define_option("--rows", "Select a Python slice of the rows.", metavar="START:STOP[:STEP]"),
    _define_option(
        "--index", "Select rows by their indexes, or by a boolean mask.", type=PATH, metavar="INPUT"
    ),
    _define_option(
        "--where",
        "Select the matching rows, as with 'lengths>=32'. Repeatable.",
        multiple=True,
        metavar="'KEY OP VALUE'",
    ),
)

add_reshape_options = _create_section(
    "Reshaping rows",
    _define_option(
        "--truncate", "Keep the first N values of each ragged row.", multiple=True, metavar="[GLOB=]N"
    ),
    _define_option(
        "--pad", "Pad ragged rows to N values, or to the longest.", multiple=True, metavar="[GLOB=]N|max"
    ),
    _define_option(
        "--pad-value", "The value to pad with (default: 0).", multiple=True, metavar="[GLOB=]VALUE"
    ),
    _define_option("--chunk", "Join all values, and divide them into rows of N.", type=int, metavar="N"),
    _define_flag("--drop-last", "With --chunk, drop an incomplete last row instead of padding it."),
    _define_option("--bin-pack", "Pack complete ragged rows into rows of N.", type=int, metavar="N"),
    _define_flag("--dense", "Expand sparse matrices."),
)

add_cast_options = _create_section(
    "Casting",
    _define_option(
        "--to",
        "The dtype. A bare one casts the arrays of its own kind and copies the rest; GLOB=DTYPE and "
        f"GLOB=keep select arrays explicitly, and the last match wins. One of {', '.join(DTYPES)}.",
        multiple=True,
        metavar="[GLOB=]DTYPE",
        shell_complete=_complete_dtype,
    ),
    _define_option(
        "--round", "How floats become integers (default: trunc).", type=click.Choice(get_args(Rounding))
    ),
    _define_option(
        "--overflow",
        "For a value that does not fit (default: error). wrap is for integers.",
        type=click.Choice(get_args(Overflow)),
    ),
    _define_option(
        "--nan", "What NaN becomes in an integer or bool (default: an error).", type=int, metavar="VALUE"
    ),
    _define_option(
        "--underflow",
        "If most non-zero values of an array become zero (default: error).",
        type=click.Choice(get_args(Underflow)),
    ),
    _define_option(
        "--scale",
        "Scale to the range of an 8-bit dtype, and write the factors as KEY_scale.",
        type=click.Choice(get_args(Scaling)),
    ),
    _define_flag("--exact", "Make any change of value an error."),
    _define_option(
        "--device", "Where casts run: cpu (the default), cuda or cuda:N.", default="cpu", metavar="DEVICE"
    ),
    _define_option(
        "--pin-memory/--no-pin-memory", "Stage CUDA copies in pinned memory (the default).", default=True
    ),
)

add_read_options = _create_section(
    "Reading",
    _define_option(
        "-k --key", "Select only these arrays or groups. Repeatable.", multiple=True, metavar="GLOB"
    ),
    _define_option("--exclude", "Skip these arrays or groups. Repeatable.", multiple=True, metavar="GLOB"),
    _define_option(
        "--as reinterpret",
        "Read anonymous bytes (such as V2) as this dtype.",
        metavar="DTYPE",
        shell_complete=_complete_dtype,
    ),
    _define_option(
        "--binary", "Read a headerless file, such as uint16 or float32,768.", metavar="DTYPE[,SHAPE]"
    ),
    _define_flag("--raw", "Read stored values, without netCDF, xarray or MATLAB decoding."),
    _define_flag("--follow-outside", "Let an input refer to files outside its own directory."),
)

add_output_options = _create_section(
    "Writing",
    _define_option(
        "-o --output", "A file, a directory, or - for stdout (default: beside the input).", type=PATH
    ),
    _define_option(
        "--format",
        "The format (default: by the output's suffix, else pt).",
        type=click.Choice(OUTPUT_FORMATS),
    ),
    _define_option("--compress", "Compress HDF5 output.", type=click.Choice(get_args(Compression))),
    _define_flag("--attrs", "Keep attributes in a .pt file, under __attrs__."),
    _define_flag("-f --force", "Replace an existing output."),
    _define_flag("--skip-existing", "Skip outputs that exist, to resume a batch."),
    _define_flag("--dry-run", "Print the plan, and write nothing."),
    _define_option("--scheduler", "Write the files on this Dask cluster.", metavar="ADDRESS"),
)

add_run_options = _create_section(
    "Running",
    _define_option(
        "--threads", "Worker threads (default: the CPUs that may be used).", type=int, metavar="N"
    ),
    _define_option("--temp-dir", "The directory for scratch files (default: beside the output).", type=PATH),
    _define_flag("--json as_json", "Print one JSON report."),
    _define_flag("-q --quiet", "Print no notes and no progress."),
)


def add_write_command_options[F: Callable[..., Any]](command: F) -> F:
    """Add the sections in the order of the pipeline."""
    sections = (add_read_options, add_combine_options, add_selection_options, add_reshape_options)
    for add_section in reversed((*sections, add_cast_options, add_output_options, add_run_options)):
        command = add_section(command)
    return command

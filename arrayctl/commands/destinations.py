"""Chooses the path and the format of each output."""

import os

from arrayctl.commands.config import WriteOptions, parse_temp_dir
from arrayctl.engine.destination import Destination
from arrayctl.engine.output_content import OutputConfig
from arrayctl.errors import UsageError
from arrayctl.format_specs import FORMAT_SPECS, OUTPUT_SUFFIXES, get_suffix
from arrayctl.storage.input_spec import STDIO, InputSpec, Path


def parse_output_config(options: WriteOptions, filename: str | None = None) -> OutputConfig:
    """`filename` is the output file that the user named, if any."""
    format_name = options.get("format") or OUTPUT_SUFFIXES.get(get_suffix(filename or ""))
    if not format_name and filename and Destination.from_path(filename).real_path:
        raise UsageError(
            f"the suffix of {filename} names no format: use {', '.join(OUTPUT_SUFFIXES)}, pass --format, "
            "or end the path with / for a directory"
        )
    config = OutputConfig(
        format_name or "pt",
        bool(options.get("compress")),
        options.get("attrs", False),
        options.get("force", False),
        options.get("skip_existing", False),
        options.get("dry_run", False),
        parse_temp_dir(options),
        options.get("scheduler"),
    )
    if config.compress and not FORMAT_SPECS[config.format].supports_compression:
        names = ", ".join(spec.display_name for spec in FORMAT_SPECS.values() if spec.supports_compression)
        raise UsageError(f"--compress is for {names} output only, but the format is {config.format}")
    if config.attrs and not config.keeps_attributes:
        raise UsageError(f"a .{config.format} file cannot store attributes; write .pt or .h5")
    if config.force and config.skip_existing:
        raise UsageError("--force and --skip-existing are mutually exclusive")
    return config


def resolve_directory_destination(source: InputSpec, tag: str, options: WriteOptions) -> Destination:
    """Without -o, the directory is beside `source`, and has `tag` as its suffix."""
    path = _parse_output_path(options) or (STDIO if source.is_stream else None)
    if path == STDIO:
        raise UsageError("the output is a directory, which cannot go to stdout; pass -o DIRECTORY")
    path = path or _get_sibling_path(source, _format_default_name(source, tag))
    return Destination(path, os.path.realpath(path))


def resolve_file_destinations(
    sources: list[InputSpec], tag: str, options: WriteOptions, is_batch: bool
) -> tuple[list[Destination], OutputConfig]:
    """Return a destination for each of `sources`. Default names have `tag` before their suffix."""
    output = _parse_output_path(options)
    if is_batch and output and not _is_directory(output):
        if not is_file_output(output):
            output = os.path.join(output, "")
        elif len(sources) > 1:
            raise UsageError(
                f"{len(sources):,} inputs cannot all be written to {output}; pass -o DIRECTORY, or combine "
                "them: --merge joins columns, --concat appends rows, and --stack makes each input a row"
            )
    if output and not _is_directory(output):
        return [Destination.from_path(output)], parse_output_config(options, output)

    config = parse_output_config(options)
    destinations = []
    real_directories: dict[str, str] = {}
    for source in sources:
        if source.is_stream and not output:
            if len(sources) > 1:
                raise UsageError("with a pipe among several inputs, pass -o DIRECTORY")
            return [Destination.from_path(STDIO)], config
        name = _format_default_name(source, tag, config.format)
        path = (
            os.path.join(output, source.subdirectory or "", name)
            if output
            else _get_sibling_path(source, name)
        )
        if os.path.lexists(path):
            destinations.append(Destination.from_path(path))
        else:
            # `realpath` makes a system call for each component, which adds up over thousands of files.
            if (directory := os.path.dirname(path)) not in real_directories:
                real_directories[directory] = os.path.realpath(directory)
            destinations.append(Destination(path, os.path.join(real_directories[directory], name)))
    return destinations, config


def is_file_output(output: Path | None) -> bool:
    """Return whether `output` is a file or a stream even for a batch, which could also name a directory."""
    if not (path := os.fspath(output or "")) or _is_directory(path):
        return False
    return (
        get_suffix(path) in OUTPUT_SUFFIXES
        or os.path.exists(path)
        or not Destination.from_path(path).real_path
    )


def _parse_output_path(options: WriteOptions) -> str | None:
    if (output := options.get("output")) is not None and not os.fspath(output):
        raise UsageError("-o is empty; expected a path")
    return None if output is None else os.fspath(output)


def _is_directory(output: str) -> bool:
    return output != STDIO and (output.endswith(("/", os.sep)) or os.path.isdir(output))


def _format_default_name(source: InputSpec, *suffixes: str) -> str:
    return ".".join(filter(None, (source.stem, *suffixes)))


def _get_sibling_path(source: InputSpec, name: str) -> str:
    return os.path.join(os.path.dirname(source.path), name)

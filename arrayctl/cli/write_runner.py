"""Runs a command that writes files, and prints their paths or the plan."""

import os
import sys
from functools import partial
from typing import Any

import click

from arrayctl.cli.console import print_message
from arrayctl.cli.runner import run_command
from arrayctl.format_specs import OUTPUT_SUFFIXES, get_suffix
from arrayctl.messages import escape_control_characters, format_byte_count, format_names

_STDOUT_PATHS = ("-", "/dev/stdout", "/dev/fd/1")


def run_write_command(name: str, arguments: dict[str, Any]) -> None:
    output, inputs = arguments["output"], arguments["inputs"]
    if (
        arguments["as_json"]
        and not arguments["dry_run"]
        and (output == "-" or (not output and "-" in inputs))
    ):
        raise click.UsageError("stdout cannot carry both the data and --json; pass -o FILE")
    can_stream = output is None and name != "shard" and not arguments.get("parts")
    run_command(name, arguments, partial(_print_report, can_stream, arguments["quiet"]))


def _print_report(can_stream: bool, quiet: bool, report: Any) -> None:
    paths = [output["path"] for output in report["outputs"] if output["path"] not in _STDOUT_PATHS]
    if report["dry_run"]:
        for output in report["outputs"]:
            _print_plan(output)
    elif paths:
        lines = map(escape_control_characters, paths) if sys.stdout.isatty() else paths
        click.echo(os.fsencode("\n".join(lines)))
        is_array_file = get_suffix(os.path.realpath("/dev/stdout")) in OUTPUT_SUFFIXES
        if can_stream and is_array_file and len(paths) == 1 and not quiet:
            message = f"the data went to {paths[0]}, not to stdout; -o - sends it there"
            print_message("note", message, "yellow")
    if report["skipped"] and not quiet:
        print_message("note", f"skipped, because they exist: {format_names(report['skipped'], 3)}", "yellow")


def _print_plan(output: dict[str, Any]) -> None:
    lines = [
        f"{output['input']} -> {output['path']}  ({output['format']}, {format_byte_count(output['bytes'])})"
    ]
    lines += [f"  {a['key'] or '(array)'}  {a['dtype']}  {tuple(a['shape'])}" for a in output["arrays"]]
    click.echo("\n".join(map(escape_control_characters, lines)))

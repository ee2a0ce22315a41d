"""Calls the public function of a command: progress and notes on stderr, then the result or the error."""

import json
import sys
from collections.abc import Callable
from typing import Any

import click

import arrayctl
from arrayctl.cli.console import print_message
from arrayctl.cli.progress import ProgressDisplay
from arrayctl.errors import ArrayctlError, BatchError, UsageError, translate_os_errors

_BROKEN_PIPE_EXIT_CODE = 141


def run_command(
    name: str, arguments: dict[str, Any], print_report: Callable[[Any], None], failure_code: int = 1
) -> Any:
    """Call `arrayctl.<name>(**arguments)`, and pass its report to `print_report` unless --json is given."""
    as_json, quiet = arguments.pop("as_json"), arguments.pop("quiet")
    try:
        failure: ArrayctlError | None = None
        try:
            with ProgressDisplay(quiet) as display:
                report = getattr(arrayctl, name)(**arguments, progress=display)
        except BatchError as error:
            report, failure = error.report, error
        except ArrayctlError as error:
            if not as_json or isinstance(error, UsageError):
                raise
            report, failure = error.report or {"failed": [{"input": "", "error": str(error)}]}, error
        with translate_os_errors("cannot write to stdout"):
            click.echo(json.dumps(report, indent=2)) if as_json else print_report(report)
        if failure:
            raise failure
    except BrokenPipeError:
        sys.exit(_BROKEN_PIPE_EXIT_CODE)
    except ArrayctlError as error:
        print_message("error", str(error), "red")
        sys.exit(2 if isinstance(error, UsageError) else failure_code)
    return report

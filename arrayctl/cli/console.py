"""Notes and errors on stderr."""

import sys

import click

from arrayctl.messages import escape_control_characters


def print_message(kind: str, text: str, color: str) -> None:
    lines = "\n".join(map(escape_control_characters, text.split("\n")))
    click.echo(f"{click.style(kind + ':', fg=color, bold=True)} {lines}", file=sys.stderr)

"""Prints docs/commands.md, generated from each command's `--help`."""

import click

from arrayctl.cli.main import arrayctl

INTRO = """# Commands

Generated from `--help` by `make reference`. The [guide](guide.md) has the rules for inputs, outputs and
exit codes that all commands share.
"""


def render_page():
    root = click.Context(arrayctl, info_name="arrayctl", terminal_width=100, **arrayctl.context_settings)
    contexts = [root, *(click.Context(command, root, name) for name, command in arrayctl.commands.items())]
    return INTRO + "".join(
        f"\n## {context.command_path}\n\n```text\n{context.get_help()}\n```\n" for context in contexts
    )


if __name__ == "__main__":
    print(render_page(), end="")

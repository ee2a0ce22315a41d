"""Expands the inputs that a user named into files."""

import os
from collections.abc import Callable, Iterable, Mapping

from arrayctl.commands.config import Inputs, Paths
from arrayctl.engine.directory_index import INDEX_FILENAME
from arrayctl.errors import ArrayctlError, UsageError, translate_os_errors
from arrayctl.format_specs import detect_directory_format
from arrayctl.formats.detect import FileRole, classify_file
from arrayctl.messages import format_names
from arrayctl.ops.patterns import get_natural_sort_key
from arrayctl.storage.input_spec import STDIO, InputSpec, Path, parse_input


def parse_inputs(names: Paths) -> list[InputSpec]:
    specs = list(map(parse_input, [names] if isinstance(names, str | os.PathLike) else names))
    if not specs:
        raise UsageError("no input is named")
    return specs


def parse_named_inputs(inputs: Inputs) -> list[tuple[str, InputSpec]]:
    """Return each input with the NAME of NAME=INPUT, or else with an empty name."""
    if isinstance(inputs, Mapping):
        return list(zip(inputs, parse_inputs(list(inputs.values())), strict=True))
    pairs = []
    for spec in parse_inputs(inputs):
        name, separator, path = spec.path.partition("=")
        # A path may contain "=", as split=train/x.npy does.
        if separator and name and not os.path.lexists(spec.path):
            named_spec = parse_input(path)
            if path == STDIO or os.path.exists(named_spec.path):
                pairs.append((name.strip("/"), named_spec))
                continue
        pairs.append(("", spec))
    return pairs


def get_primary_input(specs: list[InputSpec]) -> InputSpec:
    """Return the input after which a combined output is named: the first, even if it is a directory."""
    first = specs[0]
    if not first.is_batch_directory:
        return first
    path = os.path.normpath(first.path)
    return first._replace(path=first.absolute_path if os.path.basename(path) in (".", "..") else path)


def expand_inputs(
    specs: list[InputSpec],
    add_note: Callable[[str], None],
    output: Path | None = None,
    binary: str | None = None,
) -> list[InputSpec]:
    """Replace each directory in `specs` with the inputs under it, except those in the directory `output`.

    `binary` is the argument of --binary, with which headerless files are inputs too.
    """
    expanded = []
    for spec in specs:
        if spec.is_batch_directory:
            expanded += _list_directory(
                spec, add_note, os.path.realpath(output) if output else None, binary is not None
            )
        else:
            expanded.append(spec)
    validate_stdin_count(expanded)
    return expanded


def is_batch(specs: list[InputSpec]) -> bool:
    """Return whether the expanded `specs` come from several arguments or from a directory."""
    return len(specs) > 1 or specs[0].subdirectory is not None


def validate_stdin_count(specs: Iterable[InputSpec]) -> None:
    if sum(spec.path == STDIO for spec in specs) > 1:
        raise UsageError("stdin can be named only once")


def _list_directory(
    root: InputSpec, add_note: Callable[[str], None], output: str | None, allows_headerless: bool
) -> list[InputSpec]:
    roles: dict[InputSpec, FileRole] = {}

    def visit(subdirectory: str, ancestors: tuple[str, ...]) -> None:
        directory = os.path.join(root.path, subdirectory)
        absolute_directory = os.path.join(root.absolute_path, subdirectory)
        real_path = os.path.realpath(directory)
        if real_path in ancestors or (subdirectory and real_path == output):
            return
        with translate_os_errors(f"cannot read {directory}"), os.scandir(directory) as iterator:
            entries = [entry for entry in iterator if not entry.name.startswith(".")]
        for entry in sorted(entries, key=lambda entry: get_natural_sort_key(entry.name)):
            if entry.is_dir() and not detect_directory_format(entry.path):
                visit(os.path.join(subdirectory, entry.name), (*ancestors, real_path))
            elif entry.is_dir() or entry.name != INDEX_FILENAME:
                spec = InputSpec(
                    entry.path, os.path.join(absolute_directory, entry.name), root.key, subdirectory
                )
                roles[spec] = FileRole.INPUT if entry.is_dir() else classify_file(entry, allows_headerless)

    visit("", ())
    input_role = FileRole.INPUT if FileRole.INPUT in roles.values() else FileRole.SECONDARY_INPUT
    specs = [spec for spec, role in roles.items() if role is input_role]
    skipped_paths = [
        os.path.join(spec.subdirectory or "", os.path.basename(spec.path))
        for spec, role in roles.items()
        if role not in (input_role, FileRole.COMPANION)
    ]
    if not specs:
        raise ArrayctlError(f"{root.path}: there is no array file in this directory")
    if skipped_paths:
        add_note(f"{root.path}: skipped, because they are not array files: {format_names(skipped_paths)}")
    return specs

"""Parses the values of the row options, which may apply to all columns or to those that a glob matches."""

import operator
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from arrayctl.errors import UsageError
from arrayctl.ops.patterns import match_required_keys

MAX_ROW_LENGTH = (1 << 40) - 1


class ColumnValues[T](NamedTuple):
    """The arguments of the flag `option`. Each has a glob, or None if it applies to every column."""

    option: str
    arguments: tuple[tuple[str | None, T], ...]

    def resolve_keys(self, keys: Collection[str], label: str) -> dict[str, T]:
        """Return the value for each of `keys` that has one. A glob overrides a bare value."""
        values = {key: value for glob, value in self.arguments if glob is None for key in keys}
        for glob, value in self.arguments:
            if glob is not None:
                values |= dict.fromkeys(match_required_keys(self.option, glob, keys, label), value)
        return values


def split_arguments(option: str, value: object) -> list[tuple[str | None, Any]]:
    """Return the globs and values in `value`: VALUE, "GLOB=VALUE", a sequence of those, or a mapping."""
    if isinstance(value, Mapping):
        return list(value.items())
    arguments: list[tuple[str | None, Any]] = []
    for argument in value if isinstance(value, Sequence) and not isinstance(value, str) else [value]:
        if isinstance(argument, str) and "=" in argument:
            glob, _, text = argument.rpartition("=")
            arguments.append((glob, text))
        elif argument is not None:
            arguments.append((None, argument))
    if len(bare_values := dict.fromkeys(str(value) for glob, value in arguments if glob is None)) > 1:
        raise UsageError(
            f"expected at most one {option} without a glob, found {' and '.join(bare_values)}; "
            f"name the columns of the others: {option} 'GLOB=VALUE'"
        )
    return arguments


def parse_row_length(option: str, value: Any, alternative: str = "") -> int:
    """Return `value` as a positive integer. `alternative` completes the error's list of valid values."""
    with suppress(TypeError, ValueError):
        length = int(value) if isinstance(value, str) else operator.index(value)
        if 1 <= length <= MAX_ROW_LENGTH and not isinstance(value, bool):
            return length
    raise UsageError(
        f"{option} needs an integer from 1 to {MAX_ROW_LENGTH:,}{alternative}, found {str(value)[:80]!r}"
    )


def parse_number(text: str) -> int | float | None:
    """Return `text` as an integer, a float, or 0 or 1 for false or true; otherwise None."""
    for parse in (int, float):
        with suppress(ValueError):
            return parse(text)
    return {"false": 0, "true": 1}.get(text.strip().lower())

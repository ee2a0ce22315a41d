"""Glob patterns over the keys of a dataset."""

import fnmatch
import re
from collections.abc import Collection, Iterable, Sequence

from arrayctl.errors import ArrayctlError
from arrayctl.messages import suggest_names

type Globs = str | Sequence[str]


def parse_globs(globs: Globs | None) -> tuple[str, ...]:
    return (globs,) if isinstance(globs, str) else tuple(globs or ())


def match_keys(glob: str, keys: Iterable[str]) -> list[str]:
    """Return the `keys` that equal or match `glob`, and those in a group that does."""
    pattern = glob.strip("/")
    match = re.compile(f"(?:{fnmatch.translate(pattern)})|(?:{fnmatch.translate(pattern + '/*')})").match
    return [key for key in keys if key in (glob, pattern) or key.startswith(pattern + "/") or match(key)]


def match_required_keys(option: str, glob: str, keys: Collection[str], label: str) -> list[str]:
    """Like `match_keys`, but raise an error that names `option` and `label` if nothing matches."""
    if not (matches := match_keys(glob, keys)):
        raise ArrayctlError(
            f"{label}: {option} {glob!r} matches nothing; {format_key_suggestions(glob, keys)}"
        )
    return matches


def get_natural_sort_key(name: str) -> tuple[list[str | int], str]:
    """Return a key by which "2" sorts before "10"."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"([0-9]+)", name))], name


def format_key_suggestions(query: str, keys: Collection[str]) -> str:
    return f"similar names: {suggest_names(query, keys)}" if any(keys) else "it has no named arrays"

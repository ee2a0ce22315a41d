"""--key and --exclude."""

from collections.abc import Callable, Collection, Mapping

from arrayctl.commands.config import ReadConfig
from arrayctl.errors import ArrayctlError
from arrayctl.messages import format_names
from arrayctl.ops.patterns import match_keys, match_required_keys


def select_keys(
    keys: Collection[str],
    config: ReadConfig,
    label: str,
    add_note: Callable[[str], None],
    match_glob: Callable[[str], list[str]] | None = None,
) -> set[str]:
    """Return the selected `keys`. `match_glob` replaces `match_keys` where a key has several spellings."""
    if not config.key_globs and not config.exclude_globs:
        return set(keys)
    match_glob = match_glob or (lambda glob: match_keys(glob, keys))
    selected_keys = set() if config.key_globs else set(keys)
    for glob in config.key_globs:
        selected_keys.update(match_glob(glob) or match_required_keys("--key", glob, keys, label))
    for glob in config.exclude_globs:
        if not (matches := match_glob(glob)):
            add_note(f"{label}: --exclude {glob!r} matches nothing")
        selected_keys.difference_update(matches)
    if not selected_keys:
        raise ArrayctlError(f"{label}: --exclude leaves nothing")
    if skipped_keys := [key for key in keys if key not in selected_keys]:
        add_note(f"{label}: not selected, and skipped: {format_names(skipped_keys)}")
    return selected_keys


def match_member_keys(glob: str, local_keys: Mapping[str, str], prefers_local: bool) -> list[str]:
    """Match `glob` against the MEMBER/KEY keys of `local_keys`, or else its KEY values, or the reverse.

    A literal KEY always comes first: in a list of pairs, "1" is each second element, and "1/*" the member.
    """
    distinct_keys = set(local_keys.values()) - {""}
    prefers_local |= any(f"{key}/".startswith(f"{glob}/") for key in distinct_keys) and "/" not in glob
    local_matches = set(match_keys(glob, distinct_keys))
    by_local_key = [key for key, local_key in local_keys.items() if local_key in local_matches]
    return by_local_key if prefers_local and by_local_key else match_keys(glob, local_keys) or by_local_key

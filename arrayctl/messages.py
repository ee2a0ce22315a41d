"""Formatting of names and sizes for errors and notes."""

from collections.abc import Iterable


def format_array_label(file_label: str, key: str) -> str:
    """Return FILE:KEY as a user would type it, or FILE if `key` is empty."""
    return f"{file_label}:{escape_control_characters(key)}" if key else file_label


def escape_control_characters(text: str) -> str:
    """Return `text` in a form that cannot inject terminal control sequences."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def format_names(names: Iterable[str], max_count: int = 6) -> str:
    """Join the first `max_count` of `names`, followed by the count of the others."""
    names = list(names)
    suffix = f" and {len(names) - max_count:,} more" if len(names) > max_count else ""
    return ", ".join(map(escape_control_characters, names[:max_count])) + suffix


def suggest_names(query: str, names: Iterable[str]) -> str:
    """Format the `names` that are most similar to `query`, or the first few if none is similar."""
    from difflib import get_close_matches

    names = list(names)
    return format_names(get_close_matches(query, names[:20_000], n=5, cutoff=0.5) or names)


def format_byte_count(byte_count: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB", "TiB", "PiB"):
        if byte_count < 1024 or unit == "PiB":
            break
        byte_count /= 1024
    return f"{byte_count:.0f} B" if unit == "B" else f"{byte_count:.1f} {unit}"


def merge_notes(notes: Iterable[str]) -> list[str]:
    """Merge the `notes` that differ only in their FILE, in "FILE: ..." or "FILE:KEY ..."."""
    labels_by_text: dict[str, dict[str, None]] = {}
    for note in notes:
        label, separator, text = note.partition(":")
        labels_by_text.setdefault(separator + text or note, {})[label if separator else ""] = None
    return [
        f"{format_names(labels, 3) if len(labels) > 1 else next(iter(labels))}{text}"
        for text, labels in labels_by_text.items()
    ]

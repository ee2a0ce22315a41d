"""`index.json`, which lists the files of a directory of shards or parts."""

import json
import os
from contextlib import suppress
from typing import Any

INDEX_FILENAME = "index.json"
_VERSION = 1


def encode_index(metadata: dict[str, Any], files: list[dict[str, Any]]) -> bytes:
    return (json.dumps({"arrayctl": _VERSION, **metadata, "files": files}, indent=2) + "\n").encode()


def _is_valid_name(name: str) -> bool:
    """Return whether `name` is that of a file in the directory or in one of its subdirectories."""
    parts = name.split("/")
    return len(parts) <= 2 and all(part == os.path.basename(part) and part.strip(".") for part in parts)


def read_index(directory: str) -> dict[str, Any] | None:
    """Return the index of `directory`, or None if it has no valid index that arrayctl wrote."""
    with (
        suppress(OSError, ValueError, KeyError, TypeError, RecursionError),
        open(os.path.join(directory, INDEX_FILENAME), "rb") as file,
    ):
        index: dict[str, Any] = json.load(file)
        names = [entry["name"] for entry in index["files"]]
        if index["arrayctl"] == _VERSION and all(map(_is_valid_name, names)):
            return index
    return None

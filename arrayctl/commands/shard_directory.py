"""Reads the index of a directory that `shard` wrote."""

import os
import re
from typing import NamedTuple

from arrayctl.engine.directory_index import read_index
from arrayctl.errors import ArrayctlError
from arrayctl.messages import format_names
from arrayctl.storage.input_spec import InputSpec

_SHARD_NAME = re.compile(r"shard-[0-9]+-of-[0-9]+\.\w+")


class ShardList(NamedTuple):
    """The files of one dataset, in order."""

    specs: list[InputSpec]
    row_counts: list[int]
    # The keys of which every file has a copy, relative to the key of `specs`.
    replicated_keys: list[str]
    # That of --shuffle.
    seed: int | None = None


def list_shards(directory: InputSpec, concatenates_sets: bool = False) -> ShardList | None:
    """Return None unless `directory` contains shards. The sets of --ratio are an error by default."""
    index = read_index(directory.absolute_path)
    if not index or index.get("kind") != "shards" or not index["files"]:
        return None
    names = [entry["name"] for entry in index["files"]]
    # The indexes of 0.1.0 have no "sets", and differ only in their file names.
    if not concatenates_sets and ("sets" in index or not all(map(_SHARD_NAME.fullmatch, names))):
        paths = list(dict.fromkeys(os.path.join(directory.path, name.partition("/")[0]) for name in names))
        if len(paths) > 1:
            raise ArrayctlError(
                f"{directory.path} contains the sets of --ratio ({format_names(paths)}), which would be "
                f"mixed; name one set, such as {paths[0]}, or join them with --concat"
            )
    specs = [
        InputSpec(
            os.path.join(directory.path, name), os.path.join(directory.absolute_path, name), directory.key, ""
        )
        for name in names
    ]
    row_counts = [entry.get("rows") for entry in index["files"]]
    if not all(isinstance(row_count, int) for row_count in row_counts):
        raise ArrayctlError(f"{directory.path}: its index is corrupt; expected the row count of each file")
    prefix = f"{directory.key}/" if directory.key else ""
    keys = (key for key in map(str, index.get("whole") or ()) if f"{key}/".startswith(prefix))
    seed = index.get("shuffle")
    return ShardList(
        specs, row_counts, [key[len(prefix) :] for key in keys], seed if isinstance(seed, int) else None
    )

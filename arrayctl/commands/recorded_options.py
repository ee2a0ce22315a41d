"""The options that determine a directory's contents. Its index records them for --skip-existing."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from arrayctl.errors import ArrayctlError

# These do not affect the contents.
_IGNORED_NAMES = {
    *("output", "force", "skip_existing", "dry_run", "scheduler"),
    *("device", "pin_memory", "threads", "temp_dir", "progress"),
}
# Only the file names of these are recorded, so that the working directory does not matter.
_PATH_NAMES = ("inputs", "lengths", "index", "values")


def record_options(options: Mapping[str, Any]) -> dict[str, str]:
    """Return the given `options` as text, which is the same for the command line and for Python."""
    recorded = {}
    for name, value in sorted(options.items()):
        if name in _IGNORED_NAMES or value is None or value is False:
            continue
        if isinstance(value, Mapping):
            value = [f"{key}={element}" for key, element in value.items()]
        elements = value if isinstance(value, Sequence) and not isinstance(value, str) else [value]
        texts = [_strip_directory(str(e)) if name in _PATH_NAMES else str(e) for e in elements]
        if texts:
            recorded[name] = ",".join(texts)
    return recorded


def _strip_directory(argument: str) -> str:
    name, separator, path = argument.rpartition("=")
    path, colon, key = path.partition(":") if ":" in path[2:] else (path, "", "")
    return f"{name}{separator}{os.path.basename(os.path.abspath(path))}{colon}{key}"


def validate_same_options(index: dict[str, Any], options: dict[str, str], path: str) -> None:
    """Raise unless the directory `path`, which has `index`, was written with the recorded `options`."""
    recorded = index["options"] if isinstance(index.get("options"), dict) else _infer_options(index, options)
    for name in sorted(recorded.keys() | options.keys()):
        if recorded.get(name) != options.get(name):
            flag = {"n": "-n", "inputs": "the inputs"}.get(name, f"--{name.replace('_', '-')}")
            old, new = (f"{flag} {d[name][:200]}" if name in d else f"no {flag}" for d in (recorded, options))
            raise ArrayctlError(
                f"{path} exists, but was written with {old}, and this call has {new}; "
                "replace it with --force instead of --skip-existing, or pass a different --output"
            )


def _infer_options(index: dict[str, Any], options: dict[str, str]) -> dict[str, str]:
    """Return `options`, with what an index of 0.1.0, which has no record, shows to be different."""
    names = [os.path.splitext(entry["name"]) for entry in index["files"]]
    inferred = {"shuffle": index.get("shuffle"), "parts": index.get("kind") == "parts"}
    inferred["format"] = names[0][1][1:] if names else None
    if all(stem.startswith(("shard-", "part-")) for stem, _ in names):
        inferred |= {"ratio": None, "n": None if "max_size" in options else len(names)}
    elif [stem for stem, _ in names] != [
        part.partition("=")[0] for part in options.get("ratio", "").split(",")
    ]:
        inferred["ratio"] = [stem for stem, _ in names]
    else:
        inferred |= {"n": None, "max_size": None}
    return {name: text for name, text in options.items() if name not in inferred} | record_options(inferred)

"""The files of a model directory, as transformers writes it. This module imports no numpy.

The weights are `model.safetensors` or `pytorch_model.bin` beside `config.json`, or several files that an
index lists. The index is JSON, whose `weight_map` has the file name of each tensor.
"""

import json
import os
import re
from typing import Any, NamedTuple

from arrayctl.errors import ArrayctlError, translate_parse_errors
from arrayctl.format_specs import INDEX_SUFFIX, find_entry_filename

_MAX_INDEX_BYTES = 100_000_000
_WEIGHT_FILE_PATTERN = re.compile(
    r"((pytorch|tf|flax|rust|diffusion_pytorch)_)?(model|consolidated)([.-].*)?"
    r"\.(safetensors|bin|pth?|h5|msgpack|ot|onnx|gguf)(\.index\.json)?"
)


class ModelFiles(NamedTuple):
    directory: str
    # None if there is a single weight file.
    index_name: str | None
    index_data: dict[str, Any]
    weight_names: list[str]

    @property
    def format(self) -> str:
        return "safetensors" if self.weight_names[0].endswith(".safetensors") else "pt"

    def list_other_files(self) -> tuple[list[str], list[str]]:
        """Return the paths, relative to `directory`, of the supporting files, and of the unused weights."""
        paths: list[str] = []
        unused_names: list[str] = []
        for directory, subdirectories, names in os.walk(self.directory):
            subdirectories[:] = sorted(name for name in subdirectories if not name.startswith("."))
            for name in sorted(name for name in names if not name.startswith(".")):
                path = os.path.relpath(os.path.join(directory, name), self.directory)
                if path not in (self.index_name, *self.weight_names):
                    (unused_names if _WEIGHT_FILE_PATTERN.fullmatch(path) else paths).append(path)
        return paths, unused_names


def is_model_input(path: str) -> bool:
    """Return whether `path` is a model directory, or is named like its index."""
    return find_entry_filename(path) is not None if os.path.isdir(path) else path.endswith(INDEX_SUFFIX)


def read_model_files(path: str, label: str) -> ModelFiles:
    """`path` is a model directory, or its index file. `label` names it in errors."""
    if os.path.isdir(path):
        path = os.path.join(path, name := find_entry_filename(path) or "")
        if not name.endswith(INDEX_SUFFIX):
            return ModelFiles(os.path.dirname(path), None, {}, [name])
    if (size := os.path.getsize(path)) > _MAX_INDEX_BYTES:
        raise ArrayctlError(f"{label}: its index has {size:,} bytes; the limit is {_MAX_INDEX_BYTES:,}")
    with open(path, "rb") as file, translate_parse_errors(label, "the weights index"):
        index = json.load(file)
        names = sorted(set(index["weight_map"].values()))
        if not names:
            raise ValueError("its weight_map is empty")
        for name in names:
            if re.search(r"[/\\:\0]", name) or not name.strip("."):
                raise ArrayctlError(
                    f"{label}: its index names {name!r}; expected a file in the same directory"
                )
    return ModelFiles(os.path.dirname(path), os.path.basename(path), index, names)

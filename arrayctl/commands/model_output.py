"""Writes a state dict as a directory that `from_pretrained` loads."""

import json
import os
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any

from arrayctl.commands.config import JobConfig, WriteOptions
from arrayctl.commands.destinations import parse_output_config, resolve_directory_destination
from arrayctl.commands.input_groups import InputGroup
from arrayctl.commands.input_reader import InputReader
from arrayctl.commands.table_loader import TableLoader
from arrayctl.engine.context import TaskContext
from arrayctl.engine.output_content import OutputConfig, OutputContent, OutputFile, build_layout
from arrayctl.engine.output_plan import OutputPlan, OutputSpec
from arrayctl.engine.transactions.directory import validate_file_count
from arrayctl.engine.transactions.model_directory import ModelDirectoryTransaction
from arrayctl.errors import ArrayctlError, UsageError, translate_os_errors, translate_parse_errors
from arrayctl.format_specs import CONFIG_FILENAME, INDEX_SUFFIX, WEIGHT_FILENAMES, find_entry_filename
from arrayctl.formats.layout import FileSegment, Layout
from arrayctl.formats.model_directory import WEIGHT_FILE
from arrayctl.messages import format_names
from arrayctl.model.arrays import Array, ContiguousArray
from arrayctl.model.dataset import Dataset
from arrayctl.model.dtypes import UINT8
from arrayctl.ops.shard_sizes import find_largest
from arrayctl.storage.model_files import (
    ModelFiles,
    is_model_input,
    read_model_files,
)

_CONFIG_DTYPE_KEYS = ("dtype", "torch_dtype")
# `from_pretrained` cannot build a model in any other dtype.
_MODEL_DTYPES = ("float16", "bfloat16", "float32", "float64")


def plan_model_directory(
    group: InputGroup, job: JobConfig, options: WriteOptions, max_bytes: int | None = None
) -> OutputPlan:
    """With `max_bytes`, tensors are divided into files of that size; otherwise as they are in the input."""
    source = group.primary
    with translate_os_errors(f"cannot read {source.label}"):
        is_model = len(group.members) == 1 and is_model_input(source.absolute_path)
        model = read_model_files(source.absolute_path, source.file_label) if is_model else None
    default_format = model.format if model and max_bytes is None else "safetensors"
    config = parse_output_config({**options, "format": options.get("format") or default_format})
    if config.format not in WEIGHT_FILENAMES:
        raise UsageError(
            f"a model directory has the format safetensors or pt, found --format {config.format}"
        )
    destination = resolve_directory_destination(source, "shards", options)
    if config.skip_existing and find_entry_filename(destination.real_path):
        return OutputPlan([], config, [destination.path])

    def load_content(context: TaskContext) -> OutputContent:
        loader = TableLoader(job, context, config.keeps_attributes or None)
        dataset = loader.load_group(group).flatten()
        reader = loader.readers[0]
        if max_bytes is None and model:
            keys_by_name = _keep_weight_files(dataset, reader, model, config.format)
        else:
            keys_by_name = _divide_by_size(dataset, max_bytes or 0, config, context.add_note)
        files = [OutputFile(_select_keys(dataset, keys, config), name) for name, keys in keys_by_name.items()]
        extra_files = (
            _copy_other_files(model, dataset, reader, job.read.follow_outside, context) if model else {}
        )
        if max_bytes or (model and model.index_name):
            index = _build_index(dataset, keys_by_name, model.index_data if model else {})
            keeps_name = model and max_bytes is None and model.format == config.format
            name = model.index_name if model and keeps_name else None
            extra_files[name or WEIGHT_FILENAMES[config.format] + INDEX_SUFFIX] = _encode_json(index)
        return loader.create_content(files)._replace(extra_files=extra_files)

    return OutputPlan([OutputSpec(source, destination, ModelDirectoryTransaction, load_content)], config, [])


def _select_keys(dataset: Dataset, keys: list[str], config: OutputConfig) -> Dataset:
    attributes = dataset.attributes
    if config.format == "safetensors":
        attributes = {"": {**attributes.get("", {}), "format": "pt"}}
    return replace(
        dataset, items={key: dataset.items[key] for key in keys}, tree_spec=None, attributes=attributes
    )


def _name_weight_files(key_lists: list[list[str]], format_name: str) -> dict[str, list[str]]:
    stem, suffix = os.path.splitext(WEIGHT_FILENAMES[format_name])
    return {
        f"{stem}-{number:05}-of-{len(key_lists):05}{suffix}": keys for number, keys in enumerate(key_lists, 1)
    }


def _keep_weight_files(
    dataset: Dataset, reader: InputReader, model: ModelFiles, format_name: str
) -> dict[str, list[str]]:
    """Return the keys of each output file. A new key, such as KEY_scale, follows the key before it."""
    names = {key: (entry.storage or {})[WEIGHT_FILE] for key, entry in reader.entries.items()}
    if len(names) == len(dataset.items):
        # --rename keeps the order.
        names = dict(zip(dataset.items, names.values(), strict=True)) | names
    keys_by_name: dict[str, list[str]] = {}
    name = model.weight_names[0]
    for key in dataset.items:
        name = names.get(key, name)
        keys_by_name.setdefault(name, []).append(key)
    if format_name == model.format:
        return keys_by_name
    if model.index_name:
        return _name_weight_files(list(keys_by_name.values()), format_name)
    return {WEIGHT_FILENAMES[format_name]: list(dataset.items)}


def _divide_by_size(
    dataset: Dataset, max_bytes: int, config: OutputConfig, add_note: Callable[[str], None]
) -> dict[str, list[str]]:
    """Give each file as many of the next keys as keep it within `max_bytes`, and at least one."""
    keys, start, key_count = list(dataset.items), 0, 1
    if not keys or "" in keys:
        raise ArrayctlError(f"{dataset.label}: --by-key needs named tensors, as a state dict has")
    key_lists: list[list[str]] = []
    oversized_keys = []

    def is_within_limit(count: int) -> bool:
        return (
            build_layout(_select_keys(dataset, keys[start : start + count], config), config).size <= max_bytes
        )

    while start < len(keys):
        if not (key_count := find_largest(is_within_limit, key_count, len(keys) - start)):
            oversized_keys.append(keys[start])
            key_count = 1
        key_lists.append(keys[start : start + key_count])
        start += key_count
    validate_file_count(len(key_lists))
    if oversized_keys:
        add_note(f"{dataset.label}: above --max-size, so alone in a file: {format_names(oversized_keys)}")
    return _name_weight_files(key_lists, config.format)


def _build_index(dataset: Dataset, keys_by_name: dict[str, list[str]], old_index: dict[str, Any]) -> Any:
    arrays, old_metadata = dataset.arrays.values(), old_index.get("metadata")
    metadata = dict(old_metadata) if isinstance(old_metadata, dict) else {}
    metadata["total_size"] = sum(array.nbytes for array in arrays)
    weight_map = {key: name for name, keys in keys_by_name.items() for key in keys}
    if weight_map.keys() != old_index.get("weight_map", weight_map).keys():
        metadata.pop("total_parameters", None)
    return {"metadata": metadata, "weight_map": dict(sorted(weight_map.items()))}


def _encode_json(value: Any) -> Layout:
    return Layout([FileSegment((json.dumps(value, indent=2) + "\n").encode())])


def _copy_other_files(
    model: ModelFiles, dataset: Dataset, reader: InputReader, follow_outside: bool, context: TaskContext
) -> dict[str, Layout]:
    """Return the layout of each supporting file. The config gets the dtype of `dataset`."""
    # In Hugging Face's cache, every file is a link into one directory of blobs.
    blob_directory = os.path.dirname(os.path.realpath(os.path.join(model.directory, model.weight_names[0])))
    real_directory = os.path.join(os.path.realpath(model.directory), "")
    layouts, dtype_name = {}, _find_main_dtype(dataset.items.values())
    for name in model.list_other_files()[0]:
        real_path, label = (
            os.path.realpath(os.path.join(model.directory, name)),
            f"{reader.spec.file_label}/{name}",
        )
        if not (
            follow_outside
            or real_path.startswith(real_directory)
            or os.path.dirname(real_path) == blob_directory
        ):
            raise ArrayctlError(
                f"{label} is a link to a file outside the model directory; pass --follow-outside to copy it"
            )
        if not os.path.isfile(real_path):
            raise ArrayctlError(f"{label} is not a regular file, so it cannot be copied; remove it")
        file = reader.open_related_file(real_path, label)
        layout = Layout([FileSegment(b"", ContiguousArray(UINT8, (file.size,), file, 0))])
        if name == CONFIG_FILENAME and dtype_name != _find_main_dtype(
            e.content for e in reader.entries.values()
        ):
            with translate_parse_errors(label, "the JSON"):
                config = json.loads(file.read(0, file.size), object_hook=partial(_replace_dtype, dtype_name))
            layout = _encode_json(config) if dtype_name in _MODEL_DTYPES else layout
        layouts[name.replace(os.sep, "/")] = layout
    return layouts


def _find_main_dtype(items: Iterable[object]) -> str | None:
    """Return the name of the float dtype that has the most elements."""
    sizes: Counter[str] = Counter()
    for item in items:
        if isinstance(item, Array) and item.dtype.kind == "float":
            sizes[item.dtype.name] += item.size
    return max(sizes, key=sizes.__getitem__, default=None)


def _replace_dtype(dtype_name: str | None, config: dict[str, Any]) -> dict[str, Any]:
    """Update one object of the config, which may be that of a submodel."""
    return config | {key: dtype_name for key in _CONFIG_DTYPE_KEYS if config.get(key) in _MODEL_DTYPES}

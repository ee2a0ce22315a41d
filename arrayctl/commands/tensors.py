"""`load` and `to_device`: tensors in memory, with no file in between."""

import os
import warnings
from functools import cache, partial
from typing import Any, Unpack

import numpy as np
import torch

from arrayctl.commands.config import (
    CastTargets,
    Inputs,
    LoadOptions,
    create_run_context,
    parse_job_config,
    parse_temp_dir,
    validate_options,
)
from arrayctl.commands.table_loader import TableLoader
from arrayctl.devices import open_device
from arrayctl.devices.protocols import Buffer, Device
from arrayctl.engine.context import RunContext, TaskContext
from arrayctl.engine.jobs import create_block_jobs
from arrayctl.engine.output_content import validate_torch_compatible
from arrayctl.engine.thread_pool import OrderingBarrier
from arrayctl.errors import ArrayctlError, translate_os_errors
from arrayctl.formats.elements import convert_to_native_byte_order, get_storage_dtype
from arrayctl.formats.pickle.torch_names import TensorDetails, TorchValue
from arrayctl.limits import LIMITS
from arrayctl.model.arrays import Array, InMemoryArray
from arrayctl.model.dataset import Dataset, Item, Text, Value
from arrayctl.model.dtypes import BY_NAME, parse_dtype
from arrayctl.model.table import create_plain_table
from arrayctl.model.tree_spec import flatten_tree
from arrayctl.ops.cast.array import CastArray, cast_array
from arrayctl.ops.cast.rules import Rules
from arrayctl.ops.on_device import ensure_on_device, read_tensors
from arrayctl.ops.pipeline import CastOptions

_CONTAINER_LABEL = "the container"
# These notes only confirm what `key`, `exclude` and `to` requested, so `load` does not warn about them.
_REQUESTED_NOTE_PHRASES = (": not selected, and skipped", ": copied without a cast")
_DTYPES_BY_STORAGE = {dtype.storage: dtype for dtype in BY_NAME.values() if dtype.is_numpy_native}
_DEFAULT_RULES = Rules()
_parse_dtype_cached = cache(parse_dtype)


def load(
    source: Inputs,
    to: CastTargets = None,
    device: str | torch.device = "cpu",
    pin_memory: bool | None = None,
    **options: Unpack[LoadOptions],
) -> Any:
    """Return what `torch.load` would return for the .pt file that `convert` or `cast` would write.

    `source` is a file, a directory of shards, or several inputs with `merge`, `concat` or `stack`.
    It warns about whatever it decodes or skips.
    `pin_memory=True` pins tensors on the CPU. A GPU's staging buffers are pinned unless it is False.
    """
    validate_options(options, LoadOptions)
    job = parse_job_config(options, to=to, device=device, pin_memory=pin_memory is not False)
    with (
        TaskContext(create_run_context(options), parse_temp_dir(options)) as context,
        translate_os_errors(str(source) if isinstance(source, str | os.PathLike) else "the inputs"),
    ):
        loader = TableLoader(job, context)
        dataset = loader.load_inputs(source).flatten()
        tensors = _read_dataset(dataset, open_device(str(device), pin_memory), context)
        loader.verify_inputs()
    for note in (*context.run.notes, *context.notes):
        if not any(phrase in note for phrase in _REQUESTED_NOTE_PHRASES):
            warnings.warn(note, stacklevel=2)
    dataset = _restore_gradient_flags(dataset, tensors)
    return dataset.to_python(lambda item: tensors[item] if isinstance(item, Array) else _convert_item(item))


def to_device(
    container: Any,
    device: str | torch.device,
    to: CastTargets = None,
    pin_memory: bool | None = None,
    **options: Unpack[CastOptions],
) -> Any:
    """Return `container` with each numeric numpy array in its dicts, lists and tuples as a tensor."""
    if not options and (tensor := _try_direct_transfer(container, str(device), to, pin_memory)) is not None:
        return tensor
    validate_options(options, CastOptions)
    job = parse_job_config(options, to=to, device=device, pin_memory=pin_memory is not False)
    leaves, tree_spec = flatten_tree(container, _is_numeric_array, _CONTAINER_LABEL)
    items: dict[str, Item] = {
        key: _wrap_array(leaf) if _is_numeric_array(leaf) else Value(leaf) for key, leaf in leaves.items()
    }
    with TaskContext(RunContext(), None) as context, translate_os_errors(_CONTAINER_LABEL):
        loader = TableLoader(job, context)
        table = create_plain_table(Dataset(_CONTAINER_LABEL, items, tree_spec))
        dataset = loader.apply_transforms(table).flatten()
        tensors = _read_dataset(dataset, open_device(str(device), pin_memory), context)
        loader.verify_inputs()
    return dataset.to_python(lambda item: item.value if isinstance(item, Value) else tensors[item])


def _try_direct_transfer(
    values: Any, device_name: str, to: CastTargets, pin_memory: bool | None
) -> torch.Tensor | None:
    """Transfer one small array without the pipeline, which would take longer than the transfer itself.

    Return None for any other `values` or `to`, and if the underflow rule has values to judge.
    """
    if type(values) is not np.ndarray or values.nbytes > LIMITS.small_task_bytes:
        return None
    is_bare_dtype = to is None or isinstance(to, torch.dtype) or (isinstance(to, str) and "=" not in to)
    if not is_bare_dtype or not (dtype := _DTYPES_BY_STORAGE.get(values.dtype)):
        return None
    device, target = open_device(device_name, pin_memory), dtype if to is None else _parse_dtype_cached(to)
    array = cast_array(InMemoryArray(dtype, values), target, _DEFAULT_RULES, device, _CONTAINER_LABEL)
    with translate_os_errors(_CONTAINER_LABEL):
        (tensor,) = read_tensors([array], device)
    return None if isinstance(array, CastArray) and array.underflow_count else tensor


def _is_numeric_array(value: Any) -> bool:
    # The names cover the floats of ml_dtypes.
    return isinstance(value, np.ndarray) and (value.dtype.kind in "biufc" or value.dtype.name in BY_NAME)


def _wrap_array(values: Any) -> Array:
    if np.ma.is_masked(values):
        raise ArrayctlError("a tensor cannot store the mask of a masked array; call .filled() on it first")
    if values.dtype.name not in BY_NAME and values.dtype.char not in "gG":
        raise ArrayctlError(f"the dtype {values.dtype} is not supported")
    dtype = BY_NAME.get(values.dtype.name) or get_storage_dtype(values.dtype)
    return convert_to_native_byte_order(InMemoryArray(dtype, np.asarray(values)), not values.dtype.isnative)


def _read_dataset(dataset: Dataset, device: Device, context: TaskContext) -> dict[Item, torch.Tensor]:
    """Read each array of `dataset` into a new tensor on `device`, in parallel."""
    validate_torch_compatible(dataset)
    # Tied tensors are one Array.
    arrays = list(dict.fromkeys(dataset.arrays.values()))
    context.stage_arrays(arrays)
    allocations = device.allocate(arrays)
    sources = [ensure_on_device(array, device) for array in arrays]
    visits = [
        (source, partial(_read_range, source, buffer))
        for source, (_, buffer) in zip(sources, allocations, strict=True)
    ]
    context.run_jobs(create_block_jobs(visits, context.progress), arrays)
    return {array: tensor for array, (tensor, _) in zip(arrays, allocations, strict=True)}


def _read_range(array: Array, out: Buffer, start: int, stop: int, barrier: OrderingBarrier) -> None:
    array.read_into(start, out[start:stop])


def _restore_gradient_flags(dataset: Dataset, tensors: dict[Item, torch.Tensor]) -> Dataset:
    """Return `dataset` with a finished tensor for each array that was a Parameter or required gradients."""
    items = dict(dataset.items)
    for key, hints in dataset.hints.items():
        details, array = hints.format_details, items.get(key)
        if isinstance(details, TensorDetails) and isinstance(array, Array):
            tensor = tensors[array].detach()
            requires_grad = details.requires_grad and array.dtype.supports_gradients
            if details.is_parameter:
                items[key] = Value(torch.nn.Parameter(tensor, requires_grad))
            else:
                items[key] = Value(tensor.requires_grad_(requires_grad))
    return dataset.with_items(items)


def _convert_item(item: Text | Value) -> Any:
    return item.values.tolist() if isinstance(item, Text) else _resolve_torch_values(item.value)


def _resolve_torch_values(value: Any) -> Any:
    """Return `value` with torch's own object for each `TorchValue` in it."""
    if isinstance(value, TorchValue):
        attribute = getattr(torch, value.name)
        return attribute if value.arguments is None else attribute(*value.arguments)
    return type(value)(map(_resolve_torch_values, value)) if isinstance(value, list | tuple) else value

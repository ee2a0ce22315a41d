"""Links the datasets of an output to their dimension scales, and defines the netCDF dimensions.

A transform may have removed, moved or resized a scale. netCDF needs a dimension of the right size for
every axis, so such an axis gets a placeholder: a scale without data.
"""

import posixpath
from collections import defaultdict
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np
from h5py import h5ds, h5o, h5t

from arrayctl.formats.hdf5.attributes import write_attributes
from arrayctl.formats.hdf5.dimensions import (
    DIMENSION_ID,
    DIMENSION_IDS,
    NON_COORDINATE_PREFIX,
    PLACEHOLDER_NAME,
)
from arrayctl.formats.hdf5.outputs import OutputDataset, Outputs
from arrayctl.formats.hdf5.storage import Dimension
from arrayctl.model.dataset import join_keys


class Attachment(NamedTuple):
    variable: OutputDataset
    axis: int
    dimension: Dimension


class OutputScale(NamedTuple):
    dataset: OutputDataset
    dimension: Dimension
    attachments: list[Attachment]
    is_placeholder: bool = False


def plan_scales(outputs: Outputs) -> list[OutputScale]:
    """Return the scales of `outputs`, and add the placeholders to its datasets."""
    scales, scales_by_size = [], dict[tuple[Hashable, int], OutputScale]()
    for output in outputs.datasets:
        if output.stored and (dimension := output.stored.own_dimension):
            scales.append(OutputScale(output, dimension, []))
            scales_by_size.setdefault((dimension.identity, _get_size(output, 0, dimension)), scales[-1])

    unresolved: dict[tuple[Hashable, int], list[Attachment]] = defaultdict(list)
    for output in outputs.datasets:
        for axis, dimensions in enumerate(output.stored.dimensions if output.stored else ()):
            for dimension in dimensions if axis or not _is_scale(output) else ():
                identity = dimension.identity, _get_size(output, axis, dimension)
                scale, is_netcdf = scales_by_size.get(identity), dimension.netcdf_id is not None
                if scale and (not is_netcdf or _is_visible(scale.dataset.key, output.key)):
                    scale.attachments.append(Attachment(output, axis, dimension))
                elif is_netcdf:
                    unresolved[identity].append(Attachment(output, axis, dimension))

    placeholders = [
        (_choose_key(attachments), size, attachments[0].dimension, attachments)
        for (_, size), attachments in unresolved.items()
    ]
    used_identities = {identity for identity, _ in unresolved}
    for key, stored in outputs.placeholders.items():
        if (dimension := stored.own_dimension) and dimension.identity not in used_identities:
            placeholders.append((key, dimension.size, dimension, []))
    if placeholders:
        # The dimension of the rows keeps its name, rather than that of an axis that was not cut.
        placeholders.sort(key=lambda placeholder: min((a.axis for a in placeholder[3]), default=0))
        datasets_by_key = {output.key: output for output in outputs.datasets}
        group_keys = {*outputs.groups, *(key.rpartition("/")[0] for key in datasets_by_key)}
        for key, size, dimension, attachments in placeholders:
            key = _reserve_key(key, size, datasets_by_key, group_keys)
            max_shape = (None,) if not size or (dimension.is_unlimited and size == dimension.size) else None
            output = OutputDataset(key, outputs.label, h5t.IEEE_F32BE, (size,), [], {}, max_shape=max_shape)
            outputs.datasets.append(datasets_by_key.setdefault(key, output))
            scales.append(OutputScale(output, dimension, attachments, is_placeholder=True))
    return sorted(scales, key=lambda scale: scale.dimension.netcdf_id or 0)


def attach_scales(file_id: Any, scales: list[OutputScale]) -> None:
    """Attach `scales` to their variables, which all exist in `file_id`."""
    ids_by_variable: dict[OutputDataset, dict[int, int]] = defaultdict(dict)
    netcdf_count = 0
    for output, dimension, attachments, is_placeholder in scales:
        scale_id = h5o.open(file_id, output.key.encode())
        if is_placeholder and output.shape:
            h5ds.set_scale(scale_id, f"{PLACEHOLDER_NAME}{output.shape[0]:10}".encode())
        for variable, axis, _ in attachments:
            if not _is_scale(variable):
                h5ds.attach_scale(h5o.open(file_id, variable.key.encode()), scale_id, axis)
        if dimension.netcdf_id is not None:
            write_attributes(scale_id, {DIMENSION_ID: np.int32(netcdf_count)}, output.label)
            for variable, axis, _ in attachments + ([] if is_placeholder else [(output, 0, dimension)]):
                ids_by_variable[variable][axis] = netcdf_count
            netcdf_count += 1
    for variable, ids in ids_by_variable.items():
        if len(ids) == len(variable.shape or ()):
            attributes = {DIMENSION_IDS: np.array([ids[axis] for axis in sorted(ids)], np.int32)}
            write_attributes(h5o.open(file_id, variable.key.encode()), attributes, variable.label)


def _is_scale(output: OutputDataset) -> bool:
    return bool(output.stored and output.stored.own_dimension)


def _get_size(output: OutputDataset, axis: int, dimension: Dimension) -> int:
    """Return the size of the dimension that `axis` needs. In the input, the two may differ legitimately."""
    if not (output.shape and output.stored and output.stored.shape):
        return dimension.size
    return dimension.size if output.shape[axis] == output.stored.shape[axis] else output.shape[axis]


def _is_visible(scale_key: str, variable_key: str) -> bool:
    group = scale_key.rpartition("/")[0]
    return not group or variable_key.startswith(f"{group}/")


def _choose_key(attachments: list[Attachment]) -> str:
    """Return a key in a group above all variables: the dimension's own, if they have not moved."""
    groups = [
        variable.key.split("/")[: -1 - dimension.parent_count] for variable, _, dimension in attachments
    ]
    return join_keys(*posixpath.commonprefix(groups), attachments[0].dimension.name)


def _reserve_key(key: str, size: int, datasets: dict[str, OutputDataset], group_keys: set[str]) -> str:
    """Return `key` or a variant that is unused, after renaming a variable that has it as netCDF does."""
    parent, _, name = key.rpartition("/")
    hidden_key = join_keys(parent, NON_COORDINATE_PREFIX + name)
    variable = datasets.get(key)
    if variable and variable.members and not _is_scale(variable) and hidden_key not in datasets:
        datasets[hidden_key], variable.key = datasets.pop(key), hidden_key
    while key in datasets or any(f"{group}/".startswith(f"{key}/") for group in group_keys):
        key += f"_{size}"
    return key

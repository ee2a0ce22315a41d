"""Creates the groups, datasets and attributes of an output: everything but the elements of its arrays."""

from itertools import accumulate
from typing import Any

import h5py
import numpy as np
from h5py import h5d, h5g, h5p, h5s, h5t

from arrayctl.errors import ArrayctlError
from arrayctl.formats.hdf5.attributes import write_attributes
from arrayctl.formats.hdf5.member_writer import write_strings
from arrayctl.formats.hdf5.outputs import OutputDataset, OutputGroup, Outputs
from arrayctl.formats.hdf5.scales import OutputScale, attach_scales
from arrayctl.limits import LIMITS
from arrayctl.messages import format_array_label
from arrayctl.model import boxes
from arrayctl.model.arrays import Shape
from arrayctl.model.dataset import Text, join_keys

# Bytes are the encoding of a named datatype.
type _Object = OutputDataset | OutputGroup | bytes

_ORDERED = h5p.CRT_ORDER_TRACKED | h5p.CRT_ORDER_INDEXED


def create_file(stream: Any, outputs: Outputs) -> Any:
    root = outputs.groups.get("", OutputGroup()).stored
    is_ordered = bool(root and (root.link_order is not None or root.tracks_attribute_order))
    # Version 1.8 of the format, which all readers support, removes the limit of 64 KiB on an attribute.
    return h5py.File(stream, "w", libver=("v108", "v108"), track_order=is_ordered)


def choose_chunk_shape(output: OutputDataset, compress: bool) -> Shape | None:
    """Return a shape that is contiguous in row-major order, or None for a dataset without chunks."""
    shape, array = output.shape, output.array
    if not shape or not (output.max_shape or (compress and array and array.size)):
        return None
    if output.max_shape and output.stored and (chunk_shape := output.stored.chunk_shape):
        bounds = tuple(map(max, shape, chunk_shape, strict=True))
        if (
            0 in shape
            or chunk_shape[1:] == shape[1:]
            or boxes.get_slab_shape(chunk_shape, bounds) == chunk_shape
        ):
            return chunk_shape
    bounds = tuple(max(1, size) for size in shape)
    return boxes.expand_box((1,) * len(shape), bounds, LIMITS.block_bytes // output.datatype.get_size())


def create_objects(
    file: Any, outputs: Outputs, scales: list[OutputScale], compress: bool
) -> dict[OutputDataset, int]:
    """Create all objects in `file`. Return the offset of each array that is contiguous and not empty."""
    group_ids = {"": h5g.open(file.id, b"/")}
    link_properties = h5p.create(h5p.LINK_CREATE)
    link_properties.set_char_encoding(h5t.CSET_UTF8)

    def require_group(key: str) -> Any:
        # Not recursive, because that reference cycle would keep `outputs` in memory.
        for path in () if key in group_ids else accumulate(key.split("/"), join_keys):
            if path not in group_ids:
                parent, _, name = path.rpartition("/")
                properties = _create_group_properties(outputs.groups.get(path, OutputGroup()))
                group_ids[path] = h5g.create(group_ids[parent], name.encode(), link_properties, properties)
        return group_ids[key]

    offsets = {}
    for key, output in _sort_by_creation_order(outputs):
        parent, _, name = key.rpartition("/")
        try:
            if "\0" in key or (
                {"", "."} & set(key.split("/")) and (key or isinstance(output, OutputDataset))
            ):
                raise ValueError("its key is not a valid HDF5 path")
            if isinstance(output, bytes):
                h5t.decode(output).commit(require_group(parent), name.encode())
                continue
            if isinstance(output, OutputGroup):
                object_id = require_group(key)
            else:
                object_id = _create_dataset(require_group(parent), name, output, link_properties, compress)
                if output.array and output.array.size and (offset := object_id.get_offset()) is not None:
                    offsets[output] = offset
        except (ValueError, OSError, RuntimeError) as error:
            label = getattr(output, "label", format_array_label(outputs.label, key))
            raise ArrayctlError(
                f"{label}: HDF5 cannot store it ({error}); write .pt, or --exclude it"
            ) from error
        if output.attributes:
            write_attributes(object_id, output.attributes, format_array_label(outputs.label, key))
    attach_scales(file.id, scales)
    return offsets


def _sort_by_creation_order(outputs: Outputs) -> list[tuple[str, _Object]]:
    objects: list[tuple[str, _Object]] = [(o.key, o) for o in outputs.datasets]
    objects += outputs.groups.items()
    # netCDF requires a name for each enum and compound. --rename may have given that name to an array.
    objects += [
        (type_key, datatype)
        for key, group in outputs.groups.items()
        for name, datatype in (group.stored.named_datatypes.items() if group.stored else ())
        if (type_key := join_keys(key, name)) not in outputs.groups
        and not any(f"{output.key}/".startswith(f"{type_key}/") for output in outputs.datasets)
    ]
    ranks = {
        key: {name: rank for rank, name in enumerate(group.stored.link_order)}
        for key, group in outputs.groups.items()
        if group.stored and group.stored.link_order
    }

    def get_ranks(key: str) -> list[int]:
        names = key.split("/") if key else []
        orders = (ranks.get("/".join(names[:depth]), {}) for depth in range(len(names)))
        return [order.get(name, len(order)) for name, order in zip(names, orders, strict=True)]

    return sorted(objects, key=lambda item: get_ranks(item[0])) if ranks else objects


def _create_group_properties(group: OutputGroup) -> Any:
    properties = h5p.create(h5p.GROUP_CREATE)
    properties.set_obj_track_times(False)
    if group.stored and group.stored.link_order is not None:
        properties.set_link_creation_order(_ORDERED)
    if group.stored and group.stored.tracks_attribute_order:
        properties.set_attr_creation_order(_ORDERED)
    return properties


def _create_dataset(
    group_id: Any, name: str, output: OutputDataset, link_properties: Any, compress: bool
) -> Any:
    properties = h5p.create(h5p.DATASET_CREATE)
    properties.set_obj_track_times(False)
    if output.stored and output.stored.tracks_attribute_order:
        properties.set_attr_creation_order(_ORDERED)
    if output.fill_value is not None:
        # h5py converts a fill value only from a string of variable length.
        string_info = h5py.check_string_dtype(dtype := output.datatype.dtype)
        dtype = h5py.string_dtype(string_info.encoding) if string_info else dtype
        properties.set_fill_value(np.array(output.fill_value, dtype))
    if chunk_shape := choose_chunk_shape(output, compress):
        properties.set_chunk(chunk_shape)
        if compress and output.array:
            properties.set_shuffle()
            properties.set_deflate(1)
    elif output.array:
        properties.set_alloc_time(h5d.ALLOC_TIME_EARLY)
    if output.array and not output.max_shape:
        properties.set_fill_time(h5d.FILL_TIME_NEVER)

    if output.shape is None:
        space = h5s.create(h5s.NULL)
    else:
        max_shape = output.max_shape and tuple(h5s.UNLIMITED if s is None else s for s in output.max_shape)
        space = h5s.create_simple(output.shape, max_shape) if output.shape else h5s.create(h5s.SCALAR)
    dataset_id = h5d.create(group_id, name.encode(), output.datatype, space, properties, link_properties)
    for member in output.members:
        if isinstance(member.content, Text):
            write_strings(dataset_id, member)
    return dataset_id

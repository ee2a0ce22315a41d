""".safetensors: the length of a JSON header in 8 bytes, the header, then all elements with no gaps.

The header maps each name to its `dtype`, `shape` and `data_offsets` (from the header's end), and
`__metadata__` to a dict of strings, which arrayctl treats as the file's attributes.
"""

import json
import math
from typing import Any, NamedTuple

import numpy as np

from arrayctl.errors import ArrayctlError, translate_parse_errors
from arrayctl.formats.base import ReadContext, WriteContext
from arrayctl.formats.flat import create_unsupported_dtype_error, flatten_items
from arrayctl.formats.layout import FileSegment, Layout
from arrayctl.formats.records import convert_to_native_byte_order
from arrayctl.formats.sparse import create_format_entry, is_format_item
from arrayctl.messages import format_array_label
from arrayctl.model.arrays import Array, ContiguousArray, Shape, validate_shape
from arrayctl.model.dataset import NO_HINTS, Dataset, Entry, Hints, Listing, Text, UnreadableItem
from arrayctl.model.dtypes import TORCH_DTYPES, DType
from arrayctl.model.tree_spec import validate_array_count
from arrayctl.storage.files import ByteSource

MAX_HEADER_BYTES = 100_000_000
_METADATA = "__metadata__"
_CODES = {
    "bool": "BOOL",
    "bfloat16": "BF16",
    "float8_e4m3fn": "F8_E4M3",
    "float8_e5m2": "F8_E5M2",
    "float8_e4m3fnuz": "F8_E4M3FNUZ",
    "float8_e5m2fnuz": "F8_E5M2FNUZ",
    "float8_e8m0fnu": "F8_E8M0",
    "float4_e2m1fn_x2": "F4",
    "float6_e2m3fn_x4": "F6_E2M3",
    "float6_e3m2fn_x4": "F6_E3M2",
    "complex64": "C64",
    **{f"float{bits}": f"F{bits}" for bits in (16, 32, 64)},
    **{f"{kind}{bits}": f"{kind[0].upper()}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)},
}
# torch has no 6-bit floats. Four of them occupy three bytes.
_DTYPES = {
    code: TORCH_DTYPES.get(name) or DType(name, "raw", np.dtype("V3")) for name, code in _CODES.items()
}
# The last axis of a header counts values. That of an array counts packed elements, as in torch.
_VALUES_PER_ELEMENT = {"F4": 2, "F6_E2M3": 4, "F6_E3M2": 4}


class _UnpackedShape(NamedTuple):
    """The shape in the header, if its last axis ends inside a packed element. The array is then 1-D."""

    shape: Shape


def read(source: ByteSource, context: ReadContext) -> Listing:
    start = 8 + int.from_bytes(source.read(0, 8), "little")
    if start > MAX_HEADER_BYTES:
        raise ArrayctlError(
            f"{source.label}: its header claims {start:,} bytes; the limit is {MAX_HEADER_BYTES:,}"
        )
    _validate_size(source, start)
    entries = {}
    with translate_parse_errors(source.label, "the safetensors header"):
        header = json.loads(source.read(8, start - 8), object_pairs_hook=_create_unique_dict)
        metadata = dict(header.pop(_METADATA, None) or {})
        validate_array_count(len(header), source.label)
        end = 0
        for name in sorted(header, key=lambda name: header[name]["data_offsets"]):
            data_start, data_stop = header[name]["data_offsets"]
            if (
                type(data_start) is not int
                or type(data_stop) is not int
                or data_start != end
                or data_stop < data_start
            ):
                raise ValueError(f"the data of {name!r} does not start where the previous array ends")
            end = data_stop
        for name, fields in header.items():
            (data_start, data_stop), shape = fields["data_offsets"], validate_shape(fields["shape"])
            value_count = _VALUES_PER_ELEMENT.get(fields["dtype"], 1)
            if not (dtype := _DTYPES.get(fields["dtype"])):
                entries[name] = Entry(UnreadableItem(f"its dtype, {fields['dtype']!r}, is not supported"))
            elif math.prod(shape) * dtype.itemsize != (data_stop - data_start) * value_count:
                raise ValueError(f"{name!r} has {data_stop - data_start} bytes for shape {shape} of {dtype}")
            else:
                shape, hints = _pack_shape(shape, value_count)
                array = ContiguousArray(dtype, shape, source, start + data_start)
                entries[name] = Entry(convert_to_native_byte_order(array), hints=hints)
    _validate_size(source, start + end)
    if start + end < source.size:
        raise ArrayctlError(
            f"{source.label}: corrupt: {source.size - start - end:,} bytes follow its final array"
        )
    for key in [key for key, value in metadata.items() if is_format_item(key, value, entries)]:
        entries.setdefault(key, create_format_entry(metadata.pop(key)))
    return Listing(entries, read_attributes=(lambda: {"": metadata}) if metadata else None)


def _pack_shape(shape: Shape, values_per_element: int) -> tuple[Shape, Hints]:
    if values_per_element == 1:
        return shape, NO_HINTS
    if shape[-1] % values_per_element == 0:
        return (*shape[:-1], shape[-1] // values_per_element), NO_HINTS
    hints = Hints(is_replicated=True, format_details=_UnpackedShape(shape))
    return (math.prod(shape) // values_per_element,), hints


def _unpack_shape(array: Array, hints: Hints) -> Shape:
    if not (values_per_element := _VALUES_PER_ELEMENT.get(_CODES[array.dtype.name])):
        return array.shape
    details = hints.format_details
    if isinstance(details, _UnpackedShape) and math.prod(details.shape) == array.size * values_per_element:
        return details.shape
    *leading_sizes, last_size = array.shape or (1,)
    return (*leading_sizes, last_size * values_per_element)


def _create_unique_dict(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    unique = dict(pairs)
    if len(unique) < len(pairs):
        raise ValueError("a name appears twice")
    return unique


def _validate_size(source: ByteSource, size: int) -> None:
    if size > source.size:
        raise ArrayctlError(f"{source.label}: truncated: expected {size:,} bytes, found {source.size:,}")


def build_layout(dataset: Dataset, context: WriteContext) -> Layout:
    arrays: dict[str, Array] = {}
    sparse_formats: dict[str, str] = {}
    for name, item in flatten_items(dataset, context).items():
        if (
            isinstance(item, Text)
            and not item.shape
            and is_format_item(name, item.values.item(), dataset.items)
        ):
            sparse_formats[name] = item.values.item()
            continue
        label = format_array_label(dataset.label, name if name in dataset.items else "")
        if not isinstance(item, Array) or item.dtype.name not in _CODES:
            raise create_unsupported_dtype_error(
                label, ".safetensors", item.dtype.name if isinstance(item, Array) else "str"
            )
        if name == _METADATA:
            raise ArrayctlError(f"{label}: .safetensors reserves this name; write .pt, or --exclude it")
        arrays[name] = item

    header: dict[str, Any] = {}
    file_attributes = dataset.attributes.get("", {})
    metadata = {key: value for key, value in file_attributes.items() if isinstance(value, str)}
    if metadata or sparse_formats:
        header[_METADATA] = metadata | sparse_formats
    if sum(map(len, dataset.attributes.values())) > len(metadata):
        context.add_note(f"{dataset.label}: attributes are dropped, except the file's string attributes")
    header.update(dict.fromkeys(arrays))

    # No padding is allowed, so only this order keeps every array aligned.
    sorted_arrays = sorted(arrays.items(), key=lambda pair: -math.gcd(pair[1].dtype.itemsize, 8))
    offset = 0
    for name, array in sorted_arrays:
        span = [offset, offset := offset + array.nbytes]
        shape = _unpack_shape(array, dataset.hints.get(name, NO_HINTS))
        header[name] = {"dtype": _CODES[array.dtype.name], "shape": shape, "data_offsets": span}
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    if len(text) > MAX_HEADER_BYTES:
        raise ArrayctlError(f"{dataset.label}: too many arrays for a .safetensors header; write .pt")
    return Layout(
        [
            FileSegment(len(text).to_bytes(8, "little") + text),
            *(FileSegment(b"", a) for _, a in sorted_arrays),
        ]
    )

"""How xarray stores a variable in a Zarr array."""

import base64
import struct
from typing import Any

from zarr.core.metadata import ArrayMetadata, ArrayV2Metadata

from arrayctl.formats import cf
from arrayctl.model.dataset import Entry

_DIMENSIONS_NAME = "_ARRAY_DIMENSIONS"


def decode_variable(
    name: str, entry: Entry, metadata: ArrayMetadata, is_raw: bool
) -> tuple[Entry, dict[str, Any]]:
    """Return `entry`, the array `name`, as xarray decodes it, and the attributes that still apply."""
    attributes: dict[str, Any] = dict(metadata.attributes)
    dimensions = attributes.get(_DIMENSIONS_NAME, getattr(metadata, "dimension_names", None))
    has_dimensions = isinstance(dimensions, list | tuple)
    names = tuple(dimension for dimension in dimensions or () if isinstance(dimension, str))
    if has_dimensions and len(names) == len(metadata.shape):
        # A variable that is named after its only dimension has that dimension's coordinates.
        hints = entry.hints._replace(is_auxiliary=names == (name,), dimensions=names)
        entry = entry._replace(hints=hints)
    if is_raw:
        return entry, attributes
    if isinstance(metadata, ArrayV2Metadata):
        # In an array that xarray did not write, the fill value is an ordinary value, and usually zero.
        if has_dimensions and metadata.fill_value is not None:
            attributes["_FillValue"] = metadata.fill_value
    elif isinstance(fill_value := attributes.get("_FillValue"), str):
        attributes["_FillValue"] = _decode_fill_value(fill_value)
    entry, consumed_names = cf.decode_variable(entry, attributes)
    return entry, {name: value for name, value in attributes.items() if name not in consumed_names}


def _decode_fill_value(text: str) -> float | str:
    """In Zarr 3, xarray stores a float's fill value as a float64 in base64."""
    try:
        return float(struct.unpack("<d", base64.b64decode(text, validate=True))[0])
    except ValueError, struct.error:
        return text

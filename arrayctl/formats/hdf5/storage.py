"""How the input stores each object. The reader passes this to the writer as STORAGE_ATTRIBUTE.

All of it is picklable, and datatypes are in HDF5's own encoding. It describes the input, so the writer
compares it with the dtype and shape that each array has after the transforms.
"""

from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

from arrayctl.model.arrays import Shape
from arrayctl.model.buffers import Block
from arrayctl.model.dtypes import DType


class StoredAttribute(NamedTuple):
    name: bytes
    datatype: bytes
    # None for a null dataspace.
    shape: Shape | None
    # The stored bytes, or h5py's objects if the datatype has a variable length.
    data: Block | None
    # What the dataset's attributes contain for it, unless a transform has replaced that.
    value: Any


class Dimension(NamedTuple):
    """A dimension scale, or a netCDF dimension."""

    identity: Hashable
    name: str
    size: int
    is_unlimited: bool
    # Orders the dimensions of a netCDF file. None outside netCDF.
    netcdf_id: int | None
    # How many groups above the variable it is defined.
    parent_count: int = 0


class StoredGroup(NamedTuple):
    attributes: Mapping[str, StoredAttribute]
    tracks_attribute_order: bool
    # The links in creation order, if the group tracks it.
    link_order: list[str] | None
    named_datatypes: Mapping[str, bytes]

    def is_compatible(self, other: object) -> bool:
        return True


class StoredDataset(NamedTuple):
    attributes: Mapping[str, StoredAttribute]
    tracks_attribute_order: bool
    # None if the array is not the stored one, as with MATLAB's reversed axes.
    datatype: bytes | None = None
    # After padding. None for a null dataspace.
    shape: Shape | None = None
    # After decoding, if it is one numeric array.
    dtype: DType | None = None
    fill_value: Any = None
    # Set if readers depend on the dataset being resizable. An unlimited axis is None.
    max_shape: tuple[int | None, ...] | None = None
    # Set if readers depend on the chunk shape too.
    chunk_shape: Shape | None = None
    # The scales of each axis.
    dimensions: tuple[tuple[Dimension, ...], ...] = ()
    # The dimension that this dataset defines.
    own_dimension: Dimension | None = None
    # It defines a netCDF dimension and has no data.
    is_placeholder: bool = False
    # As floats, its missing elements are NaN.
    is_masked: bool = False
    # The stored value that marks missing elements although no attribute declares it.
    default_fill: Any = None
    has_enum: bool = False

    def is_compatible(self, other: object) -> bool:
        """Return whether this also describes the rows of `other`. An enum may name its integers otherwise."""
        return not self.has_enum or (isinstance(other, StoredDataset) and other.datatype == self.datatype)

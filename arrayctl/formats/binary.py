"""Headerless files: little-endian values in row-major order, as `--binary DTYPE[,SHAPE]` describes them."""

import math

from arrayctl.errors import ArrayctlError, UsageError
from arrayctl.formats.base import ReadContext
from arrayctl.formats.records import convert_to_native_byte_order
from arrayctl.model.arrays import ContiguousArray, Shape, validate_shape
from arrayctl.model.dataset import Entry, Listing
from arrayctl.model.dtypes import DType, parse_dtype
from arrayctl.storage.files import ByteSource


def read(source: ByteSource, context: ReadContext) -> Listing:
    dtype, row_shape = _parse_row_type(context.binary)
    row_bytes = math.prod(row_shape) * dtype.itemsize
    row_count, remainder = divmod(source.size, row_bytes)
    if remainder:
        raise ArrayctlError(
            f"{source.label}: expected a multiple of {row_bytes:,} bytes for --binary {context.binary}, "
            f"found {source.size:,}; either the file is truncated, or it has another dtype or row shape"
        )
    array = ContiguousArray(dtype, (row_count, *row_shape), source, 0)
    return Listing({"": Entry(convert_to_native_byte_order(array))})


def _parse_row_type(argument: object) -> tuple[DType, Shape]:
    """`argument` is "DTYPE[,SHAPE]", or a numpy or torch dtype."""
    dtype, *sizes = argument.split(",") if isinstance(argument, str) else (argument,)
    try:
        shape = validate_shape([1, *map(int, map(str, sizes))])[1:]
    except ValueError:
        shape = (0,)
    if 0 in shape:
        raise UsageError(
            f"--binary expects a dtype and a positive row shape, as in float32,768; found {argument!r}"
        )
    return parse_dtype(dtype), shape

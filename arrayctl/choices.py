"""The values that options accept. This module imports no numpy, so help and completion start quickly."""

from typing import Literal

Rounding = Literal["trunc", "nearest", "floor", "ceil"]
Overflow = Literal["error", "clamp", "wrap"]
Underflow = Literal["error", "zero"]
Scaling = Literal["tensor", "row"]
Compression = Literal["gzip"]

# The aliases of each dtype name.
DTYPES: dict[str, tuple[str, ...]] = {
    "bool": ("bool_", "boolean"),
    "int8": (),
    "int16": ("short",),
    "int32": ("i32",),
    "int64": ("long", "i64"),
    "uint8": ("ubyte",),
    "uint16": ("ushort",),
    "uint32": ("u32",),
    "uint64": ("u64",),
    "float16": ("fp16", "half"),
    "bfloat16": ("bf16",),
    "float32": ("fp32", "f32", "single"),
    "float64": ("fp64", "f64", "double"),
    "float8_e4m3fn": ("e4m3", "e4m3fn", "fp8_e4m3", "fp8_e4m3fn"),
    "float8_e5m2": ("e5m2", "fp8_e5m2"),
    "complex64": (),
    "complex128": ("cdouble",),
}

# Names that numpy and torch interpret differently, or that match several dtypes.
AMBIGUOUS_DTYPES = {
    "float": "float32 (as in torch) or float64 (as in numpy)",
    "int": "int32 (as in torch) or int64 (as in numpy)",
    "complex": "complex64 or complex128",
    "cfloat": "complex64 (as in torch) or complex128 (as in numpy)",
    "byte": "uint8 (as in torch) or int8 (as in numpy)",
    "f16": "float16 (in numpy, f16 is a long double)",
    "float8": "float8_e4m3fn or float8_e5m2",
    "fp8": "float8_e4m3fn or float8_e5m2",
}

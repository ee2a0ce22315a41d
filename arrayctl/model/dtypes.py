"""Element types, and the numpy dtypes in which their values are stored."""

from typing import Any, Literal, NamedTuple

import numpy as np

from arrayctl.choices import AMBIGUOUS_DTYPES, DTYPES
from arrayctl.errors import UsageError
from arrayctl.messages import suggest_names

type Kind = Literal["bool", "integer", "float", "complex", "raw"]


class DType(NamedTuple):
    """`storage` is the equivalent numpy dtype, or an unsigned integer for a float that numpy lacks.

    Elements of the kind "raw" can only be copied. Their `storage` is void, so arithmetic on them raises.
    """

    name: str
    kind: Kind
    storage: np.dtype[Any]

    @property
    def itemsize(self) -> int:
        return self.storage.itemsize

    @property
    def is_low_precision_float(self) -> bool:
        """Whether it is a float of fewer than 32 bits, for which arithmetic is done in float32."""
        return self.kind == "float" and self.itemsize < 4

    @property
    def is_torch_compatible(self) -> bool:
        return self.name in TORCH_DTYPES

    @property
    def supports_gradients(self) -> bool:
        return "float" in self.name or "complex" in self.name

    @property
    def is_numpy_native(self) -> bool:
        return self.storage.name == self.name

    @property
    def component_dtype(self) -> DType:
        """The type of a complex number's real part."""
        return from_numpy(np.finfo(self.storage).dtype)

    def __str__(self) -> str:
        return self.name


_KINDS: dict[str, Kind] = {"b": "bool", "i": "integer", "u": "integer", "f": "float", "c": "complex"}
_INTEGER_STORAGE = {"bfloat16": "uint16", "float8_e4m3fn": "uint8", "float8_e5m2": "uint8"}

BY_NAME = {
    name: DType(name, "float" if name in _INTEGER_STORAGE else _KINDS[storage.kind], storage)
    for name in DTYPES
    for storage in [np.dtype(_INTEGER_STORAGE.get(name, name))]
}
BOOL, UINT8, INT64, FLOAT32, FLOAT64 = (
    BY_NAME[name] for name in ("bool", "uint8", "int64", "float32", "float64")
)
# The item size of each further dtype that torch can store. These are copied, and never cast.
_RAW_TORCH_ITEMSIZES = {
    **dict.fromkeys(("float8_e4m3fnuz", "float8_e5m2fnuz", "float8_e5m3fnu", "float8_e8m0fnu"), 1),
    **dict.fromkeys(("float4_e2m1fn_x2", "bits1x8", "bits2x4", "bits4x2", "bits8"), 1),
    "bits16": 2,
    "complex32": 4,
    "bcomplex32": 4,
}
TORCH_DTYPES = BY_NAME | {
    name: DType(name, "raw", np.dtype(f"V{itemsize}")) for name, itemsize in _RAW_TORCH_ITEMSIZES.items()
}
_BY_CODE = {(d.storage.kind, d.itemsize): d for name, d in BY_NAME.items() if name not in _INTEGER_STORAGE}
_BY_ALIAS = {alias: BY_NAME[name] for name, aliases in DTYPES.items() for alias in (name, *aliases)}


def from_numpy(dtype: np.dtype[Any]) -> DType:
    """Return the native-order type for the numeric `dtype`, whatever its byte order."""
    if result := _BY_CODE.get((dtype.kind, dtype.itemsize)):
        return result
    name = "longdouble" if dtype.kind == "f" else "clongdouble"
    return DType(name, _KINDS[dtype.kind], np.dtype(name))


def create_raw_dtype(itemsize: int) -> DType:
    """Return the type of opaque elements of `itemsize` bytes, such as complete records."""
    return DType(f"V{itemsize}", "raw", np.dtype(f"V{itemsize}"))


def get_signed_dtype(itemsize: int) -> DType:
    return _BY_CODE["i", itemsize]


def parse_dtype(value: object) -> DType:
    """Return the type for `value`: a name, an alias, or a numpy or torch dtype."""
    if isinstance(value, type):
        value = value.__name__
    text = str(value).strip().lower()
    for prefix in ("torch.", "numpy.", "np."):
        text = text.removeprefix(prefix)
    if text in AMBIGUOUS_DTYPES:
        raise UsageError(f"the dtype {str(value)!r} is ambiguous: use {AMBIGUOUS_DTYPES[text]}")
    if text in _RAW_TORCH_ITEMSIZES:
        raise UsageError(
            f"arrays of {text} can be copied, but not cast to; `arrayctl cast --help` lists the dtypes"
        )
    if text not in _BY_ALIAS:
        raise UsageError(
            f"unknown dtype {str(value)!r}; similar names: {suggest_names(text, DTYPES)} "
            "(`arrayctl cast --help` lists all)"
        )
    return _BY_ALIAS[text]

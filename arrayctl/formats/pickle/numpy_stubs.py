"""Stubs for numpy's globals in a pickle. numpy's own `__setstate__` methods trust their arguments."""

import datetime
from typing import Any

import numpy as np

from arrayctl.formats.pickle.stubs import ForeignClass, ForeignObject, PickleStub, Unsupported, create_bytes
from arrayctl.model.arrays import validate_shape
from arrayctl.model.buffers import Block
from arrayctl.model.dtypes import BY_NAME

# A Python number converts back to each of these dtypes.
_PYTHON_SCALAR_DTYPES = ("bool", "int64", "float64", "complex128")


class DTypeStub(PickleStub):
    def __init__(self, code: Any, *_: Any) -> None:
        # The name of a dtype from another package, if arrayctl does not have it.
        self.unknown_name = ""
        self.dtype: np.dtype[Any] = np.dtype("V0")
        if isinstance(code, str) and code[1:].isdigit():
            self.dtype = np.dtype("O" if code[0] == "O" else code)
        elif not isinstance(code, ForeignClass):
            raise ValueError("invalid dtype code")
        elif dtype := BY_NAME.get(code.name.removeprefix("ml_dtypes.")):
            self.dtype = np.dtype(dtype.storage, metadata={"dtype": dtype.name})
        else:
            self.unknown_name = code.name

    def build(self, state: Any) -> None:
        _, order, subarray, names, fields, itemsize = state[:6]
        if names is not None:
            stubs, offsets = [fields[name][0] for name in names], [fields[name][1] for name in names]
            self.unknown_name = max((stub.unknown_name for stub in stubs), default="")
            formats = [stub.dtype for stub in stubs]
            self.dtype = np.dtype(
                {"names": names, "formats": formats, "offsets": offsets, "itemsize": itemsize}
            )
        elif subarray is not None:
            self.unknown_name = subarray[0].unknown_name
            self.dtype = np.dtype((subarray[0].dtype, subarray[1]))
        elif self.dtype.kind in "Mm":
            unit, count = state[8][1][:2]
            unit = unit.decode() if isinstance(unit, bytes) else unit
            self.dtype = np.dtype(f"{order}{self.dtype.kind}8[{count:d}{'' + unit}]")
        else:
            self.dtype = self.dtype.newbyteorder(order)

    def resolve(self) -> str:
        return self.unknown_name or str(self.dtype)


class ArrayStub(PickleStub):
    def __init__(self, *_: Any) -> None:
        self._values: Any = None

    def build(self, state: Any) -> None:
        shape, dtype, is_fortran_order, data = state[-4:]
        self._values = _create_array(data, dtype, shape, "F" if is_fortran_order else "C")

    def resolve(self) -> Any:
        if self._values is None:
            raise ValueError("an array has no data")
        return self._values


class _MaskedArrayStub(ArrayStub):
    def build(self, state: Any) -> None:
        _, shape, dtype, is_fortran_order, _, mask_bytes, _ = state
        super().build(state[:5])
        if isinstance(self._values, np.ndarray):
            mask = np.frombuffer(create_bytes(mask_bytes), np.ma.make_mask_descr(dtype.dtype))
            mask = mask.reshape(shape, order="F" if is_fortran_order else "C")
            self._values = {"data": self._values, "mask": mask}


def _create_array(data: Any, dtype: Any, shape: Any, order: Any, axes: Any = None) -> Block | Unsupported:
    if not isinstance(dtype, DTypeStub) or dtype.unknown_name:
        name = dtype.unknown_name if isinstance(dtype, DTypeStub) else dtype.name
        return Unsupported(f"its dtype, {name[:100]!r}, is not supported")
    shape = validate_shape(shape)
    if dtype.dtype.hasobject:
        return _create_object_array(data, dtype.dtype).reshape(shape)
    if not dtype.dtype.itemsize:
        return np.zeros(shape, dtype.dtype) if not shape or 0 in shape else Unsupported("it has no bytes")
    values = np.frombuffer(create_bytes(data), dtype.dtype)
    return values.reshape(shape, order=order) if axes is None else values.reshape(shape).transpose(axes)


def _create_object_array(elements: list[Any], dtype: np.dtype[Any]) -> Block:
    if dtype.names:
        values = np.fromiter((_resolve_field(record, dtype) for record in elements), dtype, len(elements))
    else:
        values = np.fromiter(elements, object, len(elements))
    # SETITEM would assign to it.
    values.flags.writeable = False
    return values


def _resolve_field(value: Any, dtype: np.dtype[Any]) -> Any:
    """Return `value` as numpy needs it to fill a field of `dtype`. A field of objects keeps its stubs."""
    if dtype.names:
        return tuple(_resolve_field(part, dtype[name]) for part, name in zip(value, dtype.names, strict=True))
    if dtype.kind == "O" or not isinstance(value, PickleStub):
        return value
    return _create_time(value.name, *value.arguments) if isinstance(value, ForeignObject) else value.resolve()


def _create_time(class_name: str, *arguments: Any) -> Any:
    if class_name == "datetime.timedelta":
        return datetime.timedelta(*arguments)
    # The year has two bytes, the microsecond three, and each field between them one.
    state = create_bytes(*arguments).ljust(10, b"\0")
    year, microsecond = int.from_bytes(state[:2]), int.from_bytes(state[7:])
    return datetime.datetime(year, state[2], state[3], state[4], state[5], state[6], microsecond)


def measure_object_records(arguments: Any) -> int:
    """Return the size in bytes of the records with objects that `arguments` describe, if they do."""
    for argument in arguments:
        if type(argument) is DTypeStub and argument.dtype.hasobject:
            return argument.dtype.itemsize * max(len(a) if hasattr(a, "__len__") else 0 for a in arguments)
    return 0


def _create_scalar(dtype: Any, data: Any = b"") -> Any:
    if isinstance(dtype, DTypeStub) and dtype.dtype.hasobject:
        return data
    values = _create_array(data, dtype, (), "C")
    if isinstance(values, Unsupported):
        return values
    if values.dtype.kind in "SU" or values.dtype.name in _PYTHON_SCALAR_DTYPES:
        return values.item()
    # A numpy scalar has no metadata, and a long double has no Python equivalent.
    is_number = values.dtype.name in BY_NAME and not values.dtype.metadata
    return values[()] if is_number else values


def _create_dtype(code: Any, *_: Any) -> DTypeStub:
    is_record = isinstance(code, ForeignClass) and code.name in ("numpy.record", "numpy.void")
    return DTypeStub("V0" if is_record else code)


NUMPY_STUBS: dict[str, Any] = {
    "numpy.dtype": _create_dtype,
    "numpy._core._internal._convert_to_stringdtype_kwargs": lambda *_: DTypeStub("O8"),
    "numpy._core.multiarray._reconstruct": ArrayStub,
    "numpy._core.multiarray.scalar": _create_scalar,
    "numpy._core.numeric._frombuffer": _create_array,
    "numpy.ma.core._mareconstruct": _MaskedArrayStub,
}

"""Stubs for torch's globals in a pickle. They record their arguments."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from arrayctl.formats.pickle.stubs import ForeignClass, ForeignObject, PickleStub, Unsupported
from arrayctl.formats.pickle.torch_names import STORAGE_CLASS_NAMES, TorchValue
from arrayctl.model.arrays import Shape, validate_shape
from arrayctl.model.dtypes import BY_NAME, TORCH_DTYPES

_QUANTIZED_ITEMSIZES = {"QInt8": 1, "QUInt8": 1, "QInt32": 4, "QUInt4x2": 1, "QUInt2x4": 1}
_CONSTANT_NAMES = (
    *TORCH_DTYPES,
    *(name.lower() for name in _QUANTIZED_ITEMSIZES),
    *(f"{kind}{bits}" for kind in ("int", "uint") for bits in range(1, 8)),
    *(f"per_{scope}_{scheme}" for scope in ("tensor", "channel") for scheme in ("affine", "symmetric")),
)


class _ValueStub(TorchValue, PickleStub):
    pass


@dataclass(slots=True, eq=False)
class StorageType(PickleStub):
    dtype: str
    # Zero if it is unknown.
    itemsize: int

    def resolve(self) -> str:
        return f"torch.{STORAGE_CLASS_NAMES.get(self.dtype, 'Storage')}"


@dataclass(slots=True, eq=False)
class Storage(PickleStub):
    type: StorageType
    key: str
    # In elements. Legacy files could make one storage a view of another.
    offset: int = 0
    # The bytes, if they are inside the pickle, as `pickle.dumps` stores a tensor.
    payload: memoryview | None = None


@dataclass(slots=True, eq=False)
class Tensor(PickleStub):
    storage: Storage
    dtype: str
    offset: int
    shape: Shape
    strides: Shape
    requires_grad: bool = False
    is_conjugate: bool = False
    is_negative: bool = False
    is_parameter: bool = False
    note: str = ""


@dataclass(slots=True, eq=False)
class JaggedTensor(PickleStub):
    """Row `i` is `values[offsets[i]:]`, up to `offsets[i + 1]` or, if there are any, for `lengths[i]`."""

    values: Tensor
    offsets: Tensor
    lengths: Tensor | None


@dataclass(slots=True, eq=False)
class NestedTensor(PickleStub):
    """Row `i` is the view of the 1-D `buffer` with `shapes[i]`, `strides[i]` and `offsets[i]`."""

    buffer: Tensor
    shapes: Tensor
    strides: Tensor
    offsets: Tensor


def load_persistent_id(persistent_id: Any) -> Any:
    if persistent_id[0] == "module":
        # A legacy file stores a module's class with its source code.
        return persistent_id[1]
    tag, storage_type, key, _, _, *view = persistent_id
    if isinstance(storage_type, ForeignClass):
        storage_type = StorageType(storage_type.name, 0)
    if tag != "storage" or not isinstance(storage_type, StorageType) or type(key) is not str:
        raise ValueError("a persistent ID does not describe a storage")
    return Storage(storage_type, key, validate_shape([view[0][1]])[0] if view and view[0] else 0)


def validate_view(offset: Any, shape: Any, strides: Any) -> tuple[int, Shape, Shape]:
    shape = validate_shape(shape.arguments[0] if isinstance(shape, _ValueStub) and shape.arguments else shape)
    if len(shape) != len(strides):
        raise ValueError("a tensor's shape and strides differ in length")
    offset, *strides = (validate_shape([number])[0] for number in (offset, *strides))
    return offset, shape, tuple(strides)


def rebuild_tensor(
    storage: Storage,
    offset: Any,
    shape: Any,
    strides: Any,
    requires_grad: Any = False,
    hooks: Any = None,
    flags: Any = None,
) -> Tensor:
    offset, shape, strides = validate_view(offset, shape, strides)
    is_conjugate, is_negative = (bool(flags.get("conj")), bool(flags.get("neg"))) if flags else (False, False)
    offset += storage.offset
    dtype = storage.type.dtype
    return Tensor(storage, dtype, offset, shape, strides, requires_grad is True, is_conjugate, is_negative)


def _rebuild_tensor_v3(*arguments: Any) -> Tensor:
    tensor = rebuild_tensor(*arguments[:6], *arguments[7:])
    tensor.dtype = "" + arguments[6].name
    return tensor


def _rebuild_parameter(data: Any, requires_grad: Any = True, hooks: Any = None, state: Any = None) -> Any:
    if not isinstance(data, Tensor):
        return data
    return replace(
        data, requires_grad=requires_grad is True, is_parameter=True, note=_describe_attributes(state)
    )


def _rebuild_device_tensor(data: Tensor, dtype: Any, device: Any, requires_grad: Any) -> Tensor:
    return replace(data, requires_grad=requires_grad is True)


def _rebuild_from_type(rebuild: Any, cls: Any, arguments: Any, state: Any) -> Any:
    result = rebuild(*arguments)
    if isinstance(result, ForeignObject):
        # A wrapper subclass has no storage. Its state contains its tensors.
        result = ForeignObject(getattr(cls, "name", result.name), ())
        result.build(state)
    elif isinstance(result, Tensor):
        notes = [_describe_attributes(state)]
        if isinstance(cls, ForeignClass) and cls.name != "torch.Tensor":
            notes.insert(0, f"the subclass {cls.name[:100]!r} is read as a plain tensor")
        result.note = "; ".join(filter(None, notes))
    return result


def _describe_attributes(state: Any) -> str:
    return "the tensor's Python attributes are dropped" if state else ""


def _rebuild_jagged_tensor(keywords: Any) -> JaggedTensor | Unsupported:
    if keywords.get("_ragged_idx", 1) != 1:
        return Unsupported("it is a transposed jagged tensor; save it after .unbind()")
    return JaggedTensor(keywords["values"], keywords["offsets"], keywords.get("lengths"))


def _create_device(kind: Any, *index: Any) -> _ValueStub:
    return _ValueStub("device", (kind + "", *validate_shape(index)))


def _create_unsupported_factory(reason: str) -> Callable[..., Unsupported]:
    return lambda *_: Unsupported(reason)


TORCH_STUBS: dict[str, Any] = {
    "torch._utils._rebuild_tensor": rebuild_tensor,
    "torch._utils._rebuild_tensor_v2": rebuild_tensor,
    "torch._utils._rebuild_tensor_v3": _rebuild_tensor_v3,
    "torch._utils._rebuild_parameter": _rebuild_parameter,
    "torch._utils._rebuild_parameter_with_state": _rebuild_parameter,
    "torch.nn.parameter.Parameter": _rebuild_parameter,
    "torch._utils._rebuild_device_tensor_from_numpy": lambda data, *_: data,
    "torch._utils._rebuild_device_tensor_from_cpu_tensor": _rebuild_device_tensor,
    "torch._utils._rebuild_xla_tensor": lambda data, *_: data,
    "torch._tensor._rebuild_from_type": _rebuild_from_type,
    "torch._tensor._rebuild_from_type_v2": _rebuild_from_type,
    "torch._utils._rebuild_nested_tensor": NestedTensor,
    "torch.nested._internal.nested_tensor._rebuild_njt": _rebuild_jagged_tensor,
    "torch._utils._rebuild_qtensor": _create_unsupported_factory(
        "it is a quantized tensor; save it after .dequantize()"
    ),
    "torch._utils._rebuild_meta_tensor_no_storage": _create_unsupported_factory(
        "it is a meta tensor, which has no data"
    ),
    "torch.serialization._get_layout": lambda name: name,
    "torch.Size": lambda sizes=(): _ValueStub("Size", (validate_shape(sizes),)),
    "torch.device": _create_device,
    "torch.storage.UntypedStorage": StorageType("uint8", 1),
    **{
        f"{module}.{name}": StorageType(dtype, BY_NAME[dtype].itemsize)
        for dtype, name in STORAGE_CLASS_NAMES.items()
        for module in ("torch", "torch.cuda")
    },
    **{
        f"torch.{name}Storage": StorageType(name.lower(), size) for name, size in _QUANTIZED_ITEMSIZES.items()
    },
    **{f"torch.{name}": _ValueStub(name) for name in _CONSTANT_NAMES},
}

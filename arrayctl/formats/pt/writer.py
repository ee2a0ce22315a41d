"""Writes .pt files that plain `torch.load` opens.

The pickle is emitted here, opcode by opcode: `weights_only` accepts only a part of protocol 2, and with
no memo the bytes don't depend on which objects happen to be shared. There is no `.format_version`
member, which would let torch compute offsets from its own writer's layout.
"""

import pickle
import struct
from collections import Counter, OrderedDict
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from arrayctl.errors import ArrayctlError
from arrayctl.formats.base import WriteContext
from arrayctl.formats.layout import Layout
from arrayctl.formats.pickle.sparse import SparseTensor, group_sparse_tensors
from arrayctl.formats.pickle.torch_names import STORAGE_CLASS_NAMES, TensorDetails, TorchValue
from arrayctl.formats.zip.writer import ZipMember, build_zip_layout
from arrayctl.model.arrays import Array, Shape
from arrayctl.model.boxes import compute_row_major_strides
from arrayctl.model.dataset import Dataset, Item, Text, Value

_ORDERED_DICT = b"ccollections\nOrderedDict\n)R"


class _DetailedTensor(NamedTuple):
    array: Array
    details: TensorDetails


def build_layout(dataset: Dataset, context: WriteContext) -> Layout:
    dataset = group_sparse_tensors(dataset)
    tensors = {
        key: _DetailedTensor(array, hints.format_details)
        for key, hints in dataset.hints.items()
        if isinstance(hints.format_details, TensorDetails)
        and isinstance(array := dataset.items.get(key), Array)
    }
    items = dataset.items | {key: Value(tensor) for key, tensor in tensors.items()}
    tree = dataset.with_items(items).to_python(_unwrap_item)
    if dataset.attributes:
        if not isinstance(tree, dict):
            tree = {dataset.default_key: tree}
        tree["__attrs__"] = {
            name or "/": _convert_attribute(values) for name, values in dataset.attributes.items()
        }
    pickler = _Pickler(dataset.label, {array for array, details in tensors.values() if details.is_tied})
    pickled = b"\x80\x02" + pickler.encode(tree) + b"."
    return build_zip_layout(
        [
            ZipMember("archive/data.pkl", pickled),
            ZipMember("archive/byteorder", b"little"),
            *(ZipMember(f"archive/data/{key}", b"", array) for key, array in enumerate(pickler.arrays)),
            ZipMember("archive/version", b"3\n"),
        ]
    )


def _unwrap_item(item: Item) -> Any:
    return item.value if isinstance(item, Value) else item.values.tolist() if isinstance(item, Text) else item


def _convert_attribute(value: Any) -> Any:
    """Return the attribute `value` in built-in types."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.astype(np.float64) if value.dtype.char == "g" else value
        return _convert_attribute(value.astype(str).tolist() if value.dtype.kind in "Mm" else value.tolist())
    if isinstance(value, dict):
        return {key: _convert_attribute(child) for key, child in value.items()}
    if isinstance(value, list | tuple):
        return [_convert_attribute(child) for child in value]
    if isinstance(value, bytes):
        try:
            return value.decode()
        except UnicodeDecodeError:
            return value
    return value if isinstance(value, str | int | float | complex) else None


class _Pickler:
    def __init__(self, label: str, tied_arrays: set[Array]) -> None:
        self._label = label
        self._tied_arrays = tied_arrays
        self._storage_keys: dict[Array, int] = {}
        # The position of an array is the key of its storage.
        self.arrays: list[Array] = []

    def encode(self, value: Any) -> bytes:
        if type(value) is str:
            return _encode_string(value)
        if isinstance(value, Array):
            return self._encode_tensor(value, False)
        if isinstance(value, _DetailedTensor):
            return self._encode_detailed_tensor(*value)
        if value is None or isinstance(value, bool):
            return {None: b"N", True: b"\x88", False: b"\x89"}[value]
        if isinstance(value, int) and value.bit_length() < 2000:
            return _encode_integer(value)
        if isinstance(value, float):
            return b"G" + struct.pack(">d", value)
        if isinstance(value, list):
            if _is_long_number_list(value):
                # The slice omits PROTO, EMPTY_LIST, BINPUT and STOP.
                return b"]" + pickle.dumps(value, 2)[5:-1]
            return b"](" + b"".join(map(self.encode, value)) + b"e"
        if isinstance(value, tuple):
            return b"(" + b"".join(map(self.encode, value)) + b"t"
        if isinstance(value, dict):
            return self._encode_dict(value)
        if isinstance(value, bytes):
            return self._encode_call("_codecs", "encode", value.decode("latin-1"), "latin1")
        if isinstance(value, complex):
            return self._encode_call("builtins", "complex", value.real, value.imag)
        if isinstance(value, set):
            return self._encode_call("builtins", "set", sorted(value, key=repr))
        if isinstance(value, SparseTensor):
            layout = self._encode_call("torch.serialization", "_get_layout", value.layout)
            arguments = b"(" + layout + self.encode((*value.arrays, value.shape)) + b"tR"
            return _encode_global("torch._utils", "_rebuild_sparse_tensor") + arguments
        if isinstance(value, TorchValue):
            if value.arguments is None:
                return _encode_global("torch", value.name)
            return self._encode_call("torch", value.name, *value.arguments)
        raise ArrayctlError(
            f"{self._label}: torch.load cannot read one of its values ({type(value).__name__}); "
            "find its key with `arrayctl info`, and --exclude it"
        )

    def _encode_tensor(self, array: Array, requires_grad: bool) -> bytes:
        key = len(self.arrays)
        if array in self._tied_arrays:
            key = self._storage_keys.setdefault(array, key)
        if key == len(self.arrays):
            self.arrays.append(array)
        prefix, suffix = _encode_tensor_call(
            array.dtype.name, array.shape, array.size, array.nbytes, requires_grad
        )
        return prefix + _encode_string(str(key)) + suffix

    def _encode_detailed_tensor(self, array: Array, details: TensorDetails) -> bytes:
        requires_grad = details.requires_grad and array.dtype.supports_gradients
        if details.is_parameter:
            function, arguments = "_rebuild_parameter", self.encode(requires_grad) + _ORDERED_DICT
        elif requires_grad and array.dtype.name not in STORAGE_CLASS_NAMES:
            # torch's `_rebuild_tensor_v3` raises if `requires_grad` is set.
            function = "_rebuild_device_tensor_from_cpu_tensor"
            arguments = b"".join(map(self.encode, (TorchValue(array.dtype.name), "cpu", True)))
        else:
            return self._encode_tensor(array, requires_grad)
        tensor = self._encode_tensor(array, False)
        return _encode_global("torch._utils", function) + b"(" + tensor + arguments + b"tR"

    def _encode_dict(self, value: dict[Any, Any]) -> bytes:
        if isinstance(value, Counter):
            return self._encode_call("collections", "Counter", dict(value))
        pairs = b"(" + b"".join([self.encode(part) for pair in value.items() for part in pair]) + b"u"
        if not isinstance(value, OrderedDict):
            return b"}" + pairs
        return _ORDERED_DICT + pairs + (self.encode(vars(value)) + b"b" if vars(value) else b"")

    def _encode_call(self, module: str, name: str, *arguments: Any) -> bytes:
        return _encode_global(module, name) + self.encode(arguments) + b"R"


def _is_long_number_list(values: list[Any]) -> bool:
    """Whether the C pickler is faster for `values`, and emits only opcodes that `weights_only` accepts."""
    if len(values) < 16 or type(values) is not list:
        return False
    types = set(map(type, values))
    return types == {float} or (types == {int} and max(max(values), -min(values)) < 1 << 64)


@lru_cache(maxsize=256)
def _encode_tensor_call(
    dtype: str, shape: Shape, size: int, nbytes: int, requires_grad: bool
) -> tuple[bytes, bytes]:
    """Return the opcodes that precede and follow the storage key in the call that rebuilds a tensor."""
    if dtype in STORAGE_CLASS_NAMES:
        version, storage, element_count, dtype_argument = (
            2,
            _encode_global("torch", STORAGE_CLASS_NAMES[dtype]),
            size,
            b"",
        )
    else:
        version, storage, element_count, dtype_argument = (
            3,
            _encode_global("torch.storage", "UntypedStorage"),
            nbytes,
            _encode_global("torch", dtype),
        )
    prefix = (
        _encode_global("torch._utils", f"_rebuild_tensor_v{version}")
        + b"(("
        + _encode_string("storage")
        + storage
    )
    view = b"".join(
        b"(" + b"".join(map(_encode_integer, sizes)) + b"t"
        for sizes in (shape, compute_row_major_strides(shape))
    )
    # After the storage: its offset, the shape, the strides, requires_grad and the backward hooks.
    suffix = (
        _encode_string("cpu")
        + _encode_integer(element_count)
        + b"tQ"
        + _encode_integer(0)
        + view
        + (b"\x88" if requires_grad else b"\x89")
        + _ORDERED_DICT
    )
    return prefix, suffix + dtype_argument + b"tR"


def _encode_global(module: str, name: str) -> bytes:
    return f"c{module}\n{name}\n".encode()


def _encode_string(text: str) -> bytes:
    data = text.encode(errors="surrogatepass")
    return b"X" + len(data).to_bytes(4, "little") + data


def _encode_integer(number: int) -> bytes:
    if 0 <= number < 256:
        return b"K" + bytes([number])
    if -(1 << 31) <= number < 1 << 31:
        return b"J" + number.to_bytes(4, "little", signed=True)
    size = number.bit_length() // 8 + 1
    return b"\x8a" + bytes([size]) + number.to_bytes(size, "little", signed=True)

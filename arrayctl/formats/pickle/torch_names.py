"""The names that torch uses in a pickle, and the information about a tensor that a .pt output keeps."""

from typing import Any, NamedTuple

# The dtypes that have a typed storage. The others go through `_rebuild_tensor_v3`.
STORAGE_CLASS_NAMES = {
    "bool": "BoolStorage",
    "uint8": "ByteStorage",
    "int8": "CharStorage",
    "int16": "ShortStorage",
    "int32": "IntStorage",
    "int64": "LongStorage",
    "float16": "HalfStorage",
    "bfloat16": "BFloat16Storage",
    "float32": "FloatStorage",
    "float64": "DoubleStorage",
    "complex64": "ComplexFloatStorage",
    "complex128": "ComplexDoubleStorage",
}


class TorchValue:
    """A constant such as `torch.float32`, or with `arguments`, `torch.Size(...)`, `torch.device(...)`."""

    def __init__(self, name: str, arguments: tuple[Any, ...] | None = None) -> None:
        self.name = name
        self.arguments = arguments

    def __repr__(self) -> str:
        return f"torch.{self.name}{'' if self.arguments is None else self.arguments}"


class TensorDetails(NamedTuple):
    """The `Hints.format_details` of a tensor."""

    is_parameter: bool = False
    requires_grad: bool = False
    # Another key has the same view. They share a storage in the output if they still have the same `Array`.
    is_tied: bool = False

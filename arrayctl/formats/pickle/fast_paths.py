"""Loads the opcode sequence of one array, one tensor or a run of numbers with one regular expression.

Each function is called after the opcode that may start its sequence. It either has the effect of the complete
sequence, or consumes nothing. Memo entries that pickles do not normally reuse, such as argument tuples, are
skipped; if one is requested after all, the pickle is loaded again without these functions.
"""

import pickle
import re
from functools import lru_cache
from typing import Any

import numpy as np

from arrayctl.formats.pickle.numpy_stubs import DTypeStub
from arrayctl.formats.pickle.torch_stubs import TORCH_STUBS, Storage, StorageType, Tensor, validate_view
from arrayctl.model.arrays import Shape, validate_shape

_FRAGMENTS = {
    b"get": rb"(?:h.|j....)",
    b"put": rb"(?:\x94|q.|r....)",
    b"indexed_put": rb"(?:q.|r....)",
    b"int": (_INTEGER := rb"(?:K.|M..|J....)"),
    b"sizes": rb"(?:%b\x85|%b{2}\x86|%b{3}\x87|\(%b+t)" % ((_INTEGER,) * 4),
}
# _reconstruct(ndarray, (0,), b"b"), and its state up to the data: (1, shape, dtype, False, data).
_ARRAY_HEADER = re.compile(
    rb"%(get)bK\0\x85%(put)b%(get)b\x87%(put)bR(%(put)b)\(K\x01(%(sizes)b)%(put)b(%(get)b)\x89(C.|B....)"
    % _FRAGMENTS,
    re.DOTALL,
)
_ARRAY_FOOTER = re.compile(rb"%(put)bt%(put)bb" % _FRAGMENTS, re.DOTALL)
_ARRAY_MEMO_COUNT = 6
# _rebuild_tensor_v2(("storage", type, key, device, size), offset, shape, strides, requires_grad, hooks).
_TENSOR = re.compile(
    rb"\(\((%(get)b)(%(get)b)X(.)\0\0\0(\d+)(%(indexed_put)b)%(get)b%(int)bN?t%(indexed_put)bQ(%(int)b)"
    rb"(?:(%(sizes)b)%(indexed_put)b(%(sizes)b)%(indexed_put)b|\)\))([\x88\x89])"
    rb"%(get)b\)R%(indexed_put)bt%(indexed_put)bR(%(indexed_put)b)" % _FRAGMENTS,
    re.DOTALL,
)
# The same call as arrayctl writes it, without a memo.
_UNMEMOIZED_TENSOR = re.compile(
    rb"\(\(X\x07\0\0\0storagectorch\n(\w+)\nX(.)\0\0\0(\d+)X\x03\0\0\0cpu%(int)btQ(%(int)b)"
    rb"(\(%(int)b*t)(\(%(int)b*t)([\x88\x89])ccollections\nOrderedDict\n\)RtR" % _FRAGMENTS,
    re.DOTALL,
)
# Python appends at most 1,000 elements to a list at once.
_NUMBERS = re.compile(rb"(?:K.|M..|J....|G.{8}){4,1000}+", re.DOTALL)
_NUMBERS_BYTES = 9000
_HEADER_BYTES = 160


def _get_memo_index(opcode: bytes) -> int:
    return int.from_bytes(opcode[1:], "little")


def _load_numbers(opcodes: bytes) -> Any:
    """The C unpickler is safe here: a pattern has verified that `opcodes` only build a tuple of numbers."""
    return pickle.loads(opcodes + pickle.STOP)


@lru_cache(maxsize=4096)
def _parse_shape(opcodes: bytes) -> Shape:
    return validate_shape(_load_numbers(opcodes))


@lru_cache(maxsize=4096)
def _parse_view(*opcodes: bytes) -> tuple[int, Shape, Shape]:
    return validate_view(*map(_load_numbers, opcodes))


def load_array(unpickler: Any) -> None:
    read, seek, memo = unpickler.read, unpickler.seek, unpickler.memo
    header = read(_HEADER_BYTES)
    if not (match := _ARRAY_HEADER.match(header)):
        seek(-len(header), 1)
        return
    put, shape, dtype_get, size_opcode = match.groups()
    dtype, size = memo[_get_memo_index(dtype_get)], int.from_bytes(size_opcode[1:], "little")
    # Python caches bytes objects of length 0 and 1, so later arrays request those from the memo.
    if type(dtype) is not DTypeStub or dtype.unknown_name or dtype.dtype.hasobject or size < 2:
        seek(-len(header), 1)
        return
    seek(match.end() - len(header), 1)
    data, footer = read(size), read(12)
    if not (footer_match := _ARRAY_FOOTER.match(footer)):
        seek(-len(footer) - len(data) - match.end(), 1)
        return
    seek(footer_match.end() - len(footer), 1)
    array = np.frombuffer(data, dtype.dtype)
    if array.shape != (shape := _parse_shape(shape)):
        array = array.reshape(shape)
    index = len(memo) + unpickler.skipped_memo_count + 2 if put == pickle.MEMOIZE else _get_memo_index(put)
    unpickler.stack[-1] = memo[index] = array
    unpickler.skipped_memo_count += _ARRAY_MEMO_COUNT - 1


def _create_tensor(
    unpickler: Any, storage_type: StorageType, key: str, view: tuple[int, Shape, Shape], flag: bytes
) -> Tensor:
    storage = unpickler.storages[key] = Storage(storage_type, key)
    return Tensor(storage, storage_type.dtype, *view, requires_grad=flag == pickle.NEWTRUE)


def load_tensor(unpickler: Any) -> None:
    header, memo = unpickler.read(_HEADER_BYTES), unpickler.memo
    if match := _TENSOR.match(header):
        tag_get, type_get, key_size, digits, key_put, offset, shape, strides, flag, put = match.groups(b")")
        tag, storage_type = memo[_get_memo_index(tag_get)], memo[_get_memo_index(type_get)]
        if type(storage_type) is StorageType and tag == "storage" and key_size[0] == len(digits):
            key = memo[_get_memo_index(key_put)] = digits.decode()
            tensor = _create_tensor(unpickler, storage_type, key, _parse_view(offset, shape, strides), flag)
            unpickler.stack[-1] = memo[_get_memo_index(put)] = tensor
            unpickler.seek(match.end() - len(header), 1)
            return
    unpickler.seek(-len(header), 1)


def load_unmemoized_tensor(unpickler: Any) -> None:
    header, stop = unpickler.read(_HEADER_BYTES), 0
    if match := _UNMEMOIZED_TENSOR.match(header):
        type_name, key_size, digits, offset, shape, strides, flag = match.groups()
        storage_type = TORCH_STUBS.get(f"torch.{type_name.decode()}")
        if type(storage_type) is StorageType and key_size[0] == len(digits):
            view, stop = _parse_view(offset, shape, strides), match.end()
            unpickler.stack[-1] = _create_tensor(unpickler, storage_type, digits.decode(), view, flag)
    unpickler.seek(stop - len(header), 1)


def load_number_run(unpickler: Any) -> None:
    data, stop = unpickler.read(36), 0
    if _NUMBERS.match(data):
        data += unpickler.read(_NUMBERS_BYTES)
        if match := _NUMBERS.match(data):
            stop = match.end()
            unpickler.stack += _load_numbers(pickle.MARK + data[:stop] + pickle.TUPLE)
    unpickler.seek(stop - len(data), 1)

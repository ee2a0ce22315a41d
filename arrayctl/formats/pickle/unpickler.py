"""Loads a pickle without executing it: every global resolves to an inert stub.

This builds on the standard library's Python unpickler. The C one is faster, but sizes its memo by a number in
the file, and hashes keys of any depth, so a few bytes can exhaust memory or the stack.
"""

import io
import pickle
from collections import OrderedDict
from collections.abc import Callable
from typing import IO, Any, ClassVar, NamedTuple

from arrayctl.errors import ArrayctlError, translate_parse_errors
from arrayctl.formats.pickle import fast_paths
from arrayctl.formats.pickle.budget import ExpansionBudget
from arrayctl.formats.pickle.numpy_stubs import NUMPY_STUBS, ArrayStub, measure_object_records
from arrayctl.formats.pickle.sparse import SPARSE_STUBS
from arrayctl.formats.pickle.stubs import (
    BUILTIN_STUBS,
    ForeignClass,
    ForeignObject,
    PickleStub,
    validate_keys,
)
from arrayctl.formats.pickle.torch_stubs import TORCH_STUBS, Storage, load_persistent_id, rebuild_tensor

_RENAMED_MODULES = {"__builtin__.": "builtins.", "copy_reg.": "copyreg.", "numpy.core.": "numpy._core."}
# Protocol 2 has the names of Python 2.
_RENAMED_GLOBALS = {"builtins.long": "builtins.int", "builtins.unicode": "builtins.str"}
_STUBS = BUILTIN_STUBS | NUMPY_STUBS | TORCH_STUBS | SPARSE_STUBS
_MAX_GLOBAL_NAME_LENGTH = 500

type _Handler = Callable[[Any], None]


class LoadedPickle(NamedTuple):
    # It contains stubs.
    tree: Any
    storages: dict[str, Storage]
    # The name of each global that has a stub. A pickle may use one as a value, as in `defaultdict(set)`.
    names_by_stub_id: dict[int, str]


def load_pickle(stream: IO[bytes], size: int, label: str, is_embedded: bool = False) -> LoadedPickle:
    """Load the next pickle of the seekable `stream`, which has at most `size` bytes in total."""
    start = stream.tell()
    with translate_parse_errors(label, "the pickle"):
        try:
            unpickler = _Unpickler(stream, size, label, is_embedded, uses_fast_paths=True)
            tree = unpickler.load()
        except _MissingMemoError:
            stream.seek(start)
            unpickler = _Unpickler(stream, size, label, is_embedded, uses_fast_paths=False)
            tree = unpickler.load()
    return LoadedPickle(tree, unpickler.storages, unpickler.names_by_stub_id)


def load_legacy_checkpoint(
    stream: IO[bytes], size: int, label: str, is_embedded: bool = False
) -> tuple[LoadedPickle, dict[str, tuple[int, int]]]:
    """Return the data of a file in torch's legacy format, and each storage's offset and size in bytes."""
    *_, loaded, keys = (load_pickle(stream, size, label, is_embedded) for _ in range(5))
    offset, ranges = stream.tell(), {}
    validate_keys(keys.tree)
    for key in keys.tree:
        storage_type = loaded.storages[key].type
        if not storage_type.itemsize:
            raise ArrayctlError(
                f"{label}: the element size of {storage_type.dtype[:100]!r} is unknown, so other storages "
                "cannot be located; load the file with torch, and save it again with torch.save"
            )
        stream.seek(offset)
        byte_count = int.from_bytes(stream.read(8), "little") * storage_type.itemsize
        ranges[key] = (offset + 8, byte_count)
        offset += 8 + byte_count
        if offset > size:
            raise ArrayctlError(f"{label}: truncated: expected {offset:,} bytes, found {size:,}")
    return loaded, ranges


class _MissingMemoError(Exception):
    pass


class _Memo(dict[int, Any]):
    def __missing__(self, index: int) -> Any:
        raise _MissingMemoError(f"memo entry {index} is not defined")


def _add_key_validation(opcode: bytes, keys: slice) -> _Handler:
    load = pickle._Unpickler.dispatch[opcode[0]]

    def load_validated(unpickler: Any) -> None:
        validate_keys(unpickler.stack[keys])
        load(unpickler)

    return load_validated


def _create_get_handler(index_size: int) -> _Handler:
    def load_get(unpickler: Any) -> None:
        value = unpickler.memo[int.from_bytes(unpickler.read(index_size), "little")]
        unpickler.append(value)
        if value is ArrayStub and unpickler.uses_fast_paths:
            fast_paths.load_array(unpickler)
        elif value is rebuild_tensor and unpickler.uses_fast_paths:
            fast_paths.load_tensor(unpickler)

    return load_get


def _load_global(unpickler: Any) -> None:
    unpickler.load_global()
    if unpickler.stack[-1] is rebuild_tensor:
        fast_paths.load_unmemoized_tensor(unpickler)


def _load_mark(unpickler: Any) -> None:
    is_in_list = unpickler.stack and type(unpickler.stack[-1]) is list
    unpickler.load_mark()
    if is_in_list:
        fast_paths.load_number_run(unpickler)


def _load_memoize(unpickler: Any) -> None:
    unpickler.memo[len(unpickler.memo) + unpickler.skipped_memo_count] = unpickler.stack[-1]


def _load_call(unpickler: Any) -> None:
    arguments = unpickler.stack.pop()
    unpickler.charge_arguments(unpickler.stack[-1], arguments)
    unpickler.stack[-1] = unpickler.stack[-1](*arguments)


def _load_call_with_keywords(unpickler: Any) -> None:
    keywords, arguments = unpickler.stack.pop(), unpickler.stack.pop()
    unpickler.charge_arguments(unpickler.stack[-1], (arguments, keywords))
    if type(cls := unpickler.stack[-1]) is not ForeignClass:
        raise ValueError("unexpected keyword arguments")
    unpickler.stack[-1] = cls(*arguments, **keywords)


def _load_build(unpickler: Any) -> None:
    state, target = unpickler.stack.pop(), unpickler.stack[-1]
    unpickler.charge_arguments(target, state if type(state) is tuple else (state,))
    if isinstance(target, PickleStub):
        target.build(state)
    elif type(target) is OrderedDict and type(state) is dict:
        # The attributes could shadow methods.
        vars(target)["pickled_state"] = state
    else:
        raise ValueError(f"BUILD is applied to a {type(target).__name__}")


def _load_bytearray(unpickler: Any) -> None:
    unpickler.append(unpickler.read(int.from_bytes(unpickler.read(8), "little")))


def _skip_frame_header(unpickler: Any) -> None:
    unpickler.read(8)


class _Unpickler(pickle._Unpickler):
    dispatch: ClassVar[dict[int, _Handler]] = pickle._Unpickler.dispatch | {
        pickle.SETITEM[0]: _add_key_validation(pickle.SETITEM, slice(-2, -1)),
        pickle.SETITEMS[0]: _add_key_validation(pickle.SETITEMS, slice(None, None, 2)),
        pickle.DICT[0]: _add_key_validation(pickle.DICT, slice(None, None, 2)),
        pickle.ADDITEMS[0]: _add_key_validation(pickle.ADDITEMS, slice(None)),
        pickle.FROZENSET[0]: _add_key_validation(pickle.FROZENSET, slice(None)),
        pickle.BINGET[0]: _create_get_handler(1),
        pickle.LONG_BINGET[0]: _create_get_handler(4),
        pickle.GLOBAL[0]: _load_global,
        pickle.MARK[0]: _load_mark,
        pickle.MEMOIZE[0]: _load_memoize,
        pickle.REDUCE[0]: _load_call,
        pickle.NEWOBJ[0]: _load_call,
        pickle.NEWOBJ_EX[0]: _load_call_with_keywords,
        pickle.BUILD[0]: _load_build,
        pickle.BYTEARRAY8[0]: _load_bytearray,
        pickle.FRAME[0]: _skip_frame_header,
    }

    def __init__(
        self, stream: IO[bytes], size: int, label: str, is_embedded: bool, uses_fast_paths: bool
    ) -> None:
        super().__init__(stream, encoding="latin-1")
        self.read, self.readline, self.seek = stream.read, stream.readline, stream.seek
        self.uses_fast_paths = uses_fast_paths
        self.stack: list[Any] = []
        self.metastack: list[list[Any]] = []
        self.append = self.stack.append
        self.memo = _Memo()
        self.skipped_memo_count = 0
        self.storages: dict[str, Storage] = {}
        self.names_by_stub_id: dict[int, str] = {}
        self._label = label
        self._is_embedded = is_embedded
        self._budget = ExpansionBudget(size, label)

    def load(self) -> Any:
        read, dispatch = self.read, self.dispatch
        try:
            while (opcode := read(1)[0]) != 0x2E:  # STOP
                dispatch[opcode](self)
        except ArrayctlError, _MissingMemoError:
            raise
        except Exception:
            if read(1):
                raise
            raise ArrayctlError(
                f"{self._label}: truncated: the pickle ends before its STOP opcode; get a complete copy"
            ) from None
        return self.stack.pop()

    def charge_arguments(self, target: Any, arguments: Any) -> None:
        """Charge the budget for passing `arguments` to the stub `target`."""
        if type(target) in (ForeignClass, ForeignObject):
            self._budget.charge_copies(arguments)
        else:
            self._budget.charge_traversal(arguments)
            self._budget.charge(measure_object_records(arguments))

    def find_class(self, module: str, name: str) -> Any:
        full_name = f"{module[:_MAX_GLOBAL_NAME_LENGTH]}.{name[:_MAX_GLOBAL_NAME_LENGTH]}"
        for old, new in () if full_name in _STUBS else _RENAMED_MODULES.items():
            full_name = new + full_name.removeprefix(old) if full_name.startswith(old) else full_name
        if full_name == "torch.storage._load_from_bytes" and not self._is_embedded:
            return self._load_embedded_storage
        if full_name.endswith("joblib.numpy_pickle.NumpyArrayWrapper"):
            raise ArrayctlError(
                f"{self._label} is a joblib file; load it with joblib.load, and save it with pickle.dump"
            )
        if (stub := _STUBS.get(full_name)) is None:
            return ForeignClass(_RENAMED_GLOBALS.get(full_name, full_name))
        self.names_by_stub_id[id(stub)] = full_name
        return stub

    def persistent_load(self, persistent_id: Any) -> Any:
        result = load_persistent_id(persistent_id)
        if isinstance(result, Storage):
            self.storages[result.key] = result
        return result

    def get_extension(self, code: int) -> None:
        # The base class would return real objects from this process's extension cache.
        self.append(ForeignClass(f"copyreg.extension{code}"))

    def _instantiate(self, cls: Any, arguments: list[Any]) -> None:
        self.charge_arguments(cls, arguments)
        self.append(cls(*arguments))

    def _load_embedded_storage(self, data: bytes) -> Any:
        loaded, ranges = load_legacy_checkpoint(io.BytesIO(data), len(data), self._label, is_embedded=True)
        storage = loaded.tree
        if not isinstance(storage, Storage):
            raise ValueError("_load_from_bytes is not given a storage")
        offset, byte_count = ranges[storage.key]
        storage.payload = memoryview(data)[offset : offset + byte_count]
        return storage

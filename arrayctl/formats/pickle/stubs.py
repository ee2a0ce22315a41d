"""Inert substitutes for the built-in types, and for unknown classes, that a pickle names."""

import posixpath
from collections import Counter, OrderedDict
from collections.abc import Callable, Iterable
from typing import Any

SCALAR_TYPES = frozenset((str, bytes, int, float, bool, complex, type(None)))
MAX_KEY_ELEMENTS = 256


class PickleStub:
    """A substitute for a pickled object. A subclass that accepts state overrides `build`."""

    __slots__ = ()

    def build(self, state: Any) -> None:
        raise ValueError(f"{type(self).__name__} takes no state")

    def resolve(self) -> Any:
        """Return the value that replaces this stub once the pickle is loaded. It may contain other stubs."""
        return self


class Unsupported(PickleStub):
    """Data that cannot be read. `reason` includes a remedy."""

    def __init__(self, reason: str) -> None:
        self.reason = reason

    def build(self, state: Any) -> None:
        pass


class ForeignClass(PickleStub):
    """A class or function that has no stub. Calling it only records the arguments."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __call__(self, /, *arguments: Any, **keywords: Any) -> ForeignObject:
        return ForeignObject(self.name, (*arguments, keywords) if keywords else arguments)

    def resolve(self) -> str:
        return self.name


class ForeignObject(PickleStub):
    """An instance of a `ForeignClass`. `elements` and `pairs` are the contents of a list or dict subclass."""

    def __init__(self, name: str, arguments: tuple[Any, ...]) -> None:
        self.name = name
        self.arguments = arguments
        self.state: Any = None
        self.elements: list[Any] = []
        self.pairs: dict[Any, Any] = {}

    def __call__(self, /, *arguments: Any) -> ForeignObject:
        # A pickle obtains a method or a nested class by calling `getattr`, and may then call the result.
        return ForeignObject(self.name, arguments)

    def __setitem__(self, key: Any, value: Any) -> None:
        self.pairs[key] = value

    def append(self, element: Any) -> None:
        self.elements.append(element)

    def build(self, state: Any) -> None:
        # The state of a class with __slots__ is a pair.
        has_slots = type(state) is tuple and len(state) == 2 and type(state[1]) is dict
        if has_slots and (state[0] is None or type(state[0]) is dict):
            state = (state[0] or {}) | state[1]
        if self.name.startswith("omegaconf.") and type(state) is dict and "_parent" in state:
            # Otherwise each saved part of a configuration would contain all of it.
            state = state | {"_parent": None}
        self.state = state

    def resolve(self) -> Any:
        """Return the state, or else the arguments. An object that has several parts keeps all of them."""
        if self.name.startswith("pathlib.") and set(map(type, self.arguments)) == {str}:
            return posixpath.join(*self.arguments)
        state = None if isinstance(self.state, dict) and not self.state else self.state
        arguments = self.arguments[0] if len(self.arguments) == 1 else self.arguments
        parts: dict[str, Any] = {
            name: part
            for name, part, is_present in (
                ("__items__", self.pairs, self.pairs),
                ("__state__", state, state is not None),
                ("__elements__", self.elements, self.elements),
                ("__args__", arguments, self.arguments),
            )
            if is_present
        }
        if len(parts) == 1:
            return parts.popitem()[1]
        merged: dict[Any, Any] = dict(parts.pop("__items__", ()))
        if isinstance(state, dict) and all(_is_same(merged.get(k, v), v) for k, v in state.items()):
            merged |= parts.pop("__state__")
        return merged | parts


def _is_same(left: Any, right: Any) -> bool:
    return left is right or (type(left) is type(right) and type(left) in SCALAR_TYPES and left == right)


def validate_keys(keys: Iterable[Any]) -> None:
    """Raise if a key is a large tuple. With shared elements, hashing one takes exponential time."""
    for key in keys:
        if type(key) not in SCALAR_TYPES:
            nodes = [key]
            for node in nodes:
                nodes.extend(node if isinstance(node, tuple | frozenset) else ())
                if len(nodes) > MAX_KEY_ELEMENTS + 1:
                    raise ValueError(f"a key has more than {MAX_KEY_ELEMENTS} elements")


def create_bytes(data: Any = b"", encoding: Any = None) -> bytes:
    # Protocols below 3 store bytes as text.
    return data.encode("latin-1") if isinstance(data, str) else b"" + data


def _create_set(elements: Any = ()) -> frozenset[Any]:
    validate_keys(elements)
    return frozenset(elements)


def _create_mapping_factory(mapping_type: Any) -> Callable[..., Any]:
    def create_mapping(pairs: Any = ()) -> Any:
        validate_keys(pairs if isinstance(pairs, dict) else [key for key, _ in pairs])
        return mapping_type(dict(pairs))

    return create_mapping


def _reconstruct_object(cls: Any, base: Any, value: Any) -> Any:
    return cls() if value is None else cls(value)


BUILTIN_STUBS: dict[str, Any] = {
    "_codecs.encode": create_bytes,
    "builtins.bytes": create_bytes,
    "builtins.bytearray": create_bytes,
    "builtins.complex": lambda real, imaginary: complex(real, imaginary),
    "builtins.frozenset": _create_set,
    "builtins.set": _create_set,
    "collections.Counter": _create_mapping_factory(Counter),
    "collections.OrderedDict": _create_mapping_factory(OrderedDict),
    "collections.defaultdict": lambda default_factory=None: {},
    "copyreg._reconstructor": _reconstruct_object,
}

"""Flattens nested dicts, lists and tuples into leaves with keys, and restores the nesting."""

import copy
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any, NamedTuple

from arrayctl.errors import ArrayctlError

MAX_NESTING_DEPTH = 100
MAX_ARRAY_COUNT = 1_000_000

_MISSING = object()
_SCALAR_TYPES = frozenset((bool, int, float, str))


class _Leaf(NamedTuple):
    key: str


class _Branch(NamedTuple):
    key: str
    # A sequence's type, or an empty copy of a dict with its attributes (a state dict's `_metadata`).
    template: Any
    children: list[tuple[Any, _Leaf | _Branch]]


class TreeSpec(NamedTuple):
    root: _Leaf | _Branch
    leaf_keys: frozenset[str]
    # The prefix of every key under `root`, if this is a subtree.
    prefix: str = ""

    def unflatten_leaves(self, leaves: dict[str, Any]) -> Any:
        """Return the tree of `leaves`. A missing leaf is omitted from a dict, and is None in a sequence."""
        tree = _Unflattener(self, leaves).build_node(self.root)
        return {} if tree is _MISSING else tree

    def add_siblings(self, keys: frozenset[str], suffix: str) -> TreeSpec | None:
        """Return the tree with a leaf KEY + `suffix` after each of `keys`, or None if one is in no dict."""
        new_keys: set[str] = set()

        def visit(node: _Leaf | _Branch) -> _Leaf | _Branch:
            if isinstance(node, _Leaf):
                return node
            children = []
            for name, child in node.children:
                children.append((name, visit(child)))
                if isinstance(node.template, dict) and child.key[len(self.prefix) :] in keys:
                    children.append((f"{name}{suffix}", _Leaf(child.key + suffix)))
                    new_keys.add(child.key + suffix)
            return node._replace(children=children)

        root = visit(self.root)
        # The other keys are parts of an expanded leaf, whose dict takes their siblings too.
        if any(
            self.prefix + key in self.leaf_keys and self.prefix + key + suffix not in new_keys for key in keys
        ):
            return None
        return TreeSpec(root, self.leaf_keys | new_keys, self.prefix)

    def get_subtree(self, key: str) -> TreeSpec | None:
        """Return the container at `key`, or None if there is none."""
        nodes = [self.root]
        for node in nodes:
            if isinstance(node, _Branch):
                if node.key == key:
                    return TreeSpec(node, self.leaf_keys, key + "/")
                nodes.extend(child for _, child in node.children)
        return None


# The two traversals are classes, because a recursive closure is a cycle that keeps the leaves in memory.
class _Unflattener:
    def __init__(self, spec: TreeSpec, leaves: dict[str, Any]) -> None:
        self._spec, self._leaves = spec, leaves

    @cached_property
    def _expanded_leaves(self) -> dict[str, dict[str, Any]]:
        """One leaf may have been expanded into several, as a record or a ragged column is."""
        groups: dict[str, dict[str, Any]] = {}
        for key, leaf in self._leaves.items():
            group = key
            while group and self._spec.prefix + group not in self._spec.leaf_keys:
                group = group.rpartition("/")[0]
            groups.setdefault(group, {})[key[len(group) :].removeprefix("/")] = leaf
        return groups

    def build_node(self, node: _Leaf | _Branch) -> Any:
        if isinstance(node, _Leaf):
            key = node.key[len(self._spec.prefix) :]
            return self._leaves[key] if key in self._leaves else self._expanded_leaves.get(key, _MISSING)
        values = [self.build_node(child) for _, child in node.children]
        if all(value is _MISSING for value in values):
            return _MISSING
        if isinstance(node.template, dict):
            container = copy.copy(node.template)
            for (key, _), value in zip(node.children, values, strict=True):
                if value is not _MISSING:
                    container[key] = value
            return container
        values = [None if value is _MISSING else value for value in values]
        return getattr(node.template, "_make", node.template)(values)


class _Flattener:
    def __init__(self, is_array: Callable[[Any], bool], label: str) -> None:
        self._is_array, self._label = is_array, label
        self.leaves: dict[str, Any] = {}

    def visit(self, value: Any, key: str, depth: int) -> _Leaf | _Branch:
        if depth > MAX_NESTING_DEPTH:
            raise create_nesting_error(self._label)
        children: Iterable[tuple[Any, Any]]
        if isinstance(value, dict) and value:
            template: Any = {} if type(value) is dict else copy.copy(value)
            template.clear()
            children = value.items()
        elif isinstance(value, list | tuple) and self._has_structure(value, depth):
            template, children = type(value), enumerate(value)
        else:
            unique_key = make_unique_name(key, self.leaves)
            self.leaves[unique_key] = value
            validate_array_count(len(self.leaves), self._label)
            return _Leaf(unique_key)
        prefix = f"{key}/" if depth else ""
        return _Branch(
            key, template, [(k, self.visit(v, prefix + _format_key(k), depth + 1)) for k, v in children]
        )

    def _has_structure(self, values: Any, depth: int) -> bool:
        if _SCALAR_TYPES.issuperset(map(type, values)):
            return False
        return depth > MAX_NESTING_DEPTH or any(
            self._is_array(value)
            or isinstance(value, dict)
            or (isinstance(value, list | tuple) and self._has_structure(value, depth + 1))
            for value in values
        )


def flatten_tree(tree: Any, is_array: Callable[[Any], bool], label: str) -> tuple[dict[str, Any], TreeSpec]:
    """Return the leaves of `tree` by key, and its structure. `label` names it in errors.

    An empty container is a leaf, and so is a sequence that contains no array and no dict.
    """
    flattener = _Flattener(is_array, label)
    root = flattener.visit(tree, "", 0)
    return flattener.leaves, TreeSpec(root, frozenset(flattener.leaves))


def _format_key(key: Any) -> str:
    return key.decode(errors="backslashreplace") if type(key) is bytes else str(key)


def create_nesting_error(label: str) -> ArrayctlError:
    return ArrayctlError(f"{label}: nested more than {MAX_NESTING_DEPTH} levels deep, or contains itself")


def validate_array_count(array_count: int, label: str) -> None:
    if array_count > MAX_ARRAY_COUNT:
        raise ArrayctlError(f"{label}: contains more than {MAX_ARRAY_COUNT:,} arrays, which is the limit")


def make_unique_name(name: str, used_names: dict[str, Any]) -> str:
    """Return `name`, with a numeric suffix if it is in `used_names`. The dict keys 1 and "1" collide so."""
    while name in used_names:
        name += f"~{len(used_names)}"
    return name

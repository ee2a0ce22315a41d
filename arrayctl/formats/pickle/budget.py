"""Limits the work that shared references in a pickle can cause, in proportion to the pickle's size."""

from collections import Counter, OrderedDict
from typing import Any

from arrayctl.errors import ArrayctlError
from arrayctl.model.tree_spec import MAX_NESTING_DEPTH, create_nesting_error

# A unit of weight is about one byte of memory.
_MIN_WEIGHT_LIMIT = 1 << 22
_MAX_WEIGHT_PER_BYTE = 256
NODE_WEIGHT = 64
_COPIED_ELEMENT_WEIGHT = 16
_CONTAINER_TYPES = frozenset((list, tuple, dict, OrderedDict, Counter, set, frozenset))
_SIZED_TYPES = _CONTAINER_TYPES | {str, bytes}


class ExpansionBudget:
    """`size` is an upper bound for the pickle's size in bytes. `label` names it in errors."""

    def __init__(self, size: int, label: str) -> None:
        self.remaining_weight = _MIN_WEIGHT_LIMIT + _MAX_WEIGHT_PER_BYTE * size
        self._label = label

    def charge(self, weight: int) -> None:
        self.remaining_weight -= weight
        if self.remaining_weight < 0:
            raise ArrayctlError(
                f"{self._label}: its pickle repeats shared objects beyond the limit for its size"
            )

    def charge_copies(self, arguments: Any) -> None:
        """A stub may copy its `arguments`, and a pickle can pass the same ones any number of times."""
        element_count = len(arguments)
        for argument in arguments:
            if type(argument) in _SIZED_TYPES:
                element_count += len(argument)
        self.charge(_COPIED_ELEMENT_WEIGHT * element_count)

    def charge_traversal(self, arguments: Any) -> None:
        """numpy may convert, hash or format `arguments`, which visits every path through their containers."""
        self.charge_copies(arguments)
        containers = [argument for argument in arguments if type(argument) in _CONTAINER_TYPES and argument]
        for _ in range(MAX_NESTING_DEPTH):
            if not containers:
                return
            parents, containers = containers, []
            for parent in parents:
                children = parent.values() if isinstance(parent, dict) else parent
                weight = NODE_WEIGHT + len(parent)
                if not _SIZED_TYPES.isdisjoint(map(type, children)):
                    weight += sum(NODE_WEIGHT + len(c) for c in children if type(c) in _SIZED_TYPES)
                    containers += [child for child in children if type(child) in _CONTAINER_TYPES]
                self.charge(weight)
        raise create_nesting_error(self._label)

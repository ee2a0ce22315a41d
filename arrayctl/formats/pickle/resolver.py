"""Turns a loaded pickle into a tree of Python values, numpy arrays and tensor stubs."""

from collections import OrderedDict
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from arrayctl.errors import translate_parse_errors
from arrayctl.formats.pickle.budget import NODE_WEIGHT, ExpansionBudget
from arrayctl.formats.pickle.stubs import SCALAR_TYPES, ForeignClass, ForeignObject, PickleStub
from arrayctl.formats.pickle.torch_names import TorchValue
from arrayctl.formats.pickle.torch_stubs import Tensor
from arrayctl.formats.pickle.unpickler import LoadedPickle
from arrayctl.messages import format_names
from arrayctl.model.tree_spec import MAX_NESTING_DEPTH, create_nesting_error, make_unique_name

_NUMBER_TYPES = SCALAR_TYPES - {str, bytes}
_MODULE_ATTRIBUTES = ("_parameters", "_buffers", "_modules")


def resolve_pickle(loaded: LoadedPickle, size: int, label: str, add_note: Callable[[str], None]) -> Any:
    """Return the tree of a pickle of at most `size` bytes. Notes name the classes that it replaces."""
    resolver = _Resolver(loaded, size, label)
    with translate_parse_errors(label, "the pickle"):
        tree = resolver.resolve(loaded.tree, 0)
    for description, names in (
        ("modules are read as their state_dict", resolver.module_names),
        ("objects are read as plain data, without importing their classes", resolver.object_names),
        ("classes and functions are read as their names", resolver.class_names),
    ):
        if names:
            add_note(f"{label}: {description}: {format_names(names, 12)}")
    return tree


def _is_module(value: Any) -> bool:
    return (
        isinstance(value, ForeignObject)
        and isinstance(value.state, dict)
        and all(isinstance(value.state.get(name), dict) for name in _MODULE_ATTRIBUTES)
    )


class _Resolver:
    def __init__(self, loaded: LoadedPickle, size: int, label: str) -> None:
        self.module_names: dict[str, None] = {}
        self.object_names: dict[str, None] = {}
        self.class_names: dict[str, None] = {}
        self._names_by_stub_id = loaded.names_by_stub_id
        self._label = label
        self._budget = ExpansionBudget(size, label)
        # The result, its weight and its height, and the value itself, so that its ID is not reused.
        self._results_by_id: dict[int, tuple[Any, int, int, Any]] = {}
        self._max_depth = 0
        # For each value that is being resolved, the number of foreign objects that contain it.
        self._object_counts_by_ancestor_id: dict[int, int] = {}
        self._object_count = 0
        self._cut_cycle_count = 0
        self._scalar_arrays_by_id: dict[int, Any] = {}

    def resolve(self, value: Any, depth: int) -> Any:
        value_type = type(value)
        if value_type is str or value_type is bytes:
            self._budget.charge(len(value))
        elif value_type is Tensor:
            self._budget.charge(NODE_WEIGHT)
        elif value_type is np.ndarray and not value.dtype.hasobject:
            self._budget.charge(NODE_WEIGHT + value.nbytes)
        elif value_type not in _NUMBER_TYPES and not isinstance(value, np.generic):
            return self._resolve_once(value, depth)
        return value

    def _resolve_once(self, value: Any, depth: int) -> Any:
        if cached := self._results_by_id.get(id(value)):
            result, weight, height, _ = cached
            self._budget.charge(weight)
            self._max_depth = max(self._max_depth, depth + height)
        elif (object_count := self._object_counts_by_ancestor_id.get(id(value))) is not None:
            if object_count == self._object_count:
                raise create_nesting_error(self._label)
            # An object refers to its own parent, as the storage of a PyG graph does.
            self._cut_cycle_count += 1
            result = None
        elif depth > MAX_NESTING_DEPTH:
            raise create_nesting_error(self._label)
        else:
            weight, outer_max_depth, self._max_depth = self._budget.remaining_weight, self._max_depth, depth
            self._object_counts_by_ancestor_id[id(value)] = self._object_count
            self._budget.charge(NODE_WEIGHT)
            cut_cycle_count = self._cut_cycle_count
            result = self._resolve_node(value, depth)
            del self._object_counts_by_ancestor_id[id(value)]
            weight, height = weight - self._budget.remaining_weight, self._max_depth - depth
            # Where a cycle is cut depends on the path, so another path needs its own result.
            if cut_cycle_count == self._cut_cycle_count:
                self._results_by_id[id(value)] = (result, weight, height, value)
            self._max_depth = max(self._max_depth, outer_max_depth)
        if self._max_depth > MAX_NESTING_DEPTH:
            raise create_nesting_error(self._label)
        return result

    def _resolve_node(self, value: Any, depth: int) -> Any:
        if isinstance(value, list | tuple):
            return self._resolve_sequence(value, depth)
        if isinstance(value, dict):
            return self._resolve_dict(value, depth)
        if isinstance(value, set | frozenset):
            self._budget.charge(NODE_WEIGHT * len(value))
            return {self._resolve_key(element, index, depth) for index, element in enumerate(value)}
        if isinstance(value, np.ndarray):
            self._budget.charge(value.nbytes)
            value = value.copy()
            for objects in _list_object_fields(value):
                resolved = [self.resolve(element, depth + 1) for element in objects.flat]
                objects[...] = np.fromiter(resolved, object, objects.size).reshape(objects.shape)
            return value
        if isinstance(value, ForeignObject):
            self._object_count += 1
            result = self._resolve_object(value, depth)
            self._object_count -= 1
            return result
        if isinstance(value, ForeignClass):
            self.class_names[value.name] = None
        if isinstance(value, PickleStub):
            result = value.resolve()
            return value if result is value else self.resolve(result, depth)
        if name := self._names_by_stub_id.get(id(value)):
            self.class_names[name] = None
            return name
        raise ValueError(f"expected data, found a {type(value).__name__}")

    def _resolve_object(self, value: ForeignObject, depth: int) -> Any:
        if _is_module(value):
            self.module_names[value.name] = None
            state_dict: OrderedDict[str, Any] = OrderedDict()
            self._add_module_state(value, "", state_dict, depth + 1)
            return state_dict
        self.object_names[value.name] = None
        return self.resolve(value.resolve(), depth + 1)

    def _add_module_state(self, module: Any, prefix: str, state_dict: dict[str, Any], depth: int) -> None:
        """Add the entries of `module.state_dict(prefix=prefix)`, as `nn.Module` computes them."""
        if depth > MAX_NESTING_DEPTH:
            raise create_nesting_error(self._label)
        excluded_buffers = module.state.get("_non_persistent_buffers_set") or ()
        for attribute in _MODULE_ATTRIBUTES:
            for name, child in module.state[attribute].items():
                key = prefix + name
                self._budget.charge(NODE_WEIGHT + len(key))
                if child is None or (attribute == "_buffers" and name in excluded_buffers):
                    continue
                if _is_module(child):
                    self._add_module_state(child, f"{key}.", state_dict, depth + 1)
                elif isinstance(child, Tensor):
                    state_dict[key] = replace(child, is_parameter=False, requires_grad=False, note="")
                else:
                    state_dict[key] = self.resolve(child, depth)

    def _resolve_sequence(self, values: Any, depth: int) -> Any:
        self._budget.charge(len(values))
        types = set(map(type, values))
        if types <= _NUMBER_TYPES:
            return values
        numpy_types = {element_type for element_type in types if issubclass(element_type, np.generic)}
        if type(values) is list and numpy_types and types - numpy_types <= _NUMBER_TYPES:
            # Mixed numbers have no common dtype, and each is exact as a Python number.
            return self._create_scalar_array(values) if len(types) == 1 else convert_numpy_scalars(values)
        elements = [self.resolve(element, depth + 1) for element in values]
        if (
            type(values) is list
            and all(map(self._consists_of_scalars, elements))
            and len({(array.dtype, str(array.dtype.metadata), array.shape) for array in elements}) == 1
        ):
            return self._create_scalar_array(elements)
        return type(values)(elements)

    def _consists_of_scalars(self, value: Any) -> bool:
        # A bfloat16 scalar is loaded as a 0-d array with metadata.
        return type(value) is np.ndarray and (
            id(value) in self._scalar_arrays_by_id or bool(value.dtype.metadata and not value.ndim)
        )

    def _create_scalar_array(self, elements: list[Any]) -> Any:
        """Nested lists of numpy scalars of one dtype become one array, instead of one for each scalar."""
        array = np.array(elements).view(elements[0].dtype)
        self._budget.charge(array.nbytes)
        self._scalar_arrays_by_id[id(array)] = array
        return array

    def _resolve_dict(self, values: Any, depth: int) -> Any:
        self._budget.charge(NODE_WEIGHT * len(values))
        result = type(values)()
        for key, value in values.items():
            if type(key) is str:
                self._budget.charge(len(key))
            else:
                key = self._resolve_key(key, len(result), depth)
            while key in result:
                key = f"{key}~{len(result)}"
            result[key] = self.resolve(value, depth + 1)
        if hasattr(values, "pickled_state"):
            attributes = dict(self.resolve(values.pickled_state, depth))
            if "_metadata" in attributes:
                result._metadata = attributes.pop("_metadata")
            if attributes:
                result[make_unique_name("__state__", result)] = attributes
        return result

    def _resolve_key(self, key: Any, index: int, depth: int) -> Any:
        """Return a hashable Python value for `key`, or its `index` if it has none, as a tensor has none."""
        if isinstance(key, tuple):
            return tuple(self._resolve_key(element, index, depth) for element in key)
        key = self.resolve(key, depth + 1)
        if isinstance(key, np.generic):
            return key.item()
        if isinstance(key, TorchValue):
            return repr(key)
        is_flat_tuple = type(key) is tuple and SCALAR_TYPES.issuperset(map(type, key))
        return key if is_flat_tuple or type(key) in SCALAR_TYPES else index


def convert_numpy_scalars(values: list[Any]) -> list[Any]:
    return [value.item() if isinstance(value, np.generic) else value for value in values]


def _list_object_fields(values: Any) -> list[Any]:
    if values.dtype.names:
        return [field for name in values.dtype.names for field in _list_object_fields(values[name])]
    return [values] if values.dtype.hasobject else []

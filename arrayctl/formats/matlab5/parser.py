"""Loads the variables of a MATLAB file with scipy. It runs in a worker process."""

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.io import matlab
from scipy.sparse import issparse

from arrayctl.errors import translate_parse_errors
from arrayctl.model.dataset import SkippedItem, UnreadableItem, join_keys
from arrayctl.model.tree_spec import MAX_NESTING_DEPTH, create_nesting_error, validate_array_count
from arrayctl.storage.files import ByteSource


def parse_leaves(source: ByteSource, key: str) -> list[tuple[str, Any]]:
    """Return the key of each leaf in the variable of `key`, with an array or the reason that it has none."""
    with translate_parse_errors(source.label, "the MATLAB file"):
        leaves = _load_leaves(source, key, uses_class_dtypes=False)
        # MATLAB stores a double or logical array in the narrowest integers that fit. scipy restores the
        # class only on request, and then discards imaginary parts, so complex arrays keep their first value.
        if any(isinstance(value, np.ndarray) and value.dtype.kind in "iu" for _, value in leaves):
            complex_values = {index: leaf for index, leaf in enumerate(leaves) if np.iscomplexobj(leaf[1])}
            leaves.clear()
            leaves = _load_leaves(source, key, uses_class_dtypes=True)
            leaves = [complex_values.get(index, leaf) for index, leaf in enumerate(leaves)]
        return [(name, _replace_object(value)) for name, value in leaves]


def _load_leaves(source: ByteSource, key: str, uses_class_dtypes: bool) -> list[tuple[str, Any]]:
    """Return the key and value of everything that is not a cell array or a struct."""
    names = [key.partition("/")[0]] if key else None
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", np.exceptions.ComplexWarning)
        # After these warnings, scipy would return a message, or a later variable, in place of a variable.
        warnings.filterwarnings("error", "Unreadable variable|Duplicate variable")
        variables = matlab.loadmat(
            source.open_reader(), variable_names=names, mat_dtype=uses_class_dtypes, spmatrix=False
        )
    leaves = []
    for name, value in variables.items():
        for leaf in () if name.startswith("__") else _iter_leaves(name, value, 0, source.label):
            leaves.append(leaf)
            validate_array_count(len(leaves), source.label)
    return leaves


def _iter_leaves(key: str, value: Any, depth: int, label: str) -> Iterator[tuple[str, Any]]:
    """The elements of a cell array or struct array are numbered from 0, in column-major order."""
    if depth > MAX_NESTING_DEPTH:
        raise create_nesting_error(label)
    if issparse(value):
        parts = {"data": value.data, "ir": value.indices, "jc": value.indptr, "shape": np.array(value.shape)}
        yield from ((join_keys(key, name), part) for name, part in parts.items())
    elif type(value) not in (np.ndarray, matlab.MatlabObject) or not value.dtype.hasobject or not value.size:
        yield key, value
    else:
        fields = value.dtype.names
        for index, element in enumerate(value.ravel("F")):
            prefix = key if fields and value.size == 1 else join_keys(key, str(index))
            for name, child in [(name, element[name]) for name in fields] if fields else [("", element)]:
                yield from _iter_leaves(join_keys(prefix, name), child, depth + 1, label)


def _replace_object(value: Any) -> Any:
    if isinstance(value, matlab.MatlabOpaque):
        return UnreadableItem(
            "it is a MATLAB object, such as a string or a table, and only MATLAB can decode it"
        )
    if isinstance(value, matlab.MatlabFunction):
        return SkippedItem("it is a function handle", contains_data=True)
    if not isinstance(value, np.ndarray) or value.dtype.hasobject:
        return SkippedItem("it is an empty cell array or struct")
    return value

"""Detects samples that are stored side by side, each of which `shard` would cut along its own first axis."""

import re
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

from arrayctl.errors import ArrayctlError
from arrayctl.messages import format_names
from arrayctl.model.columns import Column, DenseColumn, ListColumn, TextColumn
from arrayctl.model.dataset import Dataset, join_keys
from arrayctl.model.ragged import RaggedColumn
from arrayctl.model.table import Table
from arrayctl.ops.combine.members import Member

# Two alike arrays are usually inputs and targets.
_MIN_ARRAY_COUNT = 3
_TABLE_FORMATS = ("parquet", "arrow", "arrows")
_HIERARCHICAL_FORMATS = ("h5", "mat", "mat5", "zarr")


@dataclass
class _Node:
    """A column that has rows, a container of some, or both."""

    column: Column | None = None
    children: dict[str, _Node] = field(default_factory=dict)

    def list_columns(self) -> list[Column]:
        nested = [column for child in self.children.values() for column in child.list_columns()]
        return [self.column, *nested] if self.column else nested

    def compute_signature(self) -> Hashable:
        children = frozenset((name, child.compute_signature()) for name, child in self.children.items())
        return self.column and self.column.row_type, children


def validate_no_samples(table: Table, members: Sequence[Member], table_names: set[str]) -> None:
    """Raise if `table`, the merge of `members`, has siblings that are alike enough to be samples.

    The members in `table_names` are known to consist of columns.
    """
    root = _Node()
    for key, column in table.columns.items():
        if column.row_count is not None:
            node = root
            for name in key.split("/") if key else ():
                node = node.children.get(name) or node.children.setdefault(name, _Node())
            node.column = column
    # Not a recursive closure, whose reference cycle would keep the inputs in memory.
    datasets, stack = dict(members), [(root, "")]
    while stack:
        node, path = stack.pop()
        if path in datasets:
            if path not in table_names:
                _validate_member(node, datasets[path])
        elif names := _find_alike_children(node, True):
            raise _create_error(table.label, [join_keys(path, name) for name in names], "")
        else:
            stack += [(child, join_keys(path, name)) for name, child in reversed(node.children.items())]


def _validate_member(root: _Node, dataset: Dataset) -> None:
    # A reader that tells rows from other axes, or that has its own column types, has read a table.
    has_schema = dataset.format in _TABLE_FORMATS or any(h.is_replicated for h in dataset.hints.values())
    plain_types = DenseColumn | TextColumn | ListColumn | RaggedColumn
    if has_schema or not all(isinstance(column, plain_types) for column in root.list_columns()):
        return

    # Numbered variables with named dimensions, such as the bands of an image, are columns.
    has_dimensions = any(hints.dimensions for hints in dataset.hints.values())
    has_numbered_samples = dataset.format in _HIERARCHICAL_FORMATS and not has_dimensions
    stack = [(root, "", dataset.to_python(lambda item: None) if dataset.tree_spec else None)]
    while stack:
        node, path, container = stack.pop()
        if _is_record(node):
            continue
        # A pickled .npy has no tree, and its lists have numbered keys.
        is_list = isinstance(container, list) or (dataset.format == "npy" and "0" in node.children)
        if names := _find_alike_children(node, is_list or has_numbered_samples):
            raise _create_error(dataset.label, [join_keys(path, name) for name in names], path)
        pairs = enumerate(container) if isinstance(container, list | tuple) else ()
        nested = {str(k): value for k, value in (container.items() if isinstance(container, dict) else pairs)}
        children = reversed(node.children.items())
        stack += [(c, join_keys(path, name), nested.get(name)) for name, c in children if c.children]


def _is_record(node: _Node) -> bool:
    """Return whether the arrays under `node` are fields, which are all cut from one stored array."""
    reads = {
        column.array.access.shared_read for column in node.list_columns() if isinstance(column, DenseColumn)
    }
    return len(reads) == 1 and None not in reads


def _find_alike_children(node: _Node, includes_numbered_arrays: bool) -> list[str]:
    names_by_signature: dict[tuple[str | None, Hashable], list[str]] = {}
    for name, child in node.children.items():
        template = None if child.children else re.sub("[0-9]+", "/", name)
        if template is None or (includes_numbered_arrays and template not in (name, "arr_/")):
            names_by_signature.setdefault((template, child.compute_signature()), []).append(name)
    for (template, _), names in names_by_signature.items():
        if len(names) >= (2 if template is None else _MIN_ARRAY_COUNT):
            return names
    return []


def _create_error(label: str, keys: list[str], parent_key: str) -> ArrayctlError:
    separator = "/" if ":" in label[2:] else ":"
    argument = f" with {label}{separator}{parent_key} as the input" if parent_key else ""
    return ArrayctlError(
        f"{label}: {format_names(keys, 3)} have the same keys, dtypes and row shapes, so they look like "
        "samples, and every shard would get a part of each. "
        f"Pass --stack{argument} to make each one a row, or --concat{argument} to append their rows, "
        "or --merge if they are columns of the same rows"
    )

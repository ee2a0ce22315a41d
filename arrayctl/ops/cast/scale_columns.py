"""Puts the scales of --scale into a table, as `KEY_scale` beside `KEY`."""

from collections.abc import Mapping
from dataclasses import replace

from arrayctl.errors import ArrayctlError
from arrayctl.messages import format_array_label
from arrayctl.model.arrays import Array
from arrayctl.model.columns import Column, DenseColumn, ReplicatedColumn
from arrayctl.model.table import Table
from arrayctl.ops.cast.selection import SCALE_SUFFIX

_BARE_ARRAY_KEY = "data"


def add_scale_columns(table: Table, scales: Mapping[str, Array]) -> Table:
    """The keys of `scales` are those of `table.flatten()`. Scales that have a first axis have rows."""
    source = table.source
    if "" in scales:
        table = table.with_columns({_BARE_ARRAY_KEY: table.columns[""]})
        source, scales = source.rename_keys(lambda key: key or _BARE_ARRAY_KEY), {_BARE_ARRAY_KEY: scales[""]}
    columns: dict[str, Column] = {}
    for column_key, column in table.columns.items():
        columns[column_key] = column
        for key in column.flatten(column_key):
            if key not in scales:
                continue
            if not scales[key].shape or column.row_count is None:
                columns[key + SCALE_SUFFIX] = ReplicatedColumn(scales[key])
            elif isinstance(column, DenseColumn):
                columns[key + SCALE_SUFFIX] = DenseColumn(scales[key])
            else:
                label = format_array_label(table.label, key)
                raise ArrayctlError(f"{label}: --scale row needs a dense column; pass --scale tensor")
    # A list cannot contain a named sibling, so the nesting is then dropped.
    tree_spec = source.tree_spec and source.tree_spec.add_siblings(frozenset(scales), SCALE_SUFFIX)
    return replace(table, columns=columns, source=replace(source, tree_spec=tree_spec))

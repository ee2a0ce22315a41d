"""--merge: each member is some columns."""

from collections.abc import Sequence
from functools import partial
from itertools import zip_longest

from arrayctl.errors import ArrayctlError
from arrayctl.model.dataset import NO_HINTS, Attributes, Dataset, Hints, Item, Text, Value, join_keys
from arrayctl.model.table import Table
from arrayctl.ops.combine.members import NAMES_KEY, Member


def merge_members(members: Sequence[Member], label: str) -> Dataset:
    """Return the items of all `members`, each under the member's name. Only a single member may have none."""
    if len(members) == 1 and not members[0].name:
        return members[0].dataset
    items: dict[str, Item] = {}
    attributes: Attributes = {}
    hints: dict[str, Hints] = {}
    for name, dataset in members:
        renamed = dataset.rename_keys(partial(join_keys, name))
        if shared_keys := renamed.items.keys() & items.keys():
            raise ArrayctlError(
                f"{dataset.label} and an earlier input would both have the key {min(shared_keys)!r}; "
                "name one of them differently with NAME=INPUT"
            )
        items |= renamed.items
        attributes |= renamed.attributes
        hints |= renamed.hints
    return Dataset(label, items, attributes=attributes, hints=hints)


def validate_same_names(members: Sequence[Member], merged: Table) -> None:
    """Raise if the `names` columns of `members` show that their rows are different samples."""
    expected: tuple[str, list[object]] | None = None
    for name, dataset in members:
        item, key = dataset.items.get(NAMES_KEY), join_keys(name, NAMES_KEY)
        has_rows = key in merged.columns and merged.columns[key].row_count is not None
        if (
            not has_rows
            or merged.source.hints.get(key, NO_HINTS).is_replicated
            or not isinstance(item, Text | Value)
        ):
            continue
        names = item.values.tolist() if isinstance(item, Text) else list(item.value)
        expected = expected or (dataset.label, names)
        if names != expected[1]:
            pairs = enumerate(zip_longest(expected[1], names))
            row, (left, right) = next((row, pair) for row, pair in pairs if pair[0] != pair[1])
            raise ArrayctlError(
                f"the names differ at row {row}: {expected[0]} has {left!r} and {dataset.label} has "
                f"{right!r}; merged inputs need the same rows in the same order. "
                "If these are not the names of rows, pass --exclude names"
            )

"""The members of a combination, and what they must have in common."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from arrayctl.errors import ArrayctlError
from arrayctl.messages import escape_control_characters, format_array_label
from arrayctl.model.arrays import Array
from arrayctl.model.dataset import NO_HINTS, Dataset, Hints, Item, Text, Value
from arrayctl.model.scanner import Scanner
from arrayctl.ops.patterns import get_natural_sort_key

NAMES_KEY = "names"
# These formats list children alphabetically, whatever the order in which they were written.
ALPHABETICAL_FORMATS = ("h5", "mat", "zarr", "safetensors")


class Member(NamedTuple):
    name: str
    dataset: Dataset


class CombineContext(NamedTuple):
    scanner: Scanner
    add_note: Callable[[str], None]
    # Casts the arrays whose dtype differs between members, where --to requests a dtype for them.
    unify_dtypes: Callable[[Sequence[Member]], Sequence[Member]]
    # Returns a Python value as an array or as text, or else unchanged.
    convert_value: Callable[[Item], Item]


def sort_keys(dataset: Dataset) -> list[str]:
    """Return the keys of `dataset` in the order in which they are members."""
    if dataset.format in ALPHABETICAL_FORMATS:
        return sorted(dataset.items, key=lambda key: list(map(get_natural_sort_key, key.split("/"))))
    return list(dataset.items)


def format_item_label(dataset: Dataset, key: str) -> str:
    """Return FILE:KEY, also if the label of `dataset` has a key already."""
    has_key = ":" in dataset.label[2:]
    if has_key and key:
        return f"{dataset.label}/{escape_control_characters(key)}"
    return format_array_label(dataset.label, key)


def split_children(dataset: Dataset) -> list[Member]:
    """Return each top-level child of `dataset` as a member."""
    children: dict[str, tuple[dict[str, Item], dict[str, Hints]]] = {}
    for key in sort_keys(dataset):
        name, _, child_key = key.partition("/")
        items, hints = children.setdefault(name, ({}, {}))
        items[child_key] = dataset.items[key]
        if key in dataset.hints:
            hints[child_key] = dataset.hints[key]
    return [
        Member(name, Dataset(format_item_label(dataset, name), items, hints=hints))
        for name, (items, hints) in children.items()
    ]


def unify_members(members: Sequence[Member], context: CombineContext) -> list[Dataset]:
    """Return the datasets of `members`, with unified dtypes. Raise if their keys or fill values differ."""
    _validate_same_keys([member.dataset for member in members])
    datasets = [member.dataset for member in context.unify_dtypes(members)]
    _validate_same_fill_values(datasets)
    return datasets


def _validate_same_fill_values(datasets: Sequence[Dataset]) -> None:
    for key, array in datasets[0].arrays.items():
        fills = [sorted(map(int, dataset.hints.get(key, NO_HINTS).fill_values)) for dataset in datasets]
        for dataset, values in zip(datasets, fills, strict=True):
            # Shards share the first one's replicated arrays, without their hints.
            if values != fills[0] and array.dtype.kind == "integer" and dataset.items[key] is not array:
                raise ArrayctlError(
                    f"{format_item_label(dataset, key)} marks missing elements with {values}, but "
                    f"{format_item_label(datasets[0], key)} with {fills[0]}; pass --raw to ignore that"
                )


def _validate_same_keys(datasets: Sequence[Dataset]) -> None:
    first = datasets[0]
    for dataset in datasets:
        if dataset.items.keys() == first.items.keys():
            continue
        keys = [key for key in first.items | dataset.items if (key in first.items) != (key in dataset.items)]
        owner, other = (first, dataset) if keys[0] in first.items else (dataset, first)
        if not keys[0] or "" in other.items:
            array, container = (owner, other) if "" in owner.items else (other, owner)
            raise ArrayctlError(
                f"{array.label} is a single item, but {container.label} contains keys; "
                "expected the same keys in every member"
            )
        raise ArrayctlError(
            f"{owner.label} has the key {keys[0]!r}, but {other.label} does not; expected the same keys "
            f"in every member, so pass --exclude {keys[0]!r}"
        )


def get_common_item(items: Sequence[Item], labels: Sequence[str], key: str, scanner: Scanner) -> Item:
    """Return the first of `items`, which have no rows, or raise unless all are equal."""
    for item, label in zip(items, labels, strict=True):
        if item is not items[0] and not _are_equal(item, items[0], scanner):
            remedy = f"; skip it with --exclude {key!r}" if key else "; --stack makes each member a row"
            raise ArrayctlError(
                f"{labels[0]} and {label} differ, but a scalar or replicated item is kept once, "
                f"and must be equal in all members{remedy}"
            )
    return items[0]


def _are_equal(left: Item, right: Item, scanner: Scanner) -> bool:
    if isinstance(left, Array) and isinstance(right, Array):

        def compare_range(start: int, stop: int) -> bool:
            return left.read(start, stop).tobytes() == right.read(start, stop).tobytes()

        if (left.dtype, left.shape) != (right.dtype, right.shape):
            return False
        return all(scanner.scan([left, right], left.iter_block_ranges(), compare_range))
    if isinstance(left, Text) and isinstance(right, Text):
        return bool(left.values.tolist() == right.values.tolist())
    # NaN is unequal to itself, but its repr is not.
    return (
        isinstance(left, Value) and isinstance(right, Value) and (left == right or repr(left) == repr(right))
    )

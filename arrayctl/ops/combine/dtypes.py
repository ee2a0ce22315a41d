"""Applies --to to the members early, where their dtypes differ and so could not be joined."""

from collections.abc import Callable, Sequence

from arrayctl.model.arrays import Array
from arrayctl.model.dataset import NO_HINTS, Dataset, join_keys
from arrayctl.model.dtypes import DType
from arrayctl.model.item_names import VALUES
from arrayctl.ops.cast.transform import CastColumns
from arrayctl.ops.column_names import find_index_keys
from arrayctl.ops.combine.members import Member, format_item_label
from arrayctl.ops.early_cast import cast_early, find_cast
from arrayctl.ops.patterns import match_keys
from arrayctl.ops.transform import TransformContext


def unify_dtypes(
    get_output_key: Callable[[str], str], context: TransformContext, members: Sequence[Member]
) -> Sequence[Member]:
    """Cast each key of `members` that has several dtypes and a target. `members` have the same keys."""
    if not (cast := find_cast(context)):
        return members
    dtypes_by_key: dict[str, set[DType]] = {}
    for member in members:
        for key, array in member.dataset.arrays.items():
            dtypes_by_key.setdefault(key, set()).add(array.dtype)
    for key in find_index_keys(members[0].dataset.items):
        del dtypes_by_key[key]
    targets = {}
    for key, dtypes in dtypes_by_key.items():
        if len(dtypes) > 1 and (target := _find_target(cast, key, get_output_key(key), dtypes_by_key)):
            targets[key] = target
    return [Member(name, _cast_items(dataset, cast, targets, context)) for name, dataset in members]


def _find_target(
    cast: CastColumns, key: str, output_key: str, dtypes_by_key: dict[str, set[DType]]
) -> DType | None:
    keys = [output_key, join_keys(output_key, VALUES)]
    if targets := [target for glob, target in cast.targets.dtypes_by_pattern if match_keys(glob, keys)]:
        return targets[-1]
    # As for any dataset, a bare dtype leaves arrays of another kind alone, unless there is no other array.
    target = cast.targets.default_dtype
    is_own_kind = any(dtype.kind == cast.targets.default_kind for dtype in dtypes_by_key[key])
    return target if is_own_kind or len(dtypes_by_key) == 1 else None


def _cast_items(
    dataset: Dataset, cast: CastColumns, targets: dict[str, DType], context: TransformContext
) -> Dataset:
    items = dict(dataset.items)
    for key, target in targets.items():
        if isinstance(array := items[key], Array):
            label, hints = format_item_label(dataset, key), dataset.hints.get(key, NO_HINTS)
            items[key] = cast_early(cast, target, array, label, hints, context)
    return dataset.with_items(items)

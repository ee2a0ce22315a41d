"""Which arrays of a dataset `--to` casts, and to which dtype."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from arrayctl.errors import ArrayctlError
from arrayctl.messages import format_array_label, format_names
from arrayctl.model.arrays import Array
from arrayctl.model.dataset import Dataset, Hints
from arrayctl.model.dtypes import DType
from arrayctl.ops.cast.targets import Targets
from arrayctl.ops.column_names import find_index_keys
from arrayctl.ops.patterns import match_keys, match_required_keys

SCALE_SUFFIX = "_scale"


class Selection(NamedTuple):
    key: str
    target: DType
    # It is an integer array among several, such as labels, and no glob names it.
    must_be_exact: bool


def select_arrays(dataset: Dataset, targets: Targets, add_note: Callable[[str], None]) -> list[Selection]:
    """Return the arrays whose dtype `targets` change, and add a note about those that it skips."""
    arrays = dataset.arrays
    index_keys = find_index_keys(arrays)
    dtypes: dict[str, DType | None] = {}
    covered_keys: set[str] = set()
    for glob, target in targets.dtypes_by_pattern:
        if not target and not match_keys(glob, arrays) and match_keys(glob, dataset.items):
            continue
        matches = {key: arrays[key] for key in match_required_keys("--to", glob, arrays, dataset.label)}
        skipped_keys = _find_auxiliary_matches(glob, matches)
        if target:
            _validate_castable(matches, dataset.label)
            skipped_keys.update(key for key, array in matches.items() if array.dtype.kind == "raw")
        dtypes |= {key: target for key in matches if key not in skipped_keys}
        covered_keys.update(matches if target else ())

    exact_keys: set[str] = set()
    if default := targets.default_dtype:
        keys, kinds = _find_data_keys_and_kinds(arrays, dataset.hints, index_keys)
        if not targets.batch_has_default_kind and not dtypes:
            _validate_castable(arrays, dataset.label)
        if targets.batch_has_default_kind or targets.default_kind in kinds:
            keys = [key for key in keys if arrays[key].dtype.kind == targets.default_kind]
        elif len(keys) > 1 or targets.batch_has_default_kind is not None:
            exact_keys = {key for key in keys if arrays[key].dtype.kind == "integer"} - dtypes.keys()
        dtypes |= {key: default for key in keys if key not in dtypes}
        covered_keys.update(key for key, array in arrays.items() if array.dtype != default)
    _validate_not_opaque(dataset, dtypes, default)

    if copied_keys := covered_keys - dtypes.keys() - index_keys:
        add_note(
            _format_copy_note(dataset.label, {k: a for k, a in arrays.items() if k in copied_keys}, default)
        )
    return [
        Selection(key, target, key in exact_keys)
        for key, target in dtypes.items()
        if target and target != arrays[key].dtype
    ]


def has_data_of_kind(dataset: Dataset, kind: str) -> bool:
    """Return whether a bare `--to` of `kind` skips the other kinds."""
    arrays = dataset.arrays
    return kind in _find_data_keys_and_kinds(arrays, dataset.hints, find_index_keys(arrays))[1]


def _find_data_keys_and_kinds(
    arrays: Mapping[str, Array], hints: Mapping[str, Hints], index_keys: set[str]
) -> tuple[list[str], set[str]]:
    """Return the keys of the arrays that do not describe others, or all keys if there are no such arrays.

    The kinds include those of scales, so that float scales protect int8 weights.
    """
    scale_keys = _find_scale_keys(arrays)
    auxiliary_keys = {key for key in hints if hints[key].is_auxiliary} | index_keys | scale_keys
    data_keys = [key for key, array in arrays.items() if array.shape and key not in auxiliary_keys]
    keys = [key for key in data_keys or arrays if key not in scale_keys and arrays[key].dtype.kind != "raw"]
    return keys, {arrays[key].dtype.kind for key in (*keys, *scale_keys)}


def _validate_castable(arrays: Mapping[str, Array], label: str) -> None:
    if arrays and all(array.dtype.kind == "raw" for array in arrays.values()):
        key, array = next(iter(arrays.items()))
        raise ArrayctlError(
            f"{format_array_label(label, key)}: {array.dtype} can be copied but not cast; "
            "use `arrayctl convert` without --to, or select other arrays with --to 'GLOB=DTYPE'"
        )


def _find_scale_keys(arrays: Mapping[str, Array]) -> set[str]:
    """Return each `KEY_scale` and `KEY_scale_inv` that is beside an 8-bit `KEY`."""
    return {
        scale_key
        for key, array in arrays.items()
        if array.dtype.itemsize == 1 and array.dtype.kind != "bool"
        for scale_key in (key + SCALE_SUFFIX, f"{key}{SCALE_SUFFIX}_inv")
        if scale_key in arrays
    }


def _find_auxiliary_matches(glob: str, matches: Mapping[str, Array]) -> set[str]:
    """Return the `matches` that `glob` only covers as parts of a group: indexes, scales and scalars."""
    scalar_keys = [key for key, array in matches.items() if not array.shape and key != glob.strip("/")]
    # A trailing * also makes a group of flat keys, as in "optimizer.*".
    if not (glob.endswith("*") and len(scalar_keys) < len(matches)):
        groups = set(match_keys(glob, {key.rpartition("/")[0] for key in scalar_keys if "/" in key}))
        scalar_keys = [key for key in scalar_keys if key.rpartition("/")[0] in groups]
    return {*scalar_keys, *find_index_keys(matches), *_find_scale_keys(matches)}


def _validate_not_opaque(dataset: Dataset, dtypes: Mapping[str, DType | None], default: DType | None) -> None:
    for key, hints in dataset.hints.items():
        if hints.is_opaque and isinstance(array := dataset.items.get(key), Array):
            # Values of 1 or 2 bytes are usually floats from ml_dtypes, which a bare --to must not skip.
            itemsize = array.shape[-1]
            if dtypes.get(key, default if itemsize <= 2 else None):
                example = {1: "float8_e4m3fn", 2: "bfloat16"}.get(itemsize, "uint8")
                alternative = f", or copy them with --to '{key}=keep'" if key else ""
                raise ArrayctlError(
                    f"{format_array_label(dataset.label, key)}: cannot cast anonymous {itemsize}-byte "
                    f"values; pass their dtype with --as, such as --as {example}{alternative}"
                )


def _format_copy_note(label: str, arrays: Mapping[str, Array], default: DType | None) -> str:
    if "" in arrays:
        summary, remedy = f" ({arrays[''].dtype})", f"--to '*={default}' casts every input"
    else:
        summary = ": " + format_names(f"{key} ({array.dtype})" for key, array in arrays.items())
        remedy = f"--to 'NAME={default or 'DTYPE'}' casts one"
    is_castable = any(array.dtype.kind != "raw" for array in arrays.values())
    return f"{label}: copied without a cast{summary}" + (f"; {remedy}" if is_castable else "")

"""--to: casts the columns that the targets select."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, Self

from arrayctl.choices import Scaling
from arrayctl.devices import open_device, resolve_device_name
from arrayctl.errors import ArrayctlError, UsageError
from arrayctl.messages import format_array_label
from arrayctl.model.arrays import Array
from arrayctl.model.dataset import NO_HINTS, Dataset
from arrayctl.model.dtypes import FLOAT64, DType
from arrayctl.model.masking import mask_integers
from arrayctl.model.table import Table
from arrayctl.ops.cast.array import cast_array
from arrayctl.ops.cast.checks import UnderflowCheck
from arrayctl.ops.cast.rules import Rules, get_value_range
from arrayctl.ops.cast.selection import SCALE_SUFFIX, Selection, select_arrays
from arrayctl.ops.cast.targets import Targets, parse_targets
from arrayctl.ops.column_names import find_index_keys
from arrayctl.ops.transform import Transform, TransformContext

if TYPE_CHECKING:
    from arrayctl.ops.cast.scaling import ScaledArray

_SCALED_DTYPE_NAMES = ("int8", "float8_e4m3fn", "float8_e5m2")


@dataclass(frozen=True)
class CastColumns(Transform):
    targets: Targets
    rules: Rules
    scaling: Scaling | None
    device_name: str
    pin_memory: bool

    needs_rows = False

    @classmethod
    def from_options(cls, options: Mapping[str, Any]) -> Self | None:
        targets = parse_targets(options.get("to"))
        rules = parse_rules(options, targets)
        if scaling := options.get("scale"):
            _validate_scaling(targets, rules)
            if targets.default_dtype and targets.default_dtype.name == "int8":
                targets = targets._replace(default_kind="float")
        device_name, pin_memory = str(options.get("device", "cpu")), options.get("pin_memory", True)
        # A cluster's workers may have a GPU although this machine has none.
        if not options.get("scheduler"):
            device_name = resolve_device_name(device_name)
            open_device(device_name, pin_memory)
        is_requested = targets.default_dtype or targets.dtypes_by_pattern
        return cls(targets, rules, scaling, device_name, pin_memory) if is_requested else None

    def apply(self, table: Table, context: TransformContext) -> Table:
        dataset = table.flatten()
        selections = select_arrays(dataset, self.targets, context.add_note)
        scaled_arrays = {
            selection.key: self._scale_array(dataset, selection, context)
            for selection in self._filter_scaled(dataset, selections)
        }
        caster = _Caster(self, dataset, scaled_arrays, context)
        table = table.convert_arrays({s.key: partial(caster.cast_array, s) for s in selections})
        if not scaled_arrays:
            return table
        from arrayctl.ops.cast.scale_columns import add_scale_columns

        return add_scale_columns(table, {key: array.scales for key, array in scaled_arrays.items()})

    def create_unifying_cast(self, target: DType) -> Self:
        """Return the cast of one member's array, before it is joined with others of another dtype.

        Only the joined array can be scaled, so a scaled `target` is replaced with a lossless float.
        """
        if self.scaling and target.name in _SCALED_DTYPE_NAMES:
            target = FLOAT64
        return replace(self, targets=Targets(target, target.kind, ()), scaling=None)

    def _filter_scaled(self, dataset: Dataset, selections: list[Selection]) -> list[Selection]:
        """Return the `selections` that --scale applies to. Integers beside other arrays may be labels."""
        if not self.scaling:
            return []
        arrays = dataset.arrays
        index_keys = find_index_keys(arrays)
        is_alone = len(arrays) - len(index_keys) == 1
        return [
            selection
            for selection in selections
            if selection.target.name in _SCALED_DTYPE_NAMES and selection.key not in index_keys
            for kind in [arrays[selection.key].dtype.kind]
            if kind == "float" or (kind == "integer" and is_alone and not selection.must_be_exact)
        ]

    def _scale_array(self, dataset: Dataset, selection: Selection, context: TransformContext) -> ScaledArray:
        from arrayctl.ops.cast.scaling import ScaledArray

        array, label = dataset.items[selection.key], format_array_label(dataset.label, selection.key)
        assert isinstance(array, Array)
        if selection.key + SCALE_SUFFIX in dataset.items:
            raise ArrayctlError(
                f"{label}: --scale would overwrite {selection.key}{SCALE_SUFFIX}; "
                f"keep the array as it is with --to '{selection.key}=keep'"
            )
        array = _mask_fill_values(array, dataset, selection.key)
        return ScaledArray(array, selection.target, self.scaling == "row", label, context.scanner)


class _Caster:
    """Creates the casts of one dataset. `scaled_arrays` replace the arrays with their keys."""

    def __init__(
        self,
        transform: CastColumns,
        dataset: Dataset,
        scaled_arrays: Mapping[str, Array],
        context: TransformContext,
    ) -> None:
        self._rules, self._dataset, self._scaled_arrays = transform.rules, dataset, scaled_arrays
        self._device = open_device(transform.device_name, transform.pin_memory)
        self._check = UnderflowCheck(context)
        # Tied tensors are one Array, and stay tied only if their casts are too.
        self._casts: dict[tuple[Array, str, Rules], Array] = {}

    def cast_array(self, selection: Selection, source: Array) -> Array:
        (key, target, must_be_exact), rules, hint = selection, self._rules, ""
        if key in self._scaled_arrays:
            source, rules = self._scaled_arrays[key], rules._replace(round="nearest", underflow="zero")
        elif must_be_exact and not rules.exact:
            rules = rules._replace(exact=True)
            hint = f" (among several arrays, integers change only if named: --to '{key or '*'}={target}')"
        if target.kind in ("float", "complex"):
            source = _mask_fill_values(source, self._dataset, key)
        if (cast_key := (source, target.name, rules)) not in self._casts:
            label = format_array_label(self._dataset.label, key)
            self._casts[cast_key] = cast_array(source, target, rules, self._device, label, hint)
            self._check.add_array(key, self._casts[cast_key])
        return self._casts[cast_key]


def _mask_fill_values(array: Array, dataset: Dataset, key: str) -> Array:
    """Return `array` as floats with NaN for its fill values, if it is an integer array that has any."""
    fill_values = dataset.hints.get(key, NO_HINTS).fill_values
    return mask_integers(array, fill_values) if fill_values and array.dtype.kind == "integer" else array


def _validate_scaling(targets: Targets, rules: Rules) -> None:
    if not any(target.name in _SCALED_DTYPE_NAMES for target in targets.dtypes):
        raise UsageError(f"--scale needs one of these dtypes in --to: {', '.join(_SCALED_DTYPE_NAMES)}")
    if rules.exact or rules.round not in (None, "nearest"):
        raise UsageError("--scale rounds to nearest; omit --exact and --round")


def parse_rules(options: Mapping[str, Any], targets: Targets) -> Rules:
    rules = Rules(**{name: options[name] for name in Rules._fields if options.get(name) is not None})
    if (nan := rules.nan) is None:
        return rules
    if not isinstance(nan, int) and not float(nan).is_integer():
        raise UsageError(f"--nan must be an integer, found {nan}")
    if abs(nan := int(nan)) >= 1 << 64:
        raise UsageError("--nan is outside the range of every integer dtype; expected at most 64 bits")
    for target in targets.dtypes:
        if target.kind in ("integer", "bool"):
            low, high = get_value_range(target)
            if not low <= nan <= high:
                raise UsageError(f"--nan {nan} is outside the range of {target} ({low} to {high})")
    return rules._replace(nan=nan)

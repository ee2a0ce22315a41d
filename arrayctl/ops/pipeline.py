"""The transforms of every command, their keyword options, and their order."""

from collections.abc import Iterable, Mapping, Sequence
from importlib import import_module
from typing import Any, TypedDict

from arrayctl.choices import Overflow, Rounding, Scaling, Underflow
from arrayctl.model.table import Table
from arrayctl.ops.transform import Transform, TransformContext
from arrayctl.storage.input_spec import Path

# VALUE, "GLOB=VALUE", a sequence of those, or {glob: value}.
type ColumnValues = float | str | Sequence[float | str] | Mapping[str, float | str] | None

# In the order in which they apply, each with the options that concern it. It is imported if one is given.
TRANSFORMS = {
    "number_lists:ExpandNumberLists": (
        *("to", "format", "output", "needs_rows", "rows", "index", "where"),
        *("truncate", "pad", "chunk", "bin_pack", "piece_count"),
    ),
    "densify:Densify": ("dense",),
    "separator:SplitAtSeparator": ("separator",),
    "attach_lengths:AttachLengths": ("lengths",),
    "slice_rows:SliceRows": ("rows",),
    "index_rows:IndexRows": ("index",),
    "where:FilterRows": ("where",),
    "truncate:TruncateRows": ("truncate",),
    "pad:PadRows": ("pad", "pad_value", "drop_last"),
    "chunk:ChunkValues": ("chunk",),
    "bin_pack:PackRows": ("bin_pack",),
    "split:SplitSegments": ("piece_count",),
    "cast.transform:CastColumns": ("to", "nan", "scale", "device"),
}
# The value that click passes for a repeatable option that is not given.
_EMPTY = ()


class RuleOptions(TypedDict, total=False):
    round: Rounding
    overflow: Overflow
    nan: int | None
    exact: bool


class CastOptions(RuleOptions, total=False):
    underflow: Underflow | None
    scale: Scaling | None


class TransformOptions(CastOptions, total=False):
    """The keywords that every function that runs the pipeline accepts."""

    rename: str | Sequence[str] | Mapping[str, str]
    separator: int | None
    rows: str | slice | None
    index: Path | None
    where: str | Sequence[str]
    truncate: ColumnValues
    pad: ColumnValues
    pad_value: ColumnValues
    chunk: int | None
    drop_last: bool
    bin_pack: int | None
    dense: bool


def parse_transforms(options: Mapping[str, Any]) -> tuple[Transform, ...]:
    """Return the transforms that `options` request, in the order in which they apply."""
    given_names = {
        name
        for name, value in options.items()
        if value is not None and value is not False and value is not _EMPTY
    }
    transforms = (
        getattr(import_module(f"arrayctl.ops.{module_name}"), class_name).from_options(options)
        for path, names in TRANSFORMS.items()
        if given_names.intersection(names)
        for module_name, class_name in [path.split(":")]
    )
    return tuple(filter(None, transforms))


def apply_transforms(table: Table, transforms: Iterable[Transform], context: TransformContext) -> Table:
    for transform in transforms:
        table = transform.apply(table, context)
    return table

"""Applies --to to one array before its position in the pipeline, for a step that needs the target dtype."""

from arrayctl.model.arrays import Array
from arrayctl.model.dataset import Dataset, Hints
from arrayctl.model.dtypes import DType
from arrayctl.model.table import create_plain_table
from arrayctl.ops.cast.transform import CastColumns
from arrayctl.ops.transform import TransformContext


def find_cast(context: TransformContext) -> CastColumns | None:
    return next((step for step in context.transforms if isinstance(step, CastColumns)), None)


def cast_early(
    cast: CastColumns, target: DType, array: Array, label: str, hints: Hints, context: TransformContext
) -> Array:
    """Return `array` as `target`, under the rules of `cast`. `label` names it in errors."""
    table = create_plain_table(Dataset(label, {"": array}, hints={"": hints}))
    return cast.create_unifying_cast(target).apply(table, context).flatten().arrays[""]

"""--where: selects the rows that satisfy comparisons. A condition is parsed, and never evaluated as code."""

import math
import operator
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from arrayctl.devices.cpu import CPU
from arrayctl.errors import ArrayctlError, CastError, UsageError
from arrayctl.messages import format_array_label
from arrayctl.model.arrays import Array, InMemoryArray
from arrayctl.model.buffers import Block
from arrayctl.model.columns import TextColumn
from arrayctl.model.dtypes import FLOAT64, DType
from arrayctl.model.reorder import get_index_dtype
from arrayctl.model.scanner import Scanner
from arrayctl.model.strings import is_binary
from arrayctl.model.table import Table
from arrayctl.ops.cast.array import cast_array
from arrayctl.ops.cast.conversions import promote_values
from arrayctl.ops.cast.rules import Rules
from arrayctl.ops.column_lookup import find_scalar_column
from arrayctl.ops.column_values import parse_number
from arrayctl.ops.transform import Transform, TransformContext

_OPERATORS = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
# The key, the operator, and a value in double quotes, in single quotes, or without spaces and operators.
_CONDITION_PATTERN = r"""([^<>=!]+)([<>]=?|[=!]=)\s*(?:"([^"]*)"|'([^']*)'|([^\s<>=!"']+))\s*"""


class _Condition(NamedTuple):
    key: str
    symbol: str
    value: str

    def __str__(self) -> str:
        return repr(f"{self.key}{self.symbol}{self.value}")


@dataclass(frozen=True)
class FilterRows(Transform):
    conditions: tuple[_Condition, ...]

    sees_hidden_columns = True

    @classmethod
    def from_options(cls, options: Mapping[str, Any]) -> Self | None:
        texts = options.get("where")
        conditions = tuple(map(_parse_condition, [texts] if isinstance(texts, str) else texts or ()))
        return cls(conditions) if conditions else None

    @property
    def referenced_keys(self) -> tuple[str, ...]:
        return tuple(condition.key for condition in self.conditions)

    def apply(self, table: Table, context: TransformContext) -> Table:
        table, row_count = table.align_rows()
        mask = np.ones(row_count, bool)
        for condition in self.conditions:
            column = find_scalar_column(table, condition.key, "--where")
            if isinstance(column, TextColumn):
                text = condition.value.encode() if is_binary(column.strings) else condition.value
                # An object array, because numpy's own strings drop trailing null characters.
                value = np.array(text, object)
                mask &= _OPERATORS[condition.symbol](column.strings, value)
            else:
                label = format_array_label(table.label, condition.key)
                _compare_numbers(column.array, condition, label, mask, context.scanner)
        if not mask.any():
            flags = " ".join(f"--where {condition}" for condition in self.conditions)
            raise ArrayctlError(f"{table.label}: {flags} selects none of the {row_count:,} rows")
        if mask.all():
            return table
        return table.take_rows(np.flatnonzero(mask).astype(get_index_dtype(row_count)), context.scanner)


def _parse_condition(text: str) -> _Condition:
    match = re.fullmatch(_CONDITION_PATTERN, text)
    if not match or not match[1].strip():
        raise UsageError(
            f"--where needs 'KEY OP VALUE', such as 'lengths>=32', with OP one of {' '.join(_OPERATORS)}, "
            f"found {text[:80]!r}; repeat --where for several conditions, and quote a VALUE with spaces"
        )
    return _Condition(match[1].strip(), match[2], next(v for v in match.groups()[2:] if v is not None))


def _compare_numbers(array: Array, condition: _Condition, label: str, mask: Block, scanner: Scanner) -> None:
    """Clear the elements of `mask` at which `array` does not satisfy `condition`."""
    dtype, compare, number = array.dtype, _OPERATORS[condition.symbol], parse_number(condition.value)
    if dtype.kind not in ("bool", "integer", "float"):
        raise ArrayctlError(f"{label}: --where needs real numbers or text, found {dtype}")
    if number is None:
        raise ArrayctlError(
            f"{label}: --where {condition} needs a number to compare with {dtype}, found {condition.value!r}"
        )
    is_nan = isinstance(number, float) and math.isnan(number)
    if is_nan and condition.symbol not in ("==", "!="):
        raise ArrayctlError(f"{label}: --where {condition} needs == or != to compare with NaN")
    value: Any = number
    if dtype.kind == "float":
        value = _round_to_dtype(float(condition.value) if abs(number) > 1 else float(number), dtype)
    elif isinstance(number, float) and math.isfinite(number) and number.is_integer():
        # As a float, it would round the column's large integers.
        value = int(number)

    def compare_range(start: int, stop: int) -> None:
        block = array.read(start, stop)
        block = block.astype(np.uint8) if dtype.kind == "bool" else promote_values(block, dtype)
        mask[start:stop] &= compare(np.isnan(block), True) if is_nan else compare(block, value)

    scanner.scan([array], array.iter_block_ranges(), compare_range)


def _round_to_dtype(number: float, dtype: DType) -> Any:
    """Return the `dtype` value that `number` denotes, so that 0.1 equals a float32 that was stored as 0.1.

    A number that would overflow or become zero stays as it is.
    """
    source = InMemoryArray(FLOAT64, np.array([number]))
    try:
        block = cast_array(source, dtype, Rules(underflow="zero"), CPU, "--where").read(0, 1)
    except CastError:
        return np.float64(number)
    return promote_values(block, dtype)[0] or np.float64(number)

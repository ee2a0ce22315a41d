"""--rows: selects a Python slice of the rows."""

import operator
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from arrayctl.errors import ArrayctlError, UsageError
from arrayctl.model.buffers import Block
from arrayctl.model.reorder import get_index_dtype
from arrayctl.model.table import Table
from arrayctl.ops.transform import Transform, TransformContext


@dataclass(frozen=True)
class SliceRows(Transform):
    bounds: tuple[int | None, ...]

    sees_hidden_columns = True

    @classmethod
    def from_options(cls, options: Mapping[str, Any]) -> Self | None:
        if (rows := options.get("rows")) is None:
            return None
        with suppress(TypeError, ValueError):
            if isinstance(rows, slice):
                parts = (rows.start, rows.stop, rows.step)
                bounds = tuple(None if part is None else operator.index(part) for part in parts)
            else:
                bounds = tuple(int(part) if part.strip() else None for part in str(rows).split(":"))
            if len(bounds) in (2, 3) and bounds[2:] != (0,):
                return cls(bounds)
        raise UsageError(
            "--rows needs START:STOP[:STEP] with optional integers and a non-zero STEP, "
            f"such as :1000, found {str(rows)[:80]!r}"
        )

    def apply(self, table: Table, context: TransformContext) -> Table:
        table, row_count = table.align_rows()
        if not (rows := range(row_count)[slice(*self.bounds)]):
            text = ":".join("" if bound is None else str(bound) for bound in self.bounds)
            raise ArrayctlError(f"{table.label}: --rows {text} selects none of the {row_count:,} rows")
        start, stop = min(rows[0], rows[-1]), max(rows[0], rows[-1]) + 1
        table = table.slice_rows(start, stop)
        if rows.step == 1 or len(rows) == 1:
            return table
        indexes: Block = np.arange(len(rows), dtype=get_index_dtype(stop - start))
        indexes *= rows.step
        indexes += rows[0] - start
        return table.take_rows(indexes, context.scanner)

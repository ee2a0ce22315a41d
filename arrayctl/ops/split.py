"""Caffe2's LengthsSplit: each segment becomes N adjacent ones, as equal as possible, longer first."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from arrayctl.errors import UsageError
from arrayctl.model.access import Access
from arrayctl.model.arrays import Array
from arrayctl.model.buffers import Block
from arrayctl.model.columns import Column, DenseColumn
from arrayctl.model.ragged import RaggedColumn
from arrayctl.model.segments import SegmentIndex
from arrayctl.model.table import Table
from arrayctl.model.views import ElementwiseArray
from arrayctl.ops.transform import Transform, TransformContext

# Up to this many pieces, one vector operation for each is faster than broadcasting over a short axis.
_MAX_UNROLLED_PIECES = 12


@dataclass(frozen=True)
class SplitSegments(Transform):
    """Splits each ragged column. If there is none, the only column is validated lengths, and is split."""

    piece_count: int

    @classmethod
    def from_options(cls, options: Mapping[str, Any]) -> Self | None:
        return cls(options["piece_count"]) if options.get("piece_count") else None

    def apply(self, table: Table, context: TransformContext) -> Table:
        columns: dict[str, Column] = {
            key: RaggedColumn(column.values, _SplitIndex(column.index, self.piece_count))
            for key, column in table.ragged_columns.items()
        }
        if not columns:
            if len(table.columns) > 1 or not isinstance(lengths := table.columns.get(""), DenseColumn):
                raise UsageError(
                    f"{table.label}: expected a ragged column after --rename and --pad, found none"
                )
            columns[""] = DenseColumn(_SplitLengthsArray(lengths.array, self.piece_count))
        return table.with_columns({**table.columns, **columns})


def compute_quotient_and_remainder(lengths: Block, piece_count: int) -> tuple[Block, Block]:
    """Piece j of a length is `quotient + (remainder > j)`. `np.divmod` is slower, as it is not vectorised."""
    if piece_count > np.iinfo(lengths.dtype).max:
        lengths = lengths.astype(np.uint64)
    quotient = lengths // piece_count
    return quotient, lengths - quotient * piece_count


class _SplitIndex(SegmentIndex):
    def __init__(self, parent: SegmentIndex, piece_count: int) -> None:
        super().__init__(_SplitLengthsArray(parent.lengths, piece_count), parent.value_count)
        self._parent, self._piece_count = parent, piece_count

    def get_offset(self, segment: int) -> int:
        parent_segment, piece = divmod(segment, self._piece_count)
        offset = self._parent.get_offset(parent_segment)
        if piece:
            length = int(self._parent.lengths.read(parent_segment, parent_segment + 1)[0])
            quotient, remainder = divmod(length, self._piece_count)
            offset += piece * quotient + min(piece, remainder)
        return offset


class _SplitLengthsArray(ElementwiseArray):
    # If a block ends inside a segment, the next block reads its length again.
    source_access = Access.WINDOWED

    def __init__(self, lengths: Array, piece_count: int) -> None:
        # Offsets take 8 bytes each, and no file can exceed 2**63 bytes.
        if lengths.size * piece_count >= 1 << 59:
            raise UsageError(
                f"-n {piece_count} is too large: it gives {lengths.size * piece_count:,} lengths, "
                "and the limit is 2**59"
            )
        super().__init__(lengths, lengths.dtype, (lengths.size * piece_count,))

    def read_into(self, start: int, out: Block) -> None:
        while len(out):
            segment, piece = divmod(start, self.expansion)
            width = min(self.expansion - piece, len(out))
            size = len(out) // width * width if width == self.expansion else width
            self._read_pieces(segment, piece, out[:size].reshape(-1, width))
            start, out = start + size, out[size:]

    def _read_pieces(self, segment: int, piece: int, out: Block) -> None:
        """Set `out[i, j]` to piece `piece + j` of segment `segment + i`."""
        lengths = self.source.read(segment, segment + len(out))
        quotient, remainder = compute_quotient_and_remainder(lengths, self.expansion)
        if out.shape[1] > _MAX_UNROLLED_PIECES:
            pieces = np.arange(piece, piece + out.shape[1], dtype=remainder.dtype)
            np.add(quotient[:, None], remainder[:, None] > pieces, out=out, casting="unsafe")
            return
        for column in range(out.shape[1]):
            out[:, column] = quotient + (remainder > piece + column)

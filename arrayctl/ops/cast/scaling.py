"""--scale: divides each group of values, a row or the whole array, so that it spans the target's range."""

import copy

import numpy as np

from arrayctl.errors import CastError
from arrayctl.limits import LIMITS
from arrayctl.model.access import Access
from arrayctl.model.arrays import Array, InMemoryArray, Shape
from arrayctl.model.buffers import Block
from arrayctl.model.dtypes import FLOAT32, DType, from_numpy
from arrayctl.model.scanner import Scanner
from arrayctl.model.views import ElementwiseArray
from arrayctl.ops.cast.conversions import promote_values
from arrayctl.ops.cast.rules import get_compute_dtype, get_value_range


class ScaledArray(ElementwiseArray):
    """The real `source` divided by `scales`, an array of float32 that broadcasts against it.

    A scale is the largest finite magnitude of its group over the maximum of `target`, or 1 if that is zero.
    Groups that fit in a block are measured whenever they are read; larger ones once, through `scanner`.
    """

    source_access = Access.WINDOWED

    def __init__(self, source: Array, target: DType, is_per_row: bool, label: str, scanner: Scanner) -> None:
        super().__init__(
            source, from_numpy(np.result_type(get_compute_dtype(source.dtype).storage, np.float32))
        )
        self.own_working_bytes = min(self.nbytes, 6 * LIMITS.block_bytes)
        self._max_value, self._label = get_value_range(target)[1], label
        self._group_size = source.row_size if is_per_row else source.size
        shape = (*source.shape[:1], *(1 for _ in source.shape[1:])) if is_per_row else ()
        self._stored_scales: Block | None = None
        self.scales: Array
        if not source.size:
            self.scales = InMemoryArray(FLOAT32, np.ones(shape, np.float32))
        elif is_per_row and self._group_size * self.dtype.itemsize <= LIMITS.block_bytes:
            self.scales = _RowScaleArray(self, shape)
        else:
            self._stored_scales = self._scan_scales(scanner)
            self.scales = InMemoryArray(FLOAT32, self._stored_scales.reshape(shape))

    def locate_element(self, position: int) -> tuple[str, Array, int] | None:
        return self.source.locate_element(position)

    @np.errstate(all="ignore")
    def read_into(self, start: int, out: Block) -> None:
        first_group, offset = divmod(start, self._group_size)
        if self._stored_scales is None:
            groups, scales = self.read_groups(first_group, -(-(start + len(out)) // self._group_size))
            out[:] = (groups / scales[:, None]).ravel()[offset : offset + len(out)]
            return
        values = self._read_floats(start, start + len(out))
        for group, first, last in self._find_overlaps(start, start + len(out)):
            np.divide(values[first:last], self._stored_scales[group], out=out[first:last])

    def read_groups(self, start: int, stop: int) -> tuple[Block, Block]:
        """Return the unscaled groups `[start, stop)` as the rows of a matrix, and their scales."""
        groups = self._read_floats(start * self._group_size, stop * self._group_size).reshape(
            stop - start, -1
        )
        return groups, self._compute_scales(_compute_max_magnitudes(groups))

    def _read_floats(self, start: int, stop: int) -> Block:
        values = promote_values(self.source.read(start, stop), self.source.dtype)
        return values.astype(self.dtype.storage, copy=False)

    def _find_overlaps(self, start: int, stop: int) -> list[tuple[int, int, int]]:
        """Return each group that overlaps `[start, stop)`, and the overlap relative to `start`."""
        size = self._group_size
        groups = range(start // size, -(-stop // size))
        return [(group, max(0, group * size - start), (group + 1) * size - start) for group in groups]

    def _scan_scales(self, scanner: Scanner) -> Block:
        def measure_range(start: int, stop: int) -> list[tuple[int, Block]]:
            values = self._read_floats(start, stop)
            overlaps = self._find_overlaps(start, stop)
            return [(group, _compute_max_magnitudes(values[None, a:b])[0]) for group, a, b in overlaps]

        magnitudes = np.zeros(self.size // self._group_size, self.dtype.storage)
        for results in scanner.scan([self.source], self.source.iter_block_ranges(), measure_range):
            for group, magnitude in results:
                magnitudes[group] = max(magnitudes[group], magnitude)
        return self._compute_scales(magnitudes)

    @np.errstate(all="ignore")
    def _compute_scales(self, magnitudes: Block) -> Block:
        scales = (magnitudes / self._max_value).astype(np.float32)
        if (is_invalid := np.isinf(scales) | (magnitudes.astype(np.float32) == 0) & (magnitudes != 0)).any():
            raise CastError(
                f"{self._label}: the scale for values up to {magnitudes[is_invalid][0]} is outside the range "
                "of float32; keep a wider dtype for this array"
            )
        # A subnormal scale is so coarse that the largest value could overflow.
        return np.where(magnitudes == 0, np.float32(1), np.maximum(scales, np.finfo(np.float32).tiny))


class _RowScaleArray(Array):
    source_access = Access.WINDOWED

    def __init__(self, scaled: ScaledArray, shape: Shape) -> None:
        super().__init__(FLOAT32, shape)
        self.sources = scaled.sources
        self.own_working_bytes = scaled.own_working_bytes
        # Staging may replace `scaled` with its copy, which has no groups.
        self._scaled = copy.copy(scaled)

    @property
    def elements_per_read(self) -> int:
        return max(1, LIMITS.block_bytes // (self._scaled.row_size * self._scaled.dtype.itemsize))

    def read_into(self, start: int, out: Block) -> None:
        step = self.elements_per_read
        for offset in range(0, len(out), step):
            block = out[offset : offset + step]
            block[:] = self._scaled.read_groups(start + offset, start + offset + len(block))[1]


def _compute_max_magnitudes(groups: Block) -> Block:
    """Return the largest finite magnitude in each row of `groups`, or 0 if it has none."""
    magnitudes: Block = np.maximum(groups.max(axis=1), -groups.min(axis=1))
    if not np.isfinite(magnitudes).all():
        magnitudes = np.abs(groups).max(axis=1, where=np.isfinite(groups), initial=0)
    return magnitudes

"""How code below the engine reads arrays while it plans."""

from collections.abc import Callable, Iterable
from typing import Protocol

import numpy as np

from arrayctl.model.access import Access
from arrayctl.model.arrays import Array
from arrayctl.model.buffers import Block


class Scanner(Protocol):
    def scan[T](
        self,
        arrays: Iterable[Array],
        ranges: Iterable[tuple[int, int]],
        visit: Callable[[int, int], T],
        access: Access = Access.WINDOWED,
    ) -> list[T]:
        """Stage `arrays` so that they support `access`, then call `visit(start, stop)` in parallel.

        `ranges` is iterated after the staging, and the results are in its order. With SEQUENTIAL, `arrays`
        cannot be read again afterwards.
        """


def load_array(array: Array, scanner: Scanner) -> Block:
    """Read all of `array` into memory, in parallel."""
    out = np.empty(array.size, array.dtype.storage)
    scanner.scan(
        [array], array.iter_block_ranges(), lambda start, stop: array.read_into(start, out[start:stop])
    )
    return out.reshape(array.shape)

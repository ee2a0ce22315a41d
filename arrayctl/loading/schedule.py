"""Divides the positions of an epoch into steps, and each step among the ranks."""

from collections.abc import Iterator
from typing import NamedTuple


class Step(NamedTuple):
    # This rank's positions.
    start: int
    stop: int
    # The position at which the next step begins.
    next_position: int


class Schedule(NamedTuple):
    """A step depends only on its first position, so an epoch can resume there with any world size."""

    row_count: int
    batch_size: int
    rank: int
    world_size: int
    drop_last: bool

    def iter_steps(self, position: int) -> Iterator[Step]:
        while size := self._get_step_size(self.row_count - position):
            start, stop = (position + size * rank // self.world_size for rank in (self.rank, self.rank + 1))
            position += size
            yield Step(start, stop, position)

    def count_steps(self) -> int:
        # Only the last two steps can be irregular.
        full_size = self.batch_size * self.world_size
        regular_count = max(0, self.row_count // full_size - 1)
        return regular_count + sum(1 for _ in self.iter_steps(regular_count * full_size))

    def _get_step_size(self, remaining_count: int) -> int:
        """Return the row count of the next step over all ranks: zero, or at least one row for each rank."""
        full_size = self.batch_size * self.world_size
        if remaining_count < (full_size if self.drop_last else self.world_size):
            return 0
        if 0 < remaining_count - full_size < self.world_size and self.batch_size > 1 and not self.drop_last:
            # A full step would leave too few rows for a last one.
            return remaining_count - self.world_size
        return min(remaining_count, full_size)

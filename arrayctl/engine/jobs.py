"""The copy loop: divides arrays into jobs that each read one block and pass it on."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import partial
from itertools import zip_longest

from arrayctl.engine.progress import Progress
from arrayctl.engine.thread_pool import Job, OrderingBarrier
from arrayctl.limits import LIMITS
from arrayctl.model.access import AccessPattern
from arrayctl.model.arrays import Array
from arrayctl.model.buffers import view_bytes

# Receives the byte offset of a block in its array, and the block's bytes.
type BlockConsumer = Callable[[int, memoryview, OrderingBarrier], None]
type Transfer = tuple[Array, BlockConsumer]
# Receives the start and stop of a block, in elements.
type RangeVisitor = Callable[[int, int, OrderingBarrier], None]


def get_shared_read_key(access: AccessPattern) -> Hashable:
    """Return None if there is no shared read, or if it is so small that repeating it costs nothing."""
    shared_read = access.shared_read
    return shared_read.key if shared_read and shared_read.byte_count > LIMITS.block_bytes else None


def create_block_jobs(visitors: Iterable[tuple[Array, RangeVisitor]], progress: Progress) -> Iterator[Job]:
    """Yield a job for each block. Arrays with a shared read share their jobs."""
    groups: dict[Hashable, list[tuple[Array, RangeVisitor]]] = {}
    for index, (array, visitor) in enumerate(visitors):
        groups.setdefault(get_shared_read_key(array.access) or index, []).append((array, visitor))

    def visit_blocks(
        group: list[tuple[Array, RangeVisitor]], ranges: tuple[tuple[int, int], ...], barrier: OrderingBarrier
    ) -> None:
        for (array, visitor), (start, stop) in zip(group, ranges, strict=True):
            if start < stop:
                visitor(start, stop, barrier)
                progress.done_bytes += (stop - start) * array.dtype.itemsize

    for group in groups.values():
        for ranges in zip_longest(*(array.iter_block_ranges() for array, _ in group), fillvalue=(0, 0)):
            yield partial(visit_blocks, group, ranges)


def create_copy_jobs(transfers: Iterable[Transfer], progress: Progress) -> Iterator[Job]:
    """Yield jobs that pass each array to its consumer. `transfers` is not iterated before the first job."""
    visitors = ((array, partial(_copy_range, array, consumer)) for array, consumer in transfers)
    yield from create_block_jobs(visitors, progress)


def _copy_range(
    array: Array, consume: BlockConsumer, start: int, stop: int, barrier: OrderingBarrier
) -> None:
    step = array.elements_per_read
    for position in range(start, stop, step):
        with array.borrow_block(position, min(position + step, stop)) as block:
            consume(position * block.itemsize, view_bytes(block), barrier)

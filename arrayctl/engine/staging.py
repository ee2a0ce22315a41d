"""Decides which arrays are copied to scratch, so that every array is read as its access pattern allows."""

from collections import defaultdict
from collections.abc import Hashable, Sequence

from arrayctl.engine.jobs import get_shared_read_key
from arrayctl.model.access import CONTIGUOUS_ACCESS, Access, AccessPattern
from arrayctl.model.arrays import Array, sort_topologically

# Repeating a shared read this often costs no more than a pass through scratch.
_MAX_REREAD_COUNT = 4
# Decoding up to this multiple of a windowed array costs no more than a pass through scratch.
_MAX_READ_AMPLIFICATION = 1.25


def plan_staging(
    roots: Sequence[Array], access: Access = Access.SEQUENTIAL, are_read_separately: bool = False
) -> list[list[Array]]:
    """Return the arrays to stage before `roots` are read, in passes that each depend only on earlier ones.

    `access` is the most restrictive mode that the caller accepts; SEQUENTIAL declares this the last read.
    `are_read_separately` declares that the caller reads one root after another, and so shares no reads.
    """
    arrays = sort_topologically(roots)
    if all(array.own_access is Access.RANDOM for array in arrays):
        return []
    # None stands for the caller.
    consumers: dict[Array, list[Array | None]] = defaultdict(list)
    for root in roots:
        consumers[root].append(None)
    for array in arrays:
        for source in array.sources:
            consumers[source].append(array)

    patterns: dict[Array, AccessPattern] = {}
    staged: set[Array] = set()
    separately_read: dict[Hashable, set[Array]] = defaultdict(set)

    def record_separate_reads(sources: Sequence[Array]) -> None:
        for source in sources:
            if key := get_shared_read_key(patterns[source]):
                separately_read[key].add(source)

    for array in arrays:
        pattern = array.derive_access([patterns[source] for source in array.sources])
        if not pattern.shared_read:
            record_separate_reads(array.sources)
        if _needs_staging(array, pattern, consumers[array], access):
            staged.add(array)
            pattern = CONTIGUOUS_ACCESS
        patterns[array] = pattern
    if are_read_separately:
        record_separate_reads(roots)
    staged.update(*(group for group in separately_read.values() if len(group) > _MAX_REREAD_COUNT))
    return _group_into_passes(arrays, staged)


def _needs_staging(
    array: Array, pattern: AccessPattern, consumers: list[Array | None], access: Access
) -> bool:
    if pattern.mode is Access.RANDOM or not array.size:
        return False
    if any(pattern.mode > (consumer.source_access if consumer else access) for consumer in consumers):
        return True
    if pattern.mode is Access.SEQUENTIAL:
        return len(consumers) > 1 or access is not Access.SEQUENTIAL
    if len(consumers) == 1 or array.own_shared_read:
        return False
    # Each further consumer may start inside a window, which is then decoded again.
    window_size = next(array.iter_block_boundaries(0, array.size))
    read_size = sum(
        consumer.get_source_read_size(array) if consumer else array.size for consumer in consumers
    )
    return read_size + (len(consumers) - 1) * window_size > _MAX_READ_AMPLIFICATION * array.size


def _group_into_passes(arrays: list[Array], staged: set[Array]) -> list[list[Array]]:
    passes: list[list[Array]] = []
    # The number of passes that must finish before an array's consumers can read it.
    depths: dict[Array, int] = {}
    for array in arrays if staged else ():
        depth = max((depths[source] for source in array.sources), default=0)
        if array in staged:
            if depth == len(passes):
                passes.append([])
            passes[depth].append(array)
        depths[array] = depth + (array in staged)
    return passes

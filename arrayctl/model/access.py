"""What it costs to read an array, which determines how the engine schedules and stages it."""

from collections.abc import Hashable
from enum import IntEnum
from typing import NamedTuple


class Access(IntEnum):
    """Access modes, from the least to the most restrictive."""

    # The cost of reading a range is proportional to its size.
    RANDOM = 0
    # Any range can be read, but every window that it overlaps is decoded completely.
    WINDOWED = 1
    # Each element can be read only once, in approximately ascending order.
    SEQUENTIAL = 2


class SharedRead(NamedTuple):
    """Arrays with equal `key` are computed from the same `byte_count` bytes, and their blocks correspond.

    The engine reads their n-th blocks in one job, so that the thread's window cache serves them all.
    """

    key: Hashable
    byte_count: int


class AccessPattern(NamedTuple):
    mode: Access = Access.RANDOM
    shared_read: SharedRead | None = None
    # The memory that one thread needs for the array and its sources, in addition to a few blocks.
    working_bytes: int = 0


# The pattern of an array that is stored contiguously in a file, as every staged array is.
CONTIGUOUS_ACCESS = AccessPattern()

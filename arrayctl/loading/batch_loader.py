"""`BatchLoader`: shuffled, prefetched and resumable batches."""

from collections import deque
from collections.abc import Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from typing import Any, Unpack

import numpy as np
import torch

from arrayctl.commands.config import CastTargets, validate_options
from arrayctl.errors import ArrayctlError, UsageError
from arrayctl.limits import LIMITS
from arrayctl.loading.batches import BatchBuilder
from arrayctl.loading.dataset import ShardDataset
from arrayctl.loading.permutation import KeyedPermutation
from arrayctl.loading.schedule import Schedule, Step
from arrayctl.ops.pipeline import RuleOptions

_THREAD_COUNT = 2
# One task gathers several batches, which divides its fixed cost among them.
_BLOCKS_PER_TASK = 4
_MAX_BATCHES_PER_TASK = 64
_NO_SHUFFLE = -1


class BatchLoader:
    """Iterates over one epoch of `dataset`, in batches of `batch_size` rows for each rank.

    `shuffle` is a seed, or None for the stored order. `rank` and `world_size` default to those of
    `torch.distributed`. With `pad`, ragged rows are padded with `pad_value` to the longest in their batch.
    `to`, `device`, `pin_memory` and the cast options are as in `load`.
    """

    def __init__(
        self,
        dataset: ShardDataset,
        batch_size: int,
        shuffle: int | None = None,
        *,
        device: str | torch.device = "cpu",
        to: CastTargets = None,
        pad: bool = False,
        pad_value: float = 0,
        drop_last: bool = False,
        rank: int | None = None,
        world_size: int | None = None,
        pin_memory: bool | None = None,
        **options: Unpack[RuleOptions],
    ) -> None:
        validate_options(options, RuleOptions)
        is_distributed = torch.distributed.is_available() and torch.distributed.is_initialized()
        if rank is None:
            rank = torch.distributed.get_rank() if is_distributed and world_size != 1 else 0
        if world_size is None:
            world_size = torch.distributed.get_world_size() if is_distributed else 1
        if batch_size < 1:
            raise UsageError(f"batch_size must be at least 1, found {batch_size}")
        if not 0 <= rank < world_size:
            raise UsageError(f"rank must be from 0 to world_size - 1, found {rank} of {world_size}")
        if shuffle is not None and (isinstance(shuffle, bool) or not 0 <= shuffle < 1 << 32):
            raise UsageError(f"shuffle must be a seed from 0 to {(1 << 32) - 1}, or None; found {shuffle}")
        self.dataset = dataset
        self.epoch = 0
        self._seed = _NO_SHUFFLE if shuffle is None else int(shuffle)
        self._schedule = Schedule(len(dataset), batch_size, rank, world_size, drop_last)
        self._builder = BatchBuilder(
            dataset, str(device), pin_memory, pad_value if pad else None, {**options, "to": to}
        )
        # The rows of this epoch that all ranks together have received.
        self._position = 0
        self._is_resuming = False

    def __len__(self) -> int:
        """Return the batch count of a complete epoch, which is the same on every rank."""
        return self._schedule.count_steps()

    def set_epoch(self, epoch: int) -> None:
        """Select the order of the next iteration. A restored position is kept if `epoch` is its epoch."""
        if not 0 <= epoch < 1 << 32:
            raise UsageError(f"epoch must be from 0 to {(1 << 32) - 1}, found {epoch}")
        if epoch != self.epoch:
            self.epoch, self._position, self._is_resuming = int(epoch), 0, False

    def state_dict(self) -> dict[str, int]:
        """Return the position after the last batch that was delivered. It is the same on every rank."""
        return {
            "rows": len(self.dataset),
            "seed": self._seed,
            "epoch": self.epoch,
            "position": self._position,
        }

    def load_state_dict(self, state: Mapping[str, int]) -> None:
        """Make the next iteration continue from `state`, with any batch size and world size."""
        for name, expected in (("rows", len(self.dataset)), ("seed", self._seed)):
            if state[name] != expected:
                raise ArrayctlError(
                    f"the saved state has {name}={state[name]}, but this loader has {name}={expected}; "
                    "resume with the same dataset and the same shuffle"
                )
        if not 0 <= state["position"] <= len(self.dataset):
            raise ArrayctlError(
                f"the saved position {state['position']} is outside the {len(self.dataset):,} rows"
            )
        self.set_epoch(state["epoch"])
        self._position, self._is_resuming = int(state["position"]), True

    def __iter__(self) -> Iterator[Any]:
        if not self._is_resuming:
            self._position = 0
        self._is_resuming = False
        return self._iter_batches(self.epoch, self._position)

    def _iter_batches(self, epoch: int, position: int) -> Iterator[Any]:
        permutation = (
            None if self._seed == _NO_SHUFFLE else KeyedPermutation(len(self.dataset), self._seed, epoch)
        )
        tasks = self._iter_tasks(position)
        pending: deque[tuple[list[Step], Future[list[dict[str, Any]]]]] = deque()
        executor = ThreadPoolExecutor(_THREAD_COUNT, "arrayctl-prefetch")
        try:
            # The first task runs alone, so that nothing delays the first batch.
            for steps in islice(tasks, 1):
                pending.append((steps, executor.submit(self._load_steps, steps, permutation)))
            while pending:
                steps, future = pending.popleft()
                batches = future.result()
                for next_steps in islice(tasks, _THREAD_COUNT + 1 - len(pending)):
                    pending.append((next_steps, executor.submit(self._load_steps, next_steps, permutation)))
                for step, batch in zip(steps, batches, strict=True):
                    if epoch == self.epoch:
                        self._position = step.next_position
                    yield self._builder.deliver_batch(batch)
        finally:
            executor.shutdown(cancel_futures=True)

    def _iter_tasks(self, position: int) -> Iterator[list[Step]]:
        """Yield the steps of each task. Tasks start with one step, and double up to their maximum."""
        batch_bytes = self._schedule.batch_size * max(1, self.dataset.reader.estimate_row_bytes())
        max_count = min(max(1, _BLOCKS_PER_TASK * LIMITS.block_bytes // batch_bytes), _MAX_BATCHES_PER_TASK)
        steps, step_count = self._schedule.iter_steps(position), 1
        while task := list(islice(steps, step_count)):
            yield task
            step_count = min(2 * step_count, max_count)

    def _load_steps(self, steps: list[Step], permutation: KeyedPermutation | None) -> list[dict[str, Any]]:
        starts, stops, _ = np.array(steps, np.int64).T
        sizes = stops - starts
        positions = np.arange(sizes.sum()) + (stops - sizes.cumsum()).repeat(sizes)
        return self._builder.build_batches(
            permutation.apply(positions) if permutation else positions, sizes.tolist()
        )

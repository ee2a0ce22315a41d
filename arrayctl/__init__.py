"""Convert, cast, split and shard array datasets. Each command is a function of the same name."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from arrayctl.errors import ArrayctlError, BatchError, CastError, UsageError

if TYPE_CHECKING:
    from arrayctl.commands.cast import cast
    from arrayctl.commands.convert import convert
    from arrayctl.commands.diff import diff
    from arrayctl.commands.info import info
    from arrayctl.commands.shard import shard
    from arrayctl.commands.split import split
    from arrayctl.commands.tensors import load, to_device
    from arrayctl.loading.batch_loader import BatchLoader
    from arrayctl.loading.dataset import ShardDataset

__all__ = [
    "ArrayctlError",
    "BatchError",
    "BatchLoader",
    "CastError",
    "ShardDataset",
    "UsageError",
    "cast",
    "convert",
    "diff",
    "info",
    "load",
    "shard",
    "split",
    "to_device",
]

# Every other name is in the module of that name in `commands`.
_MODULES = {
    "BatchLoader": "loading.batch_loader",
    "ShardDataset": "loading.dataset",
    "load": "commands.tensors",
    "to_device": "commands.tensors",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        # Imported on first use, so that `--help` imports neither numpy nor torch.
        if name not in __all__:
            raise AttributeError(f"module 'arrayctl' has no attribute {name!r}")
        return getattr(import_module(f"arrayctl.{_MODULES.get(name, f'commands.{name}')}"), name)

    def __dir__() -> list[str]:
        return __all__

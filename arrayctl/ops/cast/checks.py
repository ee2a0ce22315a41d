"""The underflow rule: a cast fails if more than half of an array's non-zero values become zero."""

from arrayctl.devices.cpu import CPU
from arrayctl.errors import CastError
from arrayctl.messages import format_names
from arrayctl.model.arrays import Array
from arrayctl.ops.cast.array import CastArray
from arrayctl.ops.cast.kernel import CastKernel
from arrayctl.ops.transform import TransformContext


class UnderflowCheck:
    """Applies the rule to the casts of one dataset, after they have been read."""

    def __init__(self, context: TransformContext) -> None:
        # Not `context`, which refers to this check: a cycle would keep the inputs in memory.
        self._scanner, self._add_counters = context.scanner, context.add_counters
        context.add_check(self._validate_counts)
        # Not the CastArray itself, which staging may replace with its copy.
        self._casts: list[tuple[str, str, Array, CastKernel, list[int]]] = []

    def add_array(self, key: str, array: Array) -> None:
        if isinstance(array, CastArray) and array.kernel.checks_underflow:
            self._casts.append((key, array.label, array.source, array.kernel, array.counters))
            self._add_counters(array.counters)

    def _validate_counts(self) -> None:
        failures = []
        for key, label, source, kernel, (element_count, nonzero_count, underflow_count) in self._casts:
            # Some elements are read more than once, as those of a --whole array are.
            repeat_count = max(0, element_count - source.size) * (2 if source.dtype.kind == "complex" else 1)
            if underflow_count and repeat_count and 2 * underflow_count > nonzero_count - repeat_count:
                nonzero_count, underflow_count = self._count_again(source, kernel)
            if 2 * underflow_count > nonzero_count:
                counts = f"{underflow_count:,} of {nonzero_count:,} non-zero values"
                failures.append((key, f"{label}: {counts} would become zero in {kernel.target}", kernel))
        if failures:
            (key, message, kernel), *others = failures
            if others:
                message += f", as would most values of {format_names(key for key, _, _ in others)}"
            raise CastError(f"{message}; {_format_remedy(key, kernel)}")

    def _count_again(self, source: Array, kernel: CastKernel) -> list[int]:
        array = CastArray(source, kernel.target, kernel.rules, CPU, "")

        def read_range(start: int, stop: int) -> None:
            array.read(start, stop)

        self._scanner.scan([array], array.iter_block_ranges(), read_range)
        return array.counters[1:]


def _format_remedy(key: str, kernel: CastKernel) -> str:
    alternative = "a float dtype" if kernel.target.kind == "integer" else "a dtype with a wider range"
    remedies = ["pass --underflow zero to accept that", f"use {alternative}"]
    if kernel.target.itemsize == 1 and kernel.target.name != "uint8" and kernel.source.kind == "float":
        remedies.append("pass --scale tensor")
    if key:
        remedies.append(f"keep the array as it is with --to '{key}=keep'")
    return f"{', '.join(remedies[:-1])}, or {remedies[-1]}"

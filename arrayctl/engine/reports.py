"""What the functions return, and `--json` prints."""

from typing import Any, TypedDict

from arrayctl.errors import ArrayctlError, BatchError
from arrayctl.model.arrays import Array
from arrayctl.model.dataset import Dataset, Text


class ArrayReport(TypedDict):
    key: str
    dtype: str
    shape: list[int]


class OutputReport(TypedDict):
    path: str
    input: str
    format: str
    bytes: int
    arrays: list[ArrayReport]


class Failure(TypedDict):
    input: str
    error: str


class Report(TypedDict):
    outputs: list[OutputReport]
    # The outputs that `skip_existing` skipped.
    skipped: list[str]
    failed: list[Failure]
    notes: list[str]
    dry_run: bool


class InfoReport(TypedDict):
    files: list[dict[str, Any]]
    arrays: list[dict[str, Any]]
    # Python values, and items that are skipped or unreadable.
    others: list[dict[str, Any]]
    failed: list[Failure]
    notes: list[str]


class DiffReport(TypedDict):
    equal: bool
    arrays: list[dict[str, Any]]
    only_in_a: list[str]
    only_in_b: list[str]
    notes: list[str]


def describe_arrays(dataset: Dataset) -> list[ArrayReport]:
    return [
        {
            "key": key,
            "dtype": item.dtype.name if isinstance(item, Array) else "str",
            "shape": list(item.shape),
        }
        for key, item in dataset.items.items()
        if isinstance(item, Array | Text)
    ]


def raise_failures(
    report: Report | InfoReport, errors: list[tuple[str, ArrayctlError]], input_count: int
) -> None:
    """Raise the `errors` of a batch, each with its input label. That of a single input is not wrapped."""
    if not errors:
        return
    report["failed"] = [{"input": label, "error": str(error)} for label, error in errors]
    if input_count == 1:
        errors[0][1].report = report
        raise errors[0][1]
    lines = "".join(f"\n  {error}" for _, error in errors)
    raise BatchError(f"{len(errors):,} of {input_count:,} inputs failed:{lines}", report)

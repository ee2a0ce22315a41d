"""Parses `--to`."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from arrayctl.errors import UsageError
from arrayctl.model.dtypes import DType, parse_dtype


class Targets(NamedTuple):
    # That of a bare `--to`, and the kind of the arrays that it casts if there are any.
    default_dtype: DType | None
    default_kind: str
    # None stands for `keep`.
    dtypes_by_pattern: tuple[tuple[str, DType | None], ...]
    # Whether any input of the batch has data of `default_kind`. None if there is only one input.
    batch_has_default_kind: bool | None = None

    @property
    def dtypes(self) -> list[DType]:
        return list(filter(None, (self.default_dtype, *(dtype for _, dtype in self.dtypes_by_pattern))))

    @property
    def filename_label(self) -> str:
        """The part of a default output name that describes the cast."""
        return "cast" if self.dtypes_by_pattern else str(self.default_dtype)


def parse_targets(to: object) -> Targets:
    """`to` is None, DTYPE or GLOB=DTYPE, a sequence of those, or a mapping from globs to dtypes."""
    pairs: list[tuple[str | None, object]] = []
    if isinstance(to, Mapping):
        pairs.extend(to.items())
    elif to is not None:
        for argument in to if isinstance(to, Sequence) and not isinstance(to, str) else [to]:
            glob, separator, dtype = str(argument).rpartition("=")
            pairs.append((glob, dtype) if separator else (None, argument))
    default_dtypes = {parse_dtype(dtype) for glob, dtype in pairs if glob is None}
    if len(default_dtypes) > 1:
        raise UsageError(
            "only one --to may be a bare dtype; name the arrays of the others: --to 'GLOB=DTYPE'"
        )
    dtypes_by_pattern = tuple(
        (glob, None if str(dtype).lower() == "keep" else parse_dtype(dtype))
        for glob, dtype in pairs
        if glob is not None
    )
    default = next(iter(default_dtypes), None)
    return Targets(default, default.kind if default else "", dtypes_by_pattern)

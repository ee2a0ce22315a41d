"""Lets a bare `--to` treat the inputs of a batch as it treats the arrays of one file."""

from contextlib import suppress
from dataclasses import replace

from arrayctl.commands.config import JobConfig, ReadConfig
from arrayctl.commands.input_reader import InputReader
from arrayctl.engine.context import RunContext, TaskContext
from arrayctl.errors import ArrayctlError, translate_os_errors
from arrayctl.ops.cast.selection import has_data_of_kind
from arrayctl.ops.cast.transform import CastColumns
from arrayctl.ops.transform import Transform
from arrayctl.storage.input_spec import InputSpec


def adapt_cast_to_batch(job: JobConfig, specs: list[InputSpec], temp_dir: str | None) -> JobConfig:
    """Return `job`, whose cast knows whether any of `specs` has data of the kind of its bare `--to`."""

    def adapt_transform(transform: Transform) -> Transform:
        if not isinstance(transform, CastColumns) or not transform.targets.default_dtype:
            return transform
        kind = transform.targets.default_kind
        has_kind = any(_has_data_of_kind(spec, job.read, kind, temp_dir) for spec in specs)
        return replace(transform, targets=transform.targets._replace(batch_has_default_kind=has_kind))

    return job._replace(transforms=tuple(map(adapt_transform, job.transforms))) if len(specs) > 1 else job


def _has_data_of_kind(spec: InputSpec, config: ReadConfig, kind: str, temp_dir: str | None) -> bool:
    # A pipe can be read only once. The task that converts an input reports its errors and notes.
    if not spec.is_stream:
        with (
            suppress(ArrayctlError),
            translate_os_errors(spec.label),
            TaskContext(RunContext(), temp_dir) as context,
        ):
            return has_data_of_kind(InputReader(spec, config, context).load_dataset(), kind)
    return False

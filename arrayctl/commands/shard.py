"""`shard`: divide a dataset along its first axis."""

from collections.abc import Mapping
from dataclasses import replace
from fractions import Fraction
from typing import Any, NamedTuple, Unpack

from arrayctl.commands.config import (
    CastTargets,
    Inputs,
    WriteOptions,
    create_run_context,
    parse_job_config,
    validate_options,
)
from arrayctl.commands.input_groups import find_input_group
from arrayctl.commands.plans import plan_directory
from arrayctl.commands.row_sets import SetConfig, divide_into_sets, get_ranges
from arrayctl.commands.table_loader import TableLoader
from arrayctl.engine.output_content import OutputConfig, OutputContent, OutputFile, build_layout
from arrayctl.engine.output_plan import execute_plan
from arrayctl.engine.reports import Report
from arrayctl.engine.transactions.directory import format_numbered_name, validate_file_count
from arrayctl.errors import UsageError
from arrayctl.formats.flat import convert_value_to_array
from arrayctl.model.columns import ListColumn, create_column
from arrayctl.model.dataset import Value, join_keys
from arrayctl.model.table import Table
from arrayctl.ops import shard_sizes


class _ShardConfig(NamedTuple):
    """If neither `shard_counts` nor `max_bytes` is set, each set is one file."""

    sets: SetConfig
    # For each set.
    shard_counts: list[int] | None
    max_bytes: int | None


def shard(
    inputs: Inputs,
    n: int | None = None,
    *,
    max_size: int | str | None = None,
    ratio: str | Mapping[str, float] | None = None,
    shuffle: int | None = None,
    stratify: str | None = None,
    group: str | None = None,
    by_key: bool = False,
    to: CastTargets = None,
    **options: Unpack[WriteOptions],
) -> Report:
    """Divide `inputs`, as one dataset, into sets by `ratio`, and into `n` files or files of `max_size`."""
    validate_options(options, WriteOptions)
    config = _parse_shard_config(n, max_size, _parse_set_config(ratio, shuffle, stratify, group))
    job, run = (
        parse_job_config(options, to=to, stratify=stratify, group=group, needs_rows=not by_key),
        create_run_context(options),
    )
    input_group = find_input_group(inputs, job, options.get("output"), run.add_note)
    if by_key:
        from arrayctl.commands.model_output import plan_model_directory

        if not config.max_bytes or (ratio, shuffle) != (None, None):
            raise UsageError("--by-key needs --max-size, and takes no -n, --ratio or --shuffle")
        return execute_plan(plan_model_directory(input_group, job, options, config.max_bytes), run)

    def load_content(loader: TableLoader, output: OutputConfig) -> OutputContent:
        table = loader.select_rows(loader.combine_inputs(input_group, guards_samples=True))
        return _create_shards(table, config, loader, output)

    arguments = {"inputs": inputs, "n": n, "max_size": config.max_bytes, "shuffle": shuffle, "to": to}
    arguments |= {"ratio": ratio and config.sets.weights, "stratify": stratify, "group": group}
    return execute_plan(plan_directory(input_group, "shards", load_content, job, options, arguments), run)


def _parse_set_config(
    ratio: str | Mapping[str, float] | None, seed: int | None, stratify_key: str | None, group_key: str | None
) -> SetConfig:
    if seed is not None and (isinstance(seed, bool) or not 0 <= seed < 1 << 32):
        raise UsageError(f"--shuffle needs a seed from 0 to {(1 << 32) - 1}, found {seed}")
    if stratify_key is not None and group_key is not None:
        raise UsageError("--stratify and --group are mutually exclusive")
    if ratio is None and (stratify_key, group_key) != (None, None):
        raise UsageError("--stratify and --group assign rows to sets, so they need --ratio")
    weights = {"": Fraction(1)} if ratio is None else shard_sizes.parse_ratio(ratio)
    return SetConfig(weights, seed, stratify_key, group_key)


def _parse_shard_config(shard_count: int | None, max_size: int | str | None, sets: SetConfig) -> _ShardConfig:
    if shard_count is not None and max_size is not None:
        raise UsageError("-n and --max-size are mutually exclusive")
    if shard_count is None and max_size is None and "" in sets.weights:
        raise UsageError("pass -n, --max-size or --ratio")
    if shard_count is None:
        return _ShardConfig(sets, None, None if max_size is None else shard_sizes.parse_size(max_size))
    if shard_count < (set_count := len(sets.weights)):
        reason = ", one shard for each set" if set_count > 1 else ""
        raise UsageError(f"-n must be at least {set_count}{reason}, found {shard_count}")
    validate_file_count(shard_count)
    return _ShardConfig(sets, shard_sizes.divide_shard_count(shard_count, list(sets.weights.values())), None)


def _create_shards(
    table: Table, config: _ShardConfig, loader: TableLoader, output: OutputConfig
) -> OutputContent:
    weights, seed, stratify_key, group_key = config.sets
    table, set_sizes = divide_into_sets(table, config.sets, loader)
    table = replace(table, source=replace(table.source, is_shard=True))
    if output.format != "pt":
        table = _convert_lists(table)
    if seed is None and "" not in weights:
        effect = "each set is one range"
        if stratify_key is not None:
            effect = "the earlier rows of each value go to earlier sets"
        elif group_key is not None:
            effect = "earlier groups go to earlier sets"
        loader.context.add_note(f"the rows keep their order, so {effect}; --shuffle SEED mixes them")
    replicated_keys = [key for key, column in table.columns.items() if column.row_count is None]

    def create_metadata(row_count: int) -> dict[str, Any]:
        return {"kind": "shards", "rows": row_count, "shuffle": seed, "whole": replicated_keys}

    files: list[OutputFile] = []
    subdirectory_metadata = {}
    for index, (name, (start, stop)) in enumerate(zip(weights, get_ranges(set_sizes), strict=True)):
        if config.shard_counts:
            row_counts = shard_sizes.compute_even_row_counts(stop - start, config.shard_counts[index])
        elif config.max_bytes:
            row_counts = _compute_row_counts_by_size(table, start, stop, config.max_bytes, output)
        else:
            files.append(
                OutputFile(table.slice_rows(start, stop).flatten(), f"{name}.{output.format}", stop - start)
            )
            continue
        for shard_index, (row_start, row_stop) in enumerate(get_ranges(row_counts, start)):
            stem = join_keys(name, format_numbered_name("shard", shard_index, len(row_counts)))
            files.append(
                OutputFile(
                    table.slice_rows(row_start, row_stop).flatten(),
                    f"{stem}.{output.format}",
                    row_stop - row_start,
                )
            )
        if name:
            subdirectory_metadata[name] = create_metadata(stop - start)
    metadata = create_metadata(sum(set_sizes))
    if "" not in weights:
        metadata["sets"] = dict(zip(weights, set_sizes, strict=True))
    return loader.create_content(files, metadata, subdirectory_metadata)


def _convert_lists(table: Table) -> Table:
    """Convert each Python list once. The writer would choose a dtype for each shard, and omit empty lists."""
    arrays = {
        key: create_column(convert_value_to_array(Value(column.elements)))
        for key, column in table.columns.items()
        if isinstance(column, ListColumn)
    }
    return table.with_columns({**table.columns, **arrays})


def _compute_row_counts_by_size(
    table: Table, start: int, stop: int, max_bytes: int, output: OutputConfig
) -> list[int]:
    def get_file_size(row_start: int, row_stop: int) -> int:
        return build_layout(table.slice_rows(start + row_start, start + row_stop).flatten(), output).size

    validate_file_count(sum(array.nbytes for array in table.flatten().arrays.values()) // max_bytes)
    return shard_sizes.compute_row_counts_by_size(stop - start, max_bytes, get_file_size, table.label)

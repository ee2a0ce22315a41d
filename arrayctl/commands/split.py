"""`split`: Caffe2's LengthsSplit, optionally with the values that the lengths describe."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple, Unpack

from arrayctl.commands.config import (
    CastTargets,
    CombineConfig,
    Inputs,
    WriteOptions,
    create_run_context,
    parse_job_config,
    validate_options,
)
from arrayctl.commands.input_groups import InputGroup, find_file_groups, find_input_group
from arrayctl.commands.inputs import validate_stdin_count
from arrayctl.commands.plans import plan_directory, plan_files
from arrayctl.commands.table_loader import TableLoader
from arrayctl.engine.output_content import OutputConfig, OutputContent, OutputFile
from arrayctl.engine.output_plan import execute_plan
from arrayctl.engine.reports import Report
from arrayctl.engine.transactions.directory import format_numbered_name, validate_file_count
from arrayctl.errors import ArrayctlError, UsageError
from arrayctl.messages import format_names
from arrayctl.model.columns import DenseColumn, ListColumn
from arrayctl.model.dataset import Dataset
from arrayctl.model.item_names import LENGTHS
from arrayctl.model.ragged import RaggedColumn
from arrayctl.model.segments import ScannedIndex
from arrayctl.model.table import Table
from arrayctl.ops.attach_lengths import create_values_column
from arrayctl.ops.column_detection import detect_columns
from arrayctl.ops.column_values import split_arguments
from arrayctl.ops.combine.members import format_item_label
from arrayctl.ops.lengths import create_array_count_error, extract_lengths
from arrayctl.ops.parts import split_into_parts
from arrayctl.ops.rename import KeyRenamer


class _SplitConfig(NamedTuple):
    values: InputGroup | None
    is_offsets: bool


def split(
    inputs: Inputs | None = None,
    n: int | None = None,
    *,
    values: Inputs | None = None,
    parts: bool = False,
    offsets: bool = False,
    to: CastTargets = None,
    **options: Unpack[WriteOptions],
) -> Report:
    """Split each length of `inputs` into `n` that sum to it. With `parts`, file j gets piece j of each."""
    validate_options(options, WriteOptions)
    # `lengths` alone is the input: there is nothing else that it could describe.
    if (inputs := options.pop("lengths", None) if inputs is None else inputs) is None or n is None:
        raise TypeError("split() needs the arguments 'inputs' and 'n'")
    if not 1 <= n < 1 << 62:
        raise UsageError(f"-n must be at least 1, found {n}" if n < 1 else f"-n {n} is too large")
    _validate_rows_stay_ragged(options)
    job = parse_job_config(options, to=to, piece_count=None if parts else n, needs_rows=True)
    run, output = create_run_context(options), options.get("output")
    groups, is_batch = find_file_groups(inputs, job, output, run.add_note, bool(values or parts))
    if is_batch and (values or parts):
        raise UsageError("--values and --parts require one file of lengths, or --concat")
    merge_job = job._replace(combine=CombineConfig("merge"))
    config = _SplitConfig(
        find_input_group(values, merge_job, output, run.add_note) if values else None, offsets
    )
    if config.values:
        validate_stdin_count(
            [*(m.spec for m in (*groups[0].members, *config.values.members)), *job.extra_inputs]
        )
    if parts:
        validate_file_count(n)
        arguments = {"inputs": inputs, "n": n, "values": values, "parts": True, "offsets": offsets, "to": to}
        load = partial(_load_parts, config, n, groups[0])
        return execute_plan(plan_directory(groups[0], f"split{n}", load, job, options, arguments), run)
    return execute_plan(
        plan_files(groups, f"split{n}", partial(_load_table, config), job, options, is_batch), run
    )


def _validate_rows_stay_ragged(options: WriteOptions) -> None:
    flags = [f"--{name.replace('_', '-')}" for name in ("chunk", "bin_pack") if options.get(name) is not None]
    flags += ["--pad" for glob, _ in split_arguments("--pad", options.get("pad")) if glob is None]
    if flags:
        raise UsageError(
            f"{flags[0]} precedes the split, and leaves no ragged rows for it; "
            f"omit it, and pass it to `arrayctl convert` with the output of this command"
        )


def _load_table(config: _SplitConfig, loader: TableLoader, group: InputGroup) -> Table:
    """Return the lengths alone, under the key "", or a table with ragged columns, after all transforms."""
    if config.values:
        table = loader.select_rows(_load_with_values(config, config.values, loader, group))
    else:
        table = _load_columns(config, loader, group)
    table = loader.apply_steps(table, loader.output_steps)
    # A cast error names the input of the values, but the report names that of the lengths.
    return replace(table, source=replace(table.source, label=group.label))


def _load_columns(config: _SplitConfig, loader: TableLoader, group: InputGroup) -> Table:
    table = loader.combine_inputs(group)
    visible = loader.remove_hidden_columns(table)
    has_rows = any(isinstance(column, RaggedColumn | ListColumn) for column in visible.columns.values())
    if len(visible.columns) > 1 or has_rows or loader.creates_ragged_columns:
        return _select_columns(loader.remove_hidden_columns(loader.select_rows(table)), loader)
    columns = {key: column for key, column in table.columns.items() if key not in visible.columns}
    columns[""] = DenseColumn(extract_lengths(visible.flatten(), config.is_offsets))
    table = Table(columns, Dataset(table.label, {}, default_key=LENGTHS))
    return loader.remove_hidden_columns(loader.select_rows(table))


def _select_columns(table: Table, loader: TableLoader) -> Table:
    """Return all of `table` if it has several ragged columns, and else its only one, without a key."""
    ragged_columns = table.ragged_columns
    if table.ragged_errors and len(ragged_columns) != 1:
        # The arrays of a corrupt ragged column must not be copied beside columns that are split.
        raise next(iter(table.ragged_errors.values()))
    if not ragged_columns:
        raise create_array_count_error(table.flatten())
    if len(ragged_columns) > 1:
        return table
    ((key, column),) = ragged_columns.items()
    if skipped_keys := [other_key for other_key in table.columns if other_key != key]:
        loader.context.add_note(
            f"{table.label}: not part of the ragged array, and skipped: {format_names(skipped_keys)}"
        )
    return replace(
        table, columns={"": RaggedColumn(column.values, column.index)}, source=Dataset(table.label, {})
    )


def _load_parts(
    config: _SplitConfig, part_count: int, group: InputGroup, loader: TableLoader, output: OutputConfig
) -> OutputContent:
    table = _load_table(config, loader, group)
    if not (ragged_columns := table.ragged_columns):
        raise UsageError("--parts needs --values, or a ragged array as the input")
    parts_by_key = {
        key: split_into_parts(column, part_count, loader.context) for key, column in ragged_columns.items()
    }
    files = [
        OutputFile(
            table.with_columns(
                {**table.columns, **{k: parts[index] for k, parts in parts_by_key.items()}}
            ).flatten(),
            f"{format_numbered_name('part', index, part_count)}.{output.format}",
            next(iter(ragged_columns.values())).row_count,
        )
        for index in range(part_count)
    ]
    return loader.create_content(files, {"kind": "parts"})


def _load_with_values(
    config: _SplitConfig, values_group: InputGroup, loader: TableLoader, group: InputGroup
) -> Table:
    # --key and --exclude select from the values, which may be many arrays. --concat applies to the lengths.
    job = loader.config._replace(renamer=KeyRenamer(), replicated_globs=(), referenced_keys=())
    lengths = loader.combine_inputs(group, job._replace(read=job.read.select_all_keys()), False).flatten()
    index = ScannedIndex(extract_lengths(lengths, config.is_offsets), loader.context, group.label)
    dataset = loader.combine_inputs(
        values_group, job._replace(combine=CombineConfig("merge")), False
    ).flatten()
    if not dataset.items:
        raise ArrayctlError(f"{dataset.label} contains no array")
    values = {
        key: create_values_column(item, format_item_label(dataset, key), index, group.label)
        for key, item in dataset.items.items()
    }
    table = Table({"": RaggedColumn(values, index)}, Dataset(dataset.label, {}))
    if not (renamer := loader.config.renamer).prefixes:
        return table
    renamer.validate_matches(table.flatten().items, table.label)
    return detect_columns(renamer.rename_dataset(table.flatten()), loader.context)

"""Executes the outputs of one call: validate, load, stage, write, verify, commit and report."""

import os
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from arrayctl.engine.context import RunContext, TaskContext
from arrayctl.engine.destination import Destination
from arrayctl.engine.executors import create_executor
from arrayctl.engine.output_content import OutputConfig, OutputContent, build_layout
from arrayctl.engine.reports import ArrayReport, OutputReport, Report, describe_arrays, raise_failures
from arrayctl.engine.sinks import sync_files
from arrayctl.engine.staging import plan_staging
from arrayctl.engine.transactions.base import PendingOutput, Transaction
from arrayctl.engine.transactions.temporary import TemporarySpace
from arrayctl.errors import ArrayctlError, discard_traceback, translate_os_errors
from arrayctl.limits import LIMITS
from arrayctl.messages import format_names, merge_notes
from arrayctl.storage.input_spec import InputSpec
from arrayctl.storage.scratch import validate_free_space

_MAX_OUTPUTS_PER_TASK = 32
# With fewer small files, starting worker processes takes more time than it saves.
_MIN_OUTPUTS_FOR_PROCESSES = 500
# Deflate cannot compress by more than about this factor.
_MAX_COMPRESSION_RATIO = 1000


class OutputSpec(NamedTuple):
    """One file or directory, which succeeds or fails independently of the others."""

    # The input that it is reported under.
    source: InputSpec
    destination: Destination
    transaction_type: type[Transaction]
    # Opens the inputs and plans the content. It is picklable unless the transaction distributes its files.
    load_content: Callable[[TaskContext], OutputContent]


class OutputPlan(NamedTuple):
    outputs: list[OutputSpec]
    config: OutputConfig
    # The outputs that --skip-existing removed from the plan.
    skipped_paths: list[str]
    allows_processes: bool = False


class _Result(NamedTuple):
    pending: PendingOutput
    reports: list[OutputReport]
    notes: list[str]


type _Output = tuple[OutputSpec, Transaction]


def execute_plan(plan: OutputPlan, run: RunContext) -> Report:
    """Write and commit every output that succeeds, and then raise if any failed."""
    config, results = plan.config, dict[int, _Result | ArrayctlError]()
    distributes_files = any(spec.transaction_type.distributes_files for spec in plan.outputs)
    scheduler = None if config.dry_run or distributes_files else config.scheduler
    run.progress.total_files += 0 if distributes_files else len(plan.outputs)

    def commit_group(
        groups: list[list[int]], index: int, result: list[_Result | ArrayctlError] | ArrayctlError
    ) -> None:
        group_results = [result] * len(groups[index]) if isinstance(result, ArrayctlError) else result
        for output_index, output_result in zip(groups[index], group_results, strict=True):
            results[output_index] = _commit_output(outputs[output_index][1], output_result)
            run.progress.done_files += not distributes_files

    is_batch = len(plan.outputs) > 1
    with TemporarySpace(uses_subdirectory=is_batch) as space:
        outputs = [(spec, spec.transaction_type(spec.destination, config, space)) for spec in plan.outputs]
        if scheduler:
            space.create_subdirectories()
        all_groups = _group_small_outputs(
            plan.outputs, 1 if scheduler else len(outputs) // (4 * run.thread_count)
        )
        uses_processes = plan.allows_processes and len(outputs) >= _MIN_OUTPUTS_FOR_PROCESSES
        for is_gil_bound in (False, True):
            groups = [group for group in all_groups if (uses_processes and len(group) > 1) == is_gil_bound]
            if tasks := [partial(_write_group, [outputs[i] for i in group], is_batch) for group in groups]:
                create_executor(run, scheduler, is_gil_bound).run_tasks(tasks, partial(commit_group, groups))
    return _create_report(plan, [results[index] for index in range(len(outputs))], run.notes)


def _group_small_outputs(specs: list[OutputSpec], max_group_size: int) -> list[list[int]]:
    """Return the output indexes of each task. Small files share a task, so that their fsyncs overlap."""
    groups: list[list[int]] = []
    free_slots = 0
    for index, spec in enumerate(specs):
        is_small = max_group_size > 1 and spec.source.is_smaller_than(LIMITS.block_bytes)
        if not (is_small and free_slots):
            groups.append([])
            free_slots = min(max_group_size, _MAX_OUTPUTS_PER_TASK) if is_small else 1
        groups[-1].append(index)
        free_slots -= 1
    return groups


def _write_group(outputs: list[_Output], is_batch: bool, run: RunContext) -> list[_Result | ArrayctlError]:
    results: list[_Result | ArrayctlError] = []
    for spec, transaction in outputs:
        try:
            results.append(_write_output(spec, transaction, run))
        except ArrayctlError as error:
            results.append(discard_traceback(error) if is_batch else error)
    with translate_os_errors(f"cannot write {format_names(spec.destination.path for spec, _ in outputs)}"):
        sync_files([path for r in results if isinstance(r, _Result) for path in r.pending.unsynced_paths])
    return results


def _write_output(spec: OutputSpec, transaction: Transaction, run: RunContext) -> _Result:
    config, path, directory = transaction.config, spec.destination.path, transaction.parent_directory
    is_scratch_shared = transaction.distributes_files and bool(config.scheduler)
    with (
        translate_os_errors(f"cannot write {path}"),
        TaskContext(run, config.temp_dir or directory, is_scratch_shared) as context,
    ):
        transaction.validate_destination()
        with translate_os_errors(spec.source.label), context.suspend_progress():
            content = spec.load_content(context)
        transaction.validate_content(content)
        # Building every layout finds what the format cannot store before any work is done.
        first_layout = build_layout(content.files[0].dataset, config, context.add_note)
        sizes = [first_layout.size, *(build_layout(file.dataset, config).size for file in content.files[1:])]
        arrays = [array for file in content.files for array in file.dataset.arrays.values()]
        if directory:
            required_bytes = sum(sizes) // (_MAX_COMPRESSION_RATIO if config.compress else 1)
            for staged_arrays in (
                () if config.temp_dir else plan_staging(arrays, are_read_separately=config.compress)
            ):
                required_bytes += sum(array.nbytes for array in staged_arrays)
            if required_bytes > LIMITS.small_task_bytes:
                validate_free_space(directory, required_bytes, path)
        pending = PendingOutput(sizes)
        if not config.dry_run:
            context.progress.total_bytes += sum(array.nbytes for array in arrays)
            context.stage_arrays(arrays, are_read_separately=config.compress)
            pending = transaction.write(content, first_layout, context)
    reports: list[OutputReport] = [
        {
            "path": os.path.join(path, file.name) if file.name else path,
            "input": file.dataset.label,
            "format": config.format,
            "bytes": size,
            "arrays": arrays,
        }
        for file, size, arrays in zip(content.files, pending.sizes, _describe_files(content), strict=True)
    ]
    return _Result(pending, reports, context.notes)


def _describe_files(content: OutputContent) -> Iterator[list[ArrayReport]]:
    """Equal shards share their descriptions, which would otherwise grow with shards times keys."""
    previous: list[ArrayReport] = []
    for file in content.files:
        arrays = describe_arrays(file.dataset)
        previous = previous if arrays == previous else arrays
        yield previous.copy()


def _commit_output(transaction: Transaction, result: _Result | ArrayctlError) -> _Result | ArrayctlError:
    try:
        if isinstance(result, _Result) and result.pending.temporary_path:
            with translate_os_errors(f"cannot write {transaction.destination.path}"):
                transaction.commit(result.pending.temporary_path)
    except ArrayctlError as error:
        return error
    return result


def _create_report(plan: OutputPlan, results: list[_Result | ArrayctlError], notes: list[str]) -> Report:
    report: Report = {
        "outputs": [],
        "skipped": plan.skipped_paths,
        "failed": [],
        "notes": notes,
        "dry_run": plan.config.dry_run,
    }
    input_count, errors = len(plan.outputs) + len(plan.skipped_paths), []
    for spec, result in zip(plan.outputs, results, strict=True):
        if isinstance(result, _Result):
            report["outputs"] += result.reports
            report["notes"] += result.notes
        elif input_count == 1 or spec.source.file_label in str(result):
            errors.append((spec.source.label, result))
        else:
            errors.append((spec.source.label, ArrayctlError(f"{spec.source.label}: {result}")))
    report["notes"] = merge_notes(report["notes"])
    raise_failures(report, errors, input_count)
    return report

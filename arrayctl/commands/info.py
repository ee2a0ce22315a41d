"""`info`: list the contents of files."""

import reprlib
from typing import Any, Unpack

from arrayctl.commands.config import (
    Paths,
    ReadOptions,
    create_run_context,
    parse_read_config,
    parse_temp_dir,
    validate_options,
)
from arrayctl.commands.input_reader import InputReader
from arrayctl.commands.inputs import expand_inputs, parse_inputs
from arrayctl.engine.context import TaskContext
from arrayctl.engine.reports import InfoReport, raise_failures
from arrayctl.errors import ArrayctlError, discard_traceback, translate_os_errors
from arrayctl.messages import merge_notes
from arrayctl.model.arrays import Array
from arrayctl.model.dataset import DeferredItem, SkippedItem, Text, UnreadableItem, Value, join_keys


def info(inputs: Paths, *, stats: bool = False, **options: Unpack[ReadOptions]) -> InfoReport:
    """List the arrays of `inputs` from their headers. With `stats`, also read and summarize their values."""
    validate_options(options, ReadOptions)
    config, run = parse_read_config(options), create_run_context(options)
    specs = expand_inputs(parse_inputs(inputs), run.add_note, binary=config.binary)
    report: InfoReport = {"files": [], "arrays": [], "others": [], "failed": [], "notes": run.notes}
    errors = []
    run.progress.total_files += len(specs)
    for spec in specs:
        try:
            with TaskContext(run, parse_temp_dir(options)) as context, translate_os_errors(spec.label):
                _inspect_input(InputReader(spec, config, context), stats, context, report)
            report["notes"] += context.notes
        except ArrayctlError as error:
            errors.append((spec.label, discard_traceback(error) if len(specs) > 1 else error))
        run.progress.done_files += 1
    report["notes"] = merge_notes(report["notes"])
    raise_failures(report, errors, len(specs))
    return report


def _inspect_input(reader: InputReader, stats: bool, context: TaskContext, report: InfoReport) -> None:
    if stats:
        contents = (entry.content for entry in reader.entries.values())
        context.stage_arrays(
            [array for array in contents if isinstance(array, Array)], are_read_separately=True
        )
    rows = [_describe_entry(reader, key, stats, context) for key in reader.entries]
    # Only the end of a pipe shows whether its size is the one that its header declares.
    if stats or (reader.is_pipe and reader.format.is_streamable):
        reader.verify()
    size = reader.source.size if reader.source and not reader.is_pipe else None
    report["files"].append({"file": reader.spec.file_label, "format": reader.format.name, "bytes": size})
    report["arrays"] += [row for row in rows if "dtype" in row]
    report["others"] += [row for row in rows if "dtype" not in row]


def _describe_entry(reader: InputReader, key: str, stats: bool, context: TaskContext) -> dict[str, Any]:
    entry = reader.entries[key]
    content = entry.content
    if stats and isinstance(content, DeferredItem) and content.dtype != "str":
        content = reader.load_item(key)
    row: dict[str, Any] = {"file": reader.spec.file_label, "key": join_keys(reader.spec.key, key)}
    if isinstance(content, Value):
        return row | {"kind": "value", "text": reprlib.repr(content.value)}
    if isinstance(content, SkippedItem | UnreadableItem):
        return row | {
            "kind": "left out" if isinstance(content, SkippedItem) else "unreadable",
            "text": content.reason,
        }
    row["dtype"] = "str" if isinstance(content, Text) else str(content.dtype)
    row["shape"] = None if content.shape is None else list(content.shape)
    row["bytes"] = content.nbytes if isinstance(content, Array) else None
    row |= {
        name: list(value) if isinstance(value, tuple) else value
        for name, value in (entry.storage or {}).items()
    }
    if entry.note:
        row["note"] = entry.note
    if stats and isinstance(content, Array) and content.dtype.kind != "raw":
        from arrayctl.ops.stats import compute_statistics

        row["stats"] = compute_statistics(content, context)
    return row

"""Builds the output plan of a command: one file for each input, or one directory."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from arrayctl.commands.config import JobConfig, WriteOptions
from arrayctl.commands.destinations import (
    parse_output_config,
    resolve_directory_destination,
    resolve_file_destinations,
)
from arrayctl.commands.input_groups import InputGroup
from arrayctl.commands.table_loader import TableLoader
from arrayctl.engine.context import TaskContext
from arrayctl.engine.destination import (
    Destination,
    FileIdentity,
    get_file_identity,
    validate_output_is_not_input,
)
from arrayctl.engine.directory_index import read_index
from arrayctl.engine.output_content import OutputConfig, OutputContent, OutputFile
from arrayctl.engine.output_plan import OutputPlan, OutputSpec
from arrayctl.engine.transactions.file import FileTransaction
from arrayctl.engine.transactions.stream import StreamTransaction
from arrayctl.errors import ArrayctlError, UsageError
from arrayctl.messages import format_names
from arrayctl.model.dataset import Dataset, Value
from arrayctl.model.table import Table
from arrayctl.storage.input_spec import InputSpec

# A picklable function that returns the table to write for a group.
type LoadTable = Callable[[TableLoader, InputGroup], Table]
type LoadDirectory = Callable[[TableLoader, OutputConfig], OutputContent]


def plan_files(
    groups: list[InputGroup], tag: str, load: LoadTable, job: JobConfig, options: WriteOptions, is_batch: bool
) -> OutputPlan:
    """Plan one file for each of `groups`. Default names contain `tag`."""
    groups_by_source = {group.primary: group for group in groups}
    sources = [group.primary for group in groups]
    destinations, config = resolve_file_destinations(sources, tag, options, is_batch)
    pairs, skipped_paths = _filter_pairs(list(zip(sources, destinations, strict=True)), config.skip_existing)
    if config.scheduler and (
        any(groups_by_source[source].has_stream or not target.real_path for source, target in pairs)
        or any(spec.is_stream for spec in job.extra_inputs)
    ):
        raise UsageError("a cluster cannot read or write a pipe; name files")
    outputs = [
        OutputSpec(
            source,
            destination,
            FileTransaction if destination.real_path else StreamTransaction,
            partial(_load_file_content, load, groups_by_source[source], job, config),
        )
        for source, destination in pairs
    ]
    # Each process would have to initialize CUDA.
    return OutputPlan(
        outputs, config, skipped_paths, allows_processes=str(options.get("device", "cpu")) == "cpu"
    )


def plan_directory(
    group: InputGroup,
    tag: str,
    load: LoadDirectory,
    job: JobConfig,
    options: WriteOptions,
    arguments: Mapping[str, Any],
) -> OutputPlan:
    """Plan one directory, whose default name is that of `group` with the suffix `tag`.

    `arguments` are the command's own, which the index records together with `options`.
    """
    from arrayctl.commands.recorded_options import record_options, validate_same_options
    from arrayctl.engine.transactions.directory import DirectoryTransaction

    source = group.primary
    destination, config = resolve_directory_destination(source, tag, options), parse_output_config(options)
    recorded_options = record_options({**options, **arguments, "format": config.format})
    if config.skip_existing and (index := read_index(destination.real_path)):
        validate_same_options(index, recorded_options, destination.path)
        return OutputPlan([], config, [destination.path])

    def load_content(context: TaskContext) -> OutputContent:
        content = load(TableLoader(job, context, config.keeps_attributes), config)
        _validate_npy_item_count(content.files[0].dataset, config)
        return content._replace(
            index_metadata={**(content.index_metadata or {}), "options": recorded_options}
        )

    return OutputPlan([OutputSpec(source, destination, DirectoryTransaction, load_content)], config, [])


def _load_file_content(
    load: LoadTable, group: InputGroup, job: JobConfig, config: OutputConfig, context: TaskContext
) -> OutputContent:
    loader = TableLoader(job, context, config.keeps_attributes)
    dataset = load(loader, group).flatten()
    if config.format == "npy" and not (
        group.is_one_file and dataset.items.keys() <= loader.readers[0].entries.keys()
    ):
        _validate_npy_item_count(dataset, config)
    return loader.create_content([OutputFile(dataset)])


def _validate_npy_item_count(dataset: Dataset, config: OutputConfig) -> None:
    """The writer's own error suggests FILE:KEY, which cannot select a key that the pipeline creates."""
    keys = [key for key, item in dataset.items.items() if not isinstance(item, Value)]
    if config.format == "npy" and len(keys) > 1:
        raise ArrayctlError(
            f"{dataset.label}: a .npy file stores one array, but the result has {len(keys):,} "
            f"({format_names(keys)}); write .npz or .pt"
        )


def _filter_pairs(
    pairs: list[tuple[InputSpec, Destination]], skip_existing: bool
) -> tuple[list[tuple[InputSpec, Destination]], list[str]]:
    """Raise on conflicting paths before any work. Return the pairs to write, and the skipped output paths."""
    existing = {target: identity for _, target in pairs if (identity := target.get_identity())}
    identities: dict[InputSpec, FileIdentity | None] = {}
    if existing:
        identities = {spec: get_file_identity(spec.absolute_path) for spec, _ in pairs if not spec.is_stream}
    if skip_existing and existing:
        # A directory of inputs may also contain the outputs of a previous run.
        previous_outputs = {
            existing[target]
            for spec, target in pairs
            if existing.get(target) not in (None, identities.get(spec))
        }
        pairs = [
            (s, target)
            for s, target in pairs
            if s.subdirectory is None or identities[s] not in previous_outputs
        ]
    input_identities = {identities.get(spec) for spec, _ in pairs}
    sources_by_path: dict[str, InputSpec] = {}
    for spec, target in pairs:
        validate_output_is_not_input(target.label, existing.get(target), input_identities)
        if target.real_path in sources_by_path:
            raise UsageError(
                f"{sources_by_path[target.real_path].label} and {spec.label} would both be written to "
                f"{target.path}; convert them in separate calls"
            )
        sources_by_path[target.real_path or target.path] = spec
    skipped = dict.fromkeys(t for _, t in pairs if skip_existing and t.real_path and t in existing)
    return [(spec, target) for spec, target in pairs if target not in skipped], [t.path for t in skipped]

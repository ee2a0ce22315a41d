"""Opens the inputs of one output, and runs the pipeline on them."""

import os
from collections.abc import Callable, Mapping
from typing import Any

from arrayctl.commands.config import Inputs, JobConfig, ReadConfig
from arrayctl.commands.input_groups import InputGroup, find_input_group
from arrayctl.commands.input_reader import InputReader
from arrayctl.engine.context import TaskContext
from arrayctl.engine.output_content import OutputContent, OutputFile
from arrayctl.errors import UsageError
from arrayctl.model.dataset import Dataset
from arrayctl.model.table import Table, create_plain_table
from arrayctl.ops.pipeline import apply_transforms
from arrayctl.ops.transform import Transform, TransformContext
from arrayctl.storage.input_spec import InputSpec


class TableLoader:
    """It tracks every input that it opens, so that all are verified and protected from being overwritten."""

    def __init__(self, config: JobConfig, context: TaskContext, keeps_attributes: bool | None = None) -> None:
        self.config = config
        self.context = context
        self.keeps_attributes = keeps_attributes
        self.readers: list[InputReader] = []
        self._checks: list[Callable[[], None]] = []
        self._counters: list[list[int]] = []
        self._hidden_keys: frozenset[str] = frozenset()
        steps = config.transforms
        selection_count = max(
            (
                i + 1
                for i, step in enumerate(steps)
                if step.sees_hidden_columns or step.creates_ragged_columns
            ),
            default=0,
        )
        self._selection_steps = steps[:selection_count]
        self.output_steps = steps[selection_count:]

    @property
    def transform_context(self) -> TransformContext:
        return TransformContext(
            scanner=self.context,
            add_note=self.context.add_note,
            load_input=self.load_extra_input,
            add_check=self._checks.append,
            add_counters=self._counters.append,
            hidden_keys=self._hidden_keys,
            transforms=self.config.transforms,
        )

    @property
    def creates_ragged_columns(self) -> bool:
        return any(step.creates_ragged_columns for step in self.config.transforms)

    def open_input(self, spec: InputSpec, config: ReadConfig | None = None) -> InputReader:
        self.readers.append(InputReader(spec, config or self.config.read, self.context))
        return self.readers[-1]

    def _open_all_keys(self, spec: InputSpec) -> InputReader:
        return self.open_input(spec, self.config.read.select_all_keys())

    def load_extra_input(self, spec: InputSpec) -> Dataset:
        """Load an input that an option names, to which --key and --exclude do not apply."""
        return self._open_all_keys(spec).load_dataset()

    def load_inputs(self, inputs: Inputs) -> Table:
        """Return `inputs` as one table, after all transforms."""
        group = find_input_group(inputs, self.config, None, self.context.add_note)
        if not (self.config.combine.mode or group.is_one_dataset):
            reason = f"{group.label} is a directory" if os.path.isdir(group.primary.path) else "found several"
            raise UsageError(
                f"expected one file or a directory of shards, but {reason}; "
                "to combine inputs, pass concat=True, stack=True or merge=True"
            )
        return self.load_group(group)

    def load_group(self, group: InputGroup) -> Table:
        """Return the inputs of `group` as one table, after all transforms."""
        config = self.config
        needs_rows = any(transform.needs_rows for transform in config.transforms)
        if needs_rows or config.combine.mode or config.renamer.prefixes or not group.is_one_file:
            table = self.combine_inputs(group, needs_rows=needs_rows)
        else:
            table = create_plain_table(self.open_input(group.primary).load_dataset(self.keeps_attributes))
        return self.apply_transforms(table)

    def combine_inputs(
        self,
        group: InputGroup,
        config: JobConfig | None = None,
        needs_rows: bool = True,
        guards_samples: bool = False,
    ) -> Table:
        """Select keys, combine and rename. The result includes the hidden columns."""
        from arrayctl.commands.combiner import Combiner

        combiner = Combiner(group, config or self.config, self.transform_context, needs_rows, guards_samples)
        table, self._hidden_keys = combiner.load_table(self._open_all_keys, self.keeps_attributes)
        return table

    def apply_transforms(self, table: Table) -> Table:
        return self.apply_steps(self.remove_hidden_columns(self.select_rows(table)), self.output_steps)

    def select_rows(self, table: Table) -> Table:
        """Apply the transforms that precede `output_steps`."""
        return self.apply_steps(table, self._selection_steps)

    def remove_hidden_columns(self, table: Table) -> Table:
        if not self._hidden_keys:
            return table
        return table.with_columns({k: c for k, c in table.columns.items() if k not in self._hidden_keys})

    def apply_steps(self, table: Table, steps: tuple[Transform, ...]) -> Table:
        return apply_transforms(table, steps, self.transform_context)

    def verify_inputs(self) -> None:
        for reader in self.readers:
            reader.verify()
        for check in self._checks:
            check()

    def create_content(
        self,
        files: list[OutputFile],
        index_metadata: dict[str, Any] | None = None,
        subdirectory_metadata: Mapping[str, dict[str, Any]] | None = None,
    ) -> OutputContent:
        identities = {identity for reader in self.readers for identity in reader.get_identities()}
        return OutputContent(
            files, self.verify_inputs, identities, index_metadata, subdirectory_metadata or {}, self._counters
        )

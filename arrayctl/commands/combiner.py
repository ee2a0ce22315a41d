"""The first steps of the pipeline: select keys, combine and rename."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from arrayctl.commands.config import JobConfig
from arrayctl.commands.input_groups import InputGroup
from arrayctl.commands.input_reader import InputReader
from arrayctl.commands.member_reader import MemberReader
from arrayctl.errors import ArrayctlError
from arrayctl.formats.flat import convert_value_to_array
from arrayctl.model.columns import TextColumn
from arrayctl.model.dataset import Dataset, Value, join_keys
from arrayctl.model.item_names import INDEX_NAMES, LENGTHS, VALUES
from arrayctl.model.ragged import RaggedColumn
from arrayctl.model.table import Table, create_plain_table
from arrayctl.ops.column_detection import detect_columns, flatten_with_hints, mark_replicated
from arrayctl.ops.column_names import find_sparse_index_keys
from arrayctl.ops.combine.concat import concatenate_members
from arrayctl.ops.combine.dtypes import unify_dtypes
from arrayctl.ops.combine.members import NAMES_KEY, CombineContext, Member, split_children
from arrayctl.ops.combine.merge import merge_members, validate_same_names
from arrayctl.ops.combine.sample_guard import validate_no_samples
from arrayctl.ops.combine.stack import split_into_arrays, stack_members, stack_ragged_rows, stack_values
from arrayctl.ops.patterns import match_keys, match_required_keys
from arrayctl.ops.rename import KeyRenamer
from arrayctl.ops.transform import TransformContext
from arrayctl.storage.input_spec import InputSpec

# The names of the members, if they have a key `names` themselves.
_MEMBER_NAMES_KEY = "member_names"


def _get_output_key(renamer: KeyRenamer, bare_key: str, key: str) -> str:
    return renamer.rename_key(key or bare_key)


class Combiner:
    """If `needs_rows` is false, merged inputs are not searched for ragged columns.

    If `guards_samples` is true, inputs that look like samples are not merged without --merge.
    """

    def __init__(
        self,
        group: InputGroup,
        config: JobConfig,
        context: TransformContext,
        needs_rows: bool,
        guards_samples: bool,
    ) -> None:
        self._group, self._config, self._transform_context = group, config, context
        self._mode, self._needs_rows = config.combine.mode, needs_rows
        self._guards_samples = guards_samples and not self._mode and not group.is_parts
        self._bare_key = "data" if self._mode == "stack" else ""
        # Not a bound method, whose cycle with `_context` would keep the inputs in memory.
        self._get_output_key = partial(_get_output_key, config.renamer, self._bare_key)
        self._context = CombineContext(
            context.scanner,
            context.add_note,
            partial(unify_dtypes, self._get_output_key, context),
            convert_value_to_array,
        )

    def load_table(
        self, open_input: Callable[[InputSpec], InputReader], keeps_attributes: bool | None
    ) -> tuple[Table, frozenset[str]]:
        """Return the table, and the keys of its columns that are loaded only because they are referenced."""
        reader = MemberReader(self._group, self._config, open_input, self._context)
        hidden_keys = (
            reader.find_unselected_keys(self._is_referenced) if self._config.referenced_keys else set()
        )
        members = reader.load_members(reader.selected_keys, keeps_attributes)
        tables = [self._combine(members, False)]
        if hidden_keys:
            tables.append(self._combine(reader.load_members(hidden_keys, None), True))
        reader.restrict_entries(reader.selected_keys | hidden_keys)
        table, *others = self._rename(tables)
        columns, renamer = dict(table.columns), self._config.renamer
        referenced = set(self._config.referenced_keys)
        hidden = {
            key: column for other in others for key, column in other.columns.items() if key not in columns
        }
        for key in (NAMES_KEY, _MEMBER_NAMES_KEY) if self._mode in ("stack", "pack") else ():
            if key in self._config.read.exclude_globs and renamer.rename_key(key) in columns:
                hidden[renamer.rename_key(key)] = columns.pop(renamer.rename_key(key))
        hidden = {
            key: column for key, column in hidden.items() if {key, join_keys(key, LENGTHS)} & referenced
        }
        return table.with_columns(columns | hidden), frozenset(hidden)

    def _is_referenced(self, key: str) -> bool:
        key = self._get_output_key(key)
        group, _, name = key.rpartition("/")
        # The lengths of a ragged column may be stored as offsets, or result from the stack.
        groups = [key, group] if name in (VALUES, *INDEX_NAMES) else [key]
        return any(
            name in self._config.referenced_keys for name in (key, *(join_keys(g, LENGTHS) for g in groups))
        )

    def _find_replicated_keys(self, dataset: Dataset, is_hidden: bool) -> set[str]:
        """Return the matches of --whole, which may name a key as it is before or after --rename."""
        keys: set[str] = set()
        for glob in self._config.replicated_globs:
            old_keys = {self._get_output_key(key): key for key in dataset.items}
            matches = [old_keys[key] for key in match_keys(glob, old_keys)] or match_keys(glob, dataset.items)
            if not matches and not is_hidden:
                match_required_keys("--whole", glob, dataset.items, dataset.label)
            keys.update(matches)
        return keys

    def _detect_columns(self, dataset: Dataset) -> Table:
        return (
            detect_columns(dataset, self._context.scanner)
            if self._needs_rows
            else create_plain_table(dataset)
        )

    def _combine(self, members: list[Member], is_hidden: bool) -> Table:
        for step in () if is_hidden else self._config.combine.member_steps:
            tables = (detect_columns(dataset, self._context.scanner) for _, dataset in members)
            datasets = [flatten_with_hints(step.apply(table, self._transform_context)) for table in tables]
            members = [Member(name, dataset) for (name, _), dataset in zip(members, datasets, strict=True)]
        if self._mode in (None, "merge") or (self._group.members[0].shards and self._group.is_single_input):
            return self._merge(members, is_hidden)
        if self._group.is_single_input:
            if table := self._combine_ragged_rows(members[0].dataset, is_hidden):
                return table
            members = split_children(members[0].dataset)
        if not members:
            raise ArrayctlError(f"{self._group.label}: there is no array to {self._mode}")
        return (
            self._concatenate(members, is_hidden)
            if self._mode == "concat"
            else self._stack(members, is_hidden)
        )

    def _merge(self, members: list[Member], is_hidden: bool) -> Table:
        dataset = merge_members(members, self._group.label)
        dataset = mark_replicated(dataset, self._find_replicated_keys(dataset, is_hidden))
        table = self._detect_columns(dataset)
        if len(members) > 1:
            validate_same_names(members, table)
        if self._guards_samples and not is_hidden:
            self._validate_same_shuffle()
            validate_no_samples(table, members, {spec.name for spec in self._group.members if spec.shards})
        return table

    def _validate_same_shuffle(self) -> None:
        """Raise if a directory of shuffled shards would be merged with rows in another order."""
        labels_by_seed = {m.shards.seed if m.shards else None: m.spec.label for m in self._group.members}
        if len(labels_by_seed) > 1:
            actual = " and ".join(
                f"{label} with {'no --shuffle' if seed is None else f'--shuffle {seed}'}"
                for seed, label in list(labels_by_seed.items())[:2]
            )
            raise ArrayctlError(
                f"expected inputs whose rows are in the same order, found {actual}; "
                "shard the sources together, or pass --merge if the rows do correspond"
            )

    def _concatenate(self, members: list[Member], is_hidden: bool) -> Table:
        first = members[0].dataset
        first = mark_replicated(first, self._find_replicated_keys(first, is_hidden))
        if first.tree_spec and not isinstance(first.to_python(lambda item: None), dict):
            first = replace(first, tree_spec=None)
        # Before --lengths, the first axis of an array may be values and not rows.
        has_values = any(step.creates_ragged_columns for step in self._config.transforms)
        members = [Member("", first), *members[1:]]
        return concatenate_members(members, self._group.label, self._context, not has_values)

    def _stack(self, members: list[Member], is_hidden: bool) -> Table:
        if any(member.dataset.drop_storage_attributes().attributes for member in members):
            self._context.add_note(f"{self._group.label}: the attributes of the members are dropped")
        if sparse_keys := find_sparse_index_keys(members[0].dataset.items):
            raise ArrayctlError(
                f"{members[0].dataset.label} contains a sparse matrix ({min(sparse_keys)}), which cannot be "
                "one row; append the matrices with --concat instead, or expand them with --dense"
            )
        if not members[0].name:
            members = [Member(self._group.primary.stem, members[0].dataset), *members[1:]]
        if self._mode == "pack":
            members = split_into_arrays(members)
        replicated_keys = self._find_replicated_keys(members[0].dataset, is_hidden)
        is_ragged = self._config.combine.is_ragged
        table = stack_members(
            members, self._group.label, self._context, is_ragged, self._bare_key, replicated_keys
        )
        return table if is_hidden else self._add_names(table, [member.name for member in members])

    def _combine_ragged_rows(self, dataset: Dataset, is_hidden: bool) -> Table | None:
        """If `dataset` is only ragged rows, as an object array or a list of lists is, combine those."""
        item, column = dataset.items.get(""), None
        if isinstance(item, Value) and isinstance(item.value, list) and item.value:
            column = stack_values(item.value, [dataset.label], True, self._context)
        elif not is_hidden and dataset.items.keys() <= {VALUES, *INDEX_NAMES}:
            column = detect_columns(dataset, self._context.scanner).columns.get("")
        if not isinstance(column, RaggedColumn):
            return None
        source = Dataset(dataset.label, {})
        if self._mode == "concat":
            return Table(dict(column.values), source)
        stacked = stack_ragged_rows(column, self._config.combine.is_ragged, self._context.scanner)
        return self._add_names(
            Table({self._bare_key: stacked}, source), list(map(str, range(column.row_count)))
        )

    def _add_names(self, table: Table, names: list[str]) -> Table:
        key = NAMES_KEY
        if match_keys(NAMES_KEY, table.columns):
            key = _MEMBER_NAMES_KEY
            self._context.add_note(
                f"{table.label}: the members have a key {NAMES_KEY}, so their names are {key}"
            )
        return table.with_columns({**table.columns, key: TextColumn(np.array(names, object))})

    def _rename(self, tables: list[Table]) -> list[Table]:
        if not (renamer := self._config.renamer).prefixes:
            return tables
        datasets = list(map(flatten_with_hints, tables))
        renamer.validate_matches([key for dataset in datasets for key in dataset.items], self._group.label)
        return [self._detect_columns(renamer.rename_dataset(dataset)) for dataset in datasets]

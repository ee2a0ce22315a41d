"""Finds the members of one dataset among the inputs that a user named, and gives each a name."""

import os
from collections import Counter
from collections.abc import Callable, Iterator
from typing import NamedTuple

from arrayctl.commands.config import CombineMode, Inputs, JobConfig
from arrayctl.commands.destinations import is_file_output
from arrayctl.commands.inputs import (
    expand_inputs,
    get_primary_input,
    is_batch,
    parse_named_inputs,
    validate_stdin_count,
)
from arrayctl.commands.shard_directory import ShardList, list_shards
from arrayctl.engine.directory_index import read_index
from arrayctl.errors import UsageError
from arrayctl.model.dataset import join_keys
from arrayctl.model.tree_spec import make_unique_name
from arrayctl.storage.input_spec import InputSpec, Path


class MemberSpec(NamedTuple):
    # Empty only for a single input that the user did not name. Its children may be the members.
    name: str
    spec: InputSpec
    # Set if `spec` is a directory of shards, which is one member.
    shards: ShardList | None = None


class InputGroup(NamedTuple):
    """The inputs of one dataset. It is picklable."""

    # The input after which the output is named.
    primary: InputSpec
    label: str
    members: list[MemberSpec]
    # Whether the members are the files of `split --parts`, which are columns although they are alike.
    is_parts: bool = False

    @classmethod
    def from_spec(cls, spec: InputSpec) -> InputGroup:
        return cls(spec, spec.label, [MemberSpec("", spec)])

    @property
    def is_single_input(self) -> bool:
        return not self.members[0].name

    @property
    def is_one_file(self) -> bool:
        return self.is_single_input and not self.members[0].shards and self.members[0].spec == self.primary

    @property
    def is_one_dataset(self) -> bool:
        """Whether it is one file or one directory of shards, and so needs no flag that combines."""
        return len(self.members) == 1 and self.members[0].spec == self.primary

    @property
    def has_stream(self) -> bool:
        return any(member.spec.is_stream for member in self.members)


def find_file_groups(
    inputs: Inputs,
    job: JobConfig,
    output: Path | None,
    add_note: Callable[[str], None],
    is_one_output: bool = False,
) -> tuple[list[InputGroup], bool]:
    """Return the inputs of each output file, and whether they are a batch.

    A directory of shards is one dataset if the output is one file, and otherwise a batch.
    """
    arguments = parse_named_inputs(inputs)
    (name, first), *others = arguments
    is_one_dataset = not others and (
        name
        or (first.is_batch_directory and (is_one_output or is_file_output(output)) and list_shards(first))
    )
    if job.combine.mode or is_one_dataset:
        return [find_input_group(inputs, job, output, add_note)], False
    if any(name for name, _ in arguments):
        raise UsageError("NAME=INPUT names a member of one dataset; pass --merge, --concat or --stack")
    specs = expand_inputs([spec for _, spec in arguments], add_note, output, job.read.binary)
    if job.extra_inputs:
        validate_stdin_count([*specs, *job.extra_inputs * len(specs)])
    return list(map(InputGroup.from_spec, specs)), is_batch(specs)


def find_input_group(
    inputs: Inputs, job: JobConfig, output: Path | None, add_note: Callable[[str], None]
) -> InputGroup:
    """Return all of `inputs` as one group."""
    arguments, mode = parse_named_inputs(inputs), job.combine.mode
    members: list[MemberSpec] = []
    is_parts = False
    for name, argument in arguments:
        if not argument.is_batch_directory:
            members.append(MemberSpec(name, argument))
        elif mode not in ("stack", "pack") and (shards := list_shards(argument, mode == "concat")):
            members.append(MemberSpec(name, get_primary_input([argument]), shards))
        else:
            # Raises for the sets of --ratio.
            list_shards(argument)
            specs = expand_inputs([argument], add_note, output, job.read.binary)
            members += [MemberSpec(name and join_keys(name, spec.relative_stem), spec) for spec in specs]
            is_parts = (
                len(arguments) == 1 and (read_index(argument.absolute_path) or {}).get("kind") == "parts"
            )
    validate_stdin_count([*(member.spec for member in members), *job.extra_inputs])
    # A directory with one file is one row of a stack, but merging it adds no key prefix.
    is_directory_member = mode not in (None, "merge") and members[0].spec.subdirectory is not None
    if len(members) > 1 or is_directory_member:
        members = list(_assign_names(members, mode))
    primary = get_primary_input([arguments[0][1]])
    label = primary.label if len(arguments) == 1 else " + ".join(spec.label for _, spec in arguments[:3])
    return InputGroup(primary, label, members, is_parts)


def _assign_names(members: list[MemberSpec], mode: CombineMode | None) -> Iterator[MemberSpec]:
    labels_by_name: dict[str, str] = {}
    is_merge = mode in (None, "merge")
    for member, default_name in zip(members, _find_row_names(members), strict=True):
        spec = member.spec
        if is_merge:
            default_name = spec.key if spec.key and spec.subdirectory is None else spec.relative_stem
        name = member.name or default_name
        if name in labels_by_name and (is_merge or member.name):
            raise UsageError(
                f"{labels_by_name[name]} and {spec.label} would both be named {name!r}; "
                f"pass them as NAME=INPUT with different names, such as {name}_2={spec.label}"
            )
        name = make_unique_name(name, labels_by_name)
        labels_by_name[name] = spec.label
        yield member._replace(name=name)


def _find_row_names(members: list[MemberSpec]) -> list[str]:
    """Return each input's stem, with as much of its path as tells it from the others."""
    names = [member.spec.relative_stem for member in members]
    counts = Counter(name for name, member in zip(names, members, strict=True) if not member.name)
    indexes_by_name: dict[str, list[int]] = {}
    for index, name in enumerate(names):
        if counts[name] > 1 and not members[index].name:
            indexes_by_name.setdefault(name, []).append(index)
    for indexes in indexes_by_name.values():
        specs = [members[index].spec for index in indexes]
        directories = [os.path.dirname(spec.absolute_path).split(os.sep) for spec in specs]
        distinct_count = len(set(map(tuple, directories)))
        depth = 0
        while len({tuple(parts[::-1][:depth]) for parts in directories}) < distinct_count:
            depth += 1
        for index, spec, parts in zip(indexes, specs, directories, strict=True):
            parents = parts[::-1][: max(depth, spec.relative_stem.count("/"))][::-1]
            suffix = os.path.splitext(spec.path)[1] if distinct_count < len(specs) else ""
            names[index] = join_keys(*parents, spec.stem + suffix)
    return names

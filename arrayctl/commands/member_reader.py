"""Opens the inputs of a group, selects their keys, and loads them as members."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from arrayctl.commands.config import JobConfig
from arrayctl.commands.input_groups import InputGroup, MemberSpec
from arrayctl.commands.input_reader import InputReader
from arrayctl.commands.key_selection import match_member_keys, select_keys
from arrayctl.commands.shard_directory import ShardList
from arrayctl.errors import ArrayctlError
from arrayctl.formats.cf import get_text
from arrayctl.model.dataset import Attributes, Dataset, join_keys
from arrayctl.ops.column_detection import flatten_with_hints, mark_replicated
from arrayctl.ops.combine.concat import concatenate_members
from arrayctl.ops.combine.members import NAMES_KEY, CombineContext, Member
from arrayctl.ops.patterns import match_keys
from arrayctl.storage.input_spec import InputSpec

_CALENDAR_SYNONYMS = {"gregorian": "standard", "365_day": "noleap", "366_day": "all_leap"}


class MemberReader:
    """Construction reads only headers. `open_input` must select all keys."""

    def __init__(
        self,
        group: InputGroup,
        config: JobConfig,
        open_input: Callable[[InputSpec], InputReader],
        context: CombineContext,
    ) -> None:
        self._context = context
        mode = config.combine.mode
        # Whether all members have the same keys, so that a key's member is no part of its name.
        self._joins_keys = mode not in (None, "merge")
        self._splits_children = self._joins_keys and group.is_single_input and not group.members[0].shards
        self._inputs = [(member, _open_member(member, open_input)) for member in group.members]
        # From MEMBER/KEY to KEY.
        self._local_keys = {
            join_keys(member.name, key): key.partition("/")[2] if self._splits_children else key
            for member, readers in self._inputs
            for key in readers[0].entries
        }
        read = config.read
        if mode in ("stack", "pack") and not (
            NAMES_KEY in self._local_keys or NAMES_KEY in self._local_keys.values()
        ):
            # That column exists only in the output.
            read = read._replace(
                key_globs=tuple(glob for glob in read.key_globs if glob != NAMES_KEY),
                exclude_globs=tuple(glob for glob in read.exclude_globs if glob != NAMES_KEY),
            )
        match_glob = partial(
            match_member_keys, local_keys=self._local_keys, prefers_local=not self._splits_children
        )
        self.selected_keys = select_keys(self._local_keys, read, group.label, context.add_note, match_glob)
        self._selected_members = set(map(self._get_member_name, self.selected_keys))
        if self._joins_keys and mode != "pack":
            self._validate_no_member_is_lost(read.key_globs, read.exclude_globs, group.label)
        if self._joins_keys and not read.raw:
            self._validate_same_units()

    def _validate_same_units(self) -> None:
        """Raise if the values of a selected key have different meanings in two members."""
        expected: dict[tuple[str, str], tuple[str, str]] = {}
        for member, readers in self._inputs:
            entries = readers[0].entries.items()
            encodings = [(key, "encoding", e.hints.encoding) for key, e in entries if e.hints.encoding]
            for key, name, text in (*encodings, *_iter_units(readers[0].load_variable_attributes())):
                if (member_key := join_keys(member.name, key)) not in self.selected_keys:
                    continue
                local_key, label = self._local_keys[member_key], readers[0].format_label(key)
                expected_label, expected_text = expected.setdefault((local_key, name), (label, text))
                if text != expected_text:
                    remedy = f"skip it with --exclude {local_key!r}, or " if local_key else ""
                    raise ArrayctlError(
                        f"{label} has the {name} {text!r}, but {expected_label} has {expected_text!r}; "
                        f"{remedy}pass --raw to join the stored numbers of every key as they are"
                    )

    def _get_member_name(self, key: str) -> str:
        return key.removesuffix(self._local_keys[key]).removesuffix("/")

    def _validate_no_member_is_lost(
        self, key_globs: tuple[str, ...], exclude_globs: tuple[str, ...], label: str
    ) -> None:
        """A --key that names a column must not drop the rows of a member that lacks that column."""
        distinct_keys = set(self._local_keys.values()) - {""}
        for glob in (glob for glob in key_globs if match_keys(glob, distinct_keys)):
            for name in dict.fromkeys(map(self._get_member_name, self._local_keys)):
                is_excluded = any(match_keys(exclude_glob, [name]) for exclude_glob in exclude_globs)
                if name not in self._selected_members and not is_excluded:
                    raise ArrayctlError(
                        f"{label}: --key {glob!r} matches nothing in {name}; "
                        f"to continue without that member, pass --exclude {name!r}"
                    )

    def find_unselected_keys(self, is_needed: Callable[[str], bool]) -> set[str]:
        """Return the unselected keys for whose name in the combined dataset `is_needed` is true."""
        return {
            key
            for key, local_key in self._local_keys.items()
            if key not in self.selected_keys
            and is_needed(local_key if self._joins_keys else key)
            and (not self._joins_keys or self._get_member_name(key) in self._selected_members)
        }

    def restrict_entries(self, keys: set[str]) -> None:
        """Drop all entries but `keys`, so that no other is verified."""
        for member, readers in self._inputs:
            for reader in readers:
                reader.discard_entries([k for k in reader.entries if join_keys(member.name, k) not in keys])

    def load_members(self, keys: set[str], keeps_attributes: bool | None) -> list[Member]:
        """Return each input that has any of `keys`, or has no keys at all, with those items."""
        members = []
        for member, readers in self._inputs:
            local_keys = {key for key in readers[0].entries if join_keys(member.name, key) in keys}
            if not local_keys and (readers[0].entries or keys is not self.selected_keys):
                continue
            if member.shards:
                dataset = self._load_shards(member, member.shards, readers, local_keys, keeps_attributes)
            else:
                dataset = readers[0].load_dataset(keeps_attributes, local_keys)
            members.append(Member(member.name, dataset))
            if keeps_attributes is False and readers[0].has_attributes:
                # One note that attributes are dropped is enough.
                keeps_attributes = None
        return members

    def _load_shards(
        self,
        member: MemberSpec,
        shards: ShardList,
        readers: list[InputReader],
        keys: set[str],
        keeps_attributes: bool | None,
    ) -> Dataset:
        first = readers[0].load_dataset(keeps_attributes, keys)
        replicated = {key: first.items[key] for key in shards.replicated_keys if key in first.items}
        members = [Member("", mark_replicated(first, replicated))]
        for reader in readers[1:]:
            dataset = reader.load_dataset(None, keys)
            dataset = replace(dataset, items=dataset.items | replicated, attributes=first.attributes)
            members.append(Member("", dataset))
        return flatten_with_hints(concatenate_members(members, member.spec.label, self._context))


def _iter_units(attributes: Attributes) -> Iterator[tuple[str, str, str]]:
    """Yield the key, the name and the text of each `units` and `calendar` attribute of the CF conventions."""
    for key, values in attributes.items():
        # A variable of cell bounds has the units of its coordinate.
        bounds_name = get_text(values, "bounds")
        keys = [key, join_keys(key.rpartition("/")[0], bounds_name)] if bounds_name else [key]
        units = " ".join(get_text(values, "units").split())
        calendar = get_text(values, "calendar").lower() or "standard"
        for variable_key in keys if units else ():
            yield variable_key, "units", units
            yield variable_key, "calendar", _CALENDAR_SYNONYMS.get(calendar, calendar)


def _open_member(member: MemberSpec, open_input: Callable[[InputSpec], InputReader]) -> list[InputReader]:
    if not (shards := member.shards):
        return [open_input(member.spec)]
    # In an empty shard, text has lost its shape and a Python list may be missing.
    specs = [spec for spec, row_count in zip(shards.specs, shards.row_counts, strict=True) if row_count]
    readers = [open_input((specs or shards.specs)[0])]
    for spec in specs[1:]:
        readers.append(open_input(spec))
        # One copy is enough, and each copy of replicated text would take memory.
        readers[-1].discard_entries(shards.replicated_keys)
    return readers

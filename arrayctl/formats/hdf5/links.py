"""Traverses a file's groups. Links are resolved here, not by HDF5, so that each target is validated."""

import os
from collections.abc import Iterator
from typing import Any

from h5py import h5d, h5g, h5l, h5o

from arrayctl.errors import ArrayctlError
from arrayctl.formats.hdf5.files import H5File, ObjectLocation, UnreadableDatasetError
from arrayctl.formats.hdf5.resolver import FileResolver
from arrayctl.messages import escape_control_characters
from arrayctl.model.dataset import SkippedItem, UnreadableItem, join_keys
from arrayctl.model.tree_spec import MAX_NESTING_DEPTH, validate_array_count

# HDF5's own default limit.
_MAX_LINK_HOPS = 16

type _NamedObjects = Iterator[tuple[str, ObjectLocation | SkippedItem | UnreadableItem]]


class DanglingLinkError(Exception):
    """The message is the link target that does not exist."""


def decode_name(name: bytes) -> str:
    try:
        return name.decode()
    except UnicodeDecodeError:
        return name.decode("latin-1")


def walk_objects(resolver: FileResolver, label: str, key: str) -> _NamedObjects:
    """Yield each group and dataset once for each link to it; with a `key`, only its ancestors and subtree."""
    link_count = 0

    def visit_group(group: ObjectLocation, prefix: str, ancestor_ids: frozenset[Any]) -> _NamedObjects:
        nonlocal link_count
        if len(ancestor_ids) > MAX_NESTING_DEPTH:
            raise ArrayctlError(f"{label}: its groups are nested more than {MAX_NESTING_DEPTH} deep")
        yield prefix, group
        ancestor_ids |= {group.id}
        links: list[tuple[bytes, int]] = []
        group.id.links.iterate(lambda link, info: links.append((link, info.type)), info=True)
        group.file.get_open_file().resize_metadata_cache(sum(len(link) + 8 for link, _ in links))
        for link, link_type in links:
            name = join_keys(prefix, decode_name(link))
            is_above_key = bool(key) and f"{key}/".startswith(f"{name}/")
            if key and not is_above_key and not name.startswith(f"{key}/"):
                continue
            validate_array_count(link_count := link_count + 1, label)
            try:
                location = LinkFollower(resolver).follow_link(group, link, link_type)
            except DanglingLinkError as error:
                yield name, SkippedItem(f"it is a link to {error}, which does not exist")
            except UnreadableDatasetError as error:
                yield key if is_above_key else name, UnreadableItem(str(error))
            except (OSError, KeyError, RuntimeError) as error:
                yield key if is_above_key else name, UnreadableItem(f"HDF5 cannot open it ({error})")
            else:
                if isinstance(location.id, h5d.DatasetID):
                    yield name, location
                elif isinstance(location.id, h5g.GroupID):
                    if location.id in ancestor_ids:
                        yield name, SkippedItem("it is a link to one of its ancestor groups")
                    else:
                        yield from visit_group(location, name, ancestor_ids)

    return visit_group(resolver.main_file.open_root(), "", frozenset())


class LinkFollower:
    """Resolves one link or path, through at most `_MAX_LINK_HOPS` soft and external links."""

    def __init__(self, resolver: FileResolver) -> None:
        self._resolver = resolver
        self._hop_count = 0
        self._active_links: list[tuple[H5File, bytes]] = []

    def resolve_path(self, start: ObjectLocation, path: bytes) -> ObjectLocation:
        location = start.file.open_root() if path.startswith(b"/") and start.path else start
        for link in path.split(b"/"):
            if link not in (b"", b"."):
                if not isinstance(location.id, h5g.GroupID) or not location.id.links.exists(link):
                    raise DanglingLinkError(escape_control_characters(decode_name(path)))
                location = self.follow_link(location, link, location.id.links.get_info(link).type)
        return location

    def follow_link(self, group: ObjectLocation, link: bytes, link_type: int) -> ObjectLocation:
        link_path = group.path + b"/" + link
        if link_type == h5l.TYPE_HARD:
            return ObjectLocation(group.file, link_path, h5o.open(group.id, link))
        if (group.file, link_path) in self._active_links:
            raise DanglingLinkError("the end of a link cycle")
        self._hop_count += 1
        if self._hop_count > _MAX_LINK_HOPS:
            raise UnreadableDatasetError(f"it is a chain of more than {_MAX_LINK_HOPS} links")
        if link_type == h5l.TYPE_SOFT:
            start, path = group, group.id.links.get_val(link)
        elif link_type == h5l.TYPE_EXTERNAL:
            name, path = group.id.links.get_val(link)
            start = self._resolver.open_linked_file(
                group.file, os.fsdecode(name), "HDF5_EXT_PREFIX"
            ).open_root()
        else:
            raise UnreadableDatasetError("it is a user-defined link, which only its writer can resolve")
        self._active_links.append((group.file, link_path))
        location = self.resolve_path(start, path)
        self._active_links.pop()
        return location

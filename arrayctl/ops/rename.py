"""--rename: replaces key prefixes."""

import copy
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from arrayctl.errors import ArrayctlError, UsageError
from arrayctl.model.dataset import Dataset, join_keys
from arrayctl.model.tree_spec import TreeSpec, flatten_tree
from arrayctl.ops.patterns import format_key_suggestions


class _LeafKey(str):
    """A leaf that `flatten_tree` does not take for a plain string."""


@dataclass(frozen=True)
class KeyRenamer:
    # The old and the new prefixes, longest first. Only the first match applies, so two keys can be swapped.
    prefixes: tuple[tuple[str, str], ...] = ()

    @classmethod
    def parse(cls, rename: str | Sequence[str] | Mapping[str, str] | None) -> KeyRenamer:
        prefixes = dict(rename) if isinstance(rename, Mapping) else {}
        for argument in [rename] if isinstance(rename, str) else () if prefixes else rename or ():
            old, separator, new = argument.partition("=")
            if not separator or prefixes.setdefault(old, new) != new:
                raise UsageError(f"--rename {argument!r}: expected OLD=NEW, with each OLD only once")
        return cls(tuple(sorted(prefixes.items(), key=lambda pair: -len(pair[0]))))

    def rename_key(self, key: str) -> str:
        for old, new in self.prefixes:
            if key.startswith(old):
                return (new + key[len(old) :]).strip("/")
        return key

    def validate_matches(self, keys: Collection[str], label: str) -> None:
        for old, _ in self.prefixes:
            if not any(key.startswith(old) for key in keys):
                raise ArrayctlError(
                    f"{label}: --rename: no key starts with {old!r}; {format_key_suggestions(old, keys)}"
                )

    def rename_dataset(self, dataset: Dataset) -> Dataset:
        """Return `dataset` with the new keys. It keeps its nesting unless items move between containers."""
        old_keys: dict[str, str] = {}
        for key in dataset.items:
            new_key = self.rename_key(key)
            if old_keys.setdefault(new_key, key) != key:
                raise ArrayctlError(
                    f"{dataset.label}: --rename would give both {old_keys[new_key]!r} and {key!r} "
                    f"the key {new_key!r}; pass another --rename for one of them"
                )
            if key and not new_key and len(dataset.items) > 1:
                raise ArrayctlError(f"{dataset.label}: --rename would leave {key!r} without a name")

        def rename_item_or_group(key: str) -> str:
            return self.rename_key(key) if key in dataset.items else key and self._rename_group(key)

        renamed = dataset.rename_keys(rename_item_or_group)
        return replace(renamed, tree_spec=dataset.tree_spec and self._rename_tree(dataset, dataset.tree_spec))

    def _rename_group(self, key: str) -> str:
        return self.rename_key(f"{key}/").rstrip("/")

    def _rename_tree(self, dataset: Dataset, tree_spec: TreeSpec) -> TreeSpec | None:
        def rename_node(node: Any, key: str) -> Any:
            if isinstance(node, list | tuple):
                elements = [rename_node(child, join_keys(key, str(i))) for i, child in enumerate(node)]
                return getattr(node, "_make", type(node))(elements)
            if not isinstance(node, dict):
                return node
            renamed, prefix = copy.copy(node), f"{self._rename_group(key)}/" if key else ""
            renamed.clear()
            for name, child in node.items():
                child_key = join_keys(key, str(name))
                rename = self.rename_key if isinstance(child, str) else self._rename_group
                new_name = rename(child_key).removeprefix(prefix)
                renamed[name if new_name == str(name) else new_name] = rename_node(child, child_key)
            return renamed

        # Each leaf is its new key, which shows whether the renamed tree agrees with the flat keys.
        new_keys = {key: _LeafKey(self.rename_key(key)) for key in dataset.items}
        tree = rename_node(tree_spec.unflatten_leaves(new_keys), "")
        leaves, new_spec = flatten_tree(tree, lambda leaf: isinstance(leaf, str), dataset.label)
        return new_spec if all(leaves.get(key) == key for key in new_keys.values()) else None

"""Chooses the row dimension among the named dimensions of netCDF variables and the like."""

from collections import defaultdict
from collections.abc import Collection

from arrayctl.errors import ArrayctlError
from arrayctl.messages import format_array_label
from arrayctl.model.dataset import Dataset, Hints


def find_keys_without_rows(dataset: Dataset, replicated_keys: Collection[str]) -> set[str]:
    """Return the keys whose first dimension is not a row dimension. `replicated_keys` are not considered.

    Each group has its own row dimension, or several if they rank equally; their sizes must then agree.
    """
    variables = {
        key: hints
        for key, hints in dataset.hints.items()
        if hints.dimensions and key in dataset.items and key not in replicated_keys
    }
    inner_names = {
        name for hints in variables.values() for name in hints.dimensions[1:] if name != hints.dimensions[0]
    } - {""}
    groups: dict[str, dict[str, list[Hints]]] = defaultdict(lambda: defaultdict(list))
    for key, hints in variables.items():
        groups[key.rpartition("/")[0]][hints.dimensions[0]].append(hints)

    def rank_dimension(name: str, users: list[Hints]) -> tuple[bool, bool, bool, int]:
        data_count = sum(not hints.is_auxiliary for hints in users)
        is_record = name.lower() == "time" or any(hints.is_appendable for hints in users)
        return data_count > 0, name not in inner_names, is_record, data_count

    ranks = [{name: rank_dimension(name, users) for name, users in g.items()} for g in groups.values()]
    # A group of coordinates, or of variables over another variable's inner axes, has no rows.
    best_class = max((rank[:2] for group in ranks for rank in group.values()), default=None)
    row_names = {
        name
        for group in ranks
        for name, rank in group.items()
        if rank[:2] == best_class and rank == max(group.values())
    }
    keys = {key for key, hints in variables.items() if hints.dimensions[0] not in row_names}
    for key in variables:
        dimensions = variables[key].dimensions
        if name := next((name for name in dimensions if name in row_names - {"", dimensions[0]}), None):
            raise ArrayctlError(
                f"{format_array_label(dataset.label, key)}: expected the row dimension {name!r} as its first "
                f"axis, found ({', '.join(dimensions)}); pass --whole {key!r} or --exclude {key!r}"
            )
    return keys

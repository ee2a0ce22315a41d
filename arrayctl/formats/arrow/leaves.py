"""Maps an Arrow schema to arrays. A leaf is a path from a column to a type that has no children."""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

import pyarrow as pa
from pyarrow import types

from arrayctl.formats.elements import get_time_encoding
from arrayctl.model.arrays import Shape, validate_shape
from arrayctl.model.dataset import SkippedItem, UnreadableItem, join_keys
from arrayctl.model.dtypes import BOOL, BY_NAME, INT64, UINT8, DType
from arrayctl.model.item_names import VALUES

_HUGGING_FACE_ARRAY_PREFIX = "datasets.features.features.Array"
# pyarrow 27 writes the inverse of the permutation that the specification defines.
_AMBIGUOUS_AXES = UnreadableItem(
    "its tensors have a permutation that differs from its inverse, and writers disagree on which to store; "
    "--raw reads the axes in their stored order"
)


class Axes(NamedTuple):
    """Lists of one length, whose elements have `shape`. None means that only the data tells the length."""

    shape: Shape | None
    # The order in which the result has the stored axes, if it differs.
    permutation: tuple[int, ...] = ()


# The name of a struct's field, or a level of lists.
type Step = str | Axes


class Leaf(NamedTuple):
    key: str
    field_index: int
    # The Parquet columns to decode. They are numbered as the leaves of the schema are, depth first.
    column_indexes: range = range(0)
    # The struct fields that lead to the ragged list. None if the leaf is dense.
    ragged_path: tuple[str, ...] | None = None
    ragged_key: str = ""
    # From a row, or from an element of the ragged list, to the values. None selects the list's lengths.
    steps: tuple[Step, ...] | None = ()
    # None for text.
    dtype: DType | None = None
    note: str = ""
    problem: UnreadableItem | SkippedItem | None = None
    # See `Hints.encoding`.
    encoding: str = ""

    @property
    def row_shape(self) -> Shape | None:
        """The shape after the first axis, or None if it depends on the data."""
        sizes: list[int] = []
        for step in self.steps or ():
            if isinstance(step, Axes):
                if step.shape is None:
                    return None
                sizes += [step.shape[axis] for axis in step.permutation] or step.shape
        return validate_shape(sizes)

    def add_step(self, step: Step) -> Leaf:
        steps = self.steps or ()
        if isinstance(step, str):
            return self._replace(key=join_keys(self.key, step), steps=(*steps, step))
        field_names = tuple(name for name in steps if isinstance(name, str))
        # Only the outermost list can be ragged.
        if step.shape is None and self.ragged_path is None and field_names == steps:
            key = join_keys(self.key, VALUES)
            return self._replace(key=key, ragged_path=field_names, ragged_key=self.key, steps=())
        return self._replace(steps=(*steps, step))


def list_leaves(schema: pa.Schema, is_raw: bool) -> list[Leaf]:
    """With `is_raw`, tensors keep the stored order of their axes."""
    leaves: list[Leaf] = []
    for index, field in enumerate(schema):
        leaves += _iter_leaves(field.type, field.metadata, Leaf(field.name, index), len(leaves))
    return [_remove_permutations(leaf) if is_raw else leaf for leaf in leaves]


def _remove_permutations(leaf: Leaf) -> Leaf:
    steps = tuple(Axes(step.shape) if isinstance(step, Axes) else step for step in leaf.steps or ())
    return leaf._replace(steps=steps, problem=None if leaf.problem is _AMBIGUOUS_AXES else leaf.problem)


def is_list(data_type: pa.DataType) -> bool:
    list_types = (pa.ListType, pa.LargeListType, pa.FixedSizeListType, pa.ListViewType, pa.LargeListViewType)
    return isinstance(data_type, list_types)


def is_binary(data_type: pa.DataType) -> bool:
    checks = (types.is_binary, types.is_large_binary, types.is_binary_view, types.is_fixed_size_binary)
    return any(check(data_type) for check in checks)


def get_entry_type(map_type: pa.MapType) -> pa.StructType:
    return pa.struct([map_type.key_field, map_type.item_field])


def _iter_leaves(data_type: Any, metadata: Any, leaf: Leaf, column_index: int) -> Iterator[Leaf]:
    """Yield one leaf for each Parquet column of `data_type`, the first of which is `column_index`."""
    if shape := _get_hugging_face_shape(data_type, metadata):
        data_type = getattr(data_type, "storage_type", data_type)
        for size in shape:
            leaf, data_type = leaf.add_step(Axes(None if size is None else (size,))), data_type.value_type
    if isinstance(data_type, pa.FixedShapeTensorType):
        axes = Axes(tuple(data_type.shape), tuple(data_type.permutation or ()))
        if any(axes.permutation[axis] != index for index, axis in enumerate(axes.permutation)):
            leaf = leaf._replace(problem=_AMBIGUOUS_AXES)
        yield from _iter_leaves(data_type.value_type, None, leaf.add_step(axes), column_index)
    elif isinstance(data_type, pa.Bool8Type):
        yield leaf._replace(dtype=BOOL, column_indexes=range(column_index, column_index + 1))
    elif isinstance(data_type, pa.BaseExtensionType):
        # Parquet cannot decode only a part of an extension type.
        leaves = list(_iter_leaves(data_type.storage_type, None, leaf, column_index))
        column_indexes = range(column_index, column_index + len(leaves))
        yield from (leaf._replace(column_indexes=column_indexes) for leaf in leaves)
    elif types.is_dictionary(data_type) or types.is_run_end_encoded(data_type):
        yield from _iter_leaves(data_type.value_type, None, leaf, column_index)
    elif types.is_map(data_type):
        yield from _iter_leaves(get_entry_type(data_type), None, leaf.add_step(Axes(None)), column_index)
    elif is_list(data_type):
        axes = Axes((data_type.list_size,) if types.is_fixed_size_list(data_type) else None)
        field = data_type.value_field
        yield from _iter_leaves(field.type, field.metadata, leaf.add_step(axes), column_index)
    elif types.is_struct(data_type):
        if len(set(data_type.names)) < data_type.num_fields:
            leaf = leaf._replace(problem=UnreadableItem("two fields of its struct have the same name"))
        for field in data_type:
            for child in _iter_leaves(field.type, field.metadata, leaf.add_step(field.name), column_index):
                column_index += 1
                yield child
    else:
        yield _describe_values(data_type, leaf._replace(column_indexes=range(column_index, column_index + 1)))


def _get_hugging_face_shape(data_type: Any, metadata: Any) -> list[int | None] | None:
    """Array2D to Array5D are nested lists. They are extension types only if `datasets` has been imported."""
    if isinstance(data_type, pa.ExtensionType):
        name, arguments = data_type.extension_name, data_type.__arrow_ext_serialize__()
    else:
        name = (metadata or {}).get(b"ARROW:extension:name", b"").decode(errors="replace")
        arguments = (metadata or {}).get(b"ARROW:extension:metadata")
    return json.loads(arguments)[0] if name.startswith(_HUGGING_FACE_ARRAY_PREFIX) else None


def _describe_values(data_type: Any, leaf: Leaf) -> Leaf:
    if types.is_boolean(data_type):
        return leaf._replace(dtype=BOOL)
    if types.is_integer(data_type):
        return leaf._replace(dtype=BY_NAME[str(data_type)])
    if types.is_floating(data_type):
        return leaf._replace(dtype=BY_NAME[f"float{data_type.bit_width}"])
    if types.is_string(data_type) or types.is_large_string(data_type) or types.is_string_view(data_type):
        return leaf
    if is_binary(data_type):
        axes = Axes((data_type.byte_width,) if types.is_fixed_size_binary(data_type) else None)
        return leaf.add_step(axes)._replace(dtype=UINT8, note="binary values are read as uint8")
    if types.is_temporal(data_type) and not types.is_interval(data_type):
        epoch = " since 1970" if types.is_timestamp(data_type) or types.is_date(data_type) else ""
        return leaf._replace(
            dtype=INT64,
            note=f"{data_type} is read as int64 counts of that unit{epoch}",
            encoding=get_time_encoding(str(data_type)),
        )
    if types.is_null(data_type):
        return leaf._replace(problem=SkippedItem("its type is null, so it has no values"))
    return leaf._replace(problem=UnreadableItem(f"its type, {data_type}, is not supported"))

"""Creates entries for the arrays, tensors and Python objects of a pickle."""

from typing import IO, Any

import numpy as np

from arrayctl.errors import translate_parse_errors
from arrayctl.formats.base import ReadContext
from arrayctl.formats.elements import create_entries, get_storage_dtype
from arrayctl.formats.flat import convert_to_array_losslessly
from arrayctl.formats.pickle.resolver import convert_numpy_scalars, resolve_pickle
from arrayctl.formats.pickle.sparse import SparseTensor
from arrayctl.formats.pickle.stubs import Unsupported
from arrayctl.formats.pickle.tensors import TensorReader
from arrayctl.formats.pickle.torch_stubs import JaggedTensor, NestedTensor, Storage, Tensor
from arrayctl.formats.pickle.unpickler import LoadedPickle, load_pickle
from arrayctl.formats.strings import create_string_entries
from arrayctl.messages import format_array_label
from arrayctl.model.arrays import Array, InMemoryArray
from arrayctl.model.buffers import Block
from arrayctl.model.dataset import Entry, Listing, UnreadableItem, Value, add_entries, join_keys
from arrayctl.model.tree_spec import flatten_tree, make_unique_name, validate_array_count
from arrayctl.model.views import ConcatenatedArray
from arrayctl.storage.files import ByteSource

_ARRAY_TYPES = (
    np.ndarray,
    np.generic,
    Tensor,
    JaggedTensor,
    NestedTensor,
    SparseTensor,
    Storage,
    Unsupported,
)


def read_pickle_file(source: ByteSource, context: ReadContext) -> Listing:
    """Repeated `pickle.dump` calls leave several pickles in one file, which are read as a list."""
    stream, pickles = source.open_reader(), []
    while stream.peek(1):
        offset = stream.tell()
        label = f"{source.label} (after its pickle that ends at byte {offset:,})" if offset else source.label
        pickles.append(load_pickle(stream, source.size, label))
        validate_array_count(len(pickles), source.label)
    loaded = pickles[0]
    if len(pickles) > 1:
        context.add_note(
            f"{source.label} contains {len(pickles):,} consecutive pickles, named 0, 1 and so on"
        )
        stub_names = {key: name for part in pickles for key, name in part.names_by_stub_id.items()}
        loaded = LoadedPickle({index: part.tree for index, part in enumerate(pickles)}, {}, stub_names)
    return Listing(create_listing("", loaded, source.size, context, TensorReader(context)).entries)


def create_pickled_entries(name: str, stream: IO[bytes], size: int, context: ReadContext) -> dict[str, Entry]:
    """Read the next pickle of `stream`, which has at most `size` bytes. Keys start with `name`."""
    loaded = load_pickle(stream, size, format_array_label(context.label, name))
    return create_listing(name, loaded, size, context, TensorReader(context)).entries


def create_listing(
    name: str, loaded: LoadedPickle, size: int, context: ReadContext, tensors: TensorReader
) -> Listing:
    label = format_array_label(context.label, name)
    tree = resolve_pickle(loaded, size, label, context.add_note)
    with translate_parse_errors(label, "the pickle"):
        return _EntryBuilder(context, tensors).create_tree_listing(name, tree)


class _EntryBuilder:
    def __init__(self, context: ReadContext, tensors: TensorReader) -> None:
        self._context = context
        self._tensors = tensors

    def create_tree_listing(self, name: str, tree: Any) -> Listing:
        entries: dict[str, Entry] = {}
        leaves, tree_spec = flatten_tree(tree, _is_array, self._context.label)
        for key, leaf in leaves.items():
            key = join_keys(name, key) if name else key
            if type(leaf) is Tensor:
                entries[make_unique_name(key, entries)] = self._tensors.create_entry(key, leaf)
            else:
                add_entries(entries, self._create_leaf_entries(key, leaf))
        return Listing(entries, tree_spec)

    def _create_leaf_entries(self, name: str, leaf: Any) -> dict[str, Entry]:
        if isinstance(leaf, np.ndarray | np.generic):
            return self.create_array_entries(name, np.asarray(leaf))
        if isinstance(leaf, JaggedTensor | NestedTensor):
            return self._tensors.create_ragged_entries(name, leaf)
        if isinstance(leaf, SparseTensor):
            return self.create_tree_listing(name, leaf.get_children()).entries
        if isinstance(leaf, Storage):
            return {name: Entry(UnreadableItem("it is a storage, not a tensor"))}
        return {name: Entry(UnreadableItem(leaf.reason) if isinstance(leaf, Unsupported) else Value(leaf))}

    def create_array_entries(self, name: str, values: Block) -> dict[str, Entry]:
        dtype, context = values.dtype, self._context
        if not dtype.hasobject:
            stored = InMemoryArray(get_storage_dtype(dtype), values)
            return create_entries(name, dtype, stored, context, merges_complex=False)
        if dtype.names:
            return self.create_tree_listing(name, {field: values[field] for field in dtype.names}).entries
        elements = values.reshape(-1).tolist()
        types = set(map(type, elements))
        if types <= {str, bytes}:
            return create_string_entries(name, elements, values.shape, context)
        if values.ndim and (entries := self._create_ragged_entries(name, elements, types, values.shape)):
            return entries
        if len(types) == 1 and isinstance(elements[0], np.generic):
            return self.create_array_entries(name, np.array(elements).reshape(values.shape))
        if values.ndim and any(issubclass(element_type, np.generic) for element_type in types):
            values = np.fromiter(convert_numpy_scalars(elements), object).reshape(values.shape)
        numbers = None if np.ndarray in types else convert_to_array_losslessly(values.tolist())
        if numbers is not None and numbers.dtype != object:
            return self.create_array_entries(name, numbers)
        return self.create_tree_listing(name, values.tolist()).entries

    def _create_ragged_entries(
        self, name: str, rows: list[Any], types: set[type], shape: tuple[int, ...]
    ) -> dict[str, Entry] | None:
        """Return `values` and `lengths`, or None if `rows` cannot be concatenated."""
        values_key = join_keys(name, "values")
        if types == {Tensor} and all(row.storage.payload is not None and row.shape for row in rows):
            contents = (self._tensors.create_entry(name, row).content for row in rows)
            arrays = [array for array in contents if isinstance(array, Array)]
            if len(arrays) < len(rows) or len({(array.dtype, array.shape[1:]) for array in arrays}) > 1:
                return None
            entries, lengths = {values_key: Entry(ConcatenatedArray(arrays))}, [row.shape[0] for row in rows]
        elif (values := _concatenate_rows(rows)) is not None:
            entries, lengths = self.create_array_entries(values_key, values), list(map(len, rows))
        else:
            return None
        lengths_array = np.array(lengths, np.int64).reshape(shape)
        return entries | self.create_array_entries(join_keys(name, "lengths"), lengths_array)


def _is_array(value: Any) -> bool:
    return isinstance(value, _ARRAY_TYPES)


def _concatenate_rows(elements: list[Any]) -> Block | None:
    """Return the concatenation of `elements`, or None if it is lossy or their trailing shapes differ."""
    rows = []
    for element in elements:
        row = convert_to_array_losslessly(element) if isinstance(element, list | tuple) else element
        if not isinstance(row, np.ndarray) or not row.ndim:
            return None
        rows.append(row)
    # An empty row is often `np.array([])`, whatever the dtype of the other rows.
    rows = [row for row in rows if len(row)] or rows[:1]
    dtypes = {row.dtype for row in rows}
    if len({row.shape[1:] for row in rows}) > 1:
        return None
    # The metadata distinguishes bfloat16 from uint16, and concatenation drops it.
    if any(row.dtype.metadata for row in rows):
        is_uniform = all(row.dtype.metadata == rows[0].dtype.metadata for row in rows)
        return np.concatenate(rows).view(rows[0].dtype) if is_uniform else None
    if len(dtypes) == 1 or all(dtype.kind in "OU" for dtype in dtypes):
        return np.concatenate(rows)
    if any(dtype.kind not in "biufc" for dtype in dtypes):
        return None
    values = np.concatenate(rows)
    is_rounded = values.dtype.kind in "fc" and any(
        row.dtype.kind in "iu" and row.size and max(-int(row.min()), int(row.max())) > 1 << 53 for row in rows
    )
    return None if is_rounded else values

"""Reassembles the items that one dataset was read as into elements of its datatype."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from h5py import h5t

from arrayctl.formats.elements import NumpyDType, get_storage_dtype
from arrayctl.formats.hdf5.links import decode_name
from arrayctl.formats.hdf5.types import create_datatype, get_stored_dtype
from arrayctl.formats.strings import encode_byte_strings
from arrayctl.limits import LIMITS
from arrayctl.model.access import Access, SharedRead
from arrayctl.model.arrays import Array, Shape
from arrayctl.model.buffers import Block
from arrayctl.model.dataset import Text, join_keys
from arrayctl.model.dtypes import INT64, UINT8, create_raw_dtype
from arrayctl.model.item_names import LENGTHS, VALUES

# A larger record is written as a group of its fields, because assembling it takes its size in memory.
_MAX_RECORD_BYTES = 8 << 20

type Items = Mapping[str, Array | Text]
# The names of the compound members that lead to a value.
type MemberPath = tuple[bytes, ...]


class VariableRows(NamedTuple):
    lengths: Array
    # Its raw elements have the dtype of the rows.
    values: Array


class Member(NamedTuple):
    """A part of each element that is written separately, because others have a variable length."""

    path: MemberPath
    datatype: Any
    content: Array | Text | VariableRows


class Elements(NamedTuple):
    """The content of a dataset. With a datatype of fixed length, it has one member, with an empty path."""

    datatype: Any
    shape: Shape
    members: list[Member]


class _Field(NamedTuple):
    array: Array
    dtype: NumpyDType
    offset: int = 0
    # The size and the stride in bytes of each axis inside one element.
    axes: tuple[tuple[int, int], ...] = ()


class _Match(NamedTuple):
    """A datatype and the items that it stores. Either `fields` or `members` is empty."""

    datatype: Any
    shape: Shape
    keys: list[str]
    fields: list[_Field]
    members: list[Member]

    def create_members(self) -> list[Member]:
        if self.members:
            return self.members
        array, dtype, _, axes = self.fields[0]
        size = self.datatype.get_size()
        if len(self.fields) > 1 or axes or not dtype.isnative or dtype.itemsize != size:
            array = _RecordArray(self.fields, size, self.shape)
        return [Member((), self.datatype, array)]


class _MismatchError(Exception):
    """The items no longer have the structure of the datatype."""


def assemble_elements(datatype: Any, key: str, items: Items, label: str) -> Elements | None:
    """Return `items`, which are at or under `key`, in the stored `datatype`, or None if they do not fit it.

    A member that is missing is removed from the datatype, and one that was cast gets its new type.
    """
    if datatype.get_size() > _MAX_RECORD_BYTES:
        return None
    try:
        match = _match_items(datatype, key, items, label)
    except _MismatchError:
        return None
    if match is None or len(match.keys) != len(items):
        return None
    return Elements(match.datatype, match.shape, match.create_members())


def _match_items(datatype: Any, key: str, items: Items, label: str) -> _Match | None:
    type_class = datatype.get_class()
    if type_class == h5t.ARRAY:
        return _match_array(datatype, key, items, label)
    if key in items:
        return _match_leaf(datatype, key, items[key], label)
    if type_class == h5t.COMPOUND:
        return _match_compound(datatype, key, items, label)
    return _match_rows(datatype, key, items, label) if type_class == h5t.VLEN else None


def _match_leaf(datatype: Any, key: str, item: Array | Text, label: str) -> _Match:
    if isinstance(item, Text):
        if datatype.get_class() != h5t.STRING:
            raise _MismatchError
        if datatype.is_variable_str():
            return _Match(datatype, item.shape, [key], [], [Member((), datatype, item)])
        if (strings := encode_byte_strings(item, label)) is None:
            raise _MismatchError
        datatype = datatype.copy()
        datatype.set_size(strings.dtype.itemsize)
        if datatype.get_strpad() == h5t.STR_SPACEPAD:
            datatype.set_strpad(h5t.STR_NULLPAD)
        return _Match(datatype, item.shape, [key], [_Field(strings, strings.dtype.storage)], [])

    stored, dtype = get_stored_dtype(datatype), item.dtype.storage
    if stored is None or stored.kind == "S":
        is_unchanged = False
    elif stored.names:
        is_unchanged = item.dtype.kind == "complex" and stored.itemsize == dtype.itemsize
        stored = stored[0]
    elif stored.kind == "V":
        if item.dtype == UINT8 and item.shape[-1:] == (stored.itemsize,):
            return _Match(
                datatype, item.shape[:-1], [key], [_Field(item, dtype, 0, ((stored.itemsize, 1),))], []
            )
        is_unchanged = False
    else:
        is_unchanged = item.dtype == (INT64 if stored.kind in "Mm" else get_storage_dtype(stored))
    if stored is None or not is_unchanged:
        datatype = create_datatype(item.dtype, label)
    elif not stored.isnative:
        dtype = dtype.newbyteorder()
    return _Match(datatype, item.shape, [key], [_Field(item, dtype)], [])


def _match_array(datatype: Any, key: str, items: Items, label: str) -> _Match | None:
    if (base := _match_items(datatype.get_super(), key, items, label)) is None:
        return None
    sizes = datatype.get_array_dims()
    if base.members or base.shape[-len(sizes) :] != sizes:
        raise _MismatchError
    axes = tuple(
        (size, math.prod(sizes[axis + 1 :]) * base.datatype.get_size()) for axis, size in enumerate(sizes)
    )
    fields = [field._replace(axes=axes + field.axes) for field in base.fields]
    return _Match(h5t.array_create(base.datatype, sizes), base.shape[: -len(sizes)], base.keys, fields, [])


def _match_compound(datatype: Any, key: str, items: Items, label: str) -> _Match | None:
    names = [datatype.get_member_name(index) for index in range(datatype.get_nmembers())]
    matches, offsets, size, keeps_offsets = {}, [], 0, True
    for index, name in enumerate(names):
        member_type = datatype.get_member_type(index)
        if match := _match_items(member_type, join_keys(key, decode_name(name)), items, label):
            matches[name] = match
            offsets.append(size)
            size += match.datatype.get_size()
        keeps_offsets &= bool(match and match.datatype.get_size() == member_type.get_size())
    if not matches:
        return None
    shapes = {match.shape for match in matches.values()}
    if len(shapes) > 1:
        raise _MismatchError
    if keeps_offsets:
        offsets, size = [datatype.get_member_offset(i) for i in range(len(names))], datatype.get_size()
    result = _Match(h5t.create(h5t.COMPOUND, size), shapes.pop(), [], [], [])
    has_variable_length = any(match.members for match in matches.values())
    for (name, match), offset in zip(matches.items(), offsets, strict=True):
        result.datatype.insert(name, offset, match.datatype)
        result.keys.extend(match.keys)
        if has_variable_length:
            result.members.extend(m._replace(path=(name, *m.path)) for m in match.create_members())
        else:
            result.fields.extend(field._replace(offset=offset + field.offset) for field in match.fields)
    return result


def _match_rows(datatype: Any, key: str, items: Items, label: str) -> _Match | None:
    lengths_key = join_keys(key, LENGTHS)
    lengths = items.get(lengths_key)
    base = _match_items(datatype.get_super(), join_keys(key, VALUES), items, label)
    if base is None or not isinstance(lengths, Array):
        return None
    # h5py converts rows through numpy, so it writes exactly only what numpy has a native dtype for.
    stored = get_stored_dtype(base.datatype)
    if base.members or len(base.shape) != 1 or lengths.dtype.kind != "integer" or stored is None:
        raise _MismatchError
    if stored.kind in "iuf" and not stored.isnative:
        (field,) = base.fields
        base = _match_leaf(create_datatype(field.array.dtype, label), base.keys[0], field.array, label)
    if base.datatype.dtype.itemsize != base.datatype.get_size() or stored.subdtype:
        raise _MismatchError
    values = base.create_members()[0].content
    assert isinstance(values, Array)
    datatype = h5t.vlen_create(base.datatype)
    member = Member((), datatype, VariableRows(lengths, values))
    return _Match(datatype, lengths.shape, [*base.keys, lengths_key], [], [member])


class _RecordArray(Array):
    """Raw elements of `itemsize` bytes, which interleave `fields`. The bytes between fields are zero."""

    def __init__(self, fields: Sequence[_Field], itemsize: int, shape: Shape) -> None:
        super().__init__(create_raw_dtype(itemsize), shape)
        self.sources = tuple(field.array for field in fields)
        self.own_working_bytes = min(self.nbytes, 2 * LIMITS.window_bytes)
        self._fields = fields
        windowed = [source for source in self.sources if source.access.mode is Access.WINDOWED]
        if len({(source.access.shared_read or [source])[0] for source in windowed}) > 1:
            # Unrelated windows, such as those of shuffled fields, would be decoded again for each block.
            self.source_access = Access.RANDOM

    def derive_shared_read(self, source_reads: list[SharedRead]) -> SharedRead | None:
        return source_reads[0] if len({key for key, _ in source_reads}) == 1 else None

    def iter_block_boundaries(self, start: int, stop: int) -> Iterator[int]:
        # Fields that were read from one record share its windows, so a block must not span two.
        source = next((source for source in self.sources if source.access.mode is Access.WINDOWED), None)
        if source is None or not source.size:
            yield from super().iter_block_boundaries(start, stop)
            return
        expansion = source.size // self.size
        for boundary in source.iter_block_boundaries(start * expansion, stop * expansion):
            if boundary // expansion > start:
                yield (start := boundary // expansion)

    def read_into(self, start: int, out: Block) -> None:
        out.view(np.uint8).fill(0)
        for array, dtype, offset, axes in self._fields:
            shape = (len(out), *(size for size, _ in axes))
            strides = (out.itemsize, *(stride for _, stride in axes))
            expansion = math.prod(shape[1:])
            with array.borrow_block(start * expansion, (start + len(out)) * expansion) as values:
                np.ndarray(shape, dtype, out, offset, strides)[...] = values.reshape(shape)

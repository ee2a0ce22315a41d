"""MATLAB 7.3: each array is stored with its axes reversed, and an attribute names its class.

A cell array is a dataset of references to objects in the group `#refs#`. A struct is a group, and in a
struct array each field is such a dataset.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from h5py import h5d, h5g, h5l, h5o, h5s, h5t

from arrayctl.formats.base import ReadContext
from arrayctl.formats.hdf5.attributes import ObjectAttributes
from arrayctl.formats.hdf5.dimensions import list_links
from arrayctl.formats.hdf5.files import H5File, ObjectLocation, UnreadableDatasetError
from arrayctl.formats.hdf5.links import decode_name
from arrayctl.formats.records import convert_to_native_byte_order
from arrayctl.formats.strings import decode_strings
from arrayctl.model.arrays import MAX_NDIM, Array, InMemoryArray, validate_shape
from arrayctl.model.dataset import DeferredItem, Entry, SkippedItem, Text
from arrayctl.model.dtypes import BOOL, BY_NAME
from arrayctl.model.strided import reverse_axes
from arrayctl.model.tree_spec import validate_array_count
from arrayctl.model.views import ReinterpretedArray

CONSUMED_NAMES = frozenset(("MATLAB_class", "MATLAB_empty", "MATLAB_int_decode", "MATLAB_fields", "H5PATH"))
# The groups that contain what variables reference.
INTERNAL_GROUPS = ("#refs#", "#subsystem#")

_DTYPES_BY_CLASS = {
    "double": "float64",
    "single": "float32",
    "logical": "bool",
    # The `[]` that all empty cells reference.
    "canonical empty": "float64",
    **{f"{sign}int{bits}": f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)},
}
_OBJECT_REMEDY = "save it in MATLAB as a numeric, char, cell or struct array"


class ContainerReader:
    """Lists the elements of the cells and structs of one input."""

    def __init__(self, label: str) -> None:
        self._label = label
        self._paths_by_address: dict[H5File, dict[int, bytes]] = {}

    def list_children(
        self, location: ObjectLocation, attributes: ObjectAttributes
    ) -> Iterator[tuple[str, ObjectLocation]] | None:
        """Return the key and location of each element, in MATLAB's linear order, or None for an array.

        Raise if the variable is an object, whose stored numbers are only handles into `#subsystem#`.
        """
        matlab_class = attributes.get_text("MATLAB_class")
        if "MATLAB_object_decode" in attributes or matlab_class not in (
            *_DTYPES_BY_CLASS,
            *("char", "cell", "struct"),
        ):
            raise UnreadableDatasetError(
                f"it is a MATLAB {matlab_class!r} object, which only MATLAB can decode; {_OBJECT_REMEDY}"
            )
        if _contains_references(location.id):
            paths = self._read_references(location)
            return ((str(index), _open_object(location.file, path)) for index, path in enumerate(paths))
        return self._iter_fields(location) if isinstance(location.id, h5g.GroupID) else None

    def _iter_fields(self, group: ObjectLocation) -> Iterator[tuple[str, ObjectLocation]]:
        paths_by_field = {}
        for link, link_type, _ in list_links(group.id):
            if link_type != h5l.TYPE_HARD:
                raise UnreadableDatasetError(f"its field {decode_name(link)!r} is a link; pass --raw")
            field = _open_object(group.file, group.path + b"/" + link)
            if _contains_references(field.id) and "MATLAB_class" not in ObjectAttributes(field.id):
                paths_by_field[decode_name(link)] = self._read_references(field)
            else:
                yield decode_name(link), field
        for index, paths in enumerate(zip(*paths_by_field.values(), strict=True)):
            for name, path in zip(paths_by_field, paths, strict=True):
                yield f"{index}/{name}", _open_object(group.file, path)

    def _read_references(self, location: ObjectLocation) -> list[bytes]:
        """Return the path of each target. HDF5 would search the complete file for each one."""
        file, properties = location.file, location.id.get_create_plist()
        if file not in self._paths_by_address:
            has_group = file.h5.id.links.exists(b"#refs#")
            is_hard = has_group and file.h5.id.links.get_info(b"#refs#").type == h5l.TYPE_HARD
            links = list_links(h5g.open(file.h5.id, b"#refs#")) if is_hard else []
            self._paths_by_address[file] = {
                address: b"/#refs#/" + link
                for link, link_type, address in links
                if link_type == h5l.TYPE_HARD
            }
        if properties.get_external_count() or properties.get_layout() == h5d.VIRTUAL:
            raise UnreadableDatasetError("its references are stored outside the dataset")
        reference_count = location.id.get_space().get_simple_extent_npoints()
        validate_array_count(reference_count, self._label)
        addresses = np.zeros(reference_count, np.uint64)
        location.id.read(h5s.ALL, h5s.ALL, addresses, h5t.STD_REF_OBJ)
        try:
            return [self._paths_by_address[file][address] for address in addresses.tolist()]
        except KeyError:
            raise UnreadableDatasetError("it references an object that is not in #refs#") from None


def decode_variable(entry: Entry, attributes: ObjectAttributes, context: ReadContext) -> Entry:
    matlab_class, array = attributes.get_text("MATLAB_class"), entry.content
    if not isinstance(array, Array):
        return entry
    if np.any(attributes.get("MATLAB_empty")) and array.size <= MAX_NDIM:
        # An empty array is stored as its shape.
        shape = validate_shape(context.read_all(array).reshape(-1).tolist())
        if matlab_class == "char":
            return Entry(decode_strings([""], ()))
        if matlab_class not in _DTYPES_BY_CLASS or 0 not in shape:
            return Entry(SkippedItem(f"it is an empty MATLAB {matlab_class!r}"))
        dtype = BY_NAME[_DTYPES_BY_CLASS[matlab_class]]
        return Entry(InMemoryArray(dtype, np.empty(shape, dtype.storage)))
    array = reverse_axes(array)
    if matlab_class == "logical" and array.dtype.itemsize == 1:
        return entry._replace(content=convert_to_native_byte_order(ReinterpretedArray(array, BOOL)))
    if matlab_class == "char" and array.dtype.name == "uint16" and len(array.shape) == 2:
        shape = array.shape[:1] if array.shape[0] != 1 else ()
        return Entry(DeferredItem("str", shape, partial(_decode_characters, array, shape, context)))
    return entry._replace(content=array)


def _decode_characters(array: Array, shape: tuple[int, ...], context: ReadContext) -> Text:
    rows = [
        row.astype("<u2").tobytes().decode("utf-16-le", "surrogatepass") for row in context.read_all(array)
    ]
    return decode_strings(rows, shape)


def _contains_references(object_id: Any) -> bool:
    return isinstance(object_id, h5d.DatasetID) and object_id.get_type() == h5t.STD_REF_OBJ


def _open_object(file: H5File, path: bytes) -> ObjectLocation:
    return ObjectLocation(file, path, h5o.open(file.h5.id, path))

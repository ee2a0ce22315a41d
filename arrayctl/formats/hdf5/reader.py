"""Lists an HDF5 file: traverses it, opens each dataset, and applies the netCDF and MATLAB conventions."""

from functools import partial
from typing import Any

from h5py import h5d

from arrayctl.errors import translate_parse_errors
from arrayctl.formats import sparse
from arrayctl.formats.base import ReadContext
from arrayctl.formats.hdf5 import matlab, netcdf
from arrayctl.formats.hdf5.attributes import ObjectAttributes
from arrayctl.formats.hdf5.datasets import create_dataset_entries
from arrayctl.formats.hdf5.dimensions import NON_COORDINATE_PREFIX, DimensionIndex, is_placeholder, is_scale
from arrayctl.formats.hdf5.files import ObjectLocation, UnreadableDatasetError
from arrayctl.formats.hdf5.links import walk_objects
from arrayctl.formats.hdf5.metadata import ListedObject, read_metadata
from arrayctl.formats.hdf5.netcdf import Decoding
from arrayctl.formats.hdf5.resolver import FileResolver
from arrayctl.formats.hdf5.storage import StoredDataset
from arrayctl.formats.hdf5.types import get_shape
from arrayctl.model.arrays import Array
from arrayctl.model.dataset import Entry, Listing, SkippedItem, UnreadableItem, add_entries, join_keys
from arrayctl.model.tree_spec import MAX_NESTING_DEPTH, validate_array_count
from arrayctl.storage.files import ByteSource, FileSource


def read(source: ByteSource, context: ReadContext) -> Listing:
    assert isinstance(source, FileSource)
    lister = _Lister(FileResolver(source, context), context)
    with translate_parse_errors(source.label, "the HDF5 file"):
        lister.add_objects(context.key)
        parent, _, name = context.key.rpartition("/")
        if name and not context.raw and lister.is_missing(context.key):
            lister.add_objects(join_keys(parent, NON_COORDINATE_PREFIX + name))
        sparse.add_sparse_entries(lister.entries, lister.sparse_groups)
    read_attributes = partial(read_metadata, lister.objects, context)
    return Listing(lister.entries, read_attributes=read_attributes, has_attributes=lister.has_attributes)


class _Lister:
    def __init__(self, resolver: FileResolver, context: ReadContext) -> None:
        self._resolver, self._context = resolver, context
        self._dimensions = DimensionIndex()
        self._containers = matlab.ContainerReader(context.label)
        self._matlab_count = 0
        # The keys of the placeholder dimensions, which a variable of the same name replaces.
        self._placeholder_keys: set[str] = set()
        self._renamed_keys: set[str] = set()
        self.entries: dict[str, Entry] = {}
        self.objects: dict[str, ListedObject] = {}
        self.sparse_groups: dict[str, sparse.AttributeGetter] = {}
        self.has_attributes = False

    def is_missing(self, key: str) -> bool:
        """Return whether the file has no variable or group `key`, although it may have a dimension."""
        return key in self._placeholder_keys or (key not in self.objects and not self.entries)

    def add_objects(self, root_key: str) -> None:
        matlab_prefix = None
        for key, location in walk_objects(self._resolver, self._context.label, root_key):
            if matlab_prefix and key.startswith(matlab_prefix):
                continue
            if not isinstance(location, ObjectLocation):
                add_entries(self.entries, {key: Entry(location)})
                continue
            attributes = ObjectAttributes(location.id)
            if key and "MATLAB_class" in attributes and not self._context.raw:
                matlab_prefix = f"{key}/"
                if key.partition("/")[0] not in matlab.INTERNAL_GROUPS:
                    self._add_matlab_variable(key, location, ())
            elif isinstance(location.id, h5d.DatasetID):
                self._add_dataset(key, location, attributes)
            elif key not in matlab.INTERNAL_GROUPS or self._context.raw:
                self._add_group(key, location, attributes)

    def _add_object(self, key: str, listed: ListedObject, attributes: ObjectAttributes) -> None:
        self.objects[key] = listed
        self.has_attributes |= bool(attributes.names - listed.decoding.consumed_names)

    def _add_group(self, key: str, location: ObjectLocation, attributes: ObjectAttributes) -> None:
        if attributes.names & sparse.ATTRIBUTE_NAMES and not self._context.raw:
            self.sparse_groups[key] = attributes.get
        self._add_object(key, ListedObject(location.file, location.path), attributes)

    def _create_entries(self, key: str, location: ObjectLocation) -> dict[str, Entry]:
        try:
            return create_dataset_entries(key, location, self._resolver, self._context)
        except UnreadableDatasetError as error:
            return {key: Entry(UnreadableItem(str(error)))}

    def _add_dataset(self, key: str, location: ObjectLocation, attributes: ObjectAttributes) -> None:
        is_netcdf, is_decoded = self._dimensions.is_netcdf(location, attributes), not self._context.raw
        stored = StoredDataset({}, False, b"")
        if attributes:
            stored = stored._replace(
                shape=get_shape(location.id),
                dimensions=self._dimensions.get_dimensions(location, attributes, is_netcdf),
                own_dimension=self._dimensions.get_own_dimension(location, is_netcdf)
                if is_scale(attributes)
                else None,
            )
        parent, _, name = key.rpartition("/")
        if is_decoded and is_netcdf and name.startswith(NON_COORDINATE_PREFIX):
            key = join_keys(parent, name.removeprefix(NON_COORDINATE_PREFIX))
            self._renamed_keys.add(key)
            if key in self._placeholder_keys:
                del self.entries[key]
        if is_decoded and is_placeholder(attributes):
            if key not in self._renamed_keys:
                self._placeholder_keys.add(key)
                self.entries[key] = Entry(SkippedItem("it only names a netCDF dimension, and has no data"))
                stored = stored._replace(is_placeholder=True)
                self.objects[key] = ListedObject(location.file, location.path, Decoding(), stored)
            return

        entries, decoding = self._create_entries(key, location), Decoding()
        if is_decoded and is_netcdf and stored.shape and stored.dimensions:
            shape = tuple(
                max([size, *(scale.size for scale in scales if scale.is_unlimited)])
                for size, scales in zip(stored.shape, stored.dimensions, strict=True)
            )
            if shape != stored.shape:
                entries = netcdf.pad_entries(entries, key, location.id, shape, attributes)
                stored = stored._replace(shape=shape)
        if is_decoded and key in entries and (attributes or is_netcdf):
            entries[key], decoding = netcdf.decode_variable(entries[key], location.id, attributes, is_netcdf)
        if key in entries and isinstance(array := entries[key].content, Array):
            stored = stored._replace(
                dtype=array.dtype, is_masked=decoding.is_masked, default_fill=decoding.default_fill
            )
        if stored.dimensions or stored.own_dimension:
            hints = _create_dimension_hints(stored, attributes, is_netcdf)
            entries = {k: e._replace(hints=e.hints._replace(**hints)) for k, e in entries.items()}
        add_entries(self.entries, entries)
        self._add_object(key, ListedObject(location.file, location.path, decoding, stored), attributes)

    def _add_matlab_variable(self, key: str, location: ObjectLocation, ancestors: tuple[bytes, ...]) -> None:
        root_key, attributes = self._context.key, ObjectAttributes(location.id)
        if root_key and not f"{root_key}/".startswith(f"{key}/") and not key.startswith(f"{root_key}/"):
            return
        self._matlab_count += 1
        validate_array_count(self._matlab_count, self._context.label)
        is_dataset = isinstance(location.id, h5d.DatasetID)
        if is_dataset and "MATLAB_class" not in attributes:
            self._add_dataset(key, location, attributes)
            return
        try:
            if location.path in ancestors or len(ancestors) > MAX_NESTING_DEPTH:
                raise UnreadableDatasetError(f"it contains itself, or exceeds {MAX_NESTING_DEPTH} levels")
            children = self._containers.list_children(location, attributes)
            for name, child in children or ():
                self._add_matlab_variable(join_keys(key, name), child, (*ancestors, location.path))
        except UnreadableDatasetError as error:
            add_entries(self.entries, {key: Entry(UnreadableItem(str(error)))})
            return
        if children is None:
            entries = self._create_entries(key, location).items()
            decode = partial(matlab.decode_variable, attributes=attributes, context=self._context)
            add_entries(self.entries, {item_key: decode(entry) for item_key, entry in entries})
        if "MATLAB_sparse" in attributes:
            self._add_group(key, location, attributes)
        elif attributes.names - matlab.CONSUMED_NAMES:
            stored = StoredDataset({}, False) if is_dataset else None
            listed = ListedObject(location.file, location.path, Decoding(matlab.CONSUMED_NAMES), stored)
            self._add_object(key, listed, attributes)


def _create_dimension_hints(
    stored: StoredDataset, attributes: ObjectAttributes, is_netcdf: bool
) -> dict[str, Any]:
    """Return the fields of Hints that follow from the dimensions of a dataset."""
    hints: dict[str, Any] = {"is_auxiliary": True} if stored.own_dimension else {}
    if is_netcdf:
        names = tuple(scales[0].name if scales else "" for scales in stored.dimensions)
        is_appendable = any(scale.is_unlimited for scales in stored.dimensions[:1] for scale in scales)
        return hints | {"dimensions": names, "is_appendable": is_appendable}
    if not stored.own_dimension:
        return hints | {"dimensions": ("",) * len(stored.dimensions)}
    # An axis can have several scales, so they do not name it. A scale of only inner axes has no rows.
    users = attributes.get("REFERENCE_LIST")
    is_inner = users is not None and all(axis for _, axis in users.tolist())
    return hints | {"dimensions": (stored.own_dimension.name,) if is_inner else ()}

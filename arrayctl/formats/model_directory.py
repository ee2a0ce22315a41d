"""A model directory, or its index file, as one state dict. `storage.model_files` describes the files."""

import os
from functools import partial

from arrayctl.errors import ArrayctlError
from arrayctl.format_specs import WEIGHT_FILENAMES
from arrayctl.formats import read_listing
from arrayctl.formats.base import ReadContext
from arrayctl.formats.detect import detect_format
from arrayctl.messages import format_names
from arrayctl.model.dataset import Attributes, Entry, Listing
from arrayctl.storage.files import ByteSource, FileSource
from arrayctl.storage.model_files import ModelFiles, read_model_files

# The name under which `Entry.storage` has the file that contains the entry.
WEIGHT_FILE = "weight_file"


def read(source: ByteSource, context: ReadContext) -> Listing:
    assert isinstance(source, FileSource)
    return read_directory(source.path, context)


def read_directory(path: str, context: ReadContext) -> Listing:
    files = read_model_files(path, context.label)
    if files.index_name:
        context.open_file(os.path.join(files.directory, files.index_name))
    if unused_names := files.list_other_files()[1]:
        context.add_note(f"{context.label}: other weight files are skipped: {format_names(unused_names)}")
    entries: dict[str, Entry] = {}
    listings = [_read_weight_file(files, name, context) for name in files.weight_names]
    for name, listing in zip(files.weight_names, listings, strict=True):
        for key, entry in listing.entries.items():
            if key in entries:
                raise ArrayctlError(f"{context.label}: {key!r} is in {name} and in another weight file")
            entries[key] = entry._replace(storage={**(entry.storage or {}), WEIGHT_FILE: name})
    for key, name in files.index_data.get("weight_map", {}).items():
        if key not in entries:
            raise ArrayctlError(
                f"{context.label}: its index lists {key!r} in {name}, but no weight file contains it; "
                "download the model again"
            )
    # A state dict is flat, and the format marker of a .safetensors file is not worth a note.
    return Listing(entries, read_attributes=partial(_merge_attributes, listings), has_attributes=False)


def _read_weight_file(files: ModelFiles, name: str, context: ReadContext) -> Listing:
    if not os.path.isfile(path := os.path.join(files.directory, name)):
        raise ArrayctlError(f"{context.label}: the weight file {name!r} is missing; download the model again")
    source = context.open_file(path, f"{context.label}/{name}" if files.index_name else context.label)
    spec = detect_format(source)
    if not spec or spec.name not in WEIGHT_FILENAMES:
        raise ArrayctlError(f"{source.label}: expected weights in .safetensors or torch's format")
    return read_listing(source, context)[1]


def _merge_attributes(listings: list[Listing]) -> Attributes:
    merged: Attributes = {}
    for listing in listings:
        for key, values in (listing.read_attributes() if listing.read_attributes else {}).items():
            merged.setdefault(key, {}).update(values)
    return merged

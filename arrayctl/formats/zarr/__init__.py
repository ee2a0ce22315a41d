"""Zarr 2 and 3. The zarr library interprets the metadata and decodes the chunks, on the engine's threads."""

from arrayctl.formats.base import ReadContext
from arrayctl.formats.zarr.reader import create_listing
from arrayctl.formats.zarr.stores import DirectoryStore, ZipStore
from arrayctl.model.dataset import Listing
from arrayctl.storage.files import ByteSource


def read(source: ByteSource, context: ReadContext) -> Listing:
    return create_listing(ZipStore(source), context)


def read_directory(path: str, context: ReadContext) -> Listing:
    context.directories.append(path)
    return create_listing(DirectoryStore(path, context.label), context)

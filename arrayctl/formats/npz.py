""".npz: a zip file with one .npy member, stored or deflated, for each array."""

import io
from collections.abc import Iterable
from zipfile import ZipInfo

from arrayctl.errors import ArrayctlError
from arrayctl.formats.base import ReadContext, WriteContext
from arrayctl.formats.flat import convert_to_numpy_payload, flatten_items
from arrayctl.formats.layout import Layout
from arrayctl.formats.npy import create_array_entries
from arrayctl.formats.numpy_header import MAGIC, encode_header, read_header
from arrayctl.formats.zip import reader as zip_reader
from arrayctl.formats.zip.writer import ZipMember, build_zip_layout
from arrayctl.messages import format_array_label, format_names
from arrayctl.model.dataset import Dataset, Entry, Listing, SkippedItem, UnreadableItem, add_entries
from arrayctl.storage.checksums import CrcCheckedSource
from arrayctl.storage.files import ByteSource


def read(source: ByteSource, context: ReadContext) -> Listing:
    entries: dict[str, Entry] = {}
    for info in _list_members(source, context):
        name = info.filename.removesuffix(".npy")
        member = zip_reader.open_member(source, info, format_array_label(source.label, name))
        if member.read(0, len(MAGIC)) == MAGIC:
            member_entries = _create_member_entries(name, member, context)
        elif name == info.filename or name.startswith("__MACOSX/"):
            contains_data = not name.startswith("__MACOSX/")
            member_entries = {name: Entry(SkippedItem("it is not a .npy file", contains_data))}
        else:
            member_entries = {
                name: Entry(UnreadableItem("it is corrupt: it does not start with the .npy magic bytes"))
            }
        if compression := zip_reader.describe_compression(info):
            member_entries = {
                key: entry._replace(storage=(entry.storage or {}) | compression)
                for key, entry in member_entries.items()
            }
        add_entries(entries, member_entries)
    if entries and all(isinstance(entry.content, SkippedItem) for entry in entries.values()):
        raise ArrayctlError(
            f"{source.label} is a zip file, but neither .npz nor .pt: it contains {format_names(entries)}"
        )
    return Listing(entries)


def _list_members(source: ByteSource, context: ReadContext) -> Iterable[ZipInfo]:
    """Return the last member of each name, which is the one that numpy reads."""
    members: dict[str, ZipInfo] = {}
    repeated_names: dict[str, None] = {}
    for info in zip_reader.read_central_directory(source):
        if replaced := members.get(info.filename):
            # The names may be equal only because one is corrupt.
            zip_reader.open_member(source, replaced, format_array_label(source.label, info.filename))
            repeated_names[info.filename] = None
        members[info.filename] = info
    if repeated_names:
        names = format_names(repeated_names)
        context.add_note(f"{context.label}: stored more than once; the last is read, as in numpy: {names}")
    return members.values()


def _create_member_entries(name: str, member: CrcCheckedSource, context: ReadContext) -> dict[str, Entry]:
    header = read_header(member, 0)
    if header.dtype.hasobject:
        from arrayctl.formats.pickle.objects import create_pickled_entries

        return create_pickled_entries(
            name, io.BytesIO(member.read_all()[header.size :]), member.size, context
        )
    member.consume_header(header.size)
    entries = create_array_entries(name, header, member, header.size, context)
    return {key: entry._replace(verify=member.verify) for key, entry in entries.items()}


def build_layout(dataset: Dataset, context: WriteContext) -> Layout:
    members = []
    for name, item in flatten_items(dataset, context).items():
        label = format_array_label(dataset.label, name if name in dataset.items else "")
        # Extracting the archive must not create a path outside the target directory.
        if (
            "\0" in name
            or name.startswith("/")
            or ".." in name.replace("\\", "/").split("/")
            or len(name) > 16000
        ):
            raise ArrayctlError(
                f"{label}: this key is not a valid .npz member name; write .pt, or --exclude it"
            )
        dtype, array = convert_to_numpy_payload(item, label, ".npz")
        members.append(ZipMember(f"{name}.npy", encode_header(dtype, array.shape), array))
    return build_zip_layout(members, has_data_descriptors=False)

"""Reads .pt files, zipped or legacy."""

import io

from arrayctl.errors import ArrayctlError, translate_parse_errors
from arrayctl.formats.base import ReadContext
from arrayctl.formats.pickle.objects import create_listing
from arrayctl.formats.pickle.tensors import TensorReader
from arrayctl.formats.pickle.unpickler import load_legacy_checkpoint, load_pickle
from arrayctl.formats.zip import reader as zip_reader
from arrayctl.model.dataset import Listing
from arrayctl.storage.checksums import CrcCheckedSource
from arrayctl.storage.files import ByteSource, ConcatenatedSource


def read(source: ByteSource, context: ReadContext) -> Listing:
    with translate_parse_errors(source.label, "the file"):
        return (_read_zip if source.read(0, 2) == b"PK" else _read_legacy)(source, context)


def _read_zip(source: ByteSource, context: ReadContext) -> Listing:
    members = {info.filename.partition("/")[2]: info for info in zip_reader.read_central_directory(source)}
    if "constants.pkl" in members:
        raise ArrayctlError(
            f"{source.label} is a TorchScript program; with a version of torch that has torch.jit.load, "
            "run torch.save(torch.jit.load(FILE).state_dict(), NEW_FILE)"
        )
    sources_by_name: dict[str, CrcCheckedSource] = {}

    def open_member(name: str, label: str) -> CrcCheckedSource:
        if name not in members:
            raise ArrayctlError(f"{label}: the file is corrupt: it has no member {name[:100]!r}")
        # Views of one storage share its CRC check; a compressed one is sequential, so they cannot.
        member = sources_by_name.get(name)
        if member is None or member.is_sequential:
            member = sources_by_name[name] = zip_reader.open_member(source, members[name], label)
        return member

    pickled = open_member("data.pkl", source.label).read_all()
    loaded = load_pickle(io.BytesIO(pickled), len(pickled), source.label)
    is_big_endian = "byteorder" in members and open_member("byteorder", source.label).read_all() == b"big"
    tensors = TensorReader(context, lambda key, label: open_member(f"data/{key}", label), is_big_endian)
    return create_listing("", loaded, len(pickled), context, tensors)


def _read_legacy(source: ByteSource, context: ReadContext) -> Listing:
    loaded, ranges = load_legacy_checkpoint(source.open_reader(), source.size, source.label)
    tensors = TensorReader(context, lambda key, label: ConcatenatedSource(label, [(source, *ranges[key])]))
    pickle_size = source.size - sum(byte_count for _, byte_count in ranges.values())
    return create_listing("", loaded, pickle_size, context, tensors)

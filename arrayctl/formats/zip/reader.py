"""The members of a zip file, as sources of bytes that check their CRC."""

import struct
import zipfile
from functools import partial

from isal import igzip_lib

from arrayctl.errors import ArrayctlError, translate_parse_errors
from arrayctl.model.tree_spec import validate_array_count
from arrayctl.storage.checksums import CrcCheckedSource
from arrayctl.storage.files import ByteSource
from arrayctl.storage.streams import StreamSource

# The maximum compression ratio of deflate.
_MAX_COMPRESSION_RATIO = 1032
_UTF8_FLAG = 0x800


def read_central_directory(source: ByteSource) -> list[zipfile.ZipInfo]:
    with (
        translate_parse_errors(source.label, "the zip directory"),
        zipfile.ZipFile(source.open_reader()) as archive,
    ):
        members = archive.infolist()
        # zipfile does not notice if a corrupt length field makes one entry include the next.
        if any(b"PK\1\2" in info.comment + info.extra for info in members):
            raise ValueError("two entries overlap")
    members = [info for info in members if info.file_size or not info.is_dir()]
    validate_array_count(len(members), source.label)
    return members


def describe_compression(info: zipfile.ZipInfo) -> dict[str, str]:
    return {"compression": "deflate"} if info.compress_type else {}


def open_member(source: ByteSource, info: zipfile.ZipInfo, label: str) -> CrcCheckedSource:
    if info.flag_bits & 1 or info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ArrayctlError(
            f"{label}: it is encrypted, or compressed with a method other than deflate; "
            "unzip the file, and zip it again with the default options"
        )
    header = source.read(info.header_offset, 30) if info.header_offset >= 0 else b""
    if len(header) < 30 or not header.startswith(b"PK\3\4"):
        raise ArrayctlError(
            f"{label}: the zip file is corrupt: expected a local header at offset {info.header_offset:,}"
        )
    flags, name_size, extra_size = struct.unpack("<6xH18xHH", header)
    # No checksum covers a name, so its two copies are compared.
    name = source.read(info.header_offset + 30, name_size).decode(
        "utf-8" if flags & _UTF8_FLAG else "cp437", "replace"
    )
    if name != info.orig_filename:
        raise ArrayctlError(
            f"{label}: the zip file is corrupt: expected the name {info.orig_filename!r} in the local "
            f"header, found {name[:200]!r}; get an intact copy of the file"
        )
    start = info.header_offset + 30 + name_size + extra_size
    max_size = info.compress_size * (_MAX_COMPRESSION_RATIO if info.compress_type else 1)
    if start + info.compress_size > source.size or info.file_size > max_size:
        raise ArrayctlError(f"{label}: the zip file is corrupt or truncated: the member exceeds the file")
    if info.compress_type:
        source = StreamSource(
            label, partial(_Inflater, label, source, start, info.compress_size), info.file_size
        )
        start = 0
    return CrcCheckedSource(label, source, start, info.file_size, info.CRC)


class _Inflater:
    def __init__(self, label: str, source: ByteSource, start: int, size: int) -> None:
        self._label, self._source = label, source
        self._position, self._stop = start, start + size
        self._decoder = igzip_lib.IgzipDecompressor(flag=igzip_lib.DECOMP_DEFLATE)

    def readinto(self, buffer: memoryview) -> int:
        data = b""
        while not data and not self._decoder.eof:
            compressed = b""
            if self._decoder.needs_input:
                byte_count = min(max(len(buffer), 1024), 1 << 18, self._stop - self._position)
                compressed = self._source.read(self._position, byte_count)
                self._position += byte_count
            with translate_parse_errors(self._label, "the compressed data"):
                data = self._decoder.decompress(compressed, min(len(buffer), 1 << 20))
            if not data and not compressed and self._position == self._stop:
                break
        buffer[: len(data)] = data
        return len(data)

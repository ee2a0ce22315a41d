"""The layout of a zip file.

Members are stored, and aligned to 64 bytes through an extra field, so that they can be mapped.
Zip64 fields appear where a size, offset or count needs them.
Dates are fixed, so the same members give the same bytes.
"""

import struct
from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

from isal.isal_zlib import crc32, crc32_combine

from arrayctl.formats.layout import FileSegment, Layout
from arrayctl.model.arrays import Array

_ALIGNMENT = 64
_ZIP64_MARKER = 0xFFFFFFFF
_DATA_DESCRIPTOR_FLAG = 0x8
_UTF8_FLAG = 0x800
_DATE = 0x21  # 1980-01-01
_LOCAL_HEADER = struct.Struct("<4s5H3I2H")
_CENTRAL_HEADER = struct.Struct("<4s6H3I5H2I")
_LOCAL_CRC_OFFSET = 14
_CENTRAL_CRC_OFFSET = 16


class ZipMember(NamedTuple):
    """Its content is `prefix`, then the array's elements."""

    name: str
    prefix: bytes
    array: Array | None = None


def build_zip_layout(members: Iterable[ZipMember], has_data_descriptors: bool = True) -> Layout:
    """Without data descriptors, as numpy writes, each CRC precedes its data, so writing needs seeks."""
    flags = _UTF8_FLAG | (_DATA_DESCRIPTOR_FLAG if has_data_descriptors else 0)
    segments = []
    directory = bytearray()
    # For each member: the offset of its CRC in the directory, its prefix's CRC, and its array's size.
    crc_slots = []
    offset = 0
    for name, prefix, array in members:
        encoded_name, array_size = name.encode(errors="backslashreplace"), array.nbytes if array else 0
        size, prefix_crc = len(prefix) + array_size, crc32(prefix)
        header = _encode_local_header(encoded_name, flags, size, offset) + prefix
        if has_data_descriptors:
            build_footer = partial(_encode_data_descriptor, prefix_crc, array_size, size)
            segment = FileSegment(header, array, build_footer, 24 if size >= _ZIP64_MARKER else 16)
        else:
            build_patch = partial(_append_crc, header[:_LOCAL_CRC_OFFSET], prefix_crc, array_size)
            segment = FileSegment(header, array, build_header_patch=build_patch)
        segments.append(segment)
        crc_slots.append((len(directory) + _CENTRAL_CRC_OFFSET, prefix_crc, array_size))
        directory += _encode_central_header(encoded_name, flags, size, offset)
        offset += segment.size
    directory += _encode_end_records(len(segments), len(directory), offset)

    def build_trailer(crcs: list[int]) -> bytes:
        for (position, prefix_crc, array_size), crc in zip(crc_slots, crcs, strict=True):
            struct.pack_into("<I", directory, position, _combine_crcs(prefix_crc, crc, array_size))
        return bytes(directory)

    return Layout(segments, build_trailer, len(directory))


def _combine_crcs(prefix_crc: int, crc: int, size: int) -> int:
    return int(crc32_combine(prefix_crc, crc, size)) if prefix_crc and size else prefix_crc or crc


def _encode_local_header(name: bytes, flags: int, size: int, offset: int) -> bytes:
    declared_size, version, extra = 0 if flags & _DATA_DESCRIPTOR_FLAG else size, 20, b""
    if size >= _ZIP64_MARKER:
        extra = struct.pack("<HHQQ", 1, 16, declared_size, declared_size)
        declared_size, version = _ZIP64_MARKER, 45
    padding = -(offset + _LOCAL_HEADER.size + len(name) + len(extra) + 4) % _ALIGNMENT
    extra += struct.pack("<2sH", b"FB", padding) + bytes(padding)
    fields = (version, flags, 0, 0, _DATE, 0, declared_size, declared_size, len(name), len(extra))
    return _LOCAL_HEADER.pack(b"PK\3\4", *fields) + name + extra


def _append_crc(header: bytes, prefix_crc: int, array_size: int, crc: int) -> bytes:
    return header + struct.pack("<I", _combine_crcs(prefix_crc, crc, array_size))


def _encode_data_descriptor(prefix_crc: int, array_size: int, size: int, crc: int) -> bytes:
    return struct.pack(
        "<4sIQQ" if size >= _ZIP64_MARKER else "<4sIII",
        b"PK\7\x08",
        _combine_crcs(prefix_crc, crc, array_size),
        size,
        size,
    )


def _encode_central_header(name: bytes, flags: int, size: int, offset: int) -> bytes:
    extra, version = b"", 20
    if max(size, offset) >= _ZIP64_MARKER:
        zip64_values = [number for number in (size, size, offset) if number >= _ZIP64_MARKER]
        extra, version = struct.pack(f"<HH{len(zip64_values)}Q", 1, 8 * len(zip64_values), *zip64_values), 45
        size, offset = min(size, _ZIP64_MARKER), min(offset, _ZIP64_MARKER)
    fields = (version, version, flags, 0, 0, _DATE, 0, size, size, len(name), len(extra), 0, 0, 0, 0, offset)
    return _CENTRAL_HEADER.pack(b"PK\1\2", *fields) + name + extra


def _encode_end_records(count: int, size: int, offset: int) -> bytes:
    records = b""
    if count >= 0xFFFF or offset + size >= _ZIP64_MARKER:
        records = struct.pack("<4sQHHIIQQQQ", b"PK\6\6", 44, 45, 45, 0, 0, count, count, size, offset)
        records += struct.pack("<4sIQI", b"PK\6\7", 0, offset + size, 1)
    count = min(count, 0xFFFF)
    return records + struct.pack(
        "<4s4H2IH", b"PK\5\6", 0, 0, count, count, min(size, _ZIP64_MARKER), min(offset, _ZIP64_MARKER), 0
    )

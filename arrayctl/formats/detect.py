"""Detects a file's format from its content, and describes files in unsupported formats."""

import os
from contextlib import closing
from enum import Enum, auto

from arrayctl.errors import ArrayctlError
from arrayctl.format_specs import (
    ARROW_FILE_MAGIC,
    FORMAT_SPECS,
    HDF5_MAGIC,
    INPUT_SUFFIXES,
    MEGATRON_MAGIC,
    NPY_MAGIC,
    PARQUET_MAGIC,
    ZIP_MAGIC,
    FormatSpec,
    get_suffix,
)
from arrayctl.storage.files import ByteSource, FileSource

_PLACEHOLDERS = {
    b"version https://git-lfs": "a Git LFS pointer, not the data; run `git lfs pull`",
    b"/annex/objects": "a git-annex pointer, not the data; run `git annex get`",
}
_UNSUPPORTED_FORMATS = {
    b"\x1f\x8b": "a gzip file; decompress it, or pipe it in: `gunzip -c FILE | arrayctl ... -`",
    b"\x28\xb5\x2f\xfd": "a zstd file; decompress it, or pipe it in: `zstd -dc FILE | arrayctl ... -`",
    b"\xfd7zXZ": "an xz file; decompress it, or pipe it in: `xz -dc FILE | arrayctl ... -`",
    b"BZh": "a bzip2 file; decompress it, or pipe it in: `bunzip2 -c FILE | arrayctl ... -`",
    b"CDF": "a netCDF-3 file; convert it with `nccopy -k nc4`",
    b"\x0e\x03\x13\x01": "an HDF4 file; convert it with `h4toh5`",
    b"PARE": "an encrypted Parquet file, which arrayctl does not read",
    b"GGUF": "a GGUF file, which arrayctl does not read",
}
_MAGICS = (NPY_MAGIC, HDF5_MAGIC, ZIP_MAGIC, PARQUET_MAGIC, ARROW_FILE_MAGIC, MEGATRON_MAGIC, b"MATLAB 5")
_TORCH_TAR_MEMBERS = (b"sys_info", b"pickle", b"tensors", b"storages")
_COMPRESSED_SUFFIXES = (".gz", ".zst", ".xz", ".bz2")
_PARQUET_SUMMARY_NAMES = ("_metadata", "_common_metadata")
_PICKLE_SUFFIXES = (".pkl", ".pickle")
_HEADERLESS_SUFFIXES = (".bin", ".raw", ".dat")


class _Probe:
    def __init__(self, source: ByteSource) -> None:
        self._source = source
        # Reading a pipe must not go beyond the shortest .npy header.
        self.header = source.read(0, 64 if source.is_sequential else 512)
        self.size = source.size
        self.read = source.read

    def list_zip_members(self) -> list[str]:
        from arrayctl.formats.zip.reader import read_central_directory

        return [member.filename for member in read_central_directory(self._source)]


def detect_format(source: ByteSource, allows_headerless: bool = False) -> FormatSpec | None:
    """Return the format of `source`, or None if it is a pipe that must be spooled to a file first.

    With `allows_headerless`, a file without a recognizable header has the format "binary".
    """
    probe, suffix = _Probe(source), get_suffix(source.label)
    has_index = _has_megatron_index(source.path) if isinstance(source, FileSource) else False
    is_headerless = allows_headerless or has_index
    needs_signature = is_headerless and suffix not in (*INPUT_SUFFIXES, *_PICKLE_SUFFIXES)
    for spec in FORMAT_SPECS.values():
        if (spec.has_weak_signature and needs_signature) or (source.is_sequential and not spec.is_streamable):
            continue
        if spec.detect_file and spec.detect_file(probe):
            return spec
    if source.is_sequential and probe.header:
        return None
    if not (description := _describe_placeholder(probe.header[:64])):
        if allows_headerless and suffix not in _COMPRESSED_SUFFIXES:
            return FORMAT_SPECS["binary"]
        if has_index:
            description = f"the data of a Megatron dataset; name its index, {source.label[:-4]}.idx"
        elif probe.header[257:262] == b"ustar":
            description = _describe_tar(probe)
        else:
            description = _describe_content(probe.header[:64], source.label == "stdin")
    raise ArrayctlError(f"{source.label} is {description}")


class FileRole(Enum):
    """What a file in a directory of inputs is."""

    INPUT = auto()
    # An input only if the directory has no other.
    SECONDARY_INPUT = auto()
    # It belongs to another input.
    COMPANION = auto()
    UNRELATED = auto()


def classify_file(entry: os.DirEntry[str], allows_headerless: bool) -> FileRole:
    """Return the role of `entry`, which is not a directory. `allows_headerless` is set by --binary."""
    suffix = get_suffix(entry.name)
    if entry.name in _PARQUET_SUMMARY_NAMES or _has_megatron_index(entry.path):
        return FileRole.COMPANION
    # A corrupt file or a dangling link with a known suffix counts, so that it is reported as a failure.
    if suffix in INPUT_SUFFIXES or (allows_headerless and suffix in _HEADERLESS_SUFFIXES):
        return FileRole.INPUT if entry.is_file() or not os.path.exists(entry) else FileRole.UNRELATED
    try:
        with closing(FileSource(entry.path)) as file:
            spec = detect_format(file) if entry.is_file() else None
    except ArrayctlError, OSError:
        spec = None
    if spec is None:
        return FileRole.UNRELATED
    return FileRole.SECONDARY_INPUT if spec.is_general_purpose else FileRole.INPUT


def _has_megatron_index(path: str) -> bool:
    if not path.endswith(".bin") or not os.path.isfile(index_path := f"{path[:-4]}.idx"):
        return False
    with closing(FileSource(index_path)) as index:
        return index.read(0, len(MEGATRON_MAGIC)) == MEGATRON_MAGIC


def _describe_placeholder(header: bytes) -> str | None:
    """Describe a file that has no data in any format, or return None."""
    if not header:
        return "empty (0 bytes); check the step that should have written it"
    if header.lstrip(b"\xef\xbb\xbf \t\r\n").lower().startswith((b"<!doctype", b"<html", b"<?xml")):
        return "an HTML or XML page, perhaps from a failed download; download the file again"
    return next((text for magic, text in _PLACEHOLDERS.items() if header.startswith(magic)), None)


def _describe_tar(probe: _Probe) -> str:
    # A PAX header of two blocks may precede the first member.
    if any(probe.read(offset, 9).rstrip(b"\0") in _TORCH_TAR_MEMBERS for offset in (0, 1024)):
        return (
            "a checkpoint in torch's legacy tar format; if you trust it, save it again with "
            "`torch.save(torch.load(FILE, weights_only=False), NEW_FILE)`"
        )
    return "a tar archive; extract it with `tar -xf FILE`"


def _describe_content(header: bytes, is_stdin: bool) -> str:
    if any(magic.startswith(header) for magic in _MAGICS):
        return f"truncated after {len(header)} bytes"
    for magic, description in _UNSUPPORTED_FORMATS.items():
        if header.startswith(magic):
            return description
    is_text = all(32 <= byte < 127 or byte in b"\t\r\n" for byte in header)
    kind = "text" if is_text else "of an unknown format"
    hint = "; if it comes from arrayctl, pass `-o -` to that command" if is_text and is_stdin else ""
    supported_formats = ", ".join(spec.display_name for spec in FORMAT_SPECS.values())
    return f"{kind} (it starts with {header[:16]!r}); expected one of: {supported_formats}{hint}"

"""External storage: the elements of a contiguous dataset, in raw files."""

import os
from typing import Any

from arrayctl.formats.hdf5.files import H5File, UnreadableDatasetError
from arrayctl.formats.hdf5.resolver import FileResolver
from arrayctl.messages import escape_control_characters
from arrayctl.storage.files import ByteSource, ConcatenatedSource


def open_external_storage(
    resolver: FileResolver, owner: H5File, properties: Any, byte_count: int, label: str
) -> ByteSource:
    """Return the first `byte_count` bytes. A truncated file is an error, where HDF5 returns zeros."""
    ranges: list[tuple[ByteSource, int, int]] = []
    for index in range(properties.get_external_count()):
        stored_name, offset, size = properties.get_external(index)
        if not (size := min(size, byte_count)):
            continue
        name = os.fsdecode(stored_name)
        file = resolver.open_storage_file(owner, name)
        if offset + size > file.size:
            raise UnreadableDatasetError(
                f"its external storage, {escape_control_characters(name)}, is truncated: "
                f"expected {offset + size:,} bytes, found {file.size:,}; restore the complete file"
            )
        ranges.append((file, offset, size))
        byte_count -= size
    if byte_count:
        raise UnreadableDatasetError(f"its external storage is {byte_count:,} bytes smaller than its shape")
    return ConcatenatedSource(label, ranges)

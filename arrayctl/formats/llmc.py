"""llm.c token files: 256 little-endian int32 (magic number, version, token count, zeros), then the tokens."""

from arrayctl.errors import ArrayctlError
from arrayctl.format_specs import LLMC_DTYPES
from arrayctl.formats.base import ReadContext
from arrayctl.model.arrays import ContiguousArray
from arrayctl.model.dataset import Entry, Listing
from arrayctl.model.dtypes import BY_NAME
from arrayctl.storage.files import ByteSource

_HEADER_BYTES = 1024


def read(source: ByteSource, context: ReadContext) -> Listing:
    header = source.read(0, 12)
    dtype, token_count = BY_NAME[LLMC_DTYPES[header[:4]]], int.from_bytes(header[8:], "little")
    expected_size = _HEADER_BYTES + token_count * dtype.itemsize
    if source.size != expected_size:
        raise ArrayctlError(
            f"{source.label}: {'truncated' if source.size < expected_size else 'inconsistent'}: expected "
            f"{expected_size:,} bytes for an llm.c header and {token_count:,} tokens of {dtype}, "
            f"found {source.size:,}; get an intact copy of the file"
        )
    return Listing({"": Entry(ContiguousArray(dtype, (token_count,), source, _HEADER_BYTES))})

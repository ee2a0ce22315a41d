"""The filter pipeline of a chunked dataset."""

import struct
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from h5py import h5z

from arrayctl.formats.hdf5 import codecs
from arrayctl.formats.hdf5.files import UnreadableDatasetError
from arrayctl.messages import escape_control_characters
from arrayctl.model.buffers import Block, PooledBuffer, view_bytes

# What decoding a corrupt chunk raises.
DECODE_ERRORS = (ValueError, RuntimeError, TypeError, OverflowError, struct.error)

_FILTER_NAMES = {
    codecs.GZIP: "gzip",
    codecs.SHUFFLE: "shuffle",
    codecs.FLETCHER32: "fletcher32",
    codecs.SZIP: "szip",
    h5z.FILTER_NBIT: "nbit",
    h5z.FILTER_SCALEOFFSET: "scaleoffset",
    codecs.BZIP2: "bzip2",
    codecs.LZF: "lzf",
    codecs.BLOSC: "blosc",
    codecs.LZ4: "lz4",
    codecs.BITSHUFFLE: "bitshuffle",
    codecs.ZSTD: "zstd",
    codecs.BLOSC2: "blosc2",
}


class Filter(NamedTuple):
    code: int
    # HDF5's cd_values.
    parameters: tuple[int, ...]


# In the order in which a writer applies them.
type Filters = tuple[Filter, ...]


def read_filters(dataset: Any, properties: Any) -> Filters:
    """Return the pipeline. Raise if a stored chunk of `dataset` requires a filter that is unavailable."""
    filters = []
    for index in range(properties.get_nfilters()):
        code, _, parameters, name = properties.get_filter(index)
        if not (codecs.is_supported(code, parameters) or load_plugin(code)) and _is_used(dataset, index):
            filter_name = escape_control_characters(name.decode("latin-1")) or "unnamed"
            raise UnreadableDatasetError(
                f"it requires HDF5 filter {code} ({filter_name}), which is not in h5py or hdf5plugin; "
                "set HDF5_PLUGIN_PATH to a directory that contains its plugin"
            )
        filters.append(Filter(code, parameters))
    return tuple(filters)


def _is_used(dataset: Any, filter_index: int) -> bool:
    """A writer that lacks an optional filter skips it, and sets its bit in the chunk's mask."""
    return bool(dataset.chunk_iter(lambda chunk: not chunk.filter_mask >> filter_index & 1 or None))


def load_plugin(code: int) -> bool:
    """Return whether HDF5 itself can apply the filter `code`."""
    if not h5z.filter_avail(code):
        import hdf5plugin  # noqa: F401 (importing it registers its filters)
    return bool(h5z.filter_avail(code))


def format_filters(filters: Filters) -> str:
    return "+".join(_FILTER_NAMES.get(code) or f"filter {code}" for code, _ in filters)


def is_decodable(filters: Filters) -> bool:
    """Return whether `decode_chunks` supports `filters`, which requires the decoded size at each stage."""
    compressors = [code for code, _ in filters if code not in (codecs.SHUFFLE, codecs.FLETCHER32)]
    return len(compressors) <= 1 and all(codecs.is_supported(*item) for item in filters)


def decode_chunks(filters: Filters, chunks: list[memoryview], masks: list[int], out: Block) -> None:
    """Decode each non-empty one of `chunks` into its row of `out`, or raise one of `DECODE_ERRORS`.

    Bit n of a chunk's mask is set if its writer skipped the n-th of `filters`. `chunks` is emptied as soon
    as it is decoded, to free its memory.
    """
    distinct_masks, chunk_bytes = set(masks), out[0].nbytes
    if filters[:1] == ((codecs.SHUFFLE, (out.itemsize,)),) and not any(mask & 1 for mask in distinct_masks):
        # One call unshuffles all the chunks.
        with PooledBuffer(out.nbytes, np.dtype(np.uint8)) as planes:
            stages = {mask: _create_stages(filters, mask | 1, chunk_bytes) for mask in distinct_masks}
            _run_stages(chunks, [stages[mask] for mask in masks], planes.data)
            chunks.clear()
            codecs.unshuffle(planes.reshape(len(out), out.itemsize, -1), out)
    else:
        stages = {mask: _create_stages(filters, mask, chunk_bytes) for mask in distinct_masks}
        _run_stages(chunks, [stages[mask] for mask in masks], view_bytes(out.reshape(-1)))
        chunks.clear()


class _Stage(NamedTuple):
    # None for Fletcher-32, which needs no output buffer.
    decode: codecs.Decoder | None
    # None if it equals the size of the input.
    output_bytes: int | None
    is_final: bool


@lru_cache(maxsize=64)
def _create_stages(filters: Filters, mask: int, chunk_bytes: int) -> list[_Stage]:
    """Return the stages that decode a chunk with `mask`. The last one writes to the destination."""
    stages: list[_Stage] = []
    for code, parameters in (item for index, item in enumerate(filters) if not mask >> index & 1):
        if code == codecs.FLETCHER32:
            stages = [_Stage(None, None, False), *(stages or [_COPY_STAGE])]
            chunk_bytes += 4
        else:
            output_bytes = None if code == codecs.SHUFFLE else chunk_bytes
            stages.insert(0, _Stage(codecs.create_decoder(code, parameters), output_bytes, not stages))
    return stages or [_COPY_STAGE]


_COPY_STAGE = _Stage(codecs.copy_bytes, None, True)


def _run_stages(chunks: list[memoryview], stages_by_chunk: list[list[_Stage]], out: memoryview) -> None:
    chunk_bytes = len(out) // len(chunks)
    for start, data, stages in zip(range(0, len(out), chunk_bytes), chunks, stages_by_chunk, strict=True):
        for decode, output_bytes, is_final in stages if data else ():
            if decode is None:
                data = codecs.strip_fletcher32(data)
                continue
            buffer = (
                out[start : start + chunk_bytes]
                if is_final
                else np.empty(output_bytes or len(data), np.uint8).data
            )
            if (byte_count := len(decode(data, out=buffer))) != len(buffer):
                codecs.validate_size(byte_count, len(buffer))
            data = buffer

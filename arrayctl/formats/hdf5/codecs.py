"""Decoders for the common filters. imagecodecs releases the GIL, and needs none of h5py's locking.

A decoder is called as `decode(data, out=buffer)` and returns the bytes that it wrote to `buffer`. It raises
ValueError or RuntimeError if `data` is corrupt, or decodes to more than `buffer` can contain.
"""

import struct
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

from arrayctl.formats.hdf5.files import LOCK
from arrayctl.model.buffers import Block

type Decoder = Callable[..., Any]

GZIP, SHUFFLE, FLETCHER32, SZIP, BZIP2 = 1, 2, 3, 4, 307
LZF, BLOSC, LZ4, BITSHUFFLE, ZSTD, BLOSC2 = 32000, 32001, 32004, 32008, 32015, 32026

_BITSHUFFLE_LZ4, _BITSHUFFLE_ZSTD = 2, 3
# Blosc2 assigns larger numbers to codecs and filters that are plugins.
_MAX_BLOSC2_BUILTIN = 5


@cache
def _load_codec(name: str) -> Decoder:
    # A child that is forked during the import would inherit its locks. A fork waits for LOCK.
    with LOCK:
        import imagecodecs

        codec: Decoder = getattr(imagecodecs, name)
        return codec


def is_supported(code: int, parameters: tuple[int, ...]) -> bool:
    """Return whether `create_decoder` accepts the filter `code` with its `parameters` (HDF5's cd_values)."""
    if code == SHUFFLE:
        return len(parameters) == 1 and parameters[0] > 0
    if code == SZIP:
        return len(parameters) == 4
    if code == BITSHUFFLE:
        compression = parameters[4] if len(parameters) > 4 else 0
        return (
            len(parameters) > 2
            and parameters[2] > 0
            and compression in (0, _BITSHUFFLE_LZ4, _BITSHUFFLE_ZSTD)
        )
    if code == BLOSC2:
        return all(parameter <= _MAX_BLOSC2_BUILTIN for parameter in parameters[5:7])
    return code in (GZIP, FLETCHER32, BZIP2, LZF, BLOSC, LZ4, ZSTD)


def create_decoder(code: int, parameters: tuple[int, ...]) -> Decoder:
    if name := {GZIP: "deflate", LZF: "lzf", LZ4: "lz4h5", ZSTD: "zstd"}.get(code):
        return _load_codec(f"{name}_decode")
    if code == SHUFFLE:
        return partial(_decode_shuffle, parameters[0])
    if code == SZIP:
        return partial(_decode_szip, parameters)
    if code == BITSHUFFLE:
        itemsize, block_size, compression = (*parameters, 0, 0)[2:5]
        return partial(_decode_bitshuffle, itemsize, block_size, compression)
    return {BZIP2: _decode_bzip2, BLOSC: _decode_blosc, BLOSC2: _decode_blosc2}[code]


def strip_fletcher32(data: memoryview) -> memoryview:
    """Verify the checksum in the last 4 bytes of `data`, and return the bytes before it."""
    checksum = _load_codec("h5checksum_fletcher32")(data[:-4])
    # HDF5 before 1.6.3 swapped the bytes of each half.
    if data[-4:] not in (struct.pack("<I", checksum), struct.pack(">HH", checksum & 0xFFFF, checksum >> 16)):
        raise ValueError("its Fletcher-32 checksum does not match")
    return data[:-4]


def unshuffle(planes: Block, out: Block) -> None:
    """`planes[chunk, n]` contains byte n of each element of `out[chunk]`."""
    itemsize = out.itemsize
    if itemsize not in (2, 4):
        out_bytes = out.view(np.uint8).reshape(*out.shape, itemsize)
        for byte_index in range(itemsize):
            out_bytes[..., byte_index] = planes[:, byte_index]
        return
    # Shifts are vectorised, where strided copies move one byte at a time.
    words = out.view(f"<u{itemsize}")
    np.copyto(words, planes[:, -1])
    for byte_index in reversed(range(itemsize - 1)):
        words <<= 8
        words |= planes[:, byte_index]


def validate_size(actual: int, expected: int) -> None:
    if actual != expected:
        raise ValueError(f"expected {expected:,} bytes, found {actual:,}")


def copy_bytes(data: memoryview, out: memoryview) -> memoryview:
    validate_size(len(data), len(out))
    out[:] = data
    return out


def _truncate(data: memoryview, byte_count: int) -> memoryview:
    validate_size(min(len(data), byte_count), byte_count)
    return data[:byte_count]


def _decode_shuffle(itemsize: int, data: memoryview, out: memoryview) -> memoryview:
    validate_size(len(data), len(out))
    # Bytes after the last complete element are not shuffled.
    size = len(data) - len(data) % itemsize
    if size:
        planes = np.frombuffer(data[:size], np.uint8).reshape(1, itemsize, -1)
        unshuffle(planes, np.frombuffer(out[:size], f"V{itemsize}")[None])
    out[size:] = data[size:]
    return out


def _decode_bzip2(data: memoryview, out: memoryview) -> memoryview:
    # The decoder stops at a full buffer without verifying the checksum, so it gets one spare byte.
    return copy_bytes(_load_codec("bz2_decode")(data, out=len(out) + 1), out)


def _decode_szip(parameters: tuple[int, ...], data: memoryview, out: memoryview) -> Any:
    validate_size(int.from_bytes(data[:4], "little"), len(out))
    return _load_codec("szip_decode")(data, *parameters, header=True, out=out)


def _decode_blosc(data: memoryview, out: memoryview) -> Any:
    # Blosc trusts the stored size in its header, and would read past the end of a truncated chunk.
    stored_size = max(16, int.from_bytes(data[12:16], "little"))
    return _load_codec("blosc_decode")(_truncate(data, stored_size), out=out)


def _decode_blosc2(data: memoryview, out: memoryview) -> Any:
    """`data` is a Blosc2 frame: a B2ND array or, for a dataset with one axis, a single Blosc2 chunk."""
    header_size, frame_size, chunks_size = struct.unpack_from(">11xIxQ15xQ", data)
    data = _truncate(data, frame_size)
    if b"\xa4b2nd" in data[:header_size].tobytes():
        metadata = _load_codec("b2nd_info")(data)
        _load_codec("b2nd_decode")(data, out=np.frombuffer(out, metadata["dtype"]).reshape(metadata["shape"]))
        return out
    decode = _load_codec("blosc2_decode")
    if chunks_size:
        return decode(data[header_size:][:chunks_size], out=out)
    # A chunk of zeros is stored only as a flag in the frame's index.
    if decode(data[header_size:], out=8)[7:] != b"\x81":
        raise ValueError("its Blosc2 frame contains no chunk")
    np.frombuffer(out, np.uint8).fill(0)
    return out


def _decode_bitshuffle(
    itemsize: int, block_size: int, compression: int, data: memoryview, out: memoryview
) -> Any:
    """`block_size` counts elements. With `compression`, the header of `data` overrides it."""
    if compression:
        byte_count, block_bytes = struct.unpack_from(">QI", data)
        validate_size(byte_count, len(out))
        block_size, compressed, data = block_bytes // itemsize, data, np.empty(len(out), np.uint8).data
        decode = _load_codec("lz4_decode" if compression == _BITSHUFFLE_LZ4 else "zstd_decode")
        # Elements after the last multiple of 8 are neither shuffled nor compressed.
        blocks, offset = data[: byte_count - byte_count % (8 * itemsize)], 12
        for start in range(0, len(blocks), block_bytes):
            block, stop = blocks[start : start + block_bytes], offset + 4
            offset = stop + int.from_bytes(compressed[offset:stop])
            validate_size(len(decode(compressed[stop:offset], out=block)), len(block))
        data[len(blocks) :] = _truncate(compressed[offset:], len(data) - len(blocks))
    validate_size(len(data), len(out))
    return _load_codec("bitshuffle_decode")(data, itemsize=itemsize, blocksize=block_size, out=out)

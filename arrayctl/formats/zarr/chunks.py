"""Decodes chunks with zarr's synchronous codec pipeline, which needs no event loop and no thread pool."""

import math
from functools import cached_property
from typing import Any

import numpy as np
from zarr.abc.store import ByteRequest, RangeByteRequest, SuffixByteRequest
from zarr.codecs import ShardingCodec
from zarr.codecs._v2 import V2Codec
from zarr.core.array_spec import ArrayConfig, ArraySpec
from zarr.core.buffer import BufferPrototype, cpu
from zarr.core.codec_pipeline import FusedCodecPipeline
from zarr.core.metadata import ArrayMetadata, ArrayV2Metadata

from arrayctl.errors import translate_parse_errors
from arrayctl.formats.zarr.stores import ALL_BYTES, Store
from arrayctl.model import boxes
from arrayctl.model.arrays import Shape, validate_shape
from arrayctl.model.buffers import Block
from arrayctl.model.dataset import join_keys
from arrayctl.model.dtypes import DType
from arrayctl.model.tiles import TiledArray


class ChunkDecoder:
    """The array at `path` in `store`. For a sharded array, a chunk here is a complete shard."""

    def __init__(self, store: Store, path: str, metadata: ArrayMetadata) -> None:
        self._store, self._path, self._metadata = store, path, metadata
        self.shape = validate_shape(metadata.shape)
        self.dtype: np.dtype[Any] = metadata.dtype.to_native_dtype()
        if isinstance(metadata, ArrayV2Metadata):
            self.chunk_shape = validate_shape(metadata.chunks)
            self._codecs: tuple[Any, ...] = (V2Codec(metadata.filters, metadata.compressor),)
            self._order = metadata.order
        else:
            self.chunk_shape = validate_shape(metadata.shards or metadata.chunks)
            self._codecs, self._order = metadata.codecs, "C"
        # The smallest box that can be decoded on its own.
        self.tile = self.chunk_shape
        if len(self._codecs) == 1 and isinstance(self._codecs[0], ShardingCodec) and store.supports_ranges:
            self.tile = self._codecs[0].chunk_shape

    @cached_property
    def _pipeline(self) -> tuple[FusedCodecPipeline, ArraySpec]:
        metadata, config = self._metadata, ArrayConfig.from_dict({"order": self._order})
        spec = ArraySpec(self.chunk_shape, metadata.dtype, metadata.fill_value, config, cpu.buffer_prototype)
        return FusedCodecPipeline.from_codecs(self._codecs).evolve_from_array_spec(spec), spec

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_pipeline"}

    def read_box(self, corner: Shape, out: Block) -> None:
        """Fill `out`, which has `dtype`, with the box at `corner`."""
        buffer = cpu.NDBuffer.from_numpy_array(out)
        for start, shape in boxes.iter_tiles(corner, out.shape, self.chunk_shape):
            index = tuple(position // size for position, size in zip(start, self.chunk_shape, strict=True))
            origin = tuple(position * size for position, size in zip(index, self.chunk_shape, strict=True))
            path = join_keys(self._path, self._metadata.encode_chunk_key(index))
            selections = boxes.create_slices(start, shape, origin), boxes.create_slices(start, shape, corner)
            with translate_parse_errors(f"{self._store.label}/{path}", "this chunk"):
                pipeline, spec = self._pipeline
                file: Any = _ChunkFile(self._store, path)
                (result,) = pipeline.read_sync([(file, spec, *selections, False)], buffer)
            if result["status"] == "missing":
                self._store.missing_chunk_path = self._store.missing_chunk_path or path

    def read_all(self) -> Block:
        out = np.empty(self.shape, self.dtype)
        if out.size:
            self.read_box((0,) * out.ndim, out)
        return out


class _ChunkFile:
    """The part of zarr's `ByteGetter` that its synchronous pipeline uses."""

    def __init__(self, store: Store, path: str) -> None:
        self._store, self._path = store, path

    def get_sync(self, prototype: BufferPrototype, byte_range: ByteRequest | None = None) -> Any:
        if isinstance(byte_range, RangeByteRequest):
            selection = slice(int(byte_range.start), int(byte_range.end))
        elif isinstance(byte_range, SuffixByteRequest):
            selection = slice(-byte_range.suffix, None)
        else:
            selection = slice(byte_range.offset, None) if byte_range else ALL_BYTES
        data = self._store.read_file(self._path, selection)
        return None if data is None else prototype.buffer.from_array_like(data)


class ZarrArray(TiledArray):
    """The stored elements, as `dtype`, which has their item size. A scalar has the shape (1,)."""

    def __init__(self, decoder: ChunkDecoder, dtype: DType) -> None:
        super().__init__(dtype, decoder.shape or (1,), decoder.tile or (1,))
        self._decoder = decoder
        # A chunk before and after decoding. The chunks of a shard are assembled in another copy of the slab.
        self.own_working_bytes *= 1 if decoder.tile == decoder.chunk_shape else 3
        self.own_working_bytes += 2 * math.prod(decoder.tile) * dtype.itemsize

    def read_box(self, corner: Shape, out: Block) -> None:
        if not self._decoder.shape:
            corner, out = (), out.reshape(())
        self._decoder.read_box(corner, out.view(self._decoder.dtype))

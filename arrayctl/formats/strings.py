"""Decodes and encodes strings. Stored bytes are text if all of an array's are UTF-8 without NUL."""

from typing import Any

import numpy as np

from arrayctl.errors import ArrayctlError
from arrayctl.formats.base import ReadContext
from arrayctl.model.arrays import Array, InMemoryArray, Shape
from arrayctl.model.buffers import Block, clear_window_cache
from arrayctl.model.dataset import Entry, Text, join_keys
from arrayctl.model.dtypes import INT64, UINT8, create_raw_dtype
from arrayctl.model.strings import create_string_array, encode_strings, get_stored_width, is_binary


def decode_strings(strings: list[Any], shape: Shape) -> Text:
    """Return `strings`, which are `str` or `bytes`, as an item of `shape`."""
    if (decoded := _decode_text(strings)) is not None:
        return Text(create_string_array(decoded, shape))
    return Text(create_string_array(encode_strings(create_string_array(strings, (-1,))), shape))


def create_string_entries(
    name: str, strings: list[Any], shape: Shape, context: ReadContext
) -> dict[str, Entry]:
    """Like `decode_strings`, but under `--as uint8`, byte strings become a ragged array."""
    if context.reinterpret != UINT8 or not strings or not all(isinstance(item, bytes) for item in strings):
        return {name: Entry(decode_strings(strings, shape))}
    values = np.frombuffer(b"".join(strings), np.uint8)
    lengths = np.array(list(map(len, strings)), np.int64).reshape(shape)
    return {
        join_keys(name, "values"): Entry(InMemoryArray(UINT8, values)),
        join_keys(name, "lengths"): Entry(InMemoryArray(INT64, lengths)),
    }


def read_fixed_length_strings(array: Array, dtype: np.dtype[Any], context: ReadContext) -> Text:
    """Read `array`, whose raw elements have the S or U `dtype`, without holding all of their padding.

    The "padding" in the dtype's metadata is "terminator" or "spaces". Trailing NULs are always padding.
    """
    context.stage_arrays([array])
    strings = []
    for start, stop in array.iter_block_ranges():
        block = array.read(start, stop).view(dtype)
        if dtype.kind == "U" and block.view(dtype.byteorder + "u4").max() > 0x10FFFF:
            raise ValueError("a code point exceeds U+10FFFF")
        strings += block.tolist()
    clear_window_cache()
    if dtype.kind == "U":
        return Text(create_string_array(strings, array.shape))
    padding = dtype.metadata.get("padding") if dtype.metadata else None
    if padding == "spaces":
        strings = [string.rstrip(b" ") for string in strings]
    # PyTables declares a terminator for binary data too, so it applies only to text.
    text = _decode_text(
        [item.partition(b"\0")[0] for item in strings] if padding == "terminator" else strings
    )
    return Text(create_string_array(strings if text is None else text, array.shape, dtype.itemsize))


def _decode_text(strings: list[Any]) -> list[str] | None:
    """Return None if any of `strings` is binary."""
    if any(0 in string for string in strings if isinstance(string, bytes)):
        return None
    try:
        return [string.decode() if isinstance(string, bytes) else string for string in strings]
    except UnicodeDecodeError:
        return None


def encode_byte_strings(text: Text, label: str) -> Array | None:
    """Return the raw elements of an S dtype if `text` is binary or was stored so, and otherwise None."""
    stored_width = get_stored_width(text.values)
    if not stored_width and not is_binary(text.values):
        return None
    return _PaddedStringArray(text.values, "S", stored_width or _measure_width(text.values, label))


def encode_fixed_length_strings(text: Text, label: str) -> tuple[np.dtype[Any], Array]:
    """Return an S or U dtype for `text`, and its raw elements."""
    if array := encode_byte_strings(text, label):
        return np.dtype(f"S{array.dtype.itemsize}"), array
    array = _PaddedStringArray(text.values, "U", _measure_width(text.values, label))
    return array.string_dtype, array


def _measure_width(strings: Block, label: str) -> int:
    elements = strings.reshape(-1).tolist()
    nul = b"\0" if is_binary(strings) else "\0"
    for index, string in enumerate(elements):
        if string.endswith(nul):
            raise ArrayctlError(
                f"{label}: string {index} ends in NUL, which a fixed-length string would lose; write .pt"
            )
    return max(1, max(map(len, elements), default=0))


class _PaddedStringArray(Array):
    """`strings`, each padded to `width` characters when it is read, because one long string widens all."""

    def __init__(self, strings: Block, kind: str, width: int) -> None:
        self.string_dtype = np.dtype(f"{kind}{width}")
        super().__init__(create_raw_dtype(self.string_dtype.itemsize), strings.shape)
        self._strings = strings.reshape(-1)

    def read_into(self, start: int, out: Block) -> None:
        strings = self._strings[start : start + len(out)]
        out.view(self.string_dtype)[:] = encode_strings(strings) if self.string_dtype.kind == "S" else strings

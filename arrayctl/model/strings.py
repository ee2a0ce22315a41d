"""Object arrays of strings. The elements of one array are either all `str` or all `bytes`.

If a file stored them as fixed-length bytes, the dtype's metadata has that width. Indexing and pickling
keep it, so a writer can restore the stored type after any selection of rows.
"""

from collections.abc import Sequence

import numpy as np

from arrayctl.model.arrays import Shape
from arrayctl.model.buffers import Block

_WIDTH_KEY = "stored_width"


def create_string_array(
    strings: Sequence[str | bytes], shape: Shape, stored_width: int | None = None
) -> Block:
    dtype = np.dtype(object, metadata={_WIDTH_KEY: stored_width} if stored_width else {})
    return np.array(strings, dtype).reshape(shape)


def get_stored_width(strings: Block) -> int | None:
    """Return the size in bytes with which each of `strings` was stored, or None if it was not fixed."""
    return strings.dtype.metadata.get(_WIDTH_KEY) if strings.dtype.metadata else None


def is_binary(strings: Block) -> bool:
    return bool(strings.size) and isinstance(strings.flat[0], bytes)


def encode_strings(strings: Block) -> list[bytes]:
    """Return `strings` as a flat list of bytes. Text is encoded as UTF-8."""
    elements: list[str | bytes] = strings.reshape(-1).tolist()
    return [item.encode(errors="surrogatepass") if isinstance(item, str) else item for item in elements]


def concatenate_strings(arrays: Sequence[Block]) -> Block:
    """Join `arrays` along the first axis. If any of them is binary, so is the result."""
    result = np.concatenate(arrays)
    if any(map(is_binary, arrays)):
        result = create_string_array(encode_strings(result), result.shape)
    widths = [get_stored_width(array) or 0 for array in arrays]
    return create_string_array(result.ravel().tolist(), result.shape, max(widths)) if all(widths) else result

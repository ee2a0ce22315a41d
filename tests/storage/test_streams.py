"""Random access to a non-seekable stream."""

import io

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from arrayctl.storage.streams import StreamSource


class ShortReadStream(io.BytesIO):
    def readinto(self, buffer):
        return super().readinto(buffer[:3])


@given(st.sets(st.integers(1, 199)), st.randoms())
def test_stream_reads_blocks_in_any_order_despite_short_reads(split_offsets, random):
    data = np.arange(200, dtype=np.uint8).tobytes()
    stream = StreamSource("pipe", lambda: ShortReadStream(data))
    assert stream.read(0, 64) == data[:64] and stream.read(10, 5) == data[10:15]
    boundaries = [0, *sorted(split_offsets), 200]
    buffer = memoryview(bytearray(200))
    for index in random.sample(range(len(boundaries) - 1), len(boundaries) - 1):
        stream.read_into(boundaries[index], buffer[boundaries[index] : boundaries[index + 1]])
    assert buffer == data and stream.read(200, 1) == b""

"""The two-pass transpose of column-major data."""

import numpy as np
import pytest

from arrayctl.engine.context import RunContext, TaskContext
from arrayctl.model.arrays import InMemoryArray
from arrayctl.model.dtypes import INT64
from arrayctl.model.strided import reverse_axes


class RecordingArray(InMemoryArray):
    def __init__(self, values):
        super().__init__(INT64, values)
        self.starts = []

    def read_into(self, start, out):
        self.starts.append(start)
        super().read_into(start, out)


@pytest.mark.parametrize("shape", [(203, 101), (103, 7, 37), (61, 3, 5, 43)])
def test_first_pass_advances_through_the_source(tiny_blocks, shape):
    values = np.arange(np.prod(shape)).reshape(shape)
    source = RecordingArray(values)
    array = reverse_axes(source)
    with TaskContext(RunContext(1), None) as context:
        context.stage_arrays([array])
        assert np.array_equal(array.read_all(), values.T)
    backward_distances = np.maximum.accumulate(source.starts) - source.starts
    assert backward_distances.max() < values.size // 4

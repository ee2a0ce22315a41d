"""In-memory .npy files for the format tests."""

import io

import numpy as np


def serialize_npy(values):
    np.save(stream := io.BytesIO(), values)
    return stream.getvalue()

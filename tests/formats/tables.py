"""Writes Arrow tables for the tests of several modules."""

import pyarrow as pa
import pyarrow.parquet as pq


def create_arrow_array(values):
    """Return the numpy array `values` as nested fixed-size lists."""
    array = pa.array(values.reshape(-1))
    for size in reversed(values.shape[1:]):
        array = pa.FixedSizeListArray.from_arrays(array, size)
    return array


def save_ipc(path, table, row_count=None, **options):
    """Write batches of `row_count` rows: a stream if `path` ends in .arrows, and otherwise a file."""
    create_writer = pa.ipc.new_stream if path.endswith(".arrows") else pa.ipc.new_file
    with create_writer(path, table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        writer.write_table(table, row_count)


def save_table(path, table, row_count=None):
    """Write row groups of `row_count` rows, in the format that the suffix of `path` names."""
    if path.endswith(".parquet"):
        pq.write_table(table, path, row_count)
    else:
        save_ipc(path, table, row_count, compression="lz4" if path.endswith(".feather") else None)

"""Virtual datasets, with h5py as the oracle."""

import os

import h5py
import numpy as np
import pytest
from h5py import h5d, h5p, h5s, h5t
from hypothesis import given, settings
from hypothesis import strategies as st

import arrayctl
from tests.support import (
    assert_bitwise_equal,
    assert_raises_without_side_effects,
    convert_and_load,
    create_unique_filename,
    run_cli,
)


def assert_equals_h5py(path, key="v"):
    with h5py.File(path) as file:
        expected = file[key][()]
    assert_bitwise_equal(convert_and_load(f"{path}:{key}")[0], expected)
    return expected


def create_space(shape, *hyperslabs, maxshape=None):
    """Each of `hyperslabs` is (start, count, stride, block)."""
    space = h5s.create_simple(shape, maxshape)
    for index, hyperslab in enumerate(hyperslabs):
        space.select_hyperslab(*hyperslab, op=h5s.SELECT_OR if index else h5s.SELECT_SET)
    return space


def create_virtual_dataset(file, mappings, space):
    """Each of `mappings` is a virtual selection, a source dataset in `file`, and a source selection."""
    properties = h5p.create(h5p.DATASET_CREATE)
    properties.set_fill_value(np.array(-1))
    for virtual_space, name, source_space in mappings:
        properties.set_virtual(virtual_space, b".", name.encode(), source_space)
    h5d.create(file.id, b"v", h5t.STD_I64LE, space, properties)


@pytest.mark.parametrize("axis", [0, 1])
def test_more_sources_than_descriptors(axis):
    resource = pytest.importorskip("resource")
    expected = np.arange(1, 1200 * 4 + 1).reshape(1200, 4)
    layout = h5py.VirtualLayout(expected.T.shape if axis else expected.shape, "i8")
    for index, row in enumerate(expected):
        with h5py.File(f"{index}.h5", "w") as file:
            file.create_dataset("x", data=row, compression="gzip" if index % 2 else None)
        layout[(slice(None), index) if axis else index] = h5py.VirtualSource(f"{index}.h5", "x", (4,))
    with h5py.File("x.h5", "w") as file:
        file.create_virtual_dataset("v", layout)
    limit = 256 if axis else 1024
    run_cli(
        "convert x.h5:v -o x.npy",
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (limit, limit)),
    )
    assert_bitwise_equal(np.load("x.npy"), expected.T if axis else expected)


@st.composite
def draw_hyperslab(draw, sizes):
    """Return a hyperslab that selects `sizes` coordinates along the axes, within 3 * size + 2."""
    blocks = [draw(st.sampled_from([size, 1, 2 - size % 2])) for size in sizes]
    return (
        tuple(draw(st.integers(0, 2)) for _ in sizes),
        tuple(size // block for size, block in zip(sizes, blocks, strict=True)),
        tuple(block + draw(st.integers(0, 2)) for block in blocks),
        tuple(blocks),
    )


@settings(max_examples=80)
@given(st.data())
def test_strided_overlapping_and_reshaped_mappings(tiny_blocks, data):
    shape, mappings = (20, 20), []
    with h5py.File(path := create_unique_filename(".h5"), "w") as file:
        for index in range(data.draw(st.integers(1, 3))):
            rows, columns = data.draw(st.integers(1, 6)), data.draw(st.integers(1, 6))
            sizes = data.draw(st.sampled_from([(rows, columns), (rows * columns,), (columns, 1, rows)]))
            source_shape = tuple(3 * size + 2 for size in sizes)
            values = np.arange(np.prod(source_shape)).reshape(source_shape) + 10_000 * index
            options = {"dtype": data.draw(st.sampled_from(["i8", ">i4"]))}
            options["compression"] = data.draw(st.sampled_from([None, "gzip"]))
            file.create_dataset(f"s{index}", data=values, **options)
            virtual_space = create_space(shape, data.draw(draw_hyperslab((rows, columns))))
            mappings.append(
                (virtual_space, f"s{index}", create_space(source_shape, data.draw(draw_hyperslab(sizes))))
            )
        create_virtual_dataset(file, mappings, create_space(shape))
    assert_equals_h5py(path)


def test_irregular_selections():
    def create_irregular_space(shape):
        return create_space(shape, ((0, 0), (3, 2)), ((1, 4), (4, 1)), ((2, 2), (1, 1)))

    with h5py.File("x.h5", "w") as file:
        file["s"] = np.arange(30).reshape(6, 5)
        mapping = create_irregular_space((5, 7)), "s", create_irregular_space((6, 5))
        create_virtual_dataset(file, [mapping], create_space((5, 7)))
    assert (assert_equals_h5py("x.h5") >= 0).sum() == 11


@pytest.mark.parametrize("lengths", [(0, 0), (3, 1), (4, 9), (6, 6)])
@pytest.mark.parametrize("block_size", [1, 2])
def test_unlimited_mappings_follow_the_sources(lengths, block_size):
    maxshape, mappings = (3, h5s.UNLIMITED), []
    with h5py.File("x.h5", "w") as file:
        for index, length in enumerate(lengths):
            file[f"s{index}"] = np.arange(3 * length).reshape(3, length) + 100 * index
            virtual = (0, index * block_size), (1, h5s.UNLIMITED), (1, 2 * block_size), (3, block_size)
            source = (0, 0), (1, 1), (1, 1), (3, h5s.UNLIMITED)
            spaces = [create_space((3, 1), hyperslab, maxshape=maxshape) for hyperslab in (virtual, source)]
            mappings.append((spaces[0], f"s{index}", spaces[1]))
        create_virtual_dataset(file, mappings, create_space((3, 1), maxshape=maxshape))
    assert (assert_equals_h5py("x.h5") >= 0).sum() == 3 * sum(lengths)


def test_numbered_sources():
    maxshape = (h5s.UNLIMITED, 2)
    with h5py.File("x.h5", "w") as file:
        for index in range(3):
            file[f"s%{index}"] = np.arange(4).reshape(2, 2) + 10 * index
        space = create_space((0, 2), ((1, 0), (h5s.UNLIMITED, 1), (3, 1), (2, 2)), maxshape=maxshape)
        create_virtual_dataset(
            file, [(space, "s%%%b", create_space((2, 2)))], create_space((0, 2), maxshape=maxshape)
        )
    assert assert_equals_h5py("x.h5").shape == (9, 2)


def write_rows(name, source_names, dtype, fill_value=None, row_shape=(3,), source_file="."):
    """Add a virtual dataset to x.h5 that has a row for each source, and a last row that is not mapped."""
    layout = h5py.VirtualLayout((len(source_names) + 1, *row_shape), dtype)
    for index, source_name in enumerate(source_names):
        layout[index] = h5py.VirtualSource(source_file, source_name, row_shape)
    with h5py.File("x.h5", "a") as file:
        file.create_virtual_dataset(name, layout, fill_value)


def test_nested_converted_and_externally_stored_sources():
    with h5py.File("x.h5", "w") as file:
        file["wide"] = [1.5, 1e10, -3]
        file.create_dataset("raw", data=np.arange(3, dtype=">i2"), external="raw.bin")
    write_rows("inner", ["raw", "wide"], ">i2", 7)
    write_rows("v", ["inner"], ">i2", -2, (3, 3))
    assert assert_equals_h5py("x.h5")[:, 2, 0].tolist() == [7, -2]
    write_rows("cycle", ["cycle"], "i2", row_shape=())
    assert_raises_without_side_effects(arrayctl.load, "x.h5:cycle", match="its own source")


def test_strings_rows_and_records():
    record_dtype = np.dtype([("a", "i2"), ("b", "f8")])
    with h5py.File("x.h5", "w") as file:
        file["text0"], file["text1"] = ["a", "bé", ""], ["d", "e", "f"]
        file.create_dataset("row", (3,), h5py.vlen_dtype("i4"))[1] = [4, 5]
        file["record"] = np.array([(1, 2), (3, 4), (5, 6)], record_dtype)
    write_rows("v/text", ["/text1", "/text0"], h5py.string_dtype())
    write_rows("v/rows", ["/row"], h5py.vlen_dtype("i4"))
    write_rows("v/records", ["/record"], record_dtype, np.array((8, 9), record_dtype))
    expected = {
        "text": [["d", "e", "f"], ["a", "bé", ""], [""] * 3],
        "rows/values": np.array([4, 5], "i4"),
        "rows/lengths": np.array([[0, 2, 0], [0, 0, 0]]),
        "records/a": np.array([[1, 3, 5], [8] * 3], "i2"),
        "records/b": np.array([[2.0, 4, 6], [9] * 3]),
    }
    assert_bitwise_equal(convert_and_load("x.h5:v")[0], expected)


@pytest.mark.parametrize(
    "options", [{}, {"locking": True}, {"locking": False}, {"swmr": True}, {"mode": "a"}]
)
def test_source_that_the_caller_has_open(options):
    with h5py.File("source.h5", "w", libver="latest") as file:
        file.create_dataset("x", data=[1, 2, 3], compression="gzip")
    write_rows("v", ["x"], "i8", source_file="source.h5")
    with h5py.File("source.h5", **options) as file:
        assert arrayctl.load("x.h5:v").tolist() == [file["x"][:].tolist(), [0] * 3]


@pytest.mark.parametrize("dtype", ["S3", h5py.string_dtype()])
def test_fill_value_of_strings(dtype):
    with h5py.File("x.h5", "w") as file:
        file["text"] = np.array([b"a", b"b", b"c"], dtype)
        layout = h5py.VirtualLayout((4,), dtype, filename="x.h5")
        layout[:3] = h5py.VirtualSource(file["text"])
        layout.dcpl.set_fill_value(np.array(b"n/a", h5py.string_dtype("ascii")))
        file.create_virtual_dataset("v", layout)
    assert arrayctl.load("x.h5:v") == ["a", "b", "c", "n/a"]


def test_scalars():
    with h5py.File("x.h5", "w") as file:
        file["s"], file["t"] = 5, 6
    write_rows("v", ["s", "t"], "i8", 9, row_shape=())
    assert assert_equals_h5py("x.h5").tolist() == [5, 6, 9]
    with h5py.File("y.h5", "w") as file:
        file["s"] = 5
        create_virtual_dataset(
            file, [(h5s.create(h5s.SCALAR), "s", h5s.create(h5s.SCALAR))], h5s.create(h5s.SCALAR)
        )
    assert assert_equals_h5py("y.h5") == 5


def test_source_with_another_shape():
    with h5py.File("x.h5", "w") as file:
        file["longer"], file["wider"] = np.arange(12).reshape(4, 3), np.arange(8).reshape(2, 4)
        for name in ("longer", "wider"):
            layout = h5py.VirtualLayout((2, 3), "i8")
            layout[:] = h5py.VirtualSource(".", name, (2, 3))
            file.create_virtual_dataset(f"of_{name}", layout)
    assert arrayctl.load("x.h5:of_longer").tolist() == [[0, 1, 2], [3, 4, 5]]
    assert_raises_without_side_effects(arrayctl.load, "x.h5:of_wider", match="(2, 4)")


def test_corrupt_source_is_an_error():
    with h5py.File("source.h5", "w") as file:
        file["x"] = [1, 2, 3]
    write_rows("v", ["x"], "i8", source_file="source.h5")
    os.truncate("source.h5", 100)
    assert_raises_without_side_effects(arrayctl.convert, "x.h5", match=["x.h5:v", "source.h5", "truncated"])

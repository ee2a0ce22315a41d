""".npy headers, memory orders, dtypes and pipes."""

import os
import subprocess
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import arrayctl
from tests.formats.npy_files import serialize_npy
from tests.support import (
    CLI_COMMAND,
    assert_bitwise_equal,
    assert_raises_without_side_effects,
    convert_and_load,
    create_random_array,
    create_sparse_npy,
    load_with_library,
    load_with_torch,
    record_read_sizes,
    run_cli,
)


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_versions(version):
    with open("x.npy", "wb") as file:
        np.lib.format.write_array(file, np.arange(6).reshape(2, 3), version)
    assert_bitwise_equal(convert_and_load("x.npy")[0], np.arange(6).reshape(2, 3))


@pytest.mark.parametrize(
    "header",
    [
        "{'descr': '<i2', 'fortran_order': False, 'shape': (2L,), }\n",
        '{"shape":(2,),"fortran_order":True,"descr":"<i2"}',
        " {'descr': u'int16', 'fortran_order': False, 'shape': [2]}  \r\n\0",
    ],
)
def test_header_syntax_variants(header):
    Path("x.npy").write_bytes(
        b"\x93NUMPY\1\0" + len(header).to_bytes(2, "little") + header.encode() + b"\1\0\2\0"
    )
    assert_bitwise_equal(convert_and_load("x.npy")[0], np.array([1, 2], np.int16))


@pytest.mark.parametrize("shape", [(2, 3), (2500, 2500), (300_000, 7), (3, 2_000_000), (40, 3, 200, 200)])
def test_fortran_order_at_default_block_sizes(shape):
    np.save("x.npy", values := create_random_array("int32", shape[::-1]).T)
    assert_bitwise_equal(convert_and_load("x.npy")[0], values)


def test_bools_are_normalized_to_zero_or_one():
    np.save("x.npy", np.array([0, 1, 255], np.uint8).view(bool))
    assert_bitwise_equal(convert_and_load("x.npy")[0], np.array([False, True, True]))


RECORD_DTYPE = np.dtype(
    [
        ("a", "u1"),
        ("b", ">f4"),
        ("in", [("c", "<i2", (2, 3)), ("z", [("r", "f4"), ("i", "f4")])]),
        ("s", "S3"),
    ]
)


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("is_piped", [False, True])
def test_records(tiny_blocks, order, is_piped):
    values = create_random_array(RECORD_DTYPE, (40, 9)).copy(order)
    values["s"] = b"ab"
    np.save("x.npy", values)
    if is_piped:
        run_cli("convert - -o x.pt", input=serialize_npy(values))
    actual = load_with_torch("x.pt") if is_piped else convert_and_load("x.npy")[0]
    expected = {"a": values["a"], "b": values["b"], "in/c": values["in"]["c"]}
    expected |= {f"in/z/{name}": values["in"]["z"][name] for name in "ri"}
    assert_bitwise_equal(actual, expected | {"s": [["ab"] * 9] * 40})


@pytest.fixture
def wide_record_fields(monkeypatch):
    """Yield the 1,000 fields of x.npy, then assert that the test read the file exactly once."""
    np.save(
        "x.npy", values := create_random_array(np.dtype([(f"f{index}", "i4") for index in range(1000)]), 6000)
    )
    read_sizes = record_read_sizes(monkeypatch, "x.npy")
    yield {name: values[name] for name in values.dtype.names}
    assert values.nbytes <= sum(read_sizes) < values.nbytes * 1.01


@pytest.mark.parametrize("options", [{"output": "x.pt"}, {"output": "x.h5", "compress": "gzip"}])
def test_convert_1000_fields(wide_record_fields, options):
    arrayctl.convert("x.npy", **options)
    assert_bitwise_equal(load_with_library(options["output"]), wide_record_fields)


def test_pack_1000_fields(wide_record_fields):
    arrayctl.convert("x.npy", pack=True, output="x.pt")
    assert_bitwise_equal(load_with_torch("x.pt")["values"], np.concatenate(list(wide_record_fields.values())))


def test_stats_of_1000_fields(wide_record_fields):
    actual = arrayctl.info("x.npy", stats=True)["arrays"]
    assert [row["stats"]["max"] for row in actual] == [field.max() for field in wide_record_fields.values()]


def test_diff_of_1000_fields(wide_record_fields):
    np.savez("y.npz", **wide_record_fields | {"f700": ~wide_record_fields["f700"]})
    assert [row["key"] for row in arrayctl.diff("x.npy", "y.npz")["arrays"] if not row["equal"]] == ["f700"]


def test_shuffle_1000_fields(wide_record_fields):
    outputs = arrayctl.shard("x.npy", 2, shuffle=3)["outputs"]
    for output, row_indexes in zip(
        outputs, np.split(np.random.RandomState(3).permutation(6000), 2), strict=True
    ):
        assert_bitwise_equal(
            load_with_torch(output["path"]),
            {name: field[row_indexes] for name, field in wide_record_fields.items()},
        )


def test_split_1000_fields_into_parts(wide_record_fields):
    np.save("l.npy", np.full(1000, 6))
    for part_index, output in enumerate(arrayctl.split("l.npy", 2, values="x.npy", parts=True)["outputs"]):
        actual = load_with_torch(output["path"])
        for name, field in wide_record_fields.items():
            assert_bitwise_equal(actual[f"values/{name}"], field.reshape(-1, 2, 3)[:, part_index].ravel())


@pytest.mark.parametrize("names", [("R", "I"), ("r", "i"), ("real", "imag")])
def test_record_is_never_complex(names):
    np.save("x.npy", values := create_random_array(np.dtype([(name, "f4") for name in names]), 5))
    assert_bitwise_equal(convert_and_load("x.npy")[0], {name: values[name] for name in names})


@pytest.mark.parametrize(("shape", "order"), [((), "C"), (1, "C"), (3, "C"), ((2, 3), "F"), (0, "C")])
def test_records_larger_than_window(tiny_blocks, shape, order):
    dtype = np.dtype([("a", "u1"), ("b", ">f4", (30, 40)), ("c", "i8")])
    np.save("x.npy", values := create_random_array(dtype, shape).copy(order))
    np.savez_compressed("x.npz", x=values)
    for source in ("x.npy", "x.npz:x"):
        assert_bitwise_equal(convert_and_load(source)[0], {name: values[name] for name in "abc"})
    assert_bitwise_equal(convert_and_load("x.npz:x/b")[0], values["b"])


def test_datetimes_become_integers_with_note():
    np.save("x.npy", np.array(["1970-01-02", "NaT"], ">M8[s]"))
    actual, notes = convert_and_load("x.npy")
    assert actual.tolist() == [86400, -(2**63)] and "datetime64[s]" in notes


@pytest.mark.parametrize("dtype", ["bfloat16", "float8_e4m3fn", "float8_e5m2"])
def test_void_dtype_is_read_as_bytes_or_reinterpreted(dtype):
    np.save("x.npy", values := np.array([[1.5, -2]], getattr(ml_dtypes, dtype)))
    actual, notes = convert_and_load("x.npy")
    assert_bitwise_equal(actual, values.view(np.uint8).reshape(1, 2, -1))
    assert "--as" in notes
    assert_bitwise_equal(convert_and_load("x.npy", reinterpret=dtype)[0], values)
    assert_raises_without_side_effects(
        arrayctl.convert, "x.npy", reinterpret="float32", match="expects an item size of 4"
    )


def test_truncated_file_is_rejected():
    data = serialize_npy(np.ones(1_000_000))
    Path("x.npy").write_bytes(data[:-5])
    fragments = ["8,000,128", "8,000,123"]
    assert_raises_without_side_effects(arrayctl.convert, "x.npy", match=fragments)
    for command in ("convert - -o out.pt", "info -"):
        assert all(fragment in run_cli(command, 1, input=data[:-5]).stderr for fragment in fragments)
    assert os.listdir() == ["x.npy"]


def test_concatenated_npy_files():
    data = serialize_npy(np.ones(2)) + serialize_npy({"k": np.ones(1)}) + serialize_npy(np.arange(3))
    Path("x.npy").write_bytes(data)
    assert_bitwise_equal(
        convert_and_load("x.npy")[0], {"arr_0": np.ones(2), "arr_1/k": np.ones(1), "arr_2": np.arange(3)}
    )
    assert "consecutive arrays" in run_cli(
        "convert - -o out.pt", 1, input=data
    ).stderr and not os.path.exists("out.pt")


def test_trailing_bytes_produce_note():
    Path("x.npy").write_bytes(serialize_npy(np.ones(2)) + b"1234")
    assert "4 bytes after the end" in convert_and_load("x.npy")[1]


@pytest.mark.parametrize(
    "values",
    [
        create_random_array("float32", (3000, 500)),
        create_random_array(">i2", (700, 900)).T,
        np.zeros((0, 3)),
        np.float32(2),
        np.array(["a"]),
    ],
)
def test_pipe_with_short_reads(values):
    data = serialize_npy(values)
    with open("out.pt", "wb") as output_file:
        process = subprocess.Popen(
            [*CLI_COMMAND, "convert", "-", "--threads", "4"],
            stdin=subprocess.PIPE,
            stdout=output_file,
            bufsize=0,
        )
    with process:
        for start, stop in zip([0, 3, 9, 70], [3, 9, 70, None], strict=True):
            process.stdin.write(data[start:stop])
    assert process.returncode == 0
    assert_bitwise_equal(load_with_torch("out.pt"), values.tolist() if values.dtype.kind == "U" else values)


def test_shape_larger_than_disk_is_rejected():
    create_sparse_npy("x.npy", "u1", (1 << 22, 1 << 21), fortran=True)
    assert arrayctl.info("x.npy")["arrays"][0]["bytes"] == 1 << 43
    assert "not enough space" in run_cli("cast x.npy --to complex128", 1, timeout=20).stderr
    assert os.listdir() == ["x.npy"]


@pytest.mark.filterwarnings("ignore:.*anonymous bytes are read as uint8")
@pytest.mark.parametrize("to", ["float32", "uint8", "*=float16"])
def test_cast_of_anonymous_bytes_names_as(to):
    values = np.array([1.5, 2], ml_dtypes.bfloat16)
    os.mkdir("batch")
    np.save("batch/x.npy", values)
    np.save("batch/y.npy", np.ones(2))
    np.savez("x.npz", weight=values, bias=np.ones(2))
    for source in ("batch/x.npy", "x.npz", "x.npz:weight"):
        assert_raises_without_side_effects(arrayctl.cast, source, to, match="--as bfloat16")
    assert_raises_without_side_effects(arrayctl.load, "x.npz", to=to, match="--as bfloat16")
    assert_raises_without_side_effects(arrayctl.shard, ["batch/x.npy", "batch/y.npy"], 2, to=to, match="--as")
    with pytest.raises(arrayctl.ArrayctlError, match="--as bfloat16"):
        arrayctl.cast("batch", to, output="out/")
    actual = arrayctl.load("x.npz", to=to, reinterpret="bfloat16")["weight"]
    assert_bitwise_equal(actual, values.astype(to.removeprefix("*=")))
    kept = arrayctl.load("x.npz", to=[to, "weight=keep"])["weight"]
    assert_bitwise_equal(kept, values.view(np.uint8).reshape(2, 2))


@pytest.mark.parametrize("option", ["pack", "concat", "stack"])
def test_anonymous_bytes_are_not_cast_after_combining(option):
    for name in ("a.npy", "b.npy"):
        np.save(name, np.array([1.5, 2], ml_dtypes.bfloat16))
    options = {option: True, "output": "out.pt"}
    assert_raises_without_side_effects(arrayctl.cast, ["a.npy", "b.npy"], "float32", match="--as", **options)

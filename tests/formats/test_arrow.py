"""Parquet and Arrow IPC, against pyarrow and datasets."""

import datetime
import decimal
import json
import os
import re
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import arrayctl
from arrayctl.formats.arrow import windows
from tests.formats.tables import create_arrow_array, save_ipc, save_table
from tests.support import (
    assert_bitwise_equal,
    assert_raises_without_side_effects,
    convert_and_load,
    create_random_array,
    load_with_library,
    run_cli,
)

PATHS = ["x.parquet", "x.arrow", "x.arrows", "x.feather"]


def create_ragged(key, rows, dtype, row_shape=()):
    values = np.array([value for row in rows for value in row], dtype).reshape(-1, *row_shape)
    return {f"{key}/values": values, f"{key}/lengths": np.array(list(map(len, rows)), np.int64)}


def create_mixed_table(row_count):
    """Return a table with a column of each kind, and the items that it should be read as."""
    rng = np.random.default_rng(0)
    numbers = rng.integers(0, 100, row_count)
    rows = [rng.integers(0, 100, length).tolist() for length in rng.integers(0, 9, row_count)]
    words = [f"é{number}" for number in numbers]
    pairs = [[[value, -value] for value in row] for row in rows]
    records = [[{"id": value, "tag": str(value)} for value in row] for row in rows]
    cubes = rng.standard_normal((row_count, 2, 3, 4), np.float32)
    tensor_type = pa.fixed_shape_tensor(pa.float32(), (2, 3, 4), permutation=(2, 1, 0))
    tensors = pa.ExtensionArray.from_storage(tensor_type, create_arrow_array(cubes.reshape(row_count, -1)))
    columns = {
        "a.b": numbers,
        "a": pa.StructArray.from_arrays([-numbers, pa.array(rows, pa.large_list(pa.int8()))], ["b", "c"]),
        "flag": numbers > 50,
        "text": words,
        "view": pa.array(words, pa.string_view()),
        "category": pa.array(words).dictionary_encode(),
        "tokens": pa.array(rows, pa.list_(pa.int32())),
        "pairs": pa.array(pairs, pa.list_(pa.list_(pa.int16()))),
        "records": records,
        "map": pa.array([list(enumerate(row)) for row in rows], pa.map_(pa.int8(), pa.uint8())),
        "bytes": pa.array(list(map(bytes, rows))),
        "digest": pa.array([bytes([number, 255]) for number in numbers], pa.binary(2)),
        "time": pa.array(numbers, pa.timestamp("us", "UTC")),
        "date": [datetime.date(1970, 1, 1) + datetime.timedelta(int(number)) for number in numbers],
        "tensor": tensors,
    }
    expected = {"a.b": numbers, "a/b": -numbers, "flag": numbers > 50, "time": numbers, "date": numbers}
    expected |= {"text": words, "view": words, "category": words, "tensor": tensors.to_numpy_ndarray()}
    expected["digest"] = np.stack([numbers, np.full(row_count, 255)], 1).astype(np.uint8)
    for key, dtype in {"a/c": "i1", "tokens": "i4", "bytes": "u1", "records": "i8", "map": "u1"}.items():
        expected |= create_ragged(key, rows, dtype)
    expected |= create_ragged("pairs", pairs, "i2", (2,))
    expected["records/values/id"] = expected.pop("records/values")
    expected["records/values/tag"] = [str(value) for row in rows for value in row]
    expected["map/values/value"] = expected.pop("map/values")
    expected["map/values/key"] = np.array([index for row in rows for index in range(len(row))], np.int8)
    return pa.table(columns), expected


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize("row_count", [7, None], ids=["small-groups", "one-group"])
def test_column_types(path, row_count, tiny_blocks):
    table, expected = create_mixed_table(150)
    save_table(path, table, row_count)
    actual, notes = convert_and_load(path)
    assert_bitwise_equal(actual, expected)
    assert "timestamp[us, tz=UTC] is read as int64" in notes
    assert_bitwise_equal(convert_and_load(f"{path}:records/lengths")[0], expected["records/lengths"])


@pytest.mark.parametrize("path", PATHS)
def test_table_without_rows(path):
    table, _ = create_mixed_table(3)
    save_table(path, table.select(["flag", "text", "tokens"]).schema.empty_table())
    expected = {"flag": np.empty(0, bool), "text": [], **create_ragged("tokens", [], "i4")}
    assert_bitwise_equal(convert_and_load(path)[0], expected)


@pytest.mark.parametrize("path", PATHS[:3])
def test_nulls_in_float_columns_are_nan(path):
    columns = {
        "half": pa.array([1, None, 2], pa.float32()).cast(pa.float16()),
        "fixed": pa.array([[1, None], None, [3, 4]], pa.list_(pa.float32(), 2)),
        "struct": [{"x": 1.0}, None, {"x": None}],
        "ragged": [[None, 1.0], [], [2.0]],
    }
    save_table(path, pa.table(columns))
    actual, nan = arrayctl.load(path), np.nan
    expected = {
        "half": [1, nan, 2],
        "fixed": [[1, nan], [nan, nan], [3, 4]],
        "struct/x": [1, nan, nan],
        "ragged/values": [nan, 1, 2],
        "ragged/lengths": [2, 0, 1],
    }
    assert actual.keys() == expected.keys()
    for key, values in expected.items():
        np.testing.assert_array_equal(actual[key], values)


@pytest.mark.parametrize("path", PATHS[:3])
@pytest.mark.parametrize(
    ("valid", "invalid", "fragment"),
    [
        (1, None, "has a null"),
        ("a", None, "has a null"),
        ([1.5, 2.5], None, "has a null in place of a list"),
        ([1, 2], [3, 4, None], "has a null"),
        ([[1], [2]], [[3], [None]], "has a null"),
        ([[1], [2]], [[3], [4, 5]], "has a nested list of 2 elements, expected 1"),
    ],
)
def test_invalid_row_is_named(path, valid, invalid, fragment, tiny_blocks):
    save_table(path, pa.table({"x": [*[valid] * 173, invalid, valid], "y": np.arange(175)}), 100)
    match = [f"{path}:x: row 173 {fragment}", "--exclude 'x'"]
    assert_raises_without_side_effects(arrayctl.convert, path, match=match)
    assert_bitwise_equal(convert_and_load(path, exclude="x")[0], {"y": np.arange(175)})


def test_ambiguous_tensor_permutation_requires_raw():
    stored = np.arange(48.0).reshape(2, 2, 3, 4)
    tensors = pa.FixedShapeTensorArray.from_numpy_ndarray(stored.transpose(0, 3, 1, 2))
    save_table("x.arrow", pa.table({"x": tensors}))
    assert_raises_without_side_effects(arrayctl.convert, "x.arrow", match=["permutation", "--raw"])
    assert_bitwise_equal(convert_and_load("x.arrow", raw=True)[0], {"x": stored})


def test_unsupported_type_can_be_excluded():
    save_table("x.parquet", pa.table({"price": [decimal.Decimal("1.5")], "none": [None], "y": [1]}))
    assert_raises_without_side_effects(arrayctl.convert, "x.parquet", match=["decimal", "--exclude 'price'"])
    actual, notes = convert_and_load("x.parquet", exclude="price")
    assert_bitwise_equal(actual, {"y": np.array([1])})
    assert "none is skipped" in notes


@pytest.mark.parametrize("emits_deltas", [False, True])
def test_stream_with_changing_dictionary(emits_deltas, tiny_blocks):
    chunks = [pa.DictionaryArray.from_arrays([size - 1, 0] * 99, np.arange(size) * 7) for size in range(1, 6)]
    table = pa.table({"y": np.arange(990), "x": pa.chunked_array(chunks)})
    save_ipc("x.arrows", table, emit_dictionary_deltas=emits_deltas)
    assert convert_and_load("x.arrows")[0]["x"].tolist() == table["x"].to_pylist()


@pytest.mark.parametrize("path", PATHS[:3])
def test_commands(path, tiny_blocks):
    rows = [list(range(index % 5)) for index in range(300)]
    matrix = create_random_array("int16", (300, 6))
    save_table(path, pa.table({"id": np.arange(300), "x": create_arrow_array(matrix), "r": rows}), 110)
    for options in ({}, {"shuffle": 0}, {"format": "h5", "compress": "gzip"}):
        report = arrayctl.shard(path, 7, output="shards", force=True, threads=3, **options)
        shards = [load_with_library(output["path"]) for output in report["outputs"]]
        order = np.concatenate([shard["id"] for shard in shards])
        assert sorted(order) == list(range(300))
        expected = {"x": matrix[order], **create_ragged("r", [rows[index] for index in order], "i8")}
        assert_bitwise_equal({key: np.concatenate([s[key] for s in shards]) for key in expected}, expected)
    arrayctl.cast(path, "x=float32", output="out.npz")
    assert_bitwise_equal(load_with_library("out.npz")["x"], matrix.astype(np.float32))
    assert arrayctl.info(f"{path}:r/values", stats=True)["arrays"][0]["stats"]["max"] == 3
    assert arrayctl.diff(path, "out.npz", key=["id", "r"])["equal"]


def test_parquet_is_decoded_once(monkeypatch):
    values = create_random_array("int32", 1 << 21)
    tokens = pa.ListArray.from_arrays(np.arange(0, (1 << 21) + 1, 64), values)
    save_table("x.parquet", pa.table({"x": create_arrow_array(values.reshape(-1, 64)), "tokens": tokens}))
    batch_sizes, decode_rows = [], windows.decode_rows
    monkeypatch.setattr(
        windows, "decode_rows", lambda rows, leaf: batch_sizes.append(len(rows)) or decode_rows(rows, leaf)
    )
    actual, _ = convert_and_load("x.parquet")
    assert_bitwise_equal([actual["x"], actual["tokens/values"]], [values.reshape(-1, 64), values])
    assert sum(batch_sizes) == 2 * len(tokens) and max(batch_sizes) == len(tokens) // 8


def test_parquet_directory_with_summary_files():
    table, footers = pa.table({"x": [1, 2]}), []
    for _ in range(2):
        pq.write_to_dataset(table, "in", metadata_collector=footers)
    pq.write_metadata(table.schema, "in/_common_metadata")
    pq.write_metadata(table.schema, "in/_metadata", footers)
    assert convert_and_load("in", concat=True)[0]["x"].tolist() == [1, 2, 1, 2]
    assert_raises_without_side_effects(arrayctl.convert, "in/_metadata", match="only the metadata")


def test_parquet_page_checksum_is_verified():
    options = {"compression": None, "use_dictionary": False, "write_page_checksum": True}
    pq.write_table(pa.table({"x": np.arange(1000)}), "x.parquet", **options)
    data = bytearray(Path("x.parquet").read_bytes())
    data[4000] ^= 1
    Path("x.parquet").write_bytes(data)
    assert_raises_without_side_effects(arrayctl.convert, "x.parquet", match=["x.parquet:x", "checksum"])


def test_corrupt_parquet_footer_never_ends_the_process():
    pq.write_table(pa.table({"x": [[1], [], [2, 3]]}), "x.parquet", store_schema=False)
    data, error_count = Path("x.parquet").read_bytes(), 0
    # In thrift, this is OPTIONAL. As REQUIRED, the schema contradicts the histogram of definition levels.
    for match in re.finditer(b"\x25\x02", data):
        Path("x.parquet").write_bytes(data[: match.start()] + b"\x25\0" + data[match.end() :])
        try:
            arrayctl.convert("x.parquet", force=True)
        except arrayctl.ArrayctlError as error:
            error_count += "histogram" in str(error)
    assert error_count


def test_corrupt_list_offset_is_rejected():
    save_ipc("x.arrow", pa.table({"x": [[1.5] * 77, [2.5]]}))
    data = Path("x.arrow").read_bytes()
    Path("x.arrow").write_bytes(data.replace(np.int32([77, 78]).tobytes(), np.int32([1 << 30, 78]).tobytes()))
    assert_raises_without_side_effects(arrayctl.convert, "x.arrow", match=["x.arrow:x", "corrupt"])


def test_stream_must_end_with_its_marker():
    save_ipc("x.arrows", pa.table({"x": [1]}))
    data = Path("x.arrows").read_bytes()
    for content in (data[:-8], data + data):
        Path("x.arrows").write_bytes(content)
        assert_raises_without_side_effects(arrayctl.convert, "x.arrows", match="end-of-stream marker")


def test_hugging_face_dataset():
    import datasets

    images = create_random_array("uint8", (10, 3, 4))
    frames = [np.full((index % 3, 2), index, np.float32) for index in range(10)]
    features = datasets.Features(
        image=datasets.Array2D((3, 4), "uint8"),
        frames=datasets.Array2D((None, 2), "float32"),
        label=datasets.ClassLabel(names=["a", "b"]),
    )
    dataset = datasets.Dataset.from_dict({"image": images, "frames": frames, "label": [0, 1] * 5}, features)
    datasets.DatasetDict(train=dataset).save_to_disk("sets", num_shards={"train": 3})
    dataset.to_parquet("x.parquet")
    expected = {"image": images, "label": np.array([0, 1] * 5), **create_ragged("frames", frames, "f4", (2,))}
    assert_bitwise_equal(convert_and_load("sets/train")[0], expected)
    assert_bitwise_equal(convert_and_load("x.parquet")[0], expected)
    # In a new process, the extension types are not registered.
    result = run_cli("convert sets x.parquet -o out", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    assert " pandas\n" not in result.stderr
    assert_bitwise_equal([load_with_library(f"out/{name}.pt") for name in ("train", "x")], [expected] * 2)

    state = Path("sets/train/state.json")
    options = {"output": state, "format": "pt", "force": True}
    assert_raises_without_side_effects(arrayctl.convert, "sets/train", match="an input", **options)
    os.remove("sets/train/data-00001-of-00003.arrow")
    assert_raises_without_side_effects(arrayctl.convert, "sets/train", match="data-00001-of-00003.arrow")
    state.write_text(json.dumps({"_data_files": [{"filename": "../../x.parquet"}]}))
    assert_raises_without_side_effects(arrayctl.convert, "sets/train", match="in the same directory")

"""Seeded chains of random commands, compared with numpy. Each output is the input of the next command."""

import numpy as np
import pytest

import arrayctl
from tests.support import as_numpy, assert_bitwise_equal, get_output_paths, load_with_library

TEXT_KEYS = ["names", "words"]
WIDER_DTYPES = {"float16": "float32", "float32": "float64"}


def create_table(rng):
    """Return columns by key. A ragged column is a list of arrays, and `classes` is replicated."""
    row_count = int(rng.integers(4, 60))
    lengths = rng.integers(0, 12, row_count) * (rng.random(row_count) < 0.8)
    lengths[rng.integers(row_count)] = rng.choice([1, 700])
    return {
        "id": rng.permutation(row_count),
        "x": rng.normal(size=(row_count, 3, 2)).astype("f2"),
        "names": np.array([f"näme {index}" * (index % 3) for index in range(row_count)], object),
        "tokens": [rng.integers(0, 1000, (length, 2), np.int16) for length in lengths],
        "words": [np.array([f"w{i}" for i in rng.integers(0, 99, n)], object) for n in lengths[::-1] % 5],
        "classes": np.arange(3, dtype="u1"),
    }


def take_rows(table, indexes):
    return {
        key: column
        if key == "classes"
        else [column[i] for i in indexes]
        if isinstance(column, list)
        else column[indexes]
        for key, column in table.items()
    }


def flatten_table(table, like):
    """Return the stored arrays of `table`. `like` supplies the types of empty ragged columns."""
    arrays = {}
    for key, column in table.items():
        if isinstance(column, list):
            lengths = np.array(list(map(len, column)), np.int64)
            arrays[f"{key}/values"] = np.concatenate([like[key][0][:0], *column])
            arrays[f"{key}/lengths"] = lengths
            arrays[f"{key}/offsets"] = np.cumulative_sum(lengths, include_initial=True).astype(np.int32)
        else:
            arrays[key] = column
    return arrays


def assert_file_equal(path, expected):
    actual = load_with_library(path)
    assert set(actual) == set(expected)
    for key, values in expected.items():
        if values.dtype == object:
            strings = [item.decode() if isinstance(item, bytes) else item for item in actual[key]]
            assert strings == values.tolist()
        else:
            assert_bitwise_equal(
                actual[key] if isinstance(actual[key], np.ndarray) else as_numpy(actual[key]), values
            )


def choose_transforms(rng, table, source, step):
    """Return random inputs and options for `source`, and the table that they make of `table`."""
    inputs, options = source, {"whole": "classes"}
    if rng.random() < 0.25:
        inputs, options["concat"] = [source, source], True
        table = take_rows(table, np.tile(np.arange(len(table["id"])), 2))
    if rng.random() < 0.3 and len(table["id"]) > 3:
        options["rows"] = slice(int(rng.integers(2)), int(rng.choice([-1, 999])), int(rng.integers(1, 3)))
        table = take_rows(table, np.arange(len(table["id"]))[options["rows"]])
    if rng.random() < 0.3:
        np.save(f"index{step}.npy", indexes := rng.integers(0, len(table["id"]), rng.integers(1, 50)))
        options["index"], table = f"index{step}.npy", take_rows(table, indexes)
    if rng.random() < 0.3:
        threshold = int(np.median(table["id"]))
        options["where"], table = (
            f"id>={threshold}",
            take_rows(table, np.flatnonzero(table["id"] >= threshold)),
        )
    if rng.random() < 0.2:
        options["truncate"] = f"tokens={(length := int(rng.integers(1, 9)))}"
        table = table | {"tokens": [row[:length] for row in table["tokens"]]}
    if rng.random() < 0.3 and (dtype := WIDER_DTYPES.get(table["x"].dtype.name)):
        options["to"], table = dtype, table | {"x": table["x"].astype(dtype)}
    return inputs, options, table


@pytest.mark.parametrize("has_tiny_blocks", [False, True])
@pytest.mark.parametrize("seed", range(16))
def test_random_chain(seed, has_tiny_blocks, request):
    if has_tiny_blocks:
        request.getfixturevalue("tiny_blocks")
    rng = np.random.default_rng([seed, has_tiny_blocks])
    table, source = create_table(rng), "input.npz"
    arrays = flatten_table(table, table)
    save = np.savez_compressed if rng.random() < 0.5 else np.savez
    save(source, **{key: v.astype(str) if v.dtype == object else v for key, v in arrays.items()})
    for step in range(5):
        inputs, options, table = choose_transforms(rng, table, source, step)
        format_name = str(rng.choice(["pt", "npz", "h5", *["safetensors"] * (step > 1)]))
        options |= {"format": format_name, "threads": int(rng.integers(1, 4))}
        if format_name == "h5" and rng.random() < 0.5:
            options["compress"] = "gzip"
        if format_name == "safetensors" and "names" in table:
            options["exclude"] = TEXT_KEYS
            table = {key: column for key, column in table.items() if key not in TEXT_KEYS}
        row_count, file_count = len(table["id"]), int(rng.integers(1, 8))
        if rng.random() < 0.3:
            source, file_count = f"{step}.{format_name}", 1
            report = arrayctl.convert(inputs, output=source, **options)
        else:
            if rng.random() < 0.5:
                options["shuffle"] = step
                table = take_rows(table, np.random.RandomState(step).permutation(row_count))
            report = arrayctl.shard(inputs, file_count, output=(source := f"{step}.shards"), **options)
        parts = np.array_split(np.arange(row_count), file_count)
        for path, indexes in zip(get_output_paths(report), parts, strict=True):
            assert_file_equal(path, flatten_table(take_rows(table, indexes), table))

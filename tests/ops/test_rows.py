"""The row transforms, alone and combined, against numpy."""

import operator
import os
import subprocess
from itertools import pairwise

import h5py
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import arrayctl
from tests.support import (
    CLI_COMMAND,
    as_numpy,
    assert_bitwise_equal,
    create_random_array,
    create_unique_filename,
    get_output_paths,
    load_with_library,
    run_cli,
)

OPERATORS = {"==": operator.eq, "!=": operator.ne, "<": operator.lt, ">=": operator.ge}
OUTPUT_SUFFIXES = [".pt", ".npz", ".h5", ".safetensors"]


def write_gzip_hdf5(path, arrays):
    with h5py.File(path, "w") as file:
        for key, array in arrays.items():
            chunks = (min(len(array), 7), *array.shape[1:]) if array.size else None
            file.create_dataset(key, data=array, chunks=chunks, compression="gzip" if chunks else None)


WRITERS = [
    (".npz", lambda path, arrays: np.savez(path, **arrays)),
    (".npz", lambda path, arrays: np.savez_compressed(path, **arrays)),
    (".h5", write_gzip_hdf5),
    (".pt", lambda path, arrays: torch.save({k: torch.from_numpy(a) for k, a in arrays.items()}, path)),
]


def flatten_arrays(tree, prefix=""):
    if not isinstance(tree, dict):
        return {prefix[:-1]: as_numpy(tree) if isinstance(tree, torch.Tensor) else tree}
    return {k: a for name, v in tree.items() for k, a in flatten_arrays(v, f"{prefix}{name}/").items()}


def pad_rows(rows, length, template, value):
    padded = np.full((len(rows), length, *template.shape[1:]), value, template.dtype)
    for out, row in zip(padded, rows, strict=True):
        out[: len(row)] = row
    return padded


def get_lengths(rows, dtype=np.int64):
    return np.array([len(row) for row in rows], dtype)


@st.composite
def draw_selection(draw, labels, lengths):
    """Return options that select at least one row, and the rows that they select."""
    rows, options = np.arange(len(labels)), {}
    bounds = draw(st.slices(len(rows)))
    if draw(st.booleans()) and len(rows[bounds]):
        rows, options["rows"] = rows[bounds], bounds
    if len(rows) and (kind := draw(st.sampled_from([None, None, "mask", "indexes"]))):
        rng = np.random.default_rng(draw(st.integers(0, 9)))
        index = rng.integers(len(rows), size=draw(st.sampled_from([1, 5, 150])), dtype=np.uint16)
        index = np.isin(np.arange(len(rows)), index) if kind == "mask" else index
        rows, options["index"] = rows[index], create_unique_filename(".npy")
        np.save(options["index"], index)
    for key, values in (("label", labels), ("text/lengths", lengths)):
        symbol, value = draw(st.sampled_from(list(OPERATORS))), draw(st.integers(0, 3))
        if draw(st.booleans()) and (mask := OPERATORS[symbol](values[rows], value)).any():
            rows, options["where"] = rows[mask], [*options.get("where", ()), f"{key} {symbol} {value}"]
    return options, rows


def check_pipeline(data, reshape):
    rng = np.random.default_rng(data.draw(st.integers(0, 99)))
    row_count, row_shape = data.draw(st.sampled_from([90, 0, 1, 5])), data.draw(st.sampled_from([(), (2, 3)]))
    choices = data.draw(st.sampled_from([[0, 1, 2, 3, 9], [0], [1] * 30 + [700], [30, 40]]))
    lengths, labels = rng.choice(choices, row_count).astype(np.int16), rng.integers(4, size=row_count)
    values = create_random_array("int16", (lengths.sum(), *row_shape))
    dense = create_random_array("float32", (row_count, *row_shape))
    suffix, write = data.draw(st.sampled_from(WRITERS))
    source = create_unique_filename(suffix)
    write(source, {"text/values": values, "text/lengths": lengths, "label": labels, "x": dense})

    options, selected = data.draw(draw_selection(labels, lengths))
    rows = [values[lengths[:row].sum() :][: lengths[row]] for row in selected]
    if max_length := data.draw(st.sampled_from([None, None, 1, 4, 35, 40_000])):
        rows, options["truncate"] = [row[:max_length] for row in rows], max_length
    joined, longest = np.concatenate([values[:0], *rows]), max(map(len, rows), default=0)
    expected = {"label": labels[selected], "x": dense[selected], "text/lengths": get_lengths(rows, np.int16)}
    if reshape:
        options["pad_value"] = -7
    if reshape in ("chunk", "bin_pack"):
        options["exclude"], expected = ["x", "label"], {}
    if reshape is None:
        expected["text/values"] = joined
    elif reshape == "pad":
        options["pad"] = data.draw(st.sampled_from(["max", longest + 3]))
        length = longest if options["pad"] == "max" else options["pad"]
        expected["text/padded"] = pad_rows(rows, length, values, -7)
    elif reshape == "chunk":
        length = options["chunk"] = data.draw(st.sampled_from([1, 3, 16, 200]))
        options["drop_last"] = len(joined) >= length and data.draw(st.booleans())
        starts = range(0, len(joined) - (length - 1) * options["drop_last"], length)
        chunks = [joined[start : start + length] for start in starts]
        expected = {"text/padded": pad_rows(chunks, length, values, -7), "text/lengths": get_lengths(chunks)}
    else:
        options["bin_pack"] = longest + data.draw(st.sampled_from([1, 20]))

    if output_suffix := data.draw(st.sampled_from([None, *OUTPUT_SUFFIXES])):
        output = create_unique_filename(output_suffix)
        plan = arrayctl.convert(source, output=output, dry_run=True, **options)
        assert not os.path.exists(output)
        assert arrayctl.convert(source, output=output, threads=2, **options)["outputs"] == plan["outputs"]
        actual = flatten_arrays(load_with_library(output))
    else:
        actual = flatten_arrays(arrayctl.load(source, threads=2, **options))

    if reshape == "bin_pack":
        source_rows, offsets = actual["text/segments/values/row"], actual["text/segments/offsets"]
        assert sorted(source_rows) == sorted(selected)
        packed_rows = [dict(zip(selected, rows, strict=True))[row] for row in source_rows]
        bins = [np.concatenate(packed_rows[start:stop]) for start, stop in pairwise(offsets)]
        expected = {
            "text/padded": pad_rows(bins, options["bin_pack"], values, -7),
            "text/lengths": get_lengths(bins),
            "text/segments/values/row": source_rows,
            "text/segments/values/length": get_lengths(packed_rows),
            "text/segments/lengths": np.diff(offsets),
            "text/segments/offsets": offsets,
        }
    assert_bitwise_equal(actual, expected)


@pytest.mark.parametrize("reshape", [None, "pad", "chunk", "bin_pack"])
@settings(max_examples=8)
@given(data=st.data())
def test_random_pipelines(reshape, data):
    check_pipeline(data, reshape)


@pytest.mark.parametrize("reshape", [None, "pad", "chunk", "bin_pack"])
@settings(max_examples=15)
@given(data=st.data())
def test_random_pipelines_with_tiny_blocks(tiny_blocks, reshape, data):
    check_pipeline(data, reshape)


@pytest.fixture
def documents():
    """Write tokens.npy, whose tokens are distinct, and lengths.npy. Return the rows."""
    lengths = np.random.default_rng(0).integers(12, size=200)
    tokens = np.arange(1, lengths.sum() + 1, dtype=np.int32)
    np.save("tokens.npy", tokens)
    np.save("lengths.npy", lengths)
    return np.split(tokens, lengths.cumsum()[:-1])


def load_tokens(paths):
    """Return the tokens of padded shards, without their padding."""
    shards = [flatten_arrays(load_with_library(path)) for path in paths]
    rows = (row[:length] for s in shards for row, length in zip(s["padded"], s["lengths"], strict=True))
    return np.concatenate(list(rows))


@pytest.mark.parametrize("flag", ["pad", "chunk", "bin_pack"])
@pytest.mark.parametrize("format", ["pt", "h5"])
def test_every_token_appears_once_after_sharding_twice(tiny_blocks, documents, flag, format):
    options = {"lengths": "lengths.npy", flag: 16, "format": format}
    first = arrayctl.shard("tokens.npy", 3, shuffle=1, output="first", **options)
    second = arrayctl.shard("first", 2, shuffle=2, output="second")
    for report in (first, second):
        assert_bitwise_equal(np.sort(load_tokens(get_output_paths(report))), np.concatenate(documents))


@pytest.mark.parametrize("flag", ["chunk", "bin_pack"])
def test_no_document_is_in_two_sets(documents, flag):
    options = {"lengths": "lengths.npy", "where": "lengths>=2", flag: 16, "ratio": "train=3,val=1"}
    paths = get_output_paths(arrayctl.shard("tokens.npy", shuffle=0, **options))
    train, val = (set(load_tokens([path])) for path in paths)
    for document in documents:
        assert (set(document) <= train) != (set(document) <= val) or len(document) < 2
    if flag == "bin_pack":
        rows = torch.load(paths[1])["segments/values/row"]
        assert {token for row in rows for token in documents[row]} == val


def test_plain_array_is_chunked_before_it_is_shuffled(documents):
    report = arrayctl.shard("tokens.npy", chunk=8, drop_last=True, ratio="train=3,val=1", shuffle=0)
    chunks = np.concatenate([torch.load(path)["padded"] for path in get_output_paths(report)])
    tokens = np.concatenate(documents)
    assert_bitwise_equal(chunks[chunks[:, 0].argsort()], tokens[: len(tokens) // 8 * 8].reshape(-1, 8))


@pytest.mark.parametrize("flag", ["pad", "chunk", "bin_pack"])
def test_bare_cast_skips_index_arrays(documents, flag):
    arrayctl.convert("tokens.npy", lengths="lengths.npy", output="padded.npz", **{flag: 16})
    for tensors in (
        arrayctl.load("tokens.npy", "int16", lengths="lengths.npy", **{flag: 16}),
        arrayctl.load("padded.npz", "int16"),
    ):
        assert tensors.pop("padded").dtype == torch.int16
        assert {tensor.dtype for tensor in tensors.values()} == {torch.int64}


@pytest.mark.parametrize("flags", ["--pad 11", "--rows 5::3 --where lengths>3 --truncate 6 --bin-pack 9"])
def test_from_pipe_to_pipe(documents, flags):
    arguments = ["--lengths", "lengths.npy", *flags.split()]
    run_cli(["convert", "tokens.npy", *arguments, "-o", "expected.pt"])
    with open("tokens.npy", "rb") as file:
        command = [*CLI_COMMAND, "convert", "-", *arguments, "-o", "-"]
        result = subprocess.run(command, input=file.read(), capture_output=True, check=True)
    with open("actual.pt", "wb") as file:
        file.write(result.stdout)
    assert_bitwise_equal(torch.load("actual.pt"), torch.load("expected.pt"))


def test_records(tiny_blocks):
    records = create_random_array(np.dtype([(f"f{i}", "<i2") for i in range(6)] + [("v", "u1", 3)]), (400,))
    np.save("records.npy", records)
    np.save("lengths.npy", np.arange(400).reshape(200, 2)[:, 0] % 4 + 1)
    expected = records[::-2][records[::-2]["f1"] > 0]
    actual = arrayctl.load("records.npy", rows="::-2", where="f1>0")
    assert_bitwise_equal(actual, {name: expected[name] for name in records.dtype.names})
    actual = arrayctl.load("records.npy", lengths="lengths.npy", truncate=2, pad=2)
    rows = [row[:2] for row in np.split(records, np.load("lengths.npy").cumsum()[:-1])]
    padded = pad_rows(rows, 2, records, 0)
    for name in records.dtype.names:
        assert_bitwise_equal(actual[f"{name}/padded"], padded[name])


def test_text_and_lists():
    np.savez("x.npz", **{"w/values": np.array(list("abcdef")), "w/lengths": [1, 3, 0, 2], "n": list("pqrs")})
    actual = arrayctl.load("x.npz", rows="::-1", where="n != 'r'", truncate=2, pad=2, pad_value="<pad>")
    assert actual["w/padded"] == [["e", "f"], ["b", "c"], ["a", "<pad>"]]
    assert actual["n"] == ["s", "q", "p"]
    torch.save({"x": torch.arange(3), "paths": ["a", "b", "c"], "classes": ["u"], "step": 7}, "x.pt")
    expected = {"x": np.array([1, 2]), "paths": ["b", "c"], "classes": ["u"], "step": 7}
    assert_bitwise_equal(arrayctl.load("x.pt", where="x>0"), expected)
    assert_bitwise_equal(arrayctl.load("x.pt", where="paths!=a"), expected)
    torch.save([1, 2], "index.pt")
    assert_bitwise_equal(arrayctl.load("x.pt", index="index.pt"), expected)


def test_nested_checkpoint_keeps_padded_keys():
    text = {"values": torch.arange(3), "lengths": torch.tensor([1, 2])}
    torch.save({"data": {"text": text, "y": torch.ones(2)}, "step": 1}, "nested.pt")
    padded = {"padded": torch.tensor([[0, 0], [1, 2]]), "lengths": text["lengths"]}
    expected = {"data": {"text": padded, "y": torch.ones(2)}, "step": 1}
    assert_bitwise_equal(arrayctl.load("nested.pt", pad="max"), expected)


def test_globs_select_columns():
    arrays = {f"{key}/values": np.arange(5.0) for key in "abc"} | {f"{key}/lengths": [2, 3] for key in "abc"}
    np.savez("x.npz", **arrays)
    actual = arrayctl.load("x.npz", truncate="a=1", pad=["a=2", "b=max"], pad_value=["b=-inf", 9])
    assert actual["a/padded"].tolist() == [[0, 9], [2, 9]]
    assert actual["b/padded"].tolist() == [[0, 1, -np.inf], [2, 3, 4]]
    assert actual["c/values"].tolist() == [0, 1, 2, 3, 4]


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("flag", ["pad", "chunk", "bin_pack"])
def test_cuda_gives_the_cpu_result(documents, flag):
    options = {"lengths": "lengths.npy", "where": "lengths>1", "truncate": 9, flag: 16}
    expected = arrayctl.load("tokens.npy", "int16", **options)
    assert_bitwise_equal(arrayctl.load("tokens.npy", "int16", device="cuda", **options), expected)
    arrayctl.cast("tokens.npy", "int16", device="cuda", output="out.pt", **options)
    assert_bitwise_equal(torch.load("out.pt"), expected)

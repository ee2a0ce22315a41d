"""Model directories. The fixtures have transformers' layout, and are read back with safetensors and torch."""

import json
import os
from pathlib import Path

import pytest
import safetensors
import safetensors.torch
import torch

import arrayctl
from tests.support import assert_bitwise_equal, assert_raises_without_side_effects, run_cli

SAVERS = {"model.safetensors": safetensors.torch.save_file, "pytorch_model.bin": torch.save}


def write_model(filename="model.safetensors", is_sharded=True):
    """Write the directory `m`, and return its state dict."""
    generator = torch.Generator().manual_seed(0)
    state = {f"h.{index}.weight": torch.randn(40, 50, generator=generator) for index in range(6)}
    state["position_ids"] = torch.arange(1000)
    os.makedirs("m/pooling")
    os.mkdir("m/.git")
    config = {"torch_dtype": "float32", "text_config": {"dtype": "float32"}, "labels": {"dtype": "string"}}
    Path("m/config.json").write_text(json.dumps(config))
    for name in ("tokenizer.json", "pooling/config.json", "tf_model.h5", ".git/HEAD"):
        Path("m", name).write_text(name)
    stem, suffix = os.path.splitext(filename)
    weight_map = {
        key: f"{stem}-0000{1 + (index > 2)}-of-00002{suffix}" if is_sharded else filename
        for index, key in enumerate(state)
    }
    for name in set(weight_map.values()):
        SAVERS[filename]({key: state[key] for key in state if weight_map[key] == name}, f"m/{name}")
    if is_sharded:
        index = {"metadata": {"total_size": 56_000, "total_parameters": 12_000}, "weight_map": weight_map}
        Path(f"m/{filename}.index.json").write_text(json.dumps(index))
    return state


def read_model(directory):
    """Return the state dict of `directory`, and check its index if it has one."""
    state, weight_map = {}, {}
    for path in sorted(Path(directory).iterdir()):
        if path.suffix == ".safetensors":
            assert safetensors.safe_open(path, "pt").metadata()["format"] == "pt"
        if path.suffix in (".safetensors", ".bin"):
            tensors = torch.load(path) if path.suffix == ".bin" else safetensors.torch.load_file(path)
            state |= tensors
            weight_map |= dict.fromkeys(tensors, path.name)
    for path in Path(directory).glob("*.index.json"):
        index = json.loads(path.read_text())
        assert index["weight_map"] == weight_map
        assert index["metadata"]["total_size"] == sum(tensor.nbytes for tensor in state.values())
    return state


def cast_floats(state):
    return {key: tensor.bfloat16() if tensor.is_floating_point() else tensor for key, tensor in state.items()}


def list_names(directory):
    return {str(path.relative_to(directory)) for path in Path(directory).rglob("*") if path.is_file()}


@pytest.mark.parametrize("filename", SAVERS)
@pytest.mark.parametrize("is_sharded", [False, True])
def test_cast_keeps_the_layout(filename, is_sharded):
    state = write_model(filename, is_sharded)
    report = arrayctl.cast("m", "bfloat16", output="out/")
    assert_bitwise_equal(read_model("out"), cast_floats(state))
    assert list_names("out") == list_names("m") - {"tf_model.h5", ".git/HEAD"}
    assert any("skipped: tf_model.h5" in note for note in report["notes"])
    assert Path("out/pooling/config.json").read_text() == "pooling/config.json"
    expected = {
        "torch_dtype": "bfloat16",
        "text_config": {"dtype": "bfloat16"},
        "labels": {"dtype": "string"},
    }
    assert json.loads(Path("out/config.json").read_text()) == expected


def test_directory_and_index_are_one_state_dict():
    state = write_model()
    torch.save({"stale": torch.ones(1)}, "m/pytorch_model.bin")
    for source in ("m", "m/model.safetensors.index.json"):
        arrayctl.convert(source, output="merged.pt", force=True)
        assert_bitwise_equal(torch.load("merged.pt"), state)
        assert arrayctl.diff(source, "merged.pt")["equal"]
        assert {row["key"] for row in arrayctl.info(source)["arrays"]} == set(state)
    with pytest.warns(UserWarning, match="pytorch_model.bin"):
        assert_bitwise_equal(arrayctl.load("m:h.4.weight"), state["h.4.weight"])


def test_format_and_keys_may_change():
    state = write_model("pytorch_model.bin")
    run_cli("convert m --format safetensors --rename h.=layers. -o out")
    assert_bitwise_equal(
        read_model("out"), {key.replace("h.", "layers."): value for key, value in state.items()}
    )
    assert {"model-00002-of-00002.safetensors", "model.safetensors.index.json"} < list_names("out")
    assert Path("out/config.json").read_bytes() == Path("m/config.json").read_bytes()


@pytest.mark.parametrize("source", ["m", "merged.pt"])
def test_shard_by_key(source):
    torch.save(state := write_model(), "merged.pt")
    run_cli(f"shard {source} --by-key --max-size 8500 --to bfloat16 -o out")
    assert_bitwise_equal(read_model("out"), cast_floats(state))
    sizes = {path.name: path.stat().st_size for path in Path("out").glob("*.safetensors")}
    # In its file, safetensors puts the int64 tensor before the fourth weight.
    file_count = 5 if source == "m" else 4
    assert sorted(sizes) == [f"model-0000{n + 1}-of-0000{file_count}.safetensors" for n in range(file_count)]
    assert max(sizes.values()) <= 8500 and os.path.exists("out/config.json") == (source == "m")
    (note,) = arrayctl.shard("merged.pt", max_size=10, by_key=True, output="tiny")["notes"]
    assert "alone in a file" in note and len(read_model("tiny")) == len(list_names("tiny")) - 1


def test_force_replaces_only_a_model():
    state = write_model()
    arrayctl.shard("m", max_size=9000, by_key=True, output="out")
    assert_raises_without_side_effects(arrayctl.convert, "m", output="out", match="--force")
    assert_raises_without_side_effects(
        arrayctl.convert, "m", output="m", force=True, match="m exists already"
    )
    Path("out/notes.txt").touch()
    assert_raises_without_side_effects(arrayctl.convert, "m", output="out", force=True, match="notes.txt")
    os.unlink("out/notes.txt")
    arrayctl.cast("m", "bfloat16", output="out", force=True)
    assert_bitwise_equal(read_model("out"), cast_floats(state))
    assert_raises_without_side_effects(
        arrayctl.convert, "out", output="out", force=True, match="and an input"
    )


@pytest.mark.parametrize(
    ("weight_map", "fragment"),
    [
        ({"x": "model-00003-of-00002.safetensors"}, "model-00003-of-00002.safetensors' is missing"),
        ({"x": "model-00001-of-00002.safetensors"}, "lists 'x'"),
        ({"x": "../secret.safetensors"}, "expected a file in the same directory"),
        ({"x": "model.safetensors.index.json"}, "expected weights"),
        ({"x": 5}, "corrupt"),
    ],
)
def test_inconsistent_index(weight_map, fragment):
    write_model()
    Path("m/model.safetensors.index.json").write_text(json.dumps({"weight_map": weight_map}))
    assert_raises_without_side_effects(arrayctl.convert, "m", output="out/", match=fragment)


def test_links_are_followed_only_to_the_blobs():
    state = write_model(is_sharded=False)
    os.mkdir("blobs")
    for name in ("config.json", "model.safetensors", "tokenizer.json"):
        os.rename(f"m/{name}", f"blobs/{name}")
        os.symlink(f"../blobs/{name}", f"m/{name}")
    arrayctl.convert("m", output="out/")
    assert_bitwise_equal(read_model("out"), state)
    Path("secret").write_text("key")
    os.symlink("../secret", "m/vocab.txt")
    assert_raises_without_side_effects(arrayctl.convert, "m", output="other/", match="--follow-outside")
    arrayctl.convert("m", output="other/", follow_outside=True)
    assert Path("other/vocab.txt").read_text() == "key"

"""--stack and --pack, against `np.stack` and `np.concatenate`."""

import os
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import arrayctl
from tests.commands.ragged import create_ragged_dict
from tests.support import (
    assert_bitwise_equal,
    assert_raises_without_side_effects,
    convert_and_load,
    create_random_array,
    create_unique_filename,
    run_cli,
)


def stack_arrays(key, arrays, is_ragged=False):
    if not is_ragged and len({array.shape for array in arrays}) == 1:
        return {key: np.stack(arrays)}
    return {f"{key}/{name}": array for name, array in create_ragged_dict(arrays, arrays[0]).items()}


@settings(max_examples=60)
@given(
    st.lists(st.sampled_from([0, 2, 2, 2, 700]), min_size=1, max_size=12),
    st.sampled_from([(), (3,), (0,)]),
    st.sampled_from(["directory", "h5", "pt", "objects"]),
    st.booleans(),
)
def test_episodes(tiny_blocks, lengths, row_shape, container, is_ragged):
    episodes = [
        {"obs": create_random_array("int16", (n, *row_shape), i), "goal": np.full(3, i), "id": np.array(i)}
        for i, n in enumerate(lengths)
    ]
    path = create_unique_filename()
    if container == "directory":
        os.mkdir(path)
        for index, episode in enumerate(episodes):
            (np.savez_compressed if index % 2 else np.savez)(f"{path}/{index}.npz", **episode)
    elif container == "h5":
        with h5py.File(path, "w") as file:
            file.update({f"{i}/{k}": v for i, episode in enumerate(episodes) for k, v in episode.items()})
    elif container == "pt":
        torch.save([{k: torch.from_numpy(v) for k, v in episode.items()} for episode in episodes], path)
    else:
        np.save(path := f"{path}.npy", np.array(episodes, object))
    expected = {"id": np.arange(len(lengths)), "names": list(map(str, range(len(lengths))))}
    for key in ("obs", "goal"):
        expected |= stack_arrays(key, [episode[key] for episode in episodes], is_ragged)
    assert_bitwise_equal(convert_and_load(path, stack=True, ragged=is_ragged)[0], expected)


@pytest.mark.parametrize("lengths", [(2, 2), (2, 0, 3)])
def test_object_array_of_arrays(lengths):
    rows = np.empty(len(lengths), object)
    rows[:] = [create_random_array("int32", (length, 3), length) for length in lengths]
    np.save("rows.npy", rows)
    names = {"names": list(map(str, range(len(rows))))}
    assert_bitwise_equal(
        convert_and_load("rows.npy", stack=True)[0], stack_arrays("data", list(rows)) | names
    )
    assert_bitwise_equal(
        convert_and_load("rows.npy", pack=True)[0], create_ragged_dict(rows, rows[0]) | names
    )


def test_list_of_number_lists():
    torch.save([[1, 2], [], [3]], "x.pt")
    expected = stack_arrays("data", [np.array([1, 2]), np.arange(0), np.array([3])])
    assert_bitwise_equal(convert_and_load("x.pt", stack=True)[0], expected | {"names": ["0", "1", "2"]})
    assert_bitwise_equal(convert_and_load("x.pt", concat=True)[0], np.array([1, 2, 3]))


def test_python_values_become_columns():
    samples = [(torch.ones(2), 1, "a", [1, 2], None), (torch.zeros(2), 2.5, "b", [], None)]
    torch.save(samples, "x.pt")
    expected = {
        "0": np.float32([[1, 1], [0, 0]]),
        "1": np.array([1, 2.5]),
        "2": ["a", "b"],
        "4": [None, None],
    }
    expected |= stack_arrays("3", [np.array([1, 2]), np.arange(0)])
    assert_bitwise_equal(convert_and_load("x.pt", stack=True)[0], expected | {"names": ["0", "1"]})


def test_names_are_unique():
    paths = ["a/x/u.npy", "b/x/u.npy", "v.npy", "v.pt", "w.npy"]
    for path in paths:
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        torch.save(torch.ones(1, dtype=torch.float64), path) if path == "v.pt" else np.save(path, np.ones(1))
    actual, _ = convert_and_load([*paths, "other=w.npy"], stack=True, ragged=True)
    assert actual["names"][:4] == ["a/x/u", "b/x/u", "v.npy", "v.pt"] and actual["names"][5] == "other"
    assert (
        actual["names"][4] == "w" and len(set(convert_and_load(paths[:1] * 2, stack=True)[0]["names"])) == 2
    )


def test_members_with_their_own_names_and_replicated_arrays():
    for index in range(2):
        np.savez(f"{index}.npz", names=["hip", "knee"], x=[index])
    actual, notes = convert_and_load(["0.npz", "1.npz"], stack=True, whole="names")
    assert_bitwise_equal(
        actual, {"names": ["hip", "knee"], "x": np.array([[0], [1]]), "member_names": ["0", "1"]}
    )
    assert "member_names" in notes


@pytest.fixture
def robot_file():
    with h5py.File("robot.h5", "w") as file:
        for index in range(3):
            file.update({f"data/demo_{index}/{key}": np.full(2, index) for key in ("action", "qpos")})


@pytest.mark.parametrize(
    ("options", "names", "keys"),
    [
        ({"key": "action"}, [0, 1, 2], ["action"]),
        ({"key": "*/qpos"}, [0, 1, 2], ["qpos"]),
        ({"key": "demo_[02]"}, [0, 2], ["action", "qpos"]),
        ({"key": "action", "exclude": "demo_1"}, [0, 2], ["action"]),
    ],
)
def test_globs_select_columns_or_members(robot_file, options, names, keys):
    expected = dict.fromkeys(keys, np.array([names, names]).T) | {"names": [f"demo_{i}" for i in names]}
    assert_bitwise_equal(convert_and_load("robot.h5:data", stack=True, **options)[0], expected)


def test_key_does_not_drop_a_member_that_lacks_it(robot_file):
    with h5py.File("robot.h5", "a") as file:
        del file["data/demo_1/action"]
    options = {"stack": True, "key": "action"}
    assert_raises_without_side_effects(
        arrayctl.convert, "robot.h5:data", match="--exclude 'demo_1'", **options
    )
    assert convert_and_load("robot.h5:data", exclude="demo_1", **options)[0]["names"] == ["demo_0", "demo_2"]
    assert_raises_without_side_effects(
        arrayctl.convert,
        "robot.h5:data",
        stack=True,
        match=["robot.h5:data/demo_0", "data/demo_1", "'action'"],
    )


def test_members_that_disagree():
    np.savez("a.npz", x=np.ones((2, 3), "f4"), y=[1])
    np.savez("b.npz", x=np.ones((2, 4), "f4"), y=[1])
    np.savez("c.npz", x=np.full((2, 3), 1e9), y=[1])
    np.save("d.npy", [1])
    for other, fragments in (
        ("b.npz", ["b.npz:x has shape (2, 4)", "a.npz:x has (2, 3)"]),
        ("c.npz", ["c.npz:x is float64", "a.npz:x is float32", "--to 'x=DTYPE'"]),
        ("d.npy", ["d.npy is a single item", "a.npz"]),
    ):
        assert_raises_without_side_effects(arrayctl.convert, ["a.npz", other], stack=True, match=fragments)
    assert convert_and_load(["a.npz", "c.npz"], stack=True, to="x=float32")[0]["x"][1, 0, 0] == 1e9
    assert_raises_without_side_effects(
        arrayctl.cast, ["c.npz", "c.npz"], "half", stack=True, match=["c.npz:x", "index (0, 0)"]
    )


def test_pack_takes_hdf5_children_in_natural_order():
    with h5py.File("x.h5", "w") as file:
        file.update({str(index): [index] for index in range(12)})
    actual, _ = convert_and_load("x.h5", pack=True)
    assert actual["values"].tolist() == list(range(12)) and actual["names"] == list(map(str, range(12)))


def test_pack_does_not_interleave_keys(robot_file):
    for index in range(2):
        np.savez(f"{index}.npz", action=[index], qpos=[index])
        np.savez(f"clips{index}.npz", **{f"a{index}": [1], f"b{index}": [2]})
    for inputs in (["0.npz", "1.npz"], "robot.h5:data"):
        assert_raises_without_side_effects(arrayctl.convert, inputs, pack=True, match=["'qpos'", "--stack"])
        assert list(convert_and_load(inputs, stack=True)[0]) == ["action", "qpos", "names"]
    names = convert_and_load(["clips0.npz", "clips1.npz"], pack=True)[0]["names"]
    assert names == ["clips0/a0", "clips0/b0", "clips1/a1", "clips1/b1"]


def test_remedies_for_an_output_that_is_too_small():
    os.mkdir("in")
    for index in range(4):
        np.save(f"in/{index}.npy", np.ones(index))
    error = assert_raises_without_side_effects(
        arrayctl.convert, "in", pack=True, output="all.npy", match=".npz"
    )
    assert "FILE:KEY" not in str(error)
    arrayctl.convert("in", pack=True, output="all.npz")
    assert_raises_without_side_effects(
        arrayctl.convert, "in", output="all.pt", match=["--merge", "--concat", "--stack"]
    )
    results = [convert_and_load("in", **{mode: True})[0] for mode in ("merge", "concat", "stack")]
    assert list(map(len, results)) == [4, 6, 4]


@pytest.mark.skipif(sys.platform == "win32", reason="needs a descriptor limit")
def test_more_members_than_descriptors():
    import resource

    os.mkdir("in")
    for index in range(400):
        np.savez(f"in/{index}.npz", x=np.full(index % 3, index), y=index)
    run_cli("convert in --stack", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256)))
    actual = torch.load("in.stacked.pt")
    assert_bitwise_equal(actual["x/values"], np.arange(400).repeat(np.arange(400) % 3))
    assert_bitwise_equal(actual["y"], np.arange(400))


def test_pack_of_one_array_is_named_after_its_file():
    np.save("x.npy", np.arange(3))
    arrayctl.convert("x.npy", pack=True, output="out.pt")
    assert torch.load("out.pt")["names"] == ["x"]


def test_key_that_is_also_the_name_of_a_member():
    torch.save([(torch.full((2,), index), torch.tensor(-index)) for index in range(3)], "pairs.pt")
    assert arrayctl.load("pairs.pt", stack=True, key="1")["1"].tolist() == [0, -1, -2]
    assert arrayctl.load("pairs.pt", concat=True, exclude="1")["0"].tolist() == [0, 0, 1, 1, 2, 2]
    assert arrayctl.load("pairs.pt", stack=True, exclude="1/*")["names"] == ["0", "2"]

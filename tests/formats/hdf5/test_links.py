"""HDF5 links, virtual datasets and external storage."""

import os

import h5py
import numpy as np
import pytest

import arrayctl
from tests.support import assert_bitwise_equal, assert_raises_without_side_effects, convert_and_load


@pytest.fixture(autouse=True)
def _create_link_targets():
    os.makedirs("data/sub")
    for path in ("data/sub/in.h5", "outside.h5"):
        with h5py.File(path, "w") as file:
            file.create_dataset("g/x", data=np.arange(4), compression="gzip")


def test_each_link_is_listed_once_and_cycles_are_skipped():
    with h5py.File("data/x.h5", "w") as file:
        file["g/x"] = np.arange(4)
        file["hard"], file["soft"], file["g/relative"] = (
            file["g/x"],
            h5py.SoftLink("/g/x"),
            h5py.SoftLink("x"),
        )
        file["g/root"], file["cycle"], file["dangling"] = (
            file["/"],
            h5py.SoftLink("/cycle"),
            h5py.SoftLink("/no/such"),
        )
        file["external"], file["indirect"] = (
            h5py.ExternalLink("sub/in.h5", "/g"),
            h5py.SoftLink("/external/x"),
        )
        file["missing_object"], file["self"] = (
            h5py.ExternalLink("sub/in.h5", "/none"),
            h5py.ExternalLink("x.h5", "/"),
        )
    actual, notes = convert_and_load("data/x.h5")
    assert_bitwise_equal(
        actual, dict.fromkeys(["g/x", "g/relative", "hard", "soft", "external/x", "indirect"], np.arange(4))
    )
    assert all(
        f":{name} is skipped" in notes for name in ("g/root", "cycle", "dangling", "missing_object", "self")
    )
    assert_raises_without_side_effects(
        arrayctl.convert,
        "data/x.h5",
        output="data/sub/in.h5",
        force=True,
        match="both an output and an input",
    )


def create_virtual_dataset(source, shape=(4,), selection=...):
    layout = h5py.VirtualLayout((2, 4), "i8")
    layout[0] = h5py.VirtualSource(source, "g/x", shape)[selection]
    with h5py.File("data/x.h5", "w") as file:
        file.create_virtual_dataset("v", layout, fillvalue=-1)


def test_virtual_datasets():
    create_virtual_dataset("sub/in.h5")
    assert convert_and_load("data/x.h5:v")[0].tolist() == [[0, 1, 2, 3], [-1] * 4]
    create_virtual_dataset("/moved/away/in.h5")
    assert_raises_without_side_effects(
        arrayctl.convert, "data/x.h5", match=["x.h5:v", "in.h5", "missing", "put it at"]
    )
    os.link("data/sub/in.h5", "data/in.h5")
    assert convert_and_load("data/x.h5:v")[0][0].tolist() == [0, 1, 2, 3]
    create_virtual_dataset("in.h5", (9,), slice(5, 9))
    assert_raises_without_side_effects(arrayctl.convert, "data/x.h5", match="smaller")
    with h5py.File("data/in.h5", "a") as file:
        del file["g/x"]
    assert_raises_without_side_effects(arrayctl.convert, "data/x.h5", match="missing")


def create_external_dataset(*storage):
    with h5py.File("data/x.h5", "w") as file:
        file.create_dataset("v", (4,), ">i2", external=list(storage))


def test_external_storage_is_relative_to_file():
    create_external_dataset(("a.bin", 1, 3), ("b.bin", 0, h5py.h5f.UNLIMITED))
    assert_raises_without_side_effects(arrayctl.convert, "data/x.h5", match=["a.bin", "missing", "put it at"])
    for name, data in (("data/a.bin", b"x\0\1\0"), ("data/b.bin", b"\2\0\3\0\4")):
        with open(name, "wb") as file:
            file.write(data)
    assert convert_and_load("data/x.h5:v")[0].tolist() == [1, 2, 3, 4]
    os.truncate("data/b.bin", 4)
    assert_raises_without_side_effects(
        arrayctl.convert, "data/x.h5", match=["b.bin", "expected 5 bytes, found 4"]
    )
    with open("data/b.bin", "ab") as file:
        file.write(b"\4")
    assert convert_and_load("data/x.h5:v")[0].tolist() == [1, 2, 3, 4]


def create_external_link(target):
    with h5py.File("data/x.h5", "w") as file:
        file["v"] = h5py.ExternalLink(target, "/g/x")


@pytest.mark.parametrize(
    "create_reference",
    [create_external_link, create_virtual_dataset, lambda target: create_external_dataset((target, 0, 8))],
)
@pytest.mark.parametrize("target", ["../outside.h5", "ABSOLUTE", "symlink.h5"])
def test_external_paths_require_follow_outside(create_reference, target):
    os.symlink("../outside.h5", "data/symlink.h5")
    create_reference(os.path.abspath("outside.h5") if target == "ABSOLUTE" else target)
    assert_raises_without_side_effects(arrayctl.convert, "data/x.h5", match="--follow-outside")
    assert convert_and_load("data/x.h5:v", follow_outside=True)[0].any()


def test_missing_external_file_is_an_error_until_it_is_excluded_or_restored():
    with h5py.File("data/x.h5", "w") as file:
        file["a"], file["link"] = [1], h5py.ExternalLink("/moved/in.h5", "/g")
        file["soft"] = h5py.SoftLink("/link/x")
    expected_path = os.path.realpath("data/in.h5")
    assert_raises_without_side_effects(
        arrayctl.convert, "data/x.h5", match=["x.h5:link", f"put it at {expected_path}", "--exclude 'link'"]
    )
    for key in ("soft", "link/x"):
        assert_raises_without_side_effects(arrayctl.load, f"data/x.h5:{key}", match="in.h5, is missing")
    assert list(convert_and_load("data/x.h5", exclude=["link", "soft"])[0]) == ["a"]
    os.link("data/sub/in.h5", expected_path)
    assert_bitwise_equal(arrayctl.load("data/x.h5:link/x"), np.arange(4))


def test_long_chain_of_links_is_an_error():
    with h5py.File("x.h5", "w") as file:
        file["link0"] = [1]
        for index in range(1, 18):
            file[f"link{index}"] = h5py.SoftLink(f"/link{index - 1}")
        assert_bitwise_equal(file["link16"][:], np.array([1]))
    assert_raises_without_side_effects(arrayctl.convert, "x.h5", match=["link17", "more than 16 links"])
    assert len(convert_and_load("x.h5", exclude="link17")[0]) == 17


@pytest.mark.parametrize("create_reference", [create_external_link, create_virtual_dataset])
def test_files_are_searched_in_the_order_of_hdf5(create_reference, monkeypatch):
    create_reference("t.h5")
    os.mkdir("links")
    os.mkdir("prefix")
    os.symlink("../data/x.h5", "links/x.h5")
    for variable in ("HDF5_EXT_PREFIX", "HDF5_VDS_PREFIX"):
        monkeypatch.setenv(variable, f"none{os.pathsep}prefix")
    # Each directory takes precedence over those before it.
    for value, directory in enumerate(["data", ".", "links", "prefix"], 1):
        with h5py.File(f"{directory}/t.h5", "w") as file:
            file["g/x"] = np.full(4, value)
        with h5py.File("links/x.h5") as file:
            expected = file["v"][:]
        assert expected.flat[0] == value
        is_outside = directory in (".", "prefix")
        if is_outside:
            assert_raises_without_side_effects(arrayctl.convert, "links/x.h5", match="--follow-outside")
        assert_bitwise_equal(arrayctl.load("links/x.h5:v", follow_outside=is_outside), expected)


def test_parent_of_a_symlinked_directory_is_that_of_its_target():
    os.makedirs("data/sub/deep")
    os.symlink("sub/deep", "data/deep")
    with h5py.File("data/in.h5", "w") as file:
        file["g/x"] = [9]
    create_external_link("deep/../in.h5")
    with h5py.File("data/x.h5") as file:
        assert arrayctl.load("data/x.h5:v").tolist() == file["v"][:].tolist() == [0, 1, 2, 3]


def test_external_storage_in_two_directories_is_ambiguous(monkeypatch):
    create_external_dataset(("a.bin", 0, 8))
    np.full(4, 1, ">i2").tofile("a.bin")
    assert_raises_without_side_effects(arrayctl.convert, "data/x.h5", match="--follow-outside")
    with h5py.File("data/x.h5") as file:
        assert_bitwise_equal(arrayctl.load("data/x.h5:v", follow_outside=True), file["v"][:])
    np.full(4, 2, ">i2").tofile("data/a.bin")
    assert_raises_without_side_effects(
        arrayctl.convert, "data/x.h5", match=["ambiguous", os.path.abspath("a.bin"), "HDF5_EXTFILE_PREFIX"]
    )
    for prefix, value in ((".", 1), ("data", 2), ("${ORIGIN}", 2)):
        monkeypatch.setenv("HDF5_EXTFILE_PREFIX", prefix)
        assert arrayctl.load("data/x.h5:v", follow_outside=True).tolist() == [value] * 4
    monkeypatch.delenv("HDF5_EXTFILE_PREFIX")
    monkeypatch.chdir("data")
    assert arrayctl.load("x.h5:v").tolist() == [2] * 4

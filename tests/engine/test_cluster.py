"""A real Dask scheduler and two worker processes on 127.0.0.1."""

import json
import os
import subprocess
import sys
import threading
from contextlib import contextmanager
from pathlib import Path

import h5py
import numpy as np
import pytest

import arrayctl
from arrayctl.engine.progress import Progress
from tests.support import (
    CLI_COMMAND,
    assert_raises_without_side_effects,
    create_random_array,
    create_sparse_npy,
    run_cli,
    wait_until,
)


@contextmanager
def run_dask_process(role, directory, *arguments):
    """Yield a `role` process ("scheduler" or "worker") on free ports, and kill it on exit."""
    command = [sys.executable, "-m", f"distributed.cli.dask_{role}", "--scheduler-file", "scheduler.json"]
    command += ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0", *arguments]
    environment = os.environ | {"DASK_TEMPORARY_DIRECTORY": str(directory)}
    with subprocess.Popen(command, cwd=directory, env=environment, stderr=subprocess.DEVNULL) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def run_cluster(directory):
    """Yield the scheduler's address and the two worker processes."""
    from distributed import Client

    with (
        run_dask_process("scheduler", directory, "--port", "0"),
        run_dask_process("worker", directory, "--nthreads", "1", "--no-nanny") as first_worker,
        run_dask_process("worker", directory, "--nthreads", "1", "--no-nanny") as second_worker,
    ):
        with Client(scheduler_file=str(directory / "scheduler.json")) as client:
            client.wait_for_workers(2, timeout=120)
        yield json.loads((directory / "scheduler.json").read_text())["address"], [first_worker, second_worker]


@pytest.fixture(scope="module")
def scheduler_address(tmp_path_factory):
    with run_cluster(tmp_path_factory.mktemp("dask")) as (address, _):
        yield address


@pytest.fixture
def disposable_cluster(tmp_path_factory):
    """A separate cluster, so that killing a worker affects no other test."""
    with run_cluster(tmp_path_factory.mktemp("dask")) as cluster:
        yield cluster


def read_directory(directory):
    return {
        str(path.relative_to(directory)): path.read_bytes()
        for path in Path(directory).rglob("*")
        if path.is_file()
    }


@pytest.mark.parametrize(
    "command",
    [
        "cast in --to int64",
        "shard in/0.npy -n 3 --to int64",
        "shard x.h5 -n 3 --shuffle 1 --format h5 --compress gzip",
        "shard x.h5 -n 2",
        "shard in --concat -n 2 --to int64",
        "shard in --stack --ragged --ratio a=2,b=1 -n 2 --group names --shuffle 0",
        "shard x.h5 -n 2 --rows ::2 --where names!=4 --truncate 1 --pad 3",
        "shard x.npz:v -n 2 --chunk 100 --shuffle 0",
        "shard x.npz:v --lengths l.npy -n 2 --truncate 90000 --bin-pack 90001",
        "split l.npy -n 3 --values x.npz:v --parts",
    ],
)
def test_output_matches_local_run(scheduler_address, command):
    os.mkdir("in")
    for index in range(3):
        np.save(f"in/{index}.npy", create_random_array("int16", (30, 7), index).T)
    with h5py.File("x.h5", "w") as file:
        file.create_dataset(
            "x", data=create_random_array("float32", (9000, 300)), chunks=(100, 100), compression="gzip"
        )
        file.create_dataset("r", (9000,), h5py.vlen_dtype("i4"))[3] = [1, 2]
        file["names"] = [str(index) for index in range(9000)]
    np.save("l.npy", [400_000, 0, 7])
    np.savez_compressed("x.npz", v=np.arange(400_007))
    run_cli(f"{command} -o local")
    run_cli(f"{command} -o remote --scheduler {scheduler_address}")
    assert read_directory("remote") == read_directory("local") and not list(Path().rglob(".*"))


@pytest.mark.parametrize(
    "arguments", ["x.parquet", "x.arrows", "x.zarr", "x.zip", "x.mat", "x.bin --binary uint8 --separator 0"]
)
def test_library_readers_match_local_run(scheduler_address, arguments):
    import pyarrow as pa
    import scipy.io
    import zarr

    from tests.formats.tables import create_arrow_array, save_table

    values = create_random_array("int16", (90, 40))
    for path in ("x.parquet", "x.arrows"):
        save_table(path, pa.table({"x": create_arrow_array(values), "r": values.tolist()}), 30)
    with zarr.storage.ZipStore("x.zip", mode="w") as archive:
        for store in ("x.zarr", archive):
            zarr.create_array(store, data=values, chunks=(10, 40), shards=(90, 40))
    scipy.io.savemat("x.mat", {"x": values})
    values.tofile("x.bin")
    run_cli(f"shard {arguments} -n 3 -o local")
    run_cli(f"shard {arguments} -n 3 -o remote --scheduler {scheduler_address}")
    assert read_directory("remote") == read_directory("local")


def test_worker_errors_are_reported(scheduler_address):
    np.save("valid.npy", [1])
    np.save("overflow.npy", [1, 300])
    result = run_cli(f"cast valid.npy overflow.npy --to int8 --scheduler {scheduler_address}", 1)
    assert "300 at index 1" in result.stderr and result.stdout == b"valid.int8.pt\n"
    assert (
        "300 at index 1"
        in run_cli(f"shard overflow.npy -n 2 --to int8 --scheduler {scheduler_address}", 1).stderr
    )
    assert sorted(os.listdir()) == ["overflow.npy", "valid.int8.pt", "valid.npy"]


def test_run_completes_after_worker_is_killed(disposable_cluster):
    address, workers = disposable_cluster
    np.save("x.npy", create_random_array("uint8", (48, 1 << 21)))
    options = {"format": "h5", "compress": "gzip"}
    arrayctl.shard("x.npy", 24, output="local", **options)
    progress, file_counts_at_kill = Progress(), []

    def kill_worker():
        wait_until(lambda: progress.done_files >= 6)
        workers[0].kill()
        file_counts_at_kill.append(progress.done_files)

    kill_thread = threading.Thread(target=kill_worker)
    kill_thread.start()
    arrayctl.shard("x.npy", 24, output="remote", scheduler=address, progress=progress, **options)
    kill_thread.join()
    assert file_counts_at_kill[0] < 24
    assert read_directory("remote") == read_directory("local") and not list(Path().rglob(".*"))


def test_missing_dask_error_names_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    np.save("x.npy", [1])
    assert_raises_without_side_effects(
        arrayctl.convert, "x.npy", scheduler="tcp://127.0.0.1:1", match="`cluster` extra"
    )


@pytest.mark.parametrize("command", ["shard 0.npy -n 8", "convert 0.npy 1.npy 2.npy 3.npy"])
def test_signal_leaves_no_temporary_file(scheduler_address, command):
    from distributed import Client

    for index in range(4):
        create_sparse_npy(f"{index}.npy", "f8", (1 << 26,))
    arguments = f"{command} --to float16 -o new --scheduler {scheduler_address}".split()
    with subprocess.Popen([*CLI_COMMAND, *arguments]) as process:
        wait_until(lambda: any(files for root, _, files in os.walk(".") if root != "."))
        process.terminate()
    assert process.returncode == 143
    with Client(scheduler_address) as client:
        wait_until(lambda: not any(client.run(lambda dask_worker: len(dask_worker.active_threads)).values()))
    assert not list(Path().rglob(".*"))


def test_underflow_is_counted_across_workers(scheduler_address):
    options = {"to": "float16", "scheduler": scheduler_address}
    np.save("valid.npy", np.repeat(np.float32([1, 1e-9]), [50, 50]))
    np.save("invalid.npy", np.repeat(np.float32([1, 1e-9]), [49, 51]))
    assert len(arrayctl.shard("valid.npy", 4, **options)["outputs"]) == 4
    assert_raises_without_side_effects(arrayctl.shard, "invalid.npy", 4, match="51 of 100", **options)


def test_hdf5_shards_keep_empty_arrays_and_datatypes(scheduler_address):
    np.savez_compressed("x.npz", x=np.arange(4), empty=np.empty((4, 0)))
    records = np.array([(1, b"a"), (2, b"b")], [("n", "i4"), ("s", "S3")])
    with h5py.File("x.h5", "w") as file:
        file["t"] = records
        file["t"].attrs["title"] = h5py.Empty("S1")
    for name in ("x.npz", "x.h5"):
        arrayctl.shard(name, 2, output=name[2:], format="h5", scheduler=scheduler_address)
    with h5py.File("npz/shard-00001-of-00002.h5") as file:
        assert file["x"][:].tolist() == [2, 3] and file["empty"].shape == (2, 0)
    with h5py.File("h5/shard-00001-of-00002.h5") as file:
        # A shard stores each field as a column, which ShardDataset can map.
        assert (file["t/n"][:].tolist(), file["t/s"][:].tolist()) == ([2], [b"b"])
        assert file["t"].attrs["title"] == h5py.Empty("S1")

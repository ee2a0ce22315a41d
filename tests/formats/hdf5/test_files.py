"""HDF5 files that are open elsewhere: in a writer, in the caller, or across a fork."""

import errno
import os
import shutil
import subprocess
import sys
from contextlib import contextmanager

import h5py
import numpy as np
import pytest

import arrayctl
from arrayctl.formats.hdf5.files import H5File
from tests.support import assert_bitwise_equal, assert_raises_without_side_effects

WRITER_SCRIPT = """
import sys, h5py
with h5py.File("x.h5", "w", libver="earliest" if sys.argv[1] == "earliest" else "latest") as file:
    dataset = file.create_dataset("x", (8,), "i8", chunks=(4,), maxshape=(None,), compression="gzip")
    file.flush()
    if sys.argv[1] == "swmr":
        file.swmr_mode = True
    dataset[:] = range(8)
    if sys.argv[1] == "swmr":
        dataset.flush()
    print(flush=True)
    sys.stdin.read()
"""

# The reading threads are slowed while they hold h5py's lock, so that each fork happens during a read.
FORK_SCRIPT = """
import faulthandler, os, threading, time
faulthandler.dump_traceback_later(60, exit=True)
import h5py, arrayctl, signal
from arrayctl.formats.hdf5.files import H5File

open_dataset, is_reading = H5File.open_dataset, threading.Event()

def open_dataset_slowly(*arguments):
    is_reading.set()
    time.sleep(0.1)
    return open_dataset(*arguments)

H5File.open_dataset = open_dataset_slowly
for index in range(3):
    is_reading.clear()
    thread = threading.Thread(target=lambda: arrayctl.convert("x.h5:x", output=f"parent{index}.npy"))
    thread.start()
    is_reading.wait()
    if not (pid := os.fork()):
        signal.alarm(30)
        arrayctl.convert("x.h5:x", output=f"child{index}.npy")
        os._exit(0)
    assert os.waitpid(pid, 0)[1] == 0
    thread.join()
"""


@contextmanager
def start_writer(mode):
    command = [sys.executable, "-c", WRITER_SCRIPT, mode]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as writer:
        writer.stdout.readline()
        yield writer


@pytest.mark.parametrize("libver", ["earliest", "latest"])
def test_file_with_a_writer_is_rejected_until_it_is_closed(libver):
    layout = h5py.VirtualLayout((8,), "i8")
    layout[:] = h5py.VirtualSource("x.h5", "x", (8,))
    with h5py.File("other.h5", "w") as file:
        file.create_virtual_dataset("virtual", layout)
        file["link"] = h5py.ExternalLink("x.h5", "x")
    sources = ["x.h5:x", "other.h5:virtual", "other.h5:link"]
    with start_writer(libver):
        for source in sources:
            assert_raises_without_side_effects(arrayctl.convert, source, match="open for writing")
    for source in sources:
        assert_bitwise_equal(arrayctl.load(source), np.arange(8))


def test_file_of_a_killed_writer_needs_h5clear():
    with start_writer("latest") as writer:
        writer.kill()
    assert_raises_without_side_effects(arrayctl.convert, "x.h5", match="h5clear -s")
    if shutil.which("h5clear"):
        subprocess.run(["h5clear", "-s", "x.h5"], check=True)
        with h5py.File("x.h5") as file:
            assert_bitwise_equal(arrayctl.load("x.h5:x"), file["x"][:])


def test_swmr_file_is_read_during_and_after_its_writer():
    with start_writer("swmr") as writer:
        assert_bitwise_equal(arrayctl.load("x.h5:x"), np.arange(8))
        writer.kill()
    assert_bitwise_equal(arrayctl.load("x.h5:x"), np.arange(8))


@pytest.mark.parametrize("error_number", [errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP])
def test_file_system_without_locks(error_number, monkeypatch):
    def fail_to_lock(*arguments):
        raise OSError(error_number, os.strerror(error_number))

    with h5py.File("x.h5", "w") as file:
        file["x"] = [1]
    monkeypatch.setattr(pytest.importorskip("fcntl"), "flock", fail_to_lock)
    assert arrayctl.load("x.h5:x").tolist() == [1]


def test_unflushed_writes_of_the_caller_are_read():
    with h5py.File("x.h5", "w") as file:
        chunked = file.create_dataset("chunked", (8,), "i8", chunks=(4,), compression="gzip")
        contiguous = file.create_dataset("contiguous", (8,), "i8")
        for value in (1, 2):
            chunked[:] = contiguous[:] = value
            assert_bitwise_equal(arrayctl.load("x.h5"), dict.fromkeys(file, np.full(8, value)))
    # No handle remains that would make this fail.
    h5py.File("x.h5", "w").close()


def test_small_chunked_datasets_are_read_without_reopening(monkeypatch):
    with h5py.File("x.h5", "w") as file:
        file.create_dataset("x", data=np.arange(8), chunks=(4,), compression="gzip")
    monkeypatch.delattr(H5File, "open_dataset")
    assert_bitwise_equal(arrayctl.load("x.h5:x"), np.arange(8))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="requires fork")
def test_fork_while_another_thread_reads_chunks():
    with h5py.File("x.h5", "w") as file:
        file.create_dataset("x", data=np.arange(80), chunks=(2,), compression="gzip")
    subprocess.run([sys.executable, "-c", FORK_SCRIPT], check=True, timeout=120)
    for name in ("parent2.npy", "child0.npy", "child2.npy"):
        assert_bitwise_equal(np.load(name), np.arange(80))

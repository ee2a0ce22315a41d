"""Fault injection on real processes. The existing output stays intact, and temporary files are removed."""

import os
import signal
import stat
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import h5py
import numpy as np
import psutil
import pytest
import torch

from tests.support import CLI_COMMAND, create_sparse_npy, run_cli, snapshot_directory, wait_until

resource = pytest.importorskip("resource")


@pytest.fixture(autouse=True)
def _create_existing_output():
    Path("out.pt").write_text("old")
    yield
    for path in Path().glob("*.npy"):
        path.unlink()


def start_cli(command, **popen_options):
    # A background test run inherits SIG_IGN for SIGINT.
    restore_sigint = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731
    return subprocess.Popen(
        [*CLI_COMMAND, *command.split()], stderr=subprocess.PIPE, preexec_fn=restore_sigint, **popen_options
    )


def run_in_mount_namespace(mount, script, command, **options):
    """Run the shell `script`, in which "$@" is arrayctl's `command`. Skip if `mount` fails."""
    prefix = ["unshare", "-rm", "sh", "-c"]
    if sys.platform != "linux" or subprocess.run([*prefix, mount], capture_output=True).returncode:
        pytest.skip("needs a mount namespace")
    return subprocess.run(
        [*prefix, script, "sh", *CLI_COMMAND, *command.split()], capture_output=True, **options
    )


def list_temporary_files():
    return [name for name in os.listdir() if name.startswith(".")]


def wait_for_exit(process, exit_code):
    with process:
        assert process.wait(60) == exit_code
        message = process.stderr.read().decode()
    assert "Traceback" not in message
    return message


def assert_directory_unchanged(expected_names, killed=False):
    """Assert that only the original out.pt, `expected_names` and, if `killed`, a temporary file exist."""
    assert Path("out.pt").read_text() == "old"
    assert sorted(set(os.listdir()) - set(list_temporary_files())) == sorted([*expected_names, "out.pt"])
    assert len(list_temporary_files()) <= killed


parametrize_signals = pytest.mark.parametrize(
    ("signal_number", "exit_code"), [(signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGKILL, -9)]
)


@parametrize_signals
@pytest.mark.parametrize(
    "command",
    [
        "cast x.npy --to int8 -fo out.pt",
        "cast x.npy --to int8 -fo out.pt --threads 1",
        "cast x.npy x2.npy --to int8 -o new/",
        "convert x.npy -fo out.pt --format h5 --compress gzip",
    ],
)
def test_signal_during_write(signal_number, exit_code, command):
    for name in ("x.npy", "x2.npy"):
        create_sparse_npy(name, "f8", (1 << 29,))
    process = start_cli(command)
    wait_until(list_temporary_files)
    time.sleep(0.05)
    process.send_signal(signal_number)
    assert wait_for_exit(process, exit_code) == ""
    assert_directory_unchanged(["x.npy", "x2.npy"], killed=signal_number == signal.SIGKILL)


def create_input_files(file_count):
    os.mkdir("in")
    for index in range(file_count):
        np.savez(f"in/{index}.npz", x=[index + 0.5], ids=[1])


@parametrize_signals
def test_batch_resumes_after_signal(signal_number, exit_code):
    create_input_files(1500)
    process = start_cli("cast in --to float32 -qo new --threads 3")
    wait_until(lambda: os.path.exists("new"))
    children = psutil.Process(process.pid).children()
    process.send_signal(signal_number)
    assert wait_for_exit(process, exit_code) == "" and len(children) == 3
    wait_until(lambda: not any(map(is_running, children)))
    assert_directory_unchanged(["in", "new"], killed=signal_number == signal.SIGKILL)
    missing_count = 1500 - len(os.listdir("new"))
    result = run_cli("cast in --to float32 -o new --skip-existing --threads 3")
    assert len(result.stdout.split()) == missing_count and result.stderr.count("copied without a cast") == 1
    assert [torch.load(f"new/{index}.float32.pt")["x"].item() - 0.5 for index in range(1500)] == list(
        range(1500)
    )


def is_running(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def test_batch_continues_after_worker_exit_and_invalid_file():
    create_input_files(600)
    Path("in/300.npz").write_text("invalid")
    process = start_cli("convert in -o new --threads 3", stdout=subprocess.DEVNULL)
    wait_until(psutil.Process(process.pid).children)
    psutil.Process(process.pid).children()[0].kill()
    assert "1 of 600 inputs failed" in wait_for_exit(process, 1) and len(os.listdir("new")) == 599
    assert_directory_unchanged(["in", "new"])


@parametrize_signals
def test_signal_during_directory_replacement(signal_number, exit_code):
    np.save("small.npy", np.arange(4))
    run_cli("shard small.npy -n 2 -o shards")
    before = {path: path.read_bytes() for path in Path("shards").iterdir()}
    create_sparse_npy("x.npy", "f8", (1 << 20, 1 << 9))
    process = start_cli("shard x.npy -n 64 --to int8 -fo shards")
    wait_until(lambda: list(Path().glob(".*/*")))
    process.send_signal(signal_number)
    wait_for_exit(process, exit_code)
    assert {path: path.read_bytes() for path in Path("shards").iterdir()} == before
    assert_directory_unchanged(["small.npy", "x.npy", "shards"], killed=signal_number == signal.SIGKILL)


@parametrize_signals
@pytest.mark.parametrize("sent_byte_count", [0, 3_000_000])
@pytest.mark.parametrize("save", [np.save, np.savez])
def test_signal_during_stdin_read(signal_number, exit_code, sent_byte_count, save):
    with open("x.npy", "wb") as file:
        save(file, np.zeros(1 << 20))
    process = start_cli(
        "convert - -fo out.pt --threads 3",
        stdin=subprocess.PIPE,
        bufsize=0,
        env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"},
    )
    # The signal handlers are installed before numpy is imported.
    wait_until(lambda: process.stderr.readline().endswith(b" numpy\n"))
    process.stdin.write(Path("x.npy").read_bytes()[:sent_byte_count])
    time.sleep(0.2)
    process.send_signal(signal_number)
    wait_for_exit(process, exit_code)
    assert_directory_unchanged(["x.npy"], killed=signal_number == signal.SIGKILL)


WRITE_COMMANDS = [
    "convert x.npy -fo out.pt",
    "convert x.npy -o o.h5",
    "convert x.npy -o o.h5 --compress gzip",
    "shard x.npy -n 2",
    "convert - -fo out.pt",
]


def create_random_input():
    np.save("x.npy", np.random.default_rng(0).integers(0, 256, (3000, 3000), np.uint8).T)
    return Path("x.npy").read_bytes()


@pytest.mark.parametrize("command", WRITE_COMMANDS)
def test_file_size_limit(command):
    result = run_cli(
        command,
        1,
        input=create_random_input(),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 21, 1 << 21)),
    )
    assert "File too large" in result.stderr and len(result.stderr.splitlines()) == 1
    assert_directory_unchanged(["x.npy"])


@pytest.mark.parametrize(
    "command",
    [
        "convert ../x.npy -fo out.pt",
        "convert ../x.npy -o o.h5 --compress gzip",
        "shard ../x.npy -n 2 -o s",
        "convert ../small.npy -fo out.pt",
        "convert - -fo out.pt",
    ],
)
def test_full_disk(command):
    """The output is on a 1 MiB tmpfs in a private mount namespace."""
    os.mkdir("disk")
    np.save("small.npy", np.zeros(1 << 18))
    data = create_random_input()
    mount = "mount -t tmpfs -o size=1m tmpfs disk"
    script = f'{mount} && cd disk && echo old > out.pt && "$@"; echo $?; ls -A; cat out.pt'
    result = run_in_mount_namespace(mount, script, command, input=data)
    assert result.stdout.split() == [b"1", b"out.pt", b"old"]
    assert b"space" in result.stderr and len(result.stderr.splitlines()) == 1


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_full_device():
    np.save("x.npy", [1])
    assert "No space left" in run_cli("convert x.npy -o /dev/full", 1).stderr
    assert stat.S_ISCHR(os.stat("/dev/full").st_mode)


@pytest.mark.parametrize(
    "command", ["convert x.npy -o -", "convert x.npy -o - --format h5 --compress gzip", "info x.npy"]
)
def test_closed_pipe_exits_silently(command):
    create_random_input()
    process = start_cli(command, stdout=subprocess.PIPE)
    process.stdout.close()
    assert wait_for_exit(process, 141) == ""
    assert_directory_unchanged(["x.npy"])


@pytest.mark.parametrize(
    "modify_input", [lambda: os.truncate("x.npy", 1000), lambda: os.utime("x.npy", (1, 1))]
)
def test_input_modified_during_read(modify_input):
    create_sparse_npy("x.npy", "f8", (1 << 28,))
    process = start_cli("cast x.npy --to int8 -fo out.pt")
    wait_until(list_temporary_files)
    modify_input()
    assert "while it was read" in wait_for_exit(process, 1)
    assert_directory_unchanged(["x.npy"])


def test_output_equal_to_input_is_rejected():
    np.save("x.npy", [1])
    before = snapshot_directory()
    with open("x.npy", "ab") as output_file, open("x.npy", "rb") as input_file:
        for result in (
            run_cli("convert x.npy -fo x.npy", 1),
            run_cli("convert x.npy -o -", 1, stdout=output_file),
            run_cli("convert - -fo x.npy", 1, stdin=input_file),
        ):
            assert "both an output and an input" in result.stderr
    assert snapshot_directory() == before


@pytest.mark.parametrize(
    ("command", "output_path"),
    [("convert - -o new.pt", "new.pt"), ("shard - -n 1 -o new", "new/shard-00000-of-00001.pt")],
)
def test_concurrent_runs_commit_one_output(command, output_path):
    processes, suffixes = [], []
    for index in (0, 1):
        np.save("x.npy", np.full(1 << 20, index))
        data = Path("x.npy").read_bytes()
        processes.append(start_cli(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL))
        # This exceeds the pipe's capacity, so it returns only after the initial output check.
        processes[-1].stdin.write(data[:-8])
        suffixes.append(data[-8:])
    for process, suffix in zip(processes, suffixes, strict=True):
        process.stdin.write(suffix)
        process.stdin.close()
    exit_codes = [process.wait(60) for process in processes]
    assert sorted(exit_codes) == [0, 1]
    assert "exists already" in "".join(map(wait_for_exit, processes, exit_codes, strict=True))
    assert (torch.load(output_path) == exit_codes.index(0)).all()
    assert_directory_unchanged(["x.npy", output_path.partition("/")[0]])


@pytest.mark.parametrize("command", ["convert x.npy -fo out.pt", "shard x.npy -n 1"])
def test_read_only_directory(command):
    np.save("x.npy", [1])
    # Root ignores permissions unless it drops CAP_DAC_OVERRIDE.
    command_prefix = (
        ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override"] if os.geteuid() == 0 else []
    )
    os.chmod(".", 0o555)
    try:
        result = subprocess.run(
            [*command_prefix, *CLI_COMMAND, *command.split()], capture_output=True, text=True
        )
    finally:
        os.chmod(".", 0o755)
    assert (
        result.returncode == 1
        and result.stderr.startswith("error: cannot write")
        and "Permission denied" in result.stderr
    )
    assert_directory_unchanged(["x.npy"])


def test_output_permissions_follow_umask():
    np.save("x.npy", [1])
    run_cli("convert x.npy", umask=0o027)
    run_cli("shard x.npy -n 1", umask=0o027)
    modes = [
        stat.S_IMODE(path.stat().st_mode)
        for path in (Path("x.shards"), Path("x.pt"), *Path("x.shards").iterdir())
    ]
    assert modes == [0o750, 0o640, 0o640, 0o640]


def test_fifo_as_output_and_input():
    np.save("x.npy", [1, 2])
    os.mkfifo("fifo")
    writer = start_cli("convert x.npy -o fifo", stdout=subprocess.DEVNULL)
    run_cli("convert fifo -fo out.pt")
    wait_for_exit(writer, 0)
    assert torch.load("out.pt").tolist() == [1, 2] and stat.S_ISFIFO(os.stat("fifo").st_mode)


def get_mode(path):
    return stat.S_IMODE(os.stat(path).st_mode)


def test_replaced_file_keeps_its_mode_while_it_is_written():
    np.save("x.npy", np.zeros(1 << 20))
    data = Path("x.npy").read_bytes()
    os.chmod("out.pt", 0o400)
    process = start_cli("convert - -fo out.pt", stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, umask=0)
    process.stdin.write(data[:-8])
    wait_until(list_temporary_files)
    assert [get_mode(name) & 0o077 for name in list_temporary_files()] == [0]
    process.stdin.write(data[-8:])
    process.stdin.close()
    wait_for_exit(process, 0)
    assert get_mode("out.pt") == 0o400 and len(torch.load("out.pt")) == 1 << 20


def test_replaced_directory_keeps_its_modes():
    np.save("x.npy", np.arange(6))
    os.mkdir("shards", 0o700)
    run_cli("shard x.npy -n 2 -o shards", umask=0o022)
    assert get_mode("shards") == 0o700
    for path in Path("shards").iterdir():
        path.chmod(0o640)
    run_cli("shard x.npy -n 3 -fo shards", umask=0o022)
    assert get_mode("shards") == 0o700 and list(map(get_mode, Path("shards").iterdir())) == [0o640] * 4


@pytest.mark.skipif(os.geteuid() != 0, reason="needs the right to change owners")
def test_replaced_file_keeps_its_owner_and_group():
    np.save("x.npy", [1])
    os.chown("out.pt", 123, 456)
    run_cli("convert x.npy -fo out.pt")
    assert (os.stat("out.pt").st_uid, os.stat("out.pt").st_gid) == (123, 456)


def load_shards(directory):
    return torch.cat([torch.load(path) for path in sorted(Path(directory).glob("*.pt"))])


def test_working_directory_as_output():
    np.save("x.npy", np.arange(6))
    os.mkdir("shards")
    inode = os.stat("shards").st_ino
    run_cli("shard ../x.npy -n 2 -o .", cwd="shards")
    run_cli("shard ../x.npy -n 3 -fo .", cwd="shards")
    assert os.stat("shards").st_ino == inode and len(os.listdir("shards")) == 4
    assert load_shards("shards").tolist() == list(range(6))
    assert_directory_unchanged(["x.npy", "shards"])


@pytest.mark.parametrize("mount", ["mount -t tmpfs tmpfs disk", "mount --bind source disk"])
def test_mount_point_as_output(mount):
    np.save("x.npy", np.arange(6))
    for name in ("disk", "source"):
        os.mkdir(name)
    script = f'{mount} && "$@" -n 2 && "$@" -n 3 -f && cp -r disk copy'
    result = run_in_mount_namespace(mount, script, "shard x.npy -o disk")
    assert result.returncode == 0 and len(os.listdir("copy")) == 4
    assert load_shards("copy").tolist() == list(range(6))


@pytest.mark.parametrize(
    "command", ["shard x.npy -n 300 --threads 4 -o new", "convert in --threads 8 -o new"]
)
def test_more_outputs_than_descriptors(command):
    values = np.arange(300 * 70_000, dtype=np.int32).reshape(300, -1)
    np.save("x.npy", values)
    os.mkdir("in")
    for index, row in enumerate(values if "in" in command.split() else ()):
        np.save(f"in/{index:03}.npy", row[None])
    run_cli(command, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256)))
    assert np.array_equal(load_shards("new"), values)
    assert_directory_unchanged(["x.npy", "in", "new"])


SIGNAL_IN_FINALIZER = """
import os, signal
from arrayctl.cli.main import main
from arrayctl.storage.files import FileSource

class Finalized:
    def __del__(self):
        signal.raise_signal(signal.SIGTERM)

FileSource.validate_unchanged = lambda self: Finalized()
main()
"""


def test_file_system_without_fallocate_gets_no_extra_writes():
    """ramfs lacks fallocate, which glibc would emulate with one write for each 4 KiB."""
    np.save("x.npy", np.zeros(1 << 21))
    os.mkdir("disk")
    mount = "mount -t ramfs ramfs disk"
    result = run_in_mount_namespace(
        mount, f'{mount} && "$@" && grep syscw /proc/$$/io', "convert x.npy -o disk/"
    )
    assert 16 <= int(result.stdout.split()[-1]) < 1000


def test_signal_in_finalizer():
    np.save("x.npy", [1])
    command = [sys.executable, "-c", SIGNAL_IN_FINALIZER, "convert", "x.npy", "-fo", "out.pt"]
    assert wait_for_exit(subprocess.Popen(command, stderr=subprocess.PIPE), 143) == ""
    assert_directory_unchanged(["x.npy"])


def test_signal_while_hdf5_loops_on_corrupt_heap():
    with h5py.File("x.h5", "w") as file:
        file["text"] = ["first", "second"]
    data = bytearray(Path("x.h5").read_bytes())
    # A free-space object of size zero never advances the parser of the global heap.
    start = data.index(b"GCOL") + 16
    data[start : start + 16] = bytes(16)
    process = start_cli("convert - -fo out.pt", stdin=subprocess.PIPE)
    process.stdin.write(data)
    process.stdin.close()
    wait_until(lambda: process.poll() is not None or psutil.Process(process.pid).cpu_times().user > 1.5)
    if process.returncode is None:
        process.send_signal(signal.SIGTERM)
        wait_for_exit(process, 143)
    else:
        assert "corrupt" in wait_for_exit(process, 1)
    assert_directory_unchanged(["x.h5"])

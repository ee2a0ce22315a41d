"""Behavior when the standard streams are a TTY."""

import os
import select
import subprocess
from contextlib import suppress
from pathlib import Path

import click
import numpy as np
import pytest

from tests.support import CLI_COMMAND, run_cli


def run_on_tty(command, stdin_data=None, until=b""):
    """Return the exit code and the output. The last byte of `stdin_data` is sent after `until` is printed."""
    master, terminal = pytest.importorskip("pty").openpty()
    streams = {"stdin": subprocess.PIPE if stdin_data else terminal, "stdout": terminal, "stderr": terminal}
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "100"}
    with subprocess.Popen([*CLI_COMMAND, *command.split()], **streams, env=environment) as process:
        os.close(terminal)
        output = b""
        if stdin_data:
            process.stdin.write(stdin_data[:-1])
            process.stdin.flush()
            while until not in output:
                assert select.select([master], [], [], 60)[0]
                output += os.read(master, 65536)
            process.stdin.write(stdin_data[-1:])
            process.stdin.close()
        with suppress(OSError):
            while data := os.read(master, 65536):
                output += data
    os.close(master)
    return process.returncode, output.decode()


def test_binary_io_on_tty_is_rejected():
    np.savez("x.npz", a=[1.5], ids=[1])
    for command in ("convert x.npz -o -", "convert - -o out.pt"):
        exit_code, output = run_on_tty(command)
        assert exit_code == 2 and "is a terminal" in output and "PK" not in output


def test_progress_is_shown_only_on_tty():
    np.save("x.npy", np.zeros(1 << 20))
    command, data = "convert - -o /dev/null --threads 1", Path("x.npy").read_bytes()
    exit_code, output = run_on_tty(command, data, until=b"%")
    assert exit_code == 0 and "7.0/8.0 MiB" in output and "88%" in output
    assert run_cli(command, input=data).stderr == ""


def test_long_listing_is_collapsed_on_tty():
    np.savez("many.npz", **{f"layer{index}/w": [1] for index in range(1000)})
    output = run_on_tty("info many.npz -q")[1]
    assert len(output.splitlines()) == 8 and "997 more layer#" in output and "layer999" in output
    assert len(run_cli("info many.npz").stdout.splitlines()) == 2001


def test_info_wraps_between_words():
    np.savez("x.npz", **{"k" * 60: np.zeros((123456, 7, 1, 1, 1, 1, 2), np.complex128)})
    lines = click.unstyle(run_on_tty("info x.npz -q")[1]).splitlines()
    assert len(lines) == 3 and max(map(len, lines)) <= 100
    assert " ".join(lines).split() == run_cli("info x.npz").stdout.decode().split()

"""The types that a module of tests/bench/jobs lists in its `JOBS`."""

import re
import shlex
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from tests.bench.checks import assert_directories_equal
from tests.bench.harness import PYTHON

_PRELUDE_BY_PATTERN = {
    r"\bnp\.": "import numpy as np",
    r"\btorch\.": "import torch",
    r"\bh5py\.": "import h5py",
    r"\bst\.": "import safetensors.torch as st",
    r"\bos\.": "import os",
    r"\bsys\.": "import io, sys",
    r"\bmapped\(": "import numpy as np\ndef mapped(path): return np.load(path, mmap_mode='c')",
    r"\bT\(": "from torch import from_numpy as T",
}

# Receives arrayctl's output directory and the other program's, and raises if they disagree.
type Check = Callable[[Path, Path], None]


def add_prelude(script):
    """Return `script` preceded by only those imports and definitions that it uses."""
    prelude = [line for pattern, line in _PRELUDE_BY_PATTERN.items() if re.search(pattern, script)]
    return "\n".join([*prelude, script])


def format_script_command(script):
    """Return the shell command that runs the Python source `script` with its prelude."""
    return f"{PYTHON} -c {shlex.quote(add_prelude(script))}"


def find_input_names(command):
    """Return each NAME that `command` mentions as `../NAME`, except the output directory."""
    return [name for name in dict.fromkeys(re.findall(r"\.\./([\w.-]+)", command)) if name != "out"]


def find_missing(requirements):
    """Return those `requirements` that are neither an importable top-level module nor a program on PATH."""
    return [name for name in requirements if not (find_spec(name) or shutil.which(name))]


@dataclass(frozen=True)
class Peer:
    """Another program for a job. `command` is a shell command; see `format_script_command`."""

    name: str
    command: str
    # Modules or programs without which the peer is skipped.
    requires: tuple[str, ...] = ()
    # The default is the job's check.
    check: Check | None = None


@dataclass(frozen=True)
class Job:
    """Arguments of arrayctl, and the fastest known Python script with the same result, as whole processes.

    Both run in an empty directory, `../out`, and refer to an input as `../NAME`.
    """

    name: str
    arguments: str
    script: str
    # A shell pipeline in which {} is replaced by each program.
    pipeline: str = "{}"
    is_cold: bool = False
    check: Check = assert_directories_equal
    peers: tuple[Peer, ...] = ()
    # The durable copy is of arrayctl's output, instead of its largest input.
    copies_output: bool = False
    # The same job through the Python API, for the table of `functions`.
    function: Callable[[], object] | None = None
    # Modules or programs without which the job is skipped.
    requires: tuple[str, ...] = ()
    # If false, the job runs only when a pattern on the command line matches it.
    is_default: bool = True
    # Names of the jobs that run whenever this one does, for comparison.
    companions: tuple[str, ...] = ()

    @property
    def input_names(self):
        return find_input_names(f"{self.arguments} {self.pipeline}")


@dataclass(frozen=True)
class CustomJob:
    """A benchmark that prints its own table. `run` is called in a forked process.

    `run` should call `require_inputs` before it starts threads or CUDA, because that forks again.
    The other fields are as in `Job`.
    """

    name: str
    run: Callable[[], None]
    requires: tuple[str, ...] = ()
    is_default: bool = True
    companions: tuple[str, ...] = ()

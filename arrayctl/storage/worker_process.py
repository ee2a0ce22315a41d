"""A Python process that calls pickled functions.

`multiprocessing` either forks while the caller's threads run or executes the caller's script again.
"""

import pickle
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

# The parent handles Ctrl-C, and a closed pipe means that it has exited. Only responses may go to stdout.
_WORKER_PROGRAM = """
import gc, os, pickle, signal, sys
signal.signal(signal.SIGINT, signal.SIG_IGN)
os.environ["OPENBLAS_NUM_THREADS"] = "1"
gc.set_threshold(100_000)
sys.path[:] = sys.argv[1:]
responses = os.fdopen(os.dup(1), "wb")
os.dup2(2, 1)
try:
    while True:
        pickle.dump(pickle.load(sys.stdin.buffer)(), responses)
        responses.flush()
except (BrokenPipeError, EOFError):
    os._exit(0)
"""


class WorkerProcess:
    def __init__(self) -> None:
        command = [sys.executable, "-P", "-c", _WORKER_PROGRAM, *sys.path]
        self._process: Any = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def call(self, function: Callable[[], Any]) -> Any:
        """Return the result of `function` in the process, or None if the process has exited."""
        try:
            pickle.dump(function, self._process.stdin)
            self._process.stdin.flush()
            return pickle.load(self._process.stdout)
        except OSError, EOFError, ValueError, pickle.UnpicklingError:
            return None

    def close(self) -> None:
        self._process.kill()
        with suppress(OSError), self._process:
            pass

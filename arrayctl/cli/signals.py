"""Ends the process on SIGINT, SIGTERM or SIGHUP, with its temporary files removed.

The handler raises SystemExit in the main thread, so that every `with` block cleans up. A watchdog thread
takes over if that does not end the process, as when a library loops in native code.
"""

import os
import signal
import sys
import threading
import time
from typing import Any

from arrayctl.storage.cleanup import run_pending_cleanups

_STOP_SIGNALS = [member for member in signal.Signals if member.name in ("SIGINT", "SIGTERM", "SIGHUP")]
_CLEANUP_TIMEOUT_SECONDS = 3.0


class _StopRequest(SystemExit):
    pass


class StopSignalHandler:
    def __init__(self) -> None:
        # 128 plus the number of the first signal; 0 until there is one.
        self.exit_code = 0
        read_fd, write_fd = os.pipe()
        os.set_blocking(write_fd, False)
        signal.set_wakeup_fd(write_fd, warn_on_full_buffer=False)
        threading.Thread(target=self._run_watchdog, args=(read_fd,), daemon=True).start()
        sys.unraisablehook = self._handle_unraisable
        for signal_number in _STOP_SIGNALS:
            if signal.getsignal(signal_number) is not signal.SIG_IGN:
                signal.signal(signal_number, self._handle_signal)

    def _handle_signal(self, signal_number: int, frame: object) -> None:
        # A second signal must not interrupt the cleanup.
        if not self.exit_code:
            self.exit_code = 128 + signal_number
            raise _StopRequest(self.exit_code)

    def _handle_unraisable(self, unraisable: Any) -> None:
        if isinstance(unraisable.exc_value, _StopRequest):
            # Python discards an exception in a finalizer, so the stack will not unwind.
            _clean_up_and_exit(self.exit_code)
        sys.__unraisablehook__(unraisable)

    def _run_watchdog(self, read_fd: int) -> None:
        signal_number = os.read(read_fd, 1)[0]
        time.sleep(_CLEANUP_TIMEOUT_SECONDS)
        _clean_up_and_exit(128 + signal_number)


def _clean_up_and_exit(exit_code: int) -> None:
    run_pending_cleanups()
    os._exit(exit_code)

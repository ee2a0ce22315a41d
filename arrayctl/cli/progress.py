"""Progress and notes on stderr."""

import sys
import threading
from typing import Any

from arrayctl.cli.console import print_message
from arrayctl.engine.progress import Progress
from arrayctl.messages import merge_notes

# A job that finishes within this time shows no bar, and does not import rich.
_DELAY_SECONDS = 0.25
_REFRESH_SECONDS = 0.1


class ProgressDisplay(Progress):
    def __init__(self, quiet: bool) -> None:
        super().__init__()
        self._quiet = quiet
        self._notes: list[str] = []
        self._stop_event = threading.Event()
        self._thread = threading.Thread(target=self._draw_bar, daemon=True)

    def __enter__(self) -> ProgressDisplay:
        if not self._quiet and sys.stderr.isatty():
            self._thread.start()
        return self

    def __exit__(self, exception_type: type[BaseException] | None, *details: object) -> None:
        self._stop_event.set()
        if self._thread.is_alive():
            self._thread.join()
        # Only now is it known which inputs share a note. After a signal, nothing is printed.
        if not self._quiet and (exception_type is None or issubclass(exception_type, Exception)):
            for text in merge_notes(self._notes):
                print_message("note", text, "yellow")

    def add_note(self, text: str) -> None:
        self._notes.append(text)

    def _draw_bar(self) -> None:
        if self._stop_event.wait(_DELAY_SECONDS):
            return
        from rich import progress
        from rich.console import Console

        columns: list[Any] = [
            progress.BarColumn(bar_width=None),
            progress.TaskProgressColumn(),
            progress.TextColumn("{task.description}"),
            progress.DownloadColumn(binary_units=True),
            progress.TransferSpeedColumn(),
            progress.TimeRemainingColumn(compact=True),
        ]
        # stdout may be carrying data, so only stderr is routed around the bar.
        settings: Any = {"transient": True, "auto_refresh": False, "redirect_stdout": False, "expand": True}
        with progress.Progress(*columns, console=Console(stderr=True), **settings) as bar:
            task = bar.add_task("", total=None)
            while not self._stop_event.is_set():
                files = f"{self.done_files:,}/{self.total_files:,} files" if self.total_files > 1 else ""
                bar.update(
                    task,
                    description=files,
                    completed=self.done_bytes,
                    total=self._estimate_total_bytes(),
                    refresh=True,
                )
                self._stop_event.wait(_REFRESH_SECONDS)

    def _estimate_total_bytes(self) -> float | None:
        """Return the total, assuming that the unopened files have the mean size of the finished ones."""
        if self.done_files:
            return max(self.total_bytes, self.done_bytes * self.total_files / (self.done_files + 1)) or None
        return self.total_bytes or None

"""The exceptions that arrayctl raises, and the translation of other exceptions into them."""

from typing import Any


class ArrayctlError(Exception):
    """A failure whose message names the cause and a remedy."""

    # The report of the call that failed, if it got as far as having one.
    report: Any = None


class UsageError(ArrayctlError):
    """The arguments are invalid, whatever the files contain."""


class CastError(ArrayctlError):
    """The cast rules reject `value`, which is at `index` and is the first such value in row-major order."""

    def __init__(self, message: str, index: tuple[int, ...] = (), value: Any = None) -> None:
        super().__init__(message)
        self.index = index
        self.value = value


class BatchError(ArrayctlError):
    """Some inputs of a batch failed. `report` lists them, and the outputs of the others."""

    def __init__(self, message: str, report: Any = None) -> None:
        super().__init__(message)
        self.report = report


def discard_traceback(error: ArrayctlError) -> ArrayctlError:
    """Return `error` without its frames and causes, which would keep a failed input's data in memory."""
    error.__cause__ = error.__context__ = None
    return error.with_traceback(None)


# These two are classes, like `contextlib.suppress`: a generator is slower, and each array needs several.
class translate_os_errors:
    """Re-raises OSError and MemoryError as ArrayctlError, with `prefix` before the cause.

    BrokenPipeError propagates: a consumer that closes its pipe is not a failure of arrayctl.
    """

    def __init__(self, prefix: str) -> None:
        self._prefix = prefix

    def __enter__(self) -> None:
        pass

    def __exit__(self, error_type: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, OSError) and not isinstance(error, BrokenPipeError):
            raise ArrayctlError(f"{self._prefix}: {error.strerror or error}") from error
        if isinstance(error, MemoryError):
            raise ArrayctlError(f"{self._prefix}: out of memory") from error


class translate_parse_errors:
    """Re-raises any exception from parsing `subject`, a part of the input `label`, as ArrayctlError."""

    def __init__(self, label: str, subject: str) -> None:
        self._label, self._subject = label, subject

    def __enter__(self) -> None:
        pass

    def __exit__(self, error_type: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, Exception) and not isinstance(error, ArrayctlError):
            cause = str(error)[:300] or type(error).__name__
            raise ArrayctlError(
                f"{self._label}: {self._subject} is corrupt or truncated ({cause})"
            ) from error

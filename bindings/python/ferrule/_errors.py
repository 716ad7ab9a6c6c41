"""One exception class for each of the ABI's error codes."""

from contextvars import ContextVar
from typing import ClassVar


class Error(Exception):
    """The base of every error that Ferrule raises."""

    __module__ = "ferrule"
    code: ClassVar[int] = 0  # The ABI's error code, FRL_ERROR_*. Each subclass has its own.

    def __init_subclass__(cls) -> None:
        if cls.__module__ == __name__:
            cls.__module__ = "ferrule"
            _CLASSES[cls.code] = cls


_CLASSES: dict[int, type[Error]] = {}


# The exception that last left a Python callback on this thread, with the message that stands for it in the library.
_crossing: ContextVar[tuple[BaseException, str] | None] = ContextVar("exception", default=None)


def from_callback(exception: BaseException) -> tuple[int, str]:
    """The code and message with which an exception crosses the library."""
    if isinstance(exception, Error):
        code, message = exception.code or FailedError.code, str(exception)
    else:
        code = InvalidArgumentError.code if isinstance(exception, ValueError) else FailedError.code
        message = f"{type(exception).__name__}: {exception}".removesuffix(": ")
    message = message.replace("\0", "\\0").encode(errors="backslashreplace").decode()
    _crossing.set((exception, message))
    return code, message


def from_native(code: int, message: str) -> BaseException:
    """The exception for an error of the library. An interrupt or an exit that caused it goes on as it is."""
    error = _CLASSES.get(code, Error)(message)
    if (crossing := _crossing.get()) is not None:
        _crossing.set(None)
        if message.endswith(crossing[1]):
            error.__cause__ = crossing[0]
            return error if isinstance(crossing[0], Exception) else crossing[0]
    return error


class FailedError(Error):
    """A failure that fits no other class, such as an error that a plugin reports."""

    code = 1


class InvalidArgumentError(Error, ValueError):
    """A wrong name, dtype, shape, attribute or value."""

    code = 2


class NotFoundError(Error, LookupError):
    """A missing file, plugin, op, pass or device."""

    code = 3


class AlreadyExistsError(Error):
    """A name that already has an owner."""

    code = 4


class UnsupportedError(Error):
    """The request is valid, but nothing that is loaded can carry it out."""

    code = 5


class OutOfMemoryError(Error, MemoryError):
    """The allocator failed, or the context's memory limit was reached."""

    code = 6


class FileError(Error):
    """A file could not be read or written."""

    code = 7


class CorruptError(Error):
    """A file is damaged, or is not in the format that was expected."""

    code = 8


class CancelledError(Error):
    """A run that was cancelled."""

    code = 9


class PluginError(Error):
    """A plugin that cannot be loaded or that broke its contract."""

    code = 10


class TimedOutError(Error, TimeoutError):
    """A run that took longer than its timeout."""

    code = 11

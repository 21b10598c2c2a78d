"""The errors and warnings that a user can cause."""

import warnings


class GpukernError(Exception):
    """The base of every error that a user can cause."""


class InputError(GpukernError, ValueError):
    """A file, sequence, model or parameter is not valid."""


class LimitError(GpukernError, ValueError):
    """The job passes a limit of the library, the memory or the disk."""


class DeviceError(GpukernError, RuntimeError):
    """The device that was asked for cannot be used."""


class GpukernWarning(UserWarning):
    """The result is valid, but may not be what was expected."""


def warn(message: str) -> None:
    warnings.warn(message, GpukernWarning, stacklevel=3)

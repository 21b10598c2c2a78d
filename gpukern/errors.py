"""The errors and warnings that a user can cause."""

import numbers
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


def whole_number(name: str, value: object, least: int = 0, most: int | None = None) -> int:
    """`value` as an int, or an error that names the parameter and its range."""
    if isinstance(value, numbers.Integral) and not isinstance(value, bool):
        number = int(value)
        if least <= number and (most is None or number <= most):
            return number
    span = f"of at least {least}" if most is None else f"from {least} to {most}"
    raise InputError(f"{name} must be a whole number {span}, not {value!r}")

"""Checking what a user gives: numbers, lists, and jobs too large for the memory."""

import numbers
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Protocol

from gpukern.errors import InputError, LimitError
from gpukern.report import size_text

LARGEST = 1e100  # Products and sums of numbers this large are still finite.
SURELY_FITS = 1 << 26  # Bytes. Asking how much memory is free takes as long as a job this small.


def whole_number(name: str, value: object, least: int = 0, most: int | None = None) -> int:
    """`value` as an int, or an error that names the parameter and its range."""
    if isinstance(value, numbers.Integral) and not isinstance(value, bool):
        number = int(value)
        if least <= number and (most is None or number <= most):
            return number
    span = f"of at least {least}" if most is None else f"from {least} to {most}"
    raise InputError(f"{name} must be a whole number {span}, not {value!r}")


def real_number(name: str, value: Any, least: float = 0, most: float = LARGEST, *, above: bool = False) -> float:
    """`value` as a float, or an error that names the parameter and its range. `above` leaves `least` itself out."""
    if isinstance(value, numbers.Real) and not isinstance(value, bool):
        number = value if isinstance(value, int) else float(value)  # A huge int has no float.
        if least <= number <= most and not (above and number == least):
            return float(number)
    limits = [f"above {least:g}" if above else f"of at least {least:g}"] if least > -LARGEST else []
    limits += [f"at most {most:g}"] if most < LARGEST else []
    raise InputError(f"{name} must be a finite number {' and '.join(limits)}".rstrip() + f", not {repr(value)[:60]}")


def real_numbers(name: str, values: Any, least: float = -LARGEST, most: float = LARGEST) -> list[float]:
    """`values` as a list of floats, or an error that shows the first bad one."""
    if isinstance(values, str | bytes) or not isinstance(values, Iterable) or getattr(values, "ndim", 1) != 1:
        raise InputError(f"{name} must be a list of finite numbers, not {repr(values)[:60]}")
    return [real_number(f"each of the {name}", value, least, most) for value in values]


def listed(names: Sequence[str]) -> str:
    """The first few names, for a message."""
    return ", ".join(names[:10]) + (", ..." if len(names) > 10 else "")


class _HasMemory(Protocol):
    def free_memory(self) -> int: ...


def check_room(device: _HasMemory, n_bytes: float, what: str, advice: str | Callable[[int], str]) -> None:
    """Refuse what the device's memory cannot hold. `advice` may be a function of the bytes that are free."""
    if n_bytes > SURELY_FITS and n_bytes > (free := device.free_memory()):
        advice = advice if isinstance(advice, str) else advice(free)
        raise LimitError(f"{what} would take {size_text(n_bytes)}, and {size_text(free)} of memory is free; {advice}")

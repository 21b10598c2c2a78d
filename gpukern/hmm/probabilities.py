"""Rows of probabilities: checking them, and estimating them from counts."""

import math
import numbers
from collections.abc import Callable
from typing import Any

import numpy as np

from gpukern.errors import InputError

ROUNDING = 0.01  # A row that misses 1 by no more than this was rounded by whoever wrote it.


def numbers_array(name: str, values: Any, shape: tuple[int, ...] | None = None, meaning: str = "") -> np.ndarray:
    """A float64 copy of `values`. `meaning` says what the axes of `shape` are."""
    try:
        array = np.array(values, np.float64, order="C")
    except (TypeError, ValueError, OverflowError):
        raise InputError(f"{name} must be an array of numbers, with rows of equal length") from None
    if shape is not None and array.shape != shape:
        raise InputError(f"{name} must have the shape {shape} ({meaning}), not {array.shape}")
    return array


def distributions(rows: np.ndarray, describe: Callable[..., str]) -> np.ndarray:
    """Check that the last axis holds probabilities, and undo their rounding, in place.

    `describe(*index)` names a row, as in "the transitions of state 'fair'".
    """
    invalid = ~((rows >= 0) & (rows <= 1 + ROUNDING))
    if invalid.any():
        index = tuple(np.argwhere(invalid)[0])
        raise InputError(f"{describe(*index[:-1])} hold {rows[index]:g}, which is not a probability")
    sums = rows.sum(axis=-1, keepdims=True)
    wrong = np.abs(sums - 1) > ROUNDING + 1e-9
    if wrong.any():
        index = tuple(np.argwhere(wrong)[0])
        raise InputError(f"{describe(*index[:-1])} sum to {sums[index]:.6g}, not 1")
    # Rows that are right already keep their bits, so that saving and loading changes nothing.
    return np.divide(rows, sums, out=rows, where=np.abs(sums - 1) > 1e-13)


def non_negative(name: str, value: object) -> float:
    if isinstance(value, numbers.Real) and 0 <= float(value) < math.inf:
        return float(value)
    raise InputError(f"{name} must be a number of at least 0, not {value!r}")


def weighted_logs(probabilities: np.ndarray, weights: np.ndarray | float) -> float:
    """The sum of weight × log p, over the probabilities that are not zero."""
    possible = probabilities > 0
    return float((np.log(probabilities[possible]) * np.broadcast_to(weights, possible.shape)[possible]).sum())


def estimate(old: np.ndarray, counts: np.ndarray, pseudocount: np.ndarray | float) -> np.ndarray:
    """Rows in proportion to the counts. Zeros stay zero, and a row without counts stays as it was."""
    counts = np.where(old > 0, counts + pseudocount, 0.0)
    sums = counts.sum(axis=-1, keepdims=True)
    return np.divide(counts, sums, out=old.copy(), where=sums > 0)


def random_rows(old: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Random distributions that are zero where `old` is."""
    return estimate(old, rng.standard_exponential(old.shape), 0.0)


def log(probabilities: Any) -> np.ndarray:
    """The natural logarithm, with −inf for zero and no warning."""
    with np.errstate(divide="ignore"):
        return np.log(probabilities)

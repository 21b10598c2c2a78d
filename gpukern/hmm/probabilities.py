"""Rows of probabilities: checking them, estimating them from counts, and drawing from them."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from gpukern.devices import inline
from gpukern.devices.simd import fma, reinterpret, where
from gpukern.errors import InputError

_ROUNDING = 0.01  # A row that misses 1 by no more than this was rounded by whoever wrote it.

LN2 = math.log(2)
# exp(r) for |r| up to log(2) / 2, highest power first: its Taylor series, shortened by Chebyshev's polynomials.
_EXP_SERIES = (
    2.762636881226873e-07, 2.763265362092558e-06, 2.480150431888843e-05, 0.0001984119061989555, 0.0013888888932511072,
    0.008333333367329769, 0.04166666666657308, 0.1666666666661561, 0.5000000000000006, 1.0000000000000013, 1.0,
)  # fmt: skip
# The series is made so many powers of two smaller, and its power of two larger, so that their product may be subnormal.
_SPARE_BITS = 64
_SMALL_SERIES = tuple(coefficient / 2**_SPARE_BITS for coefficient in _EXP_SERIES)
_ROUNDER = 1.5 * 2.0**52 + 1023 + _SPARE_BITS  # Adding it rounds to an integer, and leaves an exponent in the low bits.


def log(probabilities: Any) -> np.ndarray:
    """The natural logarithm, with −inf for zero and no warning."""
    with np.errstate(divide="ignore"):
        return np.log(probabilities)


@inline
def exp_lanes(x: Any) -> Any:
    """exp of a vector that is below 600, as 2ⁿ exp(rest). It is as accurate as x's own rounding. NaN gives zero."""
    rounded = fma(x, 1 / LN2, _ROUNDER)
    rest = fma(rounded - _ROUNDER, -LN2, x)
    square, terms = rest * rest, _SMALL_SERIES  # The even and the odd powers need not wait for each other.
    even, odd = fma(square, terms[0], terms[2]), fma(square, terms[1], terms[3])
    even, odd = fma(square, even, terms[4]), fma(square, odd, terms[5])
    even, odd = fma(square, even, terms[6]), fma(square, odd, terms[7])
    even, odd = fma(square, even, terms[8]), fma(square, odd, terms[9])
    series = fma(odd, rest, fma(square, even, terms[10]))
    return where(x > -746.0, series * reinterpret(reinterpret(rounded, np.int64) << 52, x), 0.0)


def numbers_array(name: str, values: Any, shape: tuple[int, ...] | None = None, axes: str = "") -> np.ndarray:
    """A float64 copy of `values`. An error names the `axes` of `shape`, as in "states × symbols"."""
    try:
        array = np.array(values, np.float64, order="C")
    except (TypeError, ValueError, OverflowError):
        raise InputError(f"{name} must be an array of numbers, with rows of equal length") from None
    if shape is not None and array.shape != shape:
        raise InputError(f"{name} must have the shape {shape} ({axes}), not {array.shape}")
    return array


def distributions(rows: np.ndarray, describe: Callable[..., str]) -> np.ndarray:
    """Check that the last axis holds probabilities, and scale them to sum to 1, in place.

    `describe(*index)` names a row, as in "the transitions of state 'fair'".
    """
    invalid = ~((rows >= 0) & (rows <= 1 + _ROUNDING))
    if invalid.any():
        index = tuple(np.argwhere(invalid)[0])
        raise InputError(f"{describe(*index[:-1])} hold {rows[index]:g}, which is not a probability")
    sums = rows.sum(axis=-1, keepdims=True)
    wrong = np.abs(sums - 1) > _ROUNDING + 1e-9
    if wrong.any():
        index = tuple(np.argwhere(wrong)[0])
        raise InputError(f"{describe(*index[:-1])} sum to {sums[index]:.6g}, not 1")
    # Rows that are right already keep their bits, so that saving and loading changes nothing.
    return np.divide(rows, sums, out=rows, where=np.abs(sums - 1) > 1e-13)


def estimate(old: np.ndarray, counts: np.ndarray, pseudocount: np.ndarray | float = 0.0) -> np.ndarray:
    """Rows in proportion to the counts. Zeros stay zero, and a row without counts stays as it was."""
    counts = np.where(old > 0, counts + pseudocount, 0.0)
    sums = counts.sum(axis=-1, keepdims=True)
    return np.divide(counts, sums, out=old.copy(), where=sums > 0)


def weighted_logs(probabilities: np.ndarray, weights: np.ndarray | float) -> float:
    """The sum of weight × log p, over the probabilities that are not zero."""
    possible = probabilities > 0
    return float((np.log(probabilities[possible]) * np.broadcast_to(weights, possible.shape)[possible]).sum())


def free_in_rows(probabilities: np.ndarray) -> int:
    """How many of the probabilities can be chosen freely: in each row, all that are not zero but one."""
    return int(np.maximum(np.count_nonzero(probabilities, axis=-1) - 1, 0).sum())


def random_rows(old: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draws from the flat Dirichlet distribution, which are zero where `old` is."""
    return estimate(old, rng.standard_exponential(old.shape))


@inline
def pick(cumulative: Any, low: int, high: int, uniform: float) -> int:
    """The entry of `cumulative[low:high]` in which a uniform draw from [0, 1) falls."""
    target = uniform * cumulative[np.uint64(high - 1)]
    while high - low > 8:  # Bisect, until counting without branches is quicker.
        middle = (low + high) // 2
        low, high = (middle, high) if cumulative[np.uint64(middle - 1)] <= target else (low, middle)
    picked = low
    for entry in range(low, high - 1):
        picked += cumulative[np.uint64(entry)] <= target
    return picked

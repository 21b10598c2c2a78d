"""Wide numbers: probabilities that cannot underflow, as pairs (mantissa, exponent) of float64 vectors.

The value is mantissa × 2^exponent, and the exponent is a whole number. Products and sums cost a few
instructions, where logarithms would cost an exp and a log. semi_forward_backward.cu has the same arithmetic.
"""

from typing import Any

import numpy as np

from gpukern.devices import inline, simd
from gpukern.hmm.probabilities import LN2, exp_lanes
from gpukern.hmm.semi.lattice import LANES

ZERO = -1e200  # The exponent of zero. It is finite, so that differences of exponents are never NaN.
_SHIFTER = 2.0**52 + 1023  # Adding it leaves a whole number in the low bits, biased as an exponent is.
_ROUNDER = 1.5 * 2.0**52  # Adding it and taking it away rounds to a whole number.


def from_logs(logs: np.ndarray) -> np.ndarray:
    """Natural logarithms as wide numbers, with mantissa and exponent along a new last axis but one."""
    possible = logs > -np.inf
    exponents = np.where(possible, np.floor(logs / LN2), 0)
    return np.stack(
        [np.exp(np.where(possible, (logs - exponents * LN2).clip(-1, 1), logs)), np.where(possible, exponents, ZERO)],
        axis=-2,
    )


@inline
def exp(logs: Any) -> Any:
    """The same for a vector. A huge logarithm has no digits left for the mantissa."""
    exponent, possible = simd.fma(logs, 1 / LN2, _ROUNDER) - _ROUNDER, logs > -np.inf
    rest = simd.minimum(simd.maximum(simd.fma(exponent, -LN2, logs), -1.0), 1.0)
    return simd.where(possible, exp_lanes(rest), 0.0), simd.where(possible, exponent, ZERO)


@inline
def log(mantissa: float, exponent: float) -> float:
    return np.log(mantissa) + exponent * LN2


@inline
def load(array: Any, row: int, column: int) -> Any:
    """From the rows `row` and `row + 1` of a 2-D array."""
    return simd.load(array, (row, column), LANES), simd.load(array, (row + 1, column), LANES)


@inline
def store(array: Any, row: int, column: int, value: Any) -> None:
    simd.store(array, (row, column), value[0])
    simd.store(array, (row + 1, column), value[1])


@inline
def floats(value: Any, scale: Any) -> Any:
    """`value` / 2^scale as ordinary floats, which are zero below 2^−1022 and stop at about 2^1020."""
    exponents = simd.minimum(simd.maximum(value[1] - scale, -1023.0), 1020.0)
    return value[0] * simd.reinterpret(simd.reinterpret(exponents + _SHIFTER, np.uint64) << 52, np.float64)


@inline
def normalised(value: Any) -> Any:
    """The same value, with its mantissa from 1 to 2."""
    bits = simd.reinterpret(value[0], np.uint64)
    mantissa = simd.reinterpret(bits & 0x000FFFFFFFFFFFFF | 0x3FF0000000000000, np.float64)
    exponent = simd.reinterpret(bits >> 52 | 0x4330000000000000, np.float64) - _SHIFTER
    positive = value[0] > 0.0
    return simd.where(positive, mantissa, 0.0), simd.where(positive, value[1] + exponent, ZERO)


@inline
def times(a: Any, b: Any) -> Any:
    return a[0] * b[0], a[1] + b[1]


@inline
def plus(a: Any, b: Any) -> Any:
    top = simd.maximum(a[1], b[1])
    return floats(a, top) + floats(b, top), top

"""The three semirings in which the recurrences run, and their arithmetic on the CPU. CUDA's is `hmm_semirings.cuh`.

             holds                                       sum           product
    SCALED   probabilities, rescaled by powers of two    +             *
    LOG      their natural logarithms                    log-sum-exp   +
    MAX      logarithms rounded to multiples of 2⁻³²     max           +

MAX is Viterbi's. Its rounding makes every addition exact, so ties fall alike however a record is cut.

SCALED is much quicker than LOG, but must know when underflow matters. A true zero is written −0.0, and IEEE
arithmetic keeps it apart at no cost: a sum is −0.0 only if all its terms are, while a product that underflows is
+0.0. Whatever a step loses to underflow is below 2⁻⁹¹⁴, so it does not matter if every state's sum in the next step
is −0.0 or at least SAFE_SUM. Read as an unsigned integer, −0.0 is above every probability, so a running minimum makes
that test. A chunk that fails it gets the score NaN, and its record is done again in LOG.
"""

import math
from typing import Any

import numpy as np

from gpukern.devices import inline
from gpukern.devices.simd import convert, fma, full, reinterpret, where
from gpukern.hmm.emissions import lanes
from gpukern.hmm.probabilities import LN2, log

SCALED, LOG, MAX = range(3)
LANES = lanes.LANES

SAFE_SUM = 2.0**-850
SAFE_TOP = 2.0**-160  # Scaling up a row that is smaller than this would magnify what it lost.
RESCALE_BELOW = 2.0**-64  # In SCALED, a row whose largest entry is below this is scaled up.
SHIFT_BELOW = -32.0  # In LOG and MAX, such a row is shifted up.
GRID_ROUNDER = 2.0**20  # Taking it from a logarithm and adding it back rounds to MAX's grid.
# Two vectors this close are the same. A matrix without negative entries never enlarges a vector's relative error.
AGREEMENT = 1e-12

# What CUDA needs of these.
NUMERICS = {"SCALED": SCALED, "LOG": LOG, "MAX": MAX, "LN2": LN2, "SAFE_SUM": SAFE_SUM, "SAFE_TOP": SAFE_TOP}
NUMERICS |= {"GRID_ROUNDER": GRID_ROUNDER, "RESCALE_BELOW": RESCALE_BELOW, "SHIFT_BELOW": SHIFT_BELOW}

_ATANH_SERIES = tuple(2 / n for n in range(19, 0, -2))
_ROOT_HALF_BITS = int(np.float64(math.sqrt(0.5)).view(np.int64))


def from_probabilities(semiring: int, values: np.ndarray) -> np.ndarray:
    return np.where(values > 0, values, -0.0) if semiring == SCALED else from_logs(semiring, log(values))


def from_logs(semiring: int, logs: np.ndarray) -> np.ndarray:
    if semiring == SCALED:
        return np.where(logs > -np.inf, np.exp(logs), -0.0)
    return logs - GRID_ROUNDER + GRID_ROUNDER if semiring == MAX else logs


def to_logs(semiring: int, values: np.ndarray) -> np.ndarray:
    return log(values) if semiring == SCALED else values


@inline
def log_lanes(x: Any) -> Any:
    """log(x) from its exponent, and a series for a mantissa within a factor of √2 of 1. x must not be subnormal."""
    bits = reinterpret(x, np.int64)
    exponent = (bits - _ROOT_HALF_BITS) >> 52
    mantissa = reinterpret(bits - (exponent << 52), x)
    ratio = (mantissa - 1.0) / (mantissa + 1.0)
    series = full(LANES, 0.0, x)
    for coefficient in _ATANH_SERIES:
        series = fma(series, ratio * ratio, coefficient)
    return where(x > 0.0, fma(convert(exponent, x), LN2, series * ratio), -np.inf)


@inline
def zero(semiring: int) -> Any:
    return full(LANES, -0.0 if semiring == SCALED else -np.inf, np.float64)


@inline
def on_grid(semiring: int, value: Any) -> Any:
    return value - GRID_ROUNDER + GRID_ROUNDER if semiring == MAX else value


@inline
def times(semiring: int, a: Any, b: Any) -> Any:
    if semiring != SCALED:
        return a + b
    sign = reinterpret(b, np.int64) & (-1 << 63)  # The product takes it, or two true zeros would make +0.0.
    return reinterpret(reinterpret(a * b, np.int64) | sign, a)

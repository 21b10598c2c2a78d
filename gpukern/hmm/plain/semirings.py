"""The three semirings, and their arithmetic on the CPU's vectors. `hmm_rings.cuh` has CUDA's.

SCALED holds probabilities, rescaled by powers of two. LOG holds their logarithms. MAX is Viterbi's: it holds
logarithms rounded to multiples of 2 ** -32, whose sums are exact, so ties fall alike however a record is cut.

SCALED must know when underflow matters. A true zero is written −0.0, and IEEE arithmetic keeps it apart at no
cost: a sum is −0.0 only if all its terms are, while a product that underflows is +0.0. Whatever a step loses
to underflow is below 2 ** -914, so it does not matter if every state's sum in the next step is −0.0 or above
2 ** -850. Read as an unsigned integer, −0.0 is above every probability, so a running minimum makes that test.
A piece that fails it gets the score NaN, and its record is done again in LOG.
"""

import math
from typing import Any

import numpy as np

from gpukern.devices import inline
from gpukern.devices.simd import convert, fma, full, reinterpret, where
from gpukern.hmm.probabilities import log

SCALED, LOG, MAX = range(3)
LANES = 16  # The pieces that a thread works on at once.

SAFE_SUM = 2.0**-850
SAFE_TOP = 2.0**-160  # Scaling up a row that is smaller than this would magnify what it lost.
RESCALE_BELOW = 2.0**-64
SHIFT_BELOW = -32.0
LN2 = math.log(2)

_GRID = 2.0**32
_LN2_HIGH, _LN2_LOW = 0.6931471803691238, 1.9082149292705877e-10
_ROUNDER = 1.5 * 2.0**52 + 1023  # Adding it leaves a biased exponent in the low bits.
_EXP_SERIES = tuple(1 / math.factorial(n) for n in range(12, -1, -1))
_ATANH_SERIES = tuple(2 / n for n in range(19, 0, -2))
_ROOT_HALF_BITS = int(np.float64(math.sqrt(0.5)).view(np.int64))


def from_probabilities(ring: int, values: np.ndarray) -> np.ndarray:
    return np.where(values > 0, values, -0.0) if ring == SCALED else from_logs(ring, log(values))


def from_logs(ring: int, logs: np.ndarray) -> np.ndarray:
    if ring == SCALED:
        return np.where(logs > -np.inf, np.exp(logs), -0.0)
    return np.rint(logs * _GRID) / _GRID if ring == MAX else logs


def to_logs(ring: int, values: np.ndarray) -> np.ndarray:
    return log(values) if ring == SCALED else values


@inline
def exp_lanes(x: Any) -> Any:
    """To within two units in the last place; zero below −708, and for NaN."""
    rounded = fma(x, 1 / LN2, _ROUNDER)
    whole = rounded - _ROUNDER
    rest = fma(whole, -_LN2_LOW, fma(whole, -_LN2_HIGH, x))
    series = full(LANES, 0.0, x)
    for coefficient in _EXP_SERIES:
        series = fma(series, rest, coefficient)
    return where(x > -708.0, series * reinterpret(reinterpret(rounded, np.int64) << 52, x), 0.0)


@inline
def log_lanes(x: Any) -> Any:
    """Of normal numbers and zeros."""
    bits = reinterpret(x, np.int64)
    exponent = (bits - _ROOT_HALF_BITS) >> 52
    mantissa = reinterpret(bits - (exponent << 52), x)
    ratio = (mantissa - 1.0) / (mantissa + 1.0)
    series = full(LANES, 0.0, x)
    for coefficient in _ATANH_SERIES:
        series = fma(series, ratio * ratio, coefficient)
    return where(x > 0.0, fma(convert(exponent, x), LN2, series * ratio), -np.inf)


@inline
def zero(ring: int) -> Any:
    return full(LANES, -0.0 if ring == SCALED else -np.inf, np.float64)


@inline
def times(ring: int, a: Any, b: Any) -> Any:
    if ring != SCALED:
        return a + b
    sign = reinterpret(b, np.int64) & (-1 << 63)  # Or two true zeros would make +0.0.
    return reinterpret(reinterpret(a * b, np.int64) | sign, a)

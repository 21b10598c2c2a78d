"""Keeping sums exact: bounds on their size, and fractional weights as integers."""

import math
from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from gpukern.errors import LimitError
from gpukern.strings.side import Side

INT64_MAX = 2**63 - 1
_ROUND_UP = 1 + 1e-12  # Bounds are worked out in floats.
_FRACTION_BITS = 31  # The smallest weight keeps this many, so every weight is good to 1 part in 4e9.


def window_bounds(side: Side, weights: Sequence[int], strands: int, enough: float = 0) -> np.ndarray:
    """For each record, the most in size that any one window can score against it.

    At worst, all the words nearest to that window are in the record, each as often as its commonest window.
    Those are not counted if a rough bound is already at most `enough`.
    """
    rough = side.masses * float(max(map(abs, weights)) * strands) * _ROUND_UP
    if rough.max() <= enough:
        return rough
    left, bounds = side.masses.astype(float), np.zeros(len(side))
    for distance in range(len(weights)):
        words = math.comb(side.window, distance) * (side.batch.alphabet.size - 1) ** distance
        taken = np.minimum(left, side.commonest * float(words))
        bounds += taken * float(max(map(abs, weights[distance:])))
        left -= taken
    return strands * bounds * _ROUND_UP


def value_bound(x: Side, y: Side, weights: Sequence[int], strands: int, enough: float = INT64_MAX) -> float:
    """The most in size that a value, or any partial sum of one, can be: roughly, if that is at most `enough`."""
    bound = math.inf
    for side, other in [(x, y)] if x is y else sorted([(x, y), (y, x)], key=lambda pair: pair[0].totals.sum()):
        if bound > enough:
            windows = max(int(other.masses.max()), 1)
            bound = min(bound, windows * float(window_bounds(side, weights, strands, enough / windows).max()))
    return bound


def fixed_point(x: Side, y: Side, weights: Sequence[Fraction], strands: int) -> list[tuple[float, list[int]]]:
    """The weights as a sum of (unit × integer weights), each of whose totals fits int64.

    Integer weights stay as they are. Fractions become fixed point, so that the order of summing cannot
    matter, and take several parts only when their digits and a long sequence's counts pass 63 bits together.
    """
    if all(weight.denominator == 1 for weight in weights):
        integers = list(map(int, weights))
        if max(bound := value_bound(x, y, integers, strands), *map(abs, integers)) > INT64_MAX:
            raise LimitError(
                f"values of this kernel could reach {max(bound, max(integers)):.1e}, which int64 cannot hold; "
                "use a shorter window or fewer mismatches"
            )
        return [(1.0, integers)]
    exponent = _FRACTION_BITS - math.floor(math.log2(min(abs(weight) for weight in weights if weight)))
    integers = [round(weight * Fraction(2) ** exponent) for weight in weights]
    spare = min((value & -value).bit_length() - 1 for value in integers if value)
    integers, exponent = [value >> spare for value in integers], exponent - spare
    if max(map(abs, integers)) <= INT64_MAX and value_bound(x, y, integers, strands) <= INT64_MAX:
        return [(math.ldexp(1, -exponent), integers)]
    digit_bits = max(1, 63 - int(value_bound(x, y, [1] * len(weights), strands, enough=0) + 1).bit_length())
    parts = [
        (math.ldexp(1, shift - exponent), [(abs(v) >> shift) % 2**digit_bits * (1 if v > 0 else -1) for v in integers])
        for shift in range(0, max(map(abs, integers)).bit_length(), digit_bits)
    ]
    return [(unit, digits) for unit, digits in parts if any(digits)]

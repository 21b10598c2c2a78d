"""Centre weights: a window counts for more, the nearer it is to the middle of its record.

Of n windows, numbered from 0, window i weighs min(M, ⌊M × 2^(−|n // 2 − i| / H)⌋ + 1), as in LS-GKM.
"""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from gpukern.checks import real_number, whole_number
from gpukern.devices import Array, jit
from gpukern.errors import InputError
from gpukern.sequences import Sequences

WEIGHT_BITS = 8


def checked_center_weights(given: Any) -> tuple[int, float]:
    if isinstance(given, str) or not isinstance(given, Iterable) or len(pair := tuple(given)) != 2:
        raise InputError(f"center_weights must be two numbers, M and H, such as (50, 50), not {given!r}")
    peak = whole_number("M, the centre's weight,", pair[0], 1, 2**WEIGHT_BITS - 1)
    half_life = real_number("H, the distance in which a centre weight halves,", pair[1], above=True)
    return peak, int(half_life) if half_life.is_integer() else half_life


@jit
def _lay_out(offsets: Array, window: int, by_distance: Array, weights: Array) -> None:
    for record in range(len(offsets) - 1):
        own, n = weights[offsets[record] :], offsets[record + 1] - offsets[record] - window + 1
        for i in range(n):
            own[i] = by_distance[np.uint64(min(abs(n // 2 - i), len(by_distance) - 1))]


def centered_weights(batch: Sequences, window: int, peak: int, half_life: float) -> np.ndarray:
    """For each letter, the weight of the window that starts there, or 0 if none does."""
    farthest = min(math.ceil(half_life * WEIGHT_BITS), int(batch.lengths.max(initial=0)) // 2)  # Beyond it, all are 1.
    by_distance = np.minimum(np.floor(peak * 2.0 ** (-np.arange(farthest + 1) / half_life)) + 1, peak)
    weights = np.zeros(len(batch.codes), np.uint8)
    _lay_out(np.require(batch.offsets, None, ["C", "W"]), window, by_distance.astype(np.uint8), weights)
    return weights

"""The composition filter: how much better than the background a protein fits a profile's mean composition.

This is the Forward score of HMMER's two-state HMM. One state emits the background, for about the protein's length.
The other emits the profile's composition, for about an eighth of the profile's length.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from pyhmmer.plan7 import HMM

from gpukern.devices import Array, Device, Launch, Operation, ceil_div, jit, simd
from gpukern.homology.columns import BACKGROUND, for_letters
from gpukern.homology.pairs import Pairs

_BIASED_START = 0.001
_RESCALED_AFTER = 64  # Letters. No letter's odds pass 100, so that many cannot overflow.
_THREADS = 64


class _Compositions(NamedTuple):
    odds: Array  # profiles × letters, against the background.
    leaving: Array  # The probability of leaving the biased state.


@jit
def _bias(first: int, last: int, compositions: _Compositions, pairs: Pairs, scores: Array) -> None:
    for pair in range(first, last):
        odds, to_plain = compositions.odds[pairs.profiles[pair]], compositions.leaving[pairs.profiles[pair]]
        start, end = pairs.starts[pair], pairs.ends[pair]
        plain, biased, to_biased, score = 1 - _BIASED_START, _BIASED_START, 1 / (end - start + 1), 0.0
        for top in range(start, end, _RESCALED_AFTER):
            for i in range(top, min(top + _RESCALED_AFTER, end)):
                emission = simd.get(odds, simd.get(pairs.codes, i))
                plain, biased = (
                    plain * (1 - to_biased) + biased * (emission * to_plain),
                    plain * to_biased + biased * (emission * (1 - to_plain)),
                )
            total = plain + biased
            plain, biased, score = plain / total, biased / total, score + np.log(total)
        scores[pair] = score


SEARCH_BIAS = Operation(
    "search_bias",
    _bias,
    lambda call: Launch(ceil_div(call.items, _THREADS), _THREADS),
    constants={"THREADS": _THREADS, "BIASED_START": _BIASED_START, "RESCALED_AFTER": _RESCALED_AFTER},
)


class BiasFilter:
    def __init__(self, profiles: Sequence[HMM], device: Device) -> None:
        self.device = device
        compositions = np.array([BACKGROUND if p.composition is None else p.composition for p in profiles], float)
        odds = for_letters(compositions / BACKGROUND, 1)
        leaving = 1 / (np.array([profile.M for profile in profiles]) / 8 + 1)
        self._compositions = _Compositions(device.upload(odds), device.upload(leaving))

    def scores(self, pairs: Pairs) -> np.ndarray:
        """In nats."""
        scores = self.device.xp.empty(len(pairs.profiles), np.float64)
        self.device.run(SEARCH_BIAS, len(scores), self._compositions, pairs.on(self.device), scores)
        return self.device.download(scores)

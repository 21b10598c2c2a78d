"""An RBF's scores of single-letter variants, from the pairs of windows that are near each other.

One pass over a support's record gives its value with every variant; diagonals.py says how.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from gpukern.devices import Array, Launch, Operation, ceil_div, every, jit, simd
from gpukern.hmm import exp_lanes
from gpukern.learn.explaining.diagonals import find_changes, pair_seconds
from gpukern.learn.explaining.rules import Rule
from gpukern.learn.explaining.windows import Covering, Span
from gpukern.learn.scoring import RbfScorer
from gpukern.strings import KeyFormat

_LANES, _THREADS = 16, 256
_SUMS = {"cpu": 1 << 12, "cuda": 6000}  # The doubles that an item adds into: in the cache, or in shared memory.
_ITEMS = {"cpu": 32, "cuda": 2048}
_VALUE_SECONDS = 3e-9  # From a variant's value to its share of a score, on one CPU thread.


class Support(NamedTuple):
    strands: int
    scales: Array  # norm^−½.
    coefficients: Array
    gamma: float


class Variants(NamedTuple):
    """Those of a span's letters."""

    owners: Array
    scales: Array  # Letters × the alphabet.
    before: Array  # The values of the span's records × the support's.


@jit
def _explain_variants(
    first: int, last: int, listed: Any, support: Support, windows: Covering, form: KeyFormat, amounts: Array,
    variants: Variants, scores: Array,
) -> None:  # fmt: skip
    """An item has every so-manyth record of the support, and its own outputs × variants of `scores`.

    Those are padded to whole vectors.
    """
    simd.keep_loops()
    values, size = np.empty(scores.shape[2]), form.size
    changes = values[: variants.scales.size].reshape(variants.scales.shape)
    values.fill(0)
    for item in range(first, last):
        for s in range(item, len(support.scales), len(scores)):
            find_changes(windows, np.int64(0), listed, s, support.strands, form, amounts, changes)
            for p in range(len(changes)):
                before = simd.get(variants.before, (simd.get(variants.owners, p), s))
                for x in range(size):
                    simd.put(changes, (p, x), (before + simd.get(changes, (p, x))) * simd.get(variants.scales, (p, x)))
            for at in range(0, len(values), _LANES):
                value = simd.load(values, at, _LANES)
                value = exp_lanes(simd.fma(value, support.gamma * support.scales[s], -support.gamma))
                for output in range(scores.shape[1]):
                    place, coefficient = (item, output, at), simd.get(support.coefficients, (s, output))
                    simd.store(scores, place, simd.fma(value, coefficient, simd.load(scores, place, _LANES)))


def _launch(call: Any) -> Launch:
    columns = len(call.variants.scales) + 2 * call.form.window
    return Launch(call.items, _THREADS, shared_bytes=8 * columns * (call.form.size + 2))


EXPLAIN_VARIANTS = Operation(
    "explain_variants", _explain_variants, _launch, every(Key=[np.uint32, np.uint64]), {"THREADS": _THREADS}
)


class PairScores:
    """It takes spans of up to `most` letters."""

    def __init__(self, rbf: RbfScorer) -> None:
        self.rbf, self.device, self.form, self.rule = rbf, rbf.device, rbf.support.x.form, Rule.of_scores(rbf.support)
        self.most = _SUMS[self.device.kind] // (self.form.size + 2) - 2 * self.form.window
        self._support = Support(rbf.support.strands, rbf.scales, self.device.upload(rbf.coefficients), float(rbf.gamma))

    def seconds(self, letters: int) -> float:
        """An estimate for any number of letters."""
        support = self.rbf.support
        pairs = support.columns.n_windows * pair_seconds(self.form, self.rule.radius)
        each = pairs + self.form.size * len(support.y) * _VALUE_SECONDS
        return letters * each / self.device.workers if self.most > 0 else math.inf

    def __call__(self, span: Span, scales: Array, before: Array) -> Array:
        """Letters × the alphabet × outputs, without the intercepts. The other arguments are those of `Variants`."""
        device, xp, outputs = self.device, self.device.xp, self.rbf.outputs
        variants = Variants(span.owners, scales, before)
        items = min(len(self.rbf.norms), max(_ITEMS[device.kind] // outputs, device.workers))
        scores, amounts = (
            xp.zeros((items, outputs, ceil_div(scales.size, _LANES) * _LANES)),
            device.upload(self.rule.by_distance()),
        )
        support = self.rbf.support.columns.listed_on(device), self._support
        device.run(EXPLAIN_VARIANTS, items, *support, span.windows, self.form, amounts, variants, scores)
        return scores.sum(axis=0).T[: scales.size].reshape(*scales.shape, outputs)

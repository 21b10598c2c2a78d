"""The effects of single letters on an RBF, from the pairs of windows that are near each other.

A pair at the distance h loses w[h] − w[h + 1] from any change in a column that agrees, and gains w[h − 1] − w[h] from
the support's letter in one that differs. So one pass over a support's record gives its value with every variant.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from gpukern.cached import cached_property
from gpukern.devices import Array, Launch, Operation, every, inline, jit, simd
from gpukern.learn.explaining.pairs import (
    NOTED,
    RUN,
    Index,
    find_near,
    index_neighbors,
    listed_windows,
    neighbors_seconds,
)
from gpukern.learn.explaining.windows import Span, spans_of
from gpukern.learn.scoring import RbfScorer
from gpukern.strings import KeyFormat, nonzero_fields

_THREADS, _LISTED_LETTERS = 256, 1 << 18
_SUMS = {"cpu": 1 << 15, "cuda": 6000}  # The doubles that an item adds into: in the L2 cache, or in shared memory.
_ITEMS = {"cpu": 64, "cuda": 2048}
_EXP_SECONDS, _SLOWING = 6e-9, 1.5  # A pair takes longer than in a letter sum, as its places are further apart.


class Support(NamedTuple):
    """Record s has the windows from `starts[s]` up to `starts[s + 1]`, of all its strands."""

    keys: Array
    weights: Array
    starts: Array
    scales: Array  # norm^−½.
    coefficients: Array
    gamma: float


class Variants(NamedTuple):
    """Those of a span's letters."""

    codes: Array
    owners: Array
    scales: Array  # Letters × the alphabet.
    before: Array  # The values of the span's records × the support's.


@inline
def _add(
    key: Any, weight: int, near: Array, least: int, index: Index, form: KeyFormat, amounts: Array, sums: Array
) -> None:
    size, letter_mask, below = np.uint64(form.size), np.uint64((1 << form.bits) - 1), np.uint64(form.bits - 1)
    reciprocal = np.uint64(256 // form.bits + 1)  # Divides the number of a field's lowest bit by the bits of a field.
    for other in near:
        mismatches = nonzero_fields(np.uint64(simd.get(index.keys, other) ^ key), form.lows, form.tops)
        count = (
            weight * simd.get(index.weights, other) * (np.int64(simd.popcount(mismatches & index.first_part)) >= least)
        )
        distance, row = np.uint64(simd.popcount(mismatches)), np.uint64(simd.get(index.owners, other) + form.window - 1)
        gain, loss = amounts[distance, 0] * count, amounts[distance, 1] * count
        sums[row, size + np.uint64(1)] += loss
        while mismatches:
            shift, mismatches = np.uint64(simd.lowest_bit(mismatches)) - below, mismatches & mismatches - np.uint64(1)
            p = row - (shift * reciprocal >> np.uint64(8))
            sums[p, np.uint64(key) >> shift & letter_mask] += gain
            sums[p, size] += loss


@jit
def _explain_variants(
    first: int, last: int, support: Support, index: Index, probes: Array, form: KeyFormat, amounts: Array,
    variants: Variants, scores: Array,
) -> None:  # fmt: skip
    """An item has every so-manyth record of the support, and its own outputs × letters × alphabet of `scores`.

    The sums have a row for each letter, and l − 1 more on each side. It holds the gain of each letter there, the loss
    that is spared there, and the loss of the window that ends there. `amounts` has the gain and loss at each distance.
    """
    size, margin, letters = form.size, form.window - 1, len(variants.codes)
    sums, near = np.empty((letters + 2 * margin, size + 2)), np.empty(RUN + NOTED, np.uint32)
    values = np.empty((letters, size))
    for item in range(first, last):
        for s in range(item, len(support.scales), len(scores)):
            sums[:] = 0
            for w in range(support.starts[s], support.starts[s + 1]):
                key, weight = support.keys[w], np.int64(support.weights[w])
                for probe in range(len(probes) if weight else 0):
                    bucket = probes[probe, 3] + (np.int64(key >> np.uint64(probes[probe, 0])) & probes[probe, 1])
                    end = index.starts[bucket + 1]
                    for at in range(index.starts[bucket], end, RUN):
                        count = find_near(key, index.keys, at, min(at + RUN, end), form, len(amounts) - 1, near)
                        _add(key, weight, near[:count], probes[probe, 4], index, form, amounts, sums)
            factor, lost = support.gamma * support.scales[s], sums[margin : 2 * margin, size + 1].sum()
            for p in range(letters):
                lost += sums[p + 2 * margin, size + 1]
                before = variants.before[variants.owners[p], s]
                for x in range(size):
                    change = (sums[p + margin, x] + sums[p + margin, size] - lost) * (x != variants.codes[p])
                    values[p, x] = math.exp((before + change) * variants.scales[p, x] * factor - support.gamma)
                lost -= sums[p + margin, size + 1]
            for output in range(scores.shape[1]):
                own, each, coefficient = scores[item, output].ravel(), values.ravel(), support.coefficients[s, output]
                for i in range(len(own)):
                    own[i] += coefficient * each[i]


def _launch(call: Any) -> Launch:
    rows = len(call.variants.codes) + 2 * (call.form.window - 1)
    return Launch(call.items, _THREADS, shared_bytes=8 * rows * (call.form.size + 2))


EXPLAIN_VARIANTS = Operation(
    "explain_variants", _explain_variants, _launch, every(Key=[np.uint32, np.uint64]), {"THREADS": _THREADS}
)


class PairEffects:
    """It takes spans of up to `most` letters."""

    def __init__(self, rbf: RbfScorer) -> None:
        self.rbf, self.device, self.form = rbf, rbf.device, rbf.support.x.form
        self.most = _SUMS[self.device.kind] // (self.form.size + 2) - 2 * (self.form.window - 1)
        self.radius = min(rbf.support.radius + 1, self.form.window)

    def seconds(self, span: Span) -> float:
        """An estimate for a span of any length; infinite if one of its windows has an unknown letter."""
        (_, holes, weights), support = span.packed, self.rbf.support
        if self.most < 1 or span.codes.max() == self.form.size or weights[holes > 0].any():
            return math.inf
        letters, windows = min(len(span), self.most), len(support.y.batch.codes) * support.strands
        exponentials = letters * self.form.size * len(support.y) * _EXP_SECONDS
        each = _SLOWING * windows * neighbors_seconds(self.form, self.radius, letters) + exponentials
        return each * len(span) / letters / self.device.workers

    @cached_property
    def _support(self) -> Support:
        rbf, problem = self.rbf, self.rbf.support.transposed()
        parts = [listed_windows(span, every_letter=True)[:2] for span in spans_of(problem, _LISTED_LETTERS)]
        keys, weights = map(np.concatenate, zip(*parts, strict=True))
        arrays = keys, weights, problem.x.batch.offsets * problem.strands, rbf.norms**-0.5, rbf.coefficients
        return Support._make([*map(self.device.upload, arrays), float(rbf.gamma)])

    def __call__(self, span: Span, scales: Array, before: Array) -> Array:
        """Letters × the alphabet × outputs. The other arguments are those of `Variants`."""
        device, outputs = self.device, self.rbf.outputs
        drops = -np.diff(np.array([0, *self.rbf.support.weights, 0, 0], float))
        amounts = device.upload(np.stack([drops[:-1], drops[1:]], axis=1)[: self.radius + 1])
        variants = Variants(device.upload(span.codes), device.upload(span.owners), scales, before)
        items = min(len(self.rbf.norms), max(_ITEMS[device.kind] // outputs, device.workers))
        scores, indexed = device.xp.zeros((items, outputs, *scales.shape)), index_neighbors(span, self.radius, device)
        device.run(EXPLAIN_VARIANTS, items, self._support, *indexed, self.form, amounts, variants, scores)
        return device.xp.stack([span.changes(each, device) for each in scores.sum(axis=0)], axis=2)

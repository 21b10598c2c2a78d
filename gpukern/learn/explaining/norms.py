"""How a record's value with itself changes with one letter.

If Δ is the windows that cover the letter after the change, minus those before it, that is 2 K(Δ, x) + K(Δ, Δ). The
first term is a letter sum with the record as its own support. The second has only the l windows that overlap there.
"""

import math
from typing import Any

import numpy as np

from gpukern.devices import Array, Device, Launch, Operation, ceil_div, every, inline, jit, simd
from gpukern.learn.explaining.pairs import PairSums, index_records, window_seconds
from gpukern.learn.explaining.rules import Rule
from gpukern.learn.explaining.sums import LetterSums, table_seconds
from gpukern.learn.explaining.windows import Covering, Span, uploaded
from gpukern.strings import KeyFormat, Problem, nonzero_fields

_THREADS = 128
_LONG_RECORD = 4096  # Past this, an index of a record's windows always beats comparing them all.
_SUPPORT_SECONDS = 3e-3  # The least that it costs to make a record a support of its own.


@inline
def _distance(flips: Any, form: KeyFormat) -> Any:
    return np.int64(simd.popcount(nonzero_fields(flips, form.lows, form.tops)))


@jit
def _explain_overlaps(
    first: int, last: int, codes: Array, windows: Covering, strands: Array, form: KeyFormat, weights: Array, sums: Array
) -> None:
    """Adds K(Δ, Δ) for each letter that could take an item's place. `weights` ends in two zeros."""
    window, bits, counts = form.window, form.bits, np.empty(form.window)
    for p in range(first, last):
        known = codes[p] < form.size
        digit = np.int64(codes[p]) * known
        for i in range(window):  # Window p + i has the letter in its field i, or in field l − 1 − i if reversed.
            counts[i] = windows.weights[p + i] * (np.int64(windows.holes[p + i]) & ~(1 << window - 1 - i) == 0)
        squares = 0.0  # Each window meets itself on the forward strand, and all of those pairs change alike.
        for i in range(window):
            squares += counts[i] * counts[i]
        for x in range(form.size):
            sums[p, x] += squares * (2 * (weights[0] - weights[1]) * (x != digit) if known else weights[0])
        for strand in range(strands.shape[1]):
            for i in range(window):
                key = np.uint64(windows.keys[p + i])
                for j in range(i + 1 - strand, window):
                    flips = key ^ np.uint64(strands[np.uint64(p + j), np.uint64(strand)])
                    distance = _distance(flips, form)
                    if distance >= len(weights):
                        continue
                    count, shift = counts[i] * counts[j] * (1 + (j > i)), bits * (window - 1 - j if strand else j)
                    for x in range(form.size):
                        own, other = np.uint64((x ^ digit) << bits * i), np.uint64((x ^ digit) << shift)
                        value = weights[min(_distance(flips ^ own ^ other, form), len(weights) - 1)]
                        if known:  # Otherwise these windows did not count before.
                            value -= weights[min(_distance(flips ^ own, form), len(weights) - 1)]
                            value += weights[distance] - weights[min(_distance(flips ^ other, form), len(weights) - 1)]
                        sums[p, x] += count * value


EXPLAIN_OVERLAPS = Operation(
    "explain_overlaps",
    _explain_overlaps,
    lambda call: Launch(ceil_div(call.items, _THREADS), _THREADS),
    every(Key=[np.uint32, np.uint64]),
    {"THREADS": _THREADS},
)


class NormChanges:
    """For the rows of a problem. A record of more than `long` letters must come in spans of its own."""

    def __init__(self, problem: Problem, device: Device) -> None:
        self.problem, self.device, self.rule = problem, device, Rule.of_scores(problem)
        pair_seconds = window_seconds(problem.x.form, self.rule.radius, _LONG_RECORD * problem.strands) / _LONG_RECORD
        self.long = min(
            _LONG_RECORD, math.isqrt(int((_SUPPORT_SECONDS + table_seconds(problem, self.rule)) / pair_seconds))
        )
        self._supports: dict[int, LetterSums] = {}  # The long record that the latest span lies in.

    def __call__(self, span: Span) -> Array:
        """The span's letters × the alphabet."""
        device, side = self.device, self.problem.x
        changes = 2 * span.changes(self._with_own_record(span), device)
        weights = device.upload(np.array([*self.problem.weights, 0, 0], float))
        windows = device.upload(span.codes), uploaded(span.packed, device), device.upload(span.strands)
        device.run(EXPLAIN_OVERLAPS, len(span), *windows, side.form, weights, changes)
        return changes

    def _with_own_record(self, span: Span) -> Array:
        record, size = span.records.start, self.problem.alphabet.size
        if (length := int(span.batch.lengths[record])) > min(self.long, len(span)):
            if record not in self._supports:
                own = self.problem.x[span.records]
                self._supports = {record: LetterSums(self.problem.between(own, own), np.ones((1, 1)), self.device)}
                self._supports[record].prepare(self.rule, length)
            return next(self._supports[record](span, self.rule))
        sums = self.device.xp.zeros((len(span), size))
        pairs = PairSums(span, self.rule if span.codes.max() == size else self.rule.without_common(), self.device)
        pairs.add(index_records(span, self.device), np.ones((1, 1)), sums)
        return sums

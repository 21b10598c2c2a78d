"""How a record's value with itself changes with one letter.

If Δ is the windows that cover the letter after the change, minus those before it, that is 2 K(Δ, x) + K(Δ, Δ). The
first term is a letter sum with the record as its own support. The second has only the l windows that overlap there.
"""

import math
from typing import Any

import numpy as np

from gpukern.devices import Array, Device, Launch, Operation, ceil_div, every, inline, jit, simd
from gpukern.learn.explaining.diagonals import find_changes, pair_seconds
from gpukern.learn.explaining.index import hamming
from gpukern.learn.explaining.pairs import EXPLAIN_PAIRS, warp_launch
from gpukern.learn.explaining.rules import Rule
from gpukern.learn.explaining.sums import LetterSums, table_seconds
from gpukern.learn.explaining.windows import Covering, Span, weight_for
from gpukern.learn.scoring import Scorer
from gpukern.strings import KeyFormat, Problem

_THREADS = 128
_LONG_RECORD = 1 << 14  # Past this, an index of a record's windows always beats comparing them all.
_SUPPORT_SECONDS = 3e-3  # The least that it costs to make a record a support of its own.


@jit
def _explain_own(
    first: int, last: int, bounds: Array, owners: Array, windows: Covering, listed: Any, strands: int, form: KeyFormat,
    amounts: Array, sums: Array,
) -> None:  # fmt: skip
    """K(Δ, x). An item is a record, which has the letters between two bounds."""
    for record in range(first, last):
        start, end = bounds[record], bounds[record + 1]
        find_changes(windows, start, listed, record, strands, form, amounts, sums[start:end])


EXPLAIN_OWN = Operation("explain_own", _explain_own, warp_launch, EXPLAIN_PAIRS.variants, EXPLAIN_PAIRS.constants)


@inline
def _weight(flips: Any, form: KeyFormat, weights: Array) -> Any:
    return simd.get(weights, hamming(flips, form))


@inline
def _add_overlap(
    flips: Any, shifts: Any, count: float, code: int, form: KeyFormat, weights: Array, sums: Array
) -> None:
    """For two windows that differ by `flips`, and have the changing letter in the fields at these two shifts."""
    known = code < form.size
    for x in range(form.size):
        flip = np.uint64(x ^ code * known)
        own, other = flip << np.uint64(shifts[0]), flip << np.uint64(shifts[1])
        value = _weight(flips ^ own ^ other, form, weights)
        if known:  # Otherwise these windows did not count before.
            value -= _weight(flips ^ own, form, weights)
            value += _weight(flips, form, weights) - _weight(flips ^ other, form, weights)
        sums[x] += count * value


@jit
def _explain_overlaps(
    first: int, last: int, codes: Array, windows: Covering, strands: int, form: KeyFormat, weights: Array, reach: int,
    sums: Array,
) -> None:  # fmt: skip
    """Adds K(Δ, Δ) for each letter that could take an item's place. Only windows within `reach` can matter."""
    simd.keep_loops()
    window, bits = form.window, form.bits
    for p in range(first, last):  # Each window meets itself on the forward strand, and all of those pairs change alike.
        squares = 0
        for i in range(window):
            squares += weight_for(windows, p + i, i) * weight_for(windows, p + i, i)
        _add_overlap(np.uint64(0), (np.int64(0), np.int64(0)), float(squares), codes[p], form, weights, sums[p])
    for w in range(first, last + window - 1):
        key = np.uint64(windows.keys[w])
        for strand in range(strands):
            for later in range(1 - strand, min(window, last + window - 1 - w)):
                flips = key ^ np.uint64(simd.get(windows.keys, w + later))
                if np.int64(hamming(flips, form)) > reach:
                    continue
                for i in range(max(0, w + 1 - last), min(window - later, w + 1 - first)):
                    count = weight_for(windows, w, i) * weight_for(windows, w + later, i + later) * (2 if later else 1)
                    shifts = bits * (window - 1 - i if strand else i), bits * (i + later)
                    _add_overlap(flips, shifts, float(count), codes[w - i], form, weights, sums[w - i])
            forward, key = key, np.uint64(0)  # On to its reverse complement.
            for _ in range(window):
                forward, key = forward >> np.uint64(2), key << np.uint64(2) | ~forward & np.uint64(3)


EXPLAIN_OVERLAPS = Operation(
    "explain_overlaps",
    _explain_overlaps,
    lambda call: Launch(ceil_div(call.items, _THREADS), _THREADS),
    every(Key=[np.uint32, np.uint64]),
    {"THREADS": _THREADS},
)


class NewScales:
    """For the rows of a problem with norms. A record of more than `long` letters must come in spans of its own."""

    def __init__(self, problem: Problem, device: Device) -> None:
        assert problem.norms
        self.problem, self.rule, form = problem, Rule.of_scores(problem), problem.x.form
        self._norms = np.nan_to_num(problem.norms[0], posinf=0)
        self._weights = device.upload(np.pad(np.array(problem.weights, float), (0, problem.window - problem.radius)))
        pair = problem.strands * pair_seconds(form, self.rule.radius)
        self.long = int(min(_LONG_RECORD, math.sqrt((_SUPPORT_SECONDS + table_seconds(problem, self.rule)) / pair)))
        self._supports: dict[int, LetterSums] = {}  # The long record that the latest span lies in.

    def __call__(self, span: Span) -> Array:
        """The span's letters × the alphabet: norm^−½ with that letter there, or 0 if the record has no window."""
        problem, xp, norms = self.problem, span.device.xp, 2 * self._with_own_record(span)
        overlapping = span.codes, span.windows, problem.strands, problem.x.form, self._weights, problem.radius + 2
        span.device.run(EXPLAIN_OVERLAPS, len(span), *overlapping, norms)
        norms += span.for_letters(self._norms)[:, None]
        return 1 / xp.sqrt(xp.where(norms > 0, norms, np.inf))

    def _with_own_record(self, span: Span) -> Array:
        """K(Δ, x)."""
        problem, device, record = span.own_problem, span.device, span.records.start
        if (length := int(span.batch.lengths[record])) <= min(self.long, len(span)):
            own = device.upload(span.bounds), span.owners, span.windows, problem.columns.listed_on(device)
            amounts, sums = device.upload(self.rule.by_distance()), span.zeros()
            device.run(EXPLAIN_OWN, len(problem.x), *own, problem.strands, problem.x.form, amounts, sums)
            return sums
        if record not in self._supports:
            self._supports = {record: LetterSums(Scorer(problem, np.ones((1, 1)), device))}
            self._supports[record].prepare(self.rule, length)
        return next(self._supports[record].changes(span, self.rule))

"""What each letter adds to a score, and what changing it would do.

A letter matters only to the windows that cover it, which lie in its *context*: itself and l − 1 letters on each
side. So both questions are answered by scoring contexts with each letter in turn at their centre.
"""

import math
from collections.abc import Iterator
from fractions import Fraction
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from gpukern.checks import check_room
from gpukern.devices import Device
from gpukern.learn.scoring import Scorer
from gpukern.report import progress
from gpukern.sequences import Sequences, record_at, slices
from gpukern.strings import Problem, paired_values

_LONG_RECORD = 4096  # Past this, indexing a record beats comparing each of its contexts with all of it.
_MOST_GROWTH = 10**5  # Weights that are larger than the kernel's by more than this would cost a sum too many digits.


class _Contexts(NamedTuple):
    """The contexts of a span of a batch's letters."""

    span: slice
    owners: np.ndarray  # Each letter's record.
    variants: Sequences  # Each context with every code in turn at its centre, the unknown one included.
    originals: np.ndarray  # For each letter, which of the variants is its context unchanged.


def _contexts(batch: Sequences, scorer: Scorer) -> Iterator[_Contexts]:
    """A span is either within one long record or made of short ones."""
    unknown, window = batch.alphabet.size, scorer.support.window
    step = max(1, scorer.letters_at_once // ((2 * window - 1) * (unknown + 1)))
    long = np.flatnonzero(batch.lengths > _LONG_RECORD)
    edges = np.unique(np.concatenate([[0, len(batch.codes)], batch.offsets[long], batch.offsets[long + 1]])).tolist()
    with progress(len(batch.codes), "explaining", " letters") as bar:
        for span in (span for begin, end in pairwise(edges) for span in slices(begin, end, step)):
            centres = np.arange(span.start, span.stop)
            owners, places = record_at(batch.offsets, centres), centres[:, None] + np.arange(1 - window, window)
            letters = batch.codes.take(places, mode="clip")
            letters[(places < batch.offsets[owners, None]) | (places >= batch.offsets[owners + 1, None])] = unknown
            codes = np.repeat(letters[:, None], unknown + 1, axis=1)
            codes[:, :, window - 1] = np.arange(unknown + 1)
            variants = Sequences(codes.ravel(), np.arange(0, codes.size + 1, 2 * window - 1), batch.alphabet)
            yield _Contexts(span, owners, variants, np.arange(len(centres)) * (unknown + 1) + batch.codes[span])
            bar.update(len(centres))


def _result(problem: Problem, *axes: int) -> np.ndarray:
    """An array with these axes for each letter of the problem's rows."""
    shape = len(problem.x.batch.codes), *axes
    check_room(problem.host, 8 * math.prod(shape), "the result", "give fewer records at a time")
    return np.empty(shape)


def _sharing_weights(problem: Problem) -> tuple[list[Fraction], list[Fraction]]:
    """Two sets of weights: a letter's share is its context's score by `own`, minus all its variants' by `variants`.

    Take a pair of windows with g mismatches apart from this letter. If they agree here, the letter's share is
    w[g] / (l − g). If not, it is nothing, unless they agree nowhere and all letters share alike. By `own` the pair
    scores its share plus `common[g]`, whether or not they agree here. The variants, of which one agrees here and
    size − 1 do not, take that off again: variants[g] + (size − 1) variants[g + 1] = common[g].
    """
    window, size = problem.window, problem.alphabet.size
    weights = [*problem.weights, *[Fraction(0)] * (window - problem.radius)]
    own, common, variants = ([Fraction(0)] * (window + 1) for _ in range(3))
    for g in reversed(range(window)):  # Solved downwards, they reach no greater distance than the kernel does.
        common[g] = own[g + 1] - weights[window] / window * (g == window - 1)
        own[g] = common[g] + weights[g] / (window - g)
        variants[g] = common[g] - (size - 1) * variants[g + 1]
    if max(map(abs, variants)) > _MOST_GROWTH * max(map(abs, weights)):  # Solved upwards, they stay small.
        variants[0] = Fraction(0)
        for g in range(window):
            variants[g + 1] = (common[g] - variants[g]) / (size - 1)
    return own, variants


def contributions(problem: Problem, scorer: Scorer) -> np.ndarray:
    """For each letter of the problem's rows, and each of the scorer's outputs, its share of the score."""
    batch, size, scales = problem.x.batch, problem.alphabet.size, problem.scales[0]
    by_own, by_variants = map(scorer.with_weights, _sharing_weights(problem))
    shares = _result(problem, scorer.outputs)
    for span, owners, variants, originals in _contexts(batch, by_own):
        codes = variants.codes.reshape(len(variants), -1)[originals]
        found = by_own(Sequences(codes.ravel(), variants.offsets[: len(codes) + 1], batch.alphabet))
        found -= by_variants(variants).reshape(len(codes), size + 1, -1).sum(axis=1)
        shares[span] = np.where(batch.codes[span, None] < size, found * scales[owners, None], 0)
    return shares


class _NormChanges:
    """K(x', x') − K(x, x), where x' is x with the context c' in place of c: 2 K(c' − c, x) + K(c' − c, c' − c)."""

    def __init__(self, problem: Problem, device: Device) -> None:
        self.problem, self.device = problem, device
        self._long: dict[int, Scorer] = {}  # For the long record that the latest contexts lie in.

    def __call__(self, contexts: _Contexts) -> np.ndarray:
        variants, codes = self.problem.with_rows(contexts.variants).x, self.problem.alphabet.size + 1
        among_variants, originals = self.problem.between(variants, variants), np.repeat(contexts.originals, codes)
        with_record = self._with_record(among_variants, np.repeat(contexts.owners, codes))
        with_itself = paired_values(among_variants, np.arange(len(variants)), self.device)
        with_original = paired_values(among_variants, originals, self.device)
        changes = 2 * (with_record - with_record[originals] - with_original) + with_itself + with_itself[originals]
        return changes.reshape(-1, codes)

    def _with_record(self, variants: Problem, owners: np.ndarray) -> np.ndarray:
        first = int(owners[0])
        records = self.problem.x[first : int(owners[-1]) + 1]
        if records.batch.lengths[0] <= _LONG_RECORD:
            return paired_values(variants.between(variants.x, records), owners - first, self.device)
        if first not in self._long:
            self._long = {first: Scorer(variants.between(records, records), np.ones((1, 1)), self.device)}
        return self._long[first](variants.x.batch)[:, 0]


def letter_effects(problem: Problem, scorer: Scorer) -> np.ndarray:
    """For each letter of the problem's rows, each letter in its place and each output, the change in the score."""
    batch, size = problem.x.batch, problem.alphabet.size
    effects, sums = _result(problem, size, scorer.outputs), scorer(batch)
    norm_changes = _NormChanges(problem, scorer.device)
    for contexts in _contexts(batch, scorer):
        owners, scores = contexts.owners, scorer(contexts.variants)
        changes = scores.reshape(len(owners), size + 1, -1) - scores[contexts.originals, None]
        if problem.norms is not None:
            norms = np.nan_to_num(problem.norms[0][owners, None], posinf=0) + norm_changes(contexts)
            changes = (sums[owners, None] + changes) * np.where(norms > 0, norms, np.inf)[:, :, None] ** -0.5
            changes -= changes.reshape(len(scores), -1)[contexts.originals, None]
        effects[contexts.span] = changes[:, :size]
    return effects

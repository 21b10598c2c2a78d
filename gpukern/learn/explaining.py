"""What each letter adds to a score, and what changing it would do.

A letter matters only to the windows that cover it, which lie in its *context*: itself and l − 1 letters on each
side. So both questions are answered by scoring contexts with each letter in turn at their centre.
"""

from collections.abc import Iterator
from fractions import Fraction
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from gpukern.devices import Device
from gpukern.errors import LimitError
from gpukern.learn.scoring import Scorer
from gpukern.report import progress, size_text
from gpukern.sequences import Sequences
from gpukern.strings import Problem, paired_values

if TYPE_CHECKING:
    from gpukern.learn.model import StringModel

_LONG_RECORD = 4096  # Past this, indexing a record beats comparing each of its contexts with all of it.


class _Contexts(NamedTuple):
    """For each letter of a span of the codes, a record for each code at the centre, the unknown one included."""

    span: slice
    owners: np.ndarray
    variants: Sequences
    originals: np.ndarray  # Which of the variants are the records as they stand.


def _contexts(batch: Sequences, window: int, scorer: Scorer) -> Iterator[_Contexts]:
    """A span is either within one long record or made of short ones."""
    unknown, width = batch.alphabet.size, 2 * window - 1
    step = max(1, scorer.letters_at_once // (width * (unknown + 1)))
    long = np.flatnonzero(batch.lengths > _LONG_RECORD)
    edges = np.unique(np.concatenate([[0, len(batch.codes)], batch.offsets[long], batch.offsets[long + 1]])).tolist()
    with progress(len(batch.codes), "explaining", " letters") as bar:
        for begin, end in pairwise(edges):
            for first in range(begin, end, step):
                span = slice(first, min(first + step, end))
                centres = np.arange(span.start, span.stop)
                owners = np.searchsorted(batch.offsets, centres, side="right") - 1
                places = centres[:, None] + np.arange(1 - window, window)
                letters = batch.codes.take(places, mode="clip")
                letters[(places < batch.offsets[owners, None]) | (places >= batch.offsets[owners + 1, None])] = unknown
                codes = np.repeat(letters[:, None], unknown + 1, axis=1)
                codes[:, :, window - 1] = np.arange(unknown + 1)
                variants = Sequences(codes.ravel(), np.arange(0, codes.size + 1, width), batch.alphabet)
                yield _Contexts(span, owners, variants, np.arange(len(centres)) * (unknown + 1) + batch.codes[span])
                bar.update(len(centres))


def _result(shape: tuple[int, ...], device: Device) -> np.ndarray:
    if (needed := 8 * int(np.prod(shape))) > device.host.free_memory():
        raise LimitError(f"the result takes {size_text(needed)}, more than is free; give fewer records at a time")
    return np.empty(shape)


def _sharing_weights(weights: list[Fraction], window: int, size: int) -> tuple[list[Fraction], list[Fraction]]:
    """Two kernels: a letter's share is its context's score by the first, minus all its variants' by the second.

    Take a pair of windows with g mismatches apart from this letter. If they agree here, its share is
    w[g] / (l − g). If not, it is nothing, unless they agree nowhere and all letters share alike.
    """
    weights = weights + [Fraction(0)] * (window + 1 - len(weights))
    own, common, variants = ([Fraction(0)] * (window + 1) for _ in range(3))
    for g in reversed(range(window)):
        common[g] = own[g + 1] - weights[window] / window * (g == window - 1)
        own[g] = common[g] + weights[g] / (window - g)
        variants[g] = common[g] - (size - 1) * variants[g + 1]
    if max(map(abs, variants)) > 10**5 * max(map(abs, weights)):
        # Solved downwards they reach no further than the kernel, but can grow until their sum loses its digits.
        variants[0] = Fraction(0)
        for g in range(window):
            variants[g + 1] = (common[g] - variants[g]) / (size - 1)
    return own, variants


def contributions(model: "StringModel", batch: Sequences, scales: np.ndarray, device: Device) -> np.ndarray:
    window, size = model.kernel.window, batch.alphabet.size
    sharing = _sharing_weights(model.kernel.distance_weights(batch.alphabet), window, size)
    own, common = (model.scorer(device, weights) for weights in sharing)
    shares = _result((len(batch.codes), len(model.intercepts)), device)
    for span, owners, variants, originals in _contexts(batch, window, own):
        codes = variants.codes.reshape(len(variants), -1)[originals]
        found = own(Sequences(codes.ravel(), variants.offsets[: len(codes) + 1], batch.alphabet))
        found -= common(variants).reshape(len(codes), size + 1, -1).sum(axis=1)
        shares[span] = np.where(batch.codes[span, None] < size, found * scales[owners, None], 0)
    return shares


class _NormChanges:
    """K(x', x') − K(x, x), where x' is x with the context c' in place of c: 2 K(c' − c, x) + K(c' − c, c' − c)."""

    def __init__(self, model: "StringModel", batch: Sequences, device: Device) -> None:
        self.model, self.batch, self.device = model, batch, device
        self._long: dict[int, Scorer] = {}

    def __call__(self, contexts: _Contexts) -> np.ndarray:
        model, device, codes = self.model, self.device, self.batch.alphabet.size + 1
        problem = Problem.of(model.kernel, contexts.variants, None, device.host)
        originals = np.repeat(contexts.originals, codes)
        with_record = self._with_record(problem, np.repeat(contexts.owners, codes))
        with_itself = paired_values(problem, np.arange(len(problem.x)), device)
        with_original = paired_values(problem, originals, device)
        changes = 2 * (with_record - with_record[originals] - with_original) + with_itself + with_itself[originals]
        return changes.reshape(-1, codes)

    def _with_record(self, problem: Problem, owners: np.ndarray) -> np.ndarray:
        model, first, last = self.model, int(owners[0]), int(owners[-1])
        records = Problem.of(model.kernel, self.batch[first : last + 1], None, problem.host)
        if self.batch.lengths[first] <= _LONG_RECORD:
            return paired_values(problem.between(problem.x, records.y), owners - first, self.device)
        if first not in self._long:
            self._long = {first: Scorer(records, np.ones((1, 1)), self.device)}
        return self._long[first](problem.x.batch)[:, 0]


def letter_effects(model: "StringModel", batch: Sequences, scales: np.ndarray, device: Device) -> np.ndarray:
    size, scorer = batch.alphabet.size, model.scorer(device)
    effects = _result((len(batch.codes), size, len(model.intercepts)), device)
    norm_changes, sums = _NormChanges(model, batch, device), scorer(batch)
    norms = np.divide(1, scales**2, out=np.zeros(len(batch)), where=scales > 0)
    for contexts in _contexts(batch, model.kernel.window, scorer):
        owners, scores = contexts.owners, scorer(contexts.variants)
        changes = scores.reshape(len(owners), size + 1, -1) - scores[contexts.originals, None]
        if model.normalize:
            new_norms = norms[owners, None] + norm_changes(contexts)
            new_scales = np.where(new_norms > 0, new_norms, np.inf)[:, :, None] ** -0.5
            changes = (sums[owners, None] + changes) * new_scales
            changes -= changes.reshape(len(scores), -1)[contexts.originals, None]
        effects[contexts.span] = changes[:, :size]
    return effects

"""The change in a score from putting each letter at each position: in-silico mutagenesis."""

import numpy as np

from gpukern.devices import Array, Device
from gpukern.jobs import fill_array
from gpukern.learn.explaining.norms import NormChanges
from gpukern.learn.explaining.rules import Rule
from gpukern.learn.explaining.sums import LetterSums, new_result, shown_spans
from gpukern.learn.explaining.windows import Span
from gpukern.learn.scoring import RbfScorer, Scorer
from gpukern.sequences import Sequences, slices
from gpukern.strings import KernelMatrix, Problem

# An RBF compares this many variants with this many of the support at once.
_VARIANTS, _SUPPORT = {"cpu": 1 << 13, "cuda": 1 << 15}, {"cpu": 1 << 10, "cuda": 1 << 12}


def _scales(norms: Array, device: Device) -> Array:
    """A record without windows has the norm 0, and scores 0."""
    return 1 / device.xp.sqrt(device.xp.where(norms > 0, norms, np.inf))


def _contexts(span: Span, letters: slice) -> Problem:
    """As rows: some of the span's letters with l − 1 on each side, each with every letter in turn at its centre."""
    problem, size, window = span.problem, span.batch.alphabet.size, span.problem.window
    places = np.arange(letters.start, letters.stop).repeat(size)[:, None] + np.arange(2 * window - 1)
    codes, weights = (
        span.around(span.batch.codes, window - 1)[places],
        span.around(span.all_weights, window - 1)[places],
    )
    codes[:, window - 1], weights[:, window:] = np.arange(len(codes)) % size, 0
    owners = span.records.start + span.owners[letters].repeat(size)[:, None]
    places += span.letters.start - window + 1
    codes[(places < span.batch.offsets[owners]) | (places >= span.batch.offsets[owners + 1])] = size
    batch = Sequences(codes.ravel(), np.arange(len(codes) + 1) * codes.shape[1], span.batch.alphabet)
    return problem.with_rows(batch, None if problem.x.weights is None else weights.ravel())


def _values(problem: Problem, device: Device) -> Array:
    return fill_array(device.xp.empty(problem.shape), KernelMatrix(problem, np.dtype(np.float64)), [device])


def _rbf_effects(span: Span, rbf: RbfScorer, old_scales: Array, new_scales: Array) -> Array:
    """Each variant's value with each of the support is its record's, changed by that of its context."""
    device, xp, size = rbf.device, rbf.device.xp, span.batch.alphabet.size
    effects = xp.zeros((len(span), size, rbf.outputs))
    for letters in slices(0, len(span), _VARIANTS[device.kind] // size):
        contexts, owners, codes = _contexts(span, letters), span.owners[letters], span.codes[letters]
        records = span.problem.x[span.records.start + owners[0] : span.records.start + owners[-1] + 1]
        known, rows = device.upload(codes < size), device.upload(owners - owners[0])
        originals = device.upload(np.arange(len(codes)) * size + codes % size)
        for others in slices(0, len(rbf.norms), _SUPPORT[device.kind]):
            support, factors = rbf.support.y[others], device.upload(rbf.gamma * rbf.norms[others] ** -0.5)
            before = _values(contexts.between(records, support), device)[rows]
            values = _values(contexts.between(contexts.x, support), device)
            values = values.reshape(len(codes), size, -1) + (before - values[originals] * known[:, None])[:, None]
            values = xp.exp(values * new_scales[letters, :, None] * factors - rbf.gamma)
            values -= xp.exp(before * old_scales[letters, None] * factors - rbf.gamma)[:, None]
            effects[letters] += values @ device.upload(rbf.coefficients[others])
    return effects * (device.upload(span.codes)[:, None] != xp.arange(size))[:, :, None]


def letter_effects(problem: Problem, scorer: Scorer | RbfScorer, sums: LetterSums) -> np.ndarray:
    """For each letter of the problem's rows, each letter in its place and each output, the change in the score."""
    device, rule = sums.device, Rule.of_scores(problem)
    effects = new_result(problem, problem.alphabet.size, scorer.outputs)
    norm_changes = None if problem.norms is None else NormChanges(problem, device)
    with device.active():
        if isinstance(scorer, Scorer):
            sums.prepare(rule, len(effects))
            totals = scorer(problem.x.batch) if norm_changes else None
        for span in shown_spans(problem, device, long=norm_changes.long if norm_changes else None):
            if norm_changes and problem.norms:
                norms = device.upload(np.nan_to_num(problem.norms[0][span.records], posinf=0)[span.owners])
                old_scales, new_scales = _scales(norms, device), _scales(norms[:, None] + norm_changes(span), device)
            if isinstance(scorer, RbfScorer):
                effects[span.letters] = device.download(_rbf_effects(span, scorer, old_scales, new_scales))
                continue
            for output, found in enumerate(sums(span, rule)):
                changes = span.changes(found, device)
                if totals is not None:
                    total = device.upload(totals[span.records, output][span.owners])
                    changes = (total[:, None] + changes) * new_scales - (total * old_scales)[:, None]
                effects[span.letters, :, output] = device.download(changes)
    return effects

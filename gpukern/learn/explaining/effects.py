"""The change in a score from putting each letter at each position: in-silico mutagenesis."""

import numpy as np

from gpukern.devices import Array, Device, ceil_div
from gpukern.jobs import fill_array
from gpukern.learn.explaining.norms import NormChanges
from gpukern.learn.explaining.rules import Rule
from gpukern.learn.explaining.sums import LetterSums, new_result, shown_spans
from gpukern.learn.explaining.windows import Span
from gpukern.learn.scoring import RbfScorer, Scorer
from gpukern.sequences import Sequences, slices
from gpukern.strings import KernelMatrix, Problem
from gpukern.strings.operator import blas_threads

# An RBF compares up to this many variants at once with as much of the support as gives this many values. It takes their
# exponentials in parts that stay in a CPU's cache.
_VARIANTS, _VALUES, _PART_VALUES = 1 << 17, {"cpu": 1 << 24, "cuda": 1 << 26}, {"cpu": 1 << 16, "cuda": 1 << 26}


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


class _RbfEffects:
    """For some letters of a span. A variant's value with the support is its record's, changed by its context's."""

    def __init__(self, span: Span, letters: slice, rbf: RbfScorer, old_scales: Array, new_scales: Array) -> None:
        self.rbf, self.device, self.size = rbf, rbf.device, span.batch.alphabet.size
        owners, self.contexts = span.records.start + span.owners[letters], _contexts(span, letters)
        self.records, self.rows = span.problem.x[owners[0] : owners[-1] + 1], self.device.upload(owners - owners[0])
        self.observed = self.device.upload(span.codes[letters, None] == np.arange(self.size))
        self.old_scales, self.new_scales = old_scales[letters, None], new_scales[letters, :, None]

    def __call__(self) -> Array:
        effects = self.device.xp.zeros((*self.observed.shape, self.rbf.outputs))
        for others in slices(0, len(self.rbf.norms), ceil_div(_VALUES[self.device.kind], self.observed.size)):
            self._add(others, effects)
        return effects * ~self.observed[:, :, None]

    def _add(self, others: slice, effects: Array) -> None:
        rbf, device, xp, support = self.rbf, self.device, self.device.xp, self.rbf.support.y[others]
        of_records = _values(self.contexts.between(self.records, support), device)
        of_contexts = _values(self.contexts.between(self.contexts.x, support), device).reshape(
            len(effects), self.size, -1
        )
        factors, coefficients = (
            device.upload(rbf.gamma * rbf.norms[others] ** -0.5),
            device.upload(rbf.coefficients[others]),
        )

        def add_part(part: slice) -> None:
            with device.active():
                before, values = of_records[self.rows[part]], of_contexts[part]
                original = values[xp.arange(len(values)), self.observed[part].argmax(axis=1)]
                values += (before - original * self.observed[part].any(axis=1, keepdims=True))[:, None]
                values *= self.new_scales[part] * factors
                values -= rbf.gamma
                scores = xp.exp(values, out=values).reshape(-1, len(factors)) @ coefficients
                effects[part] += scores.reshape(len(values), self.size, -1)
                effects[part] -= (xp.exp(before * self.old_scales[part] * factors - rbf.gamma) @ coefficients)[:, None]

        with blas_threads(1):
            device.host.each(
                add_part, slices(0, len(effects), ceil_div(_PART_VALUES[device.kind], of_contexts[0].size))
            )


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
                for letters in slices(0, len(span), _VARIANTS // problem.alphabet.size):
                    found = _RbfEffects(span, letters, scorer, old_scales, new_scales)()
                    effects[span.letters][letters] = device.download(found)
                continue
            for output, found in enumerate(sums(span, rule)):
                changes = span.changes(found, device)
                if totals is not None:
                    total = device.upload(totals[span.records, output][span.owners])
                    changes = (total[:, None] + changes) * new_scales - (total * old_scales)[:, None]
                effects[span.letters, :, output] = device.download(changes)
    return effects

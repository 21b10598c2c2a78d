"""The effects of single letters on an RBF, which needs each variant's value with each of the support.

That is its record's value, changed by the value of its *context*: the letter and l − 1 letters on each side.
Where few pairs of windows are near each other, it is quicker to find those.
"""

import numpy as np

from gpukern.devices import Array, Device, ceil_div
from gpukern.jobs import fill_array
from gpukern.learn.explaining.rbf_pairs import PairEffects
from gpukern.learn.explaining.windows import Span
from gpukern.learn.scoring import RbfScorer
from gpukern.sequences import Sequences, slices
from gpukern.strings import KernelMatrix, Problem
from gpukern.strings.operator import TileProduct, blas_threads

# Up to this many variants are compared at once with as much of the support as gives this many values. The exponentials
# are taken in parts that stay in a CPU's cache.
_VARIANTS, _VALUES, _PART_VALUES = 1 << 17, {"cpu": 1 << 24, "cuda": 1 << 26}, {"cpu": 1 << 16, "cuda": 1 << 26}
_VALUE_SECONDS = 1.2e-8  # From a context's value to its share of a score, on one CPU thread.


def _contexts(span: Span, letters: slice) -> Problem:
    """As rows: some of the span's letters with l − 1 on each side, each with every letter in turn at its centre."""
    problem, size, window = span.problem, span.batch.alphabet.size, span.problem.window
    places = np.arange(letters.start, letters.stop).repeat(size)[:, None] + np.arange(2 * window - 1)
    codes, weights = (span.around(each, window - 1)[places] for each in (span.batch.codes, span.all_weights))
    codes[:, window - 1], weights[:, window:] = np.arange(len(codes)) % size, 0
    owners = span.records.start + span.owners[letters].repeat(size)[:, None]
    places += span.letters.start - window + 1
    codes[(places < span.batch.offsets[owners]) | (places >= span.batch.offsets[owners + 1])] = size
    batch = Sequences(codes.ravel(), np.arange(len(codes) + 1) * codes.shape[1], span.batch.alphabet)
    return problem.with_rows(batch, None if problem.x.weights is None else weights.ravel())


def _values(problem: Problem, device: Device) -> Array:
    return fill_array(device.xp.empty(problem.shape), KernelMatrix(problem, np.dtype(np.float64)), [device])


class _Variants:
    """Those of some letters of a span."""

    def __init__(self, span: Span, letters: slice, rbf: RbfScorer, old_scales: Array, new_scales: Array) -> None:
        self.rbf, self.device, self.size = rbf, rbf.device, span.batch.alphabet.size
        owners, self.contexts = span.records.start + span.owners[letters], _contexts(span, letters)
        self.records, self.rows = span.problem.x[owners[0] : owners[-1] + 1], self.device.upload(owners - owners[0])
        self.observed = self.device.upload(span.codes[letters, None] == np.arange(self.size))
        self.old_scales, self.new_scales = old_scales[letters, None], new_scales[letters, :, None]

    def seconds(self) -> float:
        problem = self.contexts.between(self.contexts.x, self.rbf.support.y)
        scoring = problem.size * _VALUE_SECONDS / self.device.workers
        return TileProduct.seconds(problem, self.device, 1, np.inf) + scoring

    def effects(self) -> Array:
        effects = self.device.xp.zeros((*self.observed.shape, self.rbf.outputs))
        for others in slices(0, len(self.rbf.norms), ceil_div(_VALUES[self.device.kind], self.observed.size)):
            self._add(others, effects)
        return effects * ~self.observed[:, :, None]

    def _add(self, others: slice, effects: Array) -> None:
        rbf, device, xp, support = self.rbf, self.device, self.device.xp, self.rbf.support.y[others]
        of_records = _values(self.contexts.between(self.records, support), device)
        of_contexts = _values(self.contexts.between(self.contexts.x, support), device)
        factors = device.upload(rbf.gamma * rbf.norms[others] ** -0.5)
        coefficients = device.upload(rbf.coefficients[others])

        def add_part(part: slice) -> None:
            with device.active():
                before, values = of_records[self.rows[part]], of_contexts.reshape(len(effects), self.size, -1)[part]
                original = values[xp.arange(len(values)), self.observed[part].argmax(axis=1)]
                values += (before - original * self.observed[part].any(axis=1, keepdims=True))[:, None]
                values *= self.new_scales[part] * factors
                values -= rbf.gamma
                scores = xp.exp(values, out=values).reshape(-1, len(factors)) @ coefficients
                effects[part] += scores.reshape(len(values), self.size, -1)
                effects[part] -= (xp.exp(before * self.old_scales[part] * factors - rbf.gamma) @ coefficients)[:, None]

        step = ceil_div(_PART_VALUES[device.kind], self.size * len(support))
        with blas_threads(1):
            device.host.each(add_part, slices(0, len(effects), step))


class RbfEffects:
    """By contexts or by near pairs, whichever is quicker for each run of letters."""

    def __init__(self, rbf: RbfScorer) -> None:
        self.rbf, self.pairs = rbf, PairEffects(rbf)

    def __call__(self, span: Span, old_scales: Array, new_scales: Array) -> Array:
        """Letters × the alphabet × outputs. The scales are norm^−½, of each letter's record and of its variants."""
        rbf, effects = self.rbf, []
        for run in slices(0, len(span), _VARIANTS // span.batch.alphabet.size):
            variants = _Variants(span, run, rbf, old_scales, new_scales)
            if self.pairs.seconds(span[run]) < variants.seconds():
                effects += [
                    self._by_pairs(span[part], new_scales[part])
                    for part in slices(run.start, run.stop, self.pairs.most)
                ]
            else:
                effects.append(variants.effects())
        return rbf.device.xp.concatenate(effects)

    def _by_pairs(self, span: Span, scales: Array) -> Array:
        records = span.problem.x[span.records]
        before = _values(self.rbf.support.between(records, self.rbf.support.y), self.rbf.device)
        return self.pairs(span, scales, before)

"""The effects of single letters on an RBF, which needs each variant's value with each of the support.

That is its record's value, changed by the value of its *context*: the letter and l − 1 letters on each side.
Where few pairs of windows are near each other, it is quicker to find those.
"""

import numpy as np

from gpukern.devices import Array, ceil_div
from gpukern.learn.explaining.rbf_pairs import PairScores
from gpukern.learn.explaining.windows import Span
from gpukern.learn.scoring import RbfScorer
from gpukern.sequences import Sequences, record_at, slices
from gpukern.strings import Problem
from gpukern.strings.operator import TileProduct, blas_threads

# Up to this many variants are compared at once with as much of the support as gives this many values. The exponentials
# are taken in parts that stay in a CPU's cache.
_VARIANTS, _VALUES, _PART_VALUES = 1 << 17, {"cpu": 1 << 24, "cuda": 1 << 26}, {"cpu": 1 << 16, "cuda": 1 << 26}
_VALUE_SECONDS = 1.2e-8  # From a context's value to its share of a score, on one CPU thread.


def _contexts(span: Span) -> Problem:
    """As rows: the span's letters with l − 1 on each side, each with every letter in turn at its centre."""
    problem, size, window, offsets = span.problem, span.batch.alphabet.size, span.problem.window, span.batch.offsets
    places = np.arange(len(span)).repeat(size)[:, None] + np.arange(2 * window - 1)
    codes, weights = (span.around(each, window - 1)[places] for each in (span.batch.codes, span.all_weights))
    codes[:, window - 1], weights[:, window:] = np.arange(len(codes)) % size, 0
    places += span.letters.start - window + 1
    owners = record_at(offsets, places[:, [window - 1]])
    codes[(places < offsets[owners]) | (places >= offsets[owners + 1])] = size
    batch = Sequences(codes.ravel(), np.arange(len(codes) + 1) * codes.shape[1], span.batch.alphabet)
    return problem.with_rows(batch, None if problem.x.weights is None else weights.ravel())


class RbfEffects:
    """By contexts or by near pairs, whichever is quicker for each run of letters."""

    def __init__(self, rbf: RbfScorer) -> None:
        self.rbf, self.device, self.pairs = rbf, rbf.device, PairScores(rbf)

    def __call__(self, span: Span, scales: Array) -> Array:
        """Letters × the alphabet × outputs. `scales` is each variant's norm^−½."""
        rbf, xp, scores = self.rbf, self.device.xp, []
        values = rbf.values(span.own_problem)

        def arguments(letters: slice) -> tuple[Span, Array, Array]:
            part, first = span[letters], span.records.start
            return part, scales[letters], values[part.records.start - first : part.records.stop - first]

        for run in slices(0, len(span), _VARIANTS // span.batch.alphabet.size):
            contexts = _contexts(span[run])
            if self.pairs.seconds(run.stop - run.start) < self._seconds(contexts):
                scores += [self.pairs(*arguments(part)) for part in slices(run.start, run.stop, self.pairs.most)]
            else:
                scores.append(self._by_contexts(contexts, *arguments(run)))
        own = xp.exp(rbf.gamma * (rbf.normalized(values, span.scales) - 1)) @ self.device.upload(rbf.coefficients)
        return xp.concatenate(scores) - own[span.owners[: len(span)], None]

    def _seconds(self, contexts: Problem) -> float:
        problem = contexts.between(contexts.x, self.rbf.support.y)
        scoring = problem.size * _VALUE_SECONDS / self.device.workers
        return TileProduct.seconds(problem, self.device, 1, np.inf) + scoring

    def _by_contexts(self, contexts: Problem, span: Span, scales: Array, before: Array) -> Array:
        rbf, device, xp, size = self.rbf, self.device, self.device.xp, span.batch.alphabet.size
        scores, codes, owners = xp.zeros((*scales.shape, rbf.outputs)), span.codes, span.owners

        def add(others: slice) -> None:
            of_contexts = rbf.values(contexts, others).reshape(len(span), size, -1)
            factors, coefficients = rbf.gamma * rbf.scales[others], device.upload(rbf.coefficients[others])

            def add_part(part: slice) -> None:
                with device.active():
                    values, known = of_contexts[part], codes[part] < size
                    original = values[xp.arange(len(values)), codes[part] * known] * known[:, None]
                    values += (before[owners[part], others] - original)[:, None]
                    values *= scales[part, :, None] * factors
                    values -= rbf.gamma
                    weighed = xp.exp(values, out=values).reshape(-1, len(factors)) @ coefficients
                    scores[part] += weighed.reshape(len(values), size, -1)

            device.host.each(add_part, slices(0, len(span), ceil_div(_PART_VALUES[device.kind], size * len(factors))))

        with blas_threads(1):
            for others in slices(0, len(rbf.norms), ceil_div(_VALUES[device.kind], scales.size)):
                add(others)
        return scores

"""Emissions of counts: Poisson, gamma-Poisson and Bernoulli.

A batch holds few distinct counts, so each state's log probability of each is worked out once, and then looked up.
"""

import math
from abc import abstractmethod
from collections.abc import Iterable
from typing import Any, Self

import numpy as np

from gpukern.checks import check_room
from gpukern.hmm.data import Data
from gpukern.hmm.emissions.emitted import Emitted, Rows, Table
from gpukern.hmm.emissions.family import Update
from gpukern.hmm.emissions.moments import Moments
from gpukern.hmm.emissions.numeric import Numeric
from gpukern.hmm.emissions.rows_loop import Formula, in_bands
from gpukern.hmm.probabilities import log

_MOST_COUNT = 1e15  # Every whole number up to here is a float.
_LEAST_START = 1e-3  # Of a mean that comes from a sample, so that nothing is impossible.
_LEAST_DISPERSION, _MOST_DISPERSION = 1e-8, 1e6  # The range that is searched.
_BISECTIONS, _INTERPOLATIONS = 11, 5  # Each of the second gains about two digits.


def _times_log(factors: np.ndarray, values: np.ndarray) -> np.ndarray:
    """factors × log(values), where 0 × log 0 is 0."""
    return factors * log(np.where(factors > 0, values, 1))


def _log_poisson(counts: np.ndarray, means: np.ndarray) -> np.ndarray:
    return _times_log(counts, means) - means - np.vectorize(math.lgamma, otypes=[float])(counts + 1)


class Discrete(Numeric):
    value_range = 0, _MOST_COUNT

    @abstractmethod
    def _log_probabilities(self, counts: np.ndarray) -> np.ndarray:
        """`counts` broadcasts against states × tracks. It need not be whole."""

    def emitted(self, data: Data, states: np.ndarray) -> Emitted:
        counts, indices = data.levels
        n_bytes = 40 * len(counts) * self.means.size
        check_room(data.device.host, n_bytes, f"a table of {len(counts):,} distinct counts", "use a Gaussian")
        logs = self._log_probabilities(counts[:, None, None])[:, states]
        lookup = np.concatenate([logs, np.zeros_like(logs[:1])]).transpose(2, 0, 1)  # The last level is for NaN.
        if not data.distinct_rows:
            return Rows(data, states, Formula(lookup=in_bands(lookup)), indices)
        rows = np.zeros((len(data.distinct_rows.rows), len(states)))
        for of_track, levels in zip(lookup, data.distinct_rows.rows.T, strict=True):
            rows += of_track[levels]
        return Table(data, states, rows, are_logs=True)

    def counts(self, data: Data, sums: np.ndarray, labelled: bool = False) -> Moments:
        counts, states = data.levels.counts, sums.shape[-1]
        if data.distinct_rows:
            cells = (levels[:, None] * states + np.arange(states) for levels in data.distinct_rows.rows.T)
            sums = np.array([np.bincount(cell.ravel(), sums.ravel(), (len(counts) + 1) * states) for cell in cells])
        histogram = sums.reshape(self.tracks, -1, states)[:, :-1].transpose(2, 0, 1)
        return Moments.of(histogram, counts)._replace(histogram=histogram, counts=counts)

    def forbidden(self, counts: Any) -> Iterable[tuple[int, str]]:
        impossible = self._log_probabilities(counts.counts[:, None, None]).transpose(1, 2, 0) == -np.inf
        for state, track, level in np.argwhere(impossible & (counts.histogram > 0)):
            yield state, f"{counts.counts[level]:g} on track {track + 1}"

    @property
    def _is_free(self) -> np.ndarray:
        """Where a state can emit only one value, that is topology, which training keeps."""
        return self.variances > 0

    def n_parameters(self, states: np.ndarray) -> int:
        return len(self.parameter_names) * int(self._is_free[states].sum())

    def randomised(self, rng: np.random.Generator, batch: Any) -> Self:
        found = super().randomised(rng, batch).parameters
        return self.replace(
            **{name: np.where(self._is_free, found[name], old) for name, old in self.parameters.items()}
        )

    def _mean_log_density(self, sample: Moments) -> np.ndarray:
        return self._log_probabilities(sample.means)

    @staticmethod
    def _spread_evenly(values: np.ndarray) -> np.ndarray:
        return np.sqrt(values)


class Poisson(Discrete):
    """Counts whose variance is their mean: each state has a rate for each track."""

    name = "poisson"
    parameter_names = ("rates",)
    rates: np.ndarray

    def __init__(self, rates: Any, titles: Iterable[str] | None = None) -> None:
        super().__init__(titles, rates=(rates, 0, _MOST_COUNT))

    means = variances = property(lambda self: self.rates)

    def _log_probabilities(self, counts: np.ndarray) -> np.ndarray:
        return _log_poisson(counts, self.rates)

    @classmethod
    def _like(cls, moments: Moments) -> Self:
        return cls(np.maximum(moments.means, _LEAST_START))

    def _estimates(self, moments: Moments, pseudo: Moments, update: Update) -> dict[str, np.ndarray]:
        return {"rates": np.minimum(moments.plus(pseudo).means, _MOST_COUNT)}

    def _draw(self, rng: np.random.Generator, states: np.ndarray) -> np.ndarray:
        return rng.poisson(self.rates[states])


class GammaPoisson(Discrete):
    """Overdispersed counts, or the negative binomial: the variance is mean + dispersion × mean²."""

    name = "gamma-poisson"
    parameter_names = "means", "dispersions"
    dispersions: np.ndarray

    def __init__(self, means: Any, dispersions: Any, titles: Iterable[str] | None = None) -> None:
        super().__init__(titles, means=(means, 0, _MOST_COUNT), dispersions=(dispersions, 0, _MOST_DISPERSION))

    variances = property(lambda self: self.means + self.dispersions * self.means**2)

    @property
    def _shapes(self) -> np.ndarray:
        """Those of the gamma distributions of the rate. One this large leaves the rate at the mean."""
        return 1 / np.maximum(self.dispersions, 1e-40)

    def _log_probabilities(self, counts: np.ndarray) -> np.ndarray:
        from scipy.special import betaln  # Slow to import.

        shapes, odds = self._shapes, self.means / self._shapes
        choices = -np.log(counts + shapes) - betaln(shapes, counts + 1)
        return choices + _times_log(counts, odds) - (counts + shapes) * np.log1p(odds)

    @classmethod
    def _like(cls, moments: Moments) -> Self:
        means = np.maximum(moments.means, _LEAST_START)
        return cls(means, np.clip((moments.variances - means) / means**2, 0.1, 10))  # Clusters are too narrow.

    def _estimates(self, moments: Moments, pseudo: Moments, update: Update) -> dict[str, np.ndarray]:
        moments = moments.plus(pseudo)
        means = self.means if "means" in update.frozen else np.minimum(moments.means, _MOST_COUNT)
        if "dispersions" in update.frozen:
            return {"means": means}
        return {"means": means, "dispersions": self._likeliest_dispersions(means, moments, pseudo)}

    def _likeliest_dispersions(self, means: np.ndarray, moments: Moments, pseudo: Moments) -> np.ndarray:
        """Where the likelihood's slope in the shape is zero, by bisection and then regula falsi.

        The `moments` include the `pseudo` sample. Without counts above 0, a dispersion stays as it is.
        """
        from scipy.special import digamma  # Slow to import.

        assert moments.histogram is not None and moments.counts is not None
        histogram = moments.histogram.reshape(means.size, -1)
        cells, levels = np.nonzero((histogram > 1e-14 * moments.weights.reshape(-1, 1)) & (moments.counts > 0))
        weights, counts = histogram[cells, levels], moments.counts[levels]
        low, high = (np.full(means.shape, math.log(bound)) for bound in (_LEAST_DISPERSION, _MOST_DISPERSION))
        at_low, at_high = -np.ones(means.shape), np.ones(means.shape)  # The slopes, or at first their signs.
        for step in range(_BISECTIONS + _INTERPOLATIONS):
            middle = low + (high - low) * (0.5 if step < _BISECTIONS else at_low / (at_low - at_high))
            shapes = np.exp(-middle)
            at_zero = digamma(shapes)
            terms = weights * (digamma(counts + shapes.ravel()[cells]) - at_zero.ravel()[cells])
            slopes = np.bincount(cells, terms, means.size).reshape(means.shape)
            slopes = slopes + pseudo.weights * (digamma(pseudo.means + shapes) - at_zero)
            slopes += moments.weights * ((means - moments.means) / (shapes + means) - np.log1p(means / shapes))
            low, high = np.where(slopes > 0, low, middle), np.where(slopes > 0, middle, high)
            at_low, at_high = np.where(slopes > 0, at_low, slopes), np.where(slopes > 0, slopes, at_high)
        # The likeliest is 0 unless the counts vary more than Poisson's would. The pseudo-sample is all at its mean.
        excess = moments.weights * (moments.variances + (moments.means - means) ** 2 - moments.means)
        found = np.where(excess > pseudo.weights * pseudo.variances, np.minimum(shapes**-1, _MOST_DISPERSION), 0)
        return np.where(np.bincount(cells, minlength=means.size).reshape(means.shape) > 0, found, self.dispersions)

    def _draw(self, rng: np.random.Generator, states: np.ndarray) -> np.ndarray:
        return rng.poisson(rng.gamma(self._shapes[states], (self.means / self._shapes)[states]))


class Bernoulli(Discrete):
    """Marks that are present (1) or absent (0): each state has a probability for each track."""

    name = "bernoulli"
    parameter_names = ("probabilities",)
    value_range = 0, 1
    usual_pseudocount = 1.0
    probabilities: np.ndarray

    def __init__(self, probabilities: Any, titles: Iterable[str] | None = None) -> None:
        super().__init__(titles, probabilities=(probabilities, 0, 1))

    means = property(lambda self: self.probabilities)
    variances = property(lambda self: self.means * (1 - self.means))

    def _log_probabilities(self, counts: np.ndarray) -> np.ndarray:
        return _times_log(counts, self.means) + _times_log(1 - counts, 1 - self.means)

    @classmethod
    def _like(cls, moments: Moments) -> Self:
        return cls(0.1 + 0.8 * moments.means)  # A cluster's marks are all present or all absent, unlike a state's.

    def _pseudo_sample(self, pseudocount: float | None) -> Moments:
        """As for symbols, a number is added to the count of each of the two values."""
        if pseudocount is None:
            return super()._pseudo_sample(None)
        return Moments(2 * pseudocount * self._is_free, np.full(self.means.shape, 0.5), self.variances)

    def _estimates(self, moments: Moments, pseudo: Moments, update: Update) -> dict[str, np.ndarray]:
        most = np.where((pseudo.weights > 0) & self._is_free, np.nextafter(1, 0), 1)  # Rounding must not reach 1.
        return {"probabilities": np.minimum(moments.plus(pseudo).means, most)}

    def _draw(self, rng: np.random.Generator, states: np.ndarray) -> np.ndarray:
        return (rng.random((len(states), self.tracks)) < self.means[states]).view(np.uint8)

"""Gaussian emissions with a diagonal covariance."""

from collections.abc import Iterable
from typing import Any, Self

import numpy as np

from gpukern.hmm.data import Data
from gpukern.hmm.emissions.emitted import Rows
from gpukern.hmm.emissions.family import Update
from gpukern.hmm.emissions.moments import Moments
from gpukern.hmm.emissions.numeric import LARGEST, Numeric
from gpukern.hmm.emissions.rows_loop import Formula, in_bands

_LEAST_VARIANCE = 1e-60
_LEAST_SPREAD = 1e-10  # A fitted standard deviation stops at this share of its mean, well above the mean's rounding.


class Gaussian(Numeric):
    """Real numbers: each state has a mean and a variance for each track."""

    name = "gaussian"
    parameter_names = "means", "variances"
    value_range = -LARGEST, LARGEST

    def __init__(self, means: Any, variances: Any, titles: Iterable[str] | None = None) -> None:
        super().__init__(titles, means=(means, -LARGEST, LARGEST), variances=(variances, _LEAST_VARIANCE, 1e100))

    def emitted(self, data: Data, states: np.ndarray) -> Rows:
        rows = np.array([-np.log(2 * np.pi * self.variances) / 2, -0.5 / self.variances, self.means])
        return Rows(data, states, Formula(quadratic=in_bands(rows[:, states].transpose(2, 0, 1))), data.floats)

    def counts(self, data: Data, sums: np.ndarray, labelled: bool = False) -> Moments:
        weights = sums[:, 0].T
        moved, squares = sums[:, 1:].transpose(1, 2, 0) / np.where(weights > 0, weights, 1)
        return Moments(weights, self.means + moved, np.maximum(squares - moved**2, 0))

    @classmethod
    def _like(cls, moments: Moments) -> Self:
        return cls(moments.means, np.where(moments.variances > _LEAST_VARIANCE, moments.variances, 1))

    def _estimates(self, moments: Moments, pseudo: Moments, update: Update) -> dict[str, np.ndarray]:
        """The pseudo-sample lies around the new mean, so it holds up the variance and pulls on nothing else."""
        moves = (moments.weights > 0) & ("means" not in update.frozen)
        means = np.where(moves, moments.means.clip(-LARGEST, LARGEST), self.means)
        both = moments.plus(pseudo._replace(means=means))
        least = np.maximum((_LEAST_SPREAD * means) ** 2, _LEAST_VARIANCE)
        return {"means": means, "variances": np.maximum(both.variances + (both.means - means) ** 2, least)}

    def _mean_log_density(self, sample: Moments) -> np.ndarray:
        return -(np.log(2 * np.pi * self.variances) + sample.variances / self.variances) / 2

    def _draw(self, rng: np.random.Generator, states: np.ndarray) -> np.ndarray:
        return rng.normal(self.means[states], np.sqrt(self.variances)[states])

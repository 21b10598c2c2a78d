"""The sufficient statistics of the families over tracks."""

from typing import NamedTuple

import numpy as np

from gpukern.hmm.states import Tied
from gpukern.sequences import Tracks, on_host


class Moments(NamedTuple):
    """For each state and track: the expected number of values that it emitted, their mean and their variance."""

    weights: np.ndarray
    means: np.ndarray
    variances: np.ndarray
    # For counts, also [state, track, i]: the weight of the values that are `counts[i]`.
    histogram: np.ndarray | None = None
    counts: np.ndarray | None = None

    @classmethod
    def of(cls, weights: np.ndarray, means: np.ndarray, variances: np.ndarray | float = 0.0) -> "Moments":
        """Those of several samples together, which lie along the last axis."""
        total = weights.sum(axis=-1, keepdims=True)
        shares = weights / np.where(total > 0, total, 1)
        mean = (shares * means).sum(axis=-1, keepdims=True)
        return cls(total[..., 0], mean[..., 0], (shares * (variances + (means - mean) ** 2)).sum(axis=-1))

    @classmethod
    def by_record(cls, batch: Tracks, gamma: np.ndarray) -> "Moments":
        """Each record's, along a further, first axis. `gamma` is positions × states."""
        values, filled = on_host(batch.values), batch.lengths > 0
        found, starts = np.zeros((3, len(batch), gamma.shape[1], values.shape[1])), batch.offsets[:-1][filled]
        for track, column in enumerate(values.T[..., None]):
            weights, column = gamma * ~np.isnan(column), np.nan_to_num(column)
            totals = np.add.reduceat(weights, starts)
            divisors = np.where(totals > 0, totals, 1)
            means = np.add.reduceat(weights * column, starts) / divisors
            weights *= (column - means.repeat(batch.lengths[filled], axis=0)) ** 2
            found[..., track][:, filled] = totals, means, np.add.reduceat(weights, starts) / divisors
        return cls(*found)

    def plus(self, other: "Moments") -> "Moments":
        """With another sample, which is left out of the histogram."""
        both = Moments.of(*(np.stack(pair, axis=-1) for pair in zip(self[:3], other[:3], strict=True)))
        return both._replace(histogram=self.histogram, counts=self.counts)

    def pooled(self, tied: Tied) -> "Moments":
        """With each tied state's replaced by those of its whole group."""
        columns, histogram = np.array(self[:3]), None if self.histogram is None else self.histogram.copy()
        for group in map(list, tied):
            columns[:, group] = np.array(Moments.of(*columns[:, group].swapaxes(1, 2))[:3])[:, None]
            if histogram is not None:
                histogram[group] = histogram[group].sum(axis=0)
        return Moments(columns[0], columns[1], columns[2], histogram, self.counts)

"""k-means on a sample of a batch's rows, from which a model starts."""

from collections.abc import Callable

import numpy as np

from gpukern.errors import InputError
from gpukern.hmm.emissions.moments import Moments
from gpukern.sequences import Tracks, on_host

_SAMPLE, _LEAST_FOR_EACH = 10_000, 50  # Rows, in all and for each cluster.
_ITERATIONS = 20
_OUTLYING = 0.001  # This share at each end of a track is pulled in, so that no outlier takes a cluster for itself.


def cluster_moments(
    batch: Tracks, clusters: int, rescale: Callable[[np.ndarray], np.ndarray], rng: np.random.Generator, tries: int
) -> Moments:
    """Those of each cluster, by rising means. Each also gets one value from the whole sample, so none is empty."""
    values = _sample(batch, max(_SAMPLE, _LEAST_FOR_EACH * clusters), rng)
    known = ~np.isnan(values)
    values[:, ~known.any(axis=0)] = 0
    low, high = np.nanquantile(values, [_OUTLYING, 1 - _OUTLYING], axis=0, method="nearest")
    values = np.where(low < high, values.clip(low, high), values)
    values = np.where(known, values, np.nanmean(values, axis=0))
    points = rescale(values) - rescale(values).mean(axis=0)
    points /= np.where(points.std(axis=0) > 0, points.std(axis=0), 1)
    _, centres, owners = min((_k_means(points, clusters, rng) for _ in range(tries)), key=lambda found: found[0])
    whole = Moments.of(known.T * 1.0, values.T)._replace(weights=np.ones(values.shape[1]))
    found = [Moments.of(known[owners == i].T * 1.0, values[owners == i].T).plus(whole) for i in range(clusters)]
    return Moments(*np.array([found[i][:3] for i in np.argsort(centres.sum(axis=1), kind="stable")]).swapaxes(0, 1))


def _sample(batch: Tracks, size: int, rng: np.random.Generator) -> np.ndarray:
    """Up to `size` rows that are not wholly missing, on the host."""
    values = batch.values
    if batch.extremes.has_missing:
        values = values[~np.isnan(values).all(axis=1)]
    if not len(values):
        raise InputError("there are no values to start a model from")
    rows = values[rng.choice(len(values), min(size, len(values)), replace=False)]
    return on_host(rows).astype(np.float64)


def _k_means(points: np.ndarray, clusters: int, rng: np.random.Generator) -> tuple[float, np.ndarray, np.ndarray]:
    """Lloyd's algorithm from a k-means++ start: the sum of squared distances, the centres, and each point's cluster."""
    centres, distances = np.empty((clusters, points.shape[1])), np.full(len(points), np.inf)
    for i in range(clusters):
        centres[i] = points[rng.choice(len(points), p=distances / distances.sum() if i and distances.any() else None)]
        distances = np.minimum(distances, ((points - centres[i]) ** 2).sum(axis=1))
    for _ in range(_ITERATIONS):
        owners = (points @ centres.T - (centres**2).sum(axis=1) / 2).argmax(axis=1)
        sizes = np.bincount(owners, minlength=clusters)[:, None]
        sums = np.column_stack([np.bincount(owners, column, clusters) for column in points.T])
        centres, old = np.where(sizes > 0, sums / np.maximum(sizes, 1), centres), centres
        if (centres == old).all():
            break
    return float(((points - centres[owners]) ** 2).sum()), centres, owners

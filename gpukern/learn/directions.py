"""The directions of the solver's steps, from its steepest directions so far and their products with the matrix K.

K has a few eigenvalues far above the rest, such as those of GC content and of families of repeats. Conjugate gradients
have to find their directions again whenever the multipliers move. So a subspace keeps the steepest directions, and the
step is Newton's within it, which takes less than half of the products. A full subspace is cut down to the directions of
the greatest curvature: a thick restart.

A subspace magnifies rounding errors, above all near the solution of a problem of low rank. Conjugate gradients damp
them, and take over as soon as they show.
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from gpukern.devices import Array, Device

_MOST_DIRECTIONS, _KEPT = 24, 17
_LEAST_OUTSIDE = 0.01  # The part of its squared length that a direction must have outside the subspace, to join it.
_MOST_ERROR = 1e-6  # Of a product, relative to its vector's length.
_NULL = 1e-10  # Where vᵀKv / vᵀv is this part of the diagonal's mean, it is mostly rounding.


class Pair(NamedTuple):
    vector: Array
    product: Array  # K times the vector.


class _Subspace:
    """It has a basis that is orthonormal in the inner product uᵀKv."""

    def __init__(self, records: int, diagonal: float, device: Device) -> None:
        self.diagonal, self.device, self._room = diagonal, device, device.xp.empty((2, _MOST_DIRECTIONS, records))
        self._rows = self._room[:, :0]  # The basis, and K times it.
        self._steepest = list[float]()  # The coordinates of the last direction that was added,
        self._worth_keeping = np.zeros((0, 0))  # and as columns, of those that shrinking keeps.

    def _shrink(self) -> None:
        kept = self.device.upload(np.linalg.qr(self._worth_keeping)[0].T)
        for rows in self._rows:
            rows[: len(kept)] = kept @ rows
        self._rows = self._room[:, : len(kept)]

    def add(self, pair: Pair) -> bool:
        """False if rounding errors forbid it."""
        if self._rows.shape[1] == _MOST_DIRECTIONS:
            self._shrink()
        xp, (rows, k_rows), (vector, product) = self.device.xp, self._rows, pair
        within = k_rows @ vector
        new, k_new = vector - within @ rows, product - within @ k_rows
        errors = rows @ product - within  # Zero without rounding, since K is symmetric.
        squares = xp.stack([vector @ product, new @ k_new, new @ new, errors @ errors])
        found = self.device.download(xp.concatenate([squares, within]))
        whole, outside, euclidean, error, *self._steepest = found.tolist()
        if not error < _MOST_ERROR**2 * whole:
            return False
        if outside > _LEAST_OUTSIDE * whole:
            if outside < _NULL * self.diagonal * euclidean:
                return False
            self._rows = self._room[:, : len(rows) + 1]
            self._rows[0, -1], self._rows[1, -1] = new / math.sqrt(outside), k_new / math.sqrt(outside)
            self._steepest.append(math.sqrt(outside))
        return True

    def newton_step(self, curvatures: Array) -> Pair:
        """For the steepest direction that was added last."""
        xp, (rows, k_rows), curved = self.device.xp, self._rows, self.device.xp.flatnonzero(curvatures > 0)
        roots, scaled = xp.sqrt(curvatures[curved]), k_rows.take(curved, axis=1)
        scaled *= roots
        # The intercept takes up the mean of the scores' changes, so that adds no curvature.
        means = scaled @ (roots / xp.sqrt(roots @ roots))
        values, vectors = np.linalg.eigh(self.device.download(scaled @ scaled.T - means[:, None] * means))
        step = vectors @ (self._steepest @ vectors / (1 + values.clip(0)))
        self._worth_keeping = np.column_stack([step, vectors[:, -_KEPT:]])
        coordinates = self.device.upload(step)
        return Pair(coordinates @ rows, coordinates @ k_rows)


class Directions:
    """For minimising ½ βᵀKβ plus a smooth loss of the scores Kβ + b, at the best b."""

    def __init__(self, records: int, diagonal: float, device: Device) -> None:
        self._new_subspace = partial(_Subspace, records, diagonal, device)
        self._subspace: _Subspace | None = self._new_subspace()
        self._last: tuple[Pair, Pair] | None = None  # Of conjugate gradients: the steepest direction, and the step's.

    def resume_subspace(self) -> None:
        self._subspace, self._last = self._subspace or self._new_subspace(), None

    def restart_conjugates(self) -> None:
        self._last = None

    def next(self, steepest: Pair, curvatures: Array) -> Pair:
        """The gradient is minus the product of `steepest`, and `curvatures` are the loss's second derivatives."""
        if self._subspace and self._subspace.add(steepest):
            return self._subspace.newton_step(curvatures)
        self._subspace, direction = None, steepest
        if self._last and (norm := float(self._last[0].vector @ self._last[0].product)) > 0:
            before, step = self._last
            keep = max(0.0, float(steepest.vector @ (steepest.product - before.product)) / norm)  # Polak and Ribière's.
            direction = Pair(steepest.vector + keep * step.vector, steepest.product + keep * step.product)
        self._last = steepest, direction
        return direction

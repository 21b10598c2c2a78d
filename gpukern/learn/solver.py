"""Support-vector classification and regression from products with the kernel's matrix, on any device.

Both are one problem. With scores f = K β + b and residuals r = y − f,

    minimise  ½ βᵀKβ + Σ max(high (r − ε), low (r + ε), 0),

whose dual has variables low ≤ alpha ≤ high that sum to zero. A classifier has y = ±1, ε = 0, and one bound at zero.

The method is the augmented Lagrangian. Around a centre it rounds the loss's corners off, so that the loss's slope is
alpha = clip(shrink(centre + sigma × r)). Conjugate gradients in the kernel's own metric minimise that smooth problem,
with one product a step. Then the centre moves to alpha, and sigma grows. The intercept is kept optimal throughout,
which takes the matrix's large mean out of the conditioning. Only the alphas that a step changes are multiplied.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gpukern.devices import Array, Device
from gpukern.errors import InputError
from gpukern.report import progress

_FIRST_SIGMA = 0.1  # Over the mean of the diagonal.
_SIGMA_GROWTH, _SIGMA_RANGE = 1.4, 1e3
_NEWTON_STEPS, _SEARCH_STEPS = 20, 100


class Loss(NamedTuple):
    """For each record, its target and the bounds of its dual variable. Zero bounds leave it out."""

    targets: np.ndarray
    lows: np.ndarray
    highs: np.ndarray
    epsilon: float = 0.0


@dataclass(frozen=True)
class Solution:
    coefficients: np.ndarray
    intercept: float
    scores: np.ndarray
    gap: float  # The duality gap over the objective: a bound on how far that is from its minimum.
    iterations: int


class _Point(NamedTuple):
    """The smooth problem at a step t along a direction and a change of the intercept."""

    place: np.ndarray
    alpha: Array
    gradient: np.ndarray
    hessian: np.ndarray


class _Solver:
    def __init__(self, multiply: Callable[[Array], Array], loss: Loss, device: Device) -> None:
        self.multiply, self.device, self.xp, self.epsilon = multiply, device, device.xp, loss.epsilon
        used = loss.highs > loss.lows
        self.intercept = float(np.median(loss.targets[used]))
        self.spread = float(np.abs(loss.targets[used] - self.intercept).max()) or 1.0
        self.targets, self.lows, self.highs = map(device.upload, loss[:3])
        self.beta, self.k_beta, self.centre = (self.xp.zeros(len(used)) for _ in range(3))
        signs = device.upload(np.random.default_rng(0).choice([-1.0, 1.0], len(used)) * used)
        # Hutchinson's estimate.
        self.diagonal = abs(self.sums(signs * multiply(signs))[0]) / used.sum() or 1.0
        self.sigma = _FIRST_SIGMA / self.diagonal

    def sums(self, *vectors: Array) -> list[float]:
        """One wait for the device, however many sums. BLAS is avoided: its idle threads spin beside ours."""
        return self.device.download(self.xp.stack([vector.sum() for vector in vectors])).tolist()

    @property
    def residuals(self) -> Array:
        return self.targets - self.k_beta - self.intercept

    def descend(self, direction: Array, k_direction: Array, slope: float, curvature: float) -> Array:
        """Minimise the smooth problem over the step along `direction` and the intercept, and return alpha there."""
        xp, sigma = self.xp, self.sigma
        start, squares = self.centre + sigma * self.residuals, k_direction * k_direction

        def at(place: np.ndarray) -> _Point:
            wanted = start - float(sigma * place[0]) * k_direction - float(sigma * place[1])
            if self.epsilon:
                wanted -= xp.clip(wanted, -sigma * self.epsilon, sigma * self.epsilon)
            alpha = xp.minimum(xp.maximum(wanted, self.lows), self.highs)
            free = (alpha == wanted) & (alpha != 0)
            along, total, *sums = self.sums(alpha * k_direction, alpha, squares * free, k_direction * free, free)
            hessian = sigma * np.array([sums[:2], [sums[1], sums[2] + 1e-3]]) + np.diag([curvature, 0])
            return _Point(place, alpha, np.array([slope + place[0] * curvature - along, -total]), hessian)

        point, enough = at(np.zeros(2)), None
        for _ in range(_NEWTON_STEPS):
            if curvature > 0 and np.linalg.det(point.hessian) > 0:
                step = -np.linalg.solve(point.hessian, point.gradient)
            else:
                step = np.array([0, -point.gradient[1] / point.hessian[1, 1]])
            gain = -step @ point.gradient
            enough = enough or max(1e-6 * gain, 1e-30 * sigma * self.spread**2)
            if gain <= enough:
                break
            point = _line_search(at, point, step)
        self.beta += float(point.place[0]) * direction
        self.k_beta += float(point.place[0]) * k_direction
        self.intercept += float(point.place[1])
        return point.alpha

    def objective_and_slack(self, alpha: Array) -> tuple[float, float]:
        """The primal objective, and the part of the duality gap that the smoothing causes.

        Bounds far beyond every alpha have no effect on the solution, so they are drawn in: a hard margin would
        otherwise never be certified.
        """
        xp, residuals, sizes = self.xp, self.residuals, abs(alpha)
        reach = 2 * float(sizes.max()) or math.inf
        above = xp.minimum(self.highs, reach) * (residuals - self.epsilon)
        below = xp.maximum(self.lows, -reach) * (residuals + self.epsilon)
        losses = xp.maximum(xp.maximum(above, below), 0)
        norm, loss, earned, size, total = self.sums(self.beta * self.k_beta, losses, alpha * residuals, sizes, alpha)
        # Nothing, unless the intercept's search has failed.
        unbalanced = total**2 / (size or 1) * self.spread
        return norm / 2 + loss, loss - earned + self.epsilon * size + unbalanced

    def check_definite(self, square: float, size: float) -> None:
        """Refuse a vᵀKv that is more negative than rounding explains, where Σ |v| is about `size`."""
        if square < -1e-10 * self.diagonal * size**2:
            raise InputError(
                "the kernel's matrix is indefinite on these sequences, so training has no minimum; leave "
                "max_mismatches (-d) out, which costs little time here, or choose other weights"
            )

    def solve(self, tol: float, max_iter: int, bar: Any) -> tuple[float, int]:
        """The relative duality gap that was reached, and the number of products."""
        zeros = self.xp.zeros(len(self.beta))
        alpha, multiplied, k_alpha = self.descend(zeros, zeros, 0, 0), zeros, zeros
        direction = k_direction = last_k_steepest = zeros
        last_norm = math.inf
        for iteration in range(1, max_iter + 1):
            k_alpha, multiplied = k_alpha + self.multiply(alpha - multiplied), alpha
            steepest, k_steepest = alpha - self.beta, k_alpha - self.k_beta
            norm, overlap, size = self.sums(
                steepest * k_steepest, steepest * last_k_steepest, abs(alpha) + abs(self.beta)
            )
            objective, slack = self.objective_and_slack(alpha)
            gap = abs(norm) / 2 + slack
            self.check_definite(min(norm, objective), size)
            if gap <= tol * objective or iteration == max_iter:
                break
            keep = max(0.0, (norm - overlap) / last_norm)  # Polak and Ribière's rule.
            direction, k_direction = steepest + keep * direction, k_steepest + keep * k_direction
            slope, curvature, length = self.sums(self.beta * k_direction, direction * k_direction, abs(direction))
            self.check_definite(curvature, size + length)
            alpha = self.descend(direction, k_direction, slope, curvature)
            last_k_steepest, last_norm = k_steepest, norm if norm > 0 else math.inf
            # The centre moves once the smooth problem's error is small beside the gap, and beside that move.
            if norm <= 0.6 * gap and norm * self.sigma <= 4 * self.sums((alpha - self.centre) ** 2)[0]:
                most = _SIGMA_RANGE * max(_FIRST_SIGMA / self.diagonal, float(abs(alpha).max()) / self.spread)
                self.centre, self.sigma = alpha, min(self.sigma * _SIGMA_GROWTH, most)
                alpha, last_norm = self.descend(zeros, zeros, 0, 0), math.inf
            bar.update()
        return (gap / objective if objective > 0 else math.inf if gap > 0 else 0.0), iteration


def _line_search(at: Callable[[np.ndarray], _Point], start: _Point, step: np.ndarray) -> _Point:
    """A point along `step` where the slope, which is piecewise linear and rising, has nearly vanished."""
    first_slope, short, long, length = start.gradient @ step, 0.0, math.inf, 1.0
    for _ in range(_SEARCH_STEPS):
        point = at(start.place + length * step)
        slope = point.gradient @ step
        short, long = (length, long) if slope < 0 else (short, length)
        if abs(slope) <= -0.1 * first_slope or short > long * (1 - 1e-6):
            break
        length -= slope / (step @ point.hessian @ step)
        if not short < length < long:
            length = 2 * short if math.isinf(long) else (short + long) / 2
    return point


def solve(multiply: Callable[[Array], Array], loss: Loss, tol: float, max_iter: int, device: Device) -> Solution:
    """Stop once the duality gap is `tol` of the objective, or after `max_iter` products."""
    with device.active(), progress(None, "training", " products") as bar:
        solver = _Solver(multiply, loss, device)
        gap, iterations = solver.solve(tol, max_iter, bar)
        beta, k_beta = device.download(solver.beta), device.download(solver.k_beta)
    return Solution(beta, solver.intercept, k_beta + solver.intercept, gap, iterations)

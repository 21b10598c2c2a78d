"""Support-vector classification and regression from products with the kernel's matrix, on any device.

Both are one problem. With the scores f = K β + b and the residuals r = y − f,

    minimise over β and b   ½ βᵀKβ + Σᵢ max(highᵢ (rᵢ − ε), lowᵢ (rᵢ + ε), 0).

With y = ±1, ε = 0 and (low, high) = (0, C) for a positive or (−C, 0) for a negative, the loss is the hinge loss
C max(1 − y f, 0). With (low, high) = (−C, C), it is the ε-insensitive loss C max(|r| − ε, 0). The dual problem is

    maximise over alpha     yᵀalpha − ε Σ |alpha| − ½ alphaᵀ K alpha,   where low ≤ alpha ≤ high and Σ alpha = 0,

and at the solution β = alpha.

The solver is the augmented Lagrangian method, with multipliers `centre` and the penalty parameter `sigma`:

1. The loss is replaced by its Moreau envelope, which is smooth. Its slope is
   alpha = clip(soft_threshold(centre + sigma r, sigma ε), low, high).
2. The smooth problem is minimised by steps that take one product each, with just the alphas that changed. With K as the
   preconditioner, the steepest direction is alpha − β, from which directions.py makes a better one. Newton's method
   finds the step's length and the best intercept together, which keeps the matrix's large mean from slowing it.
3. The multipliers move to alpha, and sigma grows.

For a larger C it goes on from the solution for a smaller one. It is a generator, which yields each vector that it needs
multiplied by K, so that paths.py can multiply those of several solvers at once.

A duality gap that is small beside the objective is not enough to stop on. Outliers, conflicting copies of a record and
a small C all fill the objective with loss that no model can remove. So two errors that this loss does not enter must be
small too: the distance from β to alpha, and the worst violation of the Karush-Kuhn-Tucker (KKT) conditions.
"""

import math
from collections.abc import Callable, Generator, Sequence
from typing import Any, NamedTuple

import numpy as np

from gpukern.devices import Array, Device
from gpukern.errors import InputError
from gpukern.learn.directions import Directions, Pair

_FIRST_SIGMA, _WARM_SIGMA, _USUAL_SIGMA = 0.1, 1.0, 100.0  # Each is divided by the mean of the matrix's diagonal.
_SIGMA_GROWTH = 1.4
_NEGLIGIBLE = 1e-6  # A number that is this part of another counts as zero beside it.
_NEWTON_STEPS, _SEARCH_STEPS = 20, 100
# The multipliers move once the squared gradient is at most this multiple of their squared move (Rockafellar's
# criterion). The loose multiple applies if the gradient is also a small share of the duality gap.
_STRICT_MULTIPLE, _LOOSE_MULTIPLE, _SMALL_SHARE = 0.5, 4, 0.6
_COLLAPSE = 0.01  # A move of this part of the one before shows that the multipliers have arrived.
_FLAT_ENOUGH = 0.1  # A line search ends at this part of its first slope: the strong Wolfe condition.


class Loss(NamedTuple):
    """For each record, its target and the bounds of its dual variable. Zero bounds leave it out."""

    targets: np.ndarray
    lows: np.ndarray
    highs: np.ndarray
    epsilon: float = 0.0

    def times(self, cost: float) -> "Loss":
        return self._replace(lows=self.lows * cost, highs=self.highs * cost)


class Stopping(NamedTuple):
    """Stop once all relative errors are at most `tol`, or after `max_iter` products."""

    tol: float
    max_iter: int
    sparse: bool = False  # Go on until alpha, which is zero off the support vectors, scores like β, and give that.


class Solution(NamedTuple):
    coefficients: np.ndarray
    intercept: float
    scores: np.ndarray
    error: float  # The largest of the relative errors that the solver stops on.
    iterations: int


class _Point(NamedTuple):
    """The smooth problem at a step t along a direction and a change of the intercept."""

    place: np.ndarray
    alpha: Array
    gradient: np.ndarray
    hessian: np.ndarray


class _Solver:
    """For a loss whose targets typically differ from zero by about 1. A name `k_v` stands for K times v."""

    def __init__(self, loss: Loss, diagonal: float, device: Device) -> None:
        self.diagonal, self.device, self.xp, self.epsilon = diagonal, device, device.xp, loss.epsilon
        used = loss.highs > loss.lows
        # The intercept is taken off the targets as it moves, so that scores far smaller than it keep their digits.
        self.targets, self.lows, self.highs = map(device.upload, loss[:3])
        self.averaging = device.upload(used / used.sum())  # Each record's weight in a mean.
        self.beta, self.k_beta, self.centre = (self.xp.zeros(len(used)) for _ in range(3))
        self.directions = Directions(len(used), diagonal, device)
        self.usual_sigma = _USUAL_SIGMA / diagonal
        self.sigma: Any  # One for all records, or one for each.
        self.sigma = self.largest_sigma = _FIRST_SIGMA / diagonal

    def widen_bounds(self, loss: Loss) -> None:
        """Take this loss's bounds, to go on from the solution so far."""
        self.lows, self.highs = self.device.upload(loss.lows), self.device.upload(loss.highs)
        self.sigma = self.largest_sigma = _WARM_SIGMA / self.diagonal
        self.directions.resume_subspace()

    def sums(self, *vectors: Array) -> list[float]:
        """The sum of each vector, after just one wait for the device."""
        return self.device.download(self.xp.stack([vector.sum() for vector in vectors])).tolist()

    @property
    def residuals(self) -> Array:
        return self.targets - self.k_beta

    def descend(self, direction: Array, k_direction: Array, slope: float, curvature: float) -> Array:
        """Minimise the smooth problem over the step along `direction` and the intercept, and return alpha there.

        `slope` and `curvature` are the derivatives of ½ βᵀKβ along the direction.
        """
        xp, sigma = self.xp, self.sigma
        start, pull = self.centre + sigma * self.residuals, sigma * k_direction
        squares, tube = pull * k_direction, sigma * self.epsilon

        def at(place: np.ndarray) -> _Point:
            wanted = start - float(place[0]) * pull - float(place[1]) * sigma
            if self.epsilon:  # Soft thresholding.
                wanted -= xp.clip(wanted, -tube, tube)
            alpha = xp.minimum(xp.maximum(wanted, self.lows), self.highs)
            free = (alpha == wanted) & (alpha != 0)
            along, total, *sums = self.sums(alpha * k_direction, alpha, squares * free, pull * free, sigma * free)
            # With no free alpha the intercept has no curvature. A little stands in, and the line search does the rest.
            hessian = np.array([[sums[0] + curvature, sums[1]], [sums[1], sums[2] or 1e-3 * self.largest_sigma]])
            return _Point(place, alpha, np.array([slope + place[0] * curvature - along, -total]), hessian)

        point, enough = at(np.zeros(2)), None
        rounding = 1e-15 * self.sums(abs(point.alpha))[0]  # The error in the sum of the alphas, which should be 0.
        for _ in range(_NEWTON_STEPS):
            if curvature > 0 and np.linalg.det(point.hessian) > 0:
                step = -np.linalg.solve(point.hessian, point.gradient)
            else:
                step = np.array([0, -point.gradient[1] / point.hessian[1, 1]])
            gain = -step @ point.gradient
            enough = enough or max(_NEGLIGIBLE * gain, rounding**2 / point.hessian[1, 1])
            if gain <= enough:
                break
            point = _line_search(at, point, step)
        self.beta += float(point.place[0]) * direction
        self.k_beta += float(point.place[0]) * k_direction
        self.targets = self.targets - float(point.place[1])
        return point.alpha

    def objective_parts(self, alpha: Array) -> list[float]:
        """βᵀKβ, the loss, and the part of the duality gap that the smoothing causes.

        Bounds far beyond every alpha have no effect on the solution, so they are drawn in: a hard margin would
        otherwise never be certified.
        """
        xp, residuals, sizes = self.xp, self.residuals, abs(alpha)
        limit = 2 * float(sizes.max()) or math.inf
        within = xp.clip(residuals, -self.epsilon, self.epsilon)
        beyond = residuals - within
        slopes = xp.where(beyond > 0, xp.minimum(self.highs, limit), xp.maximum(self.lows, -limit))
        # An outlier's alpha equals its slope, so it adds exactly nothing here, however large its loss.
        slacks = (slopes - alpha) * beyond + (self.epsilon * sizes - alpha * within)
        return self.sums(self.beta * self.k_beta, slopes * beyond, slacks)

    def worst_violation(self, alpha: Array) -> float:
        """How far a score is, at worst, from where the KKT conditions put it for its alpha."""
        xp, residuals = self.xp, self.residuals
        too_low = (alpha < self.highs) * (residuals - xp.where(alpha >= 0, self.epsilon, -self.epsilon))
        too_high = (alpha > self.lows) * (xp.where(alpha > 0, self.epsilon, -self.epsilon) - residuals)
        return max(float(xp.maximum(too_low, too_high).max()), 0.0)

    def score_spread(self) -> float:
        """The mean absolute deviation of the scores."""
        return self.sums(self.averaging * abs(self.k_beta - self.sums(self.averaging * self.k_beta)[0]))[0]

    def negligible_score(self, alpha: Array) -> float:
        """A score that is negligible both beside the targets and beside what one record adds to its own score."""
        return _NEGLIGIBLE * min(1.0, float(abs(alpha).max()) * self.diagonal)

    def score_scale(self, alpha: Array) -> float:
        """What an error in a score is measured against: the spread of the scores or, if less, of the targets."""
        spread = self.score_spread()
        return max(min(spread, 1.0), _NEGLIGIBLE * spread, self.negligible_score(alpha))

    def model_error(self, alpha: Array, k_steepest: Array, distance: float, square: float, sparse: bool) -> float:
        """The larger of two squared relative errors. `distance` is that from β to alpha, squared."""
        violation, shift = self.worst_violation(alpha), float(abs(k_steepest * (self.averaging > 0)).max())
        if max(violation, shift, self.score_spread()) <= self.negligible_score(alpha):
            return 0.0  # The best model is a constant, beside which no error would be small.
        violation = max(violation, shift * sparse)
        return max(_ratio(distance, square), _ratio(violation, self.score_scale(alpha)) ** 2)

    def move_centre(self, alpha: Array, growth: float) -> None:
        """Move the multipliers to alpha, and change sigma by this factor.

        An alpha moves by sigma times its violation, so one that has far to go needs a large sigma. But a large sigma
        makes the smooth problem harder. So it passes its usual limit only for alphas far from zero and their bounds.
        """
        xp, usual = self.xp, self.usual_sigma
        self.centre = alpha
        self.directions.restart_conjugates()
        self.sigma = self.largest_sigma = max(self.largest_sigma * growth, min(self.largest_sigma, usual))
        if self.sigma > usual and (scale := self.score_scale(alpha)):
            room = xp.minimum(xp.minimum(self.highs - alpha, alpha - self.lows), abs(alpha))
            self.sigma = xp.clip(_USUAL_SIGMA * room / scale, usual, self.sigma)
            self.largest_sigma = float(self.sigma.max())

    def check_definite(self, square: float, size: float) -> None:
        """Refuse a vᵀKv that is more negative than rounding explains, where Σ |v| is about `size`."""
        if square < -1e-10 * self.diagonal * size**2:
            raise InputError(
                "the kernel's matrix is indefinite on these sequences, so training has no minimum; leave "
                "max_mismatches (-d) out, which costs little time here, or choose other weights"
            )

    def solve(self, stopping: Stopping) -> Generator[Array, Array, tuple[Array, Array, float, int]]:
        """The coefficients, K times them, the relative error that was reached, and the number of products."""
        tol, max_iter, sparse = stopping
        zeros = self.xp.zeros(len(self.beta))
        alpha, multiplied, k_alpha, last_move = self.descend(zeros, zeros, 0, 0), zeros, zeros, 0.0
        for iteration in range(1, max_iter + 1):
            k_alpha, multiplied = k_alpha + (yield alpha - multiplied), alpha
            steepest, k_steepest = alpha - self.beta, k_alpha - self.k_beta
            norm, size, total = self.sums(steepest * k_steepest, abs(alpha) + abs(self.beta), alpha)
            # The alphas sum to zero if the intercept is the best. Any other total counts as an error too.
            distance = abs(norm) + total**2 * self.diagonal
            square, loss, slack = self.objective_parts(alpha)
            gap, objective = distance / 2 + slack, square / 2 + loss
            self.check_definite(min(norm, square), size)
            if (error := _ratio(gap, objective)) <= tol or iteration == max_iter:
                error = max(error, self.model_error(alpha, k_steepest, distance, square, sparse))
            if error <= tol or iteration == max_iter:
                break
            free = (alpha > self.lows) & (alpha < self.highs) & (alpha != 0)
            direction, k_direction = self.directions.next(Pair(steepest, k_steepest), self.sigma * free)
            slope, curvature, length = self.sums(self.beta * k_direction, direction * k_direction, abs(direction))
            self.check_definite(curvature, size + length)
            alpha = self.descend(direction, k_direction, slope, curvature)
            move = self.sums((alpha - self.centre) ** 2 / self.sigma)[0]
            solved = norm <= (_LOOSE_MULTIPLE if norm <= _SMALL_SHARE * gap else _STRICT_MULTIPLE) * move
            # When the move collapses, the alphas that had far to go have arrived, and sigma can fall with it.
            arrived = self.largest_sigma > self.usual_sigma and move < _COLLAPSE * last_move
            if solved or arrived:
                self.move_centre(alpha, move / last_move if arrived else _SIGMA_GROWTH)
                alpha, last_move = self.descend(zeros, zeros, 0, 0), move
        return (alpha, k_alpha, error, iteration) if sparse else (self.beta, self.k_beta, error, iteration)


def _ratio(error: float, scale: float) -> float:
    return error / scale if scale > 0 else math.inf if error > 0 else 0.0


def _line_search(at: Callable[[np.ndarray], _Point], start: _Point, step: np.ndarray) -> _Point:
    """A point along `step` where the slope, which is piecewise linear and rising, has nearly vanished.

    Newton's steps are taken while they stay between a length that is too short and one that is too long.
    """
    first_slope, short, long, length = start.gradient @ step, 0.0, math.inf, 1.0
    for _ in range(_SEARCH_STEPS):
        point = at(start.place + length * step)
        slope = point.gradient @ step
        short, long = (length, long) if slope < 0 else (short, length)
        if abs(slope) <= -_FLAT_ENOUGH * first_slope or short > long * (1 - _NEGLIGIBLE):
            break
        length -= slope / (step @ point.hessian @ step)
        # Where the slope has hardly changed, Newton's steps would crawl.
        if math.isinf(long) and slope < (1 - _FLAT_ENOUGH) * first_slope:
            length = max(length, 2 * short)
        if not short < length < long:
            length = 2 * short if math.isinf(long) else (short + long) / 2
    return point


def _standardised(loss: Loss) -> tuple[Loss, float]:
    """The same problem with the best constant as zero and a typical deviation from it as the unit; and that unit."""
    used = loss.highs > loss.lows
    targets = np.where(used, loss.targets - _best_intercept(loss, np.zeros(len(used))), 0)
    deviations = np.abs(targets[targets != 0]) if targets.any() else np.ones(1)
    unit = float(max(np.median(deviations), loss.epsilon, 1e-50 * deviations.max()))
    return Loss(targets / unit, loss.lows / unit, loss.highs / unit, loss.epsilon / unit), unit


def _best_intercept(loss: Loss, scores: np.ndarray) -> float:
    """The intercept with the least loss, a weighted median. Of a range that is as good, the middle, as in LIBSVM."""
    # As the intercept rises past each corner of a record's loss, the total's slope rises by one of its bounds.
    rises, sides = np.concatenate([loss.highs, -loss.lows]), np.repeat([-loss.epsilon, loss.epsilon], len(scores))
    residuals, corners = np.tile(loss.targets - scores, 2), np.flatnonzero(rises)
    corners = corners[np.argsort((residuals + sides)[corners])]
    level = loss.highs.sum() * (1 + np.array([-1, 1]) * len(corners) * np.finfo(float).eps)
    ends = corners.take(np.searchsorted(rises[corners].cumsum(), level), mode="clip")
    return float(residuals[ends].mean() + sides[ends].mean())


def mean_diagonal(multiply: Callable[[Array], Array], used: np.ndarray, device: Device) -> float:
    """About the mean of the matrix's diagonal over the `used` records, by Hutchinson's trace estimator."""
    signs = device.upload(np.random.default_rng(0).choice([-1.0, 1.0], len(used)) * used)
    return abs(float((signs * multiply(signs)).sum())) / used.sum() or 1.0


def solve_path(
    loss: Loss, costs: Sequence[float], diagonal: float, stopping: Stopping, device: Device
) -> Generator[Array, Array, list[Solution]]:
    """A solution for each of these rising factors on the loss's bounds."""
    (standard, unit), solutions = _standardised(loss), list[Solution]()
    solver = _Solver(standard.times(costs[0]), diagonal, device)
    for cost in costs:
        if solutions:
            solver.widen_bounds(standard.times(cost))
        *vectors, error, iterations = yield from solver.solve(stopping)
        beta, k_beta = (device.download(vector) * unit for vector in vectors)
        intercept = _best_intercept(loss, k_beta)
        solutions.append(Solution(beta, intercept, k_beta + intercept, error, iterations))
    return solutions

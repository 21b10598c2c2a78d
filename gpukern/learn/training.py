"""Training and cross-validating on one prepared product."""

import warnings
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from operator import itemgetter
from typing import Any

import numpy as np

from gpukern.checks import real_number, whole_number
from gpukern.devices import Array, CpuDevice, DeviceLike, ceil_div
from gpukern.errors import GpukernWarning, warn
from gpukern.learn.examples import Examples
from gpukern.learn.model import StringModel
from gpukern.learn.paths import run_together
from gpukern.learn.solver import Loss, Solution, Stopping, mean_diagonal, solve_path
from gpukern.report import logger, progress
from gpukern.sequences import DNA, Sequences
from gpukern.strings import DEFAULT_KERNEL, LSGKM_KERNEL, Kernel, Problem
from gpukern.strings.operator import (
    Choice,
    TileProduct,
    blas_threads,
    eigenvalues,
    prepare_product,
    weighted_counts,
    windows_at,
)

TOL, MAX_ITER = 1e-4, 100_000
_PRODUCTS = 50  # About what one solution takes.
_ROUNDING, _TINY_REACH = 1e-14, 1e-6  # Of the scores' size, and of the labels' span.
_MOST_SOLVERS = 32  # At once. Each holds about 70 vectors.


def _used_rows(coefficients: np.ndarray) -> np.ndarray:
    """Those that are not all zero; but a model needs at least one."""
    return np.flatnonzero(coefficients.any(axis=1)) if coefficients.any() else np.arange(1)


class Trainer:
    """Examples, prepared for about `fits` fits. The other arguments are those of the estimators."""

    unconverged: type[Warning] = GpukernWarning  # The warning if the solver stops at max_iter.

    def __init__(
        self, examples: Examples, kernel: Kernel = DEFAULT_KERNEL, *, normalize: bool = True, tol: float = TOL,
        max_iter: int = MAX_ITER, fits: int = 1, device: DeviceLike = "auto", threads: int | None = None,
        gamma: float | None = None,
    ) -> None:  # fmt: skip
        self.examples, self.normalize, self.iterations = examples, bool(normalize) or gamma is not None, 0
        self.tol, self.max_iter = real_number("tol", tol, above=True), whole_number("max_iter", max_iter, 1)
        problem = Problem.from_user(kernel, examples.batch, None, examples.batch.alphabet, CpuDevice(threads))
        # LS-GKM's default is a standard, and gets no warning. The solver still refuses an indefinite matrix.
        if min(eigenvalues(problem)) < 0 and list(problem.weights) != LSGKM_KERNEL.distance_weights(DNA):
            warn(
                f"the weights of {kernel!r} can make a matrix indefinite, and then a fit is not the best one; "
                "without max_mismatches (-d), the built-in kernels never do"
            )
        solvers = whole_number("fits", fits, 1) * len(examples.scored_classes)
        rounds = ceil_div(solvers, _MOST_SOLVERS)
        choice = Choice(device, _PRODUCTS * rounds, columns=ceil_div(solvers, rounds))
        self._product = prepare_product(problem, choice, self.normalize, gamma)
        self.problem, self.device = self._product.problem, self._product.device
        self._diagonal = 0.0

    def _multiply(self, vectors: Array, bar: Any) -> Array:
        bar.update()
        return self._product.times(vectors)

    def _solutions(
        self, losses: Iterable[Loss], costs: Sequence[float], sparse: bool = False
    ) -> Iterator[tuple[int, int, Solution]]:
        """For each loss and each factor on its costs, in any order: their numbers and the solution.

        A larger factor goes on from a smaller one's solution. But by tiles, a product costs the same for any number of
        vectors, so it is quicker to start them all at once.
        """
        costs, product = [real_number("C", cost, above=True) for cost in costs], self._product
        order, stopping = np.argsort(costs).tolist(), Stopping(self.tol, self.max_iter, sparse)
        paths = [[each] for each in order] if isinstance(product, TileProduct) else [order]
        with self.device.active(), blas_threads(1), progress(None, "training", " products") as bar:
            multiply = partial(self._multiply, bar=bar)
            self._diagonal = self._diagonal or mean_diagonal(multiply, self.examples.costs > 0, self.device)
            solvers = (
                solve_path(loss, [costs[each] for each in path], self._diagonal, stopping, self.device)
                for loss in losses
                for path in paths
            )
            at_once = _MOST_SOLVERS if product.shares_columns else 1
            for number, solutions in run_together(solvers, multiply, at_once, self.device):
                for cost, solution in zip(paths[number % len(paths)], solutions, strict=True):
                    self._note(solution, costs[cost])
                    yield number // len(paths), cost, solution

    def _note(self, solution: Solution, cost: float) -> None:
        self.iterations = max(self.iterations, solution.iterations)
        logger.debug("%d products, to a relative error of %.1e", solution.iterations, solution.error)
        if not solution.error <= self.tol:
            advice = "" if self.normalize else "normalise, "
            message = (
                f"training did not converge: its relative error is {solution.error:.2g}, above tol = {self.tol:g}, "
                f"after {solution.iterations} iterations; {advice}lower C, or raise max_iter"
            )
            warnings.warn(message, self.unconverged, stacklevel=5)
        reach = cost * self.examples.costs.sum() * self._diagonal  # About the most that the records can add to a score.
        is_constant = np.ptp(solution.scores) <= _ROUNDING * np.abs(solution.scores).max()
        if is_constant and reach < _TINY_REACH * np.ptp(self.examples.values):
            warn("C is so small that the scores differ by no more than rounding, so the model is a constant; raise C")

    def fit(self, cost: float = 1.0) -> StringModel:
        """The model of all the examples, with their costs multiplied by `cost`."""
        examples, problem = self.examples, self.problem
        is_rbf = problem.gamma is not None  # Then each support vector makes scoring slower.
        found = self._solutions(map(examples.loss, examples.scored_classes), [cost], sparse=is_rbf)
        solutions = [solution for _, _, solution in sorted(found, key=itemgetter(0))]
        coefficients = np.stack([solution.coefficients for solution in solutions], axis=1)
        intercepts = np.array([solution.intercept for solution in solutions])
        if is_rbf:
            kept, batch = _used_rows(coefficients), examples.batch
            support = Sequences(batch.codes, batch.offsets, batch.alphabet)[kept]
            return StringModel(
                problem.kernel, True, support, coefficients[kept], intercepts, examples.classes, problem.gamma
            )
        support, coefficients = self._smaller_support(coefficients * problem.scales[0][:, None])
        return StringModel(problem.kernel, self.normalize, support, coefficients, intercepts, examples.classes)

    def held_out(self, folds: np.ndarray, costs: Sequence[float] = (1.0,)) -> np.ndarray:
        """Each record's score from a fit to the other folds: by factor on the costs, record and scored class."""
        classes = self.examples.scored_classes
        found = np.empty((len(costs), len(folds), len(classes)))
        losses = (self.examples.loss(scored, folds != fold) for fold in range(folds.max() + 1) for scored in classes)
        for loss, cost, solution in self._solutions(losses, costs):
            fold, column = divmod(loss, len(classes))
            found[cost, folds == fold, column] = solution.scores[folds == fold]
        return found

    def _smaller_support(self, coefficients: np.ndarray) -> tuple[Sequences, np.ndarray]:
        """The records or their distinct windows, whichever take less room, with their coefficients."""
        batch, window, alphabet = self.examples.batch, self.problem.window, self.problem.alphabet
        if alphabet.size**window * (window + coefficients[0].nbytes) >= batch.codes.nbytes + coefficients.nbytes:
            return Sequences(batch.codes.copy(), batch.offsets, alphabet), coefficients
        with self.device.active():
            coefficients = weighted_counts(self.problem.x, coefficients, self.device)
        places = _used_rows(coefficients)
        peak, _ = self.problem.kernel.center_weights or (1, 0)  # What a record's only window weighs.
        return windows_at(places, window, alphabet), coefficients[places] / peak

"""Training and cross-validating on one prepared product."""

import warnings
from collections.abc import Sequence

import numpy as np

from gpukern.checks import real_number, whole_number
from gpukern.devices import CpuDevice, DeviceLike
from gpukern.errors import GpukernWarning, warn
from gpukern.learn.examples import Examples
from gpukern.learn.model import StringModel
from gpukern.learn.solver import Loss, Solution, solve
from gpukern.report import logger
from gpukern.sequences import DNA, Sequences
from gpukern.strings import DEFAULT_KERNEL, LSGKM_KERNEL, Kernel, Problem
from gpukern.strings.operator import Choice, eigenvalues, prepare_product, weighted_counts, windows_at

TOL, MAX_ITER = 1e-4, 100_000
_PRODUCTS = 100  # About what one solution takes.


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
        # The negative eigenvalues of LS-GKM's default are too small to show on real sequences.
        if min(eigenvalues(problem)) < 0 and list(problem.weights) != LSGKM_KERNEL.distance_weights(DNA):
            warn(
                f"the weights of {kernel!r} can make a matrix indefinite, and then a fit is not the best one; "
                "without max_mismatches (-d), the built-in kernels never do"
            )
        choice = Choice(device, products=_PRODUCTS * whole_number("fits", fits, 1) * len(examples.scored_classes))
        self._product = prepare_product(problem, choice, self.normalize, gamma)
        self.problem, self.device = self._product.problem, self._product.device

    def _solve(self, loss: Loss) -> Solution:
        solution = solve(self._product.times, loss, self.tol, self.max_iter, self.device)
        self.iterations = max(self.iterations, solution.iterations)
        logger.debug("%d products, to a relative error of %.1e", solution.iterations, solution.error)
        if not solution.error <= self.tol:
            advice = "" if self.normalize else "normalise, "
            message = (
                f"training did not converge: its relative error is {solution.error:.2g}, above tol = {self.tol:g}, "
                f"after {solution.iterations} iterations; {advice}lower C, or raise max_iter"
            )
            warnings.warn(message, self.unconverged, stacklevel=4)
        return solution

    def _scaled(self, loss: Loss, cost: float) -> Loss:
        return loss._replace(lows=loss.lows * cost, highs=loss.highs * cost)

    def fit(self, cost: float = 1.0) -> StringModel:
        """The model of all the examples, with their costs multiplied by `cost`."""
        examples, problem = self.examples, self.problem
        solutions = [self._solve(self._scaled(examples.loss(scored), cost)) for scored in examples.scored_classes]
        coefficients = np.stack([solution.coefficients for solution in solutions], axis=1)
        intercepts = np.array([solution.intercept for solution in solutions])
        if problem.gamma is not None:
            batch = examples.batch
            support = Sequences(batch.codes.copy(), batch.offsets, batch.alphabet)
            return StringModel(problem.kernel, True, support, coefficients, intercepts, examples.classes, problem.gamma)
        support, coefficients = self._smaller_support(coefficients * problem.scales[0][:, None])
        return StringModel(problem.kernel, self.normalize, support, coefficients, intercepts, examples.classes)

    def held_out(self, folds: np.ndarray, costs: Sequence[float] = (1.0,)) -> np.ndarray:
        """Each record's score from a fit to the other folds: by factor on the costs, record and scored class."""
        found = np.empty((len(costs), len(folds), len(self.examples.scored_classes)))
        for fold in range(folds.max() + 1):
            for column, scored in enumerate(self.examples.scored_classes):
                for row, cost in enumerate(costs):
                    scores = self._solve(self._scaled(self.examples.loss(scored, folds != fold), cost)).scores
                    found[row, folds == fold, column] = scores[folds == fold]
        return found

    def _smaller_support(self, coefficients: np.ndarray) -> tuple[Sequences, np.ndarray]:
        """The records or their distinct windows, whichever take less room, with their coefficients."""
        batch, window, alphabet = self.examples.batch, self.problem.window, self.problem.alphabet
        if alphabet.size**window * (window + coefficients[0].nbytes) >= batch.codes.nbytes + coefficients.nbytes:
            return Sequences(batch.codes.copy(), batch.offsets, alphabet), coefficients
        with self.device.active():
            coefficients = weighted_counts(self.problem.x, coefficients, self.device)
        places = np.flatnonzero(coefficients.any(axis=1)) if coefficients.any() else np.arange(1)
        peak, _ = self.problem.kernel.center_weights or (1, 0)  # What a record's only window weighs.
        return windows_at(places, window, alphabet), coefficients[places] / peak

    def cross_validate(self, folds: np.ndarray) -> np.ndarray:
        """The measure on each fold, from a fit to the others; with several classes, its mean over them."""
        found = np.empty((folds.max() + 1, len(self.examples.scored_classes)))
        for fold in range(len(found)):
            for column, scored in enumerate(self.examples.scored_classes):
                scores = self._solve(self.examples.loss(scored, folds != fold)).scores
                found[fold, column] = self.examples.judge(scored, scores, folds == fold)
        return found.mean(axis=1)

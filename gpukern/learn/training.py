"""Training and cross-validating on one prepared product."""

import warnings
from dataclasses import replace

import numpy as np

from gpukern.checks import whole_number
from gpukern.devices import Array, CpuDevice, DeviceLike
from gpukern.errors import GpukernWarning, warn
from gpukern.learn.model import StringModel
from gpukern.learn.solver import Loss, Solution, solve
from gpukern.learn.targets import Targets, real_number
from gpukern.report import logger
from gpukern.sequences import Sequences
from gpukern.strings import Kernel, Problem, as_kernel, normalized
from gpukern.strings.operator import device_for, eigenvalues, make_product, weighted_counts, windows_at

TOL, MAX_ITER = 1e-4, 100_000
_PRODUCTS = 100  # About what one solution takes.


class Trainer:
    """A batch and its targets, ready to be fitted `fits` times. `unconverged` is the class of that warning."""

    def __init__(
        self,
        batch: Sequences,
        targets: Targets,
        kernel: Kernel,
        normalize: bool = True,
        tol: float = TOL,
        max_iter: int = MAX_ITER,
        device: DeviceLike = "auto",
        threads: int | None = None,
        fits: int = 1,
        unconverged: type[Warning] = GpukernWarning,
    ) -> None:
        self.batch, self.targets = batch, targets
        self.kernel, self.normalize = as_kernel(kernel), bool(normalize)
        self.tol, self.max_iter = real_number("tol", tol), whole_number("max_iter", max_iter, 1)
        self.unconverged, self.iterations = unconverged, 0
        problem = Problem.of(kernel, batch, None, CpuDevice(threads))
        problem.check_windows()
        if min(eigenvalues(problem.window, problem.alphabet.size, problem.weights)) < 0:
            warn(
                f"the weights of {kernel!r} can make a matrix indefinite, and then a fit is not the best one; "
                "without max_mismatches (-d), the built-in kernels never do"
            )
        products = _PRODUCTS * fits * len(targets.scored_classes)
        self.device = device_for(problem, device, products)
        self._scales = (normalized(problem, self.device) if self.normalize else problem).scales[0]
        with self.device.active():
            self._product = make_product(problem, self.device, products)
            self._device_scales = self.device.upload(self._scales)

    def _multiply(self, vector: Array) -> Array:
        return self._product.times(vector * self._device_scales) * self._device_scales

    def _solve(self, loss: Loss) -> Solution:
        solution = solve(self._multiply, loss, self.tol, self.max_iter, self.device)
        self.iterations = max(self.iterations, solution.iterations)
        logger.debug("%d products, to a relative error of %.1e", solution.iterations, solution.gap)
        if not solution.gap <= self.tol:
            advice = "" if self.normalize else "normalise, "
            message = (
                f"training did not converge: its relative error is {solution.gap:.2g}, above tol = {self.tol:g}, "
                f"after {solution.iterations} iterations; {advice}lower C, or raise max_iter"
            )
            warnings.warn(message, self.unconverged, stacklevel=4)
        return solution

    def fit(self) -> StringModel:
        solutions = [self._solve(self.targets.loss(scored)) for scored in self.targets.scored_classes]
        coefficients = np.stack([solution.coefficients * self._scales for solution in solutions], axis=1)
        intercepts = np.array([solution.intercept for solution in solutions])
        support = Sequences(self.batch.codes, self.batch.offsets, self.batch.alphabet)
        model = StringModel(self.kernel, self.normalize, support, coefficients, intercepts, self.targets.classes)
        return self._compact(model)

    def _compact(self, model: StringModel) -> StringModel:
        """The same scores from the smaller of two supports: the records, or the distinct windows."""
        window, alphabet, coefficients = self.kernel.window, model.alphabet, model.coefficients
        as_windows = alphabet.size**window * (window + coefficients[0].nbytes)
        if as_windows >= model.support.codes.nbytes + coefficients.nbytes:
            return replace(model, support=replace(model.support, codes=model.support.codes.copy()))
        with self.device.active():
            coefficients = weighted_counts(model.support, window, coefficients, self.device)
        places = np.flatnonzero(coefficients.any(axis=1)) if coefficients.any() else np.arange(1)
        return replace(model, support=windows_at(places, window, alphabet), coefficients=coefficients[places])

    def cross_validate(self, folds: np.ndarray) -> np.ndarray:
        """The measure on each fold, from a fit to the others; with several classes, its mean over them."""
        found = np.empty((folds.max() + 1, len(self.targets.scored_classes)))
        for fold in range(len(found)):
            for column, scored in enumerate(self.targets.scored_classes):
                scores = self._solve(self.targets.loss(scored, folds != fold)).scores
                found[fold, column] = self.targets.judge(scored, scores, folds == fold)
        return found.mean(axis=1)

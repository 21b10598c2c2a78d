"""What the ways of multiplying share."""

import math
from abc import ABC, abstractmethod
from fractions import Fraction
from typing import ClassVar

import numpy as np

from gpukern.devices import Array, Device
from gpukern.strings.problem import Problem

_MOST_CANCELLING = 2000  # A sum of terms that are this much larger than it still has 11 correct digits.
_SURE_PAIRS = 10  # If this many pairs of windows are expected at a distance, there are almost surely some.


def _sure_weight(problem: Problem) -> Fraction:
    """A weight that a column's largest value can be trusted to reach, unless the whole column is zero.

    It is the least of the weights up to the first distance at which some pair of windows surely lies.
    """
    pairs, size = problem.x.n_windows * problem.y.n_windows / len(problem.y), problem.alphabet.size
    weights = []
    for distance, weight in enumerate(problem.weights):
        if weight:
            weights.append(abs(weight))
            chance = math.comb(problem.window, distance) * (size - 1) ** distance / size**problem.window
            if pairs * chance >= _SURE_PAIRS or (problem.symmetric and distance == 0):
                break
    return min(weights, default=Fraction(0))


class Product(ABC):
    """A way to multiply a problem's matrix by vectors on a device, for one thread at a time."""

    name: ClassVar[str]
    shares_columns: ClassVar[bool] = False  # Several vectors at once cost about as much as one.
    has_values: ClassVar[bool] = False  # It goes through each value of the matrix, as an RBF needs.

    def __init__(self, problem: Problem, device: Device) -> None:
        self.problem, self.device = problem, device
        # An RBF has the norms within its values.
        self._scales = list(
            map(device.upload, problem.scales if problem.gamma is None else map(np.ones, problem.shape))
        )

    @staticmethod
    @abstractmethod
    def seconds(problem: Problem, device: Device, products: int, rival: float) -> float:
        """The estimate for the setup and the products. Infinite if the way cannot do it, or surely exceeds `rival`."""

    @staticmethod
    def term_sizes(problem: Problem) -> list[Fraction]:
        """For each distance, the size of the numbers that are rounded on the way to its weight."""
        return list(map(abs, problem.weights))

    @classmethod
    def is_accurate(cls, problem: Problem) -> bool:
        """Whether the rounding of large weights is too small to drown those that make up the result."""
        sure, sizes = _sure_weight(problem), zip(cls.term_sizes(problem), problem.weights, strict=True)
        return all(size <= _MOST_CANCELLING * max(abs(weight), sure) for size, weight in sizes)

    def expect(self, products: int) -> None:  # noqa: B027
        """Do whatever further setup this many products will repay."""

    def times(self, vectors: Array) -> Array:
        """The matrix, normalised if the problem is, times a vector or each of an array's columns."""
        if vectors.ndim == 2 and not self.shares_columns:
            return self.device.xp.stack([self.times(vectors[:, i]) for i in range(vectors.shape[1])], 1)
        rows, columns = self._scales if vectors.ndim == 1 else (scales[:, None] for scales in self._scales)
        return self._raw_times(vectors * columns) * rows

    @abstractmethod
    def _raw_times(self, vectors: Array) -> Array:
        """As `times`, without the scales. It gets one contiguous vector, unless the way shares columns."""

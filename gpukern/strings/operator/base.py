"""What the ways of multiplying share."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from fractions import Fraction
from typing import ClassVar, NamedTuple, Self

import numpy as np

from gpukern.devices import Array, CpuDevice, Device
from gpukern.sequences import Sequences
from gpukern.strings.diagonal import norms_of
from gpukern.strings.kernels import Kernel
from gpukern.strings.windows import Side

_MOST_CANCELLING = 2000  # Terms this much larger than their sum still leave it 11 digits.
_SURE_PAIRS = 10  # If this many pairs of windows are expected at a distance, there are some.


@dataclass(frozen=True)
class Task:
    """The matrix of a weight for each distance, between the rows x and the columns y, which may be x itself."""

    x: Side
    y: Side
    weights: tuple[Fraction, ...]
    strands: int

    @classmethod
    def of(cls, x: Sequences, y: Sequences | None, kernel: Kernel, host: CpuDevice) -> Self:
        weights, rows = tuple(kernel.distance_weights(x.alphabet)), Side(x, kernel.window, host)
        return cls(rows, rows if y is None else Side(y, kernel.window, host), weights, 1 + kernel.both_strands)

    @property
    def window(self) -> int:
        return self.x.window

    @property
    def size(self) -> int:
        """The number of letters in the alphabet."""
        return self.x.batch.alphabet.size

    @property
    def symmetric(self) -> bool:
        return self.x is self.y

    @property
    def windows(self) -> tuple[int, int]:
        """How many windows the rows and the columns have, on one strand."""
        return int(self.x.totals.sum()), int(self.y.totals.sum())

    @property
    def sure_weight(self) -> Fraction:
        """A weight that a column's largest value can be trusted to reach, unless the whole column is zero."""
        pairs = self.windows[0] * self.windows[1] / len(self.y)
        weights = []
        for distance, weight in enumerate(self.weights):
            chance = math.comb(self.window, distance) * (self.size - 1) ** distance / self.size**self.window
            weights += [abs(weight)] * (weight != 0)
            if weight and (pairs * chance >= _SURE_PAIRS or (self.symmetric and distance == 0)):
                break
        return min(weights, default=Fraction(0))


class Cost(NamedTuple):
    """Estimated seconds; infinite for a way that cannot do the task."""

    setup: float = math.inf
    product: float = math.inf

    def seconds(self, products: int) -> float:
        return self.setup + products * self.product


class Product(ABC):
    """A way to multiply a task's matrix by vectors on a device, for one thread at a time."""

    name: ClassVar[str]
    shares_columns: ClassVar[bool] = False  # Several vectors at once cost about as much as one.

    def __init__(self, task: Task, device: Device) -> None:
        self.task, self.device = task, device

    @staticmethod
    @abstractmethod
    def cost(task: Task, device: Device, rival: float) -> Cost:
        """An estimate, which may give up once it is sure to exceed `rival` seconds."""

    @staticmethod
    def term_sizes(task: Task) -> list[Fraction]:
        """For each distance, the size of the numbers that are rounded on the way to its weight."""
        return list(map(abs, task.weights))

    @classmethod
    def is_accurate(cls, task: Task) -> bool:
        """Whether the rounding of large weights is too small to drown those that make up the result."""
        sure, sizes = task.sure_weight, zip(cls.term_sizes(task), task.weights, strict=True)
        return all(size <= _MOST_CANCELLING * max(abs(weight), sure) for size, weight in sizes)

    @abstractmethod
    def times(self, vector: Array) -> Array:
        """A new float64 vector: the matrix times a contiguous one."""

    def times_columns(self, vectors: Array) -> Array:
        xp = self.device.xp
        return xp.stack([self.times(xp.ascontiguousarray(vectors[:, i])) for i in range(vectors.shape[1])], 1)


def scales_of(side: Side, kernel: Kernel, normalize: bool, device: Device) -> np.ndarray:
    """What each record's values are multiplied by: to normalise, 1 / sqrt(K(x, x)), or 0 without windows."""
    return norms_of(side, kernel, device) ** -0.5 if normalize else np.ones(len(side))

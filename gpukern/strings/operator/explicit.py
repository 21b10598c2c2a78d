"""Products with the explicit matrix: kept in memory, or made again tile by tile for each product."""

import functools
import math
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import numpy as np

from gpukern.devices import Array, Device
from gpukern.jobs import Sink, Team, Tile, Worker, fill_array, tile_values
from gpukern.strings.operator.base import Product
from gpukern.strings.planner import plan
from gpukern.strings.problem import Problem
from gpukern.strings.tiled import KernelMatrix


class _ValueSeconds(NamedTuple):
    converting: float  # From an integer sum to a float.
    multiplying: float


_VALUE_SECONDS = {
    "cpu": _ValueSeconds(converting=2e-9, multiplying=3e-10),
    "cuda": _ValueSeconds(converting=2e-11, multiplying=4e-12),
}


@functools.cache
def _thread_pools() -> Any:
    from threadpoolctl import ThreadpoolController  # It searches the loaded libraries, which is slow.

    return ThreadpoolController()


def blas_threads(threads: int) -> AbstractContextManager[Any]:
    return _thread_pools().limit(limits=threads, user_api="blas")


def _raw_matrix(problem: Problem) -> KernelMatrix:
    """Without the norms, which are cheaper to apply to the vectors, unless an RBF needs them."""
    return KernelMatrix(problem if problem.gamma else problem.between(problem.x, problem.y), np.dtype(np.float64))


def _making_seconds(problem: Problem, device: Device, rival: float) -> float:
    converting = problem.size * _VALUE_SECONDS[device.kind].converting
    if converting > rival:
        return math.inf
    return converting + sum(plan(part, device).seconds for _, part in problem.integer_parts())


class _Multiplier(Sink):
    """Adds each tile's values times `vectors` to `totals`; with `lower`, its mirror image's too."""

    def __init__(self, vectors: Array, totals: Array, lower: bool) -> None:
        self.vectors, self.totals, self.lower = vectors, totals, lower

    def add(self, worker: Worker, tile: Tile) -> None:
        xp, (rows, columns) = worker.device.xp, tile
        values = tile_values(worker, tile, self.lower)
        if self.lower and rows.start < columns.stop:
            values = xp.tril(values, rows.start - columns.start)
            on_diagonal = xp.arange(rows.start, min(rows.stop, columns.stop))
            values[on_diagonal - rows.start, on_diagonal - columns.start] *= 0.5  # The mirror image adds the rest.
        straight = values @ self.vectors[columns]
        if self.lower:  # Both products are made before either is added, in case memory runs out.
            self.totals[columns] += values.T @ self.vectors[rows]
        self.totals[rows] += straight


class TileProduct(Product):
    name = "tiles"
    shares_columns = has_values = True

    @staticmethod
    def seconds(problem: Problem, device: Device, products: int, rival: float) -> float:
        return products * _making_seconds(problem, device, rival)

    def _raw_times(self, vectors: Array) -> Array:
        matrix = _raw_matrix(self.problem)
        totals = self.device.xp.zeros((matrix.shape[0], *vectors.shape[1:]))
        with blas_threads(1), Team(matrix, [self.device]) as team:  # Idle BLAS threads would spin beside ours.
            team.scan(matrix.whole, _Multiplier(vectors, totals, matrix.symmetric))
        return totals


class MatrixProduct(Product):
    name = "matrix"
    shares_columns = has_values = True

    def __init__(self, problem: Problem, device: Device) -> None:
        super().__init__(problem, device)
        self._matrix = fill_array(device.xp.empty(problem.shape), _raw_matrix(problem), [device])

    @staticmethod
    def seconds(problem: Problem, device: Device, products: int, rival: float) -> float:
        if 8 * problem.size > device.free_memory() // 2:
            return math.inf
        multiplying = products * problem.size * _VALUE_SECONDS[device.kind].multiplying
        return _making_seconds(problem, device, rival) + multiplying

    def _raw_times(self, vectors: Array) -> Array:
        with blas_threads(self.device.host.workers):
            return self._matrix @ vectors

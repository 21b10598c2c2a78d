"""Products with the explicit matrix: kept in memory, or made again tile by tile for each product."""

import functools
import math
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from gpukern.devices import Array, Device
from gpukern.jobs import Tile, working
from gpukern.jobs.outputs import GivenArray
from gpukern.strings.operator.base import Cost, Product
from gpukern.strings.planner import plan
from gpukern.strings.problem import Problem
from gpukern.strings.tiled import KernelMatrix

_VALUE_SECONDS = {"cpu": (2e-9, 3e-10), "cuda": (2e-11, 4e-12)}  # To convert a value, and to multiply by it.


@functools.cache
def _thread_pools() -> Any:
    from threadpoolctl import ThreadpoolController  # It searches the loaded libraries, which is slow.

    return ThreadpoolController()


def blas_threads(threads: int) -> AbstractContextManager[Any]:
    return _thread_pools().limit(limits=threads, user_api="blas")


def _matrix(problem: Problem) -> KernelMatrix:
    return KernelMatrix(problem.between(problem.x, problem.y), np.dtype(np.float64))


def _making_seconds(problem: Problem, device: Device, rival: float) -> float:
    converting = len(problem.x) * len(problem.y) * _VALUE_SECONDS[device.kind][0]
    return (
        math.inf
        if converting > rival
        else converting + sum(plan(part, device).seconds for _, part in problem.integer_parts())
    )


class TileProduct(Product):
    name = "tiles"
    shares_columns = True

    @staticmethod
    def cost(problem: Problem, device: Device, rival: float) -> Cost:
        return Cost(0, _making_seconds(problem, device, rival))

    def times(self, vector: Array) -> Array:
        return self.times_columns(vector)

    def times_columns(self, vectors: Array) -> Array:
        xp, matrix = self.device.xp, _matrix(self.problem)
        sums, whole = xp.zeros((matrix.shape[0], *vectors.shape[1:])), Tile.whole(matrix.shape)

        def add(tile: Tile, values: Array) -> None:
            (rows, columns), values = tile, values.astype(np.float64)
            if matrix.symmetric and rows.start < columns.stop:
                values = xp.tril(values, rows.start - columns.start)
                on_diagonal = xp.arange(rows.start, min(rows.stop, columns.stop))
                # The diagonal is added twice: here, and in the mirror image.
                values[on_diagonal - rows.start, on_diagonal - columns.start] *= 0.5
            parts = [(rows, values @ vectors[columns])]
            parts += [(columns, values.T @ vectors[rows])] if matrix.symmetric else []
            for span, part in parts:  # Only now, since a tile that runs out of memory is done again.
                sums[span] += part

        total = whole.lower_size if matrix.symmetric else whole.size
        with blas_threads(1), working(matrix, [self.device], total) as (worker,):  # Idle BLAS threads spin.
            worker.scan(whole, matrix.symmetric, add)
        return sums * matrix.unit


class MatrixProduct(Product):
    name = "matrix"
    shares_columns = True

    def __init__(self, problem: Problem, device: Device) -> None:
        super().__init__(problem, device)
        self._matrix = GivenArray(device.xp.empty((len(problem.x), len(problem.y)))).compute(_matrix(problem), [device])

    @staticmethod
    def cost(problem: Problem, device: Device, rival: float) -> Cost:
        values = len(problem.x) * len(problem.y)
        if 8 * values > device.free_memory() // 2:
            return Cost()
        return Cost(_making_seconds(problem, device, rival), values * _VALUE_SECONDS[device.kind][1])

    def times(self, vector: Array) -> Array:
        return self.times_columns(vector)

    def times_columns(self, vectors: Array) -> Array:
        with blas_threads(self.device.host.workers):
            return self._matrix @ vectors

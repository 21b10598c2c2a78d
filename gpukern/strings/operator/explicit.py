"""Products with the explicit matrix: kept in memory, or made tile by tile for each product."""

import math
from typing import NamedTuple

import numpy as np

from gpukern.devices import Array, Device
from gpukern.jobs import Sink, Tile, Worker, fill_array, tile_values
from gpukern.report import progress
from gpukern.strings.operator.base import Product
from gpukern.strings.operator.blas import blas_threads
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


def _raw_matrix(problem: Problem) -> KernelMatrix:
    """Without the norms, which are cheaper to apply to the vectors, unless an RBF needs them."""
    return KernelMatrix(problem if problem.gamma else problem.between(problem.x, problem.y), np.dtype(np.float64))


def _making_seconds(problem: Problem, device: Device, rival: float) -> float:
    converting = problem.size * _VALUE_SECONDS[device.kind].converting
    if converting > rival:
        return math.inf
    return converting + sum(plan(part, device).seconds for _, part in problem.integer_parts())


class _Multiplier(Sink):
    """Adds each tile's values times `vectors` to `totals`; with `lower`, its mirror image's too.

    It keeps the first tiles that it meets, until they fill `room` bytes.
    """

    vectors: Array
    totals: Array

    def __init__(self, lower: bool, room: int) -> None:
        self.lower, self.room, self._kept = lower, room, dict[tuple[int, ...], Array]()

    def _values(self, worker: Worker, tile: Tile) -> Array:
        xp, (rows, columns) = worker.device.xp, tile
        if (key := (rows.start, columns.start, *tile.shape)) in self._kept:
            return self._kept[key]
        values = tile_values(worker, tile, self.lower)
        if self.lower and rows.start < columns.stop:
            values = xp.tril(values, rows.start - columns.start)
            on_diagonal = xp.arange(rows.start, min(rows.stop, columns.stop))
            values[on_diagonal - rows.start, on_diagonal - columns.start] *= 0.5  # The mirror image adds the rest.
        if values.nbytes <= self.room:
            self._kept[key], self.room = values, self.room - values.nbytes
        return values

    def add(self, worker: Worker, tile: Tile) -> None:
        values = self._values(worker, tile)
        straight = values @ self.vectors[tile.columns]
        if self.lower:  # Both products are made before either is added, in case memory runs out.
            self.totals[tile.columns] += values.T @ self.vectors[tile.rows]
        self.totals[tile.rows] += straight


class TileProduct(Product):
    """The tiles that fit `room` bytes are kept for the next product, and the others are made again."""

    name = "tiles"
    shares_columns = has_values = True

    def __init__(self, problem: Problem, device: Device, room: int = 0) -> None:
        super().__init__(problem, device)
        self._worker, self._sink = Worker(_raw_matrix(problem), device), _Multiplier(problem.symmetric, room)

    @staticmethod
    def seconds(problem: Problem, device: Device, products: int, rival: float) -> float:
        return products * _making_seconds(problem, device, rival / products)

    def _raw_times(self, vectors: Array) -> Array:
        sink, whole = self._sink, self._worker.matrix.whole
        sink.vectors, sink.totals = vectors, self.device.xp.zeros((whole.shape[0], *vectors.shape[1:]))
        with blas_threads(1), progress(whole.n_computed(sink.lower), "matrix", " values") as bar:
            self._worker.advance = bar.update
            self._worker.scan(whole, sink)
        return sink.totals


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
        return _making_seconds(problem, device, rival - multiplying) + multiplying

    def _raw_times(self, vectors: Array) -> Array:
        with blas_threads(self.device.host.workers):
            return self._matrix @ vectors

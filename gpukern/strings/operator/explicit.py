"""Products with the explicit matrix: kept in memory, or made again tile by tile for each product."""

import functools
import math
from collections.abc import Iterator
from typing import Any

from gpukern.devices import Array, Device
from gpukern.jobs.tiles import spans
from gpukern.strings.operator.base import Cost, Product, Task
from gpukern.strings.planner import plan

_TILE_VALUES = {"cpu": 1 << 21, "cuda": 1 << 26}
_VALUE_SECONDS = {
    "cpu": (3e-9, 3e-10),
    "cuda": (2e-11, 4e-12),
}  # To convert and place a value; to multiply by it.


@functools.cache
def _thread_pools() -> Any:
    from threadpoolctl import ThreadpoolController  # It searches the loaded libraries, which is slow.

    return ThreadpoolController()


def _tiles(task: Task, device: Device) -> Iterator[tuple[slice, slice, Array]]:
    """Float64 tiles that add up to the matrix; if it is symmetric, together with their mirror images."""
    values = min(_TILE_VALUES[device.kind], device.free_memory() // 64)
    for unit, job in task.jobs():
        method, swapped, _ = plan(job, device)
        along, across = (task.y, task.x) if swapped else (task.x, task.y)
        for columns in spans(0, len(across), method.width):
            height = max(1, values // (columns.stop - columns.start))
            for rows in spans(columns.start if task.symmetric else 0, len(along), height):
                tile = method.sums(rows, columns, task.symmetric) * unit
                if task.symmetric and rows.start < columns.stop:
                    tile = device.xp.tril(tile, rows.start - columns.start)
                    on_diagonal = device.xp.arange(rows.start, min(rows.stop, columns.stop))
                    tile[on_diagonal - rows.start, on_diagonal - columns.start] *= 0.5
                yield (columns, rows, tile.T) if swapped else (rows, columns, tile)


def _making_seconds(task: Task, device: Device, rival: float) -> float:
    placing = len(task.x) * len(task.y) * _VALUE_SECONDS[device.kind][0]
    return math.inf if placing > rival else sum(plan(job, device).seconds + placing for _, job in task.jobs())


class TileProduct(Product):
    name = "tiles"

    @staticmethod
    def cost(task: Task, device: Device, rival: float) -> Cost:
        return Cost(0, _making_seconds(task, device, rival))

    def times(self, vector: Array) -> Array:
        return self.times_columns(vector)

    def times_columns(self, vectors: Array) -> Array:
        sums = self.device.xp.zeros((len(self.task.x), *vectors.shape[1:]))
        with _thread_pools().limit(limits=1, user_api="blas"):  # Its idle threads would spin beside ours.
            for rows, columns, tile in _tiles(self.task, self.device):
                sums[rows] += tile @ vectors[columns]
                if self.task.symmetric:
                    sums[columns] += tile.T @ vectors[rows]
        return sums


class MatrixProduct(Product):
    name = "matrix"

    def __init__(self, task: Task, device: Device) -> None:
        super().__init__(task, device)
        self._matrix = device.xp.zeros((len(task.x), len(task.y)))
        for rows, columns, tile in _tiles(task, device):
            self._matrix[rows, columns] += tile
            if task.symmetric:
                self._matrix[columns, rows] += tile.T

    @staticmethod
    def cost(task: Task, device: Device, rival: float) -> Cost:
        values = len(task.x) * len(task.y)
        if 8 * values > device.free_memory() // 2:
            return Cost()
        return Cost(_making_seconds(task, device, rival), values * _VALUE_SECONDS[device.kind][1])

    def times(self, vector: Array) -> Array:
        return self.times_columns(vector)

    def times_columns(self, vectors: Array) -> Array:
        with _thread_pools().limit(limits=self.device.host.workers, user_api="blas"):
            return self._matrix @ vectors

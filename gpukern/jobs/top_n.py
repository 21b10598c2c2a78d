"""Each row's largest values, chosen on the device tile by tile.

A record keeps a binary heap with its worst match at the root, and a floor: what a sum, times the candidate's
scale, must reach to have a chance. So nearly every value costs one multiplication and comparison. Tiles bring
each record's candidates in ascending order, which is why a tie goes to the lowest index without comparing them.
"""

from typing import Any

import numpy as np

from gpukern.devices import Array, Device, Launch, Operation, ceil_div, every, inline, jit, simd
from gpukern.jobs.grid import Grid
from gpukern.jobs.matrix import TiledMatrix
from gpukern.jobs.tiles import Tile
from gpukern.jobs.worker import Worker, share, shares, working

_GROUP = 32  # Columns to a word of marks.
_WARPS = 8


@inline
def _floor(worst: float, unit: float, scale: float) -> float:
    """It errs low. Zeros are many, and cannot displace a zero."""
    return 1e-300 if worst == 0 else (worst - abs(worst) * 1e-12) / (unit * scale)


@inline
def _value(total: Any, unit: float, row_norms: Array, i: int, column_norms: Array, j: int, like: Array) -> Any:
    if len(row_norms):
        return like.dtype.type(total * unit / np.sqrt(row_norms[i] * column_norms[j]))
    return like.dtype.type(total) if unit == 1 else like.dtype.type(total * unit)


@inline
def _offer(values: Array, matches: Array, record: int, value: Any, match: int) -> None:
    """Put a candidate in the place of the worst, if it is better."""
    if value <= values[record, 0]:
        return
    at, child, n = np.uint64(0), np.uint64(1), np.uint64(values.shape[1])
    while child < n:
        other = min(child + np.uint64(1), n - np.uint64(1))
        a, b = values[record, child], values[record, other]
        child += np.uint64((b < a) | (b == a) & (matches[record, other] > matches[record, child]))
        if value <= values[record, child]:
            break
        values[record, at], matches[record, at] = values[record, child], matches[record, child]
        at, child = child, child + child + np.uint64(1)
    values[record, at], matches[record, at] = value, match


@jit
def _rows(
    first: int, last: int, sums: Array, unit: float, row_norms: Array, column_norms: Array, row_scales: Array,
    column_scales: Array, column_floors: Array, diagonal: int, first_column: int, marks: Array, floors: Array,
    values: Array, matches: Array,
) -> None:  # fmt: skip
    """Row i has candidates before column i + diagonal. Bit j % 32 of marks[j // 32, i] stands for column j."""
    for i in range(first, last):
        width, scale, floor = min(sums.shape[1], i + diagonal), row_scales[i], floors[i]
        for left in range(0, width, _GROUP):
            wanted = passing = np.uint64(0)
            if left + _GROUP <= width:
                totals = simd.convert(simd.load(sums, (i, left), _GROUP), np.float64)
                passing = simd.bits(totals * simd.load(column_scales, left, _GROUP) >= floor)
                if len(marks):
                    wanted = simd.bits(totals * scale >= simd.load(column_floors, left, _GROUP))
            else:
                for at in range(left, width):
                    passing |= np.uint64(sums[i, at] * column_scales[at] >= floor) << np.uint64(at - left)
                    if len(marks):
                        wanted |= np.uint64(sums[i, at] * scale >= column_floors[at]) << np.uint64(at - left)
            if wanted:
                marks[left // _GROUP, i] = wanted
            if passing:
                while passing:
                    j = left + np.int64(simd.lowest_bit(passing))
                    passing &= passing - np.uint64(1)
                    value = _value(sums[i, j], unit, row_norms, i, column_norms, j, values)
                    _offer(values, matches, i, value, first_column + j)
                floors[i] = floor = _floor(np.float64(values[i, 0]), unit, scale)


@jit
def _columns(
    first: int, last: int, sums: Array, unit: float, row_norms: Array, column_norms: Array, row_scales: Array,
    column_scales: Array, first_row: int, marks: Array, floors: Array, values: Array, matches: Array,
) -> None:  # fmt: skip
    """An item is a group of columns."""
    for group in range(first, last):
        for i in range(len(sums)):
            marked = np.uint64(marks[group, i])
            while marked:
                j = group * _GROUP + np.int64(simd.lowest_bit(marked))
                marked &= marked - np.uint64(1)
                if sums[i, j] * row_scales[i] >= floors[j]:
                    value = _value(sums[i, j], unit, row_norms, i, column_norms, j, values)
                    _offer(values, matches, j, value, first_row + i)
                    floors[j] = _floor(np.float64(values[j, 0]), unit, column_scales[j])


_INT32, _INT64, _FLOAT64 = map(np.dtype, ("int32", "int64", "float64"))
_VARIANTS = every(Sum=(_INT32, _INT64), Value=(_INT64, _FLOAT64)) + every(Sum=[_FLOAT64], Value=[_FLOAT64])


def _warp_for_each(axis: int) -> Any:
    return lambda call: Launch(ceil_div(call.sums.shape[axis], _WARPS), _WARPS * 32)


NEIGHBORS_ROWS = Operation("neighbors_rows", _rows, _warp_for_each(0), _VARIANTS)
NEIGHBORS_COLUMNS = Operation("neighbors_columns", _columns, _warp_for_each(1), _VARIANTS)


class _Heaps:
    """The best that one device has seen."""

    def __init__(self, matrix: TiledMatrix, device: Device, n: int) -> None:
        self.matrix, self.device, n_rows = matrix, device, matrix.shape[0]
        norms = matrix.norms or (np.empty(0),) * 2
        scales = [1 / np.sqrt(side) for side in matrix.norms or map(np.ones, matrix.shape)]
        self.norms, self.scales = list(map(device.upload, norms)), list(map(device.upload, scales))
        lowest = -np.inf if matrix.dtype.kind == "f" else -np.iinfo(np.int64).max
        with device.active():
            self.values = device.xp.full((n_rows, n), lowest, matrix.dtype)
            self.matches = device.xp.zeros((n_rows, n), np.int32)
            self.floors = device.xp.full(n_rows, -np.inf)

    def add(self, tile: Tile, sums: Array) -> None:
        (rows, columns), (height, width), lower = tile, tile.shape, self.matrix.symmetric
        # Memory can run out only here, before a heap has changed.
        marks = self.device.xp.zeros((ceil_div(width, _GROUP) * lower, height), np.uint32)
        floors = self.floors[columns].copy()
        norms, scales = ((of[0][rows], of[1][columns]) for of in (self.norms, self.scales))
        shared = sums, self.matrix.unit, *norms, *scales
        diagonal = rows.start - columns.start if lower else width
        self.device.run(NEIGHBORS_ROWS, height, *shared, floors, diagonal, columns.start, marks, *self._of(rows))
        if lower:
            self.device.run(NEIGHBORS_COLUMNS, len(marks), *shared, rows.start, marks, *self._of(columns))

    def _of(self, records: slice) -> tuple[Array, ...]:
        return self.floors[records], self.values[records], self.matches[records]


def best_of_rows(matrix: TiledMatrix, devices: list[Device], n: int) -> tuple[np.ndarray, np.ndarray]:
    """The columns and values of each row's n largest, best first, without the diagonal of a symmetric matrix."""
    grid = Grid(matrix.shape, matrix.symmetric)
    heaps = {device: _Heaps(matrix, device, n) for device in devices}

    def scan(worker: Worker, block: Tile) -> None:
        worker.scan(block, grid.lower, heaps[worker.device].add)

    with working(matrix, list(heaps), grid.size(grid.needed())) as workers:
        share(workers, shares(workers, grid), scan)
    values = np.hstack([device.download(kept.values) for device, kept in heaps.items()])
    matches = np.hstack([device.download(kept.matches) for device, kept in heaps.items()])
    order = np.lexsort((matches, -values))[:, :n]
    return np.take_along_axis(matches, order, 1).astype(np.int64), np.take_along_axis(values, order, 1)

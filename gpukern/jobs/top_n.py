"""Each row's largest values, chosen on the device tile by tile.

A record keeps a binary heap of its best matches, with the worst of them at the root. It also keeps a *floor*: what
a sum, times the other record's scale of 1 / sqrt(norm), must reach to have a chance against that worst one. So nearly
every sum costs one multiplication and one comparison.

Of a symmetric matrix only the lower triangle is computed, so a sum is a candidate both for its row and for its column.
One operation serves the rows, and marks the sums that reach their column's floor. A second offers those to the columns.

A record meets its candidates in ascending order, and keeps the earlier of two equals. So ties go to the lowest index.
"""

from typing import Any, NamedTuple

import numpy as np

from gpukern.devices import Array, Device, Launch, Operation, ceil_div, every, inline, jit, simd
from gpukern.jobs.formula import VALUE_TYPES, Formula, rbf, value_of
from gpukern.jobs.matrix import TiledMatrix
from gpukern.jobs.team import Team
from gpukern.jobs.tiles import Tile
from gpukern.jobs.worker import Sink, Worker

_GROUP = 32  # Columns to a word of marks.
_WARPS = 8
_MARGIN = 1e-12  # A floor is lowered by this part, so that rounding cannot turn a good candidate away.
_ABOVE_ZERO = 1e-300  # The floor when the worst match is 0. It turns away the many other zeros, which would only tie.


class _Heaps(NamedTuple):
    """A row for each of a run of records."""

    values: Array
    matches: Array
    floors: Array

    def of(self, records: slice) -> "_Heaps":
        return _Heaps(*(array[records] for array in self))


class _Candidates(NamedTuple):
    """A tile, in whose row i the columns before i + diagonal are candidates."""

    sums: Array
    formula: Formula
    row_scales: Array
    column_scales: Array
    first_row: int
    first_column: int
    diagonal: int
    # Only in a symmetric matrix: bit j % 32 of marks[j // 32, i] says that the sum at (i, j) reaches column_floors[j].
    marks: Array
    column_floors: Array


@inline
def _floor(formula: Formula, worst: Any, scale: float) -> float:
    least = np.float64(worst) / formula.unit
    return _ABOVE_ZERO if least == 0 else (least - abs(least) * _MARGIN) / scale


@inline
def _offer(values: Array, matches: Array, record: int, value: Any, match: int) -> None:
    """If a candidate beats the root of the record's heap, put it there and sift it down."""
    if value <= values[record, 0]:
        return
    at, child, n = np.uint64(0), np.uint64(1), np.uint64(values.shape[1])
    while child < n:
        other = min(child + np.uint64(1), n - np.uint64(1))
        a, b = values[record, child], values[record, other]
        child += np.uint64((b < a) | (b == a) & (matches[record, other] > matches[record, child]))  # The worse one.
        if value <= values[record, child]:
            break
        values[record, at], matches[record, at] = values[record, child], matches[record, child]
        at, child = child, child + child + np.uint64(1)
    values[record, at], matches[record, at] = value, match


@jit
def _rows(first: int, last: int, tile: _Candidates, heaps: _Heaps) -> None:
    sums, formula, scales, (values, matches, floors) = tile.sums, tile.formula, tile.column_scales, heaps
    for i in range(first, last):
        width, scale, floor = min(sums.shape[1], i + tile.diagonal), tile.row_scales[i], floors[i]
        for left in range(0, width, _GROUP):
            for_row = for_columns = np.uint64(0)  # A bit for each sum that reaches the floor.
            if left + _GROUP <= width:
                totals = simd.convert(simd.load(sums, (i, left), _GROUP), np.float64)
                for_row = simd.bits(totals * simd.load(scales, left, _GROUP) >= floor)
                if tile.marks is not None:
                    for_columns = simd.bits(totals * scale >= simd.load(tile.column_floors, left, _GROUP))
            else:
                for at in range(left, width):
                    for_row |= np.uint64(sums[i, at] * scales[at] >= floor) << np.uint64(at - left)
                    if tile.marks is not None:
                        for_columns |= np.uint64(sums[i, at] * scale >= tile.column_floors[at]) << np.uint64(at - left)
            if tile.marks is not None and for_columns:
                tile.marks[left // _GROUP, i] = for_columns
            if for_row:
                while for_row:
                    j = left + np.int64(simd.lowest_bit(for_row))
                    for_row &= for_row - np.uint64(1)
                    _offer(values, matches, i, value_of(formula, sums[i, j], i, j, values), tile.first_column + j)
                floors[i] = floor = _floor(formula, values[i, 0], scale)


@jit
def _columns(first: int, last: int, tile: _Candidates, heaps: _Heaps) -> None:
    """An item is a group of columns."""
    sums, formula, marks, (values, matches, floors) = tile.sums, tile.formula, tile.marks, heaps
    for group in range(first, last):
        for i in range(len(sums)):
            marked = np.uint64(marks[group, i])
            while marked:
                j = group * _GROUP + np.int64(simd.lowest_bit(marked))
                marked &= marked - np.uint64(1)
                if sums[i, j] * tile.row_scales[i] >= floors[j]:
                    _offer(values, matches, j, value_of(formula, sums[i, j], i, j, values), tile.first_row + i)
                    floors[j] = _floor(formula, values[j, 0], tile.column_scales[j])


def _operation(name: str, loop: Any, axis: int) -> Operation:
    """CUDA has a warp for each of the tile's rows, or each of its columns if `axis` is 1."""
    int32, int64, _, float64 = VALUE_TYPES
    return Operation(
        name,
        loop,
        lambda call: Launch(ceil_div(call.tile.sums.shape[axis], _WARPS), _WARPS * 32),
        every(Sum=(int32, int64), Value=(int64, float64)) + every(Sum=[float64], Value=[float64]),
        constants={"WARPS": _WARPS, "MARGIN": _MARGIN, "ABOVE_ZERO": _ABOVE_ZERO},
    )


NEIGHBORS_ROWS = _operation("neighbors_rows", _rows, axis=0)
NEIGHBORS_COLUMNS = _operation("neighbors_columns", _columns, axis=1)


class _BestMatches(Sink):
    """Each device has heaps of its own, for all rows."""

    def __init__(self, matrix: TiledMatrix, devices: list[Device], n: int) -> None:
        self.lower, self.heaps, self._scaling = matrix.symmetric, dict[Device, _Heaps](), {}
        (n_rows, n_columns), formula = matrix.shape, matrix.formula
        row_scales = np.ones(n_rows) if formula.row_norms is None else 1 / np.sqrt(formula.row_norms)
        column_scales = np.ones(n_columns) if formula.column_norms is None else 1 / np.sqrt(formula.column_norms)
        lowest = -np.inf if matrix.dtype.kind == "f" else -np.iinfo(np.int64).max
        for device in devices:
            with device.active():
                xp, scales = device.xp, map(device.upload, (row_scales, column_scales))
                values, matches = xp.full((n_rows, n), lowest, matrix.dtype), xp.zeros((n_rows, n), np.int32)
                self.heaps[device] = _Heaps(values, matches, floors=xp.full(n_rows, -np.inf))
                self._scaling[device] = formula.for_tile(matrix.whole, device), *scales

    def add(self, worker: Worker, tile: Tile) -> None:
        device, (rows, columns), (height, width) = worker.device, tile, tile.shape
        heaps, (formula, row_scales, column_scales) = self.heaps[device], self._scaling[device]
        candidates = _Candidates(  # Memory can run out only here, before a heap has changed.
            worker.maker.sums(rows, columns, self.lower), formula.for_tile(tile, device),
            row_scales[rows], column_scales[columns], rows.start, columns.start, tile.diagonal(self.lower),
            marks=device.xp.zeros((ceil_div(width, _GROUP), height), np.uint32) if self.lower else None,
            column_floors=heaps.floors[columns].copy() if self.lower else None,
        )  # fmt: skip
        device.run(NEIGHBORS_ROWS, height, candidates, heaps.of(rows))
        if self.lower:
            device.run(NEIGHBORS_COLUMNS, len(candidates.marks), candidates, heaps.of(columns))


@jit
def _apply_rbf(gamma: float, values: Array) -> None:
    """NumPy's own exp could differ from the matrix's in the last digit."""
    for at in np.ndindex(values.shape):
        values[at] = rbf(gamma, values[at])


def best_of_rows(matrix: TiledMatrix, devices: list[Device], n: int) -> tuple[np.ndarray, np.ndarray]:
    """The columns and values of each row's n largest, best first, without the diagonal of a symmetric matrix."""
    best = _BestMatches(matrix, devices, n)
    with Team(matrix, list(best.heaps)) as team:
        team.scan(matrix.whole, best)
    values = np.hstack([device.download(heaps.values) for device, heaps in best.heaps.items()])
    matches = np.hstack([device.download(heaps.matches) for device, heaps in best.heaps.items()])
    ranking = np.lexsort((matches, -values))[:, :n]
    if matrix.formula.gamma:  # It keeps the order, so only the best need it.
        _apply_rbf(matrix.formula.gamma, values)
    return np.take_along_axis(matches, ranking, 1).astype(np.int64), np.take_along_axis(values, ranking, 1)

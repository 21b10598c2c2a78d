"""Turning a table of window counts c into scores f[u] = Σ c[a] w[h(a, u)], in time linear in the table.

The table has an axis for each position of the window. Along each axis, replace the entries by their sum and their
differences from the first. In that basis, as in Walsh and Hadamard's, the weights are a diagonal matrix, whose
entry depends only on its *degree*: how many axes hold a difference. So the counts are transformed, scaled and
transformed back. Nothing is divided until the quotient is whole, so integers stay exact up to 2⁵³.
"""

from fractions import Fraction
from typing import NamedTuple

import numpy as np

from gpukern.devices import Array, Device, Launch, Operation, ceil_div, inline, jit, simd
from gpukern.strings.kernels import krawtchouk
from gpukern.strings.problem import Problem

# A pass takes several axes at once, in tiles of all their rows by _LANES columns, which fit the L2 cache or
# shared memory.
_LANES, _THREADS = 16, 256
_MOST_ROWS = {"cpu": 8000, "cuda": 400}
_STEPS = {"READ_COUNTS": 1, "FORWARD": 2, "SCALE": 4, "BACK": 8}  # Those that a pass may take, in this order.
READ_COUNTS, FORWARD, SCALE, BACK = _STEPS.values()


class _Pass(NamedTuple):
    """It sees the table as [outer, rows, inner], where the rows run through its own axes."""

    degrees: Array  # Each row's, along those axes.
    inner: int
    steps: int


def eigenvalues(problem: Problem) -> list[Fraction]:
    """The eigenvalues of the weights between all possible windows, for each degree from 0."""
    window, size = problem.window, problem.alphabet.size
    return [
        Fraction(sum(weight * krawtchouk(window, size, h, degree) for h, weight in enumerate(problem.weights)))
        for degree in range(window + 1 if size > 1 else 1)
    ]


@inline
def _along_axes(tile: Array, rows: int, size: int, forward: bool) -> None:
    """Transform a tile along each of its axes. Going back leaves it `rows` times too large."""
    step = _LANES
    while step < rows * _LANES:
        for block in range(0, rows * _LANES, step * size):
            for at in range(block, block + step, _LANES):
                head = simd.load(tile, at, _LANES)
                rest = simd.load(tile, at + step, _LANES)
                for letter in range(2, size):
                    rest += simd.load(tile, at + letter * step, _LANES)
                new_head = head + rest if forward else head - rest
                simd.store(tile, at, new_head)
                for letter in range(1, size):
                    value = simd.load(tile, at + letter * step, _LANES)
                    value = value - head if forward else simd.fma(value, size, new_head)
                    simd.store(tile, at + letter * step, value)
        step *= size


@jit
def _transform(
    first: int, last: int, counts: Array, unit: float, size: int, axes: _Pass, factors: Array, table: Array
) -> None:
    """An item is a tile. The first pass reads `counts` in place of the table; the two may share memory."""
    degrees, inner, steps = axes
    rows, columns = len(degrees), len(table) // len(degrees)
    tile = simd.aligned(np.zeros(rows * _LANES + 8))
    bases, scales = np.empty(_LANES, np.int64), np.zeros((len(factors), _LANES))
    for item in range(first, last):
        lanes = min(_LANES, columns - item * _LANES)
        for lane in range(lanes):
            outer, within = divmod(item * _LANES + lane, inner)
            bases[lane] = outer * rows * inner + within
        # Each lane is a column, which starts at its base. Columns that are neighbours are copied as one vector.
        side_by_side = lanes == _LANES and bases[_LANES - 1] == bases[0] + _LANES - 1
        if side_by_side:
            for row in range(rows):
                at = bases[0] + row * inner
                if steps & READ_COUNTS:
                    total = simd.load(counts, (0, at), _LANES)
                    for copy in range(1, len(counts)):
                        total += simd.load(counts, (copy, at), _LANES)
                    simd.store(tile, row * _LANES, simd.convert(total, np.float64) * unit)
                else:
                    simd.store(tile, row * _LANES, simd.load(table, at, _LANES))
        elif steps & READ_COUNTS:
            for row in range(rows):
                for lane in range(lanes):
                    count = 0
                    for copy in range(len(counts)):
                        count += counts[copy, bases[lane] + row * inner]
                    tile[row * _LANES + lane] = count * unit
        else:
            for top in range(0, rows, 8):  # A cache line at a time.
                for lane in range(lanes):
                    for row in range(top, min(top + 8, rows)):
                        tile[np.uint64(row * _LANES + lane)] = table[np.uint64(bases[lane] + row * inner)]

        for step in (FORWARD, BACK):
            if steps & step and size == 4:  # With a constant, the loops over the letters are unrolled.
                _along_axes(tile, rows, 4, step == FORWARD)
            elif steps & step:
                _along_axes(tile, rows, size, step == FORWARD)
            if step == FORWARD and steps & SCALE:  # An entry's degree is its column's plus its row's.
                for lane in range(lanes):
                    column, degree = item * _LANES + lane, 0
                    while column:
                        column, degree = column // size, degree + (column % size != 0)
                    for more in range(len(factors) - degree):
                        scales[more, lane] = factors[degree + more]
                for row in range(rows):
                    scale = simd.load(scales, (degrees[row], 0), _LANES)
                    simd.store(tile, row * _LANES, simd.load(tile, row * _LANES, _LANES) * scale)
        for at in range(0, rows * _LANES if steps & BACK else 0, _LANES):
            simd.store(tile, at, simd.load(tile, at, _LANES) / rows)

        if side_by_side:
            for row in range(rows):
                simd.store(table, bases[0] + row * inner, simd.load(tile, row * _LANES, _LANES))
        else:
            for top in range(0, rows, 8):
                for lane in range(lanes):
                    for row in range(top, min(top + 8, rows)):
                        table[np.uint64(bases[lane] + row * inner)] = tile[np.uint64(row * _LANES + lane)]


TRANSFORM = Operation(
    "operator_transform",
    _transform,
    lambda call: Launch(call.items, _THREADS, shared_bytes=len(call.axes.degrees) * (_LANES + 1) * 8),
    constants={"LANES": _LANES, "THREADS": _THREADS, **_STEPS},
)


def _passes(window: int, size: int, device: Device) -> list[_Pass]:
    """Forward through groups of axes, and back again. The pass of the last group also scales, and turns round."""
    most_axes = max(axes for axes in range(1, window + 1) if size**axes <= _MOST_ROWS[device.kind])
    n_groups = max(ceil_div(window, most_axes), 2 if window > 3 else 1)  # With one group, a tile has a single column.
    forward, left = [], window
    for group in range(n_groups):
        axes = ceil_div(left, n_groups - group)
        left -= axes
        degrees = np.count_nonzero(np.indices((size,) * axes), axis=0).astype(np.uint8).ravel()
        steps = FORWARD | (READ_COUNTS if group == 0 else 0) | (SCALE | BACK if left == 0 else 0)
        forward.append(_Pass(device.upload(degrees), size**left, steps))
    return forward + [each._replace(steps=BACK) for each in forward[-2::-1]]


class Transform:
    """The passes for one problem's weights on one device."""

    def __init__(self, problem: Problem, device: Device) -> None:
        self.size, self.entries, self.device = problem.alphabet.size, problem.alphabet.size**problem.window, device
        self._factors = device.upload(np.array(eigenvalues(problem), np.float64))
        if problem.radius and self.size > 1:
            self._passes, self._weight = _passes(problem.window, self.size, device), 1.0
        else:  # A spectrum needs no transform, only its counts as floats.
            self._passes = [_Pass(device.xp.zeros(self.size, np.uint8), self.entries // self.size, READ_COUNTS)]
            self._weight = float(problem.weights[0])

    def apply(self, counts: Array, unit: float) -> Array:
        """The scores for the sum of the rows of `counts` times `unit`. They take the place of its first row."""
        table, unit = counts[0].view(np.float64), unit * self._weight
        for axes in self._passes:
            tiles = ceil_div(self.entries // len(axes.degrees), _LANES)
            self.device.run(TRANSFORM, tiles, counts, unit, self.size, axes, self._factors, table[: self.entries])
        table[self.entries :] = 0
        return table

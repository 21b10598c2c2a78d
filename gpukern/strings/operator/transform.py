"""Turning a table of window counts c into scores f[u] = Σ c[a] w[h(a, u)], in time linear in the table.

The table has an axis for each position of the window. Along each axis, replace the entries by their sum and their
differences from the first. In that basis, as in Walsh and Hadamard's, the weights are a diagonal matrix, whose
entry depends only on how many axes hold a difference. So: transform, scale, transform back. Nothing is divided
until the quotient is whole, so integers stay exact while they fit a float64.
"""

import functools
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from gpukern.devices import Array, Device, Launch, Operation, ceil_div, inline, jit, simd
from gpukern.strings.kernels import krawtchouk

# A pass takes several axes at once, in tiles of all their rows by _LANES columns, which fit the L2 cache or
# shared memory. operator_transform.cu has the same constants.
_LANES = 16
_MOST_ROWS = {"cpu": 8000, "cuda": 400}
FORWARD, BACK = 1, 2


@functools.cache
def eigenvalues(window: int, size: int, weights: tuple[Fraction, ...]) -> list[Fraction]:
    """The eigenvalues of the weights between all windows, for 0, 1, ... axes that hold a difference."""
    return [
        Fraction(sum(weight * krawtchouk(window, size, h, order) for h, weight in enumerate(weights)))
        for order in range(window + 1 if size > 1 else 1)
    ]


@inline
def _along_axes(tile: Array, rows: int, size: int, forward: bool) -> None:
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
    first: int, last: int, counts: Array, unit: float, size: int, row_orders: Array, inner: int, steps: int,
    factors: Array, table: Array,
) -> None:  # fmt: skip
    """An item is a tile. The pass reads `counts` in place of the table if there are any; they may share memory."""
    rows, columns = len(row_orders), len(table) // len(row_orders)
    tile = np.zeros(rows * _LANES + 8)
    tile = tile[np.int64(-tile.ctypes.data & 63) // 8 :]
    bases, scales = np.empty(_LANES, np.int64), np.zeros((len(factors), _LANES))
    for item in range(first, last):
        lanes = min(_LANES, columns - item * _LANES)
        for lane in range(lanes):
            outer, within = divmod(item * _LANES + lane, inner)
            bases[lane] = outer * rows * inner + within
        side_by_side = lanes == _LANES and bases[_LANES - 1] == bases[0] + _LANES - 1
        if side_by_side:
            for row in range(rows):
                at = bases[0] + row * inner
                if len(counts):
                    total = simd.load(counts, (0, at), _LANES)
                    for copy in range(1, len(counts)):
                        total += simd.load(counts, (copy, at), _LANES)
                    simd.store(tile, row * _LANES, simd.convert(total, np.float64) * unit)
                else:
                    simd.store(tile, row * _LANES, simd.load(table, at, _LANES))
        elif len(counts):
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
            if step == FORWARD and steps == FORWARD | BACK:
                for lane in range(lanes):
                    column, order = item * _LANES + lane, 0
                    while column:
                        column, order = column // size, order + (column % size != 0)
                    for more in range(len(factors) - order):
                        scales[more, lane] = factors[order + more]
                for row in range(rows):
                    scale = simd.load(scales, (row_orders[row], 0), _LANES)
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


def _launch(call: Any) -> Launch:
    return Launch(call.items, 256, len(call.row_orders) * (_LANES + 1) * 8)


TRANSFORM = Operation("operator_transform", _transform, _launch)


class Transform:
    """The passes for one kernel on one device."""

    def __init__(self, window: int, size: int, weights: Sequence[Fraction], device: Device) -> None:
        self.size, self.entries, self.device = size, size**window, device
        self._factors = device.upload(np.array(eigenvalues(window, size, tuple(weights)), np.float64))
        most = max(axes for axes in range(1, window + 1) if size**axes <= _MOST_ROWS[device.kind])
        n_groups = max(ceil_div(window, most), 1 + (window > 3))
        groups, left = [], window
        for group in range(n_groups):
            axes = ceil_div(left, n_groups - group)
            left -= axes
            orders = np.count_nonzero(np.indices((size,) * axes), axis=0).astype(np.uint8).ravel()
            groups.append((device.upload(orders), size**left))
        steps = [FORWARD] * (n_groups - 1) + [FORWARD | BACK] + [BACK] * (n_groups - 1)
        self._passes = list(zip(groups + groups[-2::-1], steps, strict=True))
        self._factor = 1.0
        if len(weights) == 1 or size == 1:  # A spectrum needs no transform, only its counts as floats.
            self._passes, self._factor = [((groups[0][0][:size], size ** (window - 1)), 0)], float(weights[0])

    def apply(self, counts: Array, unit: float) -> Array:
        """The scores for the sum of the rows of `counts` times `unit`. They take the place of its first row."""
        table = counts[0].view(np.float64)
        for (row_orders, inner), steps in self._passes:
            tiles = ceil_div(self.entries // len(row_orders), _LANES)
            arguments = self.size, row_orders, inner, steps, self._factors, table[: self.entries]
            self.device.run(TRANSFORM, tiles, counts, unit * self._factor, *arguments)
            counts = counts[:0]
        return table

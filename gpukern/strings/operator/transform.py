"""Turning a table of window counts c into scores f[u] = Σ c[a] w[h(a, u)], in time linear in the table.

The table has an axis for each position of the window. Along each axis, replace the entries by their sum and their
differences from the first. In that basis, as in Walsh and Hadamard's, the weights are a diagonal matrix. Its entry, an
eigenvalue, depends only on which axes hold a difference: their *support*. If all positions count alike, it depends
only on how many do: the *degree*. So the counts are transformed, scaled and transformed back. Nothing is divided until
the quotient is whole, so integers stay exact up to 2⁵³.
"""

import functools
from collections.abc import Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from gpukern.devices import Array, Device, Launch, Operation, ceil_div, inline, jit, simd
from gpukern.strings.kernels import krawtchouk
from gpukern.strings.problem import Problem

_STEPS = {"FORWARD": 1, "SCALE": 2, "BACK": 4}  # Those that a pass may take, in this order.
FORWARD, SCALE, BACK = _STEPS.values()
_LANES = 4
_CPU_TILE = 1 << 15  # Entries, which leave half of the L2 cache free.
_CUDA_WIDTH, _THREADS = 16, 256
_MOST_ROWS = {"cpu": (_CPU_TILE, 1024), "cuda": (400, 400)}  # In the first pass, whose rows are neighbours, and later.


class _Pass(NamedTuple):
    """It sees the table as [outer, rows, inner], where the rows run through its own axes.

    A *tile* has all rows of `width` columns. On the CPU, `width` divides `inner`.
    """

    rows: int
    inner: int
    width: int
    steps: int


class _Scaling(NamedTuple):
    """In the pass of the outermost axes, entry (i, j) has the eigenvalue `eigenvalues[rows[i] + columns[j]]`."""

    eigenvalues: Array
    rows: Array
    columns: Array


def eigenvalues(problem: Problem) -> list[Fraction]:
    """The eigenvalues of the weights between all possible windows, for each degree from 0."""
    window, size = problem.window, problem.alphabet.size
    return [
        Fraction(sum(weight * krawtchouk(window, size, h, degree) for h, weight in enumerate(problem.weights)))
        for degree in range(window + 1 if size > 1 else 1)
    ]


@inline
def _along_axis(tile: Array, at: int, stride: int, size: int, forward: bool, lanes: Any) -> None:
    """Transform the lines of `size` entries that begin at `at`, one for each lane of the vector `lanes`."""
    head, rest = simd.load(tile, at, lanes), simd.load(tile, at + stride, lanes)
    for letter in range(2, size):
        rest += simd.load(tile, at + letter * stride, lanes)
    new_head = head + rest if forward else (head - rest) / size
    change = 0 - head if forward else new_head
    for letter in range(1, size):
        simd.store(tile, at + letter * stride, simd.load(tile, at + letter * stride, lanes) + change)
    simd.store(tile, at, new_head)


@functools.cache
def _loop(dna: bool) -> Any:
    @jit
    def transform(first: int, last: int, size: int, axes: _Pass, scaling: _Scaling, table: Array) -> None:
        """An item is a tile. If its rows lie apart it is copied out, since they would compete for a few cache lines."""
        size = 4 if dna else size  # With a constant, the loops over the letters are unrolled.
        rows, inner, width, steps = axes
        total, classes, copied_rows = rows * width, scaling.rows[-1] + 1, rows if width < inner else 0
        copy, scales = np.empty(total, np.float64), np.empty(classes * width, np.float64)
        many, one = simd.full(_LANES, 0, table), simd.full(1, 0, table)
        for item in range(first, last):
            column = item * width % inner
            base = (item * width - column) * rows + column
            tile = copy if copied_rows else table[base:]
            for row in range(copied_rows):
                for j in range(width):
                    simd.put(tile, row * width + j, simd.get(table, base + row * inner + j))
            for step in range(2):
                stride = width if steps & (BACK if step else FORWARD) else total
                while stride < total:
                    blocks, vectors = total // (stride * size), stride // _LANES
                    for block in range(blocks if vectors else 0):
                        for i in range(vectors):
                            _along_axis(tile, block * stride * size + i * _LANES, stride, size, step == 0, many)
                    for j in range(vectors * _LANES, stride):
                        for block in range(blocks):
                            _along_axis(tile, block * stride * size + j, stride, size, step == 0, one)
                    stride *= size
                if step == 0 and steps & SCALE:
                    for row in range(classes):
                        for j in range(width):
                            index = row + simd.get(scaling.columns, column + j)
                            simd.put(scales, row * width + j, simd.get(scaling.eigenvalues, index))
                    for row in range(rows):
                        at, own = row * width, simd.get(scaling.rows, row) * width
                        for j in range(width):
                            simd.put(tile, at + j, simd.get(tile, at + j) * simd.get(scales, own + j))
            for row in range(copied_rows):
                for j in range(width):
                    simd.put(table, base + row * inner + j, simd.get(tile, row * width + j))

    return transform


TRANSFORM = Operation(
    "operator_transform",
    _loop,
    lambda call: Launch(call.items, _THREADS, shared_bytes=call.axes.rows * (_CUDA_WIDTH + 1) * 8),
    constants={"WIDTH": _CUDA_WIDTH, "THREADS": _THREADS, **_STEPS},
)


def _groups(axes: int, size: int, device: Device) -> list[int]:
    """How many axes each pass takes, from the innermost."""
    first, later = (max(n for n in range(1, axes + 1) if size**n <= rows) for rows in _MOST_ROWS[device.kind])
    passes = ceil_div(axes - first, later)
    return [first] + [(axes - first + i) // passes for i in range(passes)]


def _width(rows: int, inner: int, device: Device) -> int:
    if device.kind == "cuda":
        return _CUDA_WIDTH
    return next(width for width in range(min(inner, _CPU_TILE // rows), 0, -1) if inner % width == 0)


def _classes(amounts: Sequence[int], size: int) -> np.ndarray:
    """For each entry of a table with an axis for each amount, the sum of those whose axes hold a difference."""
    sums = np.zeros(1, np.int32)
    for amount in reversed(amounts):
        sums = np.concatenate([sums, *[sums + amount] * (size - 1)])
    return sums


class Transform:
    """The passes through a table on one device.

    Eigenvalues are listed by degree or, with `by_support`, by a number whose bit i is set if axis i holds a difference.
    """

    def __init__(self, axes: int, size: int, device: Device, by_support: bool = False) -> None:
        self.size, self.entries, self.device = size, size**axes, device
        groups, inner, forward = _groups(axes, size, device), 1, []
        for group in groups:
            forward.append(_Pass(size**group, inner, _width(size**group, inner, device), FORWARD))
            inner *= size**group
        turn = forward.pop()._replace(steps=FORWARD | SCALE | BACK)
        self._passes = [*forward, turn, *(each._replace(steps=BACK) for each in reversed(forward))]
        amounts = [1 << axis if by_support else 1 for axis in range(axes)]
        self._classes = [device.upload(_classes(part, size)) for part in (amounts[: groups[-1]], amounts[groups[-1] :])]

    def apply(self, table: Array, eigenvalues: Array) -> Array:
        """Turn the counts at the start of `table` into scores, and return it."""
        scaling = _Scaling(eigenvalues, *self._classes)
        for axes in self._passes:
            tiles = ceil_div(self.entries // axes.rows, axes.width)
            self.device.run(TRANSFORM, tiles, self.size, axes, scaling, table[: self.entries], dna=self.size == 4)
        return table

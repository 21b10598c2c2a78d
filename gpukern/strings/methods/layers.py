"""Weighted windows for the methods that count each window once: the dense one, and the columns of the bit planes.

A side's *layer* b holds the windows whose weight has bit b set. The sums are those between each layer of the rows and
each of the columns, times both bits' values.
"""

import math
from collections.abc import Callable

from gpukern.cached import cached_property
from gpukern.devices import Array, Device
from gpukern.strings.methods.base import Method
from gpukern.strings.problem import Problem
from gpukern.strings.side import Side


def _layers(side: Side) -> dict[int, Side]:
    """Those that hold any window, by their bits' values."""
    if side.weights is None:
        return {1: side}
    layers = {1 << bit: side.with_weights(side.weights >> bit & 1) for bit in range(side.heaviest.bit_length())}
    return {value: layer for value, layer in layers.items() if layer.n_windows}


class Layered(Method):
    """Does each pair of layers in the way that `make` does the problem without weights. It may take the rows' own."""

    name = "layered"

    def __init__(
        self, problem: Problem, device: Device, rival: float, make: Callable[..., Method], takes_rows: bool
    ) -> None:
        self.problem, self.device, self.takes_rows = problem, device, takes_rows
        layered = [problem.y] if takes_rows else [problem.x, problem.y]
        plain = {side: side.with_weights(None) for side in layered}
        unweighted = problem.between(problem.x if takes_rows else plain[problem.x], plain[problem.y])
        # Half of a weight's bits are set.
        times = math.prod((side.heaviest.bit_length() + 1) / 2 for side in layered) * problem.share / unweighted.share
        self.plain = make(unweighted, device, rival=rival / times)
        if self.plain.seconds < math.inf:
            self.seconds, self.width, self.height = self.plain.seconds * times, self.plain.width, self.plain.height

    def __str__(self) -> str:
        return f"{self.plain}, in layers"

    def redone(self, problem: Problem) -> "Layered":
        return Layered(problem, self.device, math.inf, lambda each, *_, **__: self.plain.redone(each), self.takes_rows)

    @cached_property
    def _pairs(self) -> list[tuple[int, Problem]]:
        x, y = self.problem.x, self.problem.y
        columns = _layers(y)
        rows = {1: x} if self.takes_rows else columns if x is y else _layers(x)
        return [(a * b, self.problem.between(row, column)) for a, row in rows.items() for b, column in columns.items()]

    def write(self, rows: slice, columns: slice, lower: bool, sums: Array, fresh: bool) -> None:
        if fresh:
            sums.fill(0)
        for value, pair in self._pairs:  # Their methods are not kept, since each holds an index.
            sums += self.plain.redone(pair).sums(rows, columns, lower).astype(sums.dtype) * value

"""Weighted windows for the methods that count each window once: the dense one and the bit planes.

A side's *layer* b holds the windows whose weight has bit b set. The sums are those between each layer of the rows and
each of the columns, times both bits' values.
"""

from gpukern.cached import cached_property
from gpukern.devices import Array
from gpukern.strings.methods.base import Method
from gpukern.strings.problem import Problem
from gpukern.strings.side import Side


def without_weights(problem: Problem) -> Problem:
    sides = {side: side.with_weights(None) for side in problem.sides}
    return problem.between(sides[problem.x], sides[problem.y])


def layering_cost(problem: Problem) -> float:
    """How many times longer the layers take than the same windows without weights. Half of the bits are set."""
    return (problem.x.heaviest.bit_length() + 1) * (problem.y.heaviest.bit_length() + 1) / 4


def _layers(side: Side) -> dict[int, Side]:
    """Those that hold any window, by their bits' values."""
    if side.weights is None:
        return {1: side}
    layers = {1 << bit: side.with_weights(side.weights >> bit & 1) for bit in range(side.heaviest.bit_length())}
    return {value: layer for value, layer in layers.items() if layer.n_windows}


class Layered(Method):
    """Does each pair of layers in the way that `plain` does the problem without its weights."""

    name = "layered"

    def __init__(self, problem: Problem, plain: Method) -> None:
        self.problem, self.plain, self.device = problem, plain, plain.device
        self.seconds, self.width, self.height = plain.seconds * layering_cost(problem), plain.width, plain.height

    def __str__(self) -> str:
        return f"{self.plain}, in layers"

    def redone(self, problem: Problem) -> "Layered":
        return Layered(problem, self.plain.redone(without_weights(problem)))

    @cached_property
    def _pairs(self) -> list[tuple[int, Problem]]:
        layers = {side: _layers(side) for side in self.problem.sides}
        rows, columns = layers[self.problem.x].items(), layers[self.problem.y].items()
        return [(a * b, self.problem.between(x, y)) for a, x in rows for b, y in columns]

    def write(self, rows: slice, columns: slice, lower: bool, sums: Array, fresh: bool) -> None:
        if fresh:
            sums.fill(0)
        for value, pair in self._pairs:  # Their methods are not kept, since each holds an index.
            sums += self.plain.redone(pair).sums(rows, columns, lower).astype(sums.dtype) * value

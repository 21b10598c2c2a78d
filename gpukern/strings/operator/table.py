"""Products through a table with an entry for every possible window: add into it, transform it, sum over it."""

import math
from collections.abc import Iterable, Iterator, Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from gpukern.cached import cached_property
from gpukern.devices import Array, Device, ceil_div
from gpukern.strings.operator.accumulator import Accumulator, Amounts
from gpukern.strings.operator.base import Product
from gpukern.strings.operator.lists import Lists
from gpukern.strings.operator.places import MAX_ENTRIES, window_lists
from gpukern.strings.operator.transform import Transform, eigenvalues
from gpukern.strings.problem import Problem
from gpukern.strings.side import Side


class _Nanoseconds(NamedTuple):
    """On one worker."""

    access: dict[int, float]  # A random one, in a table of 2 ** key entries.
    entry: float  # To clear and total it,
    entry_and_axis: float  # and to transform it there and back.


_NANOSECONDS = {
    "cpu": _Nanoseconds(access={12: 0.6, 16: 0.9, 20: 1.3, 22: 3.5, 24: 6.0}, entry=2.5, entry_and_axis=0.5),
    "cuda": _Nanoseconds(access={22: 1.5, 24: 6.0}, entry=1.5, entry_and_axis=0.25),
}
_CACHED_ENTRIES = {"cpu": 1 << 20, "cuda": 1 << 21}
_MOST_PARTS, _MANY_PRODUCTS = 16, 20
_PARTING_BYTES = 32  # The free memory that parting the lists wants for each place.


def table_seconds(entries: int, axes: int, places: float, device: Device) -> float:
    """For a product that visits so many places of a table and transforms so many axes; infinite if it cannot fit."""
    if entries > MAX_ENTRIES or 8 * entries > device.free_memory() // 2:
        return math.inf
    access, entry, entry_and_axis = _NANOSECONDS[device.kind]
    per_place = float(np.interp(math.log2(entries), list(access), list(access.values())))
    return (places * per_place + entries * (entry + axes * entry_and_axis)) * 1e-9 / device.workers


def weighted_counts(side: Side, vectors: np.ndarray, device: Device) -> np.ndarray:
    """For every possible window and each column of `vectors`, the sum of the records' values where it occurs."""
    lists, entries = window_lists(side, device), side.batch.alphabet.size**side.window
    accumulator, counts = Accumulator(entries, lists[0].total, device), np.empty((entries, vectors.shape[1]))
    for column, vector in enumerate(vectors.T):
        counts[:, column] = device.download(accumulator.add_up(lists, Amounts.of(device.upload(vector), lists)))[:-1]
    return counts


class TableProduct(Product):
    name = "table"

    def __init__(self, problem: Problem, device: Device) -> None:
        super().__init__(problem, device)
        size, window = problem.alphabet.size, problem.window
        self._columns = window_lists(problem.y, device)
        strands_of = window if problem.strands == 2 else None
        self._accumulator = Accumulator(size**window, self._columns[0].total, device, strands_of)
        self._is_spectrum = problem.radius == 0 or size == 1  # Then the counts need only be multiplied.

    @cached_property
    def _rows(self) -> list[Lists]:
        return window_lists(self.problem.x, self.device)

    @cached_property
    def _transform(self) -> Transform:
        return Transform(self.problem.window, self.problem.alphabet.size, self.device)

    @cached_property
    def _eigenvalues(self) -> Array:
        return self._uploaded_eigenvalues(self.problem)

    def _uploaded_eigenvalues(self, problem: Problem) -> Array:
        return self.device.upload(np.array(eigenvalues(problem), np.float64))

    @staticmethod
    def seconds(problem: Problem, device: Device, products: int, rival: float) -> float:
        entries, places = problem.alphabet.size**problem.window, problem.x.n_windows + problem.y.n_windows
        setup = (places + 2 * entries) * 1e-9 / device.workers
        return setup + products * table_seconds(entries, problem.window if problem.radius else 0, places, device)

    @staticmethod
    def term_sizes(problem: Problem) -> list[Fraction]:
        """The transform mixes all the weights into every entry."""
        return [max(map(abs, problem.weights))] * len(problem.weights)

    def expect(self, products: int) -> None:
        """Many windows visit a large table one part after another, each of which then stays in the cache."""
        (whole, *_), entries, cached = self._columns, self._accumulator.size, _CACHED_ENTRIES[self.device.kind]
        pays = products >= _MANY_PRODUCTS and 2 * cached < entries <= min(_MOST_PARTS * cached, whole.total)
        if pays and len(whole.places) < min(2**31, self.device.free_memory() // _PARTING_BYTES):
            self._columns = whole.by_parts(ceil_div(entries, cached), cached)

    def _counts(self, vector: Array, factor: float = 1.0) -> Array:
        return self._accumulator.add_up(self._columns, Amounts.of(vector, self._columns), factor)

    def table(self, vector: Array) -> Array:
        """Each window's score against the columns weighted by `vector`, and then a 0. The next product reuses it."""
        if self._is_spectrum:
            return self._counts(vector, float(self.problem.weights[0]))
        return self._transform.apply(self._counts(vector), self._eigenvalues)

    def tables(self, vector: Array, all_weights: Iterable[Sequence[Fraction]]) -> Iterator[Array]:
        """As `table`, for each of several lists of weights by distance, in arrays of their own."""
        counts = self._counts(vector)
        for weights in all_weights:
            yield self._transform.apply(counts.copy(), self._uploaded_eigenvalues(self.problem.with_weights(weights)))

    def _raw_times(self, vector: Array) -> Array:
        table = self.table(vector)
        return sum(rows.gather(table) for rows in (self._columns if self.problem.symmetric else self._rows))

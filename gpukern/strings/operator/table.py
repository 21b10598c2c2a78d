"""Products through a table with an entry for every possible window: add into it, transform it, sum over it."""

import math
from collections.abc import Iterable, Iterator, Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from gpukern.devices import Array, Device, Launch, Operation, ceil_div, jit, simd
from gpukern.sequences import Alphabet, Sequences
from gpukern.strings.kernels import MAX_WINDOW
from gpukern.strings.operator.base import Product
from gpukern.strings.operator.lists import Accumulator, Lists
from gpukern.strings.operator.transform import Transform
from gpukern.strings.problem import Problem
from gpukern.strings.side import Side

MAX_ENTRIES = 2**32 - 1
_LANES = 32
_ITEM, _THREADS = 1024, 256  # The letters of an item, and the threads of the CUDA block that has it.


class _Nanoseconds(NamedTuple):
    """On one worker."""

    access: dict[int, float]  # A random one, in a table of 2 ** key entries.
    entry: float  # In one pass through the table.


_NANOSECONDS = {
    "cpu": _Nanoseconds(access={12: 0.5, 17: 0.8, 20: 1.5, 22: 3.0, 24: 5.0}, entry=1.0),
    "cuda": _Nanoseconds(access={22: 1.5, 24: 6.0}, entry=0.5),
}


@jit
def _places(
    first: int, last: int, codes: Array, size: int, steps: Array, origin: int, none: int, places: Array
) -> None:
    """The place of the window at each letter: `origin` plus its codes times `steps`, modulo 2³²."""
    at, end = first * _ITEM, min(last * _ITEM, len(places))
    while at + _LANES <= end:
        place, largest = simd.full(_LANES, origin, np.uint32), simd.full(_LANES, 0, np.uint8)
        for position in range(len(steps)):
            letters = simd.load(codes, at + position, _LANES)
            place += simd.convert(letters, np.uint32) * steps[position]
            largest = simd.maximum(largest, letters)
        simd.store(places, at, simd.where(largest < size, place, none))
        at += _LANES
    for start in range(at, end):
        total, known = np.int64(origin), True
        for position in range(len(steps)):
            total += np.int64(codes[start + position]) * np.int64(steps[position])
            known &= codes[start + position] < size
        places[start] = total if known else none


PLACES = Operation(
    "operator_places",
    _places,
    lambda call: Launch(call.items, _THREADS),
    constants={"ITEM": _ITEM, "THREADS": _THREADS, "MAX_WINDOW": MAX_WINDOW},
)


def window_lists(side: Side, device: Device) -> list[Lists]:
    """For each of the side's strands, the places of each record's windows in a table in alphabetical order.

    A window that holds an unknown letter has the place just past the table's end.
    """
    batch, window, size = side.batch, side.window, side.batch.alphabet.size
    entries, (codes, weights), starts = size**window, side.letters_on(device), batch.offsets[:-1]
    ends, powers = np.maximum(batch.offsets[1:] - window + 1, starts), size ** np.arange(window)
    lists = []
    # The reverse complement reads the letters backwards, and counts each down from the last letter of the alphabet.
    for steps, origin in [(powers[::-1], 0), (-powers, entries - 1)][: side.strands]:
        places = device.xp.empty(max(len(codes) - window + 1, 0), np.uint32)
        arguments = size, device.upload(steps.astype(np.uint32)), origin, entries, places
        device.run(PLACES, ceil_div(len(places), _ITEM), codes, *arguments)
        lists.append(Lists(places, starts, ends, device, weights))
    return lists


def weighted_counts(side: Side, vectors: np.ndarray, device: Device) -> np.ndarray:
    """For every possible window and each column of `vectors`, the sum of the records' values where it occurs."""
    lists, entries = window_lists(side, device), side.batch.alphabet.size**side.window
    accumulator, columns = Accumulator(entries + 1, lists[0].total, device), []
    for vector in vectors.T:
        counts = accumulator.add_up(lists, device.upload(vector))
        columns.append(device.download(counts.sum(axis=0)[:entries] * accumulator.unit))
    return np.stack(columns, axis=1)


def windows_at(places: np.ndarray, window: int, alphabet: Alphabet) -> Sequences:
    """The windows that have these places in a table, each as a record."""
    codes, rest = np.empty((len(places), window), np.uint8), places.astype(np.uint32)
    for position in reversed(range(window)):
        before = rest // alphabet.size
        codes[:, position], rest = rest - before * alphabet.size, before
    return Sequences(codes.ravel(), np.arange(len(places) + 1) * window, alphabet)


class TableProduct(Product):
    name = "table"

    def __init__(self, problem: Problem, device: Device) -> None:
        super().__init__(problem, device)
        self._columns = window_lists(problem.columns, device)
        self._rows = self._columns[0] if problem.symmetric else window_lists(problem.x, device)[0]
        self._transform = Transform(problem, device)
        self._accumulator = Accumulator(self._transform.entries + 1, int(problem.columns.totals.sum()), device)

    @staticmethod
    def seconds(problem: Problem, device: Device, products: int, rival: float) -> float:
        entries = problem.alphabet.size**problem.window
        if entries > MAX_ENTRIES or 8 * entries > device.free_memory() // 2:
            return math.inf
        (access, entry), places = _NANOSECONDS[device.kind], problem.x.n_windows + problem.columns.n_windows
        passes = 2 + (problem.window / 2 if problem.radius else 0)
        per_place = float(np.interp(math.log2(entries), list(access), list(access.values())))
        setup, product = places + 2 * entries, places * per_place + entries * entry * passes
        return (setup + products * product) * 1e-9 / device.workers

    @staticmethod
    def term_sizes(problem: Problem) -> list[Fraction]:
        """The transform mixes all the weights into every entry."""
        return [max(map(abs, problem.weights))] * len(problem.weights)

    def table(self, vector: Array) -> Array:
        """What each window scores against the columns, weighted by `vector`; valid until the next product."""
        counts = self._accumulator.add_up(self._columns, vector)
        return self._transform.apply(counts, self._accumulator.unit)

    def tables(self, vector: Array, all_weights: Iterable[Sequence[Fraction]]) -> Iterator[Array]:
        """As `table`, for each of several lists of weights by distance, in arrays of their own."""
        counts = self._accumulator.add_up(self._columns, vector).sum(axis=0, keepdims=True)
        unit = self._accumulator.unit
        for weights in all_weights:
            yield Transform(self.problem.with_weights(weights), self.device).apply(counts.copy(), unit)

    def _raw_times(self, vector: Array) -> Array:
        return self._rows.gather(self.table(vector))

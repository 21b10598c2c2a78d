"""Products through a table with an entry for every possible window: add into it, transform it, sum over it."""

import math
from fractions import Fraction

import numpy as np

from gpukern.devices import Array, Device, Launch, Operation, ceil_div, jit, simd
from gpukern.sequences import Alphabet, Sequences
from gpukern.strings.operator.base import Cost, Product
from gpukern.strings.operator.lists import Lists, Tally
from gpukern.strings.operator.transform import Transform
from gpukern.strings.problem import Problem

MAX_ENTRIES = 2**32 - 1
_LANES = 32
_ITEM = 1024  # Letters; the threads of a CUDA block take four each.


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


PLACES = Operation("operator_places", _places, lambda call: Launch(call.items, 256))


def window_lists(batch: Sequences, window: int, strands: int, device: Device) -> list[Lists]:
    """For each strand, the places of each record's windows in a table in alphabetical order.

    A window that holds an unknown letter has the place just past the table's end.
    """
    size, entries = batch.alphabet.size, batch.alphabet.size**window
    # Another layout would be compiled anew.
    codes = device.upload(np.require(batch.codes, requirements=["C", "W"]))
    starts = batch.offsets[:-1]
    ends, powers = np.maximum(batch.offsets[1:] - window + 1, starts), size ** np.arange(window)
    lists = []
    for steps, origin in [(powers[::-1], 0), (-powers, entries - 1)][:strands]:
        places = device.xp.empty(max(len(codes) - window + 1, 0), np.uint32)
        arguments = size, device.upload(steps.astype(np.uint32)), origin, entries, places
        device.run(PLACES, ceil_div(len(places), _ITEM), codes, *arguments)
        lists.append(Lists(places, starts, ends, device))
    return lists


def _nanoseconds(entries: int, kind: str) -> float:
    """For one random access, on one worker."""
    costs = {"cpu": {12: 0.5, 17: 0.8, 20: 1.5, 22: 3.0, 24: 5.0}, "cuda": {22: 1.5, 24: 6.0}}[kind]
    return float(np.interp(math.log2(entries), list(costs), list(costs.values())))


def weighted_counts(batch: Sequences, window: int, vectors: np.ndarray, device: Device) -> np.ndarray:
    """For every possible window and each column of `vectors`, the sum of the records' values where it occurs."""
    lists, entries = window_lists(batch, window, 1, device), batch.alphabet.size**window
    tally, columns = Tally(entries + 1, lists[0].total, device), []
    for vector in vectors.T:
        counts = tally.add_up(lists, device.upload(vector))
        columns.append(device.download(counts.sum(axis=0)[:entries] * tally.unit))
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
        self._columns = window_lists(problem.y.batch, problem.window, problem.strands, device)
        self._rows = (
            self._columns[0] if problem.symmetric else window_lists(problem.x.batch, problem.window, 1, device)[0]
        )
        self._transform = Transform(problem.window, problem.alphabet.size, problem.weights, device)
        self._tally = Tally(self._transform.entries + 1, problem.windows[1] * problem.strands, device)

    @staticmethod
    def cost(problem: Problem, device: Device, rival: float) -> Cost:
        entries, places = (
            problem.alphabet.size**problem.window,
            problem.windows[0] + problem.windows[1] * problem.strands,
        )
        if entries > MAX_ENTRIES or 8 * entries > device.free_memory() // 2:
            return Cost()
        per_entry = {"cpu": 1.0, "cuda": 0.5}[device.kind] * (2 + problem.window * (len(problem.weights) > 1) / 2)
        product = places * _nanoseconds(entries, device.kind) + entries * per_entry
        return Cost((places + 2 * entries) * 1e-9 / device.workers, product * 1e-9 / device.workers)

    @staticmethod
    def term_sizes(problem: Problem) -> list[Fraction]:
        """The transform mixes all the weights into every entry."""
        return [max(map(abs, problem.weights))] * len(problem.weights)

    def table(self, vector: Array) -> Array:
        """What each window scores against the columns, weighted by `vector`; valid until the next product."""
        counts = self._tally.add_up(self._columns, vector)
        table = self._transform.apply(counts, self._tally.unit)
        table[self._transform.entries :] = 0
        return table

    def times(self, vector: Array) -> Array:
        return self._rows.gather(self.table(vector))

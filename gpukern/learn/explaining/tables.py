"""Letter sums from tables that hold a score for every possible window.

Let F[a] = Σ c[b] v[h(a, b)] over the support's windows b. With x in one column of a, a pair adds v[g] if b has x there,
and v[g + 1] if not. So a table `own` gives the support's letter the right gain, own[g] − own[g + 1], but gives every
letter own[g + 1] besides. A second table takes off what is too much of that: summed over all letters in the column, of
which one agrees, a pair adds excess[g] + (size − 1) excess[g + 1].
"""

import functools
from fractions import Fraction
from typing import Any

import numpy as np

from gpukern.devices import Array, Device, Launch, Operation, ceil_div, every, jit, simd
from gpukern.learn.explaining.rules import Amounts, Rule
from gpukern.learn.explaining.windows import Covering, Span, weight_for
from gpukern.sequences import slices
from gpukern.strings import Problem
from gpukern.strings.operator import TableProduct

_MOST_GROWTH = 10**5  # Weights that are larger than the rule's by more than this would cost a sum too many digits.
_THREADS = 256
_ROWS_AT_ONCE = {"cpu": 1 << 15, "cuda": 1 << 32}  # On a CPU, they stay in the cache until all columns are in.
_AHEAD = 2  # On the CPU, a letter's entries are fetched from memory this many letters before they are needed.


def _own_and_excess(gains: Amounts, common: Amounts, size: int) -> list[list[Fraction]]:
    """The weights by distance of the two tables."""
    window = len(gains)
    own, excess = [common[-1]] * (window + 1), [Fraction(0)] * (window + 1)
    for g in reversed(range(window)):  # Solved downwards, they reach no greater distance than the rule does.
        own[g] = own[g + 1] + gains[g]
        excess[g] = own[g + 1] - common[g] - (size - 1) * excess[g + 1]
    if max(map(abs, excess)) > _MOST_GROWTH * max(map(abs, own)):  # Solved upwards, they stay small.
        excess[0] = Fraction(0)
        for g in range(window):
            excess[g + 1] = (own[g + 1] - common[g] - excess[g]) / (size - 1)
    return [own, excess]


def table_weights(rule: Rule, size: int) -> list[list[Fraction]]:
    """Of each column of the table: `own` alone, with its `excess`, or with a second pair for letters that differ."""
    own, excess = _own_and_excess(rule.agreeing, rule.common, size)
    if rule.differing != rule.agreeing:
        return [own, excess, *_own_and_excess(rule.differing, rule.common, size)]
    return [own, excess] if any(excess) else [own]


def make_table(support: Problem, coefficients: np.ndarray, rule: Rule, device: Device) -> Array:
    """Possible windows × columns, so that one read from memory brings all of a window's."""
    weights, entries = table_weights(rule, support.alphabet.size), support.alphabet.size**support.window
    product = TableProduct(support.with_rows(support.y.batch[:1]), device)
    columns = list(product.tables(device.upload(coefficients), weights))
    table = device.aligned_empty((entries, len(columns)), np.float64)

    def fill(rows: slice) -> None:
        with device.active():
            for column, scores in enumerate(columns):
                table[rows, column] = scores[rows]

    device.host.each(fill, slices(0, entries, _ROWS_AT_ONCE[device.kind]))
    return table


@functools.cache
def _loop(columns: int, dna: bool) -> Any:
    second = 2 * (columns == 4)  # Where the pair of columns for letters that differ begins.

    @jit
    def explain_table(
        first: int, last: int, codes: Array, windows: Covering, steps: Array, table: Array, sums: Array
    ) -> None:
        """An item is a letter. `steps` has the place value of each column of a window."""
        size, window = 4 if dna else sums.shape[1], len(steps)
        entries, totals = table.reshape(-1), np.empty((size, columns))
        for p in range(first, last):
            later = min(p + _AHEAD, last - 1)
            digit, later_digit = np.int64(codes[p]) * (codes[p] < size), np.int64(codes[later]) * (codes[later] < size)
            totals.fill(0)
            for i in range(window):
                step, weight = simd.get(steps, i) * columns, float(weight_for(windows, p + i, i))
                place = np.int64(simd.get(windows.keys, p + i)) * columns - digit * step
                later_place = np.int64(simd.get(windows.keys, later + i)) * columns - later_digit * step
                for x in range(size):
                    simd.prefetch(entries, later_place + x * step)
                    scores = simd.load(entries, place + x * step, columns)
                    simd.store(totals, (x, 0), simd.fma(scores, weight, simd.load(totals, (x, 0), columns)))
            excess = differing_excess = 0.0
            for x in range(size if columns > 1 else 0):
                excess, differing_excess = excess + totals[x, 1], differing_excess + totals[x, second + 1]
            for x in range(size):
                sums[p, x] = totals[x, 0] - excess if x == codes[p] else totals[x, second] - differing_excess

    return explain_table


EXPLAIN_TABLE = Operation(
    "explain_table",
    _loop,
    lambda call: Launch(ceil_div(call.items, _THREADS), _THREADS),
    every(columns=[1, 2, 4], Key=[np.uint32]),
    {"THREADS": _THREADS},
)


def table_sums(span: Span, table: Array) -> Array:
    device, size = span.device, span.batch.alphabet.size
    windows, sums = span.windows, device.xp.empty((len(span), size))
    if size != 1 << span.problem.x.bits:  # A window's place in the table is not its packed key.
        windows = Covering(*map(device.upload, span.spelled(size, np.uint32)))
    steps = device.upload(size ** np.arange(span.problem.window))
    device.run(EXPLAIN_TABLE, len(span), span.codes, windows, steps, table, sums, columns=table.shape[1], dna=size == 4)
    return sums

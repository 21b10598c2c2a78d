"""Letter sums against one weighted support, by whichever way is quicker."""

import math
from collections.abc import Iterator

import numpy as np

from gpukern.cached import cached_property
from gpukern.checks import check_room
from gpukern.devices import Array, Device
from gpukern.learn.explaining.neighbors import Neighbors, neighbor_seconds
from gpukern.learn.explaining.pairs import Indexed, PairSums, best_part, index_support, window_seconds
from gpukern.learn.explaining.rules import Rule
from gpukern.learn.explaining.tables import make_table, table_sums, table_weights
from gpukern.learn.explaining.windows import Span, spans_of
from gpukern.learn.scoring import Scorer
from gpukern.report import progress
from gpukern.strings import Problem
from gpukern.strings.operator import MAX_ENTRIES

_SPAN_VALUES = {"cpu": 1 << 20, "cuda": 1 << 25}  # Letters × the alphabet's size.
_INDEX_LETTERS = {"cpu": 1 << 18, "cuda": 1 << 21}  # The support is indexed in parts that stay in the last cache.
_LARGE_PART, _UNCACHED = (
    16,
    3,
)  # Where few pairs are near, parts this much larger win, though they are this much slower.
# On one CPU thread: for an entry of a table, a read of one, and a support's window in a table and in an index.
_ENTRY_SECONDS, _READ_SECONDS, _COUNT_SECONDS, _INDEX_SECONDS = 1.5e-8, 3e-9, 5e-9, 8e-8


def new_result(problem: Problem, *axes: int) -> np.ndarray:
    """An array with these axes for each letter of the problem's rows."""
    shape = len(problem.x.batch.codes), *axes
    check_room(problem.host, 8 * math.prod(shape), "the result", "give fewer records at a time")
    return np.empty(shape)


def shown_spans(
    problem: Problem, device: Device, most_records: int | None = None, long: int | None = None
) -> Iterator[Span]:
    """The problem's rows in spans that suit the device, under a progress bar."""
    with progress(len(problem.x.batch.codes), "explaining", " letters") as bar:
        for span in spans_of(problem, _SPAN_VALUES[device.kind] // problem.alphabet.size, most_records, long):
            yield span
            bar.update(len(span))


def table_seconds(problem: Problem, rule: Rule) -> float:
    """An estimate for making a rule's table, without counting the support's windows."""
    size = problem.alphabet.size
    return size**problem.window * len(table_weights(rule, size)) * _ENTRY_SECONDS


class LetterSums:
    """The support is the columns of a problem. Its tables and indexes are kept for later calls."""

    def __init__(self, support: Problem, coefficients: np.ndarray, device: Device) -> None:
        self.support, self.coefficients, self.device = support, coefficients, device
        self._tables: dict[Rule, list[Array]] = {}
        self._indexes: dict[int, list[tuple[slice, Indexed]]] = {}  # By radius, with their records.

    @cached_property
    def _neighbors(self) -> Neighbors:
        return Neighbors(self.support, self.device)

    @property
    def _windows(self) -> int:
        """About how many the support has."""
        return len(self.support.y.batch.codes) * self.support.strands

    def _parts(self, radius: int) -> tuple[int, float]:
        """The letters in each part of the support's index, and the seconds for a window to go through all the parts."""

        def plan(letters: int, slowing: float) -> tuple[float, int]:
            at_once, form = min(self._windows, letters * self.support.strands), self.support.x.form
            each = window_seconds(form, radius, at_once, best_part(form, radius, at_once))
            return slowing * each * self._windows / at_once, letters

        cached = _INDEX_LETTERS[self.device.kind]
        return min(plan(cached, 1), plan(_LARGE_PART * cached, _UNCACHED))[::-1]

    def _pair_seconds(self, rule: Rule, letters: int) -> float:
        indexing = (rule.radius not in self._indexes) * self._windows * _INDEX_SECONDS
        return indexing + letters * self._parts(rule.radius)[1] * (1 + any(rule.common))

    def prepare(self, rule: Rule, letters: int, scorer: Scorer | None = None) -> bool:
        """Make the rule's tables, if they fit and beat pairs for this many letters. Says whether there are any.

        Those of `Rule.of_scores` are the support's scorer's own, so they are shared with it if it is given.
        """
        support, outputs = self.support, self.coefficients.shape[1]
        entries, size = support.alphabet.size**support.window, support.alphabet.size
        # While a table is made, the counts and one of its columns stand beside it.
        n_bytes = 8 * entries * (outputs * len(table_weights(rule, size)) + 3)
        if rule in self._tables or entries > MAX_ENTRIES or n_bytes > self.device.free_memory() // 2:
            return rule in self._tables
        making = table_seconds(support, rule) + self._windows * _COUNT_SECONDS
        if making + letters * support.window * size * _READ_SECONDS < self._pair_seconds(rule, letters):
            if scorer and (shared := scorer.tables()):
                self._tables[rule] = [table[:entries].reshape(-1, 1) for table in shared]
            else:
                self._tables[rule] = [make_table(support, column, rule, self.device) for column in self.coefficients.T]
        return rule in self._tables

    def __call__(self, span: Span, rule: Rule, factors: np.ndarray | None = None) -> Iterator[Array]:
        """For each output, the span's letters × the alphabet.

        An RBF's `factors`, the span's records × the support's, multiply the coefficients.
        """
        if factors is None and rule in self._tables:
            return (table_sums(span, table, self.device) for table in self._tables[rule])
        weighed = (column[None] if factors is None else column * factors for column in self.coefficients.T)
        if factors is not None:
            seconds = neighbor_seconds(self.support, rule, len(factors), len(span), self.device)
            if seconds < self._pair_seconds(rule, len(span)):
                return (self._neighbors.sums(span, rule, each) for each in weighed)
        return (self._pair_sums(span, rule, each) for each in weighed)

    def _pair_sums(self, span: Span, rule: Rule, factors: np.ndarray) -> Array:
        if rule.radius not in self._indexes:
            parts = spans_of(self.support.transposed(), self._parts(rule.radius)[0])
            self._indexes[rule.radius] = [
                (part.records, index_support(part, rule.radius, self.device)) for part in parts
            ]
        pairs, sums = PairSums(span, rule, self.device), self.device.xp.zeros((len(span), self.support.alphabet.size))
        for records, indexed in self._indexes[rule.radius]:
            pairs.add(indexed, factors[:, records], sums)
        return sums

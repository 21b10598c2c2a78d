"""Letter sums against one weighted support, by whichever way is quicker."""

import math
from collections.abc import Iterator

import numpy as np

from gpukern.cached import cached_property
from gpukern.checks import check_room
from gpukern.devices import Array, ceil_div
from gpukern.learn.explaining.neighbors import Neighbors, neighbor_seconds
from gpukern.learn.explaining.pairs import SupportIndex
from gpukern.learn.explaining.rules import Rule
from gpukern.learn.explaining.tables import make_table, table_sums, table_weights
from gpukern.learn.explaining.windows import Span, spans_of
from gpukern.learn.scoring import RbfScorer, Scorer
from gpukern.report import progress
from gpukern.strings import Problem
from gpukern.strings.operator import MAX_ENTRIES

_SPAN_VALUES = {"cpu": 1 << 20, "cuda": 1 << 25}  # Letters × the alphabet's size.
_SPAN_PAIRS = 1 << 24  # Of an RBF: the span's records × the support's.
# On one CPU thread: for an entry of a table, a read of one, and a support's window in a table.
_ENTRY_SECONDS, _READ_SECONDS, _COUNT_SECONDS = 1.5e-8, 3e-9, 5e-9


def new_result(problem: Problem, *axes: int) -> np.ndarray:
    """An array with these axes for each letter of the problem's rows."""
    shape = len(problem.x.batch.codes), *axes
    check_room(problem.host, 8 * math.prod(shape), "the result", "give fewer records at a time")
    return np.empty(shape)


def shown_spans(problem: Problem, scorer: Scorer | RbfScorer, long: int | None = None) -> Iterator[Span]:
    """The problem's rows in spans that suit the scorer, under a progress bar. `long` is as in `spans_of`."""
    most = _SPAN_VALUES[scorer.device.kind] // problem.alphabet.size
    most_records = ceil_div(_SPAN_PAIRS, len(scorer.support.y)) if isinstance(scorer, RbfScorer) else None
    with progress(len(problem.x.batch.codes), "explaining", " letters") as bar:
        for span in spans_of(problem, scorer.device, most, most_records, long):
            yield span
            bar.update(len(span))


def table_seconds(problem: Problem, rule: Rule) -> float:
    """An estimate for making a rule's table, without counting the support's windows."""
    size = problem.alphabet.size
    return size**problem.window * len(table_weights(rule, size)) * _ENTRY_SECONDS


class LetterSums:
    """Against a scorer's support. Its tables and indexes are kept for later calls."""

    def __init__(self, scorer: Scorer | RbfScorer) -> None:
        self.scorer, self.support, self.device = scorer, scorer.support, scorer.device
        self._tables: dict[Rule, list[Array]] = {}
        self._indexes: dict[int, SupportIndex] = {}  # By radius.

    @cached_property
    def _neighbors(self) -> Neighbors:
        return Neighbors(self.support, self.device)

    def _index(self, rule: Rule) -> SupportIndex:
        if rule.radius not in self._indexes:
            self._indexes[rule.radius] = SupportIndex(self.support, rule.radius, self.device)
        return self._indexes[rule.radius]

    def prepare(self, rule: Rule, letters: int) -> bool:
        """Make the rule's tables, if they fit and beat pairs for this many letters. Says whether there are any."""
        scorer, support, size = self.scorer, self.support, self.support.alphabet.size
        entries, columns = size**support.window, len(table_weights(rule, size))
        if rule in self._tables or isinstance(scorer, RbfScorer) or entries > MAX_ENTRIES:
            return rule in self._tables
        # While a table is made, the counts and its columns stand beside it.
        fits = 8 * entries * ((scorer.outputs + 1) * columns + 2) <= self.device.free_memory() // 2
        making = table_seconds(support, rule) + len(support.y.batch.codes) * support.strands * _COUNT_SECONDS
        if fits and making + letters * support.window * size * _READ_SECONDS < self._index(rule).seconds(letters):
            if rule == Rule.of_scores(support) and (shared := scorer.tables()):
                self._tables[rule] = [table[:entries].reshape(-1, 1) for table in shared]
            else:
                self._tables[rule] = [make_table(support, each, rule, self.device) for each in scorer.coefficients.T]
        return rule in self._tables

    def __call__(self, span: Span, rule: Rule, factors: Array | None = None) -> Iterator[Array]:
        """For each output, the span's letters × the alphabet.

        An RBF's `factors`, the span's records × the support's, multiply the coefficients.
        """
        if rule in self._tables:
            yield from (table_sums(span, table) for table in self._tables[rule])
            return
        way: SupportIndex | Neighbors = self._index(rule)
        if factors is not None and neighbor_seconds(self.support, span, rule) < self._index(rule).seconds(len(span)):
            way = self._neighbors
        for column in map(self.device.upload, self.scorer.coefficients.T):
            weighed = column[None] if factors is None else column * factors
            sums = way.sums(span, weighed, rule.without_common())
            if any(rule.common):
                sums += way.sums(span, weighed, rule.only_common()).sum(axis=1, keepdims=True)
            yield sums

    def changes(self, span: Span, rule: Rule) -> Iterator[Array]:
        """The same, less the sum of the letter that is there. That cancels `common`, unless the letter is unknown."""
        return map(
            span.changes, self(span, rule if rule in self._tables or span.has_unknown else rule.without_common())
        )

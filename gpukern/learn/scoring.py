"""Scoring batches against weighted sequences."""

from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from gpukern.devices import Array, Device
from gpukern.sequences import Sequences, grouped
from gpukern.strings import Problem
from gpukern.strings.operator import Product, TableProduct, cheapest, window_lists

_SMALL_TABLES = 1 << 24  # Tables with up to this many entries are made even for a small batch, as later ones gain too.
_LETTER_SECONDS = 2e-9  # To score a letter from a table, on one worker.
_PART_LETTERS = {"cpu": 1 << 21, "cuda": 1 << 26}  # On a CPU, the windows of a part stay in the last cache.
_MOST_LETTERS = 1 << 27  # In a batch that is made only to be scored.


class Scorer:
    """For each record x and column of coefficients c, Σ c[i] K(x, y[i]), where y are the columns of `support`.

    Where it pays, each column of coefficients becomes a table with the score of every possible window, which is kept.
    """

    def __init__(self, support: Problem, coefficients: np.ndarray, device: Device) -> None:
        self.support, self.coefficients, self.device = support, coefficients, device
        self.outputs = coefficients.shape[1]
        self._entries = self.outputs * support.alphabet.size**support.window
        self._tables, self._reweighted = list[Array](), dict[tuple[Fraction, ...], Scorer]()

    def with_weights(self, weights: Sequence[Fraction]) -> "Scorer":
        """The same with other weights for the distances. It is kept too."""
        scorer = Scorer(self.support.with_weights(weights), self.coefficients, self.device)
        return self._reweighted.setdefault(tuple(weights), scorer)

    def __call__(self, batch: Sequences) -> np.ndarray:
        device, scores = self.device, np.zeros((len(batch), self.outputs))
        if not any(self.support.weights) or batch.lengths.max(initial=0) < self.support.window:
            return scores
        with device.active():
            if not self._tables and (product := self._prepare(batch)):
                return device.download(product.times(device.upload(self.coefficients)))
            nameless = Sequences(batch.codes, batch.offsets, batch.alphabet)  # Its slices copy nothing.
            for records in grouped(batch.offsets, _PART_LETTERS[device.kind]):
                (lists,) = window_lists(self.support.with_rows(nameless[records]).x, device)
                for output, table in enumerate(self._tables):
                    scores[records, output] = device.download(lists.gather(table))
        return scores

    @property
    def letters_at_once(self) -> int:
        """A good size for a batch. Without tables, each one pays for going through the support."""
        support = len(self.support.y.batch.codes) if self._entries > _SMALL_TABLES else 0
        return max(4 * _PART_LETTERS[self.device.kind], min(support, _MOST_LETTERS))

    def seconds(self, batch: Sequences) -> float:
        """An estimate for scoring the batch."""
        if self._tables or self._entries <= _SMALL_TABLES:
            return len(batch.codes) * self.outputs * _LETTER_SECONDS / self.device.workers
        return cheapest(self.support.with_rows(batch), self.device, 1, columns=self.outputs)[1]

    def _prepare(self, batch: Sequences) -> Product | None:
        """Make the tables, or else a product for this batch alone."""
        device = self.device
        if self._entries > _SMALL_TABLES:
            way, _ = cheapest(problem := self.support.with_rows(batch), device, 1, columns=self.outputs)
            if way is not TableProduct or 8 * self._entries > device.free_memory() // 4:
                return way(problem, device)
        product = TableProduct(self.support, device)
        self._tables = [product.table(device.upload(column)).copy() for column in self.coefficients.T]
        return None

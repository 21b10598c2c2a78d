"""Scoring batches against weighted sequences."""

from collections.abc import Iterator

import numpy as np

from gpukern.devices import Array, Device
from gpukern.sequences import Sequences
from gpukern.strings import Problem
from gpukern.strings.operator import Product, TableProduct, cheapest, window_lists

# Up to this many entries, tables are made whatever the batch, as later ones gain too.
_SMALL_TABLES = 1 << 24
_LETTER_SECONDS = 2e-9
_PART_LETTERS = {"cpu": 1 << 21, "cuda": 1 << 26}  # On a CPU, the windows of a part stay in the last cache.


def _parts(batch: Sequences, letters: int) -> Iterator[tuple[slice, Sequences]]:
    """Runs of records with about this many letters, and each as a nameless batch that shares the codes."""
    first, bare = 0, Sequences(batch.codes, batch.offsets, batch.alphabet)
    while first < len(batch):
        fitting = np.searchsorted(batch.offsets, batch.offsets[first] + letters, side="right") - 1
        last = max(first + 1, int(fitting))
        yield slice(first, last), bare[first:last]
        first = last


class Scorer:
    """For each record x and column of coefficients c, Σ c[i] K(x, support[i]). It keeps the tables that it makes."""

    def __init__(self, support: Problem, coefficients: np.ndarray, device: Device) -> None:
        self.coefficients, self.device, self._support, self._tables = coefficients, device, support, list[Array]()
        self._entries = coefficients.shape[1] * support.alphabet.size**support.window

    def __call__(self, batch: Sequences) -> np.ndarray:
        device, window, outputs = self.device, self._support.window, self.coefficients.shape[1]
        scores = np.zeros((len(batch), outputs))
        if not any(self._support.weights) or batch.lengths.max(initial=0) < window:
            return scores
        with device.active():
            if not self._tables and (product := self._prepare(batch)):
                return device.download(product.times_columns(device.upload(self.coefficients)))
            for records, part in _parts(batch, _PART_LETTERS[device.kind]):
                (lists,) = window_lists(part, window, 1, device)
                for output, table in enumerate(self._tables):
                    scores[records, output] = device.download(lists.gather(table))
        return scores

    @property
    def letters_at_once(self) -> int:
        """A good size for a batch. Without tables, each one pays for going through the support."""
        support = len(self._support.y.batch.codes) * (self._entries > _SMALL_TABLES)
        return max(4 * _PART_LETTERS[self.device.kind], min(support, 1 << 27))

    def seconds(self, batch: Sequences) -> float:
        """An estimate for scoring the batch."""
        if self._tables or self._entries <= _SMALL_TABLES:
            return len(batch.codes) * self.coefficients.shape[1] * _LETTER_SECONDS / self.device.workers
        return cheapest(self._support.with_rows(batch), self.device, 1, columns=self.coefficients.shape[1])[1]

    def _prepare(self, batch: Sequences) -> Product | None:
        """Make the tables, or else a product for this batch alone."""
        device, support = self.device, self._support
        if self._entries > _SMALL_TABLES:
            way, _ = cheapest(problem := self._support.with_rows(batch), device, 1, columns=self.coefficients.shape[1])
            if way is not TableProduct or 8 * self._entries > device.free_memory() // 4:
                return way(problem, device)
        product = TableProduct(support, device)
        self._tables = [product.table(device.upload(column)).copy() for column in self.coefficients.T]
        return None

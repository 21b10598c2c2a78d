"""Scoring batches against weighted sequences."""

from collections.abc import Iterator, Sequence
from fractions import Fraction

import numpy as np

from gpukern.devices import Array, Device
from gpukern.sequences import Sequences
from gpukern.strings import Side
from gpukern.strings.operator import Product, TableProduct, Task, cheapest, window_lists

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

    def __init__(
        self, support: Sequences, coefficients: np.ndarray, window: int, weights: Sequence[Fraction], strands: int,
        device: Device,
    ) -> None:  # fmt: skip
        self.coefficients, self.device = coefficients, device
        last = max((distance for distance, weight in enumerate(weights) if weight), default=0)
        self._support, self._weights = Side(support, window, device.host), tuple(weights[: last + 1])
        self._strands, self._tables = strands, list[Array]()
        self._entries = coefficients.shape[1] * support.alphabet.size**window

    def __call__(self, batch: Sequences) -> np.ndarray:
        device, window, outputs = self.device, self._support.window, self.coefficients.shape[1]
        scores = np.zeros((len(batch), outputs))
        if not any(self._weights) or batch.lengths.max(initial=0) < window:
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
        support = len(self._support.batch.codes) * (self._entries > _SMALL_TABLES)
        return max(4 * _PART_LETTERS[self.device.kind], min(support, 1 << 27))

    def seconds(self, batch: Sequences) -> float:
        """An estimate for scoring the batch."""
        if self._tables or self._entries <= _SMALL_TABLES:
            return len(batch.codes) * self.coefficients.shape[1] * _LETTER_SECONDS / self.device.workers
        return cheapest(self._task(batch), self.device, 1, columns=self.coefficients.shape[1])[1]

    def _task(self, batch: Sequences) -> Task:
        return Task(Side(batch, self._support.window, self.device.host), self._support, self._weights, self._strands)

    def _prepare(self, batch: Sequences) -> Product | None:
        """Make the tables, or else a product for this batch alone."""
        device, support = self.device, self._support
        if self._entries > _SMALL_TABLES:
            way, _ = cheapest(task := self._task(batch), device, 1, columns=self.coefficients.shape[1])
            if way is not TableProduct or 8 * self._entries > device.free_memory() // 4:
                return way(task, device)
        product = TableProduct(Task(support, support, self._weights, self._strands), device)
        self._tables = [product.table(device.upload(column)).copy() for column in self.coefficients.T]
        return None

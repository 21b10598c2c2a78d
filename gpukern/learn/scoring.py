"""Scoring batches against weighted sequences."""

import math
from dataclasses import replace

import numpy as np

from gpukern.cached import cached_property
from gpukern.devices import Array, Device
from gpukern.jobs import fill_array
from gpukern.sequences import Sequences, grouped
from gpukern.strings import KernelMatrix, Problem, row_norms
from gpukern.strings.operator import MAX_ENTRIES, Product, TableProduct, TileProduct, cheapest, window_lists

_SMALL_TABLES = 1 << 24  # Tables with up to this many entries are made even for a small batch, as later ones gain too.
_LETTER_SECONDS = 2e-9  # To score a letter from a table, on one worker.
_PART_LETTERS = {"cpu": 1 << 21, "cuda": 1 << 26}  # On a CPU, the windows of a part stay in the last cache.


class Scorer:
    """For each record x and column of coefficients c, Σ c[i] K(x, y[i]), where y are the columns of `support`.

    Where it pays, each column of coefficients becomes a table with the score of every possible window, which is kept.
    """

    def __init__(self, support: Problem, coefficients: np.ndarray, device: Device) -> None:
        self.support, self.coefficients, self.device = support, coefficients, device
        self.outputs = coefficients.shape[1]
        self._entries = self.outputs * support.alphabet.size**support.window
        self._tables = list[Array]()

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

    def tables(self) -> list[Array] | None:
        """For each output, the score of every possible window and then a 0, on the device. None if they do not fit."""
        if not self._tables and (self._entries <= _SMALL_TABLES or self._has_room()):
            with self.device.active():
                product = TableProduct(self.support.with_rows(self.support.y.batch[:1]), self.device)
                self._tables = [product.table(self.device.upload(column)).copy() for column in self.coefficients.T]
        return self._tables or None

    def _has_room(self) -> bool:
        return self._entries // self.outputs <= MAX_ENTRIES and 8 * self._entries <= self.device.free_memory() // 4

    def seconds(self, batch: Sequences) -> float:
        """An estimate for scoring the batch."""
        if self._tables or self._entries <= _SMALL_TABLES:
            return len(batch.codes) * self.outputs * _LETTER_SECONDS / self.device.workers
        return cheapest(self.support.with_rows(batch), self.device, 1, columns=self.outputs)[1]

    def _prepare(self, batch: Sequences) -> Product | None:
        """Make the tables, or else a product for this batch alone."""
        if self._entries > _SMALL_TABLES:
            way, _ = cheapest(problem := self.support.with_rows(batch), self.device, 1, columns=self.outputs)
            if way is not TableProduct or not self._has_room():
                return way(problem, self.device)
        self.tables()
        return None


class RbfScorer:
    """For each record x and column of coefficients c, Σ c[i] exp(gamma (K̂(x, y[i]) − 1)), where K̂ is normalised.

    Every record meets every column y of `support`, tile by tile.
    """

    def __init__(self, support: Problem, coefficients: np.ndarray, gamma: float, device: Device) -> None:
        self.support, self.coefficients, self.gamma, self.device = support, coefficients, gamma, device
        self.outputs = coefficients.shape[1]

    @cached_property
    def norms(self) -> np.ndarray:
        """The support's values with themselves."""
        return row_norms(self.support.transposed(), self.device)

    @cached_property
    def scales(self) -> Array:
        """Their norm^−½, on the device."""
        return self.device.upload(self.norms**-0.5)

    def __call__(self, batch: Sequences) -> np.ndarray:
        if not len(batch):
            return np.zeros((0, self.outputs))
        problem = self.support.with_rows(batch)
        problem = replace(problem, norms=(row_norms(problem, self.device), self.norms), gamma=self.gamma)
        with self.device.active():
            product = TileProduct(problem, self.device)
            return self.device.download(product.times(self.device.upload(self.coefficients)))

    def values(self, rows: Problem, others: slice | None = None) -> Array:
        """On the device, K between a problem's rows and the support, or some of it. It is not normalised."""
        problem = rows.between(rows.x, self.support.y if others is None else self.support.y[others])
        matrix = KernelMatrix(problem, np.dtype(np.float64))
        return fill_array(self.device.xp.empty(matrix.shape), matrix, [self.device])

    def normalized(self, values: Array, scales: np.ndarray) -> Array:
        """K̂ from `values`, and their rows' norm^−½."""
        return values * self.device.upload(scales)[:, None] * self.scales

    def seconds(self, batch: Sequences) -> float:
        """An estimate for scoring the batch."""
        return TileProduct.seconds(self.support.with_rows(batch), self.device, 1, math.inf)

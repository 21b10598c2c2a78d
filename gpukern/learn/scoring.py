"""Scoring batches against weighted sequences."""

from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from gpukern.devices import Array, Device
from gpukern.sequences import Sequences
from gpukern.strings.operator.base import Task
from gpukern.strings.operator.planner import cheapest, make_product
from gpukern.strings.operator.records import PART_LETTERS, CountedSide, parts
from gpukern.strings.operator.table import TableProduct, window_lists

_SMALL_TABLES = (
    1 << 24
)  # Up to this many entries, tables are made whatever the batch, as later ones gain too.


class Scorer:
    """For each record x and column of coefficients c, Σ c[i] K(x, support[i]). It keeps the tables that it makes."""

    def __init__(
        self, support: Sequences, coefficients: np.ndarray, window: int, weights: Sequence[Fraction], strands: int,
        device: Device,
    ) -> None:  # fmt: skip
        self.coefficients, self.device = coefficients, device
        last = max((distance for distance, weight in enumerate(weights) if weight), default=0)
        self._support, self._weights = CountedSide(support, window, device.host), tuple(weights[: last + 1])
        self._strands, self._tables = strands, list[Array]()

    def __call__(self, batch: Sequences) -> np.ndarray:
        device, window, outputs = self.device, self._support.window, self.coefficients.shape[1]
        scores = np.zeros((len(batch), outputs))
        if not any(self._weights) or batch.lengths.max(initial=0) < window:
            return scores
        task = Task(CountedSide(batch, window, device.host), self._support, self._weights, self._strands)
        with device.active():
            if not self._tables and not self._make_tables(task):
                sums = make_product(task, device, outputs).times_columns(device.upload(self.coefficients))
                return device.download(sums)
            for records, part in parts(batch, PART_LETTERS[device.kind]):
                (lists,) = window_lists(part, window, 1, device)
                for output, table in enumerate(self._tables):
                    scores[records, output] = device.download(lists.gather(table))
        return scores

    def _make_tables(self, task: Task) -> bool:
        device, outputs = self.device, self.coefficients.shape[1]
        entries = outputs * task.size**task.window
        if entries > _SMALL_TABLES and (
            8 * entries > device.free_memory() // 4 or cheapest(task, device, outputs)[0] is not TableProduct
        ):
            return False
        product = TableProduct(Task(task.y, task.y, task.weights, task.strands), device)
        self._tables = [product.table(device.upload(column)).copy() for column in self.coefficients.T]
        return True

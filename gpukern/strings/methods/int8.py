"""The dense method on a GPU: explicit counts of words, multiplied as int8 on the tensor cores by cuBLAS.

A count above 127 has further digits in base 128. Few records have any, so those digits are small matrices of their
own, whose products are scaled and added in.
"""

import math
from typing import Any

import numpy as np

from gpukern.cached import cached_property
from gpukern.devices import Array, CudaDevice, ceil_div
from gpukern.sequences import slices
from gpukern.strings.kernels import Mismatch
from gpukern.strings.methods.base import Target
from gpukern.strings.methods.counting import CUDA_WORDS, DIGIT_BITS
from gpukern.strings.methods.dense import DenseMethod
from gpukern.strings.side import Side

_MAX_FEATURES = 1 << 22
_PEAK = 4  # A record's largest count is taken to be this many times its mean.
_EXACT_FEATURES = 1 << 17  # A product of this many cannot pass int32.
_BAND = 1024  # Rows in one product along the diagonal: fewer would leave multiprocessors idle.
_MOST_COLUMNS, _MOST_BYTES = 1 << 15, 4 << 30

# Nanoseconds on one multiprocessor.
_MULTIPLY = {7: 8e-4, 8: 4e-4, 9: 1.9e-4}  # By compute capability.
_FEATURE, _COUNT = 0.1, 0.1  # To write a feature, and to count a word.
_SUM, _SCALED_SUM = 0.25, 1.5  # To write a product as it is, and times a weight.

Digits = list[tuple[np.ndarray, Array]]  # For each digit, the records that have it and their features.


class Int8Method(DenseMethod):
    """For one term, or for a whole mismatch kernel, whose features count a window for all its neighbours."""

    device: CudaDevice
    height = _BAND

    def _estimate(self) -> None:
        problem, device, size = self.problem, self.device, self.problem.alphabet.size
        x, y, features = problem.x, problem.y, self._n_masks * max(self._n_words, 16)
        if features > _MAX_FEATURES:
            return
        if self.ignored is None:
            self.mismatches = ceil_div(problem.radius, 2)
            weights = Mismatch(problem.window, self.mismatches).distance_weights(problem.alphabet)
            if size != 1 << x.bits or list(problem.weights) != weights:  # Changing a key by XOR must give letters.
                return
        changes = sum(math.comb(self._kept, h) * (size - 1) ** h for h in range(self.mismatches + 1))
        means = (side.n_windows / len(side) * changes * problem.agreement[self._kept] for side in (x, y))
        row_digits, column_digits = (1 + int(math.log(1 + _PEAK * mean, 1 << DIGIT_BITS)) for mean in means)
        fitting = min(device.free_memory() // 8, _MOST_BYTES) // (features * max(row_digits, column_digits))
        self.width = min(_MOST_COLUMNS, fitting // 256 * 256 or fitting // 4 * 4)
        if not self.width:
            return

        def counting(side: Side) -> float:
            windows = max(side.n_windows, side.totals.max() * device.workers)  # A record is not shared out.
            counts = windows * self._n_masks * changes * ceil_div(self._n_words, CUDA_WORDS)
            return len(side) * features * _FEATURE + counts * _COUNT

        pairs = min(problem.size, problem.size * problem.share + len(x) * _BAND / 2) * row_digits * column_digits
        pair = features * _MULTIPLY[min(device.capability[0], 9)] + (_SUM if self._weight == 1 else _SCALED_SUM)
        visits = max(1, ceil_div(len(y), self.width) * problem.share)
        features_made = (1 + visits * row_digits) * counting(x) + (1 + column_digits) * counting(problem.columns)
        self.seconds = (pairs * pair + features_made) / device.workers * 1e-9

    @cached_property
    def _largest(self) -> dict[Side, np.ndarray]:
        """Found once, so that the host need not wait for the device again."""
        sides = dict.fromkeys((self.problem.x, self.problem.columns))
        return {side: self._words.largest(self.device, side.listed_on(self.device)) for side in sides}

    def _digits(self, side: Side, records: slice) -> Digits:
        device, windows, largest = self.device, side.listed_on(self.device).of(records), self._largest[side][records]
        digits = [(np.arange(len(largest)), self._words.features(device, windows, 0))]
        while len(owners := np.flatnonzero(largest.astype(np.int64) >> DIGIT_BITS * len(digits))):
            digits.append((owners, self._words.features(device, windows.of(device.upload(owners)), len(digits))))
        return digits

    def _index(self, columns: slice) -> Digits:
        return self._digits(self.problem.columns, columns)

    def _write_block(self, rows: slice, block: slice, lower: bool, index: Any, target: Target) -> None:
        width = block.stop - block.start
        height = min(_BAND, self.width) if lower and rows.start < block.stop else self.width
        for band in slices(max(rows.start, block.start if lower else 0), rows.stop, height):
            needed = min(width, ceil_div(band.stop - block.start, 16) * 16) if lower else width
            sums = target.sums[band.start - rows.start : band.stop - rows.start, target.first_column :][:, :needed]
            self._write_band(self._digits(self.problem.x, band), index, sums, target.fresh)

    def _write_band(self, rows: Digits, columns: Digits, sums: Array, fresh: bool) -> None:
        upload, width = self.device.upload, sums.shape[1]
        is_writable = sums.dtype == np.int32 and width % 4 == 0 and sums.strides[0] % 16 == 0  # By cuBLAS.
        for i, (row_owners, a) in enumerate(rows):
            for j, (column_owners, b) in enumerate(columns):
                factor = self.problem.wrapped(self._weight << DIGIT_BITS * (i + j))
                n_rows, n_columns = len(row_owners), int(np.searchsorted(column_owners, width))
                a, b = a[:n_rows], b[: ceil_div(n_columns, 4) * 4]
                if i + j == 0 and factor == 1 and is_writable and b.shape[1] <= _EXACT_FEATURES:
                    self.device.int8_product(a, b, sums, add=not fresh)
                elif i + j == 0 and fresh:
                    sums[...] = self._products(a, b, factor)[:, :width]
                elif i + j == 0:
                    sums += self._products(a, b, factor)[:, :width]
                elif n_columns:
                    places = upload(row_owners)[:, None], upload(column_owners[:n_columns])
                    sums[places] += self._products(a, b, factor)[:, :n_columns]

    def _products(self, a: Array, b: Array, factor: Any) -> Array:
        """`factor` times a @ b.T, in the type of the sums."""
        total, part = 0, self.device.xp.empty((len(a), len(b)), np.int32)
        for first in range(0, a.shape[1], _EXACT_FEATURES):
            self.device.int8_product(a[:, first : first + _EXACT_FEATURES], b[:, first : first + _EXACT_FEATURES], part)
            total = total + part * factor if first else part * factor
        return total

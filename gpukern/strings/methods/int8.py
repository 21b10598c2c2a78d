"""The dense method on a GPU: explicit counts of words, multiplied as int8 on the tensor cores by cuBLAS.

A count above 127 has further digits in base 128. Few records have any, so those digits are small matrices of their
own, whose products are scaled and added in.
"""

import math
from typing import Any

import numpy as np

from gpukern.cached import cached_property
from gpukern.devices import Array, CudaDevice, ceil_div
from gpukern.sequences import Alphabet
from gpukern.strings.kernels import Mismatch
from gpukern.strings.masks import masks_ignoring, word_fields
from gpukern.strings.methods.base import IndexMethod
from gpukern.strings.methods.counting import CUDA_WORDS, DIGIT_BITS, WordCounter
from gpukern.strings.windows import Side, letter_masks, nonzero_fields

_MAX_FEATURES = 1 << 22
_MAX_MASKS = 4096
_EXACT_FEATURES = 1 << 17  # A product of this many cannot pass int32.
_BAND = 1024  # Rows in one product along the diagonal: fewer would leave multiprocessors idle.
_MOST_COLUMNS, _MOST_BYTES = 1 << 15, 4 << 30

# Nanoseconds on one multiprocessor.
_MULTIPLY = {7: 8e-4, 8: 4e-4, 9: 1.9e-4}  # By compute capability.
_FEATURE, _COUNT, _SUM = 0.1, 0.1, 0.25  # To write a feature, to count a word, and to write a sum.

Digits = list[tuple[np.ndarray, Array]]  # For each digit, the records that have it and their features.


class Int8Method(IndexMethod):
    """For one term, or for a whole mismatch kernel: there a window counts for every word within m mismatches."""

    name = "dense"
    device: CudaDevice
    height = _BAND

    def __str__(self) -> str:
        return f"dense ({self._n_masks * self._n_words:,} features)"

    def _plan(self) -> None:
        problem, device, size = self.problem, self.device, self.problem.alphabet.size
        kept = problem.window - (self.ignored or 0)
        self._n_masks, self._n_words = math.comb(problem.window, kept), size**kept
        self._weight = 1 if self.ignored is None else problem.terms[self.ignored]
        self._mismatches = ceil_div(problem.radius, 2) if self.ignored is None else 0
        features = self._n_masks * max(self._n_words, 16)
        if features > _MAX_FEATURES or self._n_masks > _MAX_MASKS:
            return
        if self.ignored is None:
            mismatch = Mismatch(problem.window, self._mismatches).distance_weights(Alphabet(size))
            if size != 1 << problem.x.bits or list(problem.weights) != mismatch:
                return
        changes = sum(math.comb(kept, h) * (size - 1) ** h for h in range(self._mismatches + 1))
        digits = [
            1 + int(math.log(1 + 4 * side.totals.mean() * changes * problem.agreement[kept], 1 << DIGIT_BITS))
            for side in (problem.x, problem.y)
        ]
        fitting = min(device.free_memory() // 8, _MOST_BYTES) // (features * max(digits))
        self.width = min(_MOST_COLUMNS, fitting // 256 * 256 or fitting // 4 * 4)
        if not self.width:
            return
        strips = ceil_div(len(problem.y), self.width)
        pairs = min(problem.size, problem.size * problem.share + len(problem.x) * _BAND / 2) * math.prod(digits)
        pair = features * _MULTIPLY[min(device.capability[0], 9)] + _SUM * (1 if self._weight == 1 else 6)
        window = self._n_masks * changes * ceil_div(self._n_words, CUDA_WORDS) * _COUNT
        counted = (
            (1 + max(1, strips * problem.share) * digits[0], problem.x),
            (1 + digits[1] * problem.strands, problem.y),
        )
        counting = sum(
            times * (len(side) * features * _FEATURE + max(side.totals.sum(), side.totals.max() * 100) * window)
            for times, side in counted
        )
        self.seconds = (pairs * pair + counting) / device.workers * 1e-9

    @cached_property
    def _counter(self) -> WordCounter:
        x = self.problem.x
        changes = np.arange(self._n_words if self._mismatches else 1, dtype=np.uint64)
        near = np.bitwise_count(nonzero_fields.py_func(changes, *letter_masks(x.window, x.bits))) <= self._mismatches
        fields = word_fields(x, masks_ignoring(x.window, self.ignored or 0))
        return WordCounter(fields, changes[near].astype(x.key_type), self._n_words, self.device)

    @cached_property
    def _largest(self) -> dict[Side, np.ndarray]:
        """Found once, so that the host need not wait for the device again."""
        sides = dict.fromkeys((self.problem.x, self.problem.columns))
        return {side: self._counter.largest(side.listed_on(self.device)) for side in sides}

    def _digits(self, side: Side, records: slice) -> Digits:
        windows, largest = side.listed_on(self.device)[records], self._largest[side][records]
        digits = [(np.arange(len(largest)), self._counter.features(windows, 0))]
        while len(owners := np.flatnonzero(largest >> DIGIT_BITS * len(digits))):
            digits.append((owners, self._counter.features(windows[self.device.upload(owners)], len(digits))))
        return digits

    def _index(self, columns: slice) -> Digits:
        return self._digits(self.problem.columns, columns)

    def _write_block(self, rows: slice, block: slice, lower: bool, first_column: int, sums: Array, fresh: bool) -> None:
        index, width = self._index_of(block), block.stop - block.start
        step = min(_BAND, self.width) if lower and rows.start < block.stop else self.width
        for top in range(max(rows.start, block.start * lower), rows.stop, step):
            band = slice(top, min(top + step, rows.stop))
            needed = min(width, ceil_div(band.stop - block.start, 16) * 16) if lower else width
            target = sums[top - rows.start : band.stop - rows.start, first_column : first_column + needed]
            self._write_band(self._digits(self.problem.x, band), index, target, fresh)

    def _write_band(self, rows: Digits, columns: Digits, sums: Array, fresh: bool) -> None:
        upload, width = self.device.upload, sums.shape[1]
        for i, (row_owners, a) in enumerate(rows):
            for j, (column_owners, b) in enumerate(columns):
                factor = self.problem.wrapped(self._weight << DIGIT_BITS * (i + j))
                n_rows, n_columns = len(row_owners), int(np.searchsorted(column_owners, width))
                a, b = a[:n_rows], b[: ceil_div(n_columns, 4) * 4]
                if i + j == 0 and factor == 1 and self._is_writable(sums) and b.shape[1] <= _EXACT_FEATURES:
                    self.device.int8_product(a, b, sums, add=not fresh)
                elif i + j == 0 and fresh:
                    sums[...] = self._products(a, b, factor)[:, :width]
                elif i + j == 0:
                    sums += self._products(a, b, factor)[:, :width]
                elif n_columns:
                    places = upload(row_owners)[:, None], upload(column_owners[:n_columns])
                    sums[places] += self._products(a, b, factor)[:, :n_columns]

    @staticmethod
    def _is_writable(sums: Array) -> bool:
        return sums.dtype == np.int32 and sums.shape[1] % 4 == 0 and sums.strides[0] % 16 == 0

    def _products(self, a: Array, b: Array, factor: Any) -> Array:
        """`factor` times a @ b.T, in the type of the sums."""
        total, part = 0, self.device.xp.empty((len(a), len(b)), np.int32)
        for first in range(0, a.shape[1], _EXACT_FEATURES):
            self.device.int8_product(a[:, first : first + _EXACT_FEATURES], b[:, first : first + _EXACT_FEATURES], part)
            total = total + part * factor if first else part * factor
        return total

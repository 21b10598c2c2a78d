"""The bit-plane method: compare each row window with a strip of a thousand column windows at once.

Its cost hardly depends on how many mismatches are allowed, and it has next to nothing to prepare.
"""

import functools
from typing import Any, NamedTuple

import numpy as np

from gpukern.cached import cached_property
from gpukern.devices import Array, Launch, Operation, ceil_div, jit, simd
from gpukern.sequences import offsets_of
from gpukern.strings.bit_planes import WORD, fill_word, weigh
from gpukern.strings.kernels import MAX_WINDOW
from gpukern.strings.methods.base import WIDE_VECTORS, WindowMethod
from gpukern.strings.problem import SUM_TYPES
from gpukern.strings.windows import KEY_TYPES, Windows

_STRIP_WORDS = {"cpu": 32, "cuda": 64}  # A word belongs to one column.
_MAX_PLANES = 248  # With the weights, these fit the 64 KB of shared memory of any supported GPU.
_ROWS_PER_BLOCK = 64
_DISTANCE_STEPS = {"cpu": range(MAX_WINDOW + 1), "cuda": (3, 5, 8)}  # Rounding up keeps the variants few.


def _distances_counted(window: int, needed: int, kind: str) -> int:
    return min([window + 1, *(step for step in _DISTANCE_STEPS[kind] if step >= needed)])


@jit
def _fill_planes(
    first: int, last: int, keys: Array, word_starts: Array, word_ends: Array, bits: int, size: int, planes: Array
) -> None:
    words = planes.shape[2]
    for strip in range(first, last):
        for word in range(words):
            at = strip * words + word
            fill_word(keys, word_starts[at], word_ends[at], bits, size, planes[strip], word)


@functools.cache
def _loop(window: int, classes: int, words: int, rare: int) -> Any:
    @jit
    def dot(
        first: int, last: int, keys: Array, starts: Array, ends: Array, limits: Array,
        planes: Array, owners: Array, bits: int, weights: Array, first_column: int, sums: Array,
    ) -> None:  # fmt: skip
        zero, totals = simd.full(words, 0, np.uint32), np.empty(words, np.int64)
        size, shape = (planes.shape[1] - 1) // window, (simd.repeat(zero, window), simd.repeat(zero, classes))
        for strip in range(len(planes)):
            own, own_columns = planes[strip], owners[strip]
            for row in range(first, last):
                if limits[row] <= own_columns[0]:
                    continue
                simd.store(totals, 0, weigh(keys[starts[row] : ends[row]], own, bits, size, weights, *shape, rare))
                for word in range(words):
                    sums[row, first_column + own_columns[word]] += totals[word]

    return dot


def _launch(call: Any) -> Launch:
    strips, planes, words = call.planes.shape
    return Launch(strips * ceil_div(call.items, _ROWS_PER_BLOCK), 256, planes * words * 4)


_VARIANTS = [
    {"window": window, "classes": classes, "words": _STRIP_WORDS["cuda"], "Key": key_type, "Sum": sum_type}
    for window in range(1, MAX_WINDOW + 1)
    for classes in sorted({_distances_counted(window, needed, "cuda") for needed in range(1, window + 2)})
    for key_type in KEY_TYPES[: 1 + (window > 4)]
    for sum_type in SUM_TYPES
]
PLANES_DOT = Operation("planes_dot", _loop, _launch, _VARIANTS)


class _Costs(NamedTuple):
    """Nanoseconds on one worker; filling is on the host."""

    fill: float  # One word of one plane.
    position: float  # For one row window against one strip: each position of the window,
    distance: float  # and each distance that is counted.
    row: float  # Adding one strip's totals to a row.
    rare_chance: float  # Distances that a pair has with less than this chance are worth a branch.


_CPU_STEP = (0.8, 0.8) if WIDE_VECTORS else (2.2, 5.0)
_COSTS = {"cpu": _Costs(1.0, *_CPU_STEP, 40, 1e-4), "cuda": _Costs(1.0, 2.0, 2.4, 40, 0)}


class PlanesMethod(WindowMethod):
    name = "planes"
    width = 4096
    block_windows = 1 << 23

    def _plan(self) -> None:
        problem, costs, window = self.problem, _COSTS[self.device.kind], self.problem.window
        self._n_planes = window * problem.alphabet.size + 1
        self._classes = _distances_counted(window, len(problem.weights), self.device.kind)
        if self._n_planes > _MAX_PLANES:
            return
        words = int(ceil_div(self._column_sizes(), WORD).sum())
        strips = ceil_div(words, _STRIP_WORDS[self.device.kind])
        steps = strips * problem.share * int(problem.x.totals.sum())
        if steps * window * costs.position / self.device.workers * 1e-9 > self.rival:
            return
        rare = [n for n in (4, 8, 16) if n <= window and problem.chance_within(n - 1) < costs.rare_chance]
        self.rare = next((n for n in rare if n >= self._classes), max(rare, default=0))
        counted = max(self._classes - self.rare, 0) + (self.rare > 0)
        compare = (
            steps * (window * costs.position + counted * costs.distance)
            + strips * problem.share * len(problem.x) * costs.row
        )
        fill = words * self._n_planes * costs.fill / self.device.host.workers
        self.seconds = (fill + compare / self.device.workers) * 1e-9

    @cached_property
    def _weights(self) -> Array:
        padded = [*self.problem.weights, *[0] * (self._classes - len(self.problem.weights))]
        return self.device.upload(np.array(padded, self.problem.sum_type))

    def _index(self, columns: slice) -> tuple[Array, Array]:
        windows, words = self.problem.columns.listed[columns], _STRIP_WORDS[self.device.kind]
        word_counts = ceil_div(windows.sizes, WORD)
        word_counts[-1] += -word_counts.sum() % words  # The last column takes the empty words of the last strip.
        owners = np.repeat(np.arange(len(windows)), word_counts)
        ends = windows.ends[owners]
        starts = windows.starts[owners] + WORD * (np.arange(len(owners)) - offsets_of(word_counts)[owners])
        planes = self.device.host.aligned_empty((len(owners) // words, self._n_planes, words), np.uint32)
        letters = self.problem.x.bits, self.problem.alphabet.size
        self.device.host.split(
            _fill_planes, len(planes), windows.keys, np.minimum(starts, ends), ends, *letters, planes
        )
        return self.device.upload(planes), self.device.upload(owners.astype(np.int32).reshape(-1, words))

    def _dot(self, rows: Windows, limits: Array, index: Any, first_column: int, sums: Array, fresh: bool) -> None:
        if first_column == 0:  # A column's words may lie in several strips, which each add to its sums.
            sums.fill(0)
        arguments = rows.keys, rows.starts, rows.ends, limits, *index, self.problem.x.bits, self._weights
        shape = {"window": self.problem.window, "classes": self._classes, "words": _STRIP_WORDS[self.device.kind]}
        self.device.run(PLANES_DOT, len(rows), *arguments, first_column, sums, **shape, rare=self.rare)

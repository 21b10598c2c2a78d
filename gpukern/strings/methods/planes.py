"""The bit-plane method: compare each row window with a strip of hundreds of column windows at once.

Its cost hardly depends on how many mismatches are allowed, and it has next to nothing to prepare.
"""

import functools
from typing import Any, NamedTuple

import numpy as np

from gpukern.cached import cached_property
from gpukern.devices import Array, Launch, Operation, ceil_div, jit, simd
from gpukern.sequences import spread
from gpukern.strings.bit_planes import WORD, fill_word, weigh
from gpukern.strings.kernels import MAX_WINDOW
from gpukern.strings.methods.base import Target, WindowMethod
from gpukern.strings.problem import SUM_TYPES
from gpukern.strings.windows import KEY_TYPES, KeyFormat, Windows

_STRIP_WORDS = {"cpu": 32 if simd.HAS_AVX512 else 8, "cuda": 64}  # More would spill. A word is one column's.
_MAX_PLANES = 248  # With the weights, these fit the 64 KB of shared memory of any supported GPU.
_CUDA_THREADS, _CUDA_ROWS = 256, 64  # In a block.
_DISTANCE_STEPS = {"cpu": range(MAX_WINDOW + 1), "cuda": (3, 5, 8)}  # Rounding up keeps the variants few.


def _distances_counted(window: int, needed: int, kind: str) -> int:
    return min([window + 1, *(step for step in _DISTANCE_STEPS[kind] if step >= needed)])


class Strips(NamedTuple):
    planes: Array  # By strip, plane and word.
    owners: Array  # The column of each word of each strip.


@jit
def _fill_planes(first: int, last: int, words: Windows, form: KeyFormat, planes: Array) -> None:
    """`words` has each word's windows as a record."""
    for strip in range(first, last):
        for word in range(planes.shape[2]):
            at = strip * planes.shape[2] + word
            fill_word(words.keys, words.starts[at], words.ends[at], form, planes[strip], word)


@functools.cache
def _loop(window: int, classes: int, words: int, rare: int) -> Any:
    @jit
    def dot(
        first: int, last: int, rows: Windows, strips: Strips, form: KeyFormat, weights: Array, target: Target
    ) -> None:
        zero, totals = simd.full(words, 0, np.uint32), np.empty(words, np.int64)
        shape = simd.repeat(zero, window), simd.repeat(zero, classes)
        # Taken out here, or Numba counts references to them in the loops.
        starts, ends, sums, limits = rows.starts, rows.ends, target.sums, target.limits
        for strip in range(len(strips.planes)):
            planes, owners = strips.planes[strip], strips.owners[strip]
            for row in range(first, last):
                if limits[row] <= owners[0]:
                    continue
                simd.store(totals, 0, weigh(rows, (starts[row], ends[row]), planes, form, weights, *shape, rare))
                for word in range(words):
                    sums[row, target.first_column + owners[word]] += totals[word]

    return dot


def _launch(call: Any) -> Launch:
    strips, planes, words = call.strips.planes.shape
    return Launch(strips * ceil_div(call.items, _CUDA_ROWS), _CUDA_THREADS, planes * words * 4)


_VARIANTS = [
    {"window": window, "classes": classes, "words": _STRIP_WORDS["cuda"], "Key": key_type, "Sum": sum_type}
    for window in range(1, MAX_WINDOW + 1)
    for classes in sorted({_distances_counted(window, needed, "cuda") for needed in range(1, window + 2)})
    for key_type in KEY_TYPES[: 1 + (window > 4)]
    for sum_type in SUM_TYPES
]
PLANES_DOT = Operation(
    "planes_dot", _loop, _launch, _VARIANTS, constants={"THREADS": _CUDA_THREADS, "ROWS": _CUDA_ROWS}
)


class _Costs(NamedTuple):
    """Nanoseconds on one worker; filling is on the host."""

    fill: float  # One word of one plane.
    position: float  # For one row window against one strip: each position of the window,
    distance: float  # and each distance that is counted.
    row: float  # Adding one strip's totals to a row.
    rare_chance: float  # Distances that a pair has with less than this chance are worth a branch.


_COSTS = {
    "cpu": _Costs(fill=1.0, position=0.56, distance=1.3, row=10, rare_chance=1e-4),
    "cuda": _Costs(fill=1.0, position=2.0, distance=2.4, row=40, rare_chance=0),
}
if simd.HAS_AVX512:  # It has logic of three inputs, and counts bits.
    _COSTS["cpu"] = _COSTS["cpu"]._replace(position=0.8, distance=0.8, row=40)


class PlanesMethod(WindowMethod):
    """The rows' windows may have weights, but not the columns'."""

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
        steps = strips * problem.share * problem.x.n_windows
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

    def _index(self, columns: slice) -> Strips:
        windows, per_strip = self.problem.columns.listed.of(columns), _STRIP_WORDS[self.device.kind]
        counts = ceil_div(windows.sizes, WORD)
        counts[-1] += -counts.sum() % per_strip  # The last column takes the empty words of the last strip.
        owners, ranks = spread(counts)
        words, host = windows.of(owners), self.device.host
        words = words._replace(starts=np.minimum(words.starts + WORD * ranks, words.ends))
        planes = host.aligned_empty((len(owners) // per_strip, self._n_planes, per_strip), np.uint32)
        host.split(_fill_planes, len(planes), words, self.problem.x.form, planes)
        return Strips(self.device.upload(planes), self.device.upload(owners.astype(np.int32).reshape(-1, per_strip)))

    def _dot(self, rows: Windows, index: Any, target: Target) -> None:
        if target.first_column == 0:  # A column's words may lie in several strips, which each add to its sums.
            target.sums.fill(0)
        form = self.problem.x.form
        shape = {"window": form.window, "classes": self._classes, "words": _STRIP_WORDS[self.device.kind]}
        self.device.run(PLANES_DOT, rows.n_records, rows, index, form, self._weights, target, **shape, rare=self.rare)

"""The trie method: each row window descends a forest over the columns, and scans the postings it reaches.

Its cost follows the number of close pairs of windows, so it suits spectra, protein and long windows.

For one term of a kernel there is a trie for each mask, and every posting that is reached counts. For a whole
string kernel the forest is a filter (see filters.py), and the rests of the postings that are reached are compared.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from gpukern.cached import cached_property
from gpukern.devices import ceil_div, simd
from gpukern.strings.methods.base import Target, WindowMethod, by_size
from gpukern.strings.methods.filters import Cover, Filter, Parts
from gpukern.strings.methods.trie_dot import TRIE_DOT, Search, most_columns
from gpukern.strings.side import Side
from gpukern.strings.trie import DIGIT_BITS, Forest, ForestBuilder, node_shift
from gpukern.strings.windows import Windows

_MAX_TRIES = 512
_FEW_REPEATS = 1.03  # Windows for each distinct one. The pairs of repeats grow as the square of the excess.
_BUILD_NANOSECONDS, _PASS_NANOSECONDS = 7.0, 5.0  # On the host: a posting, and each further pass of sorting it.
_BUILD_SLOWDOWN = {24: 1, 27: 2.5}  # By the bytes of a trie.
_BLOCK_SECONDS = 5e-4  # What building and searching any forest takes.


class _Costs(NamedTuple):
    """Nanoseconds on one worker, and sizes."""

    descent: dict[int, float]  # By the bytes of a trie.
    bare: float  # To add a bare posting.
    scan: float  # To compare a 32-bit rest.
    match: float  # To add a posting whose rest is close enough.
    counted: float  # To add a posting with a count.
    packed: float  # To test a packed posting.
    row: float  # To go over one of a row's sums.
    band_windows: int  # This many of the rows' windows go through one trie before the next.
    trie_postings: int  # Past this many, one trie leaves the cache.
    forest_bytes: int  # Past this size, the forest takes too much memory.


_COSTS = {
    "cpu": _Costs(
        descent={18: 8, 20: 13, 22: 16, 26: 24}, bare=0.9, scan=0.3 if simd.HAS_AVX512 else 0.55, match=1.0,
        counted=2.0, packed=0.13 if simd.HAS_AVX512 else 0.25, row=0.35,
        band_windows=1 << 17, trie_postings=1 << 21, forest_bytes=384 << 20,
    ),
    "cuda": _Costs(
        descent={0: 2.5}, bare=0.1, scan=0.2, match=0.1,
        counted=0.2, packed=0.1, row=0.3, band_windows=1, trie_postings=1 << 24, forest_bytes=2 << 30,
    ),
}  # fmt: skip


class TrieMethod(WindowMethod):
    name = "trie"

    def __str__(self) -> str:
        return f"trie (a forest of {self.parts.tries})"

    def _plan(self) -> None:
        problem, costs, self.bare = self.problem, _COSTS[self.device.kind], self.ignored is not None
        form, radius, descent = problem.x.form, problem.radius, min(costs.descent.values())
        choices: list[Filter]
        if self.ignored is None:
            choices = [Parts(form, 1, 0), *(Parts(form, n, n - radius) for n in range(radius + 1, form.window + 1))]
            least = min((radius + 1) * 2 * descent, problem.y.n_distinct * problem.share * costs.scan)
        else:
            choices = [Parts(form, form.window, form.window - self.ignored)]
            least = choices[0].tries * descent
        building = problem.y.n_distinct * _BUILD_NANOSECONDS / self.device.host.workers
        if (building + problem.x.n_distinct * least / self.device.workers) * 1e-9 + _BLOCK_SECONDS > self.rival:
            return
        self._has_repeats = problem.x.has_long_repeats or problem.y.has_long_repeats
        if not self.bare:
            choices += Cover.choices(form, radius)
        if plans := {parts: self._estimate(parts) for parts in choices if parts.tries <= _MAX_TRIES}:
            self.parts = min(plans, key=plans.__getitem__)
            self.seconds, self.building, self.width, self.block_windows = plans[self.parts]
            self.merges_rows = self._merges(self.parts)

    def _merges(self, parts: Filter) -> bool:
        """Whether repeated windows are merged, with counts. Those hold any weights too, and are cheap if packed."""
        if isinstance(parts, Cover):
            return self._has_repeats or any(
                side.n_windows > _FEW_REPEATS * side.n_distinct for side in self.problem.sides
            )
        return self._has_repeats or self.problem.is_weighted

    def _estimate(self, parts: Filter) -> tuple[float, float, int, int]:
        """With these parts: the seconds in all and for building, and a block's columns and windows."""
        problem, costs, merged = self.problem, _COSTS[self.device.kind], self._merges(parts)
        packed = isinstance(parts, Cover)
        has_rests, counted = not (self.bare or packed), merged and not packed  # Each in an array of its own.
        rest_bytes, n_words = 0 if self.bare else parts.rest_type.itemsize, parts.n_words
        # For one pair of windows.
        scanned = sum(tries * problem.agreement[letters] for letters, tries in parts.tries_by_letters.items())
        matched = scanned if self.bare else min(scanned, problem.chance_within(problem.radius))
        adding = costs.counted if counted else costs.bare if self.bare else costs.match
        scanning = costs.packed if packed else costs.scan * (rest_bytes and (rest_bytes + 2) / 6)
        pair = scanned * scanning + matched * adding

        rows, columns = (side.n_distinct if merged else side.n_windows for side in (problem.x, problem.y))
        columns *= problem.strands
        # Few postings to a word call for large blocks, since each block costs a row window a descent in every trie.
        wanted = max(costs.trie_postings, 64 * parts.tries / max(scanned, 1e-12))
        label_bytes = problem.x.key_type.itemsize if node_shift(n_words, min(columns, wanted)) else 0
        posting_bytes = 2 * (not packed) + rest_bytes + label_bytes + 4 * counted + min(8, 4 * n_words / (columns + 1))
        fitting = self.device.free_memory() / 4 / parts.tries / posting_bytes
        if parts.tries > problem.radius + 1 and problem.strands * problem.y.totals.max() > fitting:
            return math.inf, 0, 1, 1  # One record's forest would not fit; a smaller forest may.
        block_windows = max(1, int(min(wanted, fitting, costs.forest_bytes / parts.tries / posting_bytes)))
        n, width = len(problem.y), most_columns(self.device, problem.sum_type, packed)
        blocks = n if problem.only_diagonal else min(n, max(ceil_div(columns, block_windows), ceil_div(n, width)))

        passes = ceil_div(node_shift(n_words, columns / blocks), DIGIT_BITS)
        build = columns * parts.tries * (_BUILD_NANOSECONDS + (passes + has_rests / 2) * _PASS_NANOSECONDS)
        build *= by_size(columns / blocks * posting_bytes, _BUILD_SLOWDOWN)
        descents = rows * parts.tries * max(1, blocks * problem.share + problem.symmetric / 2)
        descent = by_size(columns / blocks * posting_bytes, costs.descent) * (1 + (passes > 0) + has_rests)
        search = descents * descent + problem.share * (rows * columns * pair + problem.size * costs.row)
        building = build / self.device.host.workers * 1e-9 + blocks * _BLOCK_SECONDS
        seconds = building + search / self.device.workers * 1e-9
        return seconds, building, min(width, ceil_div(n, blocks)), 2 * block_windows

    @cached_property
    def _search(self) -> Search:
        problem, upload, layout = self.problem, self.device.upload, self.parts.layout()
        weights = problem.weights if self.ignored is None else [problem.terms[self.ignored]]
        wrapped = np.array(list(map(problem.wrapped, [*weights, 0])))
        by_rest = None if layout.distances is None else upload(wrapped[layout.distances])
        fields = upload(layout.fields), upload(layout.rest_fields)
        return Search(*fields, problem.x.form, upload(layout.belonging), upload(wrapped[:-1]), by_rest)

    def _windows(self, side: Side) -> Windows:
        if not self.merges_rows:
            return side.listed
        return side.capped if isinstance(self.parts, Cover) else side.distinct

    def _row_windows(self) -> tuple[Windows, np.ndarray]:
        if self.merges_rows and isinstance(self.parts, Cover):
            return Windows(*map(self.device.upload, self.problem.x.capped)), self.problem.x.capped.sizes
        return super()._row_windows()

    def _column_sizes(self) -> np.ndarray:
        return self._windows(self.problem.columns).sizes

    def _index(self, columns: slice) -> Forest:
        windows = self._windows(self.problem.columns).of(columns)
        rest_type = None if self.bare else self.parts.rest_type
        packed, (fields, rest_fields, *_) = isinstance(self.parts, Cover), self.parts.layout()
        builder = ForestBuilder(windows, fields, rest_fields, self.parts.n_words, rest_type, packed)
        return builder.build(self.device.host).on(self.device)

    def _dot(self, rows: Windows, index: Any, target: Target) -> None:
        windows = rows.n_records * max(1, self.problem.x.n_windows // len(self.problem.x))
        rounds = ceil_div(windows, self.device.workers * _COSTS[self.device.kind].band_windows)
        bands = min(rounds * self.device.workers, rows.n_records)
        packed = isinstance(self.parts, Cover)
        form = {"bare": self.bare, "packed": packed, "counted": self.merges_rows and not packed}
        form["weighted"] = packed and (self.merges_rows or self.problem.is_weighted)
        self.device.run(TRIE_DOT, bands, rows, bands, index, self._search, target, **form)

"""The trie method: each row window descends a forest over the columns, and scans the postings it reaches.

Its cost follows the number of close pairs of windows, so it suits spectra, protein and long windows.

For one term of a kernel there is a trie for each mask, and every posting that is reached counts. For a whole
kernel with up to D mismatches it is a pigeonhole filter: cut the window into p parts, and D mismatches leave at
least p − D of them whole. So a trie for each choice of p − D parts finds every match, by comparing the rest of the
windows that it reaches. A match belongs to the trie that keeps its first p − D whole parts, and the others skip it.
"""

import functools
import itertools
import math
from collections import Counter
from typing import Any, NamedTuple

import numpy as np

from gpukern.cached import cached_property
from gpukern.devices import ceil_div, simd
from gpukern.strings.masks import word_fields
from gpukern.strings.methods.base import Target, WindowMethod, by_size
from gpukern.strings.methods.trie_dot import REST_TYPES, TRIE_DOT, Search, most_columns
from gpukern.strings.trie import DIGIT_BITS, Forest, ForestBuilder, node_shift
from gpukern.strings.windows import KeyFormat, Windows, field_masks

_MAX_TRIES = 512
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
    row: float  # To go over one of a row's sums.
    band_windows: int  # This many of the rows' windows go through one trie before the next.
    trie_postings: int  # Past this many, one trie leaves the cache.
    forest_bytes: int  # Past this size, the forest takes too much memory.


_COSTS = {
    "cpu": _Costs(
        descent={18: 8, 20: 13, 22: 16, 26: 24}, bare=0.9, scan=0.3 if simd.HAS_AVX512 else 0.55, match=1.0,
        counted=2.0, row=0.35, band_windows=1 << 17, trie_postings=1 << 21, forest_bytes=384 << 20,
    ),
    "cuda": _Costs(
        descent={0: 2.5}, bare=0.1, scan=0.2, match=0.1,
        counted=0.2, row=0.3, band_windows=1, trie_postings=1 << 24, forest_bytes=2 << 30,
    ),
}  # fmt: skip


class Parts(NamedTuple):
    """A window in `total` parts of nearly equal length, of which each trie keeps `kept`."""

    form: KeyFormat
    total: int
    kept: int

    @property
    def tries(self) -> int:
        return math.comb(self.total, self.kept)

    @property
    def tries_by_letters(self) -> Counter[int]:
        """How many tries keep each number of letters."""
        short, longer = divmod(self.form.window, self.total)
        counts = {
            short * self.kept + n: math.comb(longer, n) * math.comb(self.total - longer, self.kept - n)
            for n in range(min(longer, self.kept) + 1)
        }
        return +Counter(counts)

    @property
    def n_words(self) -> int:
        return self.form.size ** max(self.tries_by_letters)

    @property
    def rest_type(self) -> np.dtype:
        bits = (self.form.window - min(self.tries_by_letters)) * self.form.bits
        return next(dtype for dtype in REST_TYPES if bits <= 8 * dtype.itemsize)


@functools.lru_cache(maxsize=32)
def _layout(parts: Parts) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each trie, the fields of its words and of its rests, and the parts that come before its last kept one."""
    window, bits = parts.form.window, parts.form.bits
    positions = [range(window * part // parts.total, window * (part + 1) // parts.total) for part in range(parts.total)]
    masks, rests, skipped = [], [], []
    for kept in itertools.combinations(range(parts.total), parts.kept):
        ignored = [part for part in range(parts.total) if part not in kept]
        masks.append(tuple(position for part in kept for position in positions[part]))
        rests.append(tuple(position for part in ignored for position in positions[part]))
        widths = [bits * len(positions[part]) for part in ignored]
        shifts = [sum(widths[i + 1 :]) for i, part in enumerate(ignored) if part < max(kept, default=0)]
        skipped.append(field_masks(widths[: len(shifts)], shifts))
    as_keys = parts.form._replace(size=1 << bits)
    return word_fields(parts.form, tuple(masks)), word_fields(as_keys, tuple(rests)), np.array(skipped)


class TrieMethod(WindowMethod):
    name = "trie"

    def __str__(self) -> str:
        return f"trie (a forest of {self.parts.tries})"

    def _plan(self) -> None:
        problem, costs, self.bare = self.problem, _COSTS[self.device.kind], self.ignored is not None
        form, radius, descent = problem.x.form, problem.radius, min(costs.descent.values())
        if self.ignored is None:
            choices = [Parts(form, 1, 0), *(Parts(form, n, n - radius) for n in range(radius + 1, form.window + 1))]
            least = min((radius + 1) * 2 * descent, problem.y.n_distinct * problem.share * costs.scan)
        else:
            choices = [Parts(form, form.window, form.window - self.ignored)]
            least = choices[0].tries * descent
        building = problem.y.n_distinct * _BUILD_NANOSECONDS / self.device.host.workers
        if (building + problem.x.n_distinct * least / self.device.workers) * 1e-9 + _BLOCK_SECONDS > self.rival:
            return
        self.merges_rows = problem.is_weighted or problem.x.has_long_repeats or problem.y.has_long_repeats
        if plans := [(*self._estimate(parts), parts) for parts in choices if parts.tries <= _MAX_TRIES]:
            self.seconds, self.building, self.width, self.block_windows, self.parts = min(plans)

    def _estimate(self, parts: Parts) -> tuple[float, float, int, int]:
        """With these parts: the seconds in all and for building, and a block's columns and windows."""
        problem, costs, merged = self.problem, _COSTS[self.device.kind], self.merges_rows
        rest_bytes, n_words = 0 if self.bare else parts.rest_type.itemsize, parts.n_words
        # For one pair of windows.
        scanned = sum(tries * problem.agreement[letters] for letters, tries in parts.tries_by_letters.items())
        matched = scanned if self.bare else min(scanned, problem.chance_within(problem.radius))
        adding = costs.counted if merged else costs.bare if self.bare else costs.match
        pair = scanned * costs.scan * (rest_bytes and (rest_bytes + 2) / 6) + matched * adding

        rows, columns = (side.n_distinct if merged else side.n_windows for side in (problem.x, problem.y))
        columns *= problem.strands
        # Few postings to a word call for large blocks, since each block costs a row window a descent in every trie.
        wanted = max(costs.trie_postings, 64 * parts.tries / max(scanned, 1e-12))
        label_bytes = problem.x.key_type.itemsize if node_shift(n_words, min(columns, wanted)) else 0
        posting_bytes = 2 + rest_bytes + label_bytes + 4 * merged + min(8, 4 * n_words / (columns + 1))
        fitting = self.device.free_memory() / 4 / parts.tries / posting_bytes
        if parts.tries > problem.radius + 1 and problem.strands * problem.y.totals.max() > fitting:
            return math.inf, 0, 1, 1  # One record's forest would not fit; a smaller forest may.
        block_windows = max(1, int(min(wanted, fitting, costs.forest_bytes / parts.tries / posting_bytes)))
        n, width = len(problem.y), most_columns(self.device, problem.sum_type)
        blocks = n if problem.only_diagonal else min(n, max(ceil_div(columns, block_windows), ceil_div(n, width)))

        passes = ceil_div(node_shift(n_words, columns / blocks), DIGIT_BITS)
        build = columns * parts.tries * (_BUILD_NANOSECONDS + (passes + (not self.bare) / 2) * _PASS_NANOSECONDS)
        build *= by_size(columns / blocks * posting_bytes, _BUILD_SLOWDOWN)
        descents = rows * parts.tries * max(1, blocks * problem.share + problem.symmetric / 2)
        descent = by_size(columns / blocks * posting_bytes, costs.descent) * (1 + (passes > 0) + (not self.bare))
        search = descents * descent + problem.share * (rows * columns * pair + problem.size * costs.row)
        building = build / self.device.host.workers * 1e-9 + blocks * _BLOCK_SECONDS
        seconds = building + search / self.device.workers * 1e-9
        return seconds, building, min(width, ceil_div(n, blocks)), 2 * block_windows

    @cached_property
    def _search(self) -> Search:
        problem, (fields, rest_fields, skipped) = self.problem, map(self.device.upload, _layout(self.parts))
        weights = problem.weights if self.ignored is None else [problem.terms[self.ignored]]
        wrapped = self.device.upload(np.array(list(map(problem.wrapped, weights))))
        return Search(fields, rest_fields, problem.x.form, skipped, wrapped)

    def _column_sizes(self) -> np.ndarray:
        return self.problem.columns.distinct.sizes if self.merges_rows else super()._column_sizes()

    def _index(self, columns: slice) -> Forest:
        windows = (self.problem.columns.distinct if self.merges_rows else self.problem.columns.listed).of(columns)
        rest_type = None if self.bare else self.parts.rest_type
        builder = ForestBuilder(windows, *_layout(self.parts)[:2], self.parts.n_words, rest_type)
        return builder.build(self.device.host).on(self.device)

    def _dot(self, rows: Windows, index: Any, target: Target) -> None:
        windows = rows.n_records * max(1, self.problem.x.n_windows // len(self.problem.x))
        rounds = ceil_div(windows, self.device.workers * _COSTS[self.device.kind].band_windows)
        bands = min(rounds * self.device.workers, rows.n_records)
        form = {"bare": self.bare, "counted": self.merges_rows}
        self.device.run(TRIE_DOT, bands, rows, bands, index, self._search, target, **form)

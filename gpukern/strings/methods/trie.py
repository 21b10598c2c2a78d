"""The trie method: each row window descends a forest over the columns, and scans the postings it reaches.

Its cost follows the number of close pairs of windows, so it suits spectra, protein and long windows.

For one term of a kernel there is a trie for each mask, and every posting that is reached counts. For a whole
kernel with up to D mismatches it is a pigeonhole filter: cut the window into p parts, and D mismatches leave at
least p − D of them whole. So a trie for each choice of p − D parts finds every match, by comparing the keys that it
reaches. A match belongs to the trie that keeps its first p − D whole parts, and the other tries pass over it.
"""

import itertools
import math
from collections import Counter
from typing import Any, NamedTuple

import numpy as np

from gpukern.cached import cached_property
from gpukern.devices import Array, ceil_div
from gpukern.strings import trie
from gpukern.strings.masks import word_fields
from gpukern.strings.methods.base import WIDE_VECTORS, WindowMethod, by_size
from gpukern.strings.methods.trie_dot import TRIE_DOT, most_columns
from gpukern.strings.windows import Windows, field_masks, letter_masks

_MAX_TRIES = 512
_BAND_WINDOWS = 1 << 17  # On the CPU, this many go through one trie before the next.
_BUILD_NANOSECONDS = 7.0, 5.0  # On the host: a posting, and each further pass of sorting it.
_BLOCK_SECONDS = 2e-4  # What building any forest takes.


class _Costs(NamedTuple):
    """Nanoseconds on one worker."""

    descent: dict[int, float]  # By the bytes of a trie, as powers of two.
    bare: float  # To add a bare posting.
    scan: float  # To compare a 32-bit key,
    match: float  # and to add a posting that is close enough.
    counted: float  # To add a posting with a count.
    row: float  # To go over one of a row's sums.
    trie_postings: int  # Past this many, one trie leaves the cache,
    forest_bytes: int  # and past this size the forest takes too much memory.


_COSTS = {
    "cpu": _Costs(
        descent={18: 8, 20: 13, 22: 16, 26: 24}, bare=0.9, scan=0.3 if WIDE_VECTORS else 0.55, match=1.0, counted=2.0,
        row=0.35, trie_postings=1 << 21, forest_bytes=384 << 20,
    ),
    "cuda": _Costs(
        descent={0: 2.5}, bare=0.1, scan=0.2, match=0.1, counted=0.2, row=0.3,
        trie_postings=1 << 24, forest_bytes=2 << 30,
    ),
}  # fmt: skip


class TrieMethod(WindowMethod):
    name = "trie"

    def __str__(self) -> str:
        return f"trie (a forest of {math.comb(self.parts, self.kept_parts)})"

    def _plan(self) -> None:
        problem, costs, window = self.problem, _COSTS[self.device.kind], self.problem.window
        if self.ignored is None:
            cuts = [(1, 0), *((parts, parts - problem.radius) for parts in range(problem.radius + 1, window + 1))]
            least = min(
                (problem.radius + 1) * min(costs.descent.values()), problem.y.n_distinct * problem.share * costs.scan
            )
        else:
            cuts = [(window, window - self.ignored)]
            least = math.comb(window, self.ignored) * min(costs.descent.values())
        building = problem.y.n_distinct * _BUILD_NANOSECONDS[0] / self.device.host.workers
        if (building + problem.x.n_distinct * least / self.device.workers) * 1e-9 > self.rival:
            return
        self.merges_rows = problem.x.has_long_repeats or problem.y.has_long_repeats
        if plans := [(*self._estimate(*cut), *cut) for cut in cuts if math.comb(*cut) <= _MAX_TRIES]:
            self.seconds, self.width, self.block_windows, self.parts, self.kept_parts = min(plans)

    def _estimate(self, parts: int, kept_parts: int) -> tuple[float, int, int]:
        """The seconds, and a block's columns and windows, with this cut of the window."""
        problem, costs, keyed = self.problem, _COSTS[self.device.kind], self.ignored is None
        short, longer = divmod(problem.window, parts)
        tries_keeping = Counter(
            {
                short * kept_parts + n: math.comb(longer, n) * math.comb(parts - longer, kept_parts - n)
                for n in range(min(longer, kept_parts) + 1)
            }
        )
        tries, key_bytes = tries_keeping.total(), problem.x.key_type.itemsize
        scanned = sum(count * problem.agreement[letters] for letters, count in tries_keeping.items())
        matched = min(scanned, problem.chance_within(problem.radius)) if keyed else scanned
        adding = costs.counted if self.merges_rows else costs.match if keyed else costs.bare
        pair = keyed * scanned * costs.scan * key_bytes / 4 + matched * adding

        rows, columns = (
            side.n_distinct if self.merges_rows else int(side.totals.sum()) for side in (problem.x, problem.y)
        )
        columns *= problem.strands
        n_words = problem.alphabet.size ** max(tries_keeping)
        # Sparse leaves call for large blocks, since every block costs each row window a descent in each trie.
        wanted = max(costs.trie_postings, 64 * tries / max(scanned, 1e-12))
        labelled = trie.node_shift(n_words, min(columns, wanted)) > 0
        posting_bytes = 2 + key_bytes * (keyed + labelled) + 4 * self.merges_rows + min(8, 4 * n_words / (columns + 1))
        free = self.device.free_memory()
        if tries > problem.radius + 1 and problem.strands * problem.y.totals.max() * tries * posting_bytes > free / 3:
            return math.inf, 1, 1  # One record's forest would not fit; a smaller forest may.
        block_windows = max(1, int(min(wanted, min(costs.forest_bytes, free / 4) / tries / posting_bytes)))
        width = most_columns(self.device, problem.sum_type)
        blocks = min(len(problem.y), max(ceil_div(columns, block_windows), ceil_div(len(problem.y), width)))
        blocks = len(problem.y) if problem.only_diagonal else blocks

        passes = ceil_div(trie.node_shift(n_words, columns / blocks), 11)
        build = columns * tries * (_BUILD_NANOSECONDS[0] + (passes + keyed / 2) * _BUILD_NANOSECONDS[1])
        visits = max(1, blocks * problem.share + (problem.symmetric) / 2)
        descent = by_size(columns / blocks * posting_bytes, costs.descent) * (1 + (passes > 0) + keyed)
        search = rows * tries * visits * descent + problem.share * (rows * columns * pair + problem.size * costs.row)
        nanoseconds = build / self.device.host.workers + search / self.device.workers
        return (
            nanoseconds * 1e-9 + blocks * _BLOCK_SECONDS,
            min(width, ceil_div(len(problem.y), blocks)),
            2 * block_windows,
        )

    @cached_property
    def _layout(self) -> tuple[np.ndarray, int, Array, Array]:
        """The tries' fields and the most words that they spell; the fields on the device, and the skipped parts."""
        window, bits = self.problem.window, self.problem.x.bits
        edges = [window * part // self.parts for part in range(self.parts + 1)]
        masks, skipped = [], []
        for kept in itertools.combinations(range(self.parts), self.kept_parts):
            masks.append(tuple(position for part in kept for position in range(*edges[part : part + 2])))
            passed = [edges[part : part + 2] for part in range(max(kept, default=0)) if part not in kept]
            skipped.append(field_masks([bits * (b - a) for a, b in passed], [bits * (window - b) for _, b in passed]))
        fields, n_words = word_fields(self.problem.x, masks), self.problem.alphabet.size ** max(map(len, masks))
        return fields, n_words, self.device.upload(fields), self.device.upload(np.array(skipped))

    @cached_property
    def _mean_windows(self) -> float:
        return max(1, self.problem.x.totals.mean())

    @cached_property
    def _weights(self) -> Array:
        weights = self.problem.weights if self.ignored is None else [self.problem.terms[self.ignored]]
        return self.device.upload(np.array(list(map(self.problem.wrapped, weights))))

    def _column_sizes(self) -> np.ndarray:
        return self.problem.columns.distinct.sizes if self.merges_rows else super()._column_sizes()

    def _index(self, columns: slice) -> list[Any]:
        windows = (self.problem.columns.distinct if self.merges_rows else self.problem.columns.listed)[columns]
        node_shift, *arrays = trie.build_forest(windows, *self._layout[:2], self.ignored is None, self.device.host)
        return [node_shift, *map(self.device.upload, arrays)]

    def _dot(self, rows: Windows, limits: Array, index: Any, first_column: int, sums: Array, fresh: bool) -> None:
        (fields, skipped), workers = self._layout[2:], self.device.workers
        bands = min(workers * ceil_div(int(len(rows) * self._mean_windows), workers * _BAND_WINDOWS), len(rows))
        scoring = *letter_masks(self.problem.window, self.problem.x.bits), skipped, self._weights
        shape = {"keyed": self.ignored is None, "counted": self.merges_rows}
        arguments = *rows.arrays, limits, fields, *index, *scoring, bands, fresh, first_column, sums
        self.device.run(TRIE_DOT, bands, *arguments, **shape)

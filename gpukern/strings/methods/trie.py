"""The trie method: each row window descends a forest over the columns, and scans the postings it reaches.

Its cost follows the number of close pairs of windows, so it suits spectra, protein and long windows.
"""

import math
from collections import Counter
from typing import Any, NamedTuple

import numpy as np

from gpukern.cached import cached_property
from gpukern.devices import Array, Launch, Operation, ceil_div, every, inline, jit, simd
from gpukern.strings import trie
from gpukern.strings.methods.base import SUM_TYPES, Method, by_size
from gpukern.strings.trie import DISTANCE_BITS, MAX_COUNT, MAX_RECORDS, RECORD_BITS, SKIPPED_LOWS, SKIPPED_TOPS
from gpukern.strings.windows import KEY_TYPES, Windows, letter_masks, nonzero_fields

_LANES = 16
_LANE_NUMBERS = np.arange(_LANES, dtype=np.uint32)
_BATCH = 256  # Windows that descend together.
_MATCHES = 1024  # Matches gathered before they are added, in one loop whose end is seldom mispredicted.
_MAX_TRIES = 512


@inline
def _add_matches(matches: Array, found: Any, worth: Array, times: int, row_sums: Array) -> None:
    for match in matches[:found]:
        row_sums[match & np.uint32(MAX_RECORDS - 1)] += worth[match >> np.uint32(RECORD_BITS)] * times


@jit
def _dot(
    first: int, last: int, keys: Array, counts: Array, row_starts: Array, row_ends: Array, limits: Array,
    layouts: Array, children: Array, labels: Array, starts: Array, posting_keys: Array, posting_words: Array,
    lows: int, tops: int, radius: int, worth: Array, first_column: int, sums: Array,
) -> None:  # fmt: skip
    reordered, ranges = np.empty(_BATCH, keys.dtype), np.empty((2, _BATCH), np.uint64)
    times_of, matches = np.empty(_BATCH, np.int64), np.empty(_MATCHES + _LANES, np.uint32)
    lane_numbers = simd.load(_LANE_NUMBERS, 0, _LANES)
    for t in range(len(layouts)):  # One trie at a time stays in the cache.
        layout, own_keys, own_words = layouts[t], posting_keys[t], posting_words[t]
        skipped_lows, skipped_tops = layout[SKIPPED_LOWS], layout[SKIPPED_TOPS]
        for row in range(first, last):
            row_sums, limit, found = sums[row, first_column:], limits[row], np.uint64(0)
            for column in range(0 if t else limit):
                row_sums[column] = 0
            for batch in range(row_starts[row], row_ends[row] if limit else 0, _BATCH):
                size = min(_BATCH, row_ends[row] - batch)
                trie.reorder(keys[batch : batch + size], layout, reordered)
                trie.find_leaves(reordered[:size], layout, children[t], labels[t], starts[t], ranges)
                busy = 0  # Dropping the windows without postings, branch-free, spares a misprediction each.
                for i in range(size):
                    ranges[0, busy], ranges[1, busy] = ranges[0, i], ranges[1, i]
                    reordered[busy], times_of[busy] = reordered[i], counts[batch + i]
                    simd.prefetch(own_keys, ranges[0, i])
                    simd.prefetch(own_words, ranges[0, i])
                    busy += ranges[0, i] != ranges[1, i]
                for i in range(busy):
                    at, end, times = ranges[0, i], ranges[1, i], times_of[i]
                    if times != 1:
                        _add_matches(matches, found, worth, 1, row_sums)
                        found = np.uint64(0)
                    while at < end and own_words[at] & (MAX_RECORDS - 1) < limit:
                        differences = simd.load(own_keys, at, _LANES) ^ reordered[i]
                        distance = simd.convert(simd.popcount(nonzero_fields(differences, lows, tops)), np.uint32)
                        ours = nonzero_fields(differences, skipped_lows, skipped_tops) == skipped_tops
                        wanted = ours & (distance <= radius) & (lane_numbers < end - at)
                        words = simd.load(own_words, at, _LANES) | distance << RECORD_BITS
                        simd.store(matches, found, simd.compress(wanted, words))
                        found += simd.popcount(simd.bits(wanted))
                        at += np.uint64(_LANES)
                        if found >= _MATCHES:
                            _add_matches(matches, found, worth, times, row_sums)
                            found = np.uint64(0)
                    if times != 1:
                        _add_matches(matches, found, worth, times, row_sums)
                        found = np.uint64(0)
            _add_matches(matches, found, worth, 1, row_sums)


def _launch(call: Any) -> Launch:
    columns = min(call.sums.shape[1] - call.first_column, _widest(call.gpu, call.sums.dtype))
    return Launch(call.items, 512, columns * call.sums.dtype.itemsize)


def _widest(device: Any, sum_type: np.dtype) -> int:
    """The most columns in a block. A GPU sums a row in shared memory, with room for three blocks if it can."""
    return int(min(MAX_RECORDS, max(device.shared_bytes / 3 - 2048, 32 << 10) / sum_type.itemsize))


TRIE_DOT = Operation("trie_dot", _dot, _launch, every(Key=KEY_TYPES, Sum=SUM_TYPES))


class _Costs(NamedTuple):
    """Nanoseconds on one worker; building is on the host."""

    build: float  # A posting, for each 16 bits of kept letters.
    descent: dict[int, float]  # By the number of leaves.
    scan: float  # A posting with a 32-bit key.
    match: float
    trie_postings: int  # Past this many, one trie leaves the cache,
    forest_bytes: int  # and past this size the forest takes too much memory.


_COSTS = {
    "cpu": _Costs(
        build=7, descent={15: 22, 18: 45, 21: 65}, scan=0.25, match=0.5, trie_postings=1 << 19, forest_bytes=384 << 20
    ),
    "cuda": _Costs(build=9, descent={0: 1.5}, scan=0.3, match=0.1, trie_postings=1 << 23, forest_bytes=2 << 30),
}


class TrieMethod(Method):
    name = "trie"

    def __str__(self) -> str:
        return f"trie (a forest of {math.comb(self.parts, self.kept_parts)})"

    def _plan(self) -> None:
        job, costs = self.job, _COSTS[self.device.kind]
        least = min((job.radius + 1) * min(costs.descent.values()), job.y.n_distinct * job.share * costs.scan)
        if job.x.n_distinct * least / self.device.workers * 1e-9 > self.rival:
            return
        cuts = [(1, 1)] if job.radius == 0 else [(1, 0)]
        cuts += [(parts, parts - job.radius) for parts in range(job.radius + 1, job.x.window + 1) if job.radius]
        plans = [(*self._estimate(*cut), *cut) for cut in cuts if math.comb(*cut) <= _MAX_TRIES]
        self.seconds, self.width, self.block_windows, self.parts, self.kept_parts = min(plans)

    def _estimate(self, parts: int, kept_parts: int) -> tuple[float, int, int]:
        """The seconds, and a block's columns and windows, with this cut of the window."""
        job, costs, window = self.job, _COSTS[self.device.kind], self.job.x.window
        short, longer = divmod(window, parts)
        tries_keeping = Counter(
            {
                short * kept_parts + n: math.comb(longer, n) * math.comb(parts - longer, kept_parts - n)
                for n in range(min(longer, kept_parts) + 1)
            }
        )
        tries = tries_keeping.total()
        scanned = sum(count * job.agreement[letters] for letters, count in tries_keeping.items())
        matched = min(scanned, job.chance_within(job.radius))

        rows, columns = job.x.n_distinct, job.strands * job.y.n_distinct
        # Sparse leaves call for large blocks, since every block costs each row window a descent in each trie.
        wanted = max(costs.trie_postings, 64 * tries / max(scanned, 1e-12))
        window_bytes, free = tries * (2 * job.x.key_type.itemsize + 12), self.device.free_memory()
        if tries > job.radius + 1 and job.strands * job.y.totals.max() * window_bytes > free / 3:
            return math.inf, 1, 1  # One record's forest would not fit; a smaller forest may.
        block_windows = max(1, int(min(wanted, min(costs.forest_bytes, free / 4) / window_bytes)))
        width = _widest(self.device, job.sum_type)
        blocks = min(len(job.y), max(ceil_div(columns, block_windows), ceil_div(len(job.y), width)))
        blocks = len(job.y) if job.diagonal else blocks
        visits = max(1, blocks * job.share + (job.x is job.y) / 2)
        passes = 1 + short * kept_parts * job.x.bits // 17
        build = columns * tries * passes * costs.build / min(tries, self.device.host.workers)
        leaves = min(columns / blocks, job.x.batch.alphabet.size ** (window * kept_parts / parts))
        descent = by_size(leaves, costs.descent) * (1 + parts / 16)  # Each part is moved into place.
        scan = costs.scan * job.x.key_type.itemsize / 4
        search = rows * (tries * visits * descent + columns * job.share * (scanned * scan + matched * costs.match))
        width = min(width, ceil_div(len(job.y), blocks))
        return (build + search / self.device.workers) * 1e-9, width, 2 * block_windows

    @cached_property
    def _layouts(self) -> np.ndarray:
        postings = min(
            self.block_windows // 2, self.job.strands * self.job.y.n_distinct * self.width // len(self.job.y)
        )
        root_bits = min(max(int(postings).bit_length(), 8), 24)
        return trie.make_layouts(self.job.x.window, self.job.x.bits, self.parts, self.kept_parts, root_bits)

    @cached_property
    def _worth(self) -> Array:
        """What a match adds, by the count and distance in its word: one lookup in place of a multiplication."""
        worth = np.zeros((MAX_COUNT + 1, 1 << DISTANCE_BITS), self.job.sum_type)
        worth[:, : self.job.radius + 1] = np.outer(np.arange(MAX_COUNT + 1), np.array(self.job.weights, worth.dtype))
        return self.device.upload(worth.ravel())

    def _row_windows(self) -> Windows:
        return self.job.x.distinct

    def _column_sizes(self) -> np.ndarray:
        return self.job.columns.distinct.sizes

    def _index(self, columns: slice) -> list[Array]:
        forest = trie.build_forest(self.job.columns.distinct[columns], self._layouts, self.device.host)
        return [self.device.upload(array) for array in forest]

    def _add(self, rows: Windows, limits: Array, index: list[Array], first_column: int, sums: Array) -> None:
        masks = letter_masks(self.job.x.window, self.job.x.bits)
        scoring = *masks, self.job.radius, self._worth
        self.device.run(TRIE_DOT, len(rows), *rows.arrays, limits, *index, *scoring, first_column, sums)

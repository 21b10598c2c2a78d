"""The operation that takes the rows' windows down a forest of tries, and adds up the postings that they reach."""

import functools
from typing import Any

import numpy as np

from gpukern.devices import Array, Device, Launch, Operation, every, inline, jit, simd
from gpukern.strings.masks import spell
from gpukern.strings.problem import SUM_TYPES
from gpukern.strings.trie import MAX_RECORDS, descend
from gpukern.strings.windows import KEY_TYPES, nonzero_fields

_LANES, _BARE_LANES = 16, 32
_LANE_NUMBERS = np.arange(_LANES, dtype=np.uint32)
_BATCH = 256  # Windows that descend together.
_MATCHES = 1024  # Matches gathered before they are added, in one loop whose end is seldom mispredicted.
_CPU_COLUMNS = 1 << 14  # So that a row's sums stay near the core.


@inline
def _add_bare(postings: Array, ranges: Array, n: int, limit: int, weight: Any, matches: Array, sums: Array) -> None:
    """Add `weight` for each posting in the first n ranges that is below `limit`."""
    found, lanes = np.uint64(0), np.uint64(_BARE_LANES)
    for i in range(n):
        at, end, taken = ranges[0, i], ranges[1, i], lanes
        while taken == lanes:
            columns = simd.load(postings, at, _BARE_LANES)
            simd.store(matches, found, columns)
            taken = min(end - at, simd.lowest_bit(~simd.bits(columns < limit)))  # A range is sorted by column.
            at, found = at + lanes, found + taken
            if found >= _MATCHES:
                for match in range(found):
                    sums[matches[match]] += weight
                found = np.uint64(0)
    for match in range(found):
        sums[matches[match]] += weight


@inline
def _add_matches(matches: Array, found: Any, weights: Array, sums: Array) -> None:
    """A match has its column in the low 16 bits, and its distance above them."""
    for i in range(found):
        sums[matches[i] & np.uint32(0xFFFF)] += weights[matches[i] >> np.uint32(16)]


@functools.cache
def _loop(keyed: bool, counted: bool) -> Any:
    @jit
    def dot(
        first: int, last: int, keys: Array, counts: Array, starts: Array, ends: Array, limits: Array, fields: Array,
        node_shift: int, children: Array, labels: Array, postings: Array, posting_keys: Array, posting_counts: Array,
        lows: int, tops: int, skipped: Array, weights: Array, bands: int, fresh: bool, first_column: int, sums: Array,
    ) -> None:  # fmt: skip
        """An item is a band: one row in every `bands`. Its rows go through one trie at a time, in the cache."""
        words, ranges = np.empty(_BATCH, keys.dtype), np.empty((3, _BATCH), np.uint64)
        matches = np.empty(_MATCHES + _BARE_LANES, np.uint32 if keyed else np.uint16)
        lane_numbers, found = simd.load(_LANE_NUMBERS, 0, _LANES), np.uint64(0)
        for band, trie in np.ndindex(last - first, len(fields)):
            own, own_keys = postings[trie], posting_keys[trie]
            skipped_lows, skipped_tops = skipped[trie, 0], skipped[trie, 1]
            for row in range(first + band, len(starts), bands):
                row_sums, limit = sums[row, first_column:], limits[row]
                for column in range(limit if fresh and trie == 0 else 0):
                    row_sums[column] = 0
                for batch in range(starts[row], ends[row] if limit else 0, _BATCH):
                    size = min(_BATCH, ends[row] - batch)
                    spell(keys, batch, size, fields[trie], words)
                    descend(words[:size], node_shift, children[trie], labels[trie], ranges[0], ranges[1])
                    busy = 0  # Dropping the windows without postings, branch-free, spares a misprediction each.
                    for i in range(size):
                        begin, end = ranges[0, i], ranges[1, i]
                        ranges[0, busy], ranges[1, busy], ranges[2, busy] = begin, end, batch + i
                        simd.prefetch(own, begin)
                        simd.prefetch(own, begin + np.uint64(_BARE_LANES - 1))
                        if keyed:
                            simd.prefetch(own_keys, begin)
                        busy += begin != end
                    if not keyed and not counted:
                        _add_bare(own, ranges, busy, limit, weights[0], matches, row_sums)
                        continue
                    for i in range(busy):
                        at, end, key = ranges[0, i], ranges[1, i], keys[ranges[2, i]]
                        times = counts[ranges[2, i]] if counted else 1
                        while at < end and own[at] < limit:
                            wanted, distances = lane_numbers < min(end - at, np.uint64(_LANES)), lane_numbers & 0
                            if keyed:
                                differences = simd.load(own_keys, at, _LANES) ^ key
                                differing = simd.popcount(nonzero_fields(differences, lows, tops))
                                distances = simd.convert(differing, np.uint32)
                                ours = nonzero_fields(differences, skipped_lows, skipped_tops) == skipped_tops
                                wanted &= ours & (distances < len(weights))
                            if counted:
                                chosen = simd.bits(wanted)
                                while chosen:
                                    lane, chosen = simd.lowest_bit(chosen), chosen & chosen - np.uint64(1)
                                    pairs = np.int64(times) * posting_counts[trie, at + lane]
                                    row_sums[own[at + lane]] += weights[simd.lane(distances, lane)] * pairs
                            elif keyed:
                                columns = simd.convert(simd.load(own, at, _LANES), np.uint32)
                                found = simd.append(matches, found, wanted, columns | distances << 16)
                                if found >= _MATCHES:
                                    _add_matches(matches, found, weights, row_sums)
                                    found = np.uint64(0)
                            at += np.uint64(_LANES)
                    _add_matches(matches, found, weights, row_sums)
                    found = np.uint64(0)

    return dot


def most_columns(device: Device, sum_type: np.dtype) -> int:
    """The most in a block. A GPU sums a row in shared memory, with room for two blocks if it can."""
    if device.kind == "cpu":
        return _CPU_COLUMNS
    return int(min(MAX_RECORDS, max(device.shared_bytes / 2 - 2048, 32 << 10) / sum_type.itemsize))


def _launch(call: Any) -> Launch:
    columns = min(call.sums.shape[1] - call.first_column, most_columns(call.gpu, call.sums.dtype))
    return Launch(len(call.starts), 512, columns * call.sums.dtype.itemsize)


TRIE_DOT = Operation(
    "trie_dot", _loop, _launch, every(Key=KEY_TYPES, Sum=SUM_TYPES, keyed=[False, True], counted=[False, True])
)

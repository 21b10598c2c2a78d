"""Tries of windows, as CSR node arrays: built on the CPU, and searched on any device.

A trie is keyed on some of a window's letters, the *kept* ones, which are moved to the front of the key. It is
level- and path-compressed. The root has a child for every value of the first few letters, so that step is one
index. Such a node's children, `children[node]:children[node + 1]`, are leaves, sorted by their `labels`: the
rest of the kept letters. A leaf's postings, `starts[leaf]:starts[leaf + 1]`, are sorted by record.

To find all windows within D mismatches, cut the window into p parts. D mismatches leave at least p − D parts
whole, so a forest with one trie for each choice of p − D parts finds every match by exact descents. A match
belongs to the trie that keeps its first p − D whole parts, and the other tries pass over it.
"""

import itertools
from typing import NamedTuple

import numpy as np

from gpukern.devices import Array, CpuDevice, inline, jit, simd
from gpukern.strings.windows import PADDING, Windows, field_masks

# A posting is a key and a word. From its lowest bit, the word holds the record, room for a distance, and the count.
RECORD_BITS, DISTANCE_BITS, COUNT_BITS = 14, 6, 8
MAX_RECORDS, MAX_COUNT = 1 << RECORD_BITS, (1 << COUNT_BITS) - 1
COUNT_SHIFT = RECORD_BITS + DISTANCE_BITS

# The columns of a trie's layout; trie_dot.cu has the same list. Pairs of (mask, rotation) follow from MOVES.
KEPT, ROOT_SHIFT, ROOT_MASK, SKIPPED_LOWS, SKIPPED_TOPS, MOVES_END, MOVES = range(7)


class Forest(NamedTuple):
    """Each array has one row for each trie."""

    layouts: Array
    children: Array
    labels: Array
    starts: Array
    posting_keys: Array
    posting_words: Array


def part_lengths(window: int, parts: int) -> list[int]:
    return [(window + part) // parts for part in range(parts)]


def make_layouts(window: int, bits: int, parts: int, kept_parts: int, root_bits: int) -> np.ndarray:
    """How each trie of a forest orders and reads its keys."""
    widths = [bits * length for length in part_lengths(window, parts)]
    rows = []
    for kept in itertools.combinations(range(parts), kept_parts):
        order = [*kept, *(part for part in range(parts) if part not in kept)]
        shifts = {part: sum(widths[later] for later in order[i + 1 :]) for i, part in enumerate(order)}
        moves: dict[int, int] = {}
        for part, width in enumerate(widths):
            source = sum(widths[part + 1 :])
            rotation = (shifts[part] - source) % 64
            moves[rotation] = moves.get(rotation, 0) | ((1 << width) - 1) << source
        kept_bits = sum(widths[part] for part in kept)
        root = min(root_bits, kept_bits)
        skipped = [part for part in range(max(kept, default=0)) if part not in kept]
        row = [((1 << kept_bits) - 1) << (bits * window - kept_bits), (bits * window - root) % 64, (1 << root) - 1]
        row += map(int, field_masks([widths[part] for part in skipped], [shifts[part] for part in skipped]))
        row += [MOVES + 2 * len(moves), *(value for rotation, mask in moves.items() for value in (mask, rotation))]
        rows.append(row + [0] * (MOVES + 2 * parts - len(row)))
    return np.array(rows, np.uint64)


def build_forest(windows: Windows, layouts: np.ndarray, host: CpuDevice) -> Forest:
    """The tries of the distinct windows of up to MAX_RECORDS records."""
    keys, words = _postings(*windows.arrays)
    tries, leaves = len(layouts), min(len(keys), 1 << int(np.bitwise_count(layouts[:, KEPT]).max()))
    forest = Forest(
        layouts,
        np.empty((tries, int(layouts[:, ROOT_MASK].max()) + 2), np.uint32),
        np.empty((tries, leaves + 1), keys.dtype),
        np.empty((tries, leaves + 2), np.uint32),
        np.empty((tries, len(keys) + PADDING), keys.dtype),
        np.empty((tries, len(keys) + PADDING), np.uint32),
    )
    host.split(_build, tries, keys, words, *forest)
    return forest


@jit
def _postings(keys: Array, counts: Array, starts: Array, ends: Array) -> tuple[Array, Array]:
    """All postings in order of record. A count too large for one is spread over several."""
    total = np.uint64(0)
    for record in range(len(starts)):
        for count in counts[starts[record] : ends[record]]:
            total += (np.uint32(count) + np.uint32(MAX_COUNT - 1)) // np.uint32(MAX_COUNT)
    flat_keys, words = np.empty(np.int64(total), keys.dtype), np.empty(np.int64(total), np.uint32)
    at = np.uint64(0)
    for record in range(len(starts)):
        for i in range(np.uint64(starts[record]), np.uint64(ends[record])):
            left = int(np.int64(counts[i]))
            while left > 0:
                flat_keys[at], words[at] = keys[i], record | min(left, MAX_COUNT) << COUNT_SHIFT
                left -= MAX_COUNT
                at += np.uint64(1)
    return flat_keys, words


@inline
def reorder(keys: Array, layout: Array, reordered: Array) -> None:
    """Move the kept letters of each key to its front."""
    for i in range(len(keys)):
        reordered[i] = 0
    for move in range(MOVES, np.int64(layout[MOVES_END]), 2):
        mask, rotation = layout[move], layout[move + 1]
        for i in range(len(keys)):
            part = keys[i] & mask
            reordered[i] |= part << rotation | part >> (-rotation & np.uint64(63))


@jit
def _build(
    first: int, last: int, keys: Array, words: Array,
    layouts: Array, children: Array, labels: Array, starts: Array, posting_keys: Array, posting_words: Array,
) -> None:  # fmt: skip
    n, one = len(keys), np.uint64(1)
    spare_keys, spare_words = np.empty(n, keys.dtype), np.empty(n, np.uint32)
    widest = 8 if n < 1 << 12 else 16 if n < 1 << 20 else 12
    places = np.empty(1 << widest, np.uint32)
    for trie in range(first, last):
        layout, kept = layouts[trie], layouts[trie, KEPT]
        kept_bits = int(np.int64(simd.popcount(kept)))
        passes = max(1, (kept_bits + widest - 1) // widest)
        digit_bits = (kept_bits + passes - 1) // passes
        digit_mask = np.uint64((1 << digit_bits) - 1)
        # A radix sort by the kept letters, from the lowest digit up, which keeps records in order.
        here, there = (posting_keys[trie, :n], posting_words[trie, :n]), (spare_keys, spare_words)
        if passes % 2:
            here, there = there, here
        reorder(keys, layout, here[0])
        for digit in range(passes):
            shift = (simd.lowest_bit(kept) + np.uint64(digit * digit_bits)) & np.uint64(63)
            source_keys, source_words, (target_keys, target_words) = (here[0], here[1] if digit else words, there)
            for value in range(1 << digit_bits):
                places[value] = 0
            for key in source_keys:
                places[key >> shift & digit_mask] += 1
            total = 0
            for value in range(1 << digit_bits):
                places[value], total = total, total + places[value]
            for i in range(n):
                place = places[source_keys[i] >> shift & digit_mask]
                places[source_keys[i] >> shift & digit_mask] = place + one
                target_keys[place], target_words[place] = source_keys[i], source_words[i]
            here, there = there, here

        # Each run of equal kept letters is a leaf. Writing before the test keeps these loops free of branches.
        own_children, own_labels, own_starts = children[trie], labels[trie], starts[trie]
        leaves, previous = np.uint64(0), np.uint64(0)
        for i in range(n):
            label = here[0][i] & kept
            own_labels[leaves], own_starts[leaves] = label, i
            leaves += np.uint64((label != previous) | (i == 0))
            previous = label
        own_starts[leaves] = own_starts[leaves + one] = n
        for node in range(len(own_children)):
            own_children[node] = 0
        for label in own_labels[:leaves]:
            own_children[(label >> layout[ROOT_SHIFT] & layout[ROOT_MASK]) + one] += 1
        for node in range(1, len(own_children)):
            own_children[node] += own_children[node - 1]


@inline
def find_leaves(keys: Array, layout: Array, children: Array, labels: Array, starts: Array, ranges: Array) -> None:
    """Descend with each reordered key, and put the range of its postings in `ranges[0]` and `ranges[1]`.

    All keys take each step together, so that their cache misses overlap.
    """
    one, begins, ends = np.uint64(1), ranges[0], ranges[1]
    for i in range(len(keys)):
        node = keys[i] >> layout[ROOT_SHIFT] & layout[ROOT_MASK]
        begins[i], ends[i] = children[node], children[node + one]
        simd.prefetch(labels, begins[i])
        simd.prefetch(starts, begins[i])
    for i in range(len(keys)):
        label, leaf, siblings = keys[i] & layout[KEPT], begins[i], ends[i] - begins[i]
        while siblings > one:
            half = siblings >> one
            leaf += half * np.uint64(labels[leaf + half] <= label)
            siblings -= half
        begins[i], ends[i] = starts[leaf], starts[leaf + (siblings & np.uint64(labels[leaf] == label))]

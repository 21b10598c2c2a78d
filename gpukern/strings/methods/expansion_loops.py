"""Mismatch expansion on the CPU, where adding a whole vector of entries costs as little as scattering a few.

A string kernel is a sum of spectra that each ignore some positions. So take the block of keys that share a
beginning: each child block's result is its own, plus that of all the children together with this position
ignored. Both loops walk that tree depth first, which keeps it in the cache, with one scratch block a level.
Entries may wrap around on the way: only the final ones have to fit.
"""

import functools
from typing import Any

import numpy as np

from gpukern.devices import Array, inline, jit, simd

_LANE_NUMBERS = np.arange(8)


@jit
def _aligned_like(table: Array, size: int) -> Array:
    values = np.empty(size + 64, table.dtype)
    return values[np.int64(-values.ctypes.data & 63) // values.itemsize :]


@functools.cache
def dense_loop(lanes: int, bits: int) -> Any:
    """Works on the counts in place, so its cost does not depend on the number of windows."""
    radix = 1 << bits

    @jit
    def expand(
        first: int, last: int, keys: Array, counts: Array, starts: Array, ends: Array,
        window: int, lows: int, tops: int, weights: Array, leaf_weights: Array, neighbours: Array, reach: Array,
        table: Array,
    ) -> None:  # fmt: skip
        size, radius, zero = table.shape[1] * lanes, len(weights) - 1, simd.full(lanes, 0, table)
        scratch = _aligned_like(table, size // (radix - 1) if radius else 0)
        # For each number of letters left: where the block is, its ignored positions, and its next child.
        stack = np.empty((3, window + 1), np.int64)
        blocks, ignores, nexts = stack[0], stack[1], stack[2]
        for group in range(first, last):
            entries = table[group].reshape(size)
            for at in range(0, size, lanes):
                simd.store(entries, at, zero)
            for column in range(group * lanes, min(group * lanes + lanes, len(starts))):
                for i in range(starts[column], ends[column]):
                    entries[np.int64(keys[i]) * lanes + column % lanes] += counts[i] if len(counts) else 1
            left = window
            blocks[left], ignores[left], nexts[left] = 0, 0, -1
            while left <= window:
                block, ignored, child = blocks[left], ignores[left], nexts[left]
                values, step = scratch if ignored else entries, lanes << bits * (left - 1)
                total_at = (step - lanes) // (radix - 1)  # Each level has its own part of `scratch`.
                if ignored == radius:
                    for at in range(block, block + radix * step, lanes):
                        simd.store(values, at, simd.load(values, at, lanes) * leaf_weights[ignored, 0])
                elif left == 1:
                    total = zero
                    for letter in range(radix):
                        total += simd.load(values, block + letter * lanes, lanes)
                    total *= leaf_weights[ignored + 1, 0]
                    for at in range(block, block + radix * lanes, lanes):
                        simd.store(values, at, simd.load(values, at, lanes) * leaf_weights[ignored, 0] + total)
                else:
                    if child < 0:
                        for at in range(0, step, lanes):
                            total = zero
                            for letter in range(radix):
                                total += simd.load(values, block + letter * step + at, lanes)
                            simd.store(scratch, total_at + at, total)
                    elif child > 0:
                        done = block + (child - 1) * step
                        for at in range(0, step, lanes):
                            total = simd.load(scratch, total_at + at, lanes)
                            simd.store(values, done + at, simd.load(values, done + at, lanes) + total)
                    if child < radix:
                        nexts[left] = child + 1
                        left -= 1
                        blocks[left] = total_at if child < 0 else block + child * step
                        ignores[left], nexts[left] = ignored + (child < 0), -1
                        continue
                left += 1

    return expand


@inline
def _with_letter(items: Array, n: int, shift: int, radix: int, letter: int, kept: Array) -> int:
    found, lane_numbers = 0, simd.load(_LANE_NUMBERS, 0, 8)
    for at in range(0, n, 8):
        some = simd.load(items, at, 8)
        wanted = (some >> shift & radix - 1 == letter) & (lane_numbers < n - at)
        simd.store(kept, found, simd.compress(wanted, some))
        found += int(np.int64(simd.popcount(simd.bits(wanted))))
    return found


@functools.cache
def sparse_loop(lanes: int, bits: int) -> Any:
    """Takes lists of windows down the tree, and writes each leaf block once: its ancestors' shares, then its own."""
    radix, lane_bits, wide = 1 << bits, lanes.bit_length() - 1, min(4, 1 << bits) * lanes

    @jit
    def expand(
        first: int, last: int, keys: Array, counts: Array, starts: Array, ends: Array,
        window: int, lows: int, tops: int, weights: Array, leaf_weights: Array, neighbours: Array, reach: Array,
        table: Array,
    ) -> None:  # fmt: skip
        size, leaf, radius = table.shape[1] * lanes, len(neighbours) * lanes, len(weights) - 1
        leaf_bits = np.int64(simd.lowest_bit(leaf))
        top = window - (leaf_bits - lane_bits) // bits
        scratch = _aligned_like(table, size // (radix - 1))
        # For each level: its list and the list's length, its ignored positions, the level whose scratch
        # block it writes (`top` for the table) and its place there, and its next child.
        stack, shares = np.empty((6, top + 1), np.int64), np.empty(top, np.int64)
        lists, lengths, ignores, owners, places, nexts = (stack[0], stack[1], stack[2], stack[3], stack[4], stack[5])
        for group in range(first, last):
            columns, n = range(group * lanes, min(group * lanes + lanes, len(starts))), 0
            for column in columns:
                n += ends[column] - starts[column]
            entries, items, n = table[group].reshape(size), np.empty((top + 1, n + 8), np.int64), 0
            for column in columns:
                for i in range(starts[column], ends[column]):
                    items[top, n] = (
                        np.int64(counts[i] if len(counts) else 1) << 32 | np.int64(keys[i]) * lanes + column % lanes
                    )
                    n += 1
            level = top
            lists[top], lengths[top], ignores[top], owners[top], places[top], nexts[top] = (top, n, 0, top, 0, -1)
            while level <= top:
                own, n, ignored, child = items[lists[level]], lengths[level], ignores[level], nexts[level]
                if level and child < radix:
                    nexts[level] = child + 1
                    if child < 0 and ignored == radius:
                        continue
                    level -= 1
                    ignores[level], nexts[level] = ignored + (child < 0), -1
                    if child < 0:
                        lists[level], lengths[level], owners[level], places[level] = (lists[level + 1], n, level, 0)
                    else:
                        lengths[level] = _with_letter(own, n, leaf_bits + bits * level, radix, child, items[level])
                        lists[level], owners[level], places[level] = (
                            level,
                            owners[level + 1],
                            places[level + 1] * radix + child,
                        )
                    continue
                if level == 0:
                    start, n_shares = 0, owners[0] if ignored < radius else 0
                    for above in range(owners[0]):
                        shares[above] = start + (places[0] * leaf & (leaf << bits * above) - 1)
                        start += leaf << bits * above
                    values = (scratch[start:] if ignored else entries)[places[0] * leaf :]
                    for at in range(0, leaf, wide):
                        total = simd.full(wide, 0, table)
                        for above in range(n_shares):
                            total += simd.load(scratch, shares[above] + at, wide)
                        simd.store(values, at, total)
                    worth = leaf_weights[ignored]
                    for item in own[:n]:
                        place, count = item & leaf - 1, item >> 32
                        for j in range(reach[radius - ignored]):
                            values[np.uint64(place ^ np.int64(neighbours[j]) * lanes)] += worth[j] * count
                level += 1

    return expand

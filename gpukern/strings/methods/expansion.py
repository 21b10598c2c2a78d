"""Mismatch expansion: for each column and every possible window u, the score T[u] = Σ w[h(a, u)].

A GPU scatters each window's neighbours with shared-memory atomics. A CPU can add 32 entries for the price of
scattering one, so it transforms the dense counts instead.
"""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gpukern.devices import Array, Launch, Operation, jit, simd
from gpukern.strings.kernels import mask_weights
from gpukern.strings.windows import letter_masks

ENTRY_TYPES = (np.dtype(np.uint16), np.dtype(np.int32), np.dtype(np.int64))
GROUP_BYTES = {"cpu": 64, "cuda": 128}  # The entries of one key for a group of columns fill a cache line.
SUFFIX_BITS = 8  # A CUDA block holds the keys that differ only in these last bits: 32 KB of shared memory.


class Expansion(NamedTuple):
    """The weights, in the forms that expanding needs."""

    window: int
    lows: np.uint64
    tops: np.uint64
    weights: Array
    mask_weights: Array
    neighbours: Array  # What a suffix is XORed with to give each other suffix, nearest first.
    reach: Array  # How many of those lie within each distance.


def describe_expansion(window: int, bits: int, weights: Sequence[int], entry_type: np.dtype) -> Expansion:
    lows, tops = letter_masks(window, bits)
    suffixes = np.arange(1 << bits * min(window, SUFFIX_BITS // bits), dtype=np.uint64)
    changed = np.bitwise_count((((suffixes & lows) + lows) | suffixes) & tops)
    return Expansion(
        window,
        lows,
        tops,
        np.array(weights, np.int64).astype(entry_type),
        np.array([v % 2**64 for v in mask_weights(window, weights)], np.uint64).astype(entry_type),
        np.argsort(changed, kind="stable").astype(np.uint8),
        np.cumsum(np.bincount(changed, minlength=window + 1)).astype(np.int32),
    )


@functools.cache
def _loop(lanes: int, bits: int) -> Any:
    """Walks the tree of blocks of keys that share a beginning, depth first so that it stays in the cache.

    A block's result is that of each of its children, plus that of the children's sum with one more position
    ignored. Entries may wrap around on the way: only the final ones have to fit.
    """
    radix = 1 << bits

    @jit
    def expand(
        first: int, last: int, keys: Array, counts: Array, starts: Array, ends: Array,
        window: int, lows: int, tops: int, weights: Array, mask_weights: Array, neighbours: Array, reach: Array,
        table: Array,
    ) -> None:  # fmt: skip
        size, radius, zero = table.shape[1] * lanes, len(weights) - 1, simd.full(lanes, 0, table)
        scratch = np.empty((size // (radix - 1) if radius else 0) + 2 * lanes, table.dtype)
        scratch = scratch[np.int64(-scratch.ctypes.data & 63) // scratch.itemsize :]
        # For each number of letters left: where the block is, its ignored positions, and its next child.
        blocks, ignores, nexts = (
            np.empty(window + 1, np.int64),
            np.empty(window + 1, np.int64),
            np.empty(window + 1, np.int64),
        )
        for group in range(first, last):
            entries = table[group].reshape(size)
            for at in range(0, size, lanes):
                simd.store(entries, at, zero)
            for column in range(group * lanes, min(group * lanes + lanes, len(starts))):
                for i in range(starts[column], ends[column]):
                    entries[np.int64(keys[i]) * lanes + column % lanes] = counts[i]
            left = window
            blocks[left], ignores[left], nexts[left] = 0, 0, -1
            while left <= window:
                block, ignored, child = blocks[left], ignores[left], nexts[left]
                values, step = scratch if ignored else entries, lanes << bits * (left - 1)
                total_at = (step - lanes) // (radix - 1)  # Each level has its own part of `scratch`.
                if ignored == radius:
                    for at in range(block, block + radix * step, lanes):
                        simd.store(values, at, simd.load(values, at, lanes) * mask_weights[ignored])
                elif left == 1:
                    total = zero
                    for letter in range(radix):
                        total += simd.load(values, block + letter * lanes, lanes)
                    total *= mask_weights[ignored + 1]
                    for at in range(block, block + radix * lanes, lanes):
                        simd.store(values, at, simd.load(values, at, lanes) * mask_weights[ignored] + total)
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


def _launch(call: Any) -> Launch:
    suffixes = len(call.neighbours)
    return Launch((call.table.shape[1] // suffixes, call.items), 256, (suffixes + 1) * GROUP_BYTES["cuda"])


TABLE_EXPAND = Operation(
    "table_expand",
    _loop,
    _launch,
    [{"Entry": entry, "lanes": GROUP_BYTES["cuda"] // entry.itemsize} for entry in ENTRY_TYPES],
)

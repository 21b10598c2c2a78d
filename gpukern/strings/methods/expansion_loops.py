"""Mismatch expansion on the CPU. Entries may wrap around on the way: only the final ones have to fit."""

import functools
from typing import Any

import numpy as np

from gpukern.devices import Array, inline, jit, simd
from gpukern.strings.windows import KeyFormat, Windows, nonzero_fields, weight_at

# The sparse loop cuts a key into a prefix, four letters that may be wildcards, and two that are a vector's lanes.
WILD_LETTERS, BLOCK_LETTERS = 4, 6
_VECTOR, _MIDDLES, _CELLS = 16, 256, 625
_BLOCK = _MIDDLES * _VECTOR
_PITCH = _BLOCK + 32  # Padded, or the columns alias in the cache.
_SCANNED = 64
_STREAMED_BYTES = 1 << 24  # A larger table leaves the cache before it is read.
_MASKS = np.array(sorted(range(16), key=int.bit_count))
_MASK_EDGES = 0, 1, 5, 11, 15, 16  # Of those with each number of wildcards.
_DIGITS = np.arange(_MIDDLES)[:, None, None] >> 2 * np.arange(4) & 3
_CELL_OF = (np.where(_MASKS[:, None] >> np.arange(4) & 1, 4, _DIGITS) @ 5 ** np.arange(4) * _VECTOR).astype(np.uint16)


@functools.cache
def dense_loop(lanes: int, bits: int) -> Any:
    """Works on the counts in place, with any letter a wildcard, so its cost does not depend on the windows.

    Take the block of keys that share a beginning: each child block's result is its own, plus that of all the
    children together with this position ignored. Walking that tree depth first keeps it in the cache, with one
    scratch block a level.
    """
    radix = 1 << bits

    @jit
    def expand(first: int, last: int, columns: Windows, form: KeyFormat, cell_weights: Array, table: Array) -> None:
        keys, starts, ends = columns.keys, columns.starts, columns.ends
        size, radius, zero = table.shape[1] * lanes, len(cell_weights) - 1, simd.full(lanes, 0, table)
        scratch = simd.scratch(size // (radix - 1) if radius else 0, table.dtype)
        # For each number of letters left: where the block is, its ignored positions, and its next child.
        stack = np.empty((3, form.window + 1), np.int64)
        blocks, ignores, nexts = stack[0], stack[1], stack[2]
        for group in range(first, last):
            entries = table[group].reshape(size)
            for at in range(0, size, lanes):
                simd.store(entries, at, zero)
            for column in range(group * lanes, min(group * lanes + lanes, len(starts))):
                for i in range(starts[column], ends[column]):
                    entries[np.int64(keys[i]) * lanes + column % lanes] += weight_at(columns.counts, i)
            left = form.window
            blocks[left], ignores[left], nexts[left] = 0, 0, -1
            while left <= form.window:
                block, ignored, child = blocks[left], ignores[left], nexts[left]
                values, step = scratch if ignored else entries, lanes << bits * (left - 1)
                total_at = (step - lanes) // (radix - 1)  # Each level has its own part of `scratch`.
                if ignored == radius:
                    for at in range(block, block + radix * step, lanes):
                        simd.store(values, at, simd.load(values, at, lanes) * cell_weights[0, ignored])
                elif left == 1:
                    total = zero
                    for letter in range(radix):
                        total += simd.load(values, block + letter * lanes, lanes)
                    total *= cell_weights[0, ignored + 1]
                    for at in range(block, block + radix * lanes, lanes):
                        simd.store(values, at, simd.load(values, at, lanes) * cell_weights[0, ignored] + total)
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
def _fold(source: Array, at: int, step: int, target: Array, to: int) -> None:
    """From the 25 cells of two letters that may be wildcards, the 16 sums for plain letters, all `step` apart."""
    both = simd.load(source, at + 24 * step, _VECTOR)
    by_low = _wild_high(4, (source, at, step, both))
    for high in range(4):
        by_high = simd.load(source, at + (5 * high + 4) * step, _VECTOR)
        for low in range(4):
            own = simd.load(source, at + (5 * high + low) * step, _VECTOR)
            simd.store(target, to + (4 * high + low) * step, own + by_high + by_low[low])


@simd.unrolled
@inline
def _wild_high(low: int, source: Array, at: int, step: int, both: Any) -> Any:
    return simd.load(source, at + (20 + low) * step, _VECTOR) + both


@functools.cache
def sparse_loop(lanes: int) -> Any:
    """For DNA. An item is the keys of one prefix in one group, whose columns are made in turn and then transposed."""

    @jit
    def expand(first: int, last: int, columns: Windows, form: KeyFormat, cell_weights: Array, table: Array) -> None:
        keys, starts, ends = columns.keys, columns.starts, columns.ends
        radius, prefixes, prefix_tops = len(cell_weights) - 1, table.shape[1] // _BLOCK, form.tops // _BLOCK * _BLOCK
        cells, halfway = simd.scratch(_CELLS * _VECTOR, table.dtype), simd.scratch(25 * 16 * _VECTOR, table.dtype)
        by_column = simd.scratch(lanes * _PITCH, table.dtype).reshape(lanes, _PITCH)
        lines = simd.scratch(16 * _VECTOR * lanes, table.dtype).reshape(16 * _VECTOR, lanes)
        streamed, zero = table.nbytes > _STREAMED_BYTES, simd.full(_VECTOR, 0, table)
        for cell in range(0, len(cells), _VECTOR):
            simd.store(cells, cell, zero)
        for item in range(first, last):
            group, prefix = divmod(item, prefixes)
            for lane in range(lanes):
                column = min(group * lanes + lane, len(starts) - 1)
                for batch in range(starts[column], ends[column], _SCANNED):
                    differences = simd.load(keys, batch, _SCANNED) ^ prefix * _BLOCK
                    differing = nonzero_fields(differences, form.lows, prefix_tops)
                    mismatches = simd.convert(simd.popcount(differing), np.uint8)
                    present = ~np.uint64(0) >> np.uint64(max(0, batch + _SCANNED - ends[column]))
                    for used in range(radius + 1):
                        chosen = simd.bits(mismatches == used) & present
                        while chosen:
                            at, chosen = np.uint64(batch) + simd.lowest_bit(chosen), chosen & chosen - np.uint64(1)
                            middle, own = keys[at] >> 4 & _MIDDLES - 1, keys[at] & _VECTOR - 1
                            for wildcards in range(5):
                                if used + wildcards > radius:
                                    break
                                added = simd.load(cell_weights, (used, own, wildcards, 0), _VECTOR)
                                added *= weight_at(columns.counts, at)
                                for mask in range(_MASK_EDGES[wildcards], _MASK_EDGES[wildcards + 1]):
                                    cell = _CELL_OF[np.uint64(middle), mask]
                                    simd.store(cells, cell, simd.load(cells, cell, _VECTOR) + added)
                for outer in range(25):
                    _fold(cells, outer * 25 * _VECTOR, np.int64(_VECTOR), halfway, outer * 16 * _VECTOR)
                    for cell in range(25):
                        simd.store(cells, (outer * 25 + cell) * _VECTOR, zero)
                for inner in range(0, 16 * _VECTOR, _VECTOR):
                    _fold(halfway, inner, 16 * _VECTOR, by_column[lane], inner)
            for start in range(0, _BLOCK, 16 * _VECTOR):
                for at in range(0, 16 * _VECTOR, _VECTOR):
                    for lane in range(0, lanes, 8):
                        simd.transpose(by_column, (lane, start + at), lines, (at, lane), _VECTOR)
                for at in range(len(lines)):
                    place, line = (group, prefix * _BLOCK + start + at, 0), simd.load(lines, (at, 0), lanes)
                    if streamed:
                        simd.stream(table, place, line)
                    else:
                        simd.store(table, place, line)

    return expand

"""Halving a small table's lookups on the CPU: two windows in a row are one key of one more letter.

The table keeps its own entries, for a window that is left over, and the entries of the pairs follow them.
"""

import numpy as np

from gpukern.devices import Array, CpuDevice, jit, simd
from gpukern.strings.windows import Side, Windows

LANES = 32  # Pairs are for 16-bit entries, which is where the lookups are most of the time.


@jit
def _pair_keys(
    first: int, last: int, keys: Array, starts: Array, ends: Array, bits: int, size: int, paired: Array, new_ends: Array
) -> None:
    for record in range(first, last):
        own, out, i, n = keys[starts[record] : ends[record]], paired[starts[record] :], 0, 0
        while i < len(own):
            key = np.int64(own[i])
            if i + 1 < len(own) and key << bits & size - 1 == own[i + 1] >> bits << bits:
                key, i = size + (key << bits | own[i + 1]), i + 1
            out[n], i, n = key, i + 1, n + 1
        new_ends[record] = starts[record] + n


def paired_windows(side: Side) -> Windows:
    windows = side.listed
    paired = Windows(np.empty_like(windows.keys), windows.counts, windows.starts, np.empty_like(windows.ends))
    size = 1 << side.bits * side.window
    listed = windows.keys, windows.starts, windows.ends
    side.host.split(_pair_keys, len(side), *listed, side.bits, size, paired.keys, paired.ends)
    return paired


@jit
def _pair_entries(first: int, last: int, table: Array, bits: int, paired: Array, runs: Array) -> None:
    size = table.shape[1]
    for group in range(first, last):
        largest = simd.full(LANES, 1, table)
        for key in range(size):
            own = simd.load(table, (group, key, 0), LANES)
            simd.store(paired, (group, key, 0), own)
            largest = simd.maximum(largest, own)
            for pair in range(key << bits, key + 1 << bits):
                simd.store(paired, (group, size + pair, 0), own + simd.load(table, (group, pair & size - 1, 0), LANES))
        runs[group] = 0xFFFF // (2 * simd.largest(largest))


def pair_entries(table: Array, bits: int, paired: Array, host: CpuDevice) -> np.ndarray:
    """Fill `paired` from a table of 15-bit entries. Gives how many of each group's can be added in 16 bits."""
    runs = np.empty(len(table), np.int64)
    host.split(_pair_entries, len(table), table, bits, paired, runs)
    return runs

"""Halving a small table's lookups on the CPU: two windows in a row are one key of one more letter.

The table keeps its own entries, for a window that is left over, and the entries of the pairs follow them.
"""

import numpy as np

from gpukern.devices import Array, CpuDevice, jit, simd
from gpukern.strings.methods.table_dot import Table
from gpukern.strings.side import Side
from gpukern.strings.windows import KeyFormat, Windows

LANES = 32  # Pairs are for 16-bit entries, which is where the lookups are most of the time.


@jit
def _pair_keys(first: int, last: int, windows: Windows, form: KeyFormat, paired: Windows) -> None:
    bits, size = form.bits, 1 << form.bits * form.window
    for record in range(first, last):
        start, i, n = windows.starts[record], 0, 0
        own, out = windows.keys[start : windows.ends[record]], paired.keys[start:]
        while i < len(own):
            key = np.int64(own[i])
            if i + 1 < len(own) and key << bits & size - 1 == own[i + 1] >> bits << bits:
                key, i = size + (key << bits | own[i + 1]), i + 1
            out[n], i, n = key, i + 1, n + 1
        paired.ends[record] = start + n


def paired_windows(side: Side) -> Windows:
    paired = side.listed._replace(keys=np.empty_like(side.listed.keys), ends=np.empty_like(side.listed.ends))
    side.host.split(_pair_keys, len(side), side.listed, side.form, paired)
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


def paired_table(table: Array, bits: int, paired: Array, host: CpuDevice) -> Table:
    """Fill `paired` from a table of 15-bit entries."""
    runs = np.empty(len(table), np.int64)
    host.split(_pair_entries, len(table), table, bits, paired, runs)
    return Table(paired, runs)

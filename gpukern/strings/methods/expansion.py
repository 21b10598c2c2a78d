"""Mismatch expansion: for each column and every possible window u, the score T[u] = Σ w[h(a, u)].

A GPU scatters each window's neighbours with shared-memory atomics. The CPU's loops are in expansion_loops.py.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gpukern.devices import Array, Launch, Operation
from gpukern.strings.kernels import mask_weights
from gpukern.strings.methods.expansion_loops import dense_loop, sparse_loop
from gpukern.strings.windows import letter_masks, nonzero_fields

ENTRY_TYPES = (np.dtype(np.uint16), np.dtype(np.int32), np.dtype(np.int64))
GROUP_BYTES = {"cpu": 64, "cuda": 128}  # The entries of one key for a group of columns fill a cache line.
SUFFIX_BITS = 8  # A CUDA block holds the keys that differ only in these last bits: 32 KB of shared memory.


class Expansion(NamedTuple):
    """The weights, in the forms that expanding needs."""

    window: int
    lows: np.uint64
    tops: np.uint64
    weights: Array
    leaf_weights: Array  # What a window adds to each neighbour, by the number of ignored positions before them.
    neighbours: Array  # What a suffix is XORed with to give each other suffix, nearest first.
    reach: Array  # How many of those lie within each distance.


@functools.lru_cache(maxsize=16)
def describe_expansion(window: int, bits: int, suffix: int, weights: Sequence[int], entry_type: np.dtype) -> Expansion:
    """For scattering to the neighbours in the last `suffix` letters."""
    lows, tops = letter_masks(window, bits)
    changed = np.bitwise_count(nonzero_fields.py_func(np.arange(1 << bits * suffix, dtype=np.uint64), lows, tops))
    by_ignored = mask_weights(window, weights)
    by_distance = [
        [
            sum(v * math.comb(suffix - h, i - h) for i, v in enumerate(by_ignored[ignored:]) if i >= h) % 2**64
            for h in range(suffix + 1)
        ]
        for ignored in range(len(weights))
    ]
    return Expansion(
        window,
        lows,
        tops,
        np.array(weights, np.int64).astype(entry_type),
        np.array(by_distance, np.uint64).take(np.sort(changed), axis=1).astype(entry_type),
        np.argsort(changed, kind="stable").astype(np.uint8),
        np.cumsum(np.bincount(changed, minlength=window + 1)).astype(np.int32),
    )


def _loop(lanes: int, bits: int, sparse: bool) -> Any:
    return (sparse_loop if sparse else dense_loop)(lanes, bits)


def _launch(call: Any) -> Launch:
    suffixes = len(call.neighbours)
    return Launch((call.table.shape[1] // suffixes, call.items), 256, (suffixes + 1) * GROUP_BYTES["cuda"])


TABLE_EXPAND = Operation(
    "table_expand",
    _loop,
    _launch,
    [{"Entry": entry, "lanes": GROUP_BYTES["cuda"] // entry.itemsize} for entry in ENTRY_TYPES],
)

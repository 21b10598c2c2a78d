"""The operation that sums a family's sufficient statistics. CUDA's is emission_statistics.cu.

Each item adds to its own copy of the sums, which are tracks × kinds × states. For a quadratic formula, kind p is the
sum of gamma × (x − c)^p over the values x that are not missing. Taken about the centre c, a variance loses no digits to
its mean. For a lookup, kind v is the sum of gamma where the level is v.
"""

from typing import Any

import numpy as np

from gpukern.devices import Launch, Operation, ceil_div, every, inline, jit, simd
from gpukern.devices.simd import fma, get, keep_loops, load, put, store
from gpukern.hmm.emissions.rows_loop import BAND, THREADS, VALUE_TYPES

POWERS = 3
_TILE = 2048  # Values of gamma, which stay in the cache while the tracks take turns.
_BLOCKS_PER_WORKER, _LEAST_PER_BLOCK = 16, 4096  # The second is in values of gamma.


@inline
def add_band(sums: Any, index: Any, vector: Any) -> None:
    store(sums, index, load(sums, index, BAND) + vector)


@inline
def _add_tile(values: Any, start: int, count: int, quadratic: Any, tile: Any, states: int, sums: Any) -> None:
    """The lanes past the last state gather whatever follows it."""
    keep_loops()
    for track in range(values.shape[1]):
        for state in range(0, states, BAND):
            if quadratic is None:
                for i in range(count):
                    add_band(
                        sums, (track, get(values, (start + i, track)), state), load(tile, i * states + state, BAND)
                    )
            else:
                centres = load(quadratic, (track, 2, state), BAND)
                weight = first = second = simd.full(BAND, 0.0, np.float64)
                for i in range(count):
                    value = get(values, (start + i, track))
                    if not np.isnan(value):
                        gamma, distance = load(tile, i * states + state, BAND), value - centres
                        weighted = gamma * distance
                        weight, first, second = weight + gamma, first + weighted, fma(weighted, distance, second)
                add_band(sums, (track, 0, state), weight)
                add_band(sums, (track, 1, state), first)
                add_band(sums, (track, 2, state), second)


@jit
def _statistics(first: int, last: int, values: Any, formula: Any, gamma: Any, least: float, sums: Any) -> None:
    copies, tracks, kinds, states = sums.shape
    at_once = max(1, _TILE // states)
    tile = np.zeros(at_once * states + BAND)
    for copy in range(first, last):
        padded, end = np.zeros((tracks, kinds, (states + BAND - 1) & -BAND)), len(gamma) * (copy + 1) // copies
        for start in range(len(gamma) * copy // copies, end, at_once):
            count = min(at_once, end - start)
            for at in range(count * states):
                value = get(gamma, (start, at))  # It is contiguous, so a row runs on into the next.
                put(tile, at, value if value > least else 0.0)
            _add_tile(values, start, count, formula.quadratic, tile, states, padded)
        for track in range(tracks):
            for kind in range(kinds):
                for state in range(states):
                    put(sums, (copy, track, kind, state), get(padded, (track, kind, state)))


EMISSION_STATISTICS = Operation(
    "emission_statistics",
    _statistics,
    lambda call: Launch(
        min(ceil_div(call.gamma.size, _LEAST_PER_BLOCK), _BLOCKS_PER_WORKER * call.gpu.workers), THREADS
    ),
    every(Value=VALUE_TYPES),
    {"THREADS": THREADS},
)

"""One step of the recurrence on the CPU, for LANES pieces at once.

A *row* holds a vector of lanes for each node. `ahead` is the row of the emitting states before they emit.
A step multiplies it by the emissions (`emit`), then fills in the silent states and makes the next `ahead`
(`advance`). The backward recurrence is the same step on the reversed graph.

`ring` is a constant wherever these are inlined.
"""

from typing import Any

import numpy as np

from gpukern.devices import inline, jit
from gpukern.devices.simd import (
    HAS_AVX512,
    bits,
    convert,
    fma,
    full,
    get,
    keep_loops,
    lane,
    load,
    maximum,
    minimum,
    permute,
    put,
    reinterpret,
    store,
    where,
)
from gpukern.hmm.plain.chunks import BEGIN, ENTRY, EXIT, LENGTH
from gpukern.hmm.plain.semirings import (
    LANES,
    LN2,
    LOG,
    RESCALE_BELOW,
    SAFE_SUM,
    SAFE_TOP,
    SCALED,
    SHIFT_BELOW,
    exp_lanes,
    log_lanes,
    times,
    zero,
)

# The vectors of a group's `fields`: the columns of its pieces, then room to work in.
BEGINS, LENGTHS, ENTRIES, EXITS = (column * LANES for column in (BEGIN, LENGTH, ENTRY, EXIT))
WORDS, SEEN, SPARE, FIELDS = (place * LANES for place in range(4, 8))

BAND_LANES = LANES if HAS_AVX512 else LANES // 2  # So that the sums of four states stay in registers.
_SMALL_TABLE = 24  # Up to this many observations, emissions are picked from registers: protein has 21.
_SAFE_BITS = np.float64(SAFE_SUM).view(np.uint64)


@jit
def aligned(array: Any) -> Any:
    """`array` from its first cache line on: a vector that straddles two costs twice as much."""
    return array[(-np.int64(array.ctypes.data) & 63) // array.itemsize :]


@jit
def new_rows(nodes: int) -> Any:
    return aligned(np.empty(nodes * LANES + 8))


@jit
def emission_lookup(emissions: Any) -> Any:
    """The emissions as `emit` takes them: flat, their shape, and by state where the table is small."""
    keep_loops()
    observations, emitting = emissions.shape
    by_state = new_rows(2 * emitting)
    for state in range(emitting):
        for observation in range(min(observations, _SMALL_TABLE)):
            put(by_state, state * _SMALL_TABLE + observation, emissions[observation, state])
    return emissions.reshape(-1), observations, emitting, by_state


@inline
def open_group(pieces: Any, order: Any, group: int, fields: Any) -> int:
    """Read a group's pieces, longest first, and count them. Spare lanes get the length 0."""
    keep_loops()
    count = min(LANES, len(order) - group * LANES)
    for i in range(LANES):
        piece = get(order, group * LANES + min(i, count - 1))
        for column in range(4):
            put(fields, column * LANES + i, pieces[piece, column])
        if i >= count:
            put(fields, LENGTHS + i, 0)
    return count


@inline
def spread(vectors: Any, fields: Any, column: int, otherwise: Any, row: Any) -> None:
    """Fill each lane of `row` with the vector that its piece names in `column`."""
    keep_loops()
    for i in range(LANES):
        chosen = get(fields, column + i)
        vector = otherwise if chosen < 0 else vectors[chosen]
        for state in range(len(vector)):
            put(row, state * LANES + i, get(vector, state))


@inline
def observe(data: Any, width: int, fields: Any, direction: int, step: int, held: int) -> Any:
    """Each lane's observation at `step`, and which eight bytes of the pieces are now held.

    A lane past the end of its piece sees some other valid observation.
    """
    keep_loops()
    byte = step * width
    if byte >> 3 != held:
        held = byte >> 3
        for i in range(LANES):
            at = get(fields, BEGINS + i) * width + 8 * held
            if direction < 0:
                at += get(fields, LENGTHS + i) * width - 16 * held - 8
            word = 0
            if 0 <= at <= len(data) - 8:
                word = lane(reinterpret(load(data, at, 8), np.int64), 0)
            else:
                inside = max(at, 0)
                while inside < min(at + 8, len(data)):
                    word |= np.int64(get(data, inside)) << 8 * (inside - at)
                    inside += 1
            put(fields, WORDS + i, word)
    within = byte & 7 if direction > 0 else 8 - width - (byte & 7)
    return (load(fields, WORDS, LANES) >> 8 * within) & ((1 << 8 * width) - 1), held


@inline
def emit(
    ring: int, lookup: Any, seen: Any, fields: Any, ahead: Any, rows: Any, row: int, scale: Any, least: Any
) -> Any:
    """Make the row's emitting states, rescaled if they have shrunk. Gives the new log scale and least sum."""
    keep_loops()
    table, observations, emitting, by_state = lookup
    if observations > _SMALL_TABLE:
        store(fields, SEEN, seen * emitting)
        for state in range(emitting):
            for i in range(LANES):
                put(rows, row + state * LANES + i, get(table, get(fields, SEEN + i) + state))
    top = zero(ring)
    for state in range(emitting):
        if observations > _SMALL_TABLE:
            emission = load(rows, row + state * LANES, LANES)
        else:
            emission = permute(load(by_state, state * _SMALL_TABLE, 8), seen)
            if observations > 8:
                emission = where(seen < 8, emission, permute(load(by_state, state * _SMALL_TABLE + 8, 8), seen))
                emission = where(seen < 16, emission, permute(load(by_state, state * _SMALL_TABLE + 16, 8), seen))
        value = times(ring, load(ahead, state * LANES, LANES), emission)
        store(rows, row + state * LANES, value)
        top = maximum(top, value)
    alive = top > zero(ring)
    if bits(alive & (top < (RESCALE_BELOW if ring == SCALED else SHIFT_BELOW))):
        if ring == SCALED:
            least = where(alive & (top < SAFE_TOP), 0, least)
            exponent = where(alive, reinterpret(top, np.int64) >> 52, 1023)
            factor = reinterpret((2046 - exponent) << 52, top)
            scale += convert(exponent - 1023, top)
        else:
            factor = where(alive, 0.0 - top, 0.0)
            scale -= factor
        for state in range(emitting):
            store(rows, row + state * LANES, times(ring, load(rows, row + state * LANES, LANES), factor))
    return scale, least


@inline
def _add_edge(ring: int, total: Any, value: Any, weight: float) -> Any:
    return fma(value, weight, total) if ring == SCALED else maximum(value + weight, total)


@inline
def _sum_into(ring: int, graph: Any, node: int, rows: Any, row: int) -> Any:
    keep_loops()
    firsts, degrees, sources, weights = graph
    first = get(firsts, node)
    last = first + get(degrees, node)
    total = zero(ring)
    for edge in range(first, last):
        total = _add_edge(ring, total, load(rows, row + get(sources, edge) * LANES, LANES), get(weights, edge))
    if ring == LOG and last - first > 1:
        shares = full(LANES, 0.0, total)
        for edge in range(first, last):
            shares += exp_lanes(load(rows, row + get(sources, edge) * LANES, LANES) + get(weights, edge) - total)
        total += log_lanes(shares)
    return total


@inline
def lower(ring: int, least: Any, value: Any) -> Any:
    return minimum(least, reinterpret(value, least)) if ring == SCALED else least


@inline
def is_dense(graph: Any, emitting: int) -> bool:
    firsts, _, sources, _ = graph
    return len(firsts) == emitting and len(sources) == 2 * emitting * emitting


@inline
def banded(ring: int, graph: Any, emitting: int) -> int:
    """How many states go four at a time, sharing loads, which they can when every edge is there."""
    return emitting & -4 if ring != LOG and is_dense(graph, emitting) else 0


@inline
def advance(ring: int, graph: Any, emitting: int, rows: Any, row: int, ahead: Any, least: Any) -> Any:
    """Make the row's silent states, and from the whole row the next `ahead`. Gives the new least sum."""
    keep_loops()
    firsts, _, _, weights = graph
    for node in range(emitting, len(firsts)):
        store(rows, row + node * LANES, _sum_into(ring, graph, node, rows, row))
    in_bands = banded(ring, graph, emitting)
    for band in range(in_bands >> 2):
        first = get(firsts, 4 * band)
        for part in range(0, LANES, BAND_LANES):
            a = b = c = d = full(BAND_LANES, lane(zero(ring), 0), rows)
            for source in range(emitting):
                value = load(rows, row + source * LANES + part, BAND_LANES)
                a = _add_edge(ring, a, value, get(weights, first + source))
                b = _add_edge(ring, b, value, get(weights, first + source + emitting))
                c = _add_edge(ring, c, value, get(weights, first + source + 2 * emitting))
                d = _add_edge(ring, d, value, get(weights, first + source + 3 * emitting))
            at = 4 * band * LANES + part
            store(ahead, at, a)
            store(ahead, at + LANES, b)
            store(ahead, at + 2 * LANES, c)
            store(ahead, at + 3 * LANES, d)
    for node in range(in_bands if ring == SCALED else 0):
        least = lower(ring, least, load(ahead, node * LANES, LANES))
    for node in range(in_bands, emitting):
        total = _sum_into(ring, graph, node, rows, row)
        store(ahead, node * LANES, total)
        least = lower(ring, least, total)
    return least


@inline
def dot(ring: int, emitting: int, rows: Any, row: int, other: Any) -> Any:
    keep_loops()
    total = zero(ring)
    for state in range(emitting):
        term = times(ring, load(rows, row + state * LANES, LANES), load(other, state * LANES, LANES))
        total = total + term if ring == SCALED else maximum(total, term)
    if ring == LOG:
        shares = full(LANES, 0.0, total)
        for state in range(emitting):
            shares += exp_lanes(load(rows, row + state * LANES, LANES) + load(other, state * LANES, LANES) - total)
        total += log_lanes(shares)
    return total


@inline
def hand_over(ring: int, ahead: Any, fields: Any, i: int, top: float, vectors: Any) -> None:
    """Leave lane i of `ahead`, over `top`, in its piece's exit vector, if it has one."""
    keep_loops()
    if get(fields, EXITS + i) >= 0:
        vector = vectors[get(fields, EXITS + i)]
        for state in range(len(vector)):
            value = get(ahead, state * LANES + i)
            put(vector, state, value / top if ring == SCALED else value - top)


@inline
def logarithm(ring: int, value: Any, scale: Any) -> Any:
    return fma(scale, LN2, log_lanes(value)) if ring == SCALED else value + scale


@inline
def if_safe(least: Any, score: Any) -> Any:
    return where(least < _SAFE_BITS, np.nan, score)


@inline
def fresh() -> Any:
    """The log scale and the least sum at the start of a piece."""
    return full(LANES, 0.0, np.float64), full(LANES, _SAFE_BITS, np.uint64)


@inline
def write_state(paths: Any, width: int, place: int, state: int) -> None:
    if width == 1:
        put(paths, place, state)
    else:
        put(paths, 2 * place, state)
        put(paths, 2 * place + 1, state >> 8)

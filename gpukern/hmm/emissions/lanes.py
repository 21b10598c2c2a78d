"""Emissions that the plain engine's CPU loops compute as they go, for the LANES chunks that a thread runs at once.

This gives what `rows_loop.py` and `statistics_loop.py` give, but a vector has a lane for each chunk, as the engine
needs it, and no row leaves the cache. The rows are made for a block of BLOCK steps at a time. `chunks` holds each
lane's first position and then each lane's length. A lane past the end of its chunk sees some other valid position.
"""

from typing import Any, NamedTuple

import numpy as np

from gpukern.devices import Array, inline, jit, simd
from gpukern.devices.simd import convert, fma, full, get, keep_loops, load, maximum, put, store, where
from gpukern.hmm.emissions.rows_loop import BAND, LEAST_LOG, Formula
from gpukern.hmm.emissions.statistics_loop import POWERS, add_band
from gpukern.hmm.probabilities import exp_lanes

LANES = 16  # The chunks that a CPU thread works on at once.
BLOCK = 8
_AHEAD = 4  # Values are fetched this many blocks early, since the processor cannot follow so many streams.
_EVEN, _ODD = simd.shuffler(0, 4, 2, 6), simd.shuffler(1, 5, 3, 7)
_LOW, _HIGH = simd.shuffler(0, 1, 4, 5), simd.shuffler(2, 3, 6, 7)
_FIRST, _SECOND, _THIRD, _FOURTH = (simd.shuffler(*range(first, first + BAND)) for first in range(0, LANES, BAND))


class Source(NamedTuple):
    """What the rows are computed from."""

    values: Array
    formula: Formula
    adds_shifts: bool = True  # Whether a chunk's score includes its shifts.


class Lanes(NamedTuple):
    """A thread's source, and its memory. Each entry of the arrays is a vector."""

    values: Any
    quadratic: Any
    lookup: Any
    columns: Any
    states: int
    adds_shifts: bool
    rows: Any  # [step, state]
    row_mask: int  # Step t has the row t & row_mask, so that either all are kept or only a block's.
    transposed: Any  # The values, as [step, track].
    value_mask: int
    shifts: Any  # [step of the block]
    sums: Any  # The statistics, with BAND lanes each for a quadratic formula. For a lookup they are like it.


@jit
def new_lanes(source: Source, states: int, kept_steps: int, counting: bool) -> Lanes:
    """`kept_steps` of rows stay for a backward pass, and their values too if it is `counting`."""
    values, (quadratic, lookup, columns), adds_shifts = source
    steps, tracks = (kept_steps | (BLOCK - 1)) + 1, values.shape[1]
    value_steps = steps if counting and quadratic is not None else BLOCK
    size = tracks * POWERS * states * BAND if lookup is None else lookup.size
    sums = simd.scratch(size * counting, np.float64)
    for at in range(len(sums)):
        put(sums, at, 0.0)
    return Lanes(
        values, quadratic, lookup, columns, states, adds_shifts,
        simd.scratch((steps * states + BAND) * LANES, np.float64), -1 if steps > BLOCK else BLOCK - 1,
        simd.scratch(value_steps * tracks * LANES, np.float64), -1 if value_steps > BLOCK else BLOCK - 1,
        simd.scratch(BLOCK * LANES, np.float64), sums,
    )  # fmt: skip


@inline
def _transposed(a: Any, b: Any, c: Any, d: Any) -> Any:
    even, odd, lower_even, lower_odd = _EVEN(a, b), _ODD(a, b), _EVEN(c, d), _ODD(c, d)
    return _LOW(even, lower_even), _LOW(odd, lower_odd), _HIGH(even, lower_even), _HIGH(odd, lower_odd)


@inline
def _store_transposed(array: Any, at: int, a: Any, b: Any, c: Any, d: Any, apart: int = LANES) -> None:
    """The first lanes of the four go to `array[at:]`, the second lanes `apart` further on, and so on."""
    for vector in _transposed(a, b, c, d):
        store(array, at, vector)
        at += apart


@inline
def transpose_row(row: Any, states: int, by_lane: Any) -> int:
    """Write a row as lanes × states. Both must have room for whole bands, and it gives how many states that is."""
    keep_loops()
    padded = (states + BAND - 1) & -BAND
    for state in range(0, states, BAND):
        for first in range(0, LANES, BAND):
            at = state * LANES + first
            a, b = load(row, at, BAND), load(row, at + LANES, BAND)
            c, d = load(row, at + 2 * LANES, BAND), load(row, at + 3 * LANES, BAND)
            _store_transposed(by_lane, first * padded + state, a, b, c, d, padded)
    return padded


@inline
def _place(chunks: Any, i: int, step: int, forward: bool, positions: int) -> int:
    place = get(chunks, i) + (step if forward else get(chunks, LANES + i) - 1 - step)
    return min(max(place, 0), positions - 1)


@inline
def _transpose_values(values: Any, chunks: Any, step: int, forward: bool, out: Any, at: int) -> None:
    """Those of the block that begins at `step`, in the order of their positions."""
    keep_loops()
    positions, tracks = values.shape
    ahead = (BLOCK if forward else -BLOCK) * _AHEAD * tracks
    for first in range(0, LANES, BAND):
        places = load(chunks, first, BAND) + step
        if not forward:
            places += load(chunks, LANES + first, BAND) - (2 * step + BLOCK)
        if simd.bits((places < 0) | (places > positions - BLOCK)):
            for i in range(first, first + BAND):
                for row in range(BLOCK):
                    place = _place(chunks, i, step + (row if forward else BLOCK - 1 - row), forward, positions)
                    for track in range(tracks):
                        put(out, at + (row * tracks + track) * LANES + i, get(values, (place, track)))
            continue
        a, b, c, d = simd.lane(places, 0), simd.lane(places, 1), simd.lane(places, 2), simd.lane(places, 3)
        for k in range(0, BLOCK * tracks, BAND):  # The values are contiguous, so a row runs on into the next.
            if not k & BAND:
                for place in a, b, c, d:
                    simd.prefetch(values, (place, k + ahead))
            _store_transposed(
                out, at + k * LANES + first,
                convert(load(values, (a, k), BAND), out), convert(load(values, (b, k), BAND), out),
                convert(load(values, (c, k), BAND), out), convert(load(values, (d, k), BAND), out),
            )  # fmt: skip


@inline
def _look_up(lanes: Lanes, chunks: Any, step: int, forward: bool, row: int) -> None:
    """The padding of the last band is overwritten by the next row."""
    keep_loops()
    values, lookup, (positions, tracks) = lanes.values, lanes.lookup, lanes.values.shape
    for first in range(0, LANES, BAND):
        p, q = _place(chunks, first, step, forward, positions), _place(chunks, first + 1, step, forward, positions)
        r, s = _place(chunks, first + 2, step, forward, positions), _place(chunks, first + 3, step, forward, positions)
        for state in range(0, lanes.states, BAND):
            a = b = c = d = full(BAND, 0.0, lookup)
            for track in range(tracks):
                a += load(lookup, (track, get(values, (p, track)), state), BAND)
                b += load(lookup, (track, get(values, (q, track)), state), BAND)
                c += load(lookup, (track, get(values, (r, track)), state), BAND)
                d += load(lookup, (track, get(values, (s, track)), state), BAND)
            _store_transposed(lanes.rows, row + state * LANES + first, a, b, c, d)


@inline
def _quadratic(quadratic: Any, x: Any, at: int, state: int, some_missing: bool) -> Any:
    keep_loops()
    total = full(LANES, 0.0, x)
    for track in range(len(quadratic)):
        distance = load(x, at + track * LANES, LANES) - get(quadratic, (track, 2, state))
        term = fma(distance * get(quadratic, (track, 1, state)), distance, get(quadratic, (track, 0, state)))
        total += where(term == term, term, 0.0) if some_missing else term
    return total


@inline
def _log_row(lanes: Lanes, at: int, row: int) -> Any:
    """Write a step's logarithms from its transposed values, unless they were looked up. Gives the largest."""
    keep_loops()
    rows, x = lanes.rows, lanes.transposed
    top, check = full(LANES, -np.inf, rows), full(LANES, 0.0, rows)  # `check` becomes NaN if any value is.
    for track in range(lanes.values.shape[1] if lanes.lookup is None else 0):
        check += load(x, at + track * LANES, LANES)
    some_missing = simd.bits(check != check) != 0
    for state in range(lanes.states):
        total = full(LANES, 0.0, rows)
        if lanes.quadratic is not None:
            if some_missing:  # Each call is compiled for its own case.
                total = _quadratic(lanes.quadratic, x, at, state, True)
            else:
                total = _quadratic(lanes.quadratic, x, at, state, False)
        if lanes.columns is not None:
            total = load(x, at + get(lanes.columns, state) * LANES, LANES)
            total = where(check == check, where(total > -np.inf, maximum(total, LEAST_LOG), total), 0.0)
        if lanes.lookup is not None:
            total = load(rows, row + state * LANES, LANES)
        store(rows, row + state * LANES, total)
        top = maximum(total, top)
    return top


@inline
def row_of(lanes: Lanes, step: int) -> int:
    """Where a step's row begins in `rows`."""
    return (step & lanes.row_mask) * lanes.states * LANES


@inline
def compute_block(lanes: Lanes, chunks: Any, step: int, forward: bool, logs: bool) -> None:
    """The rows and shifts of the block that begins at `step`, as logarithms or as probabilities like a `Table`'s."""
    keep_loops()
    rows, size = lanes.rows, lanes.values.shape[1] * LANES
    at = (step & lanes.value_mask) * size
    if lanes.lookup is None:
        _transpose_values(lanes.values, chunks, step, forward, lanes.transposed, at)
    for within in range(BLOCK):
        row = row_of(lanes, step + within)
        if lanes.lookup is not None:
            _look_up(lanes, chunks, step + within, forward, row)
        top = _log_row(lanes, at + (within if forward else BLOCK - 1 - within) * size, row)
        shift = where(top > -np.inf, top, 0.0)
        store(lanes.shifts, within * LANES, shift * np.float64(lanes.adds_shifts))
        for place in range(row, row + lanes.states * LANES, LANES):
            value = load(rows, place, LANES) - shift
            if not logs:  # A Gaussian has no true zeros.
                power = exp_lanes(value)
                value = power if lanes.quadratic is not None else where(value > -np.inf, power, -0.0)
            store(rows, place, value)


@inline
def shift_of(lanes: Lanes, step: int) -> Any:
    """That of a step of the latest block."""
    return load(lanes.shifts, (step & (BLOCK - 1)) * LANES, LANES)


@inline
def log_emission(lanes: Lanes, place: int, state: int) -> float:
    """One state's at one position, without a shift."""
    keep_loops()
    total, missing = 0.0, False
    for track in range(lanes.values.shape[1]):
        value = get(lanes.values, (place, track))
        if lanes.lookup is not None:
            total += get(lanes.lookup, (track, value, state))
        missing |= np.isnan(value)
        if lanes.quadratic is not None and not np.isnan(value):
            distance = value - get(lanes.quadratic, (track, 2, state))
            square = distance * get(lanes.quadratic, (track, 1, state)) * distance
            total += square + get(lanes.quadratic, (track, 0, state))
    if lanes.columns is not None and not missing:
        return max(get(lanes.values, (place, get(lanes.columns, state))), LEAST_LOG)
    return total


@inline
def _add_quarters(sums: Any, at: int, v: Any) -> None:
    add_band(sums, at, (_FIRST(v, v) + _SECOND(v, v)) + (_THIRD(v, v) + _FOURTH(v, v)))


@inline
def add_statistics(lanes: Lanes, chunks: Any, step: int, gamma: Any, by_lane: Any) -> None:
    """Add those of a step of a forward run, for the lanes whose chunks have it. `by_lane` is room for a row."""
    keep_loops()
    states, tracks = lanes.states, lanes.values.shape[1]
    if lanes.quadratic is not None:
        inside = load(chunks, LANES, LANES) > step
        for track in range(tracks):
            x = load(lanes.transposed, ((step & lanes.value_mask) * tracks + track) * LANES, LANES)
            counts, at = inside & (x == x), track * POWERS * states * BAND
            all_count, x = simd.bits(counts) == (1 << LANES) - 1, where(counts, x, 0.0)
            for state in range(states):
                weight = load(gamma, state * LANES, LANES)
                if not all_count:
                    weight = where(counts, weight, 0.0)
                distance = x - get(lanes.quadratic, (track, 2, state))
                _add_quarters(lanes.sums, at + state * BAND, weight)
                _add_quarters(lanes.sums, at + (states + state) * BAND, weight * distance)
                _add_quarters(lanes.sums, at + (2 * states + state) * BAND, weight * distance * distance)
    if lanes.lookup is not None:
        _, levels, padded = lanes.lookup.shape
        transpose_row(gamma, states, by_lane)
        for i in range(LANES):
            for track in range(tracks if get(chunks, LANES + i) > step else 0):
                at = (track * levels + get(lanes.values, (get(chunks, i) + step, track))) * padded
                for state in range(0, states, BAND):
                    add_band(lanes.sums, at + state, load(by_lane, i * padded + state, BAND))


@inline
def move_statistics(lanes: Lanes, out: Any) -> None:
    """Add the sums to `out`, as tracks × kinds × states, and empty them."""
    keep_loops()
    sums, states = lanes.sums, lanes.states
    if lanes.quadratic is not None:
        for entry in range(len(sums) // BAND):
            put(out, entry, get(out, entry) + simd.total(load(sums, entry * BAND, BAND)))
    if lanes.lookup is not None:
        padded = lanes.lookup.shape[2]
        for kind in range(len(sums) // padded):
            for state in range(states):
                put(out, kind * states + state, get(out, kind * states + state) + get(sums, kind * padded + state))
    for at in range(len(sums)):
        put(sums, at, 0.0)

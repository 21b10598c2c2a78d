"""Forward and backward over pieces, for posteriors or counts. `hmm_smooth.cu` describes the arguments."""

import functools
from typing import Any

import numpy as np

from gpukern.devices import Operation, every, inline, jit
from gpukern.devices.simd import bits, fma, full, get, keep_loops, lane, load, maximum, put, store, total, where
from gpukern.hmm.plain import lanes
from gpukern.hmm.plain.lanes import BAND_LANES, BEGINS, ENTRIES, EXITS, FIELDS, LENGTHS, SEEN, SPARE
from gpukern.hmm.plain.semirings import LANES, LOG, SCALED, exp_lanes, times, zero
from gpukern.hmm.plain.tuning import TALLY_STEPS, TEAMS, launch
from gpukern.hmm.results import NEAR_TIE

TABLE, TRACK, BEST, COUNTS, PIECE_COUNTS = range(5)


@inline
def _add_counts(out: Any, at: int, spacing: int, count: int, values: Any) -> None:
    """Add each lane to its own row of counts, or with a spacing of 0 all to one."""
    keep_loops()
    if spacing:
        for i in range(count):
            put(out, at + i * spacing, get(out, at + i * spacing) + lane(values, i))
    else:
        put(out, at, get(out, at) + total(values))


@inline
def _tally(
    ring: int, graph: Any, emitting: int, steps: int, stride: int, rows: Any, row: int, later: Any,
    out: Any, at: int, spacing: int, count: int,
) -> None:  # fmt: skip
    """Count the edges of the reversed graph over some steps, from their forward and backward rows."""
    keep_loops()
    firsts, degrees, sources, weights = graph
    in_bands = lanes.banded(ring, graph, emitting)
    for band in range(in_bands >> 2):
        for source in range(emitting):
            for part in range(0, LANES, BAND_LANES):
                a = b = c = d = full(BAND_LANES, 0.0, rows)
                for step in range(steps):
                    value = load(later, step * stride + source * LANES + part, BAND_LANES)
                    here = row + step * stride + 4 * band * LANES + part
                    a = fma(load(rows, here, BAND_LANES), value, a)
                    b = fma(load(rows, here + LANES, BAND_LANES), value, b)
                    c = fma(load(rows, here + 2 * LANES, BAND_LANES), value, c)
                    d = fma(load(rows, here + 3 * LANES, BAND_LANES), value, d)
                edge, filled = 4 * band * emitting + source, min(BAND_LANES, count - part)
                for used in a, b, c, d:
                    _add_counts(out, at + part * spacing + edge, spacing, filled, used * get(weights, edge))
                    edge += emitting
    for node in range(in_bands, len(firsts)):
        mirrored = node if node < emitting else len(firsts) - 1 + emitting - node
        for edge in range(get(firsts, node), get(firsts, node) + get(degrees, node)):
            used, weight = full(LANES, 0.0, rows), get(weights, edge)
            for step in range(steps):
                before = load(rows, row + step * stride + mirrored * LANES, LANES)
                value = load(later, step * stride + get(sources, edge) * LANES, LANES)
                used = fma(before, value, used) if ring == SCALED else used + exp_lanes(before + value + weight)
            _add_counts(out, at + edge, spacing, count, used * weight if ring == SCALED else used)


@inline
def _count_states(
    shares: Any, emitting: int, fields: Any, seen: Any, step: int, owning: int, out: Any, at: int,
    spacing: int,
) -> None:  # fmt: skip
    """Count the emissions of a step, and the states at a record's first and last symbol."""
    keep_loops()
    store(fields, SEEN, (seen + 2) * emitting + at)
    for i in range(owning):
        if get(fields, LENGTHS + i) > step:
            place = get(fields, SEEN + i) + i * spacing
            for state in range(emitting):
                put(out, place + state, get(out, place + state) + get(shares, state * LANES + i))
    if step == 0 or bits(load(fields, LENGTHS, LANES) == step + 1):
        for i in range(owning):
            opens = step == 0 and get(fields, ENTRIES + i) == 0
            closes = step + 1 == get(fields, LENGTHS + i) and get(fields, EXITS + i) < 0
            for state in range(emitting):
                place, share = at + i * spacing + state, get(shares, state * LANES + i)
                put(out, place, get(out, place) + opens * share)
                put(out, place + emitting, get(out, place + emitting) + closes * share)


@inline
def _write_posteriors(
    output: int, shares: Any, emitting: int, fields: Any, step: int, count: int,
    columns: Any, labels: Any, chosen: Any, origin: int, out: Any, paths: Any, width: int,
) -> None:  # fmt: skip
    keep_loops()
    if output != TABLE:
        value = full(LANES, 0.0, shares)
        for state in range(emitting):
            share = load(shares, state * LANES, LANES)
            value = fma(share, get(chosen, state), value) if output == TRACK else maximum(value, share)
        if output == BEST:
            best = full(LANES, 0, fields)
            for state in range(emitting - 1, -1, -1):
                best = where(load(shares, state * LANES, LANES) >= value * NEAR_TIE, get(labels, state), best)
            store(fields, SEEN, best)
        store(shares, 0, value)
    for i in range(count):
        if get(fields, LENGTHS + i) > step:
            place = get(fields, BEGINS + i) + step - origin
            if output == TABLE:
                for column in range(len(columns)):
                    put(out, place * len(columns) + column, get(shares, get(columns, column) * LANES + i))
            elif output == TRACK:
                put(out, place, get(shares, i))
            else:
                lanes.write_state(paths, width, place, get(fields, SEEN + i))


@functools.cache
def _loop(ring: int) -> Any:
    @jit
    def smooth(
        first: int, last: int, slots: int, pieces: Any, order: Any, observations: Any,
        firsts: Any, degrees: Any, sources: Any, weights: Any, emissions: Any, vectors: Any, closing: Any,
        scores: Any, output: int, columns: Any, labels: Any, chosen: Any, scratch: Any,
        origin: int, table: Any, paths: Any,
    ) -> None:  # fmt: skip
        keep_loops()
        nodes, emitting = len(firsts) // 2, len(closing)
        forward = firsts[nodes:], degrees[nodes:], sources, weights
        backward = firsts[:nodes], degrees[:nodes], sources, weights
        data, width = observations.reshape(-1), observations.shape[1]
        lookup, fields = lanes.emission_lookup(emissions), lanes.new_rows(FIELDS // LANES).view(np.int64)
        ahead, ends, shares = lanes.new_rows(emitting), lanes.new_rows(emitting), lanes.new_rows(nodes)
        out, path_bytes = table.reshape(-1), paths.reshape(-1)
        stride = (nodes | 1) * LANES  # Rows a power of two apart would evict each other from the cache.
        kept = TALLY_STEPS - 1 if output >= COUNTS else 0
        spacing = table.shape[1] if output == PIECE_COUNTS else 0
        for node in range(nodes):
            store(shares, node * LANES, full(LANES, 0.0, shares))
        for slot in range(first, last):
            later = lanes.aligned(scratch[slot * (len(scratch) // slots) :])  # The last few backward rows.
            rows = later[TALLY_STEPS * stride :]
            for group in range(slot, (len(order) + LANES - 1) // LANES, slots):
                count = lanes.open_group(pieces, order, group, fields)
                at = (group * LANES if spacing else slot) * table.shape[1]
                lanes.spread(vectors, fields, ENTRIES, closing, ahead)
                lanes.spread(vectors, fields, EXITS, closing, ends)
                lengths = load(fields, LENGTHS, LANES)
                # SPARE holds each lane's steps: a piece with an exit runs one symbol past its end.
                stops = (load(fields, EXITS, LANES) < 0) | (lengths == 0)
                store(fields, SPARE, where(stops, lengths, lengths + 1))
                steps = get(fields, LENGTHS) + 1
                (scale, least), held, score = lanes.fresh(), -1, zero(LOG)
                # Forward, keeping every row.
                for step in range(steps):
                    seen, held = lanes.observe(data, width, fields, 1, step, held)
                    scale, least = lanes.emit(ring, lookup, seen, fields, ahead, rows, step * stride, scale, least)
                    least = lanes.advance(ring, forward, emitting, rows, step * stride, ahead, least)
                    ending = load(fields, SPARE, LANES) == step + 1
                    if bits(ending):
                        whole = lanes.dot(ring, emitting, rows, step * stride, ends)
                        found = lanes.logarithm(ring, whole, scale)
                        score = where(ending, lanes.if_safe(lanes.lower(ring, least, whole), found), score)
                # Backward. A lane holds zeros until the step at which its piece ends.
                scale, least = lanes.fresh()
                for node in range(nodes):
                    store(later, ((steps - 1) & kept) * stride + node * LANES, zero(ring))
                    store(ahead, min(node, emitting - 1) * LANES, zero(ring))
                for step in range(steps - 1, -1, -1):
                    row, after = step * stride, (step & kept) * stride
                    ending = load(fields, SPARE, LANES) == step + 1
                    if bits(ending):
                        for state in range(emitting):
                            value = where(ending, load(ends, state * LANES, LANES), load(ahead, state * LANES, LANES))
                            store(ahead, state * LANES, value)
                    # Each step's posteriors are divided by their own sum, so the scales cancel.
                    whole = lanes.dot(ring, emitting, rows, row, ahead)
                    least = lanes.lower(ring, least, whole)
                    inverse = where(whole > zero(ring), 1.0 / whole if ring == SCALED else 0.0 - whole, zero(ring))
                    for state in range(emitting):
                        value = times(ring, load(ahead, state * LANES, LANES), inverse)
                        value = times(ring, value, load(rows, row + state * LANES, LANES))
                        store(shares, state * LANES, value + 0.0 if ring == SCALED else exp_lanes(value))
                    seen, held = lanes.observe(data, width, fields, 1, step, held)
                    if output < COUNTS:
                        _write_posteriors(
                            output, shares, emitting, fields, step, count,
                            columns, labels, chosen, origin, out, path_bytes, paths.shape[1],
                        )  # fmt: skip
                    else:
                        _count_states(shares, emitting, fields, seen, step, count, out, at, spacing)
                        for node in range(nodes):
                            value = load(later, after + node * LANES, LANES)
                            store(later, after + node * LANES, times(ring, value, inverse))
                        if step & kept == 0:
                            block = min(TALLY_STEPS, steps - step)
                            _tally(
                                ring, backward, emitting, block, stride, rows, row, later,
                                out, at + (2 + len(emissions)) * emitting, spacing, count,
                            )  # fmt: skip
                    if step:
                        after = ((step - 1) & kept) * stride
                        scale, least = lanes.emit(ring, lookup, seen, fields, ahead, later, after, scale, least)
                        least = lanes.advance(ring, backward, emitting, later, after, ahead, least)
                score = where(score > -np.inf, lanes.if_safe(least, score), score)
                for i in range(count):
                    put(scores, get(order, group * LANES + i), lane(score, i))

    return smooth


SMOOTH = Operation(
    "hmm_smooth",
    lambda ring, states, counting: _loop(ring),
    launch,
    every(ring=(SCALED, LOG), states=TEAMS, counting=(0, 1)),
)

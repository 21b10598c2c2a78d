"""Viterbi's recurrence and traceback over pieces. `hmm_trace.cu` describes the arguments."""

from typing import Any

import numpy as np

from gpukern.devices import Operation, every, inline, jit
from gpukern.devices.simd import (
    bits,
    convert,
    fma,
    full,
    get,
    keep_loops,
    load,
    maximum,
    permute,
    put,
    reinterpret,
    store,
    where,
)
from gpukern.hmm.plain import lanes
from gpukern.hmm.plain.lanes import BEGINS, ENTRIES, FIELDS, LENGTHS, SEEN, SPARE
from gpukern.hmm.plain.semirings import LANES, MAX, zero
from gpukern.hmm.plain.tuning import TEAMS, launch

# When every edge is there, each state's best score is above -1024: the row's top is above -32, and no log weight
# is below -745. Eleven bits below the grid of 2 ** -32 are then spare. With a tag in them that falls as the
# source rises, a plain maximum finds the best edge too, in half the instructions.
_TAGS, _TAG_UNIT = 2047, 2.0**-43


@inline
def _best_into(graph: Any, node: int, row: Any, pointers: Any, at: int) -> Any:
    """The best way into a node. Its pointer is that edge's rank among the node's edges."""
    keep_loops()
    firsts, degrees, sources, weights = graph
    first = get(firsts, node)
    best, which = zero(MAX), full(LANES, 0, np.int16)
    for rank in range(get(degrees, node)):
        value = load(row, get(sources, first + rank) * LANES, LANES) + get(weights, first + rank)
        which = where(value > best, rank, which)
        best = maximum(value, best)
    store(pointers, at + node * LANES, which)
    return best


@inline
def _best_state(row: Any, i: int, closing: Any, closes: bool) -> int:
    """The first of the best states in lane i, or -1 if none is possible."""
    keep_loops()
    found, best = -1, -np.inf
    for state in range(len(closing)):
        value = get(row, state * LANES + i) + (get(closing, state) if closes else 0.0)
        if value > best:
            found, best = state, value
    return found


@inline
def _step_back(graph: Any, emitting: int, tagged: bool, pointers: Any, at: int, node: Any, total: float) -> Any:
    """The emitting state before `node` on the best path, and `total` plus the log weights between them."""
    firsts, _, sources, log_weights = graph
    while True:
        rank = np.int64(get(pointers, at + node * LANES))
        edge = get(firsts, node) + rank
        total += get(log_weights, edge)
        if tagged:
            return rank, total
        node = np.int64(get(sources, edge))
        if node < emitting:
            return node, total


@inline
def _walk_in_lanes(
    data: Any, width: int, fields: Any, sums: Any, pointers: Any, emitting: int, logs: Any, out: Any
) -> None:
    """The traceback of all lanes at once, for a dense model whose tables fit in registers.

    `logs` has, for each state, eight log weights by source and then eight log emissions.
    """
    keep_loops()
    lengths, node, total = load(fields, LENGTHS, LANES), load(fields, SPARE, LANES), load(sums, 0, LANES)
    held, written = -1, full(LANES, 0, fields)
    for step in range(get(fields, LENGTHS) - 1, -1, -1):
        seen, held = lanes.observe(data, width, fields, 1, step, held)
        written = written << 8 | maximum(node, 0)
        if step & 7 == 0 and len(out):
            store(fields, SEEN, written)
            for i in range(LANES):
                place, left = get(fields, BEGINS + i) + step, get(fields, LENGTHS + i) - step
                if left >= 8:
                    store(out, place, reinterpret(load(fields, SEEN + i, 1), np.uint8))
                else:
                    for byte in range(left):
                        put(out, place + byte, get(fields, SEEN + i) >> 8 * byte)
        here = where(lengths > step, node, -1)
        for state in range(emitting):
            gain = permute(load(logs, 16 * state + 8, 8), seen)
            if step:
                rank = convert(load(pointers, ((step - 1) * emitting + state) * LANES, LANES), np.int64)
                gain += permute(load(logs, 16 * state, 8), rank)
                node = where(here == state, rank, node)
            total = where(here == state, total + gain, total)
    store(fields, SPARE, node)
    store(sums, 0, total)


@jit
def _trace(
    first: int, last: int, slots: int, pieces: Any, order: Any, observations: Any,
    firsts: Any, degrees: Any, sources: Any, weights: Any, emissions: Any, vectors: Any, closing: Any,
    scores: Any, log_weights: Any, log_emissions: Any, labels: Any, nexts: Any, scratch: Any,
    openers: Any, paths: Any,
) -> None:  # fmt: skip
    keep_loops()
    nodes, emitting = len(firsts) // 2, len(closing)
    exact = firsts[nodes:], degrees[nodes:], sources, log_weights
    tagged = lanes.is_dense(exact, emitting) and emitting <= _TAGS
    if tagged:
        plain, weights = weights, np.empty(len(weights))
        for edge in range(len(weights)):
            put(weights, edge, get(plain, edge) + (_TAGS - get(sources, edge)) * _TAG_UNIT)
    graph = firsts[nodes:], degrees[nodes:], sources, weights
    data, width = observations.reshape(-1), observations.shape[1]
    lookup, fields = lanes.emission_lookup(emissions), lanes.new_rows(FIELDS // LANES).view(np.int64)
    row, ahead, sums = lanes.new_rows(nodes), lanes.new_rows(emitting), lanes.new_rows(1)
    out, out_width, emitted = paths.reshape(-1), paths.shape[1], log_emissions.reshape(-1)
    in_lanes, logs = tagged and max(emitting, len(emissions)) <= 8, lanes.new_rows(8)
    for state in range(emitting if in_lanes else 0):
        for i in range(8):
            put(logs, 16 * state + i, get(log_weights, get(exact[0], state) + min(i, emitting - 1)))
            put(logs, 16 * state + 8 + i, get(emitted, min(i, len(emissions) - 1) * emitting + state))
    for slot in range(first, last):
        pointers = lanes.aligned(scratch[slot * (len(scratch) // slots) :])
        for group in range(slot, (len(order) + LANES - 1) // LANES, slots):
            count = active = lanes.open_group(pieces, order, group, fields)
            lanes.spread(vectors, fields, ENTRIES, closing, ahead)
            (scale, least), held = lanes.fresh(), -1
            steps = get(fields, LENGTHS)
            for step in range(steps):  # The recurrence, which notes the best edge into each node.
                seen, held = lanes.observe(data, width, fields, 1, step, held)
                scale, least = lanes.emit(MAX, lookup, seen, fields, ahead, row, 0, scale, least)
                at = step * nodes * LANES
                if tagged:
                    lanes.advance(MAX, graph, emitting, row, 0, ahead, least)
                    for node in range(emitting):
                        scored = load(ahead, node * LANES, LANES)
                        tag = convert(maximum(scored, -1024.0) * (1 / _TAG_UNIT), np.int64) & _TAGS
                        store(ahead, node * LANES, fma(convert(tag, scored), -_TAG_UNIT, scored))
                        store(pointers, at + node * LANES, tag ^ _TAGS)
                else:
                    for node in range(emitting, nodes):
                        store(row, node * LANES, _best_into(graph, node, row, pointers, at))
                    for node in range(emitting):
                        store(ahead, node * LANES, _best_into(graph, node, row, pointers, at))
                if not bits(load(fields, LENGTHS, LANES) == step + 1):
                    continue
                # Pieces are longest first, so those that end here are the last active lanes.
                while active and get(fields, LENGTHS + active - 1) == step + 1:
                    active -= 1
                    node, total = nexts[order[group * LANES + active]], 0.0
                    if node < 0:
                        node = _best_state(row, active, closing, True)
                    else:
                        best = _best_state(ahead, active, closing, False)
                        top = get(ahead, best * LANES + active) if best >= 0 else 0.0
                        lanes.hand_over(MAX, ahead, fields, active, top, vectors)
                        if get(ahead, node * LANES + active) == -np.inf:  # A wrong guess, which is redone.
                            node = best
                        if node >= 0:
                            at = step * nodes * LANES + active
                            node, total = _step_back(exact, emitting, tagged, pointers, at, node, total)
                    put(fields, SPARE + active, node)  # The last state, or -1 if there is no path.
                    put(sums, active, total if node >= 0 else -np.inf)
            # The traceback: all lanes at once, or else lane by lane.
            if in_lanes:
                _walk_in_lanes(data, width, fields, sums, pointers, emitting, logs, out)
            for step in range(-1 if in_lanes else steps - 1, -1, -1):
                while active < count and get(fields, LENGTHS + active) > step:
                    active += 1
                seen, held = lanes.observe(data, width, fields, 1, step, held)
                store(fields, SEEN, seen * emitting)
                at = (step - 1) * nodes * LANES
                for i in range(active):
                    node = get(fields, SPARE + i)
                    if node >= 0:
                        total = get(sums, i) + get(emitted, get(fields, SEEN + i) + node)
                        if len(out):
                            lanes.write_state(out, out_width, get(fields, BEGINS + i) + step, get(labels, node))
                        if step:
                            node, total = _step_back(exact, emitting, tagged, pointers, at + i, node, total)
                        put(fields, SPARE + i, node)
                        put(sums, i, total)
            for i in range(count):
                put(scores, get(order, group * LANES + i), get(sums, i))
                put(openers, get(order, group * LANES + i), max(0, get(fields, SPARE + i)))


TRACE = Operation("hmm_trace", lambda ring, states: _trace, launch, every(ring=(MAX,), states=TEAMS))

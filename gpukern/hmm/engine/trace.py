"""Viterbi's recurrence and traceback over pieces. `hmm_trace.cu` describes the arguments."""

from typing import Any

import numpy as np

from gpukern.devices import Operation, every, inline, jit
from gpukern.devices.simd import bits, full, load, maximum, store, where
from gpukern.hmm.engine import lanes
from gpukern.hmm.engine.intrinsics import get, put
from gpukern.hmm.engine.lanes import BEGINS, ENTRIES, FIELDS, LENGTHS, SEEN, SPARE
from gpukern.hmm.engine.rings import LANES, MAX, zero
from gpukern.hmm.engine.tuning import TEAMS, launch


@inline
def _best_into(graph: Any, node: int, row: Any, pointers: Any, at: int) -> Any:
    """The best way into a node. Its pointer is that edge's rank among the node's edges."""
    firsts, degrees, sources, weights = graph
    first = get(firsts, node)
    best, which = zero(MAX), full(LANES, 0, np.int64)
    for rank in range(get(degrees, node)):
        value = load(row, get(sources, first + rank) * LANES, LANES) + get(weights, first + rank)
        which = where(value > best, rank, which)
        best = maximum(value, best)
    store(pointers, at + node * LANES, which)
    return best


@jit
def _trace(
    first: int, last: int, slots: int, pieces: Any, order: Any, observations: Any,
    firsts: Any, degrees: Any, sources: Any, weights: Any, emissions: Any, vectors: Any, closing: Any,
    scores: Any, log_weights: Any, log_emissions: Any, labels: Any, nexts: Any, scratch: Any,
    openers: Any, paths: Any,
) -> None:  # fmt: skip
    nodes, emitting = len(firsts) // 2, len(closing)
    graph = firsts[nodes:], degrees[nodes:], sources, weights
    data, width = observations.reshape(-1), observations.shape[1]
    lookup, fields = lanes.emission_lookup(emissions), lanes.new_rows(FIELDS // LANES).view(np.int64)
    row, ahead, sums = lanes.new_rows(nodes), lanes.new_rows(emitting), lanes.new_rows(1)
    out, out_width, emitted = paths.reshape(-1), paths.shape[1], log_emissions.reshape(-1)
    for slot in range(first, last):
        pointers = lanes.aligned(scratch[slot * (len(scratch) // slots) :])
        for group in range(slot, (len(order) + LANES - 1) // LANES, slots):
            count = active = lanes.open_group(pieces, order, group, fields)
            lanes.spread(vectors, fields, ENTRIES, closing, ahead)
            (scale, least), held = lanes.fresh(), -1
            steps = get(fields, LENGTHS)
            for step in range(steps):
                seen, held = lanes.observe(data, width, fields, 1, step, held)
                scale, least = lanes.emit(MAX, lookup, seen, fields, ahead, row, 0, scale, least)
                at = step * nodes * LANES
                for node in range(emitting, nodes):
                    store(row, node * LANES, _best_into(graph, node, row, pointers, at))
                for node in range(emitting):
                    store(ahead, node * LANES, _best_into(graph, node, row, pointers, at))
                if not bits(load(fields, LENGTHS, LANES) == step + 1):
                    continue
                while active and get(fields, LENGTHS + active - 1) == step + 1:
                    active -= 1
                    node, best = np.int64(nexts[order[group * LANES + active]]), -np.inf
                    if node >= 0:
                        best = get(ahead, node * LANES + active)
                    else:
                        for state in range(emitting):
                            value = get(row, state * LANES + active) + get(closing, state)
                            if value > best:
                                node, best = ~state, value
                    # The traceback starts from a node, or from ~state if that state emits the last symbol.
                    put(fields, SPARE + active, node)
                    put(sums, active, 0.0 if best > -np.inf else best)
            for step in range(steps - 1, -1, -1):
                while active < count and get(fields, LENGTHS + active) > step:
                    active += 1
                seen, held = lanes.observe(data, width, fields, 1, step, held)
                store(fields, SEEN, seen * emitting)
                at = step * nodes * LANES
                for i in range(active):
                    node, total = get(fields, SPARE + i), get(sums, i)
                    if total == -np.inf:
                        continue
                    if node < 0:
                        node = ~node
                    else:
                        while True:
                            edge = get(graph[0], node) + get(pointers, at + node * LANES + i)
                            total += get(log_weights, edge)
                            node = np.int64(get(sources, edge))
                            if node < emitting:
                                break
                    put(fields, SPARE + i, node)
                    put(sums, i, total + get(emitted, get(fields, SEEN + i) + node))
                    if len(out):
                        lanes.write_state(out, out_width, get(fields, BEGINS + i) + step, get(labels, node))
            for i in range(count):
                put(scores, get(order, group * LANES + i), get(sums, i))
                put(openers, get(order, group * LANES + i), max(0, get(fields, SPARE + i)))


TRACE = Operation("hmm_trace", lambda ring, states: _trace, launch, every(ring=(MAX,), states=TEAMS))

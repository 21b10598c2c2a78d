"""The recurrence over pieces, forward or backward. `hmm_sweep.cu` describes the arguments."""

import functools
from typing import Any

import numpy as np

from gpukern.devices import Operation, every, jit
from gpukern.devices.simd import bits, full, get, keep_loops, lane, load, maximum, put, store, where
from gpukern.hmm.plain import lanes
from gpukern.hmm.plain.lanes import BEGINS, ENTRIES, EXITS, FIELDS, LENGTHS, SEEN
from gpukern.hmm.plain.semirings import LANES, LOG, MAX, SCALED, zero
from gpukern.hmm.plain.tuning import TEAMS, launch


@functools.cache
def _loop(ring: int) -> Any:
    @jit
    def sweep(
        first: int, last: int, slots: int, pieces: Any, order: Any, observations: Any,
        firsts: Any, degrees: Any, sources: Any, weights: Any, emissions: Any, vectors: Any, closing: Any,
        scores: Any, direction: int, columns: Any, added: Any, bases: Any, origin: int, table: Any,
    ) -> None:  # fmt: skip
        keep_loops()
        nodes, emitting = len(firsts) // 2, len(closing)
        side = nodes if direction > 0 else 0
        graph = firsts[side : side + nodes], degrees[side : side + nodes], sources, weights
        data, width = observations.reshape(-1), observations.shape[1]
        lookup, fields = lanes.emission_lookup(emissions), lanes.new_rows(FIELDS // LANES).view(np.int64)
        row, ahead, ends = lanes.new_rows(nodes), lanes.new_rows(emitting), lanes.new_rows(emitting)
        out, addends = table.reshape(-1), added.reshape(-1)
        for state in range(emitting):
            store(ends, state * LANES, full(LANES, closing[state], ends))
        for slot in range(first, last):
            for group in range(slot, (len(order) + LANES - 1) // LANES, slots):
                count = lanes.open_group(pieces, order, group, fields)
                lanes.spread(vectors, fields, ENTRIES, closing, ahead)
                (scale, least), held = lanes.fresh(), -1
                for step in range(get(fields, LENGTHS)):
                    seen, held = lanes.observe(data, width, fields, direction, step, held)
                    if ring != MAX and len(out):
                        store(fields, SEEN, seen)
                        for state in range(emitting):
                            value = load(ahead, state * LANES, LANES)
                            least = lanes.lower(ring, least, value)
                            store(row, state * LANES, lanes.logarithm(ring, value, scale))
                        for i in range(count):
                            place = step if direction > 0 else get(fields, LENGTHS + i) - 1 - step
                            at = (get(fields, BEGINS + i) + place - origin) * len(columns)
                            base, addend = bases[order[group * LANES + i]], get(fields, SEEN + i) * emitting
                            for column in range(len(columns)):
                                node, entry = get(columns, column), -np.inf
                                if node < emitting:
                                    entry = base + get(row, node * LANES + i) + get(addends, addend + node)
                                put(out, at + column, entry)
                    scale, least = lanes.emit(ring, lookup, seen, fields, ahead, row, 0, scale, least)
                    least = lanes.advance(ring, graph, emitting, row, 0, ahead, least)
                    if not bits(load(fields, LENGTHS, LANES) == step + 1):
                        continue
                    top = zero(ring)
                    for state in range(emitting):
                        top = maximum(top, load(ahead, state * LANES, LANES))
                    total = where(load(fields, EXITS, LANES) < 0, lanes.dot(ring, emitting, row, 0, ends), top)
                    score = lanes.if_safe(lanes.lower(ring, least, total), lanes.logarithm(ring, total, scale))
                    top = where(top > zero(ring), top, 1.0)
                    while count and get(fields, LENGTHS + count - 1) == step + 1:
                        count -= 1
                        put(scores, get(order, group * LANES + count), lane(score, count))
                        lanes.hand_over(ring, ahead, fields, count, lane(top, count), vectors)

    return sweep


SWEEP = Operation("hmm_sweep", lambda ring, states: _loop(ring), launch, every(ring=(SCALED, LOG, MAX), states=TEAMS))

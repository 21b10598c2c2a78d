"""The operation that runs the forward or the backward recurrence over chunks. `forward.py` has the equations.

A chunk with an exit leaves there the `predicted` that follows it, over its largest entry, and its score is the log of
that entry. The score of a chunk without one is the log of its last row times `closing`. So the scores of a record's
chunks add up to its log-likelihood.
"""

import functools
from typing import Any, NamedTuple

import numpy as np

from gpukern.devices import Array, Operation, jit
from gpukern.devices.simd import full, get, keep_loops, lane, load, maximum, put, store, where
from gpukern.hmm.plain import steps
from gpukern.hmm.plain.arguments import CONSTANTS, FORWARD, Edges
from gpukern.hmm.plain.layouts import launch, variants
from gpukern.hmm.plain.semirings import LANES, LOG, MAX, SCALED, zero
from gpukern.hmm.plain.steps import BEGINS, ENTRIES, EXITS, LENGTHS


class LogTrellis(NamedTuple):
    """Where log alpha or log beta is written, if anywhere. A silent state gets −inf."""

    rows: Array | None = None  # Positions × states.
    origin: int = 0  # The position of the first row.
    log_scales: Array | None = None  # For each chunk, what its entry vector was divided by.


@functools.cache
def _loop(semiring: int) -> Any:
    @jit
    def forward(
        first: int, last: int, graph: Edges, packed: Any, numbering: Any, emissions: Any, work: Any, values: Any,
        direction: int, trellis: Any,
    ) -> None:  # fmt: skip
        keep_loops()
        (chunks, schedule, first_turn, last_turn, slots), (vectors, closing, scores) = work, values
        edges, reader = steps.one_way(graph, direction), steps.new_reader(emissions, 0, False)
        state_nodes, emitting, group = numbering.state_nodes, edges.n_emitting, reader.group
        row, predicted, last_row = steps.new_row(len(state_nodes)), steps.new_row(emitting), steps.new_row(emitting)
        (out, origin, log_scales), logs = trellis, steps.new_row(emitting)
        for state in range(emitting):
            store(last_row, state * LANES, full(LANES, get(closing, state), last_row))
        for slot in range(first, last):
            for turn in range(first_turn + slot * LANES, last_turn, slots * LANES):
                active = steps.open_group(chunks, schedule, turn, last_turn, group)
                steps.read_vectors(vectors, group, ENTRIES, closing, predicted)
                scale, least = steps.start_scaling()
                for step in range(get(group, LENGTHS)):
                    observed = steps.observe(semiring, reader, direction, step)
                    scale_before = scale
                    scale, least = steps.emit(semiring, reader, observed, predicted, row, 0, scale, least)
                    if trellis.rows is not None:  # Alpha is the row, and beta is what was predicted.
                        kept, kept_scale = (row, scale) if direction == FORWARD else (predicted, scale_before)
                        for state in range(emitting):
                            value = load(kept, state * LANES, LANES)
                            least = steps.watch(semiring, least, value)
                            store(logs, state * LANES, steps.unscaled_log(semiring, value, kept_scale))
                        for i in range(active):
                            place = get(group, BEGINS + i) - origin
                            place += step if direction == FORWARD else get(group, LENGTHS + i) - 1 - step
                            log_scale = get(log_scales, get(schedule, turn + i))
                            for state in range(len(state_nodes)):
                                node = get(state_nodes, state)
                                entry = log_scale + get(logs, node * LANES + i) if node < emitting else -np.inf
                                put(out, (place, state), entry)
                    least = steps.predict(semiring, edges, row, 0, predicted, least)
                    if get(group, LENGTHS + active - 1) > step + 1:
                        continue
                    # Some chunks end here. They are the last active lanes, because the longest come first.
                    top = zero(semiring)
                    for state in range(emitting):
                        top = maximum(top, load(predicted, state * LANES, LANES))
                    total = where(load(group, EXITS, LANES) < 0, steps.dot(semiring, emitting, row, 0, last_row), top)
                    score = steps.unscaled_log(semiring, total, scale)
                    score = steps.nan_if_underflow(steps.watch(semiring, least, total), score)
                    top = where(top > zero(semiring), top, 1.0)
                    while active and get(group, LENGTHS + active - 1) == step + 1:
                        active -= 1
                        put(scores, get(schedule, turn + active), lane(score, active))
                        steps.write_exit(semiring, predicted, group, active, lane(top, active), vectors)

    return forward


HMM_FORWARD = Operation(
    "hmm_forward", lambda semiring, **layout: _loop(semiring), launch, variants(SCALED, LOG, MAX), CONSTANTS
)

"""The operation that runs forward-backward over chunks. `forward_backward.py` has the equations.

A chunk with an exit runs one symbol past its end, and that row of the vectors is beta there. So an edge across a
boundary is counted once, by the chunk before it. The score of a record that is one chunk is its log-likelihood.
"""

import functools
from typing import Any, NamedTuple

import numpy as np

from gpukern.devices import Array, Operation, inline, jit, simd
from gpukern.devices.simd import bits, fma, full, get, keep_loops, lane, load, maximum, put, store, where
from gpukern.hmm.emissions import lanes
from gpukern.hmm.plain import steps
from gpukern.hmm.plain.arguments import BACKWARD, CONSTANTS, FORWARD, LENGTH, XI_STEPS, Edges
from gpukern.hmm.plain.layouts import launch, variants
from gpukern.hmm.plain.semirings import LANES, LOG, SCALED, times, zero
from gpukern.hmm.plain.steps import BAND_LANES, BEGINS, ENTRIES, EXITS, LENGTHS, SPILL, Reader
from gpukern.hmm.probabilities import exp_lanes
from gpukern.hmm.results import NEAR_TIE

# A row of counts has a count of each emitting node at a record's first symbol, at its last symbol, and then at each
# observation, if there are any. The counts of the reversed graph's edges follow.
EMISSION_COUNTS = 2
BAND = lanes.BAND
_ROWS_AHEAD = 2  # Rows of alpha are fetched so early, since going backward the processor does not foresee them.


class Output(NamedTuple):
    """What to write. With the constant `counting` it is counts, and otherwise gamma, a track or paths."""

    origin: int = 0  # The position of the first row of gamma, the track or the paths.
    rows: Array | None = None  # Gets gamma by state, or the track. Counts are added to its rows.
    chosen: Array | None = None  # A track is gamma, summed over the nodes where this is 1.
    paths: Array | None = None  # Gets the most probable states, as bytes.
    gamma: Array | None = None  # While counting without observations, it gets gamma by emitting node.
    per_chunk: bool = False  # Whether counts go to the row of their chunk's turn, and not just to any row.
    # Only on the CPU, in SCALED. Unless it is 0, a chunk writes the vectors that it finds so many rows after those that
    # it read: `predicted` after its exit's, and its first beta after its entry's. It is then scored as by forward.
    found: int = 0


class _Counts(NamedTuple):
    """A group's rows of counts. Lane i adds to row `first + i * per_chunk`."""

    rows: Any
    first: int
    per_chunk: bool
    lanes: int
    edges: int  # The column of the first edge.


@inline
def _add(rows: Any, row: int, column: int, value: float) -> None:
    put(rows, (row, column), get(rows, (row, column)) + value)


@inline
def _add_xi(counts: _Counts, edge: int, first_lane: int, lanes: int, xi: Any) -> None:
    keep_loops()
    if counts.per_chunk:
        for i in range(min(lanes, counts.lanes - first_lane)):
            _add(counts.rows, counts.first + first_lane + i, counts.edges + edge, lane(xi, i))
    else:
        _add(counts.rows, counts.first, counts.edges + edge, simd.total(xi))


@inline
def _count_edges(
    semiring: int, edges: Edges, alphas: Any, row: int, betas: Any, stride: int, length: int, counts: _Counts
) -> None:
    """Sum xi over `length` steps, for each edge of the reversed graph. The steps' rows lie `stride` apart."""
    keep_loops()
    firsts, degrees, sources, weights, emitting = edges
    in_bands = steps.states_in_bands(semiring, edges)
    for band in range(in_bands >> 2):
        for source in range(emitting):
            for part in range(0, LANES, BAND_LANES):
                a = b = c = d = full(BAND_LANES, 0.0, alphas)
                for step in range(length):
                    beta = load(betas, step * stride + source * LANES + part, BAND_LANES)
                    here = row + step * stride + 4 * band * LANES + part
                    a = fma(load(alphas, here, BAND_LANES), beta, a)
                    b = fma(load(alphas, here + LANES, BAND_LANES), beta, b)
                    c = fma(load(alphas, here + 2 * LANES, BAND_LANES), beta, c)
                    d = fma(load(alphas, here + 3 * LANES, BAND_LANES), beta, d)
                edge = 4 * band * emitting + source
                for xi in a, b, c, d:
                    _add_xi(counts, edge, part, BAND_LANES, xi * get(weights, edge))
                    edge += emitting
    for node in range(in_bands, len(firsts)):
        # The reversed graph has its silent nodes in the opposite order.
        mirrored = node if node < emitting else len(firsts) - 1 + emitting - node
        for edge in range(get(firsts, node), get(firsts, node) + get(degrees, node)):
            xi, weight = full(LANES, 0.0, alphas), get(weights, edge)
            for step in range(length):
                alpha = load(alphas, row + step * stride + mirrored * LANES, LANES)
                beta = load(betas, step * stride + get(sources, edge) * LANES, LANES)
                xi = fma(alpha, beta, xi) if semiring == SCALED else xi + exp_lanes(alpha + beta + weight)
            _add_xi(counts, edge, 0, LANES, xi * weight if semiring == SCALED else xi)


@inline
def _counted_rows(reader: Reader) -> int:
    return 0 if reader.observations is None and reader.computed is None else len(reader.table)


@inline
def _finish_counts(reader: Reader, row: Any) -> None:
    if reader.computed is not None:
        lanes.move_statistics(reader.computed, row[EMISSION_COUNTS * reader.table.shape[1] :])


@inline
def _count_states(
    gamma: Any, by_lane: Any, reader: Reader, observed: Any, step: int, counts: _Counts, output: Any
) -> None:
    """Count the emissions of a step, and the states at a record's first and last symbol."""
    keep_loops()
    (rows, first, per_chunk, active, _), group, emitting = counts, reader.group, reader.table.shape[1]
    store(group, SPILL, (observed + EMISSION_COUNTS) * emitting)
    if reader.computed is not None:
        lanes.add_statistics(reader.computed, group, step, gamma, by_lane)
    # A band's padding adds zeros to the counts that follow, of which there must be enough.
    in_bands = reader.observations is not None and emitting > 2 and counts.edges + BAND <= rows.shape[1]
    padded = lanes.transpose_row(gamma, emitting, by_lane) if in_bands else 0
    for i in range(active if in_bands else 0):
        row, column = first + i * per_chunk, get(group, SPILL + i)
        for state in range(0, emitting if get(group, LENGTHS + i) > step else 0, BAND):
            added = load(rows, (row, column + state), BAND) + load(by_lane, i * padded + state, BAND)
            store(rows, (row, column + state), added)
    for i in range(active if reader.computed is None and not in_bands else 0):
        if get(group, LENGTHS + i) > step:
            column, place = get(group, SPILL + i), get(group, BEGINS + i) + step - output.origin
            for state in range(emitting):
                if output.gamma is not None:
                    put(output.gamma, (place, state), get(gamma, state * LANES + i))
                if reader.observations is not None:
                    _add(rows, first + i * per_chunk, column + state, get(gamma, state * LANES + i))
    if step == 0 or bits(load(group, LENGTHS, LANES) == step + 1):
        for i in range(active):
            is_first = step == 0 and get(group, ENTRIES + i) == 0
            is_last = step + 1 == get(group, LENGTHS + i) and get(group, EXITS + i) < 0
            for state in range(emitting):
                _add(rows, first + i * per_chunk, state, is_first * get(gamma, state * LANES + i))
                _add(rows, first + i * per_chunk, emitting + state, is_last * get(gamma, state * LANES + i))


@inline
def _write_posteriors(gamma: Any, numbering: Any, group: Any, step: int, output: Any) -> None:
    """It overwrites `gamma`."""
    keep_loops()
    node_states, state_nodes = numbering
    if output.chosen is not None:
        track = full(LANES, 0.0, gamma)
        for node in range(len(node_states)):
            track = fma(load(gamma, node * LANES, LANES), get(output.chosen, node), track)
        store(gamma, 0, track)
    if output.paths is not None:
        top, best = full(LANES, 0.0, gamma), full(LANES, 0, group)
        for node in range(len(node_states)):
            top = maximum(top, load(gamma, node * LANES, LANES))
        for node in range(len(node_states) - 1, -1, -1):
            best = where(load(gamma, node * LANES, LANES) >= top * NEAR_TIE, get(node_states, node), best)
        store(group, SPILL, best)
    for i in range(LANES):
        if get(group, LENGTHS + i) > step:
            place = get(group, BEGINS + i) + step - output.origin
            if output.paths is not None:
                steps.write_state(output.paths, place, get(group, SPILL + i))
            if output.chosen is not None:
                put(output.rows, (place, 0), get(gamma, i))
            elif output.rows is not None:
                for state in range(len(state_nodes)):
                    put(output.rows, (place, state), get(gamma, get(state_nodes, state) * LANES + i))


@inline
def _write_found(predicted: Any, group: Any, column: int, chosen: Any, vectors: Any, later: int) -> Any:
    """Write the chosen lanes, `later` rows after the vectors that they name in `column`. Gives each lane's largest."""
    keep_loops()
    top, written = zero(SCALED), bits(chosen & (load(group, column, LANES) > 0))
    for state in range(vectors.shape[1]):
        top = maximum(top, load(predicted, state * LANES, LANES))
        for i in range(LANES):
            if written >> np.uint64(i) & np.uint64(1):
                put(vectors, (get(group, column + i) + later, state), get(predicted, state * LANES + i))
    return top


@functools.cache
def _loop(semiring: int, counting: int) -> Any:
    @jit
    def forward_backward(
        first: int, last: int, graph: Edges, packed: Any, numbering: Any, emissions: Any, work: Any, scratch: Any,
        values: Any, output: Any,
    ) -> None:  # fmt: skip
        keep_loops()
        (chunks, schedule, first_turn, last_turn, slots), (vectors, closing, scores) = work, values
        forward, backward = steps.one_way(graph, FORWARD), steps.one_way(graph, BACKWARD)
        reader = steps.new_reader(emissions, chunks[LENGTH, schedule[first_turn]] + 1, bool(counting))
        nodes, emitting = len(forward.firsts), graph.n_emitting
        group, observations = reader.group, _counted_rows(reader)
        first_edge = (EMISSION_COUNTS + observations) * emitting
        predicted, last_beta, gamma = steps.new_row(emitting), steps.new_row(emitting), steps.new_row(nodes + BAND)
        by_lane = steps.new_row(nodes + BAND)
        stride = (nodes | 1) * LANES  # Rows a power of two apart would evict each other from the cache.
        wrap = XI_STEPS - 1 if counting else 0  # Step t has row t & wrap of `betas`.
        for node in range(nodes + BAND):  # The silent ones stay zero, as does the padding.
            store(gamma, node * LANES, full(LANES, 0.0, gamma))
        for slot in range(first, last):
            betas = simd.aligned(scratch[slot * (len(scratch) // slots) :])  # Each times its step's emission.
            alphas = betas[XI_STEPS * stride :]
            for turn in range(first_turn + slot * LANES, last_turn, slots * LANES):
                count = steps.open_group(chunks, schedule, turn, last_turn, group)
                steps.read_vectors(vectors, group, ENTRIES, closing, predicted)
                steps.read_vectors(vectors, group, EXITS, closing, last_beta)
                counts = _Counts(output.rows, turn if output.per_chunk else slot, output.per_chunk, count, first_edge)
                lengths = load(group, LENGTHS, LANES)
                last_steps = where((load(group, EXITS, LANES) < 0) | (lengths == 0), lengths - 1, lengths)
                length = get(group, LENGTHS) + 1

                # Forward, keeping every row of alpha.
                (scale, least), score = steps.start_scaling(), zero(LOG)
                exit_score = score
                for step in range(length):
                    observed = steps.observe(semiring, reader, FORWARD, step)
                    row = step * stride
                    scale, least = steps.emit(semiring, reader, observed, predicted, alphas, row, scale, least)
                    least = steps.predict(semiring, forward, alphas, row, predicted, least)
                    if semiring == SCALED and output.found and bits(lengths == step + 1):
                        top = _write_found(predicted, group, EXITS, lengths == step + 1, vectors, output.found)
                        exit_score = where(lengths == step + 1, steps.unscaled_log(semiring, top, scale), exit_score)
                    ending = last_steps == step
                    if bits(ending):
                        total = steps.dot(semiring, emitting, alphas, row, last_beta)
                        found = steps.unscaled_log(semiring, total, scale)
                        score = where(ending, steps.nan_if_underflow(steps.watch(semiring, least, total), found), score)

                # Backward, in which `predicted` is beta. A lane holds zeros until the last step of its chunk.
                scale, least = steps.start_scaling()
                for node in range(nodes):
                    store(betas, ((length - 1) & wrap) * stride + node * LANES, zero(semiring))
                    store(predicted, min(node, emitting - 1) * LANES, zero(semiring))
                for step in range(length - 1, -1, -1):
                    row, ending = step * stride, last_steps == step
                    if bits(ending):
                        for at in range(0, emitting * LANES, LANES):
                            store(predicted, at, where(ending, load(last_beta, at, LANES), load(predicted, at, LANES)))
                    total = steps.dot(semiring, emitting, alphas, row, predicted)
                    least = steps.watch(semiring, least, total)
                    inverse = 1.0 / total if semiring == SCALED else 0.0 - total
                    inverse = where(total > zero(semiring), inverse, zero(semiring))
                    for state in range(emitting):
                        at = row + state * LANES
                        beta, alpha = load(predicted, state * LANES, LANES), load(alphas, at, LANES)
                        simd.prefetch(alphas, at - _ROWS_AHEAD * stride)
                        simd.prefetch(alphas, at - _ROWS_AHEAD * stride + LANES // 2)
                        if semiring == SCALED:
                            store(gamma, state * LANES, fma(beta * inverse, alpha, 0.0))  # Adding 0 undoes a −0.0.
                        else:
                            store(gamma, state * LANES, exp_lanes(beta + inverse + alpha))
                    observed = steps.observe_again(reader, FORWARD, step)
                    if counting:
                        _count_states(gamma, by_lane, reader, observed, step, counts, output)
                        for node in range(nodes):
                            at = (step & wrap) * stride + node * LANES
                            store(betas, at, times(semiring, load(betas, at, LANES), inverse))
                        if step & wrap == 0:
                            kept = min(XI_STEPS, length - step)
                            _count_edges(semiring, backward, alphas, row, betas, stride, kept, counts)
                    else:
                        _write_posteriors(gamma, numbering, group, step, output)
                    if step:
                        row = ((step - 1) & wrap) * stride
                        scale, least = steps.emit(semiring, reader, observed, predicted, betas, row, scale, least)
                        least = steps.predict(semiring, backward, betas, row, predicted, least)
                if semiring == SCALED and output.found:
                    _write_found(predicted, group, ENTRIES, lengths > 0, vectors, output.found)
                    score = where((last_steps == lengths) & (score > -np.inf), exit_score, score)
                score = where(score > -np.inf, steps.nan_if_underflow(least, score), score)
                for i in range(count):
                    put(scores, get(schedule, turn + i), lane(score, i))
            if counting:
                _finish_counts(reader, output.rows[0 if output.per_chunk else slot])

    return forward_backward


HMM_FORWARD_BACKWARD = Operation(
    "hmm_forward_backward",
    lambda semiring, counting, **layout: _loop(semiring, counting),
    launch,
    [variant | {"counting": counting} for variant in variants(SCALED, LOG) for counting in (0, 1)],
    CONSTANTS | {"EMISSION_COUNTS": EMISSION_COUNTS, "NEAR_TIE": NEAR_TIE},
)

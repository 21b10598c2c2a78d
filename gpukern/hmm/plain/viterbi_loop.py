"""The operation that runs Viterbi's recurrence and traceback over chunks. `viterbi.py` has the equations.

`scratch` holds the backpointers: for each step and node, the rank of the best edge among those into the node.
An exit vector is left as the forward operation leaves it. A chunk's score is summed along its path, from the
`log_weights` and emissions as they were before rounding.
"""

from typing import Any, NamedTuple

import numpy as np

from gpukern.devices import Array, Operation, inline, jit, simd
from gpukern.devices.simd import convert, fma, full, get, keep_loops, load, maximum, put, store, where
from gpukern.hmm.emissions import lanes
from gpukern.hmm.plain import steps
from gpukern.hmm.plain.arguments import CONSTANTS, FORWARD, Edges
from gpukern.hmm.plain.layouts import launch, variants
from gpukern.hmm.plain.semirings import LANES, MAX, zero
from gpukern.hmm.plain.steps import BEGINS, ENTRIES, EXITS, LENGTHS, NODES, SPILL, Reader
from gpukern.hmm.plain.two_state_loop import two_state_viterbi

# In a dense model each state's best score is above −1024: the row's top is above −32, and no log weight is below
# −745. Eleven bits below the grid of 2⁻³² are then spare. Each weight gets a tag there that falls as its source
# rises, so a plain maximum finds the best edge too, in half the instructions. Rounding takes the tag off again.
_TAGS, _FIRST_TAG, _TAG_UNIT, _UNTAG = 2047, 1023, 2.0**-43, 1.5 * 2.0**20
_FEW_STATES = 16  # Up to this many, all lanes trace back at once, by looking at every state's backpointers.


class Traceback(NamedTuple):
    # For each chunk, the node at the symbol after it, to trace back from. If that is impossible, the best node there
    # is taken. If it is −1, the traceback starts from the best last node under `closing`.
    next_nodes: Array
    first_nodes: Array  # Gets the node at each chunk's first symbol.
    paths: Array  # Gets the states, as bytes.
    writes_paths: bool  # If not, chunks that have exits are warm-ups, and are not traced back at all.


@inline
def _best_into(edges: Edges, node: int, delta: Any, backpointers: Any, at: int) -> Any:
    """The score of the best edge into a node, which becomes its backpointer."""
    keep_loops()
    firsts, degrees, sources, weights, _ = edges
    first = get(firsts, node)
    best, argmax = zero(MAX), full(LANES, 0, np.int16)
    for rank in range(get(degrees, node)):
        value = load(delta, get(sources, first + rank) * LANES, LANES) + get(weights, first + rank)
        argmax = where(value > best, rank, argmax)
        best = maximum(value, best)
    store(backpointers, at + node * LANES, argmax)
    return best


@inline
def _best_node(row: Any, i: int, closing: Any, closes: bool) -> int:
    """The first of the best emitting nodes in lane i, or −1 if none is possible."""
    keep_loops()
    found, best = -1, -np.inf
    for node in range(len(closing)):
        value = get(row, node * LANES + i) + (get(closing, node) if closes else 0.0)
        if value > best:
            found, best = node, value
    return found


@inline
def _step_back(exact: Edges, tagged: bool, backpointers: Any, at: int, node: Any, total: float) -> Any:
    """The emitting node before `node` on the best path, and `total` plus the log weights between them."""
    firsts, _, sources, log_weights, emitting = exact
    while True:
        rank = np.int64(get(backpointers, at + node * LANES))
        edge = get(firsts, node) + rank
        total += get(log_weights, edge)
        if tagged:  # The model is dense, so an edge's rank is its source.
            return rank, total
        node = np.int64(get(sources, edge))
        if node < emitting:
            return node, total


@inline
def _log_emission(reader: Reader, i: int, step: int, node: int) -> float:
    """That of lane i, whose observation has been spilled."""
    if reader.computed is not None:
        return lanes.log_emission(reader.computed, get(reader.group, BEGINS + i) + step, node)
    return get(reader.table, (get(reader.group, SPILL + i), node))


@inline
def _log_emissions(reader: Reader, observed: Any, step: int, nodes: Any, spare: Any) -> Any:
    """Those of each lane's node. A lane past the end of its chunk gets some other one."""
    keep_loops()
    if reader.computed is None:
        return simd.gather(reader.table, (0, 0), observed * reader.table.shape[1] + nodes, spare)
    logs = reader.by_state  # It is otherwise unused.
    for i in range(LANES):
        last_step = max(get(reader.group, LENGTHS + i) - 1, 0)
        put(logs, i, _log_emission(reader, i, min(step, last_step), simd.lane(nodes, i)))
    return load(logs, 0, LANES)


@inline
def _trace_back_together(reader: Reader, exact: Edges, backpointers: Any, sums: Any, paths: Any, writes: bool) -> None:
    """The traceback of all lanes at once, for a dense model of few states."""
    keep_loops()
    group, emitting, first_edge = reader.group, exact.n_emitting, get(exact.firsts, 0)
    last_nodes, total = load(group, NODES, LANES), load(sums, 0, LANES)
    lengths = convert(where(last_nodes < 0, 0, load(group, LENGTHS, LANES)), np.int32)
    node, four_states = convert(maximum(last_nodes, 0), np.int32), full(LANES, 0, np.int32)
    words = group.view(np.int32)[2 * SPILL :]
    for step in range(get(group, LENGTHS) - 1, -1, -1):
        observed = steps.observe_again(reader, FORWARD, step)
        four_states = four_states << 8 | node
        if step & 3 == 0 and writes:
            store(words, 0, four_states)
            for i in range(LANES):
                place, left = get(group, BEGINS + i) + step, get(group, LENGTHS + i) - step
                if left >= 4:
                    store(paths, (place, 0), simd.reinterpret(load(words, i, 1), np.uint8))
                else:
                    for byte in range(left):
                        put(paths, (place + byte, 0), get(words, i) >> 8 * byte)
        gain, source = _log_emissions(reader, observed, step, node, words), node
        if step:
            short, at = convert(node, np.uint16), (step - 1) * emitting * LANES
            best = load(backpointers, at, LANES)
            for state in range(1, emitting):
                best = where(short == state, load(backpointers, at + state * LANES, LANES), best)
            source = where(lengths > step, convert(best, np.int32), node)
            gain += simd.gather(exact.weights, first_edge, node * emitting + source, words)
        node, total = source, where(lengths > step, total + gain, total)
    store(group, NODES, node)
    store(sums, 0, total)


@jit
def _viterbi(
    first: int, last: int, graph: Edges, packed: Any, numbering: Any, emissions: Any, work: Any, scratch: Any,
    values: Any, log_weights: Any, traceback: Traceback,
) -> None:  # fmt: skip
    keep_loops()
    (chunks, schedule, first_turn, last_turn, slots), (vectors, closing, scores) = work, values
    (next_nodes, first_nodes, paths, writes_paths), node_states = traceback, numbering.node_states
    edges, reader = steps.one_way(graph, FORWARD), steps.new_reader(emissions, 0, False)
    firsts, degrees, sources, weights, emitting = edges
    nodes, group, exact = len(firsts), reader.group, Edges(firsts, degrees, sources, log_weights, emitting)
    delta, predicted, sums = steps.new_row(nodes), steps.new_row(emitting), steps.new_row(1)
    tagged = steps.is_dense(edges) and emitting <= _TAGS
    if tagged:
        edges = Edges(firsts, degrees, sources, np.empty(len(weights)), emitting)
        for edge in range(len(weights)):
            put(edges.weights, edge, get(weights, edge) + (_FIRST_TAG - get(sources, edge)) * _TAG_UNIT)
    together = tagged and emitting <= _FEW_STATES and reader.table.size < 2**31
    for slot in range(first, last):
        backpointers = simd.aligned(scratch[slot * (len(scratch) // slots) :]).view(np.uint16)
        for turn in range(first_turn + slot * LANES, last_turn, slots * LANES):
            count = active = steps.open_group(chunks, schedule, turn, last_turn, group)
            steps.read_vectors(vectors, group, ENTRIES, closing, predicted)
            store(group, NODES, full(LANES, -1, group))
            (scale, least), length = steps.start_scaling(), get(group, LENGTHS)

            # The recurrence.
            for step in range(length):
                observed = steps.observe(MAX, reader, FORWARD, step)
                scale, least = steps.emit(MAX, reader, observed, predicted, delta, 0, scale, least)
                at = step * nodes * LANES
                if tagged:
                    steps.predict(MAX, edges, delta, 0, predicted, least)
                    for node in range(emitting):
                        best = load(predicted, node * LANES, LANES)
                        untagged = best + _UNTAG - _UNTAG
                        source = maximum(fma(best - untagged, -1 / _TAG_UNIT, _FIRST_TAG), 0.0)  # 0 in place of NaN.
                        store(predicted, node * LANES, untagged)
                        store(backpointers, at + node * LANES, convert(source, np.int32))
                else:
                    for node in range(emitting, nodes):
                        store(delta, node * LANES, _best_into(edges, node, delta, backpointers, at))
                    for node in range(emitting):
                        store(predicted, node * LANES, _best_into(edges, node, delta, backpointers, at))
                if get(group, LENGTHS + active - 1) > step + 1:
                    continue
                # Some chunks end here. They are the last active lanes, because the longest come first.
                while active and get(group, LENGTHS + active - 1) == step + 1:
                    active -= 1
                    node, total = get(next_nodes, get(schedule, turn + active)), 0.0
                    if node < 0:
                        node = _best_node(delta, active, closing, True)
                    else:
                        best_node = _best_node(predicted, active, closing, False)
                        top = get(predicted, best_node * LANES + active) if best_node >= 0 else 0.0
                        steps.write_exit(MAX, predicted, group, active, top, vectors)
                        if get(predicted, node * LANES + active) == -np.inf:  # A wrong guess, which will be redone.
                            node = best_node
                        if node >= 0:
                            node, total = _step_back(exact, tagged, backpointers, at + active, node, total)
                    put(group, NODES + active, node)  # The last node, or −1 if there is no path.
                    put(sums, active, total if node >= 0 else -np.inf)

            if not writes_paths and get(group, EXITS) >= 0:
                continue

            # The traceback: all lanes at once, or else lane by lane.
            if together:
                _trace_back_together(reader, exact, backpointers, sums, paths, writes_paths)
            for step in range(-1 if together else length - 1, -1, -1):
                while active < count and get(group, LENGTHS + active) > step:
                    active += 1
                observed = steps.observe_again(reader, FORWARD, step)
                store(group, SPILL, observed)
                at = (step - 1) * nodes * LANES
                for i in range(active):
                    node = get(group, NODES + i)
                    if node >= 0:
                        total = get(sums, i) + _log_emission(reader, i, step, node)
                        if writes_paths:
                            steps.write_state(paths, get(group, BEGINS + i) + step, get(node_states, node))
                        if step:
                            node, total = _step_back(exact, tagged, backpointers, at + i, node, total)
                        put(group, NODES + i, node)
                        put(sums, i, total)
            for i in range(count):
                put(scores, get(schedule, turn + i), get(sums, i))
                put(first_nodes, get(schedule, turn + i), max(0, get(group, NODES + i)))


HMM_VITERBI = Operation(
    "hmm_viterbi",
    lambda two_states, **layout: two_state_viterbi if two_states else _viterbi,
    launch,
    variants(MAX),
    CONSTANTS,
)

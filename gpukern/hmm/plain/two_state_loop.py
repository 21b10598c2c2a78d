"""The CPU's Viterbi for two states, neither silent. It gives what `viterbi_loop.py` gives, in half the time.

A step's backpointers are two masks with a bit for each lane, so all lanes trace back in a few instructions. Each state
carries its best path's unrounded score along, so the traceback looks nothing up.
"""

from typing import Any

import numpy as np

from gpukern.devices import inline, jit
from gpukern.devices.simd import bits, convert, full, get, keep_loops, load, maximum, put, store, where
from gpukern.hmm.plain import steps
from gpukern.hmm.plain.arguments import FORWARD, Edges
from gpukern.hmm.plain.semirings import LANES, MAX, on_grid
from gpukern.hmm.plain.steps import BEGINS, ENTRIES, LENGTHS, NODES

_SHIFT_STEPS = 8
_BLOCK = 16  # The steps of a path that are written at once.
_DELTA, _SCORES, _NEXT_SCORES = (2 * LANES * row for row in (1, 2, 3))  # These rows follow `predicted`.


@inline
def _finish(rows: Any, i: int, next_node: int, closing: Any, masks: Any) -> Any:
    """Lane i's last node, or −1 if it has no path, and its score."""
    if next_node < 0:
        first, second = get(rows, _DELTA + i) + get(closing, 0), get(rows, _DELTA + LANES + i) + get(closing, 1)
        node = np.int64(second > first)
        score = get(rows, _SCORES + node * LANES + i)
    else:
        first, second = get(rows, i), get(rows, LANES + i)
        if get(rows, next_node * LANES + i) == -np.inf:  # A wrong guess, which will be redone.
            next_node = 1 - next_node
        node, score = np.int64(get(masks, next_node)) >> i & 1, get(rows, _NEXT_SCORES + next_node * LANES + i)
    return (node, score) if max(first, second) > -np.inf else (-1, -np.inf)


@inline
def _trace_back(group: Any, count: int, backpointers: Any, states: Any) -> None:
    """Bit i of `states[step]` becomes lane i's node."""
    keep_loops()
    nodes = joined = 0
    for step in range(get(group, LENGTHS) - 1, -1, -1):
        nodes = nodes & get(backpointers, 2 * step + 1) | ~nodes & get(backpointers, 2 * step)
        while joined < count and get(group, LENGTHS + joined) > step:
            nodes = nodes & ~(1 << joined) | max(get(group, NODES + joined), 0) << joined
            joined += 1
        put(states, step, nodes)


@inline
def _write_path(states: Any, i: int, paths: Any, begin: int, length: int) -> None:
    keep_loops()
    for step in range(0, length - _BLOCK + 1, _BLOCK):
        store(paths, (begin + step, 0), convert(load(states, step, _BLOCK) >> i & 1, np.uint8))
    for step in range(length & -_BLOCK, length):
        put(paths, (begin + step, 0), get(states, step) >> i & 1)


@jit
def two_state_viterbi(
    first: int, last: int, graph: Edges, packed: Any, numbering: Any, emissions: Any, work: Any, scratch: Any,
    values: Any, log_weights: Any, traceback: Any,
) -> None:  # fmt: skip
    keep_loops()
    (chunks, schedule, first_turn, last_turn, slots), (vectors, closing, scores) = work, values
    (next_nodes, first_nodes, paths, writes_paths), reader = traceback, steps.new_reader(emissions, 0, False)
    group, rows, matrix = reader.group, steps.new_row(8), steps.new_row(1)
    store(matrix, 0, full(4, -np.inf, matrix))
    for target in range(2):
        first_edge = get(graph.firsts, 2 + target)
        for edge in range(first_edge, first_edge + get(graph.degrees, 2 + target)):
            put(matrix, 2 * target + get(graph.sources, edge), get(log_weights, edge))
    a_to_a, b_to_a, a_to_b, b_to_b = get(matrix, 0), get(matrix, 1), get(matrix, 2), get(matrix, 3)
    for slot in range(first, last):
        backpointers = scratch[slot * (len(scratch) // slots) :].view(np.uint16)
        for turn in range(first_turn + slot * LANES, last_turn, slots * LANES):
            count = active = steps.open_group(chunks, schedule, turn, last_turn, group)
            steps.read_vectors(vectors, group, ENTRIES, closing, rows)
            next_a, next_b, length = load(rows, 0, LANES), load(rows, LANES, LANES), get(group, LENGTHS)
            next_score_a = next_score_b = full(LANES, 0.0, rows)
            for step in range(length):
                observed = steps.observe(MAX, reader, FORWARD, step)
                a, b = steps.emission(reader, observed, 0), steps.emission(reader, observed, 1)
                score_a = steps.shifted(MAX, reader, observed, next_score_a + a)
                score_b = steps.shifted(MAX, reader, observed, next_score_b + b)
                a, b = next_a + on_grid(MAX, a), next_b + on_grid(MAX, b)
                if step % _SHIFT_STEPS == 0:
                    top = where(maximum(a, b) > -np.inf, maximum(a, b), 0.0)
                    a, b = a - top, b - top

                from_a, from_b = a + on_grid(MAX, a_to_a), b + on_grid(MAX, b_to_a)
                next_a = maximum(from_b, from_a)
                next_score_a = where(from_b > from_a, score_b + b_to_a, score_a + a_to_a)
                put(backpointers, 2 * step, bits(from_b > from_a))
                from_a, from_b = a + on_grid(MAX, a_to_b), b + on_grid(MAX, b_to_b)
                next_b = maximum(from_b, from_a)
                next_score_b = where(from_b > from_a, score_b + b_to_b, score_a + a_to_b)
                put(backpointers, 2 * step + 1, bits(from_b > from_a))
                if get(group, LENGTHS + active - 1) > step + 1:
                    continue

                # Some chunks end here. They are the last active lanes, because the longest come first.
                at = 0
                for row in next_a, next_b, a, b, score_a, score_b, next_score_a, next_score_b:
                    store(rows, at, row)
                    at += LANES
                while active and get(group, LENGTHS + active - 1) == step + 1:
                    active -= 1
                    chunk, highest = get(schedule, turn + active), max(get(rows, active), get(rows, LANES + active))
                    steps.write_exit(MAX, rows, group, active, highest if highest > -np.inf else 0.0, vectors)
                    node, score = _finish(rows, active, get(next_nodes, chunk), closing, backpointers[2 * step :])
                    put(group, NODES + active, node)
                    put(scores, chunk, score)

            states = backpointers[2 * length :]
            _trace_back(group, count, backpointers, states)
            for i in range(count):
                put(first_nodes, get(schedule, turn + i), get(states, 0) >> i & 1)
                if writes_paths:
                    _write_path(states, i, paths, get(group, BEGINS + i), get(group, LENGTHS + i))

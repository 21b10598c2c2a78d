"""The inner loop of viterbi.py, which states the recurrence. semi_viterbi.cu is its CUDA kernel."""

from typing import Any, NamedTuple

import numpy as np

from gpukern.devices import Array, Operation, inline, jit, simd
from gpukern.hmm.semi.chunks import BACKWARD, CONSTANTS, FORWARD, Chunk, block_per_slot, chunk_of, copy_at
from gpukern.hmm.semi.lattice import LANES, MAY_BEGIN, MAY_END, PROBABILITY, SURVIVAL

UNIT = 2.0**-34  # Every score is a multiple of it.
_REBASE_EVERY = 1024
_OUTLIER = -1024.0  # A lower emission would drown the others in E, so it goes to the open segments themselves.
_STATE_BITS = 8  # A pointer to a segment holds the site where it began, and in these low bits its state.
_AGES = np.arange(LANES)

# A slot's `memory` is (queues, begins, values, indices). The last two have these rows, and a column for each state.
_EMITTED, _TAIL, _DELTA, _DELTA_STAR = range(4)  # _EMITTED is the recurrence's E.
_HEAD, _COUNT = 0, 1  # Where the queue begins, and how many entries it has.
_TAIL_BEGIN, _TAIL_POSITION = 2, 3  # The site where the tail's segment began, and the position that it has reached.
_POINTER, _BACKPOINTER = 4, 5  # To the last segment of delta's path, and to the last but one of delta*'s.

u64 = np.uint64  # Unsigned indices spare Numba its checks for negative ones.


class LogGrammar(NamedTuple):
    start: Array
    transitions: Array
    emissions: Array
    durations: Array
    stay: Array
    widths: Array
    allowed: Array


class Scratch(NamedTuple):
    queues: Array  # [slot, state, place], newest entry first
    begins: Array  # The site where each entry's segment began.
    backpointers: Array  # [site, state]


@inline
def _position(positions: Any, site: int) -> int:
    return site if positions is None else positions[u64(site)]


@inline
def _advance_tail(memory: Any, s: Any, here: int, positions: Any, width: int, stay: float) -> None:
    """Bring the tail to the position `here`, and move into it the entries that have become too old for the queue."""
    queues, begins, values, indices = memory
    tail, count = values[_TAIL, s], indices[_COUNT, s]
    if here > indices[_TAIL_POSITION, s]:
        tail += stay * (here - indices[_TAIL_POSITION, s])
        indices[_TAIL_POSITION, s] = here
    while count:
        place = u64(indices[_HEAD, s] + count - 1)
        beyond = here - _position(positions, begins[s, place]) - width - 1
        if beyond < 0:
            break
        value = queues[s, place] + (stay * beyond if beyond else 0.0)
        indices[_TAIL_BEGIN, s] = begins[s, place] if value > tail else indices[_TAIL_BEGIN, s]
        tail = max(tail, value)
        count -= 1
    values[_TAIL, s], indices[_COUNT, s] = tail, count


@inline
def _delta(memory: Any, s: Any, here: int, positions: Any, width: int, durations: Any) -> None:
    queues, begins, values, indices = memory
    head, count = indices[_HEAD, s], indices[_COUNT, s]
    best, found = -np.inf, head
    if positions is not None:
        for place in range(head, head + count):
            length = here - positions[u64(begins[s, u64(place)])]
            value = queues[s, u64(place)] + durations[s, u64(length - 1)] if length else -np.inf
            found = place if value >= best else found
            best = max(best, value)
    elif count:
        bests = simd.full(LANES, -np.inf, np.float64)
        ages = best_ages = simd.load(_AGES, 0, LANES)
        for age in range(0, count, LANES):
            scores = simd.load(queues, (s, head + age), LANES) + simd.load(durations, (s, age), LANES)
            best_ages = simd.where(scores >= bests, ages, best_ages)
            bests = simd.maximum(scores, bests)
            ages += LANES
        best = simd.largest(bests)
        found += simd.largest(simd.where(bests == best, best_ages, 0))
    in_tail = values[_TAIL, s] + durations[s, u64(width)]
    begin = begins[s, u64(found)] if best > in_tail else indices[_TAIL_BEGIN, s]
    values[_DELTA, s] = max(best, in_tail) + values[_EMITTED, s]
    indices[_POINTER, s] = begin << _STATE_BITS | np.int64(s)


@inline
def _delta_star(values: Any, indices: Any, transitions: Any) -> None:
    simd.keep_loops()
    for column in range(0, transitions.shape[1], LANES):
        best, pointers = simd.full(LANES, -np.inf, np.float64), simd.full(LANES, 0, np.int64)
        for s in range(u64(len(transitions))):
            scores = simd.load(transitions, (s, column), LANES) + values[_DELTA, s]
            pointers = simd.where(scores > best, indices[_POINTER, s], pointers)
            best = simd.maximum(scores, best)
        simd.store(values, (_DELTA_STAR, column), best)
        simd.store(indices, (_BACKPOINTER, column), pointers)


@inline
def _push(memory: Any, s: Any, value: float, site: int) -> None:
    simd.keep_loops()
    queues, begins, _, indices = memory
    head = indices[_HEAD, s]
    if head == 0:  # Move the entries back to the middle.
        head = queues.shape[1] // 2
        for place in range(indices[_COUNT, s] + LANES):
            queues[s, head + place], begins[s, head + place] = queues[s, place], begins[s, place]
    queues[s, u64(head - 1)], begins[s, u64(head - 1)] = value, site
    indices[_HEAD, s] = head - 1
    indices[_COUNT, s] += 1


@inline
def _clear(memory: Any, s: Any) -> None:
    queues, _, values, indices = memory
    values[_TAIL, s], indices[_COUNT, s] = -np.inf, 0
    simd.store(queues, (s, indices[_HEAD, s]), simd.full(LANES, -np.inf, np.float64))  # Vectors read this far.


@inline
def _lower(memory: Any, s: Any, change: float) -> None:
    """Add to the score of all a state's open segments."""
    simd.keep_loops()
    queues, _, values, indices = memory
    values[_TAIL, s] += change
    for place in range(indices[_HEAD, s], indices[_HEAD, s] + indices[_COUNT, s]):
        queues[s, place] += change


@inline
def _rebase(memory: Any) -> float:
    """Add E into the entries, and lower them all by the highest, which is returned."""
    simd.keep_loops()
    queues, _, values, indices = memory
    top = -np.inf
    for s in range(len(queues)):
        top = max(top, values[_TAIL, s] + values[_EMITTED, s])
        for place in range(indices[_HEAD, s], indices[_HEAD, s] + indices[_COUNT, s]):
            top = max(top, queues[s, place] + values[_EMITTED, s])
    top = top if top > -np.inf else 0.0
    for s in range(len(queues)):
        _lower(memory, s, values[_EMITTED, s] - top)
        values[_EMITTED, s] = 0.0
    return top


@inline
def _write_boundary(memory: Any, copy: Any, offset: float) -> None:
    simd.keep_loops()
    queues, _, values, indices = memory
    columns = copy.shape[1] // len(queues)
    for s in range(len(queues)):
        copy[FORWARD, s * columns] = values[_TAIL, s]
        for age in range(columns - 1):
            value = queues[s, indices[_HEAD, s] + age] if age < indices[_COUNT, s] else -np.inf
            copy[FORWARD, s * columns + 1 + age] = value
    copy[FORWARD, -1] = offset
    copy[BACKWARD, 0] = copy[BACKWARD, 1] = copy[BACKWARD, 2] = -np.inf  # Until the traceback crosses.


@inline
def _traceback(
    chunk: Chunk, pointer: int, positions: Any, widths: Any, backpointers: Any, path: Any, boundaries: Any
) -> None:
    """A boundary's BACKWARD values say which segment crosses it: its state and, unless it is in the tail, its begin.

    They are written as 0 and two numbers below it, so that copies which differ only by a constant are equal.
    """
    simd.keep_loops()
    end = chunk.run_to
    while True:
        state, begin = pointer & ((1 << _STATE_BITS) - 1), pointer >> _STATE_BITS
        for site in range(max(begin, chunk.keep_from), min(end, chunk.keep_to)):
            path[u64(site)] = state
        for site in chunk.keep_from, chunk.keep_to:
            if copy_at(chunk, site) >= 0 and begin < site <= end:
                age = _position(positions, site) - _position(positions, max(begin, chunk.run_from))
                in_queue = begin >= chunk.run_from and age <= widths[state]
                crossing = boundaries[copy_at(chunk, site), BACKWARD]
                crossing[0], crossing[1], crossing[2] = 0, -state, (begin - site) * in_queue
        if begin < chunk.keep_from or begin <= chunk.run_from:
            return
        pointer, end = backpointers[begin - chunk.run_from, state], begin


@inline
def _run_chunk(
    memory: Any, chunk: Chunk, observations: Any, rows: Any, positions: Any, scores: Any, grammar: Any,
    backpointers: Any, boundaries: Any,
) -> tuple[float, int]:  # fmt: skip
    """The chunk's best score, and the pointer to its last segment."""
    simd.keep_loops()
    queues, _, values, indices = memory
    start, transitions, emissions, durations, stay, widths, allowed = grammar
    states, here, offset = u64(len(start)), _position(positions, chunk.run_from), 0.0
    for s in range(states):
        indices[_HEAD, s] = queues.shape[1] // 2
        indices[_TAIL_BEGIN, s], indices[_TAIL_POSITION, s] = chunk.run_from - 1, here
        _clear(memory, s)
        values[_EMITTED, s], values[_TAIL, s] = 0.0, -np.inf if chunk.opens else 0.0
        if positions is None and not chunk.opens:  # The guess is that a segment of any age may be under way.
            for site in range(chunk.run_from - widths[s], chunk.run_from):
                _push(memory, s, 0.0, site)
    for site in range(chunk.run_from, chunk.run_to + 1):
        closing = site == chunk.run_to
        here = here + 1 if closing else _position(positions, site)
        observation, scoring = u64(0), SURVIVAL if closing else PROBABILITY
        if observations is not None and not closing:
            observation = u64(observations[u64(site)])
        rebasing = closing or site == chunk.keep_from or site == chunk.keep_to or site % _REBASE_EVERY == 0
        for s in range(states):
            values[_DELTA, s] = -np.inf
            if rebasing or allowed[observation, s]:
                _advance_tail(memory, s, here, positions, widths[s], stay[s])
            if closing or allowed[observation, s] & MAY_END:
                _delta(memory, s, here, positions, widths[s], durations[scoring])
        if closing:
            break
        _delta_star(values, indices, transitions)
        gain = 0.0 if scores is None else scores[u64(site)]
        if site == chunk.run_from:
            for s in range(states):
                values[_DELTA_STAR, s] = start[s] if chunk.opens else 0.0
        elif rebasing:
            top = _rebase(memory)
            offset, gain = offset + top, gain - top
            if copy_at(chunk, site) >= 0:
                _write_boundary(memory, boundaries[copy_at(chunk, site)], offset)
        for s in range(states):
            if allowed[observation, s] & MAY_BEGIN:
                backpointers[u64(site - chunk.run_from), s] = indices[_BACKPOINTER, s]
                _push(memory, s, values[_DELTA_STAR, s] + gain - values[_EMITTED, s], site)
            emission = emissions[observation, s] if rows is None else np.floor(rows[u64(site), s] / UNIT + 0.5) * UNIT
            if emission > _OUTLIER:
                values[_EMITTED, s] += emission
            elif emission > -np.inf:
                _lower(memory, s, emission)
            else:
                _clear(memory, s)
    best, pointer = -np.inf, 0
    for s in range(states):
        if values[_DELTA, s] > best:
            best, pointer = values[_DELTA, s], indices[_POINTER, s]
    return offset + best, pointer


@jit
def _viterbi(
    first: int, last: int, schedule: Any, observations: Any, rows: Any, positions: Any, scores: Any, grammar: Any,
    scratch: Any, path: Any,
) -> None:  # fmt: skip
    simd.keep_loops()
    columns, boundaries = grammar.transitions.shape[1], schedule.boundaries
    values, indices = np.empty((_DELTA_STAR + 1, columns)), np.empty((_BACKPOINTER + 1, columns), np.int64)
    for slot in range(first, last):
        memory = scratch.queues[slot], scratch.begins[slot], values, indices
        backpointers = scratch.backpointers[schedule.scratch_offsets[slot] :]
        for index in range(slot, len(schedule.chunks), schedule.slots):
            chunk = chunk_of(schedule.chunks[index])
            score, end = _run_chunk(
                memory, chunk, observations, rows, positions, scores, grammar, backpointers, boundaries
            )
            if chunk.right < 0:
                schedule.log_probs[chunk.record] = score
            if score > -np.inf:
                _traceback(chunk, end, positions, grammar.widths, backpointers, path, boundaries)


VITERBI = Operation(
    "semi_viterbi",
    _viterbi,
    lambda c: block_per_slot(c.items, len(c.grammar.start), c.grammar.durations.shape[2] if c.positions is None else 0),
    constants=CONSTANTS
    | {"MAY_END": MAY_END, "MAY_BEGIN": MAY_BEGIN, "REBASE_EVERY": _REBASE_EVERY, "STATE_BITS": _STATE_BITS}
    | {"UNIT": UNIT, "OUTLIER": _OUTLIER},
)

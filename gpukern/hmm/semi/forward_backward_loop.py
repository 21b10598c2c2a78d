"""The inner loop of forward_backward.py, which states the recurrence. semi_forward_backward.cu is its CUDA kernel.

A queue is held twice: as wide numbers, and as floats under one scale, so that the sum over durations is a dot product.
When that sum leaves the range in which it is accurate, the floats are made afresh under a new scale.
"""

from typing import Any, NamedTuple

import numpy as np

from gpukern.devices import Array, Operation, inline, jit, simd
from gpukern.hmm.semi import wide
from gpukern.hmm.semi.chunks import CONSTANTS, FORWARD, Chunk, block_per_slot, chunk_of, copy_at
from gpukern.hmm.semi.lattice import LANES, PROBABILITY, SURVIVAL

OVERHANG = 2  # After PROBABILITY and SURVIVAL: a duration's survival, times the expected length still to come.
_HIGHEST, _LEAST_SUM = 400.0, 2.0**-500  # The largest exponent of a queue's floats, and the least accurate sum of them.
_OUTLIER = -(2.0**20)  # A lower exponent of an emission could drown the others in E's, so it goes to the queue's.
_LANE_NUMBERS = np.arange(LANES)

# A slot's `memory` is (queues, sizes, values). A state's queue has its newest entry at `head`, and `sizes` says how
# many may be non-zero. Its rows are the mantissas, the exponents and:
_FLOATS = 2
# The rows of `values`, which has a column for each state. These are wide, and take two rows each:
_EMITTED, _TAIL, _ALPHA_STAR, _ENTRY = 0, 2, 4, 6  # The recurrence's E; and the queue's newest entry.
_SUM, _PREDICTED = 8, 10  # The sum over durations, and that times E: alpha before the symbol's emission.
_ALPHA, _CENSORED, _OVERHANG = 12, 14, 16  # alpha by PROBABILITY, SURVIVAL and OVERHANG. Going backward, it is beta.
_EMISSION = 18  # The site's, if it comes from a row of logarithms.
# These are floats:
_ENTRY_FLOAT, _DOT, _SCALE, _STALE, _FACTOR, _XI_IN, _XI_OUT, _GAMMA, _ROWS = range(20, 29)

u64 = np.uint64  # Unsigned indices spare Numba its checks for negative ones.


class WideGrammar(NamedTuple):
    """The first five are wide numbers, with [mantissa or exponent, state] as their last axes."""

    transitions: Array  # [direction, source]
    start: Array  # As the transitions from one more source.
    emissions: Array  # [observation]
    first_in_tail: Array  # [PROBABILITY, SURVIVAL or OVERHANG], of the first duration past a state's width
    stay: Array
    tail_means: Array
    durations: Array  # [PROBABILITY, SURVIVAL or OVERHANG, state, duration − 1]
    widths: Array


class ExpectedCounts(NamedTuple):
    """In the loop, each has the slot as a further, first axis."""

    durations: Array = None  # [state, duration − 1], up to the state's width
    transitions: Array = None  # [source, state]; the last source is the start.
    emissions: Array = None  # [observation, state]
    tails: Array = None  # [0, state]: the segments past the width. [1, state]: the positions past the records' ends.


class Outputs(NamedTuple):
    """What is not wanted is None."""

    last_pass: int  # FORWARD, or BACKWARD to run both.
    trellis: Array  # For gamma if there are `alphas`, and otherwise for the last pass's logarithms.
    chosen: Array  # Weights for the states, whose gamma is then summed into one column.
    alphas: Array  # [site, mantissa or exponent, state]: alpha just before each site, kept for xi.
    counts: ExpectedCounts


@inline
def _row(array: Any, row: int, column: int) -> Any:
    return simd.load(array, (row, column), LANES)


@inline
def _add(array: Any, row: int, column: int, vector: Any) -> None:
    simd.store(array, (row, column), _row(array, row, column) + vector)


@inline
def _with_lane(vector: Any, lane: Any, value: float) -> Any:
    """The vector with one lane replaced. Storing the lanes one by one would stall the load that follows."""
    return simd.where(simd.load(_LANE_NUMBERS, 0, LANES) == lane % u64(LANES), value, vector)


@inline
def _restart(memory: Any, ones: bool, head: int, widths: Any, start: Any, tail_means: Any) -> None:
    """Begin from `start`, or else from an entry of 1 for every age."""
    simd.keep_loops()
    queues, sizes, values = memory
    for row in range(_GAMMA):
        for s in range(values.shape[1]):
            values[row, s] = row == _EMITTED
    for s in range(len(widths)):
        sizes[s] = widths[s] * ones
        for place in range(head, head + widths[s]):
            queues[s, 0, place], queues[s, 1, place], queues[s, _FLOATS, place] = ones, 0.0, ones
        values[_TAIL, s], values[_TAIL + 1, s] = (tail_means[s], 0.0) if ones else (0.0, wide.ZERO)
        values[_ALPHA_STAR, s], values[_ALPHA_STAR + 1, s] = (1.0, 0.0) if ones else (start[0, 0, s], start[0, 1, s])


@inline
def _slide(queues: Any, widths: Any) -> int:
    """Move the entries from the front of their rows back to the middle, which is returned."""
    simd.keep_loops()
    middle = queues.shape[2] // 2
    for s in range(len(widths)):
        for row in range(3):
            for age in range(0, widths[s], LANES):
                simd.store(queues, (s, row, middle + age), simd.load(queues, (s, row, age), LANES))
    return middle


@inline
def _push(memory: Any, head: int, widths: Any, stay: Any) -> None:
    """Put alpha* / E at the head of each queue, and move the oldest entry into the tail."""
    simd.keep_loops()
    queues, sizes, values = memory
    for column in range(0, values.shape[1], LANES):
        emitted = wide.load(values, _EMITTED, column)
        entry = wide.normalised(wide.times(wide.load(values, _ALPHA_STAR, column), (1 / emitted[0], 0 - emitted[1])))
        wide.store(values, _ENTRY, column, entry)
        simd.store(values, (_ENTRY_FLOAT, column), wide.floats(entry, _row(values, _SCALE, column)))
        oldest = entry  # As it is for a state of width 0.
        for s in range(u64(column), u64(min(column + LANES, len(widths)))):
            if not widths[s]:
                continue
            queues[s, 0, u64(head)], queues[s, 1, u64(head)] = values[_ENTRY, s], values[_ENTRY + 1, s]
            queues[s, _FLOATS, u64(head)] = values[_ENTRY_FLOAT, s]
            if values[_ENTRY + 1, s] - values[_SCALE, s] > _HIGHEST:
                values[_STALE, s] = True
            if sizes[s] or values[_ENTRY, s]:
                sizes[s] = min(sizes[s] + 1, widths[s])
            last = u64(head + widths[s])
            exponent = queues[s, 1, last] if queues[s, 0, last] else wide.ZERO
            oldest = _with_lane(oldest[0], s, queues[s, 0, last]), _with_lane(oldest[1], s, exponent)
        stayed = wide.times(wide.load(values, _TAIL, column), wide.load(stay, 0, column))
        wide.store(values, _TAIL, column, wide.normalised(wide.plus(stayed, oldest)))


@inline
def _rescale(memory: Any, s: Any, head: int, durations: Any) -> None:
    """Make a queue's floats afresh, so that the largest term of their dot product with `durations` is near 1."""
    simd.keep_loops()
    queues, sizes, values = memory
    while sizes[s] and queues[s, 0, head + sizes[s] - 1] == 0:
        sizes[s] -= 1
    terms = entries = simd.full(LANES, wide.ZERO, np.float64)  # The largest exponents of each.
    for age in range(0, sizes[s], LANES):
        exponents = wide.normalised(wide.load(queues[s], 0, head + age))[1]
        entries = simd.maximum(entries, exponents)
        terms = simd.maximum(terms, wide.normalised((_row(durations, s, age), exponents))[1])
    highest = simd.largest(entries)
    scale = simd.largest(terms) if simd.largest(terms) > wide.ZERO / 2 else highest
    for age in range(0, sizes[s], LANES):
        simd.store(queues, (s, _FLOATS, head + age), wide.floats(wide.load(queues[s], 0, head + age), scale))
    values[_SCALE, s], values[_STALE, s] = scale, highest - scale > _HIGHEST


@inline
def _dot(queues: Any, durations: Any, s: Any, head: int, size: int) -> float:
    """The newest entries come last, so that the rest of the sum need not wait for them to be stored."""
    a = b = c = d = simd.full(LANES, 0.0, np.float64)
    for age in range((size - 1) & -LANES, -1, -LANES):
        floats = simd.load(queues, (s, _FLOATS, head + age), LANES)
        a, b, c, d = b, c, d, simd.fma(floats, simd.load(durations, (s, age), LANES), a)
    return simd.total(a + b + c + d)


@inline
def _alpha(memory: Any, head: int, durations: Any, first_in_tail: Any, emissions: Any, row: int) -> None:
    simd.keep_loops()
    queues, sizes, values = memory
    for column in range(0, values.shape[1], LANES):
        dots = simd.full(LANES, 0.0, np.float64)
        for s in range(u64(column), u64(min(column + LANES, len(sizes)))):
            if sizes[s]:
                dot = _dot(queues, durations, s, head, sizes[s])
                if values[_STALE, s] or not dot > _LEAST_SUM:
                    _rescale(memory, s, head, durations)
                    dot = _dot(queues, durations, s, head, sizes[s])
                dots = _with_lane(dots, s, dot)
        tail = wide.times(wide.load(values, _TAIL, column), wide.load(first_in_tail, 0, column))
        total = wide.plus(wide.normalised((dots, _row(values, _SCALE, column))), tail)
        predicted = wide.times(total, wide.load(values, _EMITTED, column))
        simd.store(values, (_DOT, column), dots)
        wide.store(values, _SUM, column, total)
        wide.store(values, _PREDICTED, column, predicted)
        wide.store(values, row, column, wide.times(predicted, wide.load(emissions, 0, column)))


@inline
def _alpha_star(values: Any, transitions: Any) -> None:
    simd.keep_loops()
    for column in range(0, values.shape[1], LANES):
        top, total = simd.full(LANES, wide.ZERO, np.float64), simd.full(LANES, 0.0, np.float64)
        for s in range(len(transitions)):
            top = simd.maximum(top, _row(transitions[s], 1, column) + values[_ALPHA + 1, s])
        for s in range(len(transitions)):
            alpha = values[_ALPHA, s], values[_ALPHA + 1, s]
            total += wide.floats(wide.times(wide.load(transitions[s], 0, column), alpha), top)
        wide.store(values, _ALPHA_STAR, column, (total, top))


@inline
def _emit(memory: Any, head: int, emissions: Any) -> None:
    """Multiply E by the emissions. One of zero empties its state's queue instead."""
    simd.keep_loops()
    queues, sizes, values = memory
    for column in range(0, values.shape[1], LANES):
        factor, old = wide.load(emissions, 0, column), wide.load(values, _EMITTED, column)
        factor = factor[0], simd.where(factor[1] > _OUTLIER, factor[1], 0.0)
        new, ok = wide.normalised(wide.times(old, factor)), factor[0] > 0.0
        wide.store(values, _EMITTED, column, (simd.where(ok, new[0], old[0]), simd.where(ok, new[1], old[1])))
    for s in range(u64(len(sizes))):
        if emissions[1, s] > _OUTLIER:
            continue
        if emissions[0, s]:
            for place in range(head, head + sizes[s]):
                queues[s, 1, place] += emissions[1, s]
            values[_TAIL + 1, s], values[_STALE, s] = values[_TAIL + 1, s] + emissions[1, s], True
        else:
            for place in range(head, head + sizes[s]):
                queues[s, 0, place] = queues[s, _FLOATS, place] = 0.0
            values[_TAIL, s], values[_TAIL + 1, s], sizes[s] = 0.0, wide.ZERO, 0


@inline
def _xi(values: Any, alpha: Any, transitions: Any, inverse: Any, counts: Any) -> None:
    """Sum xi into and out of each state, and add it to the `counts` if there are any. `inverse` is 1 / L."""
    simd.keep_loops()
    for column in range(0, values.shape[1], LANES):
        beta = wide.times(wide.load(values, _ALPHA, column), inverse)
        into = simd.full(LANES, 0.0, np.float64)
        for s in range(len(transitions)):
            onward = wide.times(wide.load(transitions[s], 0, column), beta)
            xi = wide.floats(wide.times(onward, (alpha[0, s], alpha[1, s])), 0.0)
            into += xi
            values[_XI_OUT, s] = simd.total(xi) + (values[_XI_OUT, s] if column else 0.0)
            if counts is not None:
                _add(counts, s, column, xi)
        simd.store(values, (_XI_IN, column), into)


@inline
def _count(memory: Any, observation: int, head: int, grammar: Any, counts: Any, slot: int) -> None:
    """Count this symbol, and share the segments that begin with it among their durations."""
    queues, sizes, values = memory
    durations, first_in_tail = grammar.durations[PROBABILITY], grammar.first_in_tail[PROBABILITY]
    for column in range(0, values.shape[1], LANES):
        _add(counts.emissions[slot], observation, column, _row(values, _GAMMA, column))
        total = wide.load(values, _SUM, column)
        ratio = simd.where(total[0] > 0.0, _row(values, _XI_IN, column) / total[0], 0.0)
        tail = wide.times(wide.load(values, _TAIL, column), wide.load(first_in_tail, 0, column))
        _add(counts.tails[slot], 0, column, wide.floats(tail, total[1]) * ratio)
        simd.store(values, (_FACTOR, column), wide.floats((ratio, _row(values, _SCALE, column)), total[1]))
    lasted = counts.durations[slot]
    for s in range(u64(len(sizes))):
        factor = values[_FACTOR, s]
        for age in range(0, sizes[s] if values[_DOT, s] > 0 else 0, LANES):
            terms = simd.load(queues, (s, _FLOATS, head + age), LANES) * simd.load(durations, (s, age), LANES)
            simd.store(lasted, (s, age), simd.fma(terms, factor, simd.load(lasted, (s, age), LANES)))


@inline
def _gamma(values: Any, emissions: Any, states: Any, trellis: Any, chosen: Any, kept: bool, site: Any) -> None:
    """Write this symbol's posteriors, and turn them into those of the symbol before."""
    simd.keep_loops()
    total = 0.0
    for s in range(states):
        gamma = values[_GAMMA, s] * (emissions[0, s] > 0)
        values[_GAMMA, s] = gamma + values[_XI_OUT, s] - values[_XI_IN, s]
        if chosen is not None:
            total += chosen[s] * gamma
        elif trellis is not None and kept:
            trellis[site, s] = min(max(gamma, 0.0), 1.0)
    if chosen is not None and kept:
        trellis[site, 0] = min(max(total, 0.0), 1.0)


@inline
def _likelihood(values: Any) -> tuple[float, float]:
    """L, after the forward pass, as a wide number. It sets the last symbol's gamma too."""
    simd.keep_loops()
    top, total = wide.ZERO, 0.0
    for s in range(values.shape[1]):
        top = max(top, values[_CENSORED + 1, s])
    for column in range(0, values.shape[1], LANES):
        terms = wide.floats(wide.load(values, _CENSORED, column), top)
        simd.store(values, (_GAMMA, column), terms)
        total += simd.total(terms)
    for s in range(values.shape[1]):
        values[_GAMMA, s] /= total or 1.0
    return total, top


@inline
def _write_boundary(memory: Any, copy: Any, head: int, widths: Any) -> None:
    """E times the tail and each entry, as logarithms. A first round finds the offset that they share."""
    simd.keep_loops()
    queues, _, values = memory
    columns, top = (len(copy) - 1) // len(widths), wide.ZERO
    for writing in range(2):
        for s in range(len(widths)):
            for age in range(-1, widths[s]):
                mantissa = values[_EMITTED, s] * (values[_TAIL, s] if age < 0 else queues[s, 0, head + age])
                exponent = values[_EMITTED + 1, s] + (values[_TAIL + 1, s] if age < 0 else queues[s, 1, head + age])
                if writing:
                    copy[s * columns + 1 + age] = wide.log(mantissa, exponent - top)
                elif mantissa > 0:
                    top = max(top, exponent)
    copy[-1] = top * wide.LN2


@inline
def _emissions_at(site: int, observations: Any, rows: Any, table: Any, values: Any) -> tuple[Any, Any]:
    """The site's observation, which is 0 if there are `rows`, and its emissions as wide numbers."""
    simd.keep_loops()
    if observations is not None:
        return observations[u64(site)], table[u64(observations[u64(site)])]
    if rows is not None:
        for column in range(0, values.shape[1], LANES):
            real = simd.load(_LANE_NUMBERS, 0, LANES) < rows.shape[1] - column
            wide.store(values, _EMISSION, column, wide.exp(simd.where(real, _row(rows, site, column), -np.inf)))
    return np.int32(0), values[_EMISSION : _EMISSION + 2]


@inline
def _run_chunk(memory: Any, slot: int, chunk: Chunk, schedule: Any, inputs: Any, grammar: Any, out: Any) -> None:
    simd.keep_loops()
    (queues, _, values), (transitions, start, _, first_in_tail, stay, tail_means, durations, widths) = memory, grammar
    states, inverse = u64(len(widths)), (0.0, 0.0)
    to_row = schedule.scratch_offsets[slot] - chunk.run_from  # From a site to its row of the alphas.
    for direction in range(out.last_pass + 1):
        forward, head = direction == FORWARD, queues.shape[2] // 2
        _restart(memory, not (forward and chunk.opens), head, widths, start, tail_means)
        stop = (chunk.keep_to if out.alphas is None else chunk.run_to) if forward else chunk.keep_from - 1
        for site in range(chunk.run_from if forward else chunk.run_to - 1, stop, 1 if forward else -1):
            observation, emissions = _emissions_at(site, inputs[0], inputs[1], grammar.emissions, values)
            kept = chunk.keep_from <= site < chunk.keep_to
            writing = kept and direction == out.last_pass and out.trellis is not None and out.alphas is None
            head = (head or _slide(queues, widths)) - 1
            _push(memory, head, widths, stay)
            # The forward trellis needs alpha by SURVIVAL too, and the last site by OVERHANG as well.
            needed = PROBABILITY if not forward else OVERHANG if site == chunk.run_to - 1 else SURVIVAL * writing
            for by in range(needed, -1, -1):
                _alpha(memory, head, durations[by], first_in_tail[by], emissions, _ALPHA + 2 * by)
            _alpha_star(values, transitions[direction])
            if out.trellis is not None and writing:
                row = _CENSORED if forward else _PREDICTED
                for s in range(states):
                    out.trellis[u64(site), s] = wide.log(values[row, s], values[row + 1, s])
            if out.alphas is not None and not forward:
                alpha, sources, first_source = out.alphas[u64(site + to_row)], transitions[FORWARD], 0
                if site == chunk.run_from:  # The start acts as one more state, whose alpha is 1.
                    alpha[0, 0], alpha[1, 0], sources, first_source = 1.0, 0.0, start, len(widths)
                if out.counts.transitions is not None and kept:
                    _xi(values, alpha, sources, inverse, out.counts.transitions[slot, first_source:])
                    _count(memory, observation, head, grammar, out.counts, slot)
                else:
                    _xi(values, alpha, sources, inverse, None)
                _gamma(values, emissions, states, out.trellis, out.chosen, kept, u64(site))
            elif out.alphas is not None and site + 1 >= chunk.keep_from:
                alpha = out.alphas[u64(site + 1 + to_row)]
                for s in range(states):
                    alpha[0, s], alpha[1, s] = values[_ALPHA, s], values[_ALPHA + 1, s]
            _emit(memory, head, emissions)
            copy = copy_at(chunk, site + forward)
            if copy >= 0:
                _write_boundary(memory, schedule.boundaries[copy, direction], head, widths)
        if forward:
            total, top = _likelihood(values)
            inverse = (1 / total, -top) if total > 0 else (0.0, wide.ZERO)
            if chunk.right < 0:
                schedule.log_probs[chunk.record] = wide.log(total, top)
            if out.counts.tails is not None and chunk.right < 0:
                for column in range(0, values.shape[1], LANES):
                    overhang = wide.floats(wide.load(values, _OVERHANG, column), top)
                    _add(out.counts.tails[slot], 1, column, overhang * inverse[0])


@jit
def _forward_backward(
    first: int, last: int, schedule: Any, observations: Any, rows: Any, grammar: Any, queues: Any, out: Any
) -> None:
    simd.keep_loops()
    columns, sizes = grammar.stay.shape[1], np.empty(len(grammar.widths), np.int64)
    values = simd.scratch(_ROWS * columns, np.float64).reshape(_ROWS, columns)
    for slot in range(first, last):
        for index in range(slot, len(schedule.chunks), schedule.slots):
            chunk = chunk_of(schedule.chunks[index])
            _run_chunk((queues[slot], sizes, values), slot, chunk, schedule, (observations, rows), grammar, out)


_CONSTANTS = {"OVERHANG": OVERHANG, "HIGHEST": _HIGHEST, "LEAST_SUM": _LEAST_SUM, "ZERO": wide.ZERO, "LN2": wide.LN2}
FORWARD_BACKWARD = Operation(
    "semi_forward_backward",
    _forward_backward,
    lambda c: block_per_slot(c.items, *c.grammar.durations.shape[1:]),
    constants=CONSTANTS | _CONSTANTS | {"OUTLIER": _OUTLIER},
)

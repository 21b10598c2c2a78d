"""The CPU's loop for sums over all segmentations. semi_sums.cu is its CUDA kernel.

The backward sweep is the forward one, run from the other end with the transitions transposed. Each state
keeps a ring of the mass that entered it, newest first, divided by the state's running product of emissions.
The ring is held twice: as wide numbers, which never underflow, and as plain floats under one scale, so that
summing over lengths is a dot product. When that sum leaves the range where it is accurate, the floats are
made afresh.

A sweep that is not at a record's start begins with rings of ones. For the backward sweep that is exactly the
censoring of the last segment, which may end anywhere past the record's end.
"""

import math
from typing import Any

import numpy as np

from gpukern.devices import inline, jit, simd
from gpukern.devices.simd import keep_loops
from gpukern.hmm.semi import wide
from gpukern.hmm.semi.chunks import FORWARD, KEEP_FROM, KEEP_TO, OPENS, ORIGIN, RIGHT_SEAM, RUN_FROM, RUN_TO
from gpukern.hmm.semi.lattice import LANES, LENGTH, SURVIVAL

LIKELIHOOD, FORWARD_TABLE, BACKWARD_TABLE, POSTERIOR, COUNTS = range(5)  # The jobs.
OVERHANG = 2  # After LENGTH and SURVIVAL: the expected length still to come, times SURVIVAL.

_HIGHEST, _LEAST_SUM = 400.0, 2.0**-500  # The largest exponent of a ring's floats, and the least sum of them.
_LN2 = math.log(2)
_LANE_NUMBERS = np.arange(LANES)

# The rows of `constants`, with a column for each state. A wide number takes two rows.
_START, _STAY, _ONE, _FIRST_IN_TAIL, _TAIL_MEAN = 0, 2, 4, 6, 12  # _FIRST_IN_TAIL is there for each table.
# The rows of `notes`, likewise. The last three wide ones are the sums with each table of `lengths`.
_PRODUCT, _TAIL, _ENTERING, _ENTRY, _SUM, _READY, _LEAVING, _CENSORED, _BEYOND = range(0, 18, 2)
_FLOAT, _DOT, _SCALE, _STALE, _SHARE, _BEGUN, _ENDED, _OCCUPIED, _NOTES = range(18, 27)
_FLOATS = 2  # A ring's third row, after its mantissas and exponents.

u64 = np.uint64

# A slot's `memory` is (ring, live, notes), where `live` says how many of each state's entries may be non-zero.


@inline
def _row(array: Any, row: int, block: int) -> Any:
    return simd.load(array, (row, block), LANES)


@inline
def _add(array: Any, row: int, block: int, values: Any) -> None:
    simd.store(array, (row, block), _row(array, row, block) + values)


@inline
def _with_lane(vector: Any, lane: Any, value: float) -> Any:
    """Loading a vector that was just stored lane by lane would stall for longer."""
    return simd.where(simd.load(_LANE_NUMBERS, 0, LANES) == lane % u64(LANES), value, vector)


@inline
def _restart(memory: Any, ones: bool, head: int, widths: Any, constants: Any) -> None:
    keep_loops()
    ring, live, notes = memory
    for row in range(_OCCUPIED):
        for s in range(notes.shape[1]):
            notes[row, s] = row == _PRODUCT
    for s in range(len(widths)):
        live[s] = widths[s] * ones
        for place in range(head, head + widths[s]):
            ring[s, 0, place], ring[s, 1, place], ring[s, _FLOATS, place] = ones, 0.0, ones
        notes[_TAIL, s], notes[_TAIL + 1, s] = (constants[_TAIL_MEAN, s], 0.0) if ones else (0.0, wide.ZERO)
        first = _ONE if ones else _START
        notes[_ENTERING, s], notes[_ENTERING + 1, s] = constants[first, s], constants[first + 1, s]


@inline
def _slide(ring: Any, widths: Any) -> int:
    """Move the entries from the start of the rings back to the middle, which is returned."""
    keep_loops()
    middle = ring.shape[2] // 2
    for s in range(len(widths)):
        for row in range(3):
            for age in range(0, widths[s], LANES):
                simd.store(ring, (s, row, middle + age), simd.load(ring, (s, row, age), LANES))
    return middle


@inline
def _push(memory: Any, head: int, widths: Any, constants: Any) -> None:
    """Put the entering mass at the head of each ring, and fold the oldest entry into the tail."""
    keep_loops()
    ring, live, notes = memory
    for block in range(0, notes.shape[1], LANES):
        product = wide.load(notes, _PRODUCT, block)
        entry = wide.normal(wide.times(wide.load(notes, _ENTERING, block), (1 / product[0], 0 - product[1])))
        wide.store(notes, _ENTRY, block, entry)
        simd.store(notes, (_FLOAT, block), wide.plain(entry, _row(notes, _SCALE, block)))
        folded = entry  # As it is for a state without a table.
        for s in range(u64(block), u64(min(block + LANES, len(widths)))):
            if not widths[s]:
                continue
            ring[s, 0, u64(head)], ring[s, 1, u64(head)] = notes[_ENTRY, s], notes[_ENTRY + 1, s]
            ring[s, _FLOATS, u64(head)] = notes[_FLOAT, s]
            if notes[_ENTRY + 1, s] - notes[_SCALE, s] > _HIGHEST:
                notes[_STALE, s] = True
            if live[s] or notes[_ENTRY, s]:
                live[s] = min(live[s] + 1, widths[s])
            oldest = u64(head + widths[s])
            exponent = ring[s, 1, oldest] if ring[s, 0, oldest] else wide.ZERO
            folded = _with_lane(folded[0], s, ring[s, 0, oldest]), _with_lane(folded[1], s, exponent)
        stayed = wide.times(wide.load(notes, _TAIL, block), wide.load(constants, _STAY, block))
        wide.store(notes, _TAIL, block, wide.normal(wide.plus(stayed, folded)))


@inline
def _rescale(memory: Any, s: Any, head: int, lengths: Any) -> None:
    """Make a ring's floats afresh, so that the largest term of their sum with `lengths` is near 1."""
    keep_loops()
    ring, live, notes = memory
    while live[s] and ring[s, 0, head + live[s] - 1] == 0:
        live[s] -= 1
    terms = entries = simd.full(LANES, wide.ZERO, np.float64)
    for age in range(0, live[s], LANES):
        exponents = wide.normal(wide.load(ring[s], 0, head + age))[1]
        entries = simd.maximum(entries, exponents)
        terms = simd.maximum(terms, wide.normal((simd.load(lengths, (s, age), LANES), exponents))[1])
    highest = simd.largest(entries)
    scale = simd.largest(terms) if simd.largest(terms) > wide.ZERO / 2 else highest
    for age in range(0, live[s], LANES):
        simd.store(ring, (s, _FLOATS, head + age), wide.plain(wide.load(ring[s], 0, head + age), scale))
    notes[_SCALE, s], notes[_STALE, s] = scale, highest - scale > _HIGHEST


@inline
def _dot(ring: Any, lengths: Any, s: Any, head: int, live: int) -> float:
    """The newest entries come last, since the rest of the sum need not wait for them to be stored."""
    a = b = c = d = simd.full(LANES, 0.0, np.float64)
    for age in range((live - 1) & -LANES, -1, -LANES):
        floats = simd.load(ring, (s, _FLOATS, head + age), LANES)
        a, b, c, d = b, c, d, simd.fma(floats, simd.load(lengths, (s, age), LANES), a)
    return simd.total(a + b + c + d)


@inline
def _sum_lengths(memory: Any, head: int, lengths: Any, first_in_tail: Any) -> None:
    """_READY: the mass of each state's segments that end after this symbol, but for its emission."""
    ring, live, notes = memory
    for block in range(0, notes.shape[1], LANES):
        dots = simd.full(LANES, 0.0, np.float64)
        for s in range(u64(block), u64(min(block + LANES, len(live)))):
            if live[s]:
                dot = _dot(ring, lengths, s, head, live[s])
                if notes[_STALE, s] or not dot > _LEAST_SUM:
                    _rescale(memory, s, head, lengths)
                    dot = _dot(ring, lengths, s, head, live[s])
                dots = _with_lane(dots, s, dot)
        tail = wide.times(wide.load(notes, _TAIL, block), wide.load(first_in_tail, 0, block))
        total = wide.plus(wide.normal((dots, _row(notes, _SCALE, block))), tail)
        simd.store(notes, (_DOT, block), dots)
        wide.store(notes, _SUM, block, total)
        wide.store(notes, _READY, block, wide.times(total, wide.load(notes, _PRODUCT, block)))


@inline
def _emit(memory: Any, head: int, step: Any) -> None:
    """A step of zero empties a state's ring, and leaves its product as it was."""
    keep_loops()
    ring, live, notes = memory
    for block in range(0, notes.shape[1], LANES):
        factor, product = wide.load(step, 0, block), wide.load(notes, _PRODUCT, block)
        stepped, possible = wide.normal(wide.times(product, factor)), factor[0] > 0.0
        product = simd.where(possible, stepped[0], product[0]), simd.where(possible, stepped[1], product[1])
        wide.store(notes, _PRODUCT, block, product)
    for s in range(u64(len(live))):
        if step[0, s] == 0:
            for place in range(head, head + live[s]):
                ring[s, 0, place] = ring[s, _FLOATS, place] = 0.0
            notes[_TAIL, s], notes[_TAIL + 1, s], live[s] = 0.0, wide.ZERO, 0


@inline
def _move(moves: Any, notes: Any) -> None:
    """_ENTERING from _LEAVING."""
    keep_loops()
    for block in range(0, notes.shape[1], LANES):
        top, total = simd.full(LANES, wide.ZERO, np.float64), simd.full(LANES, 0.0, np.float64)
        for s in range(len(moves) // 2):
            top = simd.maximum(top, _row(moves, 2 * s + 1, block) + notes[_LEAVING + 1, s])
        for s in range(len(moves) // 2):
            leaving = notes[_LEAVING, s], notes[_LEAVING + 1, s]
            total += wide.plain(wide.times(wide.load(moves, 2 * s, block), leaving), top)
        wide.store(notes, _ENTERING, block, (total, top))


@inline
def _switches(before: Any, moves: Any, inverse: Any, notes: Any, counting: bool, moved: Any) -> None:
    """_BEGUN and _ENDED: the probabilities that a segment begins with this symbol, and ends just before it."""
    keep_loops()
    for block in range(0, notes.shape[1], LANES):
        after = wide.times(wide.load(notes, _LEAVING, block), inverse)
        begun = simd.full(LANES, 0.0, np.float64)
        for s in range(len(moves) // 2):
            onward = wide.times(wide.load(moves, 2 * s, block), after)
            switched = wide.plain(wide.times(onward, (before[0, s], before[1, s])), 0.0)
            begun += switched
            notes[_ENDED, s] = simd.total(switched) + (notes[_ENDED, s] if block else 0.0)
            if counting:
                _add(moved, s, block, switched)
        simd.store(notes, (_BEGUN, block), begun)


@inline
def _count(memory: Any, kind: int, head: int, lengths: Any, constants: Any, counts: Any) -> None:
    """Count this symbol, and share the segments that begin with it among their lengths."""
    (ring, live, notes), (emitted, _, tails, lasted) = memory, counts
    for block in range(0, notes.shape[1], LANES):
        _add(emitted, kind, block, _row(notes, _OCCUPIED, block))
        total = wide.load(notes, _SUM, block)
        shares = simd.where(total[0] > 0.0, _row(notes, _BEGUN, block) / total[0], 0.0)
        tail = wide.times(wide.load(notes, _TAIL, block), wide.load(constants, _FIRST_IN_TAIL, block))
        _add(tails, 0, block, wide.plain(tail, total[1]) * shares)
        simd.store(notes, (_SHARE, block), wide.plain((shares, _row(notes, _SCALE, block)), total[1]))
    for s in range(u64(len(live))):
        share = notes[_SHARE, s]
        for age in range(0, live[s] if notes[_DOT, s] > 0 else 0, LANES):
            terms = simd.load(ring, (s, _FLOATS, head + age), LANES) * simd.load(lengths, (s, age), LANES)
            simd.store(lasted, (s, age), simd.fma(terms, share, simd.load(lasted, (s, age), LANES)))


@inline
def _write_seam(seam: Any, head: int, widths: Any, ring: Any, notes: Any) -> None:
    keep_loops()
    columns, top = (len(seam) - 1) // len(widths), wide.ZERO
    for writing in range(2):
        for s in range(len(widths)):
            for age in range(-1, widths[s]):
                mantissa = notes[_PRODUCT, s] * (notes[_TAIL, s] if age < 0 else ring[s, 0, head + age])
                exponent = notes[_PRODUCT + 1, s] + (notes[_TAIL + 1, s] if age < 0 else ring[s, 1, head + age])
                if writing:
                    seam[s * columns + 1 + age] = np.log(mantissa) + (exponent - top) * _LN2
                elif mantissa > 0:
                    top = max(top, exponent)
    seam[-1] = top * _LN2


@inline
def _close(notes: Any) -> tuple[float, float]:
    """The probability of all that the forward sweep saw. _OCCUPIED becomes the last symbol's posterior."""
    keep_loops()
    top, total = wide.ZERO, 0.0
    for s in range(notes.shape[1]):
        top = max(top, notes[_CENSORED + 1, s])
    for block in range(0, notes.shape[1], LANES):
        masses = wide.plain(wide.load(notes, _CENSORED, block), top)
        simd.store(notes, (_OCCUPIED, block), masses)
        total += simd.total(masses)
    for s in range(notes.shape[1]):
        notes[_OCCUPIED, s] /= total or 1.0
    return total, top


@inline
def _step_back(notes: Any, step: Any, states: Any, chosen: Any, writing: bool, table: Any, site: Any) -> None:
    """Write this symbol's posteriors, and turn them into those of the symbol before."""
    keep_loops()
    total = 0.0
    for s in range(states):
        occupied = notes[_OCCUPIED, s] * (step[0, s] > 0)
        notes[_OCCUPIED, s] = occupied + notes[_ENDED, s] - notes[_BEGUN, s]
        if len(chosen):
            total += chosen[s] * occupied
        elif writing:
            table[site, s] = min(max(occupied, 0.0), 1.0)
    if writing and len(chosen):
        table[site, 0] = min(max(total, 0.0), 1.0)


@inline
def _run_piece(
    memory: Any, piece: Any, job: int, kinds: Any, grammar: Any, chosen: Any, stored: Any, table: Any,
    counts: Any, seams: Any, ends: Any,
) -> None:  # fmt: skip
    keep_loops()
    (ring, _, notes), (steps, moves, constants, widths, lengths) = memory, grammar
    run_from, keep_from, keep_to, run_to = piece[RUN_FROM], piece[KEEP_FROM], piece[KEEP_TO], piece[RUN_TO]
    states, tallying, inverse = u64(len(widths)), job >= POSTERIOR, (0.0, 0.0)
    for direction in range(1 + (job >= BACKWARD_TABLE)):
        forward, head = direction == FORWARD, ring.shape[2] // 2
        _restart(memory, not (forward and piece[OPENS]), head, widths, constants)
        stop = (run_to if tallying else keep_to) if forward else keep_from - 1
        for site in range(run_from if forward else run_to - 1, stop, 1 if forward else -1):
            kind, kept = kinds[u64(site)], keep_from <= site < keep_to
            step, listing = steps[u64(kind)], kept and job == FORWARD_TABLE + direction
            head = (head or _slide(ring, widths)) - 1
            _push(memory, head, widths, constants)
            # Each table up to `widest` is summed: SURVIVAL for a forward table, and OVERHANG at the last site.
            widest = LENGTH if not forward else OVERHANG if site == run_to - 1 else SURVIVAL * listing
            for which in range(widest, -1, -1):
                _sum_lengths(memory, head, lengths[which], constants[_FIRST_IN_TAIL + 2 * which :])
                for block in range(0, notes.shape[1], LANES):
                    mass = wide.times(wide.load(notes, _READY, block), wide.load(step, 0, block))
                    wide.store(notes, _LEAVING + 2 * which, block, mass)
            _move(moves[direction], notes)
            if listing:
                row = _CENSORED if forward else _READY
                for s in range(states):
                    table[u64(site), s] = np.log(notes[row, s]) + notes[row + 1, s] * _LN2
            # Posteriors join the mass that left each state, kept on the way forward, to the backward mass.
            if tallying and forward and site + 1 >= keep_from:
                for s in range(states):
                    stored[u64(site + 1 - run_from), 0, s] = notes[_LEAVING, s]
                    stored[u64(site + 1 - run_from), 1, s] = notes[_LEAVING + 1, s]
            elif tallying and not forward:
                before, sources, moved = stored[u64(site - run_from)], moves[FORWARD], counts[1]
                if site == run_from:  # The start acts as one more state, which holds all the mass.
                    before, sources, moved = constants[_ONE:], constants[_START:_STAY], moved[states:]
                _switches(before, sources, inverse, notes, kept and job == COUNTS, moved)
                if kept and job == COUNTS:
                    _count(memory, kind, head, lengths[LENGTH], constants, counts)
                _step_back(notes, step, states, chosen, kept and job == POSTERIOR, table, u64(site))
            _emit(memory, head, step)
            for side in range(2):
                if site + forward == piece[KEEP_TO - side] and piece[RIGHT_SEAM - side] >= 0:
                    _write_seam(seams[piece[RIGHT_SEAM - side], side, direction], head, widths, ring, notes)
        if forward:
            total, top = _close(notes)
            ends[piece[ORIGIN]] = np.log(total) + top * _LN2
            inverse = (1 / total, -top) if total > 0 else (0.0, wide.ZERO)
            if job == COUNTS and piece[RIGHT_SEAM] < 0:
                for block in range(0, notes.shape[1], LANES):
                    _add(counts[2], 1, block, wide.plain(wide.load(notes, _BEYOND, block), top) * inverse[0])


@jit
def sweep(
    first: int, last: int, pieces: Any, scratch_offsets: Any, job: int, kinds: Any, steps: Any, moves: Any,
    constants: Any, widths: Any, lengths: Any, chosen: Any, rings: Any, scratch: Any, table: Any,
    emitted: Any, moved: Any, tails: Any, lasted: Any, seams: Any, ends: Any,
) -> None:  # fmt: skip
    keep_loops()
    space, live = np.empty((_NOTES + 1) * steps.shape[2]), np.empty(len(widths), np.int64)
    skipped = np.int64(space.ctypes.data) // -8 % LANES  # Vectors are then within cache lines.
    notes = space[skipped : skipped + _NOTES * steps.shape[2]].reshape(_NOTES, steps.shape[2])
    grammar = steps, moves, constants, widths, lengths
    for slot in range(first, last):
        memory, stored = (rings[slot], live, notes), scratch[scratch_offsets[slot] :]
        counts = emitted[slot], moved[slot], tails[slot], lasted[slot]
        for index in range(slot, len(pieces), len(scratch_offsets) - 1):
            _run_piece(memory, pieces[index], job, kinds, grammar, chosen, stored, table, counts, seams, ends)

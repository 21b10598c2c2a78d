"""Sums over all segmentations: the likelihood, forward and backward tables, posteriors and expected counts.

The backward sweep is the forward one, run from the other end with the transitions transposed. Each state keeps
a ring of the mass that entered it, newest first, divided by the state's running product of emissions. The ring
is held twice: as wide numbers, which never underflow, and as plain floats under one scale, so that summing over
lengths is a dot product. Whenever that sum leaves the range where it is accurate, the floats are made afresh.

A sweep that is not at a record's start begins with rings of ones. For the backward sweep that is exactly the
censoring of the last segment, which may end anywhere past the record's end.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from gpukern.devices import Array, Device, Operation, inline, jit, simd
from gpukern.hmm.semi import wide
from gpukern.hmm.semi.lattice import LANES, LENGTH, SURVIVAL, Grammar, Sites, padded
from gpukern.hmm.semi.pieces import (
    BACKWARD,
    FORWARD,
    KEEP_FROM,
    KEEP_TO,
    OPENS,
    ORIGIN,
    RIGHT_SEAM,
    RUN_FROM,
    RUN_TO,
    Outcome,
    Round,
    block_per_slot,
    run_in_pieces,
)

LIKELIHOOD, FORWARD_TABLE, BACKWARD_TABLE, POSTERIOR, COUNTS = range(5)

_SEAM_TOLERANCE = 1e-11  # In logarithms.
_HIGHEST, _LEAST_SUM = 400.0, 2.0**-500  # The largest exponent of a ring's floats, and the least sum of them.
_LN2 = math.log(2)

# Rows with a column for each state. A wide number takes two.
_START, _STAY, _FIRST_IN_TAIL = 0, 2, 4  # Of `constants`. The last is for LENGTH, and then for SURVIVAL.
_ONE, _TAIL_MEAN = 8, 10
_PRODUCT, _TAIL, _ENTERING, _LEAVING, _ENTRY, _FOLDED, _DOT, _SUM, _READY, _CENSORED = range(
    0, 20, 2
)  # Of `notes`.
_SCALE = _DOT + 1
_FLOAT, _STALE, _EXCESS, _OCCUPIED, _BEGUN, _ENDED, _SHARE, _NOTES = range(20, 28)
_FLOATS = 2  # A ring's third row, after its mantissas and exponents.

u64 = np.uint64


@inline
def _restart(ones: bool, head: int, widths: Any, constants: Any, ring: Any, live: Any, notes: Any) -> None:
    for row in range(_OCCUPIED):
        for s in range(notes.shape[1]):
            notes[row, s] = row in (_PRODUCT, _ENTERING)
    for s in range(len(widths)):
        live[s] = widths[s] * ones
        for place in range(head, head + widths[s]):
            ring[s, 0, place], ring[s, 1, place], ring[s, _FLOATS, place] = ones, 0.0, ones
        notes[_TAIL, s], notes[_TAIL + 1, s] = (constants[_TAIL_MEAN, s], 0.0) if ones else (0.0, wide.ZERO)
        notes[_EXCESS, s] = constants[_TAIL_MEAN, s] - 1
        if not ones:
            notes[_ENTERING, s], notes[_ENTERING + 1, s] = constants[_START, s], constants[_START + 1, s]


@inline
def _push(head: int, widths: Any, constants: Any, ring: Any, live: Any, notes: Any) -> None:
    """Put the entering mass at the head of each ring, and fold the oldest entry into the tail."""
    for block in range(0, notes.shape[1], LANES):
        product = wide.load(notes, _PRODUCT, block)
        entry = wide.normal(
            wide.times(wide.load(notes, _ENTERING, block), (1.0 / product[0], 0.0 - product[1]))
        )
        wide.store(notes, _ENTRY, block, entry)
        simd.store(notes, (_FLOAT, block), wide.plain(entry, simd.load(notes, (_SCALE, block), LANES)))
    for s in range(u64(len(widths))):
        ring[s, 0, u64(head)], ring[s, 1, u64(head)] = notes[_ENTRY, s], notes[_ENTRY + 1, s]
        ring[s, _FLOATS, u64(head)] = notes[_FLOAT, s]
        if notes[_ENTRY + 1, s] - notes[_SCALE, s] > _HIGHEST:
            notes[_STALE, s] = True
        if live[s] or notes[_ENTRY, s]:
            live[s] = min(live[s] + 1, widths[s])
        oldest = u64(head + widths[s])
        notes[_FOLDED, s], notes[_FOLDED + 1, s] = ring[s, 0, oldest], ring[s, 1, oldest]
    for block in range(0, notes.shape[1], LANES):
        stayed = wide.times(wide.load(notes, _TAIL, block), wide.load(constants, _STAY, block))
        tail = wide.plus(stayed, wide.normal(wide.load(notes, _FOLDED, block)))
        wide.store(notes, _TAIL, block, wide.normal(tail))
        excess = (simd.load(notes, (_EXCESS, block), LANES) + 1.0) * wide.plain(stayed, tail[1])
        simd.store(notes, (_EXCESS, block), simd.where(tail[0] > 0.0, excess / tail[0], 0.0))


@inline
def _rescale(s: Any, head: int, lengths: Any, ring: Any, live: Any, notes: Any) -> None:
    """Make a ring's floats afresh, so that the largest term of their sum with `lengths` is near 1."""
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
def _sum_lengths(
    which: int, head: int, lengths: Any, constants: Any, ring: Any, live: Any, notes: Any
) -> None:
    """_READY: the mass of each state's segments that end after this symbol, but for its emission."""
    for s in range(u64(len(live))):
        for attempt in range(2):
            even = odd = simd.full(LANES, 0.0, np.float64)
            for age in range(0, live[s], LANES):
                floats = simd.load(ring, (s, _FLOATS, head + age), LANES)
                even, odd = odd, simd.fma(floats, simd.load(lengths, (which, s, age), LANES), even)
            notes[_DOT, s] = simd.total(even + odd)
            if attempt or not live[s] or (notes[_DOT, s] > _LEAST_SUM and not notes[_STALE, s]):
                break
            _rescale(s, head, lengths[which], ring, live, notes)
    for block in range(0, notes.shape[1], LANES):
        tail = wide.times(
            wide.load(notes, _TAIL, block), wide.load(constants, _FIRST_IN_TAIL + 2 * which, block)
        )
        total = wide.plus(wide.normal(wide.load(notes, _DOT, block)), tail)
        wide.store(notes, _SUM, block, total)
        wide.store(notes, _READY, block, wide.times(total, wide.load(notes, _PRODUCT, block)))


@inline
def _emit(kind: int, head: int, steps: Any, ring: Any, live: Any, notes: Any) -> None:
    for block in range(0, notes.shape[1], LANES):
        step, product = wide.load(steps, 2 * kind, block), wide.load(notes, _PRODUCT, block)
        stepped, possible = wide.normal(wide.times(product, step)), step[0] > 0.0
        product = simd.where(possible, stepped[0], product[0]), simd.where(possible, stepped[1], product[1])
        wide.store(notes, _PRODUCT, block, product)
    for s in range(u64(len(live))):
        if steps[u64(2 * kind), s] == 0:
            for place in range(head, head + live[s]):
                ring[s, 0, place] = ring[s, _FLOATS, place] = 0.0
            notes[_TAIL, s], notes[_TAIL + 1, s], live[s] = 0.0, wide.ZERO, 0


@inline
def _move(moves: Any, notes: Any) -> None:
    """_ENTERING from _LEAVING."""
    for block in range(0, notes.shape[1], LANES):
        top, total = simd.full(LANES, wide.ZERO, np.float64), simd.full(LANES, 0.0, np.float64)
        for s in range(u64(len(moves) // 2)):
            top = simd.maximum(top, simd.load(moves, (2 * s + 1, block), LANES) + notes[_LEAVING + 1, s])
        for s in range(u64(len(moves) // 2)):
            total += wide.plain(
                wide.times(wide.load(moves, 2 * s, block), (notes[_LEAVING, s], notes[_LEAVING + 1, s])), top
            )
        wide.store(notes, _ENTERING, block, (total, top))


@inline
def _switches(before: Any, moves: Any, inverse: Any, notes: Any, counting: bool, moved: Any) -> None:
    """_BEGUN and _ENDED: the probabilities that a segment begins with this symbol, and ends just before it."""
    for block in range(0, notes.shape[1], LANES):
        after, begun = (
            wide.times(wide.load(notes, _LEAVING, block), inverse),
            simd.full(LANES, 0.0, np.float64),
        )
        for s in range(u64(len(moves) // 2)):
            switched = wide.plain(
                wide.times(wide.times(wide.load(moves, 2 * s, block), after), (before[0, s], before[1, s])),
                0.0,
            )
            begun += switched
            notes[_ENDED, s] = simd.total(switched) + (notes[_ENDED, s] if block else 0.0)
            if counting:
                simd.store(moved, (s, block), simd.load(moved, (s, block), LANES) + switched)
        simd.store(notes, (_BEGUN, block), begun)


@inline
def _count(
    kind: int,
    head: int,
    lengths: Any,
    constants: Any,
    ring: Any,
    live: Any,
    notes: Any,
    emitted: Any,
    tails: Any,
    lasted: Any,
) -> None:
    """Share the segments that begin with this symbol among their lengths."""
    for block in range(0, notes.shape[1], LANES):
        simd.store(
            emitted,
            (kind, block),
            simd.load(emitted, (kind, block), LANES) + simd.load(notes, (_OCCUPIED, block), LANES),
        )
        total = wide.load(notes, _SUM, block)
        share = simd.where(total[0] > 0.0, simd.load(notes, (_BEGUN, block), LANES) / total[0], 0.0)
        in_tail = wide.times(wide.load(notes, _TAIL, block), wide.load(constants, _FIRST_IN_TAIL, block))
        in_tail = wide.plain(in_tail, total[1]) * share
        simd.store(tails, (0, block), simd.load(tails, (0, block), LANES) + in_tail)
        simd.store(
            tails,
            (1, block),
            simd.load(tails, (1, block), LANES) + in_tail * simd.load(notes, (_EXCESS, block), LANES),
        )
        simd.store(
            notes, (_SHARE, block), wide.plain((share, simd.load(notes, (_SCALE, block), LANES)), total[1])
        )
    for s in range(u64(len(live))):
        share = notes[_SHARE, s]
        for age in range(0, live[s] * (notes[_DOT, s] > 0), LANES):
            terms = simd.load(ring, (s, _FLOATS, head + age), LANES) * simd.load(
                lengths, (LENGTH, s, age), LANES
            )
            simd.store(lasted, (s, age), simd.fma(terms, share, simd.load(lasted, (s, age), LANES)))


@inline
def _write_seam(seam: Any, head: int, widths: Any, ring: Any, notes: Any) -> None:
    columns, top = (len(seam) - 1) // len(widths), wide.ZERO
    for writing in range(2):
        for s in range(len(widths)):
            for age in range(-1, widths[s]):
                mantissa = notes[_PRODUCT, s] * (notes[_TAIL, s] if age < 0 else ring[s, 0, head + age])
                exponent = notes[_PRODUCT + 1, s] + (
                    notes[_TAIL + 1, s] if age < 0 else ring[s, 1, head + age]
                )
                if writing:
                    seam[s * columns + 1 + age] = np.log(mantissa) + (exponent - top) * _LN2
                elif mantissa > 0:
                    top = max(top, exponent)
    seam[-1] = top * _LN2


@inline
def _run_piece(
    piece: Any,
    job: int,
    kinds: Any,
    steps: Any,
    moves: Any,
    constants: Any,
    widths: Any,
    lengths: Any,
    chosen: Any,
    ring: Any,
    live: Any,
    notes: Any,
    stored: Any,
    table: Any,
    emitted: Any,
    moved: Any,
    tails: Any,
    lasted: Any,
    seams: Any,
    ends: Any,
) -> None:
    states, middle = u64(len(widths)), ring.shape[2] // 2
    run_from, keep_from, keep_to, run_to = piece[RUN_FROM], piece[KEEP_FROM], piece[KEEP_TO], piece[RUN_TO]
    inverse, tallying = (0.0, 0.0), job >= POSTERIOR
    for direction in range(1 + (job >= BACKWARD_TABLE)):
        forward, head = direction == FORWARD, middle
        _restart(not (forward and piece[OPENS]), head, widths, constants, ring, live, notes)
        stop = (run_to if tallying else keep_to) if forward else keep_from - 1
        for site in range(run_from if forward else run_to - 1, stop, 1 if forward else -1):
            kind, kept = kinds[u64(site)], keep_from <= site < keep_to
            if head == 0:
                head = middle
                for s in range(states):
                    for row in range(3):
                        for age in range(0, widths[s], LANES):
                            simd.store(ring, (s, row, middle + age), simd.load(ring, (s, row, age), LANES))
            head -= 1
            _push(head, widths, constants, ring, live, notes)
            listing = kept and job == FORWARD_TABLE + direction
            for which in range(forward and (listing or site == run_to - 1), -1, -1):
                _sum_lengths(which, head, lengths, constants, ring, live, notes)
                for block in range(0, notes.shape[1], LANES):
                    emitted_too = wide.times(
                        wide.load(notes, _READY, block), wide.load(steps, 2 * kind, block)
                    )
                    wide.store(notes, _CENSORED if which == SURVIVAL else _LEAVING, block, emitted_too)
            if listing:
                row = _CENSORED if forward else _READY
                for s in range(states):
                    table[u64(site), s] = np.log(notes[row, s]) + notes[row + 1, s] * _LN2
            if tallying and forward and site + 1 >= keep_from:
                for s in range(states):
                    stored[u64(site + 1 - run_from), 0, s] = notes[_LEAVING, s]
                    stored[u64(site + 1 - run_from), 1, s] = notes[_LEAVING + 1, s]
            elif tallying and not forward:
                counting = kept and job == COUNTS
                if site == run_from:  # The start acts as one more state, which holds all the mass.
                    before, sources, counts = constants[_ONE:], constants[_START : _START + 2], moved[states:]
                else:
                    before, sources, counts = stored[u64(site - run_from)], moves[FORWARD], moved
                _switches(before, sources, inverse, notes, counting, counts)
                if counting:
                    _count(kind, head, lengths, constants, ring, live, notes, emitted, tails, lasted)
                total = 0.0
                for s in range(states):
                    occupied = notes[_OCCUPIED, s] * (steps[u64(2 * kind), s] > 0)
                    notes[_OCCUPIED, s] = occupied + notes[_ENDED, s] - notes[_BEGUN, s]
                    if len(chosen):
                        total += chosen[s] * occupied
                    elif kept and job == POSTERIOR:
                        table[u64(site), s] = min(max(occupied, 0.0), 1.0)
                if kept and len(chosen):
                    table[u64(site), 0] = min(max(total, 0.0), 1.0)
            _emit(kind, head, steps, ring, live, notes)
            _move(moves[direction], notes)
            for side in range(2):
                if site + forward == piece[KEEP_TO - side] and piece[RIGHT_SEAM - side] >= 0:
                    _write_seam(seams[piece[RIGHT_SEAM - side], side, direction], head, widths, ring, notes)
        if forward:
            top, total = wide.ZERO, 0.0
            for s in range(states):
                top = max(top, notes[_CENSORED + 1, s])
            for block in range(0, notes.shape[1], LANES):
                masses = wide.plain(wide.load(notes, _CENSORED, block), top)
                simd.store(notes, (_OCCUPIED, block), masses)
                total += simd.total(masses)
            ends[piece[ORIGIN]] = np.log(total) + top * _LN2
            inverse = (1 / total, -top) if total > 0 else (0.0, wide.ZERO)
            for s in range(states):
                notes[_OCCUPIED, s] *= inverse[0]


@jit
def _sweep(
    first: int,
    last: int,
    pieces: Any,
    scratch_offsets: Any,
    job: int,
    kinds: Any,
    steps: Any,
    moves: Any,
    constants: Any,
    widths: Any,
    lengths: Any,
    chosen: Any,
    rings: Any,
    scratch: Any,
    table: Any,
    emitted: Any,
    moved: Any,
    tails: Any,
    lasted: Any,
    seams: Any,
    ends: Any,
) -> None:
    notes, live = np.empty((_NOTES, steps.shape[1])), np.empty(len(widths), np.int64)
    for slot in range(first, last):
        ring, stored = rings[slot], scratch[scratch_offsets[slot] :]
        counts = emitted[slot], moved[slot], tails[slot], lasted[slot]
        for index in range(slot, len(pieces), len(scratch_offsets) - 1):
            _run_piece(
                pieces[index],
                job,
                kinds,
                steps,
                moves,
                constants,
                widths,
                lengths,
                chosen,
                ring,
                live,
                notes,
                stored,
                table,
                counts[0],
                counts[1],
                counts[2],
                counts[3],
                seams,
                ends,
            )


SWEEP = Operation("semi_sums", _sweep, lambda c: block_per_slot(c.items, len(c.widths), c.lengths.shape[2]))


class ExpectedCounts(NamedTuple):
    start: np.ndarray
    transitions: np.ndarray
    steps: np.ndarray  # kinds × states
    lengths: np.ndarray  # [state, length − 1], to the state's width in the grammar
    in_tail: np.ndarray  # How many segments were longer,
    tail_excess: np.ndarray  # and by how much in all they passed the tail's first length.


def _tables(grammar: Grammar) -> tuple[np.ndarray, ...]:
    def rows(logs: np.ndarray) -> np.ndarray:  # Each row of logarithms becomes two rows.
        pairs = np.moveaxis(wide.from_logs(padded(logs)), 0, -2)
        return pairs.reshape(*logs.shape[:-2], -1, pairs.shape[-1])

    first_in_tail = grammar.lengths[:, np.arange(grammar.states), grammar.widths + 1]
    means = [duration.tail_mean if duration.tail else 1.0 for duration in grammar.durations]
    constants = np.vstack([grammar.start, grammar.decay, first_in_tail, np.zeros(grammar.states)])
    lengths = np.exp(grammar.lengths[:, :, 1:-1])
    return (
        rows(grammar.steps),
        rows(np.stack([grammar.transitions, grammar.transitions.T])),
        np.vstack([rows(constants), padded(np.array(means), 0)]),
        grammar.widths,
        np.where(lengths > 1e-300, lengths, 0),
    )


def _run(
    device: Device, grammar: Grammar, sites: Sites, job: int, table: Array, chosen: np.ndarray
) -> tuple[Outcome, list[Array]]:
    xp, states, width = device.xp, grammar.states, int(grammar.widths.max())
    tables = [device.upload(array) for array in (*_tables(grammar), chosen)]
    columns, ring_size = tables[0].shape[1], 2 << (max(width, 64) + LANES).bit_length()
    shapes = [(len(grammar.steps), columns), (states + 1, columns), (2, columns), (states, width)]
    shapes = shapes if job == COUNTS else [(0, 0)] * 4
    counts: list[Array] = []

    def launch(plan: Round) -> None:
        rings = xp.empty((plan.slots, states, 3, ring_size))
        scratch = xp.empty((plan.scratch_sites * (job >= POSTERIOR), 2, states))
        counts[:] = [xp.zeros((plan.slots, *shape)) for shape in shapes]
        device.run(
            SWEEP,
            plan.slots,
            plan.pieces,
            plan.scratch_offsets,
            job,
            sites.kinds,
            *tables,
            rings,
            scratch,
            table,
            *counts,
            plan.seams,
            plan.ends,
        )

    site_bytes, slot_bytes = (
        16 * states * (job >= POSTERIOR),
        8 * (3 * states * ring_size + sum(map(math.prod, shapes))),
    )
    return run_in_pieces(
        device, grammar, sites, launch, site_bytes, slot_bytes, _SEAM_TOLERANCE, job == COUNTS
    ), counts


def log_likelihood(device: Device, grammar: Grammar, sites: Sites) -> np.ndarray:
    return _run(device, grammar, sites, LIKELIHOOD, device.xp.empty((0, 0)), np.zeros(0))[0].log_probs


def table(
    device: Device, grammar: Grammar, sites: Sites, job: int, chosen: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Sites × states on the host, or one column for the posterior of the `chosen` states; and the likelihoods."""
    values = device.xp.empty((len(sites.kinds), grammar.states if chosen is None else 1))
    outcome, _ = _run(device, grammar, sites, job, values, np.zeros(0) if chosen is None else chosen)
    values = device.download(values)
    if job == POSTERIOR:
        for record in np.flatnonzero(outcome.log_probs == -np.inf):
            values[sites.offsets[record] : sites.offsets[record + 1]] = 0
    elif outcome.offsets.any():
        values += np.repeat(outcome.offsets[BACKWARD if job == BACKWARD_TABLE else FORWARD], outcome.kept)[
            :, None
        ]
    return values, outcome.log_probs


def expected_counts(device: Device, grammar: Grammar, sites: Sites) -> tuple[ExpectedCounts, np.ndarray]:
    outcome, counts = _run(device, grammar, sites, COUNTS, device.xp.empty((0, 0)), np.zeros(0))
    emitted, moved, tails, lasted = (device.download(by_slot.sum(axis=0)) for by_slot in counts)
    emitted, moved, tails = (array[:, : grammar.states].clip(0) for array in (emitted, moved, tails))
    return ExpectedCounts(moved[-1], moved[:-1], emitted, lasted, *tails), outcome.log_probs

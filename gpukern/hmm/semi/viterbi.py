"""The best segmentation, for any grammar and sites.

Each state keeps a ring of the segments that may still be open, newest first: the score with which each began,
less the state's prefix track at that site. Ending one adds the track back, and its length's score. Entries
older than the length table fold into a single best one, the tail.

Scores are multiples of 2^−34, and are brought back near zero every 1,024 sites. So sums of float64 are exact,
and no tie depends on pieces, threads or the device. Ties go to the lowest state, then the longest segment.
"""

from typing import Any

import numpy as np

from gpukern.devices import Array, Device, Operation, inline, jit, simd
from gpukern.hmm.semi.lattice import LANES, LENGTH, MAY_BEGIN, MAY_END, SURVIVAL, Grammar, Sites, padded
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
    Round,
    block_per_slot,
    run_in_pieces,
)

_UNIT = 2.0**-34
_REBASE_EVERY = 1024
_STATE_BITS = 8  # A link holds the site where the segment before began, and in its low bits that one's state.

# The rows of a slot's notes, which have a column for each state.
_TRACK, _TAIL, _LEAVING, _ENTERING = range(4)
_HEAD, _LIVE, _TAIL_SITE, _TAIL_POSITION, _LINK, _SOURCE = range(6)

u64 = np.uint64  # Unsigned indices spare Numba its checks for negative ones.


@inline
def _position(positions: Any, site: int) -> int:
    return positions[u64(site)] if len(positions) else site


@inline
def _age(
    s: Any, here: int, positions: Any, width: int, decay: float, ring: Any, began: Any, real: Any, whole: Any
) -> None:
    """Bring the tail to the position `here`, and fold into it the entries that have outgrown the table."""
    tail, live = real[_TAIL, s], whole[_LIVE, s]
    if here > whole[_TAIL_POSITION, s]:
        tail += decay * (here - whole[_TAIL_POSITION, s])
        whole[_TAIL_POSITION, s] = here
    while live:
        place = u64(whole[_HEAD, s] + live - 1)
        beyond = here - _position(positions, began[s, place]) - width - 1
        if beyond < 0:
            break
        value = ring[s, place] + (decay * beyond if beyond else 0.0)
        whole[_TAIL_SITE, s] = began[s, place] if value > tail else whole[_TAIL_SITE, s]
        tail = max(tail, value)
        live -= 1
    real[_TAIL, s], whole[_LIVE, s] = tail, live


@inline
def _best_in_ring(
    s: Any, here: int, positions: Any, lengths: Any, which: int, ring: Any, began: Any, head: int, live: int
) -> tuple[float, int]:
    """The best entry with its length's score, and its place in the ring."""
    if len(positions):
        best, found = -np.inf, head
        for place in range(head, head + live):
            value = ring[s, u64(place)] + lengths[which, s, u64(here - positions[u64(began[s, u64(place)])])]
            found = place if value >= best else found
            best = max(best, value)
        return best, found
    ages = simd.load(_AGES, 0, LANES)
    bests, places = simd.full(LANES, -np.inf, np.float64), ages
    for age in range(0, live, LANES):
        values = simd.load(ring, (s, head + age), LANES) + simd.load(lengths, (which, s, age + 1), LANES)
        places = simd.where(values >= bests, ages, places)
        bests = simd.maximum(values, bests)
        ages += LANES
    best = simd.largest(bests)
    return best, head + simd.largest(simd.where(bests == best, places, 0))


_AGES = np.arange(LANES)


@inline
def _rebase(ring: Any, real: Any, whole: Any) -> float:
    """Take the tracks into the entries, and lower all by the highest, which is returned."""
    top = -np.inf
    for s in range(len(ring)):
        top = max(top, real[_TAIL, s] + real[_TRACK, s])
        for place in range(whole[_HEAD, s], whole[_HEAD, s] + whole[_LIVE, s]):
            top = max(top, ring[s, place] + real[_TRACK, s])
    for s in range(len(ring)):
        shift = real[_TRACK, s] - top if top > -np.inf else 0.0
        real[_TAIL, s], real[_TRACK, s] = real[_TAIL, s] + shift, 0.0
        for place in range(whole[_HEAD, s], whole[_HEAD, s] + whole[_LIVE, s]):
            ring[s, place] += shift
    return top


@inline
def _write_seam(seam: Any, offset: float, ring: Any, real: Any, whole: Any) -> None:
    columns = (len(seam) - 1) // len(ring)
    for s in range(len(ring)):
        seam[s * columns] = real[_TAIL, s]
        for age in range(columns - 1):
            seam[s * columns + 1 + age] = ring[s, whole[_HEAD, s] + age] if age < whole[_LIVE, s] else -np.inf
    seam[-1] = offset


@inline
def _clear(s: Any, ring: Any, real: Any, whole: Any) -> None:
    real[_TAIL, s], whole[_LIVE, s] = -np.inf, 0
    simd.store(ring, (s, whole[_HEAD, s]), simd.full(LANES, -np.inf, np.float64))  # Vectors read this far.


@inline
def _push(s: Any, value: float, site: int, ring: Any, began: Any, whole: Any) -> None:
    head = whole[_HEAD, s]
    if head == 0:  # Slide the entries back to the middle.
        head = ring.shape[1] // 2
        for place in range(whole[_LIVE, s] + LANES):
            ring[s, head + place], began[s, head + place] = ring[s, place], began[s, place]
    ring[s, u64(head - 1)], began[s, u64(head - 1)] = value, site
    whole[_HEAD, s] = head - 1
    whole[_LIVE, s] += 1


@inline
def _choose_sources(transitions: Any, real: Any, whole: Any) -> None:
    """Each state's best score on entering, and the link to the segment that it follows."""
    for block in range(0, transitions.shape[1], LANES):
        best, link = simd.full(LANES, -np.inf, np.float64), simd.full(LANES, 0, np.int64)
        for s in range(u64(len(transitions))):
            values = simd.load(transitions, (s, block), LANES) + real[_LEAVING, s]
            link = simd.where(values > best, whole[_LINK, s], link)
            best = simd.maximum(values, best)
        simd.store(real, (_ENTERING, block), best)
        simd.store(whole, (_SOURCE, block), link)


@inline
def _trace(piece: Any, link: int, positions: Any, widths: Any, links: Any, path: Any, seams: Any) -> None:
    """Follow the links back, and note at each seam which segment crosses it."""
    end = piece[RUN_TO]
    while True:
        state, begin = link & ((1 << _STATE_BITS) - 1), link >> _STATE_BITS
        for site in range(max(begin, piece[KEEP_FROM]), min(end, piece[KEEP_TO])):
            path[u64(site)] = state
        for side in range(2):
            row, seam = piece[RIGHT_SEAM - side], piece[KEEP_TO - side]
            if row >= 0 and begin < seam <= end:
                in_ring = (
                    begin >= piece[RUN_FROM]
                    and _position(positions, seam) - _position(positions, begin) <= widths[state]
                )
                note = seams[row, side, BACKWARD]
                note[0], note[1], note[2] = 0, -state, (begin - seam) * in_ring
        if begin < piece[KEEP_FROM] or begin <= piece[RUN_FROM]:
            return
        link, end = links[begin - piece[RUN_FROM], state], begin


@jit
def _sweep(
    first: int,
    last: int,
    pieces: Any,
    scratch_offsets: Any,
    kinds: Any,
    positions: Any,
    scores: Any,
    steps: Any,
    allowed: Any,
    start: Any,
    transitions: Any,
    widths: Any,
    lengths: Any,
    decay: Any,
    rings: Any,
    ring_sites: Any,
    scratch: Any,
    path: Any,
    seams: Any,
    ends: Any,
) -> None:
    states = u64(len(start))
    real, whole = np.empty((4, transitions.shape[1])), np.empty((6, transitions.shape[1]), np.int64)
    for slot in range(first, last):
        ring, began, links = rings[slot], ring_sites[slot], scratch[scratch_offsets[slot] :]
        for index in range(slot, len(pieces), len(scratch_offsets) - 1):
            piece = pieces[index]
            run_from, keep_from, keep_to, run_to = (
                piece[RUN_FROM],
                piece[KEEP_FROM],
                piece[KEEP_TO],
                piece[RUN_TO],
            )
            here, offset = _position(positions, run_from), 0.0
            for s in range(states):
                whole[_HEAD, s], whole[_TAIL_SITE, s], whole[_TAIL_POSITION, s] = (
                    ring.shape[1] // 2,
                    run_from - 1,
                    here,
                )
                _clear(s, ring, real, whole)
                real[_TRACK, s], real[_TAIL, s] = 0.0, -np.inf if piece[OPENS] else 0.0
            for site in range(run_from, run_to + 1):
                closing = site == run_to
                here = here + 1 if closing else _position(positions, site)
                kind = u64(0 if closing else kinds[u64(site)])
                pausing = site in (keep_from, keep_to, run_to) or site % _REBASE_EVERY == 0
                which = SURVIVAL if closing else LENGTH
                for s in range(states):
                    real[_LEAVING, s] = -np.inf
                    if not (pausing or allowed[kind, s]):
                        continue
                    _age(s, here, positions, widths[s], decay[s], ring, began, real, whole)
                    if closing or allowed[kind, s] & MAY_END:
                        best = real[_TAIL, s] + lengths[which, s, u64(widths[s] + 1)]
                        begin = whole[_TAIL_SITE, s]
                        if whole[_LIVE, s]:
                            value, place = _best_in_ring(
                                s,
                                here,
                                positions,
                                lengths,
                                which,
                                ring,
                                began,
                                whole[_HEAD, s],
                                whole[_LIVE, s],
                            )
                            begin = began[s, u64(place)] if value > best else begin
                            best = max(best, value)
                        real[_LEAVING, s], whole[_LINK, s] = (
                            best + real[_TRACK, s],
                            begin << _STATE_BITS | np.int64(s),
                        )
                if closing:
                    break
                _choose_sources(transitions, real, whole)
                gain = scores[u64(site)] if len(scores) else 0.0
                if pausing and site > run_from:
                    top = _rebase(ring, real, whole)
                    offset += top
                    gain -= top if top > -np.inf else 0.0
                    for side in range(2):
                        if site == piece[KEEP_TO - side]:
                            _write_seam(
                                seams[piece[RIGHT_SEAM - side], side, FORWARD], offset, ring, real, whole
                            )
                for s in range(states):
                    if allowed[kind, s] & MAY_BEGIN:
                        entering = (
                            real[_ENTERING, s] if site > run_from else start[s] if piece[OPENS] else 0.0
                        )
                        links[u64(site - run_from), s] = whole[_SOURCE, s]
                        _push(s, entering + gain - real[_TRACK, s], site, ring, began, whole)
                    if steps[kind, s] > -np.inf:
                        real[_TRACK, s] += steps[kind, s]
                    else:
                        _clear(s, ring, real, whole)
            best, link = -np.inf, 0
            for s in range(states):
                if real[_LEAVING, s] > best:
                    best, link = real[_LEAVING, s], whole[_LINK, s]
            ends[piece[ORIGIN]] = offset + best
            for side in range(2):
                if piece[RIGHT_SEAM - side] >= 0:
                    for cell in range(3):
                        seams[piece[RIGHT_SEAM - side], side, BACKWARD, cell] = -np.inf
            if best > -np.inf:
                _trace(piece, link, positions, widths, links, path, seams)


SWEEP = Operation(
    "semi_viterbi",
    _sweep,
    lambda c: block_per_slot(c.items, len(c.start), 0 if len(c.positions) else c.lengths.shape[2]),
)


def _fixed(scores: Array) -> Array:
    return (scores / _UNIT).round() * _UNIT


def viterbi(device: Device, grammar: Grammar, sites: Sites) -> tuple[Array, np.ndarray]:
    """The state that follows each site on the best path, as int8 on the device, and each record's score."""
    xp, states = device.xp, grammar.states
    allowed = (
        np.full(grammar.steps.shape, MAY_END | MAY_BEGIN) if grammar.allowed is None else grammar.allowed
    )
    tables = (
        _fixed(grammar.steps),
        allowed.astype(np.uint8),
        _fixed(grammar.start),
        _fixed(padded(grammar.transitions)),
        grammar.widths,
        _fixed(grammar.lengths),
        _fixed(grammar.decay),
    )
    inputs = (
        sites.kinds,
        xp.zeros(0, np.int64) if sites.positions is None else sites.positions,
        xp.zeros(0) if sites.scores is None else _fixed(sites.scores),
        *map(device.upload, tables),
    )
    path = xp.zeros(len(sites.kinds), np.int8)
    ring_size = 2 << (max(int(grammar.widths.max()), 64) + 2 * LANES).bit_length()

    def launch(plan: Round) -> None:
        shape = (plan.slots, states, ring_size)
        scratch = xp.empty(shape), xp.empty(shape, np.int64), xp.empty((plan.scratch_sites, states), np.int64)
        device.run(
            SWEEP,
            plan.slots,
            plan.pieces,
            plan.scratch_offsets,
            *inputs,
            *scratch,
            path,
            plan.seams,
            plan.ends,
        )

    outcome = run_in_pieces(
        device, grammar, sites, launch, 8 * states, 16 * states * ring_size, tolerance=0.0
    )
    return path, outcome.log_probs

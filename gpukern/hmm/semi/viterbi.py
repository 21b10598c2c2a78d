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
from gpukern.devices.simd import keep_loops
from gpukern.hmm.semi.chunks import (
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
from gpukern.hmm.semi.lattice import LANES, LENGTH, MAY_BEGIN, MAY_END, SURVIVAL, Grammar, Sites, padded, upload_aligned

_UNIT = 2.0**-34
_REBASE_EVERY = 1024
_STATE_BITS = 8  # A link holds the site where the segment before began, and in its low bits that one's state.

# The rows of `real` and of `whole`, which have a column for each state.
_TRACK, _TAIL, _LEAVING, _ENTERING = range(4)
_HEAD, _LIVE, _TAIL_SITE, _TAIL_POSITION, _LINK, _SOURCE = range(6)
_AGES = np.arange(LANES)

u64 = np.uint64  # Unsigned indices spare Numba its checks for negative ones.

# A slot's `memory` is (ring, began, real, whole): the entries, the site where each began, and the rows above.


@inline
def _position(positions: Any, site: int) -> int:
    return positions[u64(site)] if len(positions) else site


@inline
def _age(memory: Any, s: Any, here: int, positions: Any, width: int, decay: float) -> None:
    """Bring the tail to the position `here`, and fold into it the entries that have outgrown the table."""
    ring, began, real, whole = memory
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
def _leave(memory: Any, s: Any, here: int, positions: Any, width: int, lengths: Any) -> None:
    """The best score with which a segment of `s` ends here, and its link."""
    ring, began, real, whole = memory
    head, live = whole[_HEAD, s], whole[_LIVE, s]
    best, found = -np.inf, head
    if len(positions):
        for place in range(head, head + live):
            length = here - positions[u64(began[s, u64(place)])]
            value = ring[s, u64(place)] + lengths[s, u64(length - 1)] if length else -np.inf
            found = place if value >= best else found
            best = max(best, value)
    elif live:
        bests = simd.full(LANES, -np.inf, np.float64)
        ages = oldest = simd.load(_AGES, 0, LANES)
        for age in range(0, live, LANES):
            values = simd.load(ring, (s, head + age), LANES) + simd.load(lengths, (s, age), LANES)
            oldest = simd.where(values >= bests, ages, oldest)
            bests = simd.maximum(values, bests)
            ages += LANES
        best = simd.largest(bests)
        found += simd.largest(simd.where(bests == best, oldest, 0))
    in_tail = real[_TAIL, s] + lengths[s, u64(width)]
    begin = began[s, u64(found)] if best > in_tail else whole[_TAIL_SITE, s]
    real[_LEAVING, s] = max(best, in_tail) + real[_TRACK, s]
    whole[_LINK, s] = begin << _STATE_BITS | np.int64(s)


@inline
def _choose_sources(memory: Any, transitions: Any) -> None:
    """Each state's best score on entering, and the link to the segment that it follows."""
    keep_loops()
    _, _, real, whole = memory
    for block in range(0, transitions.shape[1], LANES):
        best, link = simd.full(LANES, -np.inf, np.float64), simd.full(LANES, 0, np.int64)
        for s in range(u64(len(transitions))):
            values = simd.load(transitions, (s, block), LANES) + real[_LEAVING, s]
            link = simd.where(values > best, whole[_LINK, s], link)
            best = simd.maximum(values, best)
        simd.store(real, (_ENTERING, block), best)
        simd.store(whole, (_SOURCE, block), link)


@inline
def _push(memory: Any, s: Any, value: float, site: int) -> None:
    keep_loops()
    ring, began, _, whole = memory
    head = whole[_HEAD, s]
    if head == 0:  # Slide the entries back to the middle.
        head = ring.shape[1] // 2
        for place in range(whole[_LIVE, s] + LANES):
            ring[s, head + place], began[s, head + place] = ring[s, place], began[s, place]
    ring[s, u64(head - 1)], began[s, u64(head - 1)] = value, site
    whole[_HEAD, s] = head - 1
    whole[_LIVE, s] += 1


@inline
def _clear(memory: Any, s: Any) -> None:
    ring, _, real, whole = memory
    real[_TAIL, s], whole[_LIVE, s] = -np.inf, 0
    simd.store(ring, (s, whole[_HEAD, s]), simd.full(LANES, -np.inf, np.float64))  # Vectors read this far.


@inline
def _rebase(memory: Any) -> float:
    """Take the tracks into the entries, and lower all by the highest, which is returned."""
    keep_loops()
    ring, _, real, whole = memory
    top = -np.inf
    for s in range(len(ring)):
        top = max(top, real[_TAIL, s] + real[_TRACK, s])
        for place in range(whole[_HEAD, s], whole[_HEAD, s] + whole[_LIVE, s]):
            top = max(top, ring[s, place] + real[_TRACK, s])
    top = top if top > -np.inf else 0.0
    for s in range(len(ring)):
        shift = real[_TRACK, s] - top
        real[_TAIL, s], real[_TRACK, s] = real[_TAIL, s] + shift, 0.0
        for place in range(whole[_HEAD, s], whole[_HEAD, s] + whole[_LIVE, s]):
            ring[s, place] += shift
    return top


@inline
def _write_seam(memory: Any, seam: Any, offset: float) -> None:
    keep_loops()
    ring, _, real, whole = memory
    columns = seam.shape[1] // len(ring)
    for s in range(len(ring)):
        seam[FORWARD, s * columns] = real[_TAIL, s]
        for age in range(columns - 1):
            value = ring[s, whole[_HEAD, s] + age] if age < whole[_LIVE, s] else -np.inf
            seam[FORWARD, s * columns + 1 + age] = value
    seam[FORWARD, -1] = offset
    seam[BACKWARD, 0] = seam[BACKWARD, 1] = seam[BACKWARD, 2] = -np.inf  # Until a traceback crosses.


@inline
def _trace(piece: Any, link: int, positions: Any, widths: Any, links: Any, path: Any, seams: Any) -> None:
    """Follow the links back, and note at each seam which segment crosses it."""
    keep_loops()
    end = piece[RUN_TO]
    while True:
        state, begin = link & ((1 << _STATE_BITS) - 1), link >> _STATE_BITS
        for site in range(max(begin, piece[KEEP_FROM]), min(end, piece[KEEP_TO])):
            path[u64(site)] = state
        for side in range(2):
            row, seam = piece[RIGHT_SEAM - side], piece[KEEP_TO - side]
            if row >= 0 and begin < seam <= end:
                age = _position(positions, seam) - _position(positions, max(begin, piece[RUN_FROM]))
                in_ring = begin >= piece[RUN_FROM] and age <= widths[state]
                note = seams[row, side, BACKWARD]
                note[0], note[1], note[2] = 0, -state, (begin - seam) * in_ring
        if begin < piece[KEEP_FROM] or begin <= piece[RUN_FROM]:
            return
        link, end = links[begin - piece[RUN_FROM], state], begin


@inline
def _run_piece(memory: Any, piece: Any, sites: Any, grammar: Any, links: Any, seams: Any) -> tuple[float, int]:
    """The piece's best score, and the link to its last segment."""
    keep_loops()
    ring, _, real, whole = memory
    kinds, positions, scores = sites
    steps, allowed, start, transitions, widths, lengths, decay = grammar
    states, run_from, run_to = u64(len(start)), piece[RUN_FROM], piece[RUN_TO]
    here, offset = _position(positions, run_from), 0.0
    for s in range(states):
        whole[_HEAD, s], whole[_TAIL_SITE, s], whole[_TAIL_POSITION, s] = (ring.shape[1] // 2, run_from - 1, here)
        _clear(memory, s)
        real[_TRACK, s], real[_TAIL, s] = 0.0, -np.inf if piece[OPENS] else 0.0
        if not piece[OPENS] and not len(positions):  # A segment of any age may be under way.
            for site in range(run_from - widths[s], run_from):
                _push(memory, s, 0.0, site)
    for site in range(run_from, run_to + 1):
        closing = site == run_to
        here = here + 1 if closing else _position(positions, site)
        kind, table = u64(0 if closing else kinds[u64(site)]), lengths[SURVIVAL if closing else LENGTH]
        pausing = closing or site == piece[KEEP_FROM] or site == piece[KEEP_TO] or site % _REBASE_EVERY == 0
        for s in range(states):
            real[_LEAVING, s] = -np.inf
            if pausing or allowed[kind, s]:
                _age(memory, s, here, positions, widths[s], decay[s])
            if closing or allowed[kind, s] & MAY_END:
                _leave(memory, s, here, positions, widths[s], table)
        if closing:
            break
        _choose_sources(memory, transitions)
        gain = scores[u64(site)] if len(scores) else 0.0
        if site == run_from:
            for s in range(states):
                real[_ENTERING, s] = start[s] if piece[OPENS] else 0.0
        elif pausing:
            top = _rebase(memory)
            offset, gain = offset + top, gain - top
            for side in range(2):
                if site == piece[KEEP_TO - side] and piece[RIGHT_SEAM - side] >= 0:
                    _write_seam(memory, seams[piece[RIGHT_SEAM - side], side], offset)
        for s in range(states):
            if allowed[kind, s] & MAY_BEGIN:
                links[u64(site - run_from), s] = whole[_SOURCE, s]
                _push(memory, s, real[_ENTERING, s] + gain - real[_TRACK, s], site)
            if steps[kind, s] > -np.inf:
                real[_TRACK, s] += steps[kind, s]
            else:
                _clear(memory, s)
    best, link = -np.inf, 0
    for s in range(states):
        if real[_LEAVING, s] > best:
            best, link = real[_LEAVING, s], whole[_LINK, s]
    return offset + best, link


@jit
def _sweep(
    first: int, last: int, pieces: Any, scratch_offsets: Any, kinds: Any, positions: Any, scores: Any,
    steps: Any, allowed: Any, start: Any, transitions: Any, widths: Any, lengths: Any, decay: Any,
    rings: Any, ring_sites: Any, scratch: Any, path: Any, seams: Any, ends: Any,
) -> None:  # fmt: skip
    keep_loops()
    real, whole = np.empty((4, transitions.shape[1])), np.empty((6, transitions.shape[1]), np.int64)
    sites, grammar = (kinds, positions, scores), (steps, allowed, start, transitions, widths, lengths, decay)
    for slot in range(first, last):
        memory, links = (rings[slot], ring_sites[slot], real, whole), scratch[scratch_offsets[slot] :]
        for index in range(slot, len(pieces), len(scratch_offsets) - 1):
            score, link = _run_piece(memory, pieces[index], sites, grammar, links, seams)
            ends[pieces[index, ORIGIN]] = score
            if score > -np.inf:
                _trace(pieces[index], link, positions, widths, links, path, seams)


SWEEP = Operation(
    "semi_viterbi",
    _sweep,
    lambda c: block_per_slot(c.items, len(c.start), 0 if len(c.positions) else c.lengths.shape[2]),
)


def _fixed(scores: Array) -> Array:
    return (scores / _UNIT).round() * _UNIT


def best_paths(device: Device, grammar: Grammar, sites: Sites) -> tuple[Array, np.ndarray]:
    """The state that follows each site on the best path, as int8 on the device, and each record's score."""
    xp, states = device.xp, grammar.states
    everything = np.full(grammar.steps.shape, MAY_END | MAY_BEGIN, np.uint8)
    steps, start, transitions, lengths, decay = (
        upload_aligned(device, _fixed(table))
        for table in (grammar.steps, grammar.start, padded(grammar.transitions), grammar.lengths, grammar.decay)
    )
    allowed, widths = map(device.upload, (everything if grammar.allowed is None else grammar.allowed, grammar.widths))
    positions = xp.zeros(0, np.int64) if sites.positions is None else sites.positions
    scores = xp.zeros(0) if sites.scores is None else _fixed(sites.scores)
    inputs = sites.kinds, positions, scores, steps, allowed, start, transitions, widths, lengths, decay
    path = xp.zeros(len(sites.kinds), np.int8)

    def launch(plan: Round) -> None:
        shape = (plan.slots, states, grammar.ring_size)
        scratch = xp.empty(shape), xp.empty(shape, np.int64), xp.empty((plan.scratch_sites, states), np.int64)
        outputs = path, plan.seams, plan.ends
        device.run(SWEEP, plan.slots, plan.pieces, plan.scratch_offsets, *inputs, *scratch, *outputs)

    slot_bytes = 16 * states * grammar.ring_size
    return path, run_in_pieces(device, grammar, sites, launch, 8 * states, slot_bytes, tolerance=0.0).log_probs

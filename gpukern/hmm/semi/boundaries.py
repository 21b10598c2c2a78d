"""Running a record's chunks side by side, without changing the result.

A chunk starts from a guess, a warm-up before the sites that it keeps, and runs as far past them. At each boundary
both chunks write a copy of all that the recurrence carries across. If the copies differ only by a constant, the guess
has been forgotten, and by induction from the record's ends both chunks are right. If not, the two are joined and run
again or, if many disagree, the warm-up grows. At worst a record is one chunk.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpukern.devices import Array, Device
from gpukern.hmm.semi.chunks import (
    BACKWARD,
    FORWARD,
    Chunk,
    Schedule,
    Window,
    cut_sites,
    first_warm_up,
    joined,
    scheduled,
    windows,
)
from gpukern.hmm.semi.lattice import Grammar, Sites
from gpukern.report import logger

_PATIENCE = 3  # Rounds of joining neighbours, before all the chunks of a record that still disagrees are joined.
# Far below the highest, as for a state that the numbers rule out, logarithms may differ by this share of their depth.
_EXACT, _ROUNDING = 1000.0, 1e-14


class Algorithm(NamedTuple):
    launch: Callable[[Schedule, Window], None]
    site_bytes: int  # Of scratch: for each site of a slot's longest chunk, and for the slot itself.
    slot_bytes: int
    tolerance: float  # How far the logarithms in two copies of a boundary may differ.
    sums: list[Array] | None = None  # What the launches add to. It is emptied, and all chunks are run, at each attempt.
    result: Array | None = None  # What they write, with a row for each site.
    apart: bool = False  # Whether each chunk needs a slot of its own.


class Outcome(NamedTuple):
    log_probs: np.ndarray
    kept: np.ndarray  # How many sites each chunk kept, in the batch's order.
    shifts: np.ndarray  # [direction, chunk]: what its log values lack, because it started from a guess.


def run_in_chunks(device: Device, grammar: Grammar, sites: Sites, algorithm: Algorithm) -> Outcome:
    """Launch until the copies of every boundary agree."""
    warm_up, log_probs = first_warm_up(grammar, sites.spacing), device.xp.zeros(len(sites.offsets) - 1)

    def blank_boundaries(chunks: Chunk) -> Array:
        values = grammar.states * (int(grammar.widths.max()) + 2)  # Each state's tail, and its queue at the fullest.
        return device.xp.full((int(chunks.left.max(initial=-1)) + 1, 2, values + 1), -np.inf)

    def run(chunks: Chunk, boundaries: Array) -> tuple[np.ndarray, np.ndarray]:
        for array in algorithm.sums or ():
            array.fill(0)
        for some, window in windows(device, sites, chunks, algorithm.result):
            needs = algorithm.site_bytes, algorithm.slot_bytes, algorithm.apart
            for schedule in scheduled(device, some, *needs, boundaries, log_probs):
                algorithm.launch(schedule, window)
        return _compare(device, boundaries, algorithm.tolerance)

    while True:
        chunks = due = cut_sites(device, grammar, sites, warm_up)
        if (trial := _trial(chunks, warm_up)) and not run(trial, blank_boundaries(trial))[0].all():
            warm_up *= 3
            continue
        boundaries = blank_boundaries(chunks)
        for attempt in range(_PATIENCE + 2):
            agreed, differences = run(due, boundaries)
            wrong = ~np.append(agreed, True)[chunks.left // 2]  # For each chunk, about the boundary before it.
            if not wrong.any():
                return _outcome(chunks, device.download(log_probs), differences)
            logger.debug("%d of %d boundaries disagree after a warm-up of %d", wrong.sum(), len(agreed), warm_up)
            if attempt == 0 and wrong.sum() > 2 + len(agreed) // 4:
                break
            if attempt == _PATIENCE:
                wrong = (chunks.left >= 0) & np.isin(chunks.record, chunks.record[wrong])
            chunks, grew = joined(chunks, wrong)
            due = chunks if algorithm.sums else chunks.where(grew)
        warm_up *= 4


def _trial(chunks: Chunk, warm_up: int) -> Chunk | None:
    """Two chunks that keep a site each, after half the warm-up. They show cheaply if that is far too short."""
    after_long = np.flatnonzero((chunks.left >= 0) & (np.diff(chunks.keep_from, prepend=0) > 6 * warm_up))
    if not len(after_long):
        return None
    picked = after_long[warm_up % len(after_long)]  # Another place for each warm-up.
    site, record, near, far = chunks.keep_from[picked], chunks.record[picked], warm_up // 2 + 2, warm_up + 4
    before = Chunk(site - far, site - 1, site, site + near, left=-1, right=0, opens=False, record=record)
    after = Chunk(site - near, site, site + 1, site + far, left=1, right=-1, opens=False, record=record)
    return Chunk._make(np.transpose([before, after]))


def _compare(device: Device, boundaries: Array, tolerance: float) -> tuple[np.ndarray, np.ndarray]:
    """Whether each boundary's copies agree, and in each direction by how much the earlier chunk's is the higher."""
    if not len(boundaries):
        return np.zeros(0, bool), np.zeros((0, 2))
    xp, floor = device.xp, -1e300  # Unlike −inf, it can be subtracted from itself.
    values = xp.maximum(boundaries, floor)
    tops = values[..., :-1].max(axis=-1)
    relative, possible = values[..., :-1] - tops[..., None], tops > floor
    errors = xp.abs(relative[::2] - relative[1::2]) + _ROUNDING * xp.minimum(relative[::2] + _EXACT, 0)
    agreed = (errors.max(axis=-1) <= tolerance) & (possible[::2] == possible[1::2])
    levels = xp.where(possible, tops + values[..., -1], 0.0)
    return device.download(agreed.all(axis=-1)), device.download(levels[::2] - levels[1::2])


def _outcome(chunks: Chunk, log_probs: np.ndarray, differences: np.ndarray) -> Outcome:
    shifts, is_first, is_last = np.zeros((2, len(chunks.record))), chunks.left < 0, chunks.right < 0
    for first, last in zip(np.flatnonzero(is_first & ~is_last), np.flatnonzero(is_last & ~is_first), strict=True):
        crossed = differences[chunks.right[first:last] // 2]
        shifts[FORWARD, first + 1 : last + 1] = np.cumsum(crossed[:, FORWARD])
        shifts[BACKWARD, first:last] = -np.cumsum(crossed[::-1, BACKWARD])[::-1]
    log_probs[chunks.record[is_last]] += shifts[FORWARD, is_last]
    return Outcome(log_probs, chunks.keep_to - chunks.keep_from, shifts)

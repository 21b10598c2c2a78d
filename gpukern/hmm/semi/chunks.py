"""Cutting long records into pieces that run in parallel, without changing the result.

A piece starts from a guess, a margin before the sites that it keeps, and runs a margin past them. At each seam
the pieces on both sides write down all that the recurrence carries across. If the two copies differ only by a
constant, the guess has been forgotten, and by induction from the record's ends both pieces are right. If not,
the margin grows, or that seam is closed and the joined piece runs again. At worst a record is one piece.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpukern.devices import Array, Device, Launch, ceil_div
from gpukern.errors import LimitError
from gpukern.hmm.semi.lattice import Grammar, Sites
from gpukern.hmm.spans import cut_evenly
from gpukern.report import logger, size_text
from gpukern.sequences import offsets_of

# The columns of the table of pieces, as in semi.cuh. A seam is a row of `seams`, or −1 at a record's end.
RUN_FROM, KEEP_FROM, KEEP_TO, RUN_TO, LEFT_SEAM, RIGHT_SEAM, OPENS, ORIGIN = range(8)
FORWARD, BACKWARD = 0, 1

_SLOTS_PER_WORKER = {"cpu": 2, "cuda": 32}
_LEAST_MARGIN = 512
_PATIENCE = 3  # Rounds of closing single seams, before every seam of a troubled record is closed.


class Round(NamedTuple):
    """What one launch needs. Slot i runs the pieces i, i + slots, and so on, in its own scratch space."""

    pieces: Array
    scratch_offsets: Array  # In sites.
    slots: int
    scratch_sites: int
    seams: Array  # [seam, left or right piece, direction, log values and last their common offset]
    ends: Array  # At a piece's ORIGIN, its log probability.


class Outcome(NamedTuple):
    log_probs: np.ndarray
    kept: np.ndarray  # How many sites each piece kept, in the batch's order.
    offsets: np.ndarray  # [direction, piece]: what its log values lack, because it started from a guess.


def first_margin(grammar: Grammar, spacing: float = 1.0) -> int:
    """In sites that lie this far apart."""
    return _LEAST_MARGIN + int(8 * grammar.widths.max() / spacing)


def run_in_pieces(
    device: Device,
    grammar: Grammar,
    sites: Sites,
    launch: Callable[[Round], None],
    site_bytes: int,
    slot_bytes: int,
    tolerance: float,
    accumulates: bool = False,
) -> Outcome:
    """Launch until all seams agree. If the launch `accumulates`, each round must cover all the sites."""
    margin = first_margin(grammar, sites.spacing)
    seam_shape = (2, 2, grammar.states * (int(grammar.widths.max()) + 2) + 1)

    def run(pieces: np.ndarray, seams: Array, ends: Array) -> tuple[np.ndarray, np.ndarray]:
        launch(_round(device, pieces, site_bytes, slot_bytes, seams, ends))
        return _compare(device, seams, tolerance)

    while True:
        starts, records = _cut(device, grammar, sites.offsets, margin)
        is_seam = starts > sites.offsets[records]
        # Two short pieces show cheaply whether the margin is anywhere near enough.
        roomy = starts[is_seam & (np.diff(starts, prepend=0) > 6 * margin)]
        if len(roomy):
            trial = _trial_pieces(int(roomy[margin % len(roomy)]), margin)
            if not run(trial, device.xp.full((1, *seam_shape), -np.inf), device.xp.zeros(1))[0].all():
                margin *= 3
                continue
        rows = np.where(is_seam, np.cumsum(is_seam) - 1, -1)
        seams, ends = device.xp.full((int(is_seam.sum()), *seam_shape), -np.inf), device.xp.zeros(len(starts))
        standing, due = np.arange(len(starts)), np.ones(len(starts), bool)
        for attempt in range(_PATIENCE + 2):
            pieces = _pieces(sites, starts, records, rows, standing, margin)
            agreed, gaps = run(pieces if accumulates or attempt == 0 else pieces[due[standing]], seams, ends)
            failed = standing[is_seam[standing]]
            failed = failed[~agreed[rows[failed]]]
            if not len(failed):
                return _outcome(pieces, records[standing], len(sites.offsets) - 1, device.download(ends), gaps)
            logger.debug("%d of %d seams disagree at a margin of %d sites", len(failed), len(seams), margin)
            if attempt == 0 and len(failed) > 2 + len(seams) // 4:
                break
            if attempt == _PATIENCE:
                failed = np.flatnonzero(is_seam & np.isin(records, records[failed]))
            standing = np.setdiff1d(standing, failed, assume_unique=True)
            due[:] = False
            due[standing[np.searchsorted(standing, failed) - 1]] = True
        margin *= 4


def _cut(device: Device, grammar: Grammar, offsets: np.ndarray, margin: int) -> tuple[np.ndarray, np.ndarray]:
    """Each piece's first site and record. Pieces are long beside their margins, and short enough to cache."""
    lengths = np.diff(offsets)
    share = ceil_div(int(offsets[-1]), device.workers * _SLOTS_PER_WORKER[device.kind])
    size = min(max(share, 4 * margin), max(48 * margin, 1 << 16))
    counts = -(-lengths // size) if grammar.forgets else np.minimum(lengths, 1)
    records, starts, _ = cut_evenly(lengths, counts)
    return offsets[records] + starts, records


def _pieces(
    sites: Sites, starts: np.ndarray, records: np.ndarray, rows: np.ndarray, standing: np.ndarray, margin: int
) -> np.ndarray:
    offsets, starts, records, rows = sites.offsets, starts[standing], records[standing], rows[standing]
    stops, first = np.append(starts, offsets[-1])[1:], offsets[records]
    run_from, run_to = np.maximum(starts - margin, first), np.minimum(stops + margin, offsets[records + 1])
    right, opens = np.append(rows, -1)[1:], (run_from == first) & (sites.opens is None or sites.opens[records])
    return np.column_stack([run_from, starts, stops, run_to, rows, right, opens, standing])


def _trial_pieces(seam: int, margin: int) -> np.ndarray:
    """They meet at `seam`, with half the margin, and keep a site each."""
    near, far = margin // 2 + 2, margin + 4
    left = seam - far, seam - 1, seam, seam + near, -1, 0, False, 0
    return np.array([left, (seam - near, seam, seam + 1, seam + far, 0, -1, False, 0)])


def _round(device: Device, pieces: np.ndarray, site_bytes: int, slot_bytes: int, seams: Array, ends: Array) -> Round:
    lengths = pieces[:, RUN_TO] - pieces[:, RUN_FROM]
    if (np.diff(lengths) > 0).any():
        order = np.argsort(-lengths, kind="stable")  # A slot's first piece is then its longest.
        pieces, lengths = pieces[order], lengths[order]
    offsets = offsets_of(lengths[: device.workers * _SLOTS_PER_WORKER[device.kind]] + 1)
    needs = offsets * site_bytes + np.arange(len(offsets)) * slot_bytes
    if needs[-1] > 1 << 26:
        free = device.free_memory()
        if needs[1] > free:
            raise LimitError(
                f"this model cannot split a record of {lengths[0]:,} positions, and needs {size_text(needs[1])} "
                f"for it, but {size_text(free)} is free. Give shorter records"
            )
        offsets = offsets[: max(2, int(np.searchsorted(needs, free // 2)))]
    return Round(device.upload(pieces), device.upload(offsets), len(offsets) - 1, int(offsets[-1]), seams, ends)


def _compare(device: Device, seams: Array, tolerance: float) -> tuple[np.ndarray, np.ndarray]:
    """Whether each seam's copies agree, and in each direction by how much the left one is the higher."""
    if not len(seams):
        return np.zeros(0, bool), np.zeros((0, 2))
    xp, floor = device.xp, -1e300  # Unlike −inf, it can be subtracted from itself.
    values = xp.maximum(seams, floor)
    tops = values[..., :-1].max(axis=-1)
    shapes = values[..., :-1] - tops[..., None]
    alive = tops > floor
    agreed = (xp.abs(shapes[:, 0] - shapes[:, 1]).max(axis=-1) <= tolerance) & (alive[:, 0] == alive[:, 1])
    levels = xp.where(alive, tops + values[..., -1], 0.0)
    return device.download(agreed.all(axis=-1)), device.download(levels[:, 0] - levels[:, 1])


def _outcome(pieces: np.ndarray, records: np.ndarray, n_records: int, ends: np.ndarray, gaps: np.ndarray) -> Outcome:
    offsets = np.zeros((2, len(pieces)))
    firsts = np.flatnonzero((pieces[:, LEFT_SEAM] < 0) & (pieces[:, RIGHT_SEAM] >= 0))
    lasts = np.flatnonzero((pieces[:, LEFT_SEAM] >= 0) & (pieces[:, RIGHT_SEAM] < 0))
    for first, last in zip(firsts, lasts, strict=True):
        crossed = gaps[pieces[first:last, RIGHT_SEAM]]
        offsets[FORWARD, first + 1 : last + 1] = np.cumsum(crossed[:, FORWARD])
        offsets[BACKWARD, first:last] = -np.cumsum(crossed[::-1, BACKWARD])[::-1]
    closing, log_probs = pieces[:, RIGHT_SEAM] < 0, np.zeros(n_records)
    log_probs[records[closing]] = ends[pieces[closing, ORIGIN]] + offsets[FORWARD, closing]
    return Outcome(log_probs, pieces[:, KEEP_TO] - pieces[:, KEEP_FROM], offsets)


def block_per_slot(slots: int, states: int, width: int) -> Launch:
    """A CUDA block with a power of two of lanes for each state: about one for every 16 lengths of the table."""
    groups = 1 << (states - 1).bit_length()
    lanes = min(32, 1 << (width // 16).bit_length())
    return Launch(slots, min(max(groups * lanes, 32), 256))

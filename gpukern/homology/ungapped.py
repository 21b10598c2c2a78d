"""The ungapped filter: the best score of any ungapped segment, for every pair of a profile and a protein.

    S(i, k) = max(0, S(i − 1, k − 1) + match(k, letter i))

The scores are HMMER's, in thirds of a bit, and stop at 255. A lane owns `depth` neighbouring columns, so a row moves
only one value from lane to lane. The profiles lie end to end over many lanes, which are cut into *panels* of one
vector's width. A panel stays in registers for a whole protein, and hands its last column to the next panel.
"""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from gpukern.devices import Array, Device, Launch, Operation, ceil_div, every, inline, jit, simd
from gpukern.homology.columns import LETTERS, STOP, Columns, rounded
from gpukern.sequences import grouped, offsets_of, ranges, spread

UNITS_PER_NAT = 3 / math.log(2)
_N_LETTERS = len(LETTERS)
_GROUP = 8  # Proteins that use a panel while it is in the cache.
_ZERO = -128  # A score of 0 is the least byte, so that adding with saturation takes the maximum with it.
_GAP = 2  # Columns between profiles. That many least bytes bring any score down to 0.


class _Shape(NamedTuple):
    lanes: int
    depths: tuple[int, ...]  # The most is what the registers hold. Less suits a few short profiles.
    strip_panels: int  # A strip is a run of whole profiles, of about this many panels.


_SHAPES = {"cpu": _Shape(64 if simd.HAS_AVX512 else 32, (3, 6, 9, 12), 16), "cuda": _Shape(32, (8, 16), 4)}
_LANES = _SHAPES["cpu"].lanes
_WORDS, _EVERY_LANE = _LANES // 4, np.uint64(2**_LANES - 1)
_ROW_OVERHEAD = 4  # What a row of a panel costs besides its columns, as so much more depth.


class Records(NamedTuple):
    """Some proteins of a batch, longest first."""

    codes: Array
    starts: Array
    ends: Array


class _Panels(NamedTuple):
    matches: Array  # panels × depth × letters × lanes, flat.
    owners: Array  # panels × lanes: the profile that a lane belongs to.
    strips: Array  # The offsets of the strips among the panels.


_shifted = simd.shuffler(*range(_LANES - 1, 2 * _LANES - 1))


@simd.unrolled
@inline
def _next_row(place: int, row: Any, entering: Any, matches: Array, at: int) -> Any:
    before = row[place - 1] if place else entering
    return simd.saturating_add(before, simd.load(matches, at + place * _N_LETTERS * _LANES, _LANES))


@inline
def _raise_scores(best: Any, owners: Array, scores: Array, record: int) -> None:
    """Give each profile of a panel the best of its lanes."""
    left = _EVERY_LANE
    while left:
        pair = simd.get(owners, simd.lowest_bit(left)), record
        own = simd.load(owners, 0, _LANES) == pair[0]
        score = simd.largest(simd.where(own, best, _ZERO)) - _ZERO
        simd.put(scores, pair, max(score, simd.get(scores, pair)))
        left &= ~simd.bits(own)


@functools.cache
def _loop(depth: int) -> Any:
    @inline
    def best_of_lanes(codes: Array, matches: Array, carries: Array) -> Any:
        """One panel on one protein. A carry is a row's last four lanes, of which the next panel takes the last."""
        best = simd.full(_LANES, _ZERO, np.int8)
        row = simd.repeat(best, depth)
        for i in range(len(codes)):
            carried = simd.reinterpret(simd.full(_WORDS, simd.get(carries, i), carries), np.int8)
            simd.put(carries, i, simd.lane(simd.reinterpret(row[-1], carries), _WORDS - 1))
            row = _next_row(depth, (row, _shifted(carried, row[-1]), matches, simd.get(codes, i) * _LANES))
            for at in range(0, depth, 3):
                best = simd.maximum(best, simd.maximum(simd.maximum(row[at], row[at + 1]), row[at + 2]))
        return best

    def ungapped(first: int, last: int, panels: _Panels, records: Records, carries: None, scores: Array) -> None:
        """An item is a strip and a group of proteins."""
        codes, starts, ends = records
        groups = (len(starts) + _GROUP - 1) // _GROUP
        for item in range(first, last):
            strip, top = item // groups, item % groups * _GROUP
            own_carries = np.empty((_GROUP, ends[top] - starts[top]), np.int32)
            for panel in range(panels.strips[strip], panels.strips[strip + 1]):
                matches, owners = panels.matches[panel * depth * _N_LETTERS * _LANES :], panels.owners[panel]
                for record in range(top, min(top + _GROUP, len(starts))):
                    letters, carried = codes[starts[record] : ends[record]], own_carries[record - top]
                    for i in range(len(letters) if panel == panels.strips[strip] else 0):
                        carried[i] = _ZERO << 24
                    _raise_scores(best_of_lanes(letters, matches, carried), owners, scores, record)

    return jit(ungapped)


SEARCH_UNGAPPED = Operation(
    "search_ungapped",
    _loop,
    lambda call: Launch(call.items, _GROUP * 32),
    every(depth=_SHAPES["cuda"].depths),
    constants={"GROUP": _GROUP, "LETTERS": _N_LETTERS, "STOP": STOP},
)


class UngappedFilter:
    def __init__(self, columns: Columns, device: Device) -> None:
        self.device, self._n_profiles = device, len(columns.lengths)
        lanes, depths, strip_panels = _SHAPES[device.kind]
        # Each profile begins with a lane, and each strip with a panel.
        counts_at = {depth: ceil_div(columns.lengths + _GAP, depth) for depth in depths}
        self._depth = depth = min(depths, key=lambda d: ceil_div(counts_at[d].sum(), lanes) * (d + _ROW_OVERHEAD))
        counts = counts_at[depth]
        offsets = offsets_of(counts)
        runs = grouped(offsets, strip_panels * lanes)
        used = np.array([offsets[run.stop] - offsets[run.start] for run in runs])
        strips = offsets_of(ceil_div(used, lanes))
        owners, ranks = np.zeros(strips[-1] * lanes, np.int32), np.full(strips[-1] * lanes, counts[0])
        # The lanes that are left over lie past the end of profile 0.
        taken = ranges(strips[:-1] * lanes, used)
        owners[taken], ranks[taken] = spread(counts)

        owners, ranks = owners.reshape(-1, lanes), ranks.reshape(-1, 1, lanes)
        places = (ranks * depth + np.arange(depth)[:, None]).reshape(-1, lanes)
        matches = rounded(columns.matches, UNITS_PER_NAT).clip(-128, 127).astype(np.int8)
        table = device.host.aligned_empty((len(places), _N_LETTERS, lanes), np.int8)
        table[:] = columns.striped(matches, owners.repeat(depth, axis=0), places)
        self._panels = _Panels(*map(device.upload, (table.ravel(), owners, strips)))

    def scores(self, records: Records) -> np.ndarray:
        """Profiles × proteins."""
        device, n_strips, n_records = self.device, len(self._panels.strips) - 1, len(records.starts)
        scores = device.xp.zeros((self._n_profiles, n_records), np.int32)
        # The CPU's threads keep their own carries, which then stay in the cache.
        carries = device.xp.empty((n_strips, len(records.codes)), np.uint16) if device.kind == "cuda" else None
        items = n_strips * ceil_div(n_records, _GROUP)
        device.run(SEARCH_UNGAPPED, items, self._panels, records, carries, scores, depth=self._depth)
        return device.start_download(scores)()

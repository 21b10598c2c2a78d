"""Gaps: long runs of unknown letters, as between the contigs of an assembly, or of rows that are all NaN.

The best path through a gap is merely the cheapest, whatever lies there: in the CpG model it is an island, which also
draws in the letters on both sides. So Viterbi sums over the paths through a gap (plain/contigs.py), and counts along
paths, segments, tracks and pictures leave gaps out.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from gpukern.devices import jit
from gpukern.sequences import Batch, Ragged, Sequences, on_host, spans_of

LEAST_GAP = 10
NO_STATE = -1  # In a path, it marks the positions that counts, segments and tracks leave out.


class Gaps(NamedTuple):
    """For each gap, its record, and its zero-based and half-open span there."""

    records: np.ndarray
    starts: np.ndarray
    ends: np.ndarray

    @property
    def lengths(self) -> np.ndarray:
        return self.ends - self.starts

    def where(self, chosen: np.ndarray) -> "Gaps":
        return Gaps(*(column[chosen] for column in self))

    def bounds(self, offsets: np.ndarray) -> np.ndarray:
        """Each gap's start and then its end, as positions in the whole batch."""
        return (offsets[self.records] + [self.starts, self.ends]).T.ravel()

    def mask(self, offsets: np.ndarray) -> np.ndarray:
        """For each value, whether it is in a gap. The path of an impossible record has no values."""
        bounds = self.where(np.diff(offsets)[self.records] > 0).bounds(offsets)
        return np.repeat(np.arange(len(bounds) + 1) % 2 == 1, np.diff(bounds, prepend=0, append=offsets[-1]))

    def blanked(self, tracks: Ragged) -> Ragged:
        """The tracks, with NO_STATE in the gaps."""
        if not len(self.records):
            return tracks
        return Ragged(np.where(self.mask(tracks.offsets), NO_STATE, tracks.values), tracks.offsets)


@jit
def _scan(codes: Any, offsets: Any, unknown: int, least: int, found: Any) -> int:
    """Count the gaps, and note as many as `found` has room for. To find them, every `least`-th letter is enough."""
    count = 0
    for record in range(len(offsets) - 1):
        first, last = offsets[record], offsets[record + 1]
        place = first + least - 1
        while place < last:
            if codes[np.uint64(place)] == unknown:
                start = place
                while start > first and codes[np.uint64(start - 1)] == unknown:
                    start -= 1
                while place < last and codes[np.uint64(place)] == unknown:
                    place += 1
                if place - start >= least:
                    if count < found.shape[1]:
                        found[0, count], found[1, count], found[2, count] = record, start - first, place - first
                    count += 1
            place += least
    return count


def missing_positions(batch: Batch) -> tuple[np.ndarray, int]:
    """A code for each position, and the one that it has if nothing is known there."""
    if isinstance(batch, Sequences):
        return batch.codes, batch.alphabet.size
    return on_host(np.isnan(batch.values).all(axis=1)).view(np.uint8), 1


def gaps_of(batch: Batch, least: int = LEAST_GAP) -> Gaps:
    """The runs of `least` or more missing positions."""
    if not isinstance(batch, Sequences) and not batch.extremes.has_missing:
        return Gaps(*np.empty((3, 0), np.int64))
    codes, unknown = missing_positions(batch)
    read_only = np.broadcast_to(codes, codes.shape)  # Numba would compile again for a writable array.
    arguments = read_only, batch.offsets, unknown, least
    found = np.empty((3, _scan(*arguments, np.empty((3, 0), np.int64))), np.int64)
    if found.size:
        _scan(*arguments, found)
    return Gaps(*found)


def without_last_gaps(batch: Batch) -> Batch:
    """The records without the gaps that they end in."""
    gaps = gaps_of(batch)
    last = gaps.where(gaps.ends == batch.lengths[gaps.records])
    if not len(last.records):
        return batch
    lengths = batch.lengths.copy()
    lengths[last.records] = last.starts
    return replace(spans_of(batch, batch.offsets[:-1], lengths), given_names=batch.given_names)

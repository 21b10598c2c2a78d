"""Contigs: the parts of records that lie between gaps, which are runs of unknown or masked letters."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from gpukern.devices import jit, simd
from gpukern.sequences import DNA, Sequences, gather_spans, offsets_of

_LANES = 32


class Contigs(NamedTuple):
    """Zero-based, half-open spans of a batch's codes. None crosses from one record into the next."""

    records: np.ndarray
    starts: np.ndarray
    ends: np.ndarray

    @property
    def lengths(self) -> np.ndarray:
        return self.ends - self.starts

    def as_records(self, batch: Sequences) -> Sequences:
        return Sequences(gather_spans(batch.codes, self.starts, self.lengths), offsets_of(self.lengths), DNA)


@jit
def _scan(codes: Any, unknown: int, offsets: Any, least_gap: int, shortest: int, found: Any) -> int:
    count = 0
    for record in range(len(offsets) - 1):
        start = end = offsets[record]  # Of the contig so far.
        place, last = start, offsets[record + 1]
        while start < last:
            while place < last and codes[np.uint64(place)] == unknown:
                place += 1
            if place == last or place - end >= least_gap or start == end:
                if end - start >= shortest:
                    found[0, count], found[1, count], found[2, count] = record, start, end
                    count += 1
                start = place
            while place + _LANES <= last and not simd.bits(simd.load(codes, place, _LANES) == unknown):
                place += _LANES
            while place < last and codes[np.uint64(place)] != unknown:
                place += 1
            end = place
    return count


def contigs_of(batch: Sequences, least_gap: int, shortest: int) -> Contigs:
    """The contigs of `shortest` letters or more. They begin and end with known letters."""
    if batch.codes.max(initial=0) < DNA.size:  # As in most assemblies, which then need no compiled loop.
        records = np.flatnonzero(batch.lengths >= shortest)
        return Contigs(records, batch.offsets[records], batch.offsets[records + 1])
    codes = np.broadcast_to(batch.codes, batch.codes.shape)  # Read-only, so that Numba compiles one version.
    found = np.empty((3, len(codes) // shortest), np.int64)
    return Contigs(*found[:, : _scan(codes, DNA.size, batch.offsets, least_gap, shortest, found)].copy())


def without_repeats(batch: Sequences) -> Sequences:
    """Lower case as unknown letters. A record without any upper-case base is not soft-masked, and stays whole."""
    if not batch.text:
        return batch
    codes_of_capitals = bytes(DNA.encode(bytes(range(ord("a"))))).ljust(256, bytes([DNA.size]))
    codes, filled = np.frombuffer(batch.text.translate(codes_of_capitals), np.uint8), batch.lengths > 0
    is_masked = np.minimum.reduceat(codes, batch.offsets[:-1][filled]) < DNA.size
    if not is_masked.all():
        codes = np.where(np.repeat(is_masked, batch.lengths[filled]), codes, batch.codes)
    return replace(batch, codes=codes)

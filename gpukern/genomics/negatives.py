"""Negatives for training: regions of the genome that resemble the peaks in length, GC and repeats."""

import math
import os
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from gpukern import formats
from gpukern.checks import check_room, real_number, whole_number
from gpukern.devices import CpuDevice
from gpukern.errors import InputError, warn
from gpukern.formats import FilePath, Genome, GenomeLike
from gpukern.genomics.windows import FLAGS, WORD, Wanted, draw_windows, set_flags, shares_of, take_spans
from gpukern.report import counted, progress
from gpukern.sequences import DNA, Ragged, Regions, Sequences, cut, gather_spans, grouped, offsets_of, record_at

_POOL_LETTERS = 1 << 20
_ALIKE = 1.25  # Peaks whose lengths are within this factor share a grid.
# A grid's points to a window's length: for a first look at a peak's own pool, and for the search of them all.
_COARSE, _FINE = 1, 8
_FEW_POINTS, _MOST_POINTS = 1 << 21, 1 << 24  # A small genome gets at least these in all; no pool gets more.
_ROWS_AT_ONCE = 1 << 14  # Of flags.
_WANT_BYTES = 400  # For each negative, beside its letters.


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Negatives(Sequences):
    """A batch of negatives in the genome's order, with where they lie and what they stand for."""

    regions: Regions
    peaks: Regions  # The one that each negative matches.
    unmatched: Regions  # The peaks that found fewer negatives than they were to have.

    def write(self, path: FilePath | None = None) -> None:
        """As BED with the matched peak in a seventh column, or as FASTA if the name says so."""
        with formats.writing(path, ".bed", ".fa") as stream:
            if formats.output_format(path, ".bed", ".fa") == ".fa":
                formats.write_sequences(stream, self)
            else:
                formats.write_regions(stream, self.regions, self.peaks.names)

    def write_unmatched(self, path: FilePath) -> None:
        with formats.writing(path, ".bed") as stream:
            formats.write_regions(stream, self.unmatched)


def matched_negatives(
    peaks: FilePath, genome: GenomeLike, width: int | None = None, ratio: float = 1,
    exclude: FilePath | Iterable[FilePath] | None = None, seed: int = 0, *, threads: int | None = None,
) -> Negatives:  # fmt: skip
    """`ratio` regions for each peak of a BED or narrowPeak file, of its length, and within 0.02 in GC and lower case.

    None holds an unknown letter, or overlaps a peak, another negative or a region of the BED files in `exclude`. Each
    lies on its peak's chromosome or, if that is hard, on any that has peaks. Short scaffolds count as one chromosome,
    up to a million letters together. A warning counts the peaks left without.
    """
    ratio, rng = real_number("the ratio", ratio, above=True), np.random.default_rng(whole_number("the seed", seed))
    host, rows, genome = CpuDevice(threads), formats.read_peaks(peaks), formats.as_genome(genome)
    positives = formats.within_genome(rows, genome, width)
    barred = [formats.on_genome(regions, genome) for regions in (rows.regions, formats.resized(rows, width))]
    exclude = [exclude] if isinstance(exclude, str | os.PathLike) else exclude or []
    barred += [_excluded(path, genome) for path in exclude]
    n_bytes = ratio * (3 * positives.lengths.sum() + _WANT_BYTES * len(positives))
    check_room(host, n_bytes, "the negatives", "lower the ratio")
    # Every peak has its first turn before any has its second.
    turns = np.concatenate([rng.permutation(len(positives)) for _ in range(math.ceil(ratio))])
    turns = turns[: max(1, round(ratio * len(positives)))]
    search = _Search(genome, positives[turns], barred, rng, host)
    places = search.run()
    if len(unmatched := positives[np.unique(turns[places < 0])]):
        some, lack = counted(len(unmatched), "peak"), "no match" if ratio <= 1 else "too few matches"
        warn(f"{some} of {len(positives):,} found {lack} in GC and repeats, such as {unmatched[:1].names[0]}")
    order = np.argsort(places)[np.count_nonzero(places < 0) :]
    regions = search.regions(places[order], search.wanted.lengths[order])
    text = bytearray(gather_spans(search.letters, search.wanted.places[order], regions.lengths))
    return Negatives(
        DNA.encode(text), offsets_of(regions.lengths), DNA, regions.names, text,
        regions=regions, peaks=positives[turns[order]], unmatched=unmatched,
    )  # fmt: skip


def _excluded(path: FilePath, genome: Genome) -> Regions:
    regions = formats.on_genome(formats.read_peaks(path).regions, genome)
    if len(regions) and regions.chromosomes.max() < 0:
        raise InputError(f"{path}: none of its regions is on a chromosome of {genome.origin}")
    return regions


class _Search:
    """A negative for each of `peaks`.

    The chromosomes that have peaks lie end to end, each in whole rows of flags with at least one taken letter after it.
    A *place* counts along them all. A *pool* is one chromosome or a run of short ones, and only one is in memory.
    """

    def __init__(
        self, genome: Genome, peaks: Regions, barred: list[Regions], rng: np.random.Generator, host: CpuDevice
    ) -> None:
        self.genome, self.rng, self.host = genome, rng, host
        has_peaks = np.bincount(peaks.chromosomes, minlength=len(genome.names)) > 0
        self._origins = offsets_of(has_peaks * (genome.lengths // WORD + 1) * WORD)
        self._pools = np.unique([0, *(self._origins[run.stop] for run in grouped(self._origins, _POOL_LETTERS))])
        self._homes = self._origins[peaks.chromosomes] + peaks.starts
        self._barred = np.hstack([self._spans(regions[regions.chromosomes >= 0]) for regions in barred])
        n, offsets = len(peaks), offsets_of(peaks.lengths)
        self.wanted = Wanted(peaks.lengths, np.empty(n), np.empty(n), rng.integers(2**63, size=n), offsets[:-1])
        self.letters, self._found = np.empty(offsets[-1], np.uint8), np.full(n, -1)
        self._flags, self._origin = np.zeros((0, FLAGS), np.uint64), -1  # Of the pool in memory.

    def regions(self, places: np.ndarray, lengths: np.ndarray) -> Regions:
        chromosomes = record_at(self._origins, places)
        starts = places - self._origins[chromosomes]
        return Regions(self.genome.names, chromosomes, starts, starts + lengths)

    def _spans(self, regions: Regions) -> np.ndarray:
        """The places where the regions start and end, for those that have letters on a chromosome with peaks."""
        origins, limits = self._origins[regions.chromosomes], self._origins[regions.chromosomes + 1]
        spans = np.clip([origins + regions.starts, origins + regions.ends], origins, limits)
        return spans[:, spans[0] < spans[1]]

    def _by_pool(self, places: np.ndarray) -> Ragged:
        """For each pool, the indices of the places that lie in it."""
        pools = record_at(self._pools, places)
        return Ragged(np.argsort(pools, kind="stable"), offsets_of(np.bincount(pools, minlength=len(self._pools) - 1)))

    def run(self) -> np.ndarray:
        """The place of each negative, or −1. Each peak tries its own pool first."""
        wanted, found, sizes = self.wanted, self._found, np.diff(self._pools)
        at_home, barred = self._by_pool(self._homes), self._by_pool(self._barred[0])
        with progress(2 * sizes.sum(), "matching", " letters") as bar:
            for pool in range(len(sizes)):
                self._read(pool)
                starts, own = self._homes[at_home[pool]] - self._origin, at_home[pool]
                wanted.gc[own], wanted.lower[own] = shares_of(self._flags, starts, wanted.lengths[own])
                self._take(*self._barred[:, barred[pool]])
                self._match(own[~np.isnan(wanted.gc[own])], _COARSE)
                bar.update(sizes[pool])
            waiting = np.flatnonzero(~np.isnan(wanted.gc))
            for pool in self.rng.permutation(len(sizes)).tolist():
                if not len(waiting := waiting[found[waiting] < 0]):
                    break
                if self._pools[pool] != self._origin:
                    self._read(pool)
                    own = at_home[pool][record_at(self._pools, found[at_home[pool]]) == pool]
                    self._take(found[own], found[own] + wanted.lengths[own])  # No other negative lies there yet.
                    self._take(*self._barred[:, barred[pool]])
                self._match(waiting, _FINE)
                bar.update(sizes[pool])
        return found

    def _read(self, pool: int) -> None:
        """Make its flags, in which only unknown letters are taken."""
        first, last = self._origins.searchsorted(self._pools[pool : pool + 2])
        bounds = np.unique(self._origins[first : last + 1]) // WORD
        _, lows, highs = cut(bounds[:-1], bounds[1:], most=_ROWS_AT_ONCE)
        rows, spans = offsets_of(highs - lows), self.regions(lows * WORD, (highs - lows) * WORD)
        self._flags, self._origin = np.empty((rows[-1], FLAGS), np.uint64), self._pools[pool]
        for some in grouped(rows, _ROWS_AT_ONCE):
            set_flags(self.genome.letters(spans[some]), self._flags[rows[some.start] : rows[some.stop]])

    def _take(self, starts: np.ndarray, ends: np.ndarray) -> None:
        take_spans(self._flags, starts - self._origin, ends - self._origin)

    def _match(self, waiting: np.ndarray, density: int) -> None:
        kinds = (np.log(self.wanted.lengths[waiting]) / math.log(_ALIKE)).astype(int)
        finest, coarsest = len(self._flags) * WORD // _MOST_POINTS + 1, self._pools[-1] // _FEW_POINTS
        for kind in np.unique(kinds)[::-1]:  # Long ones are the hardest to place.
            wanted = self.wanted.of(some := waiting[kinds == kind])
            stride = int(max(min(coarsest, wanted.lengths.min() // density), finest))
            starts = draw_windows(self.host, self._flags, wanted, stride, self.letters)
            self._found[some] = np.where(starts < 0, -1, self._origin + starts)

"""Negatives for training: regions of the genome that resemble the peaks in length, GC and repeats.

Windows on a grid along a chromosome are sorted into cells by their shares of GC and of lower case. A peak then draws
from its own cell, or else from the nearest ones, so a rare kind of peak costs no more than a common one.
"""

import math
import os
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpukern import formats
from gpukern.checks import check_room, real_number, whole_number
from gpukern.devices import Array, CpuDevice, inline, jit, simd
from gpukern.errors import InputError, warn
from gpukern.formats import FilePath, Genome, GenomeLike
from gpukern.report import counted, progress
from gpukern.sequences import DNA, Ragged, Regions, Sequences, gather_spans, offsets_of, slices

TOLERANCE = 0.02  # In each of the two shares, as in gkmSVM's genNullSeqs.

# A chromosome's flags have a row of four words for each 64 letters, with a bit for each letter. It is taken if it is
# unknown, or lies in a peak, a negative or an excluded region. G and T are the keto bases.
_GC, _KETO, _LOWER, _TAKEN = range(4)
_WORD = 64
_A, _C, _G, _T, _CASE_BIT = *b"ACGT", 32
_SIDE = 101  # Cells along each share, one for each per cent.
_REACH = round(TOLERANCE * (_SIDE - 1))
_NEARBY = np.array(sorted(np.argwhere(np.ones((2 * _REACH + 1,) * 2)) - _REACH, key=lambda step: step @ step))
_TRIES = 32  # In one cell.
_ALIKE = 1.25  # Peaks whose lengths are within this factor share a grid.
# A grid's points to a window's length: for a first look at a peak's own chromosome, and for the search of them all.
_COARSE, _FINE = 1, 8
_FEW_POINTS, _MOST_POINTS = 1 << 21, 1 << 24  # A small genome gets at least these in all; no chromosome gets more.
_LETTERS_AT_ONCE = 1 << 20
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


class _Wanted(NamedTuple):
    """For each negative that is looked for."""

    lengths: Array
    gc: Array  # Shares of the peak's known letters, or NaN if it has none.
    lower: Array
    seeds: Array
    places: Array  # Of its letters among those of all.

    def of(self, some: np.ndarray) -> "_Wanted":
        return _Wanted(*(column[some] for column in self))


class _Grid(NamedTuple):
    """Cell c has `points[firsts[c]:][:sizes[c]]`. Point p is the window of `length` letters at p × stride."""

    points: Array
    firsts: Array
    sizes: Array
    stride: int
    length: int


def matched_negatives(
    peaks: FilePath, genome: GenomeLike, width: int | None = None, ratio: float = 1,
    exclude: FilePath | Iterable[FilePath] | None = None, seed: int = 0, *, threads: int | None = None,
) -> Negatives:  # fmt: skip
    """`ratio` regions for each peak of a BED or narrowPeak file, of its length, and within 0.02 in GC and lower case.

    None holds an unknown letter, or overlaps a peak, another negative or a region of the BED files in `exclude`. Each
    lies on its peak's chromosome or, if that is hard, on any that has peaks. A warning counts the peaks left without.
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
    found = search.run()
    if len(unmatched := positives[np.unique(turns[found.starts < 0])]):
        some, lack = counted(len(unmatched), "peak"), "no match" if ratio <= 1 else "too few matches"
        warn(f"{some} of {len(positives):,} found {lack} in GC and repeats, such as {unmatched[:1].names[0]}")
    order = np.lexsort((found.starts, found.chromosomes))
    order = order[found.starts[order] >= 0]
    regions = found[order]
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


def _by_chromosome(chromosomes: np.ndarray, count: int) -> Ragged:
    """For each of so many chromosomes, the rows that are on it. A row on none has −1."""
    order = np.argsort(chromosomes, kind="stable")
    return Ragged(order, np.searchsorted(chromosomes[order], np.arange(count + 1)))


class _Search:
    """A negative for each of `peaks`. Only one chromosome is in memory at a time, as its letters' flags."""

    def __init__(
        self, genome: Genome, peaks: Regions, barred: list[Regions], rng: np.random.Generator, host: CpuDevice
    ) -> None:
        self.genome, self.peaks, self.rng, self.host = genome, peaks, rng, host
        n, offsets = len(peaks), offsets_of(peaks.lengths)
        self.wanted = _Wanted(peaks.lengths, np.empty(n), np.empty(n), rng.integers(2**63, size=n), offsets[:-1])
        self.found = Regions(genome.names, peaks.chromosomes.copy(), np.full(n, -1), np.zeros(n, np.int64))
        self.letters = np.empty(offsets[-1], np.uint8)
        self._barred = [(regions, _by_chromosome(regions.chromosomes, len(genome.names))) for regions in barred]
        self._chromosomes = np.unique(peaks.chromosomes)
        self._n_letters = int(genome.lengths[self._chromosomes].sum())
        self._flags, self._flagged = np.zeros((0, 4), np.uint64), -1

    def run(self) -> Regions:
        """The regions, whose start is −1 where there is none. Each peak tries its own chromosome first."""
        found, at_home = self.found, _by_chromosome(self.peaks.chromosomes, len(self.genome.names))
        with progress(2 * self._n_letters, "matching", " letters") as bar:
            for chromosome in self._chromosomes:
                self._read(chromosome)
                self._measure(at_home[chromosome])
                self._bar(at_home[chromosome])
                self._match(at_home[chromosome], _COARSE)
                bar.update(self.genome.lengths[chromosome])
            waiting = np.flatnonzero(~np.isnan(self.wanted.gc))
            for chromosome in self.rng.permutation(self._chromosomes):
                if not len(waiting := waiting[found.starts[waiting] < 0]):
                    break
                if chromosome != self._flagged:
                    self._read(chromosome)
                    self._bar(at_home[chromosome])
                self._match(waiting, _FINE)
                bar.update(self.genome.lengths[chromosome])
        return found

    def _read(self, chromosome: int) -> None:
        """The flags end in at least one taken letter past the chromosome's end."""
        del self._flags
        self._flags, self._flagged = np.empty((self.genome.lengths[chromosome] // _WORD + 1, 4), np.uint64), chromosome
        for rows in slices(0, len(self._flags), _LETTERS_AT_ONCE // _WORD):
            span = Regions([], *np.array([[chromosome], [rows.start * _WORD], [rows.stop * _WORD]]))
            _to_flags(self.genome.letters(span), self._flags[rows])

    def _measure(self, some: np.ndarray) -> None:
        """The shares of these peaks, while only unknown letters are taken."""
        lengths, counts = self.wanted.lengths[some], np.empty((3, len(some)))
        _count_each(self._flags, self.peaks.starts[some], lengths, counts)
        known = lengths - counts[2]
        self.wanted.gc[some], self.wanted.lower[some] = counts[:2] / np.where(known > 0, known, np.nan)

    def _bar(self, at_home: np.ndarray) -> None:
        """Take what is barred on this chromosome, and the negatives that its own peaks have found on it."""
        own = self.found[at_home]
        own = own[(own.starts >= 0) & (own.chromosomes == self._flagged)]
        for regions in own, *(regions[rows[self._flagged]] for regions, rows in self._barred):
            _take_each(self._flags, regions.starts.clip(0), regions.ends.clip(0))

    def _match(self, waiting: np.ndarray, density: int) -> None:
        flags, found, waiting = self._flags, self.found, waiting[~np.isnan(self.wanted.gc[waiting])]
        kinds = (np.log(self.wanted.lengths[waiting].clip(1)) / math.log(_ALIKE)).astype(int)
        finest = len(flags) * _WORD // _MOST_POINTS + 1
        for kind in np.unique(kinds)[::-1]:  # Long ones are the hardest to place.
            wanted = self.wanted.of(some := waiting[kinds == kind])
            length = int(wanted.lengths.min())
            stride = max(min(self._n_letters // _FEW_POINTS, length // density), finest)
            starts = _draw(flags, _grid(flags, stride, length, self.host), wanted, self.letters)
            found.chromosomes[some], found.starts[some] = self._flagged, starts
            found.ends[some] = starts + wanted.lengths


def _grid(flags: np.ndarray, stride: int, length: int, host: CpuDevice) -> _Grid:
    cells = np.empty(max(0, (len(flags) * _WORD - length) // stride + 1), np.uint16)
    if len(flags) * _WORD > _LETTERS_AT_ONCE:
        host.split(_find_cells, len(cells), flags, stride, length, cells)
    else:  # For a scaffold, waking the threads would take longer.
        _find_cells(0, len(cells), flags, stride, length, cells)
    points, bounds = np.empty(len(cells), np.uint32), np.zeros(_SIDE**2 + 3, np.int64)
    _sort_points(cells, points, bounds)
    return _Grid(points, bounds, np.diff(bounds), stride, length)


@inline
def _within(row: int, start: int, end: int) -> np.uint64:
    """The bits of a row's letters that lie in a span, which ends after the row begins."""
    every = ~np.uint64(0)
    return every << np.uint64(max(start - row * _WORD, 0)) & every >> np.uint64(max((row + 1) * _WORD - end, 0))


@inline
def _count(flags: Array, start: int, length: int) -> tuple[int, int, int]:
    """How many of these letters are GC, in lower case, and taken."""
    gc = lower = taken = 0
    for row in range(start // _WORD, (start + length - 1) // _WORD + 1):
        used = _within(row, start, start + length)
        gc += int(np.int64(simd.popcount(simd.get(flags, (row, _GC)) & used)))
        lower += int(np.int64(simd.popcount(simd.get(flags, (row, _LOWER)) & used)))
        taken += int(np.int64(simd.popcount(simd.get(flags, (row, _TAKEN)) & used)))
    return gc, lower, taken


@inline
def _take(flags: Array, start: int, end: int) -> None:
    for row in range(start // _WORD, min((end - 1) // _WORD + 1, len(flags))):
        flags[row, _TAKEN] |= _within(row, start, end)


@inline
def _spell(flags: Array, start: int, end: int, letters: Array, place: int) -> None:
    """Write a span's letters from `letters[place]` on."""
    for row in range(start // _WORD, (end - 1) // _WORD + 1):
        gc, keto, lower = np.int64(flags[row, _GC]), np.int64(flags[row, _KETO]), np.int64(flags[row, _LOWER])
        for bit in range(max(start - row * _WORD, 0), min(end - row * _WORD, _WORD)):
            capital = (_G if keto >> bit & 1 else _C) if gc >> bit & 1 else (_T if keto >> bit & 1 else _A)
            simd.put(letters, place + row * _WORD + bit - start, capital | (lower >> bit & 1) * _CASE_BIT)


@inline
def _per_cent(share: float) -> int:
    return int(share * (_SIDE - 1) + 0.5)


@jit
def _to_flags(letters: Array, flags: Array) -> None:
    for row in range(len(flags)):
        some = simd.load(letters, row * _WORD, _WORD)
        capitals = some & ~_CASE_BIT
        a, c = simd.bits(capitals == _A), simd.bits(capitals == _C)
        g, t = simd.bits(capitals == _G), simd.bits(capitals == _T)
        flags[row, _GC], flags[row, _KETO], flags[row, _TAKEN] = c | g, g | t, ~(a | c | g | t)
        flags[row, _LOWER] = simd.bits(some != capitals) & (a | c | g | t)


@jit
def _count_each(flags: Array, starts: Array, lengths: Array, counts: Array) -> None:
    for i in range(len(starts)):
        counts[0, i], counts[1, i], counts[2, i] = _count(flags, starts[i], lengths[i])


@jit
def _take_each(flags: Array, starts: Array, ends: Array) -> None:
    for i in range(len(starts)):
        _take(flags, starts[i], ends[i])


@jit
def _find_cells(first: int, last: int, flags: Array, stride: int, length: int, cells: Array) -> None:
    """A window that is taken gets a cell past all the others."""
    gc = lower = taken = 0
    for point in range(first, last):
        start = point * stride
        if point == first or 2 * stride > length:
            gc, lower, taken = _count(flags, start, length)
        else:
            more, less = _count(flags, start + length - stride, stride), _count(flags, start - stride, stride)
            gc, lower, taken = gc + more[0] - less[0], lower + more[1] - less[1], taken + more[2] - less[2]
        cells[point] = _SIDE**2 if taken else _per_cent(gc / length) * _SIDE + _per_cent(lower / length)


@jit
def _sort_points(cells: Array, points: Array, bounds: Array) -> None:
    """A counting sort. Cell c's count goes to `bounds[c + 2]`, so that its start ends up in `bounds[c]`."""
    for cell in cells:
        bounds[cell + np.uint64(2)] += 1
    for cell in range(1, len(bounds)):
        bounds[cell] += bounds[cell - 1]
    for point in range(len(cells)):
        after = cells[point] + np.uint64(1)
        points[np.uint64(bounds[after])] = point
        bounds[after] += 1


@jit
def _draw(flags: Array, grid: _Grid, wanted: _Wanted, letters: Array) -> Array:
    """The start of each negative, or −1, and its letters. Points that turn out to be taken leave their cells."""
    starts, points, sizes = wanted.lengths.copy(), grid.points, grid.sizes
    for i in range(len(starts)):
        length, state, starts[i] = wanted.lengths[i], np.uint64(wanted.seeds[i]), -1
        sign = 1 - 2 * (wanted.seeds[i] & 1)  # So that neither side of a peak's own cell is favoured.
        for step in range(len(_NEARBY)):
            row = _per_cent(wanted.gc[i]) + sign * _NEARBY[step, 0]
            column = _per_cent(wanted.lower[i]) + sign * _NEARBY[step, 1]
            cell, tries = row * _SIDE + column, 0
            while starts[i] < 0 and 0 <= row < _SIDE and 0 <= column < _SIDE and tries < min(_TRIES, 4 * sizes[cell]):
                state = state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)  # Knuth's generator.
                at = grid.firsts[cell] + np.int64(simd.high_word(state, np.uint64(sizes[cell])))
                start = points[at] * grid.stride
                gc, lower, taken = _count(flags, start, min(length, len(flags) * _WORD - start))
                difference = max(abs(gc / length - wanted.gc[i]), abs(lower / length - wanted.lower[i]))
                if not taken and difference <= TOLERANCE:
                    starts[i] = start
                    _spell(flags, start, start + length, letters, wanted.places[i])
                    _take(flags, start, start + length)
                elif taken and _count(flags, start, grid.length)[2]:
                    sizes[cell] -= 1
                    points[at] = points[grid.firsts[cell] + sizes[cell]]
                else:
                    tries += 1
    return starts

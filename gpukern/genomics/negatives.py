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
from gpukern.sequences import DNA, Regions, Sequences, offsets_of, slices

TOLERANCE = 0.02  # In each of the two shares, as in gkmSVM's genNullSeqs.

# The flags of a letter. It is taken if it is unknown, or lies in a peak, a negative or an excluded region.
_GC, _LOWER, _TAKEN = 1, 2, 4
_A, _C, _G, _T, _CASE_BIT = *b"ACGT", 32
_LANES = 32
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
    gc: Array  # Shares of the peak's known letters.
    lower: Array
    seeds: Array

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
    gc, lower = _shares(positives, genome)
    wanted = _Wanted(positives.lengths[turns], gc[turns], lower[turns], rng.integers(2**63, size=len(turns)))
    found = _search(genome, wanted, positives.chromosomes[turns], barred, rng, host)
    if len(unmatched := positives[np.unique(turns[found.starts < 0])]):
        some, lack = counted(len(unmatched), "peak"), "no match" if ratio <= 1 else "too few matches"
        warn(f"{some} of {len(positives):,} found {lack} in GC and repeats, such as {unmatched[:1].names[0]}")
    order = np.lexsort((found.starts, found.chromosomes))
    order = order[found.starts[order] >= 0]
    regions, text = found[order], genome.gather(found[order])
    return Negatives(
        DNA.encode(text), offsets_of(regions.lengths), DNA, regions.names, text,
        regions=regions, peaks=positives[turns[order]], unmatched=unmatched,
    )  # fmt: skip


def _excluded(path: FilePath, genome: Genome) -> Regions:
    regions = formats.on_genome(formats.read_peaks(path).regions, genome)
    if len(regions) and regions.chromosomes.max() < 0:
        raise InputError(f"{path}: none of its regions is on a chromosome of {genome.origin}")
    return regions


def _shares(regions: Regions, genome: Genome) -> np.ndarray:
    """Of GC, and of lower case. They are NaN for a region without a known letter."""
    flags, counts = np.frombuffer(genome.gather(regions) + bytes(_LANES), np.uint8), np.empty((3, len(regions)))
    _to_flags(flags)
    _count_each(flags, offsets_of(regions.lengths), counts)
    known = regions.lengths - counts[2]
    return counts[:2] / np.where(known > 0, known, np.nan)


def _search(
    genome: Genome, wanted: _Wanted, homes: np.ndarray, barred: list[Regions], rng: np.random.Generator, host: CpuDevice
) -> Regions:
    """A region for each negative, whose start is −1 if there is none. Only one chromosome is in memory at a time."""
    found = Regions(genome.names, homes.copy(), np.full(len(homes), -1), np.zeros(len(homes), np.int64))
    chromosomes, classes = np.unique(homes), (np.log(wanted.lengths.clip(1)) / math.log(_ALIKE)).astype(int)
    n_letters, can_match = int(genome.lengths[chromosomes].sum()), ~np.isnan(wanted.gc)
    visits = [(each, _COARSE) for each in chromosomes] + [(each, _FINE) for each in rng.permutation(chromosomes)]
    flags, flagged = np.zeros(0, np.uint8), -1
    with progress(2 * n_letters, "matching", " letters") as bar:
        for chromosome, density in visits:
            waiting = np.flatnonzero(can_match & (found.starts < 0) & ((homes == chromosome) | (density == _FINE)))
            if len(waiting) and flagged != chromosome:
                del flags
                flags, flagged = _flags(genome, chromosome, [*barred, found[found.starts >= 0]]), chromosome
            for kind in np.unique(classes[waiting])[::-1]:  # Long ones are the hardest to place.
                some = waiting[classes[waiting] == kind]
                length = int(wanted.lengths[some].min())
                stride = max(min(n_letters // _FEW_POINTS, length // density), len(flags) // _MOST_POINTS + 1)
                starts = _draw(flags, _grid(flags, stride, length, host), wanted.of(some))
                found.chromosomes[some], found.starts[some] = chromosome, starts
                found.ends[some] = starts + wanted.lengths[some]
            bar.update(genome.lengths[chromosome])
    return found


def _flags(genome: Genome, chromosome: int, barred: list[Regions]) -> np.ndarray:
    """Of each letter, and of enough taken ones after the end for a vector to read."""
    flags = np.empty(genome.lengths[chromosome] + _LANES, np.uint8)
    for span in slices(0, len(flags), _LETTERS_AT_ONCE):
        flags[span] = np.frombuffer(genome.letters(chromosome, span.start, span.stop), np.uint8)
        _to_flags(flags[span])
    for regions in barred:
        here = regions.chromosomes == chromosome
        _take_each(flags, regions.starts[here].clip(0), regions.ends[here].clip(0))
    return flags


def _grid(flags: np.ndarray, stride: int, length: int, host: CpuDevice) -> _Grid:
    cells = np.empty(max(0, (len(flags) - _LANES - length) // stride + 1), np.uint16)
    host.split(_find_cells, len(cells), flags, stride, length, cells)
    points, bounds = np.empty(len(cells), np.uint32), np.zeros(_SIDE**2 + 3, np.int64)
    _sort_points(cells, points, bounds)
    return _Grid(points, bounds, np.diff(bounds), stride, length)


@inline
def _count(flags: Array, start: int, length: int) -> tuple[int, int, int]:
    """How many of these letters have each flag."""
    gc = lower = taken = 0
    for done in range(0, length, _LANES):
        some, used = simd.load(flags, start + done, _LANES), (1 << min(length - done, _LANES)) - 1
        gc += simd.popcount(np.int64(simd.bits(some & _GC != 0)) & used)
        lower += simd.popcount(np.int64(simd.bits(some & _LOWER != 0)) & used)
        taken += simd.popcount(np.int64(simd.bits(some & _TAKEN != 0)) & used)
    return gc, lower, taken


@inline
def _take(flags: Array, start: int, end: int) -> None:
    for place in range(np.uint64(start), np.uint64(min(end, len(flags)))):
        flags[place] |= _TAKEN


@inline
def _per_cent(share: float) -> int:
    return int(share * (_SIDE - 1) + 0.5)


@jit
def _to_flags(letters: Array) -> None:
    for i in range(len(letters)):
        capital = np.uint8(letters[i] & ~_CASE_BIT)
        is_gc, is_at = (capital == _C) | (capital == _G), (capital == _A) | (capital == _T)
        letters[i] = _GC * is_gc + _LOWER * (capital != letters[i]) if is_gc | is_at else _TAKEN


@jit
def _count_each(flags: Array, offsets: Array, counts: Array) -> None:
    for i in range(len(offsets) - 1):
        counts[0, i], counts[1, i], counts[2, i] = _count(flags, offsets[i], offsets[i + 1] - offsets[i])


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
def _draw(flags: Array, grid: _Grid, wanted: _Wanted) -> Array:
    """The start of each negative, or −1. Points that turn out to be taken leave their cells."""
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
                gc, lower, taken = _count(flags, start, min(length, len(flags) - _LANES - start + 1))
                difference = max(abs(gc / length - wanted.gc[i]), abs(lower / length - wanted.lower[i]))
                if not taken and difference <= TOLERANCE:
                    starts[i] = start
                    _take(flags, start, start + length)
                elif taken and _count(flags, start, grid.length)[2]:
                    sizes[cell] -= 1
                    points[at] = points[grid.firsts[cell] + sizes[cell]]
                else:
                    tries += 1
    return starts

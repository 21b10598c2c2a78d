"""Drawing windows of DNA that have given shares of GC and of lower case, and that do not overlap.

Windows on a grid are sorted into cells by their two shares. A draw takes from its own cell, or else from the nearest
ones, so a rare kind of window costs no more than a common one.

The DNA is held as *flags*: a row of four words for each 64 letters, with a bit for each letter. A letter is *taken*
if it is unknown, or no further window may hold it. The last letter of the flags must be taken.
"""

from typing import Any, NamedTuple

import numpy as np

from gpukern.devices import Array, CpuDevice, inline, jit, simd

TOLERANCE = 0.02  # In each of the two shares, as in gkmSVM's genNullSeqs.
WORD = 64
FLAGS = 4
_GC, _KETO, _LOWER, _TAKEN = range(FLAGS)  # G and T are the keto bases.

_A, _C, _G, _T, _CASE_BIT = *b"ACGT", 32
_SIDE = 101  # Cells along each share, one for each per cent.
_REACH = round(TOLERANCE * (_SIDE - 1))
_NEARBY = np.array(sorted(np.argwhere(np.ones((2 * _REACH + 1,) * 2)) - _REACH, key=lambda step: step @ step))
_TRIES = 32  # In one cell.


class Wanted(NamedTuple):
    """For each window that is looked for."""

    lengths: Array
    gc: Array
    lower: Array
    seeds: Array
    places: Array  # Where its letters go.

    def of(self, some: np.ndarray) -> "Wanted":
        return Wanted._make(column[some] for column in self)


class _Grid(NamedTuple):
    """Cell c has `points[firsts[c]:][:sizes[c]]`. Point p is the window of `length` letters at p × stride."""

    points: Array
    firsts: Array
    sizes: Array
    stride: int
    length: int


def shares_of(flags: np.ndarray, starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The shares of GC and of lower case among each span's known letters, or NaN. Only unknown ones may be taken."""
    counts = np.empty((3, len(starts)))
    _count_each(flags, starts, lengths, counts)
    known = lengths - counts[2]
    return counts[:2] / np.where(known > 0, known, np.nan)


def draw_windows(host: CpuDevice, flags: np.ndarray, wanted: Wanted, stride: int, letters: np.ndarray) -> np.ndarray:
    """The start of each window, a multiple of `stride`, or −1. It is taken, and is written to `letters`."""
    length = int(wanted.lengths.min())
    cells = np.empty(max(0, (len(flags) * WORD - length) // stride + 1), np.uint16)
    host.split(_find_cells, len(cells), flags, stride, length, cells)
    points, bounds, starts = np.empty(len(cells), np.uint32), np.zeros(_SIDE**2 + 3, np.int64), wanted.lengths.copy()
    _sort_points(cells, points, bounds)
    _draw(flags, _Grid(points, bounds, np.diff(bounds), stride, length), wanted, starts, letters)
    return starts


@inline
def _within(row: int, start: int, end: int) -> np.uint64:
    """The bits of a row's letters that lie in a span, which ends after the row begins."""
    every = ~np.uint64(0)
    return every << np.uint64(max(start - row * WORD, 0)) & every >> np.uint64(max((row + 1) * WORD - end, 0))


@inline
def _count(flags: Array, start: int, length: int) -> tuple[Any, Any, Any]:
    """How many of these letters are GC, in lower case, and taken."""
    gc = lower = taken = np.int64(0)
    for row in range(start // WORD, (start + length - 1) // WORD + 1):
        used = _within(row, start, start + length)
        gc += np.int64(simd.popcount(simd.get(flags, (row, _GC)) & used))
        lower += np.int64(simd.popcount(simd.get(flags, (row, _LOWER)) & used))
        taken += np.int64(simd.popcount(simd.get(flags, (row, _TAKEN)) & used))
    return gc, lower, taken


@inline
def _take(flags: Array, start: int, end: int) -> None:
    for row in range(start // WORD, (end - 1) // WORD + 1):
        flags[row, _TAKEN] |= _within(row, start, end)


@inline
def _spell(flags: Array, start: int, end: int, letters: Array, place: int) -> None:
    """Write a span's letters from `letters[place]` on."""
    for row in range(start // WORD, (end - 1) // WORD + 1):
        gc, keto, lower = np.int64(flags[row, _GC]), np.int64(flags[row, _KETO]), np.int64(flags[row, _LOWER])
        for bit in range(max(start - row * WORD, 0), min(end - row * WORD, WORD)):
            capital = (_G if keto >> bit & 1 else _C) if gc >> bit & 1 else (_T if keto >> bit & 1 else _A)
            simd.put(letters, place + row * WORD + bit - start, capital | (lower >> bit & 1) * _CASE_BIT)


@inline
def _per_cent(share: float) -> Any:
    return np.int64(share * (_SIDE - 1) + 0.5)


@jit
def set_flags(letters: Array, flags: Array) -> None:
    for row in range(len(flags)):
        some = simd.load(letters, row * WORD, WORD)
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
def take_spans(flags: Array, starts: Array, ends: Array) -> None:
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
def _draw(flags: Array, grid: _Grid, wanted: Wanted, starts: Array, letters: Array) -> None:
    """Points that turn out to be taken leave their cells."""
    points, sizes = grid.points, grid.sizes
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
                gc, lower, taken = _count(flags, start, min(length, len(flags) * WORD - start))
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

"""Comparing all pairs of windows on the CPU, with four bits for each pair's number of matching letters.

A *strip* is 128 column windows. A key is cut into a few parts, and for each value of a part a table has a cache line
with the strip's matches in those letters. So a row window adds up a few lines, and one instruction turns 32 of those
numbers into weights. A window of over 15 letters takes a byte for each pair, and so has a strip of 64.

Weights are added up as bytes, over a *run* of the row's windows, and stop at 255. Few sums get that far, since close
pairs are rare, and those are made again in full. A weight that a byte cannot hold is looked up as 255.
"""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from gpukern.cached import cached_property
from gpukern.devices import Array, ceil_div, inline, jit, simd
from gpukern.strings.methods.base import IndexMethod, Target
from gpukern.strings.side import Side
from gpukern.strings.windows import KeyFormat, Windows, nonzero_fields, weight_at

_LINE = simd.CACHE_LINE
_GROUP = 8  # So many lanes of a strip belong to one column.
_FULL = 255
_MOST_MATCHES = 15  # That a table of weights tells apart.
_MOST_LINES = 448  # These stay in the core's first cache.
_RUNS = 4, 8, 16, 32
_MOST_SAMPLED = 128  # Runs of the rows, and windows of the columns, which show how often a byte gets full.
_LONGEST_WEIGHTED = _RUNS[0] << 16  # A longer row could overflow a lane's 32-bit sum.
_SAMPLING_SECONDS = 4e-6  # Of the job, for each pair of those. Sampling then takes about 3% of it.

# Nanoseconds on one thread, for one strip.
_STEP, _PART, _WEIGHTED_STEP = 0.9, 0.3, 2.5  # For a row window.
_RUN, _ROW = 7, 30
_REDO, _REDONE_PAIR = 20, 1.0
_FILL = 2500


class _Weights(NamedTuple):
    by_distance: Array
    by_matches: Array  # Bytes, in units.
    unit: int
    run: int


class _Strip(NamedTuple):
    keys: Array
    counts: Array  # 0 in a lane without a window.
    lines: Array


class _Sums(NamedTuple):
    """Of one row with a strip. The last two are for windows with weights, of which they hold the row's."""

    by_group: Array  # In units.
    redone: Array  # What each group's sum lacks.
    bytes: Array  # Of the latest run, for each lane.
    weighted: Array | None  # The same, times the weights.
    by_lane: Array | None  # Their total over the runs.


def _lanes(window: int) -> int:
    return _LINE * (1 + (window <= _MOST_MATCHES))


def _part_letters(form: KeyFormat) -> tuple[int, ...]:
    """The lengths of the fewest parts whose tables fit the cache."""
    for n in range(1, form.window + 1):
        letters = tuple((form.window + part) // n for part in range(n))
        if sum(1 << form.bits * each for each in letters) <= _MOST_LINES:
            break
    return letters


@inline
def _fill_lines(strip: _Strip, form: KeyFormat, part_letters: Any) -> None:
    """A part's table grows by one letter at a time, from the lowest."""
    simd.keep_loops()
    first, position, radix = 0, 0, 1 << form.bits
    for letters in part_letters:
        unseen = max(form.window - _MOST_MATCHES, 0) if position == 0 else 0  # So many matches have no weight.
        simd.store(strip.lines, first * _LINE, simd.full(_LINE, -unseen, np.uint8))
        size = 1
        for _ in range(letters):
            for letter in range(radix - 1, -1, -1):
                matches = simd.full(_LINE, 0, np.uint8)
                for half in range(len(strip.keys) // _LINE):
                    own = simd.convert(simd.load(strip.keys, half * _LINE, _LINE) >> form.bits * position, np.uint8)
                    is_match = (own & radix - 1 == letter) & (simd.load(strip.counts, half * _LINE, _LINE) != 0)
                    matches |= simd.convert(is_match, np.uint8) << 4 * half
                for line in range(first, first + size):
                    grown = simd.load(strip.lines, line * _LINE, _LINE) + matches
                    simd.store(strip.lines, (line + letter * size) * _LINE, grown)
            size, position = size * radix, position + 1
        first += size


@inline
def _redo(rows: Windows, start: Any, stop: Any, strip: _Strip, form: KeyFormat, weights: _Weights, sums: _Sums) -> None:
    """In the lanes whose byte is full, replace what a run has added by its true sum."""
    simd.keep_loops()
    for half in range(0, len(sums.bytes), _LINE):
        full = simd.bits(simd.load(sums.bytes, half, _LINE) == _FULL)
        while full:
            lane, full = np.uint64(half) + simd.lowest_bit(full), full & full - np.uint64(1)
            total = -weights.unit * (_FULL if sums.weighted is None else sums.weighted[lane])
            for i in range(start, stop):
                distance = simd.popcount(nonzero_fields(rows.keys[i] ^ strip.keys[lane], form.lows, form.tops))
                total += weights.by_distance[distance] * weight_at(rows.counts, i)
            sums.redone[lane // np.uint64(_GROUP)] += total * strip.counts[lane]


_joined = simd.shuffler(*range(2 * _LINE))


@functools.cache
def _loop(bits: int, part_letters: tuple[int, ...], weighted: bool) -> Any:
    lanes, n_parts = _lanes(sum(part_letters)), len(part_letters)
    sizes, n_groups = tuple(1 << bits * letters for letters in part_letters), lanes // _GROUP
    parts = tuple((bits * sum(part_letters[:i]), sizes[i] - 1, sum(sizes[:i])) for i in range(n_parts))
    n_bytes, has_halves = sum(sizes) * _LINE, lanes > _LINE

    @inline
    def sum_row(rows: Windows, row: int, strip: _Strip, form: KeyFormat, weights: _Weights, sums: _Sums) -> None:
        """Set each group's sum with this row."""
        table, zero = simd.load(weights.by_matches, 0, 16), simd.full(lanes, 0, np.uint8)
        by_group, start, end = simd.full(n_groups, 0, np.int64), np.uint64(rows.starts[row]), np.uint64(rows.ends[row])
        simd.store(sums.redone, 0, by_group)
        if weighted:
            simd.store(sums.by_lane, 0, zero)
        while start < end:
            stop, small, wide = min(start + np.uint64(weights.run), end), zero, simd.convert(zero, np.uint16)
            for i in range(start, stop):
                key, matches = np.int64(rows.keys[i]), simd.full(_LINE, 0, np.uint8)
                for part in range(n_parts):
                    shift, mask, first = parts[part]
                    matches += simd.load(strip.lines, ((key >> shift & mask) + first) * _LINE, _LINE)
                found = simd.look_up(table, _joined(matches & 15, matches >> 4) if has_halves else matches)
                small = simd.minimum(small, found ^ _FULL) + found
                if weighted:  # Summation by parts, since neighbouring windows often have one weight.
                    following = i + np.uint64(1)
                    fall = weight_at(rows.counts, i) - weight_at(rows.counts, following) * (following < stop)
                    if fall:
                        wide += simd.convert(small, wide) * fall
            if weighted:
                simd.store(sums.weighted, 0, wide)
                simd.store(sums.by_lane, 0, simd.load(sums.by_lane, 0, lanes) + simd.convert(wide, np.uint32))
            else:
                by_group += simd.sums_of_eight(small)
            simd.store(sums.bytes, 0, small)
            if simd.largest(small) == _FULL:
                _redo(rows, start, stop, strip, form, weights, sums)
            start = stop
        simd.store(sums.by_group, 0, by_group)
        if weighted:
            for lane in range(0, lanes, _GROUP):
                own = simd.convert(simd.load(sums.by_lane, lane, _GROUP), np.int64)
                own *= simd.convert(simd.load(strip.counts, lane, _GROUP), own)
                sums.by_group[lane // _GROUP] = simd.total(own)

    @jit
    def dot(first: int, last: int, rows: Any, columns: Any, form: KeyFormat, weights: _Weights, to: Target) -> None:
        """An item is a column."""
        keys, counts, owners = np.empty(lanes, np.uint64), np.empty(lanes, np.uint8), np.empty(n_groups, np.int64)
        strip = _Strip(keys, counts, simd.scratch(n_bytes, np.uint8))
        wide, by_lane = (np.empty(lanes, np.uint16), np.empty(lanes, np.uint32)) if weighted else (None, None)
        by_group, redone = np.empty(n_groups, np.int64), np.empty(n_groups, np.int64)
        sums = _Sums(by_group, redone, np.empty(lanes, np.uint8), wide, by_lane)
        column, at = first, columns.starts[first]
        while column < last:
            left = column  # The next strip takes groups of windows from here on, and is filled up with empty ones.
            for group in range(n_groups):
                owners[group] = to.first_column + min(column, last - 1)
                n = min(columns.ends[column] - at, _GROUP) if column < last else 0
                simd.store(keys, group * _GROUP, simd.load(columns.keys, at, _GROUP))
                for i in range(_GROUP):
                    counts[group * _GROUP + i] = weight_at(columns.counts, at + i) if i < n else 0
                at += n
                if column < last and at == columns.ends[column]:
                    column += 1
                    at = columns.starts[min(column, last - 1)]
            _fill_lines(strip, form, part_letters)
            for row in range(np.uint64(len(rows.starts))):
                if to.limits[row] > left:
                    simd.prefetch(to.sums, (row, owners[0]))
                    sum_row(rows, row, strip, form, weights, sums)
                    for group in range(n_groups):
                        to.sums[row, np.uint64(owners[group])] += by_group[group] * weights.unit + redone[group]

    return dot


def _sampled_runs(side: Side, n: int, length: int, seed: int) -> np.ndarray:
    """Rows of keys that follow one another, from places at random."""
    starts = np.random.default_rng(seed).integers(0, max(side.sample.n_windows - length, 0) + 1, (n, 1))
    return side.sample.listed.keys[starts + np.arange(length)]


class NibbleMethod(IndexMethod):
    """It has no index to keep: a strip's tables are filled as they are used."""

    name = "planes"
    width = 4096
    height = 256

    def __str__(self) -> str:
        return "planes of nibbles"

    def _plan(self) -> None:
        problem, window = self.problem, self.problem.window
        x, y, self._parts = problem.x, problem.y, _part_letters(problem.x.form)
        too_long = problem.is_weighted and x.totals.max() > _LONGEST_WEIGHTED
        if not simd.HAS_AVX2 or problem.radius >= min(window, _MOST_MATCHES + 1) or too_long:
            return
        lanes = _lanes(window)
        strips = ceil_div(int(ceil_div(self._column_sizes(), _GROUP).sum()) * _GROUP, lanes)
        seconds = strips * 1e-9 / min(self.device.workers, len(y))  # For each nanosecond that a strip takes.
        step = _STEP + _PART * len(self._parts) + _WEIGHTED_STEP * problem.is_weighted
        if (least := seconds * problem.share * x.n_windows * step) > self.rival:
            return
        n = int(np.clip(math.sqrt(least / _SAMPLING_SECONDS), 8, _MOST_SAMPLED))
        distances = x.form.distances(_sampled_runs(x, n, _RUNS[-1], 0).T[..., None] ^ _sampled_runs(y, n, 1, 1).T)
        found, costs = np.array(self._bytes, np.uint8).take(distances), {}
        for run in _RUNS:
            full = np.count_nonzero(found[:run].sum(axis=0, dtype=np.uint16) >= _FULL) / n**2
            costs[run] = (_RUN + lanes * full * (_REDO + run * _REDONE_PAIR)) / run
        self.run = min(_RUNS, key=costs.__getitem__)
        rows = x.n_windows * (step + costs[self.run]) + len(x) * _ROW
        self.seconds = seconds * (_FILL + problem.share * rows)

    @cached_property
    def _weights(self) -> list[int]:
        return [*map(int, self.problem.weights), *[0] * (self.problem.window - self.problem.radius)]

    @cached_property
    def _bytes(self) -> list[int]:
        """The weight of each distance, in units."""
        unit = math.gcd(*self._weights)
        return [weight // unit if 0 <= weight < _FULL * unit else _FULL for weight in self._weights]

    def _index(self, columns: slice) -> Windows:
        return self.problem.columns.listed.of(columns)

    def _write_block(self, rows: slice, block: slice, lower: bool, index: Any, target: Target) -> None:
        problem, by_matches = self.problem, np.zeros(_MOST_MATCHES + 1, np.uint8)
        by_matches[: problem.window + 1] = self._bytes[_MOST_MATCHES::-1]
        weights = _Weights(np.array(self._weights, np.int64), by_matches, math.gcd(*self._weights), self.run)
        target.sums[:, target.first_column :][:, : index.n_records] = 0
        loop = _loop(problem.x.bits, self._parts, problem.is_weighted)
        self.device.host.split(loop, index.n_records, problem.x.listed.of(rows), index, problem.x.form, weights, target)

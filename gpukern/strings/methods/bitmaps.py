"""The dense method on the CPU: for one mask at a time, a table with a few bits for each column's count of each word.

Most counts are below four, so a cache line holds the counts of about 200 columns. A row looks up a line for each of
its windows and counts the set bits in each of the 512 places, with carry-save adders (the Harley-Seal method). Those
counters are bit-sliced: one line for each binary digit. A column's sum is its own bits' counters, each at its value.
"""

import math
from typing import Any

import numpy as np

from gpukern.cached import cached_property
from gpukern.devices import Array, ceil_div, inline, jit, simd
from gpukern.devices.simd import bit_sum
from gpukern.strings.masks import SPELLED_AT_ONCE, masks_ignoring, spell, word_fields
from gpukern.strings.methods.base import WIDE_VECTORS, IndexMethod, by_size
from gpukern.strings.methods.counting import WordCounter
from gpukern.strings.methods.expansion_loops import aligned_like

_CELL_BITS, _CELLS = 32, 16  # A line is 16 cells, and no column's bits cross from one cell to the next.
_LANES = 16 if simd.HAS_AVX512 else 8  # Cells that are counted at once: more would not fit the registers.
_LEAST_BITS = 2  # For a column, so that a cell has at most as many columns as a vector has lanes.
_BATCH = 240  # Windows that are counted in registers, in 8 binary digits.
_MAX_WORDS, _MAX_MASKS = 1 << 18, 4096
_HEIGHT, _MOST_COLUMNS = 2048, 1 << 14

# Nanoseconds on one thread.
# A lookup's cost goes by the bytes of a table, as powers of two.
_LOOKUP = {15: 0.6, 19: 1.0, 21: 2.0, 24: 4.0} if WIDE_VECTORS else {15: 1.1, 18: 1.3, 19: 1.8, 21: 2.6, 24: 4.5}
_PASS, _COUNT, _FILL, _CLEAR, _SUM = 15, 1.0, 1.0, 0.7, 2.0  # A row and mask; a window twice; a line; a pair.


@jit
def _pack_columns(bits: Array, places: Array) -> None:
    """Give each column its first bit."""
    place = 0
    for column in range(len(bits)):
        if place % _CELL_BITS + bits[column] > _CELL_BITS:
            place += -place % _CELL_BITS
        places[column], place = place, place + bits[column]


@inline
def _add_4(table: Array, words: Array, at: Any, cell: int, ones: Any, twos: Any) -> Any:
    a, b, c, d = _lines(4, (table, words, at, cell))
    ones, first = bit_sum((ones, a, b))
    ones, second = bit_sum((ones, c, d))
    twos, fours = bit_sum((twos, first, second))
    return ones, twos, fours


@simd.unrolled
@inline
def _lines(i: int, table: Array, words: Array, at: Any, cell: int) -> Any:
    return simd.load(table, words[at + np.uint64(i)] + np.uint64(cell), _LANES)


@inline
def _add_8(table: Array, words: Array, at: Any, cell: int, ones: Any, twos: Any, fours: Any) -> Any:
    ones, twos, first = _add_4(table, words, at, cell, ones, twos)
    ones, twos, second = _add_4(table, words, at + np.uint64(4), cell, ones, twos)
    fours, eights = bit_sum((fours, first, second))
    return ones, twos, fours, eights


@inline
def _count_bits(table: Array, words: Array, n: int, counters: Array, cell: int) -> None:
    """Add the lines of n words to the counters, for one vector of cells. n is a multiple of 16, up to _BATCH."""
    ones, twos = simd.load(counters, (0, cell), _LANES), simd.load(counters, (1, cell), _LANES)
    fours, eights = simd.load(counters, (2, cell), _LANES), simd.load(counters, (3, cell), _LANES)
    c16 = c32 = c64 = c128 = zero = ones & 0
    for at in range(np.uint64(0), np.uint64(n), np.uint64(16)):
        ones, twos, fours, first = _add_8(table, words, at, cell, ones, twos, fours)
        ones, twos, fours, second = _add_8(table, words, at + np.uint64(8), cell, ones, twos, fours)
        eights, carry = bit_sum((eights, first, second))
        c16, carry = bit_sum((c16, carry))
        c32, carry = bit_sum((c32, carry))
        c64, carry = bit_sum((c64, carry))
        c128 ^= carry
    low, high, carry = (ones, twos, fours, eights), (c16, c32, c64, c128), zero
    for digit in range(4):
        simd.store(counters, (digit, cell), low[digit])
        total, carry = bit_sum((simd.load(counters, (4 + digit, cell), _LANES), high[digit], carry))
        simd.store(counters, (4 + digit, cell), total)
    for digit in range(8, len(counters)):
        total, carry = bit_sum((simd.load(counters, (digit, cell), _LANES), carry))
        simd.store(counters, (digit, cell), total)


@inline
def _read_counters(counters: Array, shifts: Array, masks: Array, cell_firsts: Array, totals: Array) -> None:
    """Each column's total. In one digit's line, its bits read as a number are that digit's share already."""
    digits = len(counters)
    while digits and not simd.bits(simd.load(counters, (digits - 1, 0), _CELLS) != 0):
        digits -= 1
    for cell in range(_CELLS):
        first = cell_firsts[cell]
        shift, mask = simd.load(shifts, first, _CELLS), simd.load(masks, first, _CELLS)
        total = simd.full(_CELLS, 0, totals)
        for digit in range(digits - 1, -1, -1):
            total += total + simd.convert(counters[digit, cell] >> shift & mask, totals)
        simd.store(totals, first - cell_firsts[0], total)


@jit
def _bitmap_dot(
    first: int, last: int, keys: Array, starts: Array, ends: Array, limits: Array,
    column_keys: Array, column_starts: Array, column_ends: Array, cells: Array, shifts: Array, masks: Array,
    cell_firsts: Array, fields: Array, n_words: int, digits: int, height: int, weight: Any, fresh: bool,
    first_column: int, sums: Array,
) -> None:  # fmt: skip
    """An item is one line's columns for `height` rows. The line after the last word's stays empty."""
    table = aligned_like(shifts, (n_words + 1) * _CELLS)
    counters = aligned_like(shifts, height * digits * _CELLS).reshape(height, digits, _CELLS)
    words, totals = np.empty(_BATCH + SPELLED_AT_ONCE, np.uint32), np.empty(_CELLS * _CELLS + _CELLS, sums.dtype)
    zero, bands = simd.full(_CELLS, 0, np.uint32), (len(starts) + height - 1) // height
    for item in range(first, last):
        line, band = divmod(item, bands)
        left, right = cell_firsts[line * _CELLS], cell_firsts[line * _CELLS + _CELLS]
        top, bottom = band * height, min(band * height + height, len(starts))
        while top < bottom and limits[top] <= left:
            top += 1
        for row in range(bottom - top):
            for digit in range(digits):
                simd.store(counters, (row, digit, 0), zero)
        for mask in range(len(fields) if top < bottom else 0):
            for word in range(n_words + 1):
                simd.store(table, word * _CELLS, zero)
            for column in range(left, right):
                cell, one = cells[column], np.uint32(1) << shifts[column]
                for start in range(column_starts[column], column_ends[column], _BATCH):
                    n = min(_BATCH, column_ends[column] - start)
                    spell(column_keys, start, n, fields[mask], words)
                    for i in range(n):
                        table[words[i] + cell] += one
            for row in range(top, bottom):
                for start in range(starts[row], ends[row], _BATCH):
                    n = min(_BATCH, ends[row] - start)
                    spell(keys, start, n, fields[mask], words)
                    simd.store(words, n, zero + n_words * _CELLS)
                    for first_cell in range(0, _CELLS, _LANES):
                        _count_bits(table, words, n + -n % 16, counters[row - top], first_cell)
        for row in range(top, bottom):
            _read_counters(counters[row - top], shifts, masks, cell_firsts[line * _CELLS :], totals)
            row_sums = sums[row, first_column + left :]
            for column in range(right - left):
                row_sums[column] = totals[column] * weight + (0 if fresh else row_sums[column])


class BitmapMethod(IndexMethod):
    """For one term."""

    name = "dense"
    height = _HEIGHT
    ignored: int

    def __str__(self) -> str:
        return f"dense ({self._n_masks * self._n_words:,} features)"

    def _plan(self) -> None:
        problem, kept = self.problem, self.problem.window - self.ignored
        self._n_masks, self._n_words = math.comb(problem.window, kept), problem.alphabet.size**kept
        rows, columns = int(problem.x.totals.sum()), int(problem.y.totals.sum()) * problem.strands
        least = self._n_masks * (columns * (_COUNT + _FILL) + rows * problem.share * len(problem.y) / 256 * _LOOKUP[15])
        if self._n_words > _MAX_WORDS or self._n_masks > _MAX_MASKS or least / self.device.workers * 1e-9 > self.rival:
            return
        self.width = _HEIGHT if len(problem.terms) == 1 else _MOST_COLUMNS  # Tries for other terms want wide tiles.
        mean = columns / len(problem.y) * problem.agreement[kept]
        bits = max(_LEAST_BITS, 1 + math.log2(1.5 + 2 * mean + 5 * math.sqrt(mean) + math.log(self._n_masks) / 4))
        lines, bands = math.ceil(len(problem.y) * bits / (_CELLS * _CELL_BITS)), ceil_div(len(problem.x), _HEIGHT)
        share = min(1, problem.share + 0.5 / lines)
        looking = lines * share * (rows * by_size(64 * self._n_words, _LOOKUP) + len(problem.x) * _PASS)
        filling = max(1, bands * share) * (columns * _FILL + lines * self._n_words * _CLEAR)
        nanoseconds = self._n_masks * (columns * _COUNT + filling + looking) + problem.size * share * _SUM
        self.seconds = nanoseconds / min(self.device.workers, lines * ceil_div(len(problem.x), 128)) * 1e-9

    @cached_property
    def _fields(self) -> np.ndarray:
        return word_fields(self.problem.x, masks_ignoring(self.problem.window, self.ignored))

    def _index(self, columns: slice) -> tuple[Array, ...]:
        """The columns' windows, and where their bits are. The tables are filled as they are used, in the cache."""
        windows = self.problem.columns.listed[columns]
        counter = WordCounter(self._fields, np.zeros(1, windows.keys.dtype), self._n_words, self.device)
        bits = np.maximum(np.frexp(counter.largest(windows))[1], _LEAST_BITS).astype(np.int64)
        _pack_columns(bits, places := np.empty_like(bits))
        cells, shifts = np.divmod(places, _CELL_BITS)
        cell_firsts = np.searchsorted(cells, np.arange((cells[-1] // _CELLS + 1) * _CELLS + 1))
        layout = (np.pad(part, (0, _CELLS)).astype(np.uint32) for part in (cells % _CELLS, shifts, (1 << bits) - 1))
        return windows.keys, windows.starts, windows.ends, *layout, cell_firsts

    def _write_block(self, rows: slice, block: slice, lower: bool, first_column: int, sums: Array, fresh: bool) -> None:
        index, windows = self._index_of(block), self.problem.x.listed[rows]
        limits, lines = self._limits(np.arange(rows.start, rows.stop), block, lower), len(index[-1]) // _CELLS
        # Each band of rows fills the tables again, so there are only as many as keep the threads busy.
        wanted = min(ceil_div(4 * (self.device.workers - 1), lines), len(windows) // 128)
        bands = max(ceil_div(len(windows), _HEIGHT), wanted)
        height, digits = ceil_div(len(windows), bands), max(8, int(self._n_masks * windows.sizes.max()).bit_length())
        fields = self._fields * np.array([1, 1, _CELLS], np.uint64)  # They spell where each word's line starts.
        shape = fields, self._n_words, digits, height, self.problem.wrapped(self.problem.terms[self.ignored])
        arguments = windows.keys, windows.starts, windows.ends, limits, *index, *shape, fresh, first_column, sums
        self.device.host.split(_bitmap_dot, lines * ceil_div(len(windows), height), *arguments)

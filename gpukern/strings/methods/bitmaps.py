"""The dense method on the CPU: for one mask at a time, a table with a few bits for each column's count of each word.

Most counts are below four, so a cache line holds the counts of about 200 columns. A row looks up a line for each of
its windows and counts the set bits in each of the 512 places, with carry-save adders (the Harley-Seal method). Those
counters are bit-sliced: one line for each binary digit. A column's sum is its own bits' counters, each at its value.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from gpukern.devices import Array, ceil_div, inline, jit, simd
from gpukern.devices.simd import bit_sum
from gpukern.strings.masks import SPELLED_AT_ONCE, spell
from gpukern.strings.methods.base import Target, by_size
from gpukern.strings.methods.dense import DenseMethod
from gpukern.strings.windows import Windows

_CELL_BITS, _CELLS = 32, 16  # A line is 16 cells, and no column's bits cross from one cell to the next.
_LANES = 16 if simd.HAS_AVX512 else 8  # Cells that are counted at once: more would not fit the registers.
_LEAST_BITS = 2  # For a column, so that a cell has at most as many columns as a vector has lanes.
_BATCH = 240  # Windows that are counted in registers, in 8 binary digits.
_MAX_WORDS = 1 << 18
_LEAST_BAND, _MOST_BAND = 128, 2048  # Rows for which a line's tables are filled.
_MOST_COLUMNS = 1 << 14

# Nanoseconds on one thread. A lookup's cost goes by the bytes of a table.
_LOOKUP = {15: 0.6, 19: 1.0, 21: 2.0, 24: 4.0} if simd.HAS_AVX512 else {15: 1.1, 18: 1.3, 19: 1.8, 21: 2.6, 24: 4.5}
_PASS = 15  # For one row, mask and line, besides the lookups.
_COUNT, _FILL = 1.0, 1.0  # To count a column's window, and to put it into a table.
_CLEAR = 0.7  # To clear a line.
_SUM = 2.0  # To read a sum from the counters.
_TERM = 5e5  # What any term takes.


class _Columns(NamedTuple):
    """A block's windows, and where each column's bits are in its line."""

    windows: Windows
    cells: Array
    shifts: Array
    masks: Array
    cell_firsts: Array  # The first column of each cell of each line.


class _Term(NamedTuple):
    fields: Array  # For each mask, those that spell where a word's line starts.
    n_words: int
    weight: Any
    digits: int  # The most that a counter can need.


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
    simd.keep_loops()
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
        if digit > 9 and not simd.bits(carry != 0):  # The highest digits seldom change, and stay out of the cache.
            break
        total, carry = bit_sum((simd.load(counters, (digit, cell), _LANES), carry))
        simd.store(counters, (digit, cell), total)


@inline
def _read_counters(counters: Array, columns: _Columns, line: int, totals: Array) -> None:
    """Each column's total. In one digit's line, its bits read as a number are that digit's share already."""
    simd.keep_loops()
    digits = len(counters)
    while digits and not simd.bits(simd.load(counters, (digits - 1, 0), _CELLS) != 0):
        digits -= 1
    for cell in range(_CELLS):
        first = columns.cell_firsts[line * _CELLS + cell]
        shift, mask = simd.load(columns.shifts, first, _CELLS), simd.load(columns.masks, first, _CELLS)
        total = simd.full(_CELLS, 0, totals)
        for digit in range(digits - 1, -1, -1):
            total += total + simd.convert(counters[digit, cell] >> shift & mask, totals)
        simd.store(totals, first - columns.cell_firsts[line * _CELLS], total)


@inline
def _clear(values: Array) -> None:
    for i in range(len(values)):
        values[i] = 0


@inline
def _fill_table(columns: _Columns, left: int, right: int, fields: Array, words: Array, table: Array) -> None:
    simd.keep_loops()
    _clear(table)
    for column in range(left, right):
        cell, one, end = columns.cells[column], np.uint32(1) << columns.shifts[column], columns.windows.ends[column]
        for start in range(columns.windows.starts[column], end, _BATCH):
            spell(columns.windows.keys, start, min(_BATCH, end - start), fields, words)
            for i in range(min(_BATCH, end - start)):
                table[words[i] + cell] += one


@inline
def _look_up(rows: Windows, row: int, fields: Array, words: Array, table: Array, counters: Array) -> None:
    simd.keep_loops()
    for start in range(rows.starts[row], rows.ends[row], _BATCH):
        n = min(_BATCH, rows.ends[row] - start)
        spell(rows.keys, start, n, fields, words)
        simd.store(words, n, simd.full(16, len(table) - _CELLS, words))  # The last line is empty.
        for cell in range(0, _CELLS, _LANES):
            _count_bits(table, words, n + -n % 16, counters, cell)


@jit
def _bitmap_dot(first: int, last: int, rows: Windows, height: int, columns: _Columns, term: _Term, to: Target) -> None:
    """An item is one line's columns for a band of `height` rows."""
    words = np.empty(_BATCH + SPELLED_AT_ONCE, columns.cells.dtype)
    totals = np.empty(_CELLS * _CELLS + _CELLS, to.sums.dtype)
    table, n_rows = simd.scratch((term.n_words + 1) * _CELLS, words.dtype), len(rows.starts)
    memory = simd.scratch(height * term.digits * _CELLS, table.dtype)
    counters = memory.reshape(height, term.digits, _CELLS)
    for item in range(first, last):
        line, band = divmod(item, (n_rows + height - 1) // height)
        left, right = columns.cell_firsts[line * _CELLS], columns.cell_firsts[line * _CELLS + _CELLS]
        top, bottom = band * height, min(band * height + height, n_rows)
        while top < bottom and to.limits[top] <= left:
            top += 1
        _clear(memory[: (bottom - top) * term.digits * _CELLS])
        for mask in range(len(term.fields) if top < bottom else 0):
            _fill_table(columns, left, right, term.fields[mask], words, table)
            for row in range(top, bottom):
                _look_up(rows, row, term.fields[mask], words, table, counters[row - top])
        for row in range(top, bottom):
            _read_counters(counters[row - top], columns, line, totals)
            sums = to.sums[row, to.first_column + left :]
            for column in range(right - left):
                sums[column] = totals[column] * term.weight + (0 if to.fresh else sums[column])


class BitmapMethod(DenseMethod):
    height = _MOST_BAND

    def _estimate(self) -> None:
        problem, workers, n_masks = self.problem, self.device.workers, self._n_masks
        (n_rows, n_columns), rows, columns = problem.shape, problem.x.n_windows, problem.columns.n_windows
        line_bits = _CELLS * _CELL_BITS
        least = columns * (_COUNT + _FILL) + rows * problem.share * n_columns * _LEAST_BITS / line_bits * _LOOKUP[15]
        if self._n_words > _MAX_WORDS or n_masks * least / workers * 1e-9 > self.rival:
            return
        self.width = _MOST_BAND if len(problem.terms) == 1 else _MOST_COLUMNS  # Other terms' tries want wide tiles.
        mean = columns / n_columns * problem.agreement[self._kept]
        largest = 1.5 + 2 * mean + 5 * math.sqrt(mean) + math.log(n_masks) / 4  # Fitted to real DNA and protein.
        lines = math.ceil(n_columns * max(_LEAST_BITS, 1 + math.log2(largest)) / line_bits)
        share = min(1, problem.share + 0.5 / lines)
        looking = lines * share * (rows * by_size(simd.CACHE_LINE * self._n_words, _LOOKUP) + n_rows * _PASS)
        filling = max(1, ceil_div(n_rows, _MOST_BAND) * share) * (columns * _FILL + lines * self._n_words * _CLEAR)
        nanoseconds = n_masks * (columns * _COUNT + filling + looking) + problem.size * share * _SUM
        self.seconds = (_TERM + nanoseconds / min(workers, lines * ceil_div(n_rows, _LEAST_BAND))) * 1e-9

    def _index(self, columns: slice) -> _Columns:
        """The tables themselves are filled as they are used, in the cache."""
        windows = self.problem.columns.listed.of(columns)
        bits = np.maximum(np.frexp(self._words.largest(self.device, windows))[1], _LEAST_BITS).astype(np.int64)
        _pack_columns(bits, places := np.empty_like(bits))
        cells, shifts = np.divmod(places, _CELL_BITS)
        cell_firsts = np.searchsorted(cells, np.arange((cells[-1] // _CELLS + 1) * _CELLS + 1))
        padded = np.zeros((3, len(bits) + _CELLS), np.uint32)
        padded[:, : len(bits)] = cells % _CELLS, shifts, (1 << bits) - 1
        return _Columns(windows, padded[0], padded[1], padded[2], cell_firsts)

    def _write_block(self, rows: slice, block: slice, lower: bool, index: Any, target: Target) -> None:
        windows, lines = self.problem.x.listed.of(rows), len(index.cell_firsts) // _CELLS
        # Each band of rows fills the tables again, so there are only as many as keep the threads busy.
        wanted = min(ceil_div(4 * (self.device.workers - 1), lines), windows.n_records // _LEAST_BAND)
        height = ceil_div(windows.n_records, max(ceil_div(windows.n_records, _MOST_BAND), wanted))
        digits = max(8, int(self._n_masks * windows.sizes.max()).bit_length())
        fields = self._words.fields * np.array([1, 1, _CELLS], np.uint64)
        term = _Term(fields, self._n_words, self.problem.wrapped(self._weight), digits)
        items = lines * ceil_div(windows.n_records, height)
        self.device.host.split(_bitmap_dot, items, windows, height, index, term, target)

"""On the CPU, how the value of some letters with one other record changes with each of those letters.

A pair of windows at the distance h loses w[h] − w[h + 1] from any change in a column that agrees, and gains
w[h − 1] − w[h] from the other's letter in one that differs. So only near pairs matter. All pairs are compared: along a
diagonal, the next pair has the same letters but for two that enter and two that leave, whatever the window's length.
"""

from typing import Any, NamedTuple

import numpy as np

from gpukern.devices import Array, inline, jit, simd
from gpukern.learn.explaining.index import near_share
from gpukern.learn.explaining.windows import Covering
from gpukern.strings import KeyFormat, nonzero_fields

_BAND, _BLOCK = (
    64,
    32,
)  # The diagonals that are followed at once, and the steps that are searched for near pairs at once.
_MARGIN = _BAND + 64  # Past each end of the letters, for a band and two windows.
_DIAGONAL_SECONDS, _PAIR_SECONDS = 5e-11, 1.5e-8  # On one thread: for any pair of windows, and for a near one.


class _Work(NamedTuple):
    """A *step* is a letter of the other record, on each strand in turn."""

    has: Array  # For each letter of the alphabet, and then for none, a row that marks where the own letters have it.
    entering: Array  # After l steps of no letter, each step's place in `has` on the diagonal 0.
    ending: Array  # The other record's window that ends at each step, or −1.
    near: Array  # For each step, a bit for each of the band's diagonals on which the pair is near.
    # A row for each letter, and l − 1 more on each side. It has a cell for each letter of the alphabet: the loss that
    # is spared there, and what that letter gains. A last cell has the loss of the window that ends there.
    cells: Array
    columns: Array  # For a field's top bit in a key, how far its row lies before that of the window's end.


def pair_seconds(form: KeyFormat, radius: int) -> float:
    """An estimate for each pair of windows."""
    return _DIAGONAL_SECONDS + near_share(form, radius) * _PAIR_SECONDS


@inline
def _spell_steps(others: Any, s: int, strands: int, form: KeyFormat, width: int, work: _Work) -> int:
    """Takes the other record's letters from its windows, and gives their number. A row of `has` is `width` long."""
    start, end, n = others.starts[s], others.ends[s], 0
    bits, kept = np.uint64(form.bits), (np.uint64(1) << np.uint64(form.bits * (form.window - 1))) - np.uint64(1)
    for i in range(form.window):
        simd.put(work.entering, i, form.size * width + _MARGIN + i)
    for strand in range(strands):
        following = ~np.uint64(0)  # The letters that a window begins with if it follows the one before.
        for i in range(start, end, strands):
            other = start + end - 1 - i if strand else i  # Each window has its reverse complement after it.
            key = np.uint64(simd.get(others.keys, other))
            for column in range(0 if key >> bits == following else form.window - 1, -1, -1):
                letter = np.int64(key >> np.uint64(column) * bits) & (1 << form.bits) - 1
                simd.put(work.entering, form.window + n, letter * width + _MARGIN + n)
                simd.put(work.ending, n, -1 if column else other)
                n += 1
            following = key & kept
    return n


@inline
def _add_pair(
    key: Any, count: int, windows: Covering, w: int, end: int, form: KeyFormat, amounts: Array, work: _Work
) -> None:
    """For the other record's `key` and the own window w, whose last letter's row begins at `end`."""
    letter_mask, cells, flips = (1 << form.bits) - 1, work.cells, key ^ simd.get(windows.keys, w)
    mismatches, hole = nonzero_fields(flips, form.lows, form.tops), simd.get(windows.holes, w)
    distance = np.int64(simd.popcount(mismatches))
    if hole >= 0:  # The window counts only once its unknown letter is replaced.
        shift = np.uint64(hole * form.bits)
        elsewhere = distance - (np.int64(flips >> shift) & letter_mask != 0)
        place = end - simd.get(work.columns, shift) + 2 * (np.int64(key >> shift) & letter_mask)
        simd.put(cells, place, simd.get(cells, place) + simd.get(amounts, (elsewhere, 2)) * count)
        simd.put(cells, place + 1, simd.get(cells, place + 1) + simd.get(amounts, (elsewhere, 0)) * count)
        return
    both, place = simd.load(amounts, (distance, 0), 2) * count, end + 2 * form.size
    for _ in range(
        len(amounts)
    ):  # The window's loss and then as many mismatches as can be, which is never mispredicted.
        simd.store(cells, place, simd.load(cells, place, both) + both)
        bit, mismatches = simd.lowest_bit(mismatches), mismatches & mismatches - np.uint64(1)
        letter = np.int64(key >> (bit - np.uint64(form.bits - 1) & np.uint64(63))) & letter_mask
        place = end - simd.get(work.columns, bit) + 2 * letter


@inline
def _read_cells(cells: Array, windows: Covering, start: int, form: KeyFormat, changes: Array) -> None:
    row, margin, lost = 2 * form.size + 2, form.window - 1, 0.0
    for p in range(-margin, len(changes)):
        at = (p + margin) * row
        lost += simd.get(cells, at + margin * row + row - 2)  # Of the windows that cover p.
        common = -lost
        for x in range(form.size):
            common += simd.get(cells, at + 2 * x)
        if p >= 0:
            for x in range(form.size):
                simd.put(changes, (p, x), common + simd.get(cells, at + 2 * x + 1))
            if simd.get(windows.holes, start + p):  # The letter there is known, and to keep it changes nothing.
                simd.put(changes, (p, simd.get(windows.keys, start + p) & (1 << form.bits) - 1), 0)
        lost -= simd.get(cells, at + row - 2)


@jit
def find_changes(
    windows: Covering, start: int, others: Any, s: int, strands: int, form: KeyFormat, amounts: Array, changes: Array
) -> None:
    """For the letters from `start` on × the alphabet, and the record s of the listed windows `others`.

    `amounts` is `Rule.by_distance`.
    """
    simd.keep_loops()
    window, row, n = form.window, 2 * form.size + 2, len(changes) + form.window - 1
    width, used, most_steps = n + 2 * _MARGIN, (n + window) * row, (others.ends[s] - others.starts[s] + 1) * window
    has, cells = np.empty((form.size + 1) * width, np.int8), np.empty(2 * used + (2 << form.bits))
    entering, ending = np.empty(most_steps, np.int64), np.empty(most_steps, np.int64)
    work = _Work(has, entering, ending, np.empty(width + _BLOCK, np.int64), cells, np.empty(65, np.int64))
    has.fill(0)
    cells.fill(0)
    for bit in range(65):  # Past a pair's last mismatch comes the bit 64, which leads to spare rows.
        simd.put(work.columns, bit, np.uint32(bit) // np.uint32(form.bits) * row if bit < 64 else -used)
    for at in range(1 - window, n):
        letter = simd.get(windows.keys, start + max(at, 0)) >> max(-at, 0) * form.bits
        simd.put(has, (np.int64(letter) & (1 << form.bits) - 1) * width + _MARGIN + at, 1)
    steps = _spell_steps(others, s, strands, form, width, work)
    for band in range(1 - steps, n, _BAND):  # On the diagonal d, the own window d + q meets step q.
        first, last = max(0, 2 - band - _BAND - window), min(steps, n - band)
        matches = simd.full(_BAND, 0, np.int8)
        for step in range(first, last):
            matches += simd.load(has, simd.get(entering, step + window) + band, _BAND)
            matches -= simd.load(has, simd.get(entering, step) + band, _BAND)
            simd.put(work.near, step - first, simd.bits(matches > window - len(amounts)))
        for block in range(first, last, _BLOCK):
            some = simd.bits(simd.load(work.near, block - first, _BLOCK) != 0) & (1 << min(_BLOCK, last - block)) - 1
            while some:
                step, some = block + simd.lowest_bit(some), some & some - 1
                lanes, other = simd.get(work.near, step - first), simd.get(ending, step)
                while lanes and other >= 0:
                    at, lanes = band + step + simd.lowest_bit(lanes), lanes & lanes - 1
                    if 0 <= at < n:
                        count = simd.get(windows.weights, start + at) * (
                            1 if others.counts is None else others.counts[other]
                        )
                        key, end = np.uint64(simd.get(others.keys, other)), (at + window - 1) * row
                        _add_pair(key, np.int64(count), windows, start + at, end, form, amounts, work)
    _read_cells(cells, windows, start, form, changes)

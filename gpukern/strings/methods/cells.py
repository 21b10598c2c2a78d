"""Counting the words of a few long records on the CPU, mask by mask, in time linear in their length.

A genome's counts of one mask's words would not fit the cache. So a window is cut into a prefix and a suffix, and the
sorted windows of a record are indexed by their prefixes, as at the root of a trie. A *cell* is the windows whose
prefixes agree but for some ignored letters, and is gathered from a few ranges. Within it, only the suffixes' words
have to be counted: first the columns' are added up, and then the rows' are looked up.
"""

import functools
import itertools
import math
from typing import Any, NamedTuple

import numpy as np

from gpukern.cached import cached_property
from gpukern.devices import Array, ceil_div, inline, jit, simd
from gpukern.sequences import offsets_of, slices
from gpukern.strings.masks import masks_ignoring, spell, word_fields
from gpukern.strings.methods.base import IndexMethod, Target, by_size
from gpukern.strings.side import Side
from gpukern.strings.windows import PADDING, KeyFormat, hashed

_LANES = 4  # Columns whose counts lie side by side.
_MOST_PREFIX_BITS, _MOST_MASKS = 24, 1 << 16
_MOST_WORDS, _SLOTS_PER_WINDOW = 1 << 16, 8  # More words are hashed, into a sparse table.
_LEAST_WINDOWS = 1 << 14  # In the average column.
_BAND = 32  # Rows whose cells are gathered together.

# Nanoseconds on one thread. Counting or looking up a window's word goes by the bytes of the counts.
_COUNT, _HASHED = {15: 0.75, 18: 1.0, 20: 1.6}, {19: 2.5, 22: 4, 26: 12}
_WINDOW, _RANGE = 0.4, 8  # To gather a window, and a range of them.
_PASS = 25  # For one record, cell and mask.
_ORDER = 15  # To sort and index a window.
_BLOCK = 1e6  # What any block takes.


class _Root(NamedTuple):
    """The windows of record r with prefix p are `keys[children[r, p]:children[r, p + 1]]`."""

    keys: Array
    counts: Array
    children: Array


class _Masks(NamedTuple):
    """A mask is one of the prefix and one of the suffix. Those of the suffix are in order of their ignored letters."""

    wildcards: Array  # For each of the prefix's, the bits that it ignores,
    ignored: Array  # and the number of those letters.
    fields: Array  # For each of the suffix's, those that spell its words.
    firsts: Array  # The first of these that ignores each number of letters,
    are_hashed: Array  # and whether their words are too many to have a place each.
    weights: Array  # By the ignored letters of both.


class _Cell(NamedTuple):
    """Record r has the windows from `edges[r]` up to `edges[r + 1]`."""

    keys: Array
    counts: Array
    words: Array
    edges: Array

    @classmethod
    def empty(cls, root: _Root) -> "_Cell":
        return cls(root.keys[:0], root.counts[:0], root.keys[:0], np.zeros(len(root.children) + 1, np.uint64))


@inline
def _gather(root: _Root, prefix: int, wildcards: int, cell: _Cell) -> bool:
    """Fill the cell, and say whether it was large enough."""
    simd.keep_loops()
    n, room = 0, len(cell.keys) - PADDING
    for record in range(len(root.children)):
        letters = 0
        while True:  # Through all subsets of the wildcards' bits.
            start = simd.get(root.children, (record, prefix | letters))
            size = simd.get(root.children, (record, (prefix | letters) + 1)) - start
            for i in range(0, size if n + size <= room else 0, 16):
                simd.store(cell.keys, n + i, simd.load(root.keys, start + i, 16))
                simd.store(cell.counts, n + i, simd.load(root.counts, start + i, 16))
            n, letters = n + size, letters - wildcards & wildcards
            if not letters:
                break
        cell.edges[record + 1] = n
    return n <= room


@jit
def _enlarged(cell: _Cell) -> _Cell:
    n = 2 * np.int64(cell.edges[-1]) + PADDING
    return _Cell(np.empty(n, cell.keys.dtype), np.empty(n, cell.counts.dtype), np.empty(n, cell.keys.dtype), cell.edges)


@inline
def _place_words(cell: _Cell, fields: Array, slots: Array, slot_bits: int, adding: Any) -> None:
    """Spell the words. With `slot_bits`, replace each by its place in an open hash table, or by an empty place."""
    simd.keep_loops()
    spell(cell.keys, np.int64(0), np.int64(cell.edges[-1]), fields, cell.words)
    for i in range(cell.edges[-1] if slot_bits else np.uint64(0)):
        held, at = np.uint64(cell.words[i]) + np.uint64(1), hashed(cell.words[i], slot_bits)
        while min(slots[at], slots[at] ^ held):  # A slot holds 0, or its word + 1.
            at = at + np.uint64(1) & np.uint64((1 << slot_bits) - 1)
        if adding:
            slots[at] = held
        cell.words[i] = at


@functools.cache
def _loop(lanes: int) -> Any:
    @inline
    def multiply(rows: _Cell, columns: _Cell, weight: int, counts: Array, sums: Array) -> None:
        """Add the dot products of the words' counts, times `weight`. The counts are left at zero."""
        step = np.uint64(lanes)
        for column in range(np.uint64(len(columns.edges) - 1)):
            for i in range(columns.edges[column], columns.edges[column + np.uint64(1)]):
                counts[columns.words[i] * step + column] += columns.counts[i]
        for row in range(len(rows.edges) - 1):
            total = simd.full(lanes, 0, np.uint64)
            for i in range(rows.edges[row], rows.edges[row + 1]):
                total += simd.convert(simd.load(counts, rows.words[i] * step, lanes), total) * rows.counts[i]
            simd.store(sums, (row, 0), simd.load(sums, (row, 0), lanes) + total * weight)
        for i in range(columns.edges[-1]):
            simd.store(counts, columns.words[i] * step, simd.full(lanes, 0, counts))

    @inline
    def add_cell(
        rows: _Cell, columns: _Cell, masks: _Masks, outer: int, slots: Array, counts: Array, sums: Array
    ) -> None:
        """For one mask of the prefix, and each of the suffix."""
        for ignored in range(len(masks.are_hashed)):
            weight, slot_bits = masks.weights[masks.ignored[outer] + ignored], 0
            while masks.are_hashed[ignored] and 1 << slot_bits < _SLOTS_PER_WINDOW * np.int64(columns.edges[-1]):
                slot_bits += 1
            for inner in range(masks.firsts[ignored], masks.firsts[ignored + 1] if weight else 0):
                _place_words(columns, masks.fields[inner], slots, slot_bits, np.bool_(True))
                if rows.edges is not columns.edges:
                    _place_words(rows, masks.fields[inner], slots, slot_bits, np.bool_(False))
                multiply(rows, columns, weight, counts, sums)
                for i in range(columns.edges[-1] if slot_bits else np.uint64(0)):
                    slots[columns.words[i]] = 0

    @jit
    def sum_cells(first: int, last: int, rows: _Root, columns: _Root, masks: _Masks, cells: Any, sums: Array) -> None:
        """An item is a prefix, with the cells in which it is the lowest."""
        (x, y), counts, slots = cells, np.zeros(_MOST_WORDS * lanes, np.uint32), np.zeros(0, np.uint64)
        for prefix in range(first, last):
            for outer, wildcards in enumerate(masks.wildcards):
                if prefix & wildcards:
                    continue
                while not _gather(columns, prefix, wildcards, y):
                    y = _enlarged(y)
                if rows.children is columns.children:
                    x = y
                else:
                    while not _gather(rows, prefix, wildcards, x):
                        x = _enlarged(x)
                if masks.are_hashed[0] and len(slots) < 2 * _SLOTS_PER_WINDOW * len(y.keys):
                    slots = np.zeros(2 * _SLOTS_PER_WINDOW * len(y.keys), np.uint64)
                    counts = np.zeros(max(len(slots), _MOST_WORDS) * lanes, np.uint32)
                if x.edges[-1] and y.edges[-1]:
                    add_cell(x, y, masks, outer, slots, counts, sums)

    return sum_cells


class CellMethod(IndexMethod):
    name = "trie"

    def __str__(self) -> str:
        return f"trie (cells of {self.prefix} letters)"

    def _plan(self) -> None:
        problem, y = self.problem, self.problem.y
        self.lanes = self.width = 1 if problem.only_diagonal or len(y) == 1 else _LANES
        if y.n_windows < _LEAST_WINDOWS * len(y):
            return
        self._visits = max(1, ceil_div(len(y), self.lanes) * problem.share)  # The blocks that the average row meets.
        n_masks = sum(math.comb(problem.window, ignored) for ignored in problem.terms)
        least = n_masks * problem.x.n_windows * self._visits * min(_COUNT.values()) / self.device.workers
        bits = min((y.n_windows // len(y)).bit_length(), _MOST_PREFIX_BITS)
        if least * 1e-9 < self.rival and (prefixes := range(1, min(problem.window, bits // y.bits + 1))):
            self.seconds, self.prefix = min((self._estimate(prefix), prefix) for prefix in prefixes)

    def _estimate(self, prefix: int) -> float:
        problem, suffix, radius = self.problem, self.problem.window - prefix, self.problem.radius
        size, n_prefixes, (n_rows, n_columns) = problem.alphabet.size, 1 << problem.x.bits * prefix, problem.shape
        if max(sum(math.comb(n, j) for j in range(radius + 1)) for n in (prefix, suffix)) > _MOST_MASKS:
            return math.inf
        columns = problem.y.n_distinct * problem.strands
        windows, records = problem.x.n_distinct * self._visits + columns, n_rows * self._visits + n_columns
        nanoseconds = _ORDER * (problem.x.n_windows + columns + records * n_prefixes)
        for outer in range(min(radius, prefix) + 1):
            n_cells = size ** (prefix - outer)
            slots = _SLOTS_PER_WINDOW * columns / ceil_div(n_columns, self.lanes) / n_cells
            counting, passes = 0.0, records * n_cells * _PASS
            for inner in (inner for inner in range(suffix + 1) if outer + inner in problem.terms):
                if (words := size ** (suffix - inner)) <= _MOST_WORDS:
                    each = by_size(words * 4 * self.lanes, _COUNT)
                else:
                    each = by_size(slots * (8 + 4 * self.lanes), _HASHED)
                counting += math.comb(suffix, inner) * (windows * each + passes)
            gathering = windows * _WINDOW + records * n_prefixes * _RANGE + passes if counting else 0
            nanoseconds += math.comb(prefix, outer) * (counting + gathering)
        return (nanoseconds / self.device.workers + ceil_div(n_columns, self.lanes) * _BLOCK) * 1e-9

    @cached_property
    def _masks(self) -> _Masks:
        form, terms, prefix = self.problem.x.form, self.problem.terms, self.prefix
        suffix, letter = form.window - prefix, (1 << form.bits) - 1
        weights = np.array([terms.get(j, 0) % 2**64 for j in range(form.window + 1)], np.uint64)
        needed = (j for j in range(prefix + 1) if weights[j : j + suffix + 1].any())
        outer = [ignored for j in needed for ignored in itertools.combinations(range(prefix), j)]
        inner = [masks_ignoring(suffix, j) for j in range(min(self.problem.radius, suffix) + 1)]
        return _Masks(
            np.array([sum(letter << form.bits * position for position in ignored) for ignored in outer]),
            np.array(list(map(len, outer))),
            word_fields(KeyFormat.of(suffix, form.size), tuple(itertools.chain(*inner))),
            offsets_of(map(len, inner)),
            np.array([form.size ** (suffix - j) > _MOST_WORDS for j in range(len(inner))]),
            weights,
        )

    def _root(self, side: Side, records: slice) -> _Root:
        keys, counts, starts, ends = side.ordered.of(records)
        lowest = np.arange(1 << side.bits * self.prefix, dtype=keys.dtype) << side.bits * (side.window - self.prefix)
        children = [
            np.append(start + keys[start:end].searchsorted(lowest), end)
            for start, end in zip(starts, ends, strict=True)
        ]
        return _Root(keys, np.asarray(counts).view(np.uint32), np.array(children))

    def _index(self, columns: slice) -> _Root:
        return self._root(self.problem.columns, columns)

    def _write_block(self, rows: slice, block: slice, lower: bool, index: Any, target: Target) -> None:
        sums = target.sums[:, target.first_column :][:, : block.stop - block.start]
        for band in slices(max(rows.start, block.start if lower else 0), rows.stop, _BAND):
            is_own = self.problem.x is self.problem.columns and band == block
            found = self._multiply(index if is_own else self._root(self.problem.x, band), index)
            sums[band.start - rows.start : band.stop - rows.start] = found[:, : sums.shape[1]]

    def _multiply(self, rows: _Root, columns: _Root) -> np.ndarray:
        loop, masks, parts = _loop(self.lanes), self._masks, []

        def sum_cells(first: int, last: int) -> None:
            parts.append(sums := np.zeros((len(rows.children), self.lanes), np.uint64))
            loop(first, last, rows, columns, masks, (_Cell.empty(rows), _Cell.empty(columns)), sums)

        self.device.host.split(sum_cells, rows.children.shape[1] - 1)
        return np.sum(parts, axis=0)

"""Letter sums from each window's possible neighbours, for an RBF whose support holds most possible windows.

A neighbour is a key within the radius of a window's own. It stands for all the support's windows that have that key,
with the sum of their factors. On the CPU, those sums are made for a *range* at a time: the keys that share their high
letters, which fit the cache. Every window that is near enough in those letters then reads the range.
"""

from typing import Any, NamedTuple

import numpy as np

from gpukern.devices import Array, Device, Operation, inline, jit, simd
from gpukern.learn.explaining.index import LANES, RANKS, Listed, ball, ball_size, hamming, lowest_mismatch
from gpukern.learn.explaining.pairs import EXPLAIN_PAIRS, Factors, add_to_letters, warp_launch
from gpukern.learn.explaining.rules import Rule
from gpukern.learn.explaining.windows import Covering, Span
from gpukern.sequences import cut, offsets_of
from gpukern.strings import KeyFormat, Problem, nonzero_fields

_KEY_SHIFT, _OWNER_SHIFT = 40, 8  # A posting is a support's window in 64 bits: its key, its record and its weight.
_RANGE_BITS = {"cpu": 12, "cuda": 0}  # The most. CUDA sums a key's postings whenever it reads that key.
_RECORDS, _LETTERS = 4, 2048  # The most of an item on the CPU, which has a lane for each of its records.
# On one CPU thread: for a posting and for a possible key, in each item, and for reading a neighbour.
_POSTING_SECONDS, _KEY_SECONDS, _READ_SECONDS = 1.5e-9, 5e-10, 4e-9


class Postings(NamedTuple):
    """In order. Range i has those from `starts[i]` up to `starts[i + 1]`, and keys that differ in `letters` letters."""

    values: Array
    starts: Array
    letters: int


class Ball(NamedTuple):
    """The flips of the letters that are read at once. Those that change h letters begin at `starts[h]`."""

    flips: Array
    cells: Array  # For each flip, the places of its h mismatches in a window's `found`.
    starts: Array


@inline
def _fill_range(postings: Array, low_mask: int, factors: Array, table: Array) -> None:
    """`factors` and `table` have a lane for each of an item's records."""
    table.fill(0)
    for posting in postings:
        at = (np.int64(posting >> np.uint64(_KEY_SHIFT)) & low_mask) * _RECORDS
        values = simd.load(factors, np.uint32(posting >> np.uint64(_OWNER_SHIFT)) * _RECORDS, _RECORDS)
        simd.store(table, at, simd.fma(values, np.uint8(posting), simd.load(table, at, _RECORDS)))


@inline
def _find_visitors(highs: Array, n: int, high: int, distance: int, form: KeyFormat, visitors: Array) -> Any:
    """Lists those of n windows whose high letters are at this distance from a range's, and gives their number."""
    count = np.uint64(0)
    for w in range(0, n, LANES):
        some = simd.load(highs, w, LANES)
        visits = (hamming(some ^ high, form) == distance) & (some >= 0)
        count = simd.append(visitors, count, visits, simd.load(RANKS, 0, LANES) + w)
    return count


@inline
def _read_range(
    low: int, high_flips: Any, table: Array, near: Ball, form: KeyFormat, amounts: Array, found: Array
) -> Any:
    """Adds to a window's `found` its neighbours in a range, and gives their total, as `add_to_letters` takes them."""
    total, mismatches = simd.full(2, 0, np.float64), nonzero_fields(high_flips, form.lows, form.tops)
    distance = np.int64(simd.popcount(mismatches))
    for h in range(len(amounts) - distance):
        both, level = simd.load(amounts, (distance + h, 0), total), 0.0
        for i in range(simd.get(near.starts, h), simd.get(near.starts, h + 1)):
            value = simd.get(table, (low ^ simd.get(near.flips, i)) * _RECORDS)
            level += value
            for j in range(h):
                cell = simd.get(near.cells, (i, j))
                simd.store(found, cell, simd.fma(both, value, simd.load(found, cell, total)))
        total += both * level
    for _ in range(distance):  # All of them differ alike in the high columns.
        shift, mismatches = lowest_mismatch(mismatches, form)
        column = np.int64(simd.popcount(form.tops & (np.uint64(1) << shift) - np.uint64(1)))
        cell = 2 * (column << form.bits | np.int64(high_flips >> shift) & (1 << form.bits) - 1)
        simd.store(found, cell, simd.load(found, cell, total) + total)
    return simd.lane(total, 0)


@jit
def _explain_neighbors(
    first: int, last: int, bounds: Array, windows: Covering, postings: Postings, near: Ball, form: KeyFormat,
    amounts: Array, factors: Factors, sums: Array,
) -> None:  # fmt: skip
    """Item i has the letters from `bounds[i]` up to `bounds[i + 1]`. The other arguments are as for pairs."""
    simd.keep_loops()
    low_bits, n_support = postings.letters * form.bits, factors.values.shape[1]
    table, lanes = simd.scratch(_RECORDS << low_bits, np.float64), simd.scratch(_RECORDS * n_support, np.float64)
    for item in range(first, last):
        start, end, low_mask = bounds[item], bounds[item + 1], (1 << low_bits) - 1
        n, row = end + form.window - 1 - start, factors.rows[start]
        found, totals = np.empty((n, 2 * form.window << form.bits)), np.empty(n)
        highs, visitors = np.empty(n + LANES, np.int32), np.empty(n + 2 * LANES, np.int32)
        found.fill(0)
        totals.fill(0)
        for w in range(n + LANES):  # A window that does not count is marked as negative.
            highs[w] = windows.keys[start + w] >> low_bits if w < n and windows.weights[start + w] else -1
        for lane in range(_RECORDS):
            for s in range(n_support):
                lanes[s * _RECORDS + lane] = factors.values[min(row + lane, len(factors.values) - 1), s]
        for high in range(len(postings.starts) - 1):
            if postings.starts[high] == postings.starts[high + 1]:
                continue
            _fill_range(postings.values[postings.starts[high] : postings.starts[high + 1]], low_mask, lanes, table)
            for distance in range(len(amounts)):  # Windows at one distance read alike, so branches are predicted.
                for w in visitors[: _find_visitors(highs, n, high, distance, form, visitors)]:
                    key, lane = np.int64(simd.get(windows.keys, start + w)), simd.get(factors.rows, start + w) - row
                    flips, own = np.uint64(key & ~low_mask ^ high << low_bits), np.uint32(w)
                    totals[own] += _read_range(
                        key & low_mask, flips, table[np.uint64(lane) :], near, form, amounts, found[own]
                    )
        for w in range(n):
            add_to_letters(
                windows, start + w, totals[w], found[w].reshape(form.window, -1, 2), form, (start, end), sums
            )


EXPLAIN_NEIGHBORS = Operation(
    "explain_neighbors",
    _explain_neighbors,
    warp_launch,
    [{"Key": np.uint32}],
    {**EXPLAIN_PAIRS.constants, "OWNER_SHIFT": _OWNER_SHIFT},
)


def _items(span: Span) -> np.ndarray:
    """Their bounds among the span's letters."""
    edges = np.append(span.bounds[:-1:_RECORDS], len(span))
    starts = cut(edges[:-1], edges[1:], most=_LETTERS)[1]
    return np.append(starts[np.diff(starts, append=len(span)) > 0], len(span))


def neighbor_seconds(support: Problem, span: Span, rule: Rule) -> float:
    """An estimate; infinite if the memory or a posting is too small."""
    form, postings, device = support.x.form, support.y.n_windows * support.strands, span.device
    keys, neighbors = 1 << form.bits * form.window, ball_size(form.window, rule.radius, 1 << form.bits)
    n_bytes = 32 * postings + 8 * keys + 32 * neighbors * form.window
    if keys > 1 << 64 - _KEY_SHIFT or n_bytes > min(device.free_memory(), device.host.free_memory()) // 2:
        return np.inf
    ranges = (len(_items(span)) - 1) * (postings * _POSTING_SECONDS + keys * _KEY_SECONDS)
    return ranges + len(span) * neighbors * _READ_SECONDS


class Neighbors:
    """The columns of a problem as postings."""

    def __init__(self, support: Problem, device: Device) -> None:
        self.form = form = support.x.form
        letters, (keys, weights, owners) = (
            min(_RANGE_BITS[device.kind] // form.bits, form.window),
            Listed.of_columns(support),
        )
        postings = keys.astype(np.uint64)
        for field, width in (owners.view(np.uint32), _KEY_SHIFT - _OWNER_SHIFT), (weights, _OWNER_SHIFT):
            postings <<= width
            postings |= field
        postings.sort()
        firsts = np.arange(0, 1 << form.bits * form.window, 1 << form.bits * letters, dtype=np.uint64) << _KEY_SHIFT
        starts = np.append(postings.searchsorted(firsts), len(postings))
        self._postings = Postings(device.upload(postings), device.upload(starts), letters)

    def _ball(self, radius: int) -> Ball:
        """Of a range's letters or, where it is one key, of all. Flips are mixed, so that few in a row share a cell."""
        form, columns = self.form, np.arange(self._postings.letters or self.form.window)
        flips = np.random.default_rng(0).permutation(ball(form, len(columns), radius))
        distances = form.distances(flips)
        flips = flips[np.argsort(distances, kind="stable")].astype(np.int32)
        letters = flips[:, None] >> columns * form.bits & (1 << form.bits) - 1
        cells = np.sort(np.where(letters > 0, 2 * (columns << form.bits | letters), np.iinfo(np.int32).max))[:, :radius]
        return Ball(flips, cells.astype(np.int32), offsets_of(np.bincount(distances, minlength=radius + 1)))

    def sums(self, span: Span, factors: Array, rule: Rule) -> Array:
        """As `SupportIndex.sums`."""
        device, sums, bounds, amounts = span.device, span.zeros(), _items(span), rule.by_distance()
        near = Ball(*map(device.upload, self._ball(len(amounts) - 1)))
        weighing = self.form, device.upload(amounts), Factors(span.owners, factors)
        arguments = device.upload(bounds), span.windows, self._postings, near, *weighing, sums
        device.run(EXPLAIN_NEIGHBORS, len(bounds) - 1, *arguments)
        return sums

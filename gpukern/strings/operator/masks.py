"""Products through explicit sparse features, for masks too long for a table.

A feature is a mask and a word that it spells, and K = F W Fᵀ for the records' feature counts F and masks' weights W.
Most features occur only once, and add to the diagonal alone, so just the shared ones are kept. The occurrences of each
lie side by side, and a product gives every one the vector's sum over the others.

An occurrence is an *entry* of 32 bits. From the top, it has its record's number, its window's weight if the problem has
weights, and a bit that marks the last entry of a feature.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gpukern.devices import Array, CpuDevice, Device, Launch, Operation, ceil_div, inline, jit, simd
from gpukern.sequences import offsets_of
from gpukern.strings.centering import WEIGHT_BITS
from gpukern.strings.operator.accumulator import Accumulator, finest_unit
from gpukern.strings.operator.base import Product
from gpukern.strings.operator.terms import mask_counts, stranded_sides, summed_sizes, weighted_masks
from gpukern.strings.problem import Problem
from gpukern.strings.side import Side

_MOST_MASKS = 1 << 14
_ENTRY_BYTES, _KEY_BYTES = 8, 40  # At the peak: an entry while all are joined, and a key for each mask being sorted.
_MASK_SECONDS, _LISTING_SECONDS = 3e-4, 2e-8  # To start on a mask, and to list a window.
_WORTH_A_TRIAL = 20  # If the products may take this many times as long, a mask of each term is sorted to count entries.
_CHUNK, _WARPS = 2048, 8


class _Tuning(NamedTuple):
    """The first two are seconds on one worker."""

    sorting_a_key: float
    using_an_entry: float
    masks_at_once: float  # Each on a thread of the host. One mask's sort fills a GPU.


_TUNING = {
    "cpu": _Tuning(sorting_a_key=30e-9, using_an_entry=3e-9, masks_at_once=math.inf),
    "cuda": _Tuning(sorting_a_key=40e-9, using_an_entry=4e-9, masks_at_once=1),
}


class _Features(NamedTuple):
    """Chunk i is `entries[offsets[i]:offsets[i + 1]]`, which are whole features."""

    entries: Array
    offsets: Array
    weight_bits: int


@inline
def _exchange(entry: int, weight_bits: int, running: float, vector: Array, totals: Array) -> float:
    """Give an entry's record the running sum, and return that with the record's own value added."""
    record = entry >> weight_bits + 1
    given, value = running, simd.get(vector, record)
    if weight_bits:
        weight = entry >> 1 & (1 << weight_bits) - 1
        given, value = given * weight, value * weight
    simd.put(totals, record, simd.get(totals, record) + np.int64(given))
    return running + value


@jit
def _share(first: int, last: int, features: _Features, vector: Array, totals: Array) -> None:
    """An item is a copy of the totals. A chunk is run from both ends, with sums that start again at each feature."""
    entries, offsets, weight_bits = features
    for copy in range(first, last):
        own = totals[copy]
        for chunk in range(copy, len(offsets) - 1, len(totals)):
            start, end, before, after = offsets[chunk], offsets[chunk + 1], 0.0, 0.0
            for i in range(end - start):
                entry = np.int64(simd.get(entries, start + i))
                before = _exchange(entry, weight_bits, before, vector, own) * (~entry & 1)
                entry = np.int64(simd.get(entries, end - 1 - i))
                after = _exchange(entry, weight_bits, after * (~entry & 1), vector, own)


SHARE = Operation(
    "operator_share",
    _share,
    lambda call: Launch(ceil_div(len(call.features.offsets) - 1, _WARPS), 32 * _WARPS),
    constants={"WARPS": _WARPS},
)


class _Occurrences:
    """Every window of a problem, on a device. The records are numbered through its sides."""

    def __init__(self, problem: Problem, device: Device) -> None:
        sides, weight_bits = stranded_sides(problem), WEIGHT_BITS * problem.is_weighted
        self.device, self.form, self.weight_bits = device, sides[0].form, weight_bits
        totals = np.concatenate([side.totals for side in sides])
        keys = np.concatenate([side.listed.keys[: side.n_windows] for side in sides], dtype=np.uint64)
        entries = np.repeat(np.arange(len(totals), dtype=np.uint32) << weight_bits + 1, totals)
        self.squares = totals  # For each record, the sum of its windows' squared weights.
        if weight_bits:
            counts = np.concatenate([_counts(side) for side in sides], dtype=np.uint32, casting="unsafe")
            entries |= counts << 1
            self.squares = np.diff(offsets_of(counts**2)[offsets_of(totals)])
        self._first_column = len(sides[0]) << weight_bits + 1 if len(sides) > 1 else None
        # Sorting values is several times faster than argsort, so an entry goes below its key if both fit.
        entry_bits = len(totals).bit_length() + weight_bits + 1
        self._low_bits = entry_bits if self.form.bits * self.form.window + entry_bits <= 64 else 0
        self._keys = device.upload(keys << self._low_bits | entries if self._low_bits else keys)
        self._entries = None if self._low_bits else device.upload(entries)

    def _sorted(self, mask: int) -> tuple[Array, Array]:
        """The entries in the order of their words, and whether each has another word than the one after it."""
        xp, window, bits = self.device.xp, self.form.window, self.form.bits
        kept = sum((1 << bits) - 1 << bits * (window - 1 - i) for i in range(window) if mask >> i & 1)
        low = (1 << self._low_bits) - 1
        words = self._keys & np.uint64(kept << self._low_bits | low)
        if self._entries is None:
            words.sort()
            entries = words.astype(np.uint32) & np.uint32(low)
        else:
            ranking = xp.argsort(words)
            words, entries = words[ranking], self._entries[ranking]
        is_last = xp.ones(len(words), bool)
        is_last[:-1] = words[:-1] ^ words[1:] > np.uint64(low)
        return entries, is_last

    def shared(self, mask: int) -> tuple[Array, Array]:
        """The entries of the mask's features that occur twice or, with two sides, in both; and where its chunks end."""
        xp, (entries, is_last) = self.device.xp, self._sorted(mask)
        entries = (entries | is_last)[~(is_last & xp.roll(is_last, 1))]
        ends = xp.flatnonzero((entries & 1).astype(bool)) + 1
        if self._first_column is not None and len(ends):
            sizes, columns = (xp.diff(n, prepend=0) for n in (ends, (entries >= self._first_column).cumsum()[ends - 1]))
            in_both, features = (columns > 0) & (columns < sizes), (entries & 1).cumsum() - (entries & 1)
            entries, ends = entries[in_both[features]], sizes[in_both].cumsum()
        evenly = xp.arange((len(entries) - 1) % _CHUNK + 1, len(entries) + 1, _CHUNK)
        return entries, ends[xp.searchsorted(ends, evenly)]

    def features(self, masks: list[int]) -> _Features:
        """The shared ones of these masks, of which as many are sorted at once as a quarter of the memory allows."""
        device, xp, found = self.device, self.device.xp, {}

        def find(mask: int) -> None:
            with device.active():
                found[mask] = self.shared(mask)

        fitting = device.free_memory() // 4 // (len(self._keys) * _KEY_BYTES + 1) or 1
        CpuDevice(int(min(device.host.workers, _TUNING[device.kind].masks_at_once, fitting))).each(find, masks)
        entries, ends = zip(*map(found.pop, masks), strict=True)
        offsets = [own + first for own, first in zip(ends, offsets_of(map(len, entries)).tolist(), strict=False)]
        return _Features(xp.concatenate(entries), xp.concatenate([xp.zeros(1, np.int64), *offsets]), self.weight_bits)


def _counts(side: Side) -> Any:
    return np.ones(side.n_windows) if side.listed.counts is None else side.listed.counts[: side.n_windows]


def _most_entries(problem: Problem, kept: int) -> float:
    """Of a mask that keeps so many positions. It is too many where a few repeats make up the chance of agreeing."""
    rows, columns = (side.n_windows * problem.strands for side in (problem.x, problem.y))
    chance = problem.agreement[kept]
    return -(rows * math.expm1(-chance * columns) + columns * math.expm1(-chance * rows)) / (1 + problem.symmetric)


class MaskProduct(Product):
    name = "masks"
    term_sizes = staticmethod(summed_sizes)

    def __init__(self, problem: Problem, device: Device) -> None:
        super().__init__(problem, device)
        occurrences = _Occurrences(problem, device)
        masks, weights = weighted_masks(problem)
        self._diagonal = device.upload(occurrences.squares * weights.sum())
        # The masks of each weight are summed by themselves, so that a small weight keeps its digits.
        by_weight = {
            weight: occurrences.features(masks[weights == weight].tolist()) for weight in np.unique(weights).tolist()
        }
        entries, ones = max(len(each.entries) for each in by_weight.values()), device.xp.ones(len(self._diagonal))
        self._accumulator = Accumulator(len(ones), entries, device)
        # A record's total for a vector of ones, its number of pairs, bounds its total for any other.
        self._terms = [
            (weight, features, float(self._totals(features, ones, 1.0).max()))
            for weight, features in by_weight.items()
            if len(features.entries)
        ]

    def _totals(self, features: _Features, vector: Array, factor: float) -> Array:
        totals = self._accumulator.cleared(len(features.entries))
        self.device.run(SHARE, len(totals), features, vector, totals)
        return self._accumulator.total(totals, factor)[:-1]

    @staticmethod
    def seconds(problem: Problem, device: Device, products: int, rival: float) -> float:
        tuning, strands = _TUNING[device.kind], problem.strands
        counts, keys = mask_counts(problem), sum(side.n_windows for side in problem.sides) * strands
        masks = sum(counts.values()) / strands
        sorting = masks * (keys * tuning.sorting_a_key / device.workers + _MASK_SECONDS) + keys * _LISTING_SECONDS
        too_many_records = sum(problem.shape) << WEIGHT_BITS * problem.is_weighted >= 2**31
        if not 0 < masks <= _MOST_MASKS or too_many_records or sorting > rival:
            return math.inf
        room = device.free_memory() * 3 // 4 - keys * _KEY_BYTES

        def using(entries_of: Callable[[int], float]) -> float:
            entries = sum(count / strands * entries_of(kept) for kept, count in counts.items())
            seconds = (products + 1) * entries * tuning.using_an_entry / device.workers
            return seconds if entries * _ENTRY_BYTES <= room else math.inf

        most = using(partial(_most_entries, problem))
        if room < 0 or most < _WORTH_A_TRIAL * len(counts) * keys * _TUNING["cpu"].sorting_a_key:
            return sorting + most
        trial = _Occurrences(problem, device.host)
        return sorting + using(lambda kept: len(trial.shared((1 << kept) - 1)[0]))

    def _raw_times(self, vector: Array) -> Array:
        xp, rows, largest = self.device.xp, self.problem.shape[0], float(abs(vector).max())
        vector = vector if self.problem.symmetric else xp.concatenate([xp.zeros(rows), vector])
        sums = self._diagonal * vector
        for weight, features, pairs in self._terms:
            unit = finest_unit(largest * pairs)
            sums += self._totals(features, vector / unit, unit * weight)
        return sums[:rows]

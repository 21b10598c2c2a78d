"""Products through explicit sparse features, for windows too long for a table.

A feature is a mask and a word that it spells (see strings/masks.py), and K = F W Fᵀ for the records' feature counts F
and the masks' weights W. Most features occur only once, and add to the diagonal alone, so just shared ones are kept.
"""

import math
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from gpukern.devices import Array, CpuDevice, Device
from gpukern.sequences import offsets_of
from gpukern.strings.masks import Mask, masks_ignoring
from gpukern.strings.operator.base import Product
from gpukern.strings.operator.lists import Accumulator, Lists
from gpukern.strings.problem import Problem
from gpukern.strings.side import Side

_MAX_MASKS = 1 << 14
_ENTRY_BYTES, _KEY_BYTES = 24, 64  # At the peak, while the entries are sorted by record.
_MASK_SECONDS, _LISTING_SECONDS = 3e-4, 2e-8  # To start on a mask, and to list a window.


class _Tuning(NamedTuple):
    """Seconds on one worker. An *entry* is one occurrence of a shared feature."""

    sorting_a_key: float
    making_an_entry: float
    using_an_entry: float
    masks_at_once: float  # Each on a thread of the host. One mask's sort fills a GPU.


_TUNING = {
    "cpu": _Tuning(sorting_a_key=60e-9, making_an_entry=100e-9, using_an_entry=8e-9, masks_at_once=math.inf),
    "cuda": _Tuning(sorting_a_key=40e-9, making_an_entry=10e-9, using_an_entry=4e-9, masks_at_once=1),
}


class _Shared(NamedTuple):
    """The shared features of one mask."""

    entries: Array  # For each occurrence, its record times 2³² plus its feature's number.
    features: int
    weight: float


def _keys_and_records(sides: list[Side], device: Device) -> tuple[Array, Array]:
    """The key of every window, and its record. The records are numbered through all the sides."""
    totals = np.concatenate([side.totals for side in sides])
    keys = np.concatenate([side.listed.keys[: side.totals.sum()] for side in sides], dtype=np.uint64)
    return device.upload(keys), device.upload(np.repeat(np.arange(len(totals), dtype=np.uint64), totals))


def _sorted_by_key(keys: Array, records: Array, key_bits: int, n_records: int, xp: Any) -> tuple[Array, Array]:
    record_bits = n_records.bit_length()
    if key_bits + record_bits > 64:
        ranking = xp.argsort(keys)
        return keys[ranking], records[ranking]
    packed = keys << np.uint64(record_bits) | records  # Sorting values is several times faster than argsort.
    packed.sort()
    return packed >> np.uint64(record_bits), packed & np.uint64((1 << record_bits) - 1)


def _shared_features(keys: Array, records: Array, first_column: int, xp: Any) -> tuple[Array, int]:
    """The entries of the sorted keys that are shared, and the number of their features.

    A key is shared if it occurs twice or, where the columns begin at a record of their own, in a row and a column.
    """
    differs = xp.ones(len(keys) + 1, bool)
    differs[1:-1] = keys[1:] != keys[:-1]
    repeated = xp.flatnonzero(~(differs[:-1] & differs[1:]))
    records, features = records[repeated], xp.cumsum(differs[repeated]) - 1
    if first_column and len(records):
        occurs = xp.zeros((2, int(features[-1]) + 1), bool)
        occurs[(records >= first_column).astype(np.int64), features] = True
        in_both = occurs[0] & occurs[1]
        kept = in_both[features]
        records, features = records[kept], (xp.cumsum(in_both) - 1)[features[kept]]
    return records << np.uint64(32) | features.astype(np.uint64), int(features[-1]) + 1 if len(records) else 0


class MaskProduct(Product):
    name = "masks"

    def __init__(self, problem: Problem, device: Device) -> None:
        super().__init__(problem, device)
        # In a symmetric problem the columns serve as the rows too. With both strands, that counts every pair twice.
        xp, columns, window, bits = device.xp, problem.columns, problem.window, problem.x.bits
        share, first_column = (1 / problem.strands, 0) if problem.symmetric else (1, len(problem.x))
        keys, records = _keys_and_records([columns] if problem.symmetric else [problem.x, columns], device)
        n_records, found = first_column + len(columns), dict[Mask, _Shared]()

        def find(mask: Mask) -> None:
            kept_bits = np.uint64(sum((1 << bits) - 1 << bits * (window - 1 - position) for position in mask))
            weight = float(problem.terms[window - len(mask)] * share)
            with device.active():
                ordered = _sorted_by_key(keys & kept_bits, records, bits * window, n_records, xp)
                found[mask] = _Shared(*_shared_features(*ordered, first_column, xp), weight)

        masks = [mask for ignored in problem.terms for mask in masks_ignoring(window, ignored)]
        CpuDevice(int(min(device.host.workers, _TUNING[device.kind].masks_at_once))).each(find, masks)
        self._join([found.pop(mask) for mask in masks], n_records, first_column)
        self._diagonal = None
        if problem.symmetric:  # What each window scores with itself, through the features that were left out.
            shared = self._rows.gather(self._weights)
            self._diagonal = device.upload(columns.totals * (float(problem.weights[0]) * share)) - shared

    def _join(self, parts: list[_Shared], n_records: int, first_column: int) -> None:
        """Number the features of all masks in one sequence, and list them by record."""
        xp, firsts = self.device.xp, offsets_of(part.features for part in parts).tolist()
        self._weights = xp.zeros(firsts[-1] + 1)
        entries, end = xp.empty(sum(len(part.entries) for part in parts), np.uint64), 0
        for first, part in zip(firsts, parts, strict=False):
            self._weights[first : first + part.features] = part.weight
            entries[end : end + len(part.entries)] = part.entries + np.uint64(first)
            end += len(part.entries)
        parts.clear()
        entries.sort()
        edges = xp.searchsorted(entries, xp.arange(n_records + 1, dtype=np.uint64) << np.uint64(32))
        edges = self.device.download(edges).astype(np.int64)
        lists = Lists(entries.astype(np.uint32), edges[:-1], edges[1:], self.device)
        self._rows, self._columns = lists[: len(self.problem.x)], lists[first_column:]
        self._accumulator = Accumulator(len(self._weights), self._columns.total, self.device)

    @staticmethod
    def seconds(problem: Problem, device: Device, products: int, rival: float) -> float:
        masks = {ignored: math.comb(problem.window, ignored) for ignored in problem.terms}
        tuning, rows, columns = _TUNING[device.kind], problem.x.n_windows, problem.y.n_windows * problem.strands
        keys = columns + rows * (not problem.symmetric)
        sorting_a_mask = keys * tuning.sorting_a_key / device.workers + _MASK_SECONDS
        sorting = sum(masks.values()) * sorting_a_mask + keys * _LISTING_SECONDS
        if sum(masks.values()) > _MAX_MASKS or sorting > rival:
            return math.inf
        entries = 0.0
        for ignored, count in masks.items():  # A window gives an entry if any on the other side has the same word.
            chance = problem.agreement[problem.window - ignored]
            entries += count * (rows * min(1, chance * columns) + columns * min(1, chance * rows))
        entries *= keys / max(rows + columns, 1)
        if entries >= 2**32 or entries * _ENTRY_BYTES + keys * _KEY_BYTES > device.free_memory() * 3 // 4:
            return math.inf
        making = entries * tuning.making_an_entry / device.workers**0.5  # Only part of it is parallel.
        return sorting + making + products * entries * tuning.using_an_entry / device.workers * (1 + problem.symmetric)

    @staticmethod
    def term_sizes(problem: Problem) -> list[Fraction]:
        """A pair's weight is the sum over the masks that hide its mismatches, whose signs may differ."""
        window, terms = problem.window, problem.terms.items()
        return [
            Fraction(sum(abs(weight) * math.comb(window - h, j - h) for j, weight in terms if j >= h))
            for h in range(len(problem.weights))
        ]

    def _raw_times(self, vector: Array) -> Array:
        counts = self._accumulator.add_up([self._columns], vector)[:, : len(self._weights)]
        table = (counts[0] if len(counts) == 1 else counts.sum(axis=0)) * self._weights
        sums = self._rows.gather(table) * self._accumulator.unit
        return sums if self._diagonal is None else sums + self._diagonal * vector

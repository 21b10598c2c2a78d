"""Products through explicit sparse features, for windows too long for a table.

A feature is a mask and a word that it spells (see strings/masks.py), and K = F W Fᵀ for the records' feature counts F
and the masks' weights W. Most features occur only once, and add to the diagonal alone, so just shared ones are kept.

A window's *owner* is its record's number. If the problem has weights, the window's follows in the low bits.
"""

import math
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from gpukern.devices import Array, CpuDevice, Device
from gpukern.sequences import offsets_of
from gpukern.strings.centering import WEIGHT_BITS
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

    entries: Array  # For each occurrence, its owner times 2³² plus its feature's number.
    features: int
    weight: float


def _keys_and_owners(sides: list[Side], weight_bits: int) -> tuple[np.ndarray, np.ndarray]:
    """Of every window. The records are numbered through all the sides."""
    totals = np.concatenate([side.totals for side in sides])
    keys = np.concatenate([side.listed.keys[: side.n_windows] for side in sides], dtype=np.uint64)
    owners = np.repeat(np.arange(len(totals), dtype=np.uint64) << np.uint64(weight_bits), totals)
    if weight_bits:
        counts = [np.ones(s.n_windows) if s.listed.counts is None else s.listed.counts[: s.n_windows] for s in sides]
        owners |= np.concatenate(counts).astype(np.uint64)
    return keys, owners


def _sorted_by_key(keys: Array, owners: Array, key_bits: int, owner_bits: int, xp: Any) -> tuple[Array, Array]:
    if key_bits + owner_bits > 64:
        ranking = xp.argsort(keys)
        return keys[ranking], owners[ranking]
    packed = keys << np.uint64(owner_bits) | owners  # Sorting values is several times faster than argsort.
    packed.sort()
    return packed >> np.uint64(owner_bits), packed & np.uint64((1 << owner_bits) - 1)


def _shared_features(keys: Array, owners: Array, first_column: int, xp: Any) -> tuple[Array, int]:
    """The entries of the sorted keys that are shared, and the number of their features.

    A key is shared if it occurs twice or, where the columns begin at an owner of their own, in a row and a column.
    """
    differs = xp.ones(len(keys) + 1, bool)
    differs[1:-1] = keys[1:] != keys[:-1]
    repeated = xp.flatnonzero(~(differs[:-1] & differs[1:]))
    owners, features = owners[repeated], xp.cumsum(differs[repeated]) - 1
    if first_column and len(owners):
        occurs = xp.zeros((2, int(features[-1]) + 1), bool)
        occurs[(owners >= first_column).astype(np.int64), features] = True
        in_both = occurs[0] & occurs[1]
        kept = in_both[features]
        owners, features = owners[kept], (xp.cumsum(in_both) - 1)[features[kept]]
    return owners << np.uint64(32) | features.astype(np.uint64), int(features[-1]) + 1 if len(owners) else 0


class MaskProduct(Product):
    name = "masks"

    def __init__(self, problem: Problem, device: Device) -> None:
        super().__init__(problem, device)
        # In a symmetric problem the columns serve as the rows too. With both strands, that counts every pair twice.
        xp, columns, window, bits = device.xp, problem.columns, problem.window, problem.x.bits
        share, first_column = (1 / problem.strands, 0) if problem.symmetric else (1, len(problem.x))
        self._weight_bits = low_bits = WEIGHT_BITS * problem.is_weighted
        sides = [columns] if problem.symmetric else [problem.x, columns]
        keys, owners = map(device.upload, _keys_and_owners(sides, low_bits))
        n_records, found = first_column + len(columns), dict[Mask, _Shared]()

        def find(mask: Mask) -> None:
            kept_bits = np.uint64(sum((1 << bits) - 1 << bits * (window - 1 - position) for position in mask))
            weight = float(problem.terms[window - len(mask)] * share)
            with device.active():
                ordered = _sorted_by_key(keys & kept_bits, owners, bits * window, n_records.bit_length() + low_bits, xp)
                found[mask] = _Shared(*_shared_features(*ordered, first_column << low_bits, xp), weight)

        masks = [mask for ignored in problem.terms for mask in masks_ignoring(window, ignored)]
        CpuDevice(int(min(device.host.workers, _TUNING[device.kind].masks_at_once))).each(find, masks)
        self._join([found.pop(mask) for mask in masks], n_records, first_column)
        self._diagonal = self._left_out(float(problem.weights[0]) * share) if problem.symmetric else None

    def _left_out(self, own_weight: float) -> Array:
        """What each record's windows score with themselves, through the features that are not shared."""
        device, columns, rows = self.device, self.problem.columns, self._rows
        if rows.weights is None:
            return device.upload(columns.totals * own_weight) - rows.gather(self._weights)
        squares = columns.listed.counts[: columns.n_windows].astype(np.int64) ** 2  # type: ignore[index]
        whole = np.diff(offsets_of(squares)[offsets_of(columns.totals)]) * own_weight
        entries = Lists(
            device.xp.arange(len(rows.places), dtype=np.uint32), rows.starts, rows.ends, device, rows.weights
        )
        return device.upload(whole) - entries.gather(self._weights[rows.places] * rows.weights)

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
        edges = xp.searchsorted(entries, xp.arange(n_records + 1, dtype=np.uint64) << np.uint64(32 + self._weight_bits))
        edges = self.device.download(edges).astype(np.int64)
        counts = (entries >> np.uint64(32)).astype(np.uint8) if self._weight_bits else None
        lists = Lists(entries.astype(np.uint32), edges[:-1], edges[1:], self.device, counts)
        self._rows, self._columns = lists[: len(self.problem.x)], lists[first_column:]
        self._accumulator = Accumulator(len(self._weights), self._columns.total, self.device)

    @staticmethod
    def seconds(problem: Problem, device: Device, products: int, rival: float) -> float:
        masks = {ignored: math.comb(problem.window, ignored) for ignored in problem.terms}
        tuning, rows, columns = _TUNING[device.kind], problem.x.n_windows, problem.y.n_windows * problem.strands
        keys = columns + rows * (not problem.symmetric)
        sorting_a_mask = keys * tuning.sorting_a_key / device.workers + _MASK_SECONDS
        sorting = sum(masks.values()) * sorting_a_mask + keys * _LISTING_SECONDS
        if (
            sum(masks.values()) > _MAX_MASKS
            or sum(problem.shape) << WEIGHT_BITS * problem.is_weighted >= 2**32
            or sorting > rival
        ):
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

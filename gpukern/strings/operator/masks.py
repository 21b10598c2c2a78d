"""Products through explicit sparse features, for windows too long for a table.

A string kernel is a weighted sum of spectra that each ignore a set of positions. A feature is such a mask with the
letters that it leaves. Most occur only once, and so add to the diagonal alone; just the shared ones are kept.
"""

import itertools
import math
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from gpukern.devices import Array, CpuDevice, Device
from gpukern.sequences import offsets_of
from gpukern.strings.kernels import mask_weights
from gpukern.strings.operator.base import Cost, Product
from gpukern.strings.operator.lists import Lists, Tally
from gpukern.strings.problem import Problem
from gpukern.strings.side import Side

_MAX_MASKS = 1 << 14
_ENTRY_BYTES = 24  # At the peak, while the entries are sorted by record.
_NANOSECONDS = {"cpu": (60, 100, 8), "cuda": (40, 10, 4)}  # On one worker: a masked key; an entry; its use.
_MASK_SECONDS, _LISTING_SECONDS = 3e-4, 2e-8


class _Shared(NamedTuple):
    """The shared features of one mask."""

    entries: Array  # For each occurrence, its record times 2³² plus its feature's number.
    features: int
    weight: float


def _keys_and_records(side: Side, first_record: int) -> tuple[np.ndarray, np.ndarray]:
    records = np.repeat(np.arange(first_record, first_record + len(side), dtype=np.uint64), side.totals)
    return side.listed.keys[: len(records)].astype(np.uint64), records


def _sorted_by_key(keys: Array, records: Array, key_bits: int, n_records: int, xp: Any) -> tuple[Array, Array]:
    record_bits = n_records.bit_length()
    if key_bits + record_bits > 64:
        order = xp.argsort(keys)
        return keys[order], records[order]
    packed = keys << np.uint64(record_bits) | records  # Sorting values is several times faster than argsort.
    packed.sort()
    return packed >> np.uint64(record_bits), packed & np.uint64((1 << record_bits) - 1)


def _shared_features(keys: Array, records: Array, first_column: int, xp: Any) -> tuple[Array, int]:
    """Of keys in order, those that occur twice; in a row and in a column, if there are columns of their own."""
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
        xp, columns = device.xp, problem.y.with_reverse if problem.strands == 2 else problem.y
        # Both strands against both count every pair twice, and keep a symmetric problem's rows and columns alike.
        share, first_column = (1 / problem.strands, 0) if problem.symmetric else (1, len(problem.x))
        sides = [(columns, first_column)] if problem.symmetric else [(problem.x, 0), (columns, first_column)]
        keys, records = (
            device.upload(np.concatenate(parts))
            for parts in zip(*(_keys_and_records(*side) for side in sides), strict=True)
        )
        n_records, bits, found = first_column + len(columns), columns.bits, dict[tuple[int, ...], _Shared]()
        weights = [float(weight * share) for weight in mask_weights(problem.window, problem.weights)]

        def find(ignored: tuple[int, ...]) -> None:
            mask = (1 << bits * problem.window) - 1 - sum((1 << bits) - 1 << bits * at for at in ignored)
            with device.active():
                ordered = _sorted_by_key(keys & np.uint64(mask), records, bits * problem.window, n_records, xp)
                found[ignored] = _Shared(*_shared_features(*ordered, first_column, xp), weights[len(ignored)])

        positions = range(problem.window)
        masks = [m for n, weight in enumerate(weights) if weight for m in itertools.combinations(positions, n)]
        (device.host if device.kind == "cpu" else CpuDevice(1)).each(find, masks)
        self._join([found.pop(mask) for mask in masks], n_records, first_column)
        self._diagonal = None
        if problem.symmetric:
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
        self._tally = Tally(len(self._weights), self._columns.total, self.device)

    @staticmethod
    def cost(problem: Problem, device: Device, rival: float) -> Cost:
        weights = mask_weights(problem.window, problem.weights)
        masks = {n: math.comb(problem.window, n) for n, weight in enumerate(weights) if weight}
        key, entry, use = (nanoseconds * 1e-9 / device.workers for nanoseconds in _NANOSECONDS[device.kind])
        rows, columns = problem.windows[0], problem.windows[1] * problem.strands
        keys = columns + rows * (not problem.symmetric)
        sorting = sum(masks.values()) * (keys * key + _MASK_SECONDS) + keys * _LISTING_SECONDS
        if sum(masks.values()) > _MAX_MASKS or sorting > rival:
            return Cost()
        agreement, entries = problem.agreement, 0.0
        for ignored, count in masks.items():
            chance = agreement[problem.window - ignored]
            entries += count * (rows * min(1, chance * columns) + columns * min(1, chance * rows))
        entries *= keys / max(rows + columns, 1)
        if entries >= 2**32 or entries * _ENTRY_BYTES + keys * 64 > device.free_memory() * 3 // 4:
            return Cost()
        return Cost(sorting + entries * entry * device.workers**0.5, entries * use * (1 + problem.symmetric))

    @staticmethod
    def term_sizes(problem: Problem) -> list[Fraction]:
        """A pair's weight is the sum over the masks that hide its mismatches, whose signs may differ."""
        sizes = list(map(abs, mask_weights(problem.window, problem.weights)))
        return [
            Fraction(sum(sizes[j] * math.comb(problem.window - h, j - h) for j in range(h, len(sizes))))
            for h in range(len(sizes))
        ]

    def times(self, vector: Array) -> Array:
        counts = self._tally.add_up([self._columns], vector)[:, : len(self._weights)]
        table = (counts[0] if len(counts) == 1 else counts.sum(axis=0)) * self._weights
        sums = self._rows.gather(table) * self._tally.unit
        return sums if self._diagonal is None else sums + self._diagonal * vector

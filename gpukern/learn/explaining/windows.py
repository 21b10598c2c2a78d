"""A batch in spans of letters, each with the windows that cover it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from gpukern.cached import cached_property
from gpukern.devices import Array, Device, ceil_div, inline, jit, simd
from gpukern.sequences import Sequences, grouped, ranges, record_at, slices
from gpukern.strings import Problem

_ITEM = 4096  # Windows.


class Covering(NamedTuple):
    """The windows of a span. Window w ends at its letter w, so the windows p to p + l − 1 cover its letter p.

    A window's columns are counted from its end: the letter p is column i of window p + i.
    """

    keys: Array  # The letters as the digits of a number, with column 0 lowest. An unknown letter is a 0.
    holes: Array  # The column of its unknown letter, or −1. Such a window counts only where that column gets a letter.
    weights: Array  # 0 if the window does not lie within one record, or has several unknown letters.


@inline
def weight_for(windows: Covering, w: int, column: int) -> Any:
    """The weight of window w if this column gets a letter."""
    hole = simd.get(windows.holes, w)
    return np.int64(simd.get(windows.weights, w)) * ((hole < 0) | (hole == column))


@jit
def _spell(first: int, last: int, codes: Array, size: int, base: int, window: int, windows: Covering) -> None:
    start, end = first * _ITEM, min(last * _ITEM, len(windows.keys))
    key, top = np.uint64(0), np.uint64(1)
    for _ in range(window - 1):
        top *= np.uint64(base)
    unknown = unknown_before = start - 1  # The places of the last two unknown letters.
    for at in range(start, end + window - 1):
        if codes[at] >= size:
            unknown, unknown_before = at, unknown
        key = key * np.uint64(base) + np.uint64(codes[at] * (codes[at] < size))
        w = at - window + 1
        if w >= start:
            windows.keys[w], windows.holes[w] = key, at - unknown if unknown >= w else -1
            windows.weights[w] *= unknown_before < w
            key -= top * np.uint64(codes[w] * (codes[w] < size))


@dataclass(frozen=True, eq=False)
class Span:
    """Whole records, or a part of one, to be explained on a device."""

    problem: Problem  # Its rows are the batch.
    all_weights: np.ndarray  # Of the window that starts at each letter of the batch.
    letters: slice
    device: Device

    def __len__(self) -> int:
        return self.letters.stop - self.letters.start

    def __getitem__(self, part: slice) -> "Span":
        return replace(self, letters=slice(self.letters.start + part.start, self.letters.start + part.stop))

    @property
    def batch(self) -> Sequences:
        return self.problem.x.batch

    @cached_property
    def records(self) -> slice:
        offsets = self.batch.offsets
        return slice(record_at(offsets, self.letters.start), record_at(offsets, self.letters.stop - 1) + 1)

    @cached_property
    def own_problem(self) -> Problem:
        """Its records, whole, among themselves."""
        side = self.problem.x[self.records]
        return self.problem.between(side, side)

    @property
    def scales(self) -> np.ndarray:
        """Each of its records' norm^−½."""
        assert self.problem.norms
        return self.problem.norms[0][self.records] ** -0.5

    @cached_property
    def bounds(self) -> np.ndarray:
        """The offsets of its records within it."""
        return (self.batch.offsets[self.records.start : self.records.stop + 1] - self.letters.start).clip(0, len(self))

    def for_letters(self, values: np.ndarray) -> Array:
        """From a value for each record of the batch, that of each letter's record, on the device."""
        return self.device.upload(values[self.records].repeat(np.diff(self.bounds), axis=0))

    @cached_property
    def owners(self) -> Array:
        """On the device, the record of each letter, and so of each window, counted from the span's first."""
        sizes = np.diff(self.bounds)
        sizes[-1] += self.problem.window - 1
        return self.device.upload(np.arange(len(sizes), dtype=np.int32).repeat(sizes))

    @cached_property
    def codes(self) -> Array:
        """On the device."""
        return self.device.upload(self.problem.x.codes[self.letters])

    @property
    def has_unknown(self) -> bool:
        return bool(self.batch.codes[self.letters].max() == self.batch.alphabet.size)

    def zeros(self) -> Array:
        """Letters × the alphabet."""
        return self.device.xp.zeros((len(self), self.batch.alphabet.size))

    def observed(self, sums: Array) -> Array:
        """From letters × the alphabet, the sum of the letter that is there; 0 if that is unknown."""
        size = self.batch.alphabet.size
        known = self.codes < size
        return sums.ravel()[self.device.xp.arange(0, sums.size, size) + self.codes * known] * known

    def changes(self, sums: Array) -> Array:
        """Each letter's sum, less that of the letter that is there."""
        return sums - self.observed(sums)[:, None]

    def around(self, values: np.ndarray, after: int) -> np.ndarray:
        """A copy of the batch's values from l − 1 letters before the span up to `after` letters past it."""
        start, stop = self.letters.start - self.problem.window + 1, self.letters.stop + after
        return np.pad(values[max(start, 0) : stop], (max(-start, 0), max(stop - len(values), 0)))

    def spelled(self, base: int, dtype: Any) -> Covering:
        """On the host."""
        window, size = self.problem.window, self.batch.alphabet.size
        codes, weights = self.around(self.batch.codes, window - 1), self.around(self.all_weights, 0)
        windows = Covering(np.empty(len(weights), dtype), np.empty(len(weights), np.int8), weights)
        self.problem.host.split(_spell, ceil_div(len(weights), _ITEM), codes, size, base, window, windows)
        return windows

    @cached_property
    def packed(self) -> Covering:
        """On the host, with a field of bits for each letter, as the string kernels pack them."""
        return self.spelled(1 << self.problem.x.bits, self.problem.x.key_type)

    @cached_property
    def windows(self) -> Covering:
        """The packed ones on the device."""
        return Covering(*map(self.device.upload, self.packed))


def _window_weights(problem: Problem) -> np.ndarray:
    batch, weights = problem.x.batch, problem.x.weights
    if weights is None:
        weights, tails = np.ones(len(batch.codes), np.uint8), np.minimum(batch.lengths, problem.window - 1)
        weights[ranges(batch.offsets[1:] - tails, tails)] = 0
    return weights


def spans_of(problem: Problem, device: Device, most: int, most_records: int | None, long: int | None) -> Iterator[Span]:
    """The problem's rows in spans of up to `most` letters. A record of more than `long` has spans of its own."""
    batch, weights = problem.x.batch, _window_weights(problem)
    alone = np.flatnonzero(batch.lengths > (long or most))
    edges = [*(run.start for run in grouped(batch.offsets, most, most_records)), len(batch), *alone, *alone + 1]
    for begin, end in pairwise(sorted(set(batch.offsets[edges].tolist()))):
        yield from (Span(problem, weights, letters, device) for letters in slices(begin, end, most))

"""A batch in spans of letters, each with the windows that cover it."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from gpukern.cached import cached_property
from gpukern.devices import Array, Device, ceil_div, jit
from gpukern.sequences import Sequences, grouped, ranges, record_at, slices
from gpukern.strings import Problem

_ITEM = 4096  # Windows.


class Covering(NamedTuple):
    """The windows of a span. Window w ends at its letter w, so the windows p to p + l − 1 cover its letter p."""

    keys: Array  # The letters as the digits of a number, the first one highest. An unknown letter is a 0.
    holes: Array  # Bit j is set if column j is unknown. Such a window counts only where that column gets a letter.
    weights: Array  # 0 if the window does not lie within one record.


@jit
def _spell(first: int, last: int, codes: Array, size: int, base: int, window: int, keys: Array, holes: Array) -> None:
    start, end = first * _ITEM, min(last * _ITEM, len(keys))
    key, unknown, top = np.uint64(0), np.uint64(0), np.uint64(base) ** np.uint64(window - 1)
    for at in range(start, end + window - 1):
        known = codes[at] < size
        key = key * np.uint64(base) + np.uint64(codes[at] * known)
        unknown = unknown >> np.uint64(1) | np.uint64(not known) << np.uint64(window - 1)
        w = at - window + 1
        if w >= start:
            keys[w], holes[w] = key, unknown
            key -= top * np.uint64(codes[w] * (codes[w] < size))


@dataclass(frozen=True, eq=False)
class Span:
    """Whole records, or a part of one."""

    problem: Problem  # Its rows are the batch.
    all_weights: np.ndarray  # Of the window that starts at each letter of the batch.
    letters: slice

    def __len__(self) -> int:
        return self.letters.stop - self.letters.start

    def __getitem__(self, part: slice) -> "Span":
        return Span(
            self.problem, self.all_weights, slice(self.letters.start + part.start, self.letters.start + part.stop)
        )

    @property
    def batch(self) -> Sequences:
        return self.problem.x.batch

    @cached_property
    def records(self) -> slice:
        first, last = record_at(self.batch.offsets, np.array([self.letters.start, self.letters.stop - 1])).tolist()
        return slice(first, last + 1)

    @cached_property
    def bounds(self) -> np.ndarray:
        """The offsets of its records within it."""
        return (self.batch.offsets[self.records.start : self.records.stop + 1] - self.letters.start).clip(0, len(self))

    @cached_property
    def owners(self) -> np.ndarray:
        """Each letter's record, counted from the span's first."""
        return np.arange(len(self.bounds) - 1, dtype=np.int32).repeat(np.diff(self.bounds))

    @cached_property
    def window_owners(self) -> np.ndarray:
        return np.pad(self.owners, (0, self.problem.window - 1), "edge")

    @property
    def codes(self) -> np.ndarray:
        return np.require(self.batch.codes[self.letters], requirements=["C", "W"])

    def observed(self, sums: Array, device: Device) -> Array:
        """From letters × the alphabet, the sum of the letter that is there; 0 if that is unknown."""
        size, codes = self.batch.alphabet.size, device.upload(self.codes)
        known = codes < size
        return sums.ravel()[device.xp.arange(0, sums.size, size) + codes * known] * known

    def changes(self, sums: Array, device: Device) -> Array:
        """Each letter's sum, less that of the letter that is there."""
        return sums - self.observed(sums, device)[:, None]

    def around(self, values: np.ndarray, after: int) -> np.ndarray:
        """The batch's values from l − 1 letters before the span up to `after` letters past it."""
        start, stop = self.letters.start - self.problem.window + 1, self.letters.stop + after
        return np.pad(values[max(start, 0) : stop], (max(-start, 0), max(stop - len(values), 0)))

    def spelled(self, base: int, dtype: Any, reverse: bool = False) -> Covering:
        """On the host. With `reverse`, the keys are those of each window's reverse complement."""
        window, size, host = self.problem.window, self.batch.alphabet.size, self.problem.host
        codes, weights = self.around(self.batch.codes, window - 1), self.around(self.all_weights, 0)
        keys, holes = np.empty(len(weights), dtype), np.empty(len(weights), np.uint32)
        if reverse:  # An unknown letter is an A on this strand, so it is a T on the other.
            codes = np.ascontiguousarray((size - 1 - codes * (codes < size))[::-1])
        host.split(_spell, ceil_div(len(keys), _ITEM), codes, size, base, window, keys, holes)
        return Covering(np.ascontiguousarray(keys[::-1]) if reverse else keys, holes, weights)

    @cached_property
    def packed(self) -> Covering:
        """With a field of bits for each letter, as the string kernels pack them."""
        return self.spelled(1 << self.problem.x.bits, self.problem.x.key_type)

    @cached_property
    def strands(self) -> np.ndarray:
        """The packed keys as windows × strands."""
        side, keys = self.problem.x, [self.packed.keys]
        if self.problem.kernel.both_strands:
            keys.append(self.spelled(1 << side.bits, side.key_type, reverse=True).keys)
        return np.stack(keys, axis=1)


def uploaded(arrays: Any, device: Device) -> Any:
    """A NamedTuple of arrays, on the device."""
    return type(arrays)(*map(device.upload, arrays))


def _window_weights(problem: Problem) -> np.ndarray:
    batch, weights = problem.x.batch, problem.x.weights
    if weights is None:
        weights, tails = np.ones(len(batch.codes), np.uint8), np.minimum(batch.lengths, problem.window - 1)
        weights[ranges(batch.offsets[1:] - tails, tails)] = 0
    return weights


def spans_of(problem: Problem, most: int, most_records: int | None = None, long: int | None = None) -> Iterator[Span]:
    """The problem's rows in spans of up to `most` letters. A record of more than `long` has spans of its own."""
    batch, weights = problem.x.batch, _window_weights(problem)
    alone = np.flatnonzero(batch.lengths > (long or most))
    edges = [*(run.start for run in grouped(batch.offsets, most, most_records)), len(batch), *alone, *alone + 1]
    for begin, end in pairwise(np.unique(batch.offsets[edges]).tolist()):
        yield from (Span(problem, weights, letters) for letters in slices(begin, end, most))

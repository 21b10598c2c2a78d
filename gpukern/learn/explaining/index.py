"""Finding the pairs of windows that are near each other, by the pigeonhole principle.

Take two parts of the window, and radii r and s with r + s + 1 equal to the largest distance. A near pair differs in at
most r letters of the first part, or else in at most s of the second. The support's windows are sorted into buckets by
each part, and a window scans the buckets near its own.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from gpukern.devices import Array, Device, ceil_div, inline, simd
from gpukern.sequences import offsets_of
from gpukern.strings import KeyFormat, Problem, nonzero_fields

LANES = 32  # The candidates that the CPU or a warp compares at once. Keys are padded by so many.
RANKS = np.arange(LANES, dtype=np.int32)
_PART_BITS = 16  # NumPy sorts keys of up to this size by radix.
# On one CPU thread: for a window, for each bucket, for each window in it, and for each pair that is near.
_WINDOW_SECONDS, _BUCKET_SECONDS, _CANDIDATE_SECONDS, _PAIR_SECONDS = 1e-7, 2e-8, 4e-10, 7e-9


class Listed(NamedTuple):
    """Windows on the host."""

    keys: np.ndarray
    weights: np.ndarray
    owners: np.ndarray

    @classmethod
    def of_columns(cls, problem: Problem) -> "Listed":
        """Those without an unknown letter, on each strand, record by record."""
        keys, counts, starts, ends = problem.columns.listed
        owners = np.arange(len(starts), dtype=np.int32).repeat(ends - starts)
        weights = np.ones(len(owners), np.uint8) if counts is None else counts[: len(owners)].astype(np.uint8)
        return cls(keys[: len(owners)], weights, owners)

    def chosen(self, which: Any) -> "Listed":
        return Listed(*(each[which] for each in self))


class Index(NamedTuple):
    """Windows in buckets: bucket i has those from `starts[i]` up to `starts[i + 1]`."""

    keys: Array
    weights: Array
    owners: Array
    starts: Array
    # Rows of (shift, mask, flip, first): a window with the key k scans the bucket first + ((k >> shift & mask) ^ flip).
    probes: Array
    # The windows from `second` on are sorted by the second part. A pair that is within the radius of the first part,
    # whose bits in a key are given, has been found before.
    second: int
    first_part: np.uint64
    first_radius: int


class Part(NamedTuple):
    letters: int
    radius: int


def ball_size(letters: int, radius: int, size: int) -> int:
    """How many words of this many letters lie within the radius of one."""
    return sum(math.comb(letters, h) * (size - 1) ** h for h in range(radius + 1))


def near_share(form: KeyFormat, radius: int) -> float:
    """Of the pairs of random windows, those within the radius."""
    return ball_size(form.window, radius, form.size) / form.size**form.window


def ball(form: KeyFormat, letters: int, radius: int) -> np.ndarray:
    """The flips of a key's lowest letters that change at most `radius` of them."""
    flips: np.ndarray = np.zeros(1, np.uint64)
    for _ in range(letters):
        flips = (flips[:, None] << form.bits | np.arange(1 << form.bits, dtype=np.uint64)).ravel()
        flips = flips[form.distances(flips) <= radius]
    return flips


def parts_of(form: KeyFormat, radius: int, longest: int) -> list[Part]:
    """Parts of 0 letters mean comparing all pairs. The second is not needed if the first finds every near one."""
    first = Part(min(longest, ceil_div(form.window, 2)), radius // 2)
    second = Part(min(longest, form.window - first.letters), (radius - 1) // 2)
    return [first, second] if radius and first.radius < first.letters else [first]


def window_seconds(form: KeyFormat, radius: int, parts: list[Part], candidates: int) -> float:
    """An estimate for finding and adding one window's pairs, among so many that are indexed."""
    buckets = sum(ball_size(*part, 1 << form.bits) for part in parts)
    compared = sum(ball_size(*part, form.size) / form.size**part.letters for part in parts)
    each = compared * _CANDIDATE_SECONDS + near_share(form, radius) * _PAIR_SECONDS
    return _WINDOW_SECONDS + buckets * _BUCKET_SECONDS + candidates * each


def best_parts(form: KeyFormat, radius: int, candidates: int) -> list[Part]:
    choices = (parts_of(form, radius, longest) for longest in range(_PART_BITS // form.bits + 1))
    return min(choices, key=lambda parts: window_seconds(form, radius, parts, candidates))


def indexed(listed: Listed, form: KeyFormat, parts: list[Part], device: Device) -> Index:
    rankings, sizes, probes, shift = [], list[np.ndarray](), list[tuple[int, ...]](), 0
    for part in parts:
        count, first = 1 << form.bits * part.letters, sum(map(len, sizes))
        words = (listed.keys >> shift & count - 1).astype(np.uint16)
        probes += [(shift, count - 1, flip, first) for flip in ball(form, *part).tolist()]
        rankings.append(np.argsort(words, kind="stable"))
        sizes.append(np.bincount(words, minlength=count))
        shift += form.bits * part.letters
    padded = (np.pad(each, (0, LANES)) for each in listed.chosen(np.concatenate(rankings)))
    arrays = map(device.upload, (*padded, offsets_of(np.concatenate(sizes)), np.array(probes, np.int64)))
    return Index._make([*arrays, len(listed.keys), np.uint64(len(sizes[0]) - 1), parts[0].radius])


@inline
def hamming(flips: Any, form: KeyFormat) -> Any:
    """From the exclusive or of two keys, or of vectors of keys."""
    return simd.popcount(nonzero_fields(flips, form.lows, form.tops))


@inline
def find_near(key: Any, keys: Array, start: int, end: int, form: KeyFormat, radius: int, near: Array, n: Any) -> Any:
    """Appends to `near[:n]` the places from `start` to `end` whose keys are within the radius of this one."""
    for at in range(start, end, LANES):
        places, distances = simd.load(RANKS, 0, LANES) + at, hamming(simd.load(keys, at, LANES) ^ key, form)
        n = simd.append(near, n, (simd.convert(distances, np.int32) <= radius) & (places < end), places)
    return n


@inline
def lowest_mismatch(mismatches: Any, form: KeyFormat) -> Any:
    """The shift of its field, and the others. Loops take as many as the radius allows, which no branch mispredicts."""
    return simd.lowest_bit(mismatches) - np.uint64(form.bits - 1), mismatches & mismatches - np.uint64(1)

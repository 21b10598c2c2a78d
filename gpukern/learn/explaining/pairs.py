"""Letter sums from the pairs of windows that are near each other, where each record may weigh the support differently.

The pairs are found by the pigeonhole principle. Take two parts of the window, and radii r and s with r + s + 1 equal to
the largest distance. A near pair differs in at most r letters of the first part, or else in at most s of the second.
The support's windows are sorted into buckets by each part, and a window scans the buckets near its own.
"""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from gpukern.devices import Array, Device, Launch, Operation, ceil_div, every, inline, jit, simd
from gpukern.learn.explaining.rules import Amounts, Rule
from gpukern.learn.explaining.windows import Covering, Span, uploaded
from gpukern.sequences import offsets_of
from gpukern.strings import KeyFormat, nonzero_fields

_PART_BITS = 16  # NumPy sorts keys of up to this size by radix.
_LANES, RUN = 32, 4096  # The candidates that the CPU compares at once, and before it adds up the near ones.
NOTED = 6  # It notes this many of a comparison's near ones, whether or not there are so many, to spare branches.
_MOST_ENTRIES = 1 << 22  # Of an index that lists each window in all the buckets near its own.
_CHUNK = 256  # The letters of an item on the CPU.
_WARPS, _SHARED_DOUBLES = 4, 4096  # The most of a CUDA block.
# On one CPU thread: for a window, for each bucket, for each window in it, and for each pair that is near.
_WINDOW_SECONDS, _BUCKET_SECONDS, _CANDIDATE_SECONDS, _PAIR_SECONDS = 1e-7, 2e-8, 4e-10, 1.1e-8


class Index(NamedTuple):
    """The support's windows in buckets: bucket i has those from `starts[i]` up to `starts[i + 1]`."""

    keys: Array
    weights: Array
    owners: Array
    starts: Array
    first_part: np.uint64  # Its bits in a key.
    by_record: bool  # Whether the buckets are the records themselves, each of which scans only its own.


# With its probes, each a row of (shift, mask, flip, first, least). A window with the key k scans the bucket
# first + ((k >> shift & mask) ^ flip). Pairs with under `least` mismatches in the first part have been found before.
Indexed = tuple[Index, Array]


class Factors(NamedTuple):
    """A window's pair with a window of the support's record s is multiplied by `values[its row, s]`."""

    rows: Array  # Each window's record. All share the values if those have just one row.
    values: Array


def ball_size(letters: int, radius: int, size: int) -> int:
    """How many words of this many letters lie within the radius of one."""
    return sum(math.comb(letters, h) * (size - 1) ** h for h in range(radius + 1))


def _parts(form: KeyFormat, radius: int, longest: int) -> list[tuple[int, int]]:
    """The letters and the radius of each part. The second is not needed if the first finds every pair."""
    first = min(longest, ceil_div(form.window, 2))
    second = [(min(longest, form.window - first), (radius - 1) // 2)] if radius and radius // 2 < first else []
    return [(first, radius // 2), *second]


def window_seconds(form: KeyFormat, radius: int, candidates: float, longest: int = 0) -> float:
    """An estimate for one window among this many of the support's. Parts of 0 letters mean comparing with them all."""
    near = ball_size(form.window, radius, form.size) / form.size**form.window
    seconds = _WINDOW_SECONDS + candidates * near * _PAIR_SECONDS
    for letters, reach in _parts(form, radius, longest):
        seconds += ball_size(letters, reach, 1 << form.bits) * _BUCKET_SECONDS
        seconds += ball_size(letters, reach, form.size) / form.size**letters * candidates * _CANDIDATE_SECONDS
    return seconds


def neighbors_seconds(form: KeyFormat, radius: int, candidates: int) -> float:
    """As `window_seconds`, if the candidates are indexed by `index_neighbors`; infinite if that would be too large."""
    longest = _PART_BITS // form.bits
    buckets = sum(ball_size(*part, 1 << form.bits) for part in _parts(form, radius, longest))
    if buckets * candidates > _MOST_ENTRIES:
        return math.inf
    return window_seconds(form, radius, candidates, longest) - buckets * _BUCKET_SECONDS


def best_part(form: KeyFormat, radius: int, candidates: float) -> int:
    """The quickest number of letters for a part."""
    return min(range(_PART_BITS // form.bits + 1), key=functools.partial(window_seconds, form, radius, candidates))


def listed_windows(span: Span, every_letter: bool = False) -> list[np.ndarray]:
    """The keys, weights and records of the whole windows that end in a span, on each strand.

    With `every_letter`, one that is not whole keeps its place and weighs nothing.
    """
    (_, holes, weights), strands = span.packed, span.problem.strands
    weights = (weights * (holes == 0))[: len(span)]
    kept = slice(len(span)) if every_letter else np.flatnonzero(weights)
    return [span.strands[kept].ravel(), weights[kept].repeat(strands), span.owners[kept].repeat(strands)]


def _index(listed: list[np.ndarray], starts: np.ndarray, first_part: int, by_record: bool, device: Device) -> Index:
    padded = [device.upload(np.pad(each, (0, _LANES))) for each in listed]
    return Index(padded[0], padded[1], padded[2], device.upload(starts), np.uint64(first_part), by_record)


def _in_buckets(
    listed: list[np.ndarray], form: KeyFormat, parts: list[tuple[int, int]], device: Device, spread: bool = False
) -> Indexed:
    """With `spread`, a window is listed in all the buckets near its own, so that each part needs just one probe."""
    rankings, sizes, probes, shift = [], list[np.ndarray](), list[tuple[int, ...]](), 0
    for letters, reach in parts:
        count, first = 1 << form.bits * letters, sum(map(len, sizes))
        words = (listed[0] >> shift & count - 1).astype(np.uint16)
        flips = np.flatnonzero(form.distances(np.arange(count, dtype=np.uint64)) <= reach).astype(np.uint16)
        words, probed = ((words[:, None] ^ flips).ravel(), [0]) if spread else (words, flips.tolist())
        probes += [(shift, count - 1, flip, first, parts[0][1] + 1 if first else 0) for flip in probed]
        ranking = np.argsort(words, kind="stable")
        rankings.append(ranking // len(flips) if spread else ranking)
        sizes.append(np.bincount(words, minlength=count))
        shift += form.bits * letters
    ranking, starts = np.concatenate(rankings), offsets_of(np.concatenate(sizes))
    index = _index([each[ranking] for each in listed], starts, len(sizes[0]) - 1, False, device)
    return index, device.upload(np.array(probes, np.int64))


def index_support(span: Span, radius: int, device: Device) -> Indexed:
    """For the windows that end in a span of the support."""
    listed, form = listed_windows(span), span.problem.x.form
    return _in_buckets(listed, form, _parts(form, radius, best_part(form, radius, len(listed[0]))), device)


def index_neighbors(span: Span, radius: int, device: Device) -> Indexed:
    """For the few windows that cover a span, which very many will look for. Their owners are their own numbers."""
    (keys, _, weights), form = span.packed, span.problem.x.form
    kept, parts = np.flatnonzero(weights).astype(np.int32), _parts(form, radius, _PART_BITS // form.bits)
    return _in_buckets([keys[kept], weights[kept], kept], form, parts, device, spread=True)


def index_records(span: Span, device: Device) -> Indexed:
    """For comparing the windows of each of a span's whole records with each other."""
    keys, weights, owners = listed_windows(span, every_letter=True)
    index = _index([keys, weights, np.zeros_like(owners)], span.bounds * span.problem.strands, 0, True, device)
    return index, device.xp.zeros((1, 5), np.int64)


@inline
def find_near(key: Any, keys: Array, start: int, end: int, form: KeyFormat, radius: int, near: Array) -> int:
    """Lists the places from `start` to `end` whose keys are within the radius of this one, and gives their number."""
    count = 0
    for at in range(start, end, _LANES):
        distances = simd.popcount(nonzero_fields(simd.load(keys, at, _LANES) ^ key, form.lows, form.tops))
        lanes = simd.bits(distances <= radius) & np.uint64((1 << min(end - at, _LANES)) - 1)
        noted, count = count, count + int(np.int64(simd.popcount(lanes)))
        while True:
            for _ in range(NOTED):
                simd.put(near, noted, at + np.int64(simd.lowest_bit(lanes | np.uint64(1 << _LANES))))
                noted, lanes = noted + 1, lanes & lanes - np.uint64(1)
            if not lanes:
                break
    return count


@inline
def _add(
    key: Any, near: Array, least: int, index: Index, form: KeyFormat, amounts: Array, factors: Array, found: Array
) -> Any:
    """Gives the sum of the near pairs' amounts, and adds them to `found` for each column in which they differ.

    `found[bit, flip]` is for the column whose field ends at this bit, and for the letter that this flip gives.
    """
    total, letter_mask, below = simd.full(2, 0, np.float64), np.uint64((1 << form.bits) - 1), np.uint64(form.bits - 1)
    for other in near:
        flips = np.uint64(simd.get(index.keys, other) ^ key)
        mismatches = nonzero_fields(flips, form.lows, form.tops)
        weight = simd.get(index.weights, other) * (np.int64(simd.popcount(mismatches & index.first_part)) >= least)
        value = simd.get(factors, simd.get(index.owners, other)) * weight
        both = simd.load(amounts, (simd.popcount(mismatches), 0), total) * value
        total += both
        while mismatches:
            bit, mismatches = simd.lowest_bit(mismatches), mismatches & mismatches - np.uint64(1)
            place = bit, flips >> bit - below & letter_mask, 0
            simd.store(found, place, simd.load(found, place, total) + both)
    return simd.lane(total, 0)


@jit
def _explain_pairs(
    first: int, last: int, windows: Covering, index: Index, probes: Array, form: KeyFormat, amounts: Array,
    factors: Factors, sums: Array,
) -> None:  # fmt: skip
    """An item is a chunk of letters, which takes all the windows that cover it.

    `amounts` has a row for each distance: what a column that agrees adds to the support's letter, and one that differs.
    """
    window, start, stop = form.window, first * _CHUNK, min(last * _CHUNK, len(sums))
    found, near = np.zeros((window * form.bits, 1 << form.bits, 2)), np.empty(RUN + NOTED, np.uint32)
    for w in range(start, stop + window - 1):
        key, holes, row = windows.keys[w], np.int64(windows.holes[w]), factors.rows[w]
        if not windows.weights[w] or holes & holes - 1:
            continue
        total, own_factors = 0.0, factors.values[min(row, len(factors.values) - 1)]
        for probe in range(len(probes)):
            shift, mask, flip, bucket, least = probes[probe]
            bucket = row if index.by_record else bucket + (np.int64(key >> np.uint64(shift)) & mask ^ flip)
            end = index.starts[bucket + 1]
            for at in range(index.starts[bucket], end, RUN):
                count = find_near(key, index.keys, at, min(at + RUN, end), form, len(amounts) - 1, near)
                total += _add(key, near[:count], least, index, form, amounts, own_factors, found)
        for i in range(window):  # The columns, from the last to the first.
            letter = key >> np.uint64(i * form.bits) & np.uint64((1 << form.bits) - 1)
            bit = np.uint64((i + 1) * form.bits - 1)
            counts = start <= w - i < stop and not holes & ~(1 << window - 1 - i)
            p, weight, agreed = np.uint64(w - i if counts else start), float(windows.weights[w] * counts), total
            for x in range(np.uint64(form.size)):
                agreed -= found[bit, x ^ letter, 0]
                sums[p, x] += weight * found[bit, x ^ letter, 1]
                found[bit, x ^ letter, 0] = found[bit, x ^ letter, 1] = 0
            sums[p, letter] += weight * agreed


def _launch(call: Any) -> Launch:
    doubles = call.form.window * call.form.size
    warps = min(_WARPS, _SHARED_DOUBLES // doubles)
    return Launch(ceil_div(len(call.windows.keys), warps), 32 * warps, shared_bytes=8 * warps * doubles)


EXPLAIN_PAIRS = Operation(
    "explain_pairs", _explain_pairs, _launch, every(Key=[np.uint32, np.uint64]), {"THREADS": 32 * _WARPS}
)


class PairSums:
    """Adds up the letter sums of one span."""

    def __init__(self, span: Span, rule: Rule, device: Device) -> None:
        self.form, self.device, self.items = span.problem.x.form, device, ceil_div(len(span), _CHUNK)
        self.windows, self.rows = uploaded(span.packed, device), device.upload(span.window_owners)
        self.passes = [self._amounts(rule.agreeing, rule.differing, rule.radius)]
        if any(rule.common):  # That is given to the support's letter alone, and then summed over the letters.
            self.passes.append(self._amounts(rule.common, rule.common, rule.radius))

    def _amounts(self, agreeing: Amounts, differing: Amounts, radius: int) -> Array:
        return self.device.upload(np.array([(*agreeing, 0), (0, *differing)], float).T[: radius + 1])

    def add(self, indexed: Indexed, factors: np.ndarray, sums: Array) -> None:
        """`factors` is the span's records, or one row for all, × the index's records."""
        device, weighing = self.device, Factors(self.rows, self.device.upload(factors))
        for is_common, amounts in enumerate(self.passes):
            part = device.xp.zeros_like(sums) if is_common else sums
            device.run(EXPLAIN_PAIRS, self.items, self.windows, *indexed, self.form, amounts, weighing, part)
            if is_common:
                sums += part.sum(axis=1, keepdims=True)

"""The sum of l-mer weights, and the norm K(x, x), of every window that slides along DNA, each from the one before.

A window holds `span` l-mers, and its norm is Σ w[h(a, b)] over their pairs. When it moves on by a letter, an l-mer e
enters and an l-mer o leaves, so the norm changes by

    2 Σ (w[h(e, s)] − w[h(o, s)]) + w[h(e, e)] − w[h(o, o)], over the l-mers s that stay.

With both strands, e and o count again as their reverse complements. A letter thus costs 4 × span comparisons, whatever
the step. The weights are integers, so the changes add up exactly.
"""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from gpukern.devices import Array, Device, Launch, Operation, ceil_div, inline, jit, simd
from gpukern.errors import InputError
from gpukern.sequences import offsets_of
from gpukern.strings import Problem, add_digits
from gpukern.strings.operator import window_lists

# The CPU takes 64 moves at once, a bit for each. A vector has a word for e and for o, on each strand.
_MOVES, _WORDS = 64, 4
_GROUP = 15  # So many l-mers that stay are counted together, into four binary digits.
_LANES = np.arange(32, dtype=np.int32)
_THREADS = 128


class Lmers(NamedTuple):
    """At each letter, the l-mer that begins there as its place in the table. Unknown ones have the last place."""

    codes: Array
    forward: Array
    reverse: Array | None
    table: Array


class Chunks(NamedTuple):
    """Chunk i has the windows from `windows[i]` up to `windows[i + 1]`, and the first begins at `starts[i]`."""

    starts: Array
    windows: Array
    span: int
    step: int


class _Chunk(NamedTuple):
    """On the CPU, a chunk's l-mers behind `span` unknown ones, on which the window starts out, and room to work in."""

    keys: Array  # For each strand.
    letters: Array  # Each as the offset of its plane.
    stays: Array  # For each l-mer from a block's first o on, the moves through which it stays.
    planes: Array
    pairs: Array  # For each distance and each l-mer of a group, the moves whose e or o is at that distance from it.
    counts: Array  # For each distance, the binary digits of the pairs' counts.


@inline
def _fill_planes(keys: Array, first: int, span: int, length: int, planes: Array) -> None:
    """For each position and letter, which of the moving l-mers lack it there. The last plane marks the known ones."""
    for word in range(_WORDS):
        moving = simd.load(keys, (word & 1, first + span * (word < 2)), _MOVES)
        for position in range(length):
            letters, at = simd.convert(moving >> 2 * (length - 1 - position), np.uint8), 4 * position * _WORDS + word
            for letter in range(4):
                planes[at + letter * _WORDS] = simd.bits(letters & 3 != letter)
        planes[4 * length * _WORDS + word] = simd.bits(moving != 4**length)


@simd.unrolled
@inline
def _own_planes(position: int, planes: Array, letters: Array, place: int) -> Any:
    return simd.load(planes, 4 * position * _WORDS + np.int64(simd.get(letters, place + position)), _WORDS)


@simd.unrolled
@inline
def _group_of(member: int, pairs: Array, h: int) -> Any:
    return simd.load(pairs, (h * _GROUP + member) * _WORDS, _WORDS)


@inline
def _count_pairs(own: _Chunk, block: int, span: int, table: Array, positions: Any, zeros: Any) -> None:
    """For the moves from `block` on, the pairs of e and o at each distance.

    `positions` and `zeros` are tuples of zero vectors, one for each position and each distance, which fix the shape.
    """
    keys, letters, stays, planes, pairs, counts = own
    length, distances = len(positions), len(zeros)
    _fill_planes(keys, block, span, length, planes)
    counts.fill(0)
    for group in range(max(span - block, 1), span + _MOVES - 1, _GROUP):
        for member in range(_GROUP):
            place = block + group + member
            key = simd.get(keys, (0, place))
            simd.prefetch(table, key)  # For the sums, which would otherwise wait for memory.
            equal = simd.equalities(simd.bit_sum(_own_planes(len(positions), (planes, letters, place))), zeros)
            moves = simd.get(stays, group + member) if key != 4**length else np.uint64(0)
            for h in range(distances):
                simd.store(pairs, (h * _GROUP + member) * _WORDS, equal[h] & moves)
        for h in range(distances):
            add_digits(simd.bit_sum(_group_of(_GROUP, (pairs, h))), counts, h, _WORDS)


@inline
def _weigh_counts(counts: Array, planes: Array, weights: Array, changes: Array) -> None:
    """For each move, the weight of e's pairs less that of o's."""
    known, lanes = simd.load(planes, len(planes) - _WORDS, _WORDS), simd.load(_LANES, 0, 32)
    for half in range(2):
        change = simd.full(32, 0, np.int64)
        for h in range(len(counts)):
            pairs = simd.full(32, 0, np.int32)
            for digit in range(counts.shape[1]):
                words = simd.load(counts, (h, digit, 0), _WORDS) & known
                if simd.bits(words != 0):
                    for word in range(_WORDS):
                        bits = simd.full(32, simd.lane(words, word) >> np.uint64(32 * half), np.int32) >> lanes & 1
                        pairs += bits << digit if word < 2 else (0 - bits) << digit
            change += simd.convert(pairs, np.int64) * weights[h]
        simd.store(changes, 32 * half, change)


@inline
def _own_weight(keys: Array, place: int, unknown: int, weights: Array) -> int:
    """An l-mer's with itself, on each strand that is there."""
    forward, reverse = np.int64(simd.get(keys, (0, place))), np.int64(simd.get(keys, (1, place)))
    distance = simd.popcount(((forward ^ reverse) | (forward ^ reverse) >> 1) & 0x55555555)
    is_near = reverse != unknown and distance < len(weights)
    return weights[0] * (forward != unknown) + (simd.get(weights, distance) if is_near else 0)


@functools.cache
def _loop(length: int, distances: int) -> Any:
    """For l-mers of this length, whose pairs have a weight at so many distances."""

    @jit
    def sliding_sums(
        first: int, last: int, lmers: Lmers, chunks: Chunks, weights: Array, sums: Array, norms: Array
    ) -> None:
        span, step, table, unknown = chunks.span, chunks.step, lmers.table, 4**length
        zero = simd.full(_WORDS, 0, np.uint64)
        stays, changes = np.empty(span + _MOVES + _GROUP, np.uint64), np.empty(_MOVES, np.int64)
        stays.fill(0)  # np.zeros and np.full take longer to compile.
        for move in range(_MOVES):
            for place in range(np.uint64(move + 1), np.uint64(move + span)):
                stays[place] |= np.uint64(1) << np.uint64(move)
        planes = simd.scratch((4 * length + 1) * _WORDS, np.uint64)
        pairs = simd.scratch(distances * _GROUP * _WORDS, np.uint64)
        counts = np.empty((distances, max(4, int(math.log2(span)) + 1), _WORDS), np.uint64)
        for chunk in range(first, last):
            start, window = chunks.starts[chunk], chunks.windows[chunk]
            size = (chunks.windows[chunk + 1] - window - 1) * step + span
            keys = np.empty((2, size + len(stays)), np.uint32)
            letters = np.empty(keys.shape[1] + length, np.uint8)
            keys.fill(unknown)
            letters.fill(0)
            for i in range(size):
                simd.put(keys, (0, span + i), simd.get(lmers.forward, start + i))
                if lmers.reverse is not None:
                    simd.put(keys, (1, span + i), simd.get(lmers.reverse, start + i))
            for i in range(size + length - 1):
                simd.put(letters, span + i, (simd.get(lmers.codes, start + i) & 3) * _WORDS)
            total, norm, known, due = 0.0, 0, 0, span - 1
            for block in range(0, size, _MOVES):
                if len(weights):
                    own = _Chunk(keys, letters, stays, planes, pairs, counts)
                    _count_pairs(own, block, span, table, simd.repeat(zero, length), simd.repeat(zero, distances))
                    _weigh_counts(counts, planes, weights, changes)
                for move in range(block, min(block + _MOVES, size)):
                    entering, leaving = simd.get(keys, (0, move + span)), simd.get(keys, (0, move))
                    total += table[entering] - table[leaving]
                    known += int(entering != unknown) - int(leaving != unknown)
                    if len(weights):
                        norm += 2 * simd.get(changes, move - block) + _own_weight(keys, move + span, unknown, weights)
                        norm -= _own_weight(keys, move, unknown, weights)
                    if move == due:
                        sums[window], norms[window] = total if known else np.nan, norm
                        window, due = window + 1, due + step

    return sliding_sums


SLIDING_SUMS = Operation(
    "sliding_sums",
    _loop,
    lambda call: Launch(ceil_div(call.items, _THREADS // 32), _THREADS),
    constants={"THREADS": _THREADS},
)


def sliding_sums(
    problem: Problem, window: int, step: int, tables: list[Array], normalize: bool, device: Device
) -> np.ndarray:
    """For each window along each of the problem's rows, and each table, its l-mers' sum over the root of its norm.

    Every row holds at least one window. A window without a known l-mer has NaN.
    """
    batch, span, xp = problem.x.batch, window - problem.window + 1, device.xp
    windows = offsets_of((batch.lengths - window) // step + 1)
    chunks = Chunks(device.upload(batch.offsets[:-1]), device.upload(windows), span, step)
    forward, *reverse = (lists.places for lists in window_lists(problem.columns, device))
    # The finest power of two in which any norm fits 62 bits.
    unit = 2.0 ** (math.frexp(max(map(abs, problem.weights)) * span**2 * problem.strands)[1] - 62)
    weights = device.upload(np.array([round(weight / unit) for weight in problem.weights], np.int64))
    sums, norms = xp.empty((len(tables), windows[-1])), xp.empty(windows[-1], np.int64)
    codes, shape = device.upload(batch.codes), {"length": problem.window, "distances": len(weights)}
    for output, table in enumerate(tables):
        wanted = weights if normalize and output == len(tables) - 1 else weights[:0]
        lmers = Lmers(codes, forward, reverse[0] if reverse else None, table)
        device.run(SLIDING_SUMS, len(batch), lmers, chunks, wanted, sums[output], norms, **shape)
    if normalize:
        if bool(((norms <= 0) & ~xp.isnan(sums[0])).any()):
            raise InputError("cannot normalise: a window scores 0 or less with itself")
        sums /= xp.sqrt(xp.maximum(norms, 1) * unit)
    return device.download(sums).T

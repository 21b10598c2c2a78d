"""Comparing one window with hundreds at once, one bit for each.

A plane holds, for one position and letter, whether each of the other windows differs there. A window adds up
the planes of its own letters with bitwise full adders, and population counts give the pairs at each distance.
"""

from typing import Any

import numpy as np

from gpukern.devices import Array, inline, simd
from gpukern.devices.simd import bit_sum, equalities
from gpukern.strings.windows import KeyFormat, Windows, weight_at

WORD = 32  # Windows in a word of a plane.


@inline
def fill_word(keys: Array, start: int, end: int, form: KeyFormat, planes: Array, word: int) -> None:
    """Set one word of every plane from up to 32 keys. The last plane marks the bits that stand for a window."""
    used = (1 << min(end - start, WORD)) - 1
    own, bits, size = simd.load(keys, start, WORD), form.bits, form.size
    for position in range(form.window):
        letters = simd.convert(own >> bits * position & (1 << bits) - 1, np.uint8)
        for letter in range(size):
            planes[position * size + letter, word] = np.int64(simd.bits(letters != letter)) | ~used
    planes[len(planes) - 1, word] = used


@simd.unrolled
@inline
def _own_planes(position: int, planes: Array, key: Any, form: KeyFormat, like: Any) -> Any:
    letter = np.int64(key >> form.bits * position) & (1 << form.bits) - 1
    return simd.load(planes, (position * form.size + letter, 0), like)


@simd.unrolled
@inline
def _count_pairs(h: int, pairs: Any, equal: Any, window: int, used: Any, times: Any, span: Any) -> Any:
    """Adds the pairs at distance h, if that is in the span. Unused bits differ everywhere."""
    if not span[0] <= h < span[1]:
        return pairs[h]
    return pairs[h] + simd.popcount(equal[h] & (used | -(h != window))) * times


@inline
def near_bits(key: Any, planes: Array, form: KeyFormat, positions: Any, classes: Any) -> Any:
    """For each word of the planes, which windows are at one of the first len(classes) distances from `key`."""
    near = classes[0]
    for equal in equalities(bit_sum(_own_planes(len(positions), (planes, key, form, near))), classes):
        near |= equal
    return near & simd.load(planes, (len(planes) - 1, 0), near)


@inline
def weigh(
    rows: Windows, span: Any, planes: Array, form: KeyFormat, weights: Array, positions: Any, classes: Any, rare: int
) -> Any:
    """For each word of the planes, the sum of the weights between its windows and a span of the rows' keys.

    `positions` and `classes` are tuples of zero vectors, one for each position and each distance, which fix the
    shape. Distances below `rare`, which is 0 or a power of two, are counted only when some pair has one.
    """
    zero, pairs, window = classes[0], classes, len(positions)
    used = simd.load(planes, (len(planes) - 1, 0), zero)
    for i in range(np.uint64(span[0]), np.uint64(span[1])):
        key, times = rows.keys[i], weight_at(rows.counts, i)
        distance = bit_sum(_own_planes(len(positions), (planes, key, form, zero)))
        equal = equalities(distance, classes)
        pairs = _count_pairs(len(classes), (pairs, equal, window, used, times, (rare, len(classes))))
        far = zero
        for digit in range(len(distance)):
            far |= distance[digit] & -(1 << digit >= rare)
        if rare and simd.bits(far != -1):
            pairs = _count_pairs(len(classes), (pairs, equal, window, used, times, (0, rare)))
    total = simd.convert(zero, np.int64)
    for h in range(len(classes)):
        total += simd.convert(pairs[h], np.int64) * weights[h]
    return total

"""K(x, x) of many short DNA records on the CPU: 256 of them at once, with a bit of each vector for each record.

Windows i + 1 and j + 1 differ as windows i and j do, but for one pair of letters that enters and one that leaves. So
along a diagonal of the pairs of windows, the distance is a counter that goes up or down by one, whatever the window.
"""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from gpukern.devices import Array, ceil_div, inline, jit, simd
from gpukern.strings.problem import Problem

_WORD, _WORDS = 32, 8
_STACK = _WORD * _WORDS  # Records.
_GAIN = 2  # A full stack is at least so much quicker than its records one at a time.
_GROUP = 31  # So many pairs of windows are counted together, into five binary digits.
_LOW, _HIGH, _KNOWN = range(3)  # A position's planes: the two bits of its letter, and whether a window ends there.
_LANES = np.arange(_WORD, dtype=np.uint32)


class _Stacks(NamedTuple):
    """Stack s has the records `codes[starts[s, i]:][:lengths[s, i]]`, the longest first."""

    codes: Array
    starts: Array
    lengths: Array
    size: int  # Of the alphabet.
    strands: int


@inline
def _plane(planes: Array, at: int, which: int) -> Any:
    return simd.load(planes, (3 * at + which) * _WORDS, _WORDS)


@inline
def _fill_planes(stacks: _Stacks, stack: int, window: int, letters: Array, planes: Array) -> None:
    """The records, padded with unknown letters to one length, and behind them their reverse complements."""
    length = stacks.lengths[stack, 0]
    for word in range(_WORDS):
        for lane in range(_WORD):
            start, own = stacks.starts[stack, word * _WORD + lane], stacks.lengths[stack, word * _WORD + lane]
            for at in range(length):
                simd.put(letters, (at, lane), simd.get(stacks.codes, start + at) if at < own else stacks.size)
        for at in range(length):
            codes, mirror = simd.load(letters, (at, 0), _WORD), 2 * length - 1 - at
            for plane in range(2):
                bits = simd.bits(codes & (1 << plane) != 0)
                simd.put(planes, (3 * at + plane) * _WORDS + word, bits)
                simd.put(planes, (3 * mirror + plane) * _WORDS + word, ~bits)
            for place in at, mirror:
                simd.put(planes, (3 * place + _KNOWN) * _WORDS + word, simd.bits(codes < stacks.size))
    for at in range(2 * length - 1, window - 2, -1):
        known = _plane(planes, at, _KNOWN)
        for back in range(1, window):
            known &= _plane(planes, at - back, _KNOWN)
        simd.store(planes, (3 * at + _KNOWN) * _WORDS, known)


@inline
def _diagonal(number: int, times: int, length: int, n: int) -> tuple[int, int, int]:
    """Where a diagonal's first two windows begin, and its number of pairs, for n windows on a strand.

    A window counts once with itself and with its own reverse complement. Any other pair stands for its mirror image
    too. A strand's diagonals come first, and then those between the strands.
    """
    if times == 1:
        return (0, 0, n) if number == 0 else (number - 1, length + n - number, 1)
    if number < n - 1:
        return 0, number + 1, n - 1 - number
    shift = number - 2 * (n - 1)
    return max(-shift, 0), length + max(shift, 0), (n - abs(shift)) // 2


@inline
def _differences(step: int, planes: Array, i: int, j: int, differing: Array) -> Any:
    """The records whose letters differ at this step along a diagonal. They are noted, for when the pair leaves."""
    lows = _plane(planes, i + step, _LOW) ^ _plane(planes, j + step, _LOW)
    found = lows | _plane(planes, i + step, _HIGH) ^ _plane(planes, j + step, _HIGH)
    simd.store(differing, (step + 1) * _WORDS, found)
    return found


@simd.unrolled
@inline
def _first_differences(step: int, planes: Array, i: int, j: int, differing: Array) -> Any:
    """Of the windows one letter before a diagonal's first, which agree in that letter."""
    return _differences(step - 1, planes, i, j, differing) if step else simd.load(differing, 0, _WORDS)


@simd.unrolled
@inline
def _stepped(digit: int, distance: Any, entering: Any, leaving: Any) -> Any:
    """A digit of distance + entering − leaving. It flips if those below are all 1 going up, or all 0 going down."""
    flips = entering ^ leaving
    for lower in range(len(distance)):
        flips &= (distance[lower] ^ leaving) | -(lower >= digit)
    return distance[digit] ^ flips


@simd.unrolled
@inline
def _group_of(member: int, pairs: Array, first: int, h: int, classes: int) -> Any:
    return simd.load(pairs, ((first + member) * classes + h) * _WORDS, _WORDS)


@inline
def add_digits(digits: Any, counts: Array, h: int, words: int) -> None:
    """Add to the binary digits of the counts at distance h. Each is a vector of `words`, with a bit a count."""
    carry = digits[0] ^ digits[0]
    for digit in range(len(digits)):
        total, carry = simd.bit_sum((simd.load(counts, (h, digit, 0), words), digits[digit], carry))
        simd.store(counts, (h, digit, 0), total)
    for digit in range(len(digits), counts.shape[1]):
        old = simd.load(counts, (h, digit, 0), words)
        simd.store(counts, (h, digit, 0), old ^ carry)
        carry &= old


@inline
def _add_group(pairs: Array, first: int, classes: int, counts: Array) -> None:
    """For each distance, add the group of pairs from `first` on to the counts."""
    for h in range(len(counts)):
        add_digits(simd.bit_sum(_group_of(_GROUP, (pairs, first, h, classes))), counts, h, _WORDS)


@inline
def _weigh_counts(counts: Array, weights: Array, times: int, sums: Array, stack: int) -> None:
    """Take each record's counts out of the digits, and add their weights to its sum."""
    for word in range(_WORDS):
        total = simd.load(sums, (stack, word * _WORD), _WORD)
        for h in range(len(counts)):
            for digit in range(counts.shape[1]):
                bits = simd.full(_WORD, counts[h, digit, word], np.uint32) >> simd.load(_LANES, 0, _WORD) & 1
                total += simd.convert(bits, np.int64) * (times * weights[h] << digit)
        simd.store(sums, (stack, word * _WORD), total)


@functools.cache
def _loop(window: int, classes: int) -> Any:
    """For windows of this length, whose pairs have a weight at so many distances."""
    before, n_digits = window - 1, window.bit_length()

    @jit
    def stacked_pairs(first: int, last: int, stacks: _Stacks, weights: Array, sums: Array) -> None:
        zero, longest = simd.full(_WORDS, 0, np.uint32), stacks.lengths[first, 0]
        letters, pairs = (
            np.empty((longest, _WORD), np.uint8),
            simd.scratch((longest + 2 * _GROUP) * classes * _WORDS, np.uint32),
        )
        planes = simd.scratch(2 * longest * 3 * _WORDS, np.uint32)
        differing = simd.scratch((longest + 1) * _WORDS, np.uint32)
        counts = np.empty((classes, 2 * int(math.log2(longest + 4)) + 2, _WORDS), np.uint32)
        simd.store(differing, 0, zero)
        for stack in range(first, last):
            length = stacks.lengths[stack, 0]
            n, both = length - window + 1, stacks.strands - 1
            _fill_planes(stacks, stack, window, letters, planes)
            for times in range(1, 3 if n > 0 else 1):
                counts.fill(0)
                waiting, n_diagonals = 0, 1 + both * n if times == 1 else n - 1 + both * (2 * n - 1)
                for number in range(n_diagonals):
                    i, j, size = _diagonal(number, times, length, n)
                    distance = simd.bit_sum(_first_differences(window, (planes, i, j, differing)))
                    for step in range(before, before + size):
                        entering = _differences(step, planes, i, j, differing)
                        leaving = simd.load(differing, (step - before) * _WORDS, _WORDS)
                        distance = _stepped(n_digits, (distance, entering, leaving))
                        known, near = _plane(planes, i + step, _KNOWN) & _plane(planes, j + step, _KNOWN), zero
                        equal = simd.equalities(distance, simd.repeat(zero, classes))
                        for h in range(classes):
                            simd.store(pairs, (waiting * classes + h) * _WORDS, equal[h] & known)
                            near |= equal[h]
                        waiting += simd.bits(near != 0) != 0  # Most pairs are far apart in all records.
                    while number == n_diagonals - 1 and waiting % _GROUP:  # The last group is filled with zeros.
                        for h in range(classes):
                            simd.store(pairs, (waiting * classes + h) * _WORDS, zero)
                        waiting += 1
                    while waiting >= _GROUP:
                        waiting -= _GROUP
                        _add_group(pairs, waiting, classes, counts)
                _weigh_counts(counts, weights, times, sums, stack)

    return stacked_pairs


def stacking_pays(problem: Problem, records: np.ndarray) -> bool:
    """Whether these rows can be stacked, and fill their stacks and the threads well enough."""
    if problem.alphabet.size > 4 or problem.x.weights is not None:
        return False
    squares, workers = np.square(problem.x.batch.lengths[records], dtype=float), problem.host.workers
    stacks = _STACK * np.sort(squares)[::-_STACK]
    return max(stacks.sum(), workers * stacks.max(initial=0)) < _GAIN * squares.sum()


def stacked_norms(problem: Problem, records: np.ndarray) -> np.ndarray:
    """For integer weights, the sums of these rows with themselves."""
    side = problem.x
    order = np.argsort(-side.batch.lengths[records], kind="stable")
    starts, lengths, sums = np.zeros((3, ceil_div(len(records), _STACK), _STACK), np.int64)
    starts.flat[: len(order)], lengths.flat[: len(order)] = (
        each[records[order]] for each in (side.batch.offsets, side.batch.lengths)
    )
    stacks = _Stacks(side.codes, starts, lengths, problem.alphabet.size, problem.strands)
    weights, found = np.array(problem.weights, np.int64), np.empty(len(records), np.int64)
    problem.host.split(_loop(problem.window, len(weights)), len(sums), stacks, weights, sums)
    found[order] = sums.ravel()[: len(order)]
    return found

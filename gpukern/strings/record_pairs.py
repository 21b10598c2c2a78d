"""K(x, x) by comparing all of a record's windows with each other."""

import functools
from typing import Any

import numpy as np

from gpukern.devices import Array, Device, Launch, Operation, every, inline, jit, simd
from gpukern.strings.bit_planes import WORD, fill_word, near_bits, weigh
from gpukern.strings.problem import Problem
from gpukern.strings.windows import KEY_TYPES, KeyFormat, Windows, nonzero_fields, weight_at

_WORDS = 8  # Of the bit planes, on the CPU.
_FEW_WINDOWS = 24  # So few are not worth their planes.
_CHUNK = 1 << 24  # More windows at once could overflow the bit planes' 32-bit counters.
_THREADS = 128  # Of a CUDA block.


@inline
def _weigh_pair(rows: Windows, row: Any, columns: Windows, column: Any, form: KeyFormat, weights: Array) -> Any:
    distance = np.int64(simd.popcount(nonzero_fields(rows.keys[row] ^ columns.keys[column], form.lows, form.tops)))
    weight = weights[min(distance, len(weights) - 1)] * (distance < len(weights))
    return weight * weight_at(rows.counts, row) * weight_at(columns.counts, column)


@inline
def _weigh_counted(rows: Any, span: Any, columns: Any, begin: int, strip: Any, form: KeyFormat, weights: Array) -> Any:
    """For windows with counts, the planes only find the near pairs. Those are added up one by one."""
    (planes, found, positions, classes), total, (start, end) = strip, 0, span
    for first in range(start, end, len(found) // _WORDS):
        nonzero = np.uint64(0)  # A bit for each word of `found`. One loop over several keys' is mispredicted less.
        for i in range(min(len(found) // _WORDS, end - first)):
            near = near_bits(rows.keys[np.uint64(first + i)], planes, form, positions, classes)
            simd.store(found, i * _WORDS, near)
            nonzero |= simd.bits(near != 0) << np.uint64(i * _WORDS)
        while nonzero:
            word = simd.lowest_bit(nonzero)
            row = np.uint64(first) + word // np.uint64(_WORDS)
            column = np.uint64(begin) + word % np.uint64(_WORDS) * np.uint64(WORD) + simd.lowest_bit(found[word])
            total += _weigh_pair(rows, row, columns, column, form, weights)
            found[word] &= found[word] - 1
            nonzero ^= np.uint64(found[word] == 0) << word
    return total


@functools.cache
def _loop(window: int, classes: int, counted: bool) -> Any:
    @jit
    def window_pairs(
        first: int, last: int, rows: Any, columns: Any, strands: int, form: KeyFormat, weights: Array, sums: Array
    ) -> None:
        """The columns are the rows' windows on each strand. Windows i and j score the same as j and i."""
        planes, zero = np.empty((window * form.size + 1, _WORDS), np.uint32), simd.full(_WORDS, 0, np.uint32)
        shape, found = (simd.repeat(zero, window), simd.repeat(zero, classes)), np.empty(64, np.uint32)
        for record in range(first, last):
            start, stop, end, sums[record] = rows.starts[record], rows.ends[record], columns.ends[record], 0
            if end - columns.starts[record] <= _FEW_WINDOWS:
                for row in range(start, stop):
                    for column in range(columns.starts[record], end):
                        sums[record] += _weigh_pair(rows, np.uint64(row), columns, np.uint64(column), form, weights)
                continue
            for begin in range(columns.starts[record], end, _WORDS * WORD):
                for word in range(_WORDS):
                    fill_word(columns.keys, min(begin + word * WORD, end), end, form, planes, word)
                # So the strip meets its own windows once, the later ones twice, and the earlier ones not.
                later = min(start + _WORDS * WORD // strands, stop)
                for times, span in (1, (start, later)), (2, (later, stop)):
                    if counted:
                        strip = planes, found, shape[0], shape[1]
                        sums[record] += times * _weigh_counted(rows, span, columns, begin, strip, form, weights)
                    else:
                        for at in range(span[0], span[1], _CHUNK):
                            own = at, min(at + _CHUNK, span[1])
                            sums[record] += times * simd.total(weigh(rows, own, planes, form, weights, *shape, 0))
                start = later

    return window_pairs


RECORD_PAIRS = Operation(
    "record_pairs",
    _loop,
    lambda call: Launch(call.items, _THREADS),
    every(Key=KEY_TYPES, counted=[False, True]),
    {"THREADS": _THREADS},
)


def compared_norms(problem: Problem, device: Device) -> np.ndarray:
    """For integer weights, each row's sum with itself, by comparing all of its windows."""
    x, weights = problem.x, device.upload(np.array(problem.weights, np.int64))
    windows, sums = (x.listed_on(device), problem.columns.listed_on(device)), device.xp.empty(len(x), np.int64)
    shape = {"window": x.window, "classes": len(weights), "counted": x.is_weighted}
    device.run(RECORD_PAIRS, len(x), *windows, problem.strands, x.form, weights, sums, **shape)
    return device.download(sums)

"""K(x, x) for each record, which normalising needs, without the rest of the matrix."""

import functools
from dataclasses import replace
from typing import Any

import numpy as np

from gpukern.devices import Array, Device, Launch, Operation, every, jit, simd
from gpukern.errors import InputError
from gpukern.strings.bit_planes import WORD, fill_word, weigh
from gpukern.strings.planner import plan
from gpukern.strings.problem import Problem
from gpukern.strings.windows import KEY_TYPES, letter_masks

_WORDS = 8
_PART_LETTERS = {"cpu": 1 << 21, "cuda": 1 << 26}  # Records are taken in parts, which bounds the memory.
_PAIR_SECONDS = {"cpu": 1.5e-11, "cuda": 8e-11}  # To compare two windows, on one worker.
_INDEXING_SECONDS = 5e-4  # What indexing a record costs before any of the work is done.


@functools.cache
def _loop(window: int, classes: int) -> Any:
    @jit
    def window_pairs(
        first: int, last: int, keys: Array, starts: Array, ends: Array,
        other_keys: Array, other_starts: Array, other_ends: Array,
        bits: int, size: int, lows: int, tops: int, weights: Array, sums: Array,
    ) -> None:  # fmt: skip
        planes, zero = np.empty((window * size + 1, _WORDS), np.uint32), simd.full(_WORDS, 0, np.uint32)
        shape = simd.repeat(zero, window), simd.repeat(zero, classes)
        for record in range(first, last):
            own, end, sums[record] = keys[starts[record] : ends[record]], other_ends[record], 0
            for begin in range(other_starts[record], end, _WORDS * WORD):
                for word in range(_WORDS):
                    fill_word(other_keys, min(begin + word * WORD, end), end, bits, size, planes, word)
                for piece in range(0, len(own), 1 << 24):  # Keeps the 32-bit counters from overflowing.
                    sums[record] += simd.total(
                        weigh(own[piece : piece + (1 << 24)], planes, bits, size, weights, *shape, 0)
                    )

    return window_pairs


RECORD_PAIRS = Operation("record_pairs", _loop, lambda call: Launch(call.items, 128), every(Key=KEY_TYPES))


def _compare_windows(problem: Problem, partners: slice | np.ndarray, device: Device) -> np.ndarray:
    """For integer weights, each row's sum with its partner among the columns, by comparing all their windows."""
    x, rows = problem.x, problem.x.listed_on(device)
    columns = problem.columns.listed_on(device)[partners if isinstance(partners, slice) else device.upload(partners)]
    sums, weights = device.xp.empty(len(x), np.int64), device.upload(np.array(problem.weights, np.int64))
    letters = x.bits, problem.alphabet.size, *letter_masks(x.window, x.bits)
    windows = rows.keys, rows.starts, rows.ends, columns.keys, columns.starts, columns.ends
    device.run(RECORD_PAIRS, len(x), *windows, *letters, weights, sums, window=x.window, classes=len(weights))
    return device.download(sums)


def paired_values(problem: Problem, partners: np.ndarray, device: Device) -> np.ndarray:
    """The value of row i with column `partners[i]`, for each i."""
    with device.active():
        return np.sum([unit * _compare_windows(part, partners, device) for unit, part in problem.integer_parts()], 0)


def _by_index(problem: Problem, device: Device) -> np.ndarray:
    """The diagonals of the small squares along the diagonal."""
    method, n = plan(problem, device).method, len(problem.x)
    squares = [slice(at, min(at + method.lanes, n)) for at in range(0, n, method.lanes)]
    return np.concatenate([device.download(method.sums(square, square).diagonal()) for square in squares])


def _integer_diagonal(problem: Problem, device: Device) -> np.ndarray:
    """Comparing all windows takes the square of a record's length, so long records go through an index."""
    side, sums = problem.x, np.zeros(len(problem.x), np.int64)
    comparing = side.totals.astype(float) ** 2 * problem.strands * _PAIR_SECONDS[device.kind]
    indexed = comparing > _INDEXING_SECONDS * device.workers
    if indexed.any():
        long = side if indexed.all() else side[indexed]
        of_long = replace(problem.between(long, long), only_diagonal=True)
        unindexed = max(comparing[indexed].sum() / device.workers, comparing.max())
        if plan(of_long, device).seconds + len(long) * _INDEXING_SECONDS < unindexed:
            sums[indexed] = _by_index(of_long, device)
        else:
            indexed[:] = False
    short = np.flatnonzero(~indexed)
    part_numbers = np.cumsum(side.batch.lengths[short]) // _PART_LETTERS[device.kind]
    for records in np.split(short, np.flatnonzero(np.diff(part_numbers)) + 1) if len(short) else []:
        part = side if len(records) == len(side) else side[records]
        sums[records] = _compare_windows(problem.between(part, part), slice(None), device)
    return sums


def diagonal(problem: Problem, device: Device) -> np.ndarray:
    """Each row's value with itself, as float64."""
    with device.active():
        parts = problem.between(problem.x, problem.x).integer_parts()
        return np.sum([unit * _integer_diagonal(part, device) for unit, part in parts], axis=0)


def row_norms(problem: Problem, device: Device) -> np.ndarray:
    """Each row's value with itself; infinite for one without windows, so that dividing gives zero."""
    norms = diagonal(problem, device)
    norms[problem.x.totals == 0] = np.inf
    if (norms <= 0).any():
        record = int(norms.argmin())
        raise InputError(f"cannot normalise: {problem.x.batch.label(record)} scores {norms[record]:g} with itself")
    return norms


def normalized(problem: Problem, device: Device) -> Problem:
    """The problem with its norms."""
    rows = row_norms(problem, device)
    return replace(problem, norms=(rows, rows if problem.symmetric else row_norms(problem.transposed(), device)))

"""K(x, x) for each record, which normalising needs, without the rest of the matrix."""

import functools
from dataclasses import replace
from typing import Any

import numpy as np

from gpukern.devices import Array, Device, Launch, Operation, every, jit, simd
from gpukern.errors import InputError
from gpukern.sequences import grouped, offsets_of
from gpukern.strings.bit_planes import WORD, fill_word, weigh
from gpukern.strings.planner import plan
from gpukern.strings.problem import Problem
from gpukern.strings.windows import KEY_TYPES, KeyFormat, Windows

_WORDS = 8  # Of the bit planes, on the CPU.
_THREADS = 128  # Of a CUDA block.
_CHUNK = 1 << 24  # More windows at once could overflow the bit planes' 32-bit counters.
_PART_LETTERS = {"cpu": 1 << 21, "cuda": 1 << 26}  # Records are taken in parts, which bounds the memory.
_PAIR_SECONDS = {"cpu": 1.5e-11, "cuda": 8e-11}  # To compare two windows, on one worker.
_INDEXING_SECONDS = 5e-4  # What indexing a record costs before any of the work is done.


@functools.cache
def _loop(window: int, classes: int) -> Any:
    @jit
    def window_pairs(
        first: int, last: int, rows: Windows, columns: Windows, form: KeyFormat, weights: Array, sums: Array
    ) -> None:
        planes, zero = np.empty((window * form.size + 1, _WORDS), np.uint32), simd.full(_WORDS, 0, np.uint32)
        shape = simd.repeat(zero, window), simd.repeat(zero, classes)
        for record in range(first, last):
            keys, end, sums[record] = rows.keys[rows.starts[record] : rows.ends[record]], columns.ends[record], 0
            for begin in range(columns.starts[record], end, _WORDS * WORD):
                for word in range(_WORDS):
                    fill_word(columns.keys, min(begin + word * WORD, end), end, form, planes, word)
                for at in range(0, len(keys), _CHUNK):
                    sums[record] += simd.total(weigh(keys[at : at + _CHUNK], planes, form, weights, *shape, 0))

    return window_pairs


RECORD_PAIRS = Operation(
    "record_pairs", _loop, lambda call: Launch(call.items, _THREADS), every(Key=KEY_TYPES), {"THREADS": _THREADS}
)


def _compare_windows(problem: Problem, partners: slice | np.ndarray, device: Device) -> np.ndarray:
    """For integer weights, each row's sum with its partner among the columns, by comparing all their windows."""
    x, rows = problem.x, problem.x.listed_on(device)
    columns = problem.columns.listed_on(device).of(partners if isinstance(partners, slice) else device.upload(partners))
    sums, weights = device.xp.empty(len(x), np.int64), device.upload(np.array(problem.weights, np.int64))
    device.run(RECORD_PAIRS, len(x), rows, columns, x.form, weights, sums, window=x.window, classes=len(weights))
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
    for records in (short[run] for run in grouped(offsets_of(side.batch.lengths[short]), _PART_LETTERS[device.kind])):
        part = side if len(records) == len(side) else side[records]
        sums[records] = _compare_windows(problem.between(part, part), slice(None), device)
    return sums


def diagonal(problem: Problem, device: Device) -> np.ndarray:
    """Each row's value with itself, as float64."""
    with device.active():
        parts = problem.between(problem.x, problem.x).integer_parts()
        return np.sum([unit * _integer_diagonal(part, device) for unit, part in parts], axis=0)


def _row_norms(problem: Problem, device: Device) -> np.ndarray:
    """Each row's value with itself; infinite for one without windows, so that dividing gives zero."""
    norms = diagonal(problem, device)
    norms[problem.x.totals == 0] = np.inf
    if (norms <= 0).any():
        record = int(norms.argmin())
        raise InputError(f"cannot normalise: {problem.x.batch.label(record)} scores {norms[record]:g} with itself")
    return norms


def normalized(problem: Problem, device: Device) -> Problem:
    """The problem with its norms."""
    rows = _row_norms(problem, device)
    return replace(problem, norms=(rows, rows if problem.symmetric else _row_norms(problem.transposed(), device)))

"""K(x, x) for each record, which normalising needs, without the rest of the matrix."""

import functools
from dataclasses import replace
from typing import Any

import numpy as np

from gpukern.checks import real_number
from gpukern.devices import (
    Array,
    CpuDevice,
    Device,
    DeviceLike,
    Launch,
    Operation,
    ceil_div,
    choose_device,
    every,
    inline,
    jit,
    simd,
)
from gpukern.errors import InputError
from gpukern.sequences import AlphabetLike, SequencesLike, grouped, offsets_of, slices
from gpukern.strings.bit_planes import WORD, fill_word, near_bits, weigh
from gpukern.strings.kernels import DEFAULT_KERNEL, Kernel
from gpukern.strings.planner import plan
from gpukern.strings.problem import Problem
from gpukern.strings.squares import squaring_seconds, summed_squares
from gpukern.strings.stacked import stacked_norms, stacking_pays
from gpukern.strings.windows import KEY_TYPES, KeyFormat, Windows, nonzero_fields, weight_at

_WORDS = 8  # Of the bit planes, on the CPU.
_THREADS = 128  # Of a CUDA block.
_CHUNK = 1 << 24  # More windows at once could overflow the bit planes' 32-bit counters.
_PART_LETTERS = {"cpu": 1 << 21, "cuda": 1 << 26}  # Records are taken in parts, which bounds the memory.
_PAIR_SECONDS = {
    "cpu": 1e-11 if simd.HAS_AVX512 else 2e-11,
    "cuda": 4e-11,
}  # For a pair of one record's windows, on one worker.
_INDEXING_SECONDS = 5e-4  # What indexing a square costs before any of the work is done.
_PLANNING_SECONDS = 5e-3
_MOST_LANES = 32  # Records that share an index.
_FEW_WINDOWS = 24  # So few are not worth their planes.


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
        first: int,
        last: int,
        rows: Windows,
        columns: Windows,
        strands: int,
        form: KeyFormat,
        weights: Array,
        sums: Array,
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


def _compare_windows(problem: Problem, device: Device) -> np.ndarray:
    """For integer weights, each row's sum with itself, by comparing all of its windows."""
    x, weights = problem.x, device.upload(np.array(problem.weights, np.int64))
    windows, sums = (x.listed_on(device), problem.columns.listed_on(device)), device.xp.empty(len(x), np.int64)
    shape = {"window": x.window, "classes": len(weights), "counted": x.is_weighted}
    device.run(RECORD_PAIRS, len(x), *windows, problem.strands, x.form, weights, sums, **shape)
    return device.download(sums)


def _comparing_seconds(problem: Problem, device: Device) -> np.ndarray:
    """For each row, the time that one worker takes to compare all of its windows."""
    return problem.x.totals.astype(float) ** 2 * problem.strands * _PAIR_SECONDS[device.kind]


def _of_records(problem: Problem, records: np.ndarray) -> Problem:
    side = problem.x if len(records) == len(problem.x) else problem.x[records]
    return replace(problem.between(side, side), only_diagonal=True)


def _long_diagonal(problem: Problem, device: Device) -> np.ndarray | None:
    """For records of about one length, unless comparing all of their windows is the quickest way."""
    n, comparing = len(problem.x), _comparing_seconds(problem, device)
    rival, squaring = max(comparing.sum() / device.workers, comparing.max()), squaring_seconds(problem)
    if rival < _PLANNING_SECONDS:
        return None
    method = min((plan(problem, each).method for each in {device, device.host}), key=lambda method: method.seconds)
    if min(rival, squaring) < method.seconds + ceil_div(n, method.lanes) * _INDEXING_SECONDS:
        return summed_squares(problem) if squaring < rival else None
    squares = (method.sums(records, records) for records in slices(0, n, method.lanes))
    return np.concatenate([method.device.download(square.diagonal()) for square in squares])


def _integer_diagonal(problem: Problem, device: Device) -> np.ndarray:
    """Comparing all windows takes the square of a record's length, so long records have ways of their own."""
    side, sums = problem.x, np.zeros(len(problem.x), np.int64)
    is_long = _comparing_seconds(problem, device) > _INDEXING_SECONDS / _MOST_LANES * device.workers
    sizes = np.frexp(side.totals)[1] // 2  # Lengths that differ up to four times are planned together.
    for size in np.unique(sizes[is_long]):
        records = np.flatnonzero(is_long & (sizes == size))
        found = _long_diagonal(_of_records(problem, records), device)
        sums[records], is_long[records] = (0, False) if found is None else (found, True)
    short = np.flatnonzero(~is_long)
    if device.kind == "cpu" and stacking_pays(problem, short):
        sums[short] = stacked_norms(problem, short)
        return sums
    for run in grouped(offsets_of(side.batch.lengths[short]), _PART_LETTERS[device.kind]):
        sums[short[run]] = _compare_windows(_of_records(problem, short[run]), device)
    return sums


def diagonal(problem: Problem, device: Device) -> np.ndarray:
    """Each row's value with itself: int64 if the weights are whole numbers, and otherwise float64."""
    own = problem.between(problem.x, problem.x)
    with device.active():
        parts = [(unit, _integer_diagonal(part, device)) for unit, part in own.integer_parts()]
    return parts[0][1] if own.is_whole else np.sum([unit * sums for unit, sums in parts], axis=0)


def row_norms(problem: Problem, device: Device) -> np.ndarray:
    """Each row's value with itself; infinite for one without windows, so that dividing gives zero."""
    norms = diagonal(problem, device).astype(np.float64)
    norms[problem.x.totals == 0] = np.inf
    if (norms <= 0).any():
        record = int(norms.argmin())
        raise InputError(f"cannot normalise: {problem.x.batch.label(record)} scores {norms[record]:g} with itself")
    return norms


def checked_gamma(gamma: float | None) -> float | None:
    return None if gamma is None else real_number("gamma", gamma, above=True)


def normalized(problem: Problem, device: Device, gamma: float | None = None) -> Problem:
    """The problem with its norms, and with `gamma` the RBF of that."""
    gamma, rows = checked_gamma(gamma), row_norms(problem, device)
    columns = rows if problem.symmetric else row_norms(problem.transposed(), device)
    return replace(problem, norms=(rows, columns), gamma=gamma)


def kernel_diagonal(
    x: SequencesLike,
    kernel: Kernel = DEFAULT_KERNEL,
    alphabet: AlphabetLike | None = None,
    device: DeviceLike = "auto",
    threads: int | None = None,
) -> np.ndarray:
    """Each record's value with itself: the diagonal of `kernel_matrix`, in time linear in the number of records."""
    problem = Problem.from_user(kernel, x, None, alphabet, CpuDevice(threads))
    seconds = float(_comparing_seconds(problem, problem.host).sum())
    return diagonal(problem, choose_device(device, threads, seconds))

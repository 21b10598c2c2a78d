"""K(x, x) for each record, which normalising needs, without the rest of the matrix."""

import functools
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from gpukern.devices import Array, Device, Launch, Operation, every, jit, simd
from gpukern.errors import InputError
from gpukern.strings.bit_planes import WORD, fill_word, weigh
from gpukern.strings.bounds import integer_terms
from gpukern.strings.kernels import Kernel
from gpukern.strings.methods import Job
from gpukern.strings.planner import plan
from gpukern.strings.windows import KEY_TYPES, Side, letter_masks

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


def paired_sums(x: Side, y: Side, partners: Any, weights: Sequence[int], device: Device) -> np.ndarray:
    """The sum of weights between each record of x and its partner in y, by comparing all their windows."""
    rows = x.listed_on(device)
    columns = y.listed_on(device)[partners if isinstance(partners, slice) else device.upload(partners)]
    sums, letters = (
        device.xp.empty(len(x), np.int64),
        (x.bits, x.batch.alphabet.size, *letter_masks(x.window, x.bits)),
    )
    windows = rows.keys, rows.starts, rows.ends, columns.keys, columns.starts, columns.ends
    shape = {"window": x.window, "classes": len(weights)}
    device.run(RECORD_PAIRS, len(x), *windows, *letters, device.upload(np.array(weights, np.int64)), sums, **shape)
    return device.download(sums)


def _by_index(job: Job, device: Device) -> np.ndarray:
    """The diagonals of the small squares along the diagonal."""
    method = plan(job, device).method
    squares = [slice(at, min(at + method.lanes, len(job.x))) for at in range(0, len(job.x), method.lanes)]
    return np.concatenate([device.download(method.sums(square, square).diagonal()) for square in squares])


def _integer_diagonal(side: Side, weights: Sequence[int], strands: int, device: Device) -> np.ndarray:
    sums = np.zeros(len(side), np.int64)
    all_pairs = side.totals.astype(float) ** 2 * strands * _PAIR_SECONDS[device.kind]
    indexed = all_pairs > _INDEXING_SECONDS * device.workers
    if indexed.any():
        long = side if indexed.all() else side[indexed]
        job = Job(long, long, weights, strands, diagonal=True)
        unindexed = max(all_pairs[indexed].sum() / device.workers, all_pairs.max())
        if plan(job, device).seconds + len(long) * _INDEXING_SECONDS < unindexed:
            sums[indexed] = _by_index(job, device)
        else:
            indexed[:] = False
    short = np.flatnonzero(~indexed)
    part_numbers = np.cumsum(side.batch.lengths[short]) // _PART_LETTERS[device.kind]
    for records in np.split(short, np.flatnonzero(np.diff(part_numbers)) + 1) if len(short) else []:
        part = side if len(records) == len(side) else side[records]
        sums[records] = paired_sums(part, part.with_reverse if strands == 2 else part, slice(None), weights, device)
    return sums


def diagonal(side: Side, weights: Sequence[Fraction], strands: int, device: Device) -> np.ndarray:
    """Each record's value with itself, as float64."""
    with device.active():
        terms = integer_terms(side, side, weights, strands)
        return np.sum([unit * _integer_diagonal(side, part, strands, device) for unit, part in terms], axis=0)


def norms_of(side: Side, kernel: Kernel, device: Device) -> np.ndarray:
    """Each record's value with itself; infinite for one without windows, so that dividing gives zero."""
    norms = diagonal(side, kernel.distance_weights(side.batch.alphabet), 1 + kernel.both_strands, device)
    norms[side.totals == 0] = np.inf
    if (norms <= 0).any():
        record = int(norms.argmin())
        raise InputError(f"cannot normalise: {side.batch.label(record)} scores {norms[record]:g} with itself")
    return norms

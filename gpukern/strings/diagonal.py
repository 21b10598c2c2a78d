"""K(x, x) for each record, which normalising needs, without the rest of the matrix."""

from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from gpukern.devices import Array, Device, Launch, Operation, every, jit, simd
from gpukern.strings.bounds import integer_terms
from gpukern.strings.methods import Job
from gpukern.strings.planner import plan
from gpukern.strings.windows import KEY_TYPES, Side, distances, letter_masks

_LANES = 16
_LANE_NUMBERS = np.arange(_LANES, dtype=np.uint32)
_STRETCH = 1024  # Windows scanned before their matches are added.
_PAIR_SECONDS = {"cpu": 1.2e-10, "cuda": 8e-11}  # To compare two windows, on one worker.
_INDEXING_SECONDS = 5e-4  # What indexing a record costs before any of the work is done.


@jit
def _all_pairs(
    first: int, last: int, keys: Array, counts: Array, starts: Array, ends: Array,
    other_keys: Array, other_counts: Array, other_starts: Array, other_ends: Array,
    lows: int, tops: int, weights: Array, sums: Array,
) -> None:  # fmt: skip
    matches, lane_numbers = np.empty(_STRETCH + _LANES, np.uint32), simd.load(_LANE_NUMBERS, 0, _LANES)
    for record in range(first, last):
        total = 0
        for begin in range(other_starts[record], other_ends[record], _STRETCH):
            size, own_counts = min(_STRETCH, other_ends[record] - begin), other_counts[begin:]
            for i in range(starts[record], ends[record]):
                key, found, score = keys[i], np.uint64(0), 0
                for at in range(0, size, _LANES):
                    distance = distances(simd.load(other_keys, begin + at, _LANES) ^ key, lows, tops)
                    wanted = (distance < len(weights)) & (lane_numbers < size - at)
                    simd.store(matches, found, simd.compress(wanted, (lane_numbers + at) << 8 | distance))
                    found += simd.popcount(simd.bits(wanted))
                for match in matches[:found]:
                    score += weights[match & np.uint32(255)] * own_counts[match >> np.uint32(8)]
                total += score * counts[i]
        sums[record] = total


WINDOW_PAIRS = Operation(
    "window_pairs", _all_pairs, lambda call: Launch(call.items, 128), every(Key=KEY_TYPES)
)


def _by_all_pairs(job: Job, records: np.ndarray, device: Device) -> np.ndarray:
    rows = job.x.distinct[records].on(device)
    columns = job.columns.distinct[records].on(device) if job.strands == 2 else rows
    sums, weights = device.xp.empty(len(records), np.int64), device.upload(np.array(job.weights, np.int64))
    masks = letter_masks(job.x.window, job.x.bits)
    device.run(WINDOW_PAIRS, len(records), *rows.arrays, *columns.arrays, *masks, weights, sums)
    return device.download(sums)


def _by_index(job: Job, device: Device) -> np.ndarray:
    """The diagonals of the small squares along the diagonal."""
    method = plan(job, device).method
    squares = [slice(at, min(at + method.lanes, len(job.x))) for at in range(0, len(job.x), method.lanes)]
    return np.concatenate([device.download(method.sums(square, square).diagonal()) for square in squares])


def _integer_diagonal(job: Job, device: Device) -> np.ndarray:
    sums = np.zeros(len(job.x), np.int64)
    all_pairs = job.x.distinct.sizes.astype(float) ** 2 * job.strands * _PAIR_SECONDS[device.kind]
    indexed = all_pairs > _INDEXING_SECONDS * device.workers
    if indexed.any():
        long = Side(job.x.batch[indexed], job.x.window, job.x.host)
        long_job = Job(long, long, job.weights, job.strands, diagonal=True)
        unindexed = max(all_pairs[indexed].sum() / device.workers, all_pairs.max())
        if plan(long_job, device).seconds + len(long) * _INDEXING_SECONDS < unindexed:
            sums[indexed] = _by_index(long_job, device)
        else:
            indexed[:] = False
    if not indexed.all():
        sums[~indexed] = _by_all_pairs(job, np.flatnonzero(~indexed), device)
    return sums


def diagonal(side: Side, weights: Sequence[Fraction], strands: int, device: Device) -> np.ndarray:
    """Each record's value with itself, as float64."""
    with device.active():
        terms = integer_terms(side, side, weights, strands)
        return np.sum(
            [unit * _integer_diagonal(Job(side, side, w, strands), device) for unit, w in terms], axis=0
        )

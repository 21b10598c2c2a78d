"""The norms of a batch of any size.

Normalised scoring is all norms, so short records get an operation that reads their letters directly. Along a diagonal
of a record against itself, the distance between two windows follows from the last by one letter in and one out.
"""

import numpy as np

from gpukern.devices import Array, Device, Launch, Operation, ceil_div, inline, jit, simd
from gpukern.errors import InputError
from gpukern.sequences import Sequences
from gpukern.strings.diagonal import diagonal
from gpukern.strings.kernels import MAX_WINDOW, Kernel
from gpukern.strings.operator.records import PART_LETTERS, parts
from gpukern.strings.windows import Side

SHORT = 2048  # Longer records are left to the methods that index them. operator_norms.cu has the same limit.
_LANES, _ROWS = 64, 255  # Diagonals at a time, and the most steps along them that byte counters can follow.
_ABSENT = 128  # Added to the distance of a window that holds an unknown letter or lies outside the record.
_WARPS = 4


@inline
def _count_pairs(
    letters: Array, absent: Array, other: int, shift: int, windows: int, window: int, times: int, distances: Array,
    pairs: Array,
) -> None:  # fmt: skip
    """Count by distance the pairs of window i of the record and window i + shift + lane of the strand `other`."""
    zero = simd.full(_LANES, 0, np.uint8)
    begin, end = max(0, 1 - _LANES - shift), min(windows, windows - shift)
    shift += _LANES
    running = zero
    for i in range(begin, begin + window - 1):
        running += simd.convert(
            simd.load(letters, (other, i + shift), _LANES) != letters[0, i + _LANES], np.uint8
        )
    for top in range(begin, end, _ROWS):
        rows = min(_ROWS, end - top)
        for row in range(rows):
            i, own = top + row + shift, np.uint64(top + row + _LANES)
            entering = (
                simd.load(letters, (other, i + window - 1), _LANES) != letters[0, own + np.uint64(window - 1)]
            )
            running = simd.where(entering, running + 1, running)
            simd.store(distances, (row, 0), running | simd.load(absent, (other, i), _LANES) | absent[0, own])
            running = simd.where(
                simd.load(letters, (other, i), _LANES) != letters[0, own], running - 1, running
            )
        for distance in range(0, len(pairs), 3):  # Three counters at a time keep the adders busy.
            a = b = c = zero
            for row in range(rows):
                found = simd.load(distances, (row, 0), _LANES)
                a = simd.where(found == distance, a + 1, a)
                b = simd.where(found == distance + 1, b + 1, b)
                c = simd.where(found == distance + 2, c + 1, c)
            for more, counter in enumerate((a, b, c)):
                if distance + more < len(pairs):
                    pairs[distance + more] += times * np.int64(simd.total(simd.convert(counter, np.uint16)))


@jit
def _self_pairs(
    first: int,
    last: int,
    codes: Array,
    starts: Array,
    ends: Array,
    window: int,
    size: int,
    strands: int,
    pairs: Array,
) -> None:
    """Add to zeros each record's pairs of windows at each distance, other than a window with itself."""
    letters = np.zeros(
        (2, SHORT + 2 * _LANES + MAX_WINDOW), np.uint8
    )  # Each strand, after a margin of _LANES.
    absent, distances = np.empty_like(letters), np.empty((_ROWS + 1, _LANES), np.uint8)
    distances = distances.ravel()[np.int64(-distances.ctypes.data & 63) :][: _ROWS * _LANES].reshape(
        _ROWS, _LANES
    )
    for record in range(first, last):
        own = codes[starts[record] : ends[record]]
        windows, known = len(own) - window + 1, 0
        for i in range(len(own) + 2 * _LANES):
            absent[0, i] = absent[1, i] = _ABSENT
        for i in range(len(own)):
            letters[0, i + _LANES], letters[1, np.uint64(len(own) - 1 - i + _LANES)] = own[i], 3 - own[i]
            known = known + 1 if own[i] < size else 0
            if known >= window:
                absent[0, np.uint64(i - window + 1 + _LANES)] = absent[
                    1, np.uint64(len(own) - 1 - i + _LANES)
                ] = 0
        for other in range(strands if windows > 0 else 0):
            for shift in range(
                1 - windows if other else 1, windows, _LANES
            ):  # One strand's pairs are symmetric.
                _count_pairs(
                    letters, absent, other, shift, windows, window, 2 - other, distances, pairs[record]
                )


SELF_PAIRS = Operation(
    "operator_norms", _self_pairs, lambda call: Launch(ceil_div(call.items, _WARPS), 32 * _WARPS)
)


def _of_short_records(
    part: Sequences, records: np.ndarray, kernel: Kernel, weights: np.ndarray, device: Device
) -> Array:
    with device.active():
        arrays = (
            np.require(part.codes, requirements=["C", "W"]),
            part.offsets[records],
            part.offsets[records + 1],
        )
        pairs = device.xp.zeros((len(records), len(weights)), np.int32)
        shape = kernel.window, part.alphabet.size, 1 + kernel.both_strands
        device.run(SELF_PAIRS, len(records), *map(device.upload, arrays), *shape, pairs)
        return (device.download(pairs) * weights).sum(axis=1)


def scales_of(side: Side, kernel: Kernel, normalize: bool, device: Device) -> np.ndarray:
    """What each record's values are multiplied by: 1 / sqrt(K(x, x)) to normalise, and 0 without windows."""
    if not normalize:
        return np.ones(len(side))
    weights = kernel.distance_weights(side.batch.alphabet)
    norms = side.totals * float(weights[0])
    for records, part in parts(side.batch, 4 * PART_LETTERS[device.kind]):
        own, long = norms[records], part.lengths > SHORT
        own[~long] += _of_short_records(part, np.flatnonzero(~long), kernel, np.array(weights, float), device)
        if long.any():
            own[long] = diagonal(
                Side(part[long], side.window, side.host), weights, 1 + kernel.both_strands, device
            )
    norms[side.totals == 0] = np.inf
    if (norms <= 0).any():
        record = int(norms.argmin())
        raise InputError(f"cannot normalise: {side.batch.label(record)} scores {norms[record]:g} with itself")
    return norms**-0.5

"""The operation that computes rows of emissions. Its items are pieces of records. CUDA's is emission_rows.cu.

The tracks are independent given the state, so a row's logarithms are a sum over the tracks that are not missing. The
CPU takes the states four at a time, and then the exponentials of a whole tile of rows together.
"""

from typing import Any, NamedTuple

import numpy as np

from gpukern.devices import Array, Launch, Operation, ceil_div, every, inline, jit, simd
from gpukern.devices.simd import fma, get, keep_loops, load, maximum, put, store, where
from gpukern.hmm.probabilities import LN2, exp_lanes

PROBABILITIES, LOGS, UNSHIFTED = range(3)  # What is written. The first two are shifted.
BAND = 4
THREADS = 128
VALUE_TYPES = np.uint8, np.int32, np.float32, np.float64
LEAST_LOG = -1e140  # Sums of these are still finite. Only precomputed log-likelihoods can be lower.
_WIDE, _TILE = 16, 2048  # The values that are exponentiated at once; and that stay in the cache until then.


class Formula(NamedTuple):
    """A family's log density for one track, in one of three forms. The last axis is the states, in whole bands."""

    # [track, 3, state]: for the value x it is a + b (x − c)², where the rows are a, b and c.
    quadratic: Array | None = None
    lookup: Array | None = None  # [track, level, state]: the values are levels.
    columns: Array | None = None  # [state]: the values are the log densities, and the state's are in this column.


class Pieces(NamedTuple):
    bounds: Array  # Positions in the batch. The first row of the values is for the first of them.
    shifts: Array  # Gets the sum of each piece's shifts.


def in_bands(by_state: np.ndarray) -> np.ndarray:
    """The array with its last axis filled up to whole bands by copies of the last state, which change no maximum."""
    states = by_state.shape[-1]
    return np.ascontiguousarray(by_state[..., np.arange(BAND * ceil_div(states, BAND)).clip(max=states - 1)])


def tile_for(states: int) -> int:
    """How many states a CUDA thread takes at once. The formula's padding must fill the last tile."""
    return 2 if states <= 2 else BAND * (2 - ceil_div(states, BAND) % 2)


@inline
def _log_row(values: Any, row: int, quadratic: Any, lookup: Any, columns: Any, logs: Any, bands: int) -> float:
    """Write the logarithms of one position, and give the largest."""
    keep_loops()
    tracks, top = values.shape[1], simd.full(BAND, -np.inf, np.float64)
    if columns is not None:
        missing = False
        for track in range(tracks):
            missing |= np.isnan(get(values, (row, track)))
        for state in range(len(columns)):
            value = 0.0 if missing else get(values, (row, get(columns, state)))
            put(logs, state, max(value, LEAST_LOG) if value > -np.inf else value)
    for band in range(bands):
        total = simd.full(BAND, 0.0, np.float64)
        if columns is not None:
            total = load(logs, BAND * band, BAND)
        if lookup is not None:
            for track in range(tracks):
                total += load(lookup, (track, get(values, (row, track)), BAND * band), BAND)
        if quadratic is not None:
            for track in range(tracks):
                value = get(values, (row, track))
                if not np.isnan(value):
                    distance = load(quadratic, (track, 2, BAND * band), BAND) - value
                    scaled = distance * load(quadratic, (track, 1, BAND * band), BAND)
                    total += fma(scaled, distance, load(quadratic, (track, 0, BAND * band), BAND))
        store(logs, BAND * band, total)
        top = maximum(total, top)
    return simd.largest(top)


@inline
def _write_tile(tile: Any, first: int, last: int, kind: int, out: Any, move: int) -> None:
    """Write `tile[first:last]` to `out`, `move` places further on. Whole vectors may be read past `last`."""
    keep_loops()
    for at in range(first, last, _WIDE):
        vector = load(tile, at, _WIDE)
        if kind == PROBABILITIES:
            vector = where(vector > -np.inf, exp_lanes(vector), -0.0)
        if at + _WIDE <= last:
            store(out, (0, at + move), vector)  # It is contiguous, so its first row runs on into the others.
        else:
            store(tile, at, vector)
            for place in range(at, last):
                put(out, (0, place + move), get(tile, place))


@jit
def _rows(first: int, last: int, values: Any, formula: Any, pieces: Any, kind: int, origin: int, out: Any) -> None:
    """`out` begins at the position `origin`, and may cover only a part of the first piece and of the last."""
    keep_loops()
    (bounds, shifts), states = pieces, out.shape[1]
    bands, at_once = (states + BAND - 1) // BAND, max(1, _TILE // states)
    logs, tile = simd.scratch(BAND * bands, np.float64), simd.scratch(at_once * states + _WIDE, np.float64)
    for piece in range(first, last):
        total = 0.0
        for start in range(bounds[piece], bounds[piece + 1], at_once):
            count, row = min(at_once, bounds[piece + 1] - start), start - bounds[0]
            for i in range(count):
                top = _log_row(values, row + i, formula.quadratic, formula.lookup, formula.columns, logs, bands)
                shift = top if top > -np.inf else 0.0
                total += shift
                shift = 0.0 if kind == UNSHIFTED else shift
                for band in range(bands):  # The padding is overwritten by the next row.
                    store(tile, i * states + BAND * band, load(logs, BAND * band, BAND) - shift)
            low, high = max(origin - start, 0), min(origin + len(out) - start, count)
            _write_tile(tile, low * states, high * states, kind, out, (start - origin) * states)
        shifts[piece] = total


EMISSION_ROWS = Operation(
    "emission_rows",
    _rows,
    lambda call: Launch(ceil_div(call.items, THREADS // 32), THREADS),
    every(Value=VALUE_TYPES, tile=(2, BAND, 2 * BAND)),
    {"PROBABILITIES": PROBABILITIES, "UNSHIFTED": UNSHIFTED, "THREADS": THREADS, "LEAST_LOG": LEAST_LOG, "LN2": LN2},
)

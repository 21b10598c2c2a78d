"""Numbering what a batch holds, so that an engine can look its emissions up in a table.

For sequences, a position's *observation* is its symbol and context. With M symbols and C = M ** order contexts, it is:

    context * M + symbol    after a whole and known context
    C * M + symbol          after an incomplete or unknown context, which uses the mean row (only if order > 0)
    the last number         for a missing symbol, which has probability 1 in every state

At order 0 the observations are the codes themselves. For counts, each value is first replaced by its *level*. If the
batch then has few distinct rows, those are its observations.
"""

from typing import Any, NamedTuple

import numpy as np

from gpukern.devices import Array, CpuDevice, jit, simd
from gpukern.errors import InputError
from gpukern.sequences import Sequences, Tracks, on_host

_MOST_DIRECT_LEVELS = 4096  # Up to here every count has a level. Beyond, only those that occur have.
_MOST_KEYS = 1 << 24  # Rows are numbered through a table with this many entries at most.
_MOST_DISTINCT_ROWS, _LEAST_USES = 1 << 16, 8  # A table of more rows, or of rows used less often, would not pay.
_SAMPLE, _MOST_NEW = 1000, 0.9  # The rows are not numbered if more than this share of so many are distinct.
_LEAST_FOR_THREADS = 1 << 17


def observation_count(symbols: int, order: int) -> int:
    return (symbols**order + (order > 0)) * symbols + 1


@jit
def _observe(first: int, last: int, codes: Any, offsets: Any, symbols: int, order: int, observations: Any) -> None:
    contexts = symbols**order
    record, above = 0, len(offsets)
    while above - record > 1:  # Find the record of `first`. np.searchsorted takes too long to compile.
        middle = (record + above) // 2
        record, above = (middle, above) if offsets[middle] <= first else (record, middle)
    context = known = 0  # The context holds `known` symbols so far.
    for place in range(max(offsets[record], first - order), last):
        while place == offsets[record + 1]:
            record += 1
            context = known = 0
        code = codes[place]
        if code == symbols:
            observation = (contexts + 1) * symbols
            context = known = 0
        elif known < order:
            observation = contexts * symbols + code
            context = context * symbols + code
            known += 1
        else:
            observation = context * symbols + code
            context = observation - codes[place - order] * contexts  # The oldest symbol leaves it.
        if place >= first:
            observations[place] = observation


def observations_of(batch: Sequences, order: int, host: CpuDevice) -> np.ndarray:
    """The observation at each position: uint8 at order 0, and otherwise int32."""
    if order == 0:
        return batch.codes
    observations = np.empty(len(batch.codes), np.int32)
    host.split(_observe, len(observations), batch.codes, batch.offsets, batch.alphabet.size, order, observations)
    return observations


def index_dtype(count: float) -> type[np.integer]:
    """What the engines take for numbers below `count`."""
    return np.uint8 if count <= 256 else np.int32


class Levels(NamedTuple):
    """The counts that a batch may hold, in rising order, and each value's place among them. NaN comes after them."""

    counts: np.ndarray
    indices: Array  # Positions × tracks, where the values are.


def _on_threads(host: CpuDevice, loop: Any, items: int, *arguments: Any) -> None:
    if items < _LEAST_FOR_THREADS:
        loop(0, items, *arguments)
    else:
        host.split(loop, items, *arguments)


@jit
def _as_levels(first: int, last: int, values: Any, missing: int, levels: Any, has_fractions: Any) -> None:
    fractions = False
    for place in range(np.uint64(first), np.uint64(last)):
        value = values[place]
        level = np.int32(value if value == value else missing)
        levels[place], fractions = level, fractions | (value > level)
    if fractions:
        has_fractions[0] = True


def levels_of(batch: Tracks, host: CpuDevice) -> Levels:
    """The values must not be negative, and are refused here unless they are whole."""
    values, (_, greatest, has_missing) = batch.values, batch.extremes
    has_fractions = np.array([values.dtype.kind == "f"])  # Whether any may have. The loop finds out for sure.
    indices: Array
    counts = np.arange(min(greatest, _MOST_DIRECT_LEVELS) + 1)
    if isinstance(values, np.ndarray) and values.dtype != np.uint8 and greatest < _MOST_KEYS:
        indices, has_fractions[0], missing = np.empty(values.shape, index_dtype(greatest + 2)), False, int(greatest) + 1
        flat = np.broadcast_to(values.ravel(), values.size)
        _on_threads(host, _as_levels, values.size, flat, missing, indices.ravel(), has_fractions)
        if greatest > _MOST_DIRECT_LEVELS:
            distinct, ranks = ranked(indices.ravel(), missing + 1)
            counts, indices = distinct[distinct < missing].astype(np.float64), ranks.reshape(values.shape)
    elif greatest > _MOST_DIRECT_LEVELS:
        distinct = np.unique(np.where(np.isnan(values), 0, values) if has_missing else values)
        counts, indices = on_host(distinct).astype(np.float64), np.searchsorted(distinct, values)
    else:
        indices = np.where(np.isnan(values), len(counts), values) if has_missing else values
    if has_fractions[0] and (fractions := np.floor(values) < values).any():
        raise InputError(f"{batch.first_of(fractions)}, which is not a count; round the values, or use a Gaussian")
    return Levels(counts, indices.astype(index_dtype(len(counts) + 1), copy=False))


def ranked(keys: np.ndarray, bound: int) -> tuple[np.ndarray, np.ndarray]:
    """The distinct keys, which are all below `bound`, and each key's place among them."""
    if bound > min(_MOST_KEYS, 16 * len(keys)):
        return np.unique(keys, return_inverse=True)
    occurs = np.zeros(bound, bool)
    occurs[keys] = True
    return np.flatnonzero(occurs), (occurs.cumsum(dtype=np.int32) - 1)[keys]


class DistinctRows(NamedTuple):
    rows: np.ndarray  # Observations × tracks, of levels. Some may not occur.
    observations: np.ndarray


@jit
def _as_numbers(first: int, last: int, digits: Any, powers: Any, numbers: Any) -> None:
    simd.keep_loops()
    for row in range(first, last):
        number = 0
        for column in range(digits.shape[1]):
            number += simd.get(powers, column) * simd.get(digits, (row, column))
        simd.put(numbers, row, number)


def distinct_rows(levels: Levels, has_missing: bool, host: CpuDevice) -> DistinctRows | None:
    """The rows as observations, or None if there are too many, or they are not on the host."""
    indices, radix = levels.indices, len(levels.counts) + has_missing
    (positions, tracks), bound = indices.shape, radix ** indices.shape[1]
    most = min(max(positions // _LEAST_USES, 256), _MOST_DISTINCT_ROWS)
    if not isinstance(indices, np.ndarray) or bound > (most if tracks == 1 else _MOST_KEYS):
        return None
    is_sparse, powers = bound > min(most, _MOST_DIRECT_LEVELS), radix ** np.arange(tracks)[::-1]
    if is_sparse and len(np.unique(sample := indices[:: positions // _SAMPLE + 1] @ powers)) > _MOST_NEW * len(sample):
        return None
    keys = indices[:, 0] if tracks == 1 else np.empty(positions, np.int32)
    if tracks > 1:
        _on_threads(host, _as_numbers, positions, np.broadcast_to(indices, indices.shape), powers, keys)
    distinct, keys = ranked(keys, bound) if is_sparse else (np.arange(bound), keys)
    if len(distinct) > most:
        return None
    rows = distinct[:, None] // powers % radix
    return DistinctRows(rows, keys.astype(index_dtype(len(rows)), copy=False))

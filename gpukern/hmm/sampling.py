"""Drawing sequences from any kind of model. A plain HMM's segments last one symbol."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gpukern.devices import CpuDevice, inline, jit
from gpukern.errors import InputError
from gpukern.hmm.data import check_room
from gpukern.hmm.probabilities import log
from gpukern.hmm.results import path_dtype
from gpukern.hmm.topology import reachable
from gpukern.sequences import offsets_of

_SYMBOLS_AT_ONCE = 1 << 18


@inline
def _pick(cumulative: Any, low: int, high: int, draw: float) -> int:
    """The first entry from `low` up to `high` that is above the draw's share of the last."""
    draw *= cumulative[np.uint64(high - 1)]
    while high - low > 8:
        middle = (low + high) // 2
        low, high = (middle, high) if cumulative[np.uint64(middle - 1)] <= draw else (low, middle)
    picked = low
    for entry in range(low, high - 1):
        picked += cumulative[np.uint64(entry)] <= draw
    return picked


@inline
def _choose(rows: Any, row: int, rng: Any) -> int:
    """A column from one of `_sparse_rows`. A row with one choice takes no draw."""
    firsts, columns, cumulative = rows
    low, high = firsts[np.uint64(row)], firsts[np.uint64(row + 1)]
    return columns[np.uint64(_pick(cumulative, low, high, rng.random()) if high - low > 1 else low)]


@jit
def _walk(
    rng: Any, cursor: Any, moves: Any, lengths: Any, longest: Any, decay: Any, emits: Any, emissions: Any,
    symbols: int, order: int, length: int, offsets: Any, codes: Any, paths: Any,
) -> int:  # fmt: skip
    """Go on from `cursor` until `codes` is full or the records run out, and count the symbols made."""
    record, state, context, made, left = cursor[0], cursor[1], cursor[2], cursor[3], cursor[4]
    outside, contexts, count = len(emits), symbols**order, 0
    while record < len(offsets) - 1 and count < len(codes):
        if left == 0 and made != length:
            state = _choose(moves, state, rng)
            if state != outside and emits[state]:
                left = 1 + _choose(lengths, state, rng)
                if left == longest[state] and decay[state] > -np.inf:
                    left += np.int64(np.log1p(-rng.random()) / decay[state])
        if state == outside or made == length:
            offsets[record + 1] = offsets[record] + made
            record, state, context, made, left = record + 1, outside, 0, 0, 0
        elif left:
            row = (state * (contexts + 1) + (context if made >= order else contexts)) * symbols
            code = _pick(emissions, row, row + symbols, rng.random()) - row
            codes[count], paths[count] = code, state
            context = (context * symbols + code) % contexts if order else 0
            count, made, left = count + 1, made + 1, left - 1
    cursor[0], cursor[1], cursor[2], cursor[3], cursor[4] = record, state, context, made, left
    return count


def _sparse_rows(rows: Sequence[np.ndarray]) -> tuple[np.ndarray, ...]:
    """Where each row begins, the columns that are not zero, and their cumulative probabilities."""
    columns = [np.flatnonzero(row) for row in rows]
    cumulative = [row[some].cumsum() for row, some in zip(rows, columns, strict=True)]
    return offsets_of(map(len, columns)), np.concatenate(columns), np.concatenate(cumulative)


def check_ends(start: np.ndarray, transitions: np.ndarray, end: np.ndarray, names: Sequence[str]) -> None:
    trapped = reachable(transitions > 0, start > 0) & ~reachable(transitions.T > 0, end > 0)
    for state in np.flatnonzero(trapped).tolist():
        raise InputError(f"state {names[state]!r} never leads to the end, so a sample could go on for ever")


def sample(
    moves: Sequence[np.ndarray], segments: Sequence[tuple[np.ndarray, float]], emissions: np.ndarray, order: int,
    n: int, length: int | None, rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:  # fmt: skip
    """The codes, paths and offsets. In `moves`, the row after the states is the start, and that column the end."""
    states, symbols = len(emissions), emissions.shape[-1]
    tables, stays = zip(*segments, strict=True)
    by_context = emissions.reshape(states, -1, symbols)
    by_context = np.concatenate([by_context, by_context.mean(axis=1, keepdims=True)], axis=1).cumsum(axis=2)
    model = _sparse_rows(moves), _sparse_rows(tables), np.array(list(map(len, tables))), log(stays)
    emitting = by_context[:, 0, -1] > 0, by_context.ravel(), symbols, order
    cursor, offsets = np.array([0, states, 0, 0, 0], np.int64), np.zeros(n + 1, np.int64)
    codes, paths = [np.zeros(0, np.uint8)], [np.zeros(0, path_dtype(states))]
    while cursor[0] < n:
        made = np.empty(_SYMBOLS_AT_ONCE, np.uint8), np.empty(_SYMBOLS_AT_ONCE, np.int16)
        count = _walk(rng, cursor, *model, *emitting, -1 if length is None else length, offsets, *made)
        codes.append(made[0][:count])
        paths.append(made[1][:count].astype(paths[0].dtype))
        if len(codes) % 256 == 0:
            check_room(CpuDevice(), 3 * len(codes) * _SYMBOLS_AT_ONCE, "the samples so far", "Ask for fewer")
    return np.concatenate(codes), np.concatenate(paths), offsets

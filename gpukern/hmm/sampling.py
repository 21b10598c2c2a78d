"""Drawing sequences from a plain HMM."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gpukern.devices import CpuDevice, inline, jit
from gpukern.errors import InputError
from gpukern.hmm.base import check_room
from gpukern.hmm.results import path_dtype
from gpukern.sequences import offsets_of

_DRAWS_AT_ONCE = 1 << 16


@inline
def _pick(cumulative: Any, low: int, high: int, draw: float) -> int:
    """The first entry from `low` up to `high` that is above the draw's share of the last."""
    draw *= cumulative[high - 1]
    while high - low > 8:
        middle = (low + high) // 2
        low, high = (middle, high) if cumulative[middle - 1] <= draw else (low, middle)
    picked = low
    for entry in range(low, high - 1):
        picked += cumulative[entry] <= draw
    return picked


@jit
def _walk(
    draws: Any, cursor: Any, firsts: Any, targets: Any, moves: Any, emits: Any, emissions: Any,
    symbols: int, order: int, length: int, offsets: Any, codes: Any, paths: Any,
) -> int:  # fmt: skip
    """Go on from `cursor` until the draws or the records run out, and count the symbols made."""
    record, state, context, made = cursor[0], cursor[1], cursor[2], cursor[3]
    outside, contexts, count = len(emits), symbols**order, 0
    for draw in range(len(draws)):
        while record < len(offsets) - 1 and made == length:
            offsets[record + 1] = offsets[record] + made
            record, state, context, made = record + 1, outside, 0, 0
        if record == len(offsets) - 1:
            break
        state = targets[_pick(moves, firsts[state], firsts[state + 1], draws[draw, 0])]
        if state == outside:
            offsets[record + 1] = offsets[record] + made
            record, context, made = record + 1, 0, 0
        elif emits[state]:
            row = (state * (contexts + 1) + (context if made >= order else contexts)) * symbols
            code = _pick(emissions, row, row + symbols, draws[draw, 1]) - row
            codes[count], paths[count] = code, state
            context = (context * symbols + code) % contexts if order else 0
            count, made = count + 1, made + 1
    cursor[0], cursor[1], cursor[2], cursor[3] = record, state, context, made
    return count


def _reached(moves: np.ndarray, seeds: np.ndarray) -> np.ndarray:
    reached = fresh = seeds
    while fresh.any():
        fresh = moves[fresh].any(axis=0) & ~reached
        reached = reached | fresh
    return reached


def check_ends(start: np.ndarray, transitions: np.ndarray, end: np.ndarray, names: Sequence[str]) -> None:
    trapped = _reached(transitions > 0, start > 0) & ~_reached(transitions.T > 0, end > 0)
    for state in np.flatnonzero(trapped).tolist():
        raise InputError(f"state {names[state]!r} never leads to the end, so a sample could go on for ever")


def sample(
    start: np.ndarray, moves: np.ndarray, emissions: np.ndarray, order: int,
    n: int, length: int | None, rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:  # fmt: skip
    """The codes, paths and offsets. `moves` has the transitions, and then any end as a column."""
    states, symbols = len(start), emissions.shape[-1]
    rows = [*moves, start]
    targets = [np.flatnonzero(row) for row in rows]
    cumulative = np.concatenate([row[to].cumsum() for row, to in zip(rows, targets, strict=True)])
    by_context = emissions.reshape(states, -1, symbols)
    by_context = np.concatenate([by_context, by_context.mean(axis=1, keepdims=True)], axis=1).cumsum(axis=2)
    model = (
        offsets_of(map(len, targets)),
        np.concatenate(targets),
        cumulative,
        by_context[:, 0, -1] > 0,
        by_context.ravel(),
    )
    cursor, offsets = np.array([0, states, 0, 0], np.int64), np.zeros(n + 1, np.int64)
    codes, paths = [np.zeros(0, np.uint8)], [np.zeros(0, path_dtype(states))]
    while cursor[0] < n:
        made = np.empty(_DRAWS_AT_ONCE, np.uint8), np.empty(_DRAWS_AT_ONCE, np.int16)
        draws, stop = rng.random((_DRAWS_AT_ONCE, 2)), -1 if length is None else length
        count = _walk(draws, cursor, *model, symbols, order, stop, offsets, *made)
        codes.append(made[0][:count])
        paths.append(made[1][:count].astype(paths[0].dtype))
        if len(codes) % 1024 == 0:
            check_room(CpuDevice(), 3 * len(codes) * _DRAWS_AT_ONCE, "the samples so far", "Ask for fewer")
    return np.concatenate(codes), np.concatenate(paths), offsets

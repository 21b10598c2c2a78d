"""Drawing records from any kind of model. A plain HMM is drawn as one whose states all last one symbol."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gpukern.checks import check_room, whole_number
from gpukern.devices import CpuDevice, inline, jit
from gpukern.errors import InputError
from gpukern.hmm.emissions import Categorical
from gpukern.hmm.parameters import Parameters
from gpukern.hmm.probabilities import log, pick
from gpukern.hmm.results import path_dtype
from gpukern.hmm.states import reachable
from gpukern.sequences import Batch, Ragged, offsets_of

_SYMBOLS_AT_ONCE = 1 << 18
_SYMBOL_BYTES, _VALUE_BYTES = 3, 32  # A code and its state; a number, with the parameters that it is drawn from.
_ANY_LENGTH = -1


class _Rows(NamedTuple):
    """Rows of probabilities without their zeros."""

    offsets: np.ndarray
    columns: np.ndarray
    cumulative: np.ndarray


class _Chain(NamedTuple):
    """How states follow one another, and how long they last."""

    moves: _Rows  # After the states comes one more row, for the start, and one more column, for the end.
    durations: _Rows  # Column d − 1 is the duration d.
    longest: np.ndarray  # Each state's last duration in `durations`, which goes on as a geometric tail.
    log_stay: np.ndarray  # The log probability of each further symbol in that tail.
    emits: np.ndarray  # False for silent states.


def sample(model: Parameters, n: int, length: int | None, seed: int) -> tuple[Batch, Ragged]:
    n, rng = whole_number("n", n), np.random.default_rng(whole_number("seed", seed))
    length, states = _checked_length(model, length), len(model.states)
    family = model.family
    position_bytes = _SYMBOL_BYTES + _VALUE_BYTES * getattr(family, "tracks", 0)
    check_room(CpuDevice(), n * (position_bytes * max(length, 0) + 8), "the samples", "ask for fewer")
    durations, stays = zip(*model._segment_lengths(), strict=True)
    longest, emits = np.array(list(map(len, durations))), ~np.isin(range(states), model.silent)
    chain = _Chain(_sparse([*model._moves, model.start]), _sparse(durations), longest, log(stays), emits)
    # A symbol may depend on those before, so it is drawn on the way. Numbers are drawn afterwards.
    emitter = (family.cumulative_rows(), model.order) if isinstance(family, Categorical) else None
    cursor, offsets = np.array([0, states, 0, 0, 0], np.int64), np.zeros(n + 1, np.int64)
    codes, paths = [np.zeros(0, np.uint8)], [np.zeros(0, path_dtype(states))]
    while cursor[0] < n:
        new_codes, new_states = np.empty(_SYMBOLS_AT_ONCE, np.uint8), np.empty(_SYMBOLS_AT_ONCE, np.int16)
        count = _walk(rng, chain, emitter, length, cursor, offsets, new_codes, new_states)
        codes.append(new_codes[:count])
        paths.append(new_states[:count].astype(path_dtype(states)))
        if len(codes) % 256 == 0:  # A model with an end may go on for longer than the memory lasts.
            n_bytes = position_bytes * len(codes) * _SYMBOLS_AT_ONCE
            check_room(CpuDevice(), n_bytes, "the samples so far", "ask for fewer")
    drawn = Ragged(np.concatenate(paths), offsets)
    return family.drawn(rng, drawn, np.concatenate(codes)), drawn


def _checked_length(model: Parameters, length: int | None) -> int:
    """The length of each record, or _ANY_LENGTH for a model with an end, which must be sure to reach it."""
    if model.end is None:
        if length is None:
            raise InputError("this model has no end, so it needs a length to sample")
        return whole_number("length", length)
    if length is not None:
        raise InputError("this model has an end, so it picks its own lengths: leave the length out")
    edges = model.transitions > 0
    for state in np.flatnonzero(reachable(edges, model.start > 0) & ~reachable(edges.T, model.end > 0)):
        raise InputError(f"state {model.states[state]!r} never leads to the end, so a sample could go on for ever")
    return _ANY_LENGTH


def _sparse(rows: Sequence[np.ndarray]) -> _Rows:
    columns = [np.flatnonzero(row) for row in rows]
    cumulative = [row[some].cumsum() for row, some in zip(rows, columns, strict=True)]
    return _Rows(offsets_of(map(len, columns)), np.concatenate(columns), np.concatenate(cumulative))


@inline
def _draw_column(rows: _Rows, row: int, rng: Any) -> int:
    """A row with only one choice uses up no random number."""
    offsets, columns, cumulative = rows
    low, high = offsets[np.uint64(row)], offsets[np.uint64(row + 1)]
    return columns[np.uint64(pick(cumulative, low, high, rng.random()) if high - low > 1 else low)]


@inline
def _draw_symbol(emitter: Any, state: int, context: int, position: int, uniform: float) -> tuple[int, int]:
    """A symbol of the state at this position of a record, and the context of the next symbol."""
    cumulative, order = emitter
    contexts, symbols = cumulative.shape[1] - 1, cumulative.shape[2]
    code = pick(cumulative[state, context if position >= order else contexts], 0, symbols, uniform)
    return code, (context * symbols + code) % contexts if order else 0


@jit
def _walk(rng: Any, chain: _Chain, emitter: Any, length: int, cursor: Any, offsets: Any, codes: Any, paths: Any) -> int:
    """Draw symbols until `codes` is full or the records run out, and count them. `cursor` is where to go on from."""
    moves, durations, longest, log_stay, emits = chain
    # The state is `outside` before a record starts and after it ends. `left` symbols remain of its segment.
    record, state, context, position, left = cursor[0], cursor[1], cursor[2], cursor[3], cursor[4]
    outside, count = len(emits), 0
    while record < len(offsets) - 1 and count < len(codes):
        if left == 0 and position != length:
            state = _draw_column(moves, state, rng)
            if state != outside and emits[state]:
                left = 1 + _draw_column(durations, state, rng)
                if left == longest[state] and log_stay[state] > -np.inf:
                    left += np.int64(np.log1p(-rng.random()) / log_stay[state])
        if state == outside or position == length:
            offsets[record + 1] = offsets[record] + position
            record, state, context, position, left = record + 1, outside, 0, 0, 0
        elif left:
            if emitter is not None:
                codes[count], context = _draw_symbol(emitter, state, context, position, rng.random())
            paths[count] = state
            count, position, left = count + 1, position + 1, left - 1
    cursor[0], cursor[1], cursor[2], cursor[3], cursor[4] = record, state, context, position, left
    return count

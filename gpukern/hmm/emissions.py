"""Emissions that may depend on the symbols before.

Each position's symbol and context become one number, its *observation*, so that the dynamic programs look an
emission up in one table and know nothing of orders. With M symbols and C = M ** order contexts:

    context * M + symbol    the symbol, after a whole and known context
    C * M + symbol          the symbol, after an incomplete or unknown context (only if order > 0)
    the last number         a missing symbol, which has probability 1 in every state

At order 0 the observations are the codes themselves.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gpukern.devices import CpuDevice, jit
from gpukern.errors import InputError, LimitError
from gpukern.hmm.probabilities import distributions, numbers_array
from gpukern.sequences import Alphabet, Sequences

MAX_EMISSIONS = 1 << 27  # states × contexts × symbols


def emission_shape(states: int, alphabet: Alphabet, order: int) -> tuple[int, ...]:
    if order > 32 or states * alphabet.size ** (order + 1) > MAX_EMISSIONS:
        raise LimitError(
            f"{states} states of order {order} over {alphabet.size} symbols pass the limit of "
            f"{MAX_EMISSIONS:,} emission probabilities"
        )
    return (states, alphabet.size**order, alphabet.size) if order else (states, alphabet.size)


def context_name(context: int, alphabet: Alphabet, order: int) -> str:
    return alphabet.decode(np.array(np.unravel_index(context, (alphabet.size,) * order)))


def checked_emissions(
    values: Any,
    names: Sequence[str],
    alphabet: Alphabet,
    order: int,
    silent: Sequence[int] = (),
    tied: Sequence[Sequence[int]] = (),
) -> np.ndarray:
    """The emissions as distributions. The rows of silent states become zero."""
    meaning = "states × contexts × symbols" if order else "states × symbols"
    rows = numbers_array("emissions", values, emission_shape(len(names), alphabet, order), meaning)

    def describe(state: int, context: int = 0) -> str:
        after = f" after {context_name(context, alphabet, order)}" if order else ""
        return f"the emissions of state {names[state]!r}{after}"

    rows[list(silent)] = 1 / alphabet.size
    distributions(rows, describe)
    rows[list(silent)] = 0
    for first, *others in tied:
        for state in (first, *others):
            if state in silent:
                raise InputError(f"state {names[state]!r} is silent, so it has no emissions to tie")
            if not np.allclose(rows[state], rows[first], rtol=1e-9, atol=0):
                raise InputError(f"states {names[first]!r} and {names[state]!r} are tied, but emit differently")
        rows[others] = rows[first]
    return rows


def emission_table(emissions: np.ndarray) -> np.ndarray:
    """The probability of each observation in each state, as observations × states."""
    parts = [emissions.reshape(len(emissions), -1), np.ones((len(emissions), 1))]
    if emissions.ndim == 3:
        parts.insert(1, emissions.mean(axis=1))
    return np.ascontiguousarray(np.concatenate(parts, axis=1).T)


def emission_counts(counts: np.ndarray, emissions: np.ndarray, share_unknown: bool = True) -> np.ndarray:
    """Counts of observations × states (after any leading axes), in the shape of `emissions`.

    The mean row is a mixture of all contexts' rows. With `share_unknown`, each takes its expected part of the
    counts that had no context, so that EM never lowers the likelihood. Otherwise those are left out.
    """
    by_state, size = np.swapaxes(counts, -1, -2), emissions[0].size
    known = by_state[..., :size].reshape(*counts.shape[:-2], *emissions.shape)
    if emissions.ndim == 2 or not share_unknown:
        return known
    sums = emissions.sum(axis=1, keepdims=True)
    return known + by_state[..., None, size:-1] * (emissions / np.where(sums > 0, sums, 1))


@jit
def _observe(first: int, last: int, codes: Any, offsets: Any, symbols: int, order: int, observations: Any) -> None:
    contexts = symbols**order
    record, above = 0, len(offsets)
    while above - record > 1:  # np.searchsorted takes longer to compile than all the rest.
        middle = (record + above) // 2
        record, above = (middle, above) if offsets[middle] <= first else (record, middle)
    context = known = 0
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
            context = observation - codes[place - order] * contexts
        if place >= first:
            observations[place] = observation


def observations_of(batch: Sequences, order: int, host: CpuDevice) -> np.ndarray:
    """The observation at each position: uint8 at order 0, and otherwise int32."""
    if order == 0:
        return batch.codes
    observations = np.empty(len(batch.codes), np.int32)
    host.split(_observe, len(observations), batch.codes, batch.offsets, batch.alphabet.size, order, observations)
    return observations

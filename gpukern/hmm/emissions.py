"""Categorical emissions: the shared code that knows a state emits a symbol, perhaps given the symbols before.

Each position's symbol and context become one number, its *observation*. The engines look its probability up in
`emission_table`, and know nothing of alphabets or orders. With M symbols and C = M ** order contexts, it is:

    context * M + symbol    after a whole and known context
    C * M + symbol          after an incomplete or unknown context, which uses the mean row (only if order > 0)
    the last number         for a missing symbol, which has probability 1 in every state

At order 0 the observations are the codes themselves.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gpukern.devices import CpuDevice, inline, jit
from gpukern.errors import InputError, LimitError
from gpukern.hmm.probabilities import distributions, estimate, numbers_array, pick
from gpukern.hmm.states import Tied
from gpukern.sequences import Alphabet, Sequences, as_alphabet

MAX_EMISSIONS = 1 << 27  # states × contexts × symbols


def implied_alphabet(emissions: Any) -> Alphabet:
    """The alphabet of a model that names none."""
    symbols = np.atleast_1d(numbers_array("emissions", emissions)).shape[-1]
    return as_alphabet("dna" if symbols == 4 else "protein" if symbols == 20 else symbols)


def emission_shape(states: int, alphabet: Alphabet, order: int) -> tuple[int, ...]:
    if order > 32 or states * alphabet.size ** (order + 1) > MAX_EMISSIONS:
        raise LimitError(
            f"{states} states of order {order} over {alphabet.size} symbols pass the limit of "
            f"{MAX_EMISSIONS:,} emission probabilities"
        )
    return (states, alphabet.size**order, alphabet.size) if order else (states, alphabet.size)


def _word(number: int, alphabet: Alphabet, length: int) -> str:
    """The letters of a context or a symbol."""
    return alphabet.decode(np.array(np.unravel_index(number, (alphabet.size,) * length)))


def emission_keys(alphabet: Alphabet, order: int) -> list[dict[str, int]]:
    """What a model file calls the entries along each axis of a state's emissions: any contexts, then the symbols."""
    lengths = [order, 1] if order else [1]
    return [{_word(i, alphabet, length): i for i in range(alphabet.size**length)} for length in lengths]


def checked_emissions(
    values: Any, names: Sequence[str], alphabet: Alphabet, order: int, silent: Sequence[int], tied: Tied
) -> np.ndarray:
    """The emissions as distributions. The rows of silent states become zero."""
    axes = "states × contexts × symbols" if order else "states × symbols"
    rows = numbers_array("emissions", values, emission_shape(len(names), alphabet, order), axes)

    def describe(state: int, context: int = 0) -> str:
        after = f" after {_word(context, alphabet, order)}" if order else ""
        return f"the emissions of state {names[state]!r}{after}"

    rows[list(silent)] = 1 / alphabet.size  # Whatever was given for them passes the check.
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


def estimated_emissions(old: np.ndarray, counts: np.ndarray, pseudocount: Any, tied: Tied) -> np.ndarray:
    """The M step, in which tied states pool their counts."""
    pooled = counts.astype(np.float64)
    for group in map(list, tied):
        pooled[group] = pooled[group].sum(axis=0)
    return estimate(old, pooled, pseudocount)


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


def cumulative_rows(emissions: np.ndarray) -> np.ndarray:
    """What `draw_symbol` takes: states × (the contexts, then the mean row) × symbols."""
    rows = emissions.reshape(len(emissions), -1, emissions.shape[-1])
    return np.concatenate([rows, rows.mean(axis=1, keepdims=True)], axis=1).cumsum(axis=2)


@inline
def draw_symbol(cumulative: Any, order: int, state: int, context: int, position: int, uniform: float) -> Any:
    """A symbol of the state at this position of a record, and the context of the next symbol."""
    contexts, symbols = cumulative.shape[1] - 1, cumulative.shape[2]
    code = pick(cumulative[state, context if position >= order else contexts], 0, symbols, uniform)
    return code, (context * symbols + code) % contexts if order else 0

"""Drawing sequences from a semi-Markov model."""

from typing import Any

import numpy as np

from gpukern.devices import inline, jit


@inline
def _pick(cumulative: Any, uniform: float) -> int:
    """The first index at which the cumulative probabilities pass `uniform` of their total."""
    low, high, target = 0, len(cumulative) - 1, uniform * cumulative[-1]
    while low < high:
        middle = (low + high) // 2
        low, high = (low, middle) if cumulative[middle] > target else (middle + 1, high)
    return low


@jit
def draw(
    rng: Any,
    moves: Any,
    lengths: Any,
    widths: Any,
    decay: Any,
    emissions: Any,
    order: int,
    codes: Any,
    paths: Any,
) -> None:
    """Fill the rows of `codes` and `paths`. All tables are cumulative along their last axis.

    The last row of `moves` is the start, and a state's last row of `emissions` is for an incomplete context.
    """
    symbols = emissions.shape[2]
    contexts = symbols**order
    for record in range(len(codes)):
        state, left, context = len(moves) - 1, 0.0, 0
        for place in range(codes.shape[1]):
            if left == 0:
                state = _pick(moves[state], rng.random())
                left = 1.0 + _pick(lengths[state, : widths[state] + 1], rng.random())
                if left > widths[state]:
                    left += np.floor(np.log1p(-rng.random()) / decay[state])
            code = _pick(emissions[state, context if place >= order else contexts], rng.random())
            codes[record, place], paths[record, place] = code, state
            context = (context * symbols + code) % contexts
            left -= 1

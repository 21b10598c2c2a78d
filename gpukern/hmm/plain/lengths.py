"""Giving a state a length distribution, as a chain of copies that share its emissions."""

from typing import TYPE_CHECKING, Any

import numpy as np

from gpukern.errors import InputError
from gpukern.hmm.states import StateLike, state_indices, state_names

if TYPE_CHECKING:
    from gpukern.hmm.plain.model import HMM


def chain_arguments(model: "HMM", state: StateLike, leaving: np.ndarray, loops: bool) -> dict[str, Any]:
    """The constructor's arguments when the state becomes a chain, whose link i is left with `leaving[i]`.

    The first link keeps the state's name and index, and the others come after the model's states. With
    `loops`, the last link has the state's own transitions, and so its geometric length.
    """
    (first,) = state_indices("state", [state], model.states)
    name, old = model.states[first], len(model.states)
    if first in model.silent:
        raise InputError(f"state {name!r} is silent, so it has no length")
    added = len(leaving) - 1
    names = state_names([*model.states, *(f"{name}.{i + 2}" for i in range(added))], old + added)
    links = [first, *range(old, old + added)]
    ways_out = np.append(model.transitions[first], 0 if model.end is None else model.end[first])
    stay, ways_out[first] = ways_out[first], 0
    if not loops and not ways_out.any():
        raise InputError(f"state {name!r} is never left, so it cannot have a finite length")
    shares = ways_out if loops else ways_out / ways_out.sum()
    transitions = np.pad(model.transitions, (0, added))
    transitions[links, :old] = np.outer(leaving, shares[:-1])
    transitions[links[:-1], links[1:]] = 1 - leaving[:-1]
    transitions[links[-1], links[-1]] = stay * loops
    group = next((group for group in model.tied if first in group), (first,))
    arguments = {
        "states": names,
        "start": np.pad(model.start, (0, added)),
        "transitions": transitions,
        "emissions": model.emissions[[*range(old), *[first] * added]],
        "tied": [*(other for other in model.tied if other != group), [*group, *links[1:]]],
    }
    if model.end is not None:
        end = np.pad(model.end, (0, added))
        end[links] = leaving * shares[-1]
        arguments["end"] = end
    return arguments

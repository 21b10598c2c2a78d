"""Giving a state a distribution of durations, as a row of copies that share its emissions."""

from typing import Any

import numpy as np

from gpukern.errors import InputError
from gpukern.hmm.parameters import Parameters
from gpukern.hmm.states import StateLike, state_indices, state_names


def duration_arguments(model: Parameters, state: StateLike, hazards: np.ndarray, loops: bool) -> dict[str, Any]:
    """The constructor's arguments when the state becomes a row of copies. Copy i ends the segment with `hazards[i]`.

    The first copy keeps the state's name and index, and the others come after the model's states. With `loops`,
    the last copy has the state's own transitions, and so its geometric duration.
    """
    (first,) = state_indices("state", [state], model.states)
    name, old = model.states[first], len(model.states)
    if first in model.silent:
        raise InputError(f"state {name!r} is silent, so it has no length")
    added = len(hazards) - 1
    names = state_names([*model.states, *(f"{name}.{i + 2}" for i in range(added))], old + added)
    copies = [first, *range(old, old + added)]
    ways_out = np.append(model.transitions[first], 0 if model.end is None else model.end[first])
    stay, ways_out[first] = ways_out[first], 0
    if not loops and not ways_out.any():
        raise InputError(f"state {name!r} is never left, so it cannot have a finite length")
    exits = ways_out if loops else ways_out / ways_out.sum()
    transitions = np.pad(model.transitions, (0, added))
    transitions[copies, :old] = np.outer(hazards, exits[:-1])
    transitions[copies[:-1], copies[1:]] = 1 - hazards[:-1]
    transitions[copies[-1], copies[-1]] = stay * loops
    group = next((group for group in model.tied if first in group), (first,))
    arguments = {
        "states": names,
        "start": np.pad(model.start, (0, added)),
        "transitions": transitions,
        "emissions": model.family[[*range(old), *[first] * added]],
        "tied": [*(other for other in model.tied if other != group), [*group, *copies[1:]]],
    }
    if model.end is not None:
        end = np.pad(model.end, (0, added))
        end[copies] = hazards * exits[-1]
        arguments["end"] = end
    return arguments

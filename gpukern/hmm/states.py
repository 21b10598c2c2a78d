"""A model's states: their names, which are tied or copies, and which lead to which.

Copies give a state its duration. Those of `loaded` are tied to it, and named `loaded.2`, `loaded.3` and so on.
A state's name stands for it and all its copies. Its index, or a copy's name, stands for one state.
"""

import graphlib
import numbers
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from gpukern.checks import listed
from gpukern.errors import InputError, LimitError

MAX_STATES = 10_000  # The transition matrix is dense: 800 MB at this size.

StateLike = int | str
Chosen = Iterable[StateLike] | StateLike  # One state or several.
Tied = tuple[tuple[int, ...], ...]  # The groups of states that share their emissions.


def state_names(states: Iterable[str] | None, count: int) -> tuple[str, ...]:
    """Distinct names for `count` states; their numbers if none are given."""
    if count > MAX_STATES:
        raise LimitError(f"a model may have up to {MAX_STATES:,} states, not {count:,}")
    if states is None:
        return tuple(map(str, range(count)))
    names = tuple(states) if isinstance(states, Iterable) else ()
    if len(names) != count:
        raise InputError(f"states must give {count} names, one for each state, not {repr(states)[:60]}")
    for name in names:
        if not isinstance(name, str) or not name or not name.isprintable() or name != name.strip():
            raise InputError(f"a state's name must be printable text without outer spaces, not {name!r}")
    if len(set(names)) < count:
        raise InputError(f"two states are named {Counter(names).most_common(1)[0][0]!r}")
    return tuple(map(str, names))


def _as_list(given: Any) -> list[Any]:
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]


def state_indices(argument: str, chosen: Chosen, names: Sequence[str]) -> tuple[int, ...]:
    """The sorted indices of states that were given by index or by name. An error names the `argument`."""
    index = {key: i for i, name in enumerate(names) for key in (name, i)}
    states = _as_list(chosen)
    for state in states:
        if isinstance(state, bool) or not isinstance(state, str | numbers.Integral) or state not in index:
            raise InputError(f"{argument}: there is no state {state!r}; the states are {listed(names)}")
    return tuple(sorted({index[state] for state in states}))


def tied_groups(tied: Iterable[Iterable[StateLike]], names: Sequence[str]) -> Tied:
    groups = _as_list(tied)
    if not all(isinstance(group, Iterable) and not isinstance(group, str) for group in groups):
        raise InputError(f"tied must be a list of groups of states, such as [[0, 1]], not {repr(tied)[:60]}")
    indices = [state_indices("tied", group, names) for group in groups]
    for state, times in Counter(state for group in indices for state in group).items():
        if times > 1:
            raise InputError(f"state {names[state]!r} is in more than one tied group")
    return tuple(sorted(group for group in indices if len(group) > 1))


def first_tied(tied: Tied, count: int) -> np.ndarray:
    """For each of `count` states, the first of its tied group, or itself."""
    firsts = np.arange(count)
    for first, *others in tied:
        firsts[others] = first
    return firsts


def widened(values: np.ndarray, states: np.ndarray, count: int) -> np.ndarray:
    """The values, whose last axis is these states, with zeros for the rest of `count` states."""
    if len(states) == count:
        return values
    whole = np.zeros((*values.shape[:-1], count))
    whole[..., states] = values
    return whole


def originals_of(names: Sequence[str], tied: Iterable[Sequence[int]]) -> np.ndarray:
    """For each state, the one that it is a copy of, or itself."""
    originals = np.arange(len(names))
    for group in tied:
        by_name = {names[state]: state for state in group}
        for name in sorted(by_name, key=len):  # A copy of a copy comes after it.
            stem, _, number = name.rpartition(".")
            if stem in by_name and number.isdecimal():
                originals[by_name[name]] = originals[by_name[stem]]
    return originals


def with_copies(chosen: Chosen, names: Sequence[str], originals: np.ndarray) -> np.ndarray:
    """For each state, whether it is chosen or is a copy of one that is chosen by name."""
    states = _as_list(chosen)
    named = state_indices("states", [state for state in states if isinstance(state, str)], names)
    return np.isin(range(len(names)), state_indices("states", states, names)) | np.isin(originals, named)


def reachable(edges: np.ndarray, seeds: np.ndarray) -> np.ndarray:
    """For each state, whether it is a seed or a path leads to it from one. `edges[s, t]` lets s go to t."""
    reached = fresh = seeds
    while fresh.any():
        fresh = edges[fresh].any(axis=0) & ~reached
        reached = reached | fresh
    return reached


def strongly_connected(edges: np.ndarray) -> bool:
    """Whether every state leads to every other."""
    first = np.arange(len(edges)) == 0
    return bool((reachable(edges, first) & reachable(edges.T, first)).all())


def silent_order(transitions: np.ndarray, silent: Sequence[int], names: Sequence[str]) -> list[int]:
    """The silent states in topological order: each comes after those that lead to it."""
    if len(silent) == 0:
        return []
    states = np.array(silent)
    before = {state: states[transitions[states, state] > 0].tolist() for state in silent}
    try:
        order = list(graphlib.TopologicalSorter(before).static_order())
    except graphlib.CycleError as error:
        cycle = " -> ".join(names[state] for state in error.args[1])
        raise InputError(f"the silent states {cycle} form a cycle, in which no symbol is emitted") from None
    if len(silent) == len(names):
        raise InputError("every state is silent; a model needs one that emits")
    return order

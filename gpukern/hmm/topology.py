"""What follows from a model's edges alone. `edges[s, t]` says whether state s may go to state t."""

import graphlib
from collections.abc import Sequence

import numpy as np

from gpukern.errors import InputError


def reachable(edges: np.ndarray, seeds: np.ndarray) -> np.ndarray:
    """For each state, whether it is a seed or a path leads to it from one."""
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

"""A model's states: their names, and those that are silent, tied, or copies of another.

Copies give a state its duration. Those of `loaded` are tied to it, and named `loaded.2`, `loaded.3` and so on.
A state's name stands for it and all its copies. Its index, or a copy's name, stands for one state.
"""

import numbers
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

from gpukern.errors import InputError, LimitError

MAX_STATES = 10_000  # The transition matrix is dense: 800 MB at this size.

StateLike = int | str
Chosen = Iterable[StateLike] | StateLike | None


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


def state_indices(role: str, chosen: Iterable[StateLike] | StateLike, names: Sequence[str]) -> tuple[int, ...]:
    """The sorted indices of states that were given by index or by name."""
    index = {name: i for i, name in enumerate(names)} | {i: i for i in range(len(names))}
    found = set()
    for state in chosen if isinstance(chosen, Iterable) and not isinstance(chosen, str) else [chosen]:
        if isinstance(state, bool) or not isinstance(state, str | numbers.Integral) or state not in index:
            raise InputError(f"{role}: there is no state {state!r}; the states are {listed(names)}")
        found.add(index[state])
    return tuple(sorted(found))


def tied_groups(tied: Iterable[Iterable[StateLike]], names: Sequence[str]) -> tuple[tuple[int, ...], ...]:
    groups = list(tied) if isinstance(tied, Iterable) else [tied]
    if not all(isinstance(group, Iterable) and not isinstance(group, str) for group in groups):
        raise InputError(f"tied must be a list of groups of states, such as [[0, 1]], not {repr(tied)[:60]}")
    indices = [state_indices("tied", group, names) for group in groups]
    for state, times in Counter(state for group in indices for state in group).most_common(1):
        if times > 1:
            raise InputError(f"state {names[state]!r} is in more than one tied group")
    return tuple(sorted(group for group in indices if len(group) > 1))


def listed(names: Sequence[str]) -> str:
    return ", ".join(names[:10]) + (", ..." if len(names) > 10 else "")


def originals_of(names: Sequence[str], tied: Iterable[Sequence[int]]) -> np.ndarray:
    """For each state, the one that it is a copy of, or itself."""
    originals = np.arange(len(names))
    for group in tied:
        by_name = {names[state]: state for state in group}
        for name in sorted(by_name, key=len):
            stem, _, number = name.rpartition(".")
            if stem in by_name and number.isdecimal():
                originals[by_name[name]] = originals[by_name[stem]]
    return originals


def with_copies(chosen: Iterable[StateLike] | StateLike, names: Sequence[str], originals: np.ndarray) -> np.ndarray:
    """For each state, whether it is chosen or is a copy of one that is chosen by name."""
    chosen = list(chosen) if isinstance(chosen, Iterable) and not isinstance(chosen, str) else [chosen]
    named = state_indices("states", [state for state in chosen if isinstance(state, str)], names)
    return np.isin(range(len(names)), state_indices("states", chosen, names)) | np.isin(originals, named)

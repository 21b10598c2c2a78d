"""The copies that give a state its length: `loaded.2`, `loaded.3` and so on, which are tied to `loaded`.

A state's name stands for it and all its copies. Its index, or a copy's name, stands for one state.
"""

from collections.abc import Iterable, Sequence

import numpy as np

from gpukern.hmm.parameters import StateLike, state_indices
from gpukern.hmm.results import NO_STATE, segments_of
from gpukern.hmm.spans import spread
from gpukern.sequences import Ragged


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


def along_copies(labels: Ragged, originals: np.ndarray, transitions: np.ndarray) -> np.ndarray:
    """The paths, with each run of a state that has copies led through them in turn.

    Just after a gap there is no telling which copy is due, so such a run is given no state.
    """
    chained = [state for state in np.flatnonzero(np.bincount(originals) > 1) if not transitions[state, state]]
    if not chained:
        return labels.values
    paths, runs = labels.values.copy(), segments_of(labels)
    after_gap = (np.roll(runs.values, 1) == NO_STATE) & (runs.starts > 0)
    for state in chained:
        chain = np.append(state, np.setdiff1d(np.flatnonzero(originals == state), state))
        found = np.flatnonzero(runs.values == state)
        owners, ranks = spread((runs.ends - runs.starts)[found])
        places = (labels.offsets[runs.records] + runs.starts)[found][owners] + ranks
        paths[places] = np.where(after_gap[found][owners], NO_STATE, chain[ranks.clip(max=len(chain) - 1)])
    return paths

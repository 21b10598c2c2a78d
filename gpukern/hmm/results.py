"""What the methods of a model return."""

from dataclasses import dataclass

import numpy as np

from gpukern.devices import Array

# Posteriors this near the best tie with it, so that rounding, which differs between devices, settles nothing.
NEAR_TIE = 1 - 1e-9
NO_STATE = -1  # Marks the positions that counts, segments and tracks leave out.


def path_dtype(states: int) -> type[np.signedinteger]:
    return np.int8 if states <= 128 else np.int16


def most_probable(posteriors: Array, originals: np.ndarray) -> Array:
    """Each row's best state, where a state's copies count for it. It overwrites the table."""
    for copy in np.flatnonzero(originals != np.arange(len(originals))).tolist():
        posteriors[:, int(originals[copy])] += posteriors[:, copy]
        posteriors[:, copy] = 0
    return (posteriors >= posteriors.max(axis=1, keepdims=True) * NEAR_TIE).argmax(axis=1)


@dataclass(frozen=True, eq=False)
class Counts:
    """How often each of a model's probabilities is used, in the shape of those probabilities.

    Counts that are kept for each record have the record as their first axis.
    """

    start: np.ndarray
    transitions: np.ndarray
    emissions: np.ndarray
    end: np.ndarray

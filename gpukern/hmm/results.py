"""What the methods of a model return."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpukern.devices import Array
from gpukern.sequences import Ragged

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


class Segments(NamedTuple):
    """Runs of one value: for each, its record, its zero-based and half-open span, and the value."""

    records: np.ndarray
    starts: np.ndarray
    ends: np.ndarray
    values: np.ndarray


def segments_of(tracks: Ragged) -> Segments:
    """The runs of equal values in each record."""
    values, offsets = tracks.values, tracks.offsets
    begins = np.ones(len(values) + 1, bool)
    np.not_equal(values[1:], values[:-1], out=begins[1:-1])
    begins[offsets] = True
    edges = np.flatnonzero(begins)
    records = np.repeat(np.arange(len(tracks)), np.diff(np.searchsorted(edges, offsets)))
    return Segments(records, edges[:-1] - offsets[records], edges[1:] - offsets[records], values[edges[:-1]])


@dataclass(frozen=True, eq=False)
class Counts:
    """How often each of a model's probabilities is used, in the shape of those probabilities.

    Counts that are kept for each record have the record as their first axis.
    """

    start: np.ndarray
    transitions: np.ndarray
    emissions: np.ndarray
    end: np.ndarray

"""The columns of some profiles as log-odds scores, from which each filter makes its own table."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from pyhmmer.easel import Alphabet
from pyhmmer.plan7 import Background

from gpukern.devices import jit
from gpukern.sequences import PROTEIN, offsets_of

AMINO = Alphabet.amino()
# The letters that stand for amino acids, and those that each may be. The last letter, *, matches nothing.
_MEANINGS = {"X": PROTEIN.letters, "B": "DN", "J": "IL", "Z": "EQ", "O": "K", "U": "C"}
LETTERS = PROTEIN.letters + "".join(_MEANINGS) + "*"
STOP = len(LETTERS) - 1
BACKGROUND = np.array(Background(AMINO).residue_frequencies)
# For each such letter, how often it is each amino acid.
_SHARES = np.array([[acid in acids for acid in PROTEIN.letters] for acids in _MEANINGS.values()]) * BACKGROUND
_SHARES /= _SHARES.sum(axis=1, keepdims=True)

_MM, _MI, _MD, _DM, _DD = 0, 1, 2, 5, 6
NEVER = -1000.0  # The score of what cannot happen.
_LEAST_PROBABILITY = 1e-30
_ROUNDING_ERROR = 2e-5  # In nats, between our logarithms and HMMER's.


class Columns(NamedTuple):
    """Profiles laid end to end, with scores in nats. Each begins with a column 0, which matches nothing."""

    offsets: np.ndarray
    matches: np.ndarray  # columns × letters
    transitions: np.ndarray  # 7 × columns: MM, MI, MD, IM, II, DM and DD, out of the column.
    entries: np.ndarray  # Of beginning an alignment at the column.
    exits: np.ndarray  # Of all the ways to end one from there: at once, or after some deletions.

    @classmethod
    def of(cls, profiles: Sequence[Any]) -> "Columns":
        """From pyhmmer's HMMs."""
        offsets = offsets_of(profile.M + 1 for profile in profiles)
        matches = for_letters(_log(np.concatenate([p.match_emissions for p in profiles]) / BACKGROUND), NEVER)
        matches[offsets[:-1]] = NEVER
        transitions = np.concatenate([profile.transition_probabilities for profile in profiles])
        entries, exits = np.zeros((2, len(transitions)))
        _entries_and_exits(transitions, offsets, entries, exits)
        return cls(offsets, matches, _log(transitions.T), _log(entries), _log(exits))

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self.offsets) - 1

    def striped(self, values: np.ndarray, profiles: np.ndarray, places: np.ndarray) -> np.ndarray:
        """Rows of `values` as vectors × values × lanes, for `places` from 0 in their profiles, as vectors × lanes.

        A place past its profile's end gets the row of a column 0.
        """
        rows = np.where(places < self.lengths[profiles], self.offsets[profiles] + 1 + places, 0)
        return np.take(values, rows, axis=0).transpose(0, 2, 1)


@jit
def _entries_and_exits(transitions: np.ndarray, offsets: np.ndarray, entries: np.ndarray, exits: np.ndarray) -> None:
    """An alignment begins at a column as often as paths use its match state, and ends anywhere from there on.

    That use is not asked of pyhmmer, whose `match_occupancy` writes past its array in version 0.12.
    """
    for profile in range(len(offsets) - 1):
        start, end, occupancy, total, deleted = offsets[profile], offsets[profile + 1], 1.0, 0.0, 0.0
        for k in range(start + 1, end):
            from_match, from_delete = transitions[k - 1, _MM] + transitions[k - 1, _MI], transitions[k - 1, _DM]
            entries[k] = occupancy = occupancy * from_match + (1 - occupancy) * from_delete
            total += occupancy * (end - k)
        for k in range(end - 1, start, -1):
            entries[k] /= total
            exits[k], deleted = 1 + transitions[k, _MD] * deleted, 1 + transitions[k, _DD] * deleted


def for_letters(values: np.ndarray, for_stop: float) -> np.ndarray:
    """Rows of values for the amino acids, extended to all letters. One with several meanings has their mean."""
    means = np.einsum("ra,la->rl", values, _SHARES)  # After a matrix product, BLAS's threads would spin for 0.1 s.
    return np.hstack([values, means, np.full((len(values), 1), for_stop, values.dtype)])


def _log(probabilities: np.ndarray) -> np.ndarray:
    return np.log(np.maximum(probabilities, _LEAST_PROBABILITY, dtype=np.float32))


def rounded(nats: np.ndarray | float, units_per_nat: float) -> np.ndarray:
    """Scores in whole units, as HMMER rounds them. One that is in doubt is rounded up."""
    units = np.asarray(nats * units_per_nat)
    units += 0.5 + _ROUNDING_ERROR * units_per_nat
    return np.floor(units, out=units)

"""A number for every possible window."""

from typing import Any, NamedTuple

import numpy as np

from gpukern.errors import InputError
from gpukern.sequences import Alphabet
from gpukern.strings import Problem
from gpukern.strings.operator import windows_at


class LmerWeights(NamedTuple):
    """`weights[i]` belongs to the i-th l-mer in the alphabet's order; `lmers` spells them out."""

    weights: np.ndarray
    length: int
    alphabet: Alphabet

    def lmers(self, indices: Any = slice(None)) -> np.ndarray:
        """The l-mers at these indices, as an array of strings."""
        places = np.atleast_1d(np.arange(len(self.weights), dtype=np.uint32)[indices])
        windows = windows_at(places, self.length, self.alphabet)
        if not self.alphabet.letters:
            return np.array(list(windows), str)
        return np.array(list(self.alphabet.letters))[windows.codes].view(f"U{self.length}")


def reverse_complements(length: int) -> np.ndarray:
    """For each l-mer of DNA, the index of its reverse complement."""
    # The table has an axis for each position. Reversing an axis complements that letter.
    return np.flip(np.arange(4**length, dtype=np.uint32).reshape((4,) * length)).T.ravel()


def lmer_norms(problem: Problem) -> np.ndarray:
    """Each l-mer's value with itself. On one strand they are all the same, and there is just that one."""
    weights, window = np.array(problem.weights, float), problem.window
    norms = weights[:1]
    if problem.kernel.both_strands:
        differences = reverse_complements(window) ^ np.arange(4**window, dtype=np.uint32)
        distances = np.bitwise_count((differences | differences >> 1) & 0x55555555)  # A letter has two bits.
        norms = (norms + np.pad(weights, (0, window)))[distances]
    if norms.min() <= 0:
        raise InputError(f"cannot normalise: an l-mer scores {norms.min():g} with itself")
    return norms

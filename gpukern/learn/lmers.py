"""A number for every possible window, and deltaSVM's table of such numbers as a model."""

import functools
from typing import Any, NamedTuple

import numpy as np

from gpukern.errors import InputError
from gpukern.learn.storage import StoredModel
from gpukern.sequences import DNA, Alphabet, Sequences
from gpukern.strings import Kernel, Spectrum
from gpukern.strings.operator import reverse_complements, windows_at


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


def distinct_lmers(length: int, alphabet: Alphabet, both_strands: bool) -> np.ndarray:
    """The indices of all l-mers, or with both strands of the first of each reverse-complement pair."""
    places = np.arange(alphabet.size**length, dtype=np.uint32)
    return places[places <= reverse_complements(length)] if both_strands else places


@functools.lru_cache(1)  # Many models of one kernel are often used together.
def lmer_scales(kernel: Kernel, alphabet: Alphabet) -> np.ndarray:
    """1 / sqrt(K(a, a)) for each l-mer a, without centre weights. On one strand there is just one, which all have."""
    weights, window = np.array(kernel.distance_weights(alphabet), float), kernel.window
    norms = weights[:1]
    if kernel.both_strands:
        differences = reverse_complements(window).astype(np.uint32) ^ np.arange(4**window, dtype=np.uint32)
        distances = np.bitwise_count((differences | differences >> 1) & 0x55555555)  # A letter has two bits.
        norms = (norms + np.pad(weights, (0, window)))[distances]
    if norms.min() <= 0:
        raise InputError(f"cannot normalise: an l-mer scores {norms.min():g} with itself")
    return 1 / np.sqrt(norms)


def from_lmer_table(lmers: Sequences, weights: np.ndarray) -> StoredModel:
    """The model whose score is the sum of the weights of a record's l-mers.

    An l-mer of DNA that has no row takes the weight of its reverse complement, unless other pairs tell strands apart.
    """
    length, alphabet = int(lmers.lengths[0]), lmers.alphabet
    total = alphabet.size**length
    incomplete = InputError(f"the table has {len(lmers):,} rows, too few for all {length}-mers; is it cut off?")
    if total > 2 * len(lmers):
        raise incomplete
    steps = (alphabet.size ** np.arange(length)[::-1]).astype(np.uint32)
    places = np.einsum("ij,j->i", lmers.codes.reshape(-1, length), steps).astype(np.intp)
    table, both_strands = np.full(total, np.nan), False
    table[places] = weights
    for row in np.flatnonzero(table[places] != weights)[:1].tolist():
        raise InputError(f"{lmers[row]} has two weights, {weights[row]} and {table[places[row]]}")
    if alphabet == DNA:
        others = reverse_complements(length)[places]
        both_strands = not (abs(table[others] - weights) > 0).any()  # No pair has two different weights.
        if both_strands:  # An l-mer that is its own reverse complement is then met twice.
            table[others] = weights
            weights, places = weights / (1 + (others == places)), np.minimum(places, others)
    if np.isnan(table).any():
        raise incomplete
    if np.count_nonzero(np.bincount(places)) < len(places):  # One row is enough for each l-mer, or pair of them.
        rows = np.unique(places, return_index=True)[1]
        lmers, weights = lmers[rows], weights[rows]
    return StoredModel(Spectrum(length, both_strands=both_strands), False, lmers, weights[:, None], np.zeros(1))

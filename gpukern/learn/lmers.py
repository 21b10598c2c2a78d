"""A number for every possible window, and deltaSVM's table of such numbers as a model."""

from typing import Any, NamedTuple

import numpy as np

from gpukern.errors import InputError
from gpukern.learn.storage import StoredModel
from gpukern.sequences import DNA, Alphabet, Sequences
from gpukern.strings import Kernel, KeyFormat, Spectrum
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


def lmer_scales(kernel: Kernel, alphabet: Alphabet) -> np.ndarray:
    """1 / sqrt(K(a, a)) for each l-mer a, without centre weights. On one strand there is just one, which all have."""
    weights, (half, middle) = np.array(kernel.distance_weights(alphabet), float), divmod(kernel.window, 2)
    norms = weights[:1]
    if kernel.both_strands:  # Each half meets the other's reverse complement, and a middle letter always differs.
        flips = np.arange(4**half)[:, None] ^ (reverse_complements(half) if half else 0)
        distances = 2 * KeyFormat.of(half, DNA.size).distances(flips.astype(np.uint64)) + middle
        norms = (norms + np.pad(weights, (0, kernel.window)))[distances]
    if norms.min() <= 0:
        raise InputError(f"cannot normalise: an l-mer scores {norms.min():g} with itself")
    return (norms**-0.5).repeat(4**middle, axis=0).ravel() if kernel.both_strands else norms**-0.5


def _distinct_rows(keys: np.ndarray, weights: np.ndarray, total: int) -> tuple[np.ndarray, list[int]]:
    """Which rows are the last with their key, and two rows that have one key but two weights, if there are any."""
    rows, last = np.arange(len(keys), dtype=np.int32), np.empty(total, np.int32)
    last[keys] = rows
    is_last = (last := last[keys]) == rows
    earlier = np.flatnonzero(~is_last)
    clashing = earlier[weights[earlier] != weights[last[earlier]]][:1]
    return is_last, [*clashing.tolist(), *last[clashing].tolist()]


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
    both_strands = alphabet == DNA
    if both_strands:
        others = reverse_complements(length)[places]
        kept, clash = _distinct_rows(np.minimum(places, others), weights, total)
        both_strands = not clash
    if both_strands:  # An l-mer that is its own reverse complement is then met twice.
        weights, total = weights / (1 + (others == places)), (total + (length % 2 == 0) * 2**length) // 2
    else:
        kept, clash = _distinct_rows(places, weights, total)
    if clash:
        raise InputError(f"{lmers[clash[0]]} has two weights, {weights[clash[0]]} and {weights[clash[1]]}")
    if np.count_nonzero(kept) < total:
        raise incomplete
    lmers, weights = (lmers, weights) if kept.all() else (lmers[kept], weights[kept])
    return StoredModel(Spectrum(length, both_strands=both_strands), False, lmers, weights[:, None], np.zeros(1))

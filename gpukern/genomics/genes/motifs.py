"""The signals before a start codon, learned by EM as a mixture: one of three hexamers, or none.

The seeds are the ribosome-binding site; the −10 box, for bacterial genes without a leader; and the TATA box,
for archaeal ones. Each is a first-order chain with a weight for each distance, and may drift far from its seed.
"""

from typing import Any

import numpy as np

from gpukern.devices import jit
from gpukern.genomics.genes.scoring import hexamer_at

_SEEDS = ("AAGGAG", "TATAAT", "TTTATA")
_SPACERS = (range(3, 16), range(4, 10), range(19, 30))  # Letters between the motif and the start codon.
_ITERATIONS = 10
_SEED_PRIOR, _PAIR_PRIOR, _PLACE_PRIOR = 12, 100, 40  # In genes. They steady a genome that has few.

OFFSETS = -6 - np.concatenate(_SPACERS)
_MOTIF_AT = np.repeat(np.arange(len(_SEEDS)), list(map(len, _SPACERS)))
SHAPES = {"motifs": (len(_SEEDS), 6, 4, 4), "motif_places": (len(OFFSETS) + 1,)}  # The last place is "none".

_LETTERS = np.arange(4**6) >> np.arange(12, -1, -2)[:, None] & 3
# Each hexamer's pairs of letters, as places in a motif. A first letter counts as following A.
_PAIRS = 4 * _LETTERS[:-1] + _LETTERS[1:] + 16 * np.arange(6)[:, None]


def _hexamer_odds(motifs: np.ndarray, chance: np.ndarray) -> np.ndarray:
    """Motifs × hexamers. The last hexamer is unknown, and has even odds."""
    odds = np.ones((len(motifs), 4**6 + 1))
    odds[:, :-1] = np.take(motifs.reshape(len(motifs), -1), _PAIRS, axis=1).prod(axis=1) / chance
    return odds


def odds_by_offset(motifs: np.ndarray, places: np.ndarray, chance: np.ndarray) -> np.ndarray:
    return _hexamer_odds(motifs, chance).astype(np.float32)[_MOTIF_AT] * places[:-1, None].astype(np.float32)


@jit
def _expect(
    codons: Any, starts: Any, offsets: Any, motif_at: Any, odds: Any, places: Any, shares: Any, hexamers: Any,
    seen: Any, used: Any,
) -> None:  # fmt: skip
    for start in starts:
        total = places[-1]
        for j in range(np.uint64(len(offsets))):
            hexamers[j] = hexamer_at(codons, start + offsets[j])
            shares[j] = places[j] * odds[motif_at[j], hexamers[j]]
            total += shares[j]
        total = 1 / total
        for j in range(np.uint64(len(offsets))):
            seen[motif_at[j], hexamers[j]] += shares[j] * total
            used[j] += shares[j] * total
        used[-1] += places[-1] * total


def learn(
    codons: np.ndarray, starts: np.ndarray, chance: np.ndarray, previous: dict[str, np.ndarray] | None
) -> dict[str, np.ndarray]:
    """The motifs before `starts`, against hexamers that otherwise have the probabilities `chance`."""
    seeds = np.array([[[0.61 if x == letter else 0.13 for x in "ACGT"] for letter in seed] for seed in _SEEDS])
    usual = np.append(0.2 / np.bincount(_MOTIF_AT)[_MOTIF_AT], 0.4)
    motifs, places = np.repeat(seeds[:, :, None], 4, axis=2), usual
    if previous is not None:
        motifs, places = previous["motifs"], previous["motif_places"]
    scratch = np.empty(len(OFFSETS)), np.empty(len(OFFSETS), np.uint64)
    for _ in range(_ITERATIONS):
        seen, used = np.zeros((len(_SEEDS), 4**6 + 1)), _PLACE_PRIOR * usual
        odds = _hexamer_odds(motifs, chance)
        _expect(codons, starts, OFFSETS, _MOTIF_AT.astype(np.uint64), odds, places, *scratch, seen, used)
        by_motif = [np.bincount(_PAIRS.ravel(), np.tile(row[:-1], 6), 96) for row in seen]
        pairs = np.reshape(by_motif, motifs.shape)
        letters = pairs.sum(axis=2, keepdims=True) + _SEED_PRIOR * seeds[:, :, None]
        motifs = pairs + _PAIR_PRIOR * letters / letters.sum(axis=-1, keepdims=True)
        motifs, places = motifs / motifs.sum(axis=-1, keepdims=True), used / used.sum()
    return {"motifs": motifs, "motif_places": places}

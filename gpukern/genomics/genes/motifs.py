"""The signal before a start codon, learned by EM as a mixture: one of three hexamer motifs, or none.

Each motif is a first-order Markov chain, with a probability for each length of the spacer between it and the start
codon. It begins as a known consensus, and may drift far from that.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np

from gpukern.devices import jit
from gpukern.genomics.genes.codons import HEXAMERS, hexamer_at
from gpukern.genomics.genes.evidence import Evidence, Parameters
from gpukern.genomics.genes.scoring import LogOdds

_SPACERS = {
    "AAGGAG": range(3, 16),  # The Shine-Dalgarno sequence of a ribosome binding site.
    "TATAAT": range(4, 10),  # The promoter's −10 (Pribnow) box, before a leaderless gene of a bacterium.
    "TTTATA": range(19, 30),  # The promoter's TATA box, before a leaderless gene of an archaeon.
}
_ITERATIONS = 10
# Pseudocounts, in genes: they draw letters to the consensus, pairs to independent letters, and places to the usual.
_PRIOR_LETTERS, _PRIOR_PAIRS, _PRIOR_PLACES = 12, 100, 40

# A place is a motif with one length of spacer. One more place, the last, stands for no motif.
OFFSETS = -6 - np.concatenate(list(_SPACERS.values()))  # Where each place begins, from the start codon.
MOTIF_AT = np.repeat(np.arange(len(_SPACERS), dtype=np.uint64), list(map(len, _SPACERS.values())))
SHAPES = {"motifs": (len(_SPACERS), 6, 4, 4), "motif_places": (len(OFFSETS) + 1,)}

_USUAL_PLACES = np.array([0.2 / len(spacers) for spacers in _SPACERS.values() for _ in spacers] + [0.4])
_CONSENSUS = np.array([[[[0.61 if x == letter else 0.13 for x in "ACGT"]] for letter in motif] for motif in _SPACERS])
_LETTERS = np.arange(HEXAMERS) >> np.arange(12, -1, -2)[:, None] & 3
# Each hexamer's six pairs of letters, as indices of a flattened motif. A first letter counts as following A.
_PAIRS = 4 * _LETTERS[:-1] + _LETTERS[1:] + 16 * np.arange(6)[:, None]


def _hexamer_odds(motifs: np.ndarray, background: np.ndarray) -> np.ndarray:
    """Motifs × hexamers. The last hexamer is unknown, and has even odds."""
    odds = np.ones((len(motifs), HEXAMERS + 1))
    odds[:, :-1] = np.take(motifs.reshape(len(motifs), -1), _PAIRS, axis=1).prod(axis=1) / background
    return odds


def with_motifs(log_odds: LogOdds, parameters: Parameters, backgrounds: Iterable[np.ndarray]) -> LogOdds:
    """The log odds with the motifs' part. Each of their sets has a background: the probabilities of the hexamers."""
    *weights, no_motif = parameters["motif_places"].tolist()
    return log_odds._replace(
        motif_offsets=OFFSETS,
        motif_at=MOTIF_AT,
        motif_weights=np.array(weights, np.float32),
        motif_odds=np.array([_hexamer_odds(parameters["motifs"], one) for one in backgrounds], np.float32),
        no_motif=no_motif,
    )


@jit
def _add_expected_counts(codons: Any, starts: Any, odds: Any, places: Any, by_hexamer: Any, by_place: Any) -> None:
    weights, hexamers = np.empty(len(OFFSETS)), np.empty(len(OFFSETS), np.uint64)
    for start in starts:
        total = places[-1]
        for j in range(np.uint64(len(OFFSETS))):
            hexamers[j] = hexamer_at(codons, start + OFFSETS[j])
            weights[j] = places[j] * odds[MOTIF_AT[j], hexamers[j]]
            total += weights[j]
        scale = 1 / total
        for j in range(np.uint64(len(OFFSETS))):
            by_hexamer[MOTIF_AT[j], hexamers[j]] += weights[j] * scale
            by_place[j] += weights[j] * scale
        by_place[-1] += places[-1] * scale


def learn(evidence: Evidence, background: np.ndarray, previous: Parameters | None) -> Parameters:
    """The motifs before the genes, against hexamers that otherwise have the probabilities `background`."""
    motifs, places = np.repeat(_CONSENSUS, 4, axis=2), _USUAL_PLACES
    if previous is not None:
        motifs, places = previous["motifs"], previous["motif_places"]
    for _ in range(_ITERATIONS):
        odds = _hexamer_odds(motifs, background)
        by_hexamer, by_place = np.zeros(odds.shape), _PRIOR_PLACES * _USUAL_PLACES
        _add_expected_counts(evidence.codons, evidence.starts, odds, places, by_hexamer, by_place)
        by_pair = [np.bincount(_PAIRS.ravel(), np.tile(row[:-1], 6), motifs[0].size) for row in by_hexamer]
        pairs = np.reshape(by_pair, motifs.shape)
        letters = pairs.sum(axis=2, keepdims=True) + _PRIOR_LETTERS * _CONSENSUS
        motifs = pairs + _PRIOR_PAIRS * letters / letters.sum(axis=-1, keepdims=True)
        motifs, places = motifs / motifs.sum(axis=-1, keepdims=True), by_place / by_place.sum()
    return {"motifs": motifs, "motif_places": places}

"""The default gene model.

Genes follow the genome's own three-periodic fifth-order chain or, like genes that came from elsewhere, the
generic codon usage of a low, middle or high GC content. A start is judged by its codon, the codons around it
and the motifs before it. The intergenic chain is of order 2, as higher orders learn the genes that were missed.
"""

import numpy as np

from gpukern.genomics.genes import generic, motifs
from gpukern.genomics.genes.candidates import SHORTEST
from gpukern.genomics.genes.codons import UNKNOWN, WORDS, codon_number, stop_codons
from gpukern.genomics.genes.evidence import Evidence, markov_chain, word_logs
from gpukern.genomics.genes.scoring import CLASSES, Scorer

START_CODONS = ("ATG", "GTG", "TTG")
OVERLAP = SHORTEST - 3
PARTIAL = BY_STRAND = True

_STARTS = list(map(codon_number, START_CODONS))
_FOREIGN_GC, _FOREIGN_ODDS = (0.3, 0.45, 0.6), 0.1
_TRUST = 0.6  # Chains treat codons as independent evidence, and so overstate their odds.
_CREDIT = 0.7  # For each gene: a parse counts only its best start, and training has missed its weakest kin.
_NEAR = ((-2,), (-1,), (1,), (2,), (3, 4), (5, 6, 7), (8, 9, 10, 11, 12))  # Codons that share a distribution.


def shapes(table: int) -> dict[str, tuple[int, ...]]:
    return motifs.SHAPES | {
        "coding": (3, 4**5, 4),
        "codon_usage": (UNKNOWN,),
        "intergenic": (UNKNOWN,),  # Trimers, which make a chain of order 2.
        "starts": (len(_STARTS),),
        "stops": (int(stop_codons(table).sum()),),
        "near_start": (len(_NEAR), UNKNOWN),
    }


def _chain(trimers: np.ndarray) -> np.ndarray:
    return trimers.reshape(16, 4) / trimers.reshape(16, 4).sum(axis=1, keepdims=True)


def _hexamers(trimers: np.ndarray) -> np.ndarray:
    return np.repeat(trimers, UNKNOWN) * np.exp(word_logs([_chain(trimers)] * 3)[: 4**6])


def _expected_near(trimers: np.ndarray, usage: np.ndarray) -> np.ndarray:
    return np.array([trimers if group[0] < 0 else usage for group in _NEAR])


def estimate(evidence: Evidence, table: int, previous: dict[str, np.ndarray] | None) -> dict[str, np.ndarray]:
    """Counts, to be normalised along their last axis."""
    stops, by_codon = stop_codons(table), evidence.coding.reshape(-1, UNKNOWN)
    sense = by_codon * ~stops
    usage, trimers = sense.sum(axis=0) + 1, evidence.intergenic.reshape(-1, UNKNOWN).sum(axis=0)
    trimers += 300 * _letter_trimers(usage)
    usage, trimers = usage / usage.sum(), trimers / trimers.sum()

    def seen_at(*offsets: int) -> np.ndarray:
        places = evidence.starts[:, None] + 3 * np.array(offsets)
        return np.bincount(evidence.codons[places.ravel()], minlength=UNKNOWN + 1)[:UNKNOWN]

    # A word's last three letters are its codon, so the counts for its first letter leave two out.
    phases = [sense.reshape(-1, 4**later) @ np.ones(4**later) for later in (2, 1, 0)]
    return motifs.learn(evidence.codons, evidence.starts, _hexamers(trimers), previous) | {
        "coding": np.array([markov_chain(counts, 5, caution=400) for counts in phases]),
        "codon_usage": usage,
        "intergenic": trimers,
        "starts": seen_at(0)[_STARTS] + np.array([8.0, 1.5, 1.0]),
        "stops": by_codon[:, stops].sum(axis=0) + 1,
        "near_start": np.array([seen_at(*group) for group in _NEAR]) + 1500 * _expected_near(trimers, usage),
    }


def _letter_trimers(usage: np.ndarray) -> np.ndarray:
    """Trimers of independent letters, as frequent as they are on both strands of the genes."""
    cube = usage.reshape(4, 4, 4)
    letters = cube.sum(axis=(1, 2)) + cube.sum(axis=(0, 2)) + cube.sum(axis=(0, 1))
    letters = (letters + letters[::-1]) / (2 * letters.sum())
    return np.einsum("a,b,c->abc", letters, letters, letters).ravel()


def scorer(parameters: dict[str, np.ndarray], table: int) -> Scorer:
    trimers, places = parameters["intergenic"], parameters["motif_places"]
    own = word_logs(parameters["coding"]).reshape(-1, UNKNOWN)
    own[:, stop_codons(table)] = np.log(parameters["stops"])
    words = np.empty((len(own), UNKNOWN, CLASSES), np.float32)
    words[:] = _TRUST * np.column_stack(
        [np.zeros(UNKNOWN, np.float32), *(generic.codon_scores(gc, table) for gc in _FOREIGN_GC)]
    )
    words[..., 0] = _TRUST * (own - word_logs([_chain(trimers)] * 3).reshape(own.shape))
    class_odds = np.array([1] + [_FOREIGN_ODDS] * len(_FOREIGN_GC))
    starts = np.zeros(UNKNOWN)
    starts[_STARTS] = np.log(parameters["starts"] / trimers[_STARTS])
    near = _TRUST * np.log(parameters["near_start"] / _expected_near(trimers, parameters["codon_usage"]))
    return Scorer(
        words.reshape(WORDS, CLASSES),
        np.log(class_odds / class_odds.sum()) + _CREDIT,
        np.tile(starts, WORDS // UNKNOWN),
        3 * np.concatenate(_NEAR),
        np.pad(np.repeat(near, list(map(len, _NEAR)), axis=0), ((0, 0), (0, 1))),
        motifs.OFFSETS,
        motifs.odds_by_offset(parameters["motifs"], places, _hexamers(trimers)),
        float(places[-1]),
    )

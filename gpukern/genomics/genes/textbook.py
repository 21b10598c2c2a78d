"""The textbook gene model: genes run from ATG to a stop, never overlap and are never partial."""

import numpy as np

from gpukern.genomics.genes.codons import UNKNOWN, WORDS, stop_codons
from gpukern.genomics.genes.evidence import Evidence, markov_chain, word_logs
from gpukern.genomics.genes.scoring import CLASSES, Scorer

START_CODONS = ("ATG",)
OVERLAP = 0
PARTIAL = BY_STRAND = False


def shapes(table: int) -> dict[str, tuple[int, ...]]:
    stops = int(stop_codons(table).sum())
    return {"intergenic": (4**5, 4), "codons": (UNKNOWN - stops, UNKNOWN - stops), "stops": (stops,)}


def estimate(evidence: Evidence, table: int, previous: dict[str, np.ndarray] | None) -> dict[str, np.ndarray]:
    """Counts, to be normalised along their last axis."""
    stops = stop_codons(table)
    pairs = evidence.coding.reshape(-1, UNKNOWN, UNKNOWN).sum(axis=0)
    usage = pairs.sum(axis=0) + 1
    return {
        "intergenic": markov_chain(evidence.intergenic, 5, caution=100),
        "codons": pairs[np.ix_(~stops, ~stops)] + 100 * usage[~stops] / usage.sum(),
        "stops": usage[stops],
    }


def scorer(parameters: dict[str, np.ndarray], table: int) -> Scorer:
    stops, pairs = stop_codons(table), np.ones((UNKNOWN, UNKNOWN))
    pairs[np.ix_(~stops, ~stops)], pairs[:, stops] = parameters["codons"], parameters["stops"]
    chance = word_logs([parameters["intergenic"]] * 3).astype(np.float64)
    words = np.tile(np.log(pairs).ravel(), WORDS // pairs.size) - chance
    return Scorer(words[:, None], np.zeros(CLASSES), -chance)

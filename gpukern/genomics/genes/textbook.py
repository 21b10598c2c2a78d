"""The textbook gene model: genes run from ATG to a stop, never overlap and are never partial."""

import numpy as np

from gpukern.genomics.genes.codons import CODONS, OCTAMERS, stop_codons
from gpukern.genomics.genes.evidence import Evidence, Parameters, codon_log_probs, interpolated_chain
from gpukern.genomics.genes.scoring import CLASSES, LogOdds

START_CODONS: tuple[str, ...] = ("ATG",)
OVERLAP = 0
PARTIAL = BY_STRAND = False
_PSEUDOCOUNTS = 100  # For each row of either chain.


def shapes(genetic_code: int) -> dict[str, tuple[int, ...]]:
    stops = int(stop_codons(genetic_code).sum())
    return {"intergenic": (4**5, 4), "codons": (CODONS - stops, CODONS - stops), "stops": (stops,)}


def counts(evidence: Evidence, genetic_code: int, previous: Parameters | None) -> Parameters:
    stops = stop_codons(genetic_code)
    pairs = evidence.coding.reshape(-1, CODONS, CODONS).sum(axis=0)
    usage = pairs.sum(axis=0) + 1
    return {
        "intergenic": interpolated_chain(evidence.intergenic, 5, _PSEUDOCOUNTS),
        "codons": pairs[np.ix_(~stops, ~stops)] + _PSEUDOCOUNTS * usage[~stops] / usage.sum(),
        "stops": usage[stops],
    }


def log_odds(parameters: Parameters, genetic_code: int) -> LogOdds:
    stops, pairs = stop_codons(genetic_code), np.ones((CODONS, CODONS))
    pairs[np.ix_(~stops, ~stops)], pairs[:, stops] = parameters["codons"], parameters["stops"]
    background = codon_log_probs([parameters["intergenic"]] * 3).astype(np.float64)
    coding = np.tile(np.log(pairs).ravel(), OCTAMERS // pairs.size) - background
    return LogOdds(coding[None, :, None], classes=np.zeros(CLASSES), starts=-background[None]).in_units()

"""The default gene model.

Genes follow the genome's own three-periodic fifth-order Markov chain or, like horizontally transferred genes, the
generic codon usage of a low, middle or high GC content. A start is judged by its codon, the codons around it
and the motifs before it. The intergenic chain is of order 2, as higher orders learn the genes that were missed.
"""

import numpy as np

from gpukern.genomics.genes import generic, motifs
from gpukern.genomics.genes.candidates import SHORTEST
from gpukern.genomics.genes.codons import CODONS, HEXAMERS, OCTAMERS, codon_number, stop_codons
from gpukern.genomics.genes.evidence import Evidence, Parameters, codon_log_probs, interpolated_chain
from gpukern.genomics.genes.scoring import CLASSES, LogOdds

START_CODONS: tuple[str, ...] = ("ATG", "GTG", "TTG")
OVERLAP = SHORTEST - 3
PARTIAL = BY_STRAND = True

_STARTS = list(map(codon_number, START_CODONS))
_FOREIGN_GC, _FOREIGN_ODDS = (0.3, 0.45, 0.6), 0.1
CODON_WEIGHT = 0.6  # Scales the codons' log odds, which chains overstate by treating codons as independent.
_GENE_BONUS = 0.7  # Added to each gene, since a parse counts only its best start and training misses weak genes.
_NEAR = ((-2,), (-1,), (1,), (2,), (3, 4), (5, 6, 7), (8, 9, 10, 11, 12))  # Codons that share a distribution.
_PRIOR_CODING, _PRIOR_INTERGENIC, _PRIOR_NEAR, _PRIOR_STARTS = 400, 300, 1500, (8.0, 1.5, 1.0)  # Pseudocounts.


def shapes(genetic_code: int) -> dict[str, tuple[int, ...]]:
    return motifs.SHAPES | {
        "coding": (3, 4**5, 4),
        "codon_usage": (CODONS,),
        "intergenic": (CODONS,),  # Trimers, which make a chain of order 2.
        "starts": (len(_STARTS),),
        "stops": (int(stop_codons(genetic_code).sum()),),
        "near_start": (len(_NEAR), CODONS),
    }


def background(trimers: np.ndarray, kmers: int = OCTAMERS) -> np.ndarray:
    """For each k-mer, the log probability of its last codon in the intergenic chain."""
    return codon_log_probs([trimers.reshape(16, 4) / trimers.reshape(16, 4).sum(axis=1, keepdims=True)] * 3, kmers)


def _hexamers(trimers: np.ndarray) -> np.ndarray:
    return np.repeat(trimers, CODONS) * np.exp(background(trimers, HEXAMERS))


def _usual_near(trimers: np.ndarray, usage: np.ndarray) -> np.ndarray:
    return np.array([trimers if group[0] < 0 else usage for group in _NEAR])


def near_log_odds(parameters: Parameters) -> np.ndarray:
    """Of the codons around a start, against those that are usual on their side of it."""
    return np.log(parameters["near_start"] / _usual_near(parameters["intergenic"], parameters["codon_usage"]))


def _independent_trimers(usage: np.ndarray) -> np.ndarray:
    """Trimers of independent letters, as frequent as they are on both strands of the genes."""
    cube = usage.reshape(4, 4, 4)
    letters = cube.sum(axis=(1, 2)) + cube.sum(axis=(0, 2)) + cube.sum(axis=(0, 1))
    letters = (letters + letters[::-1]) / (2 * letters.sum())
    return np.einsum("a,b,c->abc", letters, letters, letters).ravel()


def counts(evidence: Evidence, genetic_code: int, previous: Parameters | None) -> Parameters:
    stops, by_codon = stop_codons(genetic_code), evidence.coding.reshape(-1, CODONS)
    sense = by_codon * ~stops
    usage, trimers = sense.sum(axis=0) + 1, evidence.intergenic.reshape(-1, CODONS).sum(axis=0)
    trimers += _PRIOR_INTERGENIC * _independent_trimers(usage)
    usage, trimers = usage / usage.sum(), trimers / trimers.sum()

    def codons_at(*offsets: int) -> np.ndarray:
        places = evidence.starts[:, None] + 3 * np.array(offsets)
        return np.bincount(evidence.codons[places.ravel()], minlength=CODONS + 1)[:CODONS]

    # The k-mers that end in each letter of a codon are its octamers, summed over the later letters.
    phases = [sense.reshape(-1, 4**later) @ np.ones(4**later) for later in (2, 1, 0)]
    return motifs.learn(evidence, _hexamers(trimers), previous) | {
        "coding": np.array([interpolated_chain(kmers, 5, _PRIOR_CODING) for kmers in phases]),
        "codon_usage": usage,
        "intergenic": trimers,
        "starts": codons_at(0)[_STARTS] + _PRIOR_STARTS,
        "stops": by_codon[:, stops].sum(axis=0) + 1,
        "near_start": np.array([codons_at(*group) for group in _NEAR]) + _PRIOR_NEAR * _usual_near(trimers, usage),
    }


def log_odds(parameters: Parameters, genetic_code: int) -> LogOdds:
    own, trimers = codon_log_probs(parameters["coding"]).reshape(-1, CODONS), parameters["intergenic"]
    own[:, stop_codons(genetic_code)] = np.log(parameters["stops"])
    foreign = [generic.codon_log_odds(gc, genetic_code) for gc in _FOREIGN_GC]
    coding = np.tile(CODON_WEIGHT * np.column_stack([np.zeros(CODONS, np.float32), *foreign]), (len(own), 1))
    coding[:, 0] = CODON_WEIGHT * (own.ravel() - background(trimers))
    class_odds = np.array([1] + [_FOREIGN_ODDS] * (CLASSES - 1))
    classes = np.log(class_odds / class_odds.sum()) + _GENE_BONUS
    return with_starts(coding[None], classes, parameters, near_log_odds(parameters), trimers[None])


def with_starts(
    coding: np.ndarray, classes: np.ndarray, parameters: Parameters, near: np.ndarray, trimers: np.ndarray
) -> LogOdds:
    """The log odds of whole genes. `coding` and the intergenic `trimers` have a row for each set."""
    starts = np.zeros(trimers.shape)
    starts[:, _STARTS] = np.log(parameters["starts"] / trimers[:, _STARTS])
    near = np.pad(np.repeat(CODON_WEIGHT * near, list(map(len, _NEAR)), axis=0), ((0, 0), (0, 1)))
    without_motifs = LogOdds(coding, classes, starts, 3 * np.concatenate(_NEAR), near)
    return motifs.with_motifs(without_motifs, parameters, map(_hexamers, trimers)).in_units()

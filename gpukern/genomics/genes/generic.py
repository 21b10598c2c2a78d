"""Codon usage predicted from GC content alone: for the first parse, and for genes unlike their genome."""

import numpy as np

from gpukern.genomics.genes.codons import CODONS, amino_acids, codon_letters, codon_number, stop_codons
from gpukern.genomics.genes.scoring import CLASSES, LogOdds

# Percent of the residues in well-studied proteins, rounded.
_ABUNDANCE = {
    "A": 8.3, "R": 5.5, "N": 4.1, "D": 5.5, "C": 1.4, "Q": 3.9, "E": 6.7, "G": 7.1, "H": 2.3, "I": 5.9,
    "L": 9.7, "K": 5.8, "M": 2.4, "F": 3.9, "P": 4.7, "S": 6.6, "T": 5.4, "W": 1.1, "Y": 2.9, "V": 6.9, "*": 0.0,
}  # fmt: skip
_GC_SLOPES = np.array([0.75, 0.45, 1.9])  # How strongly each letter of a codon follows the genome's GC content.
_IS_GC = np.array([[letter in "CG" for letter in codon_letters(codon)] for codon in range(CODONS)])
_ATG_SCORE, _OTHER_START_SCORE = 3.9, 2.0


def codon_log_odds(gc: float, genetic_code: int) -> np.ndarray:
    """Each codon's log odds of being in a gene, against independent letters of this GC content."""
    acids, stops = amino_acids(genetic_code)[:CODONS], stop_codons(genetic_code)
    background = np.where(_IS_GC, gc / 2, (1 - gc) / 2).prod(axis=1)
    usage = np.array([_ABUNDANCE[chr(acid)] for acid in acids]) / np.bincount(acids)[acids]
    usage *= (gc / (1 - gc)) ** (_IS_GC @ _GC_SLOPES)
    coding = np.where(stops, background / background[stops].sum(), usage / usage.sum())
    return np.log(coding / background).astype(np.float32)


def log_odds(gc: float, genetic_code: int) -> LogOdds:
    starts = np.where(np.arange(CODONS) == codon_number("ATG"), _ATG_SCORE, _OTHER_START_SCORE)
    return LogOdds(codon_log_odds(gc, genetic_code)[None, :, None], np.zeros(CLASSES), starts[None]).in_units()

"""The built-in parameters: a standard gene model for any GC content, from the tables in builtin.json.

scripts/derive_genes.py counts the tables from annotated genomes. With g a contig's GC content and x = log(g / (1 − g)):

    P(codon c | the codon p before it) ∝ exp(weights[p, c] + x codon_slopes[c])
    P(intergenic trimer t) ∝ exp(trimers[t] + x trimer_slopes[t])

The weights come twice. The `usual` ones hold what the genomes share in their choice among synonymous codons. The
`neutral` ones leave that to the GC content, for organisms with other habits, such as archaea.
"""

import functools
import json
from pathlib import Path
from typing import Any

import numpy as np

from gpukern.genomics.genes import standard
from gpukern.genomics.genes.arrangement import Arrangement
from gpukern.genomics.genes.codons import HEXAMERS, REASSIGNED, codon_number, stop_codons
from gpukern.genomics.genes.scoring import LogOdds
from gpukern.hmm.semi import as_duration

TABLES = Path(__file__).with_name("builtin.json")
_GC_CONTENTS = np.linspace(0.2, 0.8, 31)  # There is a set of log odds for each.
# The classes of genes: their weights, how far their GC content is from their contig's, and their odds.
_CLASSES = ("usual", 0.0, 1.0), ("neutral", 0.0, 0.3), ("usual", -0.1, 0.2), ("usual", 0.06, 0.3)
# Added to each gene, and to each start codon. Tables from other organisms understate a gene's odds.
_GENE_BONUS, _START_BONUS = 3.3, -1.7
_SYNONYMS = {"W": "TGG", "Q": "CAG", "G": "GGA"}  # A stop codon that is read through takes a share of this one's use.


class BuiltIn:
    def __init__(self, tables: dict[str, Any]) -> None:
        genes, *distances = map(as_duration, tables["lengths"])
        self.arrangement = Arrangement(standard.OVERLAP, genes, tuple(distances), tables["same_strand"])
        self._tables = {name: np.array(values) for name, values in tables["arrays"].items()}
        self.log_odds = functools.cache(self._log_odds)

    @staticmethod
    def sets(gc: np.ndarray) -> np.ndarray:
        """Which set of the log odds suits each GC content."""
        return np.rint(np.interp(gc, _GC_CONTENTS, range(len(_GC_CONTENTS)))).astype(np.int32)

    def _log_odds(self, genetic_code: int) -> LogOdds:
        tables, stops = self._tables, stop_codons(genetic_code)
        trimers = _normalised(np.exp(tables["trimers"]) * _tilts(_GC_CONTENTS, tables["trimer_slopes"]))
        background = np.array([standard.background(row, HEXAMERS) for row in trimers])
        coding = np.empty((len(_GC_CONTENTS), HEXAMERS, len(_CLASSES)), np.float32)
        for k, (weights, shift, _) in enumerate(_CLASSES):
            chains = self._chains(weights, _GC_CONTENTS + shift, genetic_code)
            chains[..., stops] = _normalised(trimers[:, None, stops])
            coding[..., k] = standard.CODON_WEIGHT * (np.log(chains).reshape(-1, HEXAMERS) - background)
        classes = np.log(_normalised(np.array([odds for *_, odds in _CLASSES]))) + _GENE_BONUS
        log_odds = standard.with_starts(coding, classes, tables, tables["near"], trimers)
        return log_odds._replace(starts=log_odds.starts + _START_BONUS)

    def _chains(self, weights: str, gc: np.ndarray, genetic_code: int) -> np.ndarray:
        """[GC content, the codon before, codon], with zero for a stop."""
        chains = np.exp(self._tables[weights]) * _tilts(gc, self._tables["codon_slopes"])[:, None]
        for codon, acid in REASSIGNED[genetic_code].items():
            new, synonym = codon_number(codon), codon_number(_SYNONYMS[acid])
            chains[:, new] = chains[:, synonym]
            chains[..., new] = chains[..., synonym] * (1 - gc[:, None])
            chains[..., synonym] *= gc[:, None]
        return _normalised(chains * ~stop_codons(genetic_code))


@functools.cache
def built_in() -> BuiltIn:
    return BuiltIn(json.loads(TABLES.read_bytes()))


def _tilts(gc: np.ndarray, slopes: np.ndarray) -> np.ndarray:
    return (gc / (1 - gc))[:, None] ** slopes


def _normalised(rows: np.ndarray) -> np.ndarray:
    return rows / rows.sum(axis=-1, keepdims=True)

"""The natural log odds of each candidate gene against the intergenic chain:

    score = max over classes c of (classes[c] + Σ coding[k-mer, c] over the codons after the first)
          + starts[k-mer of the start codon]
          + Σ_j near[j, the codon at near_offsets[j]]
          + log(no_motif + Σ_j motif_weights[j] motif_odds[motif_at[j], the hexamer at motif_offsets[j]])

A codon's k-mer is as much of the end of its octamer as the table takes. A gene without a start codon scores only
the first line. A gene whose first line is hopeless scores −inf.
"""

from typing import Any, NamedTuple

import numpy as np

from gpukern.devices import Array, Device, Operation, jit, simd
from gpukern.genomics.genes.candidates import Candidates, warp_per_item
from gpukern.genomics.genes.codons import CODONS, HEXAMERS, OCTAMERS, UNKNOWN, hexamer_at, octamer_at

CLASSES = 4  # Of codon usage.
UNIT = 2.0**-11  # The first line is summed in whole numbers of this, up to ±16 a codon, so its order cannot matter.
HOPELESS, FAR_BEHIND = -4.0, 25.0  # A first line is hopeless below the one, or the other below the best of its ORF.

u64 = np.uint64


class LogOdds(NamedTuple):
    """Offsets are in letters from the start codon. After all codons or hexamers comes the unknown one.

    Three tables have several sets, of which each contig takes one. Scoring needs the log odds `in_units`.
    """

    coding: Array  # sets × k-mers × CLASSES
    classes: Array
    starts: Array  # sets × k-mers
    near_offsets: Array = np.zeros(0, np.int64)
    near: Array = np.zeros((0, CODONS + 1))
    motif_offsets: Array = np.zeros(0, np.int64)
    motif_at: Array = np.zeros(0, np.uint64)
    motif_weights: Array = np.zeros(0, np.float32)
    motif_odds: Array = np.zeros((1, 0, HEXAMERS + 1), np.float32)  # sets × motifs × hexamers
    no_motif: float = 1.0

    def in_units(self) -> "LogOdds":
        sets, kmers, _ = self.coding.shape
        coding = np.zeros((sets, kmers + 1, CLASSES), np.int16)  # An unknown k-mer scores nothing.
        coding[:, :-1] = np.rint(self.coding * (1 / UNIT)).clip(-(2**15), 2**15 - 1)
        return self._replace(coding=coding, classes=np.rint(self.classes / UNIT).astype(np.int64))


class Orfs(NamedTuple):
    """These fields of `Candidates`."""

    codons: Array
    strands: Array
    ends: Array
    offsets: Array
    starts: Array
    has_start: Array


@jit
def _score(first: int, last: int, orfs: Any, model: Any, sets: Any, scores: Any) -> None:
    codons, strands, ends, offsets, starts, has_start = orfs
    coding, classes, start_scores, near_offsets, near, motif_offsets, motif_at, weights, motif_odds, no_motif = model
    kmers = coding.shape[1] - 1
    for orf in range(first, last):
        own = u64(sets[u64(strands[orf] >> 1)])
        sums, place, best = simd.load(classes, 0, CLASSES), ends[orf] - 3, -np.inf
        for i in range(offsets[orf], offsets[orf + 1]):
            while place > starts[u64(i)]:
                octamer = octamer_at(codons, place)
                kmer = kmers if octamer == OCTAMERS else octamer & (kmers - 1)
                sums += simd.convert(simd.load(coding, (own, kmer, 0), CLASSES), np.int64)
                place -= 3
            scores[u64(i)] = simd.largest(sums) * UNIT
            best = max(best, scores[u64(i)])
        for i in range(u64(offsets[orf]), u64(offsets[orf + 1])):
            score, place, odds = scores[i], starts[i], no_motif
            if score < max(HOPELESS, best - FAR_BEHIND):
                scores[i] = -np.inf
            elif has_start[i]:
                a, b, c = codons[u64(place - 6)], codons[u64(place - 3)], codons[u64(place)]
                octamer = (a & 15) << 12 | (b & 63) << 6 | c  # An unknown codon reads as AAA.
                score += start_scores[own, u64(octamer & (start_scores.shape[1] - 1))]
                for j in range(u64(len(near_offsets))):
                    score += near[j, codons[u64(place + near_offsets[j])]]
                for j in range(u64(len(motif_offsets))):
                    odds += weights[j] * motif_odds[own, motif_at[j], u64(hexamer_at(codons, place + motif_offsets[j]))]
                scores[i] = score + np.log(odds)


_CONSTANTS = {"CLASSES": CLASSES, "UNIT": UNIT, "HOPELESS": HOPELESS, "FAR_BEHIND": FAR_BEHIND}
_CONSTANTS |= {"UNKNOWN": UNKNOWN, "HEXAMERS": HEXAMERS}
SCORE = Operation("genes_score", _score, warp_per_item, constants=_CONSTANTS)


def gene_scores(device: Device, candidates: Candidates, log_odds: LogOdds, sets: Array) -> Array:
    """On the device, as are the candidates and each contig's set."""
    orfs, (*arrays, no_motif) = Orfs._make(getattr(candidates, name) for name in Orfs._fields), log_odds
    scores = device.xp.empty(len(orfs.starts))
    device.run(SCORE, len(orfs.ends), orfs, LogOdds._make([*map(device.upload, arrays), no_motif]), sets, scores)
    return scores

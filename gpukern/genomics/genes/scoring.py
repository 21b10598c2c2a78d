"""The natural log odds of each candidate gene against the intergenic chain:

    score = max over classes c of (classes[c] + Σ coding[octamer, c] over the codons after the first)
          + starts[octamer of the start codon]
          + Σ_j near[j, the codon at near_offsets[j]]
          + log(no_motif + Σ_j motif_odds[j, the hexamer at motif_offsets[j]])

A gene without a start codon scores only the first line. A gene whose first line is hopeless scores −inf.
"""

from typing import Any, NamedTuple

import numpy as np

from gpukern.devices import Array, Device, Launch, Operation, ceil_div, jit, simd
from gpukern.genomics.genes.codons import CODONS, HEXAMERS, OCTAMERS, UNKNOWN, hexamer_at, octamer_at

CLASSES = 4  # Of codon usage.
UNIT = 2.0**-11  # The first line is summed in whole numbers of this, up to ±16 a codon, so its order cannot matter.
HOPELESS, FAR_BEHIND = -4.0, 25.0  # A first line is hopeless below the one, or the other below the best of its ORF.

u64 = np.uint64


class LogOdds(NamedTuple):
    """Offsets are in letters from the start codon. After all codons or hexamers comes the unknown one."""

    coding: Array  # octamers × CLASSES
    classes: Array
    starts: Array
    near_offsets: Array = np.zeros(0, np.int64)
    near: Array = np.zeros((0, CODONS + 1))
    motif_offsets: Array = np.zeros(0, np.int64)
    motif_odds: Array = np.zeros((0, HEXAMERS + 1), np.float32)
    no_motif: float = 1.0


class Orfs(NamedTuple):
    """These fields of `Candidates`, on the device."""

    codons: Array
    ends: Array
    offsets: Array
    starts: Array
    has_start: Array


@jit
def _score(first: int, last: int, orfs: Any, model: Any, scores: Any) -> None:
    codons, ends, offsets, starts, has_start = orfs
    coding, classes, start_scores, near_offsets, near, motif_offsets, motif_odds, no_motif = model
    for orf in range(first, last):
        sums, place, best = simd.load(classes, 0, CLASSES), ends[orf] - 3, -np.inf
        for i in range(offsets[orf], offsets[orf + 1]):
            while place > starts[u64(i)]:
                sums += simd.convert(simd.load(coding, (octamer_at(codons, place), 0), CLASSES), np.int64)
                place -= 3
            scores[u64(i)] = simd.largest(sums) * UNIT
            best = max(best, scores[u64(i)])
        for i in range(u64(offsets[orf]), u64(offsets[orf + 1])):
            score, place, odds = scores[i], starts[i], no_motif
            if score < max(HOPELESS, best - FAR_BEHIND):
                scores[i] = -np.inf
            elif has_start[i]:
                a, b, c = codons[u64(place - 6)], codons[u64(place - 3)], codons[u64(place)]
                score += start_scores[u64((a & 15) << 12 | (b & 63) << 6 | c)]  # An unknown codon reads as AAA.
                for j in range(u64(len(near_offsets))):
                    score += near[j, codons[u64(place + near_offsets[j])]]
                for j in range(u64(len(motif_offsets))):
                    odds += motif_odds[j, u64(hexamer_at(codons, place + motif_offsets[j]))]
                scores[i] = score + np.log(odds)


_CONSTANTS = {"CLASSES": CLASSES, "UNIT": UNIT, "HOPELESS": HOPELESS, "FAR_BEHIND": FAR_BEHIND}
_CONSTANTS |= {"UNKNOWN": UNKNOWN, "HEXAMERS": HEXAMERS, "OCTAMERS": OCTAMERS}
SCORE = Operation("genes_score", _score, lambda c: Launch(ceil_div(c.items, 8), 256), constants=_CONSTANTS)


def gene_scores(device: Device, orfs: Orfs, log_odds: LogOdds) -> np.ndarray:
    coding = np.zeros((OCTAMERS + 1, CLASSES), np.int16)  # An unknown octamer scores nothing.
    coding[:-1] = np.rint(log_odds.coding * (1 / UNIT)).clip(-(2**15), 2**15 - 1)
    *arrays, no_motif = log_odds._replace(coding=coding, classes=np.rint(log_odds.classes / UNIT).astype(np.int64))
    scores = device.xp.empty(len(orfs.starts))
    device.run(SCORE, len(orfs.ends), orfs, LogOdds._make([*map(device.upload, arrays), no_motif]), scores)
    return device.download(scores)

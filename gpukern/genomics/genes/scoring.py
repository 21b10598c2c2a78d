"""The log odds of each candidate gene against the intergenic chain, from a model's tables."""

from typing import Any, NamedTuple

import numpy as np

from gpukern.devices import Device, Launch, Operation, ceil_div, inline, jit, simd
from gpukern.genomics.genes.candidates import Candidates
from gpukern.genomics.genes.codons import UNKNOWN, word_at

CLASSES = 4
_UNIT = 2.0**-11  # Words score whole numbers of this, up to ±16, so the order of adding them cannot matter.
# A start is not worth a look upstream if its codons score below the first, or so far below its ORF's best.
_HOPELESS, _BEHIND = -4.0, 25.0

u64 = np.uint64


class Scorer(NamedTuple):
    """A gene scores its best class's words, its first word, the codons near its start, and its motifs."""

    words: np.ndarray  # words × CLASSES, for every codon after the first
    class_scores: np.ndarray
    first_words: np.ndarray
    near_offsets: np.ndarray = np.zeros(0, np.int64)  # In letters from the start.
    near_scores: np.ndarray = np.zeros((0, UNKNOWN + 1))  # offsets × codons
    # The odds of the motifs are `no_motif` plus a term for each offset at which one may begin.
    motif_offsets: np.ndarray = np.zeros(0, np.int64)
    motif_odds: np.ndarray = np.zeros((0, 4**6 + 1), np.float32)  # offsets × hexamers, the last one unknown
    no_motif: float = 1.0


@inline
def hexamer_at(codons: Any, place: int) -> int:
    first, second = codons[u64(place)], codons[u64(place + 3)]
    return 4**6 if (first | second) & UNKNOWN else first * 64 + second


@jit
def _score(
    first: int, last: int, codons: Any, ends: Any, offsets: Any, starts: Any, has_start: Any, words: Any,
    class_scores: Any, first_words: Any, near_offsets: Any, near_scores: Any, motif_offsets: Any,
    motif_odds: Any, no_motif: float, scores: Any,
) -> None:  # fmt: skip
    for orf in range(first, last):
        sums, place, best = simd.load(class_scores, 0, CLASSES), ends[orf] - 3, -np.inf
        for i in range(offsets[orf], offsets[orf + 1]):
            while place > starts[u64(i)]:
                sums += simd.convert(simd.load(words, (word_at(codons, place), 0), CLASSES), np.int64)
                place -= 3
            scores[u64(i)] = simd.largest(sums) * _UNIT
            best = max(best, scores[u64(i)])
        for i in range(u64(offsets[orf]), u64(offsets[orf + 1])):
            score, place, odds = scores[i], starts[i], no_motif
            if score < max(_HOPELESS, best - _BEHIND):
                scores[i] = -np.inf
            elif has_start[i]:
                a, b, c = codons[u64(place - 6)], codons[u64(place - 3)], codons[u64(place)]
                score += first_words[u64((a & 15) << 12 | (b & 63) << 6 | c)]
                for j in range(u64(len(near_offsets))):
                    score += near_scores[j, codons[u64(place + near_offsets[j])]]
                for j in range(u64(len(motif_offsets))):
                    odds += motif_odds[j, u64(hexamer_at(codons, place + motif_offsets[j]))]
                scores[i] = score + np.log(odds)


SCORE = Operation("genes_score", _score, lambda c: Launch(ceil_div(c.items, 8), 256))


class Scoring:
    """Keeps the candidates on the device while one model after another scores them."""

    def __init__(self, device: Device, candidates: Candidates) -> None:
        self.device, self.candidates = device, candidates
        arrays = (candidates.codons, candidates.ends, candidates.offsets, candidates.starts, candidates.has_start)
        self._uploaded = [device.upload(array) for array in arrays]

    def scores(self, scorer: Scorer) -> np.ndarray:
        """For each start, its gene's score, or −inf if that is hopeless."""
        words = np.zeros((len(scorer.words) + 1, CLASSES), np.int16)  # An unknown word scores nothing.
        words[:-1] = np.rint(scorer.words * (1 / _UNIT)).clip(-(2**15), 2**15 - 1)
        tables = words, np.rint(scorer.class_scores / _UNIT).astype(np.int64), *scorer[2:-1]
        scores = self.device.xp.empty(len(self.candidates.starts))
        self.device.run(
            SCORE, len(self.candidates.ends), *self._uploaded, *map(self.device.upload, tables), scorer.no_motif, scores
        )
        return self.device.download(scores)

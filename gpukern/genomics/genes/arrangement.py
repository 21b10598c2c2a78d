"""How genes lie along a genome: their lengths, their strands and the intergenic distances between them."""

from typing import NamedTuple

import numpy as np

from gpukern.genomics.genes.candidates import SHORTEST, Candidates
from gpukern.hmm.semi import LengthTable, NegativeBinomial, Smoothed

SAME_STRAND, CONVERGENT, DIVERGENT = ORIENTATIONS = range(3)
ORIENTATION = np.array([[SAME_STRAND, CONVERGENT], [DIVERGENT, SAME_STRAND]])  # By the strands of two neighbours.

_GENE_WIDTH, _DISTANCE_WIDTH = 1500, 200  # Longer genes and distances are in a geometric tail.
# Distances are counted in these bins, which are single letters where stop and start codons interlock.
_BINS = (-60, -45, -33, -24, -17, -12, *range(-9, 4), 6, 9, 12, 16, 20, 25, 32, 40, 50, 65, 80, 100, 125, 155)
_USUAL_SAME_STRAND, _USUAL_TAIL_MEAN = 0.7, 250.0
# Pseudocounts that follow the usual arrangement: genes, pairs of neighbours, and distances in the table and the tail.
_PRIOR_GENES, _PRIOR_PAIRS, _PRIOR_SHORT, _PRIOR_LONG = 30, 10, 26, 10


class Arrangement(NamedTuple):
    overlap: int  # Genes overlap by less than this.
    gene_lengths: LengthTable
    distances: tuple[LengthTable, ...]  # For each orientation, with `overlap` added. They have one tail mean.
    same_strand: float  # The probability that the next gene is on this one's strand.


def usual_arrangement(overlap: int) -> Arrangement:
    """Before anything is known of a genome."""
    excess = NegativeBinomial(mean=900 - SHORTEST, shape=1.6, width=_GENE_WIDTH - SHORTEST)
    genes = LengthTable(np.append(np.zeros(SHORTEST - 1), excess.probabilities), excess.tail, excess.tail_mean)
    distances = _distribution(np.zeros(0), overlap, _USUAL_TAIL_MEAN)
    return Arrangement(overlap, genes, (distances,) * len(ORIENTATIONS), _USUAL_SAME_STRAND)


def fitted_arrangement(candidates: Candidates, genes: np.ndarray, overlap: int, by_strand: bool) -> Arrangement:
    """From genes in the input's order. Short contigs hide long genes, so the usual lengths make up for those."""
    _, reverse, left, right = spans = candidates.spans(genes)
    first = spans.followed
    distances, orientations = left[first + 1] - right[first], ORIENTATION[reverse[first], reverse[first + 1]]
    excess = distances[distances > _DISTANCE_WIDTH] - _DISTANCE_WIDTH
    tail_mean = (excess.sum() + _PRIOR_LONG * _USUAL_TAIL_MEAN) / (len(excess) + _PRIOR_LONG)
    groups = [distances[orientations == which] if by_strand else distances for which in ORIENTATIONS]
    same_strand = (len(groups[SAME_STRAND]) + _PRIOR_PAIRS * _USUAL_SAME_STRAND) / (len(distances) + _PRIOR_PAIRS)

    usual, whole = usual_arrangement(overlap).gene_lengths, candidates.is_whole(genes)
    weight = whole.sum() / (len(genes) + _PRIOR_GENES)
    own = Smoothed.of((right - left)[whole], width=usual.width, shortest=SHORTEST) if weight else usual
    mixed = {
        name: weight * getattr(own, name) + (1 - weight) * getattr(usual, name)
        for name in ("probabilities", "tail", "tail_mean")
    }
    by_orientation = tuple(_distribution(group, overlap, tail_mean) for group in groups)
    return Arrangement(overlap, LengthTable(**mixed), by_orientation, same_strand if by_strand else 0.5)


def _distribution(distances: np.ndarray, overlap: int, tail_mean: float) -> LengthTable:
    possible = np.arange(1 - overlap, _DISTANCE_WIDTH + 1)
    edges = np.array([possible[0], *(edge for edge in _BINS if edge > possible[0]), _DISTANCE_WIDTH + 1])
    densities = np.histogram(distances, edges - 0.5)[0] / np.diff(edges)
    usual = np.exp(np.where(possible < 0, possible / 10, -possible / 150))  # Overlaps fall off sooner than distances.
    table = np.repeat(densities, np.diff(edges)) + _PRIOR_SHORT * usual / usual.sum()
    tail = np.count_nonzero(distances > _DISTANCE_WIDTH) + _PRIOR_LONG
    return LengthTable(table / (table.sum() + tail), tail / (table.sum() + tail), tail_mean)

"""What a set of genes says about a genome: counts of words, and how the genes lie."""

from typing import Any, NamedTuple

import numpy as np

from gpukern.devices import CpuDevice, jit
from gpukern.genomics.genes.candidates import SHORTEST, Candidates
from gpukern.genomics.genes.codons import WORDS, word_at
from gpukern.genomics.genes.parsing import GAP_KINDS, Layout
from gpukern.hmm.semi import LengthTable, NegativeBinomial, Smoothed

_GENE_TABLE, _GAP_TABLE = 1500, 200  # Longer genes and gaps are in a geometric tail.
# Gaps are counted in these bins, which are single letters where stop and start codons interlock.
_GAP_BINS = (
    -60, -45, -33, -24, -17, -12, *range(-9, 4), 6, 9, 12, 16, 20, 25, 32, 40, 50, 65, 80, 100, 125, 155,
)  # fmt: skip


class Evidence(NamedTuple):
    codons: np.ndarray  # Of the candidates.
    starts: np.ndarray  # The places of the genes' start codons.
    coding: np.ndarray  # How often each word ends in a gene's codon: not its first, but its stop.
    intergenic: np.ndarray  # How often each word lies between genes, on either strand.


@jit
def _count_words(first: int, last: int, codons: Any, lows: Any, highs: Any, step: int, counts: Any) -> None:
    for part in range(first, last):
        for span in range(part, len(lows), len(counts)):
            for place in range(lows[span], highs[span], step):
                counts[part, np.uint64(word_at(codons, place))] += 1


def _word_counts(host: CpuDevice, codons: np.ndarray, lows: np.ndarray, highs: np.ndarray, step: int) -> np.ndarray:
    counts = np.zeros((min(host.workers, 8), WORDS + 1), np.int64)
    host.split(_count_words, len(counts), codons, lows, highs, step, counts)
    return counts.sum(axis=0)[:-1].astype(np.float64)


def gather(host: CpuDevice, candidates: Candidates, trusted: np.ndarray, every: np.ndarray) -> Evidence:
    """Genes from the `trusted` starts, and the gaps between `every` gene, which are in the input's order."""
    codons, starts = candidates.codons, candidates.starts[trusted]
    coding = _word_counts(host, codons, starts + 3, candidates.ends[candidates.orfs[trusted]], 3)
    strands, left, right = candidates.forward_spans(every)
    inner = np.flatnonzero(np.diff(strands >> 1) == 0)
    stretches, low, high = strands[inner] >> 1, right[inner], left[inner + 1]
    ahead = candidates.bases[2 * stretches]
    behind = candidates.bases[2 * stretches + 1] + candidates.stretches.lengths[stretches]
    lows, highs = np.append(ahead + low, behind - high) + 5, np.append(ahead + high, behind - low) - 2
    intergenic = _word_counts(host, codons, lows, highs, 1)
    return Evidence(codons, starts[candidates.has_start[trusted]], coding, intergenic)


def markov_chain(counts: np.ndarray, order: int, caution: float) -> np.ndarray:
    """Contexts × letters, from counts of k-mers. Above order 2, `caution` pseudocounts follow the order below."""
    tables = [counts.reshape(-1, 4 ** (order + 1)).sum(axis=0)]
    while len(tables[-1]) > 4:
        tables.append(tables[-1].reshape(4, -1).sum(axis=0))
    chain = np.full(4, 0.25)
    for below, table in enumerate(reversed(tables)):
        weight = caution if below > 2 else 4
        rows = (table.reshape(-1, len(chain)) + weight * chain).reshape(-1, 4)
        chain = (rows / rows.sum(axis=1, keepdims=True)).ravel()
    return chain.reshape(-1, 4)


def word_logs(chains: Any) -> np.ndarray:
    """The log probability of each word's codon, from a chain for each of its three letters."""
    total = np.zeros(WORDS, np.float32)
    for letter, chain in enumerate(chains):
        logs = np.repeat(np.log(chain, dtype=np.float32), 4 ** (2 - letter))
        total.reshape(-1, len(logs))[:] += logs
    return total


def usual_layout(overlap: int) -> Layout:
    """Before anything is known of a genome."""
    beyond = NegativeBinomial(900 - SHORTEST, 1.6, _GENE_TABLE - SHORTEST)
    genes = LengthTable(np.append(np.zeros(SHORTEST - 1), beyond.probabilities), beyond.tail, beyond.tail_mean)
    return Layout(overlap, genes, (_gap_lengths(np.zeros(0), overlap, 250.0),) * 3, 0.7)


def fitted_layout(candidates: Candidates, genes: np.ndarray, overlap: int, by_strand: bool) -> Layout:
    """From genes in the input's order. Short contigs hide long genes, so the usual lengths make up for those."""
    strands, left, right = candidates.forward_spans(genes)
    inner = np.flatnonzero(np.diff(strands >> 1) == 0)
    gaps, kinds = left[inner + 1] - right[inner], GAP_KINDS[strands[inner] & 1, strands[inner + 1] & 1]
    tail_mean = (np.maximum(gaps - _GAP_TABLE, 0).sum() + 2500) / (np.count_nonzero(gaps > _GAP_TABLE) + 10)
    by_kind = tuple(_gap_lengths(gaps[(kinds == kind) | (not by_strand)], overlap, tail_mean) for kind in range(3))
    same_strand = (np.count_nonzero(kinds == 0) + 7) / (len(kinds) + 10) if by_strand else 0.5

    usual, whole = usual_layout(overlap).gene_lengths, candidates.is_whole(genes)
    share = whole.sum() / (len(genes) + 30)
    seen = Smoothed.of((right - left)[whole], width=usual.width, shortest=SHORTEST) if share else usual
    table, tail, gene_tail_mean = (
        share * getattr(seen, name) + (1 - share) * getattr(usual, name)
        for name in ("probabilities", "tail", "tail_mean")
    )
    return Layout(overlap, LengthTable(table, tail, gene_tail_mean), by_kind, float(same_strand))


def _gap_lengths(gaps: np.ndarray, overlap: int, tail_mean: float) -> LengthTable:
    lengths = np.arange(1 - overlap, _GAP_TABLE + 1)
    edges = np.array([lengths[0], *(edge for edge in _GAP_BINS if edge > lengths[0]), _GAP_TABLE + 1])
    seen = np.histogram(gaps, edges - 0.5)[0] / np.diff(edges)
    usual = np.exp(np.where(lengths < 0, lengths / 10, -lengths / 150))
    table = np.repeat(seen, np.diff(edges)) + 26 * usual / usual.sum()  # The prior weighs as 36 gaps.
    tail = np.count_nonzero(gaps > _GAP_TABLE) + 10
    return LengthTable(table / (table.sum() + tail), tail / (table.sum() + tail), tail_mean)

"""What a set of genes says about a genome's letters: counts of octamers, and Markov chains made from them."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from gpukern.devices import CpuDevice, jit
from gpukern.genomics.genes.candidates import Candidates
from gpukern.genomics.genes.codons import OCTAMERS, octamer_at

Parameters = dict[str, np.ndarray]  # Of a gene model. Each holds distributions along its last axis.


class Evidence(NamedTuple):
    codons: np.ndarray  # Of the candidates.
    starts: np.ndarray  # The places of the genes' start codons.
    coding: np.ndarray  # How often each octamer is that of a gene's codon, from its second one to its stop.
    intergenic: np.ndarray  # How often each octamer lies between genes, on either strand.


@jit
def _count(first: int, last: int, codons: Any, lows: Any, highs: Any, step: int, counts: Any) -> None:
    for thread in range(first, last):
        for span in range(thread, len(lows), len(counts)):
            for place in range(lows[span], highs[span], step):
                counts[thread, np.uint64(octamer_at(codons, place))] += 1


def gather_evidence(host: CpuDevice, candidates: Candidates, trusted: np.ndarray, genes: np.ndarray) -> Evidence:
    """From within the `trusted` genes, and from between all the `genes`, which are in the input's order."""

    def octamer_counts(lows: np.ndarray, highs: np.ndarray, step: int) -> np.ndarray:
        counts = np.zeros((min(host.workers, 8), OCTAMERS + 1), np.int64)
        host.split(_count, len(counts), candidates.codons, lows, highs, step, counts)
        return counts.sum(axis=0)[:-1].astype(np.float64)

    starts, spans = candidates.starts[trusted], candidates.spans(genes)
    coding = octamer_counts(starts + 3, candidates.ends[candidates.orfs[trusted]], 3)
    contigs, low, high = spans.contigs[spans.followed], spans.right[spans.followed], spans.left[spans.followed + 1]
    forward = candidates.origins[2 * contigs]
    reverse = candidates.origins[2 * contigs + 1] + candidates.contig_lengths[contigs]
    # An octamer reaches from 5 letters before its place to 2 after.
    lows, highs = np.append(forward + low, reverse - high) + 5, np.append(forward + high, reverse - low) - 2
    return Evidence(candidates.codons, starts[candidates.has_start[trusted]], coding, octamer_counts(lows, highs, 1))


def interpolated_chain(kmer_counts: np.ndarray, order: int, pseudocounts: float) -> np.ndarray:
    """A Markov chain, as contexts × letters. Each row gets `pseudocounts` that follow the chain of the order below.

    Orders up to 2 have counts enough, and get only 4.
    """
    by_order = [kmer_counts.reshape(-1, 4 ** (order + 1)).sum(axis=0)]
    while len(by_order[0]) > 4:
        by_order.insert(0, by_order[0].reshape(4, -1).sum(axis=0))
    chain = np.full(4, 0.25)
    for level, counts in enumerate(by_order):
        rows = (counts.reshape(-1, len(chain)) + (pseudocounts if level > 2 else 4) * chain).reshape(-1, 4)
        chain = (rows / rows.sum(axis=1, keepdims=True)).ravel()
    return chain.reshape(-1, 4)


def codon_log_probs(chains: Iterable[np.ndarray], kmers: int = OCTAMERS) -> np.ndarray:
    """For each k-mer, the log probability of its last codon, from a chain for each of that codon's letters."""
    total = np.zeros(kmers, np.float32)
    for letter, chain in enumerate(chains):
        logs = np.repeat(np.log(chain, dtype=np.float32), 4 ** (2 - letter))
        total.reshape(-1, len(logs))[:] += logs
    return total

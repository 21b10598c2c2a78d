"""Choosing among the candidate genes: a grammar and its sites, for the semi-Markov engine's Viterbi.

There is a gene state for each strand and frame, and an intergenic state for each pair of strands. A gene's segment
begins `overlap` letters after the gene does, so the segment before it has a positive length even where two genes
overlap. Intergenic segments score only their length, because a gene scores its odds against the intergenic chain.
"""

import math

import numpy as np

from gpukern.devices import Device
from gpukern.genomics.genes.arrangement import ORIENTATION, Arrangement
from gpukern.genomics.genes.candidates import SHORTEST, SHORTEST_PARTIAL, Candidates
from gpukern.hmm import log
from gpukern.hmm.semi import MAY_BEGIN, MAY_END, Grammar, LengthTable, Sites, best_paths
from gpukern.sequences import offsets_of

_GENE_STATES = 6  # A gene's state is 3 × strand + frame. That between strand a and strand b is 6 + 2a + b.
_STATES = _GENE_STATES + ORIENTATION.size
# A site's observation is one of these plus its gene state. No gene of that state crosses an ORF's _LAST_END.
_BEGIN, _END, _LAST_END, _FLANK = range(0, 4 * _GENE_STATES, _GENE_STATES)

_OVERHANG = SHORTEST - SHORTEST_PARTIAL  # A partial gene is taken to go on this far, which makes it long enough.
_LEAST_SCORE = 0.0  # With its length's. A gene below this cannot pay for splitting an intergenic segment in two.


def _grammar(arrangement: Arrangement) -> Grammar:
    overlap, whole, distances, same_strand = arrangement
    transitions, start = np.zeros((_STATES, _STATES)), np.zeros(_STATES)
    allowed, emissions = np.zeros((_FLANK + 1, _STATES), np.uint8), np.zeros((_FLANK + 1, _STATES))
    for gene in range(_GENE_STATES):
        strand = gene // 3
        for other in range(2):
            after, before = _GENE_STATES + 2 * strand + other, _GENE_STATES + 2 * other + strand
            transitions[gene, after] = start[after] = same_strand if other == strand else 1 - same_strand
            transitions[before, gene] = 1
            allowed[_BEGIN + gene, [before, gene]] = MAY_END, MAY_BEGIN
            allowed[np.ix_([_END + gene, _LAST_END + gene], [gene, after])] = MAY_END, MAY_BEGIN
        emissions[_LAST_END + gene, gene] = -np.inf
    allowed[_FLANK, _GENE_STATES:] = MAY_BEGIN
    genes = LengthTable(whole.probabilities[overlap:], whole.tail, whole.tail_mean)
    durations = [genes] * _GENE_STATES + [distances[orientation] for orientation in ORIENTATION.ravel()]
    return Grammar(log(start), log(transitions), durations, emissions, allowed)


def _hopeful(duration: LengthTable, candidates: Candidates, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The genes that are worth a site, and the score of each site."""
    genes = np.flatnonzero(scores > _LEAST_SCORE)
    lengths, by_length = candidates.lengths(genes), duration.log_probability(np.arange(duration.width + 2))
    totals = scores[genes] + math.log(3)  # The duration spreads over all lengths what only multiples of 3 can have.
    partial = np.flatnonzero(~candidates.is_whole(genes))
    has_start, has_stop = candidates.has_start[genes[partial]], candidates.has_stop[candidates.orfs[genes[partial]]]
    visible, open_ends = lengths[partial], 2 - has_start.astype(int) - has_stop
    lengths[partial] += _OVERHANG * open_ends
    # A partial gene is at least as long as it looks. A contig wholly inside a gene could lie at any codon.
    totals[partial] += duration.log_survival(visible) - duration.log_probability(lengths[partial]) - math.log(3)
    totals[partial] += (open_ends == 2) * math.log(duration.tail_mean / 3)
    kept = np.flatnonzero(totals + by_length.take(lengths, mode="clip") > _LEAST_SCORE)
    return genes[kept], totals[kept]


def best_genes(device: Device, arrangement: Arrangement, candidates: Candidates, scores: np.ndarray) -> np.ndarray:
    """The genes of the best parse, in the input's order."""
    grammar, (genes, scores) = _grammar(arrangement), _hopeful(arrangement.gene_lengths, candidates, scores)
    # Each contig is a record. It has a site on either side, far enough out to be in the tail of every distance.
    flank = int(grammar.widths[_GENE_STATES:].max()) + _OVERHANG + 1
    origins = offsets_of(candidates.contigs.lengths + 2 * flank + 1)
    flanks = np.append(origins[:-1], origins[1:] - 1)
    (contigs, reverse, left, right), orfs = candidates.spans(genes), candidates.orfs[genes]
    has_start, has_stop = candidates.has_start[genes], candidates.has_stop[orfs]
    left += origins[contigs] + flank - _OVERHANG * ~np.where(reverse, has_stop, has_start)
    right += origins[contigs] + flank + _OVERHANG * ~np.where(reverse, has_start, has_stop)
    states = 3 * reverse + left % 3
    left += arrangement.overlap
    furthest = np.diff(orfs, append=-1) != 0

    # There is a site for each start, one for the stop of each ORF, and the flanks. A reverse gene ends at its start.
    positions = np.concatenate([np.where(reverse, right, left), np.where(reverse, left, right)[furthest], flanks])
    at_starts = states + np.where(reverse, np.where(furthest, _LAST_END, _END), _BEGIN)
    at_stops = states[furthest] + np.where(reverse[furthest], _BEGIN, _LAST_END)
    observations = np.concatenate([at_starts, at_stops, np.full(len(flanks), _FLANK)], dtype=np.int32)
    scores, ranking = np.pad(scores, (0, len(positions) - len(scores))), np.argsort(positions, kind="stable")
    positions = positions[ranking]
    sites = Sites(
        device.upload(observations[ranking]),
        np.searchsorted(positions, origins),
        device.upload(positions),
        device.upload(scores[ranking]),
        spacing=origins[-1] / len(positions) if len(positions) else 1.0,
    )
    path, _ = best_paths(device, grammar, sites)
    switches = ranking[np.flatnonzero(np.diff(path < _GENE_STATES)) + 1]
    return genes[switches[switches < len(genes)]]

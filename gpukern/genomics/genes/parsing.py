"""Choosing among the candidate genes: a grammar and its sites, for the semi-Markov engine.

There is a gene state for each strand and frame, and a gap state for each pair of strands. A gene's segment
begins `overlap` letters after the gene does, so the gap before it has a positive length even where two genes
overlap. Gaps score nothing but their length, because a gene scores its odds against the intergenic chain.
"""

import math
from typing import NamedTuple

import numpy as np

from gpukern.devices import Device
from gpukern.genomics.genes.candidates import SHORTEST, SHORTEST_PARTIAL, Candidates
from gpukern.hmm import log
from gpukern.hmm.semi import MAY_BEGIN, MAY_END, Grammar, LengthTable, Sites, best_paths
from gpukern.sequences import offsets_of

_GENE_STATES = 6  # State 3 × strand + frame. The gap from strand a to strand b is state 6 + 2a + b.
# A site's kind is 6 × its role + its gene state. The last end of an ORF bars its frame, as a stop codon does.
_BEGIN, _END, _LAST_END, _FLANK = range(4)

# A partial gene is taken to go on this far, which makes it long enough.
_OVERHANG = SHORTEST - SHORTEST_PARTIAL
_LEAST_SCORE = 0.0  # With its length's. A gene below this cannot pay for splitting a gap in two.

SAME_STRAND, CONVERGING, DIVERGING = range(3)
GAP_KINDS = np.array([[SAME_STRAND, CONVERGING], [DIVERGING, SAME_STRAND]])


class Layout(NamedTuple):
    """How genes lie along a genome."""

    overlap: int  # Genes overlap by less than this.
    gene_lengths: LengthTable
    gap_lengths: tuple[LengthTable, ...]  # Of each kind, with `overlap` added. Their tails fall alike.
    same_strand: float  # The probability that the next gene is on this one's strand.


def _grammar(layout: Layout) -> Grammar:
    states = _GENE_STATES + 4
    transitions, start = np.zeros((states, states)), np.zeros(states)
    allowed, steps = np.zeros((6 * _FLANK + 1, states), np.uint8), np.zeros((6 * _FLANK + 1, states))
    for gene in range(_GENE_STATES):
        strand = gene // 3
        for other in range(2):
            after, before = _GENE_STATES + 2 * strand + other, _GENE_STATES + 2 * other + strand
            transitions[gene, after] = start[after] = layout.same_strand if other == strand else 1 - layout.same_strand
            transitions[before, gene] = 1
            allowed[6 * _BEGIN + gene, [before, gene]] = MAY_END, MAY_BEGIN
            allowed[np.ix_([6 * _END + gene, 6 * _LAST_END + gene], [gene, after])] = MAY_END, MAY_BEGIN
        steps[6 * _LAST_END + gene, gene] = -np.inf
    allowed[-1, _GENE_STATES:] = MAY_BEGIN
    whole = layout.gene_lengths
    genes = LengthTable(whole.probabilities[layout.overlap :], whole.tail, whole.tail_mean)
    durations = [genes] * _GENE_STATES + [layout.gap_lengths[kind] for kind in GAP_KINDS.ravel()]
    return Grammar(log(start), log(transitions), durations, steps, allowed)


def _hopeful(layout: Layout, candidates: Candidates, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The starts that are worth a site, and the score of each site."""
    usable = np.flatnonzero(scores > _LEAST_SCORE)
    orfs, genes = candidates.orfs[usable], layout.gene_lengths
    lengths = candidates.ends[orfs] - candidates.starts[usable]
    # The length table spreads over all numbers what only multiples of 3 can have.
    by_length, totals = genes.log_probability(np.arange(genes.width + 2)), scores[usable] + math.log(3)
    partial = np.flatnonzero(~candidates.is_whole(usable))
    open_ends = 2 - candidates.has_start[usable[partial]].astype(int) - candidates.has_stop[orfs[partial]]
    seen = lengths[partial]
    lengths[partial] += _OVERHANG * open_ends
    # A partial gene is at least as long as it looks. A stretch wholly inside a gene could lie at any codon.
    totals[partial] += genes.log_survival(seen) - genes.log_probability(lengths[partial]) - math.log(3)
    totals[partial] += (open_ends == 2) * math.log(genes.tail_mean / 3)
    kept = np.flatnonzero(totals + by_length.take(lengths, mode="clip") > _LEAST_SCORE)
    return usable[kept], totals[kept]


def best_genes(device: Device, layout: Layout, candidates: Candidates, scores: np.ndarray) -> np.ndarray:
    """The starts of the best parse's genes, in the order of the input."""
    grammar, (usable, scores) = _grammar(layout), _hopeful(layout, candidates, scores)
    # A stretch opens and closes far enough out to be in every gap's tail.
    flank = int(grammar.widths[_GENE_STATES:].max()) + _OVERHANG + 1
    origins = offsets_of(candidates.stretches.lengths + 2 * flank + 1)
    strands, left, right = candidates.forward_spans(usable)
    reverse, orfs = strands & 1, candidates.orfs[usable]
    has_start, has_stop = candidates.has_start[usable], candidates.has_stop[orfs]
    left += origins[strands >> 1] + flank - _OVERHANG * ~np.where(reverse, has_stop, has_start)
    right += origins[strands >> 1] + flank + _OVERHANG * ~np.where(reverse, has_start, has_stop)
    states = 3 * reverse + left % 3
    left += layout.overlap
    furthest = np.diff(orfs, append=-1) != 0
    stops = np.flatnonzero(furthest)

    # The sites of the starts, then those of the stops, then the flanks.
    positions = np.concatenate(
        [np.where(reverse, right, left), np.where(reverse, left, right)[stops], origins[:-1], origins[1:] - 1]
    )
    roles = np.concatenate([reverse * (_END + furthest), np.where(reverse[stops], _BEGIN, _LAST_END)])
    kinds = np.concatenate([6 * roles + np.append(states, states[stops]), np.full(2 * len(origins) - 2, 6 * _FLANK)])
    order = np.argsort(positions, kind="stable")
    positions, site_scores = positions[order], np.append(scores, np.zeros(len(order) - len(scores)))[order]
    sites = Sites(
        device.upload(kinds[order].astype(np.int32)),
        np.searchsorted(positions, origins),
        device.upload(positions),
        device.upload(site_scores),
        spacing=origins[-1] / len(order) if len(order) else 1.0,
    )
    path = device.download(best_paths(device, grammar, sites)[0])
    switches = order[np.flatnonzero(np.diff(path < _GENE_STATES)) + 1]
    return usable[switches[switches < len(usable)]]

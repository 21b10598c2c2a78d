"""Choosing among the candidate genes: a grammar and its sites, for the semi-Markov engine's Viterbi.

There is a gene state for each strand and frame, and an intergenic state for each pair of strands. A gene's segment
begins `overlap` letters after the gene does, so the segment before it has a positive length even where two genes
overlap. Intergenic segments score only their length, because a gene scores its odds against the intergenic chain.
"""

import functools
import math

import numpy as np

from gpukern.devices import Array, Device
from gpukern.genomics.genes.arrangement import ORIENTATION, Arrangement
from gpukern.genomics.genes.candidates import SHORTEST, SHORTEST_PARTIAL, Candidates
from gpukern.hmm import log
from gpukern.hmm.semi import MAY_BEGIN, MAY_END, Grammar, LengthTable, Sites, best_paths

_GENE_STATES = 6  # A gene's state is 3 × strand + frame. That between strand a and strand b is 6 + 2a + b.
_STATES = _GENE_STATES + ORIENTATION.size
# A site's observation is one of these plus its gene state. No gene of that state crosses an ORF's _LAST_END.
_BEGIN, _END, _LAST_END, _FLANK = range(0, 4 * _GENE_STATES, _GENE_STATES)

_OVERHANG = SHORTEST - SHORTEST_PARTIAL  # A partial gene is taken to go on this far, which makes it long enough.
_LEAST_SCORE = 0.0  # With its length's. A gene below this cannot pay for splitting an intergenic segment in two.


@functools.lru_cache(maxsize=1)  # A large batch is parsed in many groups.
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


@functools.lru_cache(maxsize=1)
def _length_scores(duration: LengthTable) -> np.ndarray:
    """What a gene's site adds to its score, and what its duration will: each by [open ends, length up to the tail]."""
    visible, open_ends = np.arange(SHORTEST_PARTIAL, duration.width + 2), np.arange(3)[:, None]
    in_grammar = duration.log_probability(visible + _OVERHANG * open_ends)
    # The duration spreads over all lengths what only multiples of 3 can have. A partial gene is at least as long as it
    # looks, and a contig wholly inside a gene could lie at any codon.
    at_site = np.full(in_grammar.shape, math.log(3))
    at_site[1:] = duration.log_survival(visible) - in_grammar[1:]
    at_site[2] += math.log(duration.tail_mean / 3)
    return np.pad([at_site, in_grammar], ((0, 0), (0, 0), (SHORTEST_PARTIAL, 0)))


def _hopeful(device: Device, duration: LengthTable, candidates: Candidates, scores: Array) -> tuple[Array, Array]:
    """The genes that are worth a site, and the score of each site."""
    xp, (at_site, in_grammar) = device.xp, map(device.upload, _length_scores(duration))
    genes = xp.flatnonzero(scores > _LEAST_SCORE)
    open_ends = 2 - candidates.has_start[genes].astype(np.int64) - candidates.has_stop[candidates.orfs[genes]]
    cells = open_ends * at_site.shape[1] + xp.minimum(candidates.lengths(genes), duration.width + 1)
    totals = scores[genes] + at_site.take(cells)
    kept = xp.flatnonzero(totals + in_grammar.take(cells) > _LEAST_SCORE)
    return genes[kept], totals[kept]


def best_genes(
    device: Device, arrangement: Arrangement, candidates: Candidates, scores: Array
) -> tuple[Array, np.ndarray]:
    """The genes of the best parse, in the input's order and on the device; and each contig's score."""
    xp, grammar = device.xp, _grammar(arrangement)
    genes, scores = _hopeful(device, arrangement.gene_lengths, candidates, scores)
    # Each contig is a record. It has a site on either side, far enough out to be in the tail of every distance.
    flank = int(grammar.widths[_GENE_STATES:].max()) + _OVERHANG + 1
    origins = xp.zeros(len(candidates.contig_lengths) + 1, np.int64)
    origins[1:] = xp.cumsum(candidates.contig_lengths + 2 * flank + 1)
    flanks = xp.concatenate([origins[:-1], origins[1:] - 1])
    (contigs, reverse, left, right), orfs = candidates.spans(genes), candidates.orfs[genes]
    has_start, has_stop = candidates.has_start[genes], candidates.has_stop[orfs]
    left += origins[contigs] + flank - _OVERHANG * ~xp.where(reverse, has_stop, has_start)
    right += origins[contigs] + flank + _OVERHANG * ~xp.where(reverse, has_start, has_stop)
    states = 3 * reverse + left % 3
    left += arrangement.overlap
    is_furthest = xp.ones(len(orfs), bool)
    is_furthest[:-1] = orfs[1:] != orfs[:-1]
    furthest = xp.flatnonzero(is_furthest)

    # There is a site for each start, one for the stop of each ORF, and the flanks. A reverse gene ends at its start.
    positions = xp.concatenate([xp.where(reverse, right, left), xp.where(reverse, left, right)[furthest], flanks])
    at_starts = states + xp.where(reverse, xp.where(is_furthest, _LAST_END, _END), _BEGIN)
    at_stops = states[furthest] + xp.where(reverse[furthest], _BEGIN, _LAST_END)
    observations = xp.concatenate([at_starts, at_stops, xp.full(len(flanks), _FLANK)]).astype(np.int32)
    scores = xp.concatenate([scores, xp.zeros(len(positions) - len(scores))])
    ranking = xp.argsort(positions, kind="stable")
    positions = positions[ranking]
    offsets = device.download(xp.searchsorted(positions, origins))
    spacing = int(origins[-1]) / len(positions) if len(positions) else 1.0
    sites = Sites(observations[ranking], offsets, positions, scores[ranking], spacing)
    path, totals = best_paths(device, grammar, sites)
    switches = ranking[device.upload(np.flatnonzero(np.diff(path < _GENE_STATES)) + 1)]
    return genes[switches[switches < len(genes)]], totals

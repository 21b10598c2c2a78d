"""Viterbi around gaps: each contig between them gets its most probable path, given the whole record.

All else is summed over. The forward probabilities of entering a contig, and the backward probabilities of leaving
it, become weights on its first and last symbol. It is then decoded as a record of its own, by a model that may start
and stop anywhere. So a state, a reading frame or a place in a profile carries across a gap just as far as the model
remembers it. A gap is weighted in the same way, and gets the most probable state at each position.

A semi-Markov model takes its weights from the plain model whose states last as long on average. That knows nothing
of a segment's age, so a gap that the tables of durations can span is read through, as single unknown letters are.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpukern.hmm.data import Data, Weights
from gpukern.hmm.emissions import Emitted
from gpukern.hmm.gaps import Gaps
from gpukern.hmm.plain import boundaries, semirings
from gpukern.hmm.plain.chunks import Chain
from gpukern.hmm.plain.forward import scaled_or_in_logs
from gpukern.hmm.plain.forward_backward import posterior_paths
from gpukern.hmm.plain.graph import Graph
from gpukern.hmm.plain.runner import Runner
from gpukern.hmm.plain.shortening import shortened
from gpukern.hmm.results import path_dtype
from gpukern.sequences import gather_spans, offsets_of, record_at


class Decoder(NamedTuple):
    """What a kind of model supplies, to be decoded around gaps."""

    graph: Graph  # The plain model whose states last as long as this one's on average.
    originals: np.ndarray
    emitted: Callable[[Data], Emitted]
    # It gives paths and their shifted scores. With None it reads through all that is missing. Otherwise the records are
    # contigs, which may start and stop in any state, and it is told which of them open a record.
    viterbi: Callable[[Emitted, np.ndarray | None], tuple[np.ndarray, np.ndarray]]
    remembered_length: float = 0  # About how long a gap may be, for a segment's age on one side to matter on the other.
    after_gap: np.ndarray | float = 0  # The logarithms of further weights on each state that follows a gap.

    def decode(self, data: Data, opens: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        paths, scores = self.viterbi(emitted := self.emitted(data), opens)
        return paths, scores + emitted.record_shifts()


class _Surroundings(NamedTuple):
    """What the rest of its record adds to each span, as logarithms. A span is a contig or a gap."""

    entering: np.ndarray  # [span, s] is P(the symbols before, s at its first symbol), scaled.
    leaving: np.ndarray  # [span, s] is P(the symbols after | s at its last symbol), scaled.
    log_scales: np.ndarray  # What the two were divided by, over P(record).
    log_likelihoods: np.ndarray  # Of the records.


def best_paths(model: Decoder, data: Data, fills_gaps: bool) -> tuple[np.ndarray, np.ndarray]:
    """The paths, and each record's log-likelihood plus the log probability of each contig's path given the record."""
    batch, gaps = data.batch, data.gaps
    gaps = gaps.where((gaps.lengths > model.remembered_length) | (gaps.ends == batch.lengths[gaps.records]))
    if not len(gaps.records):
        return model.decode(data)
    has_gap = np.bincount(gaps.records, minlength=len(batch)) > 0
    if has_gap.all():
        return _by_contigs(model, data, gaps, fills_gaps)
    paths, log_probs = np.empty(data.positions, path_dtype(model.graph.nodes)), np.empty(len(batch))
    for chosen in has_gap, ~has_gap:
        some = data.spans(batch.offsets[:-1][chosen], batch.lengths[chosen])
        paths[np.repeat(chosen, batch.lengths)], log_probs[chosen] = best_paths(model, some, fills_gaps)
    return paths, log_probs


def _by_contigs(model: Decoder, data: Data, gaps: Gaps, fills_gaps: bool) -> tuple[np.ndarray, np.ndarray]:
    offsets, graph = data.batch.offsets, model.graph
    bounds = np.union1d(offsets, gaps.bounds(offsets))  # Of the spans.
    records, is_gap = record_at(offsets, bounds[:-1]), np.isin(bounds[:-1], gaps.bounds(offsets)[::2])
    short, short_bounds = shortened(graph, model.emitted, data, bounds, is_gap)
    around = _surroundings(graph, model.emitted(short), short_bounds)
    if short is not data and (around.log_likelihoods == -np.inf).any():  # A contig's two ends may not fit together.
        around = _surroundings(graph, model.emitted(data), bounds)

    opens = bounds[:-1] == offsets[records]
    around.entering[~is_gap & ~opens] += model.after_gap
    found, scores = model.decode(_as_records(graph, data, bounds, around, ~is_gap), opens[~is_gap])
    sizes = np.diff(bounds)
    in_gaps = np.zeros(sizes[is_gap].sum(), found.dtype)
    if fills_gaps:
        gap_data = _as_records(graph, data, bounds, around, is_gap)
        gap_graph = graph.open_ended().with_emissions(model.emitted(gap_data))
        in_gaps[:], _ = posterior_paths(gap_graph, gap_data, model.originals)
    starts = np.where(is_gap, len(found) + offsets_of(sizes * is_gap)[:-1], offsets_of(sizes * ~is_gap)[:-1])
    paths = gather_spans(np.append(found, in_gaps), starts, sizes)
    given_record = np.bincount(records[~is_gap], scores + around.log_scales[~is_gap], len(data.batch))
    return paths, around.log_likelihoods + given_record


def _surroundings(graph: Graph, emitted: Emitted, bounds: np.ndarray) -> _Surroundings:
    """Run forward and backward, with the spans' bounds as boundaries between chunks."""
    spans, (start, end, _) = len(bounds) - 1, graph.endpoints(semirings.MAX)
    entering, leaving = (np.tile(endpoint.logs[graph.node_states], (spans, 1)) for endpoint in (start, end))
    log_scales = np.zeros((2, spans))

    def job(runner: Runner, chain: Chain) -> np.ndarray:
        places = bounds - runner.part.places.start
        chain = chain.cut_at(places)
        wanted = np.isin(chain.begins[chain.after], places)
        later = np.searchsorted(places, chain.begins[chain.after][wanted])  # The span that begins at each.
        entering[later], log_scales[0, later], totals = _at_boundaries(runner, chain, wanted)
        leaving[later - 1], log_scales[1, later - 1], backward = _at_boundaries(runner, chain.reversed(shift=0), wanted)
        return np.where(np.isnan(backward), np.nan, totals)

    shifted = scaled_or_in_logs(graph.with_emissions(emitted), emitted.data, job)
    divisors = np.where(shifted > -np.inf, shifted, 0)[record_at(emitted.data.batch.offsets, bounds[:-1])]
    given_record = log_scales.sum(axis=0) - emitted.shift_sums(bounds) - divisors
    return _Surroundings(entering, leaving, given_record, shifted + emitted.record_shifts())


def _at_boundaries(runner: Runner, chain: Chain, wanted: np.ndarray) -> tuple[np.ndarray, ...]:
    """A pass's log vector and log scale at the wanted boundaries, and each record's total; all from left to right."""
    (vectors, scores), way = boundaries.solve(runner, chain, uncut_too=True), chain.direction
    entries = runner.device.download(vectors[1 : 1 + chain.boundaries])[::way][wanted]
    log_scales = chain.sums_before(scores)[chain.after][::way][wanted] + runner.opening(way).log_scale
    return semirings.to_logs(runner.semiring, entries), log_scales, chain.totals(scores)[::way]


def _as_records(graph: Graph, data: Data, bounds: np.ndarray, around: _Surroundings, chosen: np.ndarray) -> Data:
    """The chosen spans as records, with their weights on their first and last symbols, which may be the same."""
    offsets = offsets_of(sizes := np.diff(bounds)[chosen])
    places, rows = np.unique(np.append(offsets[:-1], offsets[1:] - 1), return_inverse=True)
    logs = np.zeros((len(places), graph.nodes))
    for some, added in zip(rows.reshape(2, -1), (around.entering, around.leaving), strict=True):
        logs[some[:, None], graph.node_states] += added[chosen]
    return data.spans(bounds[:-1][chosen], sizes, Weights(places, np.arange(len(places)), logs))

"""Viterbi around gaps: each stretch between them gets its most probable path, given the whole record.

All else is summed over. The forward probabilities of entering a stretch, and the backward probabilities of leaving
it, become weights on its first and last symbol. It is then decoded as a record of its own, by a model that may start
and stop anywhere. So a state, a reading frame or a place in a profile carries across a gap just as far as the model
remembers it. A gap is weighted in the same way, and gets the most probable state at each position.

A semi-Markov model takes its weights from the plain model whose states last as long on average. That knows nothing
of a segment's age, so a gap that the length tables can span is read through, as single unknown letters are.
"""

from typing import Protocol

import numpy as np

from gpukern.hmm.data import Data
from gpukern.hmm.gaps import Gaps
from gpukern.hmm.plain import inference
from gpukern.hmm.plain.graph import Graph
from gpukern.hmm.probabilities import log
from gpukern.hmm.results import path_dtype
from gpukern.sequences import Sequences, offsets_of


class Decoder(Protocol):
    """What a kind of model supplies, to be decoded around gaps."""

    states: tuple[str, ...]

    @property
    def _originals(self) -> np.ndarray: ...

    @property
    def _graph(self) -> Graph:
        """The plain model whose states last as long as this one's on average."""

    def _remembered_length(self) -> float:
        """About how long a gap may be, for a segment's age on one side to matter on the other."""

    def _gapless_viterbi(self, data: Data) -> tuple[np.ndarray, np.ndarray]:
        """The paths, with every unknown letter read through."""

    def _contig_viterbi(self, data: Data, log_rows: np.ndarray, opens: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The paths of contigs that may start and stop in any state. Those that follow a gap are not `opens`.

        `log_rows` holds the emissions of further observations. Row i is that of contig i's first symbol.
        """


def best_paths(model: Decoder, data: Data) -> tuple[np.ndarray, np.ndarray]:
    """The paths, and each record's log-likelihood plus the log probability of each stretch's path given the record."""
    batch, gaps = data.batch, _summed_gaps(model, data)
    if not len(gaps.records):
        return model._gapless_viterbi(data)
    has_gap = np.bincount(gaps.records, minlength=len(batch)) > 0
    if has_gap.all():
        return _by_stretches(model, data, gaps)
    paths, log_probs = np.empty(len(batch.codes), path_dtype(len(model.states))), np.empty(len(batch))
    for chosen in has_gap, ~has_gap:
        some = Data(batch[chosen], data.order, data.device)
        paths[np.repeat(chosen, batch.lengths)], log_probs[chosen] = best_paths(model, some)
    return paths, log_probs


def _summed_gaps(model: Decoder, data: Data) -> Gaps:
    gaps = data.gaps
    return gaps.where((gaps.lengths > model._remembered_length()) | (gaps.ends == data.batch.lengths[gaps.records]))


def _by_stretches(model: Decoder, data: Data, gaps: Gaps) -> tuple[np.ndarray, np.ndarray]:
    """The gaps cut each record into spans, which are stretches and gaps in turn."""
    offsets, graph = data.batch.offsets, model._graph
    bounds = np.union1d(offsets, gaps.bounds(offsets))
    records, sizes = np.searchsorted(offsets, bounds[:-1], "right") - 1, np.diff(bounds)
    is_gap = np.isin(bounds[:-1], gaps.bounds(offsets)[::2])
    entering, leaving, scales, likelihoods = inference.span_weights(graph, data, bounds)

    def weighted(chosen: np.ndarray) -> tuple[Data, np.ndarray]:
        observations = data.host_observations[np.repeat(chosen, sizes)]
        return _weighted(graph, data, observations, offsets_of(sizes[chosen]), entering[chosen], leaving[chosen])

    opens = bounds[:-1] == offsets[records]
    found, scores = model._contig_viterbi(*weighted(~is_gap), opens[~is_gap])
    paths, in_gap = np.empty(len(data.batch.codes), found.dtype), gaps.mask(offsets)
    paths[~in_gap] = found
    in_gaps, rows = weighted(is_gap)
    paths[in_gap] = inference.best_states(graph.unbounded(rows), in_gaps, model._originals)[0]

    possible = likelihoods > -np.inf
    given_record = scores + scales[~is_gap] - np.where(possible, likelihoods, 0)[records[~is_gap]]
    return paths, likelihoods + np.bincount(records[~is_gap], given_record, len(likelihoods))


def _weighted(
    graph: Graph, data: Data, observations: np.ndarray, offsets: np.ndarray, entering: np.ndarray, leaving: np.ndarray
) -> tuple[Data, np.ndarray]:
    """Spans as records, and further rows of log emissions: one for each first symbol, then one for each last.

    A span of one symbol has both its weights in the first of its rows.
    """
    firsts, lasts, usual = offsets[:-1], offsets[1:] - 1, len(graph.emission_table)
    rows = log(graph.emission_table[observations[np.append(firsts, lasts)]])
    rows += np.vstack([entering + np.where((firsts == lasts)[:, None], leaving, 0), leaving])
    if usual + len(rows) > 256:
        observations = observations.astype(np.int32, copy=False)
    observations[lasts] = usual + len(firsts) + np.arange(len(firsts))
    observations[firsts] = usual + np.arange(len(firsts))
    return Data(Sequences(observations, offsets, data.batch.alphabet), 0, data.device), rows

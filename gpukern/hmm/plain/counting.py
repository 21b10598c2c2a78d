"""The counts of a model's probabilities, from paths or from what was counted at its emitting states."""

from typing import Any

import numpy as np

from gpukern.hmm.data import Data
from gpukern.hmm.emissions import emission_counts
from gpukern.hmm.paths import count_paths
from gpukern.hmm.plain.graph import Graph
from gpukern.hmm.probabilities import log
from gpukern.hmm.results import Counts


def _by_state(graph: Graph, counts: np.ndarray, states: int) -> np.ndarray:
    """The last axis, of emitting nodes, as one of states."""
    if counts.shape[-1] == states:
        return counts
    widened = np.zeros((*counts.shape[:-1], states))
    widened[..., graph.node_states] = counts
    return widened


def from_posteriors(graph: Graph, emissions: np.ndarray, found: Any, empty: np.ndarray) -> Counts:
    """Rows of counts, with an entry for each edge. `empty` counts each row's records without symbols.

    The device counted the edges between symbols. Those before the first and after the last are added here.
    """
    first, last, emitted, edges = found
    states, count = graph.nodes, len(graph.sources)
    arriving = _by_state(graph, first, states + 1)
    arriving[:, -1] = empty * graph.has_end
    start, opening = graph.forward_routes.spread(graph.log_start[None], arriving, best=False, summed=False)
    end, closing = graph.backward_routes.spread(
        graph.log_end[None], _by_state(graph, last, states), best=False, summed=False
    )
    if graph.silent:
        edges = edges + opening[:, :count] + closing
        end[:, graph.silent] += opening[:, count:]
    return Counts(start[:, :-1], edges, emission_counts(_by_state(graph, emitted, states), emissions), end)


def from_paths(graph: Graph, emissions: np.ndarray, data: Data, paths: np.ndarray, labelled: bool) -> Counts:
    """A labelled step is shared among its routes through silent states. Viterbi's takes the best route."""
    count, (moves, emitted) = len(graph.sources), count_paths(data, paths, emissions, labelled)
    moves[:, -1] *= graph.has_end
    if graph.silent:
        direct = np.full(moves.shape, -np.inf)
        direct[graph.sources, graph.targets] = log(graph.probabilities)
        direct[:-1, -1], direct[-1] = graph.log_end, graph.log_start
        moves, (used,) = graph.forward_routes.spread(direct, moves, best=not labelled, summed=True)
        moves[graph.sources, graph.targets] += used[:count]
        moves[graph.silent, -1] += used[count:]
    return Counts(moves[-1, :-1], moves[:-1, :-1], emitted, moves[:-1, -1])

"""The counts of a model's probabilities, from paths or from what was counted at its emitting states."""

from typing import Any

import numpy as np

from gpukern.devices import jit
from gpukern.hmm.data import Data
from gpukern.hmm.emissions import emission_counts, emission_table
from gpukern.hmm.parameters import log
from gpukern.hmm.plain import Graph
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


@jit
def _count_paths(offsets: Any, paths: Any, observations: Any, pairs: Any, emitted: Any) -> None:
    gap, outside = np.uint64(len(pairs) - 1), np.uint64(len(pairs) - 2)
    for record in range(len(offsets) - 1):
        previous = outside
        for place in range(np.uint64(offsets[record]), np.uint64(offsets[record + 1])):
            state = min(np.uint64(np.int64(paths[place])), gap)  # NO_STATE wraps around.
            pairs[previous, state] += 1
            emitted[np.uint64(observations[place]), state] += 1
            previous = state
        pairs[previous, outside] += 1


def count_paths(data: Data, paths: np.ndarray, emissions: np.ndarray, labelled: bool) -> tuple[np.ndarray, ...]:
    """How often each state follows each, with the start as a last row and the end as a last column; and emissions.

    No step into or out of NO_STATE is counted.
    """
    states, observations = len(emissions), len(emission_table(emissions[:1]))
    pairs, emitted = np.zeros((states + 2, states + 2), np.int64), np.zeros((observations, states + 2), np.int64)
    _count_paths(data.batch.offsets, paths, data.host_observations, pairs, emitted)
    shaped = emission_counts(emitted[:, :states].astype(np.float64), emissions, share_unknown=not labelled)
    return pairs[:-1, :-1].astype(np.float64), shaped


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

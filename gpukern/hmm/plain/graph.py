"""A model as the operations take it: nodes, their incoming edges, and weights in each semiring."""

import copy
from typing import NamedTuple

import numpy as np

from gpukern.hmm.plain import semirings as rings
from gpukern.hmm.plain.semirings import LOG, MAX, SCALED
from gpukern.hmm.plain.silent import Routes
from gpukern.hmm.probabilities import log
from gpukern.sequences import offsets_of


class Layout(NamedTuple):
    """The edges into each node: first for all nodes of the reversed graph, then for those of the model's.

    Edge k of a node is at `firsts[node] + k * interleave`, and they are in the order of their sources.
    """

    firsts: np.ndarray
    degrees: np.ndarray
    sources: np.ndarray
    probabilities: np.ndarray
    counted: np.ndarray  # Where each of the model's edges is in the reversed graph, which is the one counted.


class Boundary(NamedTuple):
    """What opens a sweep or closes it."""

    values: np.ndarray  # For each emitting node, in the semiring, over exp(log_scale).
    log_scale: float
    logs: np.ndarray  # For each state; not scaled or rounded.


class Boundaries(NamedTuple):
    """The start and the end, through any silent states, and the log probability of an empty record."""

    start: Boundary
    end: Boundary
    empty: float


class Graph:
    """The nodes are the emitting states in their own order, then the silent ones in topological order."""

    def __init__(
        self, start: np.ndarray, transitions: np.ndarray, end: np.ndarray | None, table: np.ndarray, silent: list[int]
    ) -> None:
        self.nodes, self.emitting = len(start), len(start) - len(silent)
        emits = np.ones(self.nodes, bool)
        emits[silent] = False
        self.node_states = np.flatnonzero(emits).astype(np.int32)  # The state of each emitting node.
        self.columns = np.argsort([*self.node_states.tolist(), *silent]).astype(np.int32)  # Each state's node.
        self.emission_table = np.ascontiguousarray(table[:, self.node_states])
        self.log_rows = self.emission_table[:0]  # Further observations' emissions, as logarithms.
        self.sources, self.targets = np.nonzero(transitions)
        self.probabilities = transitions[self.sources, self.targets]
        self.has_end, self.silent = end is not None, silent
        # The end is one more target, after the states.
        self.log_start, self.log_end = log(np.append(start, 0)), log(emits * 1.0 if end is None else end)
        weights, ending = log(self.probabilities), np.array(silent, np.int64)
        self.forward_routes = Routes(
            np.append(self.sources, ending),
            np.append(self.targets, np.full(len(ending), self.nodes)),
            np.append(weights, self.log_end[ending]),
            silent,
        )
        self.backward_routes = Routes(self.targets, self.sources, weights, silent[::-1])
        self._layouts: dict[int, Layout] = {}
        self._boundaries: dict[int, Boundaries] = {}

    def unbounded(self, log_rows: np.ndarray) -> "Graph":
        """The graph with these further observations, and free to start and stop at any emitting state."""
        graph, anywhere = copy.copy(self), log((self.columns < self.emitting) * 1.0)
        ends = {ring: self._boundary(ring, anywhere) for ring in (SCALED, LOG, MAX)}
        graph.log_rows = log_rows
        graph._boundaries = {ring: Boundaries(free, free, 0.0) for ring, free in ends.items()}
        return graph

    def emissions(self, ring: int) -> np.ndarray:
        """Observations × emitting nodes."""
        return np.vstack([rings.from_probabilities(ring, self.emission_table), rings.from_logs(ring, self.log_rows)])

    def boundaries(self, ring: int) -> Boundaries:
        if ring not in self._boundaries:
            start = self.forward_routes.arrivals(self.log_start[None], ring == MAX)[0]
            end = self.backward_routes.arrivals(self.log_end[None], ring == MAX)[0]
            empty = float(start[-1]) if self.has_end else 0.0
            self._boundaries[ring] = Boundaries(self._boundary(ring, start), self._boundary(ring, end), empty)
        return self._boundaries[ring]

    def _boundary(self, ring: int, logs: np.ndarray) -> Boundary:
        top = float(logs[self.node_states].max())
        top = top if top > -np.inf and ring != MAX else 0.0
        return Boundary(rings.from_logs(ring, logs[self.node_states] - top), top, logs)

    def layout(self, interleave: int) -> Layout:
        if interleave not in self._layouts:
            mirrored = np.where(
                self.columns < self.emitting, self.columns, self.nodes - 1 + self.emitting - self.columns
            )
            into = np.append(mirrored[self.sources], self.nodes + self.columns[self.targets])
            out_of = np.append(mirrored[self.targets], self.columns[self.sources])
            degrees = np.bincount(into, minlength=2 * self.nodes)
            node = np.arange(2 * self.nodes)
            bands = offsets_of(np.maximum.reduceat(degrees, node[::interleave]) * interleave)
            firsts = bands[node // interleave] + node % interleave
            places = np.empty(len(into), np.int64)
            places[np.argsort(into.astype(np.int64) * self.nodes + out_of, kind="stable")] = np.arange(len(into))
            places = firsts[into] + (places - offsets_of(degrees)[into]) * interleave
            sources, probabilities = np.zeros(bands[-1], np.int32), np.zeros(bands[-1])
            sources[places], probabilities[places] = out_of, np.tile(self.probabilities, 2)
            self._layouts[interleave] = Layout(
                firsts.astype(np.int32), degrees.astype(np.int32), sources, probabilities, places[: len(self.sources)]
            )
        return self._layouts[interleave]

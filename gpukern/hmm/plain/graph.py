"""A model as the engine takes it: nodes, the edges into each, and the start and end in each semiring."""

import copy
from typing import Any, NamedTuple

import numpy as np

from gpukern.hmm.emissions import Emitted
from gpukern.hmm.plain import semirings
from gpukern.hmm.plain.semirings import LOG, MAX, SCALED
from gpukern.hmm.plain.silent import Routes
from gpukern.hmm.probabilities import log
from gpukern.sequences import offsets_of

_MIXING_STEPS = 8


class EdgeLists(NamedTuple):
    """The edges into each node: first for all nodes of the reversed graph, then for those of the model's.

    A node's edges are ranked by their sources, and begin at `firsts[node]`.
    """

    firsts: np.ndarray
    degrees: np.ndarray
    sources: np.ndarray
    probabilities: np.ndarray
    reversed_places: np.ndarray  # Where each of the model's edges is in the reversed graph, on which xi is counted.


class Endpoint(NamedTuple):
    """The probability of reaching each state from the start, or the end from each state, through any silent ones."""

    logs: np.ndarray
    vector: np.ndarray  # For the emitting nodes, in the semiring, and over exp(log_scale).
    log_scale: float


class Endpoints(NamedTuple):
    start: Endpoint
    end: Endpoint
    log_empty: float  # The log probability of an empty record.


class Graph:
    """The nodes are the emitting states in their own order, then the silent ones in topological order."""

    emissions: Any  # A `Table` or `Rows`, set by `with_emissions`.

    def __init__(self, start: np.ndarray, transitions: np.ndarray, end: np.ndarray | None, silent: list[int]) -> None:
        self.nodes, self.emitting = len(start), len(start) - len(silent)
        self.has_end, self.silent = end is not None, silent
        emits = np.ones(self.nodes, bool)
        emits[silent] = False
        self.node_states = np.flatnonzero(emits).astype(np.int32)  # The state of each emitting node.
        self.state_nodes = np.argsort([*self.node_states.tolist(), *silent]).astype(np.int32)

        # These name states, not nodes. In `log_start` and `forward_routes` the end is one more, after the others.
        self.sources, self.targets = np.nonzero(transitions)
        self.probabilities = transitions[self.sources, self.targets]
        self.log_start, self.log_end = log(np.append(start, 0)), log(emits * 1.0 if end is None else end)
        weights, ending = log(self.probabilities), np.array(silent, np.int64)
        self.forward_routes = Routes(
            np.append(self.sources, ending),
            np.append(self.targets, np.full(len(ending), self.nodes)),
            np.append(weights, self.log_end[ending]),
            silent,
        )
        self.backward_routes = Routes(self.targets, self.sources, weights, silent[::-1])
        self.kept: dict[Any, Any] = {}  # What is made from the edges when it is first wanted. Copies share it.
        self._endpoints: dict[int, Endpoints] = {}

    def with_emissions(self, emissions: Emitted) -> "Graph":
        """A copy that shares all else."""
        graph = copy.copy(self)
        graph.emissions = emissions
        return graph

    def open_ended(self) -> "Graph":
        """A copy that is free to start and stop at any emitting node."""
        graph, anywhere = copy.copy(self), log((self.state_nodes < self.emitting) * 1.0)
        ends = {semiring: self._endpoint(semiring, anywhere) for semiring in (SCALED, LOG, MAX)}
        graph._endpoints = {semiring: Endpoints(end, end, 0.0) for semiring, end in ends.items()}
        return graph

    def endpoints(self, semiring: int) -> Endpoints:
        if semiring not in self._endpoints:
            start = self.forward_routes.arrivals(self.log_start[None], best=semiring == MAX)[0]
            end = self.backward_routes.arrivals(self.log_end[None], best=semiring == MAX)[0]
            ends = self._endpoint(semiring, start), self._endpoint(semiring, end)
            self._endpoints[semiring] = Endpoints(*ends, float(start[-1]) if self.has_end else 0.0)
        return self._endpoints[semiring]

    def _endpoint(self, semiring: int, logs: np.ndarray) -> Endpoint:
        top = float(logs[self.node_states].max())
        top = top if top > -np.inf and semiring != MAX else 0.0
        return Endpoint(logs, semirings.from_logs(semiring, logs[self.node_states] - top), top)

    @property
    def forgetting(self) -> float:
        """In nats a step, about how fast the transitions alone wipe out a difference between states."""
        if "forgetting" not in self.kept:
            totals = np.bincount(self.sources, self.probabilities, self.nodes)
            values, spreads = np.sin(np.arange(self.nodes) ** 2), []  # Any irregular values would do.
            for _ in range(2 * _MIXING_STEPS):
                values -= values.min()
                sums = np.bincount(self.sources, self.probabilities * values[self.targets], self.nodes)
                values = np.divide(sums, totals, out=values, where=totals > 0)
                spreads.append(np.ptp(values))
            earlier, later = spreads[_MIXING_STEPS - 1], spreads[-1]
            self.kept["forgetting"] = np.log(earlier / later) / _MIXING_STEPS if later else np.inf
        return self.kept["forgetting"]

    @property
    def flanks(self) -> tuple[int, ...]:
        """Two nodes that loop on themselves, one never entered and one never left, as in a profile; or else none."""
        if "flanks" not in self.kept:
            looping = self.sources[self.sources == self.targets]
            firsts, lasts = (
                self.state_nodes[looping[np.bincount(ends)[looping] == 1]].tolist()
                for ends in (self.targets, self.sources)
            )
            self.kept["flanks"] = (*firsts, *lasts) if len(firsts) == len(lasts) == 1 and firsts != lasts else ()
        return self.kept["flanks"]

    @property
    def underflows_at_once(self) -> bool:
        """Whether it is a profile so long that deleting every column leaves the range of SCALED."""
        start = self.endpoints(SCALED).start.vector
        return bool(self.flanks) and start[~np.signbit(start)].min(initial=1) < semirings.SAFE_SUM

    @property
    def edge_lists(self) -> EdgeLists:
        if "edge lists" not in self.kept:
            nodes = self.state_nodes
            # The reversed graph has its silent nodes in the opposite order, which is topological for it.
            mirrored = np.where(nodes < self.emitting, nodes, self.nodes - 1 + self.emitting - nodes)
            into = np.append(mirrored[self.sources], self.nodes + nodes[self.targets])
            out_of = np.append(mirrored[self.targets], nodes[self.sources])
            order = np.argsort(into.astype(np.int64) * self.nodes + out_of, kind="stable")
            degrees, places = np.bincount(into, minlength=2 * self.nodes), np.empty(len(into), np.int64)
            places[order] = np.arange(len(into))
            firsts, counts, sources = (a.astype(np.int32) for a in (offsets_of(degrees)[:-1], degrees, out_of[order]))
            probabilities = np.tile(self.probabilities, 2)[order]
            self.kept["edge lists"] = EdgeLists(firsts, counts, sources, probabilities, places[: len(self.sources)])
        return self.kept["edge lists"]

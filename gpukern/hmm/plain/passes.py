"""Launching the operations for one model, on one device, in one semiring."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from gpukern.cached import cached_property
from gpukern.devices import Array, Device, Operation, ceil_div
from gpukern.hmm.plain import semirings as rings
from gpukern.hmm.plain.chunks import Order, Pieces
from gpukern.hmm.plain.forward import SWEEP
from gpukern.hmm.plain.forward_backward import BEST, COUNTS, PIECE_COUNTS, SMOOTH
from gpukern.hmm.plain.graph import Graph
from gpukern.hmm.plain.semirings import LOG, SCALED
from gpukern.hmm.plain.tuning import TALLY_STEPS, TUNING, team_of
from gpukern.hmm.plain.viterbi import TRACE
from gpukern.hmm.probabilities import log

_WORK_PER_THREAD = 300_000  # Symbols × edges that repay the waking of a thread.


def as_bytes(array: Array) -> Array:
    """Integers as rows of bytes, so that one compiled operation serves every width."""
    return array.view(np.uint8).reshape(len(array), array.itemsize)


class Passes:
    def __init__(self, graph: Graph, device: Device, observations: Array, ring: int, room: int) -> None:
        """`room` is how many bytes the scratch, or a slab of results, may take on the device."""
        self.graph, self.device, self.ring, self.room = graph, device, ring, room
        self.xp, self.tuning, self.observations = device.xp, TUNING[device.kind], as_bytes(observations)
        self._given_observations = observations
        self.team = team_of(graph.emitting, graph.nodes)
        self.most_slots = device.workers * self.tuning.slots[self.team == 0]
        self.width = self.most_slots * self.tuning.lanes
        # In LOG most rows of a transfer matrix are made in SCALED.
        self.matrix_cost = ceil_div(graph.emitting, 5 if ring == LOG else 1) * self.tuning.matrix_cost
        self.layout = layout = graph.layout(self.tuning.interleave)
        weights, emissions = rings.from_probabilities(ring, layout.probabilities), graph.emissions(ring)
        self.model = tuple(map(device.upload, (layout.firsts, layout.degrees, layout.sources, weights, emissions)))
        self.start, self.end, self.empty = graph.boundaries(ring)

    @cached_property
    def scaled(self) -> "Passes":
        return Passes(self.graph, self.device, self._given_observations, SCALED, self.room)

    @cached_property
    def columns(self) -> Array:
        return self.device.upload(self.graph.columns)

    @cached_property
    def labels(self) -> Array:
        return self.device.upload(self.graph.node_states)

    @cached_property
    def log_emissions(self) -> Array:
        return self.device.upload(self.graph.emissions(LOG))

    @cached_property
    def log_weights(self) -> Array:
        return self.device.upload(log(self.layout.probabilities))

    def sweep(
        self,
        pieces: Pieces,
        order: Order,
        direction: int,
        vectors: Array,
        scores: Array,
        table: tuple[Array, int, Array] | None = None,
    ) -> None:
        """`table` is each piece's log scale, the position of the table's first row, and the table."""
        closing = self.device.upload((self.end if direction > 0 else self.start).values)
        bases, origin, out = table or (scores, 0, self.xp.empty((0, 0)))
        added = (
            self.log_emissions
            if table and direction > 0
            else self.xp.zeros(self.graph.emission_table.shape if table else (0, 0))
        )
        for part, slots, _ in self._launches(order):
            arguments = direction, self.columns, added, bases, origin, out
            self._run(SWEEP, slots, pieces, order.on_device[part], vectors, closing, scores, *arguments)

    def trace(
        self, pieces: Pieces, order: Order, vectors: Array, closing: np.ndarray, nexts: np.ndarray,
        scores: Array, openers: Array, paths: Array,
    ) -> None:  # fmt: skip
        closing, nexts = self.device.upload(closing), self.device.upload(nexts)
        exact = self.log_weights, self.log_emissions, self.labels
        for part, slots, scratch in self._launches(order, np.uint16):
            arguments = *exact, nexts, scratch, openers, as_bytes(paths)
            self._run(TRACE, slots, pieces, order.on_device[part], vectors, closing, scores, *arguments)

    def smooth(
        self, pieces: Pieces, order: Order, vectors: Array, scores: Array, output: int,
        out: Array, origin: int = 0, chosen: np.ndarray | None = None,
    ) -> None:  # fmt: skip
        closing = self.device.upload(self.end.values)
        weights = closing if chosen is None else self.device.upload(chosen)
        table = self.xp.empty((0, 0)) if output == BEST else out.reshape(len(out), -1)
        paths = as_bytes(out if output == BEST else self.xp.empty(0, np.int8))
        for part, slots, scratch in self._launches(order, np.float64, TALLY_STEPS + 1):
            rows = table[part] if output == PIECE_COUNTS else table
            arguments = output, self.columns, self.labels, weights, scratch, origin, rows, paths
            ids, counting = order.on_device[part], int(output >= COUNTS)
            self._run(SMOOTH, slots, pieces, ids, vectors, closing, scores, *arguments, counting=counting)

    def _run(
        self, operation: Operation, slots: int, pieces: Pieces, ids: Array, *arguments: Any, **constants: int
    ) -> None:
        shared = slots, pieces.on_device, ids, self.observations, *self.model
        self.device.run(operation, slots, *shared, *arguments, ring=self.ring, states=self.team, **constants)

    def _launches(self, order: Order, cell: Any = None, spare_steps: int = 0) -> Iterator[tuple[slice, int, Array]]:
        """Parts of the order, each with its number of slots, and scratch of a `cell` a node and step."""
        cost, lanes, first = len(self.graph.sources) + 4 * self.graph.nodes, self.tuning.lanes, 0
        most_slots = 1 if lanes > 1 and order.symbols * cost < _WORK_PER_THREAD else self.most_slots
        scratch = None
        while first < len(order.ids):
            steps, left = int(order.lengths[first]), len(order.ids) - first
            slots = min(most_slots, ceil_div(left, lanes))
            rounds = max(8, int(self.tuning.launch_work / (cost * steps * self.width)))
            cells = (steps + spare_steps) * (self.graph.nodes | 1) * lanes + 32  # With room to align.
            if cell and scratch is None:
                scratch = self.xp.empty(max(cells, min(slots * cells, self.room // cell().itemsize)), cell)
            if scratch is not None and slots * cells > len(scratch):
                slots, rounds = len(scratch) // cells, 1  # The shorter pieces that follow get more slots.
            count = min(left, rounds * slots * lanes)
            yield slice(first, first + count), slots, None if scratch is None else scratch[: slots * cells]
            first += count

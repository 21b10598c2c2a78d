"""A model on one device in one semiring, and how its chunks are shared out over launches and slots.

A slot is a CPU thread or a CUDA team, with its own scratch.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from gpukern.cached import cached_property
from gpukern.devices import Array, Device, Operation, ceil_div, simd
from gpukern.hmm.plain import semirings
from gpukern.hmm.plain.arguments import FORWARD, Edges, Numbering, Values, Work
from gpukern.hmm.plain.chunks import Chunks, Schedule
from gpukern.hmm.plain.forward_loop import HMM_FORWARD, LogTrellis
from gpukern.hmm.plain.graph import Endpoint, Graph
from gpukern.hmm.plain.semirings import LANES, LOG, SCALED
from gpukern.hmm.plain.teams import WARP, WARP_TEAM, team_for


class Tuning(NamedTuple):
    lanes: int  # The chunks that a slot works on at once.
    thread_slots: int  # The slots for each of the device's workers, if a team is a thread.
    warp_slots: int  # The same if it is a warp.
    interleave: int  # The edges of this many nodes alternate, so that a warp reads them in one access.
    shortest: int  # The least length of the chunks of a long record.
    longest: int  # Their greatest length.
    uncut: int  # A longer record is always cut.
    matrix_row_cost: int  # A row of a transfer matrix, in runs of its chunk. The host multiplies the matrices.
    launch_work: float  # Symbols × `step_work` in one launch. Ctrl-C is heard between launches.


TUNING = {
    "cpu": Tuning(
        lanes=LANES, thread_slots=1, warp_slots=1, interleave=1,
        shortest=512, longest=4096, uncut=16384, matrix_row_cost=1, launch_work=2e10,
    ),
    "cuda": Tuning(
        lanes=1, thread_slots=1024, warp_slots=32, interleave=WARP,
        shortest=1024, longest=4096, uncut=8192, matrix_row_cost=8, launch_work=2e12,
    ),
}  # fmt: skip
_WORK_FOR_THREADS = 300_000  # Less work than this does not repay the waking of a second CPU thread.
_LEAST_ROUNDS = 8  # A launch gives each lane at least this many chunks, so that the slots finish close together.
_LOG_MATRIX_SAVING = 5  # In LOG a transfer matrix costs this many times less, because most rows are made in SCALED.


def step_work(graph: Graph) -> int:
    """The cost of one symbol, in edges."""
    return len(graph.sources) + 4 * graph.nodes


class Scratch(NamedTuple):
    """What an operation keeps for each node at each step of a chunk, and at some spare steps."""

    dtype: type
    spare_steps: int = 0


class Runner:
    def __init__(self, graph: Graph, device: Device, windows: Callable[[bool], Any], semiring: int, room: int) -> None:
        """`windows(logs)` gives the emissions. The scratch, or a slab of results, may take `room` bytes."""
        self.graph, self.device, self.semiring, self.room = graph, device, semiring, room
        self.xp, self.tuning, self._windows = device.xp, TUNING[device.kind], windows
        self.windows = windows(semiring != SCALED)
        self.start, self.end, _ = graph.endpoints(semiring)
        self.team = team_for(graph.nodes, graph.emitting)
        slots = self.tuning.warp_slots if self.team == WARP_TEAM else self.tuning.thread_slots
        self.most_slots = device.workers * slots
        self.width = self.most_slots * self.tuning.lanes  # The chunks that run in the time of one.
        matrix_rows = ceil_div(graph.emitting, _LOG_MATRIX_SAVING if semiring == LOG else 1)
        self.matrix_cost = matrix_rows * self.tuning.matrix_row_cost
        self.edges = edges = graph.edge_lists(self.tuning.interleave)
        weights = device.upload(semirings.from_probabilities(semiring, edges.probabilities))
        firsts, degrees, sources = map(device.upload, edges[:3])
        self._model = (
            Edges(firsts, degrees, sources, weights, graph.emitting),
            Numbering(device.upload(graph.node_states), device.upload(graph.state_nodes)),
        )

    @cached_property
    def scaled(self) -> "Runner":
        return Runner(self.graph, self.device, self._windows, SCALED, self.room)

    def opening(self, direction: int) -> Endpoint:
        """What a record's pass in this direction starts from."""
        return self.start if direction == FORWARD else self.end

    def values(self, vectors: Array, chunks: Chunks, direction: int = FORWARD) -> Values:
        """What a run of these chunks reads and leaves."""
        return Values(vectors, self.device.upload(self.opening(-direction).vector), self.xp.zeros(len(chunks)))

    def forward(self, schedule: Schedule, direction: int, values: Values, trellis: LogTrellis | None = None) -> None:
        """Run the forward recurrence, which in the direction BACKWARD is the backward one."""
        self.run(HMM_FORWARD, schedule, None, values, direction, trellis or LogTrellis())

    def run(self, operation: Operation, schedule: Schedule, scratch: Scratch | None, *rest: Any, **flags: int) -> None:
        """Run an operation on some chunks. Its arguments are the model, the work, any scratch, and then `rest`."""
        constants = flags | {"semiring": self.semiring, "states": self.team}
        for some, emissions in self.windows.cover(schedule, self.width):
            for work, own in self._launches(some, scratch):
                self.device.run(operation, work.slots, *self._model, emissions, work, *own, *rest, **constants)

    def _launches(self, schedule: Schedule, scratch: Scratch | None) -> Iterator[tuple[Work, list[Array]]]:
        """The work of each launch, and its scratch if it has any."""
        lanes, work = self.tuning.lanes, step_work(self.graph)
        one_thread = lanes > 1 and int(schedule.lengths.sum()) * work < _WORK_FOR_THREADS
        first, memory, own = 0, None, []
        while first < len(schedule.ids):
            steps, left = int(schedule.lengths[first]), len(schedule.ids) - first
            slots = 1 if one_thread else min(self.most_slots, ceil_div(left, lanes))
            rounds = max(_LEAST_ROUNDS, int(self.tuning.launch_work / (work * steps * self.width)))
            if scratch:  # The CPU's loops pad their rows to an odd number of nodes, and align them.
                cells = (steps + scratch.spare_steps) * (self.graph.nodes | 1) * lanes + simd.CACHE_LINE // 2
                if memory is None:
                    fitting = self.room // np.dtype(scratch.dtype).itemsize
                    memory = self.xp.empty(max(cells, min(slots * cells, fitting)), scratch.dtype)
                if slots * cells > len(memory):
                    slots, rounds = len(memory) // cells, 1  # The shorter chunks that follow get more slots.
                own = [memory[: slots * cells]]
            last = first + min(left, rounds * slots * lanes)
            yield Work(schedule.chunks.device_rows, schedule.device_ids, first, last, slots), own
            first = last

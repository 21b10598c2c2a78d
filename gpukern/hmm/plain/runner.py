"""A model on one device in one semiring, and how its chunks are shared out over launches and slots.

A slot is a CPU thread or a CUDA warp, with its own scratch.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from gpukern.cached import cached_property
from gpukern.devices import Array, Device, Operation, ceil_div, simd
from gpukern.hmm.plain import layouts, semirings
from gpukern.hmm.plain.arguments import FORWARD, Edges, Numbering, Packed, Values, Work
from gpukern.hmm.plain.chunks import Chunks, Schedule
from gpukern.hmm.plain.forward_loop import HMM_FORWARD, LogTrellis
from gpukern.hmm.plain.graph import Endpoint, Graph
from gpukern.hmm.plain.layouts import Layout
from gpukern.hmm.plain.semirings import LANES, LOG, MAX, SCALED


class Tuning(NamedTuple):
    shortest: int  # The least length of the chunks of a long record.
    longest: int  # Their greatest length.
    warm_up: int  # A model that forgets slowly warms up for this long, or for an eighth of a chunk if that is more.
    uncut: int  # A longer record is always cut.
    waves: int  # A launch has up to this many times the slots that are sure to run at once.
    matrix_row_cost: int  # A row of a transfer matrix, in runs of its chunk. The host multiplies the matrices.
    launch_work: float  # Symbols × `step_work` in one launch. Ctrl-C is heard between launches.


TUNING = {
    "cpu": Tuning(shortest=512, longest=4096, warm_up=512, uncut=16384, waves=1, matrix_row_cost=1, launch_work=2e10),
    "cuda": Tuning(shortest=1024, longest=4096, warm_up=1024, uncut=8192, waves=4, matrix_row_cost=8, launch_work=2e12),
}
_WORK_FOR_THREADS = 300_000  # Less work than this does not repay the waking of a second CPU thread.
_LEAST_ROUNDS = 8  # A launch gives each lane at least this many chunks, so that the slots finish close together.
_LEAST_WARM_UP, _WARM_UP_NATS = 16, 64  # Guesses are to be right to 28 nats, and this leaves a margin.
_MAX_MEMORY = 4  # Best paths take longer to merge than sums take to mix.
_ALIGNED_CELLS = 16  # Each slot's scratch starts on a GPU's cache line.
_LOG_MATRIX_SAVING = 5  # In LOG a transfer matrix costs this many times less, because most rows are made in SCALED.


def step_work(graph: Graph) -> int:
    """The cost of one symbol, in edges."""
    return len(graph.sources) + 4 * graph.nodes


def memory_length(graph: Graph, semiring: int) -> float:
    """After about how many symbols the values no longer depend on where they began. Emissions may shorten it."""
    nats = _WARM_UP_NATS * (_MAX_MEMORY if semiring == MAX else 1)
    return _LEAST_WARM_UP + nats / max(graph.forgetting, 1e-9)


class Scratch(NamedTuple):
    """What an operation keeps at each step of a chunk, and at some spare steps: a row, or else backpointers."""

    backpointers: bool = False
    spare_steps: int = 0


class Runner:
    def __init__(self, graph: Graph, semiring: int, part: Any) -> None:
        """It runs chunks of a `memory.Part`, and counts their positions from that part's first."""
        device: Device = part.data.device
        self.graph, self.semiring, self.part, self.room = graph, semiring, part, part.room
        self.device, self.xp, self.tuning = device, device.xp, TUNING[device.kind]
        self.windows = part.windows(graph.emissions, logs=semiring != SCALED)
        self.start, self.end, _ = graph.endpoints(semiring)
        matrix_rows = ceil_div(graph.emitting, _LOG_MATRIX_SAVING if semiring == LOG else 1)
        self.matrix_cost = matrix_rows * self.tuning.matrix_row_cost

        firsts, degrees, sources, probabilities, _ = graph.edge_lists
        edges = Edges(firsts, degrees, sources, semirings.from_probabilities(semiring, probabilities), graph.emitting)
        self.layout, busy, packed = Layout(chunks=LANES), device.workers, Packed()
        if device.kind == "cuda":
            self.layout = layouts.layout_for(graph, semiring)
            if semiring not in graph.kept:
                graph.kept[semiring] = layouts.packed(self.layout, edges, semiring)
            packed = graph.kept[semiring]
            busy *= layouts.warps_that_fit(self.layout, packed.cells, device.shared_bytes)
        self.width = busy * self.layout.chunks  # The chunks that run in the time of one.
        self.most_slots = busy * self.tuning.waves
        self._model = [
            self._uploaded(part) for part in (edges, packed, Numbering(graph.node_states, graph.state_nodes))
        ]

    def _uploaded(self, fields: Any) -> Any:
        return fields._make(self.device.upload(field) if isinstance(field, np.ndarray) else field for field in fields)

    def step_bytes(self, scratch: Scratch) -> int:
        """What a slot keeps at each step. The CPU's loops pad their rows to an odd number of nodes."""
        if self.device.kind == "cpu":
            chunk_bytes = 2 * self.graph.nodes if scratch.backpointers else 8 * (self.graph.nodes | 1)
        else:
            chunk_bytes = 4 if scratch.backpointers and self.layout.registers else 8 * self.graph.nodes
        return chunk_bytes * self.layout.chunks

    @cached_property
    def other_sums(self) -> "Runner":
        """The same in LOG if this is in SCALED, and the reverse."""
        return Runner(self.graph, SCALED + LOG - self.semiring, self.part)

    def warm_up(self, chunks: Chunks) -> int:
        longest = max(self.tuning.warm_up, chunks.lengths.max() // 8)
        return int(min(memory_length(self.graph, self.semiring), longest))

    def opening(self, direction: int) -> Endpoint:
        """What a record's pass in this direction starts from."""
        return self.start if direction == FORWARD else self.end

    def values(self, vectors: Array, chunks: Chunks) -> Values:
        """What a run of these chunks reads and leaves."""
        return Values(vectors, self.device.upload(self.opening(-chunks.direction).vector), self.xp.zeros(len(chunks)))

    def forward(self, schedule: Schedule, values: Values, trellis: LogTrellis | None = None) -> None:
        """Run the forward recurrence, which in the direction BACKWARD is the backward one."""
        self.run(HMM_FORWARD, schedule, None, values, schedule.chunks.direction, trellis or LogTrellis())

    def run(self, operation: Operation, schedule: Schedule, scratch: Scratch | None, *rest: Any, **flags: int) -> None:
        """Run an operation on some chunks. Its arguments are the model, the work, any scratch, and then `rest`."""
        constants = flags | {"semiring": self.semiring} | self.layout._asdict()
        for some, emissions in self.windows.cover(schedule, self.width):
            for work, own in self._launches(some, scratch):
                self.device.run(operation, work.slots, *self._model, emissions, work, *own, *rest, **constants)

    def _launches(self, schedule: Schedule, scratch: Scratch | None) -> Iterator[tuple[Work, list[Array]]]:
        """The work of each launch, and its scratch if it has any."""
        lanes, work = self.layout.chunks, step_work(self.graph)
        one_thread = self.device.kind == "cpu" and int(schedule.lengths.sum()) * work < _WORK_FOR_THREADS
        first, memory, own = 0, None, []
        while first < len(schedule):
            steps, left = int(schedule.lengths[first]), len(schedule) - first
            slots = 1 if one_thread else min(self.most_slots, ceil_div(left, lanes))
            rounds = max(_LEAST_ROUNDS, int(self.tuning.launch_work / (work * steps * self.width)))
            if scratch:
                cells = ((steps + scratch.spare_steps) * self.step_bytes(scratch) + simd.CACHE_LINE) // 8
                cells = ceil_div(cells, _ALIGNED_CELLS) * _ALIGNED_CELLS
                if memory is None:
                    memory = self.xp.empty(max(cells, min(slots * cells, self.room // 8)))
                if slots * cells > len(memory):
                    slots, rounds = len(memory) // cells, 1  # The shorter chunks that follow get more slots.
                own = [memory[: slots * cells]]
            last = first + min(left, rounds * slots * lanes)
            yield Work(schedule.chunks.device_columns, schedule.device_ids, first, last, slots), own
            first = last

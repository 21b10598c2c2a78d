"""How CUDA lays chunks and states over a warp, and the weights as each layout reads them (`hmm_team.cuh`).

    registers   up to 8 nodes    a thread holds a chunk's rows, and multiplies them by the whole matrix
    tiles       a dense graph    the rows are in shared memory, and the warp multiplies those of all its chunks at once
    tape        a sparse one     the same, but the warp plays a tape of the edges (`tape.py`)

A graph takes the layout that needs the fewest instructions, so that one more state never costs much more.
"""

from typing import Any, NamedTuple

import numpy as np

from gpukern.devices import Launch, ceil_div
from gpukern.errors import LimitError
from gpukern.hmm.plain import tape
from gpukern.hmm.plain.arguments import BACKWARD, FORWARD, TILE, WARP, Edges, Packed, one_way
from gpukern.hmm.plain.graph import Graph
from gpukern.hmm.plain.semirings import LOG, SCALED

_BUSY_WARPS = 8  # A multiprocessor always has registers for so many, and they about keep it busy.
_BLOCK_BYTES = 1024  # The shared memory that the driver takes for each block.


class Layout(NamedTuple):
    """The fields are the constants of the CUDA kernels."""

    chunks: int  # That a warp runs at once.
    registers: int = 0  # The length of a row, if it is in registers.
    tape: int = 0

    @property
    def pass_targets(self) -> int:
        """How many sums of each chunk one pass of tiles makes."""
        return TILE * WARP * min(TILE, self.chunks) // self.chunks

    def targets(self, emitting: int) -> int:
        """How many sums of each chunk the passes make."""
        return ceil_div(emitting, self.pass_targets) * self.pass_targets

    def shared_bytes(self, graph: Graph) -> int:
        """At most what a warp needs."""
        cells = tape.most_cells(graph.nodes) if self.tape else graph.nodes + self.targets(graph.emitting)
        return 0 if self.registers else 8 * self.chunks * cells

    def instructions(self, graph: Graph) -> float:
        """About what a warp runs in a step of the forward pass. `scripts/benchmarks/instructions.py` counts them."""
        silent, edges = graph.nodes - graph.emitting, len(graph.sources)
        if self.registers:
            return 45 + self.registers * (self.registers + 14)
        emitting = 80 + 7.5 * ceil_div(graph.emitting * self.chunks, WARP)
        if self.tape:
            slices = max(edges / 2.2, graph.nodes) / WARP + min(silent, 8) + 1
            return emitting + slices * (13 + 3 * self.chunks)
        tiles = ceil_div(graph.emitting, self.pass_targets) * (30 + graph.nodes * (3 + 4.5 * min(TILE, self.chunks)))
        return emitting + tiles + silent * (40 + 6 * edges / graph.nodes * self.chunks / WARP)


# Each layout, with the most shared memory that it may take. With more, too few warps would fit a multiprocessor.
_IN_REGISTERS = [Layout(WARP, registers=nodes) for nodes in (2, 4, 8)]
_IN_SHARED = {
    Layout(WARP): 20 << 10, Layout(8): 64 << 10, Layout(1): np.inf,
    Layout(2, tape=1): 64 << 10, Layout(1, tape=1): np.inf,
}  # fmt: skip


def layout_for(graph: Graph, semiring: int = SCALED) -> Layout:
    for layout in _IN_REGISTERS:
        if graph.nodes <= layout.registers:
            return Layout(WARP) if semiring == LOG else layout  # The exponentials need the registers.
    fitting = (layout for layout, most in _IN_SHARED.items() if layout.shared_bytes(graph) <= most)
    return min(fitting, key=lambda layout: layout.instructions(graph) / layout.chunks)


def variants(*semirings: int) -> list[dict[str, int]]:
    """The constants of every layout in these semirings."""
    pairs = ((semiring, layout) for semiring in semirings for layout in (*_IN_REGISTERS, *_IN_SHARED))
    return [{"semiring": s, **layout._asdict()} for s, layout in pairs if s != LOG or not layout.registers]


def warps_that_fit(layout: Layout, cells: int, shared_bytes: float) -> int:
    """On one multiprocessor, of which a block can have these bytes."""
    return int(max(1, min(_BUSY_WARPS, shared_bytes // (8 * layout.chunks * cells + _BLOCK_BYTES))))


def packed(layout: Layout, edges: Edges, semiring: int) -> Packed:
    """The weights of both directions, on the host."""
    both = [one_way(edges, direction) for direction in (FORWARD, BACKWARD)]
    if layout.tape:
        tapes = [tape.tape_of(one, semiring) for one in both]
        unit = 1 if layout.chunks == 1 else 8 * layout.chunks  # Bytes save an instruction, where they fit 16 bits.
        return Packed(tapes[0].packed(unit), tapes[1].packed(unit), max(one.cells for one in tapes))
    if layout.registers:
        forward, backward = (_matrix(one, semiring, layout.registers, layout.registers).ravel() for one in both)
        return Packed(forward, backward)
    nodes, emitting, targets = len(both[0].firsts), edges.n_emitting, layout.targets(edges.n_emitting)
    if semiring == LOG:  # Its sums come from the lists of edges.
        return Packed(cells=nodes + emitting)
    # Passes × sources × 2 × groups of lanes × 2. Those are the four targets of a group, which lie `groups` apart.
    matrices = (_matrix(one, semiring, targets, nodes)[:targets] for one in both)
    tiled = [m.reshape(-1, 2, 2, layout.pass_targets // TILE, nodes).transpose(0, 4, 1, 3, 2) for m in matrices]
    has_absent = any((one.degrees[:emitting] < nodes).any() for one in both)
    return Packed(tiled[0].ravel(), tiled[1].ravel(), nodes + targets, has_absent)


def _matrix(edges: Edges, semiring: int, targets: int, sources: int) -> np.ndarray:
    """Targets × sources, with at least so many targets."""
    nodes, own = len(edges.firsts), slice(edges.firsts[0], edges.firsts[-1] + edges.degrees[-1])
    matrix = np.full((max(targets, nodes), sources), 0.0 if semiring == SCALED else -np.inf)
    matrix[np.repeat(np.arange(nodes), edges.degrees), edges.sources[own]] = edges.weights[own]
    return matrix


def launch(call: Any) -> Launch:
    """A block of one warp for each slot."""
    if (shared_bytes := 8 * call.chunks * call.packed.cells) > call.gpu.shared_bytes:
        states = len(call.numbering.state_nodes)
        raise LimitError(f"{states:,} states do not fit the shared memory of {call.gpu}; use the CPU")
    return Launch(call.items, WARP, shared_bytes)

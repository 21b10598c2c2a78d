"""The arguments and constants that the three operations share. `hmm_arguments.cuh` has the same structs."""

from typing import NamedTuple

import numpy as np

from gpukern.devices import Array
from gpukern.hmm.plain.semirings import NUMERICS

FORWARD, BACKWARD = 1, -1
XI_STEPS = 32  # Forward-backward sums xi over this many steps at once.
WARP = 32
TILE = 4  # In CUDA's matrix product, a lane sums this many targets for this many chunks.
TAPE_ROUND = 3  # A tape is played this many slices at a time.

# `Work.chunks` has these rows, and a column for each chunk. A chunk starts from vector ENTRY, and leaves the one that
# follows it as vector EXIT. A record's first chunk has ENTRY 0, and its last has EXIT −1.
BEGIN, LENGTH, ENTRY, EXIT = range(4)

CONSTANTS = NUMERICS | {"FORWARD": FORWARD, "BACKWARD": BACKWARD, "XI_STEPS": XI_STEPS, "TILE": TILE}
CONSTANTS |= {"TAPE_ROUND": TAPE_ROUND, "BEGIN": BEGIN, "LENGTH": LENGTH, "ENTRY": ENTRY, "EXIT": EXIT}


class Edges(NamedTuple):
    """The graph's `EdgeLists`, with the weights in the semiring."""

    firsts: Array
    degrees: Array
    sources: Array
    weights: Array
    n_emitting: int


def one_way(graph: Edges, direction: int) -> Edges:
    """The edges of the model's graph, or those of the reversed one."""
    nodes = len(graph.firsts) // 2
    side = slice(nodes, 2 * nodes) if direction == FORWARD else slice(0, nodes)
    return Edges(graph.firsts[side], graph.degrees[side], graph.sources, graph.weights, graph.n_emitting)


class Packed(NamedTuple):
    """The weights again, as CUDA's layout reads them. The CPU has no use for them."""

    forward: Array | None = None
    backward: Array | None = None
    cells: int = 0  # Of shared memory, for each chunk.
    has_absent: bool = False  # Whether a matrix has weights that stand for no edge.


class Numbering(NamedTuple):
    node_states: Array  # The state of each emitting node.
    state_nodes: Array  # The node of each state.


class Emissions(NamedTuple):
    """Where each position finds its row of emissions. Only `steps.Reader` and CUDA's `EmissionReader` look it up."""

    observations: Array | None  # For each position, the 1 or 4 bytes of its row's number.
    table: Array  # Rows × emitting nodes: probabilities in SCALED, and otherwise logarithms that are not yet rounded.
    origin: int = 0  # Without observations each position has a row, and the first is this position's.


class Work(NamedTuple):
    """The chunks of one launch, which are `schedule[first_turn:last_turn]`. The slots take them in rotation."""

    chunks: Array
    schedule: Array
    first_turn: int
    last_turn: int
    slots: int


class Values(NamedTuple):
    vectors: Array  # Rows of `predicted`, which chunks start from and leave.
    closing: Array  # What multiplies the last row of a chunk that has no exit.
    scores: Array  # Gets a logarithm for each chunk, or NaN if underflow may have spoiled it.


def as_bytes(array: Array) -> Array:
    """Integers as rows of bytes, so that one compiled operation serves every width."""
    return array.view(np.uint8).reshape(len(array), array.itemsize)

"""How the work is shaped for each kind of device."""

from typing import Any, NamedTuple

from gpukern.devices import Launch, ceil_div
from gpukern.errors import LimitError
from gpukern.hmm.plain.semirings import LANES

WARP = 32
REGISTER_STATES = (2, 4, 8)  # Up to these many states, and none silent, a CUDA thread holds a whole row.
TEAMS = (*REGISTER_STATES, 0)  # The values of STATES. With 0, a warp shares a row.
TALLY_STEPS = 32  # Transitions are counted for this many steps at once.


class Tuning(NamedTuple):
    lanes: int  # The pieces that one slot (a CPU thread; a CUDA thread or warp) works on at once.
    slots: tuple[int, int]  # The slots for each worker: when a row fits in registers, and when not.
    interleave: int  # The edges of this many nodes alternate, so that a warp reads them in one access.
    shortest: int  # The least and the greatest length into which a long record is cut.
    longest: int
    uncut: int  # A longer record is always cut.
    matrix_cost: int  # A row of a transfer matrix, in sweeps of its piece: the host multiplies the matrices.
    launch_work: float  # Symbols × edges in one launch, between which Ctrl-C is heard.


TUNING = {
    "cpu": Tuning(LANES, (1, 1), 1, 512, 4096, 16384, 1, 2e10),
    "cuda": Tuning(1, (1024, 32), WARP, 1024, 4096, 8192, 8, 2e12),
}


def team_of(emitting: int, nodes: int) -> int:
    return next((states for states in REGISTER_STATES if emitting == nodes <= states), 0)


def shared_bytes(nodes: int, emitting: int) -> int:
    """What a warp needs for its two rows."""
    return 8 * (nodes + emitting)


def cut_bytes(emitting: int) -> int:
    """What a cut takes on the device: its piece, its vectors in both directions, and room to compare them."""
    return 100 + 48 * emitting


def launch(call: Any) -> Launch:
    """A thread for each slot, or a warp with two rows in shared memory."""
    if call.states:
        return Launch(ceil_div(call.items, 64), 64)
    nodes = len(call.firsts) // 2
    row_bytes = shared_bytes(nodes, call.emissions.shape[1])
    if row_bytes > call.gpu.shared_bytes:
        raise LimitError(f"{nodes:,} states do not fit the shared memory of {call.gpu}; use the CPU")
    warps = 2 if 2 * row_bytes <= call.gpu.shared_bytes else 1
    return Launch(ceil_div(call.items, warps), warps * WARP, warps * row_bytes)

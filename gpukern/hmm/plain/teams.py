"""The CUDA launch. A team (`hmm_teams.cuh`) is the threads that run one chunk: one thread, or a warp."""

from typing import Any

from gpukern.devices import Launch, ceil_div
from gpukern.errors import LimitError

WARP = 32
BLOCK_THREADS = 2 * WARP
_THREAD_TEAMS = (2, 4, 8)  # A thread holds rows of up to this many states in registers, if none is silent.
WARP_TEAM = 0  # A warp holds the rows in shared memory.
TEAMS = (*_THREAD_TEAMS, WARP_TEAM)  # The values of the constant STATES.


def team_for(nodes: int, emitting: int) -> int:
    return next((states for states in _THREAD_TEAMS if emitting == nodes <= states), WARP_TEAM)


def shared_bytes(nodes: int, emitting: int) -> int:
    """What a warp needs for its two rows."""
    return 8 * (nodes + emitting)


def launch(call: Any) -> Launch:
    """A team for each slot."""
    if call.states != WARP_TEAM:
        return Launch(ceil_div(call.items, BLOCK_THREADS), BLOCK_THREADS)
    nodes = len(call.numbering.state_nodes)
    team_bytes = shared_bytes(nodes, call.graph.n_emitting)
    warps = min(BLOCK_THREADS // WARP, call.gpu.shared_bytes // team_bytes)
    if not warps:
        raise LimitError(f"{nodes:,} states do not fit the shared memory of {call.gpu}; use the CPU")
    return Launch(ceil_div(call.items, warps), warps * WARP, warps * team_bytes)

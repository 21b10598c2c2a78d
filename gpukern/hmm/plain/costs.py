"""What a forward pass of the plain engine costs."""

from gpukern.hmm.costs import Cost
from gpukern.hmm.plain.graph import Graph
from gpukern.hmm.plain.layouts import layout_for
from gpukern.hmm.plain.memory import PATH_BYTES, boundary_bytes
from gpukern.hmm.plain.runner import TUNING, step_work

_CPU_SECONDS, _CPU_SECONDS_PER_EDGE = 1e-9, 5e-11  # For a symbol, on one thread.
_IN_LOGS = 10  # How many times as long a sum takes in logarithms, on either device.


def cost_of(graph: Graph, observation_bytes: int) -> Cost:
    layout, gpu = layout_for(graph), TUNING["cuda"]
    slowness = _IN_LOGS if graph.underflows_at_once else 1
    return Cost(
        cpu_seconds=slowness * (_CPU_SECONDS + _CPU_SECONDS_PER_EDGE * step_work(graph)),
        instructions=slowness * layout.instructions(graph),
        warps=1 / layout.chunks,
        chunk=gpu.uncut,
        device_bytes=observation_bytes + PATH_BYTES + boundary_bytes(graph.emitting) // gpu.longest,
        shared_bytes=layout.shared_bytes(graph),
    )

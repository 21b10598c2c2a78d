"""The Viterbi table: delta[t, s] is the log probability of the symbols up to t with their best path that is in s at t.

In logarithms, with open[t, s, d] the best score of a segment of s that has lasted d symbols at t:

    open[t, s, 1] = e(s, x[t]) + max over r of ended[t − 1, r] + a(r, s)
    open[t, s, d] = e(s, x[t]) + open[t − 1, s, d − 1]
    ended[t, s] = max over d of open[t, s, d] + P(s lasts d)
    delta[t, s] = max over d of open[t, s, d] + P(s lasts d or more)

In a plain model d is always 1, so the first line is all. The engines find a best path without keeping this table.
"""

from typing import Any

import numpy as np

from gpukern.devices import Array, Launch, Operation, inline, jit
from gpukern.hmm.data import Data
from gpukern.hmm.engine import Engine
from gpukern.hmm.textbook.segments import Durations, Edges, durations_of, edges_of, parts_with_tables

_THREADS = 64
_SLOTS_PER_WORKER = 16


@inline
def _best_arrival(edges: Edges, node: int, ended: Any) -> float:
    best = -np.inf
    for edge in range(edges.offsets[node], edges.offsets[node + 1]):
        best = max(best, ended[edges.others[edge]] + edges.weights[edge])
    return best


@jit
def _fill_table(
    first: int, last: int, edges: Edges, durations: Durations, silent: Any, offsets: Any, scratch: Any, table: Any
) -> None:
    """Slot i takes the records i, i + slots and so on. The table holds the log emissions, and is overwritten."""
    states = table.shape[1]
    for slot in range(first, last):
        # `ended` has each node, `begun` each state, and `opened` each entry of the durations.
        ended, begun, opened = scratch[slot, : states + 1], scratch[slot, states + 1 :], scratch[slot, 2 * states + 1 :]
        for record in range(slot, len(offsets) - 1, len(scratch)):
            for i in range(scratch.shape[1]):
                scratch[slot, i] = 0.0 if i == states else -np.inf
            for t in range(offsets[record], offsets[record + 1]):
                for state in silent:
                    ended[state] = _best_arrival(edges, state, ended)
                for state in range(states):
                    begun[state] = _best_arrival(edges, state, ended)
                ended[states] = -np.inf
                for state in range(states):
                    younger, best_ended, best = begun[state], -np.inf, -np.inf
                    for d in range(durations.offsets[state], durations.offsets[state + 1]):
                        if d == durations.offsets[state + 1] - 1:
                            younger = max(younger, opened[d] + durations.stay[state])
                        opened[d], younger = younger + table[t, state], opened[d]
                        best_ended = max(best_ended, opened[d] + durations.probability[d])
                        best = max(best, opened[d] + durations.survival[d])
                    ended[state], table[t, state] = best_ended, best


VITERBI_TABLE = Operation(
    "hmm_viterbi_table",
    _fill_table,
    launch=lambda call: Launch(blocks=call.items, threads=_THREADS),
    constants={"THREADS": _THREADS},
)


def viterbi_table(model: Engine, data: Data) -> Array:
    """Delta, as positions × states."""
    device, states = data.device, len(model.states)
    data.check_room(8 * data.positions * states, "the Viterbi table", "give fewer or shorter records")
    chain = edges_of(model, device, inward=True), durations_of(model, device)
    silent, result = device.upload(np.array(model._silent_order, np.int64)), data.new_result(states)
    for _, places, part in parts_with_tables(data, states):
        slots, table = min(len(part.batch), _SLOTS_PER_WORKER * device.workers), model._log_emissions(part)
        scratch = device.xp.empty((slots, 2 * states + 1 + len(chain[1].survival)))
        device.run(VITERBI_TABLE, slots, *chain, silent, device.upload(part.batch.offsets), scratch, table)
        result[places] = data.result(table)
    return result

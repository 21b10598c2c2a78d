"""Viterbi: the best segmentation of each record, for any grammar and sites.

In natural logarithms, with x(t) the position of site t and E[t, s] the sum of state s's emissions before it:

    delta*[t, s] = score(t) + max over r of delta[t, r] + transitions[r, s]            a segment of s begins at t
    delta[t, s] = max over u < t of delta*[u, s] + P(s, x(t) − x(u)) + E[t, s] − E[u, s]    one ends just before t

At a record's first site, `start` stands for the maximum. P is a duration's probability or, one position past the last
site, its survival. Ties go to the lowest state, then to the longest segment.

Each state keeps a queue of delta*[u, s] − E[u, s] for its recent u. Older segments are in the geometric tail, where
all fall alike, so only the best of them is kept. A site then costs states² plus the widths of the durations.

Every score is rounded to a multiple of 2^−34, and the running values are brought back near zero every 1,024 sites.
So all sums of float64 are exact, and no tie depends on chunks, threads or the device.
"""

import numpy as np

from gpukern.devices import Array, Device
from gpukern.hmm.semi.boundaries import Algorithm, run_in_chunks
from gpukern.hmm.semi.chunks import Schedule, Window, new_result
from gpukern.hmm.semi.lattice import MAY_BEGIN, MAY_END, Grammar, Sites, padded, upload_aligned
from gpukern.hmm.semi.viterbi_loop import UNIT, VITERBI, LogGrammar, Scratch
from gpukern.sequences import on_host


def _rounded(scores: Array) -> Array:
    return (scores / UNIT).round() * UNIT


def best_paths(device: Device, grammar: Grammar, sites: Sites) -> tuple[np.ndarray, np.ndarray]:
    """The state that emits each site on the best path, as int8, and each record's score."""
    xp, states, allowed = device.xp, grammar.states, grammar.allowed
    if allowed is None:
        allowed = np.full(grammar.emissions.shape, MAY_END | MAY_BEGIN, np.uint8)
    logs = grammar.start, padded(grammar.transitions), grammar.emissions, grammar.log_durations, grammar.log_stay
    rounded = LogGrammar._make(upload_aligned(device, a) for a in (*map(_rounded, logs), grammar.widths, allowed))
    inputs = sites.positions, None if sites.scores is None else _rounded(sites.scores), rounded
    path = new_result(device, sites, dtype=np.int8)

    def launch(schedule: Schedule, window: Window) -> None:
        queues, backpointers = (schedule.slots, states, grammar.queue_size), (schedule.scratch_sites, states)
        scratch = Scratch(xp.empty(queues), xp.empty(queues, np.int64), xp.empty(backpointers, np.int64))
        device.run(VITERBI, schedule.slots, schedule, window.observations, window.rows, *inputs, scratch, window.result)

    algorithm = Algorithm(
        launch, site_bytes=8 * states, slot_bytes=16 * states * grammar.queue_size, tolerance=0.0, result=path
    )
    log_probs = run_in_chunks(device, grammar, sites, algorithm).log_probs
    return path if sites.keeps_results else on_host(path), log_probs

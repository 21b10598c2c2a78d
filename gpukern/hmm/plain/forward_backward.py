"""The forward-backward algorithm, on a whole batch. With alpha and beta as in `forward.py`:

    gamma[t, s] = alpha[t, s] beta[t, s] / Z[t]                             P(s at t | x)
    xi[t, r, s] = alpha[t, r] a(r, s) e(s, x[t + 1]) beta[t + 1, s] / Z[t]   P(r at t, s at t + 1 | x)

    Z[t] = Σ over s of alpha[t, s] beta[t, s]

Z[t] is P(x) at every t. Dividing by each step's own sum cancels whatever scales alpha and beta carry, so gamma and xi
are plain probabilities. Alpha and beta are first found at the boundaries, and then only a chunk's rows are ever kept.
"""

import functools
from collections.abc import Callable

import numpy as np

from gpukern.devices import Array
from gpukern.hmm.data import Data
from gpukern.hmm.plain import boundaries
from gpukern.hmm.plain.arguments import XI_STEPS, as_bytes
from gpukern.hmm.plain.chunks import Chain, Schedule
from gpukern.hmm.plain.forward import scaled_or_in_logs, totals_of_both_runs
from gpukern.hmm.plain.forward_backward_loop import HMM_FORWARD_BACKWARD, Output
from gpukern.hmm.plain.graph import Graph
from gpukern.hmm.plain.memory import Part, fill
from gpukern.hmm.plain.runner import Runner, Scratch
from gpukern.hmm.results import most_probable, path_dtype
from gpukern.sequences import ranges

SCRATCH = Scratch(spare_steps=XI_STEPS + 1)  # Rows for beta, and for the symbol past a chunk's end.


class ForwardBackward:
    """A chain whose boundaries have been solved in both directions, so that each of its chunks can run alone."""

    def __init__(self, runner: Runner, chain: Chain) -> None:
        self.runner, self.chain = runner, chain
        vectors, self.cut_scores = boundaries.solve(runner, chain)
        if chain.boundaries:
            betas, backward_scores = boundaries.solve(runner, chain.backward)
            vectors[1 + chain.boundaries :] = betas[chain.boundaries : 0 : -1]  # Each chunk's exit is now beta.
            self.cut_scores = np.where(np.isnan(backward_scores[::-1]), np.nan, self.cut_scores)
        self._values = runner.values(vectors, chain)

    def run(self, schedule: Schedule, output: Output, counting: bool = False) -> None:
        self.runner.run(HMM_FORWARD_BACKWARD, schedule, SCRATCH, self._values, output, counting=int(counting))

    def totals(self) -> np.ndarray:
        """Each record's total score, once its chunks have run."""
        return totals_of_both_runs(self.chain, self.cut_scores, self.runner.device.download(self._values.scores))


def posteriors(graph: Graph, data: Data) -> tuple[np.ndarray, np.ndarray]:
    """Gamma, as symbols × states."""

    def write(solved: ForwardBackward, schedule: Schedule, origin: int, slab: Array) -> None:
        solved.run(schedule, Output(origin, rows=slab))

    return _filled(graph, data, data.new_result(graph.nodes), write)


def posterior_track(graph: Graph, data: Data, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Gamma, summed over the states where `chosen` is 1."""
    chosen = data.device.upload(chosen[graph.node_states])

    def write(solved: ForwardBackward, schedule: Schedule, origin: int, slab: Array) -> None:
        solved.run(schedule, Output(origin, rows=slab.reshape(-1, 1), chosen=chosen))

    return _filled(graph, data, data.new_result(), write)


def posterior_paths(graph: Graph, data: Data, originals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The most probable state at each position, where each state's posterior counts for its original."""
    xp, has_copies = data.device.xp, (originals != np.arange(graph.nodes)).any()

    def write(solved: ForwardBackward, schedule: Schedule, origin: int, slab: Array) -> None:
        if not has_copies:
            return solved.run(schedule, Output(origin, paths=as_bytes(slab)))
        gamma = xp.zeros((len(slab), graph.nodes))
        solved.run(schedule, Output(origin, rows=gamma))
        slab[:] = xp.where(gamma.any(axis=1), most_probable(gamma, originals), slab)  # Other records' rows stay zero.

    paths = data.new_result(dtype=path_dtype(graph.nodes))
    return _filled(graph, data, paths, write, work_bytes=10 * graph.nodes if has_copies else 0)


def _filled(
    graph: Graph, data: Data, out: np.ndarray, write: Callable[..., None], work_bytes: int = 0
) -> tuple[np.ndarray, np.ndarray]:
    """`out`, filled as `fill` does it but with zeros for impossible records, and the records' log-likelihoods."""

    def job(runner: Runner, chain: Chain, part: Part) -> np.ndarray:
        solved = ForwardBackward(runner, chain)
        fill(runner, chain, out[part.places], functools.partial(write, solved), work_bytes)
        return solved.totals()

    log_likelihoods = scaled_or_in_logs(graph, data, job, SCRATCH)
    if (impossible := log_likelihoods == -np.inf).any():
        out[ranges(data.batch.offsets[:-1][impossible], data.batch.lengths[impossible])] = 0
    return out, log_likelihoods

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
from gpukern.hmm.plain import boundaries, guesses
from gpukern.hmm.plain.arguments import XI_STEPS, as_bytes
from gpukern.hmm.plain.chunks import Chain, Schedule
from gpukern.hmm.plain.forward import scaled_or_in_logs, totals_of_both_runs
from gpukern.hmm.plain.forward_backward_loop import HMM_FORWARD_BACKWARD, Output
from gpukern.hmm.plain.graph import Graph
from gpukern.hmm.plain.memory import fill
from gpukern.hmm.plain.runner import Runner, Scratch
from gpukern.hmm.plain.semirings import SCALED
from gpukern.hmm.results import most_probable, path_dtype
from gpukern.sequences import ranges

SCRATCH = Scratch(spare_steps=XI_STEPS + 1)  # Rows for beta, and for the symbol past a chunk's end.


class ForwardBackward:
    """A chain with alpha and beta at its boundaries, so that each of its chunks can run alone.

    With `may_guess` they may be only guesses. All the chunks must then run, and `confirm` says if their results stand.
    """

    def __init__(self, runner: Runner, chain: Chain, may_guess: bool) -> None:
        self.runner, self.chain, self._found = runner, chain, 0
        if not (may_guess and chain.boundaries and runner.device.kind == "cpu" and self._guess()):
            self._solve()

    def _solve(self) -> None:
        runner, chain = self.runner, self.chain
        vectors, self.cut_scores = boundaries.solve(runner, chain)
        if chain.boundaries:
            betas, backward_scores = boundaries.solve(runner, chain.backward)
            vectors[1 + chain.boundaries :] = betas[chain.boundaries : 0 : -1]  # Each chunk's exit is now beta.
            self.cut_scores = np.where(np.isnan(backward_scores[::-1]), np.nan, self.cut_scores)
        self._values, self._found = runner.values(vectors, chain), 0

    def _guess(self) -> bool:
        runner, chain, count = self.runner, self.chain, self.chain.boundaries
        if runner.semiring != SCALED or runner.graph.flanks:
            return False
        alphas = guesses.settled_guesses(runner, chain)
        if alphas is None or (betas := guesses.settled_guesses(runner, chain.backward)) is None:
            runner.tuning = runner.tuning._replace(warm_up=2 * runner.tuning.warm_up)  # The usual one is too short.
            return False
        vectors = np.vstack([alphas[: 1 + count], betas[count:0:-1], np.zeros_like(alphas[1:])])
        self._values, self._found = runner.values(vectors, chain), 2 * count
        self.cut_scores = self._values.scores  # The run gives them.
        return True

    def run(self, schedule: Schedule, output: Output, counting: bool = False) -> None:
        output = output._replace(found=self._found)
        self.runner.run(HMM_FORWARD_BACKWARD, schedule, SCRATCH, self._values, output, counting=int(counting))

    def confirm(self) -> bool:
        """Whether the chunks ran on the exact vectors. If not, they will the next time."""
        if not self._found:
            return True
        alphas, betas, found_betas, found_alphas = np.split(self._values.vectors[1:], 4)
        is_sound = np.isfinite(self.cut_scores).all()
        if is_sound and guesses.agree(alphas, found_alphas) and guesses.agree(betas, found_betas):
            return True
        self._solve()
        return False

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

    def job(runner: Runner, chain: Chain) -> np.ndarray:
        solved = ForwardBackward(runner, chain, may_guess=True)
        while True:
            fill(runner, chain, out[runner.part.places], functools.partial(write, solved), work_bytes)
            if solved.confirm():
                return solved.totals()

    log_likelihoods = scaled_or_in_logs(graph, data, job, SCRATCH)
    if (impossible := log_likelihoods == -np.inf).any():
        out[ranges(data.batch.offsets[:-1][impossible], data.batch.lengths[impossible])] = 0
    return out, log_likelihoods

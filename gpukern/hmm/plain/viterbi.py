"""Viterbi's algorithm, on a whole batch. With log a(r, s) the best route from r to s through any silent states:

    delta[1, s] = log start(s) + log e(s, x[1])
    delta[t, s] = log e(s, x[t]) + max over r of (delta[t − 1, r] + log a(r, s))

The traceback starts at the s that maximises delta[T, s] + log end(s), and follows the backpointers, which are the
best r of each step. The first node wins a tie. Delta is in nats, rounded so that its sums are exact (`semirings.py`),
and is shifted up whenever it has sunk. A path's log probability is summed along it, without that rounding.

A chunk needs two things from its neighbours: delta from the chunk before, and the path's next node from the chunk
after. Both are guessed, checked and repaired (`boundaries.py`).
"""

import numpy as np

from gpukern.devices import Array
from gpukern.hmm.data import Data
from gpukern.hmm.plain import boundaries, flanks, transfers
from gpukern.hmm.plain.arguments import FORWARD, Values, as_bytes
from gpukern.hmm.plain.chunks import Chain, Chunks, Schedule
from gpukern.hmm.plain.graph import Graph
from gpukern.hmm.plain.memory import copy_rows, parts_of
from gpukern.hmm.plain.runner import Runner, Scratch
from gpukern.hmm.plain.semirings import MAX
from gpukern.hmm.plain.viterbi_loop import HMM_VITERBI, Traceback
from gpukern.hmm.probabilities import log
from gpukern.hmm.results import path_dtype

_BACKPOINTERS = Scratch(backpointers=True)


def best_paths(graph: Graph, data: Data) -> tuple[np.ndarray, np.ndarray]:
    """The paths, and the log probability of each record with its path. An impossible record's path is not written."""
    paths = data.new_result(dtype=path_dtype(graph.nodes))
    device, log_probs = data.device, np.full(len(data.batch), graph.endpoints(MAX).log_empty)
    for part in parts_of(graph, data):
        runner, out = Runner(graph, MAX, part), paths[part.places]
        on_device = out if device.owns(out) else device.xp.empty(len(out), out.dtype)
        totals = _Viterbi(runner, part.chain(runner, part.non_empty, _BACKPOINTERS), on_device).solve()
        if on_device is not out:
            copy_rows(device, device.start_download(on_device)(), out)
        ends = np.stack([part.offsets[part.non_empty], part.offsets[part.non_empty + 1] - 1])
        first, last = device.download(on_device[ends]) * (totals > -np.inf)
        log_probs[part.records][part.non_empty] = totals + runner.start.logs[first] + runner.end.logs[last]
    return paths, log_probs


class _Viterbi:
    """The search for the best paths of one chain."""

    def __init__(self, runner: Runner, chain: Chain, paths: Array) -> None:
        self.runner, self.chain, self.device, self.paths = runner, chain, runner.device, as_bytes(paths)
        self.log_weights = runner.device.upload(log(runner.graph.edge_lists.probabilities))
        self.flanks = runner.graph.flanks
        if (vectors := flanks.exact_vectors(runner, chain)) is None:
            vectors, self.flanks = boundaries.guess_vectors(runner, chain, self._warm_up), ()
        self.values = runner.values(vectors, chain)
        self.next_nodes, self.first_nodes = np.full(len(chain), -1, np.int32), runner.xp.zeros(len(chain), np.int32)

    def solve(self) -> np.ndarray:
        """Write the paths. Gives each record's score, without the start and the end."""
        chain = self.chain
        if chain.boundaries:
            self.next_nodes[chain.before] = self.flanks[1] if self.flanks else self._guess_next_nodes()
        self._run(chain.schedule_of_all)
        boundaries.repair_vectors(self.runner, chain, self.values, self._run)
        if self.flanks:
            self._guess_first_flank()
        if chain.boundaries:
            self._repair_tracebacks()
        return chain.totals(self.device.download(self.values.scores))

    def _guess_next_nodes(self) -> np.ndarray:
        """From the best path over the first symbols of the chunk after."""
        runner, chain = self.runner, self.chain
        lengths = np.minimum(chain.lengths[chain.after], runner.warm_up(chain))
        anywhere = runner.xp.zeros(runner.graph.emitting)
        return self._try(chain.after, lengths, np.full(chain.boundaries, -1), closing=anywhere)

    def _guess_first_flank(self) -> None:
        """Each path was traced back from the last flank. Before the latest chunk that left it, guess the first."""
        chain, (first, last) = self.chain, self.flanks
        left = np.where(self.device.download(self.first_nodes) == last, -1, np.arange(len(chain)))
        due = chain.before[chain.after <= np.maximum.reduceat(left, chain.firsts)[chain.owners]]
        self.next_nodes[due] = first
        self._run(chain.schedule(due))

    def _warm_up(self, schedule: Schedule, values: Values) -> None:
        nodes = self.runner.xp.zeros((2, len(schedule)), np.int32)
        self._launch(schedule, values, Traceback(nodes[0], nodes[1], self.paths, False))

    def _run(self, schedule: Schedule) -> None:
        traceback = Traceback(self.device.upload(self.next_nodes), self.first_nodes, self.paths, True)
        self._launch(schedule, self.values, traceback)

    def _launch(self, schedule: Schedule, values: Values, traceback: Traceback) -> None:
        two = self.runner.graph.nodes == self.runner.graph.emitting == 2
        self.runner.run(HMM_VITERBI, schedule, _BACKPOINTERS, values, self.log_weights, traceback, two_states=two)

    def _try(self, ids: np.ndarray, lengths: np.ndarray, next_nodes: np.ndarray, closing: Array) -> np.ndarray:
        """The first node that each chunk would have with this length and this next node. No path is written."""
        runner, device = self.runner, self.device
        chunks = Chunks(device, FORWARD, self.chain.begins[ids], lengths, self.chain.entries[ids], exits=-1)
        values = Values(self.values.vectors, closing, runner.xp.empty(len(ids)))
        found = runner.xp.empty(len(ids), np.int32)
        traceback = Traceback(device.upload(next_nodes.astype(np.int32)), found, self.paths, False)
        self._launch(chunks.schedule_of_all, values, traceback)
        return device.download(found)

    def _repair_tracebacks(self) -> None:
        """Make each chunk's next node the first node of the chunk after. They depend on one another from the right."""
        runner, chain, download, next_nodes = self.runner, self.chain, self.device.download, self.next_nodes
        possible = chain.totals(download(self.values.scores)) > -np.inf
        from_right = np.flatnonzero(possible[chain.owners])[::-1]
        before, states = chain.before[from_right], runner.graph.emitting

        def find_wrong() -> np.ndarray:
            return np.flatnonzero(next_nodes[before] != download(self.first_nodes)[before + 1])

        def redo(wrong: np.ndarray) -> None:
            next_nodes[before[wrong]] = download(self.first_nodes[before[wrong] + 1])
            self._run(chain.schedule(before[wrong]))

        def solve_at_once(doubtful: np.ndarray) -> None:
            first_nodes = download(self.first_nodes).copy()
            for some in transfers.few_at_a_time(runner, before[doubtful]):
                ids = np.repeat(some, states)
                tried = self._try(ids, chain.lengths[ids], np.arange(len(ids)) % states, self.values.closing)
                for chunk, first_by_next in zip(some.tolist(), tried.reshape(-1, states), strict=True):
                    next_nodes[chunk] = first_nodes[chunk + 1]
                    first_nodes[chunk] = first_by_next[next_nodes[chunk]]
            self._run(chain.schedule(before[doubtful]))

        boundaries.repair(runner, len(possible) - chain.owners[from_right], find_wrong, redo, solve_at_once)

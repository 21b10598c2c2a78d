"""How often each probability is used: on average, which is Baum-Welch's E-step, or along given paths.

The expected count of an emission is the sum of gamma where it is observed, and that of an edge is the sum of xi.
"""

from typing import Any

import numpy as np

from gpukern.checks import check_room
from gpukern.devices import Array, jit
from gpukern.hmm.data import Data
from gpukern.hmm.emissions import Table
from gpukern.hmm.plain.chunks import Chain, Schedule
from gpukern.hmm.plain.forward import scaled_or_in_logs
from gpukern.hmm.plain.forward_backward import SCRATCH, ForwardBackward
from gpukern.hmm.plain.forward_backward_loop import Output
from gpukern.hmm.plain.graph import Graph
from gpukern.hmm.plain.memory import SLAB_BYTES
from gpukern.hmm.plain.runner import Runner
from gpukern.hmm.probabilities import log
from gpukern.hmm.results import Counts
from gpukern.hmm.states import widened
from gpukern.sequences import slices

_CACHED_BYTES = 1 << 24  # CUDA's teams add atomically, to rows that together stay in the GPU's cache.


def expected_counts(graph: Graph, data: Data, per_record: bool) -> tuple[Counts, np.ndarray]:
    """The counts, with a row for each record or one for all, and the records' log-likelihoods.

    The transitions have an entry for each edge. The emissions have one for each entry of a `Table`, and are the
    statistics of `Rows`, which are not made for each record. An impossible record counts nothing.
    """
    rows, source, states = len(data.batch) if per_record else 1, graph.emissions, graph.nodes
    table_size = source.logs.size if isinstance(source, Table) else 0
    with_copies = 2 * table_size + 4 * len(graph.sources)
    check_room(data.device.host, 8 * rows * with_copies, "the counts", "give fewer records at a time")
    bounds = np.cumsum([graph.emitting, graph.emitting, table_size])
    total = np.zeros((rows, bounds[-1] + len(graph.sources)))
    statistics = np.zeros((rows, *(() if isinstance(source, Table) else source.statistics_shape)))

    def job(runner: Runner, chain: Chain) -> np.ndarray:
        solved = ForwardBackward(runner, chain, may_guess=not per_record)
        return _count_each(solved, total[runner.part.records]) if per_record else _count_all(solved, total, statistics)

    log_likelihoods = scaled_or_in_logs(graph, data, job, SCRATCH)
    first, last, emitted, edges = np.split(total, bounds, axis=1)
    emitted = emitted.reshape(-1, *source.logs.shape) if isinstance(source, Table) else statistics
    edges = edges[:, graph.edge_lists.reversed_places]

    # The device counted the edges between symbols. Those before the first and after the last are added here.
    first, last = widened(first, graph.node_states, states + 1), widened(last, graph.node_states, states)
    empty = (data.batch.lengths == 0) & (log_likelihoods > -np.inf) & graph.has_end
    first[:, -1] = empty if per_record else empty.sum()  # An empty record goes from the start to the end.
    start, opening = graph.forward_routes.apportion(graph.log_start[None], first, best=False, summed=False)
    end, closing = graph.backward_routes.apportion(graph.log_end[None], last, best=False, summed=False)
    if graph.silent:
        edges = edges + opening[:, : len(graph.sources)] + closing
        end[:, graph.silent] += opening[:, len(graph.sources) :]
    return Counts(start[:, :-1], edges, emitted, end), log_likelihoods


def _count_all(solved: ForwardBackward, total: np.ndarray, statistics: np.ndarray) -> np.ndarray:
    """Add all the records' counts to one row, and any statistics of their rows. Gives their total scores."""
    runner, chain = solved.runner, solved.chain
    cached = min(runner.width, max(1, min(runner.room, _CACHED_BYTES) // total.nbytes))
    rows = runner.most_slots if runner.device.kind == "cpu" else cached  # CPU threads cannot share a row.
    sound = np.isfinite(chain.totals(solved.cut_scores))
    while True:
        counts = runner.xp.zeros((min(rows, len(chain)), total.size))
        found = _count(solved, chain.schedule_of(sound), counts)
        if not solved.confirm():
            return _count_all(solved, total, statistics)
        totals = solved.totals()
        underflowed = sound & np.isnan(totals)
        if not underflowed.any():
            total += runner.device.download(counts.sum(axis=0))
            statistics += found
            return totals
        sound &= ~underflowed  # Their counts are mixed in with the others', so those are counted anew.


def _count(solved: ForwardBackward, schedule: Schedule, counts: Array) -> np.ndarray | float:
    """Add these chunks' counts to any of the rows. Gives the statistics of `Rows`, or 0 for a `Table`."""
    runner, source = solved.runner, solved.runner.graph.emissions
    if isinstance(source, Table):
        solved.run(schedule, Output(rows=counts), counting=True)
        return 0.0
    statistics = runner.xp.zeros(source.statistics_shape)
    for some, places in runner.windows.split(schedule, runner.width):
        gamma = runner.windows.buffer("gamma", places.stop - places.start)
        if some.lengths.sum() < len(gamma):
            gamma.fill(0)
        solved.run(some, Output(places.start, counts, gamma=gamma), counting=True)
        statistics += source.statistics(runner.windows.in_batch(places), gamma)
    return runner.device.download(statistics)


def _count_each(solved: ForwardBackward, total: np.ndarray) -> np.ndarray:
    """Add each record's counts to its own row. Gives their total scores."""
    runner, chain = solved.runner, solved.chain
    ids = chain.schedule_of(np.isfinite(chain.totals(solved.cut_scores))).ids
    records = np.repeat(chain.records, chain.counts)
    for some in slices(0, len(ids), max(1, min(runner.room, SLAB_BYTES) // total[:1].nbytes)):
        schedule = chain.schedule(ids[some])
        counts = runner.xp.zeros((len(schedule.ids), total.shape[1]))
        solved.run(schedule, Output(rows=counts, per_chunk=True), counting=True)
        _add_rows(runner.device.download(counts), records[schedule.ids], total)
    totals = solved.totals()
    total[chain.records[np.isnan(totals)]] = 0
    return totals


@jit
def _add_rows(rows: Any, records: Any, total: Any) -> None:
    for i in range(len(rows)):
        for column in range(rows.shape[1]):
            total[records[i], column] += rows[i, column]


def path_counts(graph: Graph, moves: np.ndarray, labelled: bool) -> Counts:
    """The counts, but for emissions, from those of each pair of states in some paths, with the start and the end last.

    A labelled step is shared among its routes through silent states. Viterbi's takes the best route.
    """
    edges = len(graph.sources)
    moves[:, -1] *= graph.has_end
    if graph.silent:
        direct = np.full(moves.shape, -np.inf)
        direct[graph.sources, graph.targets] = log(graph.probabilities)
        direct[:-1, -1], direct[-1] = graph.log_end, graph.log_start
        moves, (used,) = graph.forward_routes.apportion(direct, moves, best=not labelled, summed=True)
        moves[graph.sources, graph.targets] += used[:edges]
        moves[graph.silent, -1] += used[edges:]
    return Counts(moves[-1, :-1], moves[:-1, :-1], np.zeros(0), moves[:-1, -1])

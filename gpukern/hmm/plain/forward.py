"""The forward and backward algorithms, on a whole batch.

With a(r, s) the probability of going from r to s through any silent states, and e(s, x) that of s emitting x:

    alpha[1, s] = start(s) e(s, x[1])      alpha[t, s] = e(s, x[t]) Σ over r of alpha[t − 1, r] a(r, s)
    beta[T, r] = end(r)                    beta[t, r] = Σ over s of a(r, s) e(s, x[t + 1]) beta[t + 1, s]

    P(x) = Σ over s of alpha[T, s] end(s)

So backward is forward on the reversed graph, from the last symbol, and one operation runs both.

A row is kept in range by dividing it by a power of two whenever it has shrunk, and the exponents are summed. A record
whose states drift too far apart for that is done again on logarithms (`semirings.py`). Results are in nats.
"""

from collections.abc import Callable

import numpy as np

from gpukern.devices import Array
from gpukern.hmm.data import Data
from gpukern.hmm.plain import boundaries
from gpukern.hmm.plain.arguments import FORWARD
from gpukern.hmm.plain.chunks import Chain, Schedule
from gpukern.hmm.plain.forward_loop import LogTrellis
from gpukern.hmm.plain.graph import Graph
from gpukern.hmm.plain.memory import fill, parts_of
from gpukern.hmm.plain.runner import Runner, Scratch
from gpukern.hmm.plain.semirings import LOG, SCALED
from gpukern.report import counted, logger


def log_likelihoods(graph: Graph, data: Data) -> np.ndarray:
    def job(runner: Runner, chain: Chain) -> np.ndarray:
        _, scores = boundaries.solve(runner, chain, uncut_too=True)
        return chain.totals(scores)

    return scaled_or_in_logs(graph, data, job)


def log_trellis(graph: Graph, data: Data, direction: int) -> tuple[np.ndarray, np.ndarray]:
    """Log alpha or log beta, as symbols × states, and the records' log-likelihoods."""
    out = data.new_result(graph.nodes)

    def job(runner: Runner, chain: Chain) -> np.ndarray:
        chain = chain if direction == FORWARD else chain.backward
        vectors, cut_scores = boundaries.solve(runner, chain)
        values = runner.values(vectors, chain)
        log_scales = runner.device.upload(chain.sums_before(cut_scores) + runner.opening(direction).log_scale)

        def write(schedule: Schedule, origin: int, slab: Array) -> None:
            runner.forward(schedule, values, LogTrellis(slab, origin, log_scales))

        fill(runner, chain, out[runner.part.places], write)
        return totals_of_both_runs(chain, cut_scores, runner.device.download(values.scores))[::direction]

    return out, scaled_or_in_logs(graph, data, job)


def scaled_or_in_logs(
    graph: Graph, data: Data, job: Callable[[Runner, Chain], np.ndarray], scratch: Scratch | None = None
) -> np.ndarray:
    """Do a job on each part of the batch in SCALED, and again in LOG on the records that underflow.

    The job gives the total score of each record of its chain, or NaN for underflow. This gives the log-likelihoods.
    """
    results = np.full(len(data.batch), graph.endpoints(SCALED).log_empty)
    for part in parts_of(graph, data):
        result = results[part.records]
        part.underflows |= graph.underflows_at_once
        for semiring in SCALED, LOG:
            records = part.non_empty
            if part.underflows.any():
                records = records[part.underflows[records] == (semiring == LOG)]
                logger.debug("%s %s", counted(len(records), "record"), "in log space" if semiring == LOG else "scaled")
            elif semiring == LOG:
                continue
            if len(records):
                runner = Runner(graph, semiring, part)
                totals = job(runner, part.chain(runner, records, scratch))
                log_scale = runner.start.log_scale + runner.end.log_scale
                if len(records) == len(result):
                    np.add(totals, log_scale, out=result)
                else:
                    result[records] = totals + log_scale
                part.underflows |= np.isnan(result)
    return results


def totals_of_both_runs(chain: Chain, cut_scores: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Each record's total, or NaN if either run met underflow.

    `cut_scores` are from solving the boundaries, and count for the records that are cut. `scores` are from the run
    that wrote the results.
    """
    totals = chain.totals(scores)
    return np.where((chain.counts > 1) & ~np.isnan(totals), chain.totals(cut_scores), totals)

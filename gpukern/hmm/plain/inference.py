"""Whole jobs on a batch: likelihoods, paths, tables and counts. Each gives the records' log probabilities."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gpukern.devices import Array, jit
from gpukern.hmm.data import Data
from gpukern.hmm.plain import semirings as rings
from gpukern.hmm.plain.chunks import BEGIN, Chain, Order
from gpukern.hmm.plain.cuts import settle, trace_paths
from gpukern.hmm.plain.forward_backward import BEST, COUNTS, PIECE_COUNTS, TABLE
from gpukern.hmm.plain.graph import Graph
from gpukern.hmm.plain.parts import SLAB_BYTES, Part, copy_rows, fill, parts_of
from gpukern.hmm.plain.passes import Passes
from gpukern.hmm.plain.semirings import LOG, MAX, SCALED
from gpukern.hmm.plain.tuning import TUNING
from gpukern.hmm.results import most_probable, path_dtype
from gpukern.report import counted, logger
from gpukern.sequences import ranges


def _summed(graph: Graph, data: Data, cell_bytes: int, work: Callable[[Passes, Chain, Part], Any]) -> np.ndarray:
    """The records' totals from `work` on scaled values, or on logarithms for those that underflow."""
    results = np.full(len(data.batch), graph.boundaries(SCALED).empty)
    for part in parts_of(data):
        result = results[part.records]
        for ring in SCALED, LOG:
            records = part.filled
            if part.underflows.any():
                records = records[part.underflows[records] == (ring == LOG)]
                logger.debug("%s %s", counted(len(records), "record"), "in log space" if ring == LOG else "scaled")
            elif ring == LOG:
                continue
            if len(records):
                passes = Passes(graph, data.device, part.observations, ring, part.room)
                totals = work(passes, part.chain(passes, cell_bytes, records), part)
                totals += passes.start.log_scale + passes.end.log_scale
                result[slice(None) if len(records) == len(result) else records] = totals
                part.underflows |= np.isnan(result)
    return results


def log_likelihoods(graph: Graph, data: Data) -> np.ndarray:
    return _summed(graph, data, 0, lambda passes, chain, _: chain.totals(settle(passes, chain, True)[1]))


def best_paths(graph: Graph, data: Data) -> tuple[np.ndarray, np.ndarray]:
    """Viterbi's paths."""
    paths = np.zeros(len(data.batch.codes), path_dtype(graph.nodes))
    device, results = data.device, np.full(len(data.batch), graph.boundaries(MAX).empty)
    for part in parts_of(data):
        passes, out = Passes(graph, device, part.observations, MAX, part.room), paths[part.places]
        there = out if device.owns(out) else passes.xp.zeros(len(out), out.dtype)
        chain = part.chain(passes, 2, part.filled)
        totals = chain.totals(trace_paths(passes, chain, there))
        if there is not out:
            copy_rows(device, device.start_download(there)(), out)
        first, last = out[part.offsets[part.filled]], out[part.offsets[part.filled + 1] - 1]
        results[part.records][part.filled] = totals + passes.start.logs[first] + passes.end.logs[last]
    return paths, results


def _checked(chain: Chain, swept: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Each record's total: the sweep's if it is cut, and NaN if either pass met underflow."""
    totals = chain.totals(scores)
    if not chain.cuts:
        return totals
    return np.where((chain.counts > 1) & ~np.isnan(totals), chain.totals(swept), totals)


def log_table(graph: Graph, data: Data, direction: int, table: np.ndarray) -> np.ndarray:
    """Write the forward or the backward table."""

    def work(passes: Passes, chain: Chain, part: Part) -> np.ndarray:
        chain, opening = (chain, passes.start) if direction > 0 else (chain.reverse, passes.end)
        (vectors, swept), scores = settle(passes, chain), passes.xp.empty(len(chain))
        bases = passes.device.upload(chain.sums_before(swept) + opening.log_scale)

        def write(order: Order, origin: int, slab: Array) -> None:
            passes.sweep(chain, order, direction, vectors, scores, (bases, origin, slab))

        fill(passes, chain, table[part.places], write)
        return _checked(chain, swept, passes.device.download(scores))[::direction]

    return _summed(graph, data, 0, work)


def span_weights(graph: Graph, data: Data, bounds: np.ndarray) -> tuple[np.ndarray, ...]:
    """For the spans between these positions, which include the records' ends, what the rest of a record adds.

    For each span and emitting node, `entering` is log P(the symbols before, that node at its first symbol), and
    `leaving` is log P(the symbols after | that node at its last). Both are scaled, and the span's entry of `scales`
    is the log of what they lack together. Last come the records' log-likelihoods.
    """
    spans, (start, end, _) = len(bounds) - 1, graph.boundaries(MAX)
    entering, leaving = (np.tile(boundary.logs[graph.node_states], (spans, 1)) for boundary in (start, end))
    scales = np.zeros((2, spans))

    def work(passes: Passes, uncut: Chain, part: Part) -> np.ndarray:
        places = bounds - part.places.start
        chain = uncut.cut_at(places)
        cuts = chain.rows[chain.inner + 1, BEGIN]
        wanted = np.isin(cuts, places)
        later = np.searchsorted(places, cuts[wanted])  # The span that begins at each.
        entering[later], scales[0, later], totals = _at_cuts(passes, chain, wanted)
        backward = chain.turned(chain.rows[:, BEGIN], chain.lengths)
        leaving[later - 1], scales[1, later - 1], checked = _at_cuts(passes, backward, wanted)
        return np.where(np.isnan(checked), np.nan, totals)

    likelihoods = _summed(graph, data, 0, work)
    return entering, leaving, scales.sum(axis=0), likelihoods


def _at_cuts(passes: Passes, chain: Chain, wanted: np.ndarray) -> tuple[np.ndarray, ...]:
    """A sweep's log vector and log scale at the wanted cuts, and each record's total. All run from left to right."""
    (vectors, scores), way = settle(passes, chain, uncut_too=True), chain.direction
    logs = rings.to_logs(passes.ring, passes.device.download(vectors[1 : 1 + chain.cuts])[::way][wanted])
    scales = chain.sums_before(scores)[chain.inner + 1][::way][wanted]
    return logs, scales + (passes.start if way > 0 else passes.end).log_scale, chain.totals(scores)[::way]


def _both_ways(passes: Passes, chain: Chain) -> tuple[Array, np.ndarray]:
    """The vectors for smoothing, in which a piece's exit is the backward vector, and the forward scores."""
    vectors, swept = settle(passes, chain)
    if chain.cuts:
        backward, checked = settle(passes, chain.reverse)
        vectors[1 + chain.cuts :] = backward[chain.cuts : 0 : -1]
        swept = np.where(np.isnan(checked[::-1]), np.nan, swept)
    return vectors, swept


def posteriors(graph: Graph, data: Data, output: int, out: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """Write the TABLE of posteriors, the TRACK of the chosen states or the BEST states."""

    def work(passes: Passes, chain: Chain, part: Part) -> np.ndarray:
        (vectors, swept), scores = _both_ways(passes, chain), passes.xp.empty(len(chain))

        def write(order: Order, origin: int, slab: Array) -> None:
            passes.smooth(chain, order, vectors, scores, output, slab, origin, chosen[graph.node_states])

        fill(passes, chain, out[part.places], write)
        return _checked(chain, swept, passes.device.download(scores))

    result = _summed(graph, data, 8, work)
    impossible = np.flatnonzero(result == -np.inf)
    if len(impossible):
        out[ranges(data.batch.offsets[impossible], data.batch.lengths[impossible])] = 0
    return result


def best_states(graph: Graph, data: Data, originals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The most probable state at each position, where each state's posterior counts for its original."""
    paths = np.empty(len(data.batch.codes), path_dtype(graph.nodes))
    if (originals == np.arange(graph.nodes)).all():
        return paths, posteriors(graph, data, BEST, paths, np.zeros(graph.nodes))

    def work(passes: Passes, chain: Chain, part: Part) -> np.ndarray:
        (vectors, swept), scores = _both_ways(passes, chain), passes.xp.empty(len(chain))

        def write(order: Order, origin: int, slab: Array) -> None:
            table = passes.xp.zeros((len(slab), graph.nodes))
            passes.smooth(chain, order, vectors, scores, TABLE, table, origin)
            # Rows that stay zero lie between the chain's records.
            slab[:] = passes.xp.where(table.any(axis=1), most_probable(table, originals), slab)

        fill(passes, chain, paths[part.places], write, work_bytes=10 * graph.nodes)
        return _checked(chain, swept, passes.device.download(scores))

    return paths, _summed(graph, data, 8, work)


def expected_counts(graph: Graph, data: Data, per_record: bool) -> tuple[Any, np.ndarray]:
    """The counts of first states, last states, emissions and edges, with a row for each record or one for all.

    An impossible record counts nothing.
    """
    edge_columns = graph.layout(TUNING[data.device.kind].interleave).counted
    bounds = np.cumsum([graph.emitting, graph.emitting, graph.emission_table.size])
    total = np.zeros((len(data.batch) if per_record else 1, bounds[-1] + edge_columns.max(initial=-1) + 1))

    def work(passes: Passes, chain: Chain, part: Part) -> np.ndarray:
        return _count_each(passes, chain, total[part.records]) if per_record else _count_all(passes, chain, total)

    result = _summed(graph, data, 8, work)
    first, last, emitted, edges = np.split(total, bounds, axis=1)
    return (first, last, emitted.reshape(-1, *graph.emission_table.shape), edges[:, edge_columns]), result


def _pieces_of(chain: Chain, good: np.ndarray) -> Order:
    return chain.longest_first(None if good.all() else np.flatnonzero(np.repeat(good, chain.counts)))


def _count_all(passes: Passes, chain: Chain, total: np.ndarray) -> np.ndarray:
    (vectors, swept), scores = _both_ways(passes, chain), passes.xp.zeros(len(chain))
    # Each CPU thread needs a row of its own. CUDA's teams add atomically, and share few enough to stay in cache.
    least = passes.device.workers if passes.device.kind == "cpu" else 1
    rows = max(min(passes.most_slots, min(passes.room, 1 << 24) // total.nbytes), least)
    good = np.isfinite(chain.totals(swept))
    while True:
        counts = passes.xp.zeros((min(rows, len(chain)), total.size))
        passes.smooth(chain, _pieces_of(chain, good), vectors, scores, COUNTS, counts)
        totals = _checked(chain, swept, passes.device.download(scores))
        lost = good & np.isnan(totals)
        if not lost.any():
            total += passes.device.download(counts.sum(axis=0))
            return totals
        good &= ~lost  # They were counted before they turned out to underflow, so count the rest anew.


def _count_each(passes: Passes, chain: Chain, total: np.ndarray) -> np.ndarray:
    (vectors, swept), scores = _both_ways(passes, chain), passes.xp.zeros(len(chain))
    ids, owners = (_pieces_of(chain, np.isfinite(chain.totals(swept))).ids, np.repeat(chain.records, chain.counts))
    rows = max(1, min(passes.room, SLAB_BYTES) // total[:1].nbytes)
    for first in range(0, len(ids), rows):
        order = chain.longest_first(ids[first : first + rows])
        counts = passes.xp.zeros((len(order.ids), total.shape[1]))
        passes.smooth(chain, order, vectors, scores, PIECE_COUNTS, counts)
        _add_rows(passes.device.download(counts), owners[order.ids], total)
    totals = _checked(chain, swept, passes.device.download(scores))
    total[chain.records[np.isnan(totals)]] = 0
    return totals


@jit
def _add_rows(rows: Any, owners: Any, total: Any) -> None:
    for i in range(len(rows)):
        for column in range(rows.shape[1]):
            total[owners[i], column] += rows[i, column]

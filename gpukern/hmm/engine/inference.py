"""Whole jobs on a batch: likelihoods, paths, tables and counts."""

from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from gpukern.devices import Array, Device, jit
from gpukern.hmm.base import Data
from gpukern.hmm.engine.cuts import settle, trace_paths
from gpukern.hmm.engine.graph import Graph
from gpukern.hmm.engine.passes import Passes
from gpukern.hmm.engine.pieces import BEGIN, Chain, Order, ranges
from gpukern.hmm.engine.rings import LOG, MAX, SCALED
from gpukern.hmm.engine.smooth import COUNTS, PIECE_COUNTS
from gpukern.hmm.engine.tuning import TUNING, team_of
from gpukern.report import counted, log

_HOST_ROOM_PER_THREAD = 1 << 28
_DEVICE_ROOM = 1 << 33
_SLAB_BYTES = 1 << 28  # Small enough that copying one to the host overlaps with making the next.
_PIECES_PER_LANE = 8  # Enough to even out the threads.
_BYTES_PER_RECORD = 80


class Part:
    """Records that fit on the device together."""

    def __init__(self, data: Data, records: slice, room: int) -> None:
        self.data, self.device, self.records, self.room = data, data.device, records, room
        self.offsets = data.batch.offsets[records.start : records.stop + 1]
        self.places = slice(int(self.offsets[0]), int(self.offsets[-1]))
        self.offsets = self.offsets - self.offsets[0] if records.start else self.offsets
        self.filled = np.flatnonzero(data.batch.lengths[records])
        self.underflows = np.zeros(len(self.offsets) - 1, bool)  # Kept from one EM step to the next.
        self._chains: dict[tuple[int, int], Chain] = {}

    @cached_property
    def observations(self) -> Array:
        return self.device.upload(self.data.host_observations[self.places])

    def passes(self, graph: Graph, ring: int) -> Passes:
        return Passes(graph, self.device, self.observations, ring, self.room)

    def chain(self, graph: Graph, cell_bytes: int, records: np.ndarray) -> Chain:
        """Pieces short enough to fill the device, and for the scratch to hold `cell_bytes` a node and symbol."""
        tuning = TUNING[self.device.kind]
        width = self.device.workers * tuning.lanes * tuning.slots[team_of(graph.emitting, graph.nodes) == 0]
        everything = len(records) == len(self.filled)
        symbols = (
            self.offsets[-1] if everything else (self.offsets[records + 1] - self.offsets[records]).sum()
        )
        even = int(symbols) // (width * _PIECES_PER_LANE)
        fits = max(16, self.room // (self.device.workers * tuning.lanes * graph.nodes * cell_bytes + 1) - 64)
        uncut = min(max(even, 2 * tuning.shortest), tuning.uncut, fits)
        length = min(max(even, tuning.shortest), tuning.longest, fits)
        if not everything:
            return Chain.of(self.device, self.offsets, records, uncut, length)
        if (uncut, length) not in self._chains:
            self._chains[uncut, length] = Chain.of(self.device, self.offsets, records, uncut, length)
        return self._chains[uncut, length]

    def summed(
        self, graph: Graph, cell_bytes: int, work: Callable[[Passes, Chain], np.ndarray]
    ) -> np.ndarray:
        """Each record's log-likelihood, from `work` on scaled values, or on logarithms where those underflow."""
        result = np.full(len(self.underflows), graph.boundaries(SCALED)[2])
        for ring in SCALED, LOG:
            records = self.filled[self.underflows[self.filled] == (ring == LOG)]
            if len(records):
                if ring == LOG:
                    log.debug("%s in log space", counted(len(records), "record"))
                passes = self.passes(graph, ring)
                totals = work(passes, self.chain(graph, cell_bytes, records))
                result[records] = totals + (passes.start.log_scale + passes.end.log_scale)
                self.underflows |= np.isnan(result)
        return result


def parts_of(data: Data) -> Iterator[Part]:
    """The batch in parts that fit the device. If it is all one part, that is kept, and so uploaded once."""
    if "part" not in data.kept:
        device, offsets, records = data.device, data.batch.offsets, len(data.batch)
        if device.owns(offsets):
            data.kept["part"] = Part(data, slice(0, records), _HOST_ROOM_PER_THREAD * min(device.workers, 8))
        else:
            free, symbol_bytes = device.free_memory(), data.host_observations.itemsize + 2
            sizes = offsets * symbol_bytes + np.arange(records + 1) * _BYTES_PER_RECORD
            spans, room = _spans(sizes, free // 2), min(free // 10, _DEVICE_ROOM)
            if len(spans) != 1:
                yield from (Part(data, span, room) for span in spans)
                return
            data.kept["part"] = Part(data, spans[0], room)
    yield data.kept["part"]


def _spans(sizes: np.ndarray, most: int) -> list[slice]:
    """Runs of items of at most `most` in size, or of one item. `sizes` is cumulative, from 0."""
    bounds = [0]
    while bounds[-1] < len(sizes) - 1:
        bounds.append(max(bounds[-1] + 1, int(np.searchsorted(sizes, sizes[bounds[-1]] + most, "right")) - 1))
    return [slice(first, last) for first, last in pairwise(bounds)]


def _each_part(data: Data, work: Callable[[Part], np.ndarray]) -> np.ndarray:
    return np.concatenate([np.zeros(0), *map(work, parts_of(data))])


def log_likelihoods(graph: Graph, data: Data) -> np.ndarray:
    return _each_part(
        data, lambda part: part.summed(graph, 0, lambda p, chain: chain.totals(settle(p, chain, None)[1]))
    )


def best_paths(graph: Graph, data: Data, paths: np.ndarray) -> np.ndarray:
    """Write Viterbi's paths, and give their log probabilities."""

    def work(part: Part) -> np.ndarray:
        passes, out, filled = part.passes(graph, MAX), paths[part.places], part.filled
        there = out if part.device.owns(out) else passes.xp.zeros(len(out), out.dtype)
        chain, result = part.chain(graph, 2, filled), np.full(len(part.underflows), passes.empty)
        result[filled] = chain.totals(trace_paths(passes, chain, there))
        if there is not out:
            _copy(part.device, part.device.download(there), out)
        # An impossible record's path is arbitrary, and may name a silent state.
        first, last = (graph.columns[out[part.offsets[filled + i] - i]] for i in (0, 1))
        result[filled] += passes.start.logs.take(first, mode="clip") + passes.end.logs.take(last, mode="clip")
        return result

    return _each_part(data, work)


def _copy(device: Device, source: np.ndarray, target: np.ndarray) -> None:
    device.host.split(lambda first, last: np.copyto(target[first:last], source[first:last]), len(target))


def _fill(passes: Passes, chain: Chain, out: np.ndarray, write: Callable[[Order, int, Array], None]) -> None:
    """Have `write(order, origin, slab)` fill `out`, through slabs if the device cannot reach it."""
    device = passes.device
    if device.owns(out):
        return write(chain.longest_first(), 0, out)
    ids = np.arange(len(chain))[:: chain.direction]
    begins = chain.rows[ids, BEGIN]
    ends = begins + chain.lengths[ids]
    arriving: list[tuple[Callable[[], np.ndarray], np.ndarray]] = []
    for span in _spans(np.append(begins, ends[-1]), min(passes.room, _SLAB_BYTES) // out[:1].nbytes):
        origin, order = int(begins[span.start]), chain.longest_first(ids[span].copy())
        rows = out[origin : ends[span.stop - 1]]
        slab = passes.xp.empty(rows.shape, rows.dtype) if order.symbols == len(rows) else device.upload(rows)
        write(order, origin, slab)
        arriving.append((device.start_download(slab), rows))
        if len(arriving) > 1:
            wait, rows = arriving.pop(0)
            _copy(device, wait(), rows)
    _copy(device, arriving[0][0](), arriving[0][1])


def log_table(graph: Graph, data: Data, direction: int, table: np.ndarray) -> np.ndarray:
    """Write the forward or the backward table, and give the log-likelihoods."""

    def work(passes: Passes, chain: Chain, out: np.ndarray) -> np.ndarray:
        chain = chain if direction > 0 else chain.reverse
        vectors, swept = settle(passes, chain, chain.linked)
        bases = passes.device.upload(
            chain.sums_before(swept) + (passes.start if direction > 0 else passes.end).log_scale
        )
        scores = passes.xp.empty(len(chain))
        _fill(
            passes,
            chain,
            out,
            lambda order, *slab: passes.sweep(chain, order, direction, vectors, scores, (bases, *slab)),
        )
        return _checked(chain, swept, passes.device.download(scores))[::direction]

    return _each_part(
        data, lambda part: part.summed(graph, 0, lambda p, chain: work(p, chain, table[part.places]))
    )


def _checked(chain: Chain, swept: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Each record's total: the sweep's if it is cut, and NaN if either pass met underflow."""
    totals = chain.totals(scores)
    return (
        np.where((chain.counts > 1) & ~np.isnan(totals), chain.totals(swept), totals)
        if chain.cuts
        else totals
    )


def _both_ways(passes: Passes, chain: Chain) -> tuple[Array, np.ndarray]:
    """The vectors for smoothing, in which a piece's exit is the backward vector, and the forward scores."""
    vectors, swept = settle(passes, chain, chain.linked)
    if chain.cuts:
        backward, checked = settle(passes, chain.reverse, chain.reverse.linked)
        vectors[1 + chain.cuts :] = backward[chain.cuts : 0 : -1]
        swept = np.where(np.isnan(checked[::-1]), np.nan, swept)
    return vectors, swept


def posteriors(graph: Graph, data: Data, output: int, out: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """Write the TABLE of posteriors, the TRACK of the chosen states or the BEST states; give the log-likelihoods."""

    def work(passes: Passes, chain: Chain, rows: np.ndarray) -> np.ndarray:
        (vectors, swept), scores = _both_ways(passes, chain), passes.xp.empty(len(chain))
        weights = chosen[graph.labels]
        _fill(
            passes,
            chain,
            rows,
            lambda order, *slab: passes.smooth(chain, order, vectors, scores, output, weights, *slab),
        )
        return _checked(chain, swept, passes.device.download(scores))

    result = _each_part(
        data, lambda part: part.summed(graph, 8, lambda p, chain: work(p, chain, out[part.places]))
    )
    impossible = np.flatnonzero(result == -np.inf)
    if len(impossible):
        out[ranges(data.batch.offsets[impossible], data.batch.lengths[impossible])] = 0
    return result


def expected_counts(graph: Graph, data: Data, per_record: bool) -> tuple[Any, np.ndarray]:
    """The counts of first states, last states, emissions and edges, and the log-likelihoods.

    The counts have a row for each record, or one for all. An impossible record counts nothing.
    """
    emitting, counted_edges = graph.emitting, graph.layout(TUNING[data.device.kind].interleave).counted
    bounds = np.cumsum([emitting, emitting, graph.table.size])
    total = np.zeros((len(data.batch) if per_record else 1, bounds[-1] + counted_edges.max(initial=-1) + 1))

    def work(passes: Passes, chain: Chain, part: Part) -> np.ndarray:
        (vectors, swept), scores = _both_ways(passes, chain), passes.xp.zeros(len(chain))
        rows_in_room = max(1, min(passes.room, _SLAB_BYTES) // total[:1].nbytes)

        def count(order: Order, output: int, rows: int) -> Array:
            counts = passes.xp.zeros((rows, total.shape[1]))
            passes.smooth(chain, order, vectors, scores, output, np.zeros(0), 0, counts)
            return counts

        # A piece may have been counted before its record turns out to underflow. Then the rest are counted anew.
        good = np.isfinite(chain.totals(swept))
        while True:
            order = chain.longest_first(None if good.all() else np.flatnonzero(np.repeat(good, chain.counts)))
            if per_record:
                owners = np.repeat(chain.records + part.records.start, chain.counts)
                for first in range(0, len(order.ids), rows_in_room):
                    some = chain.longest_first(order.ids[first : first + rows_in_room])
                    _add_rows(
                        passes.device.download(count(some, PIECE_COUNTS, len(some.ids))),
                        owners[some.ids],
                        total,
                    )
            else:
                rows = max(min(passes.most_slots, rows_in_room // 8), passes.device.workers)
                counts = count(order, COUNTS, min(rows, len(chain)))
            totals = _checked(chain, swept, passes.device.download(scores))
            lost = good & np.isnan(totals)
            if per_record:
                total[chain.records[lost] + part.records.start] = 0
                return totals
            if not lost.any():
                total[0] += passes.device.download(counts.sum(axis=0))
                return totals
            good &= ~lost

    result = _each_part(data, lambda part: part.summed(graph, 8, lambda p, chain: work(p, chain, part)))
    first, last, emitted, edges = np.split(total, bounds, axis=1)
    return (first, last, emitted.reshape(-1, *graph.table.shape), edges[:, counted_edges]), result


@jit
def _add_rows(rows: Any, owners: Any, total: Any) -> None:
    for i in range(len(rows)):
        for column in range(rows.shape[1]):
            total[owners[i], column] += rows[i, column]

"""Fitting a batch into the device's memory in parts, and bringing its results back in slabs."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from gpukern.cached import cached_property
from gpukern.devices import Array, Device, ceil_div
from gpukern.hmm.data import Data
from gpukern.hmm.emissions import InLanes, Rows, Table
from gpukern.hmm.plain.chunks import Chain, Schedule
from gpukern.hmm.plain.graph import Graph
from gpukern.hmm.plain.runner import Runner, Scratch, memory_length
from gpukern.hmm.plain.semirings import LOG
from gpukern.hmm.plain.windows import LaneWindows, RowWindows, TableWindows
from gpukern.sequences import grouped

SLAB_BYTES = 1 << 28  # Small enough that copying one to the host overlaps with making the next.
_ROOM_PER_THREAD, _MOST_HOST_ROOM, _MOST_GPU_ROOM = 1 << 28, 1 << 31, 1 << 33
_CHUNKS_PER_LANE = 8  # Enough to even out the threads.
_WARM_UPS = 8  # A chunk should be as long as this many warm-ups.
_FEWEST_WITH_FLANKS = 8  # Each chunk of a profile's record runs about four times, so fewer chunks would gain nothing.
_SLACK = 1.02  # So that the chunks do not just outnumber the lanes.
_LONGER, _LONG_NODES = 8, 512  # If no rows are kept, chunks may be this much longer, the fewer the nodes.
_SHORTEST_FOR_ROOM = 16  # Lack of room never makes chunks shorter than this.
_SPARE_STEPS = 64  # More than any operation's scratch has beyond its chunk.
PATH_BYTES, _BYTES_PER_RECORD = 2, 80


def boundary_bytes(emitting: int) -> int:
    """What a boundary takes on the device: its chunk, its vectors in both directions, and room to compare them."""
    return 100 + 48 * emitting


class Part:
    """Records that are on the device together. Scratch, or a slab of results, may take `room` bytes more."""

    def __init__(self, data: Data, records: slice, room: int) -> None:
        offsets = data.batch.offsets[records.start : records.stop + 1]
        self.records, self.room, self.data = records, room, data
        self.places = slice(int(offsets[0]), int(offsets[-1]))
        self.offsets = offsets - offsets[0] if records.start else offsets
        self._lengths = data.batch.lengths[records]
        self.non_empty = np.arange(len(offsets) - 1) if self._lengths.min(initial=1) else np.flatnonzero(self._lengths)
        self.underflows = np.zeros(len(offsets) - 1, bool)  # Kept from one EM step to the next, as the chains are.
        self._chains: dict[tuple[int, int], Chain] = {}
        self._buffers: tuple[dict[str, Array], ...] = {}, {}  # For the rows of probabilities, and of logarithms.

    @cached_property
    def observations(self) -> Array:
        return self.data.device.upload(self.data.resident(self.data.host_observations)[self.places])

    def windows(self, emissions: Table | Rows, logs: bool) -> TableWindows | RowWindows:
        if isinstance(emissions, InLanes):
            return LaneWindows(emissions)
        if isinstance(emissions, Table):
            return TableWindows(emissions, logs, self.observations)
        return RowWindows(emissions, logs, self.places, self.room, self._buffers[logs])

    def chain(self, runner: Runner, records: np.ndarray, scratch: Scratch | None) -> Chain:
        """These records in chunks."""
        chosen = slice(None) if len(records) == len(self._lengths) else records
        begins, lengths = self.offsets[:-1][chosen], self._lengths[chosen]
        symbols, kept = (self.offsets[-1], self._chains) if records is self.non_empty else (lengths.sum(), {})
        limits = _chunk_limits(runner, lengths, int(symbols), scratch)
        if limits not in kept:
            kept.clear()  # A model that changes in training may ask for another length at each step.
            kept[limits] = Chain.of(runner.device, records, begins, lengths, *limits)
        return kept[limits]


def _chunk_limits(runner: Runner, lengths: np.ndarray, symbols: int, scratch: Scratch | None) -> tuple[int, int]:
    """The longest record that is not cut, and the longest chunk of one that is."""
    graph, tuning, workers = runner.graph, runner.tuning, runner.device.workers

    # The scratch grows with the chunks' length, and the boundaries with their number. If there is no room for both,
    # the boundaries take as much as one slot's scratch.
    step_bytes, boundaries = runner.step_bytes(scratch) if scratch else 1, symbols * boundary_bytes(graph.emitting)
    for_boundaries = min(boundaries // runner.room, math.isqrt(boundaries // step_bytes))
    for_scratch = runner.room // (step_bytes * workers) - _SPARE_STEPS if scratch else runner.room
    fitting = max(for_scratch, for_boundaries, _SHORTEST_FOR_ROOM)

    # Short chunks keep all lanes busy to the end. Long ones, down to one for each lane, spend less on warming up.
    even = symbols // (runner.width * _CHUNKS_PER_LANE)
    fewest = _FEWEST_WITH_FLANKS if graph.flanks else 2
    uncut = min(max(even, fewest * tuning.shortest), tuning.uncut, fitting)
    if lengths.max(initial=0) <= uncut:
        return uncut, uncut
    for_warm_ups = min(_WARM_UPS * memory_length(graph, runner.semiring), symbols / runner.width * _SLACK)
    wanted = max(even, tuning.shortest, int(for_warm_ups))
    keeps_rows = scratch and step_bytes >= 8 * graph.nodes * runner.layout.chunks
    longest = tuning.longest * (1 if keeps_rows else min(max(_LONG_NODES // graph.nodes, 1), _LONGER))
    if (
        runner.semiring == LOG and not graph.flanks
    ):  # A short chunk seldom underflows by itself, so SCALED can make its transfer matrix.
        longest = min(longest, 2 * tuning.shortest)
    length = min(wanted, longest, fitting)
    rounds = ceil_div(symbols, runner.width * length)  # The last is to fill the lanes too.
    return uncut, min(length, max(int(symbols / (runner.width * rounds) * _SLACK), tuning.shortest))


def parts_of(graph: Graph, data: Data) -> Iterator[Part]:
    """The batch in parts that fit the device. If it is all one part, that is kept, and so uploaded once."""
    has_table = isinstance(graph.emissions, Table)
    if (key := f"part {has_table}") not in data.kept:
        device, offsets, records = data.device, data.batch.offsets, len(data.batch)
        spans, room = [slice(0, records)], min(_ROOM_PER_THREAD * device.workers, _MOST_HOST_ROOM)
        if not device.owns(offsets):
            free, symbol_bytes = device.free_memory(), PATH_BYTES + (has_table and data.host_observations.itemsize)
            # Two parts may be there at once. The last third holds the scratch, the boundaries, two slabs and any rows.
            room = min(free // (12 if has_table else 20), _MOST_GPU_ROOM)
            if not 0 < offsets[-1] * symbol_bytes + records * _BYTES_PER_RECORD <= free // 3:
                spans = grouped(offsets * symbol_bytes + np.arange(records + 1) * _BYTES_PER_RECORD, free // 3)
        if len(spans) != 1:
            yield from (Part(data, span, room) for span in spans)
            return
        data.kept[key] = Part(data, spans[0], room)
    yield data.kept[key]


def copy_rows(device: Device, source: np.ndarray, target: np.ndarray) -> None:
    """Copy on all the host's threads, because the first write to each page is slow."""
    device.host.split(lambda first, last: np.copyto(target[first:last], source[first:last]), len(target))


def fill(
    runner: Runner, chain: Chain, out: np.ndarray, write: Callable[[Schedule, int, Array], None], work_bytes: int = 0
) -> None:
    """Have `write(schedule, origin, slab)` fill the chain's rows of `out`. A slab's first row is for position `origin`.

    `out` is one slab, unless the device cannot reach it or `write` needs `work_bytes` more for each row.
    """
    device = runner.device
    if device.owns(out) and not work_bytes:
        return write(chain.schedule_of_all, 0, out)
    arriving: list[tuple[Callable[[], np.ndarray], np.ndarray]] = []
    most = min(runner.room, SLAB_BYTES) // (out[:1].nbytes + work_bytes)
    for schedule, places in chain.schedule_of_all.by_position(most):
        origin, rows = places.start, out[places]
        if device.owns(out):
            write(schedule, origin, rows)
            continue
        # Any rows between the chain's records hold results from another semiring, which must survive.
        slab = runner.xp.empty(rows.shape, rows.dtype) if schedule.lengths.sum() == len(rows) else device.upload(rows)
        write(schedule, origin, slab)
        arriving.append((device.start_download(slab), rows))
        if len(arriving) > 1:
            wait, rows = arriving.pop(0)
            copy_rows(device, wait(), rows)
    for wait, rows in arriving:
        copy_rows(device, wait(), rows)

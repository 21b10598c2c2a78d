"""Fitting a batch, and its results, into the device's memory."""

from collections.abc import Callable, Iterator

import numpy as np

from gpukern.devices import Array, Device
from gpukern.hmm.data import Data
from gpukern.hmm.plain.chunks import BEGIN, Chain, Order
from gpukern.hmm.plain.passes import Passes
from gpukern.hmm.plain.semirings import LOG
from gpukern.hmm.plain.tuning import cut_bytes
from gpukern.sequences import grouped

SLAB_BYTES = 1 << 28  # Small enough that copying one to the host overlaps with making the next.
_HOST_ROOM_PER_THREAD = 1 << 28
_DEVICE_ROOM = 1 << 33
_PIECES_PER_LANE = 8  # Enough to even out the threads.
_BYTES_PER_RECORD = 80


class Part:
    """Records that are on the device together. Scratch, or a slab of results, may take `room` bytes more."""

    def __init__(self, data: Data, records: slice, room: int) -> None:
        offsets = data.batch.offsets[records.start : records.stop + 1]
        self.records, self.room = records, room
        self.places = slice(int(offsets[0]), int(offsets[-1]))
        self.offsets = offsets - offsets[0] if records.start else offsets
        self.observations = data.device.upload(data.host_observations[self.places])
        self.filled = np.flatnonzero(data.batch.lengths[records])
        self.underflows = np.zeros(len(offsets) - 1, bool)  # Kept from one EM step to the next.
        self._chains: dict[tuple[int, int], Chain] = {}

    def chain(self, passes: Passes, cell_bytes: int, records: np.ndarray) -> Chain:
        """Pieces short enough to fill the device, and for scratch of `cell_bytes` a node and symbol.

        They are not so short that the values at the cuts outgrow the room.
        """
        device, tuning, offsets = passes.device, passes.tuning, self.offsets
        everything = len(records) == len(self.filled)
        symbols = offsets[-1] if everything else (offsets[records + 1] - offsets[records]).sum()
        even = int(symbols) // (passes.width * _PIECES_PER_LANE)
        step_bytes = device.workers * tuning.lanes * passes.graph.nodes * cell_bytes
        fits = max(16, self.room // (step_bytes + 1) - 64, int(symbols) * cut_bytes(passes.graph.emitting) // self.room)
        uncut = min(max(even, 2 * tuning.shortest), tuning.uncut, fits)
        # A short piece seldom underflows by itself, so its transfer matrix can be made from scaled values.
        longest = min(tuning.longest, 2 * tuning.shortest) if passes.ring == LOG else tuning.longest
        length = min(max(even, tuning.shortest), longest, fits)
        if not everything:
            return Chain.of(device, offsets, records, uncut, length)
        if (uncut, length) not in self._chains:
            self._chains[uncut, length] = Chain.of(device, offsets, records, uncut, length)
        return self._chains[uncut, length]


def parts_of(data: Data) -> Iterator[Part]:
    """The batch in parts that fit the device. If it is all one part, that is kept, and so uploaded once."""
    if "part" not in data.kept:
        device, offsets, records = data.device, data.batch.offsets, len(data.batch)
        spans, room = [slice(0, records)], _HOST_ROOM_PER_THREAD * min(device.workers, 8)
        if not device.owns(offsets):
            free, symbol_bytes = device.free_memory(), data.host_observations.itemsize + 2
            sizes = offsets * symbol_bytes + np.arange(records + 1) * _BYTES_PER_RECORD
            spans, room = grouped(sizes, free // 3), min(free // 12, _DEVICE_ROOM)
        if len(spans) != 1:
            yield from (Part(data, span, room) for span in spans)
            return
        data.kept["part"] = Part(data, spans[0], room)
    yield data.kept["part"]


def copy_rows(device: Device, source: np.ndarray, target: np.ndarray) -> None:
    """On all threads, because the first write to each page is slow."""
    device.host.split(lambda first, last: np.copyto(target[first:last], source[first:last]), len(target))


def fill(
    passes: Passes, chain: Chain, out: np.ndarray, write: Callable[[Order, int, Array], None], work_bytes: int = 0
) -> None:
    """Have `write(order, origin, slab)` fill `out`.

    It goes through slabs if the device cannot reach `out`, or if `write` needs `work_bytes` more for each row.
    """
    device = passes.device
    if device.owns(out) and not work_bytes:
        return write(chain.longest_first(), 0, out)
    ids = np.arange(len(chain))[:: chain.direction]
    begins = chain.rows[ids, BEGIN]
    ends = begins + chain.lengths[ids]
    arriving: list[tuple[Callable[[], np.ndarray], np.ndarray]] = []
    for span in grouped(np.append(begins, ends[-1]), min(passes.room, SLAB_BYTES) // (out[:1].nbytes + work_bytes)):
        origin, order = int(begins[span.start]), chain.longest_first(ids[span].copy())
        rows = out[origin : ends[span.stop - 1]]
        # The rows between the chain's records hold results from another semiring.
        slab = passes.xp.empty(rows.shape, rows.dtype) if order.symbols == len(rows) else device.upload(rows)
        write(order, origin, slab)
        arriving.append((device.start_download(slab), rows))
        if len(arriving) > 1:
            wait, rows = arriving.pop(0)
            copy_rows(device, wait(), rows)
    for wait, rows in arriving:
        copy_rows(device, wait(), rows)

"""Lists of places in a table, one for each record: a sparse matrix of counts, and its two products."""

from typing import Any, NamedTuple

import numpy as np

from gpukern.cached import cached_property
from gpukern.devices import Array, Device, Launch, Operation, ceil_div, jit
from gpukern.sequences import cut, offsets_of
from gpukern.strings.windows import weight_at

_CHUNK = 2048  # Longer lists are cut into chunks, so that a few genomes fill the device.
_TEAM, _THREADS = 8, 256  # The CUDA threads that share a chunk, and those of a block.
_RUN = 64  # On the CPU, the chunks that go into one copy of a table before it is the next copy's turn.


class _Chunks(NamedTuple):
    """Chunk i lists `places[starts[i]:ends[i]]`."""

    places: Array
    weights: Array | None  # How often each place counts.
    starts: Array
    ends: Array


@jit
def _gather(first: int, last: int, chunks: _Chunks, table: Array, sums: Array) -> None:
    """Four sums run side by side, so that none waits for the addition before it."""
    one, two, three, four = np.uint64(1), np.uint64(2), np.uint64(3), np.uint64(4)
    places, weights, starts, ends = chunks
    for chunk in range(first, last):
        at, end = np.uint64(starts[chunk]), np.uint64(ends[chunk])
        a = b = c = d = 0.0
        while at + four <= end:
            a += table[places[at]] * weight_at(weights, at)
            b += table[places[at + one]] * weight_at(weights, at + one)
            c += table[places[at + two]] * weight_at(weights, at + two)
            d += table[places[at + three]] * weight_at(weights, at + three)
            at += four
        while at < end:
            a += table[places[at]] * weight_at(weights, at)
            at += one
        sums[chunk] = (a + b) + (c + d)


@jit
def _scatter(first: int, last: int, chunks: _Chunks, values: Array, scale: float, counts: Array) -> None:
    """An item is a copy of the table, which one thread has to itself."""
    places, weights, starts, ends = chunks
    for copy in range(first, last):
        own = counts[copy]
        for run in range(copy * _RUN, len(starts), len(counts) * _RUN):
            for chunk in range(run, min(run + _RUN, len(starts))):
                amount = np.int64(np.rint(values[chunk] * scale))
                if amount:
                    for at in range(np.uint64(starts[chunk]), np.uint64(ends[chunk])):
                        own[places[at]] += amount * weight_at(weights, at)


def _launch(call: Any) -> Launch:
    return Launch(ceil_div(len(call.chunks.starts), _THREADS // _TEAM), _THREADS)


GATHER = Operation("operator_gather", _gather, _launch, constants={"TEAM": _TEAM, "THREADS": _THREADS})
SCATTER = Operation("operator_scatter", _scatter, _launch, constants=GATHER.constants)


class Lists:
    """Record i lists `places[starts[i]:ends[i]]`, each as often as its uint8 weight says, if there are any.

    The places and weights are on the device, and the bounds on the host.
    """

    def __init__(
        self, places: Array, starts: np.ndarray, ends: np.ndarray, device: Device, weights: Array | None = None
    ) -> None:
        self.places, self.starts, self.ends, self.device, self.weights = places, starts, ends, device, weights
        sizes = ends - starts
        self.total, self.sizes = int(sizes.sum()), device.upload(sizes)
        self._owners = self._joining = None  # If lists are cut: each chunk's record, and each record's chunks.
        owners, starts, ends = cut(starts, ends, most=_CHUNK)
        if len(owners) > len(sizes):
            firsts, chunks = offsets_of(np.bincount(owners)), device.xp.arange(len(owners), dtype=np.uint32)
            self._owners, self._joining = device.upload(owners), Lists(chunks, firsts[:-1], firsts[1:], device)
        self._chunks = _Chunks(places, weights, device.upload(starts), device.upload(ends))

    @cached_property
    def heaviest(self) -> int:
        return 1 if self.weights is None or not len(self.weights) else int(self.weights.max())

    def by_parts(self, parts: int, entries: int) -> list["Lists"]:
        """For each of a table's first parts, of so many entries each, the lists of the places that lie in it."""
        device, xp, found = self.device, self.device.xp, []
        part_of = (self.places // np.uint32(entries)).astype(np.uint8)
        bounds = device.upload(np.stack([self.starts, self.ends]))
        for part in range(parts):
            chosen = xp.flatnonzero(part_of == part)
            starts, ends = device.download(xp.searchsorted(chosen, bounds)).astype(np.int64)
            weights = None if self.weights is None else self.weights.take(chosen)
            found.append(Lists(self.places.take(chosen), starts, ends, device, weights))
        return found

    def gather(self, table: Array) -> Array:
        """For each record, the sum of the table over its places."""
        sums = self.device.xp.empty(len(self._chunks.starts))
        self.device.run(GATHER, len(sums), self._chunks, table, sums)
        return sums if self._joining is None else self._joining.gather(sums)

    def scatter(self, values: Array, scale: float, counts: Array) -> None:
        """Add each record's value times `scale`, rounded, at its places in any of the rows of `counts`."""
        values = values if self._owners is None else values[self._owners]
        self.device.run(SCATTER, len(counts), self._chunks, values, scale, counts)

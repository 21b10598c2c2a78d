"""Records cut into chunks, which run side by side. `boundaries.py` makes that give the uncut result."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from gpukern.cached import cached_property
from gpukern.devices import Array, Device, ceil_div, jit
from gpukern.hmm.chunks import longest_first
from gpukern.hmm.plain.arguments import BACKWARD, FORWARD
from gpukern.sequences import offsets_of


class Schedule:
    """Some chunks to run, longest first."""

    def __init__(self, chunks: "Chunks", order: np.ndarray | slice) -> None:
        """A slice stands for all the chunks as they come, which the host then never lists."""
        self.chunks, self.lengths, self._order = chunks, chunks.lengths[order], order

    def __len__(self) -> int:
        return len(self.lengths)

    @cached_property
    def ids(self) -> np.ndarray:
        return np.arange(len(self)) if isinstance(self._order, slice) else self._order

    @cached_property
    def device_ids(self) -> Array:
        device = self.chunks.device
        return device.xp.arange(len(self)) if isinstance(self._order, slice) else device.upload(self._order)

    def by_position(self, most: int) -> Iterator[tuple["Schedule", slice]]:
        """The chunks in runs that span at most `most` positions, or else are one chunk; and each run's span."""
        if 0 < len(self) == len(self.chunks) and (places := self.chunks.span).stop - places.start <= most:
            yield self, places
            return
        ids = self.ids[np.argsort(self.chunks.begins[self.ids], kind="stable")]
        begins = self.chunks.begins[ids]
        ends, first = np.maximum.accumulate(begins + self.chunks.lengths[ids]), 0
        while first < len(ids):
            last = max(first + 1, int(ends.searchsorted(begins[first] + most, "right")))
            some = self if last - first == len(ids) else self.chunks.schedule(ids[first:last])
            yield some, slice(int(begins[first]), int(ends[last - 1]))
            first = last


class Chunks:
    """Spans of positions to run in one direction, with the rows of the vectors that they start from and leave."""

    def __init__(
        self, device: Device, direction: int, begins: np.ndarray, lengths: np.ndarray, entries: Any, exits: Any
    ) -> None:
        """The entries and the exits are each an array, or one number for all."""
        self.device, self.direction, self.begins, self.lengths = device, direction, begins, lengths
        self.entries, self._links = np.broadcast_to(entries, len(lengths)), (entries, exits)

    def __len__(self) -> int:
        return len(self.lengths)

    @cached_property
    def span(self) -> slice:
        return slice(int(self.begins.min()), int((self.begins + self.lengths).max()))

    @cached_property
    def device_columns(self) -> Array:
        """`Work.chunks`. The device puts it together, which spares a GPU's host from writing it."""
        columns = self.device.xp.empty((4, len(self)), np.int64)
        for column, values in enumerate((self.begins, self.lengths, *self._links)):
            columns[column] = values if isinstance(values, int) else self.device.upload(values)
        return columns

    def schedule(self, ids: np.ndarray) -> Schedule:
        return Schedule(self, ids[longest_first(self.lengths[ids])])

    @cached_property
    def _ranking(self) -> np.ndarray | slice:
        return longest_first(self.lengths)

    @property
    def schedule_of_all(self) -> Schedule:
        return Schedule(self, self._ranking)


class Chain(Chunks):
    """The chunks of some records, in the order in which a pass in one direction meets them.

    Record `records[i]` has `counts[i]` chunks. Of B boundaries, boundary k lies between the chunks `before[k]` and
    `after[k]`. The first of them writes vector 1 + B + k, and the second reads vector 1 + k.
    """

    def __init__(
        self, device: Device, direction: int, records: np.ndarray, counts: np.ndarray, begins: np.ndarray,
        lengths: np.ndarray,
    ) -> None:  # fmt: skip
        self.records, self.counts = records, counts
        self.boundaries = len(lengths) - len(records)
        # A boundary's owner is its record's place in `records`.
        self.before, self.after, self.owners = np.empty((3, self.boundaries), np.int64)
        entries: Any = 0
        exits: Any = -1
        if self.boundaries:
            entries, exits = np.empty((2, len(lengths)), np.int32)
            _link(np.ascontiguousarray(counts), self.before, self.after, self.owners, entries, exits)
        super().__init__(device, direction, begins, lengths, entries, exits)

    @classmethod
    def of(
        cls, device: Device, records: np.ndarray, begins: np.ndarray, lengths: np.ndarray, uncut: int, length: int
    ) -> "Chain":
        """The records, which are not empty. Those longer than `uncut` are cut evenly, to at most `length`."""
        if lengths.max(initial=0) <= uncut:
            return cls(device, FORWARD, records, np.broadcast_to(1, len(records)), begins, lengths)
        long, counts = np.flatnonzero(lengths > uncut), np.ones(len(records), np.int64)
        counts[long] = parts = ceil_div(lengths[long], length)
        chunks = np.empty((2, len(records) - len(long) + parts.sum()), np.int64)
        _cut_evenly(np.broadcast_to(begins, len(begins)), np.broadcast_to(lengths, len(lengths)), counts, chunks)
        return cls(device, FORWARD, records, counts, *chunks)

    @cached_property
    def firsts(self) -> np.ndarray:
        """Each record's first chunk."""
        return offsets_of(self.counts)[:-1]

    def cut_at(self, places: np.ndarray) -> "Chain":
        """The same records, with a further boundary before each of these positions that lies in one."""
        begins = np.union1d(self.begins, places[places > self.begins[0]])
        parents = np.searchsorted(self.begins, begins, "right") - 1
        limits = (self.begins + self.lengths)[parents]
        lengths = np.minimum(np.append(begins[1:], limits[-1]), limits) - begins
        inside = lengths > 0
        counts = np.add.reduceat(np.bincount(parents[inside]), self.firsts)
        return Chain(self.device, FORWARD, self.records, counts, begins[inside], lengths[inside])

    def reversed(self, shift: int) -> "Chain":
        """The chain from its last chunk to its first, with each boundary `shift` symbols later."""
        begins, lengths = self.begins.copy(), self.lengths.copy()
        begins[self.after] += shift
        lengths[self.after] -= shift
        lengths[self.before] += shift
        return Chain(self.device, BACKWARD, self.records[::-1], self.counts[::-1], begins[::-1], lengths[::-1])

    @cached_property
    def backward(self) -> "Chain":
        """The backward pass's chain. Its vector at a boundary is for the same symbol as the forward pass's."""
        return self.reversed(shift=1)

    def schedule_of(self, records: np.ndarray) -> Schedule:
        """The chunks of the records where this mask is true."""
        return self.schedule_of_all if records.all() else self.schedule(np.flatnonzero(np.repeat(records, self.counts)))

    def warm_ups(self, length: int) -> Chunks:
        """The last symbols before each boundary. Each leaves its vector as the entry of the chunk after."""
        begins, lengths = self.begins[self.before], self.lengths[self.before]
        if self.direction == FORWARD:  # In place, because the first write to each new page is slow.
            begins += lengths
        np.minimum(lengths, length, out=lengths)
        if self.direction == FORWARD:
            begins -= lengths
        exits = np.arange(1, 1 + self.boundaries, dtype=np.int32)
        return Chunks(self.device, self.direction, begins, lengths, entries=0, exits=exits)

    def totals(self, scores: np.ndarray) -> np.ndarray:
        """For each record, the sum over its chunks."""
        if self.boundaries > len(self.records):
            return np.add.reduceat(scores, self.firsts)
        if self.boundaries:  # `reduceat` is slow for many short runs.
            totals = np.delete(scores, self.after)
            np.add.at(totals, self.owners, scores[self.after])
            return totals
        return scores

    def sums_before(self, scores: np.ndarray) -> np.ndarray:
        """For each chunk, the sum over the earlier chunks of its record."""
        sums = np.zeros(len(scores))
        if self.boundaries:
            _add_up(scores, self.before, sums)
        return sums


@jit
def _cut_evenly(begins: Any, lengths: Any, counts: Any, chunks: Any) -> None:
    """Write the chunks' begins and lengths. A record's longer ones come first, so that one record needs no sorting."""
    chunk = 0
    for record in range(len(counts)):
        begin, length, count = begins[record], lengths[record], counts[record]
        size = length // count if count > 1 else length
        for rank in range(count):
            own = size + (rank < length - size * count)
            chunks[0, chunk], chunks[1, chunk] = begin, own
            begin, chunk = begin + own, chunk + 1


@jit
def _link(counts: Any, before: Any, after: Any, owners: Any, entries: Any, exits: Any) -> None:
    """Number the boundaries and their vectors, as `Chain` describes."""
    boundary = 0
    for record in range(len(counts)):
        entries[record + boundary] = 0
        for _ in range(counts[record] - 1):
            chunk = record + boundary
            before[boundary], after[boundary], owners[boundary] = chunk, chunk + 1, record
            boundary += 1
            exits[chunk], entries[chunk + 1] = len(after) + boundary, boundary
        exits[record + boundary] = -1


@jit
def _add_up(scores: Any, before: Any, sums: Any) -> None:
    for chunk in before:
        sums[chunk + 1] = sums[chunk] + scores[chunk]

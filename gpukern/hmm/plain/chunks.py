"""Records cut into chunks, which run side by side. `boundaries.py` makes that give the uncut result."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from gpukern.cached import cached_property
from gpukern.devices import Array, Device, ceil_div, jit
from gpukern.hmm.chunks import longest_first
from gpukern.hmm.plain.arguments import BACKWARD, BEGIN, ENTRY, EXIT, FORWARD
from gpukern.sequences import cut, offsets_of, ranges


class Schedule(NamedTuple):
    """Some chunks to run, longest first."""

    ids: np.ndarray
    lengths: np.ndarray
    device_ids: Array
    chunks: "Chunks"  # Which the ids index.

    def by_position(self, most: int) -> Iterator[tuple["Schedule", slice]]:
        """The chunks in runs that span at most `most` positions, or else are one chunk; and each run's span."""
        ids = self.ids[np.argsort(self.chunks.begins[self.ids], kind="stable")]
        begins = self.chunks.begins[ids]
        ends, first = np.maximum.accumulate(begins + self.chunks.lengths[ids]), 0
        while first < len(ids):
            last = max(first + 1, int(ends.searchsorted(begins[first] + most, "right")))
            some = self if last - first == len(ids) else self.chunks.schedule(ids[first:last])
            yield some, slice(int(begins[first]), int(ends[last - 1]))
            first = last


class Chunks:
    """Spans of the observations, with the rows of the vectors that they start from and leave."""

    def __init__(self, device: Device, begins: Any, lengths: np.ndarray, entries: Any, exits: Any) -> None:
        self.device, self.lengths = device, lengths
        self.rows = np.empty((len(lengths), 4), np.int64)
        for column, values in enumerate((begins, lengths, entries, exits)):
            self.rows[:, column] = values
        self.begins, self.entries = self.rows[:, BEGIN], self.rows[:, ENTRY]

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def device_rows(self) -> Array:
        return self.device.upload(self.rows)

    def schedule(self, ids: np.ndarray) -> Schedule:
        lengths = self.lengths[ids]
        ranking = longest_first(lengths)
        ids = ids[ranking]
        return Schedule(ids, lengths[ranking], self.device.upload(ids), self)

    @cached_property
    def schedule_of_all(self) -> Schedule:
        return self.schedule(np.arange(len(self)))


class Chain(Chunks):
    """The chunks of some records, in the order in which a pass in one direction meets them.

    Record `records[i]` has `counts[i]` chunks. Of B boundaries, boundary k lies between the chunks `before[k]` and
    `after[k]`. The first of them writes vector 1 + B + k, and the second reads vector 1 + k.
    """

    def __init__(
        self,
        device: Device,
        direction: int,
        records: np.ndarray,
        counts: np.ndarray,
        begins: np.ndarray,
        lengths: np.ndarray,
    ) -> None:
        super().__init__(device, begins, lengths, entries=0, exits=-1)
        self.direction, self.records, self.counts = direction, records, counts
        self._offsets = offsets_of(counts)
        several = np.flatnonzero(counts > 1)
        self.before = ranges(self._offsets[several], counts[several] - 1)
        self.after, self.boundaries = self.before + 1, len(self.before)
        self.owners = np.repeat(several, counts[several] - 1)  # For each boundary, its record's place in `records`.
        self.rows[self.after, ENTRY] = 1 + np.arange(self.boundaries)
        self.rows[self.before, EXIT] = 1 + self.boundaries + np.arange(self.boundaries)

    @classmethod
    def of(cls, device: Device, offsets: np.ndarray, records: np.ndarray, uncut: int, length: int) -> "Chain":
        """The records, which are not empty. Those longer than `uncut` are cut evenly, to at most `length`."""
        begins, ends, counts = offsets[records], offsets[records + 1], np.ones(len(records), np.int64)
        if (lengths := ends - begins).max(initial=0) > uncut:
            counts = np.where(lengths > uncut, ceil_div(lengths, length), 1)
            _, begins, ends = cut(begins, ends, counts)
        return cls(device, FORWARD, records, counts, begins, ends - begins)

    def cut_at(self, places: np.ndarray) -> "Chain":
        """The same records, with a further boundary before each of these positions that lies in one."""
        begins = np.union1d(self.begins, places[places > self.begins[0]])
        parents = np.searchsorted(self.begins, begins, "right") - 1
        limits = (self.begins + self.lengths)[parents]
        lengths = np.minimum(np.append(begins[1:], limits[-1]), limits) - begins
        inside = lengths > 0
        counts = np.add.reduceat(np.bincount(parents[inside]), self._offsets[:-1])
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

    @cached_property
    def warm_ups(self) -> Chunks:
        """The last symbols before each boundary. Each leaves its vector as the entry of the chunk after."""
        whole = self.lengths[self.before]
        lengths = warm_up_lengths(whole)
        begins = self.begins[self.before] + (whole - lengths) * (self.direction == FORWARD)
        return Chunks(self.device, begins, lengths, entries=0, exits=self.entries[self.after])

    def totals(self, scores: np.ndarray) -> np.ndarray:
        """For each record, the sum over its chunks."""
        return np.add.reduceat(scores, self._offsets[:-1]) if self.boundaries else scores

    def sums_before(self, scores: np.ndarray) -> np.ndarray:
        """For each chunk, the sum over the earlier chunks of its record."""
        sums = np.zeros(len(scores))
        if self.boundaries:
            _add_up(scores, self.before, sums)
        return sums


@jit
def _add_up(scores: Any, before: Any, sums: Any) -> None:
    for chunk in before:
        sums[chunk + 1] = sums[chunk] + scores[chunk]


def warm_up_lengths(chunk_lengths: np.ndarray) -> np.ndarray:
    return chunk_lengths // 8 + 1

"""Cutting long records into pieces, which run side by side like short records.

A piece needs the values at its cut, which the piece before it gives. Most models soon forget where they
began, so each cut is guessed from a short run-up, and then *checked* against what the piece before really
gave. Wrong guesses are replaced and their pieces run again. If that goes on, as for a model that never
forgets, each piece is run from every state, which gives its transfer matrix, or else the pieces run in turn.
Nothing is approximated.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from gpukern.cached import cached_property
from gpukern.devices import Array, Device, jit
from gpukern.hmm.spans import cut_evenly
from gpukern.sequences import offsets_of, ranges

# A piece's columns. It opens with row ENTRY of the vectors, and leaves what follows it in row EXIT.
# A record's first piece has ENTRY 0, and its last has EXIT −1.
BEGIN, LENGTH, ENTRY, EXIT = range(4)
RUN_UP = 8  # A run-up is this fraction of a piece.


@jit
def _sums_before(scores: Any, starts: Any, before: Any) -> None:
    for record in range(len(starts) - 1):
        total = 0.0
        for piece in range(starts[record], starts[record + 1]):
            before[piece] = total
            total += scores[piece]


class Pieces:
    """Spans of the observations, on the host and on the device."""

    def __init__(self, device: Device, begins: Any, lengths: np.ndarray, entries: Any, exits: Any) -> None:
        self.device, self.lengths = device, lengths
        self.rows = np.empty((len(lengths), 4), np.int64)
        for column, values in enumerate((begins, lengths, entries, exits)):
            self.rows[:, column] = values

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def on_device(self) -> Array:
        return self.device.upload(self.rows)

    def longest_first(self, chosen: np.ndarray | None = None) -> "Order":
        """Neighbours in this order finish together, and the longest do not come last."""
        return self._all if chosen is None else Order(self, chosen)

    @cached_property
    def _all(self) -> "Order":
        return Order(self, np.arange(len(self)))


class Order:
    """Some pieces, longest first."""

    def __init__(self, pieces: Pieces, chosen: np.ndarray) -> None:
        lengths = pieces.lengths[chosen]
        if (lengths[1:] > lengths[:-1]).any():
            by_length = np.argsort(~lengths.astype(np.uint16), kind="stable")  # A radix sort, at 16 bits.
            chosen, lengths = chosen[by_length], lengths[by_length]
        self.ids, self.lengths, self.symbols = chosen, lengths, int(lengths.sum())
        self.on_device = pieces.device.upload(chosen)


class Chain(Pieces):
    """The pieces of some records, in the order in which a sweep meets them.

    With C cuts, cut k lies after the piece `inner[k]`. That piece writes vector 1 + C + k, and the next reads
    vector 1 + k.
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
        super().__init__(device, begins, lengths, 0, -1)
        self.direction, self.records, self.counts = direction, records, counts
        self.starts = offsets_of(counts)
        cut = np.flatnonzero(counts > 1)
        self.inner = ranges(self.starts[cut], counts[cut] - 1)
        self.owners = np.repeat(cut, counts[cut] - 1)  # For each cut, its record's place in `records`.
        self.cuts = len(self.inner)
        self.rows[self.inner + 1, ENTRY] = 1 + np.arange(self.cuts)
        self.rows[self.inner, EXIT] = 1 + self.cuts + np.arange(self.cuts)

    @classmethod
    def of(cls, device: Device, offsets: np.ndarray, records: np.ndarray, uncut: int, length: int) -> "Chain":
        """The records, which are not empty. Those longer than `uncut` are cut evenly, to at most `length`."""
        begins = offsets[records]
        lengths = offsets[records + 1] - begins
        counts = np.ones(len(records), np.int64)
        if lengths.max(initial=0) > uncut:
            counts = np.where(lengths > uncut, -(-lengths // length), 1)
            owners, starts, lengths = cut_evenly(lengths, counts)
            begins = begins[owners] + starts
        return cls(device, 1, records, counts, begins, lengths)

    def cut_at(self, places: np.ndarray) -> "Chain":
        """The same records, with a cut before each of these positions that lies in one."""
        begins = np.union1d(self.rows[:, BEGIN], places[places > self.rows[0, BEGIN]])
        parents = np.searchsorted(self.rows[:, BEGIN], begins, "right") - 1
        limits = (self.rows[:, BEGIN] + self.lengths)[parents]
        lengths = np.minimum(np.append(begins[1:], limits[-1]), limits) - begins
        inside = lengths > 0
        counts = np.add.reduceat(np.bincount(parents[inside]), self.starts[:-1])
        return Chain(self.device, 1, self.records, counts, begins[inside], lengths[inside])

    def turned(self, begins: np.ndarray, lengths: np.ndarray) -> "Chain":
        """These pieces of the same records, from the last to the first."""
        return Chain(self.device, -1, self.records[::-1], self.counts[::-1], begins[::-1], lengths[::-1])

    @cached_property
    def reverse(self) -> "Chain":
        """The backward sweep's pieces. Its cuts are one symbol later, where the two sweeps then meet."""
        begins, lengths = self.rows[:, BEGIN].copy(), self.lengths.copy()
        begins[self.inner + 1] += 1
        lengths[self.inner + 1] -= 1
        lengths[self.inner] += 1
        return self.turned(begins, lengths)

    @cached_property
    def linked(self) -> Order:
        """The pieces of the records that are cut."""
        cut = self.counts > 1
        return self.longest_first(None if cut.all() else ranges(self.starts[:-1][cut], self.counts[cut]))

    @cached_property
    def run_ups(self) -> Pieces:
        """The stretch before each cut, which writes the guess."""
        whole = self.lengths[self.inner]
        lengths = whole // RUN_UP + 1
        begins = self.rows[self.inner, BEGIN] + (whole - lengths) * (self.direction > 0)
        return Pieces(self.device, begins, lengths, 0, 1 + np.arange(self.cuts))

    def totals(self, scores: np.ndarray) -> np.ndarray:
        """For each record, the sum over its pieces."""
        return np.add.reduceat(scores, self.starts[:-1]) if self.cuts else scores

    def sums_before(self, scores: np.ndarray) -> np.ndarray:
        """For each piece, the sum over the earlier pieces of its record."""
        before = np.zeros(len(scores))
        if self.cuts:
            _sums_before(scores, self.starts, before)
        return before


def repair(
    owners: np.ndarray,
    matrix_cost: int,
    width: int,
    find_wrong: Callable[[], np.ndarray],
    redo: Callable[[np.ndarray], None],
    tabulate: Callable[[np.ndarray], None],
) -> None:
    """Make every cut right, where each depends on the cut before it with the same owner.

    `redo` replaces some cuts' guesses and runs their pieces. `tabulate` solves some cuts outright, at
    `matrix_cost` times the work. The device runs `width` pieces in the time of one.
    """
    spent = 0
    while len(wrong := find_wrong()):
        firsts = wrong[np.diff(owners[wrong], prepend=-1) != 0]
        counts = np.searchsorted(owners, owners[firsts], side="right") - firsts
        in_turn, at_once = max(counts.max() * width, counts.sum()), matrix_cost * counts.sum() + 2 * width
        if 4 * spent < min(in_turn, at_once):
            spent += max(len(wrong), width, len(owners) // 100)
            redo(wrong)
            continue
        if at_once < in_turn:
            tabulate(ranges(firsts, counts))
        else:
            for step in range(counts.max()):
                redo(firsts[counts > step] + step)
        return
